//! A function's inputs and outputs, as its user sees them.

use crate::front_end::FRONT_ENDS;
use crate::front_end::onnx::SIZE_NAMES;
use crate::function::{arguments, returned, state};
use crate::tensor_info;
use crate::{Error, Options, Result, TensorInfo};
use cwise_ir::{Attr, Attrs, Graph, Op, Value};
use cwise_optimize::{entry, leaves};

/// The options, with a shape for each input that has none from them or from the file. An open batch is that of an input
/// whose shape is given, or else 1. Any other open size is an error.
pub fn with_fixed_batches(graph: &Graph, infos: &[TensorInfo], options: &Options) -> Result<Options> {
    let function = entry(graph, options.entry.as_deref())?;
    let given_batch = |(info, shape): (&TensorInfo, &Option<Vec<usize>>)| {
        shape.as_ref()?.first().copied().filter(|_| info.shape.first() == Some(&None))
    };
    let batch = infos.iter().zip(&options.input_shapes).find_map(given_batch).unwrap_or(1);
    let mut options = options.clone();
    options.input_shapes.resize(infos.len().max(options.input_shapes.len()), None);
    for (index, (info, shape)) in infos.iter().zip(&mut options.input_shapes).enumerate() {
        let attrs = graph.port_attrs(function, "arg_attrs", index);
        let is_suggested = attrs.is_some_and(|attrs| attrs.get("cwise.default_shape").is_some());
        if shape.is_none() && info.fixed_shape().is_none() && !is_suggested {
            let sizes = info.shape.iter().enumerate().map(|(d, size)| size.or((d == 0).then_some(batch)));
            let sizes: Option<Vec<usize>> = sizes.collect();
            *shape = Some(sizes.filter(|_| info.has_rank).ok_or_else(|| needs_shape(info))?);
        }
    }
    Ok(options)
}

fn needs_shape(input: &TensorInfo) -> Error {
    let name = &input.name;
    let ty = tensor_info::describe(input.dtype, input.shape.iter().copied());
    let message = match input.has_rank {
        true => format!("the input {name:?} has an open size that is not its batch: {ty}"),
        false => format!("the input {name:?} has open sizes, and any number of them"),
    };
    let help = format!(
        "fix it with `--shape {name}=SHAPE`, `shapes=` in Python, or `Options::input_shapes` in Rust"
    );
    cwise_ir::Error::new(message).help(help).into()
}

pub fn fix_shapes(graph: &mut Graph, function: Op, shapes: &[Option<Vec<usize>>]) -> Result<()> {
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

pub fn inputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, arguments(graph, function), "arg_attrs")
}

pub fn outputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, returned(graph, function), "res_attrs")
}

pub fn check_fixed(outputs: &[TensorInfo]) -> Result<()> {
    let Some(open) = outputs.iter().find(|output| output.fixed_shape().is_none()) else { return Ok(()) };
    Err(Error::new(format!("the shape of the output {:?} cannot be known before the model runs", open.name)))
}

/// `list` names the function's attribute that has a dictionary for each of the values.
fn describe(graph: &Graph, function: Op, values: &[Value], list: &str) -> Result<Vec<TensorInfo>> {
    let without_state = values.len().saturating_sub(state(graph, function).len());
    let mut infos = vec![];
    for (index, &value) in values[..without_state].iter().enumerate() {
        let attrs = graph.port_attrs(function, list, index);
        if attrs.is_some_and(|attrs| FRONT_ENDS.iter().any(|front_end| front_end.ends_ports(attrs))) {
            break;
        }
        let ty = graph.ty(value);
        for leaf in leaves(ty) {
            // The items of a tuple have no names.
            let name = attrs.filter(|_| leaf == *ty).and_then(name);
            let mut info = TensorInfo::new(name.unwrap_or(format!("arr_{}", infos.len())), &leaf)?;
            let size_names = attrs.and_then(|attrs| attrs.list(SIZE_NAMES)).unwrap_or_default();
            for (slot, name) in info.size_names.iter_mut().zip(size_names) {
                *slot = if let Attr::Str(name) = name
                    && !name.is_empty()
                {
                    Some(name.to_string())
                } else {
                    None
                };
            }
            infos.push(info);
        }
    }
    Ok(infos)
}

fn name(attrs: &Attrs) -> Option<String> {
    let mut keys = FRONT_ENDS.iter().flat_map(|front_end| front_end.port_name_keys());
    keys.find_map(|key| match attrs.get(key)?.items().last()? {
        Attr::Str(name) => Some(name.to_string()),
        _ => None,
    })
}
