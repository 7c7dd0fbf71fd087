//! Cuts a function at its exchanges, into segments that compile as plain functions and the steps that connect them.
//! An exchange or an effect comes as early as it can and any other op as late, so independent exchanges share one cut.

use super::{EXCHANGE, OWN};
use crate::checks::is_check;
use crate::conditions::is_host_call;
use crate::cse::is_pure;
use crate::extract;
use cwise_ir::table::Table;
use cwise_ir::{Block, Graph, Op, Result, Type, Value, bail};
use cwise_stablehlo::sharding::{self, Pattern};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Ops that cost nothing where they are read, so each segment has its own copy.
const VIEWS: [&str; 4] = [OWN, "stablehlo.broadcast_in_dim", "stablehlo.reshape", "stablehlo.slice"];

/// Values wait in numbered slots, of which the first are the function's arguments. A step reads only slots that come
/// before those it writes, but for `Assign`.
#[derive(Default)]
pub struct Cut {
    pub slots: Vec<Type>,
    pub segments: Vec<Graph>,
    pub steps: Vec<Step>,
    pub results: Vec<usize>,
}

pub enum Step {
    Compute {
        segment: usize,
        inputs: Vec<usize>,
        outputs: Range<usize>,
    },
    Exchange(Exchange),
    /// Copies the first slot of each to the second, and then swaps the second with the third.
    Assign(Vec<[usize; 3]>),
    /// Goes to the step that the slot's number picks, or to the last if it picks none.
    Switch {
        index: usize,
        targets: Vec<usize>,
    },
    Jump(usize),
}

pub struct Exchange {
    pub pattern: Pattern,
    pub groups: Vec<Vec<usize>>,
    pub from: usize,
    pub to: usize,
}

/// A segment as one device sees it, unless it is the same for all.
pub fn for_device(segment: &Graph, device: usize) -> Option<Graph> {
    let mut owns = segment.walk(segment.top());
    owns.retain(|&op| &**segment.name(op) == OWN);
    let mut graph = (!owns.is_empty()).then(|| segment.clone())?;
    for op in owns {
        let own = graph.operands(op)[device];
        graph.replace(op, &[own]);
    }
    Some(graph)
}

pub fn cut(graph: &Graph, table: &Table, function: Op) -> Result<Cut> {
    let body = graph.body(function);
    let (mut places, mut constants) = (FxHashMap::default(), FxHashSet::default());
    for op in graph.walk(body) {
        places.insert(op, places.len());
        let is_plain =
            graph.regions(op).is_empty() && &**graph.name(op) != EXCHANGE && is_pure(graph, table, op);
        if is_plain && graph.operands(op).iter().all(|operand| constants.contains(operand)) {
            constants.extend(graph.results(op));
        }
    }
    let mut cutter =
        Cutter { graph, table, places, constants, slots: FxHashMap::default(), cut: Cut::default() };
    cutter.allocate(graph.arguments(body));
    let results = cutter.block(body)?;
    Ok(Cut { results, ..cutter.cut })
}

struct Cutter<'a> {
    graph: &'a Graph,
    table: &'a Table,
    places: FxHashMap<Op, usize>,
    /// Each segment computes these for itself, and so can fold and pack them.
    constants: FxHashSet<Value>,
    slots: FxHashMap<Value, usize>,
    cut: Cut,
}

/// A segment, and the ops after it that exchange or hold an exchange.
#[derive(Default)]
struct Round {
    ops: FxHashSet<Op>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    joint: Vec<Op>,
    /// The ops that it must have even if nothing reads their results.
    effects: Vec<Op>,
}

impl Cutter<'_> {
    fn allocate(&mut self, values: &[Value]) -> Range<usize> {
        let first = self.cut.slots.len();
        self.slots.extend(values.iter().copied().zip(first..));
        self.cut.slots.extend(values.iter().map(|&value| self.graph.ty(value).clone()));
        first..self.cut.slots.len()
    }

    fn slots_of(&self, values: &[Value]) -> Vec<usize> {
        values.iter().map(|value| self.slots[value]).collect()
    }

    fn rounds(&self, block: Block) -> Vec<Round> {
        let graph = self.graph;
        let mut rounds = vec![Round::default()];
        // Effects keep their order, so none comes before this round.
        let mut after_effects = 0;
        // The first round that can have each value, and then the round that does compute it.
        let (mut earliest, mut homes) =
            (FxHashMap::<Value, usize>::default(), FxHashMap::<Value, Option<usize>>::default());
        for op in graph.ops(block).filter(|&op| Some(op) != graph.terminator(block)) {
            let mut round = graph
                .inputs_of(op)
                .iter()
                .filter_map(|input| earliest.get(input))
                .copied()
                .max()
                .unwrap_or(0);
            let has_effect =
                graph.with_nested(op).any(|inner| is_check(graph, inner) || is_host_call(graph, inner));
            if has_effect {
                round = round.max(after_effects);
            }
            if graph.with_nested(op).any(|inner| &**graph.name(inner) == EXCHANGE) {
                rounds[round].joint.push(op);
                round += 1;
                rounds.resize_with(rounds.len().max(round + 1), Round::default);
                homes.extend(graph.results(op).iter().map(|&result| (result, None)));
            } else if !is_pure(graph, self.table, op) {
                rounds[round].effects.push(op);
            }
            if has_effect {
                after_effects = round;
            }
            earliest.extend(graph.results(op).iter().map(|&result| (result, round)));
        }
        for number in 0..rounds.len() {
            let is_last = number + 1 == rounds.len();
            let mut wanted = if is_last { graph.returned(block).to_vec() } else { vec![] };
            for &op in &rounds[number].joint {
                let captured =
                    graph.inputs_of(op).into_iter().filter(|input| !self.constants.contains(input));
                wanted.extend(captured.chain(graph.operands(op).iter().copied()));
            }
            let mut pending = wanted.clone();
            for op in std::mem::take(&mut rounds[number].effects) {
                rounds[number].ops.insert(op);
                pending.extend(graph.inputs_of(op));
                homes.extend(graph.results(op).iter().map(|&result| (result, Some(number))));
            }
            while let Some(value) = pending.pop() {
                let is_constant = self.constants.contains(&value);
                match (homes.get(&value), graph.producer(value)) {
                    (Some(&Some(home)), _) if home == number => {}
                    (None, Some(op)) if is_constant || earliest.contains_key(&value) => {
                        if rounds[number].ops.insert(op) {
                            pending.extend(graph.inputs_of(op));
                        }
                        if !is_constant && !VIEWS.contains(&&**graph.name(op)) {
                            homes.extend(graph.results(op).iter().map(|&result| (result, Some(number))));
                        }
                    }
                    (home, _) => {
                        rounds[number].inputs.push(value);
                        home.into_iter().flatten().for_each(|&home| rounds[home].outputs.push(value));
                    }
                }
            }
            wanted.retain(|&value| graph.producer(value).is_some_and(|op| rounds[number].ops.contains(&op)));
            rounds[number].outputs.extend(wanted);
        }
        rounds
    }

    /// Adds the steps of a block, and gives the slots of what it returns.
    fn block(&mut self, block: Block) -> Result<Vec<usize>> {
        for Round { ops, mut inputs, mut outputs, joint, .. } in self.rounds(block) {
            if !ops.is_empty() {
                for values in [&mut inputs, &mut outputs] {
                    values.sort_unstable_by_key(|value| value.index());
                    values.dedup();
                }
                let mut ops = Vec::from_iter(ops);
                ops.sort_unstable_by_key(|op| self.places[op]);
                let segment = self.cut.segments.len();
                self.cut.segments.push(extract(self.graph, &inputs, &ops, &outputs));
                let step = Step::Compute {
                    segment,
                    inputs: self.slots_of(&inputs),
                    outputs: self.allocate(&outputs),
                };
                self.cut.steps.push(step);
            }
            // A constant's slot is that of its latest copy, which may be in a region of an earlier op.
            let operands = Vec::from_iter(joint.iter().map(|&op| self.slots_of(self.graph.operands(op))));
            for (op, operands) in joint.into_iter().zip(operands) {
                self.joint(op, operands).map_err(|error| error.at(self.graph.location(op)))?;
            }
        }
        Ok(self.slots_of(self.graph.returned(block)))
    }

    fn assign(&mut self, from: Vec<usize>, to: Range<usize>) {
        let Cut { slots, steps, .. } = &mut self.cut;
        let by_spare = |(from, to): (usize, usize)| {
            slots.push(slots[to].clone());
            [from, slots.len() - 1, to]
        };
        steps.push(Step::Assign(
            from.into_iter().zip(to).filter(|(from, to)| from != to).map(by_spare).collect(),
        ));
    }

    /// Adds a step that is filled in once its targets are known.
    fn reserve(&mut self) -> usize {
        self.cut.steps.push(Step::Jump(0));
        self.cut.steps.len() - 1
    }

    fn joint(&mut self, op: Op, operands: Vec<usize>) -> Result<()> {
        let graph = self.graph;
        let (results, blocks) = (self.allocate(graph.results(op)), graph.regions(op).concat());
        match &**graph.name(op) {
            EXCHANGE => {
                let (pattern, groups) =
                    (Pattern::of(graph.attrs(op))?, sharding::groups(graph, graph.attrs(op))?);
                self.cut.steps.push(Step::Exchange(Exchange {
                    pattern,
                    groups,
                    from: operands[0],
                    to: results.start,
                }));
            }
            "stablehlo.while" => {
                self.assign(operands, results.clone());
                blocks.iter().for_each(|&block| {
                    self.slots.extend(graph.arguments(block).iter().copied().zip(results.clone()))
                });
                let (start, index, test) = (self.cut.steps.len(), self.block(blocks[0])?[0], self.reserve());
                let next = self.block(blocks[1])?;
                self.assign(next, results);
                self.cut.steps.push(Step::Jump(start));
                self.cut.steps[test] = Step::Switch { index, targets: vec![self.cut.steps.len(), test + 1] };
            }
            name @ ("stablehlo.case" | "stablehlo.if") => {
                let (test, mut targets, mut exits) = (self.reserve(), vec![], vec![]);
                for block in blocks {
                    targets.push(self.cut.steps.len());
                    let values = self.block(block)?;
                    self.assign(values, results.clone());
                    exits.push(self.reserve());
                }
                if name == "stablehlo.if" {
                    targets.reverse();
                }
                self.cut.steps[test] = Step::Switch { index: operands[0], targets };
                exits.into_iter().for_each(|exit| self.cut.steps[exit] = Step::Jump(self.cut.steps.len()));
            }
            name => bail!("a collective cannot stand inside {name}"),
        }
        Ok(())
    }
}
