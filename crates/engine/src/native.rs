//! Native code in memory, and the one place where it is called.

use crate::checks::Status;
use crate::constants::Constants;
use crate::host::{Context, HostTable};
use crate::interrupt;
use cwise_driver::function::tensor_bytes;
use cwise_driver::{ArenaBuffer, Error, Kernel, MAX_THREADS, Options, Result, schedule, timed};
use cwise_ir::{Graph, Op};
use cwise_machine::Cpu;
use cwise_optimize::checks::{self, Check};
use cwise_runtime::{Buffer, Code, Pace, Pool};
use cwise_schedule::{Donation, KernelKind};
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;

/// Gives the bytes of each argument by its number, and `None` after the last.
pub type Inputs<'f, 'a> = &'f (dyn Fn(usize) -> Option<&'a [u8]> + Sync);

type Entry = unsafe extern "C" fn(
    *const *const u8,
    *const *mut u8,
    *mut u8,
    *const c_void,
    *const u8,
    *const Context,
) -> i32;

pub struct Native {
    code: Code,
    entry: usize,
    pub constants: Constants,
    /// The outputs that start as an input.
    pub in_place: Vec<Donation>,
    input_bytes: Vec<usize>,
    output_bytes: Vec<usize>,
    /// 1 if no kernel is worth sharing out.
    pub threads: usize,
    pace: Pace,
    pub arena_bytes: usize,
    ticks_offset: Option<usize>,
    pub kernels: Vec<Kernel>,
    pub buffers: Vec<ArenaBuffer>,
    pub has_loops: bool,
    is_interruptible: bool,
    host: HostTable,
    pub checks: Vec<Check>,
}

/// What one caller of the code needs to itself.
pub struct NativeScratch {
    arena: Buffer,
    pool: Option<Pool>,
    addresses: Vec<usize>,
    pub interrupts: &'static AtomicU32,
}

/// The arena's size and the threads of one [`NativeScratch`] for codes that take turns with it.
pub fn shared_needs<'a>(codes: impl Iterator<Item = &'a Native>) -> (usize, usize) {
    codes.fold((0, 1), |(bytes, threads), code| (code.arena_bytes.max(bytes), code.threads.max(threads)))
}

impl NativeScratch {
    pub fn new(arena_bytes: usize, threads: usize) -> Result<NativeScratch> {
        let pool = (threads > 1).then(|| Pool::new(threads));
        let arena = Buffer::zeroed(arena_bytes).map_err(no_memory)?;
        Ok(NativeScratch { arena, pool, addresses: vec![], interrupts: &interrupt::COUNT })
    }

    /// Makes it suit code with these needs too.
    pub fn grow(&mut self, arena_bytes: usize, threads: usize) -> Result<()> {
        if self.arena.len() < arena_bytes {
            self.arena = Buffer::zeroed(arena_bytes).map_err(no_memory)?;
        }
        if threads > 1 && self.pool.is_none() {
            self.pool = Some(Pool::new(threads));
        }
        Ok(())
    }

    pub fn fill(&mut self, byte: u8) {
        self.arena.fill(byte);
    }
}

pub(crate) fn no_memory(problem: std::io::Error) -> Error {
    Error::new(format!("cannot get memory from the system: {problem}"))
}

pub fn choose_cpu(options: &Options) -> Result<Cpu> {
    let cpu = cwise_driver::cpu_named(options.cpu.as_deref())?;
    if !cpu.runs_here() {
        return Err(Error::new(format!("this machine cannot run code for {}", cpu.name())));
    }
    Ok(cpu)
}

impl Native {
    pub fn compile(graph: &Graph, function: Op, options: &Options) -> Result<Native> {
        let cpu = choose_cpu(options)?;
        let threads = options.threads.unwrap_or_else(|| cwise_runtime::default_threads().min(MAX_THREADS));
        let mut options = options.clone();
        options.calling.shares_constants = true;
        let options = &options;
        let schedule = schedule(graph, function, &cpu, threads, options)?;
        let [input_bytes, output_bytes] = tensor_bytes(graph, function);
        let machine = timed("assemble", || cwise_machine::compile(schedule.module, &cpu, threads));
        let constants =
            timed("pack weights", || Constants::pack(&schedule.data, options, threads)).map_err(no_memory)?;
        let (code_bytes, weight_bytes) = (machine.bytes.len(), schedule.data.all_bytes());
        tracing::info!("{code_bytes} bytes of code for {}, {weight_bytes} of weights", cpu.name());
        let has_loops = schedule.kernels.iter().any(|kernel| kernel.kind == KernelKind::Loop);
        Ok(Native {
            code: Code::new(&machine.bytes).map_err(no_memory)?,
            entry: machine.functions[schedule.entry.0 as usize].start,
            constants,
            in_place: schedule.in_place,
            input_bytes,
            output_bytes,
            threads: if schedule.kernels.iter().any(|kernel| kernel.workers > 1) { threads } else { 1 },
            pace: Pace::default(),
            arena_bytes: schedule.arena_bytes,
            ticks_offset: options.profile.then_some(schedule.ticks_offset),
            buffers: schedule.buffers.iter().map(|info| ArenaBuffer::new(graph, info)).collect(),
            kernels: schedule.kernels.into_iter().map(|info| Kernel::new(graph, info)).collect(),
            has_loops,
            is_interruptible: options.interruptible && has_loops,
            host: HostTable::new(graph, options)?,
            checks: checks::listed(graph, function),
        })
    }

    /// A scratch for [`Native::run`] of this code.
    pub fn scratch(&self) -> Result<NativeScratch> {
        let addresses = Vec::with_capacity(self.input_bytes.len() + self.output_bytes.len());
        Ok(NativeScratch { addresses, ..NativeScratch::new(self.arena_bytes, self.threads)? })
    }

    pub fn code_bytes(&self) -> usize {
        self.code.bytes()
    }

    pub(crate) fn context(&self, interrupts: &'static AtomicU32) -> Context<'_> {
        Context::new(&self.host, interrupts, self.is_interruptible)
    }

    /// An input that is [`Native::in_place`] may be given as no bytes, if its output holds it already.
    ///
    /// Fails if it is interrupted, or a host call or a check of the model fails.
    pub fn run<'a, 'b>(
        &self,
        scratch: &mut NativeScratch,
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'b mut [u8]>,
    ) -> Result<()> {
        self.run_in(&self.context(scratch.interrupts), scratch, inputs, outputs)
    }

    /// The same, in a context through which another thread can end the run.
    pub(crate) fn run_in<'a, 'b>(
        &self,
        context: &Context,
        scratch: &mut NativeScratch,
        mut inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'b mut [u8]>,
    ) -> Result<()> {
        assert!(scratch.arena.len() >= self.arena_bytes && context.is_for(&self.host));
        scratch.addresses.clear();
        // Such a list allocates nothing while it is empty.
        let mut donated = vec![];
        for (number, &size) in self.input_bytes.iter().enumerate() {
            let input = inputs.next().expect("checked inputs");
            match self.in_place.iter().find(|donation| donation.input == number) {
                Some(donation) => donated.push((*donation, input)),
                None => assert_eq!(input.len(), size, "checked inputs"),
            }
            scratch.addresses.push(input.as_ptr().expose_provenance());
        }
        let mut status = Status::default();
        // Borrowing them again lets the outputs share a lifetime with the status.
        let mut outputs = outputs.map(|bytes| &mut *bytes).chain(status.outputs());
        for (number, &size) in self.output_bytes.iter().enumerate() {
            let output = outputs.next().filter(|output| output.len() == size).expect("checked outputs");
            let start = donated.iter().find(|(donation, _)| donation.output == number);
            if let Some((_, input)) = start.filter(|(_, input)| !input.is_empty()) {
                output.copy_from_slice(input);
            }
            let address = output.as_mut_ptr().expose_provenance();
            if let Some((donation, _)) = start {
                scratch.addresses[donation.input] = address;
            }
            scratch.addresses.push(address);
        }
        drop(outputs);
        let (inputs, outputs) = scratch.addresses.split_at(self.input_bytes.len());
        let arena = scratch.arena.as_mut_ptr();
        // SAFETY: the code at `entry` has this signature, and was made for a CPU that this machine is. It stays
        // within buffers of the sizes that were just checked, and writes only the outputs and the arena.
        let call = |pool| unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.code.at(self.entry));
            entry(
                inputs.as_ptr().cast(),
                outputs.as_ptr().cast(),
                arena,
                pool,
                self.constants.own.as_ptr(),
                context,
            );
        };
        match &mut scratch.pool {
            Some(pool) if self.threads > 1 => self.pace.run(pool, call),
            _ => call(std::ptr::null()),
        }
        context.outcome()?;
        status.outcome(&self.checks)
    }

    /// The ticks that each kernel has taken in all runs so far, if they were counted.
    pub fn ticks(&self, scratch: &NativeScratch) -> Vec<u64> {
        let counters = self.ticks_offset.map_or(&[][..], |offset| scratch.arena[offset + 8..].as_chunks().0);
        counters.iter().take(self.kernels.len()).map(|&bytes| u64::from_le_bytes(bytes)).collect()
    }
}
