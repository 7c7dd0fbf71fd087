//! What sharing work between cores costs, in cycles. It is mostly the lines that must move from one's cache to another's.
//!
//! Everything is a multiple of the target's `sharing_cycles`. It was fitted on two cores of an EPYC that are at times
//! on different dies, where a line takes several times as long as within one.

use crate::numbers::ceil_div;
use cwise_kernel::Target;

/// Launches on two workers that cost as much as the least work that is worth sharing. Tuned.
const LAUNCHES: f64 = 4.0;
/// Workers with which a launch takes twice as long. Guessed from the lines that it touches for each.
const WORKERS_THAT_DOUBLE: f64 = 16.0;
/// Bytes that cost as much to hand into a launch, or out of it. Tuned.
const HANDED_BYTES: f64 = 150_000.0;

/// The sizes of team to choose from: all workers, half as many, and so on down to one.
pub fn sizes(workers: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(workers), |&size| (size > 1).then_some(size / 2))
}

/// For a team to start and to finish, if other kernels write or read `handed_bytes` of its tensors.
pub fn hand_over(workers: i64, handed_bytes: i64, target: &Target) -> f64 {
    if workers == 1 {
        return 0.0;
    }
    let launching = (1.0 + (workers - 2) as f64 / WORKERS_THAT_DOUBLE) / LAUNCHES;
    // What no cache holds is equally far from all cores.
    let bytes_of_two = (handed_bytes / workers).saturating_mul(2).min(target.l2_bytes);
    target.sharing_cycles as f64 * (launching + bytes_of_two as f64 / HANDED_BYTES)
}

/// The busiest worker's share of so many equal units.
pub fn largest_share(units: i64, workers: i64) -> f64 {
    ceil_div(units, workers) as f64 / units as f64
}

/// The team for a kernel whose neighbours are unknown.
pub fn for_lone_kernel(cycles: i64, workers: i64, target: &Target) -> i64 {
    let is_busy = |&size: &i64| 2 * (cycles / size) >= target.sharing_cycles;
    sizes(workers).find(is_busy).unwrap_or(1)
}
