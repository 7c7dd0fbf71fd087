//! How the loops of passes other than products are sliced, unrolled, shared out and prefetched.

use crate::Options;
use crate::abi::LANE_BYTES;
use crate::numbers::ceil_div;
use cwise_kernel::Target;

/// Vectors of work up to which a call would cost more than the work. Counted.
pub const MAX_INLINE_VECTORS: i64 = 2;
/// Tasks for each worker, so that one who is held up leaves little for the others to wait for. Tuned.
pub const TASKS_PER_WORKER: i64 = 8;

/// Elements of a group's slice below which its loops are too short. Tuned.
pub const MIN_GROUP_SLICE: i64 = 128;
/// Vectors of a stage's slice below which they are. Tuned.
pub const MIN_STAGE_VECTORS: i64 = 2;
/// Slices that a stage is cut into at least, so that a pipeline has rounds to choose from. Tuned.
pub const MIN_STAGE_SLICES: i64 = 8;
/// Elements of a slice that may turn out not to be needed: enough to hide the test, and few to waste. Tuned.
pub const ELEMENTS_PER_SKIPPED_SLICE: i64 = 2048;

/// Instructions of the passes that share a loop, beyond which their values would not stay in registers. Tuned.
pub const MAX_JOINT_INSTRUCTIONS: i64 = 400;
/// Instructions of a pass that costs less in half the lanes than in a loop of its own. Tuned.
pub const LIGHT_FOR_FEWER_LANES: i64 = 24;

/// Instructions of an expression that is hardly more than its loop. Counted.
const TRIVIAL_EXPRESSION: i64 = 4;
/// Instructions of one whose latency several chains of sums must hide. Tuned.
const SHORT_EXPRESSION: i64 = 16;
/// Instructions of one that is worth compiling several times over. Tuned.
const MEDIUM_EXPRESSION: i64 = 40;
/// Vectors of terms beside which joining their lanes is a large part of the work. Tuned.
const SHORT_ROW_VECTORS: i64 = 16;
/// Instructions of one that keeps the core busy by itself. Tuned.
const LONG_EXPRESSION: i64 = 100;
/// Elements of a pass that repay more code. Tuned.
const LONG_PASS: i64 = 8192;
/// Registers that a vector on its way through an expression needs. Tuned.
const REGISTERS_PER_VECTOR: i64 = 8;
/// Independent chains that hide the latency of an addition. Hardware.
const CHAINS: i64 = 4;
/// Terms of a small window, such as a pool's, and how many of them make a round. Tuned.
const SMALL_WINDOW: i64 = 9;
const SMALL_WINDOW_UNROLL: i64 = 3;
/// Steps of a loop that is tiny if all are in registers, and its rounds for each look at the interrupts. Tuned.
pub const TINY_LOOP_STEPS: usize = 16;
pub const TINY_LOOP_ROUNDS: usize = 4;
/// Steps of a few instructions each that a loop may take in all without such a look: a second's worth at most.
pub const UNINTERRUPTED_STEPS: i64 = 1 << 27;

/// Loads and shuffles beyond which a gather is as fast. Hardware.
pub const MAX_LOADS_FOR_A_GATHER: usize = 4;
/// Bytes of each row that a transposition writes before it goes on to the next rows. Tuned on Zen 1.
pub const TRANSPOSED_ROW_BYTES: i64 = 1024;
/// Bytes by which a stream must be fetched ahead to hide the wait for memory. Tuned.
pub const STREAM_DISTANCE: i64 = 2048;
/// Such distances in a row of which too much would go unfetched. Tuned on Zen 1.
pub const SHORT_STREAM: i64 = 8;
/// Windows of a scatter that cover that wait, and the lines that are fetched of each. Tuned.
pub const WINDOWS_AHEAD: i64 = 16;
pub const LINES_PER_WINDOW: usize = 4;
/// Windows beyond which a scatter does so. Tuned.
pub const PREFETCHED_WINDOWS: i64 = 4 * WINDOWS_AHEAD;

/// Halves of L2 beyond which a tensor is prefetched: if an epilogue reads it or writes it, if a group does either, and
/// if a lone pass reads it, for which the hardware's own prefetching does best. Tuned.
pub const FAR_FOR_EPILOGUE_READ: i64 = 1;
pub const FAR_FOR_EPILOGUE_WRITE: i64 = 2;
pub const FAR_FOR_GROUP: i64 = 4;
pub const FAR_FOR_PASS: i64 = 8;

/// Whether a group's passes still gain from running together, if the largest has `elements` in `rows`. A row must stay
/// in a quarter of L2, or be short if size matters, and no worker may lack one unless all fit in L1. Tuned.
pub fn group_pays(elements: i64, rows: i64, workers: i64, options: &Options) -> bool {
    let bytes = LANE_BYTES * elements;
    let longest_row =
        if options.wants_small() { room_for_slices(options) } else { options.target.l2_bytes / 4 };
    bytes / rows <= longest_row && (rows >= workers || bytes <= options.target.l1_bytes)
}

/// The rows of a group's slice, at most. Each of its tensors gets a quarter of L1. Tuned.
pub fn rows_per_group_slice(row_elements: i64, options: &Options) -> i64 {
    ceil_div(room_for_slices(options) / 4 / LANE_BYTES, row_elements)
}

/// The elements of a stage's slice, at most. They fill half of L1. Tuned.
pub fn elements_per_stage_slice(options: &Options) -> i64 {
    room_for_slices(options) / 2 / LANE_BYTES
}

/// Where size is the objective, slices are as small as hides their loops. Tuned.
fn room_for_slices(options: &Options) -> i64 {
    if options.wants_small() { 2048 } else { options.target.l1_bytes }
}

/// Vectors in a round of an element-wise pass: enough to hide the loop's own cost and the expression's latency.
pub fn pass_unroll(instructions: i64, elements: i64, target: &Target) -> i64 {
    let is_long_pass = elements >= LONG_PASS;
    match instructions {
        ..=TRIVIAL_EXPRESSION => 2,
        _ if instructions > LONG_EXPRESSION => 1 + i64::from(is_long_pass),
        _ if instructions > SHORT_EXPRESSION && is_long_pass => CHAINS,
        _ => i64::from(target.vector_registers) / REGISTERS_PER_VECTOR,
    }
}

/// Likewise for single elements. A small core pays in full for each instruction of the loop's own.
pub fn scalar_pass_unroll(instructions: i64, target: &Target) -> i64 {
    if target.is_small_core && instructions <= TRIVIAL_EXPRESSION { CHAINS } else { 1 }
}

/// For a reduction with its lanes along the terms: how many results are folded side by side, and the vectors of partial
/// results that each has. Short rows then share the shuffles that join their lanes, and products share their loads.
pub fn along_terms(results: i64, vectors_of_terms: i64, instructions: i64, is_product: bool) -> (i64, i64) {
    let is_short = vectors_of_terms <= SHORT_ROW_VECTORS && instructions <= MEDIUM_EXPRESSION;
    if results >= CHAINS && (is_short || is_product && instructions <= SHORT_EXPRESSION) {
        (CHAINS, if vectors_of_terms <= CHAINS { 1 } else { 2 })
    } else {
        (1, if instructions <= LONG_EXPRESSION { CHAINS } else { 1 })
    }
}

/// Windows in a round of a scatter, if each has so many elements.
pub fn scatter_unroll(window: i64) -> i64 {
    if window == 1 { CHAINS } else { 1 }
}

/// Vectors of results that are folded side by side, for a reduction or a scan that keeps its terms in order.
pub fn chains_in_order(instructions: i64) -> i64 {
    if instructions <= SHORT_EXPRESSION { CHAINS } else { 1 }
}

/// Terms in a round of such a reduction.
pub fn terms_in_order(terms: i64) -> i64 {
    if terms <= SMALL_WINDOW { SMALL_WINDOW_UNROLL } else { 1 }
}
