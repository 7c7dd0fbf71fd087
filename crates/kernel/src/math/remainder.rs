//! The remainder of a division of floats, which is always exact.

use super::{by_precision, fraction_bits, from_bits, to_bits, with_sign_of};
use crate::V;

/// `rest` modulo `step`, where their quotient has no more digits than a float.
fn reduce<'b>(rest: V<'b>, step: V<'b>) -> V<'b> {
    let left = (-(rest / step).trunc()).fma(step, rest);
    // The quotient may have been rounded up to a whole number.
    rest.lt(step).select(rest, left.lt(0.0).select(left + step, left))
}

/// As C's `fmod`. A huge quotient is worked off a significand at a time.
pub fn remainder<'b>(x: V<'b>, y: V<'b>) -> V<'b> {
    let (divisor, unit) = (y.abs(), 1i64 << fraction_bits(x));
    let start = (x.abs().lt(f64::INFINITY) & divisor.gt(0.0)).select(x.abs(), f64::NAN);
    let is_long = |rest: V<'b>| (rest / divisor).ge(2.0 * unit as f64);
    let shortened = x.builder.rarely(is_long(start).any(), &[start], || {
        let is_subnormal = divisor.lt(by_precision(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
        let digits = to_bits(is_subnormal.select(divisor * unit as f64, divisor)) & (unit - 1);
        x.builder.repeat(&[start], |rest| {
            let exponent = ((to_bits(rest[0]) & -unit) - (fraction_bits(x) - 1) * unit).max(unit);
            let next = is_long(rest[0]).select(reduce(rest[0], from_bits(exponent | digits)), rest[0]);
            (vec![next], is_long(next).any())
        })
    });
    with_sign_of(reduce(shortened[0], divisor), x)
}
