//! A compiled model, and running it.

use crate::executable::{Executable, Scratch};
use crate::footprint::Footprint;
use crate::native::Native;
use crate::placed::Placed;
use crate::replicas::run_apart;
use crate::staged::{Staged, Stages};
use crate::tensor::{Tensor, blanks};
use crate::undo::Undo;
use crate::view::{Array, View, ViewMut, check, check_count};
use cwise_driver::function::dense;
use cwise_driver::{
    Device, Engine, Error, Kernel, Model, Options, Origin, Result, Shaped, TensorInfo, ports,
};
use cwise_ir::Type;
use std::sync::Arc;
use std::time::Duration;

/// A compiled model. It never changes: clone it or share it between threads, and give each a [`Session`].
#[derive(Clone)]
pub struct Program(Arc<Compiled>);

struct Compiled {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    /// The first values of what the model keeps between calls.
    first_state: Vec<Tensor>,
    code: Code,
    /// The numbers of those that the code changes in place.
    in_place: Vec<usize>,
    undo: Undo,
    /// The model's files, unless the code has its own copy of all weights.
    origin: Option<Origin>,
}

enum Code {
    Whole(Executable),
    Staged(Box<Staged>),
}

/// The memory and threads with which one caller runs a [`Program`], and what the model keeps between calls.
pub struct Session {
    program: Program,
    scratch: Scratch,
    stages: Option<Stages>,
    /// What the model keeps. A run reads it and writes `next_state`, and they swap if it succeeds. A tensor that changes in
    /// place goes there before the run, in exchange for an empty one.
    state: Vec<Tensor>,
    next_state: Vec<Tensor>,
    /// What the last run has overwritten of such tensors.
    saved: Vec<Tensor>,
}

/// Compiles the entry that the options name.
pub fn compile(model: &Model, options: &Options) -> Result<Program> {
    let mut options = model.sharing_weights(options);
    model.origin.reading(|| {
        let Shaped { mut graph, function, inputs, mut outputs, state, staged } = model.shaped(&options)?;
        let first_state = state.iter().map(Tensor::from_dense).collect::<Result<_>>()?;
        let mut undo = Undo::default();
        let code = if let Some(staging) = staged {
            for output in &mut outputs {
                output.shape.fill(None);
            }
            Code::Staged(Box::new(Staged::new(staging, options.clone())))
        } else {
            if options.engine == Engine::Native
                && options.device == Device::Cpu
                && !run_apart(&graph, function, &options)?
            {
                undo = Undo::prepare(&mut graph, model.table, function, state.len(), &mut options)?;
            }
            let executable = Executable::compile(graph, function, model.table, &options)?;
            ports::check_fixed(&outputs)?;
            Code::Whole(executable)
        };
        let in_place = match &code {
            Code::Whole(Executable::Native(native)) => {
                native.in_place.iter().map(|it| it.input - inputs.len()).collect()
            }
            _ => vec![],
        };
        let owns_weights = matches!(code, Code::Whole(Executable::Native(_) | Executable::Replicated(_)));
        let origin = (!owns_weights).then(|| model.origin.clone());
        Ok(Program(Arc::new(Compiled { inputs, outputs, first_state, code, in_place, undo, origin })))
    })
}

impl Program {
    fn reading<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.0.origin {
            Some(origin) => origin.reading(work),
            None => work(),
        }
    }

    pub(crate) fn native(&self) -> Option<&Native> {
        if let Code::Whole(Executable::Native(native)) = &self.0.code { Some(native) } else { None }
    }

    /// Adds its code and weights, and the stages that its sessions hold.
    pub(crate) fn count(&self, footprint: &mut Footprint) {
        match &self.0.code {
            Code::Whole(whole) => whole.natives().into_iter().for_each(|native| footprint.add_code(native)),
            Code::Staged(staged) => staged.count(footprint),
        }
    }

    /// How many stages its runs have compiled.
    pub(crate) fn stage_compilations(&self) -> usize {
        if let Code::Staged(staged) = &self.0.code { staged.compilations() } else { 0 }
    }

    #[doc(hidden)]
    pub fn placed(&self) -> Option<&Placed> {
        if let Code::Whole(Executable::Placed(placed)) = &self.0.code { Some(placed) } else { None }
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    /// If any shape in the model depends on the values of its inputs, all sizes here are open.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// Whether the model keeps anything from one call to the next.
    pub fn has_state(&self) -> bool {
        !self.0.first_state.is_empty()
    }

    /// Whether a run may refuse the values of its inputs.
    pub(crate) fn may_fail(&self) -> bool {
        match &self.0.code {
            Code::Whole(executable) => executable.has_checks(),
            Code::Staged(_) => true,
        }
    }

    /// The working memory of each session.
    pub fn arena_bytes(&self) -> usize {
        if let Code::Whole(executable) = &self.0.code { executable.arena_bytes() } else { 0 }
    }

    /// How many threads each session uses.
    #[doc(hidden)]
    pub fn threads(&self) -> usize {
        if let Code::Whole(executable) = &self.0.code { executable.threads() } else { 1 }
    }

    /// Whether a run may never end.
    #[doc(hidden)]
    pub fn may_loop(&self) -> bool {
        self.native().is_none_or(|native| native.has_loops)
    }

    #[doc(hidden)]
    pub fn kernels(&self) -> &[Kernel] {
        self.native().map_or(&[], |native| &native.kernels)
    }

    /// They are listed only if `Options::profile` was set.
    #[doc(hidden)]
    pub fn buffers(&self) -> &[cwise_driver::ArenaBuffer] {
        self.native().map_or(&[], |native| &native.buffers)
    }

    /// A session in which the model's state is fresh.
    pub fn session(&self) -> Result<Session> {
        let scratch = match &self.0.code {
            Code::Whole(executable) => self.reading(|| executable.scratch())?,
            Code::Staged(_) => Scratch::None,
        };
        let Compiled { first_state, in_place, undo, .. } = &*self.0;
        let next = |(number, first): (usize, &Tensor)| {
            if in_place.contains(&number) { Tensor::zeros(first.dtype(), &[0]) } else { Ok(first.clone()) }
        };
        Ok(Session {
            program: self.clone(),
            scratch,
            stages: None,
            state: first_state.clone(),
            next_state: first_state.iter().enumerate().map(next).collect::<Result<_>>()?,
            saved: undo.blanks(first_state)?,
        })
    }
}

impl Session {
    /// Runs the model on inputs in its own order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_arrays(inputs)
    }

    pub(crate) fn run_arrays(&mut self, inputs: &[impl Array]) -> Result<Vec<Tensor>> {
        let mut outputs = blanks(self.program.outputs())?;
        self.run_arrays_into(inputs, &mut outputs).map(|()| outputs)
    }

    /// Exchanges what the two sessions keep between calls. With it, the signatures of one model share their
    /// variables.
    pub fn swap_state(&mut self, other: &mut Session) -> Result<()> {
        let ours = &mut self.state;
        let theirs = &mut other.state;
        let kinds = |kept: &[Tensor]| Vec::from_iter(kept.iter().map(|x| (x.dtype(), x.shape().to_vec())));
        if kinds(ours) != kinds(theirs) {
            return Err(Error::new("the two sessions keep states of different types or shapes"));
        }
        ours.swap_with_slice(theirs);
        Ok(())
    }

    /// Gives the state its first values again, apart from the tensors with these numbers.
    #[doc(hidden)]
    pub fn reset_all_but(&mut self, lasting: &[i64]) {
        for (number, (now, first)) in (0..).zip(self.state.iter_mut().zip(&self.program.0.first_state)) {
            if !lasting.contains(&number) {
                now.clone_from(first);
            }
        }
    }

    /// Like [`Session::run`], into tensors of the outputs' types and shapes. Native code allocates nothing,
    /// unless the outputs' sizes are open: then the tensors are replaced.
    pub fn run_into(&mut self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        self.run_arrays_into(inputs, outputs)
    }

    fn run_arrays_into(&mut self, inputs: &[impl Array], outputs: &mut [Tensor]) -> Result<()> {
        check("input", self.program.inputs(), inputs)?;
        if let Code::Whole(_) = self.program.0.code {
            check("output", self.program.outputs(), outputs)?;
            return self.run_whole(inputs, outputs.iter_mut().map(Tensor::bytes_mut));
        }
        check_count("output", self.program.outputs(), outputs)?;
        self.run_staged(inputs, |results| {
            outputs.swap_with_slice(results);
            Ok(())
        })
    }

    /// Like [`Session::run_into`], on the caller's own memory. Native code copies and allocates nothing, unless
    /// the outputs' sizes are open: then it does both, and the views must have the shapes that come out.
    pub fn run_views(&mut self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        check("input", self.program.inputs(), inputs)?;
        if let Code::Whole(_) = self.program.0.code {
            check("output", self.program.outputs(), outputs)?;
            return self.run_whole(inputs, outputs.iter_mut().map(ViewMut::bytes_mut));
        }
        let mut infos = self.program.outputs().to_vec();
        self.run_staged(inputs, |results| {
            for (info, result) in infos.iter_mut().zip(&*results) {
                info.shape = result.shape().iter().copied().map(Some).collect();
                info.has_rank = true;
            }
            check("output", &infos, outputs)?;
            for (to, from) in outputs.iter_mut().zip(results) {
                to.bytes_mut().copy_from_slice(from.bytes());
            }
            Ok(())
        })
    }

    fn run_whole<'a>(
        &'a mut self,
        inputs: &[impl Array],
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let Session { program, scratch, state: now, next_state: next, saved, .. } = self;
        let Code::Whole(executable) = &program.0.code else { unreachable!("the caller has looked") };
        let Compiled { in_place, undo, .. } = &*program.0;
        for &number in in_place {
            std::mem::swap(&mut now[number], &mut next[number]);
        }
        let input = |at: usize| match inputs.get(at) {
            Some(input) => Some(input.bytes()),
            None => now.get(at - inputs.len()).map(Tensor::bytes),
        };
        // Borrowing them again lets the outputs share a lifetime with the state.
        let outputs =
            outputs.map(|bytes| &mut *bytes).chain(next.iter_mut().chain(&mut *saved).map(Tensor::bytes_mut));
        let outcome = program.reading(|| executable.run(scratch, &input, outputs));
        match outcome {
            Ok(()) => std::mem::swap(now, next),
            // Native code makes all its updates, whatever fails.
            Err(_) => {
                for &number in in_place {
                    undo.restore(number, &mut next[number], saved);
                    std::mem::swap(&mut now[number], &mut next[number]);
                }
            }
        }
        outcome
    }

    fn run_staged(
        &mut self,
        inputs: &[impl Array],
        deliver: impl FnOnce(&mut [Tensor]) -> Result<()>,
    ) -> Result<()> {
        let Code::Staged(staged) = &self.program.0.code else { unreachable!("the caller has looked") };
        let mut arguments = vec![];
        for input in inputs {
            let shape = Vec::from_iter(input.shape().iter().map(|&size| size as i64));
            arguments.push(dense(&Type::tensor(shape, input.dtype().elem()), input.bytes())?);
        }
        arguments.extend(self.state.iter().map(Tensor::to_dense));
        let mut results = self.program.reading(|| staged.run(&mut self.stages, &arguments))?;
        let kept = results.split_off(self.program.outputs().len());
        deliver(&mut results)?;
        self.state = kept;
        Ok(())
    }

    /// The ticks that each kernel has taken in all runs, if `Options::profile` was set.
    #[doc(hidden)]
    pub fn ticks(&self) -> Vec<u64> {
        match (self.program.native(), &self.scratch) {
            (Some(native), Scratch::Native(scratch)) => native.ticks(scratch),
            _ => vec![],
        }
    }

    /// The time that all runs have spent in collectives, if the devices run apart.
    #[doc(hidden)]
    pub fn time_exchanging(&self) -> Option<Duration> {
        if let Scratch::Replicated(scratch) = &self.scratch { Some(scratch.time_exchanging) } else { None }
    }
}
