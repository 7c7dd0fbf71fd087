//! The cycles of a product for a given register tile, and the loops that suit it.
//!
//! A tile's *height* is its rows of sums: the result's rows times its pixels. Each has some *vectors* of columns.

use crate::abi::{LANE_BYTES, LINE_BYTES};
use crate::numbers::{ceil_div, common_divisor};
use cwise_kernel::{Arithmetic, Broadcast, Multiply, Target};

/// Instructions that a core keeps up in a cycle, of the four or five that it can start. Tuned.
pub const ISSUE_RATE: f64 = 3.6;
/// Instructions for each term that move the pointers on and close the loop. Counted.
const LOOP_INSTRUCTIONS: f64 = 2.0;
/// Cycles that each load adds to a term even where the load ports are not the limit. Tuned.
const CYCLES_PER_LOAD: f64 = 0.08;

/// Cycles that a term waits for each line of a panel that just misses L1. Tuned.
const STALL_PER_LINE: f64 = 0.3;
/// Cycles more for a panel as large as L2. Tuned.
const STALL_PER_LINE_AND_L2: f64 = 0.5;
/// The most cycles that it waits for a line. Tuned.
const MAX_STALL_PER_LINE: f64 = 2.0;
/// Cycles for each row of a lanewise term whose inputs are not neighbouring lines. Tuned.
const STALL_PER_BROKEN_ROW: f64 = 0.4;

/// Bytes after which addresses fall in the same set of L1 again. Hardware.
const SET_PERIOD: i64 = 4096;
/// Rows of a tile that one set holds: its eight ways, less one for the weights. Hardware.
const ROWS_PER_SET: i64 = 7;
/// Rows in one set at which their conflicts double a term's time. Tuned.
const ROWS_THAT_DOUBLE: i64 = 28;

/// Cycles to enter and leave a tile's loops. Tuned.
const CYCLES_PER_TILE: i64 = 16;
/// Cycles to start and to store each sum of a tile. Counted.
const CYCLES_PER_STORED_SUM: i64 = 2;
/// The code around each shape of tile, in sums. Tuned.
const SUMS_PER_SHAPE: i64 = 8;
/// The share by which each sum's code slows a product, as it must be fetched. Tuned.
const SLOWDOWN_PER_SUM: f64 = 3e-4;
/// Cycles that a sum must save to be worth its code, which takes a few microseconds to compile. Tuned.
const CYCLES_PER_COMPILED_SUM: f64 = 40.0;

/// The most taps of a lanewise tile that are held in registers at once. Tuned.
pub const MAX_HELD_TAPS: i64 = 7;
/// Rows of a typical tile, for each of which narrow weights are widened again. Counted.
const TYPICAL_ROWS: i64 = 6;
/// Rows that stand for any large number of them. Every likely height of tile divides it. Counted.
pub const MANY_ROWS: i64 = 840;
/// Results for each weight from which a copy into panels pays in every run. Tuned.
pub const REUSE_TO_PACK: i64 = 32;
/// Instructions of an epilogue from which a store and a load more do not slow it. Tuned.
const LONG_EPILOGUE: i64 = 20;
const LONG_EPILOGUE_OF_SMALL_CORE: i64 = 100;
/// Rows of a tile from which a loop over them saves code. Counted.
const ROWS_TO_LOOP_OVER: i64 = 3;

/// Multiply instructions up to which the innermost loop is unrolled whole. Tuned.
const WHOLE_UNROLL: i64 = 48;
/// Multiply instructions in a round of a short innermost loop, and of a long one. Tuned.
const SHORT_ROUND: i64 = 32;
const LONG_ROUND: i64 = 56;
/// Terms from which an innermost loop is long. Tuned.
const LONG_LOOP: i64 = 128;
/// Instructions in a round on a small core. They fit the kilobyte of cache that its flash has at least. Hardware.
const SMALL_CORE_ROUND: f64 = 200.0;
/// Terms in a round, at most. Tuned.
pub const MAX_UNROLL: i64 = 8;

/// What a product's speed depends on, apart from the shape of one tile.
pub struct Product<'t> {
    pub target: &'t Target,
    pub multiply: Multiply,
    pub lanes: i64,
    /// In groups, each of which is one multiply.
    pub terms: i64,
    /// If each lane has its own input, how many taps are in registers at once.
    pub lanewise_taps: Option<i64>,
    /// The loads that each of its inputs is put together from.
    pub gathered: i64,
    /// The terms of a row that one load brings.
    pub terms_per_load: i64,
    /// Whether an instruction takes two of them in two rows, which one more has joined.
    pub is_in_squares: bool,
    /// What widening adds to the instructions for each input of a term, and for each vector of its weights.
    pub unpacking: [f64; 2],
    pub panels: i64,
    pub panel_bytes: i64,
    /// Elements of the input from one row of a tile to the next.
    pub row_stride: i64,
}

/// Some tiles of one shape.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub count: i64,
    pub height: i64,
    pub vectors: i64,
}

/// The cycles of one term of a tile. The greatest of the first four counts, and the others add to it.
#[derive(Default)]
pub struct Term {
    pub multiplying: f64,
    pub loading: f64,
    pub issuing: f64,
    pub latency: f64,
    pub load_overhead: f64,
    pub streaming: f64,
    pub conflicts: f64,
}

impl Term {
    fn busiest(&self) -> f64 {
        self.multiplying.max(self.loading).max(self.issuing)
    }

    pub fn cycles(&self) -> f64 {
        self.busiest().max(self.latency) + self.load_overhead + self.streaming + self.conflicts
    }
}

/// The cycles of a whole product.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub running: f64,
    /// What it is charged for the code of its tiles' sums.
    pub code: f64,
    pub total: f64,
}

impl Product<'_> {
    pub fn term(&self, height: i64, vectors: i64) -> Term {
        let target = self.target;
        let (loads, folded_loads) = self.loads(height, vectors);
        let gathering = if self.gathered > 1 { loads - vectors as f64 } else { 0.0 };
        let multiplies = match self.is_in_squares {
            true => (ceil_div(height, 2) * (2 * vectors + 1)) as f64 / 2.0,
            false => (height * vectors * i64::from(self.multiply.instructions)) as f64 + gathering,
        };
        if target.is_small_core {
            let unpacking = height as f64 * self.unpacking[0] + vectors as f64 * self.unpacking[1];
            let per_vector =
                if self.multiply.arithmetic == Arithmetic::Sixteens { self.lanes as f64 } else { 1.0 };
            return Term {
                issuing: (multiplies + loads - 1.0) * per_vector + 1.0 + unpacking,
                ..Term::default()
            };
        }
        let mut term = Term {
            multiplying: multiplies / f64::from(target.fma_ports),
            loading: loads / f64::from(target.load_ports),
            issuing: (multiplies + loads - folded_loads + LOOP_INSTRUCTIONS) / ISSUE_RATE,
            latency: f64::from(target.fma_latency) / if self.is_in_squares { 2.0 } else { 1.0 },
            load_overhead: CYCLES_PER_LOAD * loads,
            streaming: self.streaming(height, vectors),
            conflicts: 0.0,
        };
        term.conflicts = self.conflict_share(height) * term.busiest();
        term
    }

    /// The loads of a term, and how many of them are part of a multiply instruction.
    fn loads(&self, height: i64, vectors: i64) -> (f64, f64) {
        let can_fold_inputs =
            self.target.broadcast == Broadcast::Memory && self.multiply.arithmetic.group() == 1;
        let inputs = height as f64 / self.terms_per_load as f64;
        let weights = vectors as f64;
        match self.lanewise_taps {
            // Neighbouring rows share all but one of their taps' inputs.
            Some(taps) => {
                (weights * (1.0 + self.gathered as f64 * (inputs + taps as f64 - 1.0) / taps as f64), 0.0)
            }
            None if height == 1 => (inputs + weights, weights),
            None if vectors == 1 && can_fold_inputs => (inputs + weights, inputs),
            None => (inputs + weights, 0.0),
        }
    }

    /// Cycles that a term waits for what L1 does not hold.
    fn streaming(&self, height: i64, vectors: i64) -> f64 {
        // A lanewise tile reads each input once, so it does best on long runs of neighbouring lines.
        if self.lanewise_taps.is_some() {
            return if self.panels > 1 { STALL_PER_BROKEN_ROW * height as f64 } else { 0.0 };
        }
        if self.panel_bytes <= self.target.l1_bytes / 2 {
            return 0.0;
        }
        let lines = (vectors * self.lanes * self.multiply.arithmetic.lane_bytes()) as f64 / LINE_BYTES as f64;
        let growth = STALL_PER_LINE_AND_L2 * self.panel_bytes as f64 / self.target.l2_bytes as f64;
        lines * (STALL_PER_LINE + growth).min(MAX_STALL_PER_LINE)
    }

    /// The share by which a term slows because its rows compete for few sets of L1.
    fn conflict_share(&self, height: i64) -> f64 {
        let period = SET_PERIOD / self.multiply.arithmetic.lane_bytes();
        let sets = period / common_divisor([self.row_stride / self.multiply.arithmetic.group(), period]);
        if height > ROWS_PER_SET * sets { height as f64 / (ROWS_THAT_DOUBLE * sets) as f64 } else { 0.0 }
    }

    /// For `repeats` times these tiles. Each shape has code of its own.
    pub fn estimate(&self, shapes: impl Iterator<Item = Tiles>, repeats: f64) -> Estimate {
        let mut cycles = 0.0;
        let mut compiled_sums = 0;
        for Tiles { count, height, vectors } in shapes {
            let ends = CYCLES_PER_TILE + CYCLES_PER_STORED_SUM * height * vectors;
            cycles += count as f64 * (self.terms as f64 * self.term(height, vectors).cycles() + ends as f64);
            compiled_sums += SUMS_PER_SHAPE + height * vectors;
        }
        let running = cycles * repeats;
        let total = running * (1.0 + SLOWDOWN_PER_SUM * compiled_sums as f64)
            + CYCLES_PER_COMPILED_SUM * compiled_sums as f64;
        Estimate { running, code: total - running, total }
    }
}

/// Whether a vector of weights that `reuse` results use is multiplied sooner than it arrives from memory, if it takes
/// `widening` instructions to unpack. A run reads `constant_bytes` of weights in all.
pub fn waits_for_weights(
    target: &Target,
    multiply: Multiply,
    lanes: i64,
    reuse: i64,
    constant_bytes: i64,
    widening: i64,
) -> bool {
    let missing_bytes = super::miss_rate(constant_bytes, target) * (LANE_BYTES * lanes) as f64;
    let instructions = reuse * i64::from(multiply.instructions) + ceil_div(reuse, TYPICAL_ROWS) * widening;
    instructions as f64 / f64::from(target.fma_ports) < missing_bytes / target.memory_bytes_per_cycle
}

/// Whether a tile's epilogue should be a loop over its rows, and not be written out for each.
pub fn loops_over_epilogue(instructions: i64, height: i64, target: &Target) -> bool {
    let long = if target.is_small_core { LONG_EPILOGUE_OF_SMALL_CORE } else { LONG_EPILOGUE };
    instructions >= long && height >= ROWS_TO_LOOP_OVER
}

/// The most terms in a round of an innermost loop of `terms`, each of which takes `instructions` to multiply.
pub fn most_unrolled(terms: i64, instructions: i64) -> i64 {
    if terms * instructions <= WHOLE_UNROLL {
        return terms;
    }
    let round = if terms >= LONG_LOOP { LONG_ROUND } else { SHORT_ROUND };
    (round / instructions).clamp(1, MAX_UNROLL)
}

/// Likewise on a small core, where each term takes `instructions` in all. A loop of two rounds is not worth its registers.
pub fn most_unrolled_on_small_core(terms: i64, instructions: f64) -> i64 {
    let most = ((SMALL_CORE_ROUND / instructions) as i64).clamp(1, 2 * MAX_UNROLL);
    if terms <= 2 * most { terms } else { most }
}

/// What the tiles of one band touch.
pub struct Band {
    pub read_bytes: i64,
    pub written_bytes: i64,
    /// All the panels.
    pub weight_bytes: i64,
}

/// Whether weights are so many that they push a block's inputs and results out of L2. A quarter of it is left to each
/// of the two, and the rest to what is prefetched. Tuned.
pub fn crowds_l2(weight_bytes: i64, target: &Target) -> bool {
    weight_bytes > target.l2_bytes / 4
}

impl Band {
    /// The bands whose inputs and results stay in their quarter of L2.
    pub fn cached(&self, target: &Target) -> i64 {
        target.l2_bytes / 4 / (self.read_bytes + self.written_bytes)
    }

    /// How many bands to take through all the panels before the next ones.
    pub fn per_block(&self, target: &Target) -> i64 {
        if self.weight_bytes <= target.l1_bytes / 2 {
            1
        } else if !crowds_l2(self.weight_bytes, target) {
            self.cached(target)
        } else {
            // Each block fetches the weights again, so only its inputs are kept: in half of L2, or in more if that
            // spares fetching four times as much. Tuned.
            (target.l2_bytes / 2).max(self.weight_bytes / 4) / self.read_bytes
        }
    }
}

/// Blocks or panels that each worker of a team gets at least, so that they end together. Tuned.
pub const BLOCKS_PER_WORKER: i64 = 4;
/// Tiles that share the fetching of the next panel, where all later ones may be skipped. Tuned.
pub const RAGGED_TURNS: i64 = 3;
/// Blocks beyond which the weights are in L2 for nearly all of them. Tuned.
const MAX_PREFETCHING_BLOCKS: i64 = 8;
/// Sizes of L2 beyond which weights that are read once outrun the hardware's own prefetching. Tuned.
const FAR_WEIGHTS: i64 = 4;

/// Whether to prefetch a product's weights, if `bands` run in blocks of `block` and each panel serves `reuse` tiles.
pub fn prefetches_weights(weight_bytes: i64, bands: i64, block: i64, reuse: i64, target: &Target) -> bool {
    let cached = if reuse > 1 { target.l1_bytes } else { FAR_WEIGHTS * target.l2_bytes };
    weight_bytes > cached && block * MAX_PREFETCHING_BLOCKS >= bands
}
