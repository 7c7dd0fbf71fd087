// Tuples pass through calls and loops.
func.func private @swap(%t: tuple<tensor<i32>, tuple<tensor<f32>, !stablehlo.token>>) -> tuple<tensor<f32>, tensor<i32>> {
  %a = stablehlo.get_tuple_element %t[0] : (tuple<tensor<i32>, tuple<tensor<f32>, !stablehlo.token>>) -> tensor<i32>
  %u = stablehlo.get_tuple_element %t[1] : (tuple<tensor<i32>, tuple<tensor<f32>, !stablehlo.token>>) -> tuple<tensor<f32>, !stablehlo.token>
  %b = stablehlo.get_tuple_element %u[0] : (tuple<tensor<f32>, !stablehlo.token>) -> tensor<f32>
  %r = stablehlo.tuple %b, %a : tuple<tensor<f32>, tensor<i32>>
  return %r : tuple<tensor<f32>, tensor<i32>>
}
func.func @main() {
  %i = mhlo.constant dense<3> : tensor<i32>
  %f = arith.constant dense<0.5> : tensor<f32>
  %k = stablehlo.after_all : !stablehlo.token
  %u = mhlo.tuple %f, %k : tuple<tensor<f32>, !stablehlo.token>
  %t = stablehlo.tuple %i, %u : tuple<tensor<i32>, tuple<tensor<f32>, !stablehlo.token>>
  %s = call @swap(%t) : (tuple<tensor<i32>, tuple<tensor<f32>, !stablehlo.token>>) -> tuple<tensor<f32>, tensor<i32>>
  %x = stablehlo.get_tuple_element %s[1] : (tuple<tensor<f32>, tensor<i32>>) -> tensor<i32>
  check.expect_eq_const %x, dense<3> : tensor<i32>
  return
}

// -----

func.func @arith() {
  %a = arith.constant dense<[-1, 6]> : tensor<2xi32>
  %b = arith.constant dense<[2, 4]> : tensor<2xi32>
  %quotient = arith.divui %a, %b : tensor<2xi32>
  check.expect_eq_const %quotient, dense<[2147483647, 1]> : tensor<2xi32>
  %less = arith.cmpi slt, %a, %b : tensor<2xi32>
  %wide = arith.extsi %less : tensor<2xi1> to tensor<2xi32>
  check.expect_eq_const %wide, dense<[-1, 0]> : tensor<2xi32>
  %below = arith.cmpi ult, %a, %b : tensor<2xi32>
  check.expect_eq_const %below, dense<false> : tensor<2xi1>
  %odd = arith.trunci %a : tensor<2xi32> to tensor<2xi1>
  check.expect_eq_const %odd, dense<[true, false]> : tensor<2xi1>
  %x = arith.constant dense<[0x7FC00000, 1.0, 3.0]> : tensor<3xf32>
  %two = arith.constant dense<2.0> : tensor<3xf32>
  %unordered = arith.cmpf ult, %x, %two : tensor<3xf32>
  check.expect_eq_const %unordered, dense<[true, true, false]> : tensor<3xi1>
  %picked = arith.select %unordered, %two, %x : tensor<3xi1>, tensor<3xf32>
  check.expect_eq_const %picked, dense<[2.0, 2.0, 3.0]> : tensor<3xf32>
  return
}

// -----

// Sizes reach dynamic ops through a call; a slice of known size may start anywhere.
func.func private @counting(%n: tensor<i32>) -> tensor<?xi32> {
  %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %0 = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}
func.func @main() {
  %x = stablehlo.constant dense<[[5, 6, 7]]> : tensor<1x3xi32>
  %n = stablehlo.get_dimension_size %x, dim = 1 : (tensor<1x3xi32>) -> tensor<i32>
  %twice = stablehlo.add %n, %n : tensor<i32>
  %all = call @counting(%twice) : (tensor<i32>) -> tensor<?xi32>
  %start = stablehlo.while(%i = %n) : tensor<i32> cond {
    %more = stablehlo.compare LE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %step = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %step : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  %starts = stablehlo.broadcast %start, sizes = [1] : (tensor<i32>) -> tensor<1xi32>
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %two = stablehlo.add %one, %one : tensor<1xi32>
  %limits = stablehlo.add %starts, %two : tensor<1xi32>
  %tail = stablehlo.real_dynamic_slice %all, %starts, %limits, %one
    : (tensor<?xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xi32>
  %padded = stablehlo.dynamic_pad %tail, %n, %one, %two, %one
    : (tensor<?xi32>, tensor<i32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xi32>
  check.expect_eq_const %padded, dense<[3, 4, 3, 5, 3, 3]> : tensor<6xi32>
  %cut = stablehlo.set_dimension_size %all, %n, dim = 0 : (tensor<?xi32>, tensor<i32>) -> tensor<?xi32>
  check.expect_eq_const %cut, dense<[0, 1, 2]> : tensor<3xi32>
  return
}

// -----

// Device d of a 2x2 mesh has element d of the flattened input.
sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @main() {
  %x = stablehlo.constant dense<[[1, 2], [30, 40]]> : tensor<2x2xi32>
  %0:3 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {"y"}]>]
      out_shardings=[<@mesh, [{}, {"y"}]>, <@mesh, [{"x"}, {"y"}]>, <@mesh, [{"y", "x"}]>]
      manual_axes={"x", "y"} (%own: tensor<1x1xi32>) {
    %sum = "stablehlo.all_reduce"(%own) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
      replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>,
      use_global_device_ids}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) : (tensor<1x1xi32>) -> tensor<1x1xi32>
    %moved = "stablehlo.collective_permute"(%own) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
      source_target_pairs = dense<[[0, 1], [1, 2], [2, 3]]> : tensor<3x2xi64>}> : (tensor<1x1xi32>) -> tensor<1x1xi32>
    %id = stablehlo.partition_id : tensor<ui32>
    %ids = stablehlo.reshape %id : (tensor<ui32>) -> tensor<1xui32>
    sdy.return %sum, %moved, %ids : tensor<1x1xi32>, tensor<1x1xi32>, tensor<1xui32>
  } : (tensor<2x2xi32>) -> (tensor<1x2xi32>, tensor<2x2xi32>, tensor<4xui32>)
  %sums = sdy.sharding_constraint %0#0 <@mesh, [{}, {}]> : tensor<1x2xi32>
  check.expect_eq_const %sums, dense<[[31, 42]]> : tensor<1x2xi32>
  check.expect_eq_const %0#1, dense<[[0, 1], [2, 30]]> : tensor<2x2xi32>
  check.expect_eq_const %0#2, dense<[0, 2, 1, 3]> : tensor<4xui32>
  return
}
