//! The generator of matrix products, convolutions and depthwise convolutions, for every target.
//!
//! The loops, outermost first: batches, blocks of bands, panels, the block's bands, the band's tiles, the sum.

use super::access::address;
use super::index::Index;
use super::nest::{Tasks, digits, each_between};
use super::prefetch::{Lead, STREAM_LEAD};
use super::reader::Reader;
use crate::element;
use crate::flow::{Dim, Id, Kind};
use crate::plan::{Axis, Narrow, Remainders, Tiling, parts};
use cwise_kernel::{Access, Builder, Op, Stored, Ty, V};

/// The indices of a tile's first element in the two operands and the result.
type Corner<'b> = [Index<'b>; 3];

/// Runs `body` with the corner moved to part number `part` of an axis, and that part's size.
fn at_part<'b>(axis: &Axis, part: V<'b>, corner: &Corner<'b>, body: &dyn Fn(&Corner<'b>, i64)) {
    let run = |number: V<'b>, start: i64, (count, size): (i64, i64)| {
        let moved = |side: usize| {
            corner[side].clone().plus(start * axis.strides[side]).plus_term(
                number,
                count,
                size * axis.strides[side],
            )
        };
        body(&[0, 1, 2].map(moved), size);
        vec![]
    };
    match axis.runs {
        [only, (0, _)] => run(part, 0, only),
        [first, second] => part.builder.branch(
            part.lt(first.0),
            || run(part, 0, first),
            || run(part - first.0, first.0 * first.1, second),
        ),
    };
}

/// One shape of tile.
struct Tile<'a, 'b> {
    builder: &'b Builder,
    tiling: &'a Tiling,
    ty: Ty,
    product: Op,
    /// Each row's offset in the first operand and in the result.
    rows: Vec<(i64, i64)>,
    /// Each vector's first column and active lanes.
    vectors: Vec<(i64, i64)>,
    /// The bytes of the next panel to fetch in each round of the innermost loop.
    prefetched: i64,
}

impl<'b> Reader<'_, 'b> {
    pub fn contract(&self, nodes: [Id; 2], tiling: &Tiling, leads: &[Lead], tasks: &Tasks<'b>) {
        let (builder, Tiling { outer, band, row, columns, block, .. }) = (self.builder, tiling);
        let sizes: Vec<i64> = outer.iter().map(|axis| axis.size).collect();
        let panel = |at: &[V<'b>], [first_band, end_band]: [V<'b>; 2]| {
            let batch = |side: usize| {
                let first = Index::at(tiling.offsets.get(side).copied().unwrap_or(0));
                outer
                    .iter()
                    .zip(at)
                    .fold(first, |index, (axis, &i)| index.plus_term(i, axis.size, axis.strides[side]))
            };
            at_part(columns, at[at.len() - 1], &[0, 1, 2].map(batch), &|corner, width| {
                let one_band = |number: V<'b>| {
                    at_part(band, number, corner, &|corner, height| {
                        builder.each(row.parts(), |along| {
                            let turn = (number - first_band) * row.parts() + along;
                            at_part(row, along, corner, &|corner, length| {
                                self.tile(
                                    nodes,
                                    tiling,
                                    leads,
                                    corner,
                                    [height, length, width],
                                    [at[at.len() - 1], turn],
                                )
                            });
                        });
                    });
                };
                if *block == 1 { one_band(first_band) } else { each_between(first_band, end_band, one_band) }
            });
        };
        let bands_from = |first: V<'b>| [first, (first + *block).min(band.parts())];
        let Some([first, end]) = tasks.units else {
            let counts = [&sizes[..], &[parts(band.parts(), *block), columns.parts()]].concat();
            return tasks.each(&counts, &|at| panel(at, bands_from(at[outer.len()] * *block)));
        };
        let (batches, inner) = sizes.split_at(tiling.batch_rank);
        builder.repeat(&[first], |unit| {
            let (batch, [first, last]) =
                (digits(unit[0].udiv(band.parts()), batches), bands_from(unit[0].urem(band.parts())));
            let next = (unit[0] + last - first).min(end);
            let counts = [inner, &[columns.parts()]].concat();
            Tasks::alone(builder)
                .each(&counts, &|at| panel(&[&batch, at].concat(), [first, first + next - unit[0]]));
            (vec![next], next.lt(end))
        });
    }

    /// Computes and stores one tile. It is number `turn` among those that use its panel in this block.
    fn tile(
        &self,
        [root, contract]: [Id; 2],
        tiling: &Tiling,
        leads: &[Lead],
        corner: &Corner<'b>,
        [height, length, width]: [i64; 3],
        [panel, turn]: [V<'b>; 2],
    ) {
        let (builder, node) = (self.builder, &self.plan.flow[contract]);
        let Kind::Contract(details) = &node.kind else { unreachable!("a contraction") };
        let offset = |i: i64, side: usize| {
            i / length * tiling.band.strides[side] + i % length * tiling.row.strides[side]
        };
        let (rounds, turns) = (tiling.terms() / tiling.unroll, tiling.block * tiling.row.parts());
        let tile = Tile {
            builder,
            tiling,
            ty: Ty::new(element::held_as(node.elem), tiling.lanes as u8),
            product: match (tiling.group, self.plan.options.target.quads) {
                (4, Some((op, _))) => op,
                (2, _) => Op::DotPairs,
                _ if node.elem.is_float() && !self.plan.options.strict => Op::Fma,
                _ => Op::Mul,
            },
            rows: (0..height * length).map(|i| (offset(i, 0), offset(i, 2))).collect(),
            vectors: (0..width)
                .step_by(tiling.lanes as usize)
                .map(|first| (first, tiling.lanes.min(width - first)))
                .collect(),
            prefetched: if tiling.prefetches { parts(tiling.panel_bytes(), rounds * turns) } else { 0 },
        };
        let result = |row: i64, (first, active): (i64, i64)| {
            corner[2].clone().plus(row + first).run(active, tile.ty.lanes)
        };
        let results: Vec<Index> = tile
            .rows
            .iter()
            .flat_map(|&(_, row)| tile.vectors.iter().map(move |&vector| result(row, vector)))
            .collect();

        builder.fence();
        self.prefetch_leads(leads, &results);
        let init = |index| {
            let parts = details
                .init
                .iter()
                .chain(&tiling.lifts)
                .map(|&part| self.read(part, index).splat(tile.ty.lanes));
            parts.reduce(|sum, part| sum + part).unwrap_or(builder.bits(tile.ty, 0))
        };
        let mut state: Vec<V> = results.iter().map(init).collect();
        let start = |side: usize| {
            let (pointer, offset) =
                address(self.pointers[&tiling.operands[side]], &corner[side], 4 / tiling.group);
            pointer.offset(offset)
        };
        if tiling.prefetches {
            let lead = if turns > 1 { tiling.panel_bytes() } else { STREAM_LEAD };
            state.push(start(1).offset(turn * (rounds * tile.prefetched) + lead));
        }
        let mut sums = tile.sum(&tiling.sum, [start(0), start(1)], state);
        if let Some(Remainders { firsts, offsets, weights }) = tiling.remainders {
            let firsts =
                self.pointers[&firsts].offset(panel * (8 * parts(tiling.columns.part(), tiling.lanes)));
            tile.add_remainders(
                start(0),
                [firsts, self.pointers[&offsets], self.pointers[&weights]],
                &mut sums,
            );
        }

        builder.fence();
        // A few sums at a time go through the epilogue, which needs registers of its own.
        let finish = |indices: &[Index<'b>], sum: &dyn Fn(usize) -> V<'b>| {
            for (first, indices) in (0..).step_by(2).zip(indices.chunks(2)) {
                let values = builder.interleave(
                    (first..)
                        .zip(indices)
                        .map(|(at, index)| move || self.finish(root, index, (contract, sum(at)))),
                );
                indices.iter().zip(values).for_each(|(index, value)| self.write(root, index, value));
            }
        };
        let Some(scratch) = tiling.scratch.map(|scratch| self.pointers[&scratch]) else {
            return finish(&results, &|at| sums[at]);
        };
        let (across, bytes) = (tile.vectors.len(), 4 * tiling.lanes);
        (0..).zip(&sums[..results.len()]).for_each(|(at, &sum)| scratch.store(at * bytes, sum));
        builder.each(height, |band| {
            builder.each(length, |row| {
                let moved = |index: &Index<'b>| {
                    let index = index.clone().plus_term(band, height, tiling.band.strides[2]);
                    index.plus_term(row, length, tiling.row.strides[2])
                };
                let sums = scratch.offset((band * length + row) * (across as i64 * bytes));
                finish(&Vec::from_iter(results[..across].iter().map(moved)), &|at| {
                    sums.load(at as i64 * bytes, tile.ty)
                });
            })
        });
    }
}

impl<'b> Tile<'_, 'b> {
    /// Adds the terms of `dims` to `state`: the sums, row by row, and then any pointer to prefetch from.
    fn sum(&self, dims: &[Dim], pointers: [V<'b>; 2], state: Vec<V<'b>>) -> Vec<V<'b>> {
        let Some((dim, inner)) = dims.split_first() else { return self.round([0, 0], pointers, state) };
        let step = if inner.is_empty() { self.tiling.unroll } else { 1 };
        let mut results =
            self.builder.fold(dim.size / step, &[&state[..], &pointers].concat(), |_, carried| {
                let (state, &pointers) = carried.split_last_chunk().expect("two pointers");
                let mut next = if inner.is_empty() {
                    self.round(dim.strides, pointers, state.to_vec())
                } else {
                    self.sum(inner, pointers, state.to_vec())
                };
                next.extend([0, 1].map(|side| pointers[side].offset(self.bytes(step * dim.strides[side]))));
                next
            });
        results.truncate(state.len());
        results
    }

    fn add_remainders(&self, inputs: V<'b>, [firsts, offsets, weights]: [V<'b>; 3], sums: &mut [V<'b>]) {
        let across = self.vectors.len();
        for column in 0..across {
            let [first, end] = [0, 8].map(|next| firsts.load(8 * column as i64 + next, Ty::I64));
            let places = || (0..self.rows.len()).map(|row| row * across + column);
            let (bytes, end) = (4 * self.tiling.lanes, offsets.offset(end * 8));
            let state = Vec::from_iter(
                places().map(|at| sums[at]).chain([offsets.offset(first * 8), weights.offset(first * bytes)]),
            );
            let results = self.builder.repeat(&state, |state| {
                let (sums, &[offset, weights]) = state.split_last_chunk().expect("two pointers");
                let (inputs, vector) = (inputs.offset(offset.load(0, Ty::I64)), weights.load(0, self.ty));
                let add = |(&sum, &(row, _)): (&V<'b>, &(i64, i64))| {
                    sum + inputs.load(row, Ty::I32).binary(self.product, vector)
                };
                let mut next: Vec<V> = sums.iter().zip(&self.rows).map(add).collect();
                next.extend([offset.offset(8), weights.offset(bytes)]);
                (next, offset.offset(8).ult(end))
            });
            places().zip(results).for_each(|(at, sum)| sums[at] = sum);
        }
    }

    fn bytes(&self, elements: i64) -> i64 {
        4 / self.tiling.group * elements
    }

    fn load(&self, pointer: V<'b>, element: i64, active: i64) -> V<'b> {
        pointer.load_as(self.bytes(element), self.ty, Access { stored: Stored::Whole, lanes: active as u8 })
    }

    /// One vector of one term of the second operand.
    fn weights(&self, pointer: V<'b>, step: i64, term: i64, (first, active): (i64, i64)) -> V<'b> {
        let Tiling { group, lanes, is_padded, narrow, .. } = *self.tiling;
        match narrow {
            None => self.load(pointer, term * step + first * group, if is_padded { lanes } else { active }),
            Some(Narrow::Halves) => pointer.load_as(
                self.bytes(term * step) + 2 * first,
                self.ty,
                Access { stored: Stored::F16, lanes: lanes as u8 },
            ),
            Some(Narrow::Fields { bits, slot }) => {
                let field = term % (slot / bits);
                let word = self.load(pointer, (term - field) * step + first * group, lanes);
                let in_slots = |number: i64| (0..group).map(|at| number << (at * slot)).sum::<i64>();
                let fields =
                    if field == 0 { word } else { word.ushr(field * bits) } & in_slots((1 << bits) - 1);
                // The sum carries into the slot's top bit if the weight is not negative, and never beyond.
                let sign = 1 << (slot - 1);
                (fields + in_slots(sign - (1 << (bits - 1)))) ^ in_slots(sign)
            }
        }
    }

    /// The unrolled terms of one round of the innermost loop.
    fn round(&self, [a_step, b_step]: [i64; 2], [a, b]: [V<'b>; 2], mut state: Vec<V<'b>>) -> Vec<V<'b>> {
        let (terms, across) = (self.tiling.unroll, self.vectors.len());
        let add = |sum: &mut V<'b>, x: V<'b>, y: V<'b>| {
            *sum = if self.product == Op::Fma { x.fma(y, *sum) } else { *sum + x.binary(self.product, y) }
        };
        let weights = |term: i64, vector| self.weights(b, b_step, term, vector);
        if self.tiling.is_lanewise() {
            // Neighbouring results read the same inputs, so each input is loaded once for all the sums that need it.
            let mut uses: Vec<(i64, usize, usize)> = (0..self.rows.len())
                .flat_map(|row| {
                    (0..terms).map(move |term| (self.rows[row].0 + term * a_step, row, term as usize))
                })
                .collect();
            uses.sort_by_key(|&(input, ..)| input * a_step.signum());
            for (column, &vector) in self.vectors.iter().enumerate() {
                let taps: Vec<V> = (0..terms).map(|term| weights(term, vector)).collect();
                for sharing in uses.chunk_by(|one, other| one.0 == other.0) {
                    let input = self.load(a, sharing[0].0 + vector.0, vector.1);
                    sharing.iter().for_each(|&(_, row, term)| {
                        add(&mut state[row * across + column], input, taps[term])
                    });
                }
            }
            return state;
        }
        for term in 0..terms {
            let input = |row: usize| {
                a.load(self.bytes(self.rows[row].0 + term * a_step), Ty::new(self.ty.scalar, 1))
                    .splat(self.ty.lanes)
            };
            if self.rows.len() == 1 {
                let input = input(0);
                self.vectors
                    .iter()
                    .zip(&mut state)
                    .for_each(|(&vector, sum)| add(sum, input, weights(term, vector)));
                continue;
            }
            let weights: Vec<V> = self.vectors.iter().map(|&vector| weights(term, vector)).collect();
            for (row, sums) in state.chunks_mut(across).take(self.rows.len()).enumerate() {
                let input = input(row);
                sums.iter_mut().zip(&weights).for_each(|(sum, &weight)| add(sum, input, weight));
            }
        }
        if let Some(next_panel) = state.last_mut().filter(|_| self.prefetched > 0) {
            (0..self.prefetched)
                .step_by(64)
                .for_each(|line| _ = self.builder.op(Op::Prefetch, Ty::PTR, &[*next_panel], line));
            *next_panel = next_panel.offset(self.prefetched);
        }
        state
    }
}
