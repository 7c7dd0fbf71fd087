//! Times a program, and each of its kernels.

use crate::ranks::follow;
use cwise_driver::{Kernel, Model, Options};
use cwise_engine::{Floor, Peaks, Program, Session, Tensor};
use cwise_ir::Result;
use std::time::{Duration, Instant};

const MOST_PROFILES: usize = 2000;
/// Runs that are shorter than this are timed in batches, so that neither the clock nor the list of times weighs.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(20);

pub struct Times {
    pub median_ms: f64,
    pub min_ms: f64,
    pub runs: usize,
    /// The mean for a run, with the waiting for other ranks.
    pub collectives_ms: Option<f64>,
}

/// One kernel's part of a run.
pub struct KernelTime {
    pub kernel: Kernel,
    pub ms: f64,
    pub share: f64,
    pub gflops: f64,
    floor: Floor,
}

impl KernelTime {
    fn share_of(&self, seconds: f64) -> f64 {
        if self.ms > 0.0 { 1e3 * seconds / self.ms } else { 0.0 }
    }

    /// Of the peak of its own arithmetic.
    pub fn share_of_peak(&self) -> f64 {
        self.share_of(self.floor.multiplying)
    }

    /// What binds it, and how much of its time that accounts for.
    pub fn bound(&self) -> (&'static str, f64) {
        let Floor { multiplying, moving } = self.floor;
        (if multiplying > moving { "arithmetic" } else { "memory" }, self.share_of(multiplying.max(moving)))
    }
}

pub struct Profile {
    pub program: Program,
    /// The slowest first.
    pub kernels: Vec<KernelTime>,
    /// That of f32, on all the threads in use.
    pub peak_gflops: f64,
}

pub struct Timed<'a> {
    pub inputs: &'a [Tensor],
    pub seconds: Duration,
}

impl Timed<'_> {
    pub fn runs(&self, session: &mut Session) -> Result<Times> {
        let mut outputs = session.run(self.inputs)?;
        let start = Instant::now();
        let mut samples = vec![];
        let mut batch = 1;
        let mut runs = 0;
        let warming = session.time_exchanging().unwrap_or_default();
        while follow(samples.is_empty() || start.elapsed() < self.seconds)? {
            let began = Instant::now();
            for _ in 0..batch {
                session.run_into(self.inputs, &mut outputs)?;
            }
            let taken = began.elapsed();
            samples.push(taken.as_secs_f64() * 1e3 / batch as f64);
            runs += batch;
            batch *= if follow(taken < SHORTEST_SAMPLE)? { 2 } else { 1 };
        }
        samples.sort_by(f64::total_cmp);
        let collectives_ms =
            session.time_exchanging().map(|time| (time - warming).as_secs_f64() * 1e3 / runs as f64);
        Ok(Times { median_ms: samples[samples.len() / 2], min_ms: samples[0], runs, collectives_ms })
    }

    /// Shares out the time of a run by the median ticks that a second, instrumented program counts for each kernel.
    pub fn kernels(&self, model: &Model, options: &Options, run_ms: f64) -> Result<Profile> {
        let mut options = options.clone();
        options.profile = true;
        let program = cwise_engine::compile(model, &options)?;
        let mut session = program.session()?;
        let mut outputs = session.run(self.inputs)?;
        let start = Instant::now();
        let mut totals = vec![session.ticks()];
        while totals.len() < 2 || (start.elapsed() < self.seconds && totals.len() <= MOST_PROFILES) {
            session.run_into(self.inputs, &mut outputs)?;
            totals.push(session.ticks());
        }
        let median = |kernel: usize| {
            let mut runs: Vec<u64> =
                totals.windows(2).map(|pair| pair[1][kernel] - pair[0][kernel]).collect();
            *runs.select_nth_unstable((totals.len() - 1) / 2).1
        };
        let ticks: Vec<u64> = (0..totals[0].len()).map(median).collect();
        let total = ticks.iter().sum::<u64>().max(1) as f64;
        let mut peaks = Peaks::new(&options)?;
        let peak_gflops = 2e-9 * peaks.f32_multiply_adds()? * program.threads() as f64;
        let given_bytes = program.kernels().iter().map(|kernel| kernel.given_bytes).sum();
        let time = |(kernel, &ticks): (&Kernel, &u64)| {
            let share = ticks as f64 / total;
            let gflops = if ticks == 0 { 0.0 } else { 2e-6 * kernel.multiply_adds as f64 / (share * run_ms) };
            let floor = peaks.floor(kernel, given_bytes)?;
            Ok(KernelTime { kernel: kernel.clone(), ms: share * run_ms, share, gflops, floor })
        };
        let mut times = program.kernels().iter().zip(&ticks).map(time).collect::<Result<Vec<_>>>()?;
        times.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        Ok(Profile { program, kernels: times, peak_gflops })
    }
}
