//! The sizes and offsets that generated code and its callers agree on.

pub const POINTER_BYTES: i64 = 8;
/// An index, a counter or an entry of a table of those.
pub const INDEX_BYTES: i64 = 8;
/// A lane of a vector that holds sums or 32-bit elements.
pub const LANE_BYTES: i64 = 4;
pub use cwise_kernel::LINE_BYTES;

/// Where the fields of a `cwise_pool` are: `void *context`, `int workers` and the function `run`.
pub const POOL_CONTEXT: i64 = 0;
pub const POOL_WORKERS: i64 = POINTER_BYTES;
pub const POOL_RUN: i64 = 2 * POINTER_BYTES;

/// Where the fields of the context are, which only code in memory has: the address of the count of interrupts,
/// `void call(context, op, task, void **addresses)`, which runs a task of a host call, and the count at the run's start.
pub const CONTEXT_INTERRUPTS: i64 = 0;
pub const CONTEXT_CALL: i64 = POINTER_BYTES;
pub const CONTEXT_COUNT_AT_START: i64 = 2 * POINTER_BYTES;

/// Each worker has this many bytes of counters just before a kernel's arguments, one for each loop that is shared out.
pub const COUNTER_BYTES: i64 = LINE_BYTES;

/// The offset of an argument in a list of them. One that is an index takes a pointer's place.
pub fn argument(number: usize) -> i64 {
    POINTER_BYTES * number as i64
}
