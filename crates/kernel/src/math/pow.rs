//! x^y as e^(y log x). The product's error is the result's relative error, so it is computed in pairs of floats.

use std::f64::consts::LN_2;
use std::ops::{Add, Mul};

use super::exp::{LN_2_LOST, in_range, tail};
use super::log::Reduced;
use super::{by_precision, polynomial, with_sign_of};
use crate::{Op, V};

/// The sum of a float and a much smaller one.
#[derive(Clone, Copy)]
struct Pair<'b> {
    high: V<'b>,
    low: V<'b>,
}

impl<'b> Pair<'b> {
    /// `lost` is what the `f64` lacks of the exact value.
    fn constant(like: V<'b>, value: f64, lost: f64) -> Self {
        let low = by_precision(like, value - f64::from(value as f32), lost);
        Pair { high: like.constant(value), low: like.constant(low) }
    }

    /// Exact, if `large` is 0 or no smaller than `small`.
    fn sum(large: V<'b>, small: V<'b>) -> Self {
        let high = large + small;
        Pair { high, low: (large - high) + small }
    }

    fn times(self, factor: V<'b>) -> Self {
        let high = self.high * factor;
        Pair { high, low: self.low.fma(factor, self.high.fma(factor, -high)) }
    }
}

impl Add for Pair<'_> {
    type Output = Self;

    /// The larger comes first.
    fn add(self, other: Self) -> Self {
        let Pair { high, low } = Pair::sum(self.high, other.high);
        Pair { high, low: low + (self.low + other.low) }
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Pair { high, low } = self.times(other.high);
        Pair { high, low: self.high.fma(other.low, low) }
    }
}

/// log(1 + f) = 2 z + z³ (2/3 + z² P(z²)), with z = f / (2 + f).
fn log_near_one(f: V) -> Pair {
    const SINGLE: &[f64] = &[0.40000153, 0.28547093, 0.23419517];
    const DOUBLE: &[f64] = &[
        0.4,
        0.2857142857142938,
        0.2222222222164882,
        0.1818181833699257,
        0.15384594791762352,
        0.13334813971292003,
        0.11705988156500907,
        0.11725771221811145,
    ];
    let reciprocal = 1.0 / (f + 2.0);
    let high = f * reciprocal;
    let z = Pair { high, low: (-high).fma(f, high.fma(-2.0, f)) * reciprocal };
    let (square, two_thirds) = (z * z, Pair::constant(f, 2.0 / 3.0, 3.700743415417188e-17));
    let rest = square.high * polynomial(square.high, by_precision(f, SINGLE, DOUBLE));
    let Pair { high, low } = Pair::sum(two_thirds.high, rest);
    Pair { high: z.high + z.high, low: z.low + z.low } + square * z * Pair { high, low: low + two_thirds.low }
}

fn exp(Pair { high, low }: Pair) -> V {
    let ((x, k), ln_2) = (in_range(high), Pair::constant(high, -LN_2, -LN_2_LOST));
    // Out of range, the low part may be a NaN.
    let low = x.eq(high).select(low, 0.0);
    let r = Pair::sum(k.fma(ln_2.high, x), k.fma(ln_2.low, low));
    let linear = Pair::sum(x.constant(1.0), r.high);
    let rest = tail(r.high).fma(r.high * r.high, r.low.fma(linear.high, linear.low));
    (linear.high + rest).binary(Op::Scale, k)
}

/// x^y, with the special cases of C's `pow`, within 1 ULP. So a result that a float can hold is exact.
pub fn pow<'b>(x: V<'b>, y: V<'b>) -> V<'b> {
    let lanes = x.ty().lanes.max(y.ty().lanes);
    let (x, y) = (x.splat(lanes), y.splat(lanes));
    let reduced = Reduced::of(x.abs());
    let log = Pair::constant(x, LN_2, LN_2_LOST).times(reduced.k()) + log_near_one(reduced.f);
    let is_one = y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & y.eq(y));
    let magnitude = is_one.select(x.constant(1.0), exp(log.times(y)));
    let (is_whole, half) = (y.trunc().eq(y), y * 0.5);
    let signed = (is_whole & half.trunc().ne(half)).select(magnitude | (x & -0.0), magnitude);
    (x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_whole).select(x.constant(f64::NAN), signed)
}

/// The cube root, within 1 ULP: an estimate by logarithms, then one step of Newton's method.
pub fn cbrt(x: V) -> V {
    let a = x.abs();
    let guess = super::exp2(super::log2(a) * (1.0 / 3.0));
    let root = (a / (guess * guess) - guess).fma(1.0 / 3.0, guess);
    (a.gt(0.0) & a.lt(f64::INFINITY)).select(with_sign_of(root, x), x)
}
