//! Carries shapes into and out of the loops and branches that a front end left open, while their ops are lowered in
//! order.

use cwise_ir::sizes::Cause;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Error, Graph, NewOp, Op, Place, Result, Value};
use cwise_rules::Folder;
use cwise_stablehlo::{MAY_MISFIT, OPEN_SHAPES, OPEN_SIZES, chosen_branch};

/// Sees each op before its rules do. Tells whether an earlier op may have changed.
pub fn visit(graph: &mut Graph, table: &Table, op: Op, folder: Folder, oracle: Folder) -> Result<bool> {
    let is_open = |op: Op| graph.attrs(op).get(OPEN_SHAPES).is_some();
    let selector = |op: Op, ask: Folder| Some(ask(graph, *graph.operands(op).first()?)?.first_bits());
    match &**graph.name(op) {
        "stablehlo.case" if graph.attrs(op).get(OPEN_SIZES).is_some() => {
            crate::specialize::only_branch(graph, table, op)?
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
                    // Asking for a value of its own tells the oracle that this loop is in the way.
                    if let Some(&carried) = graph.arguments(block).first() {
                        oracle(graph, carried);
                    }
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
    let mut blocks = std::iter::successors(graph.block_of(op), |&block| graph.block_of(graph.parent(block)?));
    let is_choice =
        |owner: &Op| [MAY_MISFIT, OPEN_SHAPES].iter().all(|key| graph.attrs(*owner).get(key).is_some());
    let choice = blocks.find_map(|block| Some((graph.parent(block).filter(is_choice)?, block)));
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
