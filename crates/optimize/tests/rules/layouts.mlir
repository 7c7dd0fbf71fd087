// RUN: cwise opt --pass layouts %s | FileCheck %s

// One transpose on the way in, and none between the layers or before a mean.
// CHECK:      stablehlo.transpose %arg0, dims = [0, 2, 3, 1]
// CHECK-NEXT: ->[b, 0, 1, f]
// CHECK-NOT:  stablehlo.transpose
// CHECK:      stablehlo.concatenate
// CHECK-NOT:  stablehlo.transpose
// CHECK:      [b, 0, 1, f]x[o, i, 0, 1]->[b, 0, 1, f]
// CHECK-NOT:  stablehlo.transpose
// CHECK:      dimensions = [1, 2]
// CHECK-NOT:  stablehlo.transpose
func.func @main(%x: tensor<1x3x2x2xf32>, %w: tensor<32x3x1x1xf32>, %v: tensor<32x64x1x1xf32>) -> tensor<1x32xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x3x2x2xf32>, tensor<32x3x1x1xf32>) -> tensor<1x32x2x2xf32>
  %1 = stablehlo.abs %0 : tensor<1x32x2x2xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 1 : (tensor<1x32x2x2xf32>, tensor<1x32x2x2xf32>) -> tensor<1x64x2x2xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1, 2, 4] : (tensor<1x64x2x2xf32>) -> tensor<1x64x2x2x2xf32>
  %4 = stablehlo.reshape %3 : (tensor<1x64x2x2x2xf32>) -> tensor<1x64x4x2xf32>
  %5 = stablehlo.convolution(%4, %v) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x64x4x2xf32>, tensor<32x64x1x1xf32>) -> tensor<1x32x4x2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %6 = stablehlo.reduce(%5 init: %zero) applies stablehlo.add across dimensions = [2, 3]
    : (tensor<1x32x4x2xf32>, tensor<f32>) -> tensor<1x32xf32>
  return %6 : tensor<1x32xf32>
}

// -----

// A model's own transposes around an activation cancel. A sum over channels and rows would change its order.
// CHECK:      stablehlo.convolution
// CHECK-NEXT: stablehlo.abs
// CHECK:      stablehlo.transpose
// CHECK-NOT:  stablehlo.transpose
// CHECK:      dimensions = [1, 2]
func.func @main(%x: tensor<1x4x5x3xf32>, %w: tensor<8x3x1x1xf32>) -> (tensor<1x4x5x8xf32>, tensor<1x5xf32>) {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, i, 0, 1]->[b, 0, 1, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x4x5x3xf32>, tensor<8x3x1x1xf32>) -> tensor<1x4x5x8xf32>
  %1 = stablehlo.transpose %0, dims = [0, 3, 1, 2] : (tensor<1x4x5x8xf32>) -> tensor<1x8x4x5xf32>
  %2 = stablehlo.abs %1 : tensor<1x8x4x5xf32>
  %3 = stablehlo.transpose %2, dims = [0, 2, 3, 1] : (tensor<1x8x4x5xf32>) -> tensor<1x4x5x8xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %4 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1, 2]
    : (tensor<1x8x4x5xf32>, tensor<f32>) -> tensor<1x5xf32>
  return %3, %4 : tensor<1x4x5x8xf32>, tensor<1x5xf32>
}

// -----

// A lone pointwise layer is a good product as it is, and would only gain two transposes.
// UNCHANGED
func.func @main(%x: tensor<1x16x4x8xf32>, %w: tensor<16x16x1x1xf32>) -> tensor<1x16x4x8xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x16x4x8xf32>, tensor<16x16x1x1xf32>) -> tensor<1x16x4x8xf32>
  return %0 : tensor<1x16x4x8xf32>
}
