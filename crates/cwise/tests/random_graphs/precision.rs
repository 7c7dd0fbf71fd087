//! Products whose factors may be rounded: on this machine, in the interpreter, and on ARM64 under qemu.

use super::generate::Case;
use super::networks::network;
use super::targets::{can_link, shaped};
use super::{check, interpret, made_up, options, run, scheduled_for, seeds, with_quads, with_squares};
use cwise::{Precision, Target};
use cwise_ir::{Attr, Dense, Elem};
use cwise_kernel::{Broadcast, Op};
use std::collections::BTreeSet;

/// The networks' factors are small whole numbers, which bf16 holds.
#[test]
fn exact_factors_give_exact_results() {
    check(seeds(0..120).map(|seed| 2 * seed), (network, 12_000), |model, case, _| {
        let targets = [
            with_squares(made_up(4, 32, Broadcast::Lane)),
            with_quads(made_up(16, 32, Broadcast::Memory), Op::DotMixed),
        ];
        let mut results = vec![run(model, case, &options(|o| o.precision = Precision::Bf16))];
        for target in targets {
            let wanted =
                cwise_schedule::Options { precision: Precision::Bf16, ..scheduled_for(target, 2, false) };
            results.push(interpret(model, case, &wanted, &mut BTreeSet::new()));
        }
        results
    });
}

fn floats(shape: &[i64], values: &[f32]) -> Dense {
    Dense::from_bits(Elem::F32, shape, values.iter().map(|value| value.to_bits().into()))
}

/// Rows times constant weights, and for each result its exact value and the sum of its terms' magnitudes.
fn product(shape: [usize; 3], rng: &mut fastrand::Rng) -> (Case, Vec<[f64; 2]>) {
    scaled_product(shape, 1.0, rng)
}

/// The weights of the first column are multiplied by `scale`.
fn scaled_product(
    [rows, terms, columns]: [usize; 3],
    scale: f32,
    rng: &mut fastrand::Rng,
) -> (Case, Vec<[f64; 2]>) {
    let mut random =
        |count| Vec::from_iter((0..count).map(|_| (rng.f32() - 0.5) * 4f32.powi(rng.i32(-2..2))));
    let (mut input, mut weights) = (random(rows * terms), random(terms * columns));
    weights.iter_mut().step_by(columns).for_each(|weight| *weight *= scale);
    for (row, special) in
        [f32::from_bits(0x7fff_ffff), f32::from_bits(0xff80_0001), f32::INFINITY].into_iter().enumerate()
    {
        if rows > 4 {
            input[row * terms + 1] = special;
        }
    }
    let [x, w, y] =
        [[rows, terms], [terms, columns], [rows, columns]].map(|[a, b]| format!("tensor<{a}x{b}xf32>"));
    let text = format!(
        "func.func @main(%x: {x}) -> {y} {{
           %w = \"stablehlo.constant\"() {{value = {}}} : () -> {w}
           %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
           return %y : {y}
         }}",
        Attr::Dense(floats(&[terms as i64, columns as i64], &weights))
    );
    let exact = (0..rows * columns).map(|at| {
        let term = |k: usize| {
            f64::from(input[at / columns * terms + k]) * f64::from(weights[k * columns + at % columns])
        };
        [(0..terms).map(term).sum(), (0..terms).map(|k| term(k).abs()).sum()]
    });
    let exact = exact.collect();
    (Case { text, inputs: vec![floats(&[rows as i64, terms as i64], &input)], first_inexact: 0 }, exact)
}

/// The largest error, as a share of its result's magnitudes.
fn error(got: &[Dense], exact: &[[f64; 2]]) -> f64 {
    let share = |(bits, &[want, magnitudes]): (u64, &[f64; 2])| {
        let got = Elem::F32.decode(bits);
        assert!(
            want.is_finite() == got.is_finite()
                && (want.is_finite() || got == want || got.is_nan() && want.is_nan())
        );
        if want.is_finite() { (got - want).abs() / magnitudes } else { 0.0 }
    };
    got[0].bits().into_iter().zip(exact).map(share).fold(0.0, f64::max)
}

#[test]
fn each_factor_is_rounded_once_and_special_values_survive() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let shapes = [[1, 1024, 300], [7, 64, 33], [30, 18, 100], [13, 130, 70]];
    for (case, exact) in shapes.map(|shape| product(shape, rng)) {
        let model = cwise::load_bytes(case.text.clone()).unwrap();
        let natively =
            |precision| error(&run(&model, &case, &options(|o| o.precision = precision)).unwrap(), &exact);
        assert!(natively(Precision::F32) < 1e-6);
        assert!(natively(Precision::F16) < 1.0 / 1024.0);
        assert!(natively(Precision::Bf16) < 1.0 / 128.0);
        if !can_link(Target::Aarch64Linux) {
            continue;
        }
        let options = options(|o| (o.precision, o.cpu) = (Precision::Bf16, Some("neoverse-v1".into())));
        let calls = vec![(shaped(model.graph.clone()), case.inputs.clone())];
        let results = cwise_object::linked::run(calls, Target::Aarch64Linux, &options).unwrap();
        let error = error(results[0].as_ref().unwrap(), &exact);
        assert!((1e-5..1.0 / 128.0).contains(&error), "{error} on ARM64");
    }
}

#[test]
fn a_product_that_states_its_precision_keeps_it() {
    for shape in [[1, 1024, 600], [30, 64, 100]] {
        let (mut case, exact) = product(shape, &mut fastrand::Rng::with_seed(1));
        case.text = case.text.replace("[1] x [0]", "[1] x [0], precision = [HIGHEST, HIGHEST]");
        let model = cwise::load_bytes(case.text.clone()).unwrap();
        assert!(
            error(&run(&model, &case, &options(|o| o.precision = Precision::Bf16)).unwrap(), &exact) < 1e-6
        );
    }
}

#[test]
fn weights_are_stored_as_f16_unless_a_result_has_only_tiny_ones() {
    for (scale, errors) in [(1.0, 1e-6..1e-3), (1e-7, 0.0..1e-6)] {
        let (case, exact) = scaled_product([1, 1024, 3000], scale, &mut fastrand::Rng::with_seed(1));
        let model = cwise::load_bytes(case.text.clone()).unwrap();
        let error = error(&run(&model, &case, &options(|o| o.precision = Precision::F16)).unwrap(), &exact);
        assert!(errors.contains(&error), "{error} at {scale}");
    }
}

#[test]
fn integers_that_multiply_as_floats_are_not_rounded() {
    let [terms, columns] = [16, 1 << 17];
    let weight = |at: i64| at * 7919 % 80_001 - 40_000;
    let weights =
        Dense::from_bits(Elem::I32, &[terms, columns], (0..terms * columns).map(|at| weight(at) as u64));
    let [x, w, y] = [[1, terms], [terms, columns], [1, columns]].map(|[a, b]| format!("tensor<{a}x{b}xi32>"));
    let text = format!(
        "func.func @main(%x: {x}) -> {y} {{
           %low = stablehlo.constant dense<0> : {x}
           %high = stablehlo.constant dense<7> : {x}
           %small = stablehlo.clamp %low, %x, %high : {x}
           %w = \"stablehlo.constant\"() {{value = {}}} : () -> {w}
           %y = stablehlo.dot_general %small, %w, contracting_dims = [1] x [0] : ({x}, {w}) -> {y}
           return %y : {y}
         }}",
        Attr::Dense(weights)
    );
    let sum = |column: i64| (0..terms).map(|term| 3 * weight(term * columns + column)).sum::<i64>() as u64;
    let want = Dense::from_bits(Elem::I32, &[1, columns], (0..columns).map(sum));
    let model = cwise::load_bytes(text.clone()).unwrap();
    let case =
        Case { text, inputs: vec![Dense::from_bits(Elem::I32, &[1, terms], [3; 16])], first_inexact: 0 };
    for precision in [Precision::Bf16, Precision::F16] {
        let got = run(&model, &case, &options(|o| o.precision = precision)).unwrap();
        assert!(got[0].bits() == want.bits(), "{precision:?}");
    }
}

#[test]
fn strict_code_has_no_narrower_precision() {
    let (case, _) = product([2, 16, 4], &mut fastrand::Rng::with_seed(1));
    let model = cwise::load_bytes(case.text.clone()).unwrap();
    let refusal = run(&model, &case, &options(|o| (o.strict, o.precision) = (true, Precision::Bf16)));
    assert!(refusal.unwrap_err().contains("no other precision"));
}
