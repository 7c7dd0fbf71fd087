//! The exponential, and what is made from it. With x = k ln 2 + r, e^x = 2^k (1 + r + r² P(r)).

use std::f64::consts::{LN_2, LOG2_E};

use super::{
    at_most, by_precision, clamp, fraction_bits, from_bits, nearest_whole, polynomial, with_sign_of,
};
use crate::{Op, V};

/// What `LN_2` lacks of ln 2.
pub(super) const LN_2_LOST: f64 = 2.3190468138462996e-17;

/// (e^r - 1 - r) / r², for |r| up to half of ln 2.
pub(super) fn tail(r: V) -> V {
    const SINGLE: &[f64] = &[0.49999997, 0.16666546, 0.041667435, 0.008366265, 0.0013870675];
    const DOUBLE: &[f64] = &[
        0.5,
        0.1666666666666667,
        0.04166666666666667,
        0.008333333333326103,
        0.0013888888888883726,
        0.00019841269874932202,
        2.4801587325627418e-5,
        2.755725525875986e-6,
        2.7557273542102106e-7,
        2.5105275841936966e-8,
        2.0914728984148772e-9,
    ];
    polynomial(r, by_precision(r, SINGLE, DOUBLE))
}

fn exponent_bias(x: V) -> f64 {
    by_precision(x, 127.0, 1023.0)
}

/// x - k ln 2.
fn remainder<'b>(x: V<'b>, k: V<'b>) -> V<'b> {
    let high = by_precision(x, (LN_2 as f32).into(), LN_2);
    k.fma(-by_precision(x, LN_2 - high, LN_2_LOST), k.fma(-high, x))
}

/// 2^k e^r.
fn scaled_exp<'b>(k: V<'b>, r: V<'b>) -> V<'b> {
    small_exp(r).binary(Op::Scale, k)
}

fn small_exp(r: V) -> V {
    tail(r).fma(r, 1.0).fma(r, 1.0)
}

/// The whole number nearest to `x * factor`. With this bias, a target that must expand `scale` finds half of
/// that work done.
fn power_of_two(x: V, factor: f64) -> V {
    nearest_whole(x, factor, 2.0 * exponent_bias(x)).0
}

/// x, brought to where e^x has just overflowed or underflowed, and its k.
pub(super) fn in_range(x: V) -> (V, V) {
    let x = clamp(x, by_precision(x, -104.0, -746.0), by_precision(x, 89.0, 710.0));
    (x, power_of_two(x, LOG2_E))
}

/// e^x, within 1 ULP.
pub fn exp(x: V) -> V {
    exp_below_overflow(at_most(x, by_precision(x, 89.0, 710.0)))
}

fn exp_below_overflow(x: V) -> V {
    let least = x.constant(by_precision(x, -104.0, -746.0));
    let k = power_of_two(least.max(x), LOG2_E);
    // Masked scores underflow all the time, and a product that does so takes some CPUs a hundred cycles.
    x.le(least).select(x.constant(0.0), small_exp(remainder(least.max(x), k))).binary(Op::Scale, k)
}

/// 2^x, within 1 ULP, and exact for whole numbers.
pub fn exp2(x: V) -> V {
    let x = clamp(x, by_precision(x, -151.0, -1076.0), by_precision(x, 129.0, 1025.0));
    let k = power_of_two(x, 1.0);
    scaled_exp(k, (x - k) * LN_2)
}

/// e^x - 1, where 2^k is a normal number. It makes 0 of -0.
fn moderate_expm1(x: V) -> V {
    let (k, biased) = nearest_whole(x, LOG2_E, exponent_bias(x));
    let (r, scale) = (remainder(x, k), from_bits(biased << fraction_bits(x)));
    scale.fma(tail(r).fma(r * r, r), scale - 1.0)
}

/// e^x - 1, within 1.6 ULP.
pub fn expm1(x: V) -> V {
    let is_huge = x.gt(by_precision(x, 88.0, 709.0));
    let usual = moderate_expm1(x.constant(-40.0).max(x)) | (x & -0.0);
    x.builder.rarely(is_huge.any(), &[usual], || vec![is_huge.select(exp(x), usual)])[0]
}

/// The hyperbolic tangent, as t / (t + 2) with t = e^2|x| - 1, within 2.7 ULP.
pub fn tanh(x: V) -> V {
    let magnitude = at_most(x.abs(), 20.0);
    let t = moderate_expm1(magnitude + magnitude);
    with_sign_of(t / (t + 2.0), x)
}

/// 1 / (1 + e^-x), within 2.5 ULP.
pub fn logistic(x: V) -> V {
    // Beyond this the result is 1, and no slow subnormal need arise on the way.
    let small = exp_below_overflow(at_most(x, 80.0) | -0.0);
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}
