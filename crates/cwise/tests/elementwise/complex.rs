//! Complex functions, and complex tensors through the ops that carry them.

use crate::{ENGINES, apply, gives, list, numbers, ulp};
use cwise_ir::{Dense, Elem, FloatKind};

const C64: Elem = Elem::Complex(FloatKind::F32);
const C128: Elem = Elem::Complex(FloatKind::F64);

/// Each function of -0.75 + 1.5i, computed with mpmath.
const KNOWN: &[(&str, [f64; 2])] = &[
    ("stablehlo.sqrt", [0.6808270643580653, 1.1016013305921617]),
    ("stablehlo.rsqrt", [0.4059668258203355, -0.6568681224822113]),
    ("stablehlo.cbrt", [0.9252071154660543, 0.745349472940396]),
    ("stablehlo.exponential", [0.03341388810231878, 0.47118326819860185]),
    ("stablehlo.exponential_minus_one", [-0.9665861118976812, 0.47118326819860185]),
    ("stablehlo.exp2", [0.3011435396297535, 0.5127045534540695]),
    ("stablehlo.log", [0.5170368837652692, 2.0344439357957027]),
    ("stablehlo.log_plus_one", [0.4191645952022216, 1.4056476493802699]),
    ("stablehlo.log2", [0.7459265481648374, 2.935082177139085]),
    ("stablehlo.logistic", [0.19887784013798362, 0.36527025798276636]),
    ("stablehlo.sine", [-1.6034935732013758, 1.5579700760145927]),
    ("stablehlo.cosine", [1.721231930505232, 1.451399407513992]),
    ("stablehlo.tan", [-0.0983878191396714, 0.9881121005704792]),
    ("stablehlo.tanh", [-1.5628689818694737, 0.10358061868779705]),
    ("stablehlo.sign", [-0.4472135954999579, 0.8944271909999159]),
    ("chlo.asin", [-0.4029108301465699, 1.2650750428933686]),
    ("chlo.acos", [1.9737071569414666, -1.2650750428933686]),
    ("chlo.atan", [-1.2251278624101656, 0.5315996311919018]),
    ("chlo.asinh", [-1.1627920981631037, 1.0242880572034125]),
    ("chlo.acosh", [1.2650750428933686, 1.9737071569414666]),
    ("chlo.atanh", [-0.207933335961523, 1.05713696075397]),
    ("chlo.sinh", [-0.0581683845016712, 1.2914400857052224]),
    ("chlo.cosh", [0.09158227260398998, -0.8202568175066205]),
    ("chlo.square", [-1.6875, -2.25]),
];

#[test]
fn functions_have_their_known_values_on_both_sides_of_the_real_axis() {
    for (elem, engine) in [C64, C128].into_iter().zip(ENGINES).chain([(C128, ENGINES[0])]) {
        for &(op, [x, y]) in KNOWN {
            let found = numbers(&apply(op, &[list(elem, &[-0.75, 1.5, -0.75, -1.5])], engine));
            for (&part, exact) in found.iter().zip([x, y, x, -y]) {
                assert!(ulp(elem.part().unwrap(), part, exact) <= 4.0, "{op} in {elem} gives {found:?}");
            }
        }
    }
}

#[test]
fn edges_keep_their_signs_and_do_not_overflow() {
    let (inf, pi, huge) = (f64::INFINITY, std::f64::consts::PI, 2f64.powi(1020));
    type Parts = [f64; 2];
    let cases: [(&str, &[Parts], Parts); 10] = [
        ("stablehlo.sqrt", &[[-4.0, -0.0]], [0.0, -2.0]),
        ("stablehlo.sqrt", &[[-inf, 1.0]], [0.0, inf]),
        ("stablehlo.log", &[[-1.0, -0.0]], [0.0, -pi]),
        ("stablehlo.exponential", &[[inf, 0.0]], [inf, 0.0]),
        ("stablehlo.tanh", &[[1000.0, 0.0]], [1.0, 0.0]),
        ("stablehlo.divide", &[[huge, huge], [huge, -huge]], [0.0, 1.0]),
        ("stablehlo.divide", &[[1.0, -1.0], [0.0, 0.0]], [inf, -inf]),
        ("stablehlo.power", &[[0.0, 0.0], [0.0, 0.0]], [1.0, 0.0]),
        ("stablehlo.maximum", &[[1.0, 2.0], [1.0, 3.0]], [1.0, 3.0]),
        ("stablehlo.minimum", &[[0.0, 9.0], [1.0, 3.0]], [0.0, 9.0]),
    ];
    for (op, arguments, wanted) in cases {
        let inputs: Vec<Dense> = arguments.iter().map(|z| list(C128, z)).collect();
        let found = numbers(&apply(op, &inputs, ENGINES[0]));
        assert_eq!(format!("{found:?}"), format!("{wanted:?}"), "{op} of {arguments:?}");
    }
}

#[test]
fn loops_sums_and_products_carry_both_parts() {
    let text = "func.func @main(%z: Z, %i: tensor<1xi32>) -> (C, C, C, Z, Z, tensor<10xf32>, Z) {
      %zero = stablehlo.constant dense<(0.0, 0.0)> : C
      %one = stablehlo.constant dense<(1.0, 0.0)> : C
      %sum = stablehlo.reduce(%z init: %zero) applies stablehlo.add across dimensions = [0] : (Z, C) -> C
      %two = stablehlo.slice %z [0:2] : (Z) -> tensor<2xcomplex<f32>>
      %product = stablehlo.reduce(%two init: %one) applies stablehlo.multiply across dimensions = [0]
        : (tensor<2xcomplex<f32>>, C) -> C
      %dot = stablehlo.dot_general %z, %z, contracting_dims = [0] x [0] : (Z, Z) -> C
      %start = stablehlo.constant dense<0> : tensor<i32>
      %turn = stablehlo.constant dense<(0.0, 1.0)> : Z
      %loop:2 = stablehlo.while(%w = %z, %n = %start) : Z, tensor<i32> cond {
        %end = stablehlo.constant dense<3> : tensor<i32>
        %more = stablehlo.compare LT, %n, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %step = stablehlo.constant dense<1> : tensor<i32>
        %m = stablehlo.add %n, %step : tensor<i32>
        %turned = stablehlo.multiply %w, %turn : Z
        stablehlo.return %turned, %m : Z, tensor<i32>
      }
      %scattered = \"stablehlo.scatter\"(%z, %i, %sum) ({
        ^bb0(%old: C, %new: C): stablehlo.return %new : C
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>}
        : (Z, tensor<1xi32>, C) -> Z
      %size = stablehlo.abs %z : (Z) -> tensor<10xf32>
      return %sum, %product, %dot, %loop#0, %scattered, %size, %z : C, C, C, Z, Z, tensor<10xf32>, Z
    }";
    let text = text.replace('Z', "tensor<10xcomplex<f32>>").replace('C', "tensor<complex<f32>>");
    let z = [3.0, 4.0, -5.0, 12.0].repeat(5);
    let scattered = [&z[..2], &[-10.0, 80.0], &z[4..]].concat();
    let (turned, sizes) = ([4.0, -3.0, 12.0, 5.0].repeat(5), [5.0, 13.0].repeat(5));
    gives(
        &text,
        &[list(C64, &z), list(Elem::I32, &[1.0])],
        &[&[-10.0, 80.0], &[-63.0, 16.0], &[-630.0, -480.0], &turned, &scattered, &sizes, &z],
    );
}

#[test]
fn sorting_orders_by_real_then_imaginary_part() {
    let text = "func.func @main(%z: Z) -> Z {
      %sorted = \"stablehlo.sort\"(%z) ({
        ^bb0(%a: C, %b: C):
          %less = stablehlo.compare LT, %a, %b : (C, C) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
      }) {dimension = 0} : (Z) -> Z
      return %sorted : Z
    }";
    let text = text.replace('Z', "tensor<3xcomplex<f32>>").replace('C', "tensor<complex<f32>>");
    gives(&text, &[list(C64, &[2.0, 0.0, 1.0, 5.0, 1.0, 4.0])], &[&[1.0, 4.0, 1.0, 5.0, 2.0, 0.0]]);
}
