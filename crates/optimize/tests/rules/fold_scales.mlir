// RUN: cwise opt --pass fold-scales %s | FileCheck %s

// CHECK: dense<[[2.000000e+00, 1.000000e+00], [6.000000e+00, 2.000000e+00]]>
// CHECK-NOT: stablehlo.multiply
func.func @main(%x: tensor<3x2xi32>) -> tensor<3x2xf32> {
  %weights = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %row = stablehlo.constant dense<[2.0, 0.5]> : tensor<2xf32>
  %scale = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<2xf32>) -> tensor<3x2xf32>
  %0 = stablehlo.convert %x : (tensor<3x2xi32>) -> tensor<3x2xf32>
  %1 = stablehlo.dot_general %0, %weights, contracting_dims = [1] x [0] : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  %2 = stablehlo.multiply %1, %scale : tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// -----

// The scale differs by row.
// UNCHANGED
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %weights = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %column = stablehlo.constant dense<[2.0, 0.5]> : tensor<2xf32>
  %scale = stablehlo.broadcast_in_dim %column, dims = [0] : (tensor<2xf32>) -> tensor<2x2xf32>
  %0 = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = stablehlo.multiply %0, %scale : tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// -----

// An empty product has no channel to take a scale from.
// UNCHANGED
func.func @main(%x: tensor<0x4xf32>) -> tensor<0x2xf32> {
  %w = stablehlo.constant dense<[[1.0,2.0],[3.0,4.0],[5.0,6.0],[7.0,8.0]]> : tensor<4x2xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<0x4xf32>, tensor<4x2xf32>) -> tensor<0x2xf32>
  %c = stablehlo.constant dense<2.0> : tensor<0x2xf32>
  %1 = stablehlo.multiply %0, %c : tensor<0x2xf32>
  return %1 : tensor<0x2xf32>
}
