module @forms attributes {a.flag, a.list = [1, "two", 3.500000e+00 : f32, @main, #a.b<[x]>]} {
  func.func public @main(%arg0: tensor<2x3xf32> {a.name = "x\0A"}, %arg1: tensor<i32>, %arg2: tensor<?x!quant.uniform<u8<1:255>:f32, 5.000000e-01:3>>, %arg3: !a.token) -> (tensor<2x3xf32> {a.result}) {
    %0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %1 = stablehlo.constant dense<[[1.000000e-01, -0.000000e+00], [9.999946e-41, 1.6777215e+07]]> : tensor<2x2xf32>
    %2 = stablehlo.constant() {value = dense<[1, -1]> : tensor<2xi8>} : () -> tensor<2x!quant.uniform<i8:f32:0, {5.000000e-01, 2.500000e-01:1}>>
    %3 = quant.scast %arg2 : tensor<?x!quant.uniform<u8<1:255>:f32, 5.000000e-01:3>> to tensor<?xi8>
    %4 = chlo.erf %arg0 : tensor<2x3xf32> -> tensor<2x3xf32>
    %5 = stablehlo.compare LT, %arg0, %4, TOTALORDER : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
    %6 = stablehlo.select %5, %arg0, %4 : (tensor<2x3xi1>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %7 = stablehlo.slice %6 [0:1, 0:3:2] : (tensor<2x3xf32>) -> tensor<1x2xf32>
    %8 = stablehlo.pad %7, %0, low = [0, -1], high = [1, 1], interior = [0, 1] : (tensor<1x2xf32>, tensor<f32>) -> tensor<2x3xf32>
    %9 = stablehlo.iota dim = 1 : tensor<2x3xi32>
    %10 = stablehlo.reduce(%arg0 init: %0) applies stablehlo.maximum across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    %11:2 = stablehlo.reduce(%arg0 init: %0), (%9 init: %arg1) across dimensions = [0, 1] : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
     reducer(%arg4: tensor<f32>, %arg5: tensor<f32>) (%arg6: tensor<i32>, %arg7: tensor<i32>) {
      stablehlo.return %arg5, %arg6 : tensor<f32>, tensor<i32>
    }
    %12 = stablehlo.while(%arg8 = %11#1) : tensor<i32>
    cond {
      %13 = stablehlo.convert %arg8 : (tensor<i32>) -> tensor<i1>
      stablehlo.return %13 : tensor<i1>
    } do {
      %14 = stablehlo.subtract %arg8, %arg1 : tensor<i32>
      stablehlo.return %14 : tensor<i32>
    }
    %15 = "stablehlo.gather"(%10, %9) {dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1>} : (tensor<2xf32>, tensor<2x3xi32>) -> tensor<2x3xf32>
    %16 = "stablehlo.reduce_window"(%10, %0) ({
    ^bb0(%arg9: tensor<f32>, %arg10: tensor<f32>):
      stablehlo.return %arg9 : tensor<f32>
    }) {padding = dense<[[1, 0]]> : tensor<1x2xi64>, window_dimensions = array<i64: 2>} : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
    %17 = stablehlo.dot_general %arg0, %1, batching_dims = [0] x [1], contracting_dims = [] x [] : (tensor<2x3xf32>, tensor<2x2xf32>) -> tensor<2x3x2xf32>
    %18 = stablehlo.convolution(%17, %17) dim_numbers = [b, 0, f]x[o, 0, i]->[f, 0, b], window = {stride = [2], pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x3x2xf32>, tensor<2x3x2xf32>) -> tensor<2x2x2xf32>
    %19 = stablehlo.concatenate %10, %16, dim = 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
    %20 = stablehlo.dynamic_slice %19, %12, sizes = [2] : (tensor<4xf32>, tensor<i32>) -> tensor<2xf32>
    %21 = a.custom %20, kind = FAST : (tensor<2xf32>) -> tensor<2xf8E5M2>
    "a.generic"(%21, %arg3) {sizes = array<i32: 1, 1>} : (tensor<2xf8E5M2>, !a.token) -> ()
    %22 = stablehlo.composite "a.same" %15 {decomposition = @"same one"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %23 = call @"same one"(%22) : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return %23 : tensor<2x3xf32>
  }
  func.func private @"same one"(tensor<2x3xf32>) -> tensor<2x3xf32>
}
