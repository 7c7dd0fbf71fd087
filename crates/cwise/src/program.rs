//! A compiled model, and running it.

use crate::model::arguments;
use crate::native::{self, Native};
use crate::replicas::{self, Replicated};
use crate::staged::{Staged, Stages};
use crate::{Error, Result, Tensor, TensorInfo};
use cwise_ir::{Bytes, Dense, Graph, Op, Value};
use std::sync::Arc;

/// A compiled model. It never changes: clone it or share it between threads, and give each a [`Session`].
#[derive(Clone)]
pub struct Program(Arc<Compiled>);

struct Compiled {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    /// The first values of what the model keeps between calls.
    kept: Vec<Tensor>,
    code: Code,
}

enum Code {
    Whole(Body),
    Staged(Box<Staged>),
}

pub(crate) enum Body {
    Native(Native),
    Replicated(Replicated),
    Reference(Box<Graph>, Op),
}

pub(crate) enum State {
    Native(native::State),
    Replicated(replicas::State),
}

/// The memory and threads with which one caller runs a [`Program`], and what the model keeps between calls.
pub struct Session {
    pub(crate) program: Program,
    pub(crate) state: Option<State>,
    stages: Stages,
    /// For a model that keeps something: copies of the inputs, then what is kept; and likewise for the outputs.
    arguments: Vec<Tensor>,
    results: Vec<Tensor>,
}

/// Tensors of zeros. An open size counts as 0.
fn blanks(infos: &[TensorInfo]) -> Result<Vec<Tensor>> {
    let blank = |info: &TensorInfo| {
        Tensor::zeros(info.dtype, &info.shape.iter().map(|size| size.unwrap_or(0)).collect::<Vec<_>>())
    };
    infos.iter().map(blank).collect()
}

pub(crate) fn check_fixed(outputs: &[TensorInfo]) -> Result<()> {
    let Some(open) = outputs.iter().find(|output| output.fixed_shape().is_none()) else { return Ok(()) };
    Err(Error::new(format!("the shape of the output {:?} cannot be known before the model runs", open.name)))
}

impl Program {
    pub(crate) fn new(
        inputs: Vec<TensorInfo>,
        outputs: Vec<TensorInfo>,
        kept: Vec<Tensor>,
        body: Body,
    ) -> Result<Program> {
        check_fixed(&outputs)?;
        Ok(Program(Arc::new(Compiled { inputs, outputs, kept, code: Code::Whole(body) })))
    }

    pub(crate) fn staged(
        inputs: Vec<TensorInfo>,
        outputs: Vec<TensorInfo>,
        kept: Vec<Tensor>,
        staged: Staged,
    ) -> Program {
        Program(Arc::new(Compiled { inputs, outputs, kept, code: Code::Staged(Box::new(staged)) }))
    }

    pub(crate) fn native(&self) -> Option<&Native> {
        match &self.0.code {
            Code::Whole(Body::Native(native)) => Some(native),
            _ => None,
        }
    }

    pub(crate) fn replicated(&self) -> Option<&Replicated> {
        if let Code::Whole(Body::Replicated(replicated)) = &self.0.code { Some(replicated) } else { None }
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    /// If any shape in the model depends on the values of its inputs, all sizes here are open.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// The working memory of each session.
    pub fn arena_bytes(&self) -> usize {
        self.native()
            .map(|native| native.arena_bytes)
            .or(self.replicated().map(Replicated::arena_bytes))
            .unwrap_or(0)
    }

    /// A session in which the model's state is fresh.
    pub fn session(&self) -> Result<Session> {
        let Compiled { inputs, outputs, kept, code } = &*self.0;
        let with_kept = |infos| {
            Ok::<_, Error>(if kept.is_empty() { vec![] } else { [blanks(infos)?, kept.clone()].concat() })
        };
        let state = if let Code::Whole(body) = code { body.state()? } else { None };
        Ok(Session {
            program: self.clone(),
            state,
            stages: Stages::new(),
            arguments: with_kept(inputs)?,
            results: with_kept(outputs)?,
        })
    }
}

fn check_count(role: &str, infos: &[TensorInfo], tensors: &[Tensor]) -> Result<()> {
    if infos.len() != tensors.len() {
        return Err(Error::new(format!("the model has {} {role}s, not {}", infos.len(), tensors.len())));
    }
    Ok(())
}

fn check(role: &str, infos: &[TensorInfo], tensors: &[Tensor]) -> Result<()> {
    check_count(role, infos, tensors)?;
    infos.iter().zip(tensors).try_for_each(|(info, tensor)| info.check(role, tensor.dtype(), tensor.shape()))
}

impl Session {
    /// Runs the model on inputs in its own order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = blanks(self.program.outputs())?;
        self.run_into(inputs, &mut outputs).map(|()| outputs)
    }

    /// Exchanges what the two sessions keep between calls. With it, the signatures of one model share their
    /// variables.
    pub fn swap_state(&mut self, other: &mut Session) -> Result<()> {
        let [ours, theirs] = [self, other].map(|Session { program, arguments, .. }| {
            let start = arguments.len() - program.0.kept.len();
            &mut arguments[start..]
        });
        let kinds = |kept: &[Tensor]| Vec::from_iter(kept.iter().map(|x| (x.dtype(), x.shape().to_vec())));
        if kinds(ours) != kinds(theirs) {
            return Err(Error::new("the two sessions keep states of different types or shapes"));
        }
        ours.swap_with_slice(theirs);
        Ok(())
    }

    /// Like [`Session::run`], into tensors of the outputs' types and shapes. Native code allocates nothing,
    /// unless the outputs' sizes are open: then the tensors are replaced.
    pub fn run_into(&mut self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let Session { program, state, stages, arguments, results } = self;
        check("input", program.inputs(), inputs)?;
        let mut run = |inputs: &[Tensor], outputs: &mut [Tensor]| match &program.0.code {
            Code::Whole(body) => body.run(state.as_mut(), inputs, outputs),
            Code::Staged(staged) => {
                staged.run(stages, inputs).map(|mut results| outputs.swap_with_slice(&mut results))
            }
        };
        let check_outputs = if matches!(program.0.code, Code::Whole(_)) { check } else { check_count };
        check_outputs("output", program.outputs(), outputs)?;
        if arguments.is_empty() {
            return run(inputs, outputs);
        }
        arguments
            .iter_mut()
            .zip(inputs)
            .for_each(|(copy, input)| copy.bytes_mut().copy_from_slice(input.bytes()));
        results[..outputs.len()].swap_with_slice(outputs);
        let outcome = run(arguments, results);
        results[..outputs.len()].swap_with_slice(outputs);
        outcome.map(|()| arguments[inputs.len()..].swap_with_slice(&mut results[outputs.len()..]))
    }
}

impl Body {
    pub fn state(&self) -> Result<Option<State>> {
        match self {
            Body::Native(native) => native.state().map(|state| Some(State::Native(state))),
            Body::Replicated(replicated) => replicated.state().map(|state| Some(State::Replicated(state))),
            Body::Reference(..) => Ok(None),
        }
    }

    /// Only the tensors' bytes count, since passes may have restated their types.
    pub fn run(&self, state: Option<&mut State>, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        match (self, state) {
            (Body::Native(native), Some(State::Native(state))) => native.run(state, inputs.iter(), outputs),
            (Body::Replicated(replicated), Some(State::Replicated(state))) => {
                replicated.run(state, inputs, outputs)?
            }
            (Body::Native(_) | Body::Replicated(_), _) => unreachable!("a state is made for its code"),
            (Body::Reference(graph, function), _) => {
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
