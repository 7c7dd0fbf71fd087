//! Takes host calls out of loops' conditions, for the passes that evaluate a condition more than once a round.

use cwise_ir::{Block, Elem, Graph, NewOp, Op, Place, Type, Value};

pub(crate) fn is_host_call(graph: &Graph, op: Op) -> bool {
    &**graph.name(op) == "cwise.host_call"
}

/// Such a loop carries its verdict instead, which is computed before the loop and at the end of each round.
pub(crate) fn carry_verdicts(graph: &mut Graph) {
    // Inner loops go first, since a condition is copied with all that it holds.
    for op in graph.walk(graph.top()).into_iter().rev() {
        if &**graph.name(op) == "stablehlo.while"
            && graph.walk(graph.body(op)).into_iter().any(|inner| is_host_call(graph, inner))
        {
            carry_verdict(graph, op);
        }
    }
}

fn carry_verdict(graph: &mut Graph, op: Op) {
    let [condition, body] = [0, 1].map(|region| graph.regions(op)[region][0]);
    let [test, last] = [condition, body].map(|block| graph.terminator(block).expect("a verified loop"));
    let [initial, next] = [op, last].map(|op| with_verdict(graph, condition, op));
    let truth = Type::tensor([], Elem::Bool);
    graph.add_argument(body, truth.clone());
    graph.replace_with(last, graph.like(last, next));

    let verdict = graph.add_argument(condition, truth.clone());
    graph.set_operand(test, 0, verdict);
    for inner in Vec::from_iter(graph.ops(condition)).into_iter().rev().skip(1) {
        graph.erase(inner);
    }
    let mut new = graph.like(op, initial);
    new.results.push(truth);
    let regions = graph.take_regions(op);
    graph.replace_with(op, NewOp { regions, ..new });
}

/// An op's operands, and then the verdict on them of a copy of the condition that stands before the op.
fn with_verdict(graph: &mut Graph, condition: Block, op: Op) -> Vec<Value> {
    let copy = graph.copy_block(None, condition, &mut Default::default());
    let mut values = graph.operands(op).to_vec();
    for (argument, &value) in graph.arguments(copy).to_vec().into_iter().zip(&values) {
        graph.replace_uses(argument, value);
    }
    values.extend(graph.move_body(copy, Place::Before(op)));
    graph.erase(graph.terminator(copy).expect("a verified loop"));
    values
}
