// The same as cluster.mlir, after TensorFlow has made its cluster a region.
!row = tensor<3xi32>
func.func @main(%a: !row, %b: !row, %k: !row) -> (!row, !row) {
  %0:2 = tf_device.replicate([%a, %b] as %x: !row, %k as %w: !row) {n = 2 : i32} {
    %1 = "tf_device.cluster"() ({
      %y = "tf_device.launch"() ({
        %product = "tf.Mul"(%x, %w) : (!row, !row) -> !row
        tf_device.return %product : !row
      }) {device = "TPU_REPLICATED_CORE_0"} : () -> !row
      %groups = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
      %sum = "tf.CrossReplicaSum"(%y, %groups) : (!row, tensor<1x2xi32>) -> !row
      %z = "tf.AddV2"(%y, %sum) : (!row, !row) -> !row
      tf_device.return %z : !row
    }) : () -> !row
    tf_device.return %1 : !row
  }
  return %0#0, %0#1 : !row, !row
}
