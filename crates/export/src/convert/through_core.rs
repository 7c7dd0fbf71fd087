//! Converting a model that is not in `tfl` ops yet, and settling which of its sizes stay open.

use super::ConvertOptions;
use cwise_convert::{Job, edit, open_sizes};
use cwise_driver::function::arguments;
use cwise_driver::ports::{fix_shapes, inputs, outputs};
use cwise_driver::{Error, Model, Result, Staging, TensorInfo, shape, shape_devices, timed};
use cwise_ir::{Attr, Attrs, Graph, Location, Name, Value};
use cwise_optimize::sizes::{Fate, OpenSize, guarded, lower_with_open_sizes};
use cwise_optimize::{entries, entry};
use cwise_tflite::Part;
use cwise_tflite::kernels::Runtime;
use std::collections::BTreeSet;

/// An entry that is yet to be lowered, with its calls inlined if they are TensorFlow's.
struct Signature<'n> {
    name: Option<&'n str>,
    /// The keys under which the file offers it.
    keys: Vec<Attr>,
    graph: Graph,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

impl Signature<'_> {
    fn is_same_as(&self, other: &Signature) -> bool {
        let names = |it: &Signature| {
            Vec::from_iter(it.inputs.iter().chain(&it.outputs).map(|port| port.name.clone()))
        };
        names(self) == names(other) && edit::have_same_ops(&self.graph, &other.graph)
    }
}

pub(super) fn parts_through_core(
    model: &Model,
    options: &ConvertOptions,
    job: &Job,
    notes: &mut Vec<String>,
) -> Result<Vec<Part>> {
    let mut names: Vec<Option<&str>> = entries(&model.graph).into_iter().map(Some).collect();
    names.sort_by_key(|name| !matches!(name, Some("main" | "serving_default")));
    if options.entry.is_some() || names.len() < 2 || options.input_shapes.iter().any(Option::is_some) {
        names = vec![options.entry.as_deref()];
    }
    let mut signatures: Vec<Signature> = vec![];
    for name in names {
        let signature = select(model, name, options, notes)?;
        // Keras exports one function under two keys, and TFLite Micro fails on a file that holds it twice.
        match signatures.iter_mut().find(|earlier| earlier.is_same_as(&signature)) {
            Some(earlier) => earlier.keys.extend(signature.keys),
            None => signatures.push(signature),
        }
    }
    signatures.into_iter().map(|signature| through_core(model, signature, options, job, notes)).collect()
}

/// Fixes each open batch at 1. Any other open size is an error, unless the file suggests one.
pub(super) fn fix_batch(model: &Model, graph: &mut Graph, notes: &mut Vec<String>) -> Result<()> {
    let function = entry(graph, None)?;
    let mut shapes = vec![];
    for input in inputs(graph, function)? {
        let is_open = input.fixed_shape().is_none();
        let sizes = input.shape.iter().enumerate();
        let shape: Option<Vec<usize>> = sizes.map(|(d, size)| size.or((d == 0).then_some(1))).collect();
        if !input.has_rank || shape.is_none() && model.tflite_file.is_none() {
            return Err(needs_shape(&input, ""));
        }
        if is_open {
            add_note(notes, fixed_note(&input, ""));
        }
        shapes.push(shape.filter(|_| is_open));
    }
    fix_shapes(graph, function, &shapes)
}

/// Says so if the cause is a shape that only running can tell.
pub(super) fn explained(model: &Model, error: Error, name: Option<&str>, options: &ConvertOptions) -> Error {
    let options = options.for_entry(name);
    let staged = model.selected(&options).ok().and_then(|mut graph| {
        fix_batch(model, &mut graph, &mut vec![]).ok()?;
        shape(&mut graph.clone(), model.table).err()?;
        Staging::new(graph, model.table).ok()?
    });
    if staged.is_none() {
        return error;
    }
    let help = "such a shape is kept only from one .tflite file to another; `cwise run` can run this model";
    error.0.about("a shape depends on the values of the inputs").help(help).into()
}

fn lowered_to_tfl(model: &Model, mut graph: Graph, options: &ConvertOptions, job: &Job) -> Result<Graph> {
    let shape = |graph: &mut Graph| -> Result<()> {
        shape_devices(graph, model.table)?;
        Ok(guarded(graph, &[], |graph| cwise_optimize::unshard(graph, model.table))?)
    };
    job.dropped_checks.take();
    if options.attention_composite {
        cwise_convert::mark_attention(&mut graph);
    }
    cwise_convert::annotations::keep_from_lowering(&mut graph);
    shape(&mut graph)?;
    cwise_convert::merge_counters(&mut graph);
    cwise_optimize::simplify_loops(&mut graph, model.table)?;
    if cwise_driver::apply_rules(&options.rules, &mut graph, model.table)? {
        shape(&mut graph)?;
    }
    Ok(timed("to-tfl", || cwise_convert::core_to_tfl(graph, model.table, job))?)
}

fn select<'n>(
    model: &Model,
    name: Option<&'n str>,
    options: &ConvertOptions,
    notes: &mut Vec<String>,
) -> Result<Signature<'n>> {
    let mut graph = model.selected(&options.for_entry(name))?;
    if options.runtime == Runtime::Micro {
        fix_batch(model, &mut graph, notes)?;
    }
    let function = entry(&graph, None)?;
    let inputs = inputs(&graph, function)?;
    let outputs = outputs(&graph, function)?;
    if let Some(input) = inputs.iter().find(|input| !input.has_rank) {
        return Err(needs_shape(input, ""));
    }
    let keys = entries(&graph);
    let key = name.filter(|name| keys.contains(name)).or(keys.first().copied()).filter(|&key| key != "main");
    let keys = vec![Attr::Str(key.unwrap_or("serving_default").into())];
    // This also brings in the modules that TensorFlow's ops hold, whose sizes must not be taken for stand-ins.
    cwise_driver::prepare(&mut graph, model.table)?;
    Ok(Signature { name, keys, graph, inputs, outputs })
}

fn through_core(
    model: &Model,
    Signature { name, keys, graph: selected, inputs, outputs }: Signature,
    options: &ConvertOptions,
    job: &Job,
    notes: &mut Vec<String>,
) -> Result<Part> {
    let lower = |graph| lowered_to_tfl(model, graph, options, job).map_err(|error| error.0);
    let (mut graph, open) =
        lower_with_open_sizes(&selected, inputs.len(), lower).map_err(|failure| {
            match (failure.unfixed, &failure.op) {
                (Some(at), Some(_)) => needs_shape(&inputs[at], &because_of(&failure.op)),
                (Some(at), None) => needs_shape(&inputs[at], &format!(": {}", failure.error.message)),
                (None, _) => explained(model, failure.error.into(), name, options),
            }
        })?;
    for note in open.iter().filter_map(|size| note_on(size, &open, &inputs)) {
        add_note(notes, note);
    }
    if let Some(note) = dropped_checks_note(&job.dropped_checks.take()) {
        add_note(notes, note);
    }
    let suggested = open_sizes::leave_open(&mut graph, model.table, &open)?;
    cwise_convert::finish(&mut graph, model.table)?;
    let function = entry(&graph, None)?;
    let named = |port: &TensorInfo| Attrs::default().with("cwise.name", Attr::Str(port.name.as_str().into()));
    let described = |(input, argument): (&TensorInfo, &Value)| match suggested.get(argument) {
        Some(shape) => named(input).with("cwise.default_shape", Attr::Ints(shape[..].into())),
        None => named(input),
    };
    let inputs = inputs.iter().zip(arguments(&graph, function)).map(described).map(Attr::Dict).collect();
    graph.attrs_mut(function).set("arg_attrs", Attr::List(inputs));
    graph
        .attrs_mut(function)
        .set("res_attrs", Attr::List(outputs.iter().map(named).map(Attr::Dict).collect()));
    graph.attrs_mut(function).set("tf_saved_model.exported_names", Attr::List(keys.into()));
    Ok(Part { graph, suggested })
}

/// Signatures often share an input, and so a note.
fn add_note(notes: &mut Vec<String>, note: String) {
    if !notes.contains(&note) {
        notes.push(note);
    }
}

pub(super) fn dropped_checks_note(places: &[Location]) -> Option<String> {
    const MAX_NAMED: usize = 5;
    let layers = BTreeSet::from_iter(places.iter().filter_map(|place| place.layer.as_deref()));
    let named = Vec::from_iter(layers.iter().take(MAX_NAMED).map(|layer| format!("{layer:?}"))).join(", ");
    let whose = match layers.len() {
        0 => "the model's checks".into(),
        1..=MAX_NAMED => format!("the checks in {named}"),
        count => format!("the checks in {named} and {} more layers", count - MAX_NAMED),
    };
    (!places.is_empty())
        .then(|| format!("the file cannot hold {whose}, and goes on where they would stop the model"))
}

fn because_of(op: &Option<(Name, Location)>) -> String {
    match op {
        Some((name, Location { layer: Some(layer), .. })) => format!(" because of {name} in {layer:?}"),
        Some((name, _)) => format!(" because of {name}"),
        None => String::new(),
    }
}

fn fixed_note(input: &TensorInfo, cause: &str) -> String {
    format!(
        "the open size of the input {:?} could not be kept{cause}, and is fixed (set it with --shape)",
        input.name
    )
}

/// What the file's user must know of one of the `open` sizes.
fn note_on(size: &OpenSize, open: &[OpenSize], inputs: &[TensorInfo]) -> Option<String> {
    let input = &inputs[size.argument];
    match size.fate {
        Fate::Fixed(ref op) => Some(fixed_note(input, &because_of(op))),
        Fate::Tied { to, is_demanded: false } => Some(format!(
            "the file stops unless size {} of the input {:?} equals size {} of {:?}",
            size.axis, input.name, open[to].axis, inputs[open[to].argument].name
        )),
        Fate::Independent if size.step > 1 => Some(format!(
            "the file stops unless size {} of the input {:?} is a multiple of {}",
            size.axis, input.name, size.step
        )),
        Fate::Independent => size.limit.map(|limit| {
            format!("the file stops if size {} of the input {:?} is over {limit}", size.axis, input.name)
        }),
        Fate::Tied { .. } => None,
    }
}

fn needs_shape(input: &TensorInfo, cause: &str) -> Error {
    let message = format!(
        "the input {:?} has an open size other than its batch, which cannot be kept{cause}",
        input.name
    );
    cwise_ir::Error::new(message).help("`--shape` fixes it, as does `ConvertOptions::input_shapes`").into()
}
