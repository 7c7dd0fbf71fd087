//! The error function and its complement.

use super::{at_most, by_precision, exp, polynomial, with_sign_of};
use crate::{Scalar, V};

/// erf(x) / x - 1, in x², up to 1.
const NEAR_ZERO: &[f64] = &[0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163];
const NEAR_ZERO_DOUBLE: &[f64] = &[
    0.1283791670955126,
    -0.3761263890318375,
    0.11283791670954879,
    -0.026866170645076792,
    0.0052239776248180145,
    -0.000854832698083379,
    0.0001205533111164271,
    -1.4925595266831182e-05,
    1.6461000484121368e-06,
    -1.6350312701054695e-07,
    1.4659775274047436e-08,
    -1.1372848856791674e-09,
    5.957176147748911e-11,
];

/// The fourth root of 1 - erf(x), in x - 2, from 1 to 4. Beyond that erf rounds to 1.
const FAR: &[f64] = &[
    0.261522,
    -0.28886443,
    0.099141665,
    0.0069348654,
    -0.012217706,
    0.0014829236,
    0.0007076812,
    -0.000169265,
];

/// The error function, within 2 ULP.
pub fn erf(x: V) -> V {
    if x.ty().scalar == Scalar::F64 {
        let near = polynomial(x * x, NEAR_ZERO_DOUBLE).fma(x, x);
        return x.abs().lt(1.0).select(near, with_sign_of(1.0 - upper_tail(x.abs()), x));
    }
    let a = at_most(x.abs(), 4.0);
    let near = polynomial(a * a, NEAR_ZERO).fma(a, a);
    let root = polynomial(a - 2.0, FAR);
    let square = root * root;
    with_sign_of(a.lt(1.0).select(near, (-square).fma(square, 1.0)), x)
}

/// erfc x for x ≥ 0, as e^-x² (1 + P(q)) / (1 + 2x) with q = (x - c) / (x + c): the form of Shepherd and Laframboise.
fn upper_tail(x: V) -> V {
    const SINGLE: &[f64] = &[
        0.2769784,
        -0.092763916,
        -0.16603135,
        0.16405353,
        -0.054205094,
        -0.0080467295,
        0.008637486,
        0.0012777388,
        -0.0012505517,
        -0.0003673553,
        2.4403427e-05,
    ];
    const DOUBLE: &[f64] = &[
        0.2329951186255525,
        -0.13962111684056253,
        0.015379652102619577,
        0.06809705425469348,
        -0.10103906603629562,
        0.09373283499832133,
        -0.06633036581238848,
        0.037167515537923856,
        -0.0161977340561945,
        0.005031969974281509,
        -0.0007577732964680665,
        -0.00019925667581183356,
        0.0001506216960395033,
        -2.4399275055200904e-05,
        -1.122205421113342e-05,
        5.709854006589377e-06,
        2.938178146676247e-07,
        -8.255617605150939e-07,
        7.463953515578836e-08,
        1.1011968670555476e-07,
        -1.79197149510146e-08,
        -1.4096548230144803e-08,
        1.8365592590468105e-09,
        1.2536727658145104e-09,
    ];
    let (x, c) = (at_most(x, by_precision(x, 10.25, 27.4)), by_precision(x, 2.0, 4.0));
    let p = polynomial((x / (x + c)).fma(2.0, -1.0), by_precision(x, SINGLE, DOUBLE));
    let (reciprocal, square) = (1.0 / x.fma(2.0, 1.0), x * x);
    let ratio = p.fma(reciprocal, reciprocal);
    // What the division and the square lose.
    let lost = (ratio.fma(x * -2.0, 1.0) - ratio + p).fma(reciprocal, (-x).fma(x, square) * ratio);
    let falling = exp(-square);
    falling.fma(ratio, falling * lost)
}

/// 1 - erf x, within 3 ULP.
pub fn erfc(x: V) -> V {
    let tail = upper_tail(x.abs());
    x.lt(0.0).select(2.0 - tail, tail)
}
