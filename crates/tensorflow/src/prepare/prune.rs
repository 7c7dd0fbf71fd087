//! Removes the ops, and the values of loops and branches, that no result needs. Such ops need not be supported.

use super::is_tensorflow;
use crate::copy::{append, like, returned, types};
use cwise_ir::table::Table;
use cwise_ir::{Block, Def, Graph, Op, Place, Value};
use cwise_stablehlo::OPEN_SHAPES;
use rustc_hash::FxHashSet;

/// Whether each value that the op carries or gives lives by itself.
fn has_slots(graph: &Graph, op: Op) -> bool {
    graph.attrs(op).get(OPEN_SHAPES).is_some()
}

fn is_loop(graph: &Graph, op: Op) -> bool {
    &**graph.name(op) == "stablehlo.while"
}

/// The blocks whose returns give the op's results.
fn yielding(graph: &Graph, op: Op) -> impl Iterator<Item = Block> {
    graph.regions(op).iter().flatten().copied().skip(is_loop(graph, op).into())
}

fn has_effect(graph: &Graph, table: &Table, op: Op) -> bool {
    let is_variable =
        |&value: &Value| graph.producer(value).is_some_and(|op| &**graph.name(op) == "tf.VarHandleOp");
    match table.get(graph.name(op)) {
        Some(row) => !(is_tensorflow(&row.name) || row.has_trait("pure") || row.has_trait("terminator")),
        None if !is_tensorflow(graph.name(op)) => true,
        None => graph.results(op).is_empty() || graph.operands(op).iter().any(is_variable),
    }
}

#[derive(Default)]
struct Needed {
    ops: FxHashSet<Op>,
    slots: FxHashSet<(Op, u32)>,
    pending: Vec<Value>,
}

impl Needed {
    fn op(&mut self, graph: &Graph, op: Op) {
        if !self.ops.insert(op) {
            return;
        }
        let blocks = graph.regions(op).concat();
        match (has_slots(graph, op), is_loop(graph, op)) {
            (true, true) => self.pending.extend(returned(graph, blocks[0])),
            (true, false) => self.pending.extend(graph.operands(op)),
            (false, _) => self
                .pending
                .extend(blocks.iter().flat_map(|&block| returned(graph, block)).chain(graph.operands(op))),
        }
        if let Some(parent) = graph.block_of(op).and_then(|block| graph.parent(block)) {
            self.op(graph, parent);
        }
    }

    fn value(&mut self, graph: &Graph, value: Value) {
        let (op, slot) = match graph.def(value) {
            Def::Result(op, slot) => (op, slot),
            Def::Argument(block, slot) => (graph.parent(block).expect("in a function"), slot),
        };
        self.op(graph, op);
        if has_slots(graph, op) && self.slots.insert((op, slot)) {
            self.pending.extend(yielding(graph, op).map(|block| returned(graph, block)[slot as usize]));
            self.pending.extend(graph.operands(op).get(slot as usize).filter(|_| is_loop(graph, op)));
        }
    }
}

pub fn prune(graph: &mut Graph, table: &Table, body: Block) {
    let (ops, mut needed) = (graph.walk(body), Needed::default());
    for op in ops.iter().copied().filter(|&op| has_effect(graph, table, op)).chain(graph.parent(body)) {
        needed.op(graph, op);
    }
    while let Some(value) = needed.pending.pop() {
        needed.value(graph, value);
    }
    for op in ops.into_iter().rev() {
        let is_last = graph.block_of(op).and_then(|block| graph.terminator(block)) == Some(op);
        if !is_last && !needed.ops.contains(&op) {
            graph.erase(op);
        } else if has_slots(graph, op) {
            narrow(graph, op, |slot| needed.slots.contains(&(op, slot)));
        }
    }
}

fn narrow(graph: &mut Graph, op: Op, is_kept: impl Fn(u32) -> bool) {
    let kept = |values: &[Value]| {
        Vec::from_iter((0..).zip(values).filter(|&(slot, _)| is_kept(slot)).map(|(_, &value)| value))
    };
    let (operands, results) = (
        if is_loop(graph, op) { kept(graph.operands(op)) } else { graph.operands(op).to_vec() },
        kept(graph.results(op)),
    );
    let mut new = like(graph, op, operands);
    new.results = types(graph, &results);
    for old in graph.regions(op).concat() {
        let (arguments, mut ops) = (kept(graph.arguments(old)), graph.ops(old).collect::<Vec<_>>());
        let (block, last) = (graph.add_block(types(graph, &arguments)), ops.pop().expect("a return"));
        arguments
            .into_iter()
            .enumerate()
            .for_each(|(i, argument)| graph.replace_uses(argument, graph.arguments(block)[i]));
        ops.into_iter().for_each(|inner| graph.move_op(inner, Place::End(block)));
        let values = if yielding(graph, op).any(|other| other == old) {
            kept(graph.operands(last))
        } else {
            graph.operands(last).to_vec()
        };
        append(graph, block, like(graph, last, values));
        new.regions.push(vec![block]);
    }
    let narrower = graph.insert(Place::Before(op), new);
    results
        .into_iter()
        .enumerate()
        .for_each(|(i, result)| graph.replace_uses(result, graph.results(narrower)[i]));
    graph.erase(op);
}
