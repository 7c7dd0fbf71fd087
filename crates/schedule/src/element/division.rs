//! Integer division. As in XLA, `x / 0` is -1, `x % 0` is `x`, and the least integer over -1 is itself.
//!
//! No target divides vectors of integers. But where both operands have fewer bits than a float's fraction, their
//! quotient is never rounded up to a whole number, so its whole part is right.

use super::bits::sign_bit;
use super::functions::{Args, is_unsigned};
use cwise_kernel::{Op, Scalar, Ty, V};

/// The most bits of integers that are divided as f32, and as f64.
const SINGLE_BITS: i64 = 23;
const DOUBLE_BITS: i64 = 52;

/// The most bits of a divisor by which any number is divided in two steps, and the lanes from which that pays.
const TWO_STEP_BITS: i64 = 61;
const LANES_FOR_TWO_STEPS: u8 = 8;

/// Types up to this wide need no test for that, and a constant divisor of theirs becomes a factor.
const SHORT_BITS: u32 = 16;
/// Makes a reciprocal too large by more than its rounding, and by less than one part in such an integer.
const NUDGE: f64 = 1.0 + 1.0 / (1 << 20) as f64;

pub fn quotient(a @ Args { x, y, from, .. }: Args) -> V {
    match y.as_const() {
        Some(0) => x.constant(-1),
        Some(-1) if !is_unsigned(from) => -x,
        Some(divisor) if from.bits() <= SHORT_BITS && divides_as_floats(x) && divisor.count_ones() > 1 => {
            (x.convert(Scalar::F32) * (NUDGE / divisor as f64)).convert(Scalar::I32)
        }
        Some(_) => plainly(a),
        None => y.eq(0).select(x.constant(-1), by_variable(a)),
    }
}

/// It shares the quotient, which a program that rounds down asks for as well.
pub fn remainder(a @ Args { x, y, from, .. }: Args) -> V {
    match y.as_const() {
        Some(divisor) if is_unsigned(from) && divisor.count_ones() == 1 => x & divisor.wrapping_sub(1),
        Some(_) => x - quotient(a) * y,
        None => x - by_variable(a) * y,
    }
}

/// A small core, which counts in 32 bits, keeps integers out of floats.
fn divides_as_floats(x: V) -> bool {
    x.ty().is_vector() && x.builder.index_type() == Ty::I64
}

fn plainly(Args { x, y, from, .. }: Args) -> V {
    if is_unsigned(from) { x.udiv(y) } else { x.sdiv(y) }
}

/// It gives `x` where `y` is 0.
fn by_variable(a @ Args { x, y, from, .. }: Args) -> V {
    let is_wide = x.ty().scalar == Scalar::I64;
    let y = y.eq(0).select(y.constant(1), y);
    let as_floats = || {
        let float = if is_wide { Scalar::F64 } else { Scalar::F32 };
        (x.convert(float) / y.convert(float)).convert(x.ty().scalar)
    };
    let as_integers = || {
        let may_overflow = !is_unsigned(from) && from.bits() == x.ty().scalar.bits();
        let y = if may_overflow { (y.eq(-1) & x.eq(sign_bit(x))).select(y.constant(1), y) } else { y };
        plainly(Args { y, ..a })
    };
    if !divides_as_floats(x) {
        return as_integers();
    }
    if from.bits() <= SHORT_BITS {
        return as_floats();
    }
    x.builder.instead_of(if is_unsigned(from) { Op::UDiv } else { Op::SDiv }, &[x, y], || {
        let sizes = if is_unsigned(from) { x | y } else { x.abs() | y.abs() };
        let is_long = sizes.ushr(if is_wide { DOUBLE_BITS } else { SINGLE_BITS }).gt(0).any();
        let at_length = || {
            if !is_wide || x.ty().lanes < LANES_FOR_TWO_STEPS {
                return vec![as_integers()];
            }
            let size = |n| if is_unsigned(from) { n } else { V::abs(n) };
            let in_steps = || {
                let quotient = in_two_steps(size(x), size(y));
                vec![if is_unsigned(from) { quotient } else { (x ^ y).lt(0).select(-quotient, quotient) }]
            };
            x.builder.branch(size(y).ushr(TWO_STEP_BITS).gt(0).any(), || vec![as_integers()], in_steps)
        };
        x.builder.branch(is_long, at_length, || vec![as_floats()])[0]
    })
}

/// The quotient of unsigned numbers of 64 bits. Each estimate is too small by design: the first by less than 2^16, and
/// the second, of what that leaves, by at most 1.
fn in_two_steps<'b>(x: V<'b>, y: V<'b>) -> V<'b> {
    const LESS_THAN_FOUR_ROUNDINGS: f64 = 1.0 - 1.0 / (1u64 << 50) as f64;
    let reciprocal = LESS_THAN_FOUR_ROUNDINGS / y.convert(Scalar::F64);
    let estimate = |n: V<'b>| (n.convert(Scalar::F64) * reciprocal).convert(Scalar::I64);
    let first = estimate(x.ushr(1)) << 1;
    let rest = x - first * y;
    let second = estimate(rest);
    let quotient = first + second;
    (rest - second * y).lt(y).select(quotient, quotient + 1)
}
