//! Internal to cwise: places ops on the GPU, schedules them as WGSL, and runs that. It knows no file format.
//!
//! `place` cuts a function into parts for each device. A part for the GPU is lowered to the scheduler's flow, `fuse`
//! groups that into kernels, `shader` writes each, `schedule` gives them buffers, and `adapter` runs them. Only `adapter`
//! needs wgpu.
//!
//! Placement works on the lowered graph, where one table of ops serves every format. Its first guess is a minimum cut,
//! because a cheap op between two unsupported ones should follow its neighbours, which costing whole subgraphs cannot see.
//! Each part becomes a function of its own, so the CPU's parts are compiled like any model. A `device` attribute moves
//! into the op's `Location`, which every pass already hands on.
//!
//! The flow is lowered with no `Target`, which leaves sums and products in their plain forms. The GPU has its own fusion,
//! since the CPU's is about caches and registers, and the GPU's about bindings. Every tensor has a buffer of its own, with
//! a word for each element. So an adapter limits the size of a tensor and not of a model, and no two threads write to one
//! word.
//!
//! Shaders are scalar kernel IR, built from the scheduler's element-wise table and the math library, and printed by
//! `shader/wgsl.rs`. So no op has a second meaning. The library's range reductions need exact rounding, which WGSL does
//! not promise: `shader/prelude.wgsl` restores it, for a few more instructions in element-wise code and none in a
//! product's inner loop.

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
pub use place::{Alternative, Part, Placement, Policy, Slot, Work, ops, place};
pub use schedule::{Job, Schedule};
