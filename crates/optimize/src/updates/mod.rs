//! Makes an update of a large tensor cost only its slice.
//!
//! The scheduler updates a tensor in place if nothing reads it later. These passes bring that about where a program
//! only seems to need the old tensor, or a whole new one.

mod guarded;
mod reads;
mod saved;
mod sparse;

pub use saved::{Saved, save_overwritten};
pub use sparse::add_sparsely;

use cwise_ir::table::Table;
use cwise_ir::{Graph, Op, Result, Value};

/// A tensor of fewer elements is copied as quickly as it is updated.
const LARGE: i64 = 256;

/// The rewrites that change no value.
pub fn free_bases(graph: &mut Graph, table: &Table) -> Result<()> {
    let ops = graph.walk(graph.top());
    if !ops.iter().any(|&op| base_of(graph, op).is_some()) {
        return Ok(());
    }
    for op in ops {
        guarded::branch_around_updates(graph, table, op)?;
    }
    reads::read_before_updates(graph, table);
    Ok(())
}

fn is(graph: &Graph, op: Op, name: &str) -> bool {
    graph.name(op).strip_prefix("stablehlo.") == Some(name)
}

fn count(graph: &Graph, value: Value) -> i64 {
    graph
        .ty(value)
        .fixed_dims()
        .map_or(0, |dims| dims.iter().fold(1, |all: i64, &size| all.saturating_mul(size)))
}

/// The large tensor that an op changes some elements of.
fn base_of(graph: &Graph, op: Op) -> Option<Value> {
    let is_update = is(graph, op, "dynamic_update_slice") || is(graph, op, "scatter");
    let base = *graph.operands(op).first().filter(|_| is_update && graph.results(op).len() == 1)?;
    (count(graph, base) >= LARGE).then_some(base)
}
