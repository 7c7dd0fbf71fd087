//! `cwise info`.

use crate::port::{Port, describe, type_name};
use crate::report::{output, printable, table};
use cwise::{TensorInfo, internal};
use cwise_ir::Result;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Info {
    /// A .tflite file, or MLIR text
    pub model: PathBuf,
    /// The function or signature to describe [default: the only one, or main, or else the first]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn json(info: &TensorInfo) -> serde_json::Value {
    let quantization = info.quantization.as_ref();
    json!({
        "name": info.name,
        "dtype": type_name(internal::elem(info.dtype)),
        "shape": info.shape,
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
        vec![port.index.to_string(), port.name, describe(port.elem, &port.dims), quantization]
    };
    format!(
        "{role}:\n{}",
        table(&Port::all(role, infos).into_iter().zip(infos).map(row).collect::<Vec<_>>(), &[0])
    )
}

impl Info {
    pub fn execute(&self) -> Result<()> {
        let model = cwise::load(&self.model)?;
        let (graph, known) = (internal::graph(&model), internal::all_ops());
        let entries = cwise_optimize::entries(graph);
        let entry = self
            .entry
            .as_deref()
            .or(entries.iter().copied().find(|&name| name == "main"))
            .or(entries.first().copied());
        let (inputs, outputs) = (model.inputs(entry)?, model.outputs(entry)?);
        let mut counts = BTreeMap::<&str, usize>::new();
        for name in graph.walk(graph.top()).into_iter().map(|op| graph.name(op)) {
            if !known.get(name).is_some_and(|row| row.has_trait("function") || row.has_trait("terminator")) {
                *counts.entry(name).or_default() += 1;
            }
        }
        if self.json {
            let [inputs, outputs] = [inputs, outputs].map(|infos| infos.iter().map(json).collect::<Vec<_>>());
            let object = json!({"entry": entry, "entries": entries, "inputs": inputs, "outputs": outputs, "ops": counts});
            return output(&format!("{object}\n"));
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let ops: Vec<_> =
            counts.into_iter().map(|(name, count)| vec![count.to_string(), name.into()]).collect();
        let others = if entries.len() > 1 { format!(" (of {})", entries.join(", ")) } else { String::new() };
        let title = printable(&format!("entry: {}{others}", entry.unwrap_or_default()));
        output(&format!(
            "{title}\n{}{}ops:\n{}",
            rows("inputs", &inputs),
            rows("outputs", &outputs),
            table(&ops, &[0])
        ))
    }
}
