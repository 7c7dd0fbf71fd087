//! Finds the results that are an input with more rows, as the keys and values of a decoder are.

use super::{is_open, shape};
use crate::evaluate::known;
use cwise_ir::sizes::{Formula, Sizes};
use cwise_ir::{Graph, Op, Value};

pub struct Cache {
    pub input: usize,
    pub output: usize,
    /// The rows of the input and of the result.
    pub rows: [Formula; 2],
    pub axis: usize,
    /// The op that gives the result.
    pub(super) write: Op,
}

pub fn find(graph: &Graph, function: Op, sizes: &Sizes) -> Vec<Cache> {
    let body = graph.body(function);
    let mut caches: Vec<Cache> = vec![];
    for (output, &result) in graph.returned(body).iter().enumerate() {
        let Some(write) = graph.producer(result) else { continue };
        let Some(base) = base_of(graph, write) else { continue };
        let Some(input) = graph.arguments(body).iter().position(|&argument| argument == base) else {
            continue;
        };
        let [before, after] = [base, result].map(|value| shape(graph, sizes, value));
        if let [axis] = Vec::from_iter((0..before.len()).filter(|&d| before[d] != after[d]))[..]
            // A list of tokens or a mask is cheap to copy, and stays a plain result.
            && before.len() > 2
            && is_open(&before[axis])
            && sizes.of(after[axis].minus(&before[axis])).decide(&sizes.number(0), |order| order.is_gt())
                == Some(true)
            && graph.ty(base).quant().is_none()
            && caches.iter().all(|cache| cache.input != input)
        {
            caches.push(Cache {
                input,
                output,
                rows: [before[axis].clone(), after[axis].clone()],
                axis,
                write,
            });
        }
    }
    caches
}

/// The tensor that an op appends to, or that it writes into once zeros have been appended.
fn base_of(graph: &Graph, write: Op) -> Option<Value> {
    match (&**graph.name(write), graph.operands(write)) {
        ("stablehlo.concatenate", &[first, _]) => Some(first),
        ("stablehlo.dynamic_update_slice", &[widened, ..]) | ("stablehlo.scatter", &[widened, _, _]) => {
            let pad = graph.made_by(widened, "stablehlo.pad")?;
            let attrs = cwise_stablehlo::attrs::Pad(graph.attrs(pad));
            let only_appends =
                attrs.edge_padding_low().iter().chain(attrs.interior_padding()).all(|&count| count == 0);
            (only_appends && is_zero(graph, graph.operands(pad)[1])).then_some(graph.operands(pad)[0])
        }
        _ => None,
    }
}

pub fn is_zero(graph: &Graph, scalar: Value) -> bool {
    known(graph, scalar).is_some_and(|value| value.bytes().iter().all(|&byte| byte == 0))
}
