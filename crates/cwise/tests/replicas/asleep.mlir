// Replicas 0 and 1 count down from their number, twice, and add up the steps. Either loop would never end on the
// numbers of replicas 2 and 3, which take the other branch.
!n = tensor<i32>
module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: !n) -> !n {
    %zero = stablehlo.constant dense<0> : !n
    %two = stablehlo.constant dense<2> : !n
    %odd = stablehlo.remainder %x, %two : !n
    %y = "stablehlo.case"(%odd) ({
      %alone:2 = stablehlo.while(%i = %x, %total = %zero) : !n, !n
      cond {
        %more = stablehlo.compare NE, %i, %zero : (!n, !n) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.subtract %i, %two : !n
        %sum = stablehlo.add %total, %i : !n
        stablehlo.return %next, %sum : !n, !n
      }
      %joint:2 = stablehlo.while(%i = %x, %total = %alone#1) : !n, !n
      cond {
        %more = stablehlo.compare NE, %i, %zero : (!n, !n) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.subtract %i, %two : !n
        %sum = "stablehlo.cross-replica-sum"(%total) {replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>} : (!n) -> !n
        stablehlo.return %next, %sum : !n, !n
      }
      stablehlo.return %joint#1 : !n
    }, {
      stablehlo.return %x : !n
    }) : (!n) -> !n
    return %y : !n
  }
}
