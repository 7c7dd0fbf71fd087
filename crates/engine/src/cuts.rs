//! How JAX sees the values of a module spread over its devices. The compiler itself sees whole arrays.

use cwise_driver::function::{arguments, returned};
use cwise_driver::{Error, Result};
use cwise_ir::{Attr, Graph, Op, Value};
use cwise_optimize::foreign;
use cwise_stablehlo::attrs;
use cwise_stablehlo::sharding::{self, Axes};
use std::collections::HashMap;

/// The callback that is made for each device's shard.
pub const PARTITIONED_CALLBACK: &str = "xla_ffi_partitioned_python_cpu_callback";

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

/// Where JAX leaves a value's cuts to the compiler, they are those of the last annotation on the way to it, as far as the
/// ops between keep its dimensions.
pub struct Cuts {
    devices: usize,
    known: HashMap<Value, Vec<Axes>>,
}

fn sizes(graph: &Graph, value: Value) -> &[i64] {
    graph.ty(value).dims().unwrap_or_default()
}

impl Cuts {
    pub fn follow(graph: &Graph, function: Op, devices: usize) -> Result<Cuts> {
        let mut cuts = Cuts { devices, known: HashMap::new() };
        for (at, &argument) in arguments(graph, function).iter().enumerate() {
            let stated = graph.port_attrs(function, "arg_attrs", at).and_then(|it| it.get("sdy.sharding"));
            cuts.known.extend([argument].into_iter().zip(cuts.stated(graph, stated)?));
        }
        for op in graph.ops(graph.body(function)).take_while(|_| devices > 1) {
            let stated = ["out_shardings", "sharding", "sdy.sharding"]
                .into_iter()
                .find_map(|key| graph.attrs(op).get(key));
            let mut stated = cuts.stated(graph, stated)?.into_iter();
            for &result in graph.results(op) {
                let inherited =
                    || graph.operands(op).iter().find_map(|&x| cuts.inherited(graph, op, x, result));
                if let Some(found) = stated.next().or_else(inherited) {
                    cuts.known.insert(result, found);
                }
            }
        }
        Ok(cuts)
    }

    /// Those of each value that an attribute is about.
    fn stated(&self, graph: &Graph, attr: Option<&Attr>) -> Result<Vec<Vec<Axes>>> {
        match attr {
            Some(Attr::Opaque(text)) if self.devices > 1 && text.starts_with("#sdy.sharding") => {
                Ok(sharding::cuts(graph, text)?)
            }
            _ => Ok(vec![]),
        }
    }

    fn inherited(&self, graph: &Graph, op: Op, operand: Value, result: Value) -> Option<Vec<Axes>> {
        let cuts = self.known.get(&operand).filter(|cuts| cuts.iter().any(|axes| axes.parts() > 1))?;
        let (from, to) = (sizes(graph, operand), sizes(graph, result));
        let mut long = from.iter().zip(cuts).filter(|(size, _)| **size != 1);
        match &**graph.name(op) {
            "stablehlo.transpose" => {
                let permutation = attrs::Transpose(graph.attrs(op)).permutation();
                permutation.iter().map(|&dimension| cuts.get(dimension as usize).cloned()).collect()
            }
            _ if from == to => Some(cuts.clone()),
            "stablehlo.slice" => {
                let kept = |((from, to), axes): ((_, _), &Axes)| {
                    if from == to { axes.clone() } else { Axes::default() }
                };
                Some(from.iter().zip(to).zip(cuts).map(kept).collect())
            }
            // It may add or drop dimensions of size 1.
            "stablehlo.reshape" => {
                let kept = |size: &i64| match size {
                    1 => Some(Axes::default()),
                    _ => long.next().filter(|(own, _)| *own == size).map(|(_, axes)| axes.clone()),
                };
                to.iter().map(kept).collect()
            }
            _ => None,
        }
    }

    /// One for each dimension. None are left if the parts would be unequal.
    fn of(&self, graph: &Graph, value: Value) -> Vec<Axes> {
        let dims = sizes(graph, value);
        let mut cuts =
            self.known.get(&value).filter(|cuts| are_even(dims, cuts)).cloned().unwrap_or_default();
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
            let mut cuts = stated.unwrap_or_else(|| self.of(graph, value));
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
            let mut owners = std::iter::successors(graph.owner(op), |&op| graph.owner(op));
            if owners.any(|owner| &**graph.name(owner) == "sdy.manual_computation") {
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

fn are_even(dims: &[i64], cuts: &[Axes]) -> bool {
    dims.iter().zip(cuts).all(|(&size, axes)| (size as usize).is_multiple_of(axes.parts()))
}
