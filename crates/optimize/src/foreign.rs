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
const OPTIONS: &str = "cwise.host_options";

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

/// Numbers that the host function is given with each call.
pub fn set_options(graph: &mut Graph, call: Op, options: Vec<i64>) {
    graph.attrs_mut(call).set(OPTIONS, ints(options));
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
    let options = graph.attrs(op).get(OPTIONS).cloned().unwrap_or(ints([]));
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
        .with("options", options)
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

/// Puts a tensor in the place of each token that is counted among others: an empty one among the entry's arguments and
/// results, which is how JAX holds a token, and a scalar among those of a manual computation, which each have a sharding.
pub fn tokens_as_tensors(graph: &mut Graph, table: &Table, entry: Op) -> Result<()> {
    if !(0..graph.value_capacity()).any(|index| is_token(graph.ty(Value::from_index(index)))) {
        return Ok(());
    }
    let scalar = Type::tensor([], Elem::Bool);
    for op in graph.walk(graph.top()) {
        if &**graph.name(op) == replicas::MANUAL {
            give_tensors(graph, table, op, &scalar)?;
            take_tensors(graph, table, graph.results(op).to_vec(), graph.next(op), &scalar);
            retype_body(graph, table, op, &scalar)?;
        }
    }
    retype_body(graph, table, entry, &Type::tensor([0], Elem::Bool))?;
    graph.restate(entry);
    Ok(())
}

fn retype_body(graph: &mut Graph, table: &Table, op: Op, ty: &Type) -> Result<()> {
    let body = graph.body(op);
    let first = graph.ops(body).next();
    take_tensors(graph, table, graph.arguments(body).to_vec(), first, ty);
    give_tensors(graph, table, graph.terminator(body).expect("a verified block"), ty)
}

/// Replaces the tokens among an op's operands.
fn give_tensors(graph: &mut Graph, table: &Table, op: Op, ty: &Type) -> Result<()> {
    for (at, operand) in graph.operands(op).to_vec().into_iter().enumerate() {
        if is_token(graph.ty(operand)) {
            let tensor = Builder::before(graph, table, op).splat(ty, 0)?;
            graph.set_operand(op, at, tensor);
        }
    }
    Ok(())
}

/// Retypes the tokens among some values. Their readers, from `first` on, get new ones.
fn take_tensors(graph: &mut Graph, table: &Table, values: Vec<Value>, first: Option<Op>, ty: &Type) {
    for value in values {
        let stated = graph.ty(value).clone();
        if is_token(&stated) {
            let token =
                new_token(&mut Builder::before(graph, table, first.expect("a return follows")), &stated);
            graph.replace_uses(value, token);
            graph.set_type(value, ty.clone());
        }
    }
}
