//! Lowers every op that has a meaning, and works out shapes on the way.

use crate::evaluate::{computed, demanded};
use crate::kept_rules::KeptRules;
use crate::open_shapes::{end_trial, rule_out_branch, trial_around};
use cwise_ir::table::Table;
use cwise_ir::{Block, Bytes, Def, Dense, Error, Graph, Op, Result, Value};
use cwise_rules::{Folder, Rules, rewrite_graph_asking};
use cwise_stablehlo::{OPEN_SHAPES, attrs, build};
use std::cell::{Cell, RefCell};
use std::iter::successors;

/// Lowers every op that has a meaning to core ops and composites. An input that still has open sizes takes the
/// `cwise.default_shape` of its `arg_attrs`, so shapes that the user gave must be put in before this pass.
pub fn legalize(graph: &mut Graph, table: &Table) -> Result<()> {
    legalize_asking(graph, table, &|_, _| None, &Cell::default())
}

/// How far lowering gets with some answers.
pub enum Progress {
    Done,
    /// It needs one more value for this op. This graph's entry computes just that, from the same arguments.
    Asks(Op, Graph),
    /// It needs a value from inside this loop or branch of the entry, or a shape changes from round to round.
    Blocked(Op),
    Failed(Error),
}

/// Like [`legalize`] on a copy, where `answers` are the values that shapes depend on, in the order that they are needed.
pub fn legalize_given(original: &Graph, table: &Table, answers: &[Dense]) -> Result<(Graph, Progress)> {
    let function = crate::entry(original, None)?;
    let asked = RefCell::new(vec![]);
    let question = RefCell::new(None);
    let obstacle = Cell::new(None);
    let oracle = |graph: &Graph, value: Value| {
        let home = home(graph, value)?;
        if home != graph.body(function) {
            obstacle.set(outermost_owner(original, graph, home));
            return None;
        }
        let mut asked = asked.borrow_mut();
        let number = asked.iter().position(|&earlier| earlier == value).unwrap_or(asked.len());
        if number == asked.len() {
            asked.push(value);
            if number == answers.len() {
                question.replace(Some(computing(graph, function, value)));
            }
        }
        answers.get(number).cloned()
    };
    let mut graph = original.clone();
    let latest = Cell::default();
    let outcome = legalize_asking(&mut graph, table, &oracle, &latest);
    let progress = match (outcome, latest.get().zip(question.take()), obstacle.get()) {
        (Ok(()), ..) => Progress::Done,
        (Err(_), Some((op, question)), _) => Progress::Asks(op, question),
        (Err(_), None, Some(op)) => Progress::Blocked(op),
        (Err(error), None, None) => Progress::Failed(error),
    };
    Ok((graph, progress))
}

fn home(graph: &Graph, value: Value) -> Option<Block> {
    match graph.def(value) {
        Def::Result(op, _) => graph.block_of(op),
        Def::Argument(block, _) => Some(block),
    }
}

/// The loop or branch of a front end, directly in the `original` entry, from which a block of its lowered copy stems.
fn outermost_owner(original: &Graph, graph: &Graph, block: Block) -> Option<Op> {
    let mut owners = successors(graph.parent(block), |&op| graph.owner(op));
    let old = owners.find(|op| op.index() < original.op_capacity())?;
    let open = successors(Some(old), |&op| original.owner(op));
    let outermost = open.filter(|&op| original.attrs(op).get(OPEN_SHAPES).is_some()).last()?;
    (original.owner(outermost) == crate::entry(original, None).ok()).then_some(outermost)
}

/// A copy of the graph in which `function` ends by returning one of its own values.
fn computing(graph: &Graph, function: Op, value: Value) -> Graph {
    let (mut copy, ops) = (graph.clone(), Vec::from_iter(graph.ops(graph.body(function))));
    let later = ops.into_iter().rev().skip(1).take_while(|&op| Some(op) != graph.producer(value));
    copy.set_returned(function, &[value]);
    later.for_each(|op| copy.erase(op));
    copy
}

/// `latest` is told each op whose turn it is.
fn legalize_asking(
    graph: &mut Graph,
    table: &Table,
    oracle: Folder,
    latest: &Cell<Option<Op>>,
) -> Result<()> {
    let functions: Vec<(Op, Block)> =
        graph.ops(graph.top()).filter_map(|op| Some((op, *graph.regions(op).first()?.first()?))).collect();
    functions.iter().for_each(|&(function, body)| take_default_shapes(graph, function, body));
    let lacking = Cell::new(None);
    let oracle = &|graph: &Graph, value: Value| {
        let ever_runs = || trial_around(graph, home(graph, value)).is_none();
        let answer = demanded(graph, value).or_else(|| ever_runs().then(|| oracle(graph, value))?);
        lacking.set(answer.is_none().then_some(value));
        answer
    };
    let guide = &|graph: &mut Graph, op: Op| {
        latest.set(Some(op));
        lacking.set(None);
        match &**graph.name(op) {
            "cwise.check" => crate::checks::settle(graph, op).map(|()| false),
            _ => crate::open_shapes::visit(graph, table, op, &computed, oracle),
        }
    };
    static RULES: KeptRules =
        KeptRules::new(|table| Rules::lowering(table, |row| !row.has_trait("composite")));
    while let Err(error) = rewrite_graph_asking(RULES.on(table)?, graph, &computed, oracle, guide) {
        let misfit = latest.get().filter(|_| lacking.get().is_none());
        if graph.sizes.is_none() && misfit.is_some_and(|op| rule_out_branch(graph, op, &error)) {
            continue;
        }
        // A trial is not to blame for a value from outside it.
        let place = lacking.get().map_or_else(|| graph.block_of(misfit?), |value| home(graph, value));
        let Some(trial) = trial_around(graph, place) else { return Err(error) };
        end_trial(graph, trial, false);
    }
    // Lowering works out shapes anew, and those that a file states may be stale.
    for &(function, body) in &functions {
        return_placeholders(graph, table, body);
        if attrs::Func(graph.attrs(function)).function_type().is_some() {
            graph.restate(function);
        }
    }
    // Each new op was checked when it was built, but not against a function that it calls.
    let has_calls = graph
        .walk(graph.top())
        .iter()
        .any(|&op| matches!(&**graph.name(op), "func.call" | "stablehlo.composite"));
    if has_calls { cwise_ir::verify(graph, table) } else { Ok(()) }
}

/// An op with the trait `placeholder` takes its shape from a later op. If it is returned first, it becomes a scalar.
fn return_placeholders(graph: &mut Graph, table: &Table, body: Block) {
    for value in graph.returned(body).to_vec() {
        let is_placeholder =
            |&op: &Op| table.get(graph.name(op)).is_some_and(|row| row.has_trait("placeholder"));
        let op = graph.producer(value).filter(|&op| graph.block_of(op).is_some()).filter(is_placeholder);
        if let Some((op, elem)) = op.zip(graph.ty(value).elem()) {
            let zero = Dense::new(elem, &[], Bytes::new(vec![0; elem.bytes()])).expect("one element");
            graph.replace_with(op, build::constant(zero));
        }
    }
}

fn take_default_shapes(graph: &mut Graph, function: Op, body: Block) {
    for (at, argument) in graph.arguments(body).to_vec().into_iter().enumerate() {
        let dims = graph.port_attrs(function, "arg_attrs", at).and_then(|it| it.ints("cwise.default_shape"));
        let stated = graph.ty(argument);
        if let Some(ty) = dims.and_then(|dims| stated.meet(&stated.with_dims(Some(dims.into())))) {
            graph.set_type(argument, ty);
        }
    }
}
