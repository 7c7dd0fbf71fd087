//! Estimates by which lowering chooses among the forms of a sum of products.

use crate::abi::{LANE_BYTES, LINE_BYTES};
use crate::numbers::ceil_div;
use crate::winograd::Variant;
use cwise_kernel::{Arithmetic, Multiply, Target};

/// The share of the multipliers' peak that a tiled product reaches. Tuned.
const TILE_EFFICIENCY: f64 = 0.85;
/// The share of the lesser of multiplying and fetching that the greater does not hide. Tuned.
const UNHIDDEN_SHARE: f64 = 0.15;
/// The share of a direct convolution's cycles that Winograd's method may take. Tuned.
const WINOGRAD_MARGIN: f64 = 0.92;
/// Cycles that it must save beyond that, to be worth compiling. Tuned.
const LEAST_WINOGRAD_SAVING: f64 = 10_000.0;

/// Vectors that a tile multiplies in a cycle. Hardware.
const VECTORS_PER_CYCLE: f64 = 2.0;
/// Cycles to transpose an element of the weights. Tuned.
const CYCLES_PER_TRANSPOSED: f64 = 1.5;
/// Cycles to add up the lanes of a result and store it. Counted.
const CYCLES_PER_ROW_SUM: f64 = 16.0;
/// Cycles for a term whose factors are not beside those of other lanes. Tuned.
const CYCLES_PER_GATHERED_TERM: f64 = 1.0;
/// The share of the plain form's cycles that another may take, and the cycles that it must save beyond that. Tuned.
const OTHER_FORM_MARGIN: f64 = 0.7;
const LEAST_OTHER_FORM_SAVING: f64 = 2000.0;
/// Columns of the result from which a copy of the input is a small part of a product. Tuned.
pub const COLUMNS_TO_PACK_AN_INPUT: i64 = 128;
/// Terms up to which a product with a register of results is written out, and is no kernel. Tuned.
pub const MOST_UNROLLED_TERMS: i64 = 16;
/// Reads of each element from which a view with no neighbouring elements is stored first. Tuned.
pub const READS_TO_STORE_SCATTERED: i64 = 8;
/// Results for each weight up to which narrow floats are widened as they are multiplied, and not before. Tuned.
pub const REUSE_TO_WIDEN_ON_THE_WAY: i64 = 2;
/// Terms from which products in pairs repay their packing, and a kernel for an odd one. Tuned.
pub const LEAST_TERMS_IN_PAIRS: i64 = 16;
/// Results for each element of both operands from which rounding and packing them in every run pays. Tuned.
pub const REUSE_TO_ROUND: i64 = 192;
/// Terms of an input element that cost as much as transposing it. Tuned.
pub const TERMS_PER_TRANSPOSED: i64 = 4;
/// Neighbouring elements from which packing transposes whole squares, and does not gather. Counted.
pub const SHORTEST_PACKED_ROW: i64 = 8;
/// Reads of each element beyond which a view is worth storing for a product, however it is read. Tuned.
pub const READS_TO_HIDE_GATHERING: i64 = 64;

/// Terms that cost as much as the loop over a vector's remainders. Counted.
const TERMS_PER_REMAINDER_LOOP: f64 = 6.0;
/// Terms below which remainders never pay. Tuned.
pub const LEAST_TERMS_WITH_REMAINDERS: i64 = 32;

/// Results for each weight from which bytes repay the products with their zero points, and summing the weights. Tuned.
pub const ROWS_FOR_ZERO_POINTS: i64 = 4;

/// Rows of a matrix that stream well from memory side by side, at most and at least. Tuned.
pub const MOST_STREAMED_ROWS: i64 = 16;
pub const LEAST_STREAMED_ROWS: i64 = 8;
/// Vectors in a row from which that is so. Tuned.
pub const STREAMED_ROW_VECTORS: i64 = 16;
/// Results for each element of both operands from which a long sum is cut for the cache's sake. Tuned.
pub const REUSE_TO_CUT_A_SUM: i64 = 16;

/// Instructions that take as long as a branch whose way is guessed wrong every other time. Hardware.
pub const INSTRUCTIONS_PER_WRONG_GUESS: i64 = 20;
/// Elements of a scatter's base that cost less to widen than a kernel more. Tuned.
pub const CHEAP_TO_WIDEN: i64 = 1024;
/// Terms of a scan that are as quick in windows, whose lanes span several rows. Tuned.
pub const SHORT_SCAN: i64 = 4;
/// Terms of a row that are best scanned a column at a time. Tuned.
pub const UNROLLED_SCAN: i64 = 8;
/// Elements of a padded row from which its borders are worth filling on their own. Tuned.
pub const SHORTEST_PADDED_ROW: i64 = 128;

/// The terms with which two panels, two vectors wide, take half of L2.
pub fn longest_cached_sum(target: &Target) -> i64 {
    target.l2_bytes / 2 / (2 * 2 * LANE_BYTES) / i64::from(target.lanes)
}

/// A 3x3 convolution of images.
pub struct Convolution<'t> {
    pub target: &'t Target,
    pub batch: i64,
    pub height: i64,
    pub width: i64,
    pub inputs: i64,
    pub outputs: i64,
    /// How Winograd's method would multiply.
    pub multiply: Multiply,
}

/// Vectors of terms that a cycle adds.
fn rate(multiply: Multiply, target: &Target) -> f64 {
    (multiply.arithmetic.group() * i64::from(target.fma_ports)) as f64 / f64::from(multiply.instructions)
}

impl Convolution<'_> {
    fn vectors(&self, channels: i64) -> f64 {
        ceil_div(channels, self.target.lanes.into()) as f64
    }

    fn weight_bytes(&self, cells: i64) -> i64 {
        cells * self.inputs * self.outputs * LANE_BYTES / self.multiply.arithmetic.group()
    }

    /// Cycles to multiply the channels of so many cells at each of `places`.
    fn products(&self, places: i64, cells: i64, rate: f64) -> f64 {
        let multiplying =
            (places * cells * self.inputs) as f64 * self.vectors(self.outputs) / (TILE_EFFICIENCY * rate);
        let weights = self.weight_bytes(cells);
        let is_cached = weights <= self.target.l2_bytes / 2;
        let fetching = if is_cached { 0.0 } else { weights as f64 / self.target.memory_bytes_per_cycle };
        multiplying.max(fetching) + UNHIDDEN_SHARE * multiplying.min(fetching)
    }

    /// The cycles below which Winograd's method is better than a direct convolution.
    pub fn cycles_to_beat(&self) -> f64 {
        // Small integers can also be multiplied as floats.
        let is_usable = |direct: &&Multiply| {
            direct.arithmetic == Arithmetic::F32
                || direct.arithmetic == self.multiply.arithmetic
                || self.multiply.arithmetic == Arithmetic::Pairs && !direct.saturates()
        };
        let rates = self.target.multiplies.iter().filter(is_usable).map(|&direct| rate(direct, self.target));
        let direct = self.products(self.batch * self.height * self.width, 9, rates.fold(0.0, f64::max));
        WINOGRAD_MARGIN * direct - LEAST_WINOGRAD_SAVING
    }

    pub fn cycles_by(&self, variant: &Variant) -> f64 {
        let squares = self.batch * ceil_div(self.height, variant.side) * ceil_div(self.width, variant.side);
        let products = self.products(squares, variant.cells(), rate(self.multiply, self.target));
        let transforms = self.vectors(self.inputs) * variant.input_cycles
            + self.vectors(self.outputs) * variant.result_cycles;
        // Other things being equal, the smaller weights are better.
        let weight_lines = self.weight_bytes(variant.cells()) as f64 / LINE_BYTES as f64;
        products + squares as f64 * transforms + weight_lines
    }
}

/// Cycles for each term of a result to transpose an operand first, if each of its elements serves so many results.
pub fn transposing(reuse: i64) -> f64 {
    CYCLES_PER_TRANSPOSED / reuse as f64
}

/// Cycles for each result of a product in tiles, of which each term takes `preparing` more.
pub fn in_tiles(terms: i64, columns: i64, lanes: i64, preparing: f64) -> f64 {
    let vectors = ceil_div(columns, lanes) as f64;
    terms as f64 * (vectors / columns as f64 / VECTORS_PER_CYCLE + preparing)
}

/// Likewise with the lanes along its terms. That wastes none on a narrow result.
pub fn in_rows(terms: i64, lanes: i64, preparing: f64) -> f64 {
    terms as f64 * (1.0 / lanes as f64 + preparing) + CYCLES_PER_ROW_SUM
}

/// Likewise if its factors are gathered one by one.
pub fn by_gathering(terms: i64) -> f64 {
    terms as f64 * CYCLES_PER_GATHERED_TERM
}

/// Whether `results` that take `plain` cycles each are quicker in another form that needs a kernel more.
pub fn another_form_pays(plain: f64, other: f64, results: i64) -> bool {
    (OTHER_FORM_MARGIN * plain - other) * results as f64 > LEAST_OTHER_FORM_SAVING
}

/// Whether an input whose terms are `step` bytes apart is worth copying into rows, if it serves so many columns. Each
/// term then has a line to itself, and a tile's lines must stay in the sets of L1 that they fall in.
pub fn input_is_worth_packing(terms: i64, step: i64, columns: i64, target: &Target) -> bool {
    let occupied_per_term = (1 << step.trailing_zeros().min(12)).max(LINE_BYTES);
    step >= LINE_BYTES
        && columns >= COLUMNS_TO_PACK_AN_INPUT
        && terms.saturating_mul(occupied_per_term) > target.l2_bytes / 2
}

/// Whether quads that saturate beat 16-bit pairs, if this share of the pairs of weights leaves a remainder.
pub fn saturating_quads_pay(quads: Multiply, clipped_share: f64, terms: i64, target: &Target) -> bool {
    let Some(pairs) = target.multiply(Arithmetic::Pairs) else { return true };
    let vectors_spared = (1.0 - clipped_share).powi(2 * i32::from(target.lanes));
    let multiplies_per_term = 2.0 - vectors_spared + TERMS_PER_REMAINDER_LOOP / terms as f64;
    multiplies_per_term * f64::from(quads.instructions) < 2.0 * f64::from(pairs.instructions)
}
