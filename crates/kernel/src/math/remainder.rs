//! The remainder of a division of floats, which is always exact.

use super::{by_precision, fraction_bits, from_bits, to_bits, with_sign_of};
use crate::V;

/// `rest` modulo `step`, where their quotient has no more digits than a float.
fn reduce<'b>(rest: V<'b>, step: V<'b>) -> V<'b> {
    let left = (-(rest / step).trunc()).fma(step, rest);
    // The quotient may have been rounded up to a whole number.
    rest.lt(step).select(rest, left.lt(0.0).select(left + step, left))
}

/// As C's `fmod`.
pub fn remainder<'b>(x: V<'b>, y: V<'b>) -> V<'b> {
    let (size, divisor) = (x.abs(), y.abs());
    let quotient = (size / divisor).trunc();
    let mut left = (-quotient).fma(divisor, size);
    // A scalar may be carried by a loop, where a well predicted branch is quicker than a selection.
    if left.ty().is_vector() {
        left = left.lt(0.0).select(left + divisor, left);
    }
    let is_exact = left.ge(0.0) & quotient.lt((2i64 << fraction_bits(x)) as f64);
    with_sign_of(x.builder.rarely((!is_exact).any(), &[left], || vec![in_general(x, y)])[0], x)
}

/// The remainder's size. A huge quotient is worked off a significand at a time.
fn in_general<'b>(x: V<'b>, y: V<'b>) -> V<'b> {
    let (divisor, unit) = (y.abs(), 1i64 << fraction_bits(x));
    let start = (x.abs().lt(f64::INFINITY) & divisor.gt(0.0)).select(x.abs(), f64::NAN);
    let is_long = |rest: V<'b>| (rest / divisor).ge(2.0 * unit as f64);
    let shortened = x.builder.branch(
        is_long(start).any(),
        || {
            let is_subnormal = divisor.lt(by_precision(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
            let digits = to_bits(is_subnormal.select(divisor * unit as f64, divisor)) & (unit - 1);
            x.builder.repeat(&[start], |rest| {
                let exponent = ((to_bits(rest[0]) & -unit) - (fraction_bits(x) - 1) * unit).max(unit);
                let next = is_long(rest[0]).select(reduce(rest[0], from_bits(exponent | digits)), rest[0]);
                (vec![next], is_long(next).any())
            })
        },
        || vec![start],
    );
    reduce(shortened[0], divisor)
}
