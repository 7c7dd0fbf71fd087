//! The passes that are rule files.

use cwise_ir::sexpr::{self, Sexpr};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Dense, Graph, Layout, Op, Result, Type, Value};
use cwise_rules::{Rules, rewrite_graph};
use std::sync::LazyLock;

type Forms = LazyLock<Vec<Sexpr>>;

macro_rules! forms {
    ($($topic:literal)*) => {
        LazyLock::new(|| {
            let texts = [$(include_str!(concat!("rules/", $topic, ".rules"))),*];
            texts.into_iter().flat_map(|text| sexpr::parse(text).expect("checked when built")).collect()
        })
    };
}

static CANONICAL: Forms = forms!("identities" "movement" "softmax");
static IMPLICIT_BROADCASTS: Forms = forms!("implicit_broadcasts");
static RELAXED: Forms = forms!("relaxed");

/// Lowers every op that has a meaning to core ops and composites. Input shapes must be fixed by then.
pub fn legalize(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::lowering(table, |row| !row.has_trait("composite"))?, graph, &known)?;
    // Lowering works out shapes anew, and those that a file states may be stale.
    let functions: Vec<Op> = graph.ops(graph.top()).collect();
    let changed = functions.iter().filter(|&&function| restate_results(graph, function).is_some()).count();
    if changed > 0 || functions.len() > 1 { cwise_ir::verify(graph, table) } else { Ok(()) }
}

/// Gives a function the types of the values that it returns, if they differ from those it states.
fn restate_results(graph: &mut Graph, function: Op) -> Option<()> {
    let last = graph.terminator(*graph.regions(function).first()?.first()?)?;
    let found: Vec<Type> = graph.operands(last).iter().map(|&value| graph.ty(value).clone()).collect();
    let Attr::Type(Type::Function(inputs, stated)) = graph.attrs(function).get("function_type")? else {
        return None;
    };
    let restated = (**stated != found).then(|| Type::Function(inputs.clone(), found.into()))?;
    graph.attrs_mut(function).set("function_type", Attr::Type(restated));
    Some(())
}

/// Rewrites that change no value, in whichever dialect the ops are.
pub fn canonicalize(graph: &mut Graph, table: &Table) -> Result<()> {
    let has_implicit = table.rows().any(|row| row.has_trait("broadcasts"));
    let forms = CANONICAL.iter().chain(if has_implicit { &IMPLICIT_BROADCASTS[..] } else { &[] });
    rewrite_graph(&Rules::new(table, forms)?, graph, &known)
}

/// Rewrites that may change rounding. It must come before `expand`, and not run under `--strict`.
pub fn relax(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, &*RELAXED)?, graph, &known)
}

/// Replaces each composite by its decomposition.
pub fn expand(graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::lowering(table, |row| row.has_trait("composite"))?, graph, &known)
}

/// Applies the rules of a file until none applies, after checking them all.
pub fn apply(text: &str, graph: &mut Graph, table: &Table) -> Result<()> {
    let forms = sexpr::parse(text)?;
    let rules = Rules::new(table, &forms)?;
    rules.check()?;
    rewrite_graph(&rules, graph, &known)
}

/// The elements of a constant, or of a cast or broadcast of one.
fn known(graph: &Graph, value: Value) -> Option<Dense> {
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
