//! Small changes to a graph, for the steps that are plain Rust.

use cwise_ir::{Attr, Attrs, Bytes, Dense, Elem, Graph, NewOp, Op, Place, Quant, TensorType, Type, Value};
use std::sync::Arc;

pub fn ops(graph: &Graph) -> Vec<Op> {
    graph.walk(graph.top())
}

pub fn is(graph: &Graph, op: Op, name: &str) -> bool {
    graph.block_of(op).is_some() && &**graph.name(op) == name
}

/// The op that makes a value, if it has this name.
pub fn made_by(graph: &Graph, value: Value, name: &str) -> Option<Op> {
    graph.producer(value).filter(|&op| is(graph, op, name))
}

pub fn constant_of(graph: &Graph, value: Value) -> Option<&Dense> {
    let op = graph.producer(value).filter(|&op| graph.operands(op).is_empty())?;
    graph.attrs(op).dense("value")
}

pub fn types(graph: &Graph, values: &[Value]) -> Vec<Type> {
    values.iter().map(|&value| graph.ty(value).clone()).collect()
}

pub fn quant(ty: &Type) -> Option<&Arc<Quant>> {
    ty.as_tensor()?.quant.as_ref()
}

pub fn is_single(ty: &Type) -> bool {
    ty.elem() == Some(Elem::F32)
}

/// A tensor of the shape of `ty`, with other elements.
pub fn retyped(ty: &Type, elem: Elem, quant: Option<Arc<Quant>>) -> Type {
    Type::Tensor(
        TensorType { dims: ty.dims().map(<[i64]>::to_vec), elem, quant, bounds: Default::default() }.into(),
    )
}

/// A tensor of the shape of `ty`, with the elements of `like`.
pub fn like(ty: &Type, like: &Type) -> Type {
    retyped(ty, like.elem().unwrap_or(Elem::F32), quant(like).cloned())
}

/// Adds an op with one result before `at`, whose place in the model it shares.
pub fn add(graph: &mut Graph, at: Op, name: &str, operands: &[Value], attrs: Attrs, ty: Type) -> Value {
    let location = graph.location(at).clone();
    let new = NewOp {
        name: name.into(),
        operands: operands.into(),
        attrs,
        results: vec![ty],
        regions: vec![],
        location,
    };
    let op = graph.insert(Place::Before(at), new);
    graph.results(op)[0]
}

pub fn unary(graph: &mut Graph, at: Op, name: &str, x: Value, ty: Type) -> Value {
    add(graph, at, name, &[x], Attrs::default(), ty)
}

pub fn constant(graph: &mut Graph, at: Op, values: Dense, quant: Option<Arc<Quant>>) -> Value {
    let name = if quant.is_some() { "tfl.pseudo_qconst" } else { "stablehlo.constant" };
    let ty = retyped(&Type::tensor(values.shape(), values.elem()), values.elem(), quant);
    add(graph, at, name, &[], Attrs::default().with("value", Attr::Dense(values)), ty)
}

pub fn ints(graph: &mut Graph, at: Op, numbers: &[i64]) -> Value {
    let values = Dense::from_bits(Elem::I32, &[numbers.len() as i64], numbers.iter().map(|&n| n as u64));
    constant(graph, at, values, None)
}

/// Puts a copy of an op without regions before it, and gives the copy's results.
pub fn again(graph: &mut Graph, op: Op, operands: Vec<Value>, results: Vec<Type>) -> Vec<Value> {
    let (name, attrs, location) =
        (graph.name(op).clone(), graph.attrs(op).clone(), graph.location(op).clone());
    let new =
        graph.insert(Place::Before(op), NewOp { name, operands, attrs, results, regions: vec![], location });
    graph.results(new).to_vec()
}

/// Erases an op, whose users get `values` in place of its results.
pub fn replace(graph: &mut Graph, op: Op, values: &[Value]) {
    graph.results(op).to_vec().into_iter().zip(values).for_each(|(old, &new)| graph.replace_uses(old, new));
    graph.erase(op);
}

/// The elements of an f32 constant.
pub fn floats(values: &Dense) -> Vec<f32> {
    values.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

pub fn from_floats(shape: &[i64], values: &[f32]) -> Dense {
    let bytes = values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened();
    Dense::new(Elem::F32, shape, Bytes::new(bytes)).expect("one value for each element")
}

/// Calls `f` on each run of elements that share a place along `axis`, with that place.
pub fn by_channel<T>(values: &mut [T], shape: &[i64], axis: usize, mut f: impl FnMut(usize, &mut [T])) {
    let run = shape[axis + 1..].iter().product::<i64>().max(1) as usize;
    values.chunks_mut(run).zip((0..shape[axis] as usize).cycle()).for_each(|(run, channel)| f(channel, run));
}

/// Makes a function's type say what its body takes and returns.
pub fn restate(graph: &mut Graph, function: Op) {
    let body = graph.regions(function)[0][0];
    let returned = graph.terminator(body).map_or(&[][..], |last| graph.operands(last));
    let ty = Type::Function(types(graph, graph.arguments(body)).into(), types(graph, returned).into());
    graph.attrs_mut(function).set("function_type", Attr::Type(ty));
}

/// Makes a function return some of its values before its own results.
pub fn return_first(graph: &mut Graph, body: cwise_ir::Block, values: &[Value]) {
    let (function, last) = graph.parent(body).zip(graph.terminator(body)).expect("a function's body");
    again(graph, last, [values, graph.operands(last)].concat(), vec![]);
    graph.erase(last);
    graph.attrs_mut(function).remove("res_attrs");
    restate(graph, function);
}

/// The name of a function's argument or result. `list` is `arg_attrs` or `res_attrs`.
pub fn port_name<'g>(graph: &'g Graph, function: Op, list: &str, at: usize) -> Option<&'g str> {
    let Attr::List(each) = graph.attrs(function).get(list)? else { return None };
    if let Attr::Dict(attrs) = each.get(at)? { attrs.str("cwise.name") } else { None }
}
