// RUN: cwise opt --pass canonicalize %s | FileCheck %s

// The second value goes with its division, and the call is inlined.
// CHECK: "tf.While"(%arg0) {
// CHECK-NOT: call
// CHECK-NOT: tf.Div
// CHECK: "tf.AddV2"(%arg0
// CHECK-NOT: tf.Div
func.func @main(%a: tensor<i32>, %b: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %0:2 = "tf.While"(%a, %b) {cond = @more, body = @step, is_stateless = false} : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  %1:2 = call @step(%a, %b) : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  return %0#0, %1#0 : tensor<i32>, tensor<i32>
}
func.func private @more(%a: tensor<i32>, %b: tensor<i32>) -> tensor<i1> {
  %end = "tf.Const"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Less"(%a, %end) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @step(%a: tensor<i32>, %b: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %two = "tf.Const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.AddV2"(%a, %two) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %1 = "tf.Div"(%b, %two) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %0, %1 : tensor<i32>, tensor<i32>
}

// -----

// The first result is unused, but the condition reads that value.
// CHECK: "tf.While"(%arg0, %arg1) {body = @step, cond = @more
// CHECK: "tf.Div"
func.func @main(%a: tensor<i32>, %b: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %0:2 = "tf.While"(%a, %b) {cond = @more, body = @step, is_stateless = false} : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  %1:2 = call @step(%a, %b) : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  return %0#1, %1#0 : tensor<i32>, tensor<i32>
}
func.func private @more(%a: tensor<i32>, %b: tensor<i32>) -> tensor<i1> {
  %end = "tf.Const"() {value = dense<9> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Less"(%a, %end) : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @step(%a: tensor<i32>, %b: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %two = "tf.Const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.AddV2"(%a, %two) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %1 = "tf.Div"(%b, %two) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return %0, %1 : tensor<i32>, tensor<i32>
}

// -----

// CHECK: "tfl.while"(%arg0) (
// CHECK-NOT: tfl.exp
func.func @main(%n: tensor<i32>, %x: tensor<2xf32>) -> tensor<i32> {
  %step = arith.constant dense<7> : tensor<i32>
  %0:2 = "tfl.while"(%n, %x) ({
  ^bb0(%i: tensor<*xi32>, %y: tensor<*xf32>):
    %more = tfl.less(%i, %step) : (tensor<*xi32>, tensor<i32>) -> tensor<*xi1>
    "tfl.yield"(%more) : (tensor<*xi1>) -> ()
  }, {
  ^bb0(%i: tensor<*xi32>, %y: tensor<*xf32>):
    %next = tfl.add(%i, %step) : (tensor<*xi32>, tensor<i32>) -> tensor<*xi32>
    %z = "tfl.exp"(%y) : (tensor<*xf32>) -> tensor<*xf32>
    "tfl.yield"(%next, %z) : (tensor<*xi32>, tensor<*xf32>) -> ()
  }) : (tensor<i32>, tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>)
  return %0#0 : tensor<i32>
}

// -----

// CHECK: "tf.Neg"(%arg0) {device = "GPU:0"}
// CHECK-NOT: @negated
func.func @main(%a: tensor<i32>) -> tensor<i32> {
  %0 = "tf.PartitionedCall"(%a) {f = @negated, device = "GPU:0"} : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
func.func private @negated(%a: tensor<i32>) -> tensor<i32> {
  %0 = "tf.Neg"(%a) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

// Other tools look for a composite, and for a function that is not to be inlined.
// UNCHANGED
func.func @main(%a: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.composite "my.negate" %a {decomposition = @negated} : (tensor<i32>) -> tensor<i32>
  %1 = call @negated(%0) {no_inline} : (tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @negated(%a: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.negate %a : tensor<i32>
  return %0 : tensor<i32>
}
