//! Quantizing a float model.

use crate::convert::{check_runtime, file, infer_shapes, parts};
use crate::{ConvertOptions, Converted};
use cwise_convert::edit;
use cwise_driver::{Model, Options, Result};
use cwise_engine::Tensor;
use cwise_ir::{Graph, OPEN};
use cwise_quantize::{Mode, Runner, Settings, Sink};
use cwise_tflite::Part;
use std::time::{Duration, Instant};

/// What is quantized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantizeMode {
    /// Weights and activations, at scales that the samples decide.
    #[default]
    Int8,
    /// Weights. Each call quantizes its activations by their own range.
    Dynamic,
    /// Like `Dynamic`, with 4-bit weights in fully connected layers.
    Int4,
    /// Weights, which are computed with in f32.
    F16,
    /// Like `Int8`, with activations of 16 bits.
    Int16x8,
}

/// How to quantize. Start from [`QuantizeOptions::default`] and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    pub convert: ConvertOptions,
    pub mode: QuantizeMode,
    /// Keep as few layers in float as bring [`Quantized::error`] down to this.
    pub max_error: Option<f64>,
    /// Layers to keep in float, each by its name or a part of it.
    pub keep_float: Vec<String>,
    /// Leave the ranges of channels as uneven as they are.
    pub skip_equalization: bool,
    /// Make the file take and give integers, and not floats.
    pub integer_io: bool,
}

/// A quantized model, and what quantizing it has cost.
#[non_exhaustive]
pub struct Quantized {
    pub file: Converted,
    /// The RMS of the differences from the float model's outputs over the RMS of the latter, on the samples, for the
    /// part of an output where that is largest. Values around an offset count by their spread. It is NaN if there were no
    /// samples, which only `Int8`, `Int16x8` and `max_error` need.
    pub error: f64,
    pub bytes: usize,
    pub float_bytes: usize,
    /// Of one run, compiled by cwise for one thread of this machine.
    pub time: Duration,
    pub float_time: Duration,
    /// The one that causes most error first.
    pub layers: Vec<LayerError>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerError {
    pub name: String,
    pub op: String,
    /// As [`Quantized::error`], with nothing quantized but this layer's weights and result.
    pub error: f64,
    /// Whether it runs in float in the file.
    pub is_float: bool,
}

struct Samples<'a> {
    model: &'a Model,
    samples: &'a [Vec<Tensor>],
    progress: &'a dyn Fn(&str, usize, usize),
}

impl Runner for Samples<'_> {
    fn samples(&self) -> usize {
        self.samples.len()
    }

    fn run(&self, graph: &Graph, count: usize, each: Sink) -> cwise_ir::Result<Duration> {
        let table = cwise_driver::tflite::table_for(graph, self.model.table);
        let model = Model { table, ..self.model.with_graph(with_closed_callees(graph)) };
        let mut options = Options::default();
        options.threads = Some(1);
        let mut session = None;
        let mut least = Duration::MAX;
        for (at, inputs) in self.samples[..count].iter().enumerate() {
            let shapes: Vec<_> = inputs.iter().map(|input| Some(input.shape().to_vec())).collect();
            if shapes != options.input_shapes {
                (options.input_shapes, session) = (shapes, None);
            }
            let session = match &mut session {
                Some(session) => session,
                none => none.insert(cwise_engine::compile(&model, &options)?.session()?),
            };
            let start = Instant::now();
            let outputs = session.run(inputs)?;
            least = least.min(start.elapsed());
            let numbers = |output: &Tensor| edit::as_floats(&output.to_dense().as_pairs());
            each(at, &outputs.iter().map(numbers).collect::<Vec<_>>());
        }
        Ok(least)
    }

    fn progress(&self, stage: &str, done: usize, total: usize) {
        (self.progress)(stage, done, total)
    }
}

/// The decompositions of composites are compiled for a batch of 1.
fn with_closed_callees(graph: &Graph) -> Graph {
    let mut closed = graph.clone();
    for function in graph.ops(graph.top()).skip(1) {
        let body = graph.body(function);
        for &value in graph.arguments(body) {
            let (ty, close) = (graph.ty(value), |&size: &i64| if size == OPEN { 1 } else { size });
            closed.set_type(value, ty.with_dims(ty.dims().map(|dims| dims.iter().map(close).collect())));
        }
        closed.restate(function);
    }
    closed
}

/// Names the first NaN or infinity. It is no error, since an attention mask may hold -inf.
fn not_finite(samples: &[Vec<Tensor>]) -> Option<String> {
    let in_input = |(index, input): (usize, &Tensor)| {
        let values = Some(input.to_dense().as_pairs()).filter(|values| values.elem().is_float())?;
        let found = values.bits().into_iter().map(|bits| values.elem().decode(bits)).find(|x| !x.is_finite());
        Some((index, found?))
    };
    let in_sample =
        |(at, inputs): (usize, &Vec<Tensor>)| Some((at, inputs.iter().enumerate().find_map(in_input)?));
    let mut found = samples.iter().enumerate().filter_map(in_sample);
    let (at, (index, value)) = found.next()?;
    Some(format!(
        "the data has NaN or infinity in {} of {}, which can spoil scales and errors: the first is {value}, in input {index} of sample {at}",
        1 + found.count(),
        cwise_ir::display::plural(samples.len(), "sample")
    ))
}

/// Quantizes one entry, and measures the result. Each sample has all the inputs of one call.
/// `progress` is told the name of a stage, and how many of its steps are done out of how many.
pub fn quantize(
    model: &Model,
    samples: &[Vec<Tensor>],
    options: &QuantizeOptions,
    progress: &dyn Fn(&str, usize, usize),
) -> Result<Quantized> {
    model.origin.reading(|| quantize_entry(model, samples, options, progress))
}

fn quantize_entry(
    model: &Model,
    samples: &[Vec<Tensor>],
    options: &QuantizeOptions,
    progress: &dyn Fn(&str, usize, usize),
) -> Result<Quantized> {
    let flaw = not_finite(samples);
    let (mut convert, mut notes) = (options.convert.clone(), Vec::from_iter(flaw.clone()));
    let function = cwise_optimize::entry(&model.graph, convert.entry.as_deref())?;
    convert.entry = model.graph.attrs(function).str("sym_name").map(String::from);
    let mut parts = parts(model, &convert, &mut notes)?;
    let float_bytes = file(model, &parts, &convert, vec![])?.size();
    let mode = match options.mode {
        QuantizeMode::Int8 => Mode::Int8,
        QuantizeMode::Dynamic => Mode::Dynamic,
        QuantizeMode::Int4 => Mode::Int4,
        QuantizeMode::F16 => Mode::F16,
        QuantizeMode::Int16x8 => Mode::Int16x8,
    };
    let settings = Settings {
        mode,
        runtime: convert.runtime,
        equalizes: !options.skip_equalization,
        max_error: options.max_error,
        keep_float: &options.keep_float,
        has_integer_ports: options.integer_io,
    };
    let runner = Samples { model, samples, progress };
    let outcome = cwise_quantize::quantize(parts.remove(0).graph, model.table, &settings, &runner)
        .map_err(|error| error.changed(|it| it.help = it.help.take().or(flaw)))?;
    notes.extend(outcome.notes);
    let (mut graph, [float_time, time]) = (outcome.graph, outcome.times);
    cwise_convert::finish(&mut graph, model.table)?;
    let parts = [Part { suggested: infer_shapes(model, &mut graph), graph }];
    check_runtime(&parts, &convert)?;
    let file = file(model, &parts, &convert, notes)?;
    let layer = |it: cwise_quantize::Ranked| LayerError {
        name: it.name,
        op: it.op,
        error: it.error,
        is_float: it.is_float,
    };
    let layers = outcome.layers.into_iter().map(layer).collect();
    Ok(Quantized { bytes: file.size(), file, error: outcome.error, float_bytes, time, float_time, layers })
}
