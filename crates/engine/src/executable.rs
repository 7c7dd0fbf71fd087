//! One function, made runnable in the way that the options and its devices call for.

use crate::native::{Inputs, Native, NativeScratch};
use crate::placed::{Placed, PlacedScratch};
use crate::replicas::{ReplicaScratch, Replicated, run_apart};
use crate::tensor::Tensor;
use cwise_driver::function::{arguments, bytes_of, dense, result_types};
use cwise_driver::{DType, Engine, Options, Result, all_ops, check_reference, lower};
use cwise_ir::table::Table;
use cwise_ir::{Dense, Graph, Op};

pub enum Executable {
    Native(Box<Native>),
    Placed(Box<Placed>),
    Replicated(Box<Replicated>),
    Reference(Box<Graph>, Op),
}

/// What one caller of an [`Executable`] needs to itself.
pub enum Scratch {
    Native(NativeScratch),
    Placed(PlacedScratch),
    Replicated(ReplicaScratch),
    None,
}

impl Executable {
    /// Lowers and compiles a shaped function.
    pub fn compile(mut graph: Graph, function: Op, table: &Table, options: &Options) -> Result<Executable> {
        if run_apart(&graph, function, options)? {
            return Ok(Executable::Replicated(Box::new(Replicated::compile(
                &graph, function, table, options,
            )?)));
        }
        lower(&mut graph, table, options)?;
        if let Some(placed) = crate::device::compile(&graph, function, table, options)? {
            return Ok(Executable::Placed(Box::new(placed)));
        }
        if options.engine == Engine::Reference {
            check_reference(&graph, options)?;
            return Ok(Executable::Reference(Box::new(graph), function));
        }
        crate::precompute::precompute(&mut graph, function, table, options)?;
        Ok(Executable::Native(Box::new(Native::compile(&graph, function, options)?)))
    }

    pub fn scratch(&self) -> Result<Scratch> {
        match self {
            Executable::Native(native) => native.scratch().map(Scratch::Native),
            Executable::Placed(placed) => placed.scratch().map(Scratch::Placed),
            Executable::Replicated(replicated) => replicated.scratch().map(Scratch::Replicated),
            Executable::Reference(..) => Ok(Scratch::None),
        }
    }

    pub fn natives(&self) -> Vec<&Native> {
        match self {
            Executable::Native(native) => vec![native],
            Executable::Replicated(replicated) => replicated.codes().collect(),
            Executable::Placed(_) | Executable::Reference(..) => vec![],
        }
    }

    pub fn has_checks(&self) -> bool {
        match self {
            Executable::Native(native) => !native.checks.is_empty(),
            Executable::Placed(placed) => !placed.checks.is_empty(),
            Executable::Replicated(replicated) => replicated.has_checks(),
            Executable::Reference(graph, _) => cwise_optimize::checks::has_checks(graph),
        }
    }

    pub fn arena_bytes(&self) -> usize {
        match self {
            Executable::Native(native) => native.arena_bytes,
            Executable::Placed(placed) => placed.arena_bytes,
            Executable::Replicated(replicated) => replicated.arena_bytes,
            Executable::Reference(..) => 0,
        }
    }

    pub fn threads(&self) -> usize {
        match self {
            Executable::Native(native) => native.threads,
            Executable::Placed(placed) => placed.threads,
            Executable::Replicated(replicated) => replicated.threads,
            Executable::Reference(..) => 1,
        }
    }

    /// Only the tensors' bytes count, since passes may have restated their types.
    pub fn run<'a>(
        &self,
        scratch: &mut Scratch,
        inputs: Inputs,
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        match (self, scratch) {
            (Executable::Native(native), Scratch::Native(scratch)) => {
                native.run(scratch, (0..).map_while(inputs), outputs)
            }
            (Executable::Placed(placed), Scratch::Placed(scratch)) => placed.run(scratch, inputs, outputs),
            (Executable::Replicated(replicated), Scratch::Replicated(scratch)) => {
                replicated.run(scratch, inputs, outputs)
            }
            (Executable::Reference(graph, function), _) => {
                let mut values = vec![];
                for (&argument, input) in arguments(graph, *function).iter().zip((0..).map_while(inputs)) {
                    values.push(dense(graph.ty(argument), input)?);
                }
                for (result, output) in cwise_reference::run(graph, *function, &values)?.iter().zip(outputs) {
                    result.write(output);
                }
                Ok(())
            }
            _ => unreachable!("a scratch is made for its code"),
        }
    }
}

/// Compiles the entry of a graph that has been through the shaping passes, and runs it once. Unlike a program's, its
/// inputs and outputs may have any element type.
pub fn run_once(graph: Graph, options: &Options, inputs: &[Dense]) -> Result<Vec<Dense>> {
    let function = cwise_optimize::entry(&graph, None)?;
    let types = result_types(&graph, function)?;
    let executable = Executable::compile(graph, function, all_ops(), options)?;
    let raw = |input: &Dense| {
        Tensor::from_bytes(DType::U8, &[input.count() as usize, input.elem().bytes()], &input.bytes())
    };
    let inputs = inputs.iter().map(raw).collect::<Result<Vec<_>>>()?;
    let mut outputs =
        types.iter().map(|ty| Tensor::zeros(DType::U8, &[bytes_of(ty, 0)])).collect::<Result<Vec<_>>>()?;
    let input = |at: usize| inputs.get(at).map(Tensor::bytes);
    executable.run(&mut executable.scratch()?, &input, outputs.iter_mut().map(Tensor::bytes_mut))?;
    types.iter().zip(&outputs).map(|(ty, output)| dense(ty, output.bytes())).collect()
}
