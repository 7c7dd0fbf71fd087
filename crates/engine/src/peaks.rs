//! What one core of this machine can do at best, measured with loops that do nothing else.

use crate::native::{choose_cpu, no_memory};
use cwise_driver::{Kernel, Options, Result};
use cwise_kernel::{Arithmetic, Builder, Function, MAX_LANES, Module, Scalar, Ty};
use cwise_machine::Cpu;
use cwise_runtime::{Buffer, Code};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long each figure is measured for. The best run counts.
const PATIENCE: Duration = Duration::from_millis(5);
/// Enough to hide the latency of any multiply, and to fit the registers of any target.
const CHAINS: i64 = 12;
/// No cache holds this much.
const MOST_BYTES: u64 = 512 << 20;
/// A run reads at least this much, so that the clock does not count.
const LEAST_READ_BYTES: i64 = 4 << 20;

/// The least seconds for a kernel's arithmetic, and for its bytes.
pub struct Floor {
    pub multiplying: f64,
    pub moving: f64,
}

/// Each figure is measured when it is first asked for.
pub struct Peaks {
    cpu: Cpu,
    multiply_adds: HashMap<Arithmetic, f64>,
    bytes: HashMap<u64, f64>,
}

impl Peaks {
    pub fn new(options: &Options) -> Result<Peaks> {
        Ok(Peaks { cpu: choose_cpu(options)?, multiply_adds: HashMap::new(), bytes: HashMap::new() })
    }

    /// The least time for a kernel, in a run that reads so many bytes of weights and inputs.
    pub fn floor(&mut self, kernel: &Kernel, all_given_bytes: u64) -> Result<Floor> {
        let workers = kernel.workers as f64;
        let multiplying = match kernel.arithmetic {
            Some(arithmetic) => kernel.multiply_adds as f64 / self.multiply_adds(arithmetic)? / workers,
            None => 0.0,
        };
        // Other tensors were touched just before, but weights a whole run ago.
        let near = if kernel.is_stage { 0 } else { kernel.bytes / kernel.workers };
        let given = kernel.given_bytes as f64 / self.bytes(all_given_bytes / kernel.workers)?;
        Ok(Floor { multiplying, moving: given.max(kernel.bytes as f64 / self.bytes(near)?) / workers })
    }

    pub fn f32_multiply_adds(&mut self) -> Result<f64> {
        self.multiply_adds(Arithmetic::F32)
    }

    /// In a second.
    fn multiply_adds(&mut self, arithmetic: Arithmetic) -> Result<f64> {
        const ROUNDS: i64 = 20_000;
        if let Some(&known) = self.multiply_adds.get(&arithmetic) {
            return Ok(known);
        }
        let target = self.cpu.target();
        let multiply = target.multiply(arithmetic).expect("a kernel uses it");
        let builder = Builder::default();
        let memory = builder.param(Ty::PTR);
        let ty = Ty::new(arithmetic.sum(), target.lanes_of(arithmetic.lane_bytes()) as u8);
        let firsts = Vec::from_iter((0..CHAINS).map(|_| memory.load(0, ty)));
        // Where a product is an instruction of its own, a second load keeps the chains from sharing it.
        let sums = builder.fold(ROUNDS, &firsts, |_, sums| {
            let factor = memory.load(0, ty);
            let next = |&sum| match multiply.in_squares {
                Some(op) => builder.op(op, ty, &[factor, factor, sum], 0),
                None => multiply.add(
                    sum,
                    factor,
                    if multiply.instructions == 1 { factor } else { memory.load(0, ty) },
                ),
            };
            sums.iter().map(next).collect()
        });
        sums.into_iter().for_each(|sum| memory.store(0, sum));
        let each =
            i64::from(ty.lanes) * arithmetic.group() * if multiply.in_squares.is_some() { 2 } else { 1 };
        let rate = (ROUNDS * CHAINS * each) as f64 / self.seconds(builder.finish(None), 4 * MAX_LANES)?;
        Ok(*self.multiply_adds.entry(arithmetic).or_insert(rate))
    }

    /// The bytes that it reads in a second, if it goes through about so many again and again.
    fn bytes(&mut self, footprint: u64) -> Result<f64> {
        let footprint = 1 << footprint.clamp(4096, MOST_BYTES).ilog2();
        if let Some(&known) = self.bytes.get(&footprint) {
            return Ok(known);
        }
        const STREAMS: i64 = 8;
        let builder = Builder::default();
        let memory = builder.param(Ty::PTR);
        let ty = Ty::new(Scalar::I32, self.cpu.target().lanes);
        let vector_bytes = 4 * i64::from(ty.lanes);
        let passes = (LEAST_READ_BYTES / footprint as i64).max(1);
        let totals = builder.fold(passes, &[builder.bits(ty, 0); STREAMS as usize], |_, totals| {
            builder.fold(footprint as i64 / (STREAMS * vector_bytes), totals, |round, totals| {
                let first = memory.offset(round * (STREAMS * vector_bytes));
                (0..).zip(totals).map(|(at, &total)| total ^ first.load(at * vector_bytes, ty)).collect()
            })
        });
        totals.into_iter().for_each(|total| memory.store(0, total));
        let rate =
            (passes as u64 * footprint) as f64 / self.seconds(builder.finish(None), footprint as usize)?;
        Ok(*self.bytes.entry(footprint).or_insert(rate))
    }

    /// For a function of one pointer, to so many bytes.
    fn seconds(&self, function: Function, bytes: usize) -> Result<f64> {
        let machine = cwise_machine::compile(Module { functions: vec![function] }, &self.cpu, 1);
        let code = Code::new(&machine.bytes).map_err(no_memory)?;
        let mut memory = Buffer::zeroed(bytes).map_err(no_memory)?;
        // Untouched pages would all be the same one.
        memory.fill(0);
        let start = Instant::now();
        let mut least = Duration::MAX;
        while start.elapsed() < PATIENCE {
            let began = Instant::now();
            // SAFETY: the functions above take one pointer, and stay within the bytes that they state.
            unsafe {
                std::mem::transmute::<*const u8, unsafe extern "C" fn(*mut u8)>(code.at(0))(
                    memory.as_mut_ptr(),
                )
            };
            least = least.min(began.elapsed());
        }
        Ok(least.as_secs_f64())
    }
}
