//! Ops that native code runs as routines, and the types that only stand between ops.

use crate::generate::{Generator, Value, array, list};
use cwise_ir::{Elem, FloatKind};

/// Most of these comparisons are no order at all.
pub fn sort(g: &mut Generator, x: Value) -> Value {
    if x.dims.is_empty() {
        return x;
    }
    let (axis, elem) = (g.rng.usize(..x.dims.len()), g.elem());
    let operands = [x.clone(), g.like(&x.dims, elem)];
    let scalars = [x.elem, x.elem, elem, elem].map(|elem| g.fresh(&[], elem));
    let region = g.region(&scalars, |g, pairs| {
        let direction = g.choose(&["LT", "GT", "LE", "NE"]);
        let first = g.compare(direction, &pairs[0], &pairs[1], "");
        let second = g.compare("LT", &pairs[2], &pairs[3], "");
        vec![if g.chance(3) { g.map("xor", &[&first, &second]) } else { first }]
    });
    let results = g.ops("sort", &operands, &format!("({region}) {{dimension = {axis} : i64}}"), &operands);
    g.choose(&results)
}

/// A cumulative op, from either end of one dimension.
pub fn scan(g: &mut Generator, x: Value) -> Value {
    let Some(axis) = g.rng.choice(0..x.dims.len()).filter(|&axis| x.count() * x.dims[axis] < 200_000) else {
        return x;
    };
    let names: &[&str] = match x.elem {
        Elem::Bool => &["and", "or", "xor"],
        Elem::Float(_) if g.strict => &["add", "multiply", "maximum"],
        Elem::F32 | Elem::F64 => &["add", "add", "maximum", "minimum"],
        Elem::Float(_) => &["maximum", "minimum"],
        _ => &["add", "multiply", "maximum", "minimum", "and", "or", "xor"],
    };
    let (name, is_reversed) = (g.choose(names), g.chance(3));
    let (x, init) = match name {
        "add" | "xor" => (g.tame(&x), g.splat(&[], x.elem, 0.0)),
        "multiply" => (x.clone(), g.splat(&[], x.elem, 1.0)),
        _ => (x.clone(), g.like(&[], x.elem)),
    };
    let window = Vec::from_iter((0..x.dims.len()).map(|d| if d == axis { x.dims[d].max(1) } else { 1 }));
    let edges = |size: &i64| format!("{:?}", if is_reversed { [0, size - 1] } else { [size - 1, 0] });
    let region = g.region(&[init.clone(), init.clone()], |g, x| vec![g.map(name, &[&x[0], &x[1]])]);
    let rest = format!(
        "({region}) {{window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>}}",
        array(&window),
        list(window.iter().map(edges)),
        window.len()
    );
    g.op("reduce_window", &[&x, &init], &rest, &x.dims, x.elem)
}

/// Computes in a type of fewer than 16 bits, and converts back.
pub fn narrow(g: &mut Generator, x: Value) -> Value {
    let floats = FloatKind::ALL.iter().filter(|kind| kind.bits() < 16).map(|&kind| Elem::Float(kind));
    let elem = g.choose(
        &floats
            .chain([2, 4].into_iter().flat_map(|bits| [Elem::Int(bits), Elem::UInt(bits)]))
            .collect::<Vec<_>>(),
    );
    let other = g.like(&x.dims, Elem::F32);
    let [a, b] = [&x, &other].map(|value| g.op("convert", &[value], "", &x.dims, elem));
    let result = match g
        .choose(&["add", "subtract", "multiply", "divide", "maximum", "minimum", "negate", "convert"])
    {
        "convert" => a,
        "negate" => g.map("negate", &[&a]),
        name => g.map(name, &[&a, &b]),
    };
    g.op("convert", &[&result], "", &x.dims, Elem::F32)
}

/// Splits integers into narrower ones, and perhaps joins them again.
pub fn regroup(g: &mut Generator, x: Value) -> Value {
    let part = g.choose(&[Elem::UInt(2), Elem::Int(4), Elem::I8, Elem::UInt(16)]);
    if !x.elem.is_integer() || x.elem.bits() <= part.bits() || x.count() > 200 || x.dims.len() > 3 {
        return x;
    }
    let dims = [&x.dims[..], &[(x.elem.bits() / part.bits()).into()]].concat();
    let parts = g.op("bitcast_convert", &[&x], "", &dims, part);
    let parts = g.map("not", &[&parts]);
    if g.rng.bool() {
        g.op("bitcast_convert", &[&parts], "", &x.dims, x.elem)
    } else {
        g.op("convert", &[&parts], "", &dims, Elem::I32)
    }
}
