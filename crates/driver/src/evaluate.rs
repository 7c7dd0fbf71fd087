//! Asking the reference evaluator about a whole model.

use crate::function::{arguments, bytes_of, dense, result_types};
use crate::pipeline::lower;
use crate::{Backend, Engine, Model, Options, Result, Shaped, Stages};
use cwise_ir::table::Table;
use cwise_ir::{Dense, Graph, Op, Type};
use std::collections::BTreeSet;

/// Lists the ops that the evaluator lacks, and refuses a tensor that it has no room for.
pub fn check_reference(graph: &Graph, options: &Options) -> Result<()> {
    let ops = graph.walk(graph.top());
    let lacking: Vec<Op> =
        ops.iter().copied().filter(|&op| !cwise_reference::supports(graph.name(op))).collect();
    if let Some(&first) = lacking.first() {
        let describe = |&op: &Op| match graph.attrs(op).str("call_target_name") {
            Some(target) => format!("{} @{target}", graph.name(op)),
            None => graph.name(op).to_string(),
        };
        let names: BTreeSet<String> = lacking.iter().map(describe).collect();
        let error =
            cwise_ir::Error::new(format!("cannot run these ops: {}", Vec::from_iter(names).join(", ")));
        return Err(error.at(graph.location(first)).into());
    }
    let values = ops.iter().flat_map(|&op| graph.results(op));
    let largest = values.map(|&value| bytes_of(graph.ty(value), 8)).max();
    options.check_memory(largest.unwrap_or(0))
}

/// The outputs of a model that takes no input, such as the part of a SavedModel that sets its variables.
pub(crate) fn evaluate(model: &Model) -> Result<Vec<Dense>> {
    let options = Options { engine: Engine::Reference, ..Options::default() };
    let Shaped { graph, function, outputs, state, staged, .. } = model.shaped(&options)?;
    let reference = Reference(options);
    let mut results = match staged {
        Some(staging) => Stages::new(staging).run(&reference, &state)?,
        None => {
            let types = result_types(&graph, function)?;
            reference.run(&mut reference.compile(graph, function, model.table)?, &state, &types)?
        }
    };
    results.truncate(outputs.len());
    Ok(results)
}

struct Reference(Options);

impl Backend for Reference {
    type Code = (Graph, Op);

    fn compile(&self, mut graph: Graph, function: Op, table: &Table) -> Result<Self::Code> {
        lower(&mut graph, table, &self.0)?;
        check_reference(&graph, &self.0)?;
        Ok((graph, function))
    }

    /// Lowering may restate the types of arguments and results, but not their bytes.
    fn run(
        &self,
        (graph, function): &mut Self::Code,
        inputs: &[Dense],
        types: &[Type],
    ) -> Result<Vec<Dense>> {
        let mut restated = vec![];
        for (&argument, value) in arguments(graph, *function).iter().zip(inputs) {
            restated.push(dense(graph.ty(argument), &value.bytes())?);
        }
        let results = cwise_reference::run(graph, *function, &restated)?;
        types.iter().zip(results).map(|(ty, result)| dense(ty, &result.bytes())).collect()
    }
}
