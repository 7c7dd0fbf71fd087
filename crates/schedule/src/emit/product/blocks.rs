//! The inner loops of a product whose weights are codes in blocks. Each block has sums of its own, which are then
//! scaled and added to the tile's totals.

use super::sums::{Sums, field_of};
use crate::abi::LANE_BYTES;
use crate::flow::{Blocks, Fields, Operands};
use cwise_ir::Elem;
use cwise_kernel::{Access, Op, Scalar, Stored, Ty, V};

/// Where a tile's first block has each thing.
pub struct Starts<'b> {
    pub factors: Operands<V<'b>>,
    pub scales: V<'b>,
    pub zeros: Option<V<'b>>,
    /// As [`Blocks::of_input`].
    pub of_input: Option<[V<'b>; 2]>,
}

pub struct BlockSums<'a> {
    pub sums: &'a Sums<'a>,
    pub blocks: &'a Blocks,
    pub fields: Fields,
}

impl BlockSums<'_> {
    fn words(&self) -> Ty {
        self.sums.ty.of(Scalar::I32)
    }

    /// Adds all blocks to `state`: the totals, and then any pointer to prefetch from.
    pub fn add_blocks<'b>(&self, starts: &Starts<'b>, state: Vec<V<'b>>) -> Vec<V<'b>> {
        let Sums { tiling, ref input_rows, ref columns, ty, .. } = *self.sums;
        let dim = tiling.sum[0];
        starts.scales.builder.fold(dim.size, &state, |block, state| {
            let (totals, ahead) = state.split_at(input_rows.len() * columns.len());
            let of_block = |start: V<'b>, bytes: i64| start.offset(block * bytes);
            let of_input = starts.of_input.map(|each| each.map(|start| of_block(start, LANE_BYTES)));
            let of_row = |table: V<'b>, row: i64, ty: Ty| table.load(LANE_BYTES * row / self.blocks.size, ty);

            let zeros = self.zeros(starts.zeros.map(|start| of_block(start, tiling.padded_width())), block);
            let mut sums = vec![];
            for &row in input_rows {
                let start = of_input.map(|[_, starts]| of_row(starts, row, Ty::I32).splat(ty.lanes));
                sums.extend(zeros.iter().map(|&zero| match start {
                    Some(start) if starts.zeros.is_some() => start * zero,
                    Some(start) => start,
                    None => block.builder.bits(ty, 0),
                }));
            }
            sums.extend(ahead);
            let factors = Operands::from_fn(|it| {
                of_block(starts.factors[it], tiling.factor_bytes(it) * dim.strides[it])
            });
            let mut next = self.add_terms(factors, &zeros, sums);

            let scales = of_block(starts.scales, LANE_BYTES * tiling.padded_width());
            let scales =
                Vec::from_iter(columns.iter().map(|column| scales.load(LANE_BYTES * column.first, ty)));
            for ((&row, sums), totals) in
                input_rows.iter().zip(next.chunks_mut(columns.len())).zip(totals.chunks(columns.len()))
            {
                let input_scale = of_input.map(|[scales, _]| of_row(scales, row, Ty::F32).splat(ty.lanes));
                for ((sum, &total), &scale) in sums.iter_mut().zip(totals).zip(&scales) {
                    let number = sum.convert(Scalar::F32);
                    *sum = input_scale.map_or(number, |input_scale| number * input_scale).fma(scale, total);
                }
            }
            next
        })
    }

    /// A vector of zero points for each of the tile's, in the type of the block's sums.
    fn zeros<'b>(&self, table: Option<V<'b>>, block: V<'b>) -> Vec<V<'b>> {
        let is_signed = self.blocks.zeros.as_ref().is_some_and(|zeros| zeros.elem() == Elem::I8);
        let access =
            Access { stored: if is_signed { Stored::I8 } else { Stored::U8 }, lanes: self.sums.ty.lanes };
        let is_float = self.blocks.of_input.is_none();
        let zero = |first: i64| match table {
            Some(table) if is_float => table.load_as(first, self.words(), access).convert(Scalar::F32),
            Some(table) => table.load_as(first, self.words(), access),
            None => block.builder.float(self.sums.ty, self.blocks.zero as f64),
        };
        self.sums.columns.iter().map(|column| zero(column.first)).collect()
    }

    /// Adds the terms of one block to its sums. Integer sums have started from what the zero points take off.
    fn add_terms<'b>(&self, starts: Operands<V<'b>>, zeros: &[V<'b>], state: Vec<V<'b>>) -> Vec<V<'b>> {
        let Sums { tiling, unroll, ref input_rows, ref columns, ty, .. } = *self.sums;
        let dim = tiling.sum[1];
        let is_float = self.blocks.of_input.is_none();
        let words_before = |term: i64| term / self.fields.per_slot() * tiling.padded_width();
        starts.input.builder.fold(dim.size / unroll, &state, |round, state| {
            let pointers = Operands {
                input: starts.input.offset(round * self.sums.input_bytes(unroll * dim.strides.input)),
                weights: starts.weights.offset(round * (LANE_BYTES * words_before(unroll))),
            };
            let mut state = state.to_vec();
            let (sums, ahead) = state.split_at_mut(input_rows.len() * columns.len());
            let mut words = vec![];
            for term in 0..unroll {
                let field = term % self.fields.per_slot();
                if field == 0 {
                    let offset = |first: i64| LANE_BYTES * (words_before(term) + first);
                    words = columns
                        .iter()
                        .map(|column| pointers.weights.load(offset(column.first), self.words()))
                        .collect();
                }
                let weights = words.iter().zip(zeros).map(|(&words, &zero)| {
                    match field_of(words, self.fields, field) {
                        codes if is_float => codes.convert(Scalar::F32) - zero,
                        codes => codes,
                    }
                });
                let weights = Vec::from_iter(weights);
                for (&row, sums) in input_rows.iter().zip(sums.chunks_mut(columns.len())) {
                    let offset = self.sums.input_bytes(row + term * dim.strides.input);
                    let input =
                        pointers.input.load(offset, if is_float { Ty::F32 } else { Ty::I32 }).splat(ty.lanes);
                    for (sum, &weights) in sums.iter_mut().zip(&weights) {
                        *sum = match tiling.multiply.op {
                            Op::Fma => input.fma(weights, *sum),
                            // The codes are the unsigned factor.
                            op => *sum + weights.binary(op, input),
                        };
                    }
                }
            }
            self.sums.prefetch(ahead);
            state
        })
    }
}
