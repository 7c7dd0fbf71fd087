//! Small helpers for building ops from others.

use cwise_ir::{Block, Graph, Location, NewOp, Op, Place, TensorType, Type, Value};

pub fn types(graph: &Graph, values: &[Value]) -> Vec<Type> {
    values.iter().map(|&value| graph.ty(value).clone()).collect()
}

/// The type with its shape forgotten.
pub fn unranked(ty: &Type) -> Type {
    ty.as_tensor()
        .map_or(ty.clone(), |tensor| Type::Tensor(TensorType { dims: None, ..tensor.clone() }.into()))
}

/// An op like `op`, with other operands and no regions.
pub fn like(graph: &Graph, op: Op, operands: Vec<Value>) -> NewOp {
    let (name, attrs, location) =
        (graph.name(op).clone(), graph.attrs(op).clone(), graph.location(op).clone());
    NewOp { name, operands, attrs, results: types(graph, graph.results(op)), regions: vec![], location }
}

pub fn plain(name: &str, operands: Vec<Value>, results: Vec<Type>, location: &Location) -> NewOp {
    NewOp { name: name.into(), operands, results, location: location.clone(), ..NewOp::default() }
}

/// Adds an op at the end of a block, and gives its results.
pub fn append(graph: &mut Graph, block: Block, new: NewOp) -> Vec<Value> {
    let op = graph.insert(Place::End(block), new);
    graph.results(op).to_vec()
}

/// What a block's last op takes.
pub fn returned(graph: &Graph, block: Block) -> &[Value] {
    graph.terminator(block).map_or(&[], |last| graph.operands(last))
}
