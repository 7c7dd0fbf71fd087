//! Brings every way of saying "this tensor is quantized" into one form: float ops between `tfl.quantize` and
//! `tfl.dequantize`, and weights that are quantized constants.

use crate::edit::{self, constant_of, floats, is, like, made_by, retyped};
use crate::numbers::{self, uniform};
use cwise_ir::{Dense, Elem, FloatKind, Graph, Layout, Op, Quant, Type, Value};
use std::sync::Arc;

fn real(ty: &Type) -> Type {
    ty.quant().map_or(ty.clone(), |quant| retyped(ty, Elem::Float(quant.expressed), None))
}

/// StableHLO defines an op on quantized types as: dequantize, compute, quantize.
pub fn unfold_quantized_ops(graph: &mut Graph) {
    for op in edit::ops(graph) {
        let Some(name) = graph.name(op).strip_prefix("stablehlo.") else { continue };
        let is_quantized =
            graph.operands(op).iter().chain(graph.results(op)).any(|&x| graph.ty(x).quant().is_some());
        let is_cast =
            matches!(name, "constant" | "return" | "bitcast_convert") || name.starts_with("uniform_");
        if !is_quantized || is_cast || !graph.regions(op).is_empty() {
            continue;
        }
        let cast = |graph: &mut Graph, name, x, ty: Type| {
            if *graph.ty(x) == ty { x } else { edit::unary(graph, op, name, x, ty) }
        };
        let operands = graph.operands(op).to_vec().into_iter().map(|x| {
            let ty = real(graph.ty(x));
            cast(graph, "tfl.dequantize", x, ty)
        });
        let (operands, stated) = (operands.collect(), graph.types(graph.results(op)));
        graph.attrs_mut(op).remove("compare_type");
        let results = edit::again(graph, op, operands, stated.iter().map(real).collect());
        let results: Vec<Value> =
            results.into_iter().zip(stated).map(|(y, ty)| cast(graph, "tfl.quantize", y, ty)).collect();
        graph.replace(op, &results);
    }
}

/// Gives `tfl` casts among another dialect's ops their names in the core, where they would else become arithmetic.
pub fn keep_from_lowering(graph: &mut Graph) {
    for op in edit::ops(graph) {
        let (&[x], &[y]) = (graph.operands(op), graph.results(op)) else { continue };
        let name = match &**graph.name(op) {
            "tfl.quantize" if graph.ty(y).quant().is_some() => "stablehlo.uniform_quantize",
            "tfl.dequantize" if graph.ty(x).quant().is_some() => "stablehlo.uniform_dequantize",
            _ => continue,
        };
        let cast = edit::unary(graph, op, name, x, graph.ty(y).clone());
        graph.replace(op, &[cast]);
    }
}

/// The signed type that a fake quantization rounds to. The range is moved so that 0 is one of its steps.
fn fake_type(graph: &Graph, op: Op) -> Option<Quant> {
    let (attrs, x) = (graph.attrs(op), *graph.operands(op).first()?);
    let bound = |at: usize, name| match graph.operands(op).get(at) {
        Some(&value) => constant_of(graph, value).filter(|values| values.elem() == Elem::F32).map(floats),
        None => Some(vec![attrs.float(name)? as f32]),
    };
    let (lows, highs, bits) = (bound(1, "low")?, bound(2, "high")?, attrs.int("num_bits")?);
    let (bottom, is_constant) =
        (i64::from(attrs.bool("narrow_range") == Some(true)), constant_of(graph, x).is_some());
    // A kernel clamps to all of its type.
    let fits =
        if is_constant { (2..=8).contains(&bits) } else { bits == 8 && bottom == 0 && lows.len() == 1 };
    (fits
        && edit::is_single(graph.ty(x))
        && lows.len() == highs.len()
        && lows.iter().zip(&highs).all(|(a, b)| a < b))
    .then_some(())?;
    let (top, half) = ((1 << bits) - 1, 1 << (bits - 1));
    let steps: Vec<f32> =
        lows.iter().zip(&highs).map(|(low, high)| (high - low) / (top - bottom) as f32).collect();
    let zero =
        |(low, step): (&f32, &f32)| ((bottom as f32 - low / step).round() as i64).clamp(bottom, top) - half;
    Some(Quant {
        expressed: FloatKind::F32,
        axis: if lows.len() > 1 { Some(graph.ty(x).dims()?.len() as i64 - 1) } else { None },
        zero_points: lows.iter().zip(&steps).map(zero).collect(),
        scales: steps.into_iter().map(f64::from).collect(),
        range: is_constant.then_some((bottom - half, top - half)),
    })
}

pub fn unfold_fake_quantization(graph: &mut Graph) {
    for op in edit::ops(graph) {
        if matches!(&**graph.name(op), "tfl.fake_quant" | "cwise.fake_quant")
            && let Some(quant) = fake_type(graph, op)
        {
            let y = round_trip(graph, op, graph.operands(op)[0], &Arc::new(quant));
            graph.replace(op, &[y]);
        }
    }
}

/// Quantizes `x` to 8 bits and dequantizes it, before `at`.
pub fn round_trip(graph: &mut Graph, at: Op, x: Value, quant: &Arc<Quant>) -> Value {
    let ty = graph.ty(x).clone();
    let stored = edit::unary(graph, at, "tfl.quantize", x, retyped(&ty, Elem::I8, Some(quant.clone())));
    edit::unary(graph, at, "tfl.dequantize", stored, ty)
}

/// What a `tfl.dequantize` was given to make this value.
pub fn stored(graph: &Graph, value: Value) -> Option<Value> {
    made_by(graph, value, "tfl.dequantize")
        .map(|op| graph.operands(op)[0])
        .filter(|&x| graph.ty(x).quant().is_some())
}

/// Simplifies the casts themselves. Each is signed where no one sees its integers, since only signed kernels take a
/// scale for each channel. A model that is given unsigned ones keeps them, as a layer's operands must agree.
pub fn simplify(graph: &mut Graph) {
    let bodies = graph.ops(graph.top()).flat_map(|function| graph.regions(function).concat());
    let is_unsigned = bodies
        .flat_map(|body| graph.arguments(body))
        .any(|&x| graph.ty(x).quant().is_some() && graph.ty(x).elem() == Some(Elem::UInt(8)));
    for op in edit::ops(graph).into_iter().filter(|&op| !graph.results(op).is_empty()).collect::<Vec<_>>() {
        let (result, x) = (graph.results(op)[0], graph.operands(op).first().copied());
        let is_cast =
            |&(user, _): &(Op, u32)| is(graph, user, "tfl.dequantize") || is(graph, user, "tfl.quantize");
        let (is_hidden, ty) = (graph.uses(result).iter().all(is_cast), graph.ty(result).clone());
        let new = match (&**graph.name(op), x, ty.quant()) {
            ("tfl.quantize", Some(x), Some(wanted)) => {
                let x = unrounded(graph, x);
                let (mut elem, mut wanted) = (ty.elem().unwrap_or(Elem::I8), wanted.clone());
                if is_hidden && (2..8).contains(&elem.bits()) && constant_of(graph, x).is_some() {
                    let (least, most) = elem.integer_range();
                    let range = wanted.range.or(Some((least as i64, most as i64)));
                    elem = if least < 0 { Elem::I8 } else { Elem::UInt(8) };
                    wanted = Arc::new(Quant { range, ..Quant::clone(&wanted) });
                }
                if is_hidden && elem == Elem::UInt(8) && !is_unsigned {
                    (elem, wanted) = (Elem::I8, Arc::new(signed(&wanted)));
                }
                match constant_of(graph, x).filter(|values| values.elem() == Elem::F32) {
                    Some(values) => {
                        let integers = numbers::quantized(values, elem, &wanted);
                        edit::constant(graph, op, integers, Some(wanted))
                    }
                    None => edit::unary(graph, op, "tfl.quantize", x, retyped(&ty, elem, Some(wanted))),
                }
            }
            // A sum in 32 bits is as good as a float, and so is a bias, which its layer quantizes again.
            ("tfl.dequantize", Some(x), _)
                if graph.ty(x).elem() == Some(Elem::I32) && edit::is_single(&ty) =>
            {
                match (constant_of(graph, x), graph.ty(x).quant()) {
                    (Some(values), Some(quant)) => {
                        let values = edit::from_floats(values.shape(), &numbers::dequantized(values, quant));
                        edit::constant(graph, op, values, None)
                    }
                    _ if unrounded(graph, x) != x => unrounded(graph, x),
                    _ => continue,
                }
            }
            ("stablehlo.transpose" | "stablehlo.reshape" | "stablehlo.reverse", ..) => {
                match moved_weights(graph, op) {
                    Some(moved) => moved,
                    None => continue,
                }
            }
            _ => continue,
        };
        graph.replace(op, &[new]);
    }
}

fn signed(quant: &Quant) -> Quant {
    let (zero_points, range) = (quant.zero_points.iter().map(|zero| zero - 128).collect(), quant.range);
    Quant { zero_points, range: range.map(|(low, high)| (low - 128, high - 128)), ..quant.clone() }
}

/// The floats that were quantized to 32 bits to make `x`, or else `x`.
fn unrounded(graph: &Graph, x: Value) -> Value {
    let cast = made_by(graph, x, "tfl.quantize").filter(|_| graph.ty(x).elem() == Some(Elem::I32));
    cast.map(|op| graph.operands(op)[0]).filter(|&y| edit::is_single(graph.ty(y))).unwrap_or(x)
}

/// Lays weights out anew before they are dequantized, with their scales along the dimension where they land.
fn moved_weights(graph: &mut Graph, op: Op) -> Option<Value> {
    let (x, ty) = (stored(graph, graph.operands(op)[0])?, graph.ty(graph.results(op)[0]).clone());
    let (old, view) = (graph.ty(x).quant()?.clone(), cwise_stablehlo::view(graph, op)?);
    let from = Layout::dense(graph.ty(x).fixed_dims()?);
    let lands = |axis: i64| view.dims().position(|dim| Some(dim) == from.dims().nth(axis as usize));
    let moved = match old.axis {
        Some(_) if old.scales.len() == 1 => Arc::new(uniform(old.scales[0], old.zero_points[0])),
        Some(axis) => Arc::new(Quant { axis: Some(lands(axis)? as i64), ..Quant::clone(&old) }),
        None => old.clone(),
    };
    let x = match constant_of(graph, x).map(|values: &Dense| values.view(&view)) {
        Some(values) => edit::constant(graph, op, values, Some(moved)),
        None => {
            let source = graph.operands(made_by(graph, x, "tfl.quantize").filter(|_| old.axis.is_some())?)[0];
            let (elem, plain) = (graph.ty(x).elem()?, like(&ty, graph.ty(source)));
            plain.quant().is_none().then_some(())?;
            let source = edit::again(graph, op, vec![source], vec![plain])[0];
            edit::unary(graph, op, "tfl.quantize", source, retyped(&ty, elem, Some(moved)))
        }
    };
    Some(edit::unary(graph, op, "tfl.dequantize", x, ty))
}
