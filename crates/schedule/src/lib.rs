//! Internal to cwise: turns core graphs into kernel IR. It knows neither file formats nor instructions.
//!
//! `lower` restates a function as a [`flow`] of flat tensors and index maps. `plan` decides what is stored, where,
//! and in which kernels. `emit` writes those kernels and the function that calls them. The GPU's schedules share
//! `lower`, the flow and the [`element`] table.

mod data;
pub mod element;
mod emit;
pub mod flow;
mod lower;
mod plan;
mod range;
mod storage;
mod winograd;

pub use data::Data;
pub use lower::{compiled_ops, lower};

use cwise_ir::{Graph, Op, Result};
use cwise_kernel::{FunctionId, Module, Target};

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// The most workers that the code will use.
    pub threads: usize,
    /// Keep the evaluator's order and rounding.
    pub strict: bool,
    /// Count the ticks that each kernel takes.
    pub profile: bool,
    /// Give the entry a sixth parameter, the address of a `u32`. Every loop ends once that changes.
    pub interruptible: bool,
}

/// A function of the graph, as code.
pub struct Schedule {
    pub module: Module,
    /// `int entry(void **inputs, void **outputs, void *arena, cwise_pool *pool, void *data)`
    pub entry: FunctionId,
    pub arena_bytes: usize,
    pub data: Data,
    /// When profiling, the ticks of kernel `i` add up in the arena's `i64` number `i + 1` from this offset.
    pub ticks_offset: usize,
    pub kernels: Vec<KernelInfo>,
    /// Listed only when profiling.
    pub buffers: Vec<BufferInfo>,
}

/// A part of the arena, and the steps that need it.
#[derive(Clone, Debug)]
pub struct BufferInfo {
    pub op: Option<Op>,
    pub offset: usize,
    pub bytes: usize,
    pub steps: std::ops::Range<usize>,
}

/// One call of a kernel, for reports.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    /// The generator and what it chose, such as `matmul 6x16`.
    pub kind: String,
    /// The kinds of fusion in it.
    pub fusions: Vec<&'static str>,
    pub function: Option<FunctionId>,
    /// The ops that it computes, the weightiest first.
    pub ops: Vec<Op>,
    pub multiply_adds: i64,
    /// The size of the tensors that it reads and writes.
    pub bytes: i64,
    /// Numbers that stand for those tensors.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub is_parallel: bool,
}

/// The names that [`KernelInfo::fusions`] may have.
pub fn fusions() -> impl Iterator<Item = &'static str> {
    emit::FUSIONS.iter().map(|&(name, _)| name)
}

/// Compiles a verified function that has fixed shapes and no calls.
pub fn schedule(graph: &Graph, function: Op, options: &Options) -> Result<Schedule> {
    let flow = lower(graph, function, Some(&options.target), options.strict)?;
    let plan = plan::plan(flow, options)?;
    Ok(emit::emit(&plan, options))
}
