//! Finds the cheapest tile that fits in the registers.

use super::axis::{Axis, Parts};
use super::feed::Feed;
use super::narrow::Narrow;
use super::tiling::Tiling;
use crate::cost::tile::{self, Estimate, Term, Tiles};
use crate::flow::Operands;
use crate::numbers::ceil_div;
use cwise_kernel::{Arithmetic, Target};
use smallvec::SmallVec;

/// On a small core, a row of so many pixels fills a tile well enough. Tuned.
const LEAST_PIXELS_FOR_OWN_TILES: i64 = 5;

/// A way to cut a product into tiles.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub rows: Axis,
    pub pixels: Axis,
    pub columns: Axis,
    pub estimate: Estimate,
}

/// Cuts the axes as the cheapest candidate does, or the first of several that cost the same.
pub fn cheapest(tiling: Tiling, target: &Target) -> Tiling {
    let best =
        candidates(&tiling, target).into_iter().min_by(|a, b| a.estimate.total.total_cmp(&b.estimate.total));
    best.expect("a tile of one vector").cut(tiling)
}

/// The width of panel that follows from the weights and the target alone: the best for many rows. Few rows wait for
/// memory, whatever the tile.
pub fn width_for_any_rows(tiling: &Tiling, target: &Target) -> i64 {
    let mut many = Tiling {
        outer: vec![],
        rows: Axis::of_size(tile::MANY_ROWS),
        pixels: Axis::of_size(1),
        ..tiling.clone()
    };
    many.feed = many.best_feed(true, target);
    cheapest(many, target).vectors()
}

/// Every width of tile, each with the heights that use a third of the registers or more.
pub fn candidates(tiling: &Tiling, target: &Target) -> Vec<Candidate> {
    let registers = tiling.free_registers(target);
    let most_vectors = match tiling.multiply.arithmetic {
        Arithmetic::Sixteens => 1,
        // With one row, each weight is used as soon as it is loaded.
        _ if target.is_small_core && tiling.reuse() == 1 && !tiling.has_blocks() => registers - 4,
        _ if tiling.has_blocks() || tiling.feed != Feed::Scalars => registers / 4,
        _ => registers / 2,
    };
    let widest = ceil_div(tiling.columns.size, tiling.lanes).min(most_vectors.max(1));
    let mut trial = tiling.clone();
    let mut all = vec![];
    // A tile of several rows makes a pipeline's windows as much taller.
    let keeps_to_a_row = target.is_small_core && tiling.pixels.size >= LEAST_PIXELS_FOR_OWN_TILES;
    let least = tiling.vector_multiple();
    let widths = tiling.fixed_vectors.map_or(least..=widest.max(least), |fixed| fixed..=fixed);
    for vectors in widths.step_by(least as usize) {
        trial.columns = tiling.columns.in_parts_of(vectors * tiling.lanes);
        let tallest = match tiling.lanewise_taps() {
            Some(taps) => (registers - 1 - taps) / vectors,
            // Each result has a total too, and each vector of weights a scale.
            None if tiling.has_blocks() => (registers - 1 - 2 * vectors) / (2 * vectors),
            None if tiling.multiply.arithmetic == Arithmetic::Sixteens => 1,
            // Each vector of weights is in two registers: as it is stored and widened, or widened in halves.
            None if tiling.unpacking(target).weights > 0.0 => (registers - 1 - 2 * vectors) / vectors,
            None => tiling.feed.tallest(registers, vectors),
        };
        let tallest = tallest.max(1);
        for height in (tallest / 3).max(1)..=tallest {
            // A tile takes several rows only if it takes all their pixels.
            trial.pixels = tiling.pixels.in_even_parts(height);
            let rows =
                if trial.pixels.parts() == 1 && !keeps_to_a_row { height / tiling.pixels.size } else { 1 };
            trial.rows = tiling.rows.in_even_parts(rows);
            let estimate = trial.estimate(target);
            all.push(Candidate { rows: trial.rows, pixels: trial.pixels, columns: trial.columns, estimate });
        }
    }
    all
}

impl Candidate {
    pub fn cut(&self, tiling: Tiling) -> Tiling {
        Tiling { rows: self.rows, pixels: self.pixels, columns: self.columns, ..tiling }
    }
}

impl Tiling {
    /// The vector registers that are left for a tile's sums and operands.
    pub fn free_registers(&self, target: &Target) -> i64 {
        // A multiply of several instructions needs one for its product, and one for a constant if it is of bytes.
        let most_for_multiplying = if self.multiply.arithmetic == Arithmetic::Quads { 2 } else { 1 };
        let for_multiplying = (i64::from(self.multiply.instructions) - 1).min(most_for_multiplying);
        let needs_mask = self.columns.size % self.lanes != 0 && (self.is_lanewise() || !self.is_padded);
        let for_widening = self.narrow.map_or(0, Narrow::instructions);
        let for_gathering = self.gathered.map_or(0, |dim| dim.size - 1);
        i64::from(self.multiply.registers.unwrap_or(target.vector_registers))
            - for_multiplying
            - i64::from(needs_mask)
            - for_widening
            - for_gathering
    }

    /// The instructions with which a small core widens each operand of a term, less the loads that it saves.
    fn unpacking(&self, target: &Target) -> Operands<f64> {
        match self.narrow {
            _ if !target.is_small_core => Operands::default(),
            _ if self.multiply.arithmetic == Arithmetic::Quads => Operands::new(2.0, 2.0),
            Some(narrow) => {
                Operands::new(0.0, (narrow.instructions() - 1) as f64 + 1.0 / narrow.terms_per_lane() as f64)
            }
            None => Operands::default(),
        }
    }

    fn for_costing<'t>(&self, target: &'t Target) -> tile::Product<'t> {
        tile::Product {
            target,
            multiply: self.multiply,
            lanes: self.lanes,
            terms: self.terms(),
            lanewise_taps: self.lanewise_taps(),
            gathered: self.gathered.map_or(1, |dim| dim.size),
            terms_per_load: self.feed.terms(),
            is_in_squares: matches!(self.feed, Feed::Squares(_)),
            unpacking: self.unpacking(target).both(),
            panels: self.columns.parts(),
            panel_bytes: self.panel_bytes(),
            row_stride: if self.pixels.size > 1 {
                self.pixels.strides.input
            } else {
                self.rows.strides.input
            },
        }
    }

    /// What a term of the largest tile takes.
    pub fn term_cost(&self, target: &Target) -> Term {
        self.for_costing(target).term(self.height(), self.vectors())
    }

    /// For each shape of tile, its parts of `rows`, `pixels` and `columns`.
    pub fn shapes(&self) -> impl Iterator<Item = [Parts; 3]> {
        let mut shapes = SmallVec::<[_; 8]>::new();
        for rows in self.rows.variants() {
            for pixels in self.pixels.variants() {
                shapes.extend(self.columns.variants().map(|columns| [rows, pixels, columns]));
            }
        }
        shapes.into_iter()
    }

    fn estimate(&self, target: &Target) -> Estimate {
        let tiles = self.shapes().map(|[rows, pixels, columns]| Tiles {
            count: rows.count * pixels.count * columns.count,
            height: rows.size * pixels.size,
            vectors: ceil_div(columns.size, self.lanes),
        });
        let repeats = self.outer.iter().map(|axis| axis.size as f64).product();
        self.for_costing(target).estimate(tiles, repeats)
    }
}
