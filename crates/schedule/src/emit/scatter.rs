//! The loop of a scatter: one window after another, with the memory of later ones on its way.

use super::access;
use super::index::Index;
use super::nest::Nest;
use super::prefetch;
use super::reader::Reader;
use super::tasks::Tasks;
use crate::abi::LINE_BYTES;
use crate::cost::loops::{self, LINES_PER_WINDOW, PREFETCHED_WINDOWS, WINDOWS_AHEAD};
use crate::flow::{Id, Kind, Scatter, View};
use crate::fuse::{Reads, cuts_of};
use cwise_ir::Layout;
use cwise_kernel::V;

pub fn scatter<'b>(reader: &Reader<'_, 'b>, scatter: &Scatter, reads: &Reads) {
    let Reader { fusion, builder, .. } = *reader;
    let alone = Tasks::alone(builder);
    let cuts = Vec::from_iter(reads.cuts().into_iter().chain(cuts_of(&scatter.layout)));
    let count = scatter.layout.count() / scatter.window;
    let outer_cuts = cuts.iter().filter(|&cut| cut % scatter.window == 0).map(|cut| cut / scatter.window);
    let windows = Nest::new(count, outer_cuts, 1, loops::scatter_unroll(scatter.window));
    let lanes = fusion.lanes().to_apply(&scatter.body, &[scatter.results[0], scatter.updates[0]]);
    let elements = Nest::new(scatter.window, cuts, lanes, 1);
    // Single elements of one row after another are near each other.
    let goes_by_rows = scatter.window == 1 && scatter.layout.strides.iter().any(|&stride| stride != 0);
    let one_window = |window: &Index<'b>| {
        builder.fence();
        if count > PREFETCHED_WINDOWS && !goes_by_rows {
            let ahead = (window.scalar_value(builder) + WINDOWS_AHEAD).min(count - 1);
            prefetch_window(reader, scatter, reads, &Index::at(0).plus_term(ahead, count, scatter.window));
        }
        let first = window.times(scatter.window);
        let shift = reader.read(scatter.shift, &first);
        builder.when(shift.ult(scatter.shift_end), || {
            elements.each(&alone, &first, &|indices| {
                for index in indices {
                    update(reader, scatter, index, shift);
                }
            })
        });
    };
    windows.each(&alone, &Index::at(0), &|windows| windows.iter().for_each(one_window));
}

/// Combines a vector of updates with the elements that they go to.
fn update<'b>(reader: &Reader<'_, 'b>, scatter: &Scatter, index: &Index<'b>, shift: V<'b>) {
    let fusion = reader.fusion;
    let target =
        index.through(&scatter.layout, reader.builder).plus_shift(shift, fusion[scatter.results[0]].count);
    let mut arguments = vec![];
    for &id in &scatter.results {
        arguments.push(access::load(
            reader.pointers[&id],
            fusion[id].elem,
            &target,
            fusion.lanes().to_read(id),
        ));
    }
    arguments.extend(scatter.updates.iter().map(|&id| reader.read(id, index)));
    for (&result, value) in scatter.results.iter().zip(reader.apply(&scatter.body, &arguments, index.width)) {
        reader.write(result, &target, value);
    }
}

/// Prefetches the first lines of what a window will change, and of what its updates will gather.
fn prefetch_window<'b>(reader: &Reader<'_, 'b>, scatter: &Scatter, reads: &Reads, first: &Index<'b>) {
    let fusion = reader.fusion;
    let prefetch = |id: Id, layout: &Layout, shift: Id| {
        let node = &fusion[id];
        if node.bytes() <= fusion.target().l2_bytes {
            return;
        }
        let index = first.through(layout, reader.builder).plus_shift(reader.read(shift, first), node.count);
        let per_line = LINE_BYTES as usize / node.elem.bytes();
        for further in (0..scatter.window).step_by(per_line).take(LINES_PER_WINDOW) {
            prefetch::line(reader, id, &index, further);
        }
    };
    prefetch(scatter.results[0], &scatter.layout, scatter.shift);
    for read in &reads.list {
        if let [map] = read.maps[..]
            && let Kind::View(View { layout, shift: Some(shift), .. }) = &fusion[map].kind
        {
            prefetch(read.leaf, layout, *shift);
        }
    }
}
