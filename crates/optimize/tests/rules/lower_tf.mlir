// RUN: cwise opt --pass lower-tf %s | FileCheck %s

// Repeated places add up.
// CHECK: "tf.Const"() {value = dense<0.000000e+00> : tensor<4x2xf32>}
// CHECK-NEXT: "tf.TensorScatterAdd"
// CHECK-NEXT: return
func.func @main(%rows: tensor<3x2xf32>) -> tensor<4x2xf32> {
  %places = "tf.Const"() {value = dense<[[1], [3], [1]]> : tensor<3x1xi32>} : () -> tensor<3x1xi32>
  %sizes = "tf.Const"() {value = dense<[4, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.ScatterNd"(%places, %rows, %sizes) : (tensor<3x1xi32>, tensor<3x2xf32>, tensor<2xi32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// -----

// CHECK: "tf.Fill"
// CHECK-NEXT: "tf.TensorScatterAdd"
func.func @main(%rows: tensor<2xi32>) -> tensor<*xi32> {
  %places = "tf.Const"() {value = dense<[[1], [1]]> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %sizes = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.ScatterNd"(%places, %rows, %sizes) : (tensor<2x1xi32>, tensor<2xi32>, tensor<1xi32>) -> tensor<*xi32>
  return %0 : tensor<*xi32>
}

// -----

// Booleans have no sum.
// UNCHANGED
func.func @main(%flags: tensor<2xi1>) -> tensor<4xi1> {
  %places = "tf.Const"() {value = dense<[[1], [1]]> : tensor<2x1xi32>} : () -> tensor<2x1xi32>
  %sizes = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
  %0 = "tf.ScatterNd"(%places, %flags, %sizes) : (tensor<2x1xi32>, tensor<2xi1>, tensor<1xi32>) -> tensor<4xi1>
  return %0 : tensor<4xi1>
}

// -----

// What is selected is `x` itself, which may be -0.
// CHECK: "tf.Equal"(%arg0, %0)
// CHECK-NEXT: "tf.Div"(%arg0, %arg1)
// CHECK-NEXT: "tf.SelectV2"(%1, %arg0, %2)
// CHECK: "tf.Log"(%arg1)
// CHECK-NEXT: "tf.Mul"(%arg0,
// CHECK-NEXT: "tf.SelectV2"
// CHECK: "tf.Log1p"(%arg1)
// CHECK-NEXT: "tf.Mul"(%arg0,
// CHECK-NEXT: "tf.SelectV2"
// CHECK-NEXT: return
func.func @main(%x: tensor<32x1xf32>, %y: tensor<16xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) {
  %0 = "tf.Xdivy"(%x, %y) : (tensor<32x1xf32>, tensor<16xf32>) -> tensor<*xf32>
  %1 = "tf.Xlogy"(%x, %y) : (tensor<32x1xf32>, tensor<16xf32>) -> tensor<*xf32>
  %2 = "tf.Xlog1py"(%x, %y) : (tensor<32x1xf32>, tensor<16xf32>) -> tensor<*xf32>
  return %0, %1, %2 : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
}

// -----

// These have no special case for zero.
// UNCHANGED
func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = "tf.Div"(%x, %y) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  %1 = "tf.Log"(%y) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "tf.Mul"(%x, %1) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %0, %2 : tensor<8xf32>, tensor<8xf32>
}
