//! Finds which of an entry's open sizes can stay open, by lowering it while [`cwise_ir::sizes`] follows them.
//!
//! All start open and independent. Each time that lowering fails, the sizes in its way are made equal or are fixed,
//! and it starts again. Rules need no care, since they cannot read an open size as a number. A pass in Rust can: it
//! must only copy sizes, or ask [`Sizes::touch`] as `fold` does, or run [`guarded`].

mod rows;
mod values;

pub(crate) use crate::evaluate::computed;
pub(crate) use values::fold_sizes;
pub use values::{SIZES, sizes_in, sizes_op};

use crate::entry;
use crate::evaluate::{self, Item};
use cwise_ir::sizes::{Cause, Obstacle, Origin, Size, Sizes, Symbol};
use cwise_ir::{Attr, Error, Graph, Location, Name, OPEN, Op, Result, Value};
use std::collections::{BTreeMap, BTreeSet};

/// Where the stand-ins start. Other sizes than the first are often halved several times, and must stay large.
const FIRST_BATCH: i64 = 1009;
const FIRST_LENGTH: i64 = 50_021;
/// How much larger those become if strides leave too little of one, as in a model of sound.
const MAGNIFICATION: i64 = 32;
/// How often other stand-ins are tried, since two formulas may have the same value by chance.
const MAX_REDRAWS: i64 = 2;

/// An open dimension of an argument of the entry.
#[derive(Clone, Debug)]
pub struct OpenSize {
    pub argument: usize,
    pub axis: usize,
    pub fate: Fate,
    /// The greatest value for which the lowered model holds. It has to check that.
    pub limit: Option<i64>,
    /// Likewise, it holds only for multiples of this.
    pub step: i64,
}

#[derive(Clone, Debug)]
pub enum Fate {
    Independent,
    /// It must equal the earlier open size with this number. The model itself may not ask for that, if it broadcasts
    /// one against the other; then `is_demanded` is false, and the lowered model has to check it.
    Tied {
        to: usize,
        is_demanded: bool,
    },
    /// It is 1, because of this op if one is to blame.
    Fixed(Option<(Name, Location)>),
}

/// Lowering failed even so.
pub struct Failure {
    pub error: Error,
    /// The argument with an open size that may be the cause, and that is no batch. No default would suit such a size.
    pub unfixed: Option<usize>,
    pub op: Option<(Name, Location)>,
}

/// Runs `lower` on the graph, with as many of the open sizes of its first `count` arguments open as that allows. Those
/// that stay so are stand-ins in the types, and the graph's `sizes` has their formulas.
pub fn lower_with_open_sizes(
    graph: &Graph,
    count: usize,
    lower: impl Fn(Graph) -> Result<Graph>,
) -> Result<(Graph, Vec<OpenSize>), Box<Failure>> {
    let plain = |error| Box::new(Failure { error, unfixed: None, op: None });
    let arguments = graph.arguments(graph.body(entry(graph, None).map_err(plain)?));
    let mut search = Search { arguments, open: vec![], redraws: 0, is_magnified: false };
    for (argument, &value) in arguments.iter().enumerate().take(count) {
        let axes =
            graph.ty(value).dims().unwrap_or_default().iter().enumerate().filter(|(_, size)| **size == OPEN);
        search.open.extend(axes.map(|(axis, _)| OpenSize {
            argument,
            axis,
            fate: Fate::Independent,
            limit: None,
            step: 1,
        }));
    }
    loop {
        let attempt = search.with_stand_ins(graph).map_err(plain)?;
        let sizes = attempt.sizes.clone();
        let stated = attempt.types(arguments);
        let error = match lower(attempt) {
            Ok(lowered) => {
                for size in &mut search.open {
                    let stand_in = stated[size.argument].dims().unwrap_or_default()[size.axis];
                    size.limit = sizes.as_ref().and_then(|sizes| sizes.limit(&sizes.dimension(stand_in)));
                }
                return Ok((lowered, search.open));
            }
            Err(error) => error,
        };
        let Some(sizes) = sizes else {
            let help = "an open size could not be kept, and was fixed at 1: `--shape` chooses another";
            return Err(plain(if search.open.is_empty() || error.help.is_some() {
                error
            } else {
                error.help(help)
            }));
        };
        let obstacle = sizes.take_obstacle().filter(|obstacle| !obstacle.symbols.is_empty());
        if let Err(argument) = search.give_way(&sizes, obstacle.as_ref()) {
            return Err(Box::new(Failure {
                error,
                unfixed: Some(argument),
                op: obstacle.and_then(|it| it.op),
            }));
        }
    }
}

struct Search<'g> {
    arguments: &'g [Value],
    open: Vec<OpenSize>,
    redraws: i64,
    is_magnified: bool,
}

impl Search<'_> {
    /// The first of the open sizes that are tied to this one.
    fn leader(&self, number: usize) -> usize {
        if let Fate::Tied { to, .. } = self.open[number].fate { self.leader(to) } else { number }
    }

    fn independent(&self) -> BTreeSet<usize> {
        (0..self.open.len()).filter(|&number| matches!(self.open[number].fate, Fate::Independent)).collect()
    }

    fn with_stand_ins(&self, graph: &Graph) -> Result<Graph> {
        let mut graph = graph.clone();
        let sizes = Sizes::new(&rows::Core);
        if !self.independent().is_empty() {
            note_fixed_sizes(&sizes, &graph);
            graph.sizes = Some(sizes.clone());
        }
        let mut stated = vec![];
        for (&OpenSize { argument, axis, ref fate, step, .. }, number) in self.open.iter().zip(0..) {
            let size = match fate {
                Fate::Independent => {
                    let start = stand_in_start(axis, number + 3 * self.redraws, self.is_magnified);
                    sizes.state_dimension(&sizes.add_input(argument, axis, step, start)[0])?
                }
                Fate::Tied { to, .. } => stated[*to],
                Fate::Fixed(_) => 1,
            };
            stated.push(size);
            let ty = graph.ty(self.arguments[argument]);
            let mut dims = ty.dims().unwrap_or_default().to_vec();
            dims[axis] = size;
            graph.set_type(self.arguments[argument], ty.with_dims(Some(dims)));
        }
        Ok(graph)
    }

    /// The numbers of the open sizes that a symbol follows from.
    fn behind(&self, sizes: &Sizes, symbol: Symbol) -> BTreeSet<usize> {
        match sizes.origin(symbol) {
            Origin::Input { argument, axis, .. } => self
                .open
                .iter()
                .position(|size| (size.argument, size.axis) == (argument, axis))
                .into_iter()
                .collect(),
            Origin::Largest(members) => {
                let symbols = members.iter().flat_map(|member| member.symbols());
                symbols.flat_map(|symbol| self.behind(sizes, symbol)).collect()
            }
            Origin::Count { .. } => unreachable!("this search allows no counts"),
        }
    }

    /// Tells whether any were not tied before.
    fn tie(&mut self, numbers: impl IntoIterator<Item = usize>, is_demanded: bool) -> bool {
        let mut leaders = BTreeSet::from_iter(numbers.into_iter().map(|number| self.leader(number)));
        let Some(to) = leaders.pop_first() else { return false };
        for &number in &leaders {
            self.open[number].fate = Fate::Tied { to, is_demanded };
        }
        !leaders.is_empty()
    }

    /// Ties those that are the same dimension of different inputs, for the first such dimension.
    fn tie_alike(&mut self, numbers: &BTreeSet<usize>) -> bool {
        let mut by_axis = BTreeMap::<usize, Vec<usize>>::new();
        for &number in numbers {
            by_axis.entry(self.open[number].axis).or_default().push(number);
        }
        by_axis.into_values().any(|alike| self.tie(alike, false))
    }

    /// Removes an obstacle. Fails with an argument whose open size would have to be fixed, but is no batch.
    fn give_way(&mut self, sizes: &Sizes, obstacle: Option<&Obstacle>) -> Result<(), usize> {
        let Some(obstacle) = obstacle else { return self.fix_batches(&self.independent(), None) };
        let each = Vec::from_iter(obstacle.symbols.iter().map(|&symbol| self.behind(sizes, symbol)));
        let blamed: BTreeSet<usize> = each.iter().flatten().copied().collect();
        let has_given_way = match &obstacle.cause {
            Cause::Equal(pairs) => pairs.iter().fold(false, |has_tied, pair| {
                let is_input = |&symbol: &Symbol| matches!(sizes.origin(symbol), Origin::Input { .. });
                let numbers = &self.behind(sizes, pair[0]) | &self.behind(sizes, pair[1]);
                self.tie(numbers, pair.iter().all(is_input)) || has_tied
            }),
            Cause::Clash if self.redraws < MAX_REDRAWS => {
                self.redraws += 1;
                true
            }
            Cause::Small if !self.is_magnified => {
                self.is_magnified = true;
                true
            }
            // Sizes that were broadcast against each other are equal in all but rare calls.
            _ if each.iter().any(|numbers| self.tie_alike(numbers)) => true,
            Cause::Misfit if self.take_steps(sizes, &blamed) => true,
            Cause::Misfit => self.tie_alike(&blamed),
            Cause::Clash => self.take_steps(sizes, &blamed),
            Cause::Read | Cause::Small => false,
        };
        if has_given_way { Ok(()) } else { self.fix_batches(&blamed, obstacle.op.as_ref()) }
    }

    /// Tells whether lowering has wished for larger steps of any of these.
    fn take_steps(&mut self, sizes: &Sizes, blamed: &BTreeSet<usize>) -> bool {
        let wishes = sizes.wished_steps();
        let mut has_changed = false;
        for &number in blamed {
            let size = &mut self.open[number];
            if let Some(&step) = wishes.get(&(size.argument, size.axis)) {
                size.step = step;
                has_changed = true;
            }
        }
        has_changed
    }

    fn fix_batches(&mut self, blamed: &BTreeSet<usize>, op: Option<&(Name, Location)>) -> Result<(), usize> {
        let tied_to = |leader: usize| {
            Vec::from_iter((0..self.open.len()).filter(|&number| self.leader(number) == leader))
        };
        let are_batches = |numbers: &Vec<usize>| numbers.iter().all(|&number| self.open[number].axis == 0);
        let (batches, others): (Vec<_>, Vec<_>) =
            blamed.iter().map(|&leader| tied_to(leader)).partition(are_batches);
        if batches.is_empty() {
            return Err(self.open[others[0][0]].argument);
        }
        for number in batches.concat() {
            self.open[number].fate = Fate::Fixed(op.cloned());
        }
        Ok(())
    }
}

/// From where to look for the stand-in with this number. They are far apart, so that the quotients of two seldom meet.
pub fn stand_in_start(axis: usize, number: i64, is_magnified: bool) -> i64 {
    let first = if axis == 0 { FIRST_BATCH } else { FIRST_LENGTH };
    (first + first * number / 7) * if is_magnified { MAGNIFICATION } else { 1 }
}

/// Sizes that have no symbols yet, for a graph.
pub fn new_sizes(graph: &Graph) -> Sizes {
    let sizes = Sizes::new(&rows::Core);
    note_fixed_sizes(&sizes, graph);
    sizes
}

/// Keeps the sizes that the model states from being taken for stand-ins.
fn note_fixed_sizes(sizes: &Sizes, graph: &Graph) {
    let values = (0..graph.value_capacity()).map(Value::from_index);
    let mut shapes = Vec::from_iter(values.filter_map(|value| graph.ty(value).dims()));
    for op in graph.walk(graph.top()) {
        for attr in graph.attrs(op).iter().flat_map(|(_, attr)| attr.items()) {
            if let Attr::Dense(dense) = attr {
                shapes.push(dense.shape());
            }
        }
    }
    for size in shapes.concat().into_iter().filter(|&size| !sizes.knows(size)) {
        sizes.state_dimension(&sizes.number(size)).expect("there are no formulas yet");
    }
}

/// Runs a pass that takes stand-ins for plain numbers. It fails if that replaces an op which touches open sizes, unless
/// the op's name is among those for which the pass `only_copies` sizes.
pub fn guarded(
    graph: &mut Graph,
    only_copies: &[&str],
    pass: impl FnOnce(&mut Graph) -> Result<()>,
) -> Result<()> {
    let Some(sizes) = graph.sizes.clone() else { return pass(graph) };
    let before = graph.clone();
    let outcome = pass(graph);
    for op in before.walk(before.top()) {
        let is_gone = outcome.is_ok() && graph.block_of(op).is_none();
        if is_gone && !only_copies.contains(&&**before.name(op)) && sizes.touch(&before, op) {
            return Err(sizes.refuse_op(Cause::Read, &before, op));
        }
    }
    outcome.and_then(|()| derive_all(graph))
}

/// Checks that every size in the graph is accounted for.
pub fn derive_all(graph: &Graph) -> Result<()> {
    let Some(sizes) = &graph.sizes else { return Ok(()) };
    for op in graph.walk(graph.top()) {
        graph.settle_obstacle(op, sizes.dialect().derive(sizes, graph, op))?;
    }
    Ok(())
}

/// Learns from an assertion on sizes, which holds for some of them. Fails if it makes two symbols one.
pub(crate) fn assume(sizes: &Sizes, graph: &Graph, assertion: Op) -> Result<()> {
    let truths =
        evaluate::items(graph, graph.operands(assertion)[0]).filter(|_| rows::always_runs(graph, assertion));
    let symbol = |size: &Size| size.formula().as_symbol();
    match truths.as_deref() {
        Some([Item::Positive(size)]) => size.assume_positive(),
        Some([Item::Equal(a, b)]) if let Some(pair) = symbol(a).zip(symbol(b)).map(<[Symbol; 2]>::from) => {
            return Err(sizes.refuse(Cause::Equal(vec![pair]), pair.into()));
        }
        _ => {}
    }
    Ok(())
}
