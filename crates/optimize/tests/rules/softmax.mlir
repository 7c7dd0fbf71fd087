// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: "cwise.softmax"(%arg0)
// CHECK-NEXT: return
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.subtract %a, %1 : tensor<3x3xf32>
  %3 = stablehlo.exponential %2 : tensor<3x3xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.divide %3, %5 : tensor<3x3xf32>
  return %7 : tensor<3x3xf32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: "cwise.log_softmax"(%arg0)
// CHECK-NEXT: return
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.subtract %a, %1 : tensor<3x3xf32>
  %3 = stablehlo.exponential %2 : tensor<3x3xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %kept = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x1xf32>
  %5 = stablehlo.log %kept : tensor<3x1xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<3x1xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.subtract %2, %6 : tensor<3x3xf32>
  return %7 : tensor<3x3xf32>
}

// -----

// The maximum starts from 0.
// UNCHANGED
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %zero) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.subtract %a, %1 : tensor<3x3xf32>
  %3 = stablehlo.exponential %2 : tensor<3x3xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.divide %3, %5 : tensor<3x3xf32>
  return %7 : tensor<3x3xf32>
}

// -----

// The sums run along the other dimension.
// UNCHANGED
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.subtract %a, %1 : tensor<3x3xf32>
  %3 = stablehlo.exponential %2 : tensor<3x3xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.divide %3, %5 : tensor<3x3xf32>
  return %7 : tensor<3x3xf32>
}

// -----

// The sums are spread along the other dimension.
// UNCHANGED
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%a init: %low) applies stablehlo.maximum across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<3xf32>) -> tensor<3x3xf32>
  %2 = stablehlo.subtract %a, %1 : tensor<3x3xf32>
  %3 = stablehlo.exponential %2 : tensor<3x3xf32>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [1] : (tensor<3xf32>) -> tensor<3x3xf32>
  %7 = stablehlo.divide %3, %5 : tensor<3x3xf32>
  return %7 : tensor<3x3xf32>
}
