//! Random chains of a network's layers, which are long and regular enough for pipelines and Winograd's method.

use crate::generate::{Generator, Value, array};
use crate::ops::{biased, binary, centred, normalise, reduced, rotate, transposed};
use cwise_ir::{Dense, Elem};

const LAYERS: &[fn(&mut Generator, Value) -> Value] = &[
    |g, x| convolve(g, x, 3, [1, 1], false),
    |g, x| convolve(g, x, 3, [1, 1], false),
    |g, x| convolve(g, x, 1, [1, 1], false),
    |g, x| convolve(g, x, 3, [2, 1], false),
    |g, x| convolve(g, x, 3, [1, 1], true),
    |g, x| convolve(g, x, 5, [2, 1], true),
    |g, x| convolve(g, x, 3, [1, 2], false),
    |g, x| convolve(g, x, 4, [1, 2], false),
    classify,
    classify,
    channels_first,
    resize,
    resize,
    pool,
    frame,
    join,
    attend,
    correlate,
    rotate,
    binary,
    normalise,
];

pub fn network(g: &mut Generator) {
    let widest = g.choose(&[14, 14, 14, 36]);
    let dims = [g.choose(&[1, 1, 1, 2, 3]), g.rng.i64(5..24), g.rng.i64(3..widest), channels(g)];
    let elem = g.choose(&[Elem::F32, Elem::F32, Elem::I32]);
    let image = g.source(&dims, elem);
    g.pool.push(image);
    for _ in 0..g.rng.usize(2..7) {
        let (layer, x) = (g.choose(LAYERS), g.pool[g.pool.len() - 1].clone());
        let y = layer(g, x);
        if y.count() <= g.limit {
            g.pool.push(y);
        }
    }
}

pub fn channels(g: &mut Generator) -> i64 {
    g.choose(&[1, 2, 3, 4, 8, 10, 16, 16, 20, 24, 32])
}

/// The margins of an image's windows, and the image's size after them.
pub fn windows(
    g: &mut Generator,
    x: &Value,
    taps: i64,
    [stride, dilation]: [i64; 2],
) -> ([i64; 4], Vec<i64>) {
    let (mut margins, mut dims) = ([0; 4], x.dims.clone());
    for (edges, size) in margins.chunks_mut(2).zip(&mut dims[1..]) {
        let spread = (*size - 1) * dilation + 1;
        edges[0] = if g.chance(5) { g.rng.i64(0..taps) } else { (taps - 1) / 2 };
        edges[1] = if g.chance(5) { g.rng.i64(0..taps) } else { taps / 2 }.max(taps - spread - edges[0]);
        *size = (spread + edges[0] + edges[1] - taps) / stride + 1;
    }
    (margins, dims)
}

fn convolve(g: &mut Generator, x: Value, taps: i64, steps: [i64; 2], is_depthwise: bool) -> Value {
    convolve_in(g, x, 3, taps, steps, is_depthwise)
}

/// The channels are dimension `features` of the input and of the result.
fn convolve_in(
    g: &mut Generator,
    x: Value,
    features: usize,
    taps: i64,
    steps: [i64; 2],
    is_depthwise: bool,
) -> Value {
    let input = if x.elem == Elem::I32 { centred(g, x) } else { g.tame(&x) };
    let mut x = input.clone();
    x.dims[features..].rotate_left(1);
    let ([top, bottom, left, right], mut dims) = windows(g, &x, taps, steps);
    let groups = if is_depthwise { x.dims[3] } else { 1 };
    dims[3] = if is_depthwise { groups } else { channels(g) };
    let (inputs, outputs) = (x.dims[3] / groups, dims[3]);
    let (labels, filter) = g.choose(&[
        ("0, 1, i, o", [taps, taps, inputs, outputs]),
        ("o, 0, 1, i", [outputs, taps, taps, inputs]),
    ]);
    let weights = g.weights(&filter, x.elem);
    let mut image = ["b", "0", "1", "f"];
    image[features..].rotate_right(1);
    dims[features..].rotate_right(1);
    let image = image.join(", ");
    let rest = format!(
        "{{dimension_numbers = #stablehlo.conv<[{image}]x[{labels}]->[{image}]>, window_strides = {}, \
         lhs_dilation = {}, padding = dense<[[{top}, {bottom}], [{left}, {right}]]> : tensor<2x2xi64>, \
         feature_group_count = {groups} : i64, batch_group_count = 1 : i64}}",
        array(&[steps[0]; 2]),
        array(&[steps[1]; 2]),
    );
    let y = g.op("convolution", &[&input, &weights], &rest, &dims, x.elem);
    biased(g, y)
}

/// Any ops between convolutions that have their channels first.
fn channels_first(g: &mut Generator, x: Value) -> Value {
    let (mut y, hidden) = (transposed(g, &x, &[0, 3, 1, 2]), std::mem::take(&mut g.pool));
    for _ in 0..2 {
        let (taps, is_depthwise) = (g.choose(&[1, 3]), g.chance(4));
        y = convolve_in(g, y, 1, taps, [1, 1], is_depthwise);
        g.pool.push(y.clone());
        (0..g.rng.usize(0..4)).for_each(|_| g.step());
        let last = g.pool[g.pool.len() - 1].clone();
        g.outputs.push(last.clone());
        if last.dims.len() == 4 && last.elem == y.elem && (1..=g.limit / 8).contains(&last.count()) {
            y = last;
        }
    }
    g.pool = hidden;
    transposed(g, &y, &[0, 2, 3, 1])
}

/// Picks rows, then columns, by constant tables that mostly rise, and that may reach outside.
fn resize(g: &mut Generator, x: Value) -> Value {
    [2, 1].into_iter().fold(x, |x, d| {
        let (mut dims, mut sizes, noise) = (x.dims.clone(), x.dims.clone(), g.choose(&[0, 0, 1, 30]));
        (dims[d], sizes[d]) = (g.rng.i64(x.dims[d]..=2 * x.dims[d]), 1);
        let cells = Vec::from_iter(
            (0..dims[d]).map(|i| (i * x.dims[d] / dims[d] + g.rng.i64(-noise..=noise)) as u64),
        );
        let cells = g.constant_of(&Dense::from_bits(Elem::I32, &[dims[d]], cells), f64::INFINITY);
        let rest = format!(
            "{{dimension_numbers = #stablehlo.gather<offset_dims = [0, {}, 3], collapsed_slice_dims = [{d}], \
             start_index_map = [{d}], index_vector_dim = 1>, slice_sizes = {}}}",
            3 - d,
            array(&sizes)
        );
        g.op("gather", &[&x, &cells], &rest, &dims, x.elem)
    })
}

fn pool(g: &mut Generator, x: Value) -> Value {
    let (taps, stride) = (g.rng.i64(2..4), g.rng.i64(1..3));
    let ([top, bottom, left, right], dims) = windows(g, &x, taps, [stride, 1]);
    let init = g.splat(&[], x.elem, -8.0);
    let region = g.region(&[init.clone(), init.clone()], |g, x| vec![g.map("maximum", &[&x[0], &x[1]])]);
    let rest = format!(
        "({region}) {{window_dimensions = {}, window_strides = {}, \
         padding = dense<[[0, 0], [{top}, {bottom}], [{left}, {right}], [0, 0]]> : tensor<4x2xi64>}}",
        array(&[1, taps, taps, 1]),
        array(&[1, stride, stride, 1]),
    );
    g.op("reduce_window", &[&x, &init], &rest, &dims, x.elem)
}

/// Pads an image with one of its own elements.
fn frame(g: &mut Generator, x: Value) -> Value {
    let x = g.map("negate", &[&x]);
    let corner =
        format!("{{start_indices = {}, limit_indices = {1}, strides = {1}}}", array(&[0; 4]), array(&[1; 4]));
    let corner = g.moved("slice", &x, &corner, &[1; 4]);
    let (fill, edges) = (g.moved("reshape", &corner, "", &[]), [0, g.rng.i64(0..3), g.rng.i64(0..3), 0]);
    let rest = format!(
        "{{edge_padding_low = {0}, edge_padding_high = {0}, interior_padding = {1}}}",
        array(&edges),
        array(&[0; 4])
    );
    let dims: Vec<i64> = x.dims.iter().zip(edges).map(|(size, edge)| size + 2 * edge).collect();
    g.op("pad", &[&x, &fill], &rest, &dims, x.elem)
}

/// A skip connection from an earlier image of this size.
fn join(g: &mut Generator, x: Value) -> Value {
    let alike: Vec<Value> = g.pool.iter().filter(|y| y.dims[..3] == x.dims[..3]).cloned().collect();
    let y = g.choose(&alike);
    let y = g.convert(&y, x.elem);
    if y.dims == x.dims && g.rng.bool() {
        return g.map("add", &[&x, &y]);
    }
    let dims = [&x.dims[..3], &[x.dims[3] + y.dims[3]]].concat();
    g.op("concatenate", &[&y, &x], "{dimension = 3 : i64}", &dims, x.elem)
}

/// Two long sums over all pixels, as in the gradients of a filter and a bias. They become outputs.
fn correlate(g: &mut Generator, x: Value) -> Value {
    let (y, channels) = (g.tame(&x), x.dims[3]);
    let pixels = "lhs_contracting_dimensions = [0, 1, 2], rhs_contracting_dimensions = [0, 1, 2]";
    let rest = format!("{{dot_dimension_numbers = #stablehlo.dot<{pixels}>}}");
    let products = g.op("dot_general", &[&y, &y], &rest, &[channels, channels], x.elem);
    let sums = reduced(g, &y, &[0, 1, 2]);
    g.outputs.extend([products, sums]);
    x
}

/// A few long rows times weights of few bits, which are read only once or twice. They become an output.
fn classify(g: &mut Generator, x: Value) -> Value {
    let y = if x.elem == Elem::I32 { centred(g, x.clone()) } else { g.tame(&x) };
    // Twice a byte takes 16 bits.
    let y = if x.elem == Elem::I32 && g.rng.bool() { g.map("add", &[&y, &y]) } else { y };
    let (rows, depth, units) = (y.dims[0], y.count() / y.dims[0], g.rng.i64(5..70));
    let weights = if x.elem == Elem::I32 {
        let reach = g.choose(&[2, 8, 8, 128]);
        let numbers = Vec::from_iter((0..units * depth).map(|_| g.rng.i64(-reach..reach) as u64));
        let bytes = g.constant_of(&Dense::from_bits(Elem::I8, &[units, depth], numbers), reach as f64);
        g.convert(&bytes, x.elem)
    } else {
        g.weights(&[units, depth], x.elem)
    };
    let y = g.moved("reshape", &y, "", &[rows, depth]);
    let rest = "{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>}";
    let scores = g.op("dot_general", &[&y, &weights], rest, &[rows, units], x.elem);
    g.outputs.push(scores);
    x
}

/// Attention among the rows of an image, whose columns are the heads.
fn attend(g: &mut Generator, x: Value) -> Value {
    let (x, &[batch, tokens, heads, width]) = (g.tame(&x), &x.dims[..]) else { unreachable!("an image") };
    let dot = |g: &mut Generator, left: &Value, batches: &str, summed: [i64; 2], last: i64| {
        let rest = format!(
            "{{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {batches}, \
             rhs_batching_dimensions = [0, 2], lhs_contracting_dimensions = [{}], rhs_contracting_dimensions = [{}]>}}",
            summed[0], summed[1]
        );
        g.op("dot_general", &[left, &x], &rest, &[batch, heads, tokens, last], x.elem)
    };
    let scores = dot(g, &x, "[0, 2]", [3, 3], tokens);
    let shares = normalise(g, scores);
    let shares = g.convert(&shares, x.elem);
    let shares = g.tame(&shares);
    let mixed = dot(g, &shares, "[0, 1]", [3, 1], width);
    transposed(g, &mixed, &[0, 2, 1, 3])
}
