//! Loops and branches.

use super::counters::bound_counters;
use super::{Lowerer, Site, selection};
use crate::element::ElementOp;
use crate::flow::{Case, Id, Kind, Scope, While};
use cwise_ir::{Block, Def, Elem, Graph, Value};

pub fn while_loop(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let graph = op.graph;
    let body_block = op.block(1);
    let nexts = graph.returned(body_block);
    // A value that the body hands on unchanged is read from outside the loop.
    let changes =
        |&i: &usize| nexts[i] != graph.arguments(body_block)[i] && lowerer.flow[op.ids[i]].count > 0;
    let changing: Vec<usize> = (0..nexts.len()).filter(changes).collect();
    let pick = |ids: &[Id]| -> Vec<Id> { changing.iter().map(|&i| ids[i]).collect() };

    let scope = lowerer.new_scope(Scope::Loop);
    let mut state = op.ids.clone();
    let condition = lowerer.region(scope, |lowerer| {
        for &i in &changing {
            state[i] = lowerer.flow.held_like(state[i]);
        }
        lowerer.block(op.block(0), &state)
    });
    let most_rounds = bound_counters(lowerer, op, &state, condition.yields[0]);
    let body = lowerer.region(scope, |lowerer| pick(&lowerer.block(body_block, &state)));
    let inits = pick(&op.ids);
    let carried = pick(&state);
    let types = lowerer.flow.types(&inits);
    let results = lowerer.flow.add_with_results(&types, |results| {
        Kind::While(Box::new(While { inits, carried, condition, body, results, most_rounds }))
    });
    for (&i, result) in changing.iter().zip(results) {
        state[i] = result;
    }
    Some(state)
}

/// `case`, and `if`, whose first arm is for `true`.
pub fn case(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let mut index = op.ids[0];
    if lowerer.flow[index].elem == Elem::Bool {
        let fails = lowerer.flow.map(ElementOp::Not, &[index]);
        index = lowerer.flow.convert(fails, Elem::I32);
    }
    let blocks: Vec<Block> = (0..op.graph.regions(op.op).len()).map(|region| op.block(region)).collect();
    if lowerer.target.is_some() && selection::is_cheaper_than_a_wrong_guess(lowerer, &blocks) {
        return Some(selection::select_among(lowerer, index, &blocks));
    }
    // An arm updates a large outer tensor in place, if its result starts as that.
    let largest_register = lowerer.target.map_or(1, |target| target.lanes.into());
    let mut updated: Vec<Value> = vec![];
    let mut init_results = vec![];
    for number in 0..op.graph.results(op.op).len() {
        if let Some(value) = blocks.iter().find_map(|&block| updated_outer(op.graph, block, number))
            && lowerer.tensor(value).is_some_and(|(_, count)| count > largest_register)
            && !updated.contains(&value)
        {
            updated.push(value);
            init_results.push(number);
        }
    }
    let inits = lowerer.ids(&updated);
    let mut params = vec![];
    let mut arms = vec![];
    for &block in &blocks {
        let scope = lowerer.new_scope(Scope::Arm);
        arms.push(lowerer.region(scope, |lowerer| {
            let own = Vec::from_iter(inits.iter().map(|&init| lowerer.flow.held_like(init)));
            lowerer.bind(&updated, &own);
            params.push(own);
            lowerer.block(block, &[])
        }));
    }
    lowerer.bind(&updated, &inits);
    let types = lowerer.flow.types(&arms[0].yields);
    Some(lowerer.flow.add_with_results(&types, |results| {
        Kind::Case(Box::new(Case { index, arms, inits, init_results, params, results }))
    }))
}

/// The value from outside a block that its result `number` is, but for updates to some elements.
fn updated_outer(graph: &Graph, block: Block, number: usize) -> Option<Value> {
    let result = graph.returned(block)[number];
    let mut value = result;
    while let Def::Result(op, number) = graph.def(value)
        && graph.block_of(op) == Some(block)
    {
        let number = number as usize;
        value = match graph.name(op).strip_prefix("stablehlo.")? {
            "dynamic_update_slice" | "scatter" | "while" | "reshape" => graph.operands(op)[number],
            "case" | "if" => graph.regions(op).iter().find_map(|arm| updated_outer(graph, arm[0], number))?,
            _ => return None,
        };
    }
    Some(value).filter(|&value| graph.ty(value) == graph.ty(result))
}
