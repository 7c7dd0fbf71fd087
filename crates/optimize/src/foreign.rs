//! Custom calls that a function of the host answers, such as JAX's callbacks.
//!
//! Each becomes a `cwise.host_call` on dense tensors of real numbers. One that has an effect also gets a check of its
//! status, which keeps it even if nothing reads its results. Calls keep their order, so tokens have nothing left to do.

use crate::build::{Builder, ints};
use crate::checks::CHECK;
use crate::replicas::{self, Devices};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Elem, Graph, NewOp, Op, Result, Type, Value, bail};
use cwise_stablehlo::constraints::aliased_operands;
use cwise_stablehlo::{attrs, is_token};

/// The attribute that names a custom call's host function.
const FUNCTION: &str = "cwise.host_function";

pub struct ForeignCall {
    pub op: Op,
    pub target: String,
    pub config: Attrs,
    /// The host is given no bytes for a token.
    pub operands: Vec<Type>,
    pub results: Vec<Type>,
    /// Each result that must start as an operand, and that operand's number.
    pub aliases: Vec<(usize, usize)>,
}

/// The custom calls in XLA's typed interface, apart from those that stand for an op.
pub fn foreign_calls(graph: &Graph) -> Result<Vec<ForeignCall>> {
    let mut calls = vec![];
    for op in graph.walk(graph.top()) {
        if &**graph.name(op) != "stablehlo.custom_call"
            || crate::known_composite::called_op(graph, op).is_some()
        {
            continue;
        }
        let attrs = graph.attrs(op);
        let config =
            ["mhlo.backend_config", "backend_config"].into_iter().find_map(|key| match attrs.get(key) {
                Some(Attr::Dict(config)) => Some(config.clone()),
                _ => None,
            });
        calls.push(ForeignCall {
            op,
            target: attrs::call_target(attrs).unwrap_or_default().into(),
            config: config.unwrap_or_default(),
            operands: graph.types(graph.operands(op)),
            results: graph.types(graph.results(op)),
            aliases: aliased_operands(attrs)?,
        });
    }
    Ok(calls)
}

/// Says which host function answers a call, in a way that inlining keeps.
pub fn bind(graph: &mut Graph, call: Op, function: &str) {
    graph.attrs_mut(call).set(FUNCTION, Attr::Str(function.into()));
}

/// Replaces the calls that were bound. A program for several devices must have been inlined.
pub fn call_host(graph: &mut Graph, table: &Table) -> Result<()> {
    let devices = replicas::manual_devices(graph)?;
    for op in graph.walk(graph.top()) {
        if graph.attrs(op).get(FUNCTION).is_none() {
            continue;
        }
        let mut builder = Builder::before(graph, table, op);
        let location = builder.location.clone();
        let results = replace(&mut builder, op, devices).map_err(|error| error.at(&location))?;
        graph.replace(op, &results);
    }
    Ok(())
}

fn replace(builder: &mut Builder, op: Op, devices: Devices) -> Result<Vec<Value>> {
    let results = builder.graph.types(builder.graph.results(op));
    let tensors = devices.once_unless_manual(builder, op, |builder| call(builder, op))?;
    let mut tensors = tensors.into_iter();
    let next = |ty: &Type| match is_token(ty) {
        true => new_token(builder, ty),
        false => tensors.next().expect("one for each tensor"),
    };
    Ok(results.iter().map(next).collect())
}

fn new_token(builder: &mut Builder, ty: &Type) -> Value {
    builder.add(NewOp::new("stablehlo.create_token", [], [ty.clone()]))[0]
}

/// For each tensor among some values of a call, its dimensions from the slowest in the host's memory.
fn tensors_and_orders(graph: &Graph, op: Op, key: &str, values: &[Value]) -> Result<Vec<(Value, Vec<i64>)>> {
    let layouts = graph.attrs(op).list(key).unwrap_or_default();
    let mut tensors = vec![];
    for (at, &value) in values.iter().enumerate().filter(|(_, value)| !is_token(graph.ty(**value))) {
        let Some(dims) = graph.ty(value).fixed_dims() else {
            bail!("a function of the host cannot take or give {}", graph.ty(value))
        };
        let order = match layouts.get(at) {
            Some(Attr::Dense(from_fastest)) => from_fastest.integers().into_iter().rev().collect(),
            _ => (0..dims.len() as i64).collect(),
        };
        tensors.push((value, order));
    }
    Ok(tensors)
}

/// The type of a tensor as the host has it: its dimensions in order, and then the parts of a complex number.
fn host_type(ty: &Type, order: &[i64]) -> Type {
    let (elem, dims) = ty.elem().zip(ty.dims()).expect("a tensor");
    let ordered = order.iter().map(|&d| dims[d as usize]);
    Type::tensor(Vec::from_iter(ordered.chain(elem.part().map(|_| 2))), elem.part().unwrap_or(elem))
}

fn bitcast(builder: &mut Builder, x: Value, ty: Type) -> Result<Value> {
    if *builder.graph.ty(x) == ty {
        return Ok(x);
    }
    builder.op("stablehlo.bitcast_convert", &[x], Attrs::default(), Some(ty))
}

/// Gives the results that are tensors.
fn call(builder: &mut Builder, op: Op) -> Result<Vec<Value>> {
    let graph = &*builder.graph;
    let function = graph.attrs(op).get(FUNCTION).expect("a bound call").clone();
    let given = tensors_and_orders(graph, op, "operand_layouts", graph.operands(op))?;
    let taken = tensors_and_orders(graph, op, "result_layouts", graph.results(op))?;
    let mut results = Vec::from_iter(taken.iter().map(|(result, order)| host_type(graph.ty(*result), order)));
    results.push(Type::tensor([1], Elem::I32));

    let mut operands = vec![];
    for (operand, order) in given {
        let ty = host_type(builder.graph.ty(operand), &order);
        let ordered = builder.transpose(operand, order)?;
        operands.push(bitcast(builder, ordered, ty)?);
    }
    let new = NewOp::new("cwise.host_call", operands, results)
        .with("name", function)
        .with("options", ints([]))
        .with("tasks", Attr::int(1))
        .with("scratch_bytes", Attr::int(0));
    let mut results = builder.add(new);
    let status = results.pop().expect("the status");
    if builder.graph.attrs(op).bool("has_side_effect") == Some(true) {
        let status = builder.reshape(status, &[])?;
        let zero = builder.splat(&Type::tensor([], Elem::I32), 0)?;
        let succeeded = builder.compare(status, "EQ", zero)?;
        builder.add(NewOp::new(CHECK, [succeeded], []).with("message", Attr::Str("a call failed".into())));
    }

    for (result, (stated, order)) in results.iter_mut().zip(taken) {
        let dims = builder.dims(stated)?;
        let ty = builder.shaped(stated, &Vec::from_iter(order.iter().map(|&d| dims[d as usize])));
        let ordered = bitcast(builder, *result, ty)?;
        let mut inverse = Vec::from_iter(0..order.len() as i64);
        inverse.sort_by_key(|&at| order[at as usize]);
        *result = builder.transpose(ordered, inverse)?;
    }
    Ok(results)
}

/// Makes each token that a function takes or gives an empty tensor, which is how JAX holds one.
pub fn tokens_as_tensors(graph: &mut Graph, table: &Table, function: Op) -> Result<()> {
    let empty = Type::tensor([0], Elem::Bool);
    let body = graph.body(function);
    let first = graph.ops(body).next().expect("a block ends in a return");
    let mut builder = Builder::before(graph, table, first);
    for argument in builder.graph.arguments(body).to_vec() {
        let ty = builder.graph.ty(argument).clone();
        if is_token(&ty) {
            let token = new_token(&mut builder, &ty);
            builder.graph.replace_uses(argument, token);
            builder.graph.set_type(argument, empty.clone());
        }
    }
    let last = builder.graph.terminator(body).expect("a verified function");
    for (at, result) in builder.graph.returned(body).to_vec().into_iter().enumerate() {
        if is_token(builder.graph.ty(result)) {
            let nothing = builder.splat(&empty, 0)?;
            builder.graph.set_operand(last, at, nothing);
        }
    }
    graph.restate(function);
    Ok(())
}
