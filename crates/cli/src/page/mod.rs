//! `cwise info --html`: one page that shows what became of a model, and where its time and memory go.

mod drawings;
mod memory;

use crate::html::{REPORT_HEAD, escaped};
use crate::port::{Port, describe};
use crate::profile::{KernelTime, Profile, Timed};
use crate::summary::number;
use cwise_driver::{Kernel, Model, Options, Probe};
use cwise_engine::Tensor;
use cwise_ir::display::size;
use cwise_ir::{Graph, Op, Result, Value};
use cwise_object::Object;
use drawings::{MOST_SHOWN, Node};
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

/// For the plain runs, and again for those that time each kernel.
const TIMING: Duration = Duration::from_millis(300);

/// The cells are markup.
fn table(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let row = |cells: Vec<String>| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"));
    let rows: String = rows.take(MOST_SHOWN).map(row).collect();
    format!("<div class=\"pane\"><table><tr><th>{}</th></tr>\n{rows}</table></div>", heads.join("</th><th>"))
}

fn section(id: &str, title: &str, remark: &str, body: &str) -> String {
    format!("<section id=\"{id}\"><h2>{title}</h2><p>{remark}</p>{body}</section>\n")
}

fn bar(kind: &str, share: f64) -> String {
    format!("<span class=\"bar {kind}\"><i style=\"width:{:.0}%\"></i></span>", 100.0 * share.min(1.0))
}

fn duration(ms: f64) -> String {
    match ms {
        ..1e-3 => format!("{:.0} ns", 1e6 * ms),
        ..1.0 => format!("{} µs", number(1e3 * ms)),
        ..1e3 => format!("{} ms", number(ms)),
        _ => format!("{} s", number(ms / 1e3)),
    }
}

fn kernel_row(time: &KernelTime) -> Vec<String> {
    let bar = |kind: &str, share: f64| format!("{}{:.1}%", bar(kind, share), 100.0 * share);
    let Kernel { kind, layers, bytes, .. } = &time.kernel;
    let (bound, share_of_bound) = time.bound();
    vec![
        duration(time.ms),
        bar("", time.share),
        bar("peak", share_of_bound),
        bound.into(),
        if time.ms > 0.0 { format!("{:.1}", *bytes as f64 / time.ms / 1e6) } else { String::new() },
        escaped(kind),
        escaped(&layers.join(", ")),
    ]
}

fn ops_before(graph: &Graph, ops: &[Op]) -> Vec<Node> {
    let rows: HashMap<Op, usize> = ops.iter().copied().zip(0..).collect();
    let shape = |&value: &Value| Some(describe(graph.ty(value).elem()?, graph.ty(value).dims()?));
    let node = |&op: &Op| {
        let shapes = Vec::from_iter(graph.results(op).iter().filter_map(shape));
        Node {
            title: graph.name(op).to_string(),
            detail: format!(
                "{} {}",
                shapes.join(", "),
                graph.location(op).layer.as_deref().unwrap_or_default()
            ),
            sources: graph
                .inputs_of(op)
                .into_iter()
                .filter_map(|value| rows.get(&graph.producer(value)?).copied())
                .collect(),
        }
    };
    ops.iter().map(node).collect()
}

fn kernels_after(kernels: &[Kernel]) -> Vec<Node> {
    let mut writers = HashMap::<usize, Vec<usize>>::new();
    let node = |(row, kernel): (usize, &Kernel)| {
        let sources =
            kernel.reads.iter().filter_map(|tensor| writers.get(tensor)).flatten().copied().collect();
        for &tensor in &kernel.writes {
            writers.entry(tensor).or_default().push(row);
        }
        Node { title: kernel.kind.clone(), detail: kernel.layers.join(", "), sources }
    };
    kernels.iter().enumerate().map(node).collect()
}

fn quantization(graph: &Graph, ops: &[Op]) -> String {
    let scales = |&value: &Value| {
        let ty = graph.ty(value).as_tensor()?;
        Some(match (&ty.quant.as_ref()?.scales[..], &ty.quant.as_ref()?.zero_points[..]) {
            ([scale], [zero]) => format!("{}, scale {}, zero {zero}", ty.elem, number(*scale)),
            (scales, _) => format!("{}, {} scales", ty.elem, scales.len()),
        })
    };
    let row = |&op: &Op| {
        let [operands, results] = [graph.operands(op), graph.results(op)]
            .map(|values| Vec::from_iter(values.iter().filter_map(scales)));
        let cells = [
            graph.name(op).to_string(),
            results.join("; "),
            operands.join("; "),
            cwise_driver::layer_name(graph, op),
        ];
        (operands.len() + results.len() > 0).then(|| cells.map(|cell| escaped(&cell)).to_vec())
    };
    let rows = Vec::from_iter(ops.iter().filter_map(row));
    let remark = format!("{} of {} ops have quantized tensors.", rows.len(), ops.len());
    let body = if rows.is_empty() {
        String::new()
    } else {
        table(&["op", "result", "operands", "layer"], rows.into_iter())
    };
    section("quantization", "Quantization", &remark, &body)
}

fn figures(figures: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let figures =
        figures.into_iter().map(|(name, value)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>"));
    format!("<dl>{}</dl>\n", String::from_iter(figures))
}

/// `placement` is the text of `--device`, and `object` is for `--target`. The times are always this CPU's.
pub fn page(
    path: &Path,
    model: &Model,
    options: &Options,
    placement: Option<&str>,
    object: Option<&Object>,
) -> Result<String> {
    let program = cwise_engine::compile(model, options)?;
    let probe = Probe::new(model, options.entry.as_deref())?;
    let inputs = crate::inputs::random(&Port::all("input", program.inputs()))?;
    let inputs = inputs.iter().map(Tensor::from_dense).collect::<Result<Vec<_>, _>>()?;
    let inputs = cwise_engine::accepted_inputs(&program, inputs)?;
    let timed = Timed { inputs: &inputs, seconds: TIMING };
    let ms = timed.runs(&mut program.session()?)?.median_ms;
    let threads = program.threads();
    let Profile { program: profiled, kernels: kernel_times, peak_gflops: peak } =
        timed.kernels(model, options, ms)?;
    let (graph, ops) = probe.ops();
    let kernels = profiled.kernels();
    let buffers = profiled.buffers();

    let figures = figures([
        ("one run", duration(ms)),
        ("threads", threads.to_string()),
        ("float32 peak", format!("{peak:.0} GFLOP/s")),
        ("arena", size(program.arena_bytes())),
        ("ops", ops.len().to_string()),
        ("kernels", kernels.len().to_string()),
    ]);
    let pane = |content: String| format!("<div class=\"pane\">{content}</div>");
    let times = table(
        &["time", "of the time", "of the peak", "bound by", "GB/s", "kernel", "layers"],
        kernel_times.iter().map(kernel_row),
    );
    let title = escaped(&path.display().to_string());
    let is_cut = ops.len().max(kernels.len()).max(buffers.len()) > MOST_SHOWN;
    Ok([
        format!(
            "{REPORT_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{figures}"
        ),
        if is_cut { format!("<p>Each part shows its first {MOST_SHOWN} items.</p>") } else { String::new() },
        object.map(|object| memory::for_target(object, graph, &ops)).unwrap_or_default(),
        section("kernels", "Kernels", "Slowest first, on this CPU with random inputs. A kernel's peak is that of its own arithmetic or of memory, whichever binds it.", &times),
        "<div class=\"pair\">".into(),
        section(
            "before",
            "Before fusion",
            "The model's own ops.",
            &pane(drawings::graph(&ops_before(graph, &ops))),
        ),
        section(
            "after",
            "After fusion",
            "The kernels, in the order that they run.",
            &pane(drawings::graph(&kernels_after(kernels))),
        ),
        "</div>".into(),
        section(
            "arena",
            "Arena",
            "Each box is a buffer. Steps run to the right, and addresses upward.",
            &drawings::arena(buffers),
        ),
        match placement {
            Some(text) => {
                let lines: String = text.lines().map(|line| escaped(line) + "\n").collect();
                section(
                    "placement",
                    "Placement",
                    "With estimated times.",
                    &pane(format!("<pre>{lines}</pre>")),
                )
            }
            None => section(
                "placement",
                "Placement",
                "All on the CPU. With <code>--device</code>, this shows what a GPU would take.",
                "",
            ),
        },
        quantization(graph, &ops),
    ]
    .concat())
}
