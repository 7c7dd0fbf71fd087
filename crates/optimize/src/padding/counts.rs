//! The ops that give an open size its value from what the model has counted.

use crate::evaluate::ITEMS;
use cwise_ir::sizes::{Sizes, Symbol};
use cwise_ir::{Error, Graph, Op, Result};
use std::collections::BTreeMap;

pub const COUNT: &str = "cwise.count";

pub fn symbol(graph: &Graph, sizes: &Sizes, op: Op) -> Symbol {
    sizes.attr(graph.attrs(op), ITEMS)[0].formula().as_symbol().expect("a count")
}

/// Each must run once in a call. Those that were tied must count the same, which shows once equal ops are merged.
pub fn check(graph: &Graph, sizes: &Sizes, function: Op) -> Result<()> {
    let mut counted = BTreeMap::new();
    for op in graph.walk(graph.body(function)).into_iter().filter(|&op| &**graph.name(op) == COUNT) {
        let refusal = |message| Err(Error::new(message).at(graph.location(op)));
        if graph.owner(op) != Some(function) {
            return refusal("a size is counted inside a loop or a branch");
        }
        let count = graph.operands(op)[0];
        if *counted.entry(symbol(graph, sizes, op)).or_insert(count) != count {
            return refusal("the size that is counted here meets another count, from which it may differ");
        }
    }
    Ok(())
}
