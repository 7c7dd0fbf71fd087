//! Which elements of its tensors a kernel touches when it runs only some of its units.
//!
//! This follows from its index maps alone. So one mechanism pipelines chains of convolutions, Winograd's three steps,
//! attention, the stages of an FFT, and resizes, whose shifts are constant tables.

use super::kernel::Kernel;
use super::work::Work;
use crate::flow::{Id, Kind, View};
use crate::fuse::{Fusion, Read};
use crate::product::{Axis, Tensor};
use cwise_ir::Layout;
use std::ops::Range;

pub struct Footprint {
    /// The units are this axis's parts, `repeats` times over.
    rows: Axis,
    repeats: i64,
    pub accesses: Vec<Access>,
}

/// One way in which a kernel touches a buffer.
pub struct Access {
    pub buffer: Id,
    pub is_write: bool,
    /// Each maps the indices that the one before gave. The first takes the kernel's own, of which each row has as many.
    maps: Vec<IndexMap>,
    /// The tensor's elements in the buffer.
    within: Range<i64>,
}

struct IndexMap {
    layout: Layout,
    shift: Option<FixedShift>,
}

/// A view's shift that is read from a constant table, which never falls.
struct FixedShift {
    /// Which entry each element of the view takes.
    entries: Layout,
    table: Vec<i64>,
}

/// The least and the greatest of some indices.
#[derive(Clone, Copy)]
struct Hull {
    low: i64,
    high: i64,
}

impl Hull {
    fn join(self, other: Hull) -> Hull {
        Hull { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Of the sums with any number from `a` to `b`, in either order.
    fn plus(self, a: i64, b: i64) -> Hull {
        Hull { low: self.low + a.min(b), high: self.high + a.max(b) }
    }

    /// Of the indices that a layout gives for some of its elements.
    fn of(layout: &Layout, span: &Range<i64>) -> Hull {
        Hull::of_dims(&layout.shape, &layout.strides, span.start, span.end - 1)
            .plus(layout.offset, layout.offset)
    }

    fn of_dims(shape: &[i64], strides: &[i64], first: i64, last: i64) -> Hull {
        if first == 0 && last + 1 == shape.iter().product() {
            let ends = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
            return ends.fold(Hull { low: 0, high: 0 }, |hull, end| hull.plus(0, end));
        }
        // The elements are the end of one row, some whole rows, and the start of another.
        let row_length: i64 = shape[1..].iter().product();
        let in_rows = |top: i64, bottom: i64, first: i64, last: i64| {
            Hull::of_dims(&shape[1..], &strides[1..], first, last).plus(top * strides[0], bottom * strides[0])
        };
        let top = first / row_length;
        let bottom = last / row_length;
        if top == bottom {
            return in_rows(top, top, first % row_length, last % row_length);
        }
        let ends = in_rows(top, top, first % row_length, row_length - 1).join(in_rows(
            bottom,
            bottom,
            0,
            last % row_length,
        ));
        if bottom - top > 1 { ends.join(in_rows(top + 1, bottom - 1, 0, row_length - 1)) } else { ends }
    }
}

/// Whether a node is a view whose shift a pipeline can follow, as a resize has.
pub fn has_fixed_shift(fusion: &Fusion, view: Id) -> bool {
    FixedShift::of(fusion, view).is_some()
}

impl FixedShift {
    fn of(fusion: &Fusion, view: Id) -> Option<FixedShift> {
        let Kind::View(View { shift: Some(shift), .. }) = fusion[view].kind else { return None };
        let (table, entries) = match fusion.flow.fixed_view(shift) {
            Some(spread) => (spread.source, spread.layout.clone()),
            None => (shift, Layout::dense(&[fusion[shift].count])),
        };
        let table = fusion[table].constant()?.integers();
        table.is_sorted().then_some(FixedShift { entries, table })
    }

    fn hull(&self, layout: &Layout, span: &Range<i64>) -> Hull {
        // Each image of a batch goes through the table again, so the first and the last are taken apart.
        let images = if self.entries.strides.first() == Some(&0) { self.entries.shape[0] } else { 1 };
        let image = self.entries.count() / images;
        let second = span.end.min((span.start / image + 1) * image);
        let last = second.max((span.end - 1) / image * image);
        let shifted = |part: Range<i64>| {
            let entries = Hull::of(&self.entries, &part);
            Hull::of(layout, &part).plus(self.table[entries.low as usize], self.table[entries.high as usize])
        };
        let parts = [span.start..second, second..last, last..span.end];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(shifted)
            .reduce(Hull::join)
            .expect("some elements")
    }
}

impl IndexMap {
    fn plain(layout: &Layout) -> IndexMap {
        IndexMap { layout: layout.merged(), shift: None }
    }

    fn of_view(fusion: &Fusion, id: Id) -> Option<IndexMap> {
        match &fusion[id].kind {
            Kind::View(view) if view.shift.is_none() => Some(IndexMap::plain(&view.layout)),
            Kind::View(view) => {
                Some(IndexMap { layout: view.layout.clone(), shift: Some(FixedShift::of(fusion, id)?) })
            }
            Kind::Concat { rows, pieces } if fusion.is_stored_zip(id) => {
                Some(IndexMap::plain(&Layout::from_dims([(*rows, 1), (pieces.len() as i64, 0)], 0)))
            }
            _ => None,
        }
    }
}

impl Access {
    /// A read by maps that end in the tensor's buffer.
    fn in_buffer(fusion: &Fusion, id: Id, maps: Vec<IndexMap>) -> Access {
        let place = fusion.place(id);
        let length = match &place.strided {
            Some(layout) => Hull::of(layout, &(0..layout.count())).high + 1,
            None => fusion[id].count,
        };
        Access { buffer: place.buffer, is_write: false, maps, within: place.offset..place.offset + length }
    }

    /// A read by maps that end in the tensor's own indices.
    fn read(fusion: &Fusion, id: Id, mut maps: Vec<IndexMap>) -> Access {
        maps.extend(fusion.strided(id).map(IndexMap::plain));
        Access::in_buffer(fusion, id, maps)
    }
}

impl Footprint {
    /// For a kernel that is cut into so many slices.
    pub fn of(fusion: &Fusion, kernel: &Kernel, slices: i64) -> Footprint {
        let mut footprint = match kernel.works[0].product() {
            Some(product) => {
                Footprint { rows: product.tiling.rows, repeats: product.tiling.batches(), accesses: vec![] }
            }
            None => Footprint { rows: Axis::of_size(slices), repeats: 1, accesses: vec![] },
        };
        for work in &kernel.works {
            footprint.add_work(fusion, work);
        }
        // Tables and scalars. A scalar that is not read at the work's own index is always a tensor by itself.
        for &id in &kernel.operands {
            let buffer = fusion.place(id).buffer;
            if footprint.accesses.iter().all(|access| access.buffer != buffer) {
                footprint.add_whole_read(fusion, id);
            }
        }
        footprint.accesses.retain(|access| {
            !kernel.local.contains(&access.buffer) && !kernel.unstored.contains(&access.buffer)
        });
        footprint
    }

    fn add_work(&mut self, fusion: &Fusion, work: &Work) {
        let flat = |count: i64| Layout::dense(&[count]);
        let written = work.written(fusion);
        let mut reads = work.reads(fusion);
        let writing = match work {
            Work::Copy { layout, .. } => layout.clone(),
            Work::Product(product) => {
                let tiling = &product.tiling;
                for (id, tensor) in
                    [(tiling.operands.input, Tensor::Input), (tiling.operands.weights, Tensor::Weights)]
                {
                    let maps = vec![IndexMap::plain(&tiling.layout_by_bands(tensor))];
                    self.accesses.push(Access::in_buffer(fusion, id, maps));
                }
                tiling.layout_by_bands(Tensor::Result)
            }
            Work::Transform { node, .. } => {
                let transform = fusion.flow.transform(*node);
                self.accesses.push(Access::read(
                    fusion,
                    transform.source,
                    vec![IndexMap::plain(&transform.from)],
                ));
                reads = reads.without_anchor(*node);
                transform.to.clone()
            }
            Work::Compute(_) | Work::Border(_) | Work::Reduce(_) => flat(fusion[written[0]].count),
            Work::Scatter(_) | Work::Algorithm { .. } => unreachable!("it has no units"),
        };
        // From the work's own indices to those of its expression.
        let reading = match work {
            Work::Copy { layout, .. } => flat(layout.count()),
            Work::Reduce(_) => flat(work.elements(fusion)),
            _ => writing.clone(),
        };
        for read in reads.list.iter().filter(|read| fusion.needs_address(read.leaf)) {
            self.add_read(fusion, read, &reading);
        }
        for &id in written {
            self.accesses
                .push(Access { is_write: true, ..Access::read(fusion, id, vec![IndexMap::plain(&writing)]) });
        }
    }

    fn add_read(&mut self, fusion: &Fusion, read: &Read, reading: &Layout) {
        let views = read.maps.iter().map(|&map| IndexMap::of_view(fusion, map));
        let maps: Option<Vec<IndexMap>> = [Some(IndexMap::plain(reading))].into_iter().chain(views).collect();
        match maps {
            Some(maps) if fusion[read.leaf].count > 1 => {
                self.accesses.push(Access::read(fusion, read.leaf, maps))
            }
            _ => self.add_whole_read(fusion, read.leaf),
        }
    }

    /// Notes that every row may read all of a tensor.
    fn add_whole_read(&mut self, fusion: &Fusion, id: Id) {
        let layout = Layout::from_dims([(self.repeats * self.rows.size, 0), (fusion[id].count, 1)], 0);
        self.accesses.push(Access::read(fusion, id, vec![IndexMap::plain(&layout)]));
    }

    pub fn units(&self) -> i64 {
        self.repeats * self.rows.parts()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| access.is_write)
    }

    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| !access.is_write)
    }

    /// The elements that the first half of the units and the second both reach by this access.
    pub fn halo(&self, access: &Access) -> i64 {
        let middle = self.units() / 2;
        match (self.span(access, 0..middle), self.span(access, middle..self.units())) {
            (Some(first), Some(second)) => (first.end - second.start).max(0),
            _ => 0,
        }
    }

    /// A range of the buffer's elements that holds all that some units touch by this access, unless they touch none.
    pub fn span(&self, access: &Access, units: Range<i64>) -> Option<Range<i64>> {
        let parts = self.rows.parts();
        let first_row = |unit: i64| unit / parts * self.rows.size + self.rows.start(unit % parts);
        let per_row = access.maps[0].layout.count() / (self.repeats * self.rows.size);
        let mut span = first_row(units.start) * per_row..first_row(units.end) * per_row;
        for IndexMap { layout, shift } in &access.maps {
            span = span.start.max(0)..span.end.min(layout.count());
            if span.is_empty() {
                return None;
            }
            let hull = match shift {
                Some(shift) => shift.hull(layout, &span),
                None => Hull::of(layout, &span),
            };
            span = hull.low..hull.high + 1;
        }
        let within = &access.within;
        Some(within.start + span.start.max(0)..(within.start + span.end).min(within.end))
    }
}
