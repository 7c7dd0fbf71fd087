//! Works out what a graph computes from constants. Every pass asks here, and only their limits differ.
//!
//! | Function | Gives | For |
//! | --- | --- | --- |
//! | [`known`] | a constant's elements, without computing | rules |
//! | [`apply`] | one op's results, from constant operands | passes that walk forward: `fold`, `specialize` |
//! | [`within`] | a value, by following its ops back as far as [`Limits`] allow | `fold_scales` |
//! | [`computed`], [`items`] | the same for small tensors, which may hold open sizes | lowering, checks |
//! | [`demanded`] | the same through larger tensors, loops and branches | lowering, where it cannot go on without |
//!
//! The arithmetic is that of `cwise_reference`, so no op has folding code of its own.

mod constants;
mod control;
mod open;
mod tables;

pub(crate) use constants::{MAX_STEPS, SMALL, apply, apply_up_to, fixed_dimension, stored};
pub(crate) use open::{ITEMS, Item};

use crate::checks::IN_RANGE;
use cwise_ir::sizes::LEAST_STAND_IN;
use cwise_ir::{Dense, Graph, Layout, Op, Value};
use cwise_stablehlo::attrs;
use rustc_hash::FxHashMap;

/// No dimension of a tensor with this many elements can stand for an open size.
const MAX_ITEMS: i64 = LEAST_STAND_IN - 1;

/// How far back a value is followed.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Whether an op may be evaluated.
    pub admits: fn(&Graph, Op) -> bool,
    pub max_ops: usize,
}

/// For the ops with which a model computes a shape from others.
const SHAPES: Limits = Limits { admits: |graph, op| is_small_op(graph, op, MAX_ITEMS), max_ops: 256 };

/// The model would else be refused, or run in stages, so only the evaluator's own budget counts.
const ALL: Limits = Limits { admits: |_, _| true, max_ops: 1024 };

/// The elements that a constant of any dialect states.
pub fn literal(graph: &Graph, op: Op) -> Option<&Dense> {
    let is_constant = graph.operands(op).is_empty() && graph.results(op).len() == 1;
    attrs::Constant(graph.attrs(op)).value().filter(|_| is_constant)
}

/// The elements of a constant, or of a cast or broadcast of one.
pub fn known(graph: &Graph, value: Value) -> Option<Dense> {
    let op = graph.producer(value)?;
    let source = || literal(graph, graph.producer(*graph.operands(op).first()?)?);
    match &**graph.name(op) {
        "quant.scast" => source().cloned(),
        "stablehlo.broadcast_in_dim" => {
            let source = source()?;
            let targets = attrs::BroadcastInDim(graph.attrs(op)).broadcast_dimensions();
            source.try_view(&Layout::dense(source.shape()).broadcast(graph.ty(value).fixed_dims()?, targets))
        }
        _ => literal(graph, op).cloned(),
    }
}

/// Like [`known`], without quantized constants, which hold other numbers than they stand for.
pub fn numbers(graph: &Graph, value: Value) -> Option<Dense> {
    known(graph, value).filter(|_| graph.ty(value).as_tensor().is_some_and(|ty| ty.quant.is_none()))
}

/// Like [`known`], but also for what small ops compute from constants and fixed sizes.
pub(crate) fn computed(graph: &Graph, value: Value) -> Option<Dense> {
    within(graph, value, SHAPES)
}

/// Like [`computed`], for a value that a shape depends on.
pub(crate) fn demanded(graph: &Graph, value: Value) -> Option<Dense> {
    within(graph, value, ALL).or_else(|| crate::checks::pinned(graph, value))
}

/// The elements of a value that is the same for all inputs and sizes.
pub(crate) fn within(graph: &Graph, value: Value, limits: Limits) -> Option<Dense> {
    Evaluator::new(graph, limits).value(value)?.into_plain()
}

/// The elements of a small tensor of integers or truths, while sizes are open.
pub(crate) fn items(graph: &Graph, value: Value) -> Option<Vec<Item>> {
    let tensor = Evaluator::new(graph, SHAPES).value(value)?;
    open::items(graph, &tensor)
}

/// Whether an op reads and gives at most `max_elements` in each tensor, and runs no region but a plain reduction's.
pub(crate) fn is_small_op(graph: &Graph, op: Op, max_elements: i64) -> bool {
    let name = &**graph.name(op);
    let is_small = |&value: &Value| {
        graph.ty(value).fixed_dims().is_some_and(|dims| Layout::dense(dims).count() <= max_elements)
    };
    let is_plain_reduction = || {
        matches!(name, "stablehlo.reduce" | "stablehlo.scatter")
            && cwise_stablehlo::applied_op(graph, op).is_some()
    };
    graph.results(op).iter().all(is_small)
        && (name == "stablehlo.get_dimension_size" || graph.operands(op).iter().all(is_small))
        && (graph.regions(op).is_empty() || is_plain_reduction())
}

#[derive(Clone)]
enum Tensor {
    Plain(Dense),
    /// Some of its elements depend on open sizes.
    Open(Vec<Item>),
}

impl Tensor {
    fn into_plain(self) -> Option<Dense> {
        match self {
            Tensor::Plain(dense) => Some(dense),
            Tensor::Open(_) => None,
        }
    }
}

fn all_plain(tensors: &[Tensor]) -> Option<Vec<Dense>> {
    tensors.iter().cloned().map(Tensor::into_plain).collect()
}

struct Evaluator<'g> {
    graph: &'g Graph,
    limits: Limits,
    steps_left: i64,
    /// The values that were tried.
    done: FxHashMap<Value, Option<Tensor>>,
}

impl<'g> Evaluator<'g> {
    fn new(graph: &'g Graph, limits: Limits) -> Self {
        Evaluator { graph, limits, steps_left: MAX_STEPS, done: FxHashMap::default() }
    }

    fn value(&mut self, value: Value) -> Option<Tensor> {
        if let Some(dense) = known(self.graph, value) {
            return Some(Tensor::Plain(dense));
        }
        if let Some(outcome) = self.done.get(&value) {
            return outcome.clone();
        }
        let op = self.graph.producer(value)?;
        if self.done.len() >= self.limits.max_ops || !(self.limits.admits)(self.graph, op) {
            return None;
        }
        self.done.insert(value, None);
        let results = match &**self.graph.name(op) {
            "stablehlo.while" => self.loop_results(op)?,
            "stablehlo.if" | "stablehlo.case" => self.branch_results(op),
            _ => self.results(op)?.into_iter().map(Some).collect(),
        };
        self.done.extend(self.graph.results(op).iter().copied().zip(results));
        self.done[&value].clone()
    }

    fn results(&mut self, op: Op) -> Option<Vec<Tensor>> {
        let graph = self.graph;
        if let Some(sizes) = &graph.sizes {
            if let Some(items) = open::stated_sizes(graph, sizes, op) {
                return Some(vec![open::result(graph, op, items)?]);
            }
            if sizes.touch(graph, op) {
                return None;
            }
        }
        if &**graph.name(op) == IN_RANGE {
            let x = self.value(graph.operands(op)[0])?.into_plain()?;
            let &[low, high] = attrs::InRange(graph.attrs(op)).bounds() else { return None };
            let passes = x.count() <= MAX_ITEMS && x.integers().iter().all(|n| (low..=high).contains(n));
            return passes.then(|| vec![Tensor::Plain(x)]);
        }
        if !constants::is_supported(graph.name(op)) {
            return None;
        }
        let operands: Vec<Tensor> =
            graph.operands(op).iter().map(|&x| self.value(x)).collect::<Option<_>>()?;
        match all_plain(&operands) {
            Some(operands) => {
                let results = apply(graph, op, &operands, &mut self.steps_left)?;
                Some(results.into_iter().map(Tensor::Plain).collect())
            }
            None => Some(vec![open::apply(graph, op, &operands)?]),
        }
    }
}
