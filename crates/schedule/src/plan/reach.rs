//! Which elements of its tensors a kernel touches when it runs only some of its units, which are its slices or its
//! bands of tiles.

use super::{Axis, Kernel, Plan, Reads, Work};
use crate::flow::{Id, Kind, View};
use cwise_ir::Layout;
use std::ops::Range;

/// One way in which a kernel touches a buffer.
pub struct Path {
    pub buffer: Id,
    pub is_write: bool,
    /// Each maps the indices that the one before gave. The first takes the kernel's own, of which each row has as many.
    maps: Vec<Map>,
    /// The tensor's elements in the buffer.
    within: Range<i64>,
}

struct Map {
    layout: Layout,
    shift: Option<Shift>,
}

/// A view's shift that is read from a constant table, which never falls.
pub struct Shift {
    entries: Layout,
    table: Vec<i64>,
}

pub struct Reach {
    /// The units are this axis's parts, `repeats` times over.
    rows: Axis,
    repeats: i64,
    pub paths: Vec<Path>,
}

/// The least and greatest offsets of the elements from `first` to `last`.
fn extremes(shape: &[i64], strides: &[i64], first: i64, last: i64) -> (i64, i64) {
    let unit: i64 = shape.iter().skip(1).product();
    if first == 0 && last + 1 == shape.iter().product() {
        let ends = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
        return ends.fold((0, 0), |(low, high), end| (low + end.min(0), high + end.max(0)));
    }
    let part = |rows: [i64; 2], first: i64, last: i64| {
        let ((low, high), [a, b]) =
            (extremes(&shape[1..], &strides[1..], first, last), rows.map(|row| row * strides[0]));
        (low + a.min(b), high + a.max(b))
    };
    let (top, bottom) = (first / unit, last / unit);
    if top == bottom {
        return part([top; 2], first % unit, last % unit);
    }
    let middle = (bottom - top > 1).then(|| part([top + 1, bottom - 1], 0, unit - 1));
    let others = [part([bottom; 2], 0, last % unit)].into_iter().chain(middle);
    others.fold(part([top; 2], first % unit, unit - 1), |a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// The least and greatest index that a layout gives for some of its elements.
fn hull(layout: &Layout, span: &Range<i64>) -> (i64, i64) {
    let (low, high) = extremes(&layout.shape, &layout.strides, span.start, span.end - 1);
    (layout.offset + low, layout.offset + high)
}

impl Shift {
    fn hull(&self, layout: &Layout, span: &Range<i64>) -> (i64, i64) {
        // Each image of a batch goes through the table again, so the first and the last are taken apart.
        let image = self.entries.count()
            / if self.entries.strides.first() == Some(&0) { self.entries.shape[0] } else { 1 };
        let second = span.end.min((span.start / image + 1) * image);
        let last = second.max((span.end - 1) / image * image);
        let parts =
            [span.start..second, second..last, last..span.end].into_iter().filter(|part| !part.is_empty());
        parts.fold((i64::MAX, i64::MIN), |(least, greatest), part| {
            let ((low, high), (first, last)) = (hull(layout, &part), hull(&self.entries, &part));
            (least.min(low + self.table[first as usize]), greatest.max(high + self.table[last as usize]))
        })
    }
}

impl From<Layout> for Map {
    fn from(layout: Layout) -> Map {
        Map { layout: layout.merged(), shift: None }
    }
}

impl Reach {
    pub fn units(&self) -> i64 {
        self.repeats * self.rows.parts()
    }

    /// A range of the buffer's elements that holds all that some units touch by this path.
    pub fn span(&self, path: &Path, units: Range<i64>) -> Option<Range<i64>> {
        let row =
            |unit: i64| unit / self.rows.parts() * self.rows.size + self.rows.start(unit % self.rows.parts());
        let per_row = path.maps[0].layout.count() / (self.repeats * self.rows.size);
        let mut span = row(units.start) * per_row..row(units.end) * per_row;
        for Map { layout, shift } in &path.maps {
            span = span.start.max(0)..span.end.min(layout.count());
            if span.is_empty() {
                return None;
            }
            let (low, high) =
                shift.as_ref().map_or_else(|| hull(layout, &span), |shift| shift.hull(layout, &span));
            span = low..high + 1;
        }
        Some(path.within.start + span.start.max(0)..(path.within.start + span.end).min(path.within.end))
    }
}

impl Plan {
    pub(super) fn reach(&self, kernel: &Kernel) -> Reach {
        let mut reach = Reach { rows: Axis::of_size(kernel.blocks), repeats: 1, paths: vec![] };
        let flat = |id: Id| Layout::dense(&[self.flow[id].count]);
        for work in &kernel.works {
            let mut reads = self.reads_of(work);
            // What the work writes, and the map from its own indices to those of its expression.
            let (written, mut own) = (self.written(work), None);
            let mut written_by = flat(written[0]);
            match work {
                Work::Compute(_) | Work::Border(_) => {}
                Work::Copy { layout, .. } => {
                    (written_by, own) = (layout.clone(), Some(Layout::dense(&[layout.count()])))
                }
                Work::Reduce(id) => own = Some(flat(self.reduce(*id).inputs[0])),
                Work::Scatter(_) => unreachable!("a scatter has no units"),
                Work::Contract { contract, tiling, .. } => {
                    (reach.rows, reach.repeats) = (tiling.band, tiling.batches());
                    reads.list.retain(|read| !read.hops.contains(contract));
                    reach.paths.extend([0, 1].map(|side| {
                        self.path(tiling.operands[side], false, vec![tiling.layout(side).into()])
                    }));
                    written_by = tiling.layout(2);
                }
                Work::Transform { node, .. } => {
                    let transform = self.transform(*node);
                    reads.list.retain(|read| !read.hops.contains(node));
                    reach.paths.push(self.placed_path(
                        transform.source,
                        false,
                        vec![transform.layouts[0].clone().into()],
                    ));
                    written_by = transform.layouts[1].clone();
                }
            }
            self.add_reads(&mut reach, &reads, own.as_ref().unwrap_or(&written_by));
            reach.paths.extend(
                written.iter().map(|&id| self.placed_path(id, true, vec![written_by.clone().into()])),
            );
        }
        // Tables and scalars. A scalar that is not read at the work's own index is always a tensor by itself.
        for &id in &kernel.operands {
            if reach.paths.iter().all(|path| path.buffer != self.place(id).buffer) {
                reach.paths.push(self.whole_path(id, reach.repeats * reach.rows.size));
            }
        }
        reach.paths.retain(|path| !kernel.local.contains(&path.buffer));
        reach
    }

    fn add_reads(&self, reach: &mut Reach, reads: &Reads, own: &Layout) {
        for read in reads.list.iter().filter(|read| self.needs_address(read.leaf)) {
            let map = |&hop: &Id| match &self.flow[hop].kind {
                Kind::View(view) if view.shift.is_none() => Some(view.layout.clone().into()),
                Kind::View(view) => {
                    Some(Map { layout: view.layout.clone(), shift: Some(self.fixed_shift(hop)?) })
                }
                _ => None,
            };
            let maps: Option<Vec<Map>> =
                [Some(own.clone().into())].into_iter().chain(read.hops.iter().map(map)).collect();
            reach.paths.push(match maps.filter(|_| self.flow[read.leaf].count > 1) {
                Some(maps) => self.placed_path(read.leaf, false, maps),
                None => self.whole_path(read.leaf, reach.repeats * reach.rows.size),
            });
        }
    }

    pub fn fixed_shift(&self, view: Id) -> Option<Shift> {
        let Kind::View(View { shift: Some(shift), .. }) = self.flow[view].kind else { return None };
        let (table, entries) = match &self.flow[shift].kind {
            Kind::View(View { source, layout, shift: None }) => (*source, layout.clone()),
            _ => (shift, Layout::dense(&[self.flow[shift].count])),
        };
        let Kind::Constant(table) = &self.flow[table].kind else { return None };
        Some(Shift { entries, table: table.integers() }).filter(|shift| shift.table.is_sorted())
    }

    fn whole_path(&self, id: Id, rows: i64) -> Path {
        self.placed_path(id, false, vec![Layout::from_dims([(rows, 0), (self.flow[id].count, 1)], 0).into()])
    }

    fn placed_path(&self, id: Id, is_write: bool, mut maps: Vec<Map>) -> Path {
        maps.extend(self.strided(id).cloned().map(Map::from));
        self.path(id, is_write, maps)
    }

    fn path(&self, id: Id, is_write: bool, maps: Vec<Map>) -> Path {
        let place = self.place(id);
        let length = place.strided.map_or(self.flow[id].count, |layout| {
            extremes(&layout.shape, &layout.strides, 0, layout.count() - 1).1 + 1
        });
        Path { buffer: place.buffer, is_write, maps, within: place.offset..place.offset + length }
    }
}
