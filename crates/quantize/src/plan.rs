//! Which ops can be quantized, at which scales, and the graph in which some of them are.

use crate::calibrate::{Statistics, is_activation};
use crate::groups::Groups;
use crate::weights::{self, BLOCK, float_constant, float_layer, matrices};
use crate::{Mode, Settings, body, interpose};
use cwise_convert::annotations::round_trip;
use cwise_convert::edit::{self, floats, is, is_single, retyped};
use cwise_convert::integer::Kind;
use cwise_convert::layer::Layer;
use cwise_convert::limits;
use cwise_convert::numbers::{bounds, dequantized, quantized, spanning, uniform};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Dense, Elem, Graph, Op, Quant, Result, Value};
use cwise_tflite::kernels::Runtime;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Fewer weights than this save less than quantizing activations at run time costs.
const FEW_WEIGHTS: i64 = 1024;
/// A tensor that reaches this far holds a mask's stand-in for infinity, beside which all else would round to 0.
const MASKING: f32 = 1e7;
/// 16 bits can spare one, so that values beyond those of the samples are not cut off.
const WIDE_HEADROOM: f32 = 2.0;

pub type Floats = FxHashSet<Op>;
type Scales = FxHashMap<Value, Arc<Quant>>;
/// The 8-bit weights of a layer or table, and a layer's bias for them.
type Rounded = (Dense, Arc<Quant>, Option<Vec<f32>>);

/// One cause of error: an op's weights and the rounding of its result, or the rounding of a value that comes from floats.
pub struct Source {
    pub name: String,
    pub op: Option<Op>,
    pub rounded: Option<Value>,
}

pub struct Plan<'t> {
    pub graph: Graph,
    pub statistics: Statistics,
    /// The ops that are never quantized.
    pub pinned: Floats,
    table: &'t Table,
    mode: Mode,
    /// The inputs and outputs that must be int8.
    ports: Vec<Value>,
    pub ops: Vec<Op>,
    /// Those of them whose activations are rounded, and not only their weights.
    integer_ops: Floats,
    pub sources: Vec<Source>,
    /// As if no join tied one value's scale to another's. What that costs is the join's own error.
    own_scales: Scales,
    rounded: FxHashMap<Op, Rounded>,
}

/// Whether an op puts the elements of several tensors into one, which then need one scale.
pub fn is_join(graph: &Graph, op: Op) -> bool {
    Kind::of(graph, op) == Some(Kind::Moves)
        && graph.operands(op).iter().filter(|&&x| is_single(graph.ty(x))).count() > 1
}

fn activations(graph: &Graph, values: &[Value]) -> Vec<Value> {
    values.iter().copied().filter(|&x| is_activation(graph, x)).collect()
}

fn large_constant(graph: &Graph, op: Op, at: usize) -> Option<&Dense> {
    float_constant(graph, *graph.operands(op).get(at)?).filter(|values| values.count() >= FEW_WEIGHTS)
}

fn table_of(graph: &Graph, op: Op) -> Option<&Dense> {
    large_constant(graph, op, 0).filter(|_| is(graph, op, "tfl.gather"))
}

fn bounds_of(graph: &Graph, statistics: &Statistics, value: Value) -> Option<(f32, f32)> {
    let measured = statistics.get(&value).map(|channels| channels.bounds());
    measured.or_else(|| float_constant(graph, value).map(|values| bounds(&floats(values))))
}

fn is_modest((low, high): (f32, f32)) -> bool {
    high.max(-low) < MASKING
}

fn can_be_integer(graph: &Graph, op: Op, statistics: &Statistics, elem: Elem, runtime: Runtime) -> bool {
    let (operands, results) = (graph.operands(op), graph.results(op));
    let is_modest = |&x: &Value| bounds_of(graph, statistics, x).is_none_or(is_modest);
    let Some(&first) = activations(graph, operands).first() else { return false };
    let integers = retyped(graph.ty(first), elem, Some(uniform(1.0, 0).into()));
    let is_known = [Runtime::LiteRt, runtime].iter().all(|it| it.takes(graph.name(op), &integers));
    let miscomputes = runtime == Runtime::Micro && cwise_convert::micro::ignores_scales(graph.name(op));
    // A maximum is not disturbed by padding with the least integer.
    let checked = if is(graph, op, "tfl.padv2") { &operands[..1] } else { operands };
    let has_weights = Layer::of(graph, op).is_none() || float_layer(graph, op).is_some();
    // LiteRT's int8 sum of no elements leaves its result unwritten.
    let is_empty = operands
        .iter()
        .any(|&x| is_single(graph.ty(x)) && graph.ty(x).dims().is_some_and(|dims| dims.contains(&0)));
    Kind::of(graph, op).is_some()
        && !is_empty
        && is_known
        && !miscomputes
        && has_weights
        && checked.iter().chain(results).all(is_modest)
}

/// Rounds a value for all its users.
pub fn round(graph: &mut Graph, value: Value, elem: Elem, scale: &Arc<Quant>) {
    interpose(graph, value, |graph, at| round_trip(graph, at, value, elem, scale));
}

/// Whether an op has a kernel for 8-bit weights with float activations, and enough weights to be worth it.
fn can_be_hybrid(graph: &Graph, op: Op) -> bool {
    let is_large_layer =
        float_layer(graph, op).is_some() && large_constant(graph, op, Layer::WEIGHTS).is_some();
    is_large_layer || matrices(graph, op).iter().map(|(_, values)| values.count()).sum::<i64>() >= FEW_WEIGHTS
}

/// The ops of all functions.
fn all_ops(graph: &Graph) -> impl Iterator<Item = Op> + '_ {
    graph.ops(graph.top()).flat_map(|function| graph.ops(graph.body(function)))
}

impl<'t> Plan<'t> {
    pub fn new(
        graph: Graph,
        table: &'t Table,
        settings: &Settings,
        statistics: Statistics,
        pinned: Floats,
    ) -> Plan<'t> {
        let mode = settings.mode;
        // Weights alone are rounded without regard to the samples, which may be made up.
        let statistics = if mode.activations().is_some() { statistics } else { Statistics::default() };
        // The samples tell nothing of what happens inside a loop or branch.
        let in_entry =
            graph.ops(body(&graph)).filter(|op| !pinned.contains(op) && table_of(&graph, *op).is_none());
        let runs_on = |op: Op, elem| can_be_integer(&graph, op, &statistics, elem, settings.runtime);
        let integer_ops: Floats =
            in_entry.filter(|&op| mode.activations().is_some_and(|elem| runs_on(op, elem))).collect();
        let is_chosen = |&op: &Op| match mode {
            _ if pinned.contains(&op) => false,
            _ if table_of(&graph, op).is_some() || integer_ops.contains(&op) => true,
            Mode::F16 => {
                float_layer(&graph, op).is_some()
                    || (0..graph.operands(op).len()).any(|at| large_constant(&graph, op, at).is_some())
            }
            Mode::Dynamic | Mode::Int4 => can_be_hybrid(&graph, op),
            Mode::Int8 | Mode::Int16x8 => {
                let is_unmeasured =
                    graph.block_of(op) != Some(body(&graph)) || Kind::of(&graph, op).is_none();
                is_unmeasured && settings.runtime != Runtime::Micro && can_be_hybrid(&graph, op)
            }
        };
        let ops = all_ops(&graph).filter(|&op| !graph.is_last(op)).filter(is_chosen).collect();
        let ports = [graph.arguments(body(&graph)), graph.returned(body(&graph))].concat().into_iter();
        let is_integer = |&x: &Value| {
            settings.has_integer_ports && bounds_of(&graph, &statistics, x).is_some_and(is_modest)
        };
        let mut plan = Plan {
            ports: ports.filter(is_integer).collect(),
            graph,
            statistics,
            pinned,
            table,
            mode,
            ops,
            integer_ops,
            sources: vec![],
            own_scales: Default::default(),
            rounded: Default::default(),
        };
        plan.own_scales = plan.scales(&plan.ops, |op| !is_join(&plan.graph, op));
        plan.round_weights();
        plan.find_sources();
        plan
    }

    /// The integers that hold the values which are rounded.
    pub fn elem(&self) -> Elem {
        self.mode.activations().unwrap_or(Elem::I8)
    }

    /// The least and the greatest number that a value has held, or 0.
    pub fn bounds(&self, value: Value) -> Option<(f32, f32)> {
        bounds_of(&self.graph, &self.statistics, value)
    }

    /// The scales of the ports, and of the values that these ops touch. Values that an op only moves or averages share
    /// one if it `ties` them, so nothing is requantized between them.
    fn scales(&self, ops: &[Op], ties: impl Fn(Op) -> bool) -> Scales {
        let (graph, mut groups) = (&self.graph, Groups::default());
        let touched = |op: Op| activations(graph, &[graph.operands(op), graph.results(op)].concat());
        let ops = || ops.iter().copied().filter(|op| self.integer_ops.contains(op));
        for op in
            ops().filter(|&op| matches!(Kind::of(graph, op), Some(Kind::Moves | Kind::Averages)) && ties(op))
        {
            groups.join(&touched(op));
        }
        let values: Vec<Value> = ops().flat_map(touched).chain(self.ports.iter().copied()).collect();
        let mut ranges = FxHashMap::<Value, (f32, f32)>::default();
        for &value in &values {
            let (low, high) = self.bounds(value).unwrap_or_default();
            let range = ranges.entry(groups.leader(value)).or_default();
            *range = (range.0.min(low), range.1.max(high));
        }
        let headroom = if self.mode == Mode::Int16x8 { WIDE_HEADROOM } else { 1.0 };
        let mut chosen: Scales = ranges
            .iter()
            .map(|(&leader, &(low, high))| {
                (leader, spanning(self.elem(), low * headroom, high * headroom).into())
            })
            .collect();
        for op in ops() {
            if let Some(fixed) = Kind::of(graph, op).and_then(|kind| kind.fixed_scale(self.elem())) {
                let result = graph.results(op)[0];
                let leader = groups.leader(result);
                let (low, high) = ranges[&leader];
                let half = 1 << (self.elem().bits() - 1);
                let end = |n: i64| ((n - fixed.zero_points[0]) as f64 * fixed.scales[0]) as f32;
                if (end(-half) <= low && high <= end(half)) || self.bounds(result) == Some((low, high)) {
                    chosen.insert(leader, fixed.into());
                }
            }
        }
        values.into_iter().map(|value| (value, chosen[&groups.leader(value)].clone())).collect()
    }

    /// The least scale that each channel of a layer's weights may have.
    fn least_steps(&self, op: Op, layer: Layer, scales: &Scales) -> Vec<f32> {
        let graph = &self.graph;
        let biases = layer.biases(graph, op).unwrap_or_default();
        let ends = [graph.operands(op)[layer.input], graph.results(op)[0]];
        let [Some(input), Some(result)] =
            ends.map(|x| Some(scales.get(&x).filter(|_| self.integer_ops.contains(&op))?.scales[0]))
        else {
            return vec![0.0; biases.len()];
        };
        let most_steps = 2f64.powi(if self.mode == Mode::Int16x8 { 44 } else { 30 });
        // The bias must fit its type at the scale of the sums. Both limits are kept with room to spare.
        let least = 16.0 * limits::least(graph.name(op), "product") * result;
        biases.iter().map(|bias| (least.max(f64::from(bias.abs()) / most_steps) / input) as f32).collect()
    }

    fn round_weights(&mut self) {
        let scales = self.scales(&self.ops, |_| true);
        let graph = &self.graph;
        // Layers that share their weights, as the steps of an unrolled loop do, still share them when they are rounded.
        let mut shared = FxHashMap::default();
        for &op in self.ops.iter().filter(|_| self.mode != Mode::F16) {
            if let Some(values) = table_of(graph, op) {
                let (low, high) = bounds(&floats(values));
                let quant = spanning(Elem::I8, low, high);
                self.rounded.insert(op, (quantized(values, Elem::I8, &quant), quant.into(), None));
            } else if let Some(layer) = float_layer(graph, op) {
                let input = graph.operands(op)[layer.input];
                let values =
                    float_constant(graph, graph.operands(op)[Layer::WEIGHTS]).expect("a float layer");
                let rounded = weights::by_channels(values, layer.axis, self.least_steps(op, layer, &scales));
                let steps = Vec::from_iter(rounded.1.scales.iter().map(|scale| scale.to_bits()));
                let rounded = shared.entry((values.clone(), layer.axis, steps)).or_insert(rounded).clone();
                // They keep one bias too, which takes 20 bytes for each channel.
                let is_alone = graph.uses(graph.operands(op)[Layer::WEIGHTS]).len() == 1;
                let biases = self.statistics.get(&input).filter(|_| is_alone).and_then(|channels| {
                    weights::corrected_biases(graph, op, layer, &rounded, &channels.means)
                });
                self.rounded.insert(op, (rounded.0, rounded.1, biases));
            }
        }
    }

    fn find_sources(&mut self) {
        let (graph, block, chosen) =
            (&self.graph, body(&self.graph), self.ops.iter().copied().collect::<Floats>());
        let function = graph.parent(block).expect("a function's body");
        let mut sources = vec![];
        for (at, &input) in
            graph.arguments(block).iter().enumerate().filter(|(_, x)| self.own_scales.contains_key(x))
        {
            let name = graph
                .port_attrs(function, "arg_attrs", at)
                .and_then(|port| port.str("cwise.name"))
                .map_or(format!("arr_{at}"), String::from);
            sources.push(Source { name, op: None, rounded: Some(input) });
        }
        let mut counts = FxHashMap::<String, usize>::default();
        for op in all_ops(graph) {
            let rounded =
                graph.results(op).iter().copied().find(|result| self.own_scales.contains_key(result));
            let is_exact = matches!(Kind::of(graph, op), Some(Kind::Moves | Kind::Decides))
                && self.integer_ops.contains(&op)
                && !is_join(graph, op);
            if if chosen.contains(&op) { !is_exact } else { rounded.is_some() } {
                let name =
                    graph.location(op).layer.as_deref().unwrap_or(graph.name(op).trim_start_matches("tfl."));
                let count = counts.entry(name.into()).and_modify(|count| *count += 1).or_insert(1);
                let name = if *count == 1 { name.into() } else { format!("{name}#{count}") };
                sources.push(Source { name, op: Some(op), rounded });
            }
        }
        self.sources = sources;
    }

    pub fn op_name(&self, source: &Source) -> &str {
        source.op.map_or("input", |op| self.graph.name(op).trim_start_matches("tfl."))
    }

    /// Whether a source rounds as one of another plan does, and so causes the same error.
    pub fn rounds_like(&self, source: &Source, other: &Plan, theirs: &Source) -> bool {
        let steps = |plan: &Plan| {
            let of_result = source.rounded.and_then(|value| plan.own_scales.get(&value));
            let of_weights = source.op.and_then(|op| Some(&plan.rounded.get(&op)?.1));
            Vec::from_iter(of_result.into_iter().chain(of_weights).flat_map(|quant| quant.scales.clone()))
        };
        let is_chosen = |plan: &Plan| source.op.is_some_and(|op| plan.ops.contains(&op));
        let is_same =
            (source.op, source.rounded) == (theirs.op, theirs.rounded) && is_chosen(self) == is_chosen(other);
        is_same && {
            let (ours, theirs) = (steps(self), steps(other));
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= 1e-3 * b)
        }
    }

    /// The ops that run in float when a source is to cause no error: its own, and those that read its result.
    pub fn floats_for(&self, source: &Source) -> Floats {
        let (mut found, mut pending) = (Floats::from_iter(source.op), Vec::from_iter(source.rounded));
        while let Some(value) = pending.pop() {
            for &(user, _) in self.graph.uses(value) {
                if found.insert(user) && Kind::of(&self.graph, user) == Some(Kind::Moves) {
                    pending.extend(self.graph.results(user));
                }
            }
        }
        found
    }

    /// Whether an op runs in float in a graph that `build` gave. No kernel may take the scales that it would need.
    pub fn runs_in_float(&self, built: &Graph, op: Op) -> bool {
        let is_left = self.integer_ops.contains(&op) && built.block_of(op).is_some();
        is_left || !self.ops.contains(&op)
    }

    /// The float graph with the error of one source alone.
    pub fn with_only(&self, source: &Source) -> Result<Graph> {
        if self.mode.activations().is_none() {
            return self.build(&self.ops.iter().copied().filter(|&op| Some(op) != source.op).collect());
        }
        let mut graph = self.graph.clone();
        if let Some(op) = source.op.filter(|op| self.ops.contains(op) && !self.integer_ops.contains(op)) {
            self.store_weights(&mut graph, op);
        } else if let Some((op, (stored, quant, biases))) =
            source.op.and_then(|op| Some((op, self.rounded.get(&op)?)))
        {
            let (layer, values) =
                (Layer::of(&graph, op), edit::from_floats(stored.shape(), &dequantized(stored, quant)));
            let values = edit::constant(&mut graph, op, values, None);
            graph.set_operand(op, Layer::WEIGHTS, values);
            layer.zip(biases.as_ref()).inspect(|(layer, biases)| layer.set_biases(&mut graph, op, biases));
        }
        if let Some(value) = source.rounded {
            // A join also gives its scale to its operands, wherever else they are read.
            let join = source.op.filter(|&op| is_join(&graph, op) && self.ops.contains(&op));
            let tied = join.map_or(vec![], |op| activations(&graph, graph.operands(op)));
            for x in tied.into_iter().chain([value]) {
                round(&mut graph, x, self.elem(), &self.own_scales[&value]);
            }
        }
        Ok(graph)
    }

    /// The graph in which all is quantized but `floats`.
    pub fn build(&self, floats: &Floats) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let ops: Vec<Op> = self.ops.iter().copied().filter(|op| !floats.contains(op)).collect();
        let scales = self.scales(&ops, |_| true);
        let mut halves = FxHashMap::default();
        for &op in &ops {
            match self.mode {
                Mode::F16 => weights::halve(&mut graph, op, &mut halves),
                _ => self.store_weights(&mut graph, op),
            }
            for (at, &x) in self.graph.operands(op).iter().enumerate() {
                if let Some(scale) = scales.get(&x).filter(|_| is_activation(&self.graph, x)) {
                    let rounded = round_trip(&mut graph, op, x, self.elem(), scale);
                    graph.set_operand(op, at, rounded);
                }
            }
        }
        let computed = ops.iter().filter(|op| self.integer_ops.contains(op));
        let mut done = FxHashSet::default();
        for &value in computed.flat_map(|&op| self.graph.results(op)).chain(&self.ports) {
            if let Some(scale) = scales.get(&value).filter(|_| done.insert(value)) {
                round(&mut graph, value, self.elem(), scale);
            }
        }
        let chosen = Floats::from_iter(ops);
        cwise_convert::to_integers(&mut graph, self.table, &|op| !chosen.contains(&op)).map(|()| graph)
    }

    fn store_weights(&self, graph: &mut Graph, op: Op) {
        let is_integer = self.integer_ops.contains(&op);
        let Some((stored, quant, biases)) = self.rounded.get(&op).cloned() else {
            if !is_integer {
                weights::round_matrices(graph, op);
            }
            return;
        };
        let Some(layer) = Layer::of(graph, op) else {
            return weights::set_stored(graph, op, 0, stored, Some(quant));
        };
        let is_dense = is(graph, op, "tfl.fully_connected");
        if self.mode == Mode::Int4 && is_dense && (stored.shape()[1] as usize).is_multiple_of(BLOCK) {
            let values =
                float_constant(&self.graph, self.graph.operands(op)[Layer::WEIGHTS]).expect("a float layer");
            let blocks = weights::in_blocks(graph, op, values);
            return graph.set_operand(op, Layer::WEIGHTS, blocks);
        }
        biases.inspect(|biases| layer.set_biases(graph, op, biases));
        if is_integer {
            return weights::set_stored(graph, op, Layer::WEIGHTS, stored, Some(quant));
        }
        let stored = edit::constant(graph, op, stored, Some(quant));
        graph.set_operand(op, Layer::WEIGHTS, stored);
        if is_dense {
            graph.attrs_mut(op).set("asymmetric_quantize_inputs", Attr::Bool(true));
        }
    }
}
