// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = stablehlo.constant dense<1.0> : tensor<8xf32>
  %0 = stablehlo.multiply %a, %c0 : tensor<8xf32>
  %c1 = stablehlo.constant dense<1.0> : tensor<8xf32>
  %1 = stablehlo.divide %0, %c1 : tensor<8xf32>
  %c2 = stablehlo.constant dense<-0.0> : tensor<8xf32>
  %2 = stablehlo.add %1, %c2 : tensor<8xf32>
  %c3 = stablehlo.constant dense<0.0> : tensor<8xf32>
  %3 = stablehlo.subtract %2, %c3 : tensor<8xf32>
  %c4 = stablehlo.constant dense<0xFF800000> : tensor<8xf32>
  %4 = stablehlo.maximum %3, %c4 : tensor<8xf32>
  %c5 = stablehlo.constant dense<0x7F800000> : tensor<8xf32>
  %5 = stablehlo.minimum %4, %c5 : tensor<8xf32>
  return %5 : tensor<8xf32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%a: tensor<8xi32>) -> tensor<8xi32> {
  %c0 = stablehlo.constant dense<0> : tensor<8xi32>
  %0 = stablehlo.add %a, %c0 : tensor<8xi32>
  %c1 = stablehlo.constant dense<0> : tensor<8xi32>
  %1 = stablehlo.subtract %0, %c1 : tensor<8xi32>
  %c2 = stablehlo.constant dense<1> : tensor<8xi32>
  %2 = stablehlo.multiply %1, %c2 : tensor<8xi32>
  %c3 = stablehlo.constant dense<-2147483648> : tensor<8xi32>
  %3 = stablehlo.maximum %2, %c3 : tensor<8xi32>
  return %3 : tensor<8xi32>
}

// -----

// CHECK: func.func
// CHECK-NEXT: return %arg0
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.negate %a : tensor<8xf32>
  %1 = stablehlo.convert %0 : tensor<8xf32>
  %2 = stablehlo.negate %1 : tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// CHECK-NOT: divide
// CHECK: stablehlo.multiply
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = stablehlo.constant dense<-8.0> : tensor<8xf32>
  %0 = stablehlo.divide %a, %c0 : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Each of these changes some value. The last divisor is 2^-149, whose reciprocal overflows.
// UNCHANGED
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = stablehlo.constant dense<0.0> : tensor<8xf32>
  %0 = stablehlo.add %a, %c0 : tensor<8xf32>
  %c1 = stablehlo.constant dense<-0.0> : tensor<8xf32>
  %1 = stablehlo.subtract %0, %c1 : tensor<8xf32>
  %2 = stablehlo.multiply %1, %c0 : tensor<8xf32>
  %c3 = stablehlo.constant dense<3.0> : tensor<8xf32>
  %3 = stablehlo.divide %2, %c3 : tensor<8xf32>
  %c4 = stablehlo.constant dense<0x00000001> : tensor<8xf32>
  %4 = stablehlo.divide %3, %c4 : tensor<8xf32>
  return %4 : tensor<8xf32>
}

// -----

// UNCHANGED
func.func @main(%a: tensor<8xi32>) -> tensor<8xi32> {
  %c0 = stablehlo.constant dense<2> : tensor<8xi32>
  %0 = stablehlo.divide %a, %c0 : tensor<8xi32>
  return %0 : tensor<8xi32>
}
