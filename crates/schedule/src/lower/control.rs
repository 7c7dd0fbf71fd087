//! Loops and branches.

use super::{Lowerer, Site};
use crate::flow::{Case, Id, Kind, While};
use cwise_ir::Elem;

pub fn while_loop(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let (graph, body_block) = (op.graph, op.block(1));
    let nexts = graph.operands(graph.terminator(body_block)?);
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
    let arm = |region| {
        let scope = l.new_scope();
        l.region(scope, |l| l.block(op.block(region), &[]))
    };
    let arms: Vec<_> = (0..op.graph.regions(op.op).len()).map(arm).collect();
    let types = l.flow.types(&arms[0].yields);
    Some(l.flow.add_with_results(&types, |results| Kind::Case(Box::new(Case { index, arms, results }))))
}
