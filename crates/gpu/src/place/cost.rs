//! Estimates of time, in microseconds.

use crate::{CpuRates, Rates};
use cwise_ir::{Graph, Layout, Op, Value};
use cwise_schedule::element::ElementOp;
use cwise_stablehlo::attrs;

/// The GPU's instructions for one of the CPU's, in an element-wise function. See `prelude.wgsl`.
const GPU_OVERHEAD: f64 = 4.0;

/// What some ops have to do, on either device.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub multiply_adds: f64,
    /// The part of those that the CPU saves, by Winograd's method or with narrow integers.
    spared_on_cpu: f64,
    instructions: f64,
    bytes: f64,
    /// Before fusion has been planned, a guess.
    pub kernels: f64,
}

impl std::iter::Sum for Work {
    fn sum<I: Iterator<Item = Work>>(all: I) -> Work {
        all.fold(Work::default(), |a, b| Work {
            multiply_adds: a.multiply_adds + b.multiply_adds,
            spared_on_cpu: a.spared_on_cpu + b.spared_on_cpu,
            instructions: a.instructions + b.instructions,
            bytes: a.bytes + b.bytes,
            kernels: a.kernels + b.kernels,
        })
    }
}

fn count(graph: &Graph, value: Value) -> f64 {
    Layout::dense(graph.ty(value).dims().unwrap_or_default()).count() as f64
}

/// The terms of each result of a product, and the share of them that the CPU saves.
fn terms(graph: &Graph, op: Op) -> (f64, f64) {
    let [left, right] = [0, 1].map(|side| graph.operands(op)[side]);
    let size = |value: Value, d: i64| graph.ty(value).dims().map_or(1.0, |dims| dims[d as usize] as f64);
    let (terms, suits_winograd) = if &**graph.name(op) == "stablehlo.convolution" {
        let conv = attrs::Convolution(graph.attrs(op));
        let outputs = size(right, conv.kernel_output_feature_dimension());
        let phases: f64 = conv.lhs_dilation().iter().map(|&step| step as f64).product();
        let suits_winograd = conv.kernel_spatial_dimensions().iter().map(|&d| size(right, d)).eq([3.0; 2])
            && conv.window_strides().iter().all(|&stride| stride == 1)
            && conv.feature_group_count() == 1;
        (count(graph, right) / outputs.max(1.0) / phases, suits_winograd)
    } else {
        let summed = attrs::DotGeneral(graph.attrs(op)).lhs_contracting_dimensions();
        (summed.iter().map(|&d| size(left, d)).product(), false)
    };
    let is_integer = graph.ty(left).elem().is_some_and(|elem| elem.is_integer());
    (terms, if suits_winograd || is_integer { 0.5 } else { 0.0 })
}

impl Work {
    /// A multiply-add counts as two.
    pub fn operations(self) -> f64 {
        2.0 * self.multiply_adds + self.instructions
    }

    /// A loop or branch counts as one pass through each of its regions.
    pub fn of(graph: &Graph, op: Op) -> Work {
        let sizes = |values: &[Value]| values.iter().map(|&value| count(graph, value)).sum::<f64>();
        let (name, read, made) = (graph.name(op), sizes(graph.operands(op)), sizes(graph.results(op)));
        let pass = Work { bytes: 4.0 * (read + made), kernels: 1.0, ..Work::default() };
        match name.split_once('.').unwrap_or_default().1 {
            "dot_general" | "convolution" => {
                let (terms, spared) = terms(graph, op);
                Work { multiply_adds: made * terms, spared_on_cpu: made * terms * spared, ..pass }
            }
            "reduce" => Work { instructions: read, ..pass },
            "reduce_window" => {
                let window = Layout::dense(attrs::ReduceWindow(graph.attrs(op)).window_dimensions());
                Work { instructions: made * window.count() as f64, ..pass }
            }
            "concatenate" => Work { kernels: graph.operands(op).len() as f64, ..pass },
            "dynamic_update_slice" | "scatter" => pass,
            "while" | "case" | "if" => graph
                .regions(op)
                .iter()
                .flatten()
                .flat_map(|&block| graph.ops(block))
                .map(|op| Work::of(graph, op))
                .sum(),
            "gather" | "transpose" => Work { bytes: 4.0 * made, ..Work::default() },
            // Most element-wise ops are fused, and so touch no memory. A view does nothing by itself.
            name => {
                let cost = ElementOp::named(name)
                    .map_or(matches!(name, "clamp" | "compare").into(), ElementOp::instructions);
                Work { instructions: made * cost as f64, ..Work::default() }
            }
        }
    }
}

/// The two devices.
#[derive(Clone, Copy)]
pub struct Machine {
    pub gpu: Rates,
    pub cpu: CpuRates,
    pub threads: usize,
}

impl Machine {
    pub fn on_cpu(&self, work: Work) -> f64 {
        let operations = 2.0 * (work.multiply_adds - work.spared_on_cpu + work.instructions);
        1e-3 * (operations / self.cpu.gflops + work.bytes / self.cpu.memory_gb_per_s) / self.threads as f64
    }

    pub fn on_gpu(&self, work: Work) -> f64 {
        let operations = 2.0 * (work.multiply_adds + GPU_OVERHEAD * work.instructions);
        1e-3 * (operations / self.gpu.gflops + work.bytes / self.gpu.memory_gb_per_s)
            + work.kernels * self.gpu.kernel_us
    }

    /// To carry so many elements one way.
    pub fn transfer(&self, count: i64) -> f64 {
        4e-3 * count as f64 / self.gpu.transfer_gb_per_s
    }
}
