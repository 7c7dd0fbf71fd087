//! Lets a caller undo the updates of a tensor that it has given up, by returning the rows that they overwrite.

use super::{LARGE, count, is};
use crate::build::{Builder, ints};
use cwise_ir::table::Table;
use cwise_ir::{Attrs, Elem, Graph, Op, Result, Value};

/// An update that changes more than this share of a tensor saves little by being in place.
const LEAST_TENSORS_PER_UPDATE: i64 = 4;

/// One update. It has two more results: what it overwrote, and an `i64` start for each dimension, which is yet to be clamped.
pub struct Saved {
    pub argument: usize,
    pub whole: Vec<i64>,
    pub part: Vec<i64>,
}

/// For each pair of an argument and a result that only small updates lead to from it. Gives the latest update first.
pub fn save_overwritten(
    graph: &mut Graph,
    table: &Table,
    function: Op,
    pairs: &[(usize, usize)],
) -> Result<Vec<Saved>> {
    let body = graph.body(function);
    let mut results = graph.returned(body).to_vec();
    let mut all = vec![];
    for &(argument, result) in pairs {
        for update in
            updates_between(graph, graph.arguments(body)[argument], results[result]).unwrap_or_default()
        {
            let operands = graph.operands(update).to_vec();
            let mut builder = Builder::before(graph, table, update);
            let (whole, part) = (builder.dims(operands[0])?, builder.dims(operands[1])?);
            let attrs = Attrs::default().with("slice_sizes", ints(part.iter().copied()));
            results.push(builder.op(
                "stablehlo.dynamic_slice",
                &[&operands[..1], &operands[2..]].concat(),
                attrs,
                None,
            )?);
            let mut starts = vec![];
            for &start in &operands[2..] {
                let wide = builder.convert(start, Elem::I64)?;
                starts.push(builder.reshape(wide, &[1])?);
            }
            results.push(builder.join(&starts, 0)?);
            all.push(Saved { argument, whole, part });
        }
    }
    if !all.is_empty() {
        graph.attrs_mut(function).remove("res_attrs");
        graph.set_returned(function, &results);
        graph.restate(function);
    }
    Ok(all)
}

fn updates_between(graph: &Graph, argument: Value, mut value: Value) -> Option<Vec<Op>> {
    let mut updates = vec![];
    let mut changed = 0;
    while value != argument {
        let op = graph.producer(value)?;
        let operands = graph.operands(op);
        if is(graph, op, "dynamic_update_slice") && graph.ty(*operands.get(2)?).elem() != Some(Elem::UInt(64))
        {
            updates.push(op);
            changed += count(graph, operands[1]);
        } else if !is(graph, op, "reshape") && &**graph.name(op) != "quant.scast" {
            return None;
        }
        value = operands[0];
    }
    (count(graph, argument) >= LARGE.max(LEAST_TENSORS_PER_UPDATE * changed)).then_some(updates)
}
