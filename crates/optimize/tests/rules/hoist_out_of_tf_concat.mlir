// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// Both new ops run where the concat did.
// CHECK: "tf.ConcatV2"(%arg0, %arg1, %0) {device = "GPU:1"}
// CHECK-NEXT: "tf.Log1p"(%1) {device = "GPU:1"}
// CHECK-NEXT: return
func.func @main(%a: tensor<2x1xf32>, %b: tensor<2x1xf32>) -> tensor<2x2xf32> {
  %axis = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Log1p"(%a) : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %1 = "tf.Log1p"(%b) {device = "CPU:0"} : (tensor<2x1xf32>) -> tensor<2x1xf32>
  %2 = "tf.ConcatV2"(%0, %1, %axis) {device = "GPU:1"} : (tensor<2x1xf32>, tensor<2x1xf32>, tensor<i32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}

// -----

// UNCHANGED
func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>) -> tensor<4xf32> {
  %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Log1p"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tf.Log"(%b) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = "tf.ConcatV2"(%0, %1, %axis) : (tensor<2xf32>, tensor<2xf32>, tensor<i32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}
