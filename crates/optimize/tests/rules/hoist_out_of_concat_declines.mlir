// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// Two different ops.
// UNCHANGED
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<5xf32> {
  %0 = stablehlo.sine %a : tensor<2xf32>
  %1 = stablehlo.cosine %b : tensor<3xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}

// -----

// One result has another use.
// UNCHANGED
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> (tensor<5xf32>, tensor<2xf32>) {
  %0 = stablehlo.sine %a : tensor<2xf32>
  %1 = stablehlo.sine %b : tensor<3xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2, %0 : tensor<5xf32>, tensor<2xf32>
}

// -----

// With a fused activation the op is more than a concat.
// UNCHANGED
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<5xf32> {
  %0 = "tfl.exp"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tfl.exp"(%b) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = -1 : i32, fused_activation_function = "RELU6"} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}

// -----

// The operands have different scales.
// UNCHANGED
func.func @main(%a: tensor<2x!quant.uniform<i8:f32, 0.5>>, %b: tensor<3x!quant.uniform<i8:f32, 0.25>>) -> tensor<5xf32> {
  %0 = "tfl.dequantize"(%a) : (tensor<2x!quant.uniform<i8:f32, 0.5>>) -> tensor<2xf32>
  %1 = "tfl.dequantize"(%b) : (tensor<3x!quant.uniform<i8:f32, 0.25>>) -> tensor<3xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = 0 : i32} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}
