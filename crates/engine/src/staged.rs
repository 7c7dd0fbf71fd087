//! Compiles and runs the stages of a model in which a shape depends on values.

use crate::executable::{Executable, Scratch};
use crate::footprint::Footprint;
use crate::interrupt;
use crate::tensor::Tensor;
use cwise_driver::function::bytes_of;
use cwise_driver::{Backend, DType, Options, Result, Staging};
use cwise_ir::table::Table;
use cwise_ir::{Bytes, Dense, Graph, Op, Type};
use cwise_runtime::lock;
use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

pub struct Staged {
    staging: Staging,
    options: Options,
    /// The stages of all sessions, each of which has an arena of its own.
    compiled: Mutex<Vec<Weak<Executable>>>,
    /// How many there have ever been.
    compilations: AtomicUsize,
}

pub type Stages = cwise_driver::Stages<(Arc<Executable>, Scratch)>;

/// One call of the model.
struct Run<'a> {
    staged: &'a Staged,
    is_interrupted: &'a dyn Fn() -> bool,
}

/// Lets the next stage read a result where it is.
struct Output(Tensor);

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Backend for Run<'_> {
    type Code = (Arc<Executable>, Scratch);

    fn compile(&self, graph: Graph, function: Op, table: &Table) -> Result<Self::Code> {
        let executable = Arc::new(Executable::compile(graph, function, table, &self.staged.options)?);
        let scratch = executable.scratch()?;
        let mut compiled = lock(&self.staged.compiled);
        compiled.retain(|stage| stage.strong_count() > 0);
        compiled.push(Arc::downgrade(&executable));
        self.staged.compilations.fetch_add(1, Relaxed);
        Ok((executable, scratch))
    }

    fn run(
        &self,
        (executable, scratch): &mut Self::Code,
        inputs: &[Dense],
        types: &[Type],
    ) -> Result<Vec<Dense>> {
        interrupt::check(self.is_interrupted)?;
        let inputs: Vec<Cow<[u8]>> = inputs.iter().map(Dense::bytes).collect();
        let blank = |ty: &Type| Tensor::zeros(DType::U8, &[bytes_of(ty, 0)]);
        let mut outputs = types.iter().map(blank).collect::<Result<Vec<_>>>()?;
        executable.run(
            scratch,
            &|at| inputs.get(at).map(|bytes| &**bytes),
            outputs.iter_mut().map(Tensor::bytes_mut),
        )?;
        let typed = |(ty, output): (&Type, Tensor)| {
            let (elem, dims) = ty.elem().zip(ty.dims()).expect("a fixed tensor");
            Ok(Dense::new(elem, dims, Bytes::new(Output(output)))?)
        };
        types.iter().zip(outputs).map(typed).collect()
    }

    fn holds_too_much(&self) -> bool {
        let mut footprint = Footprint::default();
        self.staged.count(&mut footprint);
        self.staged.options.check_memory(footprint.bytes()).is_err()
    }
}

impl Staged {
    pub fn new(staging: Staging, options: Options) -> Staged {
        Staged { staging, options, compiled: Mutex::default(), compilations: AtomicUsize::new(0) }
    }

    pub fn compilations(&self) -> usize {
        self.compilations.load(Relaxed)
    }

    pub fn count(&self, footprint: &mut Footprint) {
        let stages = Vec::from_iter(lock(&self.compiled).iter().filter_map(Weak::upgrade));
        for stage in stages {
            stage.natives().into_iter().for_each(|native| footprint.add_code(native));
            footprint.add_bytes(stage.arena_bytes());
        }
    }

    /// The model's state follows its inputs, and its outputs.
    pub fn run(&self, stages: &mut Option<Stages>, inputs: &[Dense]) -> Result<Vec<Tensor>> {
        let is_interrupted = &interrupt::watch(&interrupt::COUNT, self.options.interruptible);
        let run = Run { staged: self, is_interrupted };
        let before = self.compilations();
        let results = stages.get_or_insert_with(|| Stages::new(self.staging.clone())).run(&run, inputs);
        // A new stage displaces only those of its own part of the model, which may not have been enough.
        if self.compilations() != before && run.holds_too_much() {
            *stages = None;
        }
        results?.iter().map(Tensor::from_dense).collect()
    }
}
