//! Puts the channels of a network's images last, where that fills more lanes or lets Winograd's method apply.
//!
//! A convolution that would write channels first writes them last, and a transpose moves them back. That transpose
//! sinks through the ops that follow, until it cancels against the next convolution's. A model's own transposes
//! after a convolution sink alike. No sum changes its order.

mod cost;

use crate::build::{Builder, ints};
use cost::{Cycles, total_cycles, transposing_cycles};
use cwise_ir::sizes::FORMULAS;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Graph, Op, Place, Result, Value};
use cwise_stablehlo::{CONVOLUTION_DIMS, attrs, other_dims, pick};
use rustc_hash::FxHashSet;

/// The ops that only need their attributes reordered: those with an item, or two, for each dimension.
const LISTS: &[(&str, &[&str])] = &[
    ("slice", &["start_indices", "limit_indices", "strides"]),
    ("pad", &["edge_padding_low", "edge_padding_high", "interior_padding"]),
    (
        "reduce_window",
        &["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"],
    ),
    ("concatenate", &[]),
    ("reverse", &[]),
];

/// A tensor's dimension `channels` goes last, and the others keep their order.
#[derive(Clone, Copy)]
struct Move {
    rank: usize,
    channels: i64,
}

impl Move {
    /// The permutation that makes the move.
    fn order(self) -> Vec<i64> {
        [other_dims(self.rank, &[&[self.channels]]), vec![self.channels]].concat()
    }

    /// Where each dimension goes, which is also the permutation that undoes the move.
    fn places(self) -> Vec<i64> {
        let place =
            |d: i64| if d == self.channels { self.rank as i64 - 1 } else { d - i64::from(d > self.channels) };
        (0..self.rank as i64).map(place).collect()
    }

    fn is_idle(self) -> bool {
        self.channels + 1 >= self.rank as i64
    }

    /// Corrects an attribute that has items for each dimension, and the formulas of those that are open.
    fn reorder(self, attrs: &mut Attrs, name: &str) {
        let Some(items) = attrs.ints(name).filter(|items| !items.is_empty()) else { return };
        let items = Vec::from_iter(items.chunks(items.len() / self.rank));
        attrs.set(name, ints(self.order().iter().flat_map(|&d| items[d as usize]).copied()));
        if let Some(Attr::Dict(mut formulas)) = attrs.get(FORMULAS).cloned() {
            self.reorder(&mut formulas, name);
            attrs.set(FORMULAS, Attr::Dict(formulas));
        }
    }

    /// Corrects attributes that name dimensions.
    fn renumber(self, attrs: &mut Attrs, names: &[&str]) {
        for &name in names {
            match (attrs.int(name), attrs.ints(name)) {
                (Some(d), _) => attrs.set(name, Attr::int(self.places()[d as usize])),
                (_, Some(dims)) => attrs.set(name, ints(pick(&self.places(), dims))),
                _ => {}
            }
        }
    }
}

struct Layouts<'a> {
    graph: &'a mut Graph,
    table: &'a Table,
    /// The tensors that come from a convolution, and have their channels last.
    images: FxHashSet<Value>,
    has_changed: bool,
    /// Whether every convolution moves, whatever that costs.
    is_forced: bool,
}

pub fn choose_layouts(graph: &mut Graph, table: &Table) -> Result<()> {
    let original = has_choice(graph).then(|| graph.clone());
    if move_channels(graph, table, false)? {
        // Only now is it known which transposes have cancelled.
        if let Some(original) = original.filter(|original| total_cycles(original) <= total_cycles(graph)) {
            *graph = original;
        }
    }
    Ok(())
}

/// For a format whose layers take no other order. Tells whether anything has changed.
pub fn put_channels_last(graph: &mut Graph, table: &Table) -> Result<bool> {
    Ok(has_choice(graph) && move_channels(graph, table, true)?)
}

fn has_choice(graph: &Graph) -> bool {
    graph.walk(graph.top()).iter().any(|&op| Cycles::of(graph, op).is_some_and(|cycles| !cycles.is_last))
}

fn move_channels(graph: &mut Graph, table: &Table, is_forced: bool) -> Result<bool> {
    let ops = graph.walk(graph.top());
    let mut layouts = Layouts { graph, table, images: FxHashSet::default(), has_changed: false, is_forced };
    ops.into_iter().try_for_each(|op| layouts.visit(op))?;
    let has_changed = layouts.has_changed;
    if has_changed {
        crate::cse(graph, table)?;
    }
    Ok(has_changed)
}

impl Layouts<'_> {
    fn dims(&self, x: Value) -> &[i64] {
        self.graph.ty(x).dims().unwrap_or_default()
    }

    /// If `x` is an image whose channels a transpose has moved away from the end, that image and the move back.
    fn image_behind(&self, x: Value) -> Option<(Value, Move)> {
        let op = self.graph.producer(x).filter(|&op| &**self.graph.name(op) == "stablehlo.transpose")?;
        let image = self.graph.operands(op)[0];
        let order = attrs::Transpose(self.graph.attrs(op)).permutation();
        let channels = order.iter().position(|&d| d + 1 == order.len() as i64)? as i64;
        let back = Move { rank: order.len(), channels };
        (self.images.contains(&image) && back.places() == order).then_some((image, back))
    }

    fn visit(&mut self, op: Op) -> Result<()> {
        let graph = &*self.graph;
        let (operands, &[result]) = (graph.operands(op), graph.results(op)) else { return Ok(()) };
        let name = graph.name(op).strip_prefix("stablehlo.").unwrap_or_default();
        let behind = operands.iter().find_map(|&x| self.image_behind(x));
        let follows_image = operands.iter().any(|x| self.images.contains(x));
        let is_plain = |&x: &Value| {
            graph.ty(x).as_tensor().is_some_and(|ty| ty.quant.is_none())
                && graph.ty(x).fixed_dims().is_some_and(|dims| !dims.contains(&0))
        };
        if !(name == "convolution" || behind.is_some() || follows_image)
            || !operands.iter().chain([&result]).all(is_plain)
        {
            return Ok(());
        }
        let keeps_dims = LISTS.iter().any(|row| row.0 == name)
            || self.table.get(graph.name(op)).is_some_and(|row| row.has_trait("cwise"));
        match (name, behind) {
            ("convolution", _) => self.convolution(op)?,
            ("transpose", Some((image, back)))
                if attrs::Transpose(graph.attrs(op)).permutation() == back.order() =>
            {
                self.graph.replace_uses(result, image);
                self.has_changed = true;
            }
            (_, Some((_, back))) => {
                if let Some((attrs, after)) = self.after_move(op, back, keeps_dims) {
                    let moves = operands.iter().map(|&x| (!self.dims(x).is_empty()).then_some(back));
                    self.rewrite(op, attrs, &Vec::from_iter(moves), after)?;
                }
            }
            _ => {
                let is_layer = matches!(&**graph.name(op), "cwise.resize" | "cwise.average_pool");
                self.images.extend((keeps_dims || is_layer).then_some(result))
            }
        }
        Ok(())
    }

    /// The attributes that an op has if its operands make a move, and the move that its result then makes.
    fn after_move(&self, op: Op, moved: Move, keeps_dims: bool) -> Option<(Attrs, Move)> {
        let graph = &*self.graph;
        let channels = moved.channels;
        let mut attrs = self.graph.attrs(op).clone();
        let [from, to] = [graph.operands(op)[0], graph.results(op)[0]].map(|x| self.dims(x));
        let result = |channels: i64| Move { rank: to.len(), channels };
        let after = match graph.name(op).strip_prefix("stablehlo.").unwrap_or_default() {
            "reduce_window" if attrs::ReduceWindow(&attrs).window_dimensions()[channels as usize] > 1 => {
                return None;
            }
            name if keeps_dims => {
                for &list in LISTS.iter().filter(|row| row.0 == name).flat_map(|row| row.1) {
                    moved.reorder(&mut attrs, list);
                }
                let named: &[&str] = match name {
                    "concatenate" => &["dimension"],
                    "reverse" => &["dimensions"],
                    _ => &[],
                };
                moved.renumber(&mut attrs, named);
                moved
            }
            "reduce" => {
                let reduced = attrs::Reduce(&attrs).dimensions();
                if reduced.is_empty() {
                    return None;
                }
                let kept = other_dims(moved.rank, &[reduced]);
                let is_last_reduced = reduced.iter().max() == Some(&channels);
                moved.renumber(&mut attrs, &["dimensions"]);
                result(
                    kept.iter().position(|&d| d == channels).or(is_last_reduced.then_some(to.len()))? as i64
                )
            }
            "broadcast_in_dim" => {
                let places = attrs::BroadcastInDim(&attrs).broadcast_dimensions();
                let after = result(places[channels as usize]);
                attrs.set("broadcast_dimensions", ints(pick(&after.places(), &pick(places, &moved.order()))));
                after
            }
            "reshape" => {
                let extent = |dims: &[i64], d: usize| (dims[d], dims[d..].iter().product::<i64>());
                result((0..to.len()).find(|&d| extent(to, d) == extent(from, channels as usize))? as i64)
            }
            _ => return None,
        };
        Some((attrs, after))
    }

    fn convolution(&mut self, op: Op) -> Result<()> {
        let mut attrs = self.graph.attrs(op).clone();
        let result = self.graph.results(op)[0];
        let (&[input, filter], dims) = (self.graph.operands(op), self.dims(result)) else { return Ok(()) };
        let before =
            Move { rank: dims.len(), channels: attrs::Convolution(&attrs).input_feature_dimension() };
        let after =
            Move { rank: dims.len(), channels: attrs::Convolution(&attrs).output_feature_dimension() };
        if after.is_idle() {
            self.images.insert(result);
            return Ok(());
        }
        let [input_move, filter_move] = [input, filter].map(|x| self.image_behind(x).map(|found| found.1));
        // A layer that does about as well either way goes with those that gain.
        let spared = input_move.map_or(0.0, |_| transposing_cycles(self.dims(input)));
        let loses = |cycles: Cycles| !self.is_forced && cycles.last > 1.35 * cycles.first + spared;
        if Cycles::of(self.graph, op).is_none_or(loses) {
            return Ok(());
        }
        // The gradient of a filter sums over a batch, which it calls its features.
        let input_move = input_move.or((before.channels == after.channels).then_some(before));
        for (moved, names) in [input_move, filter_move, Some(after)].into_iter().zip(CONVOLUTION_DIMS) {
            if let Some(moved) = moved {
                moved.renumber(&mut attrs, &names);
            }
        }
        self.rewrite(op, attrs, &[input_move, filter_move], after)
    }

    fn transpose(&mut self, before: Op, x: Value, order: Vec<i64>) -> Result<Value> {
        let attrs = Attrs::default().with("permutation", ints(order));
        Builder::before(self.graph, self.table, before).op("stablehlo.transpose", &[x], attrs, None)
    }

    /// Makes an op work on moved operands, and moves its result back.
    fn rewrite(&mut self, op: Op, attrs: Attrs, moves: &[Option<Move>], after: Move) -> Result<()> {
        for (at, moved) in moves.iter().enumerate().filter_map(|(at, moved)| Some((at, (*moved)?))) {
            let x = self.graph.operands(op)[at];
            let image = match self.image_behind(x) {
                Some((image, back)) if back.channels == moved.channels => image,
                _ => self.transpose(op, x, moved.order())?,
            };
            self.graph.set_operand(op, at, image);
        }
        *self.graph.attrs_mut(op) = attrs;
        self.has_changed = true;
        if !after.is_idle() {
            let result = self.graph.results(op)[0];
            let dims = pick(self.dims(result), &after.order());
            let ty = Builder::before(self.graph, self.table, op).shaped(result, &dims);
            self.graph.set_type(result, ty);
            let back = self.transpose(op, result, after.places())?;
            let transpose = self.graph.producer(back).expect("just made");
            self.graph.move_op(op, Place::Before(transpose));
            self.graph.replace_uses(result, back);
            self.graph.set_operand(transpose, 0, result);
            self.images.insert(result);
        }
        Ok(())
    }
}

#[test]
fn the_lists_are_those_of_the_rows() {
    for (name, lists) in LISTS.iter().filter(|(_, lists)| !lists.is_empty()) {
        let row = cwise_stablehlo::table().get(&format!("stablehlo.{name}")).unwrap();
        assert_eq!(Vec::from_iter(row.attrs.iter().map(|attr| &*attr.name)), *lists);
    }
}
