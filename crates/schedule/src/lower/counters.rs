//! The values that a loop's counters can have in its body.

use super::{Lowerer, Site};
use crate::element::ElementOp;
use crate::flow::{Id, Kind};
use cwise_ir::Elem;
use cwise_stablehlo::attrs;

/// A carried integer that starts at a constant, and grows by a constant in each round.
struct Counter {
    id: Id,
    first: i128,
    step: i128,
}

/// If a loop goes on while a counter is less than a bound, tells the flow the ranges of all its counters. Gives the most
/// rounds that it can have.
pub fn bound_counters(lowerer: &mut Lowerer, op: &Site, state: &[Id], goes_on: Id) -> Option<i64> {
    // A loop that follows a check also asks whether that failed.
    if let Kind::Map(ElementOp::And, both) = &lowerer.flow[goes_on].kind {
        return both.clone().into_iter().find_map(|part| bound_counters(lowerer, op, state, part));
    }
    let Kind::Map(ElementOp::Less, compared) = &lowerer.flow[goes_on].kind else { return None };
    let counters = Vec::from_iter((0..state.len()).filter_map(|number| counter(lowerer, op, state, number)));
    let leader = counters.iter().find(|counter| counter.id == compared[0])?;
    let bound = lowerer.flow.range(compared[1])?.high as i128;
    let last_round = (bound - 1 - leader.first).max(0) / leader.step;
    // The leader's last step must not wrap either, or the loop would go on.
    let stays_within = |counter: &Counter| {
        counter.first + (last_round + 1) * counter.step <= lowerer.flow[counter.id].elem.integer_range().1
    };
    stays_within(leader).then_some(())?;
    let bounded = Vec::from_iter(counters.iter().filter(|counter| stays_within(counter)));
    for counter in bounded {
        lowerer.flow.assume(
            counter.id,
            counter.first as i64,
            (counter.first + last_round * counter.step) as i64,
        );
    }
    (last_round + 1).try_into().ok()
}

fn counter(lowerer: &Lowerer, op: &Site, state: &[Id], number: usize) -> Option<Counter> {
    let graph = op.graph;
    let body = op.block(1);
    let id = state[number];
    let sum =
        graph.producer(graph.returned(body)[number]).filter(|&sum| &**graph.name(sum) == "stablehlo.add")?;
    let &[own, step] = graph.operands(sum) else { return None };
    let is_scalar = lowerer.flow[id].count == 1 && matches!(lowerer.flow[id].elem, Elem::I32 | Elem::I64);
    if !is_scalar || own != graph.arguments(body)[number] {
        return None;
    }
    let step = graph.producer(step).filter(|&op| &**graph.name(op) == "stablehlo.constant")?;
    let step = attrs::Constant(graph.attrs(step)).value()?.integers()[0];
    let first = lowerer.flow[op.ids[number]].constant()?.integers()[0];
    (step > 0).then_some(Counter { id, first: first.into(), step: step.into() })
}
