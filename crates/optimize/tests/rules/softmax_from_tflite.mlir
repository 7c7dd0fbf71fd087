// RUN: cwise opt --pass legalize --pass canonicalize %s | FileCheck %s

// CHECK: func.func
// CHECK-NEXT: "cwise.log_softmax"(%arg0)
// CHECK-NEXT: return
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %axis = "tfl.pseudo_const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %0 = "tfl.reduce_max"(%a, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<i32>) -> tensor<3x1xf32>
  %1 = "tfl.sub"(%a, %0) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  %2 = "tfl.exp"(%1) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %3 = "tfl.sum"(%2, %axis) {keep_dims = true} : (tensor<3x3xf32>, tensor<i32>) -> tensor<3x1xf32>
  %4 = "tfl.log"(%3) : (tensor<3x1xf32>) -> tensor<3x1xf32>
  %5 = "tfl.sub"(%1, %4) : (tensor<3x3xf32>, tensor<3x1xf32>) -> tensor<3x3xf32>
  return %5 : tensor<3x3xf32>
}
