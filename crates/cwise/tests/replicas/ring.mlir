// Four replicas pass their rows round a ring three times, and add up what passes. Then the pairs 0, 1 and 2, 3 take
// different branches: the first sums, and the second takes the maximum.
!row = tensor<3xi32>
module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: !row) -> (!row, !row) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %three = stablehlo.constant dense<3> : tensor<i32>
    %ring:3 = stablehlo.while(%i = %zero, %passing = %x, %total = %x) : tensor<i32>, !row, !row
    cond {
      %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %got = "stablehlo.collective_permute"(%passing) {
        source_target_pairs = dense<[[0, 1], [1, 2], [2, 3], [3, 0]]> : tensor<4x2xi64>} : (!row) -> !row
      %sum = stablehlo.add %total, %got : !row
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %got, %sum : tensor<i32>, !row, !row
    }
    %id = stablehlo.replica_id : tensor<ui32>
    %two = stablehlo.constant dense<2> : tensor<ui32>
    %is_low = stablehlo.compare LT, %id, %two : (tensor<ui32>, tensor<ui32>) -> tensor<i1>
    %paired = "stablehlo.if"(%is_low) ({
      %sum = "stablehlo.cross-replica-sum"(%x) {replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>} : (!row) -> !row
      stablehlo.return %sum : !row
    }, {
      %most = "stablehlo.all_reduce"(%x) ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.maximum %a, %b : tensor<i32>
        stablehlo.return %c : tensor<i32>
      }) {replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>} : (!row) -> !row
      stablehlo.return %most : !row
    }) : (tensor<i1>) -> !row
    return %ring#2, %paired : !row, !row
  }
}
