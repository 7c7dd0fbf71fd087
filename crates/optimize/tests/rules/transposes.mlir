// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: "tfl.tanh"(%arg0)
// CHECK-NEXT: return
func.func @main(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %there = arith.constant dense<[-1, 0, 1]> : tensor<3xi32>
  %back = arith.constant dense<[1, 2, 0]> : tensor<3xi32>
  %0 = "tfl.transpose"(%x, %there) : (tensor<2x3x4xf32>, tensor<3xi32>) -> tensor<4x2x3xf32>
  %1 = "tfl.tanh"(%0) : (tensor<4x2x3xf32>) -> tensor<4x2x3xf32>
  %2 = "tfl.transpose"(%1, %back) : (tensor<4x2x3xf32>, tensor<3xi32>) -> tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// -----

// These two keep the shape, and do not cancel.
// CHECK: dense<[2, 0, 1]>
// CHECK-NEXT: "tf.Transpose"(%arg0
// CHECK-NEXT: return
func.func @main(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %order = "tf.Const"() {value = dense<[1, 2, 0]> : tensor<3xi64>} : () -> tensor<3xi64>
  %0 = "tf.Transpose"(%x, %order) : (tensor<2x2x2xf32>, tensor<3xi64>) -> tensor<2x2x2xf32>
  %1 = "tf.Transpose"(%0, %order) : (tensor<2x2x2xf32>, tensor<3xi64>) -> tensor<2x2x2xf32>
  return %1 : tensor<2x2x2xf32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %flat = arith.constant dense<-1> : tensor<1xi32>
  %sizes = arith.constant dense<[2, 3]> : tensor<2xi32>
  %0 = "tfl.reshape"(%x, %flat) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<6xf32>
  %1 = "tfl.reshape"(%0, %sizes) : (tensor<6xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}
