// Each of two replicas scales its input by a shared one, and adds the sum of both products.
!row = tensor<3xi32>
func.func @main(%a: !row, %b: !row, %k: !row) -> (!row, !row) {
  %0:2 = tf_executor.graph {
    %meta = tf_executor.island wraps "tf.TPUReplicateMetadata"() {_tpu_replicate = "step", num_replicas = 2} : () -> ()
    %x, %c0 = tf_executor.island wraps "tf.TPUReplicatedInput"(%a, %b) : (!row, !row) -> tensor<*xi32>
    %w, %c1 = tf_executor.island wraps "tf.TPUReplicatedInput"(%k) {is_packed = true} : (!row) -> !row
    %y, %c2 = tf_executor.island wraps "tf.Mul"(%x, %w) {_tpu_replicate = "step"} : (tensor<*xi32>, !row) -> tensor<*xi32>
    %groups, %c3 = tf_executor.island wraps "tf.Const"() {_tpu_replicate = "step", value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
    %sum, %c4 = tf_executor.island wraps "tf.CrossReplicaSum"(%y, %groups) {_tpu_replicate = "step"} : (tensor<*xi32>, tensor<1x2xi32>) -> tensor<*xi32>
    %z, %c5 = tf_executor.island wraps "tf.AddV2"(%y, %sum) {_tpu_replicate = "step"} : (tensor<*xi32>, tensor<*xi32>) -> !row
    %out:2, %c6 = tf_executor.island wraps "tf.TPUReplicatedOutput"(%z) : (!row) -> (!row, !row)
    tf_executor.fetch %out#0, %out#1 : !row, !row
  }
  return %0#0, %0#1 : !row, !row
}
