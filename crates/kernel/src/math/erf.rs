//! The error function.

use super::{at_most, polynomial, with_sign_of};
use crate::V;

/// erf(x) / x - 1, in x², up to 1.
const NEAR_ZERO: &[f64] = &[0.12837912, -0.37612325, 0.11280175, -0.026711227, 0.004917484, -0.00056312163];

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
    let a = at_most(x.abs(), 4.0);
    let near = polynomial(a * a, NEAR_ZERO).fma(a, a);
    let root = polynomial(a - 2.0, FAR);
    let square = root * root;
    with_sign_of(a.lt(1.0).select(near, (-square).fma(square, 1.0)), x)
}
