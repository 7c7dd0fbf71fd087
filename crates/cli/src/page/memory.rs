//! The page's part on what a model takes of a target's flash and RAM.

use super::{bar, drawings, figures, section, size, table};
use crate::html::escaped;
use cwise_driver::layer_name;
use cwise_ir::{Graph, Op, Value};
use cwise_object::{Footprint, Object};
use std::collections::HashMap;

/// What a layer has of the scratch.
#[derive(Clone, Copy, Default)]
struct Share {
    own_bytes: usize,
    /// Those of all layers, as it runs.
    bytes_in_use: usize,
}

fn shares(footprint: &Footprint) -> HashMap<&str, Share> {
    let by_step = footprint.bytes_by_step();
    let mut shares = HashMap::<&str, Share>::new();
    for buffer in &footprint.buffers {
        if let Some(layer) = &buffer.layer {
            let share = shares.entry(layer).or_default();
            share.own_bytes += buffer.bytes;
            share.bytes_in_use = share.bytes_in_use.max(by_step[buffer.steps.start]);
        }
    }
    shares
}

fn weight_bytes(graph: &Graph, op: Op) -> usize {
    let bytes = |&operand: &Value| {
        let values = graph.attrs(graph.producer(operand)?).dense("value")?;
        Some((values.count() as usize * values.stored_elem().bits() as usize).div_ceil(8))
    };
    graph.operands(op).iter().filter_map(bytes).sum()
}

pub fn for_target(object: &Object, graph: &Graph, ops: &[Op]) -> String {
    let footprint = object.footprint();
    let &Footprint { weights, code, stack, state, scratch, tensors, .. } = footprint;
    let totals = [
        ("weights", Some(weights)),
        ("code", code),
        ("RAM", Some(footprint.ram())),
        ("scratch", Some(scratch)),
        ("state", Some(state)),
        ("inputs and outputs", Some(tensors)),
        ("stack", stack),
    ];
    let totals = figures(totals.into_iter().filter_map(|(name, bytes)| Some((name, size(bytes?)))));

    let mut shares = shares(footprint);
    let unless_zero = |bytes: usize| if bytes > 0 { size(bytes) } else { String::new() };
    let row = |&op: &Op| {
        let layer = layer_name(graph, op);
        let Share { own_bytes, bytes_in_use } = shares.remove(&*layer).unwrap_or_default();
        vec![
            unless_zero(weight_bytes(graph, op)),
            unless_zero(own_bytes),
            bar("", bytes_in_use as f64 / scratch.max(1) as f64) + &unless_zero(bytes_in_use),
            escaped(graph.name(op)),
            escaped(&layer),
        ]
    };
    let layers =
        table(&["weights in the model", "its buffers", "scratch in use", "op", "layer"], ops.iter().map(row));
    let title = format!("Memory for {}, CPU {}", object.target(), object.cpu());
    let remark = "As <code>cwise compile</code> plans it. A layer without a buffer is fused into another, or writes an output.";
    section("memory", &title, remark, &[totals, layers, drawings::arena(&footprint.buffers)].concat())
}
