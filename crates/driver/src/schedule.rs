//! From a lowered function to kernel IR, for code in memory and for objects alike.

use crate::dump::timed;
use crate::function::tensor_bytes;
use crate::{Error, Objective, Options, Precision, Result};
use cwise_ir::{Graph, Op};
use cwise_kernel::Target;
use cwise_machine::Cpu;
use cwise_schedule::{Arithmetic, BufferInfo, KernelInfo, KernelKind, Plan, Schedule};

pub const MAX_THREADS: usize = 1024;

/// A part of the arena, and the steps of a run that need it.
#[derive(Clone, Debug)]
pub struct ArenaBuffer {
    /// The one that writes it, unless it is a kernel's own scratch.
    pub layer: Option<String>,
    pub offset: usize,
    pub bytes: usize,
    pub steps: std::ops::Range<usize>,
}

impl ArenaBuffer {
    pub fn new(graph: &Graph, BufferInfo { op, offset, bytes, steps }: &BufferInfo) -> ArenaBuffer {
        let layer = op.map(|op| layer_name(graph, op));
        ArenaBuffer { layer, offset: *offset, bytes: *bytes, steps: steps.clone() }
    }
}

/// One call of a kernel, in the user's words.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The generator and what it chose, such as `matmul 6x16`.
    pub kind: String,
    /// The user's names for what it computes, the weightiest first.
    pub layers: Vec<String>,
    pub multiply_adds: u64,
    pub arithmetic: Option<Arithmetic>,
    /// What it reads and writes, and how much of that is weights and inputs.
    pub bytes: u64,
    pub given_bytes: u64,
    /// Whether it is a stage of a pipeline, whose tensors stay in the cache.
    pub is_stage: bool,
    pub workers: u64,
    /// Numbers that stand for those tensors.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
}

impl Kernel {
    pub fn new(graph: &Graph, info: KernelInfo) -> Kernel {
        let mut layers: Vec<String> = info.ops.iter().map(|&op| layer_name(graph, op)).collect();
        layers.dedup();
        Kernel {
            kind: info.kind.to_string(),
            layers,
            multiply_adds: info.multiply_adds as u64,
            arithmetic: info.arithmetic,
            bytes: info.bytes as u64,
            given_bytes: info.given_bytes as u64,
            is_stage: matches!(info.kind, KernelKind::Works { is_stage: true, .. }),
            workers: info.workers as u64,
            reads: info.reads,
            writes: info.writes,
        }
    }
}

/// What the user calls an op.
pub fn layer_name(graph: &Graph, op: Op) -> String {
    match graph.location(op) {
        cwise_ir::Location { layer: Some(layer), .. } => layer.to_string(),
        cwise_ir::Location { position: Some(position), .. } => {
            format!("{} at line {}", graph.name(op), position.line)
        }
        _ => graph.name(op).to_string(),
    }
}

pub fn check_threads(threads: usize) -> Result<()> {
    if !(1..=MAX_THREADS).contains(&threads) {
        return Err(Error::new(format!("the number of threads must be from 1 to {MAX_THREADS}")));
    }
    Ok(())
}

/// This machine's, if there is no name or it is `native`.
pub fn cpu_named(name: Option<&str>) -> Result<Cpu> {
    let Some(name) = name.filter(|&name| name != "native") else {
        return Cpu::host().map_err(|problem| Error::new(problem.to_string()));
    };
    Cpu::named(name).ok_or_else(|| {
        let known = Cpu::ALL.iter().map(Cpu::name).collect::<Vec<_>>().join(", ");
        cwise_ir::Error::new(format!("there is no CPU called {name:?}"))
            .help(format!("choose one of {known}"))
            .into()
    })
}

/// Decides how a lowered function runs.
pub fn plan(graph: &Graph, function: Op, target: Target, threads: usize, options: &Options) -> Result<Plan> {
    check_threads(threads)?;
    if options.strict && options.precision != Precision::F32 {
        return Err(Error::new("strict code has no other precision than its model's"));
    }
    if options.is_for_object
        && let Some(call) = crate::host_calls(graph).next()
    {
        let error = cwise_ir::Error::new("an object cannot call a function of the host");
        return Err(error.at(graph.location(call)).into());
    }
    let wanted = cwise_schedule::Options {
        target,
        threads,
        strict: options.strict,
        precision: options.precision,
        objective: options.optimize.unwrap_or(Objective::Speed),
        profile: options.profile,
        interruptible: options.interruptible,
        calling: options.calling.clone(),
    };
    let plan = timed("plan", || cwise_schedule::plan(graph, function, &wanted))?;
    crate::dump::text("flow", || cwise_schedule::flow_listing(&plan, graph));
    crate::dump::text("plan", || cwise_schedule::plan_listing(&plan, graph));
    Ok(plan)
}

/// Plans and emits a lowered function, unless it needs more memory than is allowed.
pub fn schedule(
    graph: &Graph,
    function: Op,
    cpu: &Cpu,
    threads: usize,
    options: &Options,
) -> Result<Schedule> {
    let schedule = schedule_for(graph, function, cpu.target(), threads, options)?;
    dump_instructions(&schedule, cpu);
    Ok(schedule)
}

pub fn dump_instructions(schedule: &Schedule, cpu: &Cpu) {
    crate::dump::text(cpu.name(), || {
        let functions = cwise_machine::listing(schedule.module.clone(), cpu).into_iter().enumerate();
        functions.map(|(number, text)| format!("function_{number}:\n{text}\n")).collect()
    });
}

/// Like [`schedule`], for any back end.
pub fn schedule_for(
    graph: &Graph,
    function: Op,
    target: Target,
    threads: usize,
    options: &Options,
) -> Result<Schedule> {
    let plan = plan(graph, function, target, threads, options)?;
    let schedule = timed("emit", || cwise_schedule::emit(&plan));
    crate::dump::text("kernel IR", || schedule.module.to_string());
    let [mut inputs, mut outputs] = tensor_bytes(graph, function);
    // What padded code is offered are caches, which belong to the caller.
    for cache in options.calling.offers.iter().filter(|_| options.calling.extents.is_some()) {
        inputs[cache.input] = 0;
        cache.output.into_iter().for_each(|output| outputs[output] = 0);
    }
    let sizes = inputs.into_iter().chain(outputs);
    options.check_memory(
        sizes.chain([schedule.arena_bytes, schedule.data.all_bytes()]).fold(0, usize::saturating_add),
    )?;
    Ok(schedule)
}
