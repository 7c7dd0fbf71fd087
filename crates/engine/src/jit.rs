//! A module that JAX compiles just in time. Unlike a `Program`'s, its tensors may have any element type, and
//! may be spread over devices. There are hundreds of them in a process, so they share their arenas and threads.

use crate::cuts::{Cuts, Port};
use crate::executable::Executable;
use crate::local::localize;
use crate::native::{Inputs, NativeScratch};
use crate::orders;
use crate::replicas::{ReplicaScratch, are_tasks};
use cwise_driver::{HostFunction, Kernel, Model, Options, Result};
use cwise_gpu::Work;
use cwise_ir::table::Table;
use cwise_ir::{Graph, Op};
use cwise_optimize::foreign::{self, ForeignCall};
use cwise_optimize::replicas::keep_apart;
use cwise_runtime::{NoFork, lock};
use cwise_schedule::{Donation, Offer};
use cwise_stablehlo::sharding::Axes;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

/// A module whose values have the shapes that it will run on.
pub struct Prepared {
    graph: Graph,
    table: &'static Table,
    function: Op,
    devices: usize,
    cuts: Cuts,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    is_local: bool,
    /// For each value whose sharding the program asks for, the key of the question and the value's cuts.
    pub inspections: Vec<(String, Vec<Axes>)>,
}

pub struct Jitted {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Whether it runs on one device's shards, and then also takes that device's number as an `i64`.
    pub is_local: bool,
    /// An estimate of its arithmetic, with one round of each loop and all arms of each branch.
    pub operations: f64,
    executable: Executable,
    /// Those that no run is using, if the devices run apart.
    idle: Mutex<Vec<ReplicaScratch>>,
}

/// Arenas and threads for any module that was compiled with these options. Runs that overlap get one each.
pub struct Workspace {
    options: Options,
    /// Each with the size of its arena.
    idle: Mutex<Vec<(usize, NativeScratch)>>,
}

impl Prepared {
    pub fn new(model: Model, devices: usize) -> Result<Prepared> {
        let _no_fork = NoFork::default();
        let Model { mut graph, table, .. } = model;
        cwise_optimize::select_entry(&mut graph, None)?;
        let function = cwise_optimize::entry(&graph, None)?;
        foreign::tokens_as_tensors(&mut graph, table, function)?;
        if devices > 1 {
            // Annotations are followed within one function.
            cwise_optimize::inline(&mut graph, table)?;
        }
        let cuts = Cuts::follow(&graph, table, function, devices)?;
        let [inputs, outputs] = cuts.ports(&graph, function)?;
        let inspections = if devices > 1 { cuts.take_inspections(&mut graph, function) } else { vec![] };
        let is_local = devices > 1 && localize(&mut graph, table, function, [&inputs, &outputs], devices);
        Ok(Prepared { graph, table, function, devices, cuts, inputs, outputs, is_local, inspections })
    }

    /// The custom calls that cwise has no code for.
    pub fn foreign_calls(&self) -> Result<Vec<ForeignCall>> {
        let mut calls = foreign::foreign_calls(&self.graph)?;
        calls.retain(|call| !cwise_routines::answers(&call.target));
        Ok(calls)
    }
}

impl Jitted {
    pub fn runs_apart(&self) -> bool {
        matches!(self.executable, Executable::Replicated(_))
    }

    /// Those of its machine code and its constants.
    pub fn code_bytes(&self) -> usize {
        self.executable.natives().iter().map(|code| code.code_bytes() + code.constants.bytes()).sum()
    }

    pub fn arena_bytes(&self) -> usize {
        self.executable.arena_bytes()
    }

    pub fn kernels(&self) -> Vec<&Kernel> {
        self.executable.natives().into_iter().flat_map(|code| &code.kernels).collect()
    }

    /// The arguments that may be given as no bytes, if a result's memory holds them.
    pub fn in_place(&self) -> &[Donation] {
        if let Executable::Native(native) = &self.executable { &native.in_place } else { &[] }
    }

    pub fn may_loop(&self) -> bool {
        !matches!(&self.executable, Executable::Native(native) if !native.has_loops)
    }

    /// Runs devices that are apart, each on the whole arrays as it has them: under `check_vma=False`, the copies of an
    /// array may differ. `take` gets a function from a device and an output's number to the whole array there,
    /// or to the device's shard if it is kept apart.
    pub fn run_apart<T>(
        &self,
        inputs: &[Vec<&[u8]>],
        interrupts: &'static AtomicU32,
        take: impl for<'a> FnOnce(&'a dyn Fn(usize, usize) -> &'a [u8]) -> T,
    ) -> Result<T> {
        let Executable::Replicated(code) = &self.executable else { unreachable!("its devices run as one") };
        let idle = lock(&self.idle).pop();
        let mut scratch = idle.map_or_else(|| code.scratch(), Ok)?;
        scratch.watch(interrupts);
        let lookups = Vec::from_iter(inputs.iter().map(|list| |at: usize| list.get(at).copied()));
        let inputs = Vec::from_iter(lookups.iter().map(|lookup| lookup as Inputs));
        code.run_each(&mut scratch, &inputs)?;
        let taken = take(&|device, number| code.result(&scratch, inputs[device], device, number));
        lock(&self.idle).push(scratch);
        Ok(taken)
    }
}

impl Workspace {
    pub fn new(mut options: Options) -> Result<Workspace> {
        cwise_driver::check_threads(*options.threads.get_or_insert_with(cwise_runtime::default_threads))?;
        Ok(Workspace { options, idle: Mutex::default() })
    }

    /// `functions` answer some of the module's [`Prepared::foreign_calls`].
    pub fn compile(&self, module: Prepared, functions: Vec<(Op, HostFunction)>) -> Result<Jitted> {
        let _no_fork = NoFork::default();
        let Prepared { mut graph, table, function, devices, cuts, mut inputs, mut outputs, is_local, .. } =
            module;
        let mut options = self.options.clone();
        for (call, function) in functions {
            foreign::bind(&mut graph, call, &function.name);
            options.host_functions.push(function);
        }
        if !options.host_functions.is_empty() {
            cuts.tell_partitioned_calls(&mut graph, function)?;
            foreign::call_host(&mut graph, table)?;
        }
        orders::arrange(&mut graph, function, &mut inputs, &mut outputs)?;
        if are_tasks(devices, &options) {
            for (at, output) in outputs.iter_mut().enumerate() {
                output.is_kept_apart = keep_apart(&mut graph, function, at, &output.cuts, devices)?;
            }
        }
        if devices == 1 {
            let donated = inputs.iter().enumerate().filter(|(_, port)| port.is_donated);
            options.calling.offers = donated.map(|(input, _)| Offer { input, output: None }).collect();
        }
        let function = cwise_driver::shape_devices(&mut graph, table)?;
        let operations = graph.ops(graph.body(function)).map(|op| Work::of(&graph, op).operations()).sum();
        let executable = Executable::compile(graph, function, table, &options)?;
        Ok(Jitted { inputs, outputs, is_local, operations, executable, idle: Mutex::default() })
    }

    /// Runs on the bytes of its arguments, unless [`Jitted::runs_apart`]. It fails if `interrupts` changes meanwhile.
    pub fn run<'a>(
        &self,
        module: &Jitted,
        inputs: &[&[u8]],
        outputs: impl Iterator<Item = &'a mut [u8]>,
        interrupts: &'static AtomicU32,
    ) -> Result<()> {
        let Executable::Native(code) = &module.executable else { unreachable!("its devices run apart") };
        let idle = lock(&self.idle).pop().filter(|(bytes, _)| *bytes >= code.arena_bytes);
        let (bytes, mut scratch) = match idle {
            Some(idle) => idle,
            None => {
                let bytes = code.arena_bytes.max(1 << 16).next_power_of_two();
                (bytes, NativeScratch::new(bytes, self.options.threads.unwrap_or(1))?)
            }
        };
        scratch.interrupts = interrupts;
        let outcome = code.run(&mut scratch, inputs.iter().copied(), outputs);
        lock(&self.idle).push((bytes, scratch));
        outcome
    }
}
