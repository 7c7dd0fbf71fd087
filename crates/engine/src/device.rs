//! Choosing between the CPU and the GPU: what the options, the model and the machine say.

use crate::calibration::{described, stored_calibration, unmeasured};
use crate::placed::Placed;
use cwise_driver::{Device, Engine, Error, Model, Options, Result, Shaped, lower, timed};
use cwise_gpu::{Alternative, Description, Gpu, Placement, Policy};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Op};

/// What placement found.
pub struct Decision {
    pub gpu: Description,
    pub placement: Placement,
    pub alternatives: Vec<Alternative>,
}

fn threads(options: &Options) -> usize {
    options.threads.unwrap_or_else(cwise_runtime::default_threads).max(1)
}

fn decide(
    graph: &Graph,
    function: Op,
    table: &Table,
    options: &Options,
    gpu: Description,
) -> Result<Decision> {
    let policy = if options.device == Device::Gpu { Policy::Gpu } else { Policy::Cheapest };
    let mut graphs = vec![graph.clone(); 2];
    if cwise_optimize::rules::suit_gpu(&mut graphs[1], table)? {
        cwise_optimize::fold(&mut graphs[1], table)?;
    } else {
        graphs.pop();
    }
    let (placement, alternatives) =
        timed("place", || cwise_gpu::place(&graphs, function, &gpu, policy, threads(options)))?;
    Ok(Decision { gpu, placement, alternatives })
}

/// Under `auto`, anything that rules out the GPU leaves the CPU, with the reason.
fn fall_back<T>(options: &Options, gpu: Result<T>) -> Result<Result<T, String>> {
    match gpu {
        Err(error) if options.device != Device::Gpu => {
            tracing::info!("the CPU runs it all: {error}");
            Ok(Err(error.0.message.clone()))
        }
        gpu => gpu.map(Ok),
    }
}

fn check_wanted(options: &Options) -> Result<()> {
    let problem = match options {
        Options { device: Device::Cpu, .. } => "the CPU is asked for",
        Options { strict: true, .. } => "the GPU cannot give the bits that `--strict` promises",
        Options { engine: Engine::Reference, .. } => "the reference engine does not run on the GPU",
        _ => return Ok(()),
    };
    Err(Error::new(problem))
}

/// Where a model's ops would run and at what cost, or why no GPU is considered.
pub fn explain(model: &Model, options: &Options) -> Result<Result<Decision, String>> {
    let Shaped { mut graph, function, staged, .. } = model.shaped(options)?;
    if staged.is_some() {
        return Err(Error::new(
            "a shape depends on the inputs' values, so ops are placed only as the model runs",
        ));
    }
    if crate::replicas::run_apart(&graph, function, options)? {
        return Ok(Err("the model's devices run as threads".into()));
    }
    lower(&mut graph, model.table, options)?;
    match fall_back(options, check_wanted(options).and_then(|()| described(options)))? {
        Ok(gpu) => decide(&graph, function, model.table, options, gpu).map(Ok),
        Err(reason) => Ok(Err(reason)),
    }
}

fn choose(graph: &Graph, function: Op, table: &Table, options: &Options) -> Result<Option<Placement>> {
    let uses_gpu = |decision: &Decision| decision.placement.parts.iter().any(|part| part.is_on_gpu());
    if options.device == Device::Cpu {
        return Ok(None);
    }
    // Starting the driver takes longer than compiling, so it waits until a stored calibration says that it pays.
    if options.device == Device::Auto
        && options.gpu.is_none()
        && check_wanted(options).is_ok()
        && let Some(stored) = stored_calibration()
        && !uses_gpu(&decide(graph, function, table, options, stored)?)
    {
        return Ok(None);
    }
    let present = check_wanted(options).and_then(|()| {
        let gpu = timed("open the GPU", Gpu::open)?;
        let needs_costs = options.device == Device::Auto || options.gpu.is_some();
        let description = if needs_costs { described(options)? } else { unmeasured(gpu) };
        Ok(Description { limits: description.limits.meet(gpu.limits()), ..description })
    });
    let Ok(gpu) = fall_back(options, present)? else { return Ok(None) };
    let decision = decide(graph, function, table, options, gpu)?;
    Ok((options.device == Device::Gpu || uses_gpu(&decision)).then_some(decision.placement))
}

/// Compiles a lowered function, unless it is to run on the CPU alone.
pub fn compile(graph: &Graph, function: Op, table: &Table, options: &Options) -> Result<Option<Placed>> {
    let Some(placement) = choose(graph, function, table, options)? else { return Ok(None) };
    let checks = cwise_optimize::checks::listed(graph, function);
    Ok(fall_back(options, Placed::compile(placement, checks, options))?.ok())
}
