//! Turns float ops between `tfl.dequantize` and `tfl.quantize` into integer ops.

use crate::annotations::stored;
use crate::edit::{self, constant_of, floats, is, is_single, like, retyped};
use crate::layer::{Layer, has_activation};
use crate::limits;
use crate::numbers::{self, bounds, spanning, uniform};
use cwise_ir::{Elem, Graph, Op, Quant, Type, Value};
use cwise_tflite::kernels::Runtime;
use std::sync::Arc;

/// How many moves are followed back to a `tfl.dequantize`.
const MAX_MOVES: usize = 16;
const I16: Elem = Elem::Int(16);

/// How an integer kernel chooses the scale of its result. A row says so under `:int8`.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It takes any.
    Free,
    /// It only moves elements, which keep theirs.
    Moves,
    /// It averages elements, at their scale.
    Averages,
    /// In 8 bits it has this many steps to the unit, and this zero point.
    Fixed(f64, i64),
    /// Its result is an index or a truth value.
    Decides,
}

impl Kind {
    pub fn of(graph: &Graph, op: Op) -> Option<Kind> {
        let words = cwise_tflite::table().get(graph.name(op))?.property(":int8")?;
        let word = |at: usize| Some(&**words.get(at)?.word()?);
        Some(match word(0)? {
            "free" => Kind::Free,
            "moves" => Kind::Moves,
            "averages" => Kind::Averages,
            "fixed" => Kind::Fixed(word(1)?.parse().ok()?, word(2)?.parse().ok()?),
            "decides" => Kind::Decides,
            other => unreachable!("no kernel is of the kind {other}"),
        })
    }

    /// The scale that a kernel on `elem` insists on.
    pub fn fixed_scale(self, elem: Elem) -> Option<Quant> {
        match (self, elem) {
            (Kind::Fixed(steps, zero), Elem::I8) => Some(uniform(1.0 / steps, zero)),
            (Kind::Fixed(..), I16) => Some(uniform(1.0 / 32768.0, 0)),
            _ => None,
        }
    }
}

/// The type to which all the users of a value quantize it.
fn wanted(graph: &Graph, value: Value) -> Option<Type> {
    let quantized_to =
        |&(user, _): &(Op, u32)| is(graph, user, "tfl.quantize").then(|| graph.ty(graph.results(user)[0]));
    let first = quantized_to(graph.uses(value).first()?)?;
    let all_agree = graph.uses(value).iter().all(|usage| quantized_to(usage) == Some(first));
    (all_agree && is_per_tensor(first)).then(|| first.clone())
}

/// Whether a type is quantized with one scale.
fn is_per_tensor(ty: &Type) -> bool {
    ty.quant().is_some_and(|quant| quant.axis.is_none())
}

fn is_symmetric_16(ty: &Type) -> bool {
    ty.elem() == Some(I16) && ty.quant().is_some_and(|quant| quant.zero_points == [0])
}

/// Leaves the ops alone that `stays_float` names.
pub fn fuse(graph: &mut Graph, stays_float: &dyn Fn(Op) -> bool) {
    for op in edit::ops(graph).into_iter().rev().filter(|&op| !stays_float(op)) {
        quantize_before_moving(graph, op);
    }
    for op in edit::ops(graph) {
        if let Some(x) = requantizable_source(graph, op) {
            let ty = graph.ty(graph.results(op)[0]).clone();
            let y = requantized(graph, op, x, &ty);
            graph.replace(op, &[y]);
        } else if !stays_float(op) {
            integer_op(graph, op);
        }
    }
}

/// If an op quantizes what was just dequantized, the integers before, as long as a kernel can go between the two.
fn requantizable_source(graph: &Graph, op: Op) -> Option<Value> {
    if !is(graph, op, "tfl.quantize") {
        return None;
    }
    let x = stored(graph, graph.operands(op)[0])?;
    let from = graph.ty(x);
    let to = graph.ty(graph.results(op)[0]);
    let fits = from.elem()?.bits() <= 16 && is_per_tensor(from) && is_per_tensor(to);
    (fits && limits::allow(graph, op, &[from.quant()?], to.quant()?)).then_some(x)
}

/// Rounding commutes with moving, so the op before can be told the scale that the op after wants.
fn quantize_before_moving(graph: &mut Graph, op: Op) -> Option<()> {
    let &[result] = graph.results(op) else { return None };
    if Kind::of(graph, op)? != Kind::Moves || has_activation(graph, op) {
        return None;
    }
    let ty = wanted(graph, result).filter(|ty| ty.elem() == Some(Elem::I8) || is_symmetric_16(ty))?;
    for (at, x) in graph.operands(op).to_vec().into_iter().enumerate() {
        if is_single(graph.ty(x)) && !comes_quantized(graph, x) && constant_of(graph, x).is_none() {
            let y = crate::annotations::round_trip(graph, op, x, ty.elem()?, ty.quant()?);
            graph.set_operand(op, at, y);
        }
    }
    Some(())
}

/// Whether a value is dequantized, perhaps with a few moves since.
fn comes_quantized(graph: &Graph, value: Value) -> bool {
    let source = |&x: &Value| {
        let op = graph.producer(x).filter(|&op| Kind::of(graph, op) == Some(Kind::Moves))?;
        graph.operands(op).iter().copied().find(|&x| is_single(graph.ty(x)))
    };
    std::iter::successors(Some(value), source).take(MAX_MOVES).any(|x| stored(graph, x).is_some())
}

fn requantized(graph: &mut Graph, at: Op, x: Value, elements: &Type) -> Value {
    let ty = like(graph.ty(x), elements);
    if *graph.ty(x) == ty { x } else { edit::unary(graph, at, "tfl.quantize", x, ty) }
}

/// A float operand, other than a bias.
struct Input {
    place: usize,
    value: Value,
    /// The integers that it was dequantized from. Without them it is a constant.
    stored: Option<Value>,
}

/// The op's float operands, if each is dequantized or is a constant that can be quantized here.
fn inputs(graph: &Graph, op: Op, kind: Kind, layer: Option<Layer>) -> Option<Vec<Input>> {
    let mut inputs = vec![];
    for (place, &value) in graph.operands(op).iter().enumerate() {
        if !is_single(graph.ty(value)) || layer.is_some_and(|layer| place == layer.bias) {
            continue;
        }
        let stored = stored(graph, value);
        if stored.is_none() {
            let values = constant_of(graph, value).filter(|_| layer.is_none())?;
            if kind != Kind::Moves && !floats(values).iter().all(|number| number.is_finite()) {
                return None;
            }
        }
        inputs.push(Input { place, value, stored });
    }
    Some(inputs)
}

/// A type with the elements of the integer op's result, if a kernel takes these inputs.
fn result_elements(graph: &Graph, op: Op, kind: Kind, inputs: &[Input]) -> Option<Type> {
    let given: Vec<&Type> = inputs.iter().filter_map(|input| Some(graph.ty(input.stored?))).collect();
    let has_constants = given.len() < inputs.len();
    let first = *given.first()?;
    let elem = first.elem().filter(|_| Runtime::LiteRt.takes(graph.name(op), first))?;
    let is_plain =
        |ty: &Type| ty.elem() == Some(elem) && is_per_tensor(ty) && (elem.bits() == 8 || is_symmetric_16(ty));
    // A layer's weights may have a scale for each channel.
    let activations = if Layer::of(graph, op).is_some() { &given[..1] } else { &given[..] };
    if !activations.iter().all(|ty| is_plain(ty)) || (has_constants && elem == Elem::UInt(8)) {
        return None;
    }
    let is_alike = !has_constants && given.iter().all(|ty| ty.quant() == first.quant());
    let asked = wanted(graph, *graph.results(op).first()?);
    match kind {
        Kind::Moves if is_alike => Some(first.clone()),
        Kind::Averages => asked.map(|_| first.clone()),
        Kind::Free | Kind::Moves => asked.filter(is_plain),
        Kind::Fixed(..) => Some(retyped(&asked?, elem, Some(Arc::new(kind.fixed_scale(elem)?)))),
        Kind::Decides => Some(first.clone()),
    }
}

/// Replaces a float op by its integer form and a `tfl.dequantize`, if a kernel allows.
fn integer_op(graph: &mut Graph, op: Op) -> Option<()> {
    let kind = Kind::of(graph, op)?;
    let layer = Layer::of(graph, op);
    // Its integer kernel has no activation.
    if is(graph, op, "tfl.concatenation") && has_activation(graph, op) {
        return None;
    }
    let inputs = inputs(graph, op, kind, layer)?;
    let elements = result_elements(graph, op, kind, &inputs)?;
    let elem = elements.elem()?;
    let result = elements.quant()?;
    let quant_of = |input: &Input| match input.stored {
        _ if kind == Kind::Moves => Some(result.clone()),
        Some(x) => graph.ty(x).quant().cloned(),
        None => {
            let (low, high) = bounds(&floats(constant_of(graph, input.value)?));
            Some(Arc::new(spanning(elem, low, high)))
        }
    };
    let quants: Vec<Arc<Quant>> = inputs.iter().map(quant_of).collect::<Option<_>>()?;
    if !limits::allow(graph, op, &Vec::from_iter(quants.iter().map(Arc::as_ref)), result) {
        return None;
    }

    let mut operands = graph.operands(op).to_vec();
    if let Some(layer) = layer {
        operands[layer.bias] = integer_bias(graph, op, layer, result.scales[0])?;
    }
    for (input, quant) in inputs.into_iter().zip(quants) {
        operands[input.place] = match input.stored {
            Some(x) if kind == Kind::Moves => requantized(graph, op, x, &elements),
            Some(x) => x,
            None => {
                let values = numbers::quantized(constant_of(graph, input.value)?, elem, &quant);
                edit::constant(graph, op, values, Some(quant))
            }
        };
    }
    // With it, a sum of 16-bit values insists on scales that few have.
    if elem == I16 {
        graph.attrs_mut(op).remove("pot_scale_int16");
    }
    let stated = graph.types(graph.results(op));
    let types =
        stated.iter().map(|ty| if is_single(ty) { like(ty, &elements) } else { ty.clone() }).collect();
    let mut results = edit::again(graph, op, operands, types);
    for (y, ty) in results.iter_mut().zip(stated) {
        if is_single(&ty) {
            *y = edit::unary(graph, op, "tfl.dequantize", *y, ty);
        }
    }
    graph.replace(op, &results);
    Some(())
}

/// The bias in steps of the layer's sums, if its weights suit an integer kernel and the sums fit: 32 bits for
/// 8-bit inputs, and 48 of 64 for 16-bit ones.
fn integer_bias(graph: &mut Graph, op: Op, layer: Layer, result_step: f64) -> Option<Value> {
    let input = graph.ty(stored(graph, graph.operands(op)[layer.input])?);
    let weights = graph.ty(stored(graph, graph.operands(op)[Layer::WEIGHTS])?);
    let step = input.quant()?.scales[0];
    let of_weights = weights.quant()?;
    let is_symmetric = of_weights.zero_points.iter().all(|&zero| zero == 0);
    let suits = match (input.elem()?, weights.elem()?) {
        (Elem::I8 | I16, Elem::I8) => {
            is_symmetric && of_weights.axis.is_none_or(|axis| axis == layer.axis as i64)
        }
        (Elem::UInt(8), Elem::UInt(8)) => of_weights.axis.is_none(),
        _ => false,
    };
    if !suits {
        return None;
    }
    let (bias_elem, limit) =
        if input.elem()? == I16 { (Elem::I64, 2f64.powi(46)) } else { (Elem::I32, i32::MAX.into()) };
    let scales: Vec<f64> = of_weights.scales.iter().map(|scale| f64::from((scale * step) as f32)).collect();
    let biases = layer.biases(graph, op)?;
    let depth = weights.fixed_dims()?.iter().product::<i64>() / biases.len().max(1) as i64;
    let fits = |(&bias, &scale): (&f32, &f64)| {
        let steps = f64::from(bias).abs() / scale;
        let factor = scale / result_step;
        // A factor of 1 or more shifts each sum to the left first.
        let most = if factor < 0.99 { steps } else { (steps + 255.0 * 255.0 * depth as f64) * 2.0 * factor };
        (scale as f32).is_normal() && most < limit
    };
    if !biases.iter().zip(scales.iter().cycle()).all(fits) {
        return None;
    }
    let bias = graph.operands(op)[layer.bias];
    if graph.ty(bias).as_tensor().is_none() && &**graph.name(op) == "tfl.fully_connected" {
        return Some(bias);
    }
    let quant = Quant {
        axis: of_weights.axis.map(|_| 0),
        zero_points: vec![0; scales.len()],
        scales,
        ..uniform(1.0, 0)
    };
    let values = numbers::quantized(&edit::from_floats(&[biases.len() as i64], &biases), bias_elem, &quant);
    Some(edit::constant(graph, op, values, Some(Arc::new(quant))))
}
