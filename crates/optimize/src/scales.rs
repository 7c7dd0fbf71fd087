//! Folds a constant scale for each output channel into the constant weights of the convolution or product before it,
//! and into the bias between them. That is how a batch normalisation costs nothing.

use crate::build::Builder;
use cwise_ir::table::Table;
use cwise_ir::{Bytes, Dense, Elem, Graph, Layout, Op, Result, Value};

/// A scale is worked out by at most this many ops in a row, on at most this many elements.
const MAX_DEPTH: usize = 8;
const MAX_ELEMENTS: i64 = 1 << 16;

pub fn fold_scales(graph: &mut Graph, table: &Table) -> Result<()> {
    let mut has_changed = false;
    for op in graph.walk(graph.top()) {
        let Some(Found { layer, weights, bias }) = find(graph, op) else { continue };
        let constant = |graph: &mut Graph, before: Op, value: Dense| {
            Builder::before(graph, table, before).add(cwise_stablehlo::build::constant(value))[0]
        };
        let weights = constant(graph, layer, weights);
        graph.set_operand(layer, 1, weights);
        if let Some((sum, at, bias)) = &bias {
            let bias = constant(graph, *sum, bias.clone());
            graph.set_operand(*sum, *at, bias);
        }
        let scaled = graph.results(bias.map_or(layer, |(sum, ..)| sum))[0];
        graph.replace(op, &[scaled]);
        has_changed = true;
    }
    if has_changed { crate::remove_dead_code(graph, table) } else { Ok(()) }
}

/// What takes the place of a multiplication.
struct Found {
    layer: Op,
    weights: Dense,
    /// The addition, which of its operands is the bias, and the new one.
    bias: Option<(Op, usize, Dense)>,
}

fn find(graph: &Graph, product: Op) -> Option<Found> {
    let only_for = |value: Value| graph.producer(value).filter(|_| graph.uses(value).len() == 1);
    let sides = |op: Op, name: &str| match *graph.operands(op) {
        [a, b] if &**graph.name(op) == name && graph.ty(a).elem() == Some(Elem::F32) => {
            vec![(a, b, 1), (b, a, 0)]
        }
        _ => vec![],
    };
    sides(product, "stablehlo.multiply").into_iter().find_map(|(x, scale, _)| {
        let before = only_for(x)?;
        let biased = sides(before, "stablehlo.add")
            .into_iter()
            .filter_map(|(y, bias, at)| Some((only_for(y)?, Some((bias, at)))));
        let (layer, bias, (channel, column)) = biased
            .chain([(before, None)])
            .find_map(|(layer, bias)| Some((layer, bias, channels(graph, layer)?)))?;
        let factors = floats(&along(&evaluate(graph, scale, 0)?, channel)?);
        let weights = evaluate(graph, graph.operands(layer)[1], 0)
            .filter(|weights| weights.stored_elem() == Elem::F32)?;
        let bias = match bias {
            Some((bias, at)) => {
                let (dims, scaled) =
                    (graph.ty(x).dims()?, scaled(&along(&evaluate(graph, bias, 0)?, channel)?, 0, &factors)?);
                Some((
                    before,
                    at,
                    scaled.view(&Layout::dense(scaled.shape()).broadcast(dims, &[channel as i64])),
                ))
            }
            None => None,
        };
        // Weights that only repeat would grow.
        (crate::fold::stored(&weights) == weights.count()).then_some(())?;
        Some(Found { layer, weights: scaled(&weights, column, &factors)?, bias })
    })
}

/// The dimension of a layer's result that counts its channels, and that of its weights.
fn channels(graph: &Graph, layer: Op) -> Option<(usize, usize)> {
    let attrs = graph.attrs(layer);
    match &**graph.name(layer) {
        "stablehlo.convolution" => Some((
            attrs.int("output_feature_dimension")? as usize,
            attrs.int("kernel_output_feature_dimension")? as usize,
        )),
        "stablehlo.dot_general" => {
            let rank = |value: Value| graph.ty(value).dims().map(<[i64]>::len);
            let taken = ["rhs_batching_dimensions", "rhs_contracting_dimensions"]
                .map(|name| attrs.ints(name).unwrap_or_default());
            let column = *cwise_stablehlo::other_dims(rank(graph.operands(layer)[1])?, &taken).last()?;
            Some((rank(graph.results(layer)[0])? - 1, column as usize))
        }
        _ => None,
    }
}

/// A view of a constant, or a little element-wise arithmetic on such.
fn evaluate(graph: &Graph, value: Value, depth: usize) -> Option<Dense> {
    let op = graph.producer(value).filter(|_| depth < MAX_DEPTH)?;
    let operand = |&value: &Value| evaluate(graph, value, depth + 1);
    match (graph.name(op).strip_prefix("stablehlo.")?, cwise_stablehlo::view(graph, op)) {
        ("constant", _) => graph.attrs(op).dense("value").cloned(),
        (_, Some(view)) => operand(&graph.operands(op)[0])?.try_view(&view),
        ("add" | "subtract" | "multiply" | "divide" | "sqrt" | "rsqrt", _)
            if Layout::dense(graph.ty(value).fixed_dims()?).count() <= MAX_ELEMENTS =>
        {
            let operands = graph.operands(op).iter().map(operand).collect::<Option<Vec<_>>>()?;
            cwise_reference::evaluate(graph, op, &operands).ok()?.pop()
        }
        _ => None,
    }
}

/// The elements along one dimension, if the tensor only repeats along the others.
fn along(x: &Dense, d: usize) -> Option<Dense> {
    let repeats = x.layout().dims().enumerate().all(|(i, (size, stride))| i == d || size == 1 || stride == 0);
    let line = Layout::from_dims([(x.shape()[d], Layout::dense(x.shape()).strides[d])], 0);
    x.try_view(&line).filter(|_| repeats && x.count() > 0)
}

fn floats(x: &Dense) -> Vec<f32> {
    x.bits().into_iter().map(|bits| f32::from_bits(bits as u32)).collect()
}

/// `None` if a product would not be finite, since the layer's sums might have been.
fn scaled(x: &Dense, d: usize, factors: &[f32]) -> Option<Dense> {
    let (mut bytes, run) = (x.bytes().into_owned(), x.shape()[d + 1..].iter().product::<i64>() as usize);
    let mut is_finite = x.count() > 0;
    let mut scale = |word: &mut [u8; 4], factor: f32| {
        let product = f32::from_le_bytes(*word) * factor;
        is_finite &= product.is_finite();
        *word = product.to_le_bytes();
    };
    for plane in bytes.as_chunks_mut::<4>().0.chunks_mut((run * factors.len()).max(1)) {
        match run {
            1 => plane.iter_mut().zip(factors).for_each(|(word, &factor)| scale(word, factor)),
            _ => plane
                .chunks_mut(run)
                .zip(factors)
                .for_each(|(words, &factor)| words.iter_mut().for_each(|word| scale(word, factor))),
        }
    }
    Dense::new(Elem::F32, x.shape(), Bytes::new(bytes)).ok().filter(|_| is_finite)
}
