// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// Both users absorb the broadcast.
// CHECK-NOT: broadcast_to
// CHECK: "tfl.add"(%arg0, %arg1)
// CHECK-NEXT: "tfl.sub"(%arg1, %arg0)
func.func @main(%a: tensor<3xf32>, %b: tensor<2x1xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %s = "tfl.pseudo_const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.broadcast_to"(%a, %s) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  %1 = "tfl.add"(%0, %b) : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  %2 = "tfl.sub"(%b, %0) : (tensor<2x1xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1, %2 : tensor<2x3xf32>, tensor<2x3xf32>
}

// -----

// Without the broadcast the result would be smaller.
// UNCHANGED
func.func @main(%a: tensor<3xf32>, %b: tensor<3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %s = "tfl.pseudo_const"() {value = dense<[2, 3]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tfl.broadcast_to"(%a, %s) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  %1 = "tfl.add"(%0, %b) : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  %2 = "tfl.sub"(%b, %0) : (tensor<3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1, %2 : tensor<2x3xf32>, tensor<2x3xf32>
}

// -----

// CHECK: stablehlo.sine %arg0
// CHECK-NEXT: dims = [2, 0]
// CHECK-NEXT: return
func.func @main(%a: tensor<2x3xf32>) -> tensor<3x4x2xf32> {
  %0 = stablehlo.broadcast_in_dim %a, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.sine %0 : tensor<3x2xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 2] : (tensor<3x2xf32>) -> tensor<3x4x2xf32>
  return %2 : tensor<3x4x2xf32>
}

// -----

// CHECK: stablehlo.broadcast_in_dim %arg0, dims = [0, 2]
func.func @main(%a: tensor<2x3xf32>) -> tensor<2x4x3xf32> {
  %0 = stablehlo.reshape %a : (tensor<2x3xf32>) -> tensor<2x1x3xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0, 1, 2] : (tensor<2x1x3xf32>) -> tensor<2x4x3xf32>
  return %1 : tensor<2x4x3xf32>
}

// -----

// This reshape does more than add a dimension.
// UNCHANGED
func.func @main(%a: tensor<2x3xf32>) -> tensor<3x4x2xf32> {
  %0 = stablehlo.reshape %a : (tensor<2x3xf32>) -> tensor<3x1x2xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0, 1, 2] : (tensor<3x1x2xf32>) -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// -----

// This broadcast keeps the shape, but transposes.
// UNCHANGED
func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = stablehlo.broadcast_in_dim %a, dims = [1, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// -----

// Each keeps the order of its operands.
// CHECK-NOT: BroadcastTo
// CHECK: "tf.AddV2"(%arg0, %arg1)
// CHECK-NEXT: "tf.AddV2"(%arg1, %arg0)
func.func @main(%a: tensor<1x1xf32>, %b: tensor<1x9xf32>) -> (tensor<1x9xf32>, tensor<1x9xf32>) {
  %s = "tf.Const"() {value = dense<[1, 9]> : tensor<2xi32>} : () -> tensor<2xi32>
  %0 = "tf.BroadcastTo"(%a, %s) : (tensor<1x1xf32>, tensor<2xi32>) -> tensor<1x9xf32>
  %1 = "tf.AddV2"(%0, %b) : (tensor<1x9xf32>, tensor<1x9xf32>) -> tensor<1x9xf32>
  %2 = "tf.AddV2"(%b, %0) : (tensor<1x9xf32>, tensor<1x9xf32>) -> tensor<1x9xf32>
  return %1, %2 : tensor<1x9xf32>, tensor<1x9xf32>
}
