//! Reads a model as one function of `onnx` ops, without verifying it.

mod control;
mod einsum;
mod node;
mod order;
mod sequences;
mod tensors;
mod trees;
mod upgrade;

use crate::proto::{Attribute, Function, Model, Node, Opset, Port, Subgraph};
use cwise_ir::display::commas;
use cwise_ir::table::Table;
use cwise_ir::{
    Attr, Attrs, Block, Bytes, Dense, Elem, Error, Graph, Location, NewOp, OPEN, Result, Type, Value, bail,
    check_type, ensure,
};
use cwise_stablehlo::build;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use tensors::Tensors;

pub const NEWEST_OPSET: i64 = 29;

/// A port's attribute that lists a name for each of its dimensions, or an empty one.
pub const SIZE_NAMES: &str = "onnx.size_names";
/// An output's attribute that lists the keys under which a `ZipMap` would have put its columns, or the strings that its
/// integers stand for.
pub const LABELS: &str = "onnx.labels";
/// The module's attribute with what the file says of itself, by the names of ONNX Runtime's `ModelMetadata`.
pub const METADATA: &str = "onnx.metadata";

/// How deep functions and subgraphs may nest.
const MAX_DEPTH: usize = 64;
/// How many nodes may be read beyond one for each byte of the file. A function is read at each call.
const MAX_GROWTH: usize = 200_000;

/// Whether the bytes start as a model does: with the version of its format, which is at least 3, and a further field.
pub fn is_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 3..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

/// `open` gives a file of external data by its path within the model's folder.
pub fn read(bytes: Bytes, open: &dyn Fn(&str) -> Result<Bytes>, table: &Table) -> Result<Graph> {
    let nodes_left = MAX_GROWTH + bytes.len().min(1 << 26) / 8;
    let model = Model::decode(prost::bytes::Bytes::from_owner(bytes)).map_err(|error| {
        Error::new(format!("this is not a whole ONNX model: {error}")).help("it may be cut short")
    })?;
    let Some(main) = &model.graph else { bail!("this is no ONNX model, or one that has no graph") };
    let mut graph = Graph::default();
    let block = graph.add_block([]);
    let functions = model.functions.iter().map(|it| ([&*it.domain, &it.name, &it.overload], it));
    let mut reader = Reader {
        graph,
        table,
        tensors: Tensors::new(open),
        functions: functions.collect(),
        frame: Frame { opsets: &model.opsets, scopes: vec![Names::default()], ..Frame::default() },
        entry: block,
        block,
        location: Location::default(),
        depth: 0,
        nodes_left,
        rounds: vec![],
        may_be_unrolled: false,
        sequences: FxHashSet::default(),
        calls: None,
        labels: FxHashMap::default(),
        unsupported: BTreeMap::new(),
    };
    let outcome = reader.main(main);
    // An op that is not known explains any other fault.
    reader.refuse_unsupported()?;
    outcome?;
    reader.graph.attrs.set(METADATA, metadata(&model, main));
    Ok(reader.graph)
}

type Names<'a> = FxHashMap<&'a str, Value>;

/// What the nodes of the model's graph, or of one call of a function, can refer to.
#[derive(Default)]
struct Frame<'a> {
    opsets: &'a [Opset],
    /// The values of each subgraph that is being read, the innermost last.
    scopes: Vec<Names<'a>>,
    /// The attributes of the call.
    attributes: FxHashMap<&'a str, &'a Attribute>,
    /// What the names of its layers start with.
    path: String,
}

struct Reader<'a> {
    graph: Graph,
    table: &'a Table,
    tensors: Tensors<'a>,
    /// By domain, name and overload.
    functions: FxHashMap<[&'a str; 3], &'a Function>,
    frame: Frame<'a>,
    entry: Block,
    /// Where ops are added, and the location that they get.
    block: Block,
    location: Location,
    depth: usize,
    nodes_left: usize,
    /// The counters of the loops around that place.
    rounds: Vec<Value>,
    /// Whether one of those loops may be unrolled.
    may_be_unrolled: bool,
    /// The values that are sequences or optionals.
    sequences: FxHashSet<Value>,
    /// The state of a model that draws random numbers: how often it has run.
    calls: Option<Value>,
    /// The labels of each result of a `ZipMap`, and of a classifier whose labels are strings.
    labels: FxHashMap<Value, Attr>,
    /// Each with its first place.
    unsupported: BTreeMap<String, Location>,
}

impl<'a> Reader<'a> {
    fn main(&mut self, main: &'a Subgraph) -> Result<()> {
        ensure!(!main.outputs.is_empty(), "the model has no outputs");
        self.initializers(main)?;
        // Old files list their weights among the inputs too.
        let inputs = Vec::from_iter(main.inputs.iter().filter(|input| self.value(&input.name).is_err()));
        for input in &inputs {
            let ty = stated_type(input).map_err(|error| of_port("input", input, error))?;
            let argument = self.graph.add_argument(self.entry, ty);
            self.define(&input.name, argument);
        }
        let names = Vec::from_iter(main.outputs.iter().map(|output| &*output.name));
        let mut results = self.nodes(&main.nodes, &names)?;
        let is_unread = self.labels.keys().all(|&value| self.graph.uses(value).is_empty());
        ensure!(is_unread, "strings and maps are supported only as a classifier's outputs");
        ensure!(!self.has_sequence(&results), "an output is a sequence or an optional, and must be a tensor");
        let labels = Vec::from_iter(results.iter().map(|result| self.labels.get(result).cloned()));
        for (result, output) in results.iter_mut().zip(&main.outputs) {
            if !self.labels.contains_key(result) && output.ty.is_some() {
                let ty = stated_type(output).map_err(|error| of_port("output", output, error))?;
                let ty = self.graph.ty(*result).with_dims(ty.dims().map(<[_]>::to_vec));
                *result = self.add(NewOp::new("onnx.Identity", [*result], [ty]))[0];
            }
        }
        let mut attrs = build::public("main");
        attrs.set("arg_attrs", Attr::List(inputs.iter().map(|port| port_attrs(port, None)).collect()));
        let outputs = main.outputs.iter().zip(labels).map(|(port, labels)| port_attrs(port, labels));
        attrs.set("res_attrs", Attr::List(outputs.collect()));
        if let Some(calls) = self.calls {
            results.push(self.next_round(calls));
            attrs.set("cwise.state", Attr::List([Attr::Dense(Dense::from_bits(Elem::I64, &[], [0]))].into()));
        }
        build::function(&mut self.graph, attrs, self.entry, &results);
        Ok(())
    }

    fn initializers(&mut self, graph: &'a Subgraph) -> Result<()> {
        let dense = graph.initializers.iter().map(|tensor| (&*tensor.name, self.tensors.dense(tensor)));
        let mut constants = Vec::from_iter(dense);
        for tensor in &graph.sparse_initializers {
            constants.push((tensor.values.as_ref().map_or("", |it| &it.name), self.tensors.sparse(tensor)));
        }
        for (name, constant) in constants {
            let location = Location { layer: Some(name.into()), ..Location::default() };
            let new = build::constant(constant.map_err(|error| error.at(&location))?).at(&location);
            let value = self.graph.append(self.block, new)[0];
            self.define(name, value);
        }
        Ok(())
    }

    /// Adds the nodes that the outputs need, and gives those.
    fn nodes(&mut self, nodes: &'a [Node], outputs: &[&str]) -> Result<Vec<Value>> {
        ensure!(self.depth < MAX_DEPTH, "functions and subgraphs nest more than {MAX_DEPTH} deep");
        ensure!(
            self.nodes_left > nodes.len(),
            "inlining the model's functions and subgraphs adds too many nodes"
        );
        self.nodes_left -= nodes.len() + 1;
        self.depth += 1;
        let outer = self.location.clone();
        for node in order::needed(nodes, outputs) {
            let name = node.outputs.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
            let layer = Some([&*self.frame.path, name].concat().as_str().into());
            self.location = Location { layer, ..Location::default() };
            let values = self.node(node).map_err(|error| error.at(&self.location))?;
            for (name, value) in node.outputs.iter().zip(values) {
                self.define(name, value);
            }
        }
        self.location = outer;
        self.depth -= 1;
        outputs.iter().map(|name| self.value(name)).collect()
    }

    /// Adds a copy of a subgraph, which sees the values around it.
    fn subgraph(&mut self, graph: &'a Subgraph, arguments: &[Value]) -> Result<Vec<Value>> {
        let count = graph.inputs.len();
        ensure!(count == arguments.len(), "a subgraph has {count} inputs, but is given {}", arguments.len());
        let names = graph.inputs.iter().map(|input| &*input.name);
        self.frame.scopes.push(names.zip(arguments.iter().copied()).collect());
        self.initializers(graph)?;
        let results = self.nodes(&graph.nodes, &Vec::from_iter(graph.outputs.iter().map(|it| &*it.name)))?;
        self.frame.scopes.pop();
        Ok(results)
    }

    fn call(&mut self, function: &'a Function, node: &'a Node, arguments: &[Value]) -> Result<Vec<Value>> {
        let absent = self.absent();
        let arguments = arguments.iter().copied().chain(std::iter::repeat(absent));
        let names = function.inputs.iter().map(String::as_str).zip(arguments).collect();
        let defaults = function.defaults.iter().map(|attribute| (&*attribute.name, attribute));
        let frame = Frame {
            opsets: if function.opsets.is_empty() { self.frame.opsets } else { &function.opsets },
            scopes: vec![names],
            attributes: defaults.chain(self.attributes(node)).collect(),
            path: format!("{}/", self.location.layer.as_deref().unwrap_or_default()),
        };
        let outer = std::mem::replace(&mut self.frame, frame);
        let outputs = Vec::from_iter(function.outputs.iter().take(node.outputs.len()).map(String::as_str));
        let results = self.nodes(&function.nodes, &outputs)?;
        self.frame = outer;
        Ok(results)
    }

    /// A node's attributes, with those of the call in place of references. One that the call lacks is left out.
    fn attributes(&self, node: &'a Node) -> Vec<(&'a str, &'a Attribute)> {
        let resolved = |attribute: &'a Attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            name => Some((&*attribute.name, *self.frame.attributes.get(name)?)),
        };
        node.attributes.iter().filter_map(resolved).collect()
    }

    fn define(&mut self, name: &'a str, value: Value) {
        self.frame.scopes.last_mut().expect("a frame has a scope").insert(name, value);
    }

    fn value(&self, name: &str) -> Result<Value> {
        let found = self.frame.scopes.iter().rev().find_map(|names| names.get(name).copied());
        found.ok_or_else(|| Error::new(format!("no input, weight or earlier node is named {name:?}")))
    }

    fn add(&mut self, new: NewOp) -> Vec<Value> {
        self.graph.append(self.block, new.at(&self.location))
    }

    fn constant(&mut self, value: Dense) -> Value {
        self.add(build::constant(value))[0]
    }

    /// Stands for an operand that is left out.
    fn absent(&mut self) -> Value {
        self.add(NewOp::new("onnx._Absent", [], [Type::None]))[0]
    }

    fn refuse_unsupported(&self) -> Result<()> {
        let Some(first) = self.unsupported.values().next() else { return Ok(()) };
        let error =
            Error::new(format!("the model needs what cwise lacks: {}", commas(self.unsupported.keys())));
        Err(error.at(first).help("`cwise ops` lists the ops that it has"))
    }
}

fn unranked(elem: Elem) -> Type {
    Type::tensor([], elem).with_dims(None)
}

fn stated_type(port: &Port) -> Result<Type> {
    let Some(tensor) = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
        bail!("only tensors are supported, and no sequence, map or optional")
    };
    let dims =
        tensor.shape.as_ref().map(|shape| shape.dims.iter().map(|dim| dim.size.unwrap_or(OPEN).max(OPEN)));
    let ty = unranked(tensors::elem(tensor.data_type.into())?).with_dims(dims.map(Vec::from_iter));
    check_type(&ty).map(|()| ty)
}

fn port_attrs(port: &Port, labels: Option<Attr>) -> Attr {
    let mut attrs = Attrs::default().with("cwise.name", Attr::Str(port.name.as_str().into()));
    let shape = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref()?.shape.as_ref());
    if let Some(shape) = shape.filter(|shape| shape.dims.iter().any(|dim| !dim.name.is_empty())) {
        let names = shape.dims.iter().map(|dim| Attr::Str(dim.name.as_str().into()));
        attrs.set(SIZE_NAMES, Attr::List(names.collect()));
    }
    if let Some(labels) = labels {
        attrs.set(LABELS, labels);
    }
    Attr::Dict(attrs)
}

fn of_port(role: &str, port: &Port, error: Error) -> Error {
    Error::new(format!("the {role} {:?}: {}", port.name, error.message))
}

fn metadata(model: &Model, main: &Subgraph) -> Attr {
    let text = |bytes: &[u8]| Attr::Str((*String::from_utf8_lossy(bytes)).into());
    let custom =
        model.metadata.iter().flat_map(|entry| [text(entry.key.as_bytes()), text(entry.value.as_bytes())]);
    Attr::Dict(Attrs::from_iter([
        ("producer_name", text(&model.producer_name)),
        ("graph_name", text(&main.name)),
        ("domain", text(&model.domain)),
        ("description", text(&model.description)),
        ("graph_description", text(&main.description)),
        ("version", Attr::int(model.version)),
        // Keys and values in turn.
        ("custom_metadata_map", Attr::List(custom.collect())),
    ]))
}
