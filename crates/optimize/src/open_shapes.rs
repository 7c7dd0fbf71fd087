//! Carries shapes into and out of the loops and branches that a front end left open, while their ops are lowered in
//! order.

use cwise_ir::sizes::Cause;
use cwise_ir::table::Table;
use cwise_ir::{
    Attr, Block, Copies, Dense, Elem, Error, Graph, Layout, NewOp, Op, Place, Result, Value, ensure,
};
use cwise_rules::Folder;
use cwise_stablehlo::{MAY_MISFIT, OPEN_SHAPES, OPEN_SIZES, TRIAL, UNROLLED, build, chosen_branch};
use std::iter::successors;

/// The most copies of a loop's body, and the most ops that a graph may have had when one is added.
const MAX_ROUNDS: i64 = 4096;
const MAX_OPS: usize = 2_000_000;

/// Sees each op before its rules do. Tells whether an earlier op may have changed.
pub fn visit(graph: &mut Graph, table: &Table, op: Op, folder: Folder, oracle: Folder) -> Result<bool> {
    let is_open = |op: Op| graph.attrs(op).get(OPEN_SHAPES).is_some();
    let selector = |op: Op, ask: Folder| Some(ask(graph, *graph.operands(op).first()?)?.first_bits());
    match &**graph.name(op) {
        "stablehlo.case" if graph.attrs(op).get(OPEN_SIZES).is_some() => {
            crate::specialize::only_branch(graph, table, op)?
        }
        "stablehlo.while" if let Some(rounds) = graph.attrs(op).int(UNROLLED) => {
            let goes_on = selector(op, oracle).ok_or_else(|| {
                Error::new("this loop must be unrolled, but the number of its rounds is not a constant")
            });
            let outcome = goes_on.and_then(|bits| unroll_round(graph, op, rounds, bits != 0));
            outcome.map_err(|error| error.at(graph.location(op)))?
        }
        "stablehlo.case" if is_trial(graph, op) => {}
        "stablehlo.return" if let Some(trial) = graph.owner(op).filter(|&it| is_trial(graph, it)) => {
            end_trial(graph, trial, true)
        }
        "stablehlo.while" if is_open(op) => {
            for (i, first) in graph.operands(op).to_vec().into_iter().enumerate() {
                carried(graph, op, i)
                    .into_iter()
                    .for_each(|value| graph.set_type(value, graph.ty(first).clone()));
            }
        }
        "stablehlo.if" | "stablehlo.case" if is_open(op) => {
            if let Some(bits) = selector(op, folder) {
                take_branch(graph, op, bits);
            }
        }
        "stablehlo.return" => {
            let block = graph.block_of(op).expect("a live op");
            let is_ended =
                |&owner: &Op| is_open(owner) && graph.regions(owner).concat().last() == Some(&block);
            let Some(owner) = graph.parent(block).filter(is_ended) else { return Ok(false) };
            let is_loop = &**graph.name(owner) == "stablehlo.while";
            let slots: Vec<Vec<Value>> =
                (0..graph.results(owner).len()).map(|i| slot(graph, owner, i, is_loop)).collect();
            let shapes = slots.iter().map(|values| {
                values
                    .iter()
                    .map(|&value| graph.ty(value))
                    .try_fold(graph.ty(values[0]).clone(), |a, b| a.meet(b).ok_or((a, b)))
            });
            match shapes.collect::<Result<Vec<_>, _>>() {
                Ok(shapes) => {
                    let mut has_changed = false;
                    for (value, ty) in slots
                        .iter()
                        .zip(&shapes)
                        .flat_map(|(values, ty)| values.iter().map(move |value| (*value, ty)))
                    {
                        has_changed |= graph.producer(value) != Some(owner) && graph.ty(value) != ty;
                        graph.set_type(value, ty.clone());
                    }
                    graph.attrs_mut(owner).remove(OPEN_SHAPES);
                    return Ok(has_changed);
                }
                Err(_) if !is_loop && let Some(bits) = selector(owner, oracle) => {
                    take_branch(graph, owner, bits)
                }
                Err((a, b)) => {
                    // Asking for a value of its own tells the oracle that this loop is in the way. The counter may be known.
                    graph.arguments(block).iter().find(|&&carried| oracle(graph, carried).is_none());
                    if let Some(sizes) = graph.sizes.as_ref().filter(|_| is_loop) {
                        sizes.refuse_op(Cause::Misfit, graph, owner);
                    }
                    let message = match is_loop {
                        true => {
                            format!("a value of this loop changes from {a} to {b}, but must keep its shape")
                        }
                        false => format!("one branch gives {a} and another {b}"),
                    };
                    return Err(Error::new(message).at(graph.location(owner)));
                }
            }
        }
        _ => {}
    }
    Ok(false)
}

/// Where an op that cannot be lowered lies in a branch that may not fit the shapes, puts the other branch in place of both,
/// behind a check that gives the error. Tells whether it has.
pub fn rule_out_branch(graph: &mut Graph, op: Op, error: &Error) -> bool {
    // In a trial, the fault may lie with what is tried and not with the branch.
    if trial_around(graph, graph.block_of(op)).is_some() {
        return false;
    }
    let is_choice =
        |owner: &Op| [MAY_MISFIT, OPEN_SHAPES].iter().all(|key| graph.attrs(*owner).get(key).is_some());
    let choice = blocks_around(graph, graph.block_of(op))
        .find_map(|block| Some((graph.parent(block).filter(is_choice)?, block)));
    let Some((choice, block)) = choice else { return false };
    let (mut holds, location) = (graph.operands(choice)[0], graph.location(op).clone());
    let is_first = graph.regions(choice)[0][0] == block;
    if is_first {
        let not = NewOp::new("stablehlo.not", [holds], [graph.ty(holds).clone()]);
        holds = graph.add(Place::Before(choice), not.at(&location))[0];
    }
    let message = Attr::Str(error.message.as_str().into());
    graph.add(
        Place::Before(choice),
        NewOp::new("cwise.check", [holds], []).with("message", message).at(&location),
    );
    take_branch(graph, choice, u64::from(!is_first));
    true
}

/// A block, and then those that it lies in.
fn blocks_around(graph: &Graph, block: Option<Block>) -> impl Iterator<Item = Block> {
    successors(block, |&block| graph.block_of(graph.parent(block)?))
}

fn is_trial(graph: &Graph, op: Op) -> bool {
    graph.attrs(op).get(TRIAL).is_some()
}

/// The innermost trial that a block lies in.
pub fn trial_around(graph: &Graph, block: Option<Block>) -> Option<Op> {
    blocks_around(graph, block).filter_map(|block| graph.parent(block)).find(|&op| is_trial(graph, op))
}

/// Puts its outcome in the place of a trial.
pub fn end_trial(graph: &mut Graph, trial: Op, has_lowered: bool) {
    let mut outcome = vec![];
    for &value in graph.returned(graph.body(trial)) {
        let ty = graph.ty(value);
        let dims = ty.fixed_dims().filter(|_| has_lowered).unwrap_or_default();
        let zero = Dense::from_bits(ty.elem().unwrap_or(Elem::Bool), &[], [0]);
        outcome.push(zero.view(&Layout::dense(&[]).broadcast(dims, &[])));
    }
    outcome.pop();
    outcome.push(Dense::from_bits(Elem::Bool, &[], [has_lowered.into()]));
    let location = graph.location(trial).clone();
    let add = |dense| graph.add(Place::Before(trial), build::constant(dense).at(&location))[0];
    let results = Vec::from_iter(outcome.into_iter().map(add));
    graph.replace(trial, &results);
}

/// Moves a loop's first round out of it, or else ends it.
fn unroll_round(graph: &mut Graph, op: Op, rounds: i64, goes_on: bool) -> Result<()> {
    let (firsts, body) = (graph.operands(op).to_vec(), graph.regions(op)[1][0]);
    if !goes_on {
        graph.replace(op, &firsts);
        return Ok(());
    }
    ensure!(
        rounds < MAX_ROUNDS && graph.op_capacity() < MAX_OPS,
        "this loop must be unrolled, and is too long for that after {rounds} rounds"
    );
    let mut copies = Copies::from_iter(graph.arguments(body).iter().copied().zip(firsts));
    for inner in Vec::from_iter(graph.ops(body).filter(|&inner| !graph.is_last(inner))) {
        graph.copy_op(None, inner, Place::Before(op), &mut copies);
    }
    for (i, next) in graph.returned(body).to_vec().into_iter().enumerate() {
        graph.set_operand(op, i, copies.get(&next).copied().unwrap_or(next));
    }
    graph.attrs_mut(op).set(UNROLLED, Attr::int(rounds + 1));
    Ok(())
}

/// The arguments and the result that hold a loop's value.
fn carried(graph: &Graph, op: Op, i: usize) -> Vec<Value> {
    graph
        .regions(op)
        .iter()
        .flatten()
        .map(|&block| graph.arguments(block)[i])
        .chain([graph.results(op)[i]])
        .collect()
}

/// The values that must have the shape of one result.
fn slot(graph: &Graph, op: Op, i: usize, is_loop: bool) -> Vec<Value> {
    let lasts =
        graph.regions(op).iter().flatten().skip(is_loop.into()).filter_map(|&block| graph.terminator(block));
    let own = if is_loop {
        [vec![graph.operands(op)[i]], carried(graph, op, i)].concat()
    } else {
        vec![graph.results(op)[i]]
    };
    own.into_iter().chain(lasts.map(|last| graph.operands(last)[i])).collect()
}

fn take_branch(graph: &mut Graph, op: Op, selector: u64) {
    let branch = graph.regions(op)[chosen_branch(graph, op, selector)][0];
    let results = graph.move_body(branch, Place::Before(op));
    graph.replace(op, &results);
}
