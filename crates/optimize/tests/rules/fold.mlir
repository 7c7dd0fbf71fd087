// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK-NOT: tfl.log
// CHECK: "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<2xf32>}
// CHECK-NEXT: "tfl.pseudo_const"() {value = dense<0.000000e+00> : tensor<f16>}
// CHECK-NEXT: "tfl.pseudo_qconst"() {qtype = tensor<1x!quant.uniform<i8:f32, 5.000000e-01>>, value = dense<4> : tensor<1xi8>}
// CHECK-NEXT: return
func.func @main() -> (tensor<2xf32>, tensor<f16>, tensor<1x!quant.uniform<i8:f32, 0.5>>) {
  %a = arith.constant dense<[1.0, 1.0]> : tensor<2xf32>
  %b = "tfl.pseudo_const"() <{value = dense<1.0> : tensor<f16>}> : () -> tensor<f16>
  %c = "tfl.pseudo_qconst"() {value = dense<16> : tensor<1xi8>} : () -> tensor<1x!quant.uniform<i8:f32, 0.5>>
  %0 = "tfl.log"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tfl.log"(%b) : (tensor<f16>) -> tensor<f16>
  %2 = "tfl.log"(%c) : (tensor<1x!quant.uniform<i8:f32, 0.5>>) -> tensor<1x!quant.uniform<i8:f32, 0.5>>
  return %0, %1, %2 : tensor<2xf32>, tensor<f16>, tensor<1x!quant.uniform<i8:f32, 0.5>>
}

// -----

// An argument is no constant, and a small constant does not become a large one.
// UNCHANGED
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<1000x2xi32>) {
  %row = "tfl.pseudo_const"() {value = dense<[1, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %sizes = "tfl.pseudo_const"() {value = dense<[1000, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.log"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tfl.broadcast_to"(%row, %sizes) : (tensor<2xi32>, tensor<2xi32>) -> tensor<1000x2xi32>
  return %0, %1 : tensor<2xf32>, tensor<1000x2xi32>
}

// -----

// A fixed shape is a constant, and what follows from it folds in turn.
// CHECK: "tfl.pseudo_const"() {value = dense<[4, 9]> : tensor<2xi32>}
// CHECK-NEXT: return
func.func @main(%x: tensor<2x3xf32>) -> tensor<2xi32> {
  %0 = "tfl.shape"(%x) : (tensor<2x3xf32>) -> tensor<2xi32>
  %1 = tfl.mul %0, %0 {fused_activation_function = "NONE"} : tensor<2xi32>
  return %1 : tensor<2xi32>
}

// -----

// CHECK: "tf.Const"() {device = "GPU:0", value = dense<[-3, 7]> : tensor<2xi64>}
// CHECK-NEXT: return
func.func @main() -> tensor<2xi64> {
  %0 = "tf.Const"() {value = dense<[3, -7]> : tensor<2xi64>} : () -> tensor<2xi64>
  %1 = "tf.Neg"(%0) {device = "GPU:0"} : (tensor<2xi64>) -> tensor<2xi64>
  return %1 : tensor<2xi64>
}

// -----

// CHECK: stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
// CHECK-NEXT: stablehlo.constant dense<(-1.000000e+00,0.000000e+00)>
// CHECK-NEXT: return
func.func @main() -> (tensor<3xi32>, tensor<complex<f32>>) {
  %0 = stablehlo.constant dense<[3, 1, 2]> : tensor<3xi32>
  %1 = "stablehlo.sort"(%0) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0} : (tensor<3xi32>) -> tensor<3xi32>
  %i = stablehlo.constant dense<(0.0, 1.0)> : tensor<complex<f32>>
  %2 = stablehlo.multiply %i, %i : tensor<complex<f32>>
  return %1, %2 : tensor<3xi32>, tensor<complex<f32>>
}

// -----

// The stored 1 stands for 0.5.
// UNCHANGED
func.func @main(%x: tensor<2x!quant.uniform<i8:f32, 0.5>>) -> tensor<2x!quant.uniform<i8:f32, 0.5>> {
  %c = "tfl.pseudo_qconst"() {value = dense<1> : tensor<2xi8>} : () -> tensor<2x!quant.uniform<i8:f32, 0.5>>
  %0 = tfl.mul %x, %c : tensor<2x!quant.uniform<i8:f32, 0.5>>
  return %0 : tensor<2x!quant.uniform<i8:f32, 0.5>>
}
