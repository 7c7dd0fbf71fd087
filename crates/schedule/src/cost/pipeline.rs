//! What running kernels depth first saves and costs, in bytes of traffic beyond L2.

use crate::numbers::ceil_div;
use cwise_kernel::Target;

/// Cycles that a byte of such traffic adds, beyond what prefetching hides. Tuned.
pub const CYCLES_PER_BYTE: f64 = 0.05;
/// Rounds that a stage's call and its cold start cost as much as filling L2 once. Tuned.
const STAGE_CALLS_PER_L2: i64 = 256;
/// Pipelines that cost as much to set up. Tuned.
const PIPELINES_PER_L2: i64 = 16;
/// The share of a pipeline's cycles that its workers may spend on rows that another also computes. Tuned.
const MAX_REPEATED_SHARE: f64 = 0.3;
/// Bytes that sliding may copy for each byte of the whole tensors. Tuned.
const MAX_SLIDING: i64 = 3;
/// Segments for each worker, which even out their loads. Tuned.
pub const SEGMENTS_PER_WORKER: i64 = 8;

/// Whether what a pipeline reads in every round is too much to stay in L2 beside its windows. Tuned.
fn are_fetched_again(weight_bytes: i64, target: &Target) -> bool {
    weight_bytes > target.l2_bytes * 5 / 8
}

/// The bytes that the windows may take. Together with weights that stay they fill three quarters of L2. Tuned.
pub fn window_room(weight_bytes: i64, target: &Target) -> i64 {
    let cache = target.l2_bytes;
    if are_fetched_again(weight_bytes, target) {
        cache * 5 / 8
    } else {
        (cache * 3 / 4 - weight_bytes).min(cache / 2)
    }
}

/// What a tensor would be written out and read back with, if it were stored whole, and each worker had a part.
pub fn traffic(bytes: i64, workers: i64, target: &Target) -> f64 {
    2.0 * bytes as f64 * super::miss_rate(bytes / workers, target)
}

/// The cost of some stages that hand each other `tensor_bytes`, and read `weight_bytes` in every round.
pub fn overhead(stages: i64, tensor_bytes: i64, weight_bytes: i64, target: &Target) -> f64 {
    // Weights that are fetched again come ahead of their use, and so cost half.
    let fetched = if are_fetched_again(weight_bytes, target) { weight_bytes / 2 } else { 0 };
    let per_round = fetched + stages * target.l2_bytes / STAGE_CALLS_PER_L2;
    let rounds = ceil_div(tensor_bytes, window_room(weight_bytes, target)).max(2);
    rounds as f64 * per_round as f64 + (target.l2_bytes / PIPELINES_PER_L2) as f64
}

/// Whether windows need no more rounds: they may exceed their room by an eighth. Tuned.
pub fn windows_fit(window_bytes: i64, room: i64) -> bool {
    window_bytes <= room + room / 8
}

/// Whether half as many rounds again were worth it, by saving an eighth of the windows. If not, most of those is rows
/// that neighbouring rounds share. Tuned.
pub fn finer_rounds_pay(finer_bytes: i64, coarser_bytes: i64) -> bool {
    finer_bytes * 8 <= coarser_bytes * 7
}

/// What a pipeline does beyond the work of its kernels.
#[derive(Clone, Copy, Default)]
pub struct Burden {
    pub window_bytes: i64,
    /// What the windows copy as they slide.
    pub slid_bytes: i64,
    /// For rows that two segments compute.
    pub repeated_cycles: f64,
}

impl Burden {
    /// For one worker, the windows must save a third of the tensors that they stand for. Tuned.
    pub fn is_worth_it(&self, tensor_bytes: i64, cycles: i64, workers: i64) -> bool {
        (workers > 1 || self.window_bytes * 3 <= tensor_bytes * 2)
            && self.slid_bytes <= MAX_SLIDING * tensor_bytes
            && self.repeated_cycles <= MAX_REPEATED_SHARE * cycles as f64
    }
}
