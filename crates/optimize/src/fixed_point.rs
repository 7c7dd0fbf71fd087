//! Requantizes without floats, for small cores. Every result stays as it is.
//!
//! LiteRT's two roundings are one shift of one sum. For a rounding in f64, a multiplier is searched for that steps from
//! each result to the next at the same input. If there is none, the op stays.

use crate::build::{Builder, ints};
use crate::rules::known;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Dense, Elem, Graph, Layout, NewOp, Op, Result, Value};
use cwise_stablehlo::build;
use std::ops::RangeInclusive;

/// The most results whose steps are compared for each channel.
const MAX_STEPS: i64 = 1 << 16;

/// As in `cwise.fixed_point`, of an input that has been shifted up by `gain`.
#[derive(Clone, Copy, Default)]
struct Channel {
    gain: i64,
    multiplier: i64,
    offset: i64,
    negative_offset: i64,
    shift: i64,
}

pub fn requantize_in_integers(graph: &mut Graph, table: &Table) -> Result<()> {
    for op in graph.walk(graph.top()) {
        if &**graph.name(op) == "cwise.requantize"
            && let Some(channels) = channels(graph, op)
        {
            replace(graph, table, op, &channels)?;
        }
    }
    Ok(())
}

fn channels(graph: &Graph, op: Op) -> Option<Vec<Channel>> {
    let attrs = graph.attrs(op);
    let x = graph.operands(op)[0];
    let [zero_point, low, high] =
        ["zero_point", "low", "high"].map(|name| i32::try_from(attrs.int(name)?).ok());
    let steps = i64::from(low?) - i64::from(zero_point?)..=i64::from(high?) - i64::from(zero_point?);
    let scales = attrs.dense("scales")?;
    let factors = Vec::from_iter(scales.bits().into_iter().map(|bits| scales.elem().decode(bits)));
    let dims = graph.ty(x).fixed_dims()?;
    let suits = matches!(graph.ty(x).elem()?, Elem::Int(..=32) | Elem::UInt(..=16))
        && known(graph, x).is_none()
        && !steps.is_empty()
        && (factors.len() == 1 || dims.last() == Some(&(factors.len() as i64)))
        && factors.iter().all(|factor| (0.0..1e9).contains(factor));
    let channel = |&factor: &f64| match attrs.str("rounding")? {
        "TWICE" => rounded_twice(factor, attrs.int("shift"), *steps.start() >= 0),
        "FLOAT64" => rounded_once(factor, &steps),
        _ => None,
    };
    factors.iter().filter(|_| suits).map(channel).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

/// The `e` for which a positive number is from half of `2^e` to below it.
fn exponent_of(factor: f64) -> i64 {
    (factor.to_bits() >> 52) as i64 - 1022
}

/// Where negative results are clamped away, it does not matter which way their halves go.
fn rounded_twice(factor: f64, stated_exponent: Option<i64>, is_rectified: bool) -> Option<Channel> {
    let exponent = stated_exponent.unwrap_or(exponent_of(factor));
    if exponent < -31 {
        return stated_exponent.is_none().then_some(Channel::default());
    }
    let (multiplier, exponent) = match (factor * 2f64.powi(31 - exponent as i32)).round() as i64 {
        0x8000_0000 if stated_exponent.is_none() => (0x4000_0000, exponent + 1),
        multiplier => (multiplier, exponent),
    };
    let down = (-exponent).max(0);
    (multiplier < 1 << 31 && exponent < 32).then_some(Channel {
        gain: exponent.max(0),
        multiplier,
        offset: (1 << 30) + if down > 0 { 1 << (30 + down) } else { 0 },
        negative_offset: if down > 0 && !is_rectified { -1 << 31 } else { 0 },
        shift: 31 + down,
    })
}

/// Multipliers of 31 bits are tried first, and then as long ones as leave room for all results.
fn rounded_once(factor: f64, steps: &RangeInclusive<i64>) -> Option<Channel> {
    if factor * 2f64.powi(31) < 0.5 {
        return Some(Channel::default());
    }
    let reach = steps.start().abs().max(steps.end().abs()) + 2;
    let longest = 60 - i64::from(reach.ilog2());
    let shifts = [31 - exponent_of(factor), longest].into_iter().filter(|shift| (1..=61).contains(shift));
    let near = |shift: i64| {
        let below = (factor * 2f64.powi(shift as i32)) as i64;
        [below.saturating_add(1), below].map(|multiplier| Channel {
            multiplier,
            offset: 1 << (shift - 1),
            shift,
            ..Channel::default()
        })
    };
    let is_usable = |channel: &Channel| {
        channel.multiplier < 1 << 31 || channel.shift == longest && channel.multiplier < 1 << 60
    };
    let mut candidates = shifts.flat_map(near).filter(is_usable);
    candidates.find(|channel| reach <= MAX_STEPS && steps_alike(channel, factor, steps))
}

/// Both functions rise, so they are equal if they are on either side of each step of one.
fn steps_alike(channel: &Channel, factor: f64, steps: &RangeInclusive<i64>) -> bool {
    let (low, high) = (*steps.start(), *steps.end());
    let agree = |x: i64| {
        let x = x.clamp(i32::MIN.into(), i32::MAX.into());
        let fixed =
            (i128::from(x) * i128::from(channel.multiplier) + i128::from(channel.offset)) >> channel.shift;
        fixed.clamp(low.into(), high.into()) as i64 == ((x as f64 * factor).round() as i64).clamp(low, high)
    };
    (low..high).all(|step| {
        let middle = ((step as f64 + 0.5) / factor).floor() as i64;
        (middle - 1..=middle + 2).all(agree)
    })
}

fn replace(graph: &mut Graph, table: &Table, op: Op, channels: &[Channel]) -> Result<()> {
    let mut attrs = Attrs::from_iter(
        ["zero_point", "low", "high"].map(|name| (name, Attr::int(graph.attrs(op).int(name).unwrap_or(0)))),
    );
    let numbers = channels.iter().flat_map(|it| [it.multiplier, it.offset, it.negative_offset, it.shift]);
    attrs.set("channels", ints(numbers));
    let (x, results) = (graph.operands(op)[0], graph.types(graph.results(op)));
    let builder = &mut Builder::before(graph, table, op);
    let mut x = builder.convert(x, Elem::I32)?;
    if channels.iter().any(|channel| channel.gain > 0) {
        x = shifted_up(builder, x, channels)?;
    }
    let result = builder.add(NewOp { attrs, ..NewOp::new("cwise.fixed_point", [x], results) });
    graph.replace(op, &result);
    Ok(())
}

/// As in LiteRT, it wraps around.
fn shifted_up(builder: &mut Builder, x: Value, channels: &[Channel]) -> Result<Value> {
    let dims = builder.dims(x)?;
    let mut strides = vec![0; dims.len()];
    if let Some(last) = strides.last_mut() {
        *last = i64::from(channels.len() > 1);
    }
    let factors = Dense::from_bits(
        Elem::I32,
        &[channels.len() as i64],
        channels.iter().map(|channel| 1 << channel.gain),
    );
    let factors =
        builder.add(build::constant(factors.view(&Layout::from_dims(dims.into_iter().zip(strides), 0))))[0];
    builder.plain("stablehlo.multiply", &[x, factors])
}
