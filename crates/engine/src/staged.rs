//! Compiles and runs the stages of a model in which a shape depends on values.

use crate::executable::{Executable, Scratch};
use crate::interrupt;
use crate::tensor::Tensor;
use cwise_driver::function::bytes_of;
use cwise_driver::{Backend, DType, Options, Result, Staging};
use cwise_ir::table::Table;
use cwise_ir::{Bytes, Dense, Graph, Op, Type};
use std::borrow::Cow;

pub struct Staged {
    pub staging: Staging,
    pub options: Options,
}

pub type Stages = cwise_driver::Stages<(Executable, Scratch)>;

/// One call of the model.
struct Run<'a> {
    options: &'a Options,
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
    type Code = (Executable, Scratch);

    fn compile(&self, graph: Graph, function: Op, table: &Table) -> Result<Self::Code> {
        let executable = Executable::compile(graph, function, table, self.options)?;
        let scratch = executable.scratch()?;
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
}

impl Staged {
    /// The model's state follows its inputs, and its outputs.
    pub fn run(&self, stages: &mut Option<Stages>, inputs: &[Dense]) -> Result<Vec<Tensor>> {
        let run = Run {
            options: &self.options,
            is_interrupted: &interrupt::watch(&interrupt::COUNT, self.options.interruptible),
        };
        let stages = stages.get_or_insert_with(|| Stages::new(self.staging.clone()));
        stages.run(&run, inputs)?.iter().map(Tensor::from_dense).collect()
    }
}
