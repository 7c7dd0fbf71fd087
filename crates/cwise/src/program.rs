//! A compiled model, and running it.

use crate::native::{Native, State};
use crate::{Error, Result, Tensor, TensorInfo};
use cwise_ir::{Graph, Op};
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
        Ok(Session { program: self.clone(), state: self.native().map(Native::state).transpose()? })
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
        match &self.program.0.body {
            Body::Native(native) => {
                native.run(self.state.as_mut().expect("made with the session"), inputs, outputs)
            }
            Body::Reference(graph, function) => {
                let results = cwise_reference::run(
                    graph,
                    *function,
                    &inputs.iter().map(Tensor::to_dense).collect::<Vec<_>>(),
                )?;
                results.iter().zip(outputs).for_each(|(result, output)| result.write(output.bytes_mut()));
            }
        }
        Ok(())
    }
}
