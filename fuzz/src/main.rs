//! libFuzzer's entry. `fuzz/run` names the target in `TARGET`. An error is an answer; a panic, a hang or a runaway
//! allocation is a fault.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/cli/src/npy.rs"]
mod npy;

use cwise::{Options, Rules, Tensor};
use cwise_driver::Model;
use cwise_ir::{Bytes, Result, ensure};
use std::sync::LazyLock;

type Target = fn(&[u8]) -> Result<()>;

/// A file's first bytes choose its reader, so the first five differ only in the files that they start from.
const TARGETS: &[(&str, Target)] = &[
    ("text", model),
    ("bytecode", model),
    ("tflite", model),
    ("graph-def", model),
    ("onnx", model),
    ("checkpoint", checkpoint),
    ("npy", array),
    ("rules", rules),
    ("run", run),
];
const MAX_MEMORY: usize = 16 << 20;

fn options() -> Options {
    let mut options = Options::default();
    (options.threads, options.max_memory, options.interruptible) = (Some(1), Some(MAX_MEMORY), true);
    options
}

fn print_and_lower(model: &Model) -> Result<()> {
    cwise_ir::text::print(&model.graph, cwise_driver::all_ops());
    Ok(model.lowered(&options()).map(drop)?)
}

fn model(data: &[u8]) -> Result<()> {
    print_and_lower(&cwise_driver::load_bytes(data.to_vec())?)
}

/// The data is the index of a SavedModel's variables.
fn checkpoint(data: &[u8]) -> Result<()> {
    let graph = include_bytes!("../../crates/cwise/tests/tensorflow/counter/saved_model.pb");
    let values =
        include_bytes!("../../crates/cwise/tests/tensorflow/counter/variables/variables.data-00000-of-00001");
    let file = |name: &str| {
        ensure!(!name.contains(".data-") || name.ends_with("-00000-of-00001"), "there is no such shard");
        Ok(Bytes::new(match name {
            "saved_model.pb" => graph.to_vec(),
            _ if name.ends_with(".index") => data.to_vec(),
            _ => values.to_vec(),
        }))
    };
    let graph = cwise_tensorflow::read_saved_model(&file, cwise_driver::all_ops(), &|_| Ok(vec![]))?;
    cwise_ir::verify(&graph, cwise_driver::all_ops())
}

fn array(data: &[u8]) -> Result<()> {
    let is_small = |_, dims: &[i64]| {
        ensure!(
            dims.iter().fold(16i64, |bytes, &size| bytes.saturating_mul(size)) < MAX_MEMORY as i64,
            "large"
        );
        Ok(())
    };
    npy::read(data, is_small).map(|array| drop(array.bytes()))
}

fn rules(data: &[u8]) -> Result<()> {
    static MODEL: LazyLock<Model> =
        LazyLock::new(|| cwise_driver::load_bytes(include_bytes!("../../examples/digits.tflite")).unwrap());
    let mut options = options();
    options.rules.push(Rules::parse(&String::from_utf8_lossy(data))?);
    Ok(MODEL.lowered(&options).map(drop)?)
}

/// The inputs hold the model's own bytes, and so wild indices.
fn run(data: &[u8]) -> Result<()> {
    let program = cwise::load_bytes(data.to_vec())?.compile(&options())?;
    let input = |info: &cwise::TensorInfo| {
        let mut tensor = Tensor::zeros(info.dtype, &info.fixed_shape().unwrap())?;
        let mask = if info.dtype == cwise::DType::Bool { 1 } else { 0xff };
        tensor
            .bytes_mut()
            .iter_mut()
            .zip(data.iter().rev().cycle())
            .for_each(|(byte, data)| *byte = data & mask);
        Ok(tensor)
    };
    let bytes = |info: &cwise::TensorInfo| {
        info.shape.iter().flatten().fold(16usize, |bytes, &size| bytes.saturating_mul(size))
    };
    ensure!(program.inputs().iter().all(|info| bytes(info) < 16 * MAX_MEMORY), "large");
    let inputs = program.inputs().iter().map(input).collect::<Result<Vec<_>>>()?;
    Ok(program.session()?.run(&inputs).map(drop)?)
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    // A valid model may loop for ever.
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(std::time::Duration::from_millis(200));
            cwise_engine::interrupt();
        }
    });
    let name = std::env::var("TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.0 == name).expect("a target's name in TARGET").1
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| drop(TARGET(data)));

/// What `npy` takes from the rest of the command line.
mod array {
    pub fn reserve(_: cwise_ir::Elem, _: &[i64]) -> cwise_ir::Result<Vec<u8>> {
        Ok(vec![])
    }
}
