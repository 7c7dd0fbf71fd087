//! CHLO's ops that broadcast, scan and group, and composites that name an op.

use crate::{ENGINES, apply, gives, list, numbers};
use cwise_ir::{Dense, Elem};

#[test]
fn a_composite_is_the_op_that_it_names_if_that_fits() {
    let text = r#"func.func private @wrong(%x: T) -> T { return %x : T }
    func.func @main(%x: T) -> (T, T, T) {
      %0 = stablehlo.composite "cwise.logb" %x {decomposition = @wrong} : (T) -> T
      %1 = stablehlo.composite "chlo.square" %x {decomposition = @wrong} : (T) -> T
      %2 = stablehlo.composite "cwise.ilog2" %x {decomposition = @wrong} : (T) -> T
      return %0, %1, %2 : T, T, T
    }"#;
    gives(&text.replace('T', "tensor<1xf32>"), &[list(Elem::F32, &[9.0])], &[&[3.0], &[81.0], &[9.0]]);
}

#[test]
fn operands_stretch_at_the_end_or_where_they_are_told() {
    let text = r#"func.func @main(%x: V) -> (M, M) {
      %m = chlo.constant dense<[[10.0, 20.0], [30.0, 40.0]]> : M
      %0 = chlo.broadcast_add %m, %x : (M, V) -> M
      %1 = chlo.broadcast_subtract %x, %m {broadcast_dimensions = array<i64: 0>} : (V, M) -> M
      %2 = "chlo.constant_like"(%1) {value = -1.0 : f32} : (M) -> M
      %3 = stablehlo.multiply %1, %2 : M
      return %0, %3 : M, M
    }"#;
    let text = text.replace('V', "tensor<2xf32>").replace('M', "tensor<2x2xf32>");
    gives(&text, &[list(Elem::F32, &[1.0, 2.0])], &[&[11.0, 22.0, 31.0, 42.0], &[9.0, 19.0, 28.0, 38.0]]);
}

#[test]
fn a_reversed_scan_gives_the_sums_of_suffixes() {
    let text = "func.func @main(%x: V) -> (V, S) {
      %zero = stablehlo.constant dense<0> : S
      %0:2 = chlo.scan(%x) inits(%zero) dimension=0 attributes {is_reverse = true} {
      ^bb0(%term: S, %sum: S):
        %1 = stablehlo.add %term, %sum : S
        stablehlo.return %1, %1 : S, S
      } : (V, S) -> (V, S)
      return %0#0, %0#1 : V, S
    }";
    let text = text.replace('V', "tensor<3xi32>").replace('S', "tensor<i32>");
    gives(&text, &[list(Elem::I32, &[1.0, 2.0, 4.0])], &[&[7.0, 6.0, 4.0], &[7.0]]);
}

#[test]
fn a_ragged_product_keeps_its_groups_apart() {
    let text = r#"func.func @main(%x: V, %sizes: G) -> (V, tensor<2xf32>) {
      %factors = stablehlo.constant dense<[10.0, 100.0]> : tensor<2xf32>
      %0 = "chlo.ragged_dot"(%x, %factors, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (V, tensor<2xf32>, G) -> V
      %1 = "chlo.ragged_dot"(%x, %x, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
        lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>}
        : (V, V, G) -> tensor<2xf32>
      return %0, %1 : V, tensor<2xf32>
    }"#;
    gives(
        &text.replace('V', "tensor<4xf32>").replace('G', "tensor<2xi32>"),
        &[list(Elem::F32, &[1.0, 2.0, 3.0, 4.0]), list(Elem::I32, &[1.0, 2.0])],
        &[&[10.0, 200.0, 300.0, 0.0], &[1.0, 13.0]],
    );
}

#[test]
fn the_high_half_of_a_product_is_exact() {
    let mut rng = fastrand::Rng::with_seed(1);
    for elem in [Elem::I8, Elem::UInt(32), Elem::I64, Elem::UInt(64)] {
        let inputs = [(); 2].map(|()| Dense::from_bits(elem, &[100], (0..100).map(|_| rng.u64(..))));
        let [x, y, found] =
            [&inputs[0], &inputs[1], &apply("chlo.mulhi", &inputs, ENGINES[0])].map(Dense::bits);
        for i in 0..100 {
            let product = elem.decode_integer(x[i]).wrapping_mul(elem.decode_integer(y[i]));
            assert_eq!(elem.decode_integer(found[i]), elem.decode_integer((product >> elem.bits()) as u64));
        }
    }
}

#[test]
fn reduced_precision_rounds_to_even_and_has_no_subnormals() {
    let xs = list(Elem::F32, &[2049.0, 2051.0, -65520.0, 65519.0, -1e-5, f64::NAN]);
    for engine in ENGINES {
        let op = "stablehlo.reduce_precision {exponent_bits = 5 : i32, mantissa_bits = 10 : i32}";
        let found = numbers(&apply(op, std::slice::from_ref(&xs), engine));
        assert_eq!(format!("{found:?}"), "[2048.0, 2052.0, -inf, 65504.0, -0.0, NaN]");
    }
}

#[test]
fn calls_to_the_math_libraries_of_jax_are_their_ops() {
    let inputs = [list(Elem::F32, &[0.5, 3.0, -2.5, 40.0])];
    for (engine, name) in ENGINES.into_iter().flat_map(|engine| [(engine, "lgamma"), (engine, "digamma")]) {
        let wanted = numbers(&apply(&format!("chlo.{name}"), &inputs, engine));
        for platform in ["cpu", "cu", "hip"] {
            let call = format!("stablehlo.custom_call {{call_target_name = \"{platform}_{name}_ffi\"}}");
            assert_eq!(numbers(&apply(&call, &inputs, engine)), wanted);
        }
    }
}
