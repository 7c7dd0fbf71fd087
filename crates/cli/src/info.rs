//! `cwise info`.

use crate::metadata::{self, Labels};
use crate::port::{Port, type_name};
use crate::report::{output, printable, table};
use cwise_driver::{Objective, TensorInfo};
use cwise_ir::Result;
use cwise_ir::display::commas;
use cwise_object::Target;
use cwise_tflite::Metadata;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("compiles").args(["device", "html"]).multiple(true)))]
pub struct Info {
    /// A model of any kind
    pub model: PathBuf,
    /// The function or signature to describe [default: the only one, or main, or else the first]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[command(flatten)]
    part: crate::job::Part,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also compile and time the model, and write a page that shows its kernels, graphs and memory
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also show on that page what each layer takes of this target's memory, as `compile` plans it
    #[arg(long, requires = "html")]
    target: Option<Target>,
    /// A CPU of that target [default: its oldest]
    #[arg(long, value_name = "NAME", requires = "target")]
    cpu: Option<String>,
    /// Plan for its `speed` or for its `size` [default: speed, but size for C]
    #[arg(long, value_name = "GOAL", value_parser = cwise_driver::objective_named, requires = "target")]
    optimize: Option<Objective>,
    #[command(flatten)]
    placement: crate::device::Explain,
}

fn json(info: &TensorInfo) -> serde_json::Value {
    let quantization = info.quantization.as_ref();
    json!({
        "name": info.name,
        "dtype": type_name(info.dtype.elem()),
        "shape": info.has_rank.then_some(&info.shape),
        "quantization": quantization.map(|q| json!({"scales": q.scales, "zero_points": q.zero_points, "axis": q.axis})),
    })
}

fn rows(role: &'static str, infos: &[TensorInfo]) -> String {
    let row = |(port, info): (Port, &TensorInfo)| {
        let quantization = match (port.quant, &info.quantization) {
            (Some((scale, zero_point)), _) => format!("scale {}, zero point {zero_point}", scale as f32),
            (_, Some(quantization)) => format!("{} scales", quantization.scales.len()),
            _ => String::new(),
        };
        vec![port.index.to_string(), port.name.clone(), port.describe(), quantization]
    };
    format!(
        "{role}:\n{}",
        table(&Port::all(role, infos).into_iter().zip(infos).map(row).collect::<Vec<_>>(), &[0])
    )
}

fn metadata_json(metadata: &Metadata, labels: &[Option<Labels>]) -> serde_json::Value {
    let normalizations = metadata
        .normalizations
        .iter()
        .map(|stated| stated.as_ref().map(|stated| json!({"mean": stated.mean, "std": stated.deviation})));
    json!({
        "name": metadata.name,
        "description": metadata.description,
        "normalizations": Vec::from_iter(normalizations),
        "labels": Vec::from_iter(labels.iter().map(|labels| Some(&labels.as_ref()?.names))),
    })
}

fn metadata_rows(metadata: &Metadata, labels: &[Option<Labels>]) -> String {
    let texts = [("name", &metadata.name), ("description", &metadata.description)];
    let texts = texts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(key, text)| vec![key.into(), text.clone()]);
    let inputs = metadata.normalizations.iter().enumerate();
    let inputs = inputs
        .filter_map(|(index, stated)| Some(vec![format!("input {index}"), stated.as_ref()?.to_string()]));
    let outputs = labels.iter().enumerate().filter_map(|(index, labels)| {
        let names = &labels.as_ref()?.names;
        let first = commas(names.iter().take(3).map(String::as_str).chain(names.get(3).map(|_| "...")));
        Some(vec![format!("output {index}"), format!("{} labels: {first}", names.len())])
    });
    let rows: Vec<_> = texts.chain(inputs).chain(outputs).collect();
    if rows.is_empty() { String::new() } else { format!("metadata:\n{}", table(&rows, &[])) }
}

impl Info {
    pub fn execute(&self) -> Result<()> {
        crate::outputs::check(&self.model, self.placement.choice.device_file.as_deref(), &self.html)?;
        if let Some(path) = &self.html {
            crate::outputs::spare_printed(Some(path))?;
            crate::html::check_replaceable(path)?;
        }
        let model = self.part.load(&self.model)?;
        let graph = &model.graph;
        let known = cwise_driver::all_ops();
        let entries = cwise_optimize::entries(graph);
        let entry = self
            .entry
            .as_deref()
            .or(entries.iter().copied().find(|&name| name == "main"))
            .or(entries.first().copied());
        let inputs = model.inputs(entry)?;
        let outputs = model.outputs(entry)?;
        let metadata = metadata::read(&model, entry);
        let labels = metadata::labels(&model, &metadata);
        let mut counts = BTreeMap::<&str, usize>::new();
        for name in graph.walk(graph.top()).into_iter().map(|op| graph.name(op)) {
            if !known.get(name).is_some_and(|row| row.has_trait("function") || row.has_trait("terminator")) {
                *counts.entry(name).or_default() += 1;
            }
        }
        let compiles = self.placement.is_asked() || self.html.is_some();
        let options = if compiles { self.placement.options(&model, entry)? } else { Default::default() };
        let report = self.placement.is_asked().then(|| self.placement.report(&model, options.clone()));
        let (placement, placement_json) = report.transpose()?.unzip();
        if let Some(path) = &self.html {
            let mut for_target = options.clone();
            for_target.cpu = self.cpu.clone();
            for_target.optimize = self.optimize;
            let object =
                self.target.map(|target| cwise_object::compile(&model, "model", target, &for_target));
            let object = object.transpose()?;
            let page =
                crate::page::page(&self.model, &model, &options, placement.as_deref(), object.as_ref())?;
            crate::html::write(path, &page)?;
        }
        if self.json {
            let [inputs, outputs] = [inputs, outputs].map(|infos| infos.iter().map(json).collect::<Vec<_>>());
            let mut object = json!({
                "entry": entry, "entries": entries, "inputs": inputs, "outputs": outputs, "ops": counts,
                "metadata": metadata_json(&metadata, &labels),
            });
            if let Some(placement) = placement_json {
                object["placement"] = placement;
            }
            return output(&format!("{object}\n"));
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let ops: Vec<_> =
            counts.into_iter().map(|(name, count)| vec![count.to_string(), name.into()]).collect();
        let others = if entries.len() > 1 { format!(" (of {})", entries.join(", ")) } else { String::new() };
        let title = printable(&format!("entry: {}{others}", entry.unwrap_or_default()));
        output(&format!(
            "{title}\n{}{}{}ops:\n{}{}",
            rows("inputs", &inputs),
            rows("outputs", &outputs),
            metadata_rows(&metadata, &labels),
            table(&ops, &[0]),
            placement.unwrap_or_default()
        ))
    }
}
