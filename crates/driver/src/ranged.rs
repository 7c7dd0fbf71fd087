//! An entry that is lowered once for a range of input shapes, and padded to the capacities that a call needs.
//!
//! The sizes of one call are the *example*. Sizes that are equal in it, or of which one is the sum of two others, are taken
//! to be so always, and a size of 0 or 1 is fixed. Any size that keeps lowering or padding from working is fixed too, the
//! innermost first. One that the model halves and doubles again is taken to be a multiple of that step, if it is so in the
//! example. All of that is checked for each later call.

use crate::function::{arguments, state};
use crate::pipeline::{prepare, shape_devices};
use crate::{Device, Engine, Model, Options, Result, TensorInfo, ports, timed};
use cwise_ir::Graph;
use cwise_ir::sizes::{Cause, CountTies, Formula, Guard, Size, Sizes};
use cwise_optimize::padding::{Padded, Part, Template};
use cwise_optimize::sizes::{new_sizes, stand_in_start};
use std::collections::{BTreeMap, BTreeSet};

/// The least capacity of a cache. Each larger one takes another compilation, in the middle of a text.
const LEAST_CACHE_ROWS: i64 = 256;
/// It is less for rows so long that they would take more than this.
const LEAST_CACHE_BYTES: i64 = 16 << 20;

/// The product of all capacities up to which none is less than 16.
const FEW_POSITIONS: i64 = 512;

/// The elements of an input from which on padding costs more than further compilations.
const LARGE_INPUT: i64 = 1 << 20;

/// A dimension of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub axis: usize,
    pub input: usize,
}

/// A symbol that counts the steps in a size of an input.
#[derive(Clone, Copy)]
pub(crate) struct InputSymbol {
    pub place: Place,
    step: i64,
}

pub struct Ranged {
    pub template: Template,
    /// Their sizes are stand-ins.
    pub outputs: Vec<TensorInfo>,
    /// As [`Template::ports`].
    pub input_parts: Vec<Vec<Vec<Part>>>,
    pub output_parts: Vec<Vec<Vec<Part>>>,
    /// The symbols that a call gives.
    pub(crate) symbols: Vec<InputSymbol>,
    /// Those of the further symbols, which the model counts. Only an object has such.
    count_bounds: Vec<i64>,
    pub(crate) guards: Vec<Guard>,
}

/// The sizes of one call.
pub struct Fit {
    pub symbols: Vec<i64>,
    /// These have an item for each open length of the template.
    pub lengths: Vec<i64>,
    pub capacities: Vec<i64>,
}

/// Capacities double, and so a few programs serve all lengths. Large ones lie closer, since memory may grow with their square.
fn capacity_for(length: i64) -> i64 {
    let power = (length as u64).next_power_of_two() as i64;
    match length {
        ..=4 => 4,
        5..=16 => 16,
        17..=2048 => power,
        _ => close_capacity(length),
    }
}

/// One of four steps in each doubling.
fn close_capacity(length: i64) -> i64 {
    let step = (length as u64).next_power_of_two() / 8;
    (length as u64).next_multiple_of(step.max(1)) as i64
}

impl Ranged {
    /// None if no size but a batch can stay open. `fixed` has those that are known not to, and gets any others. It
    /// comes padded for the example.
    pub fn new(
        model: &Model,
        options: &Options,
        example: &[&[usize]],
        fixed: &mut BTreeSet<Place>,
    ) -> Option<(Ranged, Padded)> {
        let is_plain = options.engine == Engine::Native
            && options.device == Device::Cpu
            && !options.strict
            && options.rules.is_empty();
        let infos = model
            .inputs(options.entry.as_deref())
            .ok()
            .filter(|infos| is_plain && infos.iter().all(|info| info.has_rank))?;
        let mut open = BTreeSet::new();
        for (input, (info, shape)) in infos.iter().zip(example).enumerate() {
            let axes = (0..shape.len()).filter(|&axis| info.shape[axis].is_none() && shape[axis] > 1);
            open.extend(axes.map(|axis| Place { axis, input }));
        }
        loop {
            open.retain(|place| !fixed.contains(place));
            open.iter().find(|place| place.axis > 0)?;
            let blamed = match timed("lower for a range of sizes", || {
                attempt(model, options, example, &open, Ties::EqualOrSum, None)
            }) {
                Ok(ranged) => return Some(ranged),
                Err(failure) => failure.sizes,
            };
            let innermost = blamed.last().expect("some size is to blame").axis;
            fixed.extend(blamed.into_iter().filter(|place| place.axis == innermost));
        }
    }

    /// None if these shapes are outside its range.
    pub fn fit(&self, shapes: &[&[usize]]) -> Option<Fit> {
        let size_at = |place: Place| i64::try_from(*shapes.get(place.input)?.get(place.axis)?).ok();
        let steps_at =
            |&InputSymbol { place, step }: &_| Some(size_at(place).filter(|&size| size > 1)? / step);
        // Smaller sizes have ranges of their own, whose code suits them better.
        let mut symbols = self.symbols.iter().map(steps_at).collect::<Option<Vec<_>>>()?;
        symbols.extend(&self.count_bounds);
        let value = |length: &Formula| {
            i32::try_from(length.evaluate(&symbols)).ok().filter(|&length| length > 0).map(i64::from)
        };
        let open = self.template.open_lengths();
        let lengths = open.iter().map(value).collect::<Option<Vec<_>>>()?;
        let matches = |(parts, shape): (&Vec<Vec<Part>>, &&[usize])| {
            parts.iter().map(|parts| parts[0].size(&lengths) as usize).eq(shape.iter().copied())
        };
        let holds = self.input_parts.iter().zip(shapes).all(matches)
            && self.guards.iter().all(|guard| guard.holds(&symbols));
        if !holds {
            return None;
        }
        let mut capacities = Vec::from_iter(lengths.iter().map(|&length| capacity_for(length)));
        // Where the tensors are small anyway, it is cheaper to skip more than to compile once more.
        let elements = capacities.iter().fold(1, |all: i64, &capacity| all.saturating_mul(capacity));
        if elements <= FEW_POSITIONS && self.template.caches.is_empty() {
            capacities.iter_mut().for_each(|capacity| *capacity = capacity_for(5).max(*capacity));
        }
        let is_large = |(input, dims): (usize, &Vec<Vec<Part>>)| {
            let sizes = dims.iter().flatten().map(|part| part.size(&lengths));
            dims.iter().flatten().any(|part| matches!(part, Part::Open(_)))
                && sizes.fold(1, i64::saturating_mul) >= LARGE_INPUT
                && self.template.caches.iter().all(|cache| cache.input != input)
        };
        let has_large_input = self.input_parts.iter().enumerate().any(is_large);
        for at in (0..open.len()).filter(|&at| has_large_input || self.template.is_costly[at]) {
            // A capacity of 1 would broadcast.
            capacities[at] = close_capacity(lengths[at].max(2));
        }
        // The sizes of a network's layers all take their next step at once, and stay in the proportions of its windows.
        let rounded = Vec::from_iter(symbols.iter().map(|&size| close_capacity(size)));
        for at in (0..open.len()).filter(|&at| self.template.follows_windows[at]) {
            let room = i32::try_from(open[at].evaluate(&rounded)).map(i64::from);
            capacities[at] =
                room.ok().filter(|&room| room >= lengths[at]).map_or(capacities[at], |room| room.max(2));
        }
        for cache in &self.template.caches {
            let across = self.output_parts[cache.output].iter().enumerate().filter(|(d, _)| *d != cache.axis);
            let row_bytes = across
                .flat_map(|(_, parts)| parts.iter().map(|part| part.size(&capacities)))
                .fold(self.outputs[cache.output].dtype.elem().bytes() as i64, i64::saturating_mul);
            let least = LEAST_CACHE_ROWS.min(LEAST_CACHE_BYTES / row_bytes.max(1));
            let capacity = capacity_for(value(&cache.rows[1])?.max(least));
            for at in (0..open.len()).filter(|&at| cache.rows.contains(&open[at])) {
                capacities[at] = capacities[at].max(capacity);
            }
        }
        Some(Fit { symbols, lengths, capacities })
    }
}

/// Which relations between the sizes of the example are taken to hold always.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ties {
    None,
    Equal,
    EqualOrSum,
}

pub(crate) struct Failure {
    pub error: crate::Error,
    /// The open sizes that are to blame, and the numbers of the counts that are.
    pub sizes: BTreeSet<Place>,
    pub counts: BTreeSet<usize>,
}

/// What the symbols are like. An attempt that fails may tell of better ones.
#[derive(Clone, Default, PartialEq)]
struct Draw {
    /// The sizes that are taken to be multiples of these.
    steps: BTreeMap<Place, i64>,
    is_magnified: bool,
}

/// With `counts`, sizes may also depend on values, and the example must be the bounds.
pub(crate) fn attempt(
    model: &Model,
    options: &Options,
    example: &[&[usize]],
    open: &BTreeSet<Place>,
    ties: Ties,
    counts: Option<&CountTies>,
) -> Result<(Ranged, Padded), Failure> {
    let mut draw = Draw::default();
    loop {
        let before = draw.clone();
        let outcome = attempt_with(model, options, example, open, ties, counts, &mut draw);
        if outcome.is_ok() || draw == before {
            return outcome;
        }
    }
}

fn attempt_with(
    model: &Model,
    options: &Options,
    example: &[&[usize]],
    open: &BTreeSet<Place>,
    ties: Ties,
    counts: Option<&CountTies>,
    draw: &mut Draw,
) -> Result<(Ranged, Padded), Failure> {
    let mut graph = selected(model, options).map_err(|error| Failure {
        error,
        sizes: open.clone(),
        counts: [].into(),
    })?;
    let sizes = new_sizes(&graph);
    let (formulas, symbols) = related(&sizes, example, open, ties, draw);
    if let Some(ties) = counts {
        sizes.allow_counts(ties.clone());
    }
    let mut lower = || -> Result<(Ranged, Padded)> {
        let function = cwise_optimize::entry(&graph, None)?;
        if !state(&graph, function).is_empty() || arguments(&graph, function).len() != example.len() {
            return Err(crate::Error::new("the model has state, or takes tuples"));
        }
        for (input, argument) in arguments(&graph, function).to_vec().into_iter().enumerate() {
            let stated = |(axis, &size): (usize, &usize)| match formulas
                .iter()
                .find(|(place, _)| *place == Place { axis, input })
            {
                Some((_, formula)) => sizes.state_dimension(formula),
                None => sizes.state_dimension(&sizes.number(size as i64)),
            };
            let dims = example[input].iter().enumerate().map(stated).collect::<cwise_ir::Result<_>>()?;
            graph.set_type(argument, graph.ty(argument).with_dims(Some(dims)));
        }
        graph.sizes = Some(sizes.clone());
        let function = shape_devices(&mut graph, model.table)?;
        let outputs = ports::outputs(&graph, function)?;
        ports::check_fixed(&outputs)?;
        let template = Template::new(std::mem::take(&mut graph), model.table)?;
        let [input_parts, output_parts] = template.ports();
        let mut ranged = Ranged {
            template,
            outputs,
            input_parts,
            output_parts,
            symbols: symbols.clone(),
            count_bounds: sizes.count_bounds(),
            guards: sizes.guards(),
        };
        let misfit = || crate::Error::new("it does not hold for these sizes");
        let fit =
            ranged.fit(example).filter(|fit| sizes.symbol_count() == fit.symbols.len()).ok_or_else(misfit)?;
        let padded = ranged.template.padded(model.table, &fit.capacities)?;
        ranged.guards.extend_from_slice(&padded.guards);
        ranged.fit(example).ok_or_else(misfit)?;
        Ok((ranged, padded))
    };
    lower().map_err(|error| {
        tracing::info!("a size cannot stay open: {error}");
        let obstacle = sizes.take_obstacle();
        draw.is_magnified |= obstacle.as_ref().is_some_and(|it| it.cause == Cause::Small);
        for ((input, axis), step) in sizes.wished_steps() {
            if example[input][axis] as i64 % step == 0 {
                draw.steps.insert(Place { axis, input }, step);
            }
        }
        let (culprits, op) = obstacle.map(|it| (it.symbols, it.op)).unwrap_or_default();
        let blamed = formulas.iter().filter(|(_, size)| !size.formula().symbols().is_disjoint(&culprits));
        let blamed = BTreeSet::from_iter(blamed.map(|(place, _)| *place));
        let counts = BTreeSet::from_iter(culprits.iter().filter_map(|&symbol| sizes.count_number(symbol)));
        // Its own message would speak of stand-ins.
        let error = match op.filter(|_| !counts.is_empty()) {
            Some((name, place)) => {
                cwise_ir::Error::new(format!("{name} cannot work along a size that the model counts"))
                    .at(&place)
                    .into()
            }
            None => error,
        };
        Failure { error, sizes: if blamed.is_empty() { open.clone() } else { blamed }, counts }
    })
}

fn selected(model: &Model, options: &Options) -> Result<Graph> {
    let mut graph = model.selected(&Options { input_shapes: vec![], ..options.clone() })?;
    // This brings in the modules that ops hold, whose sizes must not be taken for stand-ins.
    prepare(&mut graph, model.table)?;
    Ok(graph)
}

/// A formula for each open size, and the symbols in those.
fn related(
    sizes: &Sizes,
    example: &[&[usize]],
    open: &BTreeSet<Place>,
    ties: Ties,
    draw: &Draw,
) -> (Vec<(Place, Size)>, Vec<InputSymbol>) {
    let value = |place: Place| example[place.input][place.axis] as i64;
    let mut places = Vec::from_iter(open.iter().copied());
    places.sort_by_key(|&place| value(place));
    // The lengths so far, with those that are fixed at 1.
    let has_one = example.iter().any(|shape| shape.iter().skip(1).any(|&size| size == 1));
    let mut lengths = Vec::from_iter(has_one.then(|| (1, sizes.number(1))));
    let mut formulas: Vec<(Place, Size)> = vec![];
    let mut symbols = vec![];
    for place in places {
        let is_alike = |other: Place| value(other) == value(place) && (other.axis == 0) == (place.axis == 0);
        if let Some((_, equal)) = formulas.iter().find(|(other, _)| ties != Ties::None && is_alike(*other)) {
            formulas.push((place, equal.clone()));
            continue;
        }
        let mut pairs = lengths.iter().flat_map(|one| lengths.iter().map(move |other| (one, other)));
        let is_sum = |((a, x), (b, y)): &(&(i64, Size), &(i64, Size))| {
            ties == Ties::EqualOrSum
                && place.axis > 0
                && a + b == value(place)
                && (x.as_number().is_none() || y.as_number().is_none())
        };
        let size = pairs.find(is_sum).and_then(|((_, x), (_, y))| x.plus(y).ok()).unwrap_or_else(|| {
            let step = draw.steps.get(&place).copied().unwrap_or(1);
            symbols.push(InputSymbol { place, step });
            let start = stand_in_start(place.axis, symbols.len() as i64, draw.is_magnified);
            let [size, symbol] = sizes.add_input(place.input, place.axis, step, start);
            sizes.set_example(&symbol, value(place) / step);
            size
        });
        if place.axis > 0 {
            lengths.push((value(place), size.clone()));
        }
        formulas.push((place, size));
    }
    (formulas, symbols)
}
