//! A function's inputs, outputs and state.

use crate::{Error, Result, TensorInfo};
use cwise_ir::{Attr, Graph, Op, Type, Value};
use cwise_optimize::leaves;

/// The bytes that a tensor of fixed shape takes, at `elem_bytes` an element if that is more than its own.
pub(crate) fn bytes_of(ty: &Type, elem_bytes: usize) -> usize {
    let width = ty.elem().map_or(0, |elem| elem.bytes().max(elem_bytes));
    ty.fixed_dims().unwrap_or_default().iter().fold(width, |bytes, &size| bytes.saturating_mul(size as usize))
}

pub(crate) fn fix_shapes(graph: &mut Graph, function: Op, shapes: &[Option<Vec<usize>>]) -> Result<()> {
    let infos = inputs(graph, function)?;
    // A tuple counts as its items, whose sizes cannot be set.
    let counted = |&argument: &Value| vec![argument; leaves(graph.ty(argument)).len()];
    let arguments: Vec<Value> = arguments(graph, function).iter().flat_map(counted).collect();
    if shapes.len() > infos.len() {
        return Err(Error::new(format!("the model takes {} inputs, not {}", infos.len(), shapes.len())));
    }
    for ((info, argument), shape) in infos.iter().zip(arguments).zip(shapes) {
        let (Some(shape), Some(declared)) = (shape, graph.ty(argument).as_tensor()) else { continue };
        info.check("input", info.dtype, shape)?;
        let dims = Some(shape.iter().map(|&size| size.try_into().unwrap_or(i64::MAX)).collect());
        let fixed = declared.with_dims(dims);
        cwise_ir::check_type(&fixed)?;
        graph.set_type(argument, fixed);
    }
    Ok(())
}

pub(crate) fn arguments(graph: &Graph, function: Op) -> &[Value] {
    graph.arguments(graph.body(function))
}

pub(crate) fn returned(graph: &Graph, function: Op) -> &[Value] {
    graph.returned(graph.body(function))
}

/// The first values of what a function keeps between calls, in its last arguments and results.
pub(crate) fn state(graph: &Graph, function: Op) -> &[Attr] {
    graph.attrs(function).list("cwise.state").unwrap_or_default()
}

pub(crate) fn inputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, arguments(graph, function), "arg_attrs")
}

pub(crate) fn outputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, returned(graph, function), "res_attrs")
}

fn describe(graph: &Graph, function: Op, values: &[Value], names: &str) -> Result<Vec<TensorInfo>> {
    let visible = values.len().saturating_sub(state(graph, function).len());
    let attr = |i: usize, key: &str| graph.port_attrs(function, names, i)?.get(key)?.items().last();
    let name = |i: usize| {
        let keys = ["cwise.name", "tf_saved_model.index_path", "tf._user_specified_name"];
        keys.into_iter()
            .find_map(|key| if let Attr::Str(name) = attr(i, key)? { Some(name.to_string()) } else { None })
    };
    // The arguments of a SavedModel's function end with its variables.
    let visible = (0..visible).take_while(|&i| attr(i, "tf_saved_model.bound_input").is_none()).count();
    let each = values[..visible].iter().enumerate().flat_map(|(i, &value)| {
        let ty = graph.ty(value);
        leaves(ty).into_iter().map(move |leaf| (name(i).filter(|_| leaf == *ty), leaf))
    });
    each.enumerate().map(|(i, (name, ty))| TensorInfo::new(name.unwrap_or(format!("arr_{i}")), &ty)).collect()
}
