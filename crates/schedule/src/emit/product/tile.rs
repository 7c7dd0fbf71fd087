//! One tile: its sums start from the bias, take in their terms, go through the epilogue, and are stored.

use super::blocks::{BlockSums, Starts};
use super::sums::{Column, Sums};
use crate::abi::{INDEX_BYTES, LANE_BYTES};
use crate::cost::loops::STREAM_DISTANCE;
use crate::cost::tile::RAGGED_TURNS;
use crate::element;
use crate::emit::access::address;
use crate::emit::index::Index;
use crate::emit::prefetch::{self, Prefetch};
use crate::emit::reader::Reader;
use crate::flow::{Blocks, Id, Operand, Operands};
use crate::numbers::ceil_div;
use crate::product::{Feed, Narrow, PerTensor, Product, Tensor, Tiling};
use cwise_kernel::{Arithmetic, Ty, V};

/// Sums that go through the epilogue together. It needs registers of its own.
const EPILOGUE_VECTORS: usize = 2;

/// The indices of a tile's first element.
pub type Corner<'b> = PerTensor<Index<'b>>;

pub struct Tile<'a, 'b> {
    pub corner: &'a Corner<'b>,
    pub rows: i64,
    pub pixels: i64,
    pub columns: i64,
    pub panel: V<'b>,
    /// Its number among the tiles that use its panel in this block.
    pub turn: V<'b>,
}

impl<'b> Tile<'_, 'b> {
    pub fn emit(&self, reader: &Reader<'_, 'b>, product: &Product, prefetches: &[Prefetch]) {
        let Product { tiling, loops, .. } = product;
        let builder = reader.builder;
        let rounds = tiling.terms() / loops.unroll;
        let turns = loops.block * tiling.pixels.parts();
        // A tile that is skipped fetches nothing, so the first few do it all.
        let (turns, turn) = match product.is_ragged && turns > RAGGED_TURNS {
            true => (RAGGED_TURNS, self.turn.min(RAGGED_TURNS - 1)),
            false => (turns, self.turn),
        };
        let column = |first: i64| Column { first, active: tiling.lanes.min(self.columns - first) };
        let sums = Sums {
            tiling,
            unroll: loops.unroll,
            ty: Ty::new(element::held_as(reader.fusion[product.contract].elem), tiling.lanes as u8),
            input_rows: self.row_offsets(tiling, Tensor::Input),
            columns: (0..self.columns).step_by(tiling.lanes as usize).map(column).collect(),
            // The tiles that use a panel share the fetching of the next.
            prefetched_bytes: if loops.prefetches {
                ceil_div(tiling.panel_bytes(), rounds * turns)
            } else {
                0
            },
        };
        let mut results = vec![];
        for row in self.row_offsets(tiling, Tensor::Result) {
            for column in &sums.columns {
                results.push(
                    self.corner.result.clone().plus(row + column.first).run(column.active, sums.ty.lanes),
                );
            }
        }

        builder.fence();
        prefetch::each_line(reader, prefetches, &results);
        let mut state =
            Vec::from_iter(results.iter().map(|index| first_value(reader, product, index, sums.ty)));
        let start = |operand: Operand| self.start(reader, tiling, operand);
        if loops.prefetches {
            let ahead = if turns > 1 { tiling.panel_bytes() } else { STREAM_DISTANCE };
            state.push(start(Operand::Weights).offset(turn * (rounds * sums.prefetched_bytes) + ahead));
        }
        let factors = Operands::from_fn(start);
        let mut totals = match (&reader.fusion.flow.contract(product.contract).blocks, tiling.narrow) {
            (Some(blocks), Some(Narrow::Codes(fields))) => BlockSums { sums: &sums, blocks, fields }
                .add_blocks(&self.block_starts(reader, product, blocks, factors), state),
            _ if matches!(tiling.feed, Feed::Squares(_)) => {
                sums.clone().add_terms_in_squares(&tiling.sum, factors, state)
            }
            _ if tiling.multiply.arithmetic == Arithmetic::Sixteens => sums.add_sixteens(factors, state),
            _ => sums.add_terms(&tiling.sum_in_panel(self.columns), factors, state),
        };
        if let Some(remainders) = product.remainders {
            let firsts =
                reader.pointers[&remainders.firsts].offset(self.panel * (INDEX_BYTES * tiling.vectors()));
            let offsets = reader.pointers[&remainders.offsets];
            let weights = reader.pointers[&remainders.weights];
            sums.add_remainders(start(Operand::Input), firsts, offsets, weights, &mut totals);
        }

        builder.fence();
        let totals = &totals[..results.len()];
        match product.scratch {
            Some(scratch) => {
                self.finish_by_rows(reader, product, reader.pointers[&scratch], &results, totals, sums.ty)
            }
            // Column by column, it holds the numbers of only one channel at a time.
            None if reader.fusion.target().is_small_core => {
                let width = sums.columns.len();
                for at in (0..width).flat_map(|column| (column..results.len()).step_by(width)) {
                    finish(reader, product, &results[at..=at], &|_| totals[at]);
                }
            }
            None => finish(reader, product, &results, &|at| totals[at]),
        }
    }

    /// Where each row of sums is in a tensor, from the corner.
    fn row_offsets(&self, tiling: &Tiling, tensor: Tensor) -> Vec<i64> {
        let mut offsets = vec![];
        for row in 0..self.rows {
            for pixel in 0..self.pixels {
                offsets.push(row * tiling.rows.strides[tensor] + pixel * tiling.pixels.strides[tensor]);
            }
        }
        offsets
    }

    /// The address of an operand's first factor.
    fn start(&self, reader: &Reader<'_, 'b>, tiling: &Tiling, operand: Operand) -> V<'b> {
        let index = match operand {
            Operand::Input => &self.corner.input,
            Operand::Weights => &self.corner.weights,
        };
        let (pointer, offset) =
            address(reader.pointers[&tiling.operands[operand]], index, tiling.factor_bytes(operand));
        pointer.offset(offset)
    }

    fn block_starts(
        &self,
        reader: &Reader<'_, 'b>,
        product: &Product,
        blocks: &Blocks,
        factors: Operands<V<'b>>,
    ) -> Starts<'b> {
        let tables = product.block_tables.expect("packed with the codes");
        let per_panel = product.tiling.sum[0].size * product.tiling.padded_width();
        let of_panel = |table: Id| {
            reader.pointers[&table]
                .offset(self.panel * (per_panel * reader.fusion[table].elem.bytes() as i64))
        };
        let of_rows = |table: Id| {
            let (block, _) = self.corner.input.split(blocks.size, reader.builder);
            let (pointer, offset) = address(reader.pointers[&table], &block, LANE_BYTES);
            pointer.offset(offset)
        };
        Starts {
            factors,
            scales: of_panel(tables.scales),
            zeros: tables.zeros.map(of_panel),
            of_input: blocks.of_input.map(|tables| tables.map(of_rows)),
        }
    }

    /// Puts the sums in scratch, so that the code of the epilogue is there for one row only.
    fn finish_by_rows(
        &self,
        reader: &Reader<'_, 'b>,
        product: &Product,
        scratch: V<'b>,
        results: &[Index<'b>],
        totals: &[V<'b>],
        ty: Ty,
    ) {
        let tiling = &product.tiling;
        let vectors = ceil_div(self.columns, tiling.lanes);
        let vector_bytes = tiling.lane_bytes() * tiling.lanes;
        for (at, &total) in (0..).zip(totals) {
            scratch.store(at * vector_bytes, total);
        }
        reader.builder.each(self.rows, |row| {
            reader.builder.each(self.pixels, |pixel| {
                let moved = |index: &Index<'b>| {
                    let index = index.clone().plus_term(row, self.rows, tiling.rows.strides.result);
                    index.plus_term(pixel, self.pixels, tiling.pixels.strides.result)
                };
                let indices = Vec::from_iter(results[..vectors as usize].iter().map(moved));
                let sums = scratch.offset((row * self.pixels + pixel) * (vectors * vector_bytes));
                finish(reader, product, &indices, &|at| sums.load(at as i64 * vector_bytes, ty));
            })
        });
    }
}

/// What a vector of sums starts from.
fn first_value<'b>(reader: &Reader<'_, 'b>, product: &Product, index: &Index<'b>, ty: Ty) -> V<'b> {
    let init = reader.fusion.flow.contract(product.contract).init;
    let parts =
        init.into_iter().chain(product.compensation).map(|part| reader.read(part, index).splat(ty.lanes));
    parts.reduce(|sum, part| sum + part).unwrap_or(reader.builder.bits(ty, 0))
}

/// Applies the epilogue to the sums at some indices, and stores the results.
fn finish<'b>(
    reader: &Reader<'_, 'b>,
    product: &Product,
    indices: &[Index<'b>],
    sum: &dyn Fn(usize) -> V<'b>,
) {
    for (chunk, indices) in indices.chunks(EPILOGUE_VECTORS).enumerate() {
        let numbered = (chunk * EPILOGUE_VECTORS..).zip(indices);
        let epilogues = numbered
            .map(|(at, index)| move || reader.epilogue(product.root, index, product.contract, sum(at)));
        for (index, value) in indices.iter().zip(reader.builder.interleave(epilogues)) {
            reader.write(product.root, index, value);
        }
    }
}
