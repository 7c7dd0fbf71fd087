//! Makes one function of fixed shapes serve a range of sizes.
//!
//! A [`Template`] is an entry that was lowered with its sizes open. Each open dimension gets a *capacity*, which its
//! tensors have in its place, and a *length*, which is a further input. The elements beyond a length are *padding*. They
//! may hold anything, NaN included, so each op that would take them in is given a mask (`ops.rs`). An op without a row
//! there keeps its sizes from being open. Nothing is sampled: what lowering or padding takes for granted is a guard, which
//! each call must pass.
//!
//! A *cache* is an input that a result only adds rows to. Its capacity is that of the result, so that this can take its
//! place, and its padding is zeros.

mod caches;
mod counts;
mod dense;
mod dimensions;
mod indices;
mod masks;
mod moves;
mod ops;
mod orders;
mod windows;

pub use caches::Cache;
pub use dimensions::Part;

use crate::build::Builder;
use crate::{cse, entry, remove_dead_code};
use cwise_ir::sizes::{FORMULAS, Formula, Guard, Sizes};
use cwise_ir::table::Table;
use cwise_ir::{Elem, Graph, Op, Result, Type, Value};
use dimensions::Dimensions;
use rustc_hash::FxHashSet;

/// The composites that are padded as they are, since later passes look for them.
pub(crate) const KEPT_COMPOSITES: [&str; 4] =
    ["cwise.softmax", "cwise.log_softmax", "cwise.block_product", "cwise.requantize"];

pub struct Template {
    graph: Graph,
    function: Op,
    sizes: Sizes,
    dimensions: Dimensions,
    pub caches: Vec<Cache>,
    /// For each open length, whether a costly op will work on all its padding, as a product in a loop does.
    pub is_costly: Vec<bool>,
    /// For each, whether it follows from the sizes that convolutions and pools move along, and from no others.
    pub follows_windows: Vec<bool>,
}

/// A template with capacities.
pub struct Padded {
    /// Its inputs are the template's, and then a scalar for each of `lengths`. Those start with the open lengths.
    pub graph: Graph,
    pub lengths: Vec<Length>,
    /// They are the same for all capacities.
    pub guards: Vec<Guard>,
    /// Whether it has one more result, which tells that a write to a cache was held back by its floor.
    pub reports_overwrites: bool,
}

#[derive(Clone, PartialEq)]
pub enum Length {
    Open(Formula),
    /// Any other number that follows from the sizes. It alone is an `i64`, and may wrap.
    Derived(Formula),
    /// The rows of a cache that must not change: this many if others can see them, and else 0.
    Floor(Formula),
}

impl Length {
    fn formula(&self) -> &Formula {
        let (Length::Open(formula) | Length::Derived(formula) | Length::Floor(formula)) = self;
        formula
    }

    pub fn elem(&self) -> Elem {
        if matches!(self, Length::Derived(_)) { Elem::I64 } else { Elem::I32 }
    }
}

impl Template {
    /// Takes a graph that has been through the shaping passes with its sizes open. A failure leaves an obstacle.
    pub fn new(mut graph: Graph, table: &Table) -> Result<Template> {
        crate::rules::expand_for_padding(&mut graph, table)?;
        // The layers of a model build the same masks and make the same checks.
        cse(&mut graph, table)?;
        crate::checks::drop_repeated(&mut graph);
        crate::sizes::derive_all(&graph)?;
        let sizes = graph.sizes.clone().expect("open sizes");
        let function = entry(&graph, None)?;
        counts::check(&graph, &sizes, function)?;
        let dimensions = Dimensions::of(&graph, function, &sizes)?;
        let caches = caches::find(&graph, function, &sizes);
        let is_costly = dimensions.in_costly_ops(&graph, function, &sizes);
        let moved_along = windows::symbols(&graph, function, &sizes);
        let follows_windows =
            dimensions.lengths.iter().map(|it| it.symbols().is_subset(&moved_along)).collect();
        Ok(Template { graph, function, sizes, dimensions, caches, is_costly, follows_windows })
    }

    /// The lengths that each have a capacity.
    pub fn open_lengths(&self) -> &[Formula] {
        &self.dimensions.lengths
    }

    /// The dimensions of each input and of each result, as the parts that are padded.
    pub fn ports(&self) -> [Vec<Vec<Vec<Part>>>; 2] {
        let body = self.graph.body(self.function);
        let parts =
            |&value: &Value| self.shape(value).iter().map(|size| self.dimensions.parts(size)).collect();
        [self.graph.arguments(body), self.graph.returned(body)]
            .map(|values| values.iter().map(parts).collect())
    }

    fn shape(&self, value: Value) -> Vec<Formula> {
        shape(&self.graph, &self.sizes, value)
    }

    /// Takes a capacity for each of [`Template::open_lengths`]. A failure leaves an obstacle.
    pub fn padded(&self, table: &Table, capacities: &[i64]) -> Result<Padded> {
        let mut graph = self.graph.clone();
        graph.sizes = None;
        let body = graph.body(self.function);
        let mut padder = Padder::new(self, capacities, Builder::before(&mut graph, table, self.function));
        for length in self.open_lengths() {
            padder.input(Length::Open(length.clone()));
        }
        padder.pad_all()?;
        let Padder { lengths, guards, overwrites, mut builder, .. } = padder;

        let last = builder.graph.terminator(body).expect("a verified function");
        builder.place = cwise_ir::Place::Before(last);
        let mut results = builder.graph.operands(last).to_vec();
        if let Some((&first, others)) = overwrites.split_first() {
            results
                .push(others.iter().try_fold(first, |any, &one| builder.plain("stablehlo.or", &[any, one]))?);
        }
        graph.attrs_mut(self.function).remove("arg_attrs");
        graph.attrs_mut(self.function).remove("res_attrs");
        graph.set_returned(self.function, &results);
        graph.restate(self.function);
        remove_dead_code(&mut graph, table)?;
        let lengths = lengths.into_iter().map(|(length, _)| length).collect();
        Ok(Padded { graph, lengths, guards, reports_overwrites: !overwrites.is_empty() })
    }
}

fn shape(graph: &Graph, sizes: &Sizes, value: Value) -> Vec<Formula> {
    graph
        .ty(value)
        .dims()
        .unwrap_or_default()
        .iter()
        .map(|&size| sizes.dimension(size).formula().clone())
        .collect()
}

fn is_open(size: &Formula) -> bool {
    size.as_number().is_none()
}

/// It changes a copy of the template, whose ops and values have the same numbers.
struct Padder<'a> {
    template: &'a Template,
    capacities: &'a [i64],
    builder: Builder<'a>,
    /// Each with its input.
    lengths: Vec<(Length, Value)>,
    guards: Vec<Guard>,
    /// The template's values whose padding is all zeros.
    zero_padded: FxHashSet<Value>,
    /// For each write to a cache, whether it was held back.
    overwrites: Vec<Value>,
}

impl<'a> Padder<'a> {
    fn new(template: &'a Template, capacities: &'a [i64], builder: Builder<'a>) -> Padder<'a> {
        let arguments = template.graph.arguments(template.graph.body(template.function));
        let zero_padded = template.caches.iter().map(|cache| arguments[cache.input]).collect();
        Padder {
            template,
            capacities,
            builder,
            zero_padded,
            lengths: vec![],
            guards: vec![],
            overwrites: vec![],
        }
    }

    fn pad_all(&mut self) -> Result<()> {
        let Template { graph, sizes, function, .. } = self.template;
        let ops = graph.walk(graph.body(*function));
        for value in dimensions::open_values(graph, *function, sizes) {
            let capacities = self.template.shape(value).iter().map(|size| self.capacity(size)).collect();
            self.builder.graph.set_type(value, graph.ty(value).with_dims(Some(capacities)));
        }
        for op in ops.into_iter().filter(|&op| sizes.touch(graph, op)) {
            self.builder.place = cwise_ir::Place::Before(op);
            self.builder.location = graph.location(op).clone();
            self.builder.graph.attrs_mut(op).remove(FORMULAS);
            let outcome = graph.settle_obstacle(op, ops::pad(self, op));
            outcome.map_err(|error| error.about(graph.name(op)).at(graph.location(op)))?;
        }
        let results = graph.returned(graph.body(*function));
        let is_clean = |cache: &Cache| self.zero_padded.contains(&results[cache.output]);
        cwise_ir::ensure!(self.template.caches.iter().all(is_clean), "a cache's padding would not stay zero");
        Ok(())
    }

    fn capacity(&self, size: &Formula) -> i64 {
        let parts = self.template.dimensions.parts(size);
        parts.iter().map(|part| part.size(self.capacities)).fold(1, i64::saturating_mul)
    }

    fn input(&mut self, length: Length) -> Value {
        if let Some((_, known)) = self.lengths.iter().find(|(known, _)| *known == length) {
            return *known;
        }
        let body = self.builder.graph.body(self.template.function);
        let input = self.builder.graph.add_argument(body, Type::tensor([], length.elem()));
        self.lengths.push((length, input));
        input
    }

    /// A formula as a scalar of this integer type.
    fn number(&mut self, formula: &Formula, elem: Elem) -> Result<Value> {
        match formula.as_number() {
            Some(number) => Ok(self.scalar(elem, number as u64)),
            None => {
                let is_length = self.template.open_lengths().contains(formula);
                let input =
                    self.input(if is_length { Length::Open } else { Length::Derived }(formula.clone()));
                if elem == self.elem(input) { Ok(input) } else { self.builder.convert(input, elem) }
            }
        }
    }

    /// Rules out the calls in which `low` is greater than `high`.
    fn guard_order(&mut self, low: &Formula, high: &Formula) {
        let guard = Guard::at_least(high.minus(low), 0);
        if !self.guards.contains(&guard) {
            self.guards.push(guard);
        }
    }

    /// The error for an op that cannot be padded because of these sizes.
    fn refusal<'f>(&self, culprits: impl IntoIterator<Item = &'f Formula>) -> cwise_ir::Error {
        dimensions::refusal(&self.template.sizes, culprits)
    }
}
