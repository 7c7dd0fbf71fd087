//! Which ops can be quantized, at which scales, and the graph in which some of them are.

use crate::calibrate::{Statistics, is_activation};
use crate::groups::Groups;
use crate::weights::{self, BLOCK, float_constant, float_layer};
use crate::{Mode, body};
use cwise_convert::annotations::{round_trip, stored};
use cwise_convert::edit::{self, floats, is, retyped};
use cwise_convert::integer::Kind;
use cwise_convert::layer::Layer;
use cwise_convert::numbers::{bounds, dequantized, quantized, spanning, uniform};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Dense, Elem, Graph, Op, Place, Quant, Result, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Fewer weights than this save less than quantizing activations at run time costs.
const FEW_WEIGHTS: i64 = 1024;
/// A tensor that reaches this far holds a mask's stand-in for infinity, beside which all else would round to 0.
const MASKING: f32 = 1e7;

pub type Floats = FxHashSet<Op>;
/// The 8-bit weights of a layer or table, and a layer's bias for them.
type Rounded = (Dense, Arc<Quant>, Option<Vec<f32>>);

/// One cause of error: an op's weights and the rounding of its result, or the rounding of a value that comes from floats.
pub struct Source {
    pub name: String,
    pub op: Option<Op>,
    rounded: Option<Value>,
}

pub struct Plan<'t> {
    graph: Graph,
    table: &'t Table,
    mode: Mode,
    pub ops: Vec<Op>,
    pub sources: Vec<Source>,
    scales: FxHashMap<Value, Arc<Quant>>,
    rounded: FxHashMap<Op, Rounded>,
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

fn can_be_integer(graph: &Graph, op: Op, statistics: &Statistics) -> bool {
    let (operands, results) = (graph.operands(op), graph.results(op));
    let is_modest = |x: &Value| {
        let found = statistics.get(x).map(|channels| channels.bounds());
        let found = found.or_else(|| float_constant(graph, *x).map(|values| bounds(&floats(values))));
        found.is_none_or(|(low, high)| high.max(-low) < MASKING)
    };
    let Some(&first) = activations(graph, operands).first() else { return false };
    let is_known = cwise_tflite::kernels::takes(
        graph.name(op),
        &retyped(graph.ty(first), Elem::I8, Some(uniform(1.0, 0).into())),
    );
    // A maximum is not disturbed by padding with the least integer.
    let checked = if is(graph, op, "tfl.padv2") { &operands[..1] } else { operands };
    let has_weights = Layer::of(graph, op).is_none() || float_layer(graph, op).is_some();
    Kind::of(graph, op).is_some() && is_known && has_weights && checked.iter().chain(results).all(is_modest)
}

impl<'t> Plan<'t> {
    pub fn new(graph: Graph, table: &'t Table, mode: Mode, statistics: &Statistics) -> Plan<'t> {
        let is_chosen = |&op: &Op| match mode {
            _ if table_of(&graph, op).is_some() => true,
            Mode::Int8 => can_be_integer(&graph, op, statistics),
            Mode::F16 => {
                float_layer(&graph, op).is_some() || (0..2).any(|at| large_constant(&graph, op, at).is_some())
            }
            _ => {
                float_layer(&graph, op).is_some_and(|layer| layer.input == 0)
                    && large_constant(&graph, op, Layer::WEIGHTS).is_some()
            }
        };
        let ops = graph.ops(body(&graph)).filter(is_chosen).collect();
        let mut plan = Plan {
            graph,
            table,
            mode,
            ops,
            sources: vec![],
            scales: Default::default(),
            rounded: Default::default(),
        };
        if mode == Mode::Int8 {
            plan.choose_scales(statistics);
        }
        plan.round_weights(statistics);
        plan.find_sources();
        plan
    }

    fn keeps_scale(&self, op: Op) -> bool {
        matches!(Kind::of(&self.graph, op), Some(Kind::Moves | Kind::Averages))
    }

    /// Values that an op only moves or averages share a scale, so nothing is requantized between them.
    fn choose_scales(&mut self, statistics: &Statistics) {
        let (graph, mut groups) = (&self.graph, Groups::default());
        let touched = |op: Op| activations(graph, &[graph.operands(op), graph.results(op)].concat());
        let ops = || self.ops.iter().copied().filter(|&op| table_of(graph, op).is_none());
        ops().filter(|&op| self.keeps_scale(op)).for_each(|op| groups.join(&touched(op)));
        let mut ranges = FxHashMap::<Value, (f32, f32)>::default();
        for value in ops().flat_map(touched) {
            let ((low, high), range) =
                (statistics[&value].bounds(), ranges.entry(groups.leader(value)).or_default());
            *range = (range.0.min(low), range.1.max(high));
        }
        let mut chosen: FxHashMap<Value, Arc<Quant>> =
            ranges.iter().map(|(&leader, &(low, high))| (leader, spanning(low, high).into())).collect();
        for op in ops() {
            if let Some(Kind::Fixed(steps, zero)) = Kind::of(graph, op) {
                let leader = groups.leader(graph.results(op)[0]);
                let ((low, high), end) = (ranges[&leader], |n: i64| ((n - zero) as f64 / steps) as f32);
                if (end(-128) <= low && high <= end(128))
                    || statistics[&graph.results(op)[0]].bounds() == (low, high)
                {
                    chosen.insert(leader, uniform(1.0 / steps, zero).into());
                }
            }
        }
        let scales =
            ops().flat_map(touched).map(|value| (value, chosen[&groups.leader(value)].clone())).collect();
        self.scales = scales;
    }

    fn round_weights(&mut self, statistics: &Statistics) {
        let graph = &self.graph;
        for &op in self.ops.iter().filter(|_| self.mode != Mode::F16) {
            if let Some(values) = table_of(graph, op) {
                let (low, high) = bounds(&floats(values));
                let quant = spanning(low, high);
                self.rounded.insert(op, (quantized(values, Elem::I8, &quant), quant.into(), None));
            } else if let Some(layer) = float_layer(graph, op) {
                let (input, biases) =
                    (graph.operands(op)[layer.input], layer.biases(graph, op).unwrap_or_default());
                // The bias must fit 32 bits at the scale of the sums.
                let reach = self
                    .scales
                    .get(&input)
                    .map_or(f32::INFINITY, |quant| quant.scales[0] as f32 * 2f32.powi(30));
                let values =
                    float_constant(graph, graph.operands(op)[Layer::WEIGHTS]).expect("a float layer");
                let rounded = weights::by_channels(
                    values,
                    layer.axis,
                    biases.iter().map(|bias| bias.abs() / reach).collect(),
                );
                let biases = statistics.get(&input).and_then(|channels| {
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
            graph.arguments(block).iter().enumerate().filter(|(_, x)| self.scales.contains_key(x))
        {
            let name = graph
                .port_attrs(function, "arg_attrs", at)
                .and_then(|port| port.str("cwise.name"))
                .map_or(format!("arr_{at}"), String::from);
            sources.push(Source { name, op: None, rounded: Some(input) });
        }
        let mut counts = FxHashMap::<String, usize>::default();
        for op in graph.ops(block) {
            let rounded = graph.results(op).iter().copied().find(|result| self.scales.contains_key(result));
            let is_exact = matches!(Kind::of(graph, op), Some(Kind::Moves | Kind::Decides))
                && table_of(graph, op).is_none()
                && self.mode == Mode::Int8;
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

    fn round_result(&self, graph: &mut Graph, value: Value) {
        let (users, producer) = (graph.uses(value).to_vec(), graph.producer(value));
        let at = producer.or(graph.ops(body(graph)).next()).expect("a body ends with its return");
        let rounded = round_trip(graph, at, value, &self.scales[&value]);
        if let Some((producer, cast)) = producer.zip(stored(graph, rounded).and_then(|x| graph.producer(x))) {
            graph.move_op(producer, Place::Before(cast));
        }
        users.into_iter().for_each(|(user, at)| graph.set_operand(user, at as usize, rounded));
    }

    /// The float graph with the error of one source alone.
    pub fn with_only(&self, source: &Source) -> Result<Graph> {
        if self.mode != Mode::Int8 {
            return self.build(&self.ops.iter().copied().filter(|&op| Some(op) != source.op).collect());
        }
        let mut graph = self.graph.clone();
        if let Some((op, (stored, quant, biases))) =
            source.op.and_then(|op| Some((op, self.rounded.get(&op)?)))
        {
            let (layer, values) =
                (Layer::of(&graph, op), edit::from_floats(stored.shape(), &dequantized(stored, quant)));
            let values = edit::constant(&mut graph, op, values, None);
            graph.set_operand(op, layer.map_or(0, |_| Layer::WEIGHTS), values);
            layer.zip(biases.as_ref()).inspect(|(layer, biases)| layer.set_biases(&mut graph, op, biases));
        }
        source.rounded.inspect(|&value| self.round_result(&mut graph, value));
        Ok(graph)
    }

    /// The graph in which all is quantized but `floats`.
    pub fn build(&self, floats: &Floats) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let chosen: Floats = self.ops.iter().copied().filter(|op| !floats.contains(op)).collect();
        let ops = || self.ops.iter().copied().filter(|op| chosen.contains(op));
        for op in ops() {
            self.store_weights(&mut graph, op);
            for (at, &x) in self.graph.operands(op).iter().enumerate().filter(|_| self.mode == Mode::Int8) {
                if let Some(scale) = self.scales.get(&x) {
                    let rounded = round_trip(&mut graph, op, x, scale);
                    graph.set_operand(op, at, rounded);
                }
            }
        }
        for op in ops().filter(|&op| table_of(&self.graph, op).is_none()) {
            let results = self.graph.results(op).iter().filter(|result| self.scales.contains_key(result));
            results.for_each(|&result| self.round_result(&mut graph, result));
        }
        cwise_convert::to_integers(&mut graph, self.table, &|op| !chosen.contains(&op)).map(|()| graph)
    }

    fn store_weights(&self, graph: &mut Graph, op: Op) {
        let Some((stored, quant, biases)) = self.rounded.get(&op).cloned() else {
            for (at, &x) in self.graph.operands(op).iter().enumerate().filter(|_| self.mode == Mode::F16) {
                if let Some(halves) = float_constant(&self.graph, x).and_then(weights::halved) {
                    weights::set_stored(graph, op, at, halves, None);
                }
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
        if self.mode == Mode::Int8 {
            return weights::set_stored(graph, op, Layer::WEIGHTS, stored, Some(quant));
        }
        let stored = edit::constant(graph, op, stored, Some(quant));
        graph.set_operand(op, Layer::WEIGHTS, stored);
        if is_dense {
            graph.attrs_mut(op).set("asymmetric_quantize_inputs", Attr::Bool(true));
        }
    }
}
