//! Programs for several devices.
//!
//! [`replicate`] brings them to one form: every device runs the whole entry, whose `cwise.devices` counts them. Only
//! `cwise.own` tells the devices apart, and only `cwise.exchange` connects them. The results are those of device 0.
//! [`unshard`] then writes all devices out as one, or [`cut`] makes steps for each to take by itself.

mod collectives;
mod cut;
mod once;
mod stack;
mod unshard;

pub use cut::{Cut, Exchange, Step, cut, for_device};
pub(crate) use once::{Devices, manual_devices};
pub use stack::{stack_devices, stacked_devices};
pub use unshard::unshard;

use crate::build::{Builder, ints};
use crate::entry;
use crate::inline::MAX_GROWTH;
use collectives::Grid;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Def, Error, Graph, Op, Place, Result, bail, ensure};
use cwise_stablehlo::attrs;
use cwise_stablehlo::sharding::{self, Axes, MAX_DEVICES, Manual};

pub(crate) const MANUAL: &str = "sdy.manual_computation";
const OWN: &str = "cwise.own";
const EXCHANGE: &str = "cwise.exchange";
/// The attribute of a manual computation that lists the results which are not gathered.
const KEPT_APART: &str = "cwise.kept_apart";

/// Ops and calls that only advise on placement, and return their operand if anything.
const ANNOTATIONS: [&str; 9] = [
    "sdy.sharding_constraint",
    "sdy.reshard",
    "sdy.propagation_barrier",
    "sdy.sharding_group",
    "sdy.data_flow_edge",
    "mhlo.copy",
    "Sharding",
    "LayoutConstraint",
    "annotate_device_placement",
];

pub fn is_annotation(graph: &Graph, op: Op) -> bool {
    let (operands, results) = (graph.operands(op), graph.results(op));
    ANNOTATIONS.contains(&attrs::call_target(graph.attrs(op)).unwrap_or(graph.name(op)))
        && (results.is_empty() || graph.types(operands) == graph.types(results))
}

/// How many devices run a function that has been through [`replicate`].
pub fn devices(graph: &Graph, function: Op) -> usize {
    graph.attrs(function).int("cwise.devices").map_or(1, |count| count as usize)
}

/// Has each device return only its own part of the entry's result `at`, if that comes straight from a manual computation
/// which cuts it as `wanted` does. The devices must then run apart. Tells whether it is so.
pub fn keep_apart(
    graph: &mut Graph,
    function: Op,
    at: usize,
    wanted: &[Axes],
    devices: usize,
) -> Result<bool> {
    let value = graph.returned(graph.body(function))[at];
    let Def::Result(op, number) = graph.def(value) else { return Ok(false) };
    if &**graph.name(op) != MANUAL || graph.uses(value).len() != 1 {
        return Ok(false);
    }
    let manual = Manual::read(graph, graph.attrs(op))?;
    let agree = |(found, wanted): (&Axes, &Axes)| found.agrees(wanted, devices);
    let fits = |cuts: &Vec<Axes>| cuts.len() == wanted.len() && cuts.iter().zip(wanted).all(agree);
    if manual.devices != devices || !manual.outputs.get(number as usize).is_some_and(fits) {
        return Ok(false);
    }
    let numbers = [graph.attrs(op).ints(KEPT_APART).unwrap_or_default(), &[number.into()]].concat();
    graph.attrs_mut(op).set(KEPT_APART, ints(numbers));
    Ok(true)
}

fn is_collective(graph: &Graph, table: &Table, op: Op) -> bool {
    table.get(graph.name(op)).is_some_and(|row| row.has_trait("collective"))
}

/// The entry's `cwise.replicas` and `cwise.partitions` give the grid, or else the meshes do. Shapes must be fixed.
pub fn replicate(graph: &mut Graph, table: &Table) -> Result<()> {
    let function = entry(graph, None)?;
    let mut joint = vec![];
    for op in graph.walk(graph.body(function)) {
        if is_annotation(graph, op) {
            let operands = graph.operands(op).to_vec();
            graph.replace(op, &operands);
        } else if &**graph.name(op) == MANUAL || is_collective(graph, table, op) {
            let mut owners = std::iter::successors(graph.owner(op), |&op| graph.owner(op));
            if let Some(outer) = owners.find(|&outer| is_collective(graph, table, outer)) {
                let message = format!("{} cannot stand inside {}", graph.name(op), graph.name(outer));
                return Err(Error::new(message).at(graph.location(op)));
            }
            joint.push(op);
        }
    }
    let (grid, limit) = (grid(graph, function, &joint)?, graph.op_capacity() + MAX_GROWTH);
    for op in joint {
        let location = graph.location(op).clone();
        let mut builder = Builder::before(graph, table, op);
        let done = check_growth(builder.graph, limit).and_then(|()| match &**builder.graph.name(op) {
            MANUAL => open_manual(&mut builder, grid, op),
            OWN | EXCHANGE => check_devices(builder.graph, op, grid.devices()),
            _ => builder.collective(grid, op).and_then(|results| settle(builder.graph, op, &results)),
        });
        done.map_err(|error| error.at(&location))?;
    }
    let meshes: Vec<Op> = graph.ops(graph.top()).filter(|&op| &**graph.name(op) == "sdy.mesh").collect();
    meshes.into_iter().for_each(|op| graph.erase(op));
    if grid.devices() > 1 {
        graph.attrs_mut(function).set("cwise.devices", Attr::int(grid.devices() as i64));
    } else {
        graph.attrs_mut(function).remove("cwise.devices");
    }
    Ok(())
}

fn check_growth(graph: &Graph, limit: usize) -> Result<()> {
    ensure!(graph.op_capacity() < limit, "its devices would add more than {MAX_GROWTH} ops");
    Ok(())
}

fn grid(graph: &Graph, function: Op, joint: &[Op]) -> Result<Grid> {
    let stated = |name| graph.attrs(function).int(name);
    let replicas = stated("cwise.replicas").unwrap_or(1);
    let mut partitions =
        stated("cwise.partitions").or_else(|| stated("cwise.devices")?.checked_div(replicas));
    for &op in joint.iter().filter(|&&op| &**graph.name(op) == MANUAL) {
        let count = Manual::read(graph, graph.attrs(op))
            .map_err(|error| error.at(graph.location(op)))?
            .devices as i64;
        if count > 1 && *partitions.get_or_insert(count) != count {
            return Err(Error::new("its mesh differs in size from the others").at(graph.location(op)));
        }
    }
    let partitions = partitions.unwrap_or(1);
    ensure!(
        replicas > 0 && (1..=MAX_DEVICES).contains(&replicas.saturating_mul(partitions)),
        "a program must have from 1 to {MAX_DEVICES} devices"
    );
    Ok(Grid { replicas: replicas as usize, partitions: partitions as usize })
}

fn check_devices(graph: &Graph, op: Op, count: usize) -> Result<()> {
    if &**graph.name(op) == OWN {
        let found = graph.operands(op).len();
        ensure!(found == count, "it has {found} operands, but the program has {count} devices");
    } else if let Some(id) =
        sharding::groups(graph, graph.attrs(op))?.concat().iter().find(|&&id| id >= count)
    {
        bail!("it involves device {id}, but the program has {count}");
    }
    Ok(())
}

fn check_stated(graph: &Graph, stated: cwise_ir::Value, found: cwise_ir::Value) -> Result<()> {
    let (stated, found) = (graph.ty(stated), graph.ty(found));
    ensure!(stated.meet(found).is_some(), "on its devices a value is {found}, but the model says {stated}");
    Ok(())
}

/// Replaces an op by values that must have its results' types.
fn settle(graph: &mut Graph, op: Op, values: &[cwise_ir::Value]) -> Result<()> {
    graph.results(op).iter().zip(values).try_for_each(|(&old, &new)| check_stated(graph, old, new))?;
    graph.replace(op, values);
    Ok(())
}

/// Puts the body of a manual computation in its place: each device takes its part of the operands, and gathers the
/// results.
fn open_manual(builder: &mut Builder, grid: Grid, op: Op) -> Result<()> {
    let graph = &*builder.graph;
    let (manual, body) = (Manual::read(graph, graph.attrs(op))?, graph.body(op));
    let fits =
        (manual.inputs.len(), manual.outputs.len()) == (graph.operands(op).len(), graph.results(op).len());
    ensure!(fits, "it needs a sharding for each operand and result");
    for (i, cuts) in manual.inputs.iter().enumerate() {
        let (mut x, argument) = (builder.graph.operands(op)[i], builder.graph.arguments(body)[i]);
        for (d, axes) in cuts.iter().enumerate().filter(|(_, axes)| axes.parts() > 1) {
            let parts = (0..axes.parts()).map(|part| builder.part(x, d, part, axes.parts()));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            x = builder
                .own(&Vec::from_iter((0..grid.devices()).map(|device| parts[axes.part_of(device)])))?;
        }
        check_stated(builder.graph, argument, x)?;
        builder.graph.replace_uses(argument, x);
    }
    let mut results = builder.graph.move_body(body, Place::Before(op));
    let kept_apart = builder.graph.attrs(op).ints(KEPT_APART).unwrap_or_default().to_vec();
    for (number, (x, cuts)) in results.iter_mut().zip(&manual.outputs).enumerate() {
        if kept_apart.contains(&(number as i64)) {
            let (whole, part) = (builder.graph.results(op)[number], builder.graph.ty(*x).clone());
            builder.graph.set_type(whole, part);
            builder.graph.restate(entry(builder.graph, None)?);
            continue;
        }
        for (d, axes) in cuts.iter().enumerate().filter(|(_, axes)| axes.parts() > 1) {
            *x = builder.gather_along(*x, &axes.groups(grid.devices()), d)?;
        }
    }
    settle(builder.graph, op, &results)
}
