//! A module may describe one of several devices, as `pmap` once did. It then takes and gives the arrays of all of them,
//! stacked along a new first dimension.

use super::{MANUAL, is_collective};
use crate::build::Builder;
use crate::entry;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Graph, NewOp, Place, Result, ensure};
use cwise_stablehlo::sharding::MAX_DEVICES;

fn grid(graph: &Graph) -> [i64; 2] {
    ["mhlo.num_replicas", "mhlo.num_partitions"].map(|name| graph.attrs.int(name).unwrap_or(1).max(1))
}

/// How many devices' arrays are stacked, if the module is of this kind.
pub fn stacked_devices(graph: &Graph, table: &Table) -> Option<usize> {
    let [replicas, partitions] = grid(graph);
    let count = Some(replicas.saturating_mul(partitions) as usize).filter(|&count| count > 1)?;
    let ops = graph.walk(graph.top());
    let is_whole = |&op: &_| matches!(&**graph.name(op), MANUAL | "cwise.own" | "cwise.exchange");
    (!ops.iter().any(is_whole) && ops.iter().any(|&op| is_collective(graph, table, op))).then_some(count)
}

pub fn stack_devices(graph: &mut Graph, table: &Table) -> Result<()> {
    let Some(count) = stacked_devices(graph, table) else { return Ok(()) };
    ensure!(count as i64 <= MAX_DEVICES, "a program must have from 1 to {MAX_DEVICES} devices");
    let function = entry(graph, None)?;
    let (body, [replicas, partitions]) = (graph.body(function), grid(graph));
    let (first, last) = graph.ops(body).next().zip(graph.terminator(body)).expect("a verified function");
    let mut builder = Builder::before(graph, table, first);
    for argument in builder.graph.arguments(body).to_vec() {
        let uses = builder.graph.uses(argument).to_vec();
        let stacked = builder.shaped(argument, &[&[count as i64], &builder.dims(argument)?[..]].concat());
        cwise_ir::check_type(&stacked)?;
        builder.graph.set_type(argument, stacked);
        let rows = (0..count).map(|device| builder.row(argument, device)).collect::<Result<Vec<_>>>()?;
        let own = builder.own(&rows)?;
        uses.into_iter().for_each(|(op, i)| builder.graph.set_operand(op, i as usize, own));
    }
    builder.place = Place::Before(last);
    for (i, x) in builder.graph.returned(body).to_vec().into_iter().enumerate() {
        let row = builder.reshape(x, &[&[1], &builder.dims(x)?[..]].concat())?;
        let each = NewOp::new("cwise.each", [row], builder.graph.types(&vec![row; count]));
        let rows = builder.add(each.with("count", Attr::int(count as i64)));
        let stacked = builder.join(&rows, 0)?;
        builder.graph.set_operand(last, i, stacked);
    }
    graph.restate(function);
    let attrs = graph.attrs_mut(function);

    attrs.set("cwise.replicas", Attr::int(replicas));
    attrs.set("cwise.partitions", Attr::int(partitions));
    Ok(())
}
