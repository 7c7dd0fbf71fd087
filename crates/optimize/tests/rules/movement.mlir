// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%a: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %z = stablehlo.constant dense<1.0> : tensor<f32>
  %0 = stablehlo.transpose %a, dims = [1, 2, 0] : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %1 = stablehlo.reshape %0 : (tensor<3x4x2xf32>) -> tensor<24xf32>
  %2 = stablehlo.slice %1 [0:24] : (tensor<24xf32>) -> tensor<24xf32>
  %3 = stablehlo.pad %2, %z, low = [0], high = [0], interior = [0] : (tensor<24xf32>, tensor<f32>) -> tensor<24xf32>
  %4 = stablehlo.concatenate %3, dim = 0 : (tensor<24xf32>) -> tensor<24xf32>
  %5 = stablehlo.reshape %4 : (tensor<24xf32>) -> tensor<3x4x2xf32>
  %6 = stablehlo.transpose %5, dims = [2, 0, 1] : (tensor<3x4x2xf32>) -> tensor<2x3x4xf32>
  return %6 : tensor<2x3x4xf32>
}

// -----

// CHECK: stablehlo.transpose %arg0, dims = [2, 1, 0]
func.func @main(%a: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %0 = stablehlo.transpose %a, dims = [1, 2, 0] : (tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0, 2] : (tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
  return %1 : tensor<2x2x2xf32>
}

// -----

// This pad keeps the shape, but shifts.
// UNCHANGED
func.func @main(%a: tensor<3xf32>, %z: tensor<f32>) -> tensor<3xf32> {
  %0 = stablehlo.pad %a, %z, low = [1], high = [-1], interior = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// CHECK-NOT: stablehlo.pad
// CHECK: pad = [[3, 1]]
func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) -> tensor<1x6x2xf32> {
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.pad %a, %z, low = [0, 2, 0], high = [0, 1, 0], interior = [0, 0, 0] : (tensor<1x4x2xf32>, tensor<f32>) -> tensor<1x7x2xf32>
  %1 = stablehlo.convolution(%0, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x7x2xf32>, tensor<3x2x2xf32>) -> tensor<1x6x2xf32>
  return %1 : tensor<1x6x2xf32>
}

// -----

// A convolution pads with zeros only.
// UNCHANGED
func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) -> tensor<1x6x2xf32> {
  %z = stablehlo.constant dense<1.0> : tensor<f32>
  %0 = stablehlo.pad %a, %z, low = [0, 2, 0], high = [0, 1, 0], interior = [0, 0, 0] : (tensor<1x4x2xf32>, tensor<f32>) -> tensor<1x7x2xf32>
  %1 = stablehlo.convolution(%0, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x7x2xf32>, tensor<3x2x2xf32>) -> tensor<1x6x2xf32>
  return %1 : tensor<1x6x2xf32>
}

// -----

// A cell that the pad cuts off must not come back.
// UNCHANGED
func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<3x2x2xf32>) -> tensor<1x6x2xf32> {
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.pad %a, %z, low = [0, -1, 0], high = [0, 4, 0], interior = [0, 0, 0] : (tensor<1x4x2xf32>, tensor<f32>) -> tensor<1x7x2xf32>
  %1 = stablehlo.convolution(%0, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x7x2xf32>, tensor<3x2x2xf32>) -> tensor<1x6x2xf32>
  return %1 : tensor<1x6x2xf32>
}
