//! The order in which the dimensions of an argument or a result lie in memory, which JAX calls its layout.
//!
//! Compiled code knows only row-major tensors. So the entry takes and gives arrays with their dimensions in that order, and
//! transposes them. The optimizer then cancels or fuses those transposes like any others.

use crate::cuts::Port;
use cwise_driver::function::{arguments, returned};
use cwise_driver::{Error, Result};
use cwise_ir::{Attr, Graph, NewOp, Op, Place, Type, Value};

/// Sets the order of each port that states one or leaves it to the compiler, and has the function keep to them.
pub fn arrange(graph: &mut Graph, function: Op, inputs: &mut [Port], outputs: &mut [Port]) -> Result<()> {
    let body = graph.body(function);
    let last = graph.terminator(body).expect("a verified function");
    for (at, port) in inputs.iter_mut().enumerate() {
        let Some(text) = mode(graph, function, "arg_attrs", at).filter(|&text| text != "auto") else {
            continue;
        };
        port.order = parse(text, port.shape.len())?;
        if !port.order.is_sorted() {
            let argument = arguments(graph, function)[at];
            let readers = graph.uses(argument).to_vec();
            graph.set_type(argument, transposed_type(graph, argument, &port.order));
            let first = graph.ops(body).next().unwrap_or(last);
            let restored = transpose(graph, first, argument, &inverse(&port.order));
            for (reader, operand) in readers {
                graph.set_operand(reader, operand as usize, restored);
            }
        }
    }
    for (at, port) in outputs.iter_mut().enumerate() {
        let result = returned(graph, function)[at];
        port.order = match mode(graph, function, "res_attrs", at) {
            None => continue,
            Some("auto") => order_without_transposes(graph, result),
            Some(text) => parse(text, port.shape.len())?,
        };
        if !port.order.is_sorted() {
            let ordered = transpose(graph, last, result, &port.order);
            graph.set_operand(last, at, ordered);
        }
    }
    graph.restate(function);
    Ok(())
}

fn mode<'a>(graph: &'a Graph, function: Op, list: &str, at: usize) -> Option<&'a str> {
    match graph.port_attrs(function, list, at)?.get("mhlo.layout_mode")? {
        Attr::Str(text) if &**text != "default" => Some(text),
        _ => None,
    }
}

/// XLA lists the dimensions from the fastest, and any tiles after a colon: `{1,0:T(8,128)}`.
fn parse(text: &str, rank: usize) -> Result<Vec<usize>> {
    let inner = text.trim_matches(['{', '}']);
    let (dimensions, details) = inner.split_once(':').unwrap_or((inner, ""));
    if details.contains("T(") {
        return Err(Error::new(format!("the layout {text} has tiles, and only dense arrays are supported")));
    }
    let order = Vec::from_iter(dimensions.rsplit(',').filter_map(|number| number.parse().ok()));
    if order.len() != rank || !(0..rank).all(|dimension| order.contains(&dimension)) {
        return Err(Error::new(format!("the layout {text} is no order of {rank} dimensions")));
    }
    Ok(order)
}

/// The order in which the transposes that make a value move nothing.
fn order_without_transposes(graph: &Graph, mut value: Value) -> Vec<usize> {
    // For each dimension of the first value, which one it is of the current.
    let mut sources = Vec::from_iter(0..graph.ty(value).dims().unwrap_or_default().len());
    while let Some(op) = graph.made_by(value, "stablehlo.transpose") {
        let permutation = cwise_stablehlo::attrs::Transpose(graph.attrs(op)).permutation();
        sources = sources.iter().map(|&dimension| permutation[dimension] as usize).collect();
        value = graph.operands(op)[0];
    }
    inverse(&sources)
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut places = Vec::from_iter(0..order.len());
    places.sort_by_key(|&at| order[at]);
    places
}

fn transposed_type(graph: &Graph, value: Value, order: &[usize]) -> Type {
    let ty = graph.ty(value);
    let (elem, dims) = ty.elem().zip(ty.dims()).expect("a port is a tensor");
    Type::tensor(Vec::from_iter(order.iter().map(|&dimension| dims[dimension])), elem)
}

fn transpose(graph: &mut Graph, before: Op, value: Value, order: &[usize]) -> Value {
    let permutation = Attr::Ints(order.iter().map(|&dimension| dimension as i64).collect());
    let new = NewOp::new("stablehlo.transpose", [value], [transposed_type(graph, value, order)]);
    graph.add(Place::Before(before), new.with("permutation", permutation))[0]
}
