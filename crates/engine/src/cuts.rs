//! How JAX sees the values of a module spread over its devices. The compiler itself sees whole arrays.

use crate::links::{Dimension, Link, links, made_by, sizes};
use cwise_driver::function::{arguments, returned};
use cwise_driver::{Error, Result};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Block, Graph, Op, Value};
use cwise_optimize::foreign;
use cwise_stablehlo::attrs;
use cwise_stablehlo::sharding::{self, Axes, Sharding, are_independent};
use std::collections::{HashMap, HashSet};

/// The callback that is made for each device's shard.
pub const PARTITIONED_CALLBACK: &str = "xla_ffi_partitioned_python_cpu_callback";

/// Where a result of these has an operand's shape, that is by chance.
const MOVES_DIMENSIONS: [&str; 4] =
    ["stablehlo.dot_general", "stablehlo.transpose", "stablehlo.while", "sdy.manual_computation"];

/// An argument or a result.
pub struct Port {
    /// The element type, by its name in MLIR.
    pub elem: String,
    /// That of the whole array.
    pub shape: Vec<usize>,
    /// For each dimension, the axes of the mesh along which it is cut.
    pub cuts: Vec<Axes>,
    /// The dimensions as they lie in memory, from the slowest.
    pub order: Vec<usize>,
    pub is_donated: bool,
    /// Of a result: each device gives only its own shard.
    pub is_kept_apart: bool,
    pub memory_kind: Option<String>,
}

/// Where JAX leaves a value's cuts to the compiler, they are those of the annotations on the way to it, as far as the ops
/// between [link](crate::links) its dimensions to theirs.
pub struct Cuts {
    devices: usize,
    known: HashMap<Value, Sharding>,
}

impl Cuts {
    pub fn follow(graph: &Graph, table: &Table, function: Op, devices: usize) -> Result<Cuts> {
        let mut cuts = Cuts { devices, known: HashMap::new() };
        if devices == 1 {
            return Ok(cuts);
        }
        for (at, &argument) in arguments(graph, function).iter().enumerate() {
            let stated = graph.port_attrs(function, "arg_attrs", at).and_then(|it| it.get("sdy.sharding"));
            cuts.known.extend([argument].into_iter().zip(cuts.stated(graph, stated)?));
        }
        for op in graph.walk(graph.body(function)) {
            let stated = ["out_shardings", "sharding", "sdy.sharding"]
                .into_iter()
                .find_map(|key| graph.attrs(op).get(key));
            // The annotations in a manual computation are about one device's part.
            if !is_in_manual(graph, op) {
                cuts.known.extend(graph.results(op).iter().copied().zip(cuts.stated(graph, stated)?));
            }
        }
        cuts.follow_block(graph, table, graph.body(function));
        Ok(cuts)
    }

    /// Those of each value that an attribute is about.
    fn stated(&self, graph: &Graph, attr: Option<&Attr>) -> Result<Vec<Sharding>> {
        match attr {
            Some(Attr::Opaque(text)) if self.devices > 1 && text.starts_with("#sdy.sharding") => {
                Ok(sharding::shardings(graph, text)?)
            }
            _ => Ok(vec![]),
        }
    }

    fn follow_block(&mut self, graph: &Graph, table: &Table, block: Block) {
        for op in graph.ops(block) {
            let links = links(graph, table, op);
            if let Some(links) = &links {
                self.follow_links(graph, op, links);
                // What a round of a loop gives is what the next one takes.
                while !graph.regions(op).is_empty() {
                    for &inner in graph.regions(op).iter().flatten() {
                        self.follow_block(graph, table, inner);
                    }
                    if !self.follow_links(graph, op, links) {
                        break;
                    }
                }
            }
            if !MOVES_DIMENSIONS.contains(&&**graph.name(op)) {
                self.follow_shapes(graph, op);
            }
        }
    }

    /// Whether it has cut a further dimension of the op's own values.
    fn follow_links(&mut self, graph: &Graph, op: Op, links: &[Link]) -> bool {
        let own: HashSet<Value> = made_by(graph, op).collect();
        let mut has_changed = false;
        for link in links {
            let cuts = link.iter().filter_map(|(value, d)| self.known.get(value)?.cuts.get(*d));
            let Some(axes) = cuts.into_iter().find(|axes| axes.parts() > 1).cloned() else { continue };
            for &dimension in link.iter().filter(|(value, _)| own.contains(value)) {
                has_changed |= self.cut(graph, dimension, &axes);
            }
        }
        has_changed
    }

    /// An array that is updated, sorted or the like along a cut dimension stays as it was cut.
    fn follow_shapes(&mut self, graph: &Graph, op: Op) {
        for &result in graph.results(op) {
            for &operand in
                graph.operands(op).iter().filter(|&&operand| sizes(graph, operand) == sizes(graph, result))
            {
                for (d, axes) in self.of(graph, operand).iter().enumerate() {
                    self.cut(graph, (result, d), axes);
                }
            }
        }
    }

    /// Cuts a dimension, if it is still whole and open and the value has those axes to spare.
    fn cut(&mut self, graph: &Graph, (value, d): Dimension, axes: &Axes) -> bool {
        if axes.parts() == 1 {
            return false;
        }
        let rank = sizes(graph, value).len();
        let open = || Sharding {
            cuts: vec![Axes::default(); rank],
            is_open: vec![true; rank],
            replicated: Axes::default(),
        };
        let sharding = self.known.entry(value).or_insert_with(open);
        let is_free = sharding.is_open.get(d) == Some(&true) && sharding.cuts[d].parts() == 1;
        let with =
            |sharding: &Sharding| [&sharding.cuts[..], &[sharding.replicated.clone(), axes.clone()]].concat();
        let fits = is_free && are_independent(&with(sharding), self.devices);
        if fits {
            sharding.cuts[d] = axes.clone();
        }
        fits
    }

    /// One for each dimension. None are left if the parts would be unequal.
    fn of(&self, graph: &Graph, value: Value) -> Vec<Axes> {
        let dims = sizes(graph, value);
        let mut cuts = self
            .known
            .get(&value)
            .map(|known| known.cuts.clone())
            .filter(|cuts| are_even(dims, cuts))
            .unwrap_or_default();
        cuts.resize(dims.len(), Axes::default());
        cuts
    }

    /// Those of the arguments, and of the results.
    pub fn ports(&self, graph: &Graph, function: Op) -> Result<[Vec<Port>; 2]> {
        let port = |list: &str, at: usize, value: Value| {
            let attr = |key: &str| graph.port_attrs(function, list, at)?.get(key);
            let ty = graph.ty(value);
            let Some((elem, dims)) = ty.elem().zip(ty.fixed_dims()) else {
                return Err(Error::new(format!("an argument or result cannot have the type {ty}")));
            };
            let stated = self.stated(graph, attr("sdy.sharding"))?.pop();
            let mut cuts = stated.map_or_else(|| self.of(graph, value), |stated| stated.cuts);
            if !are_even(dims, &cuts) {
                return Err(Error::new(format!("{ty} cannot be cut into equal parts for its devices")));
            }
            cuts.resize(dims.len(), Axes::default());
            Ok(Port {
                elem: elem.to_string(),
                shape: dims.iter().map(|&size| size as usize).collect(),
                cuts,
                order: (0..dims.len()).collect(),
                is_donated: attr("tf.aliasing_output").or(attr("jax.buffer_donor")).is_some(),
                is_kept_apart: false,
                memory_kind: match attr("mhlo.memory_kind") {
                    Some(Attr::Str(kind)) => Some(kind.to_string()),
                    _ => None,
                },
            })
        };
        let all = |list, values: &[Value]| {
            values.iter().enumerate().map(|(at, &value)| port(list, at, value)).collect::<Result<Vec<_>>>()
        };
        Ok([all("arg_attrs", arguments(graph, function))?, all("res_attrs", returned(graph, function))?])
    }

    /// Removes the calls of `jax.debug.inspect_array_sharding`. Gives the key of each, and the cuts of its operand.
    pub fn take_inspections(&self, graph: &mut Graph, function: Op) -> Vec<(String, Vec<Axes>)> {
        let mut inspections = vec![];
        for op in graph.walk(graph.body(function)) {
            if attrs::call_target(graph.attrs(op)) == Some("InspectSharding")
                && let Some(Attr::Str(key)) = graph.attrs(op).get("backend_config")
                && let &[operand] = graph.operands(op)
            {
                inspections.push((key.to_string(), self.of(graph, operand)));
                graph.replace(op, &[operand]);
            }
        }
        inspections
    }

    /// Gives such a call its options: the number of devices, and then for each device, each operand and each dimension
    /// where the shard starts and ends.
    pub fn tell_partitioned_calls(&self, graph: &mut Graph, function: Op) -> Result<()> {
        for op in graph.walk(graph.body(function)) {
            if attrs::call_target(graph.attrs(op)) != Some(PARTITIONED_CALLBACK) {
                continue;
            }
            // In a manual computation each device makes the call itself.
            if is_in_manual(graph, op) {
                continue;
            }
            if self.devices > 1 && graph.owner(op) != Some(function) {
                let error = cwise_ir::Error::new("a callback in a loop or a branch cannot be partitioned");
                return Err(error.help("call it in a shard_map").at(graph.location(op)).into());
            }
            let mut options = vec![self.devices as i64];
            for device in 0..self.devices {
                for &operand in graph.operands(op) {
                    for (size, axes) in sizes(graph, operand).iter().zip(self.of(graph, operand)) {
                        let (part, length) = (axes.part_of(device) as i64, size / axes.parts() as i64);
                        options.extend([part * length, (part + 1) * length]);
                    }
                }
            }
            foreign::set_options(graph, op, options);
        }
        Ok(())
    }
}

fn is_in_manual(graph: &Graph, op: Op) -> bool {
    let mut owners = std::iter::successors(graph.owner(op), |&op| graph.owner(op));
    owners.any(|owner| &**graph.name(owner) == "sdy.manual_computation")
}

fn are_even(dims: &[i64], cuts: &[Axes]) -> bool {
    dims.iter().zip(cuts).all(|(&size, axes)| (size as usize).is_multiple_of(axes.parts()))
}
