// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: stablehlo.concatenate %arg0, %arg1
// CHECK-NEXT: stablehlo.log_plus_one
// CHECK-NEXT: return
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<5xf32> {
  %0 = stablehlo.log_plus_one %a : tensor<2xf32>
  %1 = stablehlo.log_plus_one %b : tensor<3xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}

// -----

// The same rule stays in the dialect that it matched.
// CHECK-NOT: stablehlo
// CHECK: "tfl.concatenation"(%arg0, %arg1)
// CHECK-NEXT: "tfl.exp"
// CHECK-NEXT: return
func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<5xf32> {
  %0 = "tfl.exp"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tfl.exp"(%b) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = "tfl.concatenation"(%0, %1) {axis = -1 : i32, fused_activation_function = "NONE"} : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}

// -----

// The new concat has the element type of the operands.
// CHECK: -> tensor<5xi32>
// CHECK-NEXT: stablehlo.convert
func.func @main(%a: tensor<2xi32>, %b: tensor<3xi32>) -> tensor<5xf32> {
  %0 = stablehlo.convert %a : (tensor<2xi32>) -> tensor<2xf32>
  %1 = stablehlo.convert %b : (tensor<3xi32>) -> tensor<3xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %2 : tensor<5xf32>
}
