//! Internal to cwise: quantizes a float graph of `tfl` ops, and measures what that costs. It runs graphs through a
//! [`Runner`], and so knows no engine.

mod calibrate;
mod equalize;
mod groups;
mod judge;
mod plan;
mod weights;

use calibrate::Statistics;
use cwise_convert::edit::{self, constant_of, is, made_by};
use cwise_convert::layer::Layer;
use cwise_ir::table::Table;
use cwise_ir::{Block, Elem, Error, Graph, Result, bail, ensure};
use judge::{Judge, Verdict};
use plan::{Floats, Plan};
use std::time::Duration;

/// The ranking runs the model once for each layer, on as many samples as fit this many multiply-adds in all.
const RANKING_WORK: f64 = 2e11;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Int8,
    Dynamic,
    Int4,
    F16,
}

pub struct Settings<'a> {
    pub mode: Mode,
    pub equalizes: bool,
    pub max_error: Option<f64>,
    pub keep_float: &'a [String],
    pub has_integer_ports: bool,
}

/// Takes the number of a sample, and the outputs for it.
pub type Sink<'a> = &'a mut dyn FnMut(usize, &[Vec<f32>]);

pub trait Runner {
    fn samples(&self) -> usize;
    /// Runs a graph on the first `count` samples, and gives the time of its quickest run.
    fn run(&self, graph: &Graph, count: usize, each: Sink) -> Result<Duration>;
    fn progress(&self, stage: &str, done: usize, total: usize);
}

pub struct Ranked {
    pub name: String,
    pub op: String,
    /// The output's error if nothing else is quantized.
    pub error: f64,
    pub is_float: bool,
}

pub struct Outcome {
    pub graph: Graph,
    pub error: f64,
    /// Of the float graph, and of this one.
    pub times: [Duration; 2],
    /// The worst first.
    pub layers: Vec<Ranked>,
}

/// The entry's, which is the first function.
fn body(graph: &Graph) -> Block {
    graph.body(graph.ops(graph.top()).next().expect("an entry"))
}

/// Widens f16 weights, and fuses what a file has left apart.
fn prepare(graph: &mut Graph, table: &Table) -> Result<()> {
    for op in edit::ops(graph) {
        if graph.results(op).iter().any(|&y| graph.ty(y).quant().is_some())
            || is(graph, op, "tfl.dequantize_blocks")
        {
            let error = Error::new("the model is quantized already").at(graph.location(op));
            return Err(
                error.help("start from the float model, or use `cwise convert` to keep its quantization")
            );
        }
        if is(graph, op, "tfl.dequantize")
            && let Some(values) =
                constant_of(graph, graph.operands(op)[0]).and_then(|values| values.widen(Elem::F32))
        {
            let wide = edit::constant(graph, op, values, None);
            graph.replace(op, &[wide]);
        }
    }
    cwise_convert::fuse(graph, table, &Default::default())
}

fn multiply_adds(graph: &Graph, statistics: &Statistics, samples: usize) -> f64 {
    let of_op = |op| {
        let channels = statistics.get(graph.results(op).first()?)?;
        let weights =
            Layer::of(graph, op).and_then(|_| constant_of(graph, graph.operands(op)[Layer::WEIGHTS]));
        // An element that goes through memory costs about as much as this many products.
        Some(
            channels.rows as f64
                * (weights.map_or(0, |values| values.count()) + 30 * channels.lows.len() as i64) as f64,
        )
    };
    graph.ops(body(graph)).filter_map(of_op).sum::<f64>() / samples as f64
}

/// The numbers of the sources that a name means: the one that has it, or else all that contain it.
fn named(plan: &Plan, name: &str) -> Result<Vec<usize>> {
    let matching = |fits: &dyn Fn(&str) -> bool| {
        (0..plan.sources.len()).filter(|&at| fits(&plan.sources[at].name)).collect::<Vec<_>>()
    };
    let found = [matching(&|own| own == name), matching(&|own| own.contains(name))]
        .into_iter()
        .find(|found| !found.is_empty());
    found.ok_or_else(|| {
        Error::new(format!("no layer that would be quantized is named {name:?}"))
            .help("without `--keep-float`, the ranking lists their names")
    })
}

/// The shortest start of the ranking that `passes`, less each source that can then be spared.
fn fewest(ranking: &[usize], passes: &dyn Fn(&[usize]) -> Result<bool>) -> Result<Vec<usize>> {
    let (mut failing, mut passing) = (0, ranking.len());
    while passing - failing > 1 {
        let middle = (2 * failing + 1).min((failing + passing) / 2);
        *(if passes(&ranking[..middle])? { &mut passing } else { &mut failing }) = middle;
    }
    let mut kept = ranking[..passing].to_vec();
    for at in (0..passing.saturating_sub(1)).rev() {
        let fewer = [&kept[..at], &kept[at + 1..]].concat();
        if passes(&fewer)? {
            kept = fewer;
        }
    }
    Ok(kept)
}

pub fn quantize(
    mut graph: Graph,
    table: &Table,
    settings: &Settings,
    runner: &dyn Runner,
) -> Result<Outcome> {
    ensure!(runner.samples() > 0, "there is no sample to run the model on");
    let judge = Judge::new(&graph, runner)?;
    prepare(&mut graph, table)?;
    let mut statistics = calibrate::calibrate(&graph, runner)?;
    let work = multiply_adds(&graph, &statistics, runner.samples());
    // Weights alone are rounded without regard to the samples, which may be made up.
    if settings.mode != Mode::Int8 {
        statistics.clear();
    }
    let mut plan = Plan::new(graph.clone(), table, settings.mode, &statistics);
    ensure!(!plan.ops.is_empty(), "the model has nothing that this mode quantizes");
    let attempt = |plan: &Plan, kept: &[usize]| -> Result<(Graph, Floats, Verdict)> {
        let floats: Floats = kept.iter().flat_map(|&at| plan.floats_for(&plan.sources[at])).collect();
        let graph = plan.build(&floats)?;
        judge.on_all(&graph).map(|verdict| (graph, floats, verdict))
    };
    let by_hand =
        settings.keep_float.iter().map(|name| named(&plan, name)).collect::<Result<Vec<_>>>()?.concat();
    let mut best = attempt(&plan, &by_hand)?;
    if settings.equalizes && settings.mode == Mode::Int8 {
        equalize::equalize(&mut graph, &mut statistics);
        let even = Plan::new(graph, table, settings.mode, &statistics);
        let tried = attempt(&even, &by_hand)?;
        if tried.2.error < best.2.error && even.sources.len() == plan.sources.len() {
            (plan, best) = (even, tried);
        }
    }
    let (count, mut errors) = (plan.sources.len(), vec![]);
    let samples = ((RANKING_WORK / (work * count as f64)) as usize).max(2);
    for source in &plan.sources {
        errors.push(judge.on_first(&plan.with_only(source)?, samples)?.error);
        runner.progress("ranking layers", errors.len(), count);
    }
    let mut ranking: Vec<usize> = (0..count).collect();
    ranking.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
    if let Some(limit) = settings.max_error.filter(|&limit| best.2.error > limit) {
        let with = |kept: &[usize]| attempt(&plan, &[&by_hand, kept].concat());
        let passes = |kept: &[usize]| {
            runner.progress("keeping layers in float", kept.len(), count);
            Ok(with(kept)?.2.error <= limit)
        };
        best = with(&fewest(&ranking, &passes)?)?;
        if best.2.error > limit {
            bail!(
                "even with every layer in float the error is {:.1e}, which is more than {limit:e}",
                best.2.error
            );
        }
    }
    let (mut graph, floats, verdict) = best;
    if settings.has_integer_ports {
        strip_ports(&mut graph)?;
    }
    let ranked = |at: usize| {
        let (source, is_float) = (&plan.sources[at], |op| floats.contains(&op) || !plan.ops.contains(&op));
        Ranked {
            name: source.name.clone(),
            op: plan.op_name(source).into(),
            error: errors[at],
            is_float: source.op.is_some_and(is_float),
        }
    };
    let layers = ranking.into_iter().map(ranked).collect();
    Ok(Outcome { graph, error: verdict.error, times: [judge.float_time, verdict.time], layers })
}

/// Leaves it to the caller to quantize the inputs and dequantize the outputs.
fn strip_ports(graph: &mut Graph) -> Result<()> {
    let block = body(graph);
    let (function, last) = graph.parent(block).zip(graph.terminator(block)).expect("a function's body");
    ensure!(
        graph.attrs(function).get("cwise.state").is_none(),
        "a model with state keeps its float inputs and outputs"
    );
    let refusal =
        |role, at| Error::new(format!("{role} {at} cannot be int8, because a layer beside it runs in float"));
    for (at, input) in graph.arguments(block).to_vec().into_iter().enumerate() {
        match *graph.uses(input) {
            [(cast, _)] if is(graph, cast, "tfl.quantize") => {
                graph.set_type(input, graph.ty(graph.results(cast)[0]).clone());
                graph.replace(cast, &[input]);
            }
            [_, ..] if edit::is_single(graph.ty(input)) => return Err(refusal("input", at)),
            _ => {}
        }
    }
    for (at, output) in graph
        .operands(last)
        .to_vec()
        .into_iter()
        .enumerate()
        .filter(|&(_, y)| edit::is_single(graph.ty(y)))
        .collect::<Vec<_>>()
    {
        let cast = made_by(graph, output, "tfl.dequantize").ok_or_else(|| refusal("output", at))?;
        graph.set_operand(last, at, graph.operands(cast)[0]);
    }
    graph.restate(function);
    Ok(())
}
