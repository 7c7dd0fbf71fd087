//! Runs a program for several devices: each as a task of this process, or as a rank of an MPI job.
//!
//! In one process the devices keep in step. Each runs until it comes to an exchange, and then the bytes are copied.
//! So no task waits for another, and any number of threads will do.

use crate::host::Context;
use crate::native::{self, Inputs, Native, NativeScratch};
use crate::{Tensor, interrupt};
use cwise_driver::function::{arguments, bytes_of};
use cwise_driver::{DType, Engine, Error, Options, Result, lower};
use cwise_ir::display::plural;
use cwise_ir::table::Table;
use cwise_ir::{Graph, Op};
use cwise_optimize::replicas::{self, Cut, Exchange, Step};
use cwise_runtime::{Group, Mpi, Pool};
use cwise_stablehlo::sharding::Pattern;
use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

/// More devices than this are written out as one function, which shares their weights and their memory.
const MAX_TASKS: usize = 64;

pub struct Replicated {
    steps: Vec<Step>,
    slot_bytes: Vec<usize>,
    arguments: usize,
    results: Vec<usize>,
    /// For each segment, its code for each device of this process, or the one that all share.
    segments: Vec<Vec<Native>>,
    /// Of this process.
    devices: usize,
    /// Those that run devices.
    device_threads: usize,
    /// What each device has for its kernels.
    kernel_arena_bytes: usize,
    kernel_threads: usize,
    /// Of all devices.
    pub arena_bytes: usize,
    pub threads: usize,
    mpi: Option<&'static Mpi>,
    is_interruptible: bool,
    calls_host: bool,
}

pub struct ReplicaScratch {
    devices: Vec<Device>,
    inboxes: Vec<Inbox>,
    pool: Pool,
    /// For each step, the ranks with which this one exchanges.
    groups: Vec<Option<Group>>,
    pub time_exchanging: Duration,
}

impl ReplicaScratch {
    pub fn watch(&mut self, interrupts: &'static AtomicU32) {
        for device in &mut self.devices {
            device.native.interrupts = interrupts;
        }
    }
}

/// The tensor that a device receives in an exchange.
struct Inbox {
    tensor: Tensor,
    /// Whether the device and all its peers have come to the exchange.
    is_ready: bool,
}

struct Device {
    next: usize,
    /// Those of the arguments are empty.
    slots: Vec<Tensor>,
    native: NativeScratch,
    /// How its last turn ended.
    outcome: Result<()>,
}

/// Whether so many devices run apart in this process.
pub fn are_tasks(devices: usize, options: &Options) -> bool {
    (2..=MAX_TASKS).contains(&devices)
        && options.engine == Engine::Native
        && options.device != cwise_driver::Device::Gpu
        && !options.profile
}

/// Whether the devices of a shaped function run apart, where they would else be written out as one.
pub fn run_apart(graph: &Graph, function: Op, options: &Options) -> Result<bool> {
    let devices = replicas::devices(graph, function);
    let Some(mpi) = options.mpi else {
        return Ok(are_tasks(devices, options));
    };
    if devices > 1 && options.device == cwise_driver::Device::Gpu {
        return Err(Error::new("MPI ranks run on the CPU, so `--device gpu` does not go with `--mpi`"));
    }
    if mpi.size != devices {
        let message = format!(
            "the model is for {}, but the job has {}",
            plural(devices, "device"),
            plural(mpi.size, "rank")
        );
        let help = format!("start it with `mpirun -n {devices}`, from the same MPI as the library");
        return Err(cwise_ir::Error::new(message).help(help).into());
    }
    Ok(devices > 1)
}

impl Replicated {
    pub fn compile(graph: &Graph, function: Op, table: &Table, options: &Options) -> Result<Replicated> {
        let Cut { slots, segments, steps, results } = replicas::cut(graph, table, function)?;
        let own = options.mpi.map_or(0..replicas::devices(graph, function), |mpi| mpi.rank..mpi.rank + 1);
        let all = options.threads.unwrap_or_else(cwise_runtime::default_threads);
        cwise_driver::check_threads(all)?;
        let mut each = options.clone();
        each.threads = Some((all / own.len()).max(1));
        let compile = |mut graph: Graph| {
            lower(&mut graph, table, &each)?;
            Native::compile(&graph, cwise_optimize::entry(&graph, None)?, &each)
        };
        let for_all = |segment: Graph| {
            let apart =
                Vec::from_iter(own.clone().map_while(|device| replicas::for_device(&segment, device)));
            if apart.is_empty() { vec![segment] } else { apart }.into_iter().map(compile).collect()
        };
        let segments: Vec<Vec<Native>> = segments.into_iter().map(for_all).collect::<Result<_>>()?;
        let codes = segments.iter().flatten();
        let arguments = arguments(graph, function).len();
        let (kernel_arena_bytes, kernel_threads) = native::shared_needs(codes.clone());
        let device_threads = all.min(own.len());
        let slot_bytes = Vec::from_iter(slots.iter().map(|ty| bytes_of(ty, 0)));
        let each_bytes =
            slot_bytes[arguments..].iter().copied().fold(kernel_arena_bytes, usize::saturating_add);
        let arena_bytes = each_bytes.saturating_mul(own.len());
        options.check_memory(
            codes.map(|code| code.constants.bytes()).fold(arena_bytes, usize::saturating_add),
        )?;
        Ok(Replicated {
            steps,
            slot_bytes,
            arguments,
            results,
            segments,
            devices: own.len(),
            device_threads,
            kernel_arena_bytes,
            kernel_threads,
            arena_bytes,
            threads: device_threads * kernel_threads,
            mpi: options.mpi,
            is_interruptible: options.interruptible,
            calls_host: cwise_driver::host_calls(graph).next().is_some(),
        })
    }

    pub fn codes(&self) -> impl Iterator<Item = &Native> {
        self.segments.iter().flatten()
    }

    pub fn has_checks(&self) -> bool {
        self.codes().any(|code| !code.checks.is_empty())
    }

    pub fn scratch(&self) -> Result<ReplicaScratch> {
        let bytes = |count| Tensor::zeros(DType::U8, &[count]);
        let device = |_| {
            let sizes = self
                .slot_bytes
                .iter()
                .enumerate()
                .map(|(i, &size)| if i < self.arguments { 0 } else { size });
            let native = NativeScratch::new(self.kernel_arena_bytes, self.kernel_threads)?;
            Ok(Device { next: 0, slots: sizes.map(bytes).collect::<Result<_>>()?, native, outcome: Ok(()) })
        };
        let mut known = HashMap::new();
        let mut group = |step: &Step| {
            let Some(mpi) = self.mpi else { return Ok(None) };
            let Step::Exchange(Exchange { pattern: Pattern::Gather | Pattern::Deal, groups, .. }) = step
            else {
                return Ok(None);
            };
            let group = known.entry(groups.clone()).or_insert_with(|| mpi.group(groups));
            group.clone().map_err(Error::new)
        };
        Ok(ReplicaScratch {
            devices: (0..self.devices).map(device).collect::<Result<_>>()?,
            inboxes: (0..self.devices)
                .map(|_| Ok(Inbox { tensor: bytes(0)?, is_ready: false }))
                .collect::<Result<_>>()?,
            pool: Pool::new(self.device_threads),
            groups: self.steps.iter().map(&mut group).collect::<Result<_>>()?,
            time_exchanging: Duration::ZERO,
        })
    }

    pub fn run<'a>(
        &self,
        scratch: &mut ReplicaScratch,
        inputs: Inputs,
        outputs: impl Iterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        self.run_each(scratch, &[inputs])?;
        for (number, output) in outputs.enumerate() {
            output.copy_from_slice(self.result(scratch, inputs, 0, number));
        }
        Ok(())
    }

    /// A result of the last run as one device has it, given that device's inputs.
    pub fn result<'a: 'b, 'b>(
        &self,
        scratch: &'b ReplicaScratch,
        inputs: Inputs<'_, 'a>,
        device: usize,
        number: usize,
    ) -> &'b [u8] {
        read(inputs, &scratch.devices[device].slots, self.results[number])
    }

    /// Runs on inputs for each device, or on one list for all.
    pub fn run_each<'s>(&'s self, scratch: &mut ReplicaScratch, inputs: &[Inputs]) -> Result<()> {
        let interrupts = scratch.devices[0].native.interrupts;
        let is_interrupted = interrupt::watch(interrupts, self.is_interruptible);
        // A host call that fails must end the loops of all devices, so then their contexts last for the whole run.
        let of_segment =
            |codes: &'s Vec<Native>| Vec::from_iter(codes.iter().map(|code| code.context(interrupts)));
        let contexts = Vec::from_iter(self.segments.iter().take_while(|_| self.calls_host).map(of_segment));
        for device in &mut scratch.devices {
            device.next = 0;
        }
        loop {
            scratch.pool.for_each(&mut scratch.devices, |number, device| {
                device.outcome =
                    self.advance(number, device, inputs[number % inputs.len()], &contexts, is_interrupted)
            });
            interrupt::check(is_interrupted)?;
            for device in &scratch.devices {
                device.outcome.clone()?;
            }
            if scratch.devices.iter().all(|device| device.next == self.steps.len()) {
                break;
            }
            let start = Instant::now();
            match self.mpi {
                Some(mpi) => self.exchange_by_mpi(mpi, scratch, inputs[0]).map_err(Error::new)?,
                None => self.exchange_here(scratch, inputs)?,
            }
            scratch.time_exchanging += start.elapsed();
        }
        Ok(())
    }

    /// Takes a device's steps up to its next exchange, or to the end.
    fn advance(
        &self,
        number: usize,
        device: &mut Device,
        arguments: Inputs,
        contexts: &[Vec<Context>],
        is_interrupted: impl Fn() -> bool,
    ) -> Result<()> {
        let Device { next, slots, native, .. } = device;
        while let Some(step) = self.steps.get(*next).filter(|_| !is_interrupted()) {
            match step {
                Step::Exchange(_) => break,
                Step::Compute { segment, inputs, outputs } => {
                    let (earlier, later) = slots.split_at_mut(outputs.start);
                    let inputs = inputs.iter().map(|&slot| read(arguments, earlier, slot));
                    let code = &self.segments[*segment];
                    let outputs = later[..outputs.len()].iter_mut().map(Tensor::bytes_mut);
                    let own = number % code.len();
                    match contexts.get(*segment) {
                        Some(of_segment) => {
                            code[own].run_in(&of_segment[own], native, inputs, outputs).inspect_err(
                                |error| contexts.iter().flatten().for_each(|it| it.fail(error.clone())),
                            )?
                        }
                        None => code[own].run(native, inputs, outputs)?,
                    }
                }
                Step::Assign(moves) => {
                    for &[from, spare, _] in moves {
                        let (earlier, later) = slots.split_at_mut(spare);
                        later[0].bytes_mut().copy_from_slice(read(arguments, earlier, from));
                    }
                    for &[_, spare, to] in moves {
                        slots.swap(spare, to);
                    }
                }
                Step::Switch { .. } | Step::Jump(_) => {}
            }
            *next = match step {
                Step::Switch { index, targets } => {
                    let bytes = read(arguments, slots, *index);
                    let branch = bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte));
                    targets[branch.min(targets.len() - 1)]
                }
                Step::Jump(target) => *target,
                _ => *next + 1,
            };
        }
        Ok(())
    }

    fn awaited(&self, device: &Device) -> Option<&Exchange> {
        if let Some(Step::Exchange(exchange)) = self.steps.get(device.next) { Some(exchange) } else { None }
    }

    fn exchange_by_mpi(&self, mpi: &Mpi, scratch: &mut ReplicaScratch, inputs: Inputs) -> Result<(), String> {
        let device = &mut scratch.devices[0];
        let Exchange { pattern, groups, from, to } = self.awaited(device).expect("not at the end");
        let (earlier, later) = device.slots.split_at_mut(*to);
        let sent = read(inputs, earlier, *from);
        let into = later[0].bytes_mut();
        let partner =
            |side: usize| groups.iter().find(|pair| pair[1 - side] == mpi.rank).map(|pair| pair[side]);
        match (pattern, scratch.groups[device.next]) {
            (Pattern::Shift, _) => mpi.shift(sent, partner(1), into, partner(0))?,
            (Pattern::Gather, Some(group)) => mpi.gather(group, sent, into)?,
            (Pattern::Deal, Some(group)) => mpi.deal(group, sent, into)?,
            (_, None) => {}
        }
        device.next += 1;
        Ok(())
    }

    /// A slot that nothing is sent to keeps the zeros that it started with.
    fn exchange_here(&self, scratch: &mut ReplicaScratch, inputs: &[Inputs]) -> Result<()> {
        let ReplicaScratch { devices, inboxes, pool, .. } = scratch;
        let groups_of = |number: usize, device: &Device| {
            let groups = self.awaited(device).into_iter().flat_map(|exchange| &exchange.groups);
            groups.filter(move |group| group.contains(&number))
        };
        for (inbox, device) in inboxes.iter_mut().zip(&*devices) {
            inbox.is_ready = self.awaited(device).is_some();
        }
        let is_early = |inboxes: &[Inbox], number: usize| {
            let is_there =
                |&peer: &usize| inboxes[peer].is_ready && devices[peer].next == devices[number].next;
            inboxes[number].is_ready && !groups_of(number, &devices[number]).flatten().all(is_there)
        };
        while let Some(early) = (0..devices.len()).find(|&number| is_early(inboxes, number)) {
            inboxes[early].is_ready = false;
        }
        if !inboxes.iter().any(|inbox| inbox.is_ready) {
            let error = cwise_ir::Error::new("the devices wait for each other at different collectives");
            return Err(error
                .help("the members of a group must take the same branches and as many rounds")
                .into());
        }
        let trade = |devices: &mut [Device], inboxes: &mut [Inbox], step: usize| {
            for (device, inbox) in devices.iter_mut().zip(inboxes).filter(|(_, inbox)| inbox.is_ready) {
                let slot = self.awaited(device).expect("ready").to;
                std::mem::swap(&mut inbox.tensor, &mut device.slots[slot]);
                device.next += step;
            }
        };
        trade(devices, inboxes, 0);
        pool.for_each(inboxes, |number, Inbox { tensor, is_ready }| {
            let Some(&Exchange { pattern, from, .. }) = self.awaited(&devices[number]).filter(|_| *is_ready)
            else {
                return;
            };
            let sent = |peer: usize| read(inputs[peer % inputs.len()], &devices[peer].slots, from);
            let into = tensor.bytes_mut();
            for group in groups_of(number, &devices[number]) {
                let (peers, place) = match pattern {
                    Pattern::Shift if group[1] != number => continue,
                    Pattern::Shift => (&group[..1], 0),
                    Pattern::Gather => (&group[..], 0),
                    Pattern::Deal => (&group[..], group.iter().take_while(|&&peer| peer != number).count()),
                };
                let each = into.len() / peers.len();
                for (row, &peer) in peers.iter().enumerate() {
                    into[row * each..][..each].copy_from_slice(&sent(peer)[place * each..][..each]);
                }
            }
        });
        trade(devices, inboxes, 1);
        Ok(())
    }
}

fn read<'a: 'b, 'b>(arguments: Inputs<'_, 'a>, slots: &'b [Tensor], slot: usize) -> &'b [u8] {
    arguments(slot).unwrap_or_else(|| slots[slot].bytes())
}
