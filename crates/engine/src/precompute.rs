//! Computes once the products of constants that are too large for the evaluator, such as projections of a table of
//! positions.

use crate::native::Native;
use cwise_driver::function::{bytes_of, dense, tensor_bytes};
use cwise_driver::{Options, Result};
use cwise_ir::table::Table;
use cwise_ir::{Copies, Graph, Op, Place, Value};
use cwise_stablehlo::build;
use std::collections::HashSet;

/// Takes a lowered function.
pub fn precompute(graph: &mut Graph, function: Op, table: &Table, options: &Options) -> Result<()> {
    let is_product = |op: Op| matches!(&**graph.name(op), "stablehlo.dot_general" | "stablehlo.convolution");
    let count = |values: &[Value]| values.iter().map(|&x| bytes_of(graph.ty(x), 1)).sum::<usize>();
    let constant_ops = constant_ops(graph, function, table);
    // A result that is much larger than its factors is not worth keeping.
    let is_kept = |&op: &Op| is_product(op) && count(graph.results(op)) <= 2 * count(graph.operands(op));
    let products = Vec::from_iter(constant_ops.iter().copied().filter(is_kept));
    if products.is_empty() {
        return Ok(());
    }

    let (mut part, mut copies) = (Graph::default(), Copies::default());
    let body = part.add_block([]);
    for op in constant_ops {
        part.copy_op(Some(graph), op, Place::End(body), &mut copies);
    }
    let results = Vec::from_iter(products.iter().map(|&op| copies[&graph.results(op)[0]]));
    let entry = build::function(&mut part, build::public("main"), body, &results);
    cwise_optimize::remove_dead_code(&mut part, table)?;

    let mut plain = options.clone();
    (plain.calling, plain.profile) = Default::default();
    let code = Native::compile(&part, entry, &plain)?;
    let [_, output_bytes] = tensor_bytes(&part, entry);
    let mut outputs = Vec::from_iter(output_bytes.into_iter().map(|bytes| vec![0; bytes]));
    code.run(&mut code.scratch()?, std::iter::empty(), outputs.iter_mut().map(|bytes| &mut bytes[..]))?;
    for (op, bytes) in products.into_iter().zip(outputs) {
        graph.replace_with(op, build::constant(dense(graph.ty(graph.results(op)[0]), &bytes)?));
    }
    Ok(cwise_optimize::fold(graph, table)?)
}

/// The ops directly in a function that follow from its constants alone, in order. Loops are left out, since they may not end.
fn constant_ops(graph: &Graph, function: Op, table: &Table) -> Vec<Op> {
    let mut known = HashSet::<Value>::new();
    let mut ops = vec![];
    for op in graph.ops(graph.body(function)) {
        let name = &**graph.name(op);
        let is_known = |x: &Value| known.contains(x);
        let is_plain = graph.regions(op).is_empty()
            || cwise_stablehlo::applied_op(graph, op).is_some() && name == "stablehlo.reduce";
        if is_plain
            && graph.operands(op).iter().all(is_known)
            && table.get(name).is_some_and(|row| row.has_trait("pure"))
        {
            known.extend(graph.results(op));
            ops.push(op);
        }
    }
    ops
}
