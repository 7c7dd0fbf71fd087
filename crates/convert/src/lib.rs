//! Internal to cwise: from the core to the ops of a `.tflite` file. It knows no other file format, and no kernel IR.
//!
//! `export/src/convert.rs` runs the shaping passes, and then [`to_tfl`]. A `.tflite` file skips the core, since its
//! quantized ops could not be put together again from their arithmetic.
//!
//! Rules come in stages, because a sweep rewrites an op before its users can match it. Layers go first, while the core
//! can still cancel and fold the transposes around them. Then every other op becomes the `tfl` op that means the same,
//! its *twin*, and those fuse. [`open_sizes`] writes the ops that compute the sizes which a model leaves open.
//!
//! The writer is in `tflite/src/write`. There `kernels.txt` lists the types that each LiteRT kernel takes, and
//! `versions.txt` the op versions; the options come from the reader's rows. What a file says and its graph does not hold
//! is copied from that file (`original.rs`).
//!
//! All quantization takes one form: float ops between `tfl.quantize` and `tfl.dequantize`. [`annotations`] brings a
//! model's own into it, and the crate `quantize` makes it from ranges that it measures. [`integer`] turns it into integer
//! ops, where a `tfl` row says how (`:int8`) and its [`limits`] allow (`:int8-limits`).

pub mod annotations;
mod attention;
mod constants;
mod control;
pub mod edit;
mod einsum;
pub mod integer;
pub mod layer;
pub mod legality;
pub mod limits;
mod lstm;
pub mod micro;
pub mod numbers;
pub mod open_sizes;
mod splits;
mod steps;

pub use attention::mark_attention;
pub use steps::merge_counters;

use constants::Dialect;
use cwise_ir::form::{self, Form};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Attr, Elem, Graph, Location, NewOp, Op, Place, Result, Type};
use cwise_optimize::checks::{self, CHECK, IN_RANGE, drop_checks};
use cwise_optimize::rules::{self, RuleSet, canonicalize, canonicalize_further, known};
use cwise_optimize::sizes::guarded;
use cwise_optimize::{fold, fold_up_to, remove_dead_code};
use cwise_rules::{Rules, rewrite_graph};
use cwise_tflite::kernels::Runtime;
use layer::{Layer, Scaled};
use std::cell::RefCell;
use std::sync::LazyLock;

/// The functions that the rule files share.
const NOTATION: &str = include_str!("rules/notation.ops");
const LAYER_TEXTS: [&str; 3] = [
    include_str!("rules/layers.rules"),
    include_str!("rules/indexing.rules"),
    include_str!("rules/math.rules"),
];

/// The routines that compute nothing from sizes.
const COPYING_ROUTINES: &[&str] = &["stablehlo.dot", "stablehlo.map", "stablehlo.batch_norm_inference"];

/// A runtime computes every op in every call, so a constant of so many elements, such as a mask or the filter that
/// extracts patches, is worth its room.
const MAX_FOLDED: i64 = 1 << 20;

type Stage = LazyLock<Vec<Form>>;

fn forms(texts: &[&'static str]) -> Vec<Form> {
    texts.iter().flat_map(|text| form::split(text).expect("checked when built")).collect()
}

static ACTIVATIONS: Stage = Stage::new(|| forms(&[include_str!("rules/activations.rules")]));
static LAYERS: Stage = Stage::new(|| forms(&LAYER_TEXTS));
static TRANSPOSES: Stage = Stage::new(|| forms(&[include_str!("rules/transposes.rules")]));
static TWINS: Stage =
    Stage::new(|| forms(&[include_str!("rules/elementwise.rules"), include_str!("rules/movement.rules")]));
static RANKS: Stage = Stage::new(|| forms(&[include_str!("rules/ranks.rules")]));
static FUSION: Stage = Stage::new(|| forms(&[include_str!("rules/fusion.rules")]));
static FINISHING: Stage = Stage::new(|| forms(&[include_str!("rules/finishing.rules")]));
static MICRO: Stage = Stage::new(|| forms(&[include_str!("rules/micro.rules")]));

/// What all the graphs of one file share.
#[derive(Default)]
pub struct Job {
    pub runtime: Runtime,
    pub wraps_attention: bool,
    pub scaled: Scaled,
    /// Where the model made a check that the file does not.
    pub dropped_checks: RefCell<Vec<Location>>,
}

/// The table that the rules here are written against.
pub fn with_notation(table: &Table) -> Table {
    static OWN: LazyLock<Table> =
        LazyLock::new(|| Table::load(NOTATION, |_| None).expect("checked when built"));
    table.clone().merge(&OWN)
}

fn apply(stages: &[&'static Stage], graph: &mut Graph, table: &Table) -> Result<()> {
    rewrite_graph(&Rules::new(table, stages.iter().flat_map(|stage| stage.iter()))?, graph, &rules::numbers)
}

/// Every stage, for `cwise rules check`. The table is one [`with_notation`].
pub fn rule_sets(table: &Table) -> Result<Vec<RuleSet<'_>>> {
    let set = |(name, stage, tolerance): (_, &'static Stage, _)| {
        Ok(RuleSet { tolerance, ..RuleSet::exact(name, Rules::new(table, &**stage)?) })
    };
    let stages = [
        ("tfl-activations", &ACTIVATIONS, Some(1e-5)),
        ("tfl-layers", &LAYERS, Some(1e-5)),
        ("tfl-transposes", &TRANSPOSES, None),
        ("tfl-twins", &TWINS, None),
        ("tfl-ranks", &RANKS, None),
        ("tfl-fusion", &FUSION, Some(1e-5)),
        ("tfl-finishing", &FINISHING, Some(1e-5)),
        ("tfl-micro", &MICRO, Some(1e-5)),
    ];
    stages.into_iter().map(set).collect()
}

/// Applies the rules for layers, and expands the composites and custom ops that none of them takes.
fn lower_layers(graph: &mut Graph, table: &Table) -> Result<()> {
    static OWN: LazyLock<Table> = LazyLock::new(|| {
        let load = |text| Table::load(text, |_| None).expect("checked when built");
        LAYER_TEXTS.iter().fold(Table::default(), |table, text| table.merge(&load(text)))
    });
    let expands = |row: &OpDef| match row.name.starts_with("tfl.") {
        true => {
            row.property(":struct").is_some()
                || matches!(&*row.name, "tfl.scaled_dot_product_attention" | "tfl.splice")
        }
        false => row.has_trait("composite") && &*row.name != IN_RANGE,
    };
    rewrite_graph(&Rules::lowering(&table.clone().merge(&OWN), expands)?, graph, &known)
}

/// Each output keeps its own op, and so its own tensor and name.
fn cse(graph: &mut Graph, table: &Table) -> Result<()> {
    const MARK: &str = "cwise.output";
    let returns = edit::ops(graph).into_iter().filter(|&op| edit::is(graph, op, "func.return"));
    let makers = Vec::from_iter(returns.flat_map(|op| graph.operands(op)).filter_map(|&y| graph.producer(y)));
    for (&op, number) in makers.iter().zip(0..) {
        graph.attrs_mut(op).set(MARK, Attr::int(number));
    }
    cwise_optimize::cse(graph, table)?;
    for op in makers {
        graph.attrs_mut(op).remove(MARK);
    }
    Ok(())
}

fn tidy(graph: &mut Graph, table: &Table) -> Result<()> {
    constants::drop_empty(graph);
    canonicalize(graph, table)?;
    fold(graph, table)?;
    cse(graph, table)
}

/// Gives the ops of `tfl` text the form that those of a file have: every operand, and no `tfl.densify`.
fn conform(graph: &mut Graph, table: &Table) {
    for op in edit::ops(graph) {
        let Some(row) = table.get(graph.name(op)).filter(|row| row.name.starts_with("tfl.")) else {
            continue;
        };
        let mut operands = graph.operands(op).to_vec();
        let takes = row.operands.iter().filter(|def| def.arity != cwise_ir::table::Arity::Many).count();
        if operands.len() < takes {
            let absent = graph.add(Place::Before(op), NewOp::new("tfl.no_value", [], [Type::None]))[0];
            operands.resize(takes, absent);
            graph.replace_with(op, graph.like(op, operands));
        } else if &*row.name == "tfl.densify" {
            graph.replace(op, &operands);
        }
    }
}

fn is_annotated(graph: &Graph) -> bool {
    let is_pair = |op: Op| {
        edit::is(graph, op, "tfl.dequantize")
            && graph.made_by(graph.operands(op)[0], "tfl.quantize").is_some()
    };
    let has_stored_operands = |op: Op| {
        let is_stored = |at: usize| annotations::stored(graph, graph.operands(op)[at]).is_some();
        Layer::of(graph, op).is_some_and(|layer| is_stored(layer.input) && is_stored(Layer::WEIGHTS))
    };
    // No integer kernel takes activations of fewer than 8 bits.
    let ops = edit::ops(graph);
    ops.iter().any(|&op| is_pair(op) || has_stored_operands(op))
        && ops.iter().all(|&op| graph.attrs(op).get("packed_bits").is_none())
}

/// Turns a graph of core ops with fixed shapes, or of `tfl` ops, into one that a file can hold. The `tfl` ops that it
/// has stay as they are, unless they are custom ops that LiteRT lacks or stand between quantization annotations.
pub fn to_tfl(graph: &mut Graph, table: &Table, job: &Job) -> Result<()> {
    let table = &with_notation(table);
    conform(graph, table);
    if job.wraps_attention {
        attention::wrap_attention(graph);
    }
    let native = graph.op_capacity();
    if job.runtime == Runtime::Micro {
        cwise_tflite::update_in_place(graph);
    }
    let is_from_core = edit::ops(graph).iter().any(|&op| {
        let name = &**graph.name(op);
        !name.starts_with("tfl.") && !matches!(name, "func.func" | "func.return" | "stablehlo.constant")
    });
    if is_from_core {
        job.dropped_checks.borrow_mut().extend(drop_checks(graph, &[CHECK]));
        einsum::to_dot_general(graph);
        annotations::unfold_quantized_ops(graph);
        tidy(graph, table)?;
        if cwise_optimize::put_channels_last(graph, table)? {
            tidy(graph, table)?;
        }
        fold_up_to(graph, table, MAX_FOLDED)?;
        annotations::unfold_fake_quantization(graph);
        lstm::fuse_loops(graph);
        steps::gather_steps(graph);
        apply(&[&ACTIVATIONS], graph, table)?;
    }
    lower_layers(graph, table)?;
    // LiteRT's gathers have taken the checks that they make themselves.
    job.dropped_checks.borrow_mut().extend(drop_checks(graph, checks::ALL));
    let is_simplified =
        is_from_core || !edit::ops(graph).iter().all(|&op| cwise_tflite::can_write(graph.name(op)));
    if is_simplified {
        lower_the_rest(graph, table, &job.scaled)?;
    }
    annotations::unfold_fake_quantization(graph);
    open_sizes::compute_sizes(graph, table)?;
    if job.runtime == Runtime::Micro {
        micro::restate(graph, table)?;
    }
    if is_from_core || is_annotated(graph) {
        to_integers(graph, table, &|_| false)?;
    }
    if is_simplified || job.runtime == Runtime::Micro {
        control::separate_results(graph);
    }
    control::outline(graph);
    open_sizes::compute_sizes(graph, table)?;
    remove_dead_code(graph, table)?;
    legality::check(graph, Runtime::LiteRt, |op| op.index() < native && graph.name(op).starts_with("tfl."))
}

/// Like [`to_tfl`], for the core. LiteRT has few ops on complex numbers; if they are not enough, pairs of real tensors
/// may be.
pub fn core_to_tfl(mut graph: Graph, table: &Table, job: &Job) -> Result<Graph> {
    let is_complex =
        |&op: &Op| graph.results(op).iter().any(|&y| graph.ty(y).elem().and_then(Elem::part).is_some());
    let spare = edit::ops(&graph).iter().any(is_complex).then(|| graph.clone());
    let draws = edit::ops(&graph).into_iter().any(|op| edit::is(&graph, op, "stablehlo.rng_bit_generator"));
    match (to_tfl(&mut graph, table, job), spare) {
        (Ok(()), _) => Ok(graph),
        (Err(refusal), _) if draws && refusal.message.contains("ui64") => Err(refusal.help(
            "the model draws random numbers, which need these; export it without sampling and dropout, or pass the numbers in",
        )),
        (Err(refusal), Some(spare)) => in_real_pairs(spare, table, job).map_err(|_| refusal),
        (Err(refusal), None) => Err(refusal),
    }
}

fn in_real_pairs(mut graph: Graph, table: &Table, job: &Job) -> Result<Graph> {
    for pass in [cwise_routines::expand, rules::expand, cwise_optimize::split_complex] {
        guarded(&mut graph, &[], |graph| pass(graph, table))?;
    }
    to_tfl(&mut graph, table, job)?;
    Ok(graph)
}

fn lower_the_rest(graph: &mut Graph, table: &Table, scaled: &Scaled) -> Result<()> {
    cwise_optimize::widen_sums(graph, table)?;
    for expand in [cwise_routines::expand, cwise_routines::expand_bodies] {
        guarded(graph, COPYING_ROUTINES, |graph| expand(graph, table))?;
        annotations::unfold_quantized_ops(graph);
        lower_layers(graph, table)?;
    }
    apply(&[&TRANSPOSES], graph, table)?;
    fold_up_to(graph, table, MAX_FOLDED)?;
    annotations::simplify(graph);
    tidy(graph, table)?;
    splits::join_slices(graph);
    apply(&[&TWINS, &RANKS], graph, table)?;
    constants::compact(graph, Dialect::Tfl);
    cse(graph, table)?;
    fuse(graph, table, scaled)?;
    apply(&[&FINISHING], graph, table)?;
    legality::widen(graph, Runtime::LiteRt);
    cse(graph, table)
}

/// Leaves as few `tfl` ops as LiteRT's kernels allow.
pub fn fuse(graph: &mut Graph, table: &Table, scaled: &Scaled) -> Result<()> {
    let table = &with_notation(table);
    canonicalize_further(graph, table)?;
    apply(&[&FUSION], graph, table)?;
    layer::fold_scales(graph, scaled);
    canonicalize_further(graph, table)?;
    legality::stretch(graph, table);
    Ok(())
}

/// Turns the ops between quantization annotations into integer ops, apart from those that stay float.
pub fn to_integers(graph: &mut Graph, table: &Table, stays_float: &dyn Fn(Op) -> bool) -> Result<()> {
    annotations::simplify(graph);
    remove_dead_code(graph, table)?;
    integer::fuse(graph, stays_float);
    cse(graph, table)
}

/// The last step, once sizes are open or fixed for good.
pub fn finish(graph: &mut Graph, table: &Table) -> Result<()> {
    constants::expand_small(graph);
    remove_dead_code(graph, table)
}

/// The last step for StableHLO text.
pub fn finish_core(graph: &mut Graph, table: &Table) -> Result<()> {
    constants::compact(graph, Dialect::Core);
    remove_dead_code(graph, table)
}
