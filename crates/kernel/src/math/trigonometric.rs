//! Sine and cosine. With x = k π/2 + r, the low bits of k choose between ±sin r and ±cos r.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{from_bits, nearest_whole, polynomial, to_bits};
use crate::{Op, Scalar, V};

/// Up to here, three floats hold enough of π/2.
const HUGE: f64 = 65536.0;

/// The bits of 2/π, after a word for those before the point.
const TWO_OVER_PI: [i64; 8] =
    [0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab];

/// r and k for a huge x, by the method of Payne and Hanek: the 96 bits of 2/π that matter at its exponent, times its
/// significand, give x · 2/π modulo 4, with 62 bits after the point.
fn reduce_huge(x: V) -> (V, V) {
    let bits = to_bits(x);
    let (significand, start) = ((bits & 0x7f_ffff) | 0x80_0000, (bits.ushr(23) & 0xff) - 120);
    let word = |i: usize| {
        let later = |word, n: usize| start.lt(32 * n as i64).select(word, TWO_OVER_PI[i + n]);
        (1..5).fold(bits.constant(TWO_OVER_PI[i]), later)
    };
    let window = |i: usize| (word(i) << (start & 31)) | word(i + 1).ushr(1).ushr(!start & 31);
    let carried = significand.binary(Op::UMulHigh, window(2));
    let low = significand * window(1) + carried;
    let high = significand * window(0) + significand.binary(Op::UMulHigh, window(1));
    let high = low.ult(carried).select(high + 1, high);

    let k = (high + (1 << 29)) >> 30;
    let fraction = high - (k << 30);
    let first = (fraction & -256).convert(Scalar::F32) * 0.5f64.powi(30);
    let second = ((fraction & 255) << 16 | low.ushr(16)).convert(Scalar::F32) * 0.5f64.powi(46);
    let sum = first + second;
    let rest = (low & 0xffff).convert(Scalar::F32).fma(0.5f64.powi(62), (first - sum) + second);
    let r = sum.fma(FRAC_PI_2, sum.fma(FRAC_PI_2 - f64::from(FRAC_PI_2 as f32), rest * FRAC_PI_2));
    // x - x makes a NaN of an infinity.
    #[allow(clippy::eq_op)]
    ((r ^ (x & -0.0)) + (x - x), x.lt(0.0).select(-k, k))
}

/// The sine of x + `quarters` π/2.
fn shifted_sine(x: V, quarters: f64) -> V {
    let (k, quadrant) = nearest_whole(x, FRAC_2_PI, quarters);
    // All parts are positive, so that -0 stays.
    let parts = [(FRAC_PI_2 as f32).next_down().into(), 7.5497894e-8, 5.3903025e-15];
    let r = parts.into_iter().fold(x, |rest, part: f64| k.fma(-part, rest));
    let is_huge = x.abs().gt(HUGE);
    let reduced = x.builder.rarely(is_huge.any(), &[r, quadrant], || {
        let (huge_r, huge_k) = reduce_huge(x);
        vec![is_huge.select(huge_r, r), is_huge.select(huge_k + quarters as i64, quadrant)]
    });
    let (r, quadrant) = (reduced[0], reduced[1]);
    let square = r * r;
    let sine = polynomial(square, &[-0.16666654, 0.008332106, -0.00019507846]).fma(r.fma(square, 0.0), r);
    let cosine = polynomial(square, &[1.0, -0.49999878, 0.041655347, -0.0013586077]);
    (quadrant & 1).eq(0).select(sine, cosine) ^ from_bits(quadrant.ushr(1) << 31)
}

/// The sine, within 2 ULP for any x.
pub fn sin(x: V) -> V {
    shifted_sine(x, 0.0)
}

/// The cosine, within 2 ULP for any x.
pub fn cos(x: V) -> V {
    shifted_sine(x, 1.0)
}
