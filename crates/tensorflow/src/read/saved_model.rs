//! A SavedModel: a graph, the signatures that choose parts of it, and a checkpoint.

use super::checkpoint::{Checkpoint, Files};
use super::main_op::{MainOp, result_name};
use super::nodes::{Edge, Nodes, edges, kind};
use super::proto::{FunctionBody, MetaGraph, Node, SavedModel, TensorInfo, decode};
use super::references::{self, last_read_name};
use super::{Port, Reader, text, values, variable_symbol};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Dense, Graph, NewOp, Result, Type, bail, ensure};
use cwise_stablehlo::build;
use prost::bytes::Bytes;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

const DEFAULT: &str = "serving_default";
const INIT_SIGNATURE: &str = "__saved_model_init_op";
/// Where older files name their main op.
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];

/// Gives the results of a module's `main`, which takes nothing.
pub type Evaluate<'a> = &'a dyn Fn(Graph) -> Result<Vec<Dense>>;
/// Variables by the names of their nodes. Of two values for one, the later counts.
type Values<'a> = Vec<(&'a str, Dense)>;

/// Each signature becomes a public function, whose inputs and outputs are sorted by key. The variables get their values
/// as in TensorFlow: from the saver's restore op, and then from the main op.
pub fn read_saved_model(files: Files, table: &Table, evaluate: Evaluate) -> Result<Graph> {
    let model: SavedModel = match files("saved_model.pb") {
        Ok(bytes) => decode(prost::bytes::Bytes::from_owner(bytes), "SavedModel")?,
        Err(error) => text::parse(&files("saved_model.pbtxt").map_err(|_| error)?, "SavedModel")?,
    };
    let serves = |graph: &&MetaGraph| graph.info.as_ref().is_some_and(|info| info.tags == ["serve"]);
    let Some(meta @ MetaGraph { graph: Some(definition), signatures, .. }) =
        model.meta_graphs.iter().find(serves).or(model.meta_graphs.first())
    else {
        bail!("the SavedModel holds no graph")
    };
    let (nodes, mut reader) = (Nodes::new(&definition.nodes), Reader::new(definition, table)?);
    // A sparse or ragged tensor has no name of its own.
    let is_dense = |ports: &BTreeMap<String, TensorInfo>| ports.values().all(|info| !info.name.is_empty());
    let usable = signatures.iter().filter(|(key, signature)| {
        !key.starts_with("__saved_model") && is_dense(&signature.inputs) && is_dense(&signature.outputs)
    });
    let mut usable: Vec<_> = usable.collect();
    ensure!(
        !usable.is_empty(),
        "the SavedModel has no signature of dense tensors: save it with `signatures=`"
    );
    let mut values = match &meta.saver {
        Some(saver) => reader.restore(&nodes, &saver.restore_op, files)?,
        None => vec![],
    };
    let outputs = usable.iter().map(|(key, signature)| {
        (key.as_str(), Vec::from_iter(signature.outputs.values().map(|info| info.name.as_str())))
    });
    let outputs = Vec::from_iter(outputs);
    let restated = references::as_resources(&nodes, &outputs, main_op(meta), table)?;
    let nodes = restated.as_deref().map_or(nodes, Nodes::new);
    if let Some(main) = main_op(meta) {
        let wanted = Vec::from_iter(outputs.iter().flat_map(|(_, names)| names).map(|name| Edge::new(name)));
        let new_reader = || Reader::new(definition, table);
        let changed = after_main_op(new_reader, &nodes, main, &wanted, &values, evaluate);
        values.extend(changed.map_err(|error| error.about("in the SavedModel's main op"))?);
    }
    reader.declare(&values);
    usable.sort_by_key(|(key, _)| *key != DEFAULT);
    for (key, signature) in usable {
        let is_main = key == DEFAULT && !signatures.contains_key("main");
        let attrs = Attrs::from_iter([
            ("sym_name", Attr::Str(if is_main { "main".into() } else { format!("signature {key}").into() })),
            ("tf_saved_model.exported_names", Attr::List([Attr::Str(key.as_str().into())].into())),
        ]);
        let mut outputs = ports(&signature.outputs);
        for port in &mut outputs {
            port.tensor =
                nodes.find(&last_read_name(port.tensor, key)).map_or(port.tensor, |read| &read.name);
        }
        reader.entry(&nodes, attrs, &ports(&signature.inputs), &outputs)?;
    }
    reader.finish()
}

fn ports(infos: &BTreeMap<String, TensorInfo>) -> Vec<Port<'_>> {
    infos
        .iter()
        .map(|(name, info)| Port {
            name,
            tensor: &info.name,
            dims: info.shape.as_ref().and_then(values::dims),
        })
        .collect()
}

fn main_op(meta: &MetaGraph) -> Option<&str> {
    let in_signature = meta.signatures.get(INIT_SIGNATURE).and_then(|it| it.outputs.get(INIT_SIGNATURE));
    let in_collection = |name| meta.collections.get(name)?.nodes.as_ref()?.names.first();
    let name = in_signature
        .map(|info| &info.name)
        .or_else(|| INIT_COLLECTIONS.into_iter().find_map(in_collection))?;
    Some(Edge::new(name).node)
}

/// The values that the main op leaves in the variables which it changes, and which `wanted` needs.
fn after_main_op<'a>(
    new_reader: impl FnOnce() -> Result<Reader<'a>>,
    nodes: &Nodes<'a>,
    main: &'a str,
    wanted: &[Edge<'a>],
    restored: &Values,
    evaluate: Evaluate,
) -> Result<Values<'a>> {
    let needed: FxHashSet<&str> = nodes.needed(wanted, |_| false)?.iter().map(|node| &*node.name).collect();
    let MainOp { nodes: restated, mut changed, .. } = MainOp::new(nodes, main, &needed)?;
    changed.retain(|variable| needed.contains(&*variable.name));
    if changed.is_empty() {
        return Ok(vec![]);
    }
    let results = Vec::from_iter(changed.iter().map(|variable| result_name(variable)));
    let ports = Vec::from_iter(results.iter().map(|name| Port { name, tensor: name, dims: None }));
    let mut reader = new_reader()?;
    reader.declare(restored);
    reader.entry(&Nodes::new(&restated), build::public("main"), &[], &ports)?;
    Ok(changed.iter().map(|variable| &*variable.name).zip(evaluate(reader.finish()?)?).collect())
}

/// The variables that the nodes of `run` restore, each with its key in the checkpoint and the part that it takes.
fn restored<'a>(nodes: &Nodes<'a>, run: impl Iterator<Item = &'a Node>) -> Vec<(&'a str, [Bytes; 2])> {
    let input = |node: &'a Node, at: usize| {
        edges(node).nth(at).and_then(|edge| Some((nodes.find(edge.node)?, edge.index)))
    };
    let key = |assignment: &'a Node| {
        let mut chain = std::iter::successors(input(assignment, 1), |&(node, _)| {
            input(node, 0).filter(|_| kind(node) == "Identity")
        });
        let (restore, index) = chain.by_ref().take(8).find(|(node, _)| kind(node) == "RestoreV2")?;
        let texts = |at: usize| Some(&input(restore, at)?.0.attrs.get("value")?.tensor.as_ref()?.texts);
        // The last element that a constant lists fills the rest.
        let specs = texts(2)?;
        Some([texts(1)?.get(index)?.clone(), specs.get(index).or(specs.last()).cloned().unwrap_or_default()])
    };
    let assignments = run.filter(|node| matches!(kind(node), "AssignVariableOp" | "Assign"));
    assignments.filter_map(|node| Some((Edge::new(node.inputs.first()?).node, key(node)?))).collect()
}

impl Reader<'_> {
    /// The values that the saver's restore op assigns. A graph may hold other ops that restore, which loading never runs.
    fn restore<'n>(&self, nodes: &Nodes<'n>, restore_op: &'n str, files: Files) -> Result<Values<'n>> {
        let run = nodes.needed(&[Edge::new(restore_op)], |_| false)?;
        let mut keys = restored(nodes, run.iter().copied());
        for call in run {
            let function =
                call.attrs.get("f").and_then(|attr| self.library.get(&attr.function.as_ref()?.name));
            let Some((signature, bytes)) =
                function.filter(|(_, bytes)| memchr::memmem::find(bytes, b"RestoreV2").is_some())
            else {
                continue;
            };
            let body: FunctionBody = decode(bytes.clone(), "function")?;
            let given: BTreeMap<&str, Edge> =
                signature.inputs.iter().map(|input| &*input.name).zip(edges(call)).collect();
            keys.extend(
                restored(&Nodes::new(&body.nodes), body.nodes.iter())
                    .into_iter()
                    .filter_map(|(name, key)| Some((given.get(name)?.node, key))),
            );
        }
        let mut values = vec![];
        if !keys.is_empty() {
            let checkpoint = Checkpoint::read(files)?;
            for (name, [key, spec]) in keys {
                values.extend(checkpoint.tensor(&key, &spec)?.map(|value| (name, value)));
            }
        }
        Ok(values)
    }

    /// Adds the variables to the module.
    fn declare(&mut self, values: &Values) {
        self.variables.extend(values.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let mut declared = FxHashSet::default();
        for &(name, _) in values.iter().filter(|(name, _)| declared.insert(*name)) {
            let value = &self.variables[name];
            let attrs = Attrs::from_iter([
                ("sym_name", Attr::Str(variable_symbol(name))),
                ("type", Attr::Type(Type::tensor(value.shape(), value.elem()))),
                ("value", Attr::Dense(value.clone())),
                ("is_mutable", Attr::Unit),
            ]);
            self.graph.append(
                self.graph.top(),
                NewOp { attrs, ..NewOp::new("tf_saved_model.global_tensor", [], []) },
            );
        }
    }
}
