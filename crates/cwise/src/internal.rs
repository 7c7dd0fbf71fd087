//! What the command line and the tests need beyond the public API. It may change in any release.

pub use crate::model::all_ops;
use crate::model::{bytes_of, compile, returned};
pub use crate::native::peak_multiply_adds;
pub use crate::passes::{Need, PASSES, Pass};
use crate::{DType, Error, Model, Object, Options, Program, Result, Session, Target, Tensor};
use cwise_ir::{Bytes, Dense, Elem, Graph, Op, Type};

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

/// Compiles the entry of a graph that has been through the shaping passes, and runs it once. Unlike a
/// [`Program`]'s, its inputs and outputs may have any element type.
pub fn run(graph: Graph, options: &Options, inputs: &[Dense]) -> Result<Vec<Dense>> {
    let function = cwise_optimize::entry(&graph, None)?;
    let types: Vec<Type> = returned(&graph, function).iter().map(|&value| graph.ty(value).clone()).collect();
    let body = compile(graph, function, all_ops(), options)?;
    let raw = |input: &Dense| {
        Tensor::from_bytes(DType::U8, &[input.count() as usize, input.elem().bytes()], &input.bytes())
    };
    let inputs = inputs.iter().map(raw).collect::<Result<Vec<_>>>()?;
    if let Some(open) = types.iter().find(|ty| ty.fixed_dims().is_none()) {
        return Err(Error::new(format!("a result has the type {open}, whose size is not known")));
    }
    let mut outputs =
        types.iter().map(|ty| Tensor::zeros(DType::U8, &[bytes_of(ty, 0)])).collect::<Result<Vec<_>>>()?;
    body.run(body.state()?.as_mut(), &inputs, &mut outputs)?;
    let dense = |(ty, output): (&Type, &Tensor)| {
        let (elem, dims) = ty.elem().zip(ty.dims()).expect("a fixed tensor");
        Ok(Dense::new(elem, dims, Bytes::new(output.bytes().to_vec()))?)
    };
    types.iter().zip(&outputs).map(dense).collect()
}

/// An object's instructions, if `Options::listing` was set.
pub fn listing(object: &Object) -> Option<&str> {
    object.listing.as_deref()
}

/// Refuses a CPU that the target does not have.
pub fn check_cpu(target: Target, name: &str) -> Result<()> {
    target.cpu(Some(name)).map(drop)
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
