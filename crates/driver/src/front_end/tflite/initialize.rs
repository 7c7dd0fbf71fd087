//! Runs the subgraphs that compute the first values of variables, such as those that widen them from f16.

use crate::evaluate::evaluate;
use crate::function::state;
use crate::origin::Origin;
use crate::{Model, Result};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Graph, Op};

/// Gives each entry the state that the initializers leave, and removes them.
pub(super) fn initialize(graph: &mut Graph, table: &'static Table) -> Result<()> {
    let having = |name: &str| {
        Vec::from_iter(graph.ops(graph.top()).filter(|&function| graph.attrs(function).get(name).is_some()))
    };
    let initializers = having("cwise.initializer");
    if initializers.is_empty() {
        return Ok(());
    }
    let entries = having("cwise.state");
    let mut firsts = entries.first().map_or(vec![], |&entry| state(graph, entry).to_vec());
    for &initializer in &initializers {
        firsts = state_after(graph, table, initializer, firsts)?;
    }
    for entry in entries {
        graph.attrs_mut(entry).set("cwise.state", Attr::List(firsts.clone().into()));
    }
    for initializer in initializers {
        graph.erase(initializer);
    }
    cwise_optimize::remove_unused_functions(graph);
    Ok(())
}

fn state_after(graph: &Graph, table: &'static Table, function: Op, before: Vec<Attr>) -> Result<Vec<Attr>> {
    let body = graph.body(function);
    if before.is_empty() || graph.arguments(body).is_empty() {
        return Ok(before);
    }
    // The function returns the state once more, as its outputs.
    let returned = graph.returned(body);
    let next = &returned[returned.len().saturating_sub(before.len())..];
    let mut alone = graph.clone();
    let end = graph.terminator(body).expect("a verified function");
    alone.replace_with(end, graph.like(end, next.repeat(2)));
    alone.restate(function);
    alone.attrs_mut(function).set("cwise.state", Attr::List(before.into()));
    cwise_optimize::select_entry(&mut alone, graph.attrs(function).str("sym_name"))?;
    let model = Model {
        graph: alone,
        table,
        tflite_file: None,
        origin: Origin::default(),
        weights: Default::default(),
    };
    Ok(evaluate(&model)?.into_iter().map(Attr::Dense).collect())
}
