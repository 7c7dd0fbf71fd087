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

// -----

// CHECK: stablehlo.fma
// CHECK-NEXT: cwise.requantize
// CHECK-NOT: cwise.requantize
func.func @main(%a: tensor<64xi8>, %b: tensor<64xi8>) -> tensor<64xi8> {
  %gain = stablehlo.constant dense<1048576> : tensor<64xi32>
  %0 = stablehlo.convert %a : (tensor<64xi8>) -> tensor<64xi32>
  %1 = stablehlo.convert %b : (tensor<64xi8>) -> tensor<64xi32>
  %2 = stablehlo.multiply %0, %gain : tensor<64xi32>
  %3 = stablehlo.multiply %1, %gain : tensor<64xi32>
  %4 = "cwise.requantize"(%2) {scales = dense<0.5> : tensor<1xf64>, rounding = "TWICE", zero_point = 0, low = -2147483648, high = 2147483647} : (tensor<64xi32>) -> tensor<64xi32>
  %5 = "cwise.requantize"(%3) {scales = dense<0.3171> : tensor<1xf64>, rounding = "TWICE", zero_point = 0, low = -2147483648, high = 2147483647} : (tensor<64xi32>) -> tensor<64xi32>
  %6 = stablehlo.add %4, %5 : tensor<64xi32>
  %7 = "cwise.requantize"(%6) {scales = dense<1.3337e-6> : tensor<1xf64>, rounding = "TWICE", zero_point = 3, low = -128, high = 127} : (tensor<64xi32>) -> tensor<64xi8>
  return %7 : tensor<64xi8>
}
