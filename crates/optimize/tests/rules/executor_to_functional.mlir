// RUN: cwise opt --pass executor-to-functional %s | FileCheck %s

// CHECK-NOT: tf_executor
// CHECK: "tf.IfRegion"(%arg0)
// CHECK-NEXT: "tf.Neg"(%arg1)
// CHECK: "tf.Yield"(%arg1)
// CHECK-NOT: tf_executor
func.func @main(%flag: tensor<i1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tf_executor.graph {
    %no, %yes, %switched = tf_executor.Switch %x, %flag : tensor<4xf32>
    %negated, %done = tf_executor.island wraps "tf.Neg"(%yes) : (tensor<4xf32>) -> tensor<4xf32>
    %y, %which, %merged = tf_executor.Merge %no, %negated : tensor<4xf32>
    tf_executor.fetch %y : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

// UNCHANGED
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "tf.Neg"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
