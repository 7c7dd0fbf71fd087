//! `cwise bench`.

use crate::compile::{Compiled, Job};
use crate::ranks::{self, follow};
use crate::report::{output, table};
use crate::summary::number;
use cwise::internal::{self, Kernel};
use cwise::{Engine, Session, Tensor};
use cwise_ir::Result;
use serde_json::json;
use std::time::{Duration, Instant};

const MOST_PROFILES: usize = 2000;
/// Runs that are shorter than this are timed in batches, so that neither the clock nor the list of times weighs.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(20);

#[derive(clap::Args)]
pub struct Bench {
    /// How long to keep running the model
    #[arg(long, value_name = "S", default_value = "1", value_parser = duration)]
    seconds: Duration,
    /// List each kernel's layers, time and share of the machine's peak
    #[arg(long, conflicts_with = "mpi")]
    by_op: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub job: Job,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected seconds, as in 0.5")
}

struct Times {
    median_ms: f64,
    min_ms: f64,
    runs: usize,
    /// The mean for a run, with the waiting for other ranks.
    collectives_ms: Option<f64>,
}

/// One kernel's part of a run.
struct Part {
    kernel: Kernel,
    ms: f64,
    share: f64,
    gflops: f64,
}

impl Bench {
    fn time(&self, session: &mut Session, inputs: &[Tensor]) -> Result<Times> {
        let mut outputs = session.run(inputs)?;
        let (start, mut samples, mut batch, mut runs) = (Instant::now(), vec![], 1, 0);
        let warming = internal::time_exchanging(session).unwrap_or_default();
        while follow(samples.is_empty() || start.elapsed() < self.seconds)? {
            let began = Instant::now();
            (0..batch).try_for_each(|_| session.run_into(inputs, &mut outputs))?;
            let taken = began.elapsed();
            samples.push(taken.as_secs_f64() * 1e3 / batch as f64);
            runs += batch;
            batch *= if follow(taken < SHORTEST_SAMPLE)? { 2 } else { 1 };
        }
        samples.sort_by(f64::total_cmp);
        let collectives_ms =
            internal::time_exchanging(session).map(|time| (time - warming).as_secs_f64() * 1e3 / runs as f64);
        Ok(Times { median_ms: samples[samples.len() / 2], min_ms: samples[0], runs, collectives_ms })
    }

    /// Shares out the time of a run by the median ticks that a second, instrumented program counts for each kernel.
    fn parts(&self, compiled: &Compiled, run_ms: f64) -> Result<Vec<Part>> {
        let mut options = compiled.options.clone();
        options.profile = true;
        let program = compiled.model.compile(&options)?;
        let mut session = program.session()?;
        let mut outputs = session.run(&compiled.inputs)?;
        let (start, mut totals) = (Instant::now(), vec![internal::ticks(&session)]);
        while totals.len() < 2 || (start.elapsed() < self.seconds && totals.len() <= MOST_PROFILES) {
            session.run_into(&compiled.inputs, &mut outputs)?;
            totals.push(internal::ticks(&session));
        }
        let median = |kernel: usize| {
            let mut runs: Vec<u64> =
                totals.windows(2).map(|pair| pair[1][kernel] - pair[0][kernel]).collect();
            *runs.select_nth_unstable((totals.len() - 1) / 2).1
        };
        let ticks: Vec<u64> = (0..totals[0].len()).map(median).collect();
        let total = ticks.iter().sum::<u64>().max(1) as f64;
        let part = |(kernel, &ticks): (&Kernel, &u64)| {
            let share = ticks as f64 / total;
            let gflops = if ticks == 0 { 0.0 } else { 2e-6 * kernel.multiply_adds as f64 / (share * run_ms) };
            Part { kernel: kernel.clone(), ms: share * run_ms, share, gflops }
        };
        let mut parts: Vec<Part> = internal::kernels(&program).iter().zip(&ticks).map(part).collect();
        parts.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        Ok(parts)
    }

    pub fn execute(&self) -> Result<()> {
        if self.by_op && self.job.flags.options().engine != Engine::Native {
            crate::misuse("bench", "--by-op needs the native engine");
        }
        if self.by_op && self.job.flags.choice.device.is_some_and(|device| device != cwise::Device::Cpu) {
            crate::misuse("bench", "--by-op needs --device cpu");
        }
        let compiled = self.job.compile()?;
        let Times { median_ms, min_ms, runs, collectives_ms } =
            self.time(&mut compiled.program.session()?, &compiled.inputs)?;
        ranks::leave();
        let (compile_ms, arena_bytes) = (compiled.time.as_secs_f64() * 1e3, compiled.program.arena_bytes());
        let threads = internal::threads(&compiled.program);
        let mut object = json!({
            "compile_ms": compile_ms, "median_ms": median_ms, "min_ms": min_ms,
            "runs": runs, "threads": threads, "arena_bytes": arena_bytes,
        });
        let mut text = format!(
            "compile  {} ms\nmedian   {} ms\nmin      {} ms\nruns     {runs}\nthreads  {threads}\narena    {arena_bytes} bytes\n",
            number(compile_ms),
            number(median_ms),
            number(min_ms)
        );
        if let Some(ms) = collectives_ms {
            let ranks = compiled.options.mpi.map_or(1, |mpi| mpi.size);
            (object["ranks"], object["collectives_ms"]) = (ranks.into(), ms.into());
            text += &format!("ranks    {ranks}\nin collectives  {} ms\n", number(ms));
        }
        if self.by_op {
            let parts = self.parts(&compiled, median_ms)?;
            let peak = 2e-9 * internal::peak_multiply_adds(&compiled.options)? * threads as f64;
            object["peak_gflops"] = peak.into();
            object["ops"] = parts.iter().map(|part| part.json(peak)).collect();
            let heading = ["ms", "time", "GFLOP/s", "of peak", "kernel", "layers"].map(String::from).to_vec();
            let rows: Vec<_> = [heading].into_iter().chain(parts.iter().map(|part| part.row(peak))).collect();
            text += &format!("peak     {peak:.1} GFLOP/s\n\n{}", table(&rows, &[0, 1, 2, 3]));
        }
        output(&if self.json { format!("{object}\n") } else { text })
    }
}

impl Part {
    fn json(&self, peak: f64) -> serde_json::Value {
        let Kernel { kind, layers, multiply_adds, bytes, .. } = &self.kernel;
        json!({
            "kernel": kind, "layers": layers, "multiply_adds": multiply_adds, "bytes": bytes,
            "ms": self.ms, "share_of_time": self.share, "share_of_peak": self.gflops / peak,
        })
    }

    fn row(&self, peak: f64) -> Vec<String> {
        let if_arithmetic = |text: String| if self.kernel.multiply_adds > 0 { text } else { "-".into() };
        let layers = match &self.kernel.layers[..] {
            [first, rest @ ..] if !rest.is_empty() => format!("{first} (and {} more)", rest.len()),
            layers => layers.concat(),
        };
        vec![
            format!("{:.4}", self.ms),
            format!("{:.1}%", 100.0 * self.share),
            if_arithmetic(format!("{:.1}", self.gflops)),
            if_arithmetic(format!("{:.0}%", 100.0 * self.gflops / peak)),
            self.kernel.kind.clone(),
            layers,
        ]
    }
}
