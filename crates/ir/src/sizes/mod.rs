//! Follows the sizes that a model leaves open through lowering, so that the result holds for all of them.
//!
//! Each open size of an input is a [`Symbol`] with a *stand-in*: a large number that types state in its place. So
//! code that copies or compares shapes works as ever. [`Sizes`] knows the [`Formula`] behind each large number that is a
//! dimension of some type, and lets no number have two. An attribute keeps its formulas in another attribute.
//!
//! Rules get a [`Size`] wherever they ask for such a number. It can be computed with, and compared where the answer is
//! the same for all sizes. Any other use is an error, which leaves an [`Obstacle`] that names the symbols. The caller
//! then fixes those and starts again: see `cwise_optimize::sizes`.
//!
//! If the symbols have *examples*, a comparison that has no one answer gives theirs, and leaves a [`Guard`]. The result
//! then holds for the sizes that pass all guards.

mod count;
mod formula;
mod guard;
mod size;
mod steps;

pub use count::CountTies;
pub use formula::{Factor, Formula, Symbol};
pub use guard::Guard;
pub use size::Size;

use crate::{Attr, Attrs, Error, Graph, Location, Name, Op, Result, Type, Value};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

/// No smaller number stands for an open size. So a tensor of few elements has a fixed shape.
pub const LEAST_STAND_IN: i64 = 257;

/// For each attribute that depends on open sizes, the numbers of its items' formulas.
pub const FORMULAS: &str = "cwise.formulas";

/// What the analysis needs to know of the ops.
pub trait Dialect: Sync {
    /// Records the formulas of an op's result sizes.
    fn derive(&self, sizes: &Sizes, graph: &Graph, op: Op) -> Result<()>;

    /// The elements of a small tensor that follows from constants and sizes.
    fn elements(&self, graph: &Graph, value: Value) -> Option<Vec<Size>>;

    /// Leaves an obstacle that says why an op in the place of `at` cannot take these operands.
    fn explain(&self, sizes: &Sizes, graph: &Graph, at: Op, name: &str, operands: &[Value], attrs: &Attrs);
}

/// What a symbol stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// How many steps a dimension of an argument of the entry has.
    Input { argument: usize, axis: usize, step: i64 },
    /// The largest of some sizes that were broadcast against each other.
    Largest(BTreeSet<Formula>),
    /// A number that the model computes from values.
    Count { number: usize },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Something needs a size as a plain number, or cannot be followed.
    Read,
    /// Two formulas have the same stand-in.
    Clash,
    /// Strides have left too little of a stand-in.
    Small,
    /// An op does not fit its operands, perhaps since some of their sizes must be equal.
    Misfit,
    /// The model runs only if the symbols of each pair are equal.
    Equal(Vec<[Symbol; 2]>),
}

/// Why lowering failed while sizes were open.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub cause: Cause,
    pub symbols: BTreeSet<Symbol>,
    /// The name and place of the op that was being lowered.
    pub op: Option<(Name, Location)>,
}

#[derive(Default)]
struct State {
    /// These three have an item for each symbol.
    origins: Vec<Origin>,
    stand_ins: Vec<i64>,
    least: Vec<i64>,
    /// It has one for each symbol, or for none.
    examples: Vec<i64>,
    guards: Vec<Guard>,
    /// The formula of each large dimension, which is a number if that is fixed.
    dimensions: FxHashMap<i64, Arc<Formula>>,
    /// The formulas that attributes refer to, and the number of each.
    formulas: Vec<Arc<Formula>>,
    numbers: FxHashMap<Arc<Formula>, i64>,
    obstacle: Option<Obstacle>,
    /// The symbols that lowering took to be no greater than a number. The lowered model must check that.
    limits: BTreeMap<Symbol, i64>,
    counting: Option<count::Counting>,
    wished_steps: BTreeMap<Symbol, i64>,
}

/// The open sizes of a graph. Its clones share all that is learned.
#[derive(Clone)]
pub struct Sizes(Arc<(Mutex<State>, &'static dyn Dialect)>);

impl Sizes {
    pub fn new(dialect: &'static dyn Dialect) -> Sizes {
        Sizes(Arc::new((Mutex::default(), dialect)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().expect("nothing panics while it is held")
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.0.1
    }

    pub fn of(&self, formula: Formula) -> Size {
        Size { sizes: self.clone(), formula: formula.into() }
    }

    pub fn number(&self, number: impl Into<i128>) -> Size {
        self.of(number.into().into())
    }

    /// A new symbol, for any size from 1 up. Its stand-in is the first prime from `start` that no dimension has.
    fn add_symbol(&self, origin: Origin, start: i64) -> Size {
        let mut state = self.state();
        let is_prime = |&n: &i64| (2..=n.isqrt()).all(|divisor| n % divisor != 0);
        let is_free = |n: &i64| !state.dimensions.contains_key(n);
        let stand_in = (start..).filter(is_prime).find(is_free).expect("primes never end");
        let size = self.of(Factor::Symbol(Symbol(state.origins.len())).into());
        state.dimensions.insert(stand_in, size.formula.clone());
        state.origins.push(origin);
        state.stand_ins.push(stand_in);
        state.least.push(1);
        size
    }

    pub fn origin(&self, symbol: Symbol) -> Origin {
        self.state().origins[symbol.0].clone()
    }

    /// The greatest value that a size may have, if it is a symbol that has one.
    pub fn limit(&self, size: &Size) -> Option<i64> {
        self.state().limits.get(&size.formula.as_symbol()?).copied()
    }

    fn largest_of(&self, formulas: [&Formula; 2]) -> Size {
        self.wish_equal(formulas[0], formulas[1]);
        let members = |formula: &Formula| match formula.as_symbol().map(|symbol| self.origin(symbol)) {
            Some(Origin::Largest(members)) => members,
            _ => BTreeSet::from([formula.clone()]),
        };
        let origin = Origin::Largest(formulas.into_iter().flat_map(members).collect());
        let known = self.state().origins.iter().position(|known| *known == origin);
        match known {
            Some(number) => self.of(Factor::Symbol(Symbol(number)).into()),
            None => {
                self.add_symbol(origin, self.of(formulas[0].clone()).present().clamp(LEAST_STAND_IN, 1 << 20))
            }
        }
    }

    /// What a dimension of a type stands for.
    pub fn dimension(&self, stated: i64) -> Size {
        let formula = self.state().dimensions.get(&stated).cloned();
        formula.map_or_else(|| self.number(stated), |formula| Size { sizes: self.clone(), formula })
    }

    pub fn dimensions(&self, stated: &[i64]) -> Vec<Size> {
        stated.iter().map(|&size| self.dimension(size)).collect()
    }

    /// Whether it is known what a dimension stands for.
    pub fn knows(&self, stated: i64) -> bool {
        stated < LEAST_STAND_IN || self.state().dimensions.contains_key(&stated)
    }

    pub fn is_open(&self, stated: i64) -> bool {
        let is_varying = |formula: &Arc<Formula>| formula.as_number().is_none();
        stated >= LEAST_STAND_IN && self.state().dimensions.get(&stated).is_some_and(is_varying)
    }

    pub fn has_open(&self, ty: &Type) -> bool {
        ty.dims().unwrap_or_default().iter().any(|&size| self.is_open(size))
    }

    /// Whether an op's operands, results or attributes depend on open sizes.
    pub fn touch(&self, graph: &Graph, op: Op) -> bool {
        let mut values = graph.operands(op).iter().chain(graph.results(op));
        Sizes::has_formulas(graph.attrs(op)) || values.any(|&value| self.has_open(graph.ty(value)))
    }

    /// The number that a type states for a dimension of this size.
    pub fn state_dimension(&self, size: &Size) -> Result<i64> {
        let stated = size.present();
        if stated < LEAST_STAND_IN {
            return match size.as_number() {
                Some(_) => Ok(stated),
                None if size.formula.period() > 1 => Err(self.refuse(Cause::Small, size.formula.symbols())),
                None => Err(size.refusal()),
            };
        }
        let known = self.state().dimensions.entry(stated).or_insert_with(|| size.formula.clone()).clone();
        if known == size.formula {
            return Ok(stated);
        }
        self.wish_equal(&known, &size.formula);
        Err(self.refuse(Cause::Clash, &known.symbols() | &size.formula.symbols()))
    }

    pub fn has_formulas(attrs: &Attrs) -> bool {
        attrs.get(FORMULAS).is_some()
    }

    /// The items of an attribute that is an integer or a list of them.
    pub fn attr(&self, attrs: &Attrs, name: &str) -> Vec<Size> {
        if let Some(Attr::Dict(all)) = attrs.get(FORMULAS)
            && let Some(numbers) = all.ints(name)
        {
            let state = self.state();
            let size = |&number: &i64| Size {
                sizes: self.clone(),
                formula: state.formulas[number as usize].clone(),
            };
            return numbers.iter().map(size).collect();
        }
        let plain = attrs.ints(name).unwrap_or_default().iter().copied().chain(attrs.int(name));
        plain.map(|number| self.number(number)).collect()
    }

    /// Sets an attribute to a list of integers, with their formulas if any is open.
    pub fn set_attr(&self, attrs: &mut Attrs, name: &str, items: &[Size]) {
        attrs.set(name, Attr::Ints(items.iter().map(Size::present).collect()));
        if items.iter().all(|item| item.as_number().is_some()) {
            return;
        }
        let State { formulas, numbers, .. } = &mut *self.state();
        let number = |item: &Size| {
            *numbers.entry(item.formula.clone()).or_insert_with(|| {
                formulas.push(item.formula.clone());
                formulas.len() as i64 - 1
            })
        };
        let all = if let Some(Attr::Dict(all)) = attrs.remove(FORMULAS) { all } else { Attrs::default() };
        attrs.set(FORMULAS, Attr::Dict(all.with(name, Attr::Ints(items.iter().map(number).collect()))));
    }

    /// Leaves an obstacle, and gives the error that goes with it.
    pub fn refuse(&self, cause: Cause, symbols: BTreeSet<Symbol>) -> Error {
        self.state().obstacle = Some(Obstacle { cause, symbols, op: None });
        Error::new("this depends on the value of an open size")
    }

    /// Refuses an op, for all the open sizes that it touches.
    pub fn refuse_op(&self, cause: Cause, graph: &Graph, op: Op) -> Error {
        let error = self.refuse(cause, self.symbols_at(graph, op));
        self.blame(graph, op);
        error.at(graph.location(op))
    }

    /// Says that lowering failed at this op. Without a better cause, that is all the open sizes that it touches.
    pub fn blame(&self, graph: &Graph, op: Op) {
        let op = graph.owner(op).filter(|_| graph.is_last(op)).unwrap_or(op);
        let touched = || Obstacle { cause: Cause::Read, symbols: self.symbols_at(graph, op), op: None };
        let mut obstacle = self.take_obstacle().unwrap_or_else(touched);
        obstacle.op.get_or_insert_with(|| (graph.name(op).clone(), graph.location(op).clone()));
        self.state().obstacle = Some(obstacle);
    }

    pub fn take_obstacle(&self) -> Option<Obstacle> {
        self.state().obstacle.take()
    }

    fn symbols_at(&self, graph: &Graph, op: Op) -> BTreeSet<Symbol> {
        let returned = graph.regions(op).iter().flatten().flat_map(|&block| graph.returned(block));
        let mut found = vec![];
        for &value in graph.operands(op).iter().chain(graph.results(op)).chain(returned) {
            found.extend(self.dimensions(graph.ty(value).dims().unwrap_or_default()));
            found.extend(self.dialect().elements(graph, value).unwrap_or_default());
        }
        for (name, _) in graph.attrs(op).iter() {
            found.extend(self.attr(graph.attrs(op), name));
        }
        found.iter().flat_map(|size| size.formula.symbols()).collect()
    }
}

impl Graph {
    /// Takes the outcome of lowering an op. An open size that could not be read on the way counts only if that failed.
    pub fn settle_obstacle<T>(&self, op: Op, outcome: Result<T>) -> Result<T> {
        match (&self.sizes, &outcome) {
            (Some(sizes), Ok(_)) => _ = sizes.take_obstacle(),
            (Some(sizes), Err(_)) => sizes.blame(self, op),
            (None, _) => {}
        }
        outcome
    }
}
