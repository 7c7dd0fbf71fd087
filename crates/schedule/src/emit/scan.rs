//! Cumulative reductions, in one pass that keeps the running total in a register.

use super::access::{mask, permute};
use super::index::Index;
use super::nest::{Nest, Tasks};
use super::reader::Reader;
use crate::flow::Reduce;
use crate::plan::Reads;
use cwise_ir::SUM_BLOCK;
use cwise_kernel::V;

impl<'b> Reader<'_, 'b> {
    /// Neighbouring terms are `step` elements apart. The lanes go along the terms if that is 1, and else across them.
    pub(super) fn scan(&self, reduce: &Reduce, step: i64, reads: &Reads, tasks: &Tasks<'b>) {
        let (plan, input, result) = (self.plan, reduce.inputs[0], reduce.results[0]);
        let cuts = Vec::from_iter(plan.cuts(reads).into_iter().chain(plan.place_cuts(result)));
        let (lanes, planes) =
            (self.lanes_for(&reduce.body, &reduce.inputs), plan.flow[input].count / reduce.terms / step);
        let (init, unroll) = (self.scalar(reduce.inits[0]), if reads.cost <= 16 { 4 } else { 1 });
        let combine =
            |x: V<'b>, y: V<'b>| self.apply(&reduce.body, &[x, y], x.ty().lanes.max(y.ty().lanes))[0];

        // Gives each of some vectors its running totals, from those before them, and the totals after them.
        let advance = |indices: &[Index<'b>], totals: &[V<'b>]| -> (Vec<V<'b>>, Vec<V<'b>>) {
            let terms = indices.iter().map(|index| self.read(input, index).splat(index.width));
            if step > 1 {
                let totals =
                    Vec::from_iter(totals.iter().zip(terms).map(|(&total, term)| combine(total, term)));
                return (totals.clone(), totals);
            }
            let mut total = totals[0];
            let running = indices.iter().zip(terms).map(|(index, mut sums)| {
                for distance in (0..).map(|level| 1 << level).take_while(|&distance| distance < index.active)
                {
                    let earlier = permute(sums, index.width, |lane| lane.saturating_sub(distance) as i64);
                    sums =
                        mask(sums, index.width, |lane| lane >= distance).select(combine(earlier, sums), sums);
                }
                let (running, last) =
                    (combine(total, sums), permute(sums, index.width, |_| index.active as i64 - 1));
                total = combine(total, last);
                running
            });
            (running.collect(), vec![total])
        };

        // A long sum starts anew in each block, which bounds its error.
        let block = if plan.flow[input].elem.is_float() { SUM_BLOCK.min(reduce.terms) } else { reduce.terms };
        let is_long = block < reduce.terms;
        let along = |count: i64| match step {
            1 => Nest::new(count, cuts.iter().copied(), lanes, unroll),
            _ => Nest::new(count, [], 1, 1),
        };
        let across = Nest::new(
            planes * step,
            cuts.iter().copied().filter(|cut| step % cut == 0).chain([step]),
            if step > 1 { lanes.min(step) } else { 1 },
            if step > 1 { unroll } else { 1 },
        );
        across.each(tasks, &Index::at(0), &|starts| {
            let firsts = Vec::from_iter(starts.iter().map(|start| {
                let (plane, mut first) = start.split(step, self.builder);
                first.add(&plane, reduce.terms * step);
                first
            }));
            let mut befores = vec![init.splat(across.width); firsts.len()];
            for (blocks, size, done) in
                [(reduce.terms / block, block, 0), (1, reduce.terms % block, reduce.terms / block * block)]
            {
                if size == 0 {
                    continue;
                }
                let nest = along(size);
                let width = nest.width.max(across.width);
                befores = self.builder.fold(blocks, &befores, |number, befores| {
                    let first = Index::at(done).plus_term(number, blocks, size);
                    let totals = nest.fold(
                        self.builder,
                        &first,
                        &vec![init.splat(width); firsts.len()],
                        &|terms, totals| {
                            let places =
                                firsts.iter().flat_map(|first| terms.iter().map(move |term| (first, term)));
                            let indices = Vec::from_iter(places.map(|(first, term)| {
                                let (mut index, added) =
                                    if step > 1 { (first.clone(), term) } else { (term.clone(), first) };
                                index.add(added, step);
                                index
                            }));
                            let (running, totals) = advance(&indices, totals);
                            for ((index, running), &before) in
                                indices.iter().zip(running).zip(befores.iter().cycle())
                            {
                                self.write(
                                    result,
                                    index,
                                    if is_long { combine(before, running) } else { running },
                                );
                            }
                            totals
                        },
                    );
                    let ends =
                        totals.into_iter().map(|total| permute(total, across.width, |lane| lane as i64));
                    befores.iter().zip(ends).map(|(&before, total)| combine(before, total)).collect()
                });
            }
        });
    }
}
