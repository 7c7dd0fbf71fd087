//! The passes that are rule files.

use cwise_ir::form::{self, Form};
use cwise_ir::table::Table;
use cwise_ir::{Block, Dense, Graph, Layout, Op, Result, Value};
use cwise_rules::{Folder, Rules, rewrite_graph, rewrite_graph_asking};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::LazyLock;

type Forms = LazyLock<Vec<Form>>;

macro_rules! forms {
    ($($topic:literal)*) => {
        LazyLock::new(|| {
            let texts = [$(include_str!(concat!("rules/", $topic, ".rules"))),*];
            texts.into_iter().flat_map(|text| form::split(text).expect("checked when built")).collect()
        })
    };
}

pub(crate) static VIEWS: Forms = forms!("views");
pub(crate) static CANONICAL: Forms = forms!("identities" "movement" "quantized" "softmax");
/// These join the canonical ones where a graph is to be printed.
pub(crate) static FURTHER: Forms = forms!("logic" "elementwise" "layers");
static COMPLEX: Forms = forms!("complex");
static FOR_GPU: Forms = forms!("gpu");
static RELAXED: Forms = forms!("relaxed");

/// Lowers every op that has a meaning to core ops and composites. An input that still has open sizes takes the
/// `cwise.default_shape` of its `arg_attrs`, so shapes that the user gave must be put in before this pass.
pub fn legalize(graph: &mut Graph, table: &Table) -> Result<()> {
    legalize_asking(graph, table, &|_, _| None)
}

/// Like [`legalize`], where `answers` are the values that shapes depend on, in the order that they are needed.
/// If it needs one more, it gives a graph whose entry computes just that, from the same arguments.
pub fn legalize_given(graph: &mut Graph, table: &Table, answers: &[Dense]) -> Result<Option<Graph>> {
    let (function, asked, question) = (crate::entry(graph, None)?, RefCell::new(vec![]), RefCell::new(None));
    let oracle = |graph: &Graph, value: Value| {
        let mut asked = asked.borrow_mut();
        let number = asked.iter().position(|&earlier| earlier == value).unwrap_or(asked.len());
        if number == asked.len() {
            let body = graph.body(function);
            let is_in_body = graph
                .producer(value)
                .map_or(graph.arguments(body).contains(&value), |op| graph.block_of(op) == Some(body));
            is_in_body.then(|| asked.push(value))?;
            if number == answers.len() {
                question.replace(Some(computing(graph, function, value)));
            }
        }
        answers.get(number).cloned()
    };
    let outcome = legalize_asking(graph, table, &oracle);
    question.into_inner().map_or(outcome.map(|()| None), |question| Ok(Some(question)))
}

/// A copy of the graph in which `function` ends by returning one of its own values.
fn computing(graph: &Graph, function: Op, value: Value) -> Graph {
    let (mut copy, ops) = (graph.clone(), Vec::from_iter(graph.ops(graph.body(function))));
    let later = ops.into_iter().rev().skip(1).take_while(|&op| Some(op) != graph.producer(value));
    copy.set_returned(function, &[value]);
    later.for_each(|op| copy.erase(op));
    copy
}

fn legalize_asking(graph: &mut Graph, table: &Table, oracle: Folder) -> Result<()> {
    let functions: Vec<(Op, Block)> =
        graph.ops(graph.top()).filter_map(|op| Some((op, *graph.regions(op).first()?.first()?))).collect();
    functions.iter().for_each(|&(function, body)| take_default_shapes(graph, function, body));
    rewrite_graph_asking(
        &Rules::lowering(table, |row| !row.has_trait("composite"))?,
        graph,
        &computed,
        oracle,
        &|graph, op| crate::open_shapes::visit(graph, table, op, &computed, oracle),
    )?;
    // Lowering works out shapes anew, and those that a file states may be stale.
    for &(function, _) in &functions {
        if graph.attrs(function).get("function_type").is_some() {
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

fn take_default_shapes(graph: &mut Graph, function: Op, body: Block) {
    for (at, argument) in graph.arguments(body).to_vec().into_iter().enumerate() {
        let dims = graph.port_attrs(function, "arg_attrs", at).and_then(|it| it.ints("cwise.default_shape"));
        let stated = graph.ty(argument);
        if let Some(ty) = dims.and_then(|dims| stated.meet(&stated.with_dims(Some(dims.into())))) {
            graph.set_type(argument, ty);
        }
    }
}

/// The rewrites that change no value and make the scheduler's work better.
pub fn canonicalize(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, VIEWS.iter().chain(&*CANONICAL))?, graph, &known)
}

/// Those, and the ones that only pay in a graph that is written out.
pub fn canonicalize_further(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?, graph, &numbers)
}

/// Like [`known`], without quantized constants, which hold other numbers than they stand for.
pub fn numbers(graph: &Graph, value: Value) -> Option<Dense> {
    known(graph, value).filter(|_| graph.ty(value).as_tensor().is_some_and(|ty| ty.quant.is_none()))
}

/// Checks the rules that name views, in all the dialects of the table.
pub fn check_views(table: &Table) -> Result<()> {
    let views =
        VIEWS.iter().filter(|form| form.head()[0] == "view").map(Form::parsed).collect::<Result<Vec<_>>>()?;
    let mut ops = views
        .iter()
        .flat_map(|view| &view.items().unwrap_or_default()[2..])
        .filter_map(|op| op.items()?.first());
    match ops.find(|op| op.word().is_none_or(|name| table.number(name).is_none())) {
        Some(op) => Err(op.error("a view names an op that has no row")),
        None => Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?.check(),
    }
}

/// Rewrites that may change rounding. It must come before `expand`, and not run under `--strict`.
pub fn relax(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, &*RELAXED)?, graph, &known)
}

/// Rewrites that let more of a lowered graph run on a GPU. Tells whether any applied.
pub fn suit_gpu(graph: &mut Graph, table: &Table) -> Result<bool> {
    crate::annotations::rewrite(&Rules::new(table, &*FOR_GPU)?, graph, table, &known)
}

/// Replaces each composite by its decomposition.
pub fn expand(graph: &mut Graph, table: &Table) -> Result<()> {
    crate::scan::expand_scans(graph, table)?;
    rewrite_graph(&Rules::lowering(table, |row| row.has_trait("composite"))?, graph, &known)
}

/// Replaces arithmetic on complex numbers by arithmetic on their parts.
pub(crate) fn complex(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, &*COMPLEX)?, graph, &known)
}

/// The rules of one pass, and what they promise.
pub struct RuleSet<'a> {
    pub name: &'static str,
    pub rules: Rules<'a>,
    /// Whether no model can run without them.
    pub are_lowering: bool,
    /// The error that they may make, as a share of the largest result.
    pub tolerance: Option<f64>,
    /// Whether a replacement may fail, to refuse an op.
    pub may_refuse: bool,
}

impl<'a> RuleSet<'a> {
    pub fn exact(name: &'static str, rules: Rules<'a>) -> RuleSet<'a> {
        RuleSet { name, rules, are_lowering: false, tolerance: None, may_refuse: false }
    }
}

/// All the rules of this crate's passes and of the table.
pub fn sets(table: &Table) -> Result<Vec<RuleSet<'_>>> {
    let set = |name, forms: &[&'static Forms]| {
        let forms = VIEWS.iter().chain(forms.iter().flat_map(|forms| forms.iter()));
        Rules::new(table, forms).map(|rules| RuleSet::exact(name, rules))
    };
    Ok(vec![
        RuleSet { are_lowering: true, ..RuleSet::exact("legalize", Rules::lowering(table, |_| false)?) },
        set("canonicalize", &[&CANONICAL, &FURTHER])?,
        RuleSet { tolerance: Some(1e-5), ..set("relax", &[&RELAXED])? },
        set("gpu", &[&FOR_GPU])?,
        RuleSet { are_lowering: true, tolerance: Some(1e-5), ..set("complex", &[&COMPLEX])? },
    ])
}

/// The elements of a constant, or of a cast or broadcast of one.
pub fn known(graph: &Graph, value: Value) -> Option<Dense> {
    let stated = |op: Op| graph.attrs(op).dense("value").filter(|_| graph.operands(op).is_empty()).cloned();
    let op = graph.producer(value)?;
    let source = || stated(graph.producer(*graph.operands(op).first()?)?);
    match &**graph.name(op) {
        "quant.scast" => source(),
        "stablehlo.broadcast_in_dim" => {
            let (source, dims) =
                (source()?, graph.attrs(op).ints("broadcast_dimensions").unwrap_or_default());
            source.try_view(&Layout::dense(source.shape()).broadcast(graph.ty(value).fixed_dims()?, dims))
        }
        _ => stated(op),
    }
}

/// Like [`known`], but also evaluates the few small ops with which a model computes a shape from others.
fn computed(graph: &Graph, value: Value) -> Option<Dense> {
    const MAX_OPS: usize = 256;
    const MAX_ELEMENTS: i64 = 256;

    fn evaluate(graph: &Graph, value: Value, done: &mut FxHashMap<Value, Option<Dense>>) -> Option<Dense> {
        if let Some(dense) = known(graph, value).or_else(|| done.get(&value)?.clone()) {
            return Some(dense);
        }
        let op = graph.producer(value).filter(|_| done.len() < MAX_OPS)?;
        done.insert(value, None);
        let is_small = |value: &Value| {
            graph.ty(*value).fixed_dims().is_some_and(|dims| Layout::dense(dims).count() <= MAX_ELEMENTS)
        };
        let name = &**graph.name(op);
        let is_plain = graph.regions(op).is_empty() && !matches!(name, "func.call" | "stablehlo.composite")
            || name == "stablehlo.reduce" && cwise_stablehlo::applied_op(graph, op).is_some();
        if !(is_plain
            && cwise_reference::supports(name)
            && is_small(&value)
            && graph.operands(op).iter().all(is_small))
        {
            return None;
        }
        let operands = graph.operands(op).iter().map(|&operand| evaluate(graph, operand, done));
        let results = cwise_reference::evaluate(graph, op, &operands.collect::<Option<Vec<_>>>()?).ok()?;
        done.extend(graph.results(op).iter().copied().zip(results.into_iter().map(Some)));
        done.get(&value)?.clone()
    }
    evaluate(graph, value, &mut FxHashMap::default())
}
