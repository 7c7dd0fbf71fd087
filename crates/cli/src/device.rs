//! The flags that choose a device, and what is said of the choice.

use crate::inputs;
use crate::port::Port;
use crate::report::{io_error, note, printable, read_text, table};
use crate::summary::number;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use cwise_driver::{Device, Model, Options};
use cwise_engine::{Decision, Program};
use cwise_gpu::{Description, Part};
use cwise_ir::display::plural;
use cwise_ir::{OPEN, Result};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

fn devices() -> impl TypedValueParser<Value = Device> {
    PossibleValuesParser::new(["cpu", "gpu", "auto"]).map(|name| match &*name {
        "gpu" => Device::Gpu,
        "auto" => Device::Auto,
        _ => Device::Cpu,
    })
}

fn description(path: &Path) -> Result<Description> {
    Description::parse(&read_text(path)?)
        .map_err(|error| io_error("use the description", path, error.message.clone()))
}

#[derive(clap::Args)]
pub struct Choice {
    /// Where to run: on the CPU, on the GPU as far as it can, or wherever each op costs least [default: cpu]
    #[arg(long, value_parser = devices(), num_args = 0..=1, default_missing_value = "auto")]
    pub device: Option<Device>,
    /// Place ops as if the GPU were the one that this file describes
    #[arg(long, value_name = "FILE.json", requires = "device")]
    pub device_file: Option<PathBuf>,
}

impl Choice {
    pub fn apply(&self, options: &mut Options) -> Result<()> {
        options.device = self.device.unwrap_or_default();
        options.gpu = self.device_file.as_deref().map(description).transpose()?;
        Ok(())
    }
}

/// Never more than is true.
fn percent(share: f64) -> String {
    format!("{:.1}%", (1000.0 * share).floor() / 10.0)
}

pub fn note_left_behind(program: &Program, options: &Options) {
    let placed = program.placed().filter(|_| options.device == Device::Gpu);
    let Some(placed) = placed.filter(|placed| !placed.left_behind.is_empty()) else { return };
    note(format!("{} of the work is on the GPU", percent(placed.share_on_gpu)));
    for (reason, &count) in &placed.left_behind {
        note(format!("{} stayed on the CPU: {reason}", plural(count, "op")));
    }
}

/// The flags of `cwise info` that concern placement.
#[derive(clap::Args)]
#[command(next_help_heading = "Placement (--device shows where each op would run, and why)")]
pub struct Explain {
    #[command(flatten)]
    pub choice: Choice,
    /// How many threads the CPU has [default: as many as the process has cores]
    #[arg(long, value_name = "N", value_parser = crate::parse::threads(), requires = "compiles")]
    threads: Option<usize>,
    /// Fix an input's open dimensions, as in image=1x224x224x3
    #[arg(long, value_name = "[NAME=]SHAPE", value_parser = inputs::shape, requires = "compiles")]
    shape: Vec<(Option<String>, Vec<i64>)>,
}

impl Explain {
    pub fn is_asked(&self) -> bool {
        self.choice.device.is_some()
    }

    /// The options for the CPU alone.
    pub fn options(&self, model: &Model, entry: Option<&str>) -> Result<Options> {
        let mut options = Options::default();
        let ports = Port::all("input", &model.inputs(entry)?);
        options.entry = entry.map(String::from);
        options.threads = self.threads;
        let named = self.shape.iter().map(|(name, dims)| (name.as_deref(), dims)).collect();
        for (port, dims) in ports.iter().zip(inputs::assign(&ports, "input", named)?) {
            let dims = dims.unwrap_or(&port.dims);
            if dims.contains(&OPEN) {
                note(format!(
                    "the open dimensions of {} are taken as 1 (set them with --shape)",
                    port.title()
                ));
            }
            options.input_shapes.push(Some(dims.iter().map(|&size| size.try_into().unwrap_or(1)).collect()));
        }
        Ok(options)
    }

    /// As text and as JSON.
    pub fn report(&self, model: &Model, mut options: Options) -> Result<(String, Value)> {
        self.choice.apply(&mut options)?;
        Ok(match cwise_engine::explain(model, &options)? {
            Ok(decision) => (text(&decision), object(&decision)),
            Err(reason) => (
                format!("placement: all on the CPU, because {}\n", printable(&reason)),
                json!({"gpu": null, "reason": reason, "share_on_gpu": 0.0, "alternatives": [], "parts": []}),
            ),
        })
    }
}

fn device_name(part: &Part) -> &'static str {
    if part.is_on_gpu() { "gpu" } else { "cpu" }
}

/// The user's name for each of a part's ops, with the reason why it is there.
fn layers(part: &Part) -> Vec<(String, &str)> {
    let mut layers =
        Vec::from_iter(part.ops.iter().map(|(op, why)| (cwise_driver::layer_name(&part.graph, *op), &**why)));
    layers.dedup();
    layers
}

fn object(Decision { gpu, placement, alternatives }: &Decision) -> Value {
    let bytes = |slots: &[usize]| Vec::from_iter(slots.iter().map(|&slot| placement.slots[slot].bytes));
    let part = |part: &Part| {
        let ms = |which: usize| placement.estimates(part).map(|times| times[which] / 1e3);
        let op = |(op, reason): &(_, String)| json!({"op": &**part.graph.name(*op), "layer": cwise_driver::layer_name(&part.graph, *op), "reason": reason});
        json!({
            "device": device_name(part), "ms": ms(0), "ms_on_cpu": ms(1), "multiply_adds": part.multiply_adds() as u64,
            "kernels": part.kernels(), "uploads": bytes(&part.uploads), "downloads": bytes(&part.downloads),
            "ops": Vec::from_iter(part.ops.iter().map(op)),
        })
    };
    let alternatives = alternatives.iter().map(|alternative| {
        let ms = alternative.microseconds.map(|time| time / 1e3);
        json!({"name": alternative.name, "ms": ms, "chosen": alternative.is_chosen})
    });
    json!({
        "gpu": gpu.to_json(), "share_on_gpu": cwise_engine::share_on_gpu(&placement.parts),
        "alternatives": Vec::from_iter(alternatives), "parts": Vec::from_iter(placement.parts.iter().map(part)),
    })
}

fn text(Decision { gpu, placement, alternatives }: &Decision) -> String {
    let ms = |microseconds: Option<f64>| {
        microseconds.map_or(String::new(), |time| format!("{} ms", number(time / 1e3)))
    };
    let rates = gpu.rates.zip(gpu.cpu).map(|(gpu, cpu)| {
        let [gflops, memory, transfer, kernel, submit] =
            [gpu.gflops, gpu.memory_gb_per_s, gpu.transfer_gb_per_s, gpu.kernel_us, gpu.submit_us].map(number);
        format!(
            "  {gflops} GFLOP/s, memory {memory} GB/s, transfers {transfer} GB/s, {kernel} us a kernel, {submit} us a \
             submission\ncpu, each thread:\n  {} GFLOP/s, memory {} GB/s\n",
            number(cpu.gflops),
            number(cpu.memory_gb_per_s)
        )
    });
    let alternatives = alternatives.iter().map(|alternative| {
        vec![
            ms(alternative.microseconds),
            alternative.name.clone(),
            if alternative.is_chosen { "chosen" } else { "" }.into(),
        ]
    });
    let mut text = format!(
        "gpu: {}\n{}alternatives, with estimated times:\n{}placement: {} of the work on the GPU\n",
        printable(&gpu.name),
        rates.unwrap_or_default(),
        table(&Vec::from_iter(alternatives), &[0]),
        percent(cwise_engine::share_on_gpu(&placement.parts))
    );
    for (number, part) in (1..).zip(&placement.parts) {
        let times = placement.estimates(part);
        let size = plural(part.ops.len(), "op");
        text += &format!(
            "part {number}, on the {}: {size}, {}",
            device_name(part),
            ms(times.map(|times| times[0]))
        );
        if let Some(kernels) = part.kernels() {
            let [up, down] = [&part.uploads, &part.downloads]
                .map(|slots| slots.iter().map(|&slot| placement.slots[slot].bytes).sum::<usize>());
            let on_cpu = ms(times.map(|times| times[1]));
            let kernels = plural(kernels, "kernel");
            text += &format!(" (on the CPU {on_cpu}), {kernels}, {up} bytes in and {down} out");
        }
        let rows = layers(part).into_iter().map(|(layer, reason)| vec![layer, reason.into()]);
        text += &format!("\n{}", table(&Vec::from_iter(rows), &[]));
    }
    text
}
