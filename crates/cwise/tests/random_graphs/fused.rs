//! Targets that have no fused multiply-add compute one with the same bits.

use super::generate::Case;
use super::targets::check_linked;
use super::{options, seeds};
use cwise::Target;
use cwise_ir::{Dense, Elem, FloatKind};
use cwise_object::linked::Tools;
use fastrand::Rng;

const COUNT: i64 = 20_003;

/// Few digits make ties, and extreme exponents make subnormals and infinities.
fn awkward(rng: &mut Rng, kind: FloatKind) -> f64 {
    let (digits, reach) = if kind == FloatKind::F32 { (24, 150) } else { (53, 1075) };
    let bits = match rng.u8(..3) {
        0 => rng.u64(..),
        1 => rng.u64(..) & rng.u64(..) & rng.u64(..) & rng.u64(..),
        _ => (1 << rng.u32(..64)) | (1 << rng.u32(..64)),
    };
    let size = (1 << (digits - 1) | bits >> (64 - digits)) as f64 / (1u64 << digits) as f64;
    let exponent = *rng.choice(&[2, 30, reach / 2, reach]).unwrap();
    let value = match rng.u8(..30) {
        0 => *rng.choice(&[0.0, f64::INFINITY, f64::NAN]).unwrap(),
        _ => libm::scalbn(size, rng.i32(-exponent..exponent)),
    };
    kind.decode(kind.encode(if rng.bool() { value } else { -value }))
}

#[test]
fn fma_is_rounded_once_everywhere() {
    let known = |seed: u64| {
        let (rng, kind) = (&mut Rng::with_seed(seed), [FloatKind::F32, FloatKind::F64][seed as usize % 2]);
        let row = |_| {
            let [a, b, c] = [(); 3].map(|()| awkward(rng, kind));
            // Often the sum cancels.
            let c = if rng.u8(..3) == 0 { kind.decode(kind.encode(-a * b)) } else { c };
            let fused = match kind {
                FloatKind::F32 => (a as f32).mul_add(b as f32, c as f32).into(),
                _ => a.mul_add(b, c),
            };
            [a, b, c, fused].map(|value| kind.encode(value))
        };
        let rows = Vec::from_iter((0..COUNT).map(row));
        let [a, b, c, want] = [0, 1, 2, 3]
            .map(|at| Dense::from_bits(Elem::Float(kind), &[COUNT], rows.iter().map(|row| row[at])));
        let ty = format!("tensor<{COUNT}x{}>", Elem::Float(kind));
        let text = format!(
            "func.func @main(%a: {ty}, %b: {ty}, %c: {ty}) -> {ty} {{
              %y = \"stablehlo.fma\"(%a, %b, %c) : ({ty}, {ty}, {ty}) -> {ty}
              return %y : {ty}
            }}"
        );
        (seed, Case { text, inputs: vec![a, b, c], first_inexact: 1 }, vec![want])
    };
    let (cases, strict) = (Vec::from_iter(seeds(0..8).map(known)), options(|o| o.strict = true));
    for target in [Target::Wasm32, Target::C] {
        check_linked(&cases, target, &strict, &Tools::new(target, &strict).unwrap());
    }
}
