//! How to compile.

use crate::{Error, Result, Rules};
pub use cwise_schedule::{Objective, Precision};

/// What runs a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    #[default]
    Native,
    /// A plain and slow evaluator, to check native code against.
    Reference,
}

/// Where a program runs. An object file always runs on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    #[default]
    Cpu,
    /// On the GPU, but for the ops that it lacks. It is an error if there is none.
    Gpu,
    /// Each op where the model asks for it, or else where it costs least.
    Auto,
}

/// How to compile. Start from [`Options::default`] and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The function or signature to run, if the model has several.
    pub entry: Option<String>,
    /// The shapes of the first inputs, to fix sizes that the model leaves open. `None` keeps an input's own, with 1
    /// for an open batch.
    pub input_shapes: Vec<Option<Vec<usize>>>,
    /// For an object: the input and the dimension of each size in `input_shapes` that is only a bound. The object takes the
    /// size itself as an argument.
    pub bounded_sizes: Vec<(usize, usize)>,
    /// By default, as many as the process has cores to use. Results do not depend on it.
    pub threads: Option<usize>,
    /// Fuse no product into a sum and reorder no sum.
    pub strict: bool,
    /// Lets native code on a CPU round the factors of f32 products. It cannot go with `strict`.
    pub precision: Precision,
    /// By default that is speed, but for C.
    pub optimize: Option<Objective>,
    /// For an object or C: the most bytes that its arena, inputs and outputs may take. Speed is given up as far as that needs.
    pub max_ram: Option<usize>,
    /// For an object or C: the linker's section for its weights.
    pub weights_section: Option<String>,
    /// Likewise for an arena that its header declares.
    pub arena_section: Option<String>,
    pub engine: Engine,
    pub device: Device,
    /// Such as `x86-64-v3` (AVX2) or `x86-64-v4` (AVX-512). By default, the best that this machine runs.
    pub cpu: Option<String>,
    /// The most bytes that weights, inputs, outputs and arena may take. By default, what the machine has.
    pub max_memory: Option<usize>,
    /// Rules of your own, which are applied to the model's own ops and then to the core's.
    pub rules: Vec<Rules>,
    #[doc(hidden)]
    pub gpu: Option<cwise_gpu::Description>,
    #[doc(hidden)]
    pub profile: bool,
    #[doc(hidden)]
    pub listing: bool,
    /// Have the reference engine requantize in float, as native code does.
    #[doc(hidden)]
    pub relaxed_reference: bool,
    /// Make the loops of code in memory end at an interrupt.
    #[doc(hidden)]
    pub interruptible: bool,
    /// The code will run without cwise, so it cannot call the host.
    #[doc(hidden)]
    pub is_for_object: bool,
    #[doc(hidden)]
    pub is_for_small_core: bool,
    /// A fused product would be slower than a product and a sum.
    #[doc(hidden)]
    pub lacks_fma: bool,
    /// What a `cwise.host_call` may name.
    #[doc(hidden)]
    pub host_functions: Vec<crate::HostFunction>,
    /// Where code in memory looks for its packed weights.
    #[doc(hidden)]
    pub weights: crate::Weights,
    #[doc(hidden)]
    pub calling: cwise_schedule::Calling,
    /// Fill all that padded code should never look at with NaN before each run.
    #[doc(hidden)]
    pub poisons_padding: bool,
    #[doc(hidden)]
    pub mpi: Option<&'static cwise_runtime::Mpi>,
}

/// For those who give it by name.
pub const PRECISIONS: [(&str, Precision); 3] =
    [("f32", Precision::F32), ("bf16", Precision::Bf16), ("f16", Precision::F16)];

pub fn precision_named(name: &str) -> Result<Precision> {
    let known = PRECISIONS.into_iter().find(|(known, _)| *known == name);
    known
        .map(|(_, it)| it)
        .ok_or_else(|| Error::new(format!("the precision must be f32, bf16 or f16, not {name:?}")))
}

pub fn objective_named(name: &str) -> Result<Objective> {
    match name {
        "speed" => Ok(Objective::Speed),
        "size" => Ok(Objective::Size),
        _ => Err(Error::new(format!("a model is optimized for speed or size, not {name:?}"))),
    }
}

impl Options {
    /// Refuses a need for more memory than is allowed.
    #[doc(hidden)]
    pub fn check_memory(&self, bytes: usize) -> Result<()> {
        let limit = self.max_memory.unwrap_or_else(cwise_runtime::physical_memory);
        if bytes <= limit {
            return Ok(());
        }
        let needed = cwise_ir::display::size(bytes);
        let allowed = cwise_ir::display::size(limit);
        let message = match needed == allowed {
            true => format!("the model needs {bytes} B of memory, but may use {limit} B"),
            false => format!("the model needs {needed} of memory, but may use {allowed}"),
        };
        Err(cwise_ir::Error::new(message).help("`--max-memory` sets the limit").into())
    }
}
