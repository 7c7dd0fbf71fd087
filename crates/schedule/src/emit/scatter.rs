//! The loop of a scatter: one window after another, with the memory of later ones on its way.

use super::access;
use super::index::Index;
use super::nest::{Nest, Tasks};
use super::reader::Reader;
use crate::flow::{Id, Kind, Scatter, View};
use crate::plan::{Reads, cuts_of};
use cwise_kernel::{Scalar, V};

/// Enough windows to cover the wait for memory.
const WINDOWS_AHEAD: i64 = 16;

impl<'b> Reader<'_, 'b> {
    /// Prefetches the first lines of what a window will change, and of what its updates will gather.
    fn prefetch_window(&self, scatter: &Scatter, reads: &Reads, first: &Index<'b>) {
        let prefetch = |id: Id, layout, shift: Id| {
            let node = &self.plan.flow[id];
            if node.bytes() > self.plan.options.target.l2_bytes {
                let (index, line) = (
                    first.through(layout, self.builder).plus_shift(self.read(shift, first), node.count),
                    64 / node.elem.bytes(),
                );
                (0..scatter.window)
                    .step_by(line)
                    .take(4)
                    .for_each(|further| self.prefetch(id, &index, further));
            }
        };
        prefetch(scatter.results[0], &scatter.layout, scatter.shift);
        for read in &reads.list {
            if let [hop] = read.hops[..]
                && let Kind::View(View { layout, shift: Some(shift), .. }) = &self.plan.flow[hop].kind
            {
                prefetch(read.leaf, layout, *shift);
            }
        }
    }

    pub fn scatter(&self, scatter: &Scatter, reads: &Reads) {
        let (plan, builder, alone) = (self.plan, self.builder, Tasks::alone(self.builder));
        let cuts: Vec<i64> = plan.cuts(reads).into_iter().chain(cuts_of(&scatter.layout)).collect();
        let lanes = self.lanes_for(&scatter.body, &[scatter.results[0], scatter.updates[0]]);
        let outer_cuts = cuts.iter().filter(|&cut| cut % scatter.window == 0).map(|cut| cut / scatter.window);
        let windows = Nest::new(scatter.layout.count() / scatter.window, outer_cuts, 1, 1);
        let elements = Nest::new(scatter.window, cuts.iter().copied(), lanes, 1);
        windows.each(&alone, &Index::at(0), &|window| {
            builder.fence();
            let (first, count) = (window[0].times(scatter.window), scatter.layout.count() / scatter.window);
            if count > 4 * WINDOWS_AHEAD {
                let ahead = (window[0].value(builder, Scalar::I64) + WINDOWS_AHEAD).min(count - 1);
                self.prefetch_window(scatter, reads, &Index::at(0).plus_term(ahead, count, scatter.window));
            }
            let shift = self.read(scatter.shift, &first);
            let combine = |index: &Index<'b>| {
                let target = index
                    .through(&scatter.layout, builder)
                    .plus_shift(shift, plan.flow[scatter.results[0]].count);
                let old = |&id: &Id| {
                    access::load(self.pointers[&id], plan.flow[id].elem, &target, plan.lanes_to_read(id))
                };
                let arguments: Vec<V> = scatter
                    .results
                    .iter()
                    .map(old)
                    .chain(scatter.updates.iter().map(|&id| self.read(id, index)))
                    .collect();
                let values = self.apply(&scatter.body, &arguments, index.width);
                scatter
                    .results
                    .iter()
                    .zip(values)
                    .for_each(|(&result, value)| self.write(result, &target, value));
            };
            builder.when(shift.ge(0), || {
                elements.each(&alone, &first, &|indices| indices.iter().for_each(combine))
            });
        });
    }
}
