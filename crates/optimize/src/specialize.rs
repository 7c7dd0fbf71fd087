//! Fixes the entry's open dimensions, and carries what follows from them through its body.

use crate::entry;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Block, Graph, Result, Type, Value, refined_results};

/// Calls are not entered, so inline them first.
pub fn specialize(graph: &mut Graph, table: &Table) -> Result<()> {
    let func = entry(graph, None)?;
    let body = graph.regions(func)[0][0];
    let arguments = graph.arguments(body).to_vec();
    let is_open =
        |value: &Value| graph.ty(*value).as_tensor().is_some() && graph.ty(*value).fixed_dims().is_none();
    if graph.walk(body).iter().flat_map(|&op| graph.results(op)).any(is_open) {
        refine(graph, table, body)?;
    }
    let types = |values: &[Value]| values.iter().map(|&value| graph.ty(value).clone()).collect();
    let results = graph.terminator(body).map_or(&[][..], |last| graph.operands(last));
    let signature = Type::Function(types(&arguments), types(results));
    graph.attrs_mut(func).set("function_type", Attr::Type(signature));
    Ok(())
}

fn refine(graph: &mut Graph, table: &Table, block: Block) -> Result<()> {
    for op in graph.ops(block).collect::<Vec<_>>() {
        for inner in graph.regions(op).concat() {
            // A loop keeps the shapes that it starts with, or its type rule refuses it below.
            if &**graph.name(op) == "stablehlo.while" {
                for (argument, initial) in
                    graph.arguments(inner).to_vec().into_iter().zip(graph.operands(op).to_vec())
                {
                    if let Some(both) = graph.ty(argument).meet(graph.ty(initial)) {
                        graph.set_type(argument, both);
                    }
                }
            }
            refine(graph, table, inner)?;
        }
        if let Some(row) = table.get(graph.name(op)) {
            for (result, ty) in graph.results(op).to_vec().into_iter().zip(refined_results(graph, row, op)?) {
                graph.set_type(result, ty);
            }
        }
    }
    Ok(())
}
