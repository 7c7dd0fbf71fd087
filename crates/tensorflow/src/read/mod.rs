//! Reads a GraphDef or a SavedModel as a module of `tf` ops, without verifying it.

mod checkpoint;
mod function;
mod lone_node;
mod main_op;
mod nodes;
mod proto;
mod references;
mod saved_model;
mod slices;
mod text;
mod values;

use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Bytes, Dense, Error, Graph, Name, NewOp, Result, Type, ensure};
use cwise_stablehlo::build;
use nodes::{Edge, Nodes, edges, kind, location};
use proto::{FunctionBody, FunctionHead, GraphDef, Node, OpDef, decode};
use rustc_hash::{FxHashMap, FxHashSet};
use values::DataType;

pub use checkpoint::is_checkpoint_index;
pub use lone_node::{read_node, runs_alone};
pub use saved_model::read_saved_model;

/// Whether the bytes start as a GraphDef does, in either of its forms.
pub fn is_graph_def(bytes: &[u8]) -> bool {
    is_binary_graph_def(bytes) || matches!(text::first_field(bytes), Some("node" | "library" | "versions"))
}

/// Whether the bytes start with a node that has a name and an op.
fn is_binary_graph_def(mut bytes: &[u8]) -> bool {
    let mut field = || {
        bytes = bytes.strip_prefix(b"\n")?;
        prost::encoding::decode_varint(&mut bytes).ok()
    };
    field().and(field()).is_some_and(|length| bytes.get(length as usize) == Some(&0x12))
}

/// Reads the part of a GraphDef between two lists of tensors. Without `fetches` it ends at the nodes that no other
/// uses, and without `feeds` it starts at the placeholders.
pub fn read_graph_def(bytes: Bytes, table: &Table, feeds: &[&str], fetches: &[&str]) -> Result<Graph> {
    let definition: GraphDef = match text::first_field(&bytes).filter(|_| !is_binary_graph_def(&bytes)) {
        Some(_) => text::parse(&bytes, "GraphDef")?,
        None => decode(prost::bytes::Bytes::from_owner(bytes), "GraphDef")?,
    };
    let has_ops = definition.nodes.iter().any(|node| !node.op.is_empty());
    ensure!(has_ops, "this is no GraphDef, or one that has no nodes");
    let (nodes, mut reader) = (Nodes::new(&definition.nodes), Reader::new(&definition, table)?);
    let used: FxHashSet<&str> = nodes.all.iter().flat_map(edges).map(|edge| edge.node).collect();
    let is_result = |node: &&Node| {
        let row = table.get(&format!("tf.{}", kind(node)));
        let gives_nothing = row.is_some_and(|row| row.property(":gives").is_some_and(<[_]>::is_empty));
        let is_incidental = matches!(
            kind(node),
            "Placeholder" | "Const" | "Switch" | "Exit" | "Enter" | "Assign" | "VarHandleOp" | "VariableV2"
        );
        // The pivots of a branch are left over where nothing in it needs them.
        let is_pivot = kind(node) == "Identity"
            && edges(node).any(|edge| nodes.find(edge.node).is_some_and(|input| kind(input) == "Switch"));
        !(used.contains(&*node.name) || gives_nothing || is_incidental || is_pivot)
    };
    let fetched: Vec<&str> = match fetches {
        [] => nodes.all.iter().filter(is_result).map(|node| &*node.name).collect(),
        _ => fetches.to_vec(),
    };
    if fetched.is_empty() {
        return Err(Error::new("no node of the graph looks like its result")
            .help("name the results with `--fetches`"));
    }
    let mut fed: Vec<&str> = feeds.to_vec();
    if fed.is_empty() {
        let wanted: Vec<Edge> = fetched.iter().map(|name| Edge::new(name)).collect();
        let needed: FxHashSet<&str> =
            nodes.needed(&wanted, |_| false)?.into_iter().map(|node| &*node.name).collect();
        // Freezing a loop leaves placeholders behind that were never the model's.
        let is_spare = |name: &str| !used.contains(name) && !name.starts_with("unused_control_flow_input");
        let is_input = |name: &str| needed.contains(name) || fetches.is_empty() && is_spare(name);
        fed.extend(
            nodes
                .all
                .iter()
                .filter(|node| kind(node) == "Placeholder" && is_input(&node.name))
                .map(|node| &*node.name),
        );
    }
    let ports = |tensors: Vec<_>| {
        Vec::from_iter(tensors.into_iter().map(|tensor| Port { name: tensor, tensor, dims: None }))
    };
    reader.entry(&nodes, build::public("main"), &ports(fed), &ports(fetched))?;
    reader.finish()
}

/// An input or output of an entry.
struct Port<'a> {
    name: &'a str,
    tensor: &'a str,
    dims: Option<Vec<i64>>,
}

/// No function of a library has a space in its name.
fn variable_symbol(node: &str) -> Name {
    format!("variable {node}").into()
}

struct Reader<'a> {
    graph: Graph,
    table: &'a Table,
    version: i32,
    /// Each function's signature and bytes. Its body is read when it is needed.
    library: FxHashMap<String, (OpDef, prost::bytes::Bytes)>,
    /// The functions that have been named.
    pending: Vec<String>,
    /// The values of the graph's variables, by their nodes' names.
    variables: FxHashMap<String, Dense>,
    /// Whether the nodes are the graph's own, and not a function's.
    is_in_graph: bool,
}

impl<'a> Reader<'a> {
    fn new(definition: &GraphDef, table: &'a Table) -> Result<Reader<'a>> {
        let mut library = FxHashMap::default();
        for bytes in definition.library.iter().flat_map(|library| &library.functions) {
            let signature = decode::<FunctionHead>(bytes.clone(), "function")?.signature.unwrap_or_default();
            library.insert(signature.name.clone(), (signature, bytes.clone()));
        }
        let version = definition.versions.as_ref().map_or(0, |versions| versions.producer);
        Ok(Reader {
            graph: Graph::default(),
            table,
            version,
            library,
            pending: vec![],
            variables: FxHashMap::default(),
            is_in_graph: true,
        })
    }

    fn entry<'n>(
        &mut self,
        nodes: &Nodes<'n>,
        mut attrs: Attrs,
        inputs: &[Port<'n>],
        outputs: &[Port<'n>],
    ) -> Result<()> {
        let [given, wanted] =
            [inputs, outputs].map(|ports| Vec::from_iter(ports.iter().map(|port| Edge::new(port.tensor))));
        let block = self.graph.add_block([]);
        for (port, edge) in inputs.iter().zip(&given) {
            let node = nodes
                .find(edge.node)
                .ok_or_else(|| Error::new(format!("the graph has no node {:?}", edge.node)))?;
            let ty = self
                .fed_type(node, edge.index, port.dims.clone())
                .map_err(|error| error.at(&location(node)))?;
            self.graph.add_argument(block, ty);
        }
        ensure!(
            given.iter().chain(&wanted).all(|edge| !edge.is_control),
            "a control edge cannot be fed or fetched"
        );
        let mut results = self.body(block, nodes, &given, &wanted)?;
        for (result, port) in results.iter_mut().zip(outputs) {
            if let Some((elem, dims)) = self.graph.ty(*result).elem().zip(port.dims.clone()) {
                *result = self
                    .graph
                    .append(block, NewOp::new("tf.Identity", [*result], [Type::tensor(dims, elem)]))[0];
            }
        }
        for (key, ports) in [("arg_attrs", inputs), ("res_attrs", outputs)] {
            let named = |port: &Port| {
                Attr::Dict(
                    [("cwise.name", Attr::Str(port.name.strip_suffix(":0").unwrap_or(port.name).into()))]
                        .into_iter()
                        .collect(),
                )
            };
            attrs.set(key, Attr::List(ports.iter().map(named).collect()));
        }
        build::function(&mut self.graph, attrs, block, &results);
        Ok(())
    }

    /// Adds the functions that the entries need.
    fn finish(mut self) -> Result<Graph> {
        let mut done = FxHashSet::default();
        self.is_in_graph = false;
        while let Some(name) = self.pending.pop() {
            let Some((signature, bytes)) =
                self.library.get(&name).filter(|_| done.insert(name.clone())).cloned()
            else {
                continue;
            };
            let body: FunctionBody = decode(bytes, "function")?;
            let arguments = signature
                .inputs
                .iter()
                .map(|input| DataType(input.dtype).tensor(None))
                .collect::<Result<Vec<_>>>()?;
            let (block, given) = (
                self.graph.add_block(arguments),
                Vec::from_iter(signature.inputs.iter().map(|input| Edge::new(&input.name))),
            );
            let returned = signature
                .outputs
                .iter()
                .map(|output| Edge::new(body.returns.get(&output.name).unwrap_or(&output.name)));
            let wanted: Vec<Edge> =
                returned.chain(body.effects.values().map(|node| Edge::control(node))).collect();
            let results = self.body(block, &Nodes::new(&body.nodes), &given, &wanted)?;
            build::function(&mut self.graph, build::private(&name), block, &results);
        }
        crate::executor_to_functional(&mut self.graph, self.table).map(|()| self.graph)
    }
}
