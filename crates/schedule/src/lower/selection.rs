//! A branch whose arms are so short that running them all is quicker than guessing which.

use super::Lowerer;
use crate::cost::forms::INSTRUCTIONS_PER_WRONG_GUESS;
use crate::element::ElementOp;
use crate::flow::Id;
use cwise_ir::{Block, Elem, Graph, Op, Value};

/// To clamp an index and reach its element.
const INSTRUCTIONS_PER_ACCESS: i64 = 2;

fn is_scalar(lowerer: &Lowerer, value: Value) -> bool {
    lowerer.tensor(value).is_some_and(|(_, count)| count == 1)
}

/// Whether an op sets elements of one tensor, whatever they held.
fn overwrites(graph: &Graph, op: Op) -> bool {
    match (&**graph.name(op), &graph.regions(op).concat()[..]) {
        ("stablehlo.scatter", &[body]) => graph.returned(body) == &graph.arguments(body)[1..],
        (name, _) => name == "stablehlo.dynamic_update_slice",
    }
}

/// What the arms give for a large result, if they all hand on one tensor, apart from one that first sets an element of it.
/// That arm's result then serves for all, since it writes the old element back unless it is chosen.
fn updated(graph: &Graph, arms: &[Block], number: usize) -> Option<Value> {
    let given = Vec::from_iter(arms.iter().map(|&arm| graph.returned(arm)[number]));
    given.iter().zip(arms).find_map(|(&value, &arm)| {
        let op =
            graph.producer(value).filter(|&op| graph.block_of(op) == Some(arm) && overwrites(graph, op))?;
        given.iter().all(|&other| other == value || other == graph.operands(op)[0]).then_some(value)
    })
}

/// Whether the arms only do a little arithmetic on scalars, and read or set single elements.
pub fn is_cheaper_than_a_wrong_guess(lowerer: &Lowerer, arms: &[Block]) -> bool {
    let graph = lowerer.graph;
    let are_scalars = |values: &[Value]| values.iter().all(|&value| is_scalar(lowerer, value));
    let instructions = |op: Op| {
        let (operands, results) = (graph.operands(op), graph.results(op));
        match graph.name(op).strip_prefix("stablehlo.")? {
            "return" => Some(operands.len() as i64),
            "dynamic_slice" => are_scalars(results).then_some(INSTRUCTIONS_PER_ACCESS),
            _ if overwrites(graph, op) => are_scalars(&operands[1..]).then_some(2 * INSTRUCTIONS_PER_ACCESS),
            _ if !are_scalars(operands) || !are_scalars(results) => None,
            "constant" | "reshape" | "broadcast_in_dim" => Some(0),
            "compare" => Some(1),
            name => ElementOp::named(name).map(ElementOp::instructions),
        }
    };
    let total: Option<i64> = arms.iter().flat_map(|&arm| graph.ops(arm)).map(instructions).sum();
    let can_choose = |(number, &value): (usize, &Value)| {
        is_scalar(lowerer, value) || updated(graph, arms, number).is_some()
    };
    total.is_some_and(|total| total <= INSTRUCTIONS_PER_WRONG_GUESS)
        && graph.returned(arms[0]).iter().enumerate().all(can_choose)
}

/// Runs all arms, and picks among their results. The last is for any index that names no other.
pub fn select_among(lowerer: &mut Lowerer, index: Id, arms: &[Block]) -> Vec<Id> {
    let last = arms.len() - 1;
    let is_last = if last == 1 {
        lowerer.flow.map_with(ElementOp::NotEqual, index, 0)
    } else {
        let unsigned = lowerer.flow.convert(index, Elem::UInt(32));
        lowerer.flow.map_with(ElementOp::GreaterOrEqual, unsigned, last as i64)
    };
    let mut results = run_arm(lowerer, arms[last], is_last);
    for (number, &arm) in (0..).zip(&arms[..last]) {
        let is_chosen = lowerer.flow.map_with(ElementOp::Equal, index, number);
        for (slot, own) in run_arm(lowerer, arm, is_chosen).into_iter().enumerate() {
            if lowerer.flow[own].count == 1 {
                results[slot] = lowerer.flow.map(ElementOp::Select, &[is_chosen, own, results[slot]]);
            } else if updated(lowerer.graph, arms, slot) == Some(lowerer.graph.returned(arm)[slot]) {
                results[slot] = own;
            }
        }
    }
    results
}

fn run_arm(lowerer: &mut Lowerer, arm: Block, is_chosen: Id) -> Vec<Id> {
    lowerer.is_chosen = Some(is_chosen);
    let results = lowerer.block(arm, &[]);
    lowerer.is_chosen = None;
    results
}
