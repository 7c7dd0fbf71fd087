//! A SavedModel: a graph, the signatures that choose parts of it, and a checkpoint.

use super::checkpoint::{Checkpoint, Files};
use super::nodes::{Edge, Nodes, edges, kind};
use super::proto::{self, FunctionBody, MetaGraph, Node, SavedModel, TensorInfo, decode};
use super::{Port, Reader, values, variable_symbol};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Graph, NewOp, Result, Type, bail, ensure};
use prost::bytes::Bytes;
use std::collections::BTreeMap;

const DEFAULT: &str = "serving_default";

/// Each signature becomes a public function, whose inputs and outputs are sorted by key.
pub fn read_saved_model(files: Files, table: &Table) -> Result<Graph> {
    let model: SavedModel = decode(proto::shared(files("saved_model.pb")?), "SavedModel")?;
    let serves = |graph: &&MetaGraph| graph.info.as_ref().is_some_and(|info| info.tags == ["serve"]);
    let Some(MetaGraph { graph: Some(definition), signatures, .. }) =
        model.meta_graphs.iter().find(serves).or(model.meta_graphs.first())
    else {
        bail!("the SavedModel holds no graph")
    };
    let (nodes, mut reader) = (Nodes::new(&definition.nodes), Reader::new(definition, table)?);
    reader.restore(&nodes, files)?;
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
    usable.sort_by_key(|(key, _)| *key != DEFAULT);
    for (key, signature) in usable {
        let is_main = key == DEFAULT && !signatures.contains_key("main");
        let attrs = Attrs::from_iter([
            ("sym_name", Attr::Str(if is_main { "main".into() } else { format!("signature {key}").into() })),
            ("tf_saved_model.exported_names", Attr::List([Attr::Str(key.as_str().into())].into())),
        ]);
        reader.entry(&nodes, attrs, &ports(&signature.inputs), &ports(&signature.outputs))?;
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

/// The variables that these nodes restore, each with its key in the checkpoint.
fn restored<'a>(nodes: &Nodes<'a>) -> Vec<(&'a str, &'a Bytes)> {
    let input = |node: &'a Node, at: usize| {
        edges(node).nth(at).and_then(|edge| Some((nodes.find(edge.node)?, edge.index)))
    };
    let key = |assignment: &'a Node| {
        let mut chain = std::iter::successors(input(assignment, 1), |&(node, _)| {
            input(node, 0).filter(|_| kind(node) == "Identity")
        });
        let (restore, index) = chain.by_ref().take(8).find(|(node, _)| kind(node) == "RestoreV2")?;
        input(restore, 1)?.0.attrs.get("value")?.tensor.as_ref()?.texts.get(index)
    };
    let assignments = nodes.all.iter().filter(|node| matches!(kind(node), "AssignVariableOp" | "Assign"));
    assignments.filter_map(|node| Some((Edge::new(node.inputs.first()?).node, key(node)?))).collect()
}

impl Reader<'_> {
    /// Finds each variable's value as TensorFlow does: by what the graph's own restoring ops would assign to it.
    fn restore(&mut self, nodes: &Nodes, files: Files) -> Result<()> {
        let mut keys: Vec<(&str, Bytes)> =
            restored(nodes).into_iter().map(|(name, key)| (name, key.clone())).collect();
        for call in nodes.all {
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
                restored(&Nodes::new(&body.nodes))
                    .into_iter()
                    .filter_map(|(name, key)| Some((given.get(name)?.node, key.clone()))),
            );
        }
        if keys.is_empty() {
            return Ok(());
        }
        let checkpoint = Checkpoint::read(files)?;
        for (name, key) in keys {
            let Some(value) = checkpoint.tensor(&key)? else { continue };
            let attrs = Attrs::from_iter([
                ("sym_name", Attr::Str(variable_symbol(name))),
                ("type", Attr::Type(Type::tensor(value.shape(), value.elem()))),
                ("value", Attr::Dense(value.clone())),
                ("is_mutable", Attr::Unit),
            ]);
            if self.variables.insert(name.into(), value).is_none() {
                self.graph.append(
                    self.graph.top(),
                    NewOp { attrs, ..NewOp::new("tf_saved_model.global_tensor", [], []) },
                );
            }
        }
        Ok(())
    }
}
