//! Random int8 networks, as a `.tflite` file's layers become: centred bytes, sums with a bias, and `cwise.requantize`.

use crate::generate::{Generator, Value, array};
use crate::networks::{channels, windows};
use cwise_ir::{Attr, Dense, Elem};

const LAYERS: &[fn(&mut Generator, Value) -> Value] = &[
    |g, x| convolve(g, x, 3, 1, false),
    |g, x| convolve(g, x, 3, 2, false),
    |g, x| convolve(g, x, 1, 1, false),
    |g, x| convolve(g, x, 1, 2, false),
    |g, x| convolve(g, x, 3, 1, true),
    |g, x| convolve(g, x, 5, 2, true),
    connect,
    add,
    average,
    curve,
];

pub fn quantized(g: &mut Generator) {
    let dims = [g.choose(&[1, 1, 1, 2]), g.rng.i64(1..16), g.rng.i64(1..12), channels(g)];
    let image = g.source(&dims, Elem::I8);
    g.pool.push(image);
    for _ in 0..g.rng.usize(1..6) {
        let (layer, x) = (g.choose(LAYERS), g.pool[g.pool.len() - 1].clone());
        let y = layer(g, x);
        g.pool.push(y);
    }
}

fn numbers(g: &mut Generator, dims: &[i64], elem: Elem, reach: i64) -> Value {
    let all = Vec::from_iter((0..dims.iter().product()).map(|_| g.rng.i64(-reach..reach) as u64));
    let narrow = g.constant_of(&Dense::from_bits(elem, dims, all), reach as f64);
    g.convert(&narrow, Elem::I32)
}

fn centred(g: &mut Generator, x: &Value) -> Value {
    let zero = g.choose(&[0.0, -128.0, -128.0, 7.0, 127.0]);
    let (wide, zero) = (g.convert(x, Elem::I32), g.splat(&x.dims, Elem::I32, zero));
    g.map("subtract", &[&wide, &zero])
}

/// Factors near `usual`, of which powers of two make many ties.
fn requantize(g: &mut Generator, x: &Value, usual: f64, elem: Elem) -> Value {
    let count = if g.rng.bool() { x.dims[x.dims.len() - 1] } else { 1 };
    let factor = |g: &mut Generator| match g.rng.u8(..12) {
        0 => g.choose(&[0.0, 1e-12, 1.0, 2.5]),
        1..4 => usual.log2().round().exp2(),
        _ => usual * (0.3 + 2.0 * g.rng.f64()),
    };
    let factors = Vec::from_iter((0..count).map(|_| factor(g).to_bits()));
    let scales = Attr::Dense(Dense::from_bits(Elem::F64, &[count], factors));
    let (rounding, zero_point) = (g.choose(&["TWICE", "TWICE", "FLOAT64"]), g.choose(&[0, -128, -128, 5]));
    let [low, high] = match elem {
        Elem::I8 => g.choose(&[[-128, 127], [zero_point, 127], [zero_point, 90]]),
        _ => [i32::MIN, i32::MAX],
    };
    let rest = format!(
        "{{scales = {scales}, rounding = \"{rounding}\", zero_point = {zero_point} : i64, low = {low} : i64, \
         high = {high} : i64}}"
    );
    let y = g.fresh(&x.dims, elem);
    g.text += &format!("{} = \"cwise.requantize\"({}) {rest} : ({}) -> {}\n", y.name, x.name, x.ty(), y.ty());
    y
}

fn finish(g: &mut Generator, sums: &Value, terms: i64, reach: i64) -> Value {
    let bias = numbers(g, &sums.dims[3..], Elem::I32, 5000);
    let bias = g.moved("broadcast_in_dim", &bias, "{broadcast_dimensions = array<i64: 3>}", &sums.dims);
    let biased = g.map("add", &[sums, &bias]);
    requantize(g, &biased, 1.0 / reach as f64 / (terms as f64).sqrt(), Elem::I8)
}

fn convolve(g: &mut Generator, x: Value, taps: i64, stride: i64, is_depthwise: bool) -> Value {
    let ([top, bottom, left, right], mut dims) = windows(g, &x, taps, [stride, 1]);
    let groups = if is_depthwise { x.dims[3] } else { 1 };
    dims[3] = if is_depthwise { groups * g.choose(&[1, 1, 1, 2]) } else { channels(g) };
    let (input, reach) = (centred(g, &x), g.choose(&[8, 128, 128]));
    let weights = numbers(g, &[dims[3], taps, taps, x.dims[3] / groups], Elem::I8, reach);
    let rest = format!(
        "{{dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f]>, window_strides = {}, \
         padding = dense<[[{top}, {bottom}], [{left}, {right}]]> : tensor<2x2xi64>, \
         feature_group_count = {groups} : i64, batch_group_count = 1 : i64}}",
        array(&[stride; 2]),
    );
    let sums = g.op("convolution", &[&input, &weights], &rest, &dims, Elem::I32);
    finish(g, &sums, weights.count() / dims[3], reach)
}

fn connect(g: &mut Generator, x: Value) -> Value {
    let (rows, depth, units) = (x.dims[0], x.count() / x.dims[0], g.rng.i64(1..40));
    let flat = g.moved("reshape", &x, "", &[rows, depth]);
    let (input, reach) = (centred(g, &flat), g.choose(&[8, 128, 128]));
    let weights = numbers(g, &[units, depth], Elem::I8, reach);
    let rest = "{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>}";
    let sums = g.op("dot_general", &[&input, &weights], rest, &[rows, units], Elem::I32);
    let sums = g.moved("reshape", &sums, "", &[rows, 1, 1, units]);
    finish(g, &sums, depth, reach)
}

/// A skip connection, whose terms are brought to one scale with bits to spare.
fn add(g: &mut Generator, x: Value) -> Value {
    let alike: Vec<Value> = g.pool.iter().filter(|y| y.dims == x.dims).cloned().collect();
    let [a, b] = [g.choose(&alike), x].map(|term| {
        let (term, gain) = (centred(g, &term), g.splat(&term.dims, Elem::I32, f64::from(1 << 20)));
        let raised = g.map("multiply", &[&term, &gain]);
        requantize(g, &raised, 0.2, Elem::I32)
    });
    let sum = g.map("add", &[&a, &b]);
    requantize(g, &sum, 2e-6, Elem::I8)
}

fn average(g: &mut Generator, x: Value) -> Value {
    let wide = centred(g, &x);
    let init = g.splat(&[], Elem::I32, 0.0);
    let region = g.region(&[init.clone(), init.clone()], |g, x| vec![g.map("add", &[&x[0], &x[1]])]);
    let rest = format!("({region}) {{dimensions = array<i64: 1>}}");
    let sums = g.op("reduce", &[&wide, &init], &rest, &[x.dims[0], x.dims[2], x.dims[3]], Elem::I32);
    let sums = g.moved("reshape", &sums, "", &[x.dims[0], 1, x.dims[2], x.dims[3]]);
    requantize(g, &sums, 1.0 / x.dims[1] as f64, Elem::I8)
}

/// An activation that goes through floats, and may become a table.
fn curve(g: &mut Generator, x: Value) -> Value {
    let real = g.convert(&x, Elem::F32);
    let (size, gain) = (g.map("abs", &[&real]), g.splat(&x.dims, Elem::F32, 11.0));
    let root = g.map("sqrt", &[&size]);
    let scaled = g.map("multiply", &[&root, &gain]);
    g.convert(&scaled, Elem::I8)
}
