//! Groups ops into parts that take turns on the two devices, and works out what has to cross between them.

use super::cost::{Machine, Work};
use super::{Function, Step, is_constant};
use crate::fuse::{Plan, fuse};
use crate::{Limits, Schedule};
use cwise_ir::{Dense, Graph, Layout, Op, Value};
use cwise_optimize::extract;
use cwise_stablehlo::attrs;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A tensor that is an argument or result of the function, or of a part.
pub struct Slot {
    pub count: i64,
    pub bytes: usize,
    /// If the function returns a constant.
    pub constant: Option<Dense>,
}

/// Some ops that run together on one device. Tensors go by their numbers among the slots.
pub struct Part {
    pub graph: Graph,
    pub function: Op,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The inputs that are not yet on the GPU, and the outputs that the host needs.
    pub uploads: Vec<usize>,
    pub downloads: Vec<usize>,
    /// Its ops in its own graph, each with the reason why it is on this device.
    pub ops: Vec<(Op, String)>,
    pub(super) steps: Vec<usize>,
    pub(super) work: Work,
    plan: Option<Plan>,
}

pub struct Placement {
    /// In the order that they run.
    pub parts: Vec<Part>,
    /// The function's arguments come first.
    pub slots: Vec<Slot>,
    pub results: Vec<usize>,
    machine: Option<Machine>,
    limits: Limits,
}

impl Part {
    pub fn is_on_gpu(&self) -> bool {
        self.plan.is_some()
    }

    pub fn multiply_adds(&self) -> f64 {
        self.work.multiply_adds
    }

    /// How many kernels it is, if it is on the GPU.
    pub fn kernels(&self) -> Option<usize> {
        self.plan.as_ref().map(|plan| plan.kernels.len())
    }
}

/// Even turns are the CPU's and odd ones the GPU's. Each op takes the first that it can, which makes them fewest.
fn turns(function: &Function, on_gpu: &[bool]) -> (Vec<Vec<usize>>, FxHashMap<Value, usize>) {
    let (mut turns, mut made_in) = (vec![], FxHashMap::default());
    for (number, Step { op, reads, .. }) in function.steps.iter().enumerate() {
        let ready = reads.iter().filter_map(|value| made_in.get(value)).copied().max().unwrap_or(0);
        let turn: usize = ready + usize::from((ready % 2 == 1) != on_gpu[number]);
        made_in.extend(function.graph.results(*op).iter().map(|&value| (value, turn)));
        turns.resize(turns.len().max(turn + 1), vec![]);
        turns[turn].push(number);
    }
    (turns, made_in)
}

/// The steps of a part that turned out not to fit the GPU, and why.
pub type Misfit = (Vec<usize>, String);

impl Placement {
    pub(super) fn new(
        function: &Function,
        on_gpu: &[bool],
        limits: Limits,
        machine: Option<Machine>,
    ) -> Result<Placement, Misfit> {
        let (graph, (turns, made_in)) = (function.graph, turns(function, on_gpu));
        let (mut leaving, mut for_host) = (FxHashSet::<Value>::default(), FxHashSet::<Value>::default());
        for (turn, step) in
            turns.iter().enumerate().flat_map(|(turn, all)| all.iter().map(move |&step| (turn, step)))
        {
            let reads = function.steps[step].reads.iter().filter(|value| made_in.get(value) != Some(&turn));
            leaving.extend(reads.clone());
            for_host.extend(reads.filter(|_| !on_gpu[step]));
        }
        leaving.extend(function.results);
        for_host.extend(function.results);

        let (mut slots, mut numbers, mut resident) =
            (vec![], FxHashMap::default(), FxHashSet::<Value>::default());
        let mut number = |values: &[Value]| -> Vec<usize> {
            let one = |&value: &Value| {
                *numbers.entry(value).or_insert_with(|| {
                    slots.push(Slot::new(graph, value));
                    slots.len() - 1
                })
            };
            values.iter().map(one).collect()
        };
        number(function.arguments);
        let mut parts = vec![];
        for (turn, numbers) in turns.into_iter().enumerate().filter(|(_, steps)| !steps.is_empty()) {
            let (steps, is_gpu) =
                (Vec::from_iter(numbers.iter().map(|&step| &function.steps[step])), turn % 2 == 1);
            let (ops, mut seen) = (Vec::from_iter(steps.iter().map(|step| step.op)), FxHashSet::default());
            let mut inputs = Vec::from_iter(steps.iter().flat_map(|step| step.reads.clone()));
            inputs.retain(|value| made_in.get(value) != Some(&turn) && seen.insert(*value));
            let mut outputs = Vec::from_iter(ops.iter().flat_map(|&op| graph.results(op)).copied());
            outputs.retain(|value| leaving.contains(value));
            resident.extend(outputs.iter().filter(|_| is_gpu));
            let uploads =
                Vec::from_iter(inputs.iter().copied().filter(|&value| is_gpu && resident.insert(value)));
            let downloads =
                Vec::from_iter(outputs.iter().copied().filter(|value| is_gpu && for_host.contains(value)));

            // Each part has its own copy of the constants that it reads.
            let constants = BTreeSet::from_iter(steps.iter().flat_map(|step| &step.constants).copied());
            let own = extract(graph, &inputs, &Vec::from_iter(constants.into_iter().chain(ops)), &outputs);
            let entry = own.symbol("main").expect("the function of a part");
            let plan = is_gpu.then(|| fuse(cwise_schedule::lower(&own, entry, None, false)?, &limits));
            let plan = plan.transpose().map_err(|error| (numbers.clone(), error.message.clone()))?;
            let mut work: Work = steps.iter().map(|step| step.work).sum();
            work.kernels = plan.as_ref().map_or(work.kernels, |plan| plan.kernels.len() as f64);
            let copies = own.ops(own.body(entry)).filter(|&op| !is_constant(&own, op));
            parts.push(Part {
                ops: copies.zip(steps.iter().map(|step| step.reason(is_gpu))).collect(),
                graph: own,
                function: entry,
                inputs: number(&inputs),
                outputs: number(&outputs),
                uploads: number(&uploads),
                downloads: number(&downloads),
                steps: numbers,
                work,
                plan,
            });
        }
        let results = number(function.results);
        Ok(Placement { parts, slots, results, machine, limits })
    }

    /// If the rates are known, the microseconds that a part takes, transfers included, and that it would on the CPU.
    pub fn estimates(&self, part: &Part) -> Option<[f64; 2]> {
        let machine = self.machine.as_ref()?;
        let crossing = part.uploads.iter().chain(&part.downloads).map(|&slot| self.slots[slot].count).sum();
        let on_gpu = machine.on_gpu(part.work) + machine.transfer(crossing) + machine.gpu.submit_us;
        let on_cpu = machine.on_cpu(part.work);
        Some([if part.is_on_gpu() { on_gpu } else { on_cpu }, on_cpu])
    }

    /// Each part on the GPU becomes a submission.
    pub fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        for part in &self.parts {
            part.plan.iter().for_each(|plan| schedule.add(plan, [&part.inputs, &part.outputs], &self.limits));
        }
        schedule
    }
}

impl Slot {
    pub(super) fn new(graph: &Graph, value: Value) -> Slot {
        let ty = graph.ty(value);
        let count = Layout::dense(ty.dims().unwrap_or_default()).count();
        let constant = graph.producer(value).filter(|&op| is_constant(graph, op));
        Slot {
            count,
            bytes: (count as usize).saturating_mul(ty.elem().map_or(0, |elem| elem.bytes())),
            constant: constant.and_then(|op| attrs::Constant(graph.attrs(op)).value().cloned()),
        }
    }
}
