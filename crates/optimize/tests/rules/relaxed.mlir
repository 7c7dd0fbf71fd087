// RUN: cwise opt --pass relax %s | FileCheck %s

// CHECK-NOT: stablehlo.multiply
// CHECK: stablehlo.fma
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>, %c: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %a, %b : tensor<8xf32>
  %1 = stablehlo.add %c, %0 : tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// CHECK-NOT: stablehlo.multiply
// CHECK: stablehlo.fma
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>, %c: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %a, %b : tensor<8xf32>
  %1 = stablehlo.subtract %c, %0 : tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// CHECK-NOT: stablehlo.multiply
// CHECK: stablehlo.fma
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>, %c: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %a, %b : tensor<8xf32>
  %1 = stablehlo.subtract %0, %c : tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// The product has another use.
// UNCHANGED
func.func @main(%a: tensor<8xf32>, %b: tensor<8xf32>, %c: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = stablehlo.multiply %a, %b : tensor<8xf32>
  %1 = stablehlo.add %0, %c : tensor<8xf32>
  return %1, %0 : tensor<8xf32>, tensor<8xf32>
}

// -----

// UNCHANGED
func.func @main(%a: tensor<8xi32>, %b: tensor<8xi32>, %c: tensor<8xi32>) -> tensor<8xi32> {
  %0 = stablehlo.multiply %a, %b : tensor<8xi32>
  %1 = stablehlo.add %0, %c : tensor<8xi32>
  return %1 : tensor<8xi32>
}

// -----

// CHECK: by_reciprocal = true
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = "cwise.softmax"(%a) {dimension = 0} : (tensor<3x3xf32>) -> tensor<3x3xf32>
  return %0 : tensor<3x3xf32>
}

// -----

// CHECK: "FLOAT32"
func.func @main(%a: tensor<9x2xi32>) -> tensor<9x2xi8> {
  %0 = "cwise.requantize"(%a) {scales = dense<[0.05, 0.013]> : tensor<2xf64>, rounding = "TWICE", zero_point = 3, low = -100, high = 127} : (tensor<9x2xi32>) -> tensor<9x2xi8>
  return %0 : tensor<9x2xi8>
}
