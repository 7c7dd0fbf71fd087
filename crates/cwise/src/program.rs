//! A compiled model, and running it.

use crate::model::arguments;
use crate::native::{Native, State};
use crate::{Error, Result, Tensor, TensorInfo};
use cwise_ir::{Bytes, Dense, Graph, Op, Value};
use std::sync::Arc;

/// A compiled model. It never changes: clone it or share it between threads, and give each a [`Session`].
#[derive(Clone)]
pub struct Program(Arc<Compiled>);

struct Compiled {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    body: Body,
}

pub(crate) enum Body {
    Native(Native),
    Reference(Box<Graph>, Op),
}

/// The memory and threads with which one caller runs a [`Program`].
pub struct Session {
    pub(crate) program: Program,
    pub(crate) state: Option<State>,
}

impl Program {
    pub(crate) fn new(inputs: Vec<TensorInfo>, outputs: Vec<TensorInfo>, body: Body) -> Program {
        Program(Arc::new(Compiled { inputs, outputs, body }))
    }

    pub(crate) fn native(&self) -> Option<&Native> {
        match &self.0.body {
            Body::Native(native) => Some(native),
            Body::Reference(..) => None,
        }
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// The working memory of each session.
    pub fn arena_bytes(&self) -> usize {
        self.native().map_or(0, |native| native.arena_bytes)
    }

    pub fn session(&self) -> Result<Session> {
        Ok(Session { program: self.clone(), state: self.0.body.state()? })
    }
}

fn check(role: &str, infos: &[TensorInfo], tensors: &[Tensor]) -> Result<()> {
    if infos.len() != tensors.len() {
        return Err(Error::new(format!("the model has {} {role}s, not {}", infos.len(), tensors.len())));
    }
    infos.iter().zip(tensors).try_for_each(|(info, tensor)| info.check(role, tensor.dtype(), tensor.shape()))
}

impl Session {
    /// Runs the model on inputs in its own order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let blank =
            |info: &TensorInfo| Tensor::zeros(info.dtype, &info.fixed_shape().expect("fixed when compiled"));
        let mut outputs = self.program.outputs().iter().map(blank).collect::<Result<Vec<_>>>()?;
        self.run_into(inputs, &mut outputs).map(|()| outputs)
    }

    /// Like [`Session::run`], into tensors of the outputs' types and shapes. Native code allocates nothing.
    pub fn run_into(&mut self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        check("input", self.program.inputs(), inputs)?;
        check("output", self.program.outputs(), outputs)?;
        self.program.0.body.run(self.state.as_mut(), inputs, outputs)
    }
}

impl Body {
    pub fn state(&self) -> Result<Option<State>> {
        match self {
            Body::Native(native) => native.state().map(Some),
            Body::Reference(..) => Ok(None),
        }
    }

    /// Only the tensors' bytes count, since passes may have restated their types.
    pub fn run(&self, state: Option<&mut State>, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        match self {
            Body::Native(native) => native.run(state.expect("made for this code"), inputs, outputs),
            Body::Reference(graph, function) => {
                let dense = |(&argument, input): (&Value, &Tensor)| {
                    let ty = graph.ty(argument);
                    let (elem, dims) = ty.elem().zip(ty.fixed_dims()).expect("a fixed tensor");
                    Dense::new(elem, dims, Bytes::new(input.bytes().to_vec()))
                };
                let inputs = arguments(graph, *function).iter().zip(inputs).map(dense);
                let results =
                    cwise_reference::run(graph, *function, &inputs.collect::<Result<Vec<_>, _>>()?)?;
                results.iter().zip(outputs).for_each(|(result, output)| result.write(output.bytes_mut()));
            }
        }
        Ok(())
    }
}
