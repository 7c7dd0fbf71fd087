//! The rates of this machine's CPU and GPU: measuring them, and keeping them between runs.

use cwise_driver::files::Draft;
use cwise_driver::{Options, Result, timed};
use cwise_gpu::{CpuRates, Description, Gpu};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// After this long a calibration is made again, in case the machine has changed.
const CALIBRATION_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

fn calibration_file() -> Option<PathBuf> {
    let named = |name: &str| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = named("XDG_CACHE_HOME")
        .or(named("LOCALAPPDATA"))
        .or(std::env::home_dir().map(|home| home.join(".cache")));
    Some(cache?.join("cwise/gpu.json"))
}

pub fn stored_calibration() -> Option<Description> {
    let path = calibration_file()?;
    let is_fresh = path.metadata().ok()?.modified().ok()?.elapsed().ok()? < CALIBRATION_LIFE;
    Description::parse(&std::fs::read_to_string(path).ok()?)
        .ok()
        .filter(|stored| is_fresh && stored.cpu.is_some())
}

fn cpu_rates() -> Result<CpuRates> {
    const BYTES: usize = 2 << 20;
    /// The share of its peak that the CPU reaches in a model's products.
    const EFFICIENCY: f64 = 0.8;
    let from = vec![1u8; BYTES];
    let mut to = vec![0; BYTES];
    let copy = |_| {
        let start = Instant::now();
        std::hint::black_box(&mut to).copy_from_slice(std::hint::black_box(&from));
        start.elapsed().as_secs_f64()
    };
    Ok(CpuRates {
        memory_gb_per_s: 2e-9 * BYTES as f64 / (0..16).map(copy).fold(f64::INFINITY, f64::min),
        gflops: 2e-9 * EFFICIENCY * crate::Peaks::new(&Options::default())?.f32_multiply_adds()?,
    })
}

pub fn unmeasured(gpu: &Gpu) -> Description {
    Description { name: gpu.name().into(), limits: gpu.limits(), ..Description::default() }
}

/// This machine's GPU, measured now unless its calibration is stored.
fn calibrated() -> Result<Description> {
    let gpu = Gpu::open()?;
    if let Some(stored) = stored_calibration().filter(|stored| stored.name == gpu.name()) {
        return Ok(Description { limits: stored.limits.meet(gpu.limits()), ..stored });
    }
    let cpu = Some(cpu_rates()?);
    let rates = Some(timed("calibrate", || cwise_gpu::calibrate(gpu))?);
    let measured = Description { cpu, rates, ..unmeasured(gpu) };
    let store =
        |path: PathBuf| Draft::new(&path, |file| writeln!(file, "{:#}", measured.to_json()))?.publish();
    if let Some(Err(problem)) = calibration_file().map(store) {
        tracing::info!("cannot store the calibration: {problem}");
    }
    Ok(measured)
}

/// The GPU that a file describes, or else this machine's.
pub fn described(options: &Options) -> Result<Description> {
    let Some(given) = options.gpu.clone() else { return calibrated() };
    Ok(Description { cpu: Some(given.cpu.map_or_else(cpu_rates, Ok)?), ..given })
}
