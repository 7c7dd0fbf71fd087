//! What the GPU can run.

use crate::Description;
use crate::fuse::TOO_LARGE;
use crate::shader::is_too_long;
use cwise_ir::{Elem, Graph, Layout, Op, Result, Value};
use cwise_schedule::flow::{Flow, Kind, Node};
use rustc_hash::FxHashMap;

/// The compiled ops that have no schedule for the GPU. A loop or branch would wait for the host at each decision.
const CPU_ONLY: &[&str] = &[
    "cwise.algorithm",
    "cwise.block_dot",
    "cwise.host_call",
    "stablehlo.case",
    "stablehlo.if",
    "stablehlo.scatter",
    "stablehlo.while",
];

/// The core ops that have a schedule for the GPU.
pub fn ops() -> Vec<String> {
    cwise_schedule::compiled_ops().into_iter().filter(|name| !CPU_ONLY.contains(&&**name)).collect()
}

fn lacks_type(gpu: &Description, elem: Elem) -> Option<String> {
    let is_lacking = elem.bits() > 32 || elem.part().is_some() || gpu.unsupported_types.contains(&elem);
    is_lacking.then(|| format!("the GPU lacks {elem}"))
}

fn obstacle_in_op(gpu: &Description, graph: &Graph, op: Op) -> Option<String> {
    let name = &**graph.name(op);
    if CPU_ONLY.contains(&name) || gpu.unsupported_ops.iter().any(|lacking| lacking == name) {
        return Some(format!("the GPU lacks {name}"));
    }
    let obstacle = |&value: &Value| {
        let (elem, dims) = graph.ty(value).elem().zip(graph.ty(value).fixed_dims())?;
        lacks_type(gpu, elem).or_else(|| match Layout::dense(dims).count() {
            0 => Some("a tensor is empty".into()),
            count => (count > gpu.limits.elements()).then(|| TOO_LARGE.into()),
        })
    };
    graph.operands(op).iter().chain(graph.results(op)).find_map(obstacle)
}

fn obstacle_in_node(gpu: &Description, flow: &Flow, node: &Node) -> Option<String> {
    match &node.kind {
        _ if node.count > i32::MAX.into() => Some(TOO_LARGE.into()),
        Kind::Reduce(reduce) => is_too_long(flow, reduce, &gpu.limits)
            .then(|| "a reduction has too many terms in a fixed order".into()),
        Kind::Constant(_) | Kind::Packed(_) | Kind::Iota | Kind::Held | Kind::Result(_) | Kind::Map(..) => {
            None
        }
        Kind::View(_) | Kind::Concat { .. } | Kind::Pad(_) | Kind::Update { .. } | Kind::Contract(_) => None,
        _ => Some("the GPU has no schedule for it".into()),
    }
    .or_else(|| lacks_type(gpu, node.elem).filter(|_| node.elem.bits() > 32))
}

/// Why each of a function's own ops that cannot run on the GPU cannot.
pub fn obstacles(gpu: &Description, graph: &Graph, function: Op) -> Result<FxHashMap<Op, String>> {
    let (body, flow) = (graph.body(function), cwise_schedule::lower(graph, function, None, false)?);
    let in_ops = graph.walk(body).into_iter().map(|op| (op, obstacle_in_op(gpu, graph, op)));
    let in_nodes =
        flow.nodes.iter().filter_map(|node| Some((node.origin?, obstacle_in_node(gpu, &flow, node))));
    let mut found = FxHashMap::default();
    for (op, obstacle) in in_ops.chain(in_nodes).filter_map(|(op, obstacle)| Some((op, obstacle?))) {
        let mut outward = std::iter::successors(Some(op), |&op| graph.owner(op));
        let own = outward.find(|&op| graph.block_of(op) == Some(body)).expect("an op of the function");
        found.entry(own).or_insert(obstacle);
    }
    Ok(found)
}
