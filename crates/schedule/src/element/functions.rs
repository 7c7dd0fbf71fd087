//! The element-wise functions that are too long for a row of the table.

use super::bits::{as_integer, extend, sign_bit, wrap_bits};
use super::storage::{from_stored, held_as, to_stored, to_stored_exactly};
use cwise_ir::Elem;
use cwise_kernel::{Scalar, V};

/// The operands, of which the last is repeated if there are fewer than three.
#[derive(Clone, Copy)]
pub struct Args<'b> {
    pub x: V<'b>,
    pub y: V<'b>,
    pub z: V<'b>,
    /// The type of the last operand.
    pub from: Elem,
    /// The type of the result.
    pub to: Elem,
}

pub fn is_unsigned(elem: Elem) -> bool {
    matches!(elem, Elem::UInt(_))
}

pub fn bitcast(Args { x, from, to, .. }: Args) -> V {
    from_stored(to, wrap_bits(to, as_integer(to_stored_exactly(from, x))))
}

/// A value whose signed order is the element's order.
pub fn ordered(elem: Elem, value: V) -> V {
    match elem {
        Elem::Bool => to_stored(elem, value),
        Elem::UInt(32 | 64) => value ^ sign_bit(value),
        _ => value,
    }
}

pub fn total_order(bits: V, elem: Elem) -> V {
    bits.lt(0).select(bits ^ i64::MAX >> (64 - elem.bits()), bits)
}

/// An operand that is a constant other than NaN, its value, and the other operand.
fn against_constant<'b>(x: V<'b>, y: V<'b>) -> Option<(V<'b>, f64, V<'b>)> {
    [(x, y), (y, x)]
        .into_iter()
        .find_map(|(bound, other)| Some((bound, bound.as_float_const().filter(|c| !c.is_nan())?, other)))
}

pub fn maximum<'b>(elem: Elem, x: V<'b>, y: V<'b>) -> V<'b> {
    match elem {
        Elem::Bool => x | y,
        Elem::Float(_) => match against_constant(x, y) {
            // Adding +0 turns the -0 that survives into +0.
            Some((bound, value, other)) if value.to_bits() == 0 => bound.max(other) + 0.0,
            Some((bound, _, other)) => bound.max(other),
            // The two orders differ only for a NaN, which the `or` keeps, and for zeros of both signs,
            // where -0 - -0 is +0.
            None => {
                let one = x.max(y);
                let other = y.max(x);
                (one | other) - (one ^ other)
            }
        },
        _ => ordered(elem, ordered(elem, x).max(ordered(elem, y))),
    }
}

pub fn minimum<'b>(elem: Elem, x: V<'b>, y: V<'b>) -> V<'b> {
    match elem {
        Elem::Bool => x & y,
        Elem::Float(_) => match against_constant(x, y) {
            Some((bound, value, other)) if value.to_bits() != (-0f64).to_bits() => bound.min(other),
            _ => x.min(y) | y.min(x),
        },
        _ => ordered(elem, ordered(elem, x).min(ordered(elem, y))),
    }
}

/// By repeated squaring. A negative power of anything but ±1 is 0.
pub fn integer_power(Args { x, y, from, .. }: Args) -> V {
    let powers =
        x.builder.repeat(&[x.constant(1), x, if is_unsigned(from) { y } else { y.abs() }], |state| {
            let product = state[0];
            let square = state[1];
            let rest = state[2];
            let product = (rest & 1).eq(0).select(product, product * square);
            (vec![product, square * square, rest.ushr(1)], rest.ushr(1).ne(0).any())
        });
    if is_unsigned(from) { powers[0] } else { (y.ge(0) | x.abs().eq(1)).select(powers[0], 0) }
}

pub fn is_shift(a: Args) -> V {
    let bits = i64::from(a.from.bits());
    match a.y.as_const() {
        Some(amount) => a.y.builder.bits(a.y.ty().of(Scalar::Bool), (0..bits).contains(&amount).into()),
        None => a.y.ult(bits),
    }
}

pub fn count_ones(x: V) -> V {
    let pairs = x - (x.ushr(1) & 0x5555_5555_5555_5555);
    let nibbles = (pairs & 0x3333_3333_3333_3333) + (pairs.ushr(2) & 0x3333_3333_3333_3333);
    let bytes = (nibbles + nibbles.ushr(4)) & 0x0f0f_0f0f_0f0f_0f0f;
    (bytes * 0x0101_0101_0101_0101).ushr(i64::from(x.ty().scalar.bits()) - 8)
}

pub fn count_leading_zeros(Args { x, from, .. }: Args) -> V {
    let smeared =
        (0..from.bits().ilog2()).fold(extend(x, from.bits(), false), |x, step| x | x.ushr(1 << step));
    x.constant(i64::from(from.bits())) - count_ones(smeared)
}

fn with_sign_of<'b>(magnitude: V<'b>, x: V<'b>) -> V<'b> {
    (as_integer(magnitude) | (as_integer(x) & sign_bit(x))).bitcast(x.ty().scalar)
}

pub fn sign(Args { x, from, .. }: Args) -> V {
    match from {
        Elem::Float(_) => x.abs().gt(0.0).select(with_sign_of(x.constant(1.0), x), x),
        Elem::UInt(_) => x.eq(0).select(x, 1),
        _ => x.max(-1).min(1),
    }
}

pub fn round_away(Args { x, .. }: Args) -> V {
    // A whole half would carry the float just below it up to 1.
    let nearly_half =
        if x.ty().scalar == Scalar::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
    (x + with_sign_of(x.constant(nearly_half), x)).trunc()
}

pub fn convert(Args { x, from, to, .. }: Args) -> V {
    let scalar = held_as(to);
    match (from, to) {
        (Elem::Float(_), Elem::Bool) => x.ne(0.0),
        (_, Elem::Bool) => x.ne(0),
        (Elem::Bool, _) => to_stored(from, x).convert(scalar),
        (Elem::F64, _) if to.is_narrow_float() => round_to_odd(x),
        (Elem::Float(_), Elem::Float(_)) => x.convert(scalar),
        (Elem::Float(_), _) => saturate(x, to),
        (Elem::UInt(32), _) if scalar.bits() == 64 => (x.convert(Scalar::I64) & 0xffff_ffff).convert(scalar),
        (Elem::UInt(32), Elem::Float(_)) => {
            x.ushr(16).convert(scalar).fma(65536.0, (x & 0xffff).convert(scalar))
        }
        // Halving keeps the lost bit, which may decide the rounding.
        (Elem::UInt(64), Elem::Float(_)) => {
            x.lt(0).select((x.ushr(1) | (x & 1)).convert(scalar) * 2.0, x.convert(scalar))
        }
        _ => x.convert(scalar),
    }
}

/// The neighbouring f32 whose last bit is set, unless one is exact. Rounding that again is as good as rounding once.
fn round_to_odd(x: V) -> V {
    let nearest = x.convert(Scalar::F32);
    let bits = as_integer(nearest);
    let back = nearest.convert(Scalar::F64);
    let truncated = back.abs().gt(x.abs()).select(bits - 1, bits);
    back.eq(x).select(bits, truncated | 1).bitcast(Scalar::F32)
}

/// The integer nearest to a float's whole part. NaN gives 0.
fn saturate(x: V, to: Elem) -> V {
    let scalar = held_as(to);
    let bits = to.bits() as i32;
    // No NaN is converted: on POWER, qemu 7.2 would spoil the other lanes.
    let x = if is_unsigned(to) { x.gt(0.0) } else { x.eq(x) }.select(x, 0.0);
    let half = 2f64.powi(bits - 1);
    let whole = x.convert(scalar);
    if is_unsigned(to) {
        let whole = x.lt(half).select(whole, (x - half).convert(scalar) | 1i64 << (bits - 1));
        return x.lt(2.0 * half).select(whole, -1);
    }
    let least = -1i64 << (bits - 1);
    x.lt(half).select(x.gt(-half).select(whole, least), !least)
}
