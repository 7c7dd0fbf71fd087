//! Every estimate of time that the scheduler makes, and every threshold that stands for one.
//!
//! The functions know sizes and the [`Target`], and nothing of flows or plans. Each constant says its unit, and ends
//! with its source:
//!
//! - *Hardware*: true of the CPUs that cwise targets.
//! - *Counted*: follows from the instructions that `emit` writes.
//! - *Tuned*: set by hand while timing the models of docs/performance.md, on its Ice Lake Xeon, or its single
//!   operations on an AMD EPYC. No CPU has a value of its own.

pub mod forms;
pub mod loops;
pub mod pipeline;
pub mod team;
pub mod tile;

use crate::abi::LANE_BYTES;
use cwise_kernel::Target;

/// Instructions for each vector of a pass beside those of its expression: the store and the loop's own. Counted.
const PASS_OVERHEAD: i64 = 2;
/// Vector instructions that a core runs in a cycle. Hardware.
const INSTRUCTIONS_PER_CYCLE: i64 = 2;

/// From L2, and little less from L3. Hardware.
const STREAMED_BYTES_PER_CYCLE: i64 = 32;

/// Sizes of L2 that one layer's weights can count on in L3. Tuned.
const SHARE_OF_L3: i64 = 4;

/// Plain passes that take as long as one of Winograd's transforms. Tuned.
pub const PASSES_PER_TRANSFORM: i64 = 8;

/// The share of L2 that a tensor may take and all be there when it is read. Tuned.
const ALWAYS_CACHED: f64 = 0.25;
/// The share from which none of it is. Tuned.
const NEVER_CACHED: f64 = 0.75;

/// About how many cycles a pass takes whose expression has so many instructions.
pub fn pass_cycles(elements: i64, instructions: i64, target: &Target) -> i64 {
    elements.saturating_mul(instructions + PASS_OVERHEAD) / (INSTRUCTIONS_PER_CYCLE * i64::from(target.lanes))
}

/// The least cycles in which so many bytes of weights reach the multipliers.
pub fn streaming_cycles(bytes: i64, target: &Target) -> i64 {
    let from_memory = miss_rate(bytes / SHARE_OF_L3, target) * bytes as f64 / target.memory_bytes_per_cycle;
    (bytes / STREAMED_BYTES_PER_CYCLE).max(from_memory as i64)
}

/// About what a pass over so many elements waits for L2 to read and write them.
pub fn waiting_cycles(elements: i64, target: &Target) -> i64 {
    (pipeline::CYCLES_PER_BYTE * pipeline::traffic(elements.saturating_mul(LANE_BYTES), 1, target)) as i64
}

/// The share of a tensor of this size that is out of the cache by the time it is read.
pub fn miss_rate(bytes: i64, target: &Target) -> f64 {
    let share = bytes as f64 / target.l2_bytes as f64;
    ((share - ALWAYS_CACHED) / (NEVER_CACHED - ALWAYS_CACHED)).clamp(0.0, 1.0)
}
