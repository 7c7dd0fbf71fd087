// RUN: cwise opt --pass legalize %s | FileCheck %s

// Four query heads share two key heads.
// CHECK: func.func @main
// CHECK-NEXT: cwise.attention
// CHECK-NEXT: return
func.func @main(%q: tensor<1x3x4x2xf32>, %k: tensor<1x5x2x2xf32>, %mask: tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32> {
  %0 = "tfl.composite"(%q, %k, %k, %mask) {name = "odml.scaled_dot_product_attention", decomposition = @stub} : (tensor<1x3x4x2xf32>, tensor<1x5x2x2xf32>, tensor<1x5x2x2xf32>, tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32>
  return %0 : tensor<1x3x4x2xf32>
}
func.func private @stub(%q: tensor<1x3x4x2xf32>, %k: tensor<1x5x2x2xf32>, %v: tensor<1x5x2x2xf32>, %mask: tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32> {
  return %q : tensor<1x3x4x2xf32>
}

// -----

// They cannot share three, so the decomposition stays.
// CHECK-NOT: cwise.attention
// CHECK: stablehlo.composite "odml.scaled_dot_product_attention"
func.func @main(%q: tensor<1x3x4x2xf32>, %k: tensor<1x5x3x2xf32>, %mask: tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32> {
  %0 = "tfl.composite"(%q, %k, %k, %mask) {name = "odml.scaled_dot_product_attention", decomposition = @stub} : (tensor<1x3x4x2xf32>, tensor<1x5x3x2xf32>, tensor<1x5x3x2xf32>, tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32>
  return %0 : tensor<1x3x4x2xf32>
}
func.func private @stub(%q: tensor<1x3x4x2xf32>, %k: tensor<1x5x3x2xf32>, %v: tensor<1x5x3x2xf32>, %mask: tensor<1x1x3x5xf32>) -> tensor<1x3x4x2xf32> {
  return %q : tensor<1x3x4x2xf32>
}
