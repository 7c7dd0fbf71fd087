//! Decides which ops run on the GPU.
//!
//! Each op is marked with what keeps it on one device, if anything does. Several ways to assign the others are then
//! grouped into parts and costed with their kernels and transfers, for the graph as it is and as the GPU's own rules
//! rewrite it. The cheapest wins.

mod cost;
mod cut;
mod parts;
mod support;

pub use cost::Work;
pub use parts::{Part, Placement, Slot};
pub use support::ops;

use crate::Description;
use cost::Machine;
use cut::{Network, SINK, SOURCE, UNCUTTABLE};
use cwise_ir::{Def, Graph, Op, Result, Value};
use rustc_hash::FxHashMap;

/// The estimates are rough, and the CPU is the safe choice: the GPU's times count this much more.
const CAUTION: f64 = 1.25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// All that can go to the GPU does.
    Gpu,
    /// What the model asks for, and otherwise what costs least.
    Cheapest,
}

/// A placement that was considered.
pub struct Alternative {
    pub name: String,
    pub microseconds: Option<f64>,
    pub is_chosen: bool,
}

fn is_constant(graph: &Graph, op: Op) -> bool {
    &**graph.name(op) == "stablehlo.constant"
}

/// One of the function's own ops, other than a constant.
struct Step {
    op: Op,
    /// What it and the ops in its regions read from the function, constants aside.
    reads: Vec<Value>,
    constants: Vec<Op>,
    work: Work,
    /// Why it cannot be on the GPU.
    obstacle: Option<String>,
    wants_gpu: Option<bool>,
}

impl Step {
    /// Whether it is on the GPU, if there is no choice.
    fn pinned(&self) -> Option<bool> {
        self.obstacle.as_ref().map(|_| false).or(self.wants_gpu)
    }

    fn reason(&self, is_on_gpu: bool) -> String {
        match (&self.obstacle, self.wants_gpu) {
            (_, Some(wanted)) if wanted == is_on_gpu => "the model asks for it".into(),
            (Some(obstacle), _) => obstacle.clone(),
            _ if is_on_gpu => String::new(),
            _ => "the GPU would not pay".into(),
        }
    }
}

struct Function<'a> {
    graph: &'a Graph,
    arguments: &'a [Value],
    results: &'a [Value],
    steps: Vec<Step>,
}

impl<'a> Function<'a> {
    fn new(graph: &'a Graph, function: Op, gpu: &Description, policy: Policy) -> Result<Function<'a>> {
        let (body, mut obstacles) = (graph.body(function), support::obstacles(gpu, graph, function)?);
        let (arguments, last) = (graph.arguments(body), graph.terminator(body).expect("a verified function"));
        let is_own = |value: &Value| match graph.def(*value) {
            Def::Argument(block, _) => block == body,
            Def::Result(op, _) => graph.block_of(op) == Some(body),
        };
        let constant = |value: &Value| graph.producer(*value).filter(|&op| is_constant(graph, op));
        let step = |op: Op| {
            let all = graph.nested(op).chain([op]);
            let reads = Vec::from_iter(all.flat_map(|op| graph.operands(op)).copied().filter(is_own));
            Step {
                op,
                constants: reads.iter().filter_map(constant).collect(),
                reads: reads.into_iter().filter(|value| constant(value).is_none()).collect(),
                work: Work::of(graph, op),
                obstacle: obstacles.remove(&op),
                wants_gpu: graph.location(op).wants_gpu.filter(|_| policy == Policy::Cheapest),
            }
        };
        let steps = graph.ops(body).filter(|&op| op != last && !is_constant(graph, op)).map(step).collect();
        Ok(Function { graph, arguments, results: graph.operands(last), steps })
    }

    /// Puts every op that has a choice on one device.
    fn all(&self, on_gpu: bool) -> Vec<bool> {
        self.steps.iter().map(|step| step.pinned().unwrap_or(on_gpu)).collect()
    }

    /// The cheapest assignment, if each tensor that comes back took a submission. It is a minimum cut with the GPU as
    /// the source and the host as the sink, where a tensor crosses once however many ops read it.
    fn cheapest_cut(&self, machine: &Machine) -> Option<Vec<bool>> {
        let mut network = Network::default();
        let nanoseconds = |microseconds: f64| (1e3 * microseconds).min(1e12) as u64;
        let nodes = Vec::from_iter(self.steps.iter().map(|_| network.node()));
        let mut readers = FxHashMap::<Value, Vec<usize>>::default();
        self.results.iter().for_each(|&value| readers.entry(value).or_default().push(SINK));
        for (step, &node) in self.steps.iter().zip(&nodes) {
            step.reads.iter().for_each(|&value| readers.entry(value).or_default().push(node));
            let [on_cpu, on_gpu] = match step.pinned() {
                Some(true) => [UNCUTTABLE, 0],
                Some(false) => [0, UNCUTTABLE],
                None => [machine.on_cpu(step.work), CAUTION * machine.on_gpu(step.work)].map(nanoseconds),
            };
            network.edge(SOURCE, node, on_cpu.saturating_sub(on_gpu));
            network.edge(node, SINK, on_gpu.saturating_sub(on_cpu));
        }
        let made = self.steps.iter().zip(&nodes);
        let made =
            made.flat_map(|(step, &node)| self.graph.results(step.op).iter().map(move |value| (value, node)));
        for (&value, maker) in self.arguments.iter().map(|value| (value, SINK)).chain(made) {
            let crossing = CAUTION * machine.transfer(Slot::new(self.graph, value).count);
            let (up, down) = (network.node(), network.node());
            network.edge(up, maker, nanoseconds(crossing));
            network.edge(maker, down, nanoseconds(crossing + CAUTION * machine.gpu.submit_us));
            for &reader in readers.get(&value).into_iter().flatten() {
                network.edge(reader, up, UNCUTTABLE);
                network.edge(down, reader, UNCUTTABLE);
            }
        }
        network.cut().map(|sides| nodes.iter().map(|&node| sides[node]).collect())
    }

    /// A part that turns out not to fit the GPU stays on the CPU, from now on.
    fn group(&mut self, mut on_gpu: Vec<bool>, gpu: &Description, machine: Option<Machine>) -> Placement {
        loop {
            on_gpu
                .iter_mut()
                .zip(&self.steps)
                .for_each(|(side, step)| *side = step.pinned().unwrap_or(*side));
            match Placement::new(self, &on_gpu, gpu.limits, machine) {
                Ok(placement) => return placement,
                Err((steps, why)) => {
                    steps.iter().for_each(|&step| self.steps[step].obstacle = Some(why.clone()))
                }
            }
        }
    }

    fn alternatives(
        &mut self,
        gpu: &Description,
        machine: Option<Machine>,
    ) -> Vec<(&'static str, Placement)> {
        let mut found = vec![("on the CPU", self.all(false)), ("on the GPU", self.all(true))];
        found.extend(machine.and_then(|machine| self.cheapest_cut(&machine)).map(|cut| ("on both", cut)));
        let (mut tried, mut placements) = (vec![], vec![]);
        while !found.is_empty() {
            let (name, mut on_gpu) = found.remove(0);
            if tried.contains(&on_gpu) {
                continue;
            }
            tried.push(on_gpu.clone());
            let placement = self.group(on_gpu.clone(), gpu, machine);
            // Only now are its kernels and submissions known, which may show that a part does not pay.
            if name == "on both" {
                let loses =
                    |part: &&Part| placement.estimates(part).is_some_and(|[own, cpu]| CAUTION * own > cpu);
                placement
                    .parts
                    .iter()
                    .filter(loses)
                    .flat_map(|part| &part.steps)
                    .for_each(|&step| on_gpu[step] = false);
                found.push(("on both, in fewer parts", on_gpu));
            }
            placements.push((name, placement));
        }
        placements
    }
}

/// The estimated microseconds of a run, with those on the GPU counted `weight` times.
fn total(placement: &Placement, weight: f64) -> Option<f64> {
    let time =
        |part: &Part| Some(placement.estimates(part)?[0] * if part.is_on_gpu() { weight } else { 1.0 });
    placement.parts.iter().map(time).sum()
}

/// Places a function that is ready to be scheduled. `graphs` are it as it is and, if that differs, as rewritten for the
/// GPU. `threads` are the CPU's.
pub fn place(
    graphs: &[Graph],
    function: Op,
    gpu: &Description,
    policy: Policy,
    threads: usize,
) -> Result<(Placement, Vec<Alternative>)> {
    let machine = gpu.rates.zip(gpu.cpu).map(|(gpu, cpu)| Machine { gpu, cpu, threads });
    let mut all = vec![];
    for (graph, suffix) in
        graphs.iter().zip(["", ", rewritten"]).skip(if policy == Policy::Gpu { graphs.len() - 1 } else { 0 })
    {
        let mut function = Function::new(graph, function, gpu, policy)?;
        let placements = match policy {
            Policy::Gpu => vec![("on the GPU", function.group(function.all(true), gpu, machine))],
            Policy::Cheapest => function.alternatives(gpu, machine),
        };
        all.extend(placements.into_iter().map(|(name, placement)| (format!("{name}{suffix}"), placement)));
    }
    let cost = |number: &usize| total(&all[*number].1, CAUTION).unwrap_or(0.0);
    let chosen = (0..all.len()).min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("an alternative");
    let alternative = |(number, (name, placement)): (usize, &(String, Placement))| Alternative {
        name: name.clone(),
        microseconds: total(placement, 1.0),
        is_chosen: number == chosen,
    };
    let alternatives = all.iter().enumerate().map(alternative).collect();
    Ok((all.swap_remove(chosen).1, alternatives))
}
