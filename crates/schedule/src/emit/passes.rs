//! The loops of element-wise passes, copies, borders and reductions.

use super::access::{mask, permute};
use super::index::Index;
use super::nest::{Nest, Tasks};
use super::prefetch::Lead;
use super::reader::{Known, Reader};
use crate::element;
use crate::flow::{Body, Id, Kind, Reduce};
use crate::plan::{Reads, Work, cuts_of};
use cwise_ir::Layout;
use cwise_kernel::V;

/// The part of each tensor that a pass covers: slice `block` of `blocks`.
#[derive(Clone, Copy)]
pub struct Slice<'b> {
    pub block: V<'b>,
    pub blocks: i64,
}

impl<'b> Slice<'b> {
    /// The slice's first index and its length, in a tensor of `count` elements.
    fn of(self, count: i64) -> (Index<'b>, i64) {
        (Index::at(0).plus_term(self.block, self.blocks, count / self.blocks), count / self.blocks)
    }
}

impl<'b> Reader<'_, 'b> {
    pub fn work(&self, work: &Work, leads: &[Lead], tasks: &Tasks<'b>, slice: Slice<'b>) {
        let (plan, reads) = (self.plan, self.plan.reads_of(work));
        self.builder.fence();
        match work {
            Work::Compute(id) => {
                let (first, count) = slice.of(plan.flow[*id].count);
                if let Some(view) = plan.transposed_by(work) {
                    return self.transpose(view, (first, count), tasks, &|index, value| {
                        self.write(*id, index, value)
                    });
                }
                let lanes = plan.lanes_to_compute(*id);
                let nest = Nest::new(
                    count,
                    plan.cuts(&reads).into_iter().chain(plan.place_cuts(*id)),
                    lanes,
                    self.unroll(&reads, lanes),
                )
                .split_at(plan.seams(&reads).iter().map(|(_, ends)| &ends[..]));
                nest.each(tasks, &first, &|indices| {
                    self.prefetch_leads(leads, indices);
                    let values = self.builder.interleave(
                        indices.iter().map(|index| || self.compute(*id, index, &mut Known::new())),
                    );
                    indices.iter().zip(values).for_each(|(index, value)| self.write(*id, index, value));
                });
            }
            Work::Copy { value, into, layout, shift } => {
                let lanes = plan.lanes_to_read(*value).min(plan.lanes_to_read(*into));
                let (first, count) = slice.of(layout.count());
                let nest = Nest::new(
                    count,
                    plan.cuts(&reads).into_iter().chain(cuts_of(layout)),
                    lanes,
                    self.unroll(&reads, lanes),
                );
                let shift = shift.map_or(self.builder.index(0), |shift| self.scalar(shift));
                let write = |index: &Index<'b>, value| {
                    self.write(
                        *into,
                        &index.through(layout, self.builder).plus_shift(shift, plan.flow[*into].count),
                        value,
                    )
                };
                match plan.transposed_by(work) {
                    Some(view) => self.transpose(view, (first, count), tasks, &write),
                    None => nest.each(tasks, &first, &|indices| {
                        indices.iter().for_each(|index| write(index, self.read(*value, index)))
                    }),
                }
            }
            Work::Border(id) => self.border(*id, slice),
            Work::Transform { root, node } => self.transform(*root, *node, slice.block),
            Work::Reduce(id) => {
                match (plan.reduce(*id).running, plan.identity_along_terms(plan.reduce(*id), &reads)) {
                    (Some(step), _) => self.scan(plan.reduce(*id), step, &reads, tasks),
                    (_, Some(identity)) => {
                        self.reduce_along_terms(plan.reduce(*id), (&reads, leads), identity, tasks, slice)
                    }
                    _ => self.reduce_in_order(plan.reduce(*id), &reads, tasks, slice),
                }
            }
            Work::Scatter(id) => {
                let Kind::Scatter(scatter) = &plan.flow[*id].kind else { unreachable!("a scatter") };
                self.scatter(scatter, &reads);
            }
            Work::Contract { root, contract, tiling } => {
                self.contract([*root, *contract], tiling, leads, tasks)
            }
        }
    }

    /// Vectors per round: enough to hide the loop's own cost and the expression's latency.
    fn unroll(&self, reads: &Reads, lanes: i64) -> i64 {
        let in_flight = i64::from(self.plan.options.target.vector_registers) / 8;
        match reads.cost {
            _ if lanes == 1 => 1,
            _ if self.plan.reads_concat(reads) => 4,
            _ if !self.plan.seams(reads).is_empty() => 1,
            ..=4 => 2,
            5..=100 => in_flight,
            _ => 1,
        }
    }

    pub(super) fn lanes_for(&self, body: &Body, tensors: &[Id]) -> i64 {
        let most = if body.is_wide { self.plan.wide_lanes() } else { self.plan.lanes() };
        tensors.iter().map(|&id| self.plan.lanes_to_read(id)).fold(most, i64::min)
    }

    /// Fills all of a padding's borders, or those in one row.
    fn border(&self, id: Id, slice: Slice<'b>) {
        let (builder, pad) = (self.builder, self.plan.pad(id));
        let (fill, (axis, rows)) = (self.scalar(pad.fill), pad.rows);
        let fill_in = |layout: &Layout, row: Index<'b>| {
            let layout = layout.merged();
            let nest = Nest::new(layout.count(), cuts_of(&layout), self.plan.lanes_to_read(id), 2);
            nest.each(&Tasks::alone(builder), &Index::at(0), &|indices| {
                for mut index in indices.iter().map(|index| index.through(&layout, builder)) {
                    index.add(&row, 1);
                    self.write(id, &index, fill);
                }
            });
        };
        for border in &pad.borders {
            let row = border.strides[axis];
            if slice.blocks == 1 {
                fill_in(border, Index::at(0));
                continue;
            }
            let size = pad.axes[axis].size;
            let coordinate = if size < rows { slice.block.urem(size) } else { slice.block };
            builder.when((coordinate - border.offset / row).ult(border.shape[axis]), || {
                let part = Layout::from_dims(border.dims().skip(axis + 1), border.offset % row);
                fill_in(&part, Index::at(0).plus_term(slice.block, rows, row));
            });
        }
    }

    /// One result at a time, from several vectors of partial results.
    fn reduce_along_terms(
        &self,
        reduce: &Reduce,
        (reads, leads): (&Reads, &[Lead]),
        identity: u64,
        tasks: &Tasks<'b>,
        slice: Slice<'b>,
    ) {
        let (plan, result, cuts) = (self.plan, reduce.results[0], self.plan.cuts(reads));
        let (first, count) = slice.of(plan.flow[result].count);
        let terms = Nest::new(
            reduce.terms,
            cuts.iter().copied(),
            plan.lanes_to_read(reduce.inputs[0]),
            if reads.cost <= 100 { 4 } else { 1 },
        );
        let (width, neutral) =
            (terms.width, element::constant(self.builder, plan.flow[result].elem, identity));
        let combine = |x: V<'b>, y: V<'b>| self.apply(&reduce.body, &[x, y], x.ty().lanes)[0];
        Nest::new(count, plan.result_cuts(reduce, &cuts), 1, 1).each(tasks, &first, &|at| {
            let inits = vec![neutral.splat(width); terms.unroll as usize];
            let mut partials =
                terms.fold(self.builder, &at[0].times(reduce.terms), &inits, &|indices, partials| {
                    self.prefetch_leads(leads, indices);
                    let values = self
                        .builder
                        .interleave(indices.iter().map(|index| || self.read(reduce.inputs[0], index)));
                    let mut partials = partials.to_vec();
                    for ((partial, index), value) in partials.iter_mut().zip(indices).zip(values) {
                        *partial = combine(
                            *partial,
                            mask(value, width, |lane| lane < index.active).select(value, neutral),
                        );
                    }
                    partials
                });
            while partials.len() > 1 {
                partials = partials
                    .chunks(2)
                    .map(|pair| pair.get(1).map_or(pair[0], |&second| combine(pair[0], second)))
                    .collect();
            }
            let mut total = partials[0];
            for half in (0..width.ilog2()).rev().map(|level| 1usize << level) {
                let narrower = (half as u8).max(4);
                total = combine(
                    permute(total, narrower, |lane| lane as i64),
                    permute(total, narrower, |lane| (lane ^ half) as i64),
                );
            }
            self.write(result, &at[0], combine(self.scalar(reduce.inits[0]), permute(total, 1, |_| 0)));
        });
    }

    /// A result in each lane, with its terms in order.
    fn reduce_in_order(&self, reduce: &Reduce, reads: &Reads, tasks: &Tasks<'b>, slice: Slice<'b>) {
        let (plan, arity, cuts) = (self.plan, reduce.inputs.len(), self.plan.cuts(reads));
        let lanes = self.lanes_for(&reduce.body, &reduce.inputs);
        let chains = if arity == 1 && reads.cost <= 16 { 4 } else { 1 };
        let (first, count) = slice.of(plan.flow[reduce.results[0]].count);
        let results = Nest::new(count, plan.result_cuts(reduce, &cuts), lanes, chains);
        let terms = Nest::new(reduce.terms, cuts, 1, if reduce.terms <= 9 { 3 } else { 1 });
        results.each(tasks, &first, &|at| {
            let inits: Vec<V> = at
                .iter()
                .flat_map(|_| &reduce.inits)
                .map(|&init| self.scalar(init).splat(results.width))
                .collect();
            let totals = terms.fold(self.builder, &Index::at(0), &inits, &|offsets, totals| {
                let step = |(result, totals): (&Index<'b>, &[V<'b>])| {
                    offsets.iter().fold(totals.to_vec(), |mut arguments, offset| {
                        let (mut index, mut known) = (result.times(reduce.terms), Known::new());
                        index.add(offset, 1);
                        arguments.extend(
                            reduce.inputs.iter().map(|&input| self.read_given(input, &index, &mut known)),
                        );
                        self.apply(&reduce.body, &arguments, results.width)
                    })
                };
                at.iter().zip(totals.chunks(arity)).flat_map(step).collect()
            });
            for (index, totals) in at.iter().zip(totals.chunks(arity)) {
                reduce
                    .results
                    .iter()
                    .zip(totals)
                    .for_each(|(&result, &total)| self.write(result, index, total));
            }
        });
    }
}
