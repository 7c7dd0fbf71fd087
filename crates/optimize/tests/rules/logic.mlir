// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: %0 = "tfl.pseudo_const"() {value = dense<false> : tensor<2x3xi1>}
// CHECK-NEXT: return %arg0, %0, %arg0
func.func @main(%x: tensor<2x3xi1>) -> (tensor<2x3xi1>, tensor<2x3xi1>, tensor<2x3xi1>) {
  %yes = arith.constant dense<[true, true, true]> : tensor<3xi1>
  %no = arith.constant dense<false> : tensor<2x3xi1>
  %0 = tfl.logical_and(%yes, %x) : (tensor<3xi1>, tensor<2x3xi1>) -> tensor<2x3xi1>
  %1 = tfl.logical_and %x, %no : tensor<2x3xi1>
  %2 = tfl.logical_or %x, %no : tensor<2x3xi1>
  return %0, %1, %2 : tensor<2x3xi1>, tensor<2x3xi1>, tensor<2x3xi1>
}

// -----

// A mixed constant, and two whose survivor would be too small.
// UNCHANGED
func.func @main(%x: tensor<3xi1>, %one: tensor<1xi1>) -> (tensor<3xi1>, tensor<3xi1>, tensor<3xi1>) {
  %mixed = "tfl.pseudo_const"() {value = dense<[true, false, true]> : tensor<3xi1>} : () -> tensor<3xi1>
  %yes = "tfl.pseudo_const"() {value = dense<true> : tensor<3xi1>} : () -> tensor<3xi1>
  %no = "tfl.pseudo_const"() {value = dense<false> : tensor<1xi1>} : () -> tensor<1xi1>
  %0 = tfl.logical_and %x, %mixed : tensor<3xi1>
  %1 = tfl.logical_and(%one, %yes) : (tensor<1xi1>, tensor<3xi1>) -> tensor<3xi1>
  %2 = tfl.logical_and(%x, %no) : (tensor<3xi1>, tensor<1xi1>) -> tensor<3xi1>
  return %0, %1, %2 : tensor<3xi1>, tensor<3xi1>, tensor<3xi1>
}

// -----

// With a NaN, "not less" is not "greater or equal".
// CHECK: "tf.NotEqual"(%arg0, %arg1)
// CHECK-NEXT: "tf.Less"
// CHECK-NEXT: "tf.LogicalNot"
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>) -> (tensor<8xi1>, tensor<8xi1>) {
  %0 = "tf.Equal"(%a, %b) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %1 = "tf.LogicalNot"(%0) : (tensor<8xi1>) -> tensor<8xi1>
  %2 = "tf.Less"(%a, %b) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xi1>
  %3 = "tf.LogicalNot"(%2) : (tensor<8xi1>) -> tensor<8xi1>
  return %1, %3 : tensor<8xi1>, tensor<8xi1>
}

// -----

// CHECK: func.func
// CHECK-NEXT: stablehlo.select %arg0, %arg2, %arg1
// CHECK-NEXT: return
func.func @main(%c: tensor<4xi1>, %a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %yes = stablehlo.constant dense<true> : tensor<4xi1>
  %0 = stablehlo.and %c, %yes : tensor<4xi1>
  %1 = stablehlo.not %0 : tensor<4xi1>
  %2 = stablehlo.select %1, %a, %b : tensor<4xi1>, tensor<4xf32>
  return %2 : tensor<4xf32>
}

// -----

// Upstream drops all three, and with them -0 and NaN.
// UNCHANGED
func.func @main(%x: tensor<16xf32>) -> (tensor<16xf32>, tensor<16xf32>, tensor<16xf32>) {
  %zero = "tf.Const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tf.AddV2"(%x, %zero) : (tensor<16xf32>, tensor<f32>) -> tensor<16xf32>
  %1 = "tf.Mul"(%x, %zero) : (tensor<16xf32>, tensor<f32>) -> tensor<16xf32>
  %2 = "tf.Sub"(%x, %x) : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  return %0, %1, %2 : tensor<16xf32>, tensor<16xf32>, tensor<16xf32>
}
