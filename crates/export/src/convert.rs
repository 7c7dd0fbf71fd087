//! Writing a model in another format.

mod through_core;

use crate::converted::{Contents, Converted};
use cwise_convert::{Job, edit};
use cwise_driver::function::{arguments, returned};
use cwise_driver::ports::{fix_shapes, inputs};
use cwise_driver::tflite::has_flex_ops;
use cwise_driver::{Model, Options, PASSES, Result, Rules, apply_rules, shape, timed};
use cwise_ir::{Attr, Graph, Op, Value};
use cwise_optimize::checks::{self, drop_checks};
use cwise_optimize::{entry, rules, select_entry};
use cwise_tflite::kernels::Runtime;
use cwise_tflite::{Extras, Part};
use through_core::{explained, fix_batch, parts_through_core};

/// How to convert. Start from [`ConvertOptions::default`] and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// The one function or signature to write. By default a `.tflite` file gets them all.
    pub entry: Option<String>,
    /// The shapes of the first inputs, to fix sizes that the model leaves open. `None` keeps an input's own.
    pub input_shapes: Vec<Option<Vec<usize>>>,
    /// Rules of your own, which are applied first.
    pub rules: Vec<Rules>,
    /// Write attention as the composite `odml.scaled_dot_product_attention`, and not only as its decomposition.
    pub attention_composite: bool,
    /// What a `.tflite` file must run in.
    pub runtime: Runtime,
}

fn is_tfl(graph: &Graph) -> bool {
    let has = |dialect: &str| edit::ops(graph).iter().any(|&op| graph.name(op).starts_with(dialect));
    has("tfl.") && !has("tf.") && !has("tf_executor.")
}

impl ConvertOptions {
    fn for_entry(&self, entry: Option<&str>) -> Options {
        let mut options = Options::default();
        options.entry = entry.map(String::from);
        options.input_shapes = self.input_shapes.clone();
        options.rules = self.rules.clone();
        options
    }
}

/// The model in LiteRT's builtin ops. An error lists all that those cannot express.
pub fn to_tflite(model: &Model, options: &ConvertOptions) -> Result<Converted> {
    model.origin.reading(|| tflite(model, options))
}

fn tflite(model: &Model, options: &ConvertOptions) -> Result<Converted> {
    let mut notes = vec![];
    let parts = parts(model, options, &mut notes)?;
    check_runtime(&parts, options)?;
    file(model, &parts, options, notes)
}

/// All parts have been checked against LiteRT, which has more kernels than any other runtime.
pub(crate) fn check_runtime(parts: &[Part], options: &ConvertOptions) -> Result<()> {
    for part in parts.iter().filter(|_| options.runtime != Runtime::LiteRt) {
        cwise_convert::legality::check(&part.graph, options.runtime, |_| false)?;
    }
    Ok(())
}

/// One entry as StableHLO text.
pub fn to_stablehlo(model: &Model, options: &ConvertOptions) -> Result<Converted> {
    model.origin.reading(|| stablehlo(model, options))
}

fn stablehlo(model: &Model, options: &ConvertOptions) -> Result<Converted> {
    let mut graph = model.selected(&options.for_entry(options.entry.as_deref()))?;
    let mut notes = vec![];
    let declared = inputs(&graph, entry(&graph, None)?)?;
    let is_core =
        |&op: &Op| ["stablehlo.", "func.", "chlo."].iter().any(|dialect| graph.name(op).starts_with(dialect));
    // StableHLO that leaves sizes open can say so as it is.
    if declared.iter().all(|input| input.fixed_shape().is_some()) || !edit::ops(&graph).iter().all(is_core) {
        fix_batch(model, &mut graph, &mut notes)?;
        shape(&mut graph, model.table)
            .map_err(|error| explained(model, error, options.entry.as_deref(), options))?;
        notes.extend(through_core::dropped_checks_note(&drop_checks(&mut graph, checks::ALL)));
        for pass in PASSES.iter().filter(|pass| pass.is_exported) {
            pass.apply(&mut graph, model.table)?;
        }
        cwise_convert::finish_core(&mut graph, model.table)?;
    }
    let function = entry(&graph, None)?;
    if graph.symbol("main").is_none() {
        graph.attrs_mut(function).set("sym_name", Attr::Str("main".into()));
    }
    let origin = model.origin.with_rules(&options.rules);
    Ok(Converted { contents: Contents::Text(cwise_ir::text::print(&graph, model.table)), notes, origin })
}

pub(crate) fn file(
    model: &Model,
    parts: &[Part],
    options: &ConvertOptions,
    notes: Vec<String>,
) -> Result<Converted> {
    // Metadata describes the first subgraph.
    let is_first = options.entry.is_none()
        || entry(&model.graph, options.entry.as_deref()).ok() == model.graph.symbol("main");
    let source = model.tflite_file.as_ref();
    let metadata =
        source.and_then(|file| cwise_tflite::lasting_metadata(file, is_first).ok()).unwrap_or_default();
    let labelled = source.filter(|_| is_first && !metadata.is_empty()).cloned();
    let extras = Extras {
        metadata,
        original: source.filter(|_| !has_flex_ops(&model.graph)).cloned(),
        ..Extras::default()
    };
    let file = timed("write", || cwise_tflite::write(parts, &extras))?;
    Options::default().check_memory(file.size()).map_err(|error| error.0.changed(|it| it.help = None))?;
    let origin = model.origin.with_rules(&options.rules);
    Ok(Converted { contents: Contents::Tflite(file, labelled), notes, origin })
}

/// The entries in `tfl` ops.
pub(crate) fn parts(model: &Model, options: &ConvertOptions, notes: &mut Vec<String>) -> Result<Vec<Part>> {
    let job =
        &Job { runtime: options.runtime, wraps_attention: options.attention_composite, ..Job::default() };
    let graph = &model.graph;
    if model.tflite_file.is_some() && !has_flex_ops(graph) || is_tfl(graph) {
        return Ok(vec![kept_in_tfl(model, options, job)?]);
    }
    let is_quantized = |&op: &Op| graph.results(op).iter().any(|&y| graph.ty(y).quant().is_some());
    if let Some(op) = edit::ops(graph).into_iter().find(is_quantized).filter(|_| model.tflite_file.is_some())
    {
        let error = cwise_ir::Error::new("a file with Flex ops cannot be converted once it is quantized");
        return Err(error
            .at(graph.location(op))
            .help("start from the float model, and use `cwise quantize`")
            .into());
    }
    parts_through_core(model, options, job, notes)
}

fn kept_in_tfl(model: &Model, options: &ConvertOptions, job: &Job) -> Result<Part> {
    let mut graph = model.graph.clone();
    if options.entry.is_some()
        || graph.symbol("main").is_some_and(|main| graph.ops(graph.top()).next() != Some(main))
    {
        select_entry(&mut graph, options.entry.as_deref())?;
    }
    if options.input_shapes.iter().any(Option::is_some) {
        let function = entry(&graph, None)?;
        fix_shapes(&mut graph, function, &options.input_shapes)?;
    }
    apply_rules(&options.rules, &mut graph, model.table)?;
    if model.tflite_file.is_none() {
        cwise_optimize::inline(&mut graph, model.table)?;
        cwise_tflite::adopt_text(&mut graph, model.table)?;
    }
    // Custom ops are lowered for the shapes that they have.
    infer_shapes(model, &mut graph);
    timed("to-tfl", || cwise_convert::to_tfl(&mut graph, model.table, job))?;
    cwise_convert::finish(&mut graph, model.table)?;
    Ok(Part { suggested: infer_shapes(model, &mut graph), graph })
}

/// Works out the open sizes of `tfl` ops as running would. Those that follow from fixed inputs are fixed, and the
/// others are given as they would be for the inputs that the file suggests. Sizes that depend on values stay open.
pub(crate) fn infer_shapes(model: &Model, graph: &mut Graph) -> cwise_tflite::Shapes {
    let mut tapped = graph.clone();
    let mut taps = vec![];
    let mut suggested = cwise_tflite::Shapes::default();
    for function in
        graph.ops(graph.top()).filter(|&op| graph.attrs(op).str("sym_visibility") != Some("private"))
    {
        let Some(&body) = graph.regions(function).first().and_then(|region| region.first()) else {
            continue;
        };
        let open: Vec<Value> = graph
            .ops(body)
            .flat_map(|op| graph.results(op))
            .copied()
            .filter(|&y| graph.ty(y).is_open())
            .collect();
        edit::return_first(&mut tapped, function, &open);
        taps.extend((!open.is_empty()).then_some((function, open)));
    }
    if !taps.is_empty() && rules::legalize(&mut tapped, model.table).is_ok() {
        for (function, open) in taps {
            let is_fixed = !arguments(graph, function).iter().any(|&x| graph.ty(x).is_open());
            for (value, &found) in open.into_iter().zip(returned(&tapped, function)) {
                match graph.ty(value).meet(tapped.ty(found)).filter(|_| is_fixed) {
                    Some(ty) => graph.set_type(value, ty),
                    None => {
                        suggested.extend(tapped.ty(found).fixed_dims().map(|dims| (value, dims.to_vec())))
                    }
                }
            }
            graph.restate(function);
        }
    }
    suggested
}
