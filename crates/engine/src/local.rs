//! Lets a sharded program run on each device's own shards, where no device needs another's.
//!
//! The [links](crate::links) of all ops join the program's dimensions into *classes*, which can only be cut together. The
//! arguments and results say how some are cut. If each such class has only dimensions that all their ops pass through, the
//! same program with shorter dimensions gives each shard of the results.

use crate::cuts::Port;
use crate::links::{Dimension, links, made_by, sizes};
use cwise_driver::function::{arguments, returned};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Dense, Elem, Graph, NewOp, Op, Place, Type, Value};
use cwise_stablehlo::attrs;
use cwise_stablehlo::sharding::{Axes, are_independent};
use std::collections::HashMap;

/// The shards take turns, so each pays again for what a round of a loop costs however narrow it is. Past this many
/// rounds one run on the whole batch is preferred. It is a judgement, and has not been fitted.
const MOST_ROUNDS: i64 = 64;

/// The cuts of each dimension of each value.
type AllCuts = HashMap<Value, Vec<Axes>>;

/// Shrinks the function to one device's work, if that is possible and repeats little, and says whether it has. The
/// function then takes the device's number as a last argument, an `i64`.
pub fn localize(graph: &mut Graph, table: &Table, function: Op, ports: [&[Port]; 2], devices: usize) -> bool {
    let ops = graph.walk(graph.body(function));
    let found = find_cuts(graph, table, function, ports, devices);
    let Some(cuts) = found.filter(|cuts| repeats_little(graph, &ops, cuts)) else { return false };

    // Each device has all of a constant, and may have more of an argument than it needs.
    let given =
        arguments(graph, function).iter().zip(ports[0]).map(|(&value, port)| (value, port.cuts.clone()));
    let constants =
        ops.iter().filter(|&&op| &**graph.name(op) == "stablehlo.constant").map(|&op| graph.results(op)[0]);
    let held = Vec::from_iter(
        given.chain(constants.map(|value| (value, vec![Axes::default(); cuts[&value].len()]))),
    );
    let held_types = Vec::from_iter(held.iter().map(|(value, cuts)| shard_type(graph, *value, cuts)));
    shrink(graph, &ops, &cuts);
    let device = graph.add_argument(graph.body(function), Type::tensor([], Elem::I64));
    for ((value, held), ty) in held.into_iter().zip(held_types) {
        if ty != *graph.ty(value) {
            let further = |(wanted, held): (&Axes, Axes)| {
                if held.parts() > 1 { Axes::default() } else { wanted.clone() }
            };
            let further = Vec::from_iter(cuts[&value].iter().zip(held).map(further));
            take_own_part(graph, function, value, ty, &further, (device, devices));
        }
    }
    if let Some(listed) = graph.attrs(function).list("arg_attrs") {
        let longer = listed.iter().cloned().chain([Attr::Dict(Attrs::default())]).collect();
        graph.attrs_mut(function).set("arg_attrs", Attr::List(longer));
    }
    graph.restate(function);
    true
}

/// Nothing if a device would need another's shard.
fn find_cuts(
    graph: &Graph,
    table: &Table,
    function: Op,
    ports: [&[Port]; 2],
    devices: usize,
) -> Option<AllCuts> {
    let ops = graph.walk(graph.body(function));
    let mut classes = Classes::default();
    let blocked = classes.join(graph, table, &ops)?;
    let cuts = classes.cuts(graph, function, ports, devices)?;
    let mut cuts_of = |value| {
        let of = |d| cuts.get(&classes.root((value, d))).cloned().unwrap_or_default();
        Vec::from_iter((0..sizes(graph, value).len()).map(of))
    };
    let made = ops.iter().flat_map(|&op| made_by(graph, op));
    let values = arguments(graph, function).iter().copied().chain(made);
    let found: AllCuts = values.map(|value| (value, cuts_of(value))).collect();

    let is_as_wanted = |(result, port): (&Value, &Port)| {
        found[result].iter().zip(&port.cuts).all(|(found, wanted)| found.agrees(wanted, devices))
    };
    let is_possible = blocked.iter().all(|&(value, d)| found[&value][d].parts() == 1)
        && found.values().all(|cuts| are_independent(cuts, devices))
        && returned(graph, function).iter().zip(ports[1]).all(is_as_wanted);
    is_possible.then_some(found)
}

/// A forest of dimensions, each with its parent.
#[derive(Default)]
struct Classes(HashMap<Dimension, Dimension>);

impl Classes {
    fn root(&mut self, mut dimension: Dimension) -> Dimension {
        while let Some(&parent) = self.0.get(&dimension) {
            if let Some(&above) = self.0.get(&parent) {
                self.0.insert(dimension, above);
            }
            dimension = parent;
        }
        dimension
    }

    /// Gives the dimensions that some op needs whole, or nothing if one has an effect, which every shard would repeat.
    fn join(&mut self, graph: &Graph, table: &Table, ops: &[Op]) -> Option<Vec<Dimension>> {
        let mut blocked = vec![];
        for &op in ops.iter().filter(|&&op| !graph.is_last(op)) {
            let is_pure = table.get(graph.name(op)).is_some_and(|row| row.has_trait("pure"));
            let links = links(graph, table, op).or(is_pure.then(Vec::new))?;
            for pair in links.iter().flat_map(|link| link.windows(2)) {
                let [first, second] = [self.root(pair[0]), self.root(pair[1])];
                if first != second {
                    self.0.insert(second, first);
                }
            }
            // A value that an op uses twice, as a product may, must be linked in each use.
            let mut uses: HashMap<Dimension, usize> = HashMap::new();
            let given_back = graph.regions(op).iter().flatten().flat_map(|&block| graph.returned(block));
            for value in graph.operands(op).iter().chain(given_back).copied().chain(made_by(graph, op)) {
                for d in 0..sizes(graph, value).len() {
                    *uses.entry((value, d)).or_default() += 1;
                }
            }
            for dimension in links.iter().flatten() {
                uses.entry(*dimension).and_modify(|left| *left = left.saturating_sub(1));
            }
            blocked.extend(uses.into_iter().filter(|&(_, left)| left > 0).map(|(dimension, _)| dimension));
        }
        Some(blocked)
    }

    /// Those of the classes that a port cuts, by their roots. Nothing if two ports disagree.
    fn cuts(
        &mut self,
        graph: &Graph,
        function: Op,
        ports: [&[Port]; 2],
        devices: usize,
    ) -> Option<HashMap<Dimension, Axes>> {
        let mut cuts = HashMap::new();
        let values = arguments(graph, function).iter().chain(returned(graph, function));
        for (&value, port) in values.zip(ports.into_iter().flatten()) {
            for (d, axes) in port.cuts.iter().enumerate().filter(|(_, axes)| axes.parts() > 1) {
                if !cuts.entry(self.root((value, d))).or_insert(axes.clone()).agrees(axes, devices) {
                    return None;
                }
            }
        }
        Some(cuts)
    }
}

/// Whether the shards outweigh what each of them does again: its loops, and the arrays that are not cut, such as weights.
fn repeats_little(graph: &Graph, ops: &[Op], cuts: &AllCuts) -> bool {
    let largest = |is_cut: bool| {
        let chosen = cuts.iter().filter(|(_, cuts)| cuts.iter().any(|axes| axes.parts() > 1) == is_cut);
        chosen.map(|(&value, _)| sizes(graph, value).iter().product::<i64>()).max()
    };
    let is_loop = |op: &Op| &**graph.name(*op) == "stablehlo.while";
    let is_short = |op: Op| {
        let nest = std::iter::successors(Some(op), |&op| graph.owner(op)).filter(is_loop);
        let all = nest.map(|op| rounds(graph, op).unwrap_or(i64::MAX)).fold(1, i64::saturating_mul);
        all <= MOST_ROUNDS
    };
    largest(true).is_some()
        && largest(true) >= largest(false)
        && ops.iter().copied().filter(is_loop).all(is_short)
}

/// An estimate: the bound of a loop that goes on while something is below a constant, as a `scan` does.
fn rounds(graph: &Graph, op: Op) -> Option<i64> {
    let test = graph.made_by(graph.returned(graph.body(op))[0], "stablehlo.compare")?;
    let bound = graph.made_by(graph.operands(test)[1], "stablehlo.constant")?;
    let bound = attrs::Constant(graph.attrs(bound)).value().filter(|bound| !bound.elem().is_float())?;
    let is_below = attrs::Compare(graph.attrs(test)).comparison_direction() == "LT";
    bound.integers().pop().filter(|&bound| is_below && bound > 0)
}

fn shard_type(graph: &Graph, value: Value, cuts: &[Axes]) -> Type {
    let shard = sizes(graph, value).iter().zip(cuts).map(|(size, axes)| size / axes.parts() as i64);
    graph.ty(value).elem().map_or(graph.ty(value).clone(), |elem| Type::tensor(Vec::from_iter(shard), elem))
}

/// Shortens the dimensions that are cut, in the types and in the attributes that repeat their sizes.
fn shrink(graph: &mut Graph, ops: &[Op], cuts: &AllCuts) {
    for (&value, cuts) in cuts {
        graph.set_type(value, shard_type(graph, value, cuts));
    }
    for &op in ops {
        let key = match &**graph.name(op) {
            "stablehlo.slice" => "limit_indices",
            "stablehlo.dynamic_slice" | "stablehlo.gather" => "slice_sizes",
            _ => continue,
        };
        let stated = graph.attrs(op).ints(key).unwrap_or_default();
        let within =
            stated.iter().zip(sizes(graph, graph.operands(op)[0])).map(|(&stated, &size)| stated.min(size));
        let within = Attr::Ints(within.collect());
        graph.attrs_mut(op).set(key, within);
    }
}

/// Gives an argument or a constant the larger type `held`, and its readers the part that these cuts leave to the device.
fn take_own_part(
    graph: &mut Graph,
    function: Op,
    value: Value,
    held: Type,
    cuts: &[Axes],
    (device, devices): (Value, usize),
) {
    let (readers, part) = (graph.uses(value).to_vec(), graph.ty(value).clone());
    let lengths = sizes(graph, value).to_vec();
    graph.set_type(value, held);
    let next =
        graph.producer(value).map_or(graph.ops(graph.body(function)).next(), |constant| graph.next(constant));
    let place = Place::Before(next.expect("a return follows"));
    let mut add = |new: NewOp| graph.add(place, new)[0];
    let slice = |operands: Vec<Value>, ty: Type| {
        let lengths = Attr::Ints(ty.dims().unwrap_or_default().into());
        NewOp::new("stablehlo.dynamic_slice", operands, [ty]).with("slice_sizes", lengths)
    };
    let mut operands = vec![value];
    for (axes, length) in cuts.iter().zip(lengths) {
        let starts = (0..devices).map(|device| axes.part_of(device) as u64 * length as u64);
        let starts = Attr::Dense(Dense::from_bits(Elem::I64, &[devices as i64], starts));
        let starts = add(NewOp::new("stablehlo.constant", [], [Type::tensor([devices as i64], Elem::I64)])
            .with("value", starts));
        let own = add(slice(vec![starts, device], Type::tensor([1], Elem::I64)));
        operands.push(add(NewOp::new("stablehlo.reshape", [own], [Type::tensor([], Elem::I64)])));
    }
    let own = add(slice(operands, part));
    for (reader, operand) in readers {
        graph.set_operand(reader, operand as usize, own);
    }
}
