//! What the command line and the tests need beyond the public API. It may change in any release.

pub use crate::model::all_ops;
pub use crate::native::peak_multiply_adds;
pub use crate::passes::{Need, PASSES, Pass};
use crate::{DType, Model, Options, Program, Result, Session};
use cwise_ir::{Bytes, Elem, Graph, Op};

/// One call of a kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The generator and what it chose, such as `matmul 6x16`.
    pub kind: String,
    /// The user's names for what it computes, the weightiest first.
    pub layers: Vec<String>,
    pub multiply_adds: u64,
    /// The size of the tensors that it reads and writes.
    pub bytes: u64,
}

/// A model from the bytes of its file.
pub fn read(bytes: Bytes) -> Result<Model> {
    Model::read(bytes, false)
}

pub fn graph(model: &Model) -> &Graph {
    &model.graph
}

/// The graph that would be scheduled or evaluated, and its function.
pub fn lowered(model: &Model, options: &Options) -> Result<(Graph, Op)> {
    model.lowered(options)
}

pub fn elem(dtype: DType) -> Elem {
    dtype.elem()
}

/// How many threads a program uses.
pub fn threads(program: &Program) -> usize {
    program.native().map_or(1, |native| native.threads)
}

pub fn kernels(program: &Program) -> &[Kernel] {
    program.native().map_or(&[], |native| &native.kernels)
}

/// The ticks that each of [`kernels`] has taken in all of a session's runs, if `Options::profile` was set.
pub fn ticks(session: &Session) -> Vec<u64> {
    session.program.native().zip(session.state.as_ref()).map_or(vec![], |(native, state)| native.ticks(state))
}
