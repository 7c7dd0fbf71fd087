//! Inlines the calls that say nothing but what to compute. Composites, recursive calls and calls that other tools
//! look for stay.

use super::functions::Functions;
use crate::annotations::is_annotation;
use crate::inline::{Call, MAX_GROWTH};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Block, Graph, MAX_NESTING, Name, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A function with one of these attributes stays a function.
const KEEPS_FUNCTION: &[&str] = &[
    "no_inline",
    "noinline",
    "tf._noinline",
    "tf._implements",
    "tf.api_implements",
    "tf._XlaMustCompile",
    "tf_quant.composite_function",
];
/// The annotations that a call may lose.
const OF_CALLS: &[&str] =
    &["device", "_collective_manager_ids", "_read_only_resource_inputs", "_output_shapes"];

pub fn inline(graph: &mut Graph, table: &Table, functions: &mut Functions) {
    let limit = graph.op_capacity() + MAX_GROWTH;
    // Callees go first. For each that is done, how many ops it has and how deeply they nest.
    let (mut done, mut entered) = (FxHashMap::<Op, (usize, usize)>::default(), FxHashSet::default());
    let mut pending: Vec<(Op, bool)> = graph.ops(graph.top()).map(|function| (function, false)).collect();
    while let Some((function, are_callees_done)) = pending.pop() {
        if !are_callees_done && !entered.insert(function) {
            continue;
        }

        let calls: Vec<_> = graph
            .nested(function)
            .filter_map(|op| Some((op, callee(graph, table, functions, op)?)))
            .collect();
        if !are_callees_done {
            pending.push((function, true));
            pending.extend(calls.into_iter().map(|(_, (_, callee, _))| (callee, false)));
            continue;
        }
        for (call, (name, callee, body)) in calls {
            let Some(&(size, depth)) = done.get(&callee) else { continue };
            if graph.op_capacity() + size <= limit
                && depth + depth_of(graph, call) < MAX_NESTING
                && fits(graph, call, body)
            {
                copy_in(graph, call, name, body);
                functions.released.insert(callee);
            }
        }
        let ops = Vec::from_iter(graph.nested(function));
        done.insert(function, (ops.len(), ops.iter().map(|&op| depth_of(graph, op)).max().unwrap_or(0)));
    }
}

fn depth_of(graph: &Graph, op: Op) -> usize {
    std::iter::successors(graph.owner(op), |&op| graph.owner(op)).count()
}

fn callee(graph: &Graph, table: &Table, functions: &Functions, op: Op) -> Option<(Name, Op, Block)> {
    let name = table
        .get(graph.name(op))?
        .callee(graph.attrs(op))
        .filter(|_| graph.attrs(op).get("decomposition").is_none())?;
    let (function, body) = functions.body(graph, name)?;
    let is_set = |attr: &Attr| *attr != Attr::Bool(false);
    let is_kept = KEEPS_FUNCTION
        .iter()
        .any(|name| [function, op].iter().any(|&op| graph.attrs(op).get(name).is_some_and(is_set)))
        || graph
            .attrs(op)
            .iter()
            .any(|(name, attr)| is_annotation(name) && !OF_CALLS.contains(&&**name) && is_set(attr))
        || graph.name(op).starts_with("sdy.")
        || graph.name(graph.owner(op)?).starts_with("tf_executor.");
    (!is_kept).then(|| (name.into(), function, body))
}

/// Whether the body's values can stand for the call's without a cast. What a block returns must keep its very type.
fn fits(graph: &Graph, call: Op, body: Block) -> bool {
    let refines = |new: Value, old: Value| graph.ty(new).meet(graph.ty(old)).as_ref() == Some(graph.ty(new));
    let is_returned = |value: Value| {
        graph
            .uses(value)
            .iter()
            .any(|&(user, _)| graph.block_of(user).and_then(|block| graph.terminator(block)) == Some(user))
    };
    let (arguments, operands, results) = (graph.arguments(body), graph.operands(call), graph.returned(body));
    let given =
        |value: Value| arguments.iter().position(|&other| other == value).map_or(value, |at| operands[at]);
    let stands_for = |(&new, &old): (&Value, &Value)| {
        graph.ty(given(new)) == graph.ty(old) || refines(given(new), old) && !is_returned(old)
    };
    (arguments.len(), results.len()) == (operands.len(), graph.results(call).len())
        && operands.iter().zip(arguments).all(|(&new, &old)| refines(new, old))
        && results.iter().zip(graph.results(call)).all(stands_for)
}

/// The copies run on the call's device, unless they have their own.
fn copy_in(graph: &mut Graph, call: Op, name: Name, body: Block) {
    let (results, mut made) = Call::new(graph, call, name).inline(graph, body);
    let device =
        |graph: &Graph, op: Op| graph.attrs(op).str("device").filter(|name| !name.is_empty()).map(Name::from);
    if let Some(name) = device(graph, call) {
        made.retain(|&op| device(graph, op).is_none() && !graph.results(op).is_empty());
        made.into_iter().for_each(|op| graph.attrs_mut(op).set("device", Attr::Str(name.clone())));
    }
    graph.replace(call, &results);
}
