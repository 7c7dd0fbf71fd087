// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: "tfl.log_softmax"(%arg0)
// CHECK-NEXT: return
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %1 = "tfl.sub"(%x, %0) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  %2 = "tfl.exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %4 = "tfl.log"(%3) : (tensor<3x1xf32>) -> tensor<3x1xf32>
  %5 = "tfl.sub"(%1, %4) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  return %5 : tensor<3x3xf32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: "tf.LogSoftmax"(%arg0)
// CHECK-NEXT: return
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %axis = "tf.Const"() {value = dense<-1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.Max"(%x, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %1 = "tf.Sub"(%x, %0) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  %2 = "tf.Exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tf.Sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %4 = "tf.Log"(%3) : (tensor<3x1xf32>) -> tensor<3x1xf32>
  %5 = "tf.Sub"(%1, %4) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  return %5 : tensor<3x3xf32>
}

// -----

// Over the columns.
// UNCHANGED
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  %1 = "tfl.sub"(%x, %0) : (tensor<3x3xf32>, tensor<1x3xf32>) -> tensor<3x3xf32>
  %2 = "tfl.exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  %4 = "tfl.log"(%3) : (tensor<1x3xf32>) -> tensor<1x3xf32>
  %5 = "tfl.sub"(%1, %4) : (tensor<3x3xf32>, tensor<1x3xf32>) -> tensor<3x3xf32>
  return %5 : tensor<3x3xf32>
}

// -----

// With an activation.
// UNCHANGED
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<-1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %1 = "tfl.sub"(%x, %0) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  %2 = "tfl.exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %4 = "tfl.log"(%3) : (tensor<3x1xf32>) -> tensor<3x1xf32>
  %5 = "tfl.sub"(%1, %4) {fused_activation_function = "RELU"} : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  return %5 : tensor<3x3xf32>
}

// -----

// The powers are needed anyway.
// UNCHANGED
func.func @main(%x: tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3x3xf32>) {
  %axis = "tfl.pseudo_const"() {value = dense<-1> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %1 = "tfl.sub"(%x, %0) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  %2 = "tfl.exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<1xi32>) -> tensor<3x1xf32>
  %4 = "tfl.log"(%3) : (tensor<3x1xf32>) -> tensor<3x1xf32>
  %5 = "tfl.sub"(%1, %4) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  return %5, %2 : tensor<3x3xf32>, tensor<3x3xf32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: "tfl.softmax"(%arg0) {beta = 1.000000e+00 : f32}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %axis = arith.constant dense<0> : tensor<i32>
  %0 = "tfl.reduce_max"(%x, %axis) {keep_dims = true} : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
  %1 = tfl.sub(%x, %0) : (tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  %2 = "tfl.exp"(%1) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
  %4 = tfl.div(%2, %3) : (tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  return %4 : tensor<4xf32>
}
