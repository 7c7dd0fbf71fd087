//! Loops and branches.

use super::{Lowerer, Site};
use crate::flow::{Case, Id, Kind, While};
use cwise_ir::{Block, Elem, Graph, Value};

pub fn while_loop(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let (graph, body_block) = (op.graph, op.block(1));
    let nexts = graph.returned(body_block);
    // A value that the body hands on unchanged is read from outside the loop.
    let changes = |&i: &usize| nexts[i] != graph.arguments(body_block)[i] && l.flow[op.ids[i]].count > 0;
    let changing: Vec<usize> = (0..nexts.len()).filter(changes).collect();
    let pick = |ids: &[Id]| -> Vec<Id> { changing.iter().map(|&i| ids[i]).collect() };

    let (scope, mut state) = (l.new_scope(), op.ids.clone());
    let condition = l.region(scope, |l| {
        changing
            .iter()
            .for_each(|&i| state[i] = l.flow.add(Kind::Held, l.flow[state[i]].elem, l.flow[state[i]].count));
        l.block(op.block(0), &state)
    });
    let body = l.region(scope, |l| pick(&l.block(body_block, &state)));
    let (inits, carried) = (pick(&op.ids), pick(&state));
    let types = l.flow.types(&inits);
    let results = l.flow.add_with_results(&types, |results| {
        Kind::While(Box::new(While { inits, carried, condition, body, results }))
    });
    changing.iter().zip(results).for_each(|(&i, result)| state[i] = result);
    Some(state)
}

/// `case`, and `if`, whose first arm is for `true`.
pub fn case(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let mut index = op.ids[0];
    if l.flow[index].elem == Elem::Bool {
        let fails = l.flow.map("not", &[index]);
        index = l.flow.convert(fails, Elem::I32);
    }
    let blocks: Vec<Block> = (0..op.graph.regions(op.op).len()).map(|region| op.block(region)).collect();
    let mut updated: Vec<(usize, Value)> = vec![];
    for number in 0..op.graph.results(op.op).len() {
        let is_large = |&value: &Value| {
            l.tensor(value).is_some_and(|(_, count)| count > l.target.map_or(1, |target| target.lanes.into()))
        };
        let found = blocks.iter().find_map(|&block| updated_outer(op.graph, block, number)).filter(is_large);
        updated.extend(
            found.filter(|&value| updated.iter().all(|taken| taken.1 != value)).map(|value| (number, value)),
        );
    }
    let inits: Vec<(usize, Id)> =
        updated.iter().map(|&(number, value)| (number, l.ids(&[value])[0])).collect();
    let mut params = vec![];
    let arm = |&block: &Block| {
        let scope = l.new_scope();
        l.region(scope, |l| {
            let own: Vec<Id> = inits
                .iter()
                .map(|&(_, init)| l.flow.add(Kind::Held, l.flow[init].elem, l.flow[init].count))
                .collect();
            updated.iter().zip(&own).for_each(|((_, value), &param)| l.nodes[value.index()] = Some(param));
            params.push(own);
            l.block(block, &[])
        })
    };
    let arms: Vec<_> = blocks.iter().map(arm).collect();
    updated.iter().zip(&inits).for_each(|((_, value), &(_, init))| l.nodes[value.index()] = Some(init));
    let types = l.flow.types(&arms[0].yields);
    Some(l.flow.add_with_results(&types, |results| {
        Kind::Case(Box::new(Case { index, arms, inits, params, results }))
    }))
}

/// The value from outside a block that its result `number` is, but for updates to some elements.
fn updated_outer(graph: &Graph, block: Block, number: usize) -> Option<Value> {
    let result = graph.returned(block)[number];
    let mut value = result;
    while let Some(op) = graph.producer(value).filter(|&op| graph.block_of(op) == Some(block)) {
        let is_update = matches!(&**graph.name(op), "stablehlo.dynamic_update_slice" | "stablehlo.scatter");
        value = *graph.operands(op).first().filter(|_| is_update && graph.results(op).len() == 1)?;
    }
    Some(value).filter(|&value| graph.ty(value) == graph.ty(result))
}
