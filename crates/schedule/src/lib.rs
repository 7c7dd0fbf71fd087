//! Internal to cwise: turns core graphs into kernel IR. It knows neither file formats nor instructions.
//!
//! Each stage reads the results of earlier ones and returns its own. `Plan::new` runs the middle four.
//!
//! | Stage | Decides | Result |
//! | --- | --- | --- |
//! | [`lower`] | the form of each op: views, contractions, Winograd's method, integer arithmetic | a [`flow::Flow`] |
//! | `fuse` | which tensors are stored, and which are computed where they are read | a `Fusion` |
//! | `product` | each contraction's register tile, packed weights and loops | `Products` |
//! | `order` | the order of kernels, their groups of rows and their pipelines | `Step`s |
//! | `memory` | which tensors share a buffer, and each buffer's offset in the arena | a `Memory` |
//! | [`emit`] | nothing of note: it writes the kernels, and the entry function that calls them | a [`Schedule`] |
//!
//! Every estimate is in `cost`, and every size that callers rely on in `abi`. [`flow_listing`] and [`plan_listing`] print
//! the results, and `tests/listings` has a file for each kind of decision. The GPU's schedules share [`lower`], the flow
//! and the [`element`] table.

mod abi;
mod cost;
mod data;
pub mod element;
mod emit;
pub mod flow;
mod fuse;
mod listing;
mod lower;
mod memory;
mod numbers;
mod order;
mod plan;
mod product;
mod report;
mod winograd;

pub use cwise_kernel::Arithmetic;
pub use data::{Constant, Data, Form};
pub use emit::{Schedule, emit};
pub use listing::{flow_listing, plan_listing};
pub use lower::{compiled_ops, lower};
pub use plan::Plan;
pub use report::{BufferInfo, KernelInfo, KernelKind, ProductKind, WorkKind, fusions};

use cwise_ir::{Graph, Op, Result};
use cwise_kernel::Target;
pub use element::fuses_products;

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// The most workers that the code will use.
    pub threads: usize,
    /// Keep the evaluator's order and rounding.
    pub strict: bool,
    pub precision: Precision,
    pub objective: Objective,
    /// Count the ticks that each kernel takes.
    pub profile: bool,
    /// End every loop once the context's count of interrupts changes.
    pub interruptible: bool,
    pub calling: Calling,
}

/// What a plan makes least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Objective {
    Speed,
    /// Memory and weights, as far as that costs little time.
    Size,
    /// Memory, whatever it costs. It is tried only to meet a budget.
    #[doc(hidden)]
    LeastRam,
}

impl Options {
    /// Quick code, with the usual rounding and calling.
    pub fn new(target: Target, threads: usize) -> Options {
        Options {
            target,
            threads,
            strict: false,
            precision: Precision::default(),
            objective: Objective::Speed,
            profile: false,
            interruptible: false,
            calling: Calling::default(),
        }
    }

    fn wants_small(&self) -> bool {
        self.objective >= Objective::Size
    }

    /// Whether weights and tensors should take no more bytes than they do in the model.
    fn is_thrifty(&self) -> bool {
        self.wants_small() || self.target.is_small_core
    }
}

/// The narrowest type to which the factors of f32 products may be rounded, where that is quicker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    F32,
    Bf16,
    F16,
}

/// What the caller offers beyond the plain way of calling it.
#[derive(Clone, Debug, Default)]
pub struct Calling {
    /// It keeps the large constants wherever it likes, as [`Data::apart`] lists them.
    pub shares_constants: bool,
    /// It has code for other sizes too, so how weights are packed must not depend on how many rows they serve.
    pub varies_sizes: bool,
    /// It stores the packed weights in a file, where those of integers should take less room than floats would.
    pub stores_weights: bool,
    /// The inputs that it lets the code overwrite. [`Schedule::in_place`] says which are taken.
    pub offers: Vec<Offer>,
    /// If the tensors are padded: the dimensions of the outputs of which it needs only the start.
    pub extents: Option<Vec<OutputExtent>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub input: usize,
    /// The output that may take its place, unless any may.
    pub output: Option<usize>,
}

/// An input and an output that may be the same memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Donation {
    pub input: usize,
    pub output: usize,
}

/// Element `i` of an output is needed only if `i / stride % size` is less than an input, which is an `i32` scalar.
#[derive(Clone, Copy, Debug)]
pub struct OutputExtent {
    pub output: usize,
    pub stride: i64,
    pub size: i64,
    pub length_input: usize,
}

/// Plans a verified function that has fixed shapes and no calls.
pub fn plan(graph: &Graph, function: Op, options: &Options) -> Result<Plan> {
    Plan::new(lower::for_cpu(graph, function, options)?, options)
}

/// Plans and emits one.
pub fn schedule(graph: &Graph, function: Op, options: &Options) -> Result<Schedule> {
    Ok(emit(&plan(graph, function, options)?))
}
