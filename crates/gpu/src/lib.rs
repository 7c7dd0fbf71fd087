//! Internal to cwise: places ops on the GPU, schedules them as WGSL, and runs that. It knows no file format.
//!
//! `place` cuts a function into parts for each device. A part for the GPU is lowered to the scheduler's flow, `fuse`
//! groups that into kernels, `shader` writes each, `schedule` gives them buffers, and `adapter` runs them.

#[cfg_attr(not(feature = "wgpu"), path = "no_adapter.rs")]
mod adapter;
mod calibrate;
mod description;
mod fuse;
mod place;
mod schedule;
mod shader;

pub use adapter::{Code, Gpu, Memory};
pub use calibrate::calibrate;
pub use description::{CpuRates, Description, Limits, Rates};
pub use place::{Alternative, Part, Placement, Policy, Slot, ops, place};
pub use schedule::{Job, Schedule};
