// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: stablehlo.concatenate %arg0, %arg1
// CHECK-NEXT: stablehlo.concatenate %arg2, %arg3
// CHECK-NEXT: stablehlo.subtract %0, %1
// CHECK-NEXT: return
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>, %c: tensor<2xf32>, %d: tensor<3xf32>) -> tensor<5xf32> {
  %0 = stablehlo.subtract %a, %c : tensor<2xf32>
  %1 = stablehlo.subtract %b, %d : tensor<3xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}

// -----

// One row serves both parts.
// CHECK: "tfl.concatenation"(%arg0, %arg1) {axis = 0 : i32
// CHECK-NEXT: "tfl.sub"(%arg2, %0) {fused_activation_function = "RELU"}
// CHECK-NEXT: return
func.func @main(%a: tensor<1x3xf32>, %b: tensor<2x3xf32>, %row: tensor<3xf32>) -> tensor<3x3xf32> {
  %0 = tfl.sub(%row, %a) <{fused_activation_function = "RELU"}> : (tensor<3xf32>, tensor<1x3xf32>) -> tensor<1x3xf32>
  %1 = tfl.sub(%row, %b) <{fused_activation_function = "RELU"}> : (tensor<3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = -2 : i32} : (tensor<1x3xf32>, tensor<2x3xf32>) -> tensor<3x3xf32>
  return %2 : tensor<3x3xf32>
}

// -----

// Each column has its own factor.
// CHECK: "tfl.concatenation"(%arg0, %arg1)
// CHECK-NEXT: "tfl.pack"(%arg2, %arg3)
// CHECK-NEXT: "tfl.mul"(%0, %1)
func.func @main(%a: tensor<3x1xf32>, %b: tensor<3x1xf32>, %p: tensor<f32>, %q: tensor<f32>) -> tensor<3x2xf32> {
  %0 = tfl.mul(%a, %p) : (tensor<3x1xf32>, tensor<f32>) -> tensor<3x1xf32>
  %1 = tfl.mul(%b, %q) : (tensor<3x1xf32>, tensor<f32>) -> tensor<3x1xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = 1 : i32} : (tensor<3x1xf32>, tensor<3x1xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// -----

// The row runs along the joined dimension, and each factor covers two columns.
// UNCHANGED
func.func @main(%a: tensor<3x2xf32>, %b: tensor<3x2xf32>, %row: tensor<2xf32>, %p: tensor<f32>, %q: tensor<f32>) -> (tensor<3x4xf32>, tensor<3x4xf32>) {
  %axis = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Sub"(%a, %row) : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  %1 = "tf.Sub"(%b, %row) : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  %2 = "tf.ConcatV2"(%0, %1, %axis) : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<i32>) -> tensor<3x4xf32>
  %3 = "tf.Mul"(%a, %p) : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = "tf.Mul"(%b, %q) : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %5 = "tf.ConcatV2"(%3, %4, %axis) : (tensor<3x2xf32>, tensor<3x2xf32>, tensor<i32>) -> tensor<3x4xf32>
  return %2, %5 : tensor<3x4xf32>, tensor<3x4xf32>
}
