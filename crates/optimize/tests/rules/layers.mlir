// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// CHECK: dense<[1.500000e+00, -0.000000e+00]> : tensor<2xf32>
// CHECK-NEXT: fused_activation_function = "RELU6", keep_num_dims = false, tac.device = "GPU"
// CHECK-NEXT: return
func.func @main(%x: tensor<4x3xf32>, %w: tensor<2x3xf32>) -> tensor<4x2xf32> {
  %bias = "tfl.no_value"() {value} : () -> none
  %c = "tfl.pseudo_const"() {value = dense<[[1.5, -0.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %bias) {fused_activation_function = "NONE", tac.device = "GPU"} : (tensor<4x3xf32>, tensor<2x3xf32>, none) -> tensor<4x2xf32>
  %1 = tfl.add(%c, %0) : (tensor<1x2xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %2 = "tfl.relu6"(%1) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// CHECK: dense<[1.500000e+00, 0.000000e+00]> : tensor<2xf32>
// CHECK-NEXT: "tfl.fully_connected"
// CHECK-NEXT: return
func.func @main(%x: tensor<4x3xf32>, %w: tensor<2x3xf32>) -> tensor<4x2xf32> {
  %bias = "tfl.pseudo_const"() {value = dense<0.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %c = "tfl.pseudo_const"() {value = dense<[[1.5, -0.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %bias) {fused_activation_function = "NONE", tac.device = "GPU"} : (tensor<4x3xf32>, tensor<2x3xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  %1 = tfl.add(%c, %0) : (tensor<1x2xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %2 = "tfl.relu6"(%1) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// Two biases round twice, so only the activation fuses.
// CHECK: "tfl.fully_connected"
// CHECK-NEXT: "tfl.add"(%1, %2) {fused_activation_function = "RELU6"}
// CHECK-NEXT: return
func.func @main(%x: tensor<4x3xf32>, %w: tensor<2x3xf32>) -> tensor<4x2xf32> {
  %bias = "tfl.pseudo_const"() {value = dense<0.1> : tensor<2xf32>} : () -> tensor<2xf32>
  %c = "tfl.pseudo_const"() {value = dense<[[1.5, -0.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %bias) {fused_activation_function = "NONE", tac.device = "GPU"} : (tensor<4x3xf32>, tensor<2x3xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  %1 = tfl.add(%c, %0) : (tensor<1x2xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %2 = "tfl.relu6"(%1) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// The sum comes after an activation.
// CHECK: fused_activation_function = "RELU"
// CHECK-NEXT: "tfl.add"
func.func @main(%x: tensor<4x3xf32>, %w: tensor<2x3xf32>) -> tensor<4x2xf32> {
  %bias = "tfl.no_value"() {value} : () -> none
  %c = "tfl.pseudo_const"() {value = dense<[[1.5, -0.0]]> : tensor<1x2xf32>} : () -> tensor<1x2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %bias) {fused_activation_function = "RELU", tac.device = "GPU"} : (tensor<4x3xf32>, tensor<2x3xf32>, none) -> tensor<4x2xf32>
  %1 = tfl.add(%c, %0) : (tensor<1x2xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %2 = "tfl.relu6"(%1) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// The sum is needed without the activation too.
// UNCHANGED
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = tfl.add %x, %x : tensor<4xf32>
  %1 = "tfl.relu"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK: "tf.BiasAdd"(%0, %arg2)
// CHECK-NEXT: "tf.AddV2"(%1, %arg2)
func.func @main(%x: tensor<4x3xf32>, %w: tensor<3x2xf32>, %b: tensor<2xf32>) -> tensor<4x2xf32> {
  %0 = "tf.MatMul"(%x, %w) : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  %1 = "tf.AddV2"(%b, %0) : (tensor<2xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %2 = "tf.AddV2"(%1, %b) : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// -----

// UNCHANGED
func.func @main(%x: tensor<4x2xf32>, %b: tensor<2xf32>) -> tensor<4x2xf32> {
  %0 = "tf.BiasAdd"(%x, %b) {data_format = "NHWC"} : (tensor<4x2xf32>, tensor<2xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}
