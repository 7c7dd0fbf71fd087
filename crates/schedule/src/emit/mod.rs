//! Writes a plan as kernel IR: a function for each kernel and pipeline, and the entry that calls them.
//!
//! [`reader`] is the general generator: it computes any node at any [`index::Index`]. An index stays symbolic, so an
//! index map costs nothing where the loops suit it and a division where they do not. The other generators are loop nests
//! around it, one for each kind of `Work`, which [`kernel`] picks from.
//!
//! A parallel kernel is a list of independent tasks ([`tasks`]). Kernels take their tensors as arguments, so equal
//! kernels are made once ([`signature`]).

mod access;
mod algorithm;
mod elementwise;
mod entry;
mod index;
mod kernel;
mod needed;
mod nest;
mod packed;
mod pipeline;
mod prefetch;
mod product;
mod reader;
mod reduce;
mod scan;
mod scatter;
mod signature;
mod tasks;
mod tensors;
mod transform;
mod transpose;
mod words;
mod zip;

pub use entry::emit;

use crate::data::Data;
use crate::report::{BufferInfo, KernelInfo};
use cwise_kernel::{FunctionId, Module};

/// A function of the graph, as code.
pub struct Schedule {
    pub module: Module,
    /// `int entry(void **inputs, void **outputs, void *arena, cwise_pool *pool, void *data)`. Code that is
    /// interruptible or calls its host also takes `void *context`.
    pub entry: FunctionId,
    pub arena_bytes: usize,
    pub data: Data,
    /// The outputs that must start as an input, which the code then changes in place. Both may be the same memory.
    pub in_place: Vec<crate::Donation>,
    /// When profiling, the ticks of kernel `i` add up in the arena's `i64` number `i + 1` from this offset.
    pub ticks_offset: usize,
    pub kernels: Vec<KernelInfo>,
    pub buffers: Vec<BufferInfo>,
}
