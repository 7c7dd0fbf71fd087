//! `cwise bench`.

use crate::job::Job;
use crate::profile::{KernelTime, Profile, Timed, Times};
use crate::ranks;
use crate::report::{output, table};
use crate::summary::number;
use cwise_driver::{Engine, Kernel};
use cwise_ir::Result;
use serde_json::json;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Bench {
    /// How long to keep running the model
    #[arg(long, value_name = "S", default_value = "1", value_parser = duration)]
    seconds: Duration,
    /// List each kernel's layers, time and share of the peak that binds it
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

impl Bench {
    pub fn execute(&self) -> Result<()> {
        if self.by_op && self.job.flags.options().engine != Engine::Native {
            crate::misuse("bench", "--by-op needs the native engine");
        }
        if self.by_op
            && self.job.flags.choice.device.is_some_and(|device| device != cwise_driver::Device::Cpu)
        {
            crate::misuse("bench", "--by-op needs --device cpu");
        }
        let compiled = self.job.compile()?;
        let timed = Timed { inputs: &compiled.inputs, seconds: self.seconds };
        let Times { median_ms, min_ms, runs, collectives_ms } =
            timed.runs(&mut compiled.program.session()?)?;
        ranks::leave();
        let compile_ms = compiled.time.as_secs_f64() * 1e3;
        let arena_bytes = compiled.program.arena_bytes();
        let threads = compiled.program.threads();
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
            object["ranks"] = ranks.into();
            object["collectives_ms"] = ms.into();
            text += &format!("ranks    {ranks}\nin collectives  {} ms\n", number(ms));
        }
        if self.by_op {
            let Profile { kernels, peak_gflops: peak, .. } =
                timed.kernels(&compiled.model, &compiled.options, median_ms)?;
            object["peak_gflops"] = peak.into();
            object["ops"] = kernels.iter().map(kernel_json).collect();
            let heading = ["ms", "time", "GFLOP/s", "of peak", "bound by", "kernel", "layers"]
                .map(String::from)
                .to_vec();
            let rows: Vec<_> = [heading].into_iter().chain(kernels.iter().map(kernel_row)).collect();
            text += &format!("peak     {peak:.1} GFLOP/s\n\n{}", table(&rows, &[0, 1, 2, 3]));
        }
        output(&if self.json { format!("{object}\n") } else { text })
    }
}

fn kernel_json(time: &KernelTime) -> serde_json::Value {
    let Kernel { kind, layers, multiply_adds, bytes, .. } = &time.kernel;
    let (bound, share_of_bound) = time.bound();
    json!({
        "kernel": kind, "layers": layers, "multiply_adds": multiply_adds, "bytes": bytes,
        "ms": time.ms, "share_of_time": time.share, "share_of_peak": time.share_of_peak(),
        "bound_by": bound, "share_of_bound": share_of_bound,
    })
}

fn kernel_row(time: &KernelTime) -> Vec<String> {
    let if_arithmetic = |text: String| if time.kernel.multiply_adds > 0 { text } else { "-".into() };
    let layers = match &time.kernel.layers[..] {
        [first, rest @ ..] if !rest.is_empty() => format!("{first} (and {} more)", rest.len()),
        layers => layers.concat(),
    };
    let (bound, share_of_bound) = time.bound();
    vec![
        format!("{:.4}", time.ms),
        format!("{:.1}%", 100.0 * time.share),
        if_arithmetic(format!("{:.1}", time.gflops)),
        format!("{:.0}%", 100.0 * share_of_bound),
        bound.into(),
        time.kernel.kind.clone(),
        layers,
    ]
}
