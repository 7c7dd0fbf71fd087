//! Internal to cwise: sorting, FFT, linear algebra and other large ops, written in core ops.
//!
//! A routine is a function from an op's operands to its results. docs/routines.md has their methods and costs.

mod algorithm;
mod bodies;
mod builder;
mod fft;
mod linear;
mod quantized;
mod random;
mod shorthands;
mod sort;
mod tensor;
mod windows;

pub use fft::passes::table_bytes as fft_pass_table_bytes;
pub use fft::products::table_bytes as fft_table_bytes;
pub use quantized::dequantize;
pub use sort::{recognize_top_k, sort_by_keys};

use builder::Builder;
use cwise_ir::table::Table;
use cwise_ir::{Attrs, Block, Elem, Error, Graph, Op, Place, Result, Type, ensure};
use cwise_stablehlo::attrs;
use linear::{Algorithms, CoreOps};
use tensor::T;

/// The op that a routine replaces.
struct Site<'b> {
    builder: &'b Builder,
    op: Op,
    operands: Vec<T<'b>>,
    attrs: Attrs,
    blocks: Vec<Block>,
    results: Vec<Type>,
}

impl Site<'_> {
    fn result(&self, index: usize) -> (Elem, &[i64]) {
        self.results[index].elem().zip(self.results[index].dims()).expect("a checked type")
    }
}

/// Its results may have any shapes with the right numbers of elements, and be wider floats than the op's.
type Routine = for<'b> fn(&Site<'b>) -> Result<Vec<T<'b>>>;

/// The ops that no engine knows.
static ROUTINES: &[(&str, Routine)] = &[
    ("chlo.top_k", sort::top_k),
    ("stablehlo.fft", fft::products::fft),
    ("stablehlo.cholesky", linear::cholesky::<CoreOps>),
    ("stablehlo.triangular_solve", linear::triangular_solve::<CoreOps>),
    ("stablehlo.rng", random::rng),
    ("stablehlo.rng_bit_generator", random::rng_bit_generator),
    ("stablehlo.select_and_scatter", windows::select_and_scatter),
    ("stablehlo.map", |op| Ok(op.builder.apply(op.blocks[0], &op.operands))),
    ("stablehlo.batch_norm_inference", shorthands::batch_norm_inference),
    ("stablehlo.batch_norm_training", shorthands::batch_norm_training),
    ("stablehlo.batch_norm_grad", shorthands::batch_norm_grad),
    ("stablehlo.dot", shorthands::dot),
    ("stablehlo.einsum", shorthands::einsum),
    ("stablehlo.unary_einsum", shorthands::einsum),
    ("stablehlo.uniform_quantize", quantized::uniform_quantize),
    ("stablehlo.uniform_dequantize", quantized::uniform_dequantize),
];

/// The names of the ops that are routines.
pub fn ops() -> impl Iterator<Item = &'static str> {
    ROUTINES.iter().map(|&(name, _)| name).chain(["stablehlo.sort"])
}

fn called(target: &str) -> Option<Routine> {
    match target {
        "mhlo.topk" | "TopK" => Some(sort::top_k),
        "ApproxTopK" => Some(sort::approx_top_k),
        _ => linear::call::<CoreOps>(target),
    }
}

/// Whether a custom call with this target is a routine.
pub fn answers(target: &str) -> bool {
    called(target).is_some()
}

/// Replaces the ops and custom calls that no engine knows by their routines.
pub fn expand(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| match &**graph.name(op) {
        "stablehlo.custom_call" => called(attrs::call_target(graph.attrs(op))?),
        _ if windows::is_complex_scan(graph, op) => Some(windows::scan_by_pairs as Routine),
        "stablehlo.reduce" | "stablehlo.reduce_window" | "stablehlo.scatter" => {
            bodies::promotes(graph, op).then_some(bodies::promote as Routine)
        }
        name => ROUTINES.iter().find(|row| row.0 == name).map(|row| row.1),
    })
}

/// Hands factorizations and triangular systems to their algorithms for a CPU.
pub fn choose_linear_algebra(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| -> Option<Routine> {
        match graph.name(op).strip_prefix("stablehlo.")? {
            "cholesky" => Some(linear::cholesky::<Algorithms>),
            "triangular_solve" => Some(linear::triangular_solve::<Algorithms>),
            "custom_call" => linear::call::<Algorithms>(attrs::call_target(graph.attrs(op))?),
            _ => None,
        }
    })
}

/// Replaces the ops that the evaluator knows, and the scheduler does not. So the evaluator can judge these routines.
pub fn expand_for_native(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| -> Option<Routine> {
        let is_general = || !bodies::is_elementwise(graph, graph.body(op));
        match graph.name(op).strip_prefix("stablehlo.")? {
            "sort" => Some(sort::sort),
            "reduce" if is_general() => Some(bodies::reduce),
            "scatter" if is_general() => Some(bodies::scatter),
            "reduce_window" if is_general() => Some(windows::reduce_window),
            "bitcast_convert" if shorthands::regroups_bits(graph, op) => Some(shorthands::regroup_bits),
            _ => None,
        }
    })
}

/// Replaces Fourier transforms by passes of an algorithm.
pub fn expand_fft(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| (&**graph.name(op) == "stablehlo.fft").then_some(fft::passes::fft as Routine))
}

/// Replaces every sort, reduction and scatter by loops, for a format whose ops have no regions.
pub fn expand_bodies(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| -> Option<Routine> {
        match graph.name(op).strip_prefix("stablehlo.")? {
            "sort" => Some(sort::sort),
            "reduce" => Some(bodies::reduce),
            "scatter" => Some(bodies::scatter),
            "reduce_window" => Some(windows::reduce_window),
            _ => None,
        }
    })
}

/// Makes long cumulative sums, products and extremes take linear time. It reorders their terms.
pub fn shorten_scans(graph: &mut Graph, _: &Table) -> Result<()> {
    replace(graph, |graph, op| windows::is_long_scan(graph, op).then_some(windows::scan as Routine))
}

fn replace(graph: &mut Graph, find: impl Fn(&Graph, Op) -> Option<Routine>) -> Result<()> {
    // Inner ops go first, because a routine may copy its op's regions.
    for op in graph.walk(graph.top()).into_iter().rev() {
        let Some(routine) = find(graph, op) else { continue };
        let name = attrs::call_target(graph.attrs(op)).unwrap_or(graph.name(op)).to_string();
        let placed = rewrite(graph, op, |site| run(site, routine));
        placed.map_err(|error| error.about(&name).at(graph.location(op)))?;
    }
    Ok(())
}

fn rewrite(
    graph: &mut Graph,
    op: Op,
    build: impl for<'b> FnOnce(&Site<'b>) -> Result<Vec<T<'b>>>,
) -> Result<()> {
    let (operands, results) = (graph.operands(op).to_vec(), graph.types(graph.results(op)));
    let (attrs, blocks, location) =
        (graph.attrs(op).clone(), graph.regions(op).concat(), graph.location(op).clone());
    let builder = Builder { graph: std::mem::take(graph).into(), place: Place::Before(op).into(), location };
    let site = Site { builder: &builder, op, operands: builder.tensors(&operands), attrs, blocks, results };
    let new = build(&site).map(|new| new.iter().map(|x| x.value).collect::<Vec<_>>());
    *graph = builder.graph.take();
    graph.replace(op, &new?);
    Ok(())
}

fn run<'b>(op: &Site<'b>, routine: Routine) -> Result<Vec<T<'b>>> {
    for ty in op.operands.iter().map(|x| x.ty()).chain(op.results.iter().cloned()) {
        let Some(dims) = ty.fixed_dims() else { return Err(Error::new(format!("{ty} has no fixed shape"))) };
        ensure!(dims.iter().product::<i64>() <= i32::MAX.into(), "{ty} has 2^31 elements or more");
    }
    let stated = (0..op.results.len()).map(|index| op.result(index));
    if stated.clone().all(|(_, dims)| dims.contains(&0)) {
        let empty = |((elem, dims), ty)| quantized::cast(op.builder.zeros(elem, dims), ty);
        return Ok(stated.zip(&op.results).map(empty).collect());
    }
    let results = routine(op)?;
    ensure!(results.len() == stated.len(), "gives {} results, not {}", results.len(), stated.len());
    let fit = |(x, ty): (T<'b>, &Type)| {
        let (elem, dims) = ty.elem().zip(ty.dims()).expect("a checked type");
        let is_near = x.count() == dims.iter().product()
            && (x.elem() == elem || x.elem().is_float() && elem.is_float());
        let fitted = if is_near { x.to(elem).reshape(dims) } else { x };
        ensure!(fitted.ty() == *ty, "gives {}, but the model says {ty}", x.ty());
        Ok(fitted)
    };
    results.into_iter().zip(&op.results).map(fit).collect()
}
