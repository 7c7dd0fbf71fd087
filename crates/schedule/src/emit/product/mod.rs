//! The generator of matrix products, convolutions and depthwise convolutions, for every target.
//!
//! The loops, outermost first: the outer axes, blocks of bands, panels, the block's bands, the band's tiles. This file
//! has those, [`tile`] what comes before and after a tile's sums, and [`sums`] the loops over their terms.

mod blocks;
mod sixteens;
mod squares;
mod sums;
mod tile;

use super::index::Index;
use super::needed::{if_needed, is_needed};
use super::prefetch::Prefetch;
use super::reader::Reader;
use super::tasks::{Tasks, coordinates, each_between};
use crate::numbers::ceil_div;
use crate::product::{Axis, Parts, PerTensor, Product, Tiling};
use cwise_kernel::V;
use std::ops::Range;
use tile::{Corner, Tile};

struct Generator<'a, 'b> {
    reader: &'a Reader<'a, 'b>,
    product: &'a Product,
    tiling: &'a Tiling,
    prefetches: &'a [Prefetch],
}

pub fn product<'b>(reader: &Reader<'_, 'b>, product: &Product, prefetches: &[Prefetch], tasks: &Tasks<'b>) {
    let generator = Generator { reader, product, tiling: &product.tiling, prefetches };
    match &tasks.units {
        Some(units) => generator.some_bands(units),
        None => generator.all_bands(tasks),
    }
}

impl<'b> Generator<'_, 'b> {
    fn outer_sizes(&self) -> Vec<i64> {
        self.tiling.outer.iter().map(|axis| axis.size).collect()
    }

    /// The bands of the block that starts with this one.
    fn block_from(&self, first: V<'b>) -> Range<V<'b>> {
        first..(first + self.product.loops.block).min(self.tiling.rows.parts())
    }

    fn all_bands(&self, tasks: &Tasks<'b>) {
        let block = self.product.loops.block;
        let mut counts = self.outer_sizes();
        counts.extend([ceil_div(self.tiling.rows.parts(), block), self.tiling.columns.parts()]);
        tasks.each(&counts, &|at| {
            let (outer, &[number, panel]) = at.split_last_chunk().expect("two loops");
            self.block(outer, panel, self.block_from(number * block));
        });
    }

    /// In a pipeline, the bands are numbered through all the batches.
    fn some_bands(&self, units: &Range<V<'b>>) {
        let builder = self.reader.builder;
        let bands = self.tiling.rows.parts();
        let mut batch_sizes = self.outer_sizes();
        let mut counts = batch_sizes.split_off(self.tiling.batch_rank);
        counts.push(self.tiling.columns.parts());
        builder.repeat(&[units.start], |carried| {
            let unit = carried[0];
            let batch = coordinates(unit.udiv(bands), &batch_sizes);
            let block = self.block_from(if batch_sizes.is_empty() { unit } else { unit.urem(bands) });
            let next = (unit + block.end - block.start).min(units.end);
            Tasks::alone(builder).each(&counts, &|at| {
                let (&panel, inner) = at.split_last().expect("a loop");
                self.block(&[&batch, inner].concat(), panel, block.start..block.start + next - unit);
            });
            (vec![next], next.lt(units.end))
        });
    }

    /// Whether a run needs any result of a tile but for those in its first rows and pixels.
    fn is_needed(&self, tile: &Tile<'_, 'b>, [rows, pixels]: [i64; 2]) -> Option<V<'b>> {
        let [row, pixel] = [self.tiling.rows, self.tiling.pixels].map(|axis| axis.strides.result);
        let first = tile.corner.result.clone().plus(rows * row + pixels * pixel);
        let dims = [(tile.rows - rows, row), (tile.pixels - pixels, pixel), (tile.columns, 1)];
        is_needed(self.reader, &self.reader.fusion.extents(self.product.root), &first, &dims)
    }

    /// Computes a tile, or its first half, or nothing.
    fn if_needed(&self, tile: Tile<'_, 'b>) {
        let emit = |tile: &Tile<'_, 'b>| {
            tile.emit(self.reader, self.product, self.prefetches);
            vec![]
        };
        if_needed(self.is_needed(&tile, [0, 0]), || {
            let (half, skipped) = match (ceil_div(tile.rows, 2), ceil_div(tile.pixels, 2)) {
                (rows, _) if self.tiling.pixels.size == 1 => (Tile { rows, ..tile }, [rows, 0]),
                (_, pixels) => (Tile { pixels, ..tile }, [0, pixels]),
            };
            let has_half = self.product.is_ragged && tile.rows * tile.pixels == self.tiling.height();
            match has_half.then(|| self.is_needed(&tile, skipped)).flatten() {
                Some(is_full) => self.reader.builder.branch(is_full, || emit(&tile), || emit(&half)),
                None => emit(&tile),
            };
        });
    }

    /// Takes some bands through one panel, at one place along the outer axes.
    fn block(&self, outer: &[V<'b>], panel: V<'b>, bands: Range<V<'b>>) {
        let tiling = self.tiling;
        let origin = PerTensor::from_fn(|tensor| {
            let mut index = Index::at(tiling.offsets[tensor]);
            for (axis, &at) in tiling.outer.iter().zip(outer) {
                index = index.plus_term(at, axis.size, axis.strides[tensor]);
            }
            index
        });
        at_part(&tiling.columns, panel, &origin, &|corner, columns| {
            let band = |number: V<'b>| {
                at_part(&tiling.rows, number, corner, &|corner, rows| {
                    self.reader.builder.each(tiling.pixels.parts(), |along| {
                        let turn = (number - bands.start) * tiling.pixels.parts() + along;
                        at_part(&tiling.pixels, along, corner, &|corner, pixels| {
                            self.if_needed(Tile { corner, rows, pixels, columns, panel, turn });
                        });
                    });
                });
            };
            if self.product.loops.block == 1 {
                band(bands.start)
            } else {
                each_between(bands.start, bands.end, band)
            }
        });
    }
}

/// Runs `body` with the corner moved to part number `part` of an axis, and that part's size. Each size has its own code.
fn at_part<'b>(axis: &Axis, part: V<'b>, corner: &Corner<'b>, body: &dyn Fn(&Corner<'b>, i64)) {
    let among = |parts: Parts, start: i64, number: V<'b>| {
        let moved = PerTensor::from_fn(|tensor| {
            let stride = axis.strides[tensor];
            corner[tensor].clone().plus(start * stride).plus_term(number, parts.count, parts.size * stride)
        });
        body(&moved, parts.size);
        vec![]
    };
    let Axis { main, rest, .. } = *axis;
    if rest.count == 0 {
        among(main, 0, part);
    } else {
        let in_main = || among(main, 0, part);
        let in_rest = || among(rest, main.count * main.size, part - main.count);
        part.builder.branch(part.lt(main.count), in_main, in_rest);
    }
}
