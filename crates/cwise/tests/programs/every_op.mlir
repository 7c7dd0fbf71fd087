// Each op that no other program has, once. The expected values are XLA's on a CPU, SciPy's, or the op's definition.
!f = tensor<2xf32>
!i = tensor<2xi32>
!b = tensor<2xi1>
!z = tensor<2xcomplex<f32>>
!m = tensor<2x2xf32>
!s = tensor<f32>
!n = tensor<i32>
func.func private @double(%x: !f) -> !f {
  %0 = stablehlo.add %x, %x : !f
  func.return %0 : !f
}
func.func @main() {
  %x = stablehlo.constant dense<[0.25, 0.75]> : !f
  %y = stablehlo.constant dense<[1.5, 2.5]> : !f
  %w = stablehlo.constant dense<[-1.5, 0x7F800000]> : !f
  %i = stablehlo.constant dense<[-7, 120]> : !i
  %j = stablehlo.constant dense<[2, 3]> : !i
  %p = stablehlo.constant dense<[true, false]> : !b
  %z = stablehlo.constant dense<[(3.0, -4.0), (0.5, 1.0)]> : !z
  %m = stablehlo.constant dense<[[4.0, 2.0], [2.0, 10.0]]> : !m
  %s = stablehlo.constant dense<0.5> : !s
  %one = stablehlo.constant dense<1> : !n
  %c = stablehlo.constant dense<[[[3.0], [5.0]]]> : tensor<1x2x1xf32>
  %k = stablehlo.constant dense<[4]> : tensor<1xi32>
  %u = stablehlo.constant dense<[1, 0]> : tensor<2xi32>
  %key = stablehlo.constant dense<[1, 2]> : tensor<2xui64>
  %q = stablehlo.constant dense<[[-3, 9]]> : tensor<1x2xi8>
  %h = stablehlo.constant dense<[[-3, 9]]> : tensor<1x2xi16>
  %t = stablehlo.constant dense<[[[[1.0, 2.0]]]]> : tensor<1x1x1x2xf32>
  %pads = stablehlo.constant dense<[[1, 0]]> : tensor<1x2xi32>
  %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %shape = stablehlo.constant dense<[2, 2]> : tensor<2xi32>
  %two = stablehlo.constant dense<[1.0, 2.0]> : !f
  %zero = stablehlo.constant dense<0.0> : !s
  %v = stablehlo.constant dense<[7.0]> : tensor<1xf32>
  %next = stablehlo.constant dense<2> : !n
  %yes = stablehlo.constant dense<true> : tensor<i1>
  %cbrt = "stablehlo.cbrt"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cbrt, dense<[1.1447142, 1.3572088]> : !f
  %ceil = "stablehlo.ceil"(%y) : (!f) -> !f
  check.expect_almost_eq_const %ceil, dense<[2.0, 3.0]> : !f
  %cosine = "stablehlo.cosine"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cosine, dense<[0.0707372, -0.8011436]> : !f
  %exponential = "stablehlo.exponential"(%y) : (!f) -> !f
  check.expect_almost_eq_const %exponential, dense<[4.481689, 12.182494]> : !f
  %exponential_minus_one = "stablehlo.exponential_minus_one"(%y) : (!f) -> !f
  check.expect_almost_eq_const %exponential_minus_one, dense<[3.481689, 11.182494]> : !f
  %floor = "stablehlo.floor"(%y) : (!f) -> !f
  check.expect_almost_eq_const %floor, dense<[1.0, 2.0]> : !f
  %log = "stablehlo.log"(%y) : (!f) -> !f
  check.expect_almost_eq_const %log, dense<[0.4054651, 0.91629076]> : !f
  %log_plus_one = "stablehlo.log_plus_one"(%y) : (!f) -> !f
  check.expect_almost_eq_const %log_plus_one, dense<[0.91629076, 1.252763]> : !f
  %logistic = "stablehlo.logistic"(%y) : (!f) -> !f
  check.expect_almost_eq_const %logistic, dense<[0.8175745, 0.9241418]> : !f
  %negate = "stablehlo.negate"(%y) : (!f) -> !f
  check.expect_almost_eq_const %negate, dense<[-1.5, -2.5]> : !f
  %round_nearest_afz = "stablehlo.round_nearest_afz"(%y) : (!f) -> !f
  check.expect_almost_eq_const %round_nearest_afz, dense<[2.0, 3.0]> : !f
  %round_nearest_even = "stablehlo.round_nearest_even"(%y) : (!f) -> !f
  check.expect_almost_eq_const %round_nearest_even, dense<[2.0, 2.0]> : !f
  %rsqrt = "stablehlo.rsqrt"(%y) : (!f) -> !f
  check.expect_almost_eq_const %rsqrt, dense<[0.8164966, 0.6324555]> : !f
  %sine = "stablehlo.sine"(%y) : (!f) -> !f
  check.expect_almost_eq_const %sine, dense<[0.997495, 0.5984721]> : !f
  %sqrt = "stablehlo.sqrt"(%y) : (!f) -> !f
  check.expect_almost_eq_const %sqrt, dense<[1.2247449, 1.5811388]> : !f
  %tan = "stablehlo.tan"(%y) : (!f) -> !f
  check.expect_almost_eq_const %tan, dense<[14.10142, -0.7470223]> : !f
  %tanh = "stablehlo.tanh"(%y) : (!f) -> !f
  check.expect_almost_eq_const %tanh, dense<[0.90514827, 0.9866143]> : !f
  %exp2 = "stablehlo.exp2"(%y) : (!f) -> !f
  check.expect_almost_eq_const %exp2, dense<[2.828427, 5.656854]> : !f
  %log2 = "stablehlo.log2"(%y) : (!f) -> !f
  check.expect_almost_eq_const %log2, dense<[0.5849625, 1.3219281]> : !f
  %fma = "stablehlo.fma"(%x, %y, %y) : (!f, !f, !f) -> !f
  check.expect_almost_eq_const %fma, dense<[1.875, 4.375]> : !f
  %abs = "stablehlo.abs"(%i) : (!i) -> !i
  check.expect_eq_const %abs, dense<[7, 120]> : !i
  %sign = "stablehlo.sign"(%i) : (!i) -> !i
  check.expect_eq_const %sign, dense<[-1, 1]> : !i
  %not = "stablehlo.not"(%i) : (!i) -> !i
  check.expect_eq_const %not, dense<[6, -121]> : !i
  %popcnt = "stablehlo.popcnt"(%i) : (!i) -> !i
  check.expect_eq_const %popcnt, dense<[30, 4]> : !i
  %count_leading_zeros = "stablehlo.count_leading_zeros"(%i) : (!i) -> !i
  check.expect_eq_const %count_leading_zeros, dense<[0, 25]> : !i
  %add = "stablehlo.add"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %add, dense<[1.75, 3.25]> : !f
  %subtract = "stablehlo.subtract"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %subtract, dense<[-1.25, -1.75]> : !f
  %multiply = "stablehlo.multiply"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %multiply, dense<[0.375, 1.875]> : !f
  %divide = "stablehlo.divide"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %divide, dense<[0.16666667, 0.3]> : !f
  %power = "stablehlo.power"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %power, dense<[0.125, 0.48713928]> : !f
  %atan2 = "stablehlo.atan2"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %atan2, dense<[0.16514868, 0.29145682]> : !f
  %maximum = "stablehlo.maximum"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %maximum, dense<[1.5, 2.5]> : !f
  %minimum = "stablehlo.minimum"(%x, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %minimum, dense<[0.25, 0.75]> : !f
  %remainder = "stablehlo.remainder"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %remainder, dense<[-1, 0]> : !i
  %and = "stablehlo.and"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %and, dense<[0, 0]> : !i
  %or = "stablehlo.or"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %or, dense<[-5, 123]> : !i
  %xor = "stablehlo.xor"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %xor, dense<[-5, 123]> : !i
  %shift_left = "stablehlo.shift_left"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %shift_left, dense<[-28, 960]> : !i
  %shift_right_arithmetic = "stablehlo.shift_right_arithmetic"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %shift_right_arithmetic, dense<[-2, 15]> : !i
  %shift_right_logical = "stablehlo.shift_right_logical"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %shift_right_logical, dense<[1073741822, 15]> : !i
  %real = "stablehlo.real"(%z) : (!z) -> !f
  check.expect_almost_eq_const %real, dense<[3.0, 0.5]> : !f
  %imag = "stablehlo.imag"(%z) : (!z) -> !f
  check.expect_almost_eq_const %imag, dense<[-4.0, 1.0]> : !f
  %complex = "stablehlo.complex"(%x, %y) : (!f, !f) -> !z
  check.expect_almost_eq_const %complex, dense<[(0.25, 1.5), (0.75, 2.5)]> : !z
  %is_finite = "stablehlo.is_finite"(%w) : (!f) -> !b
  check.expect_eq_const %is_finite, dense<[true, false]> : !b
  %clamp = "stablehlo.clamp"(%x, %w, %y) : (!f, !f, !f) -> !f
  check.expect_almost_eq_const %clamp, dense<[0.25, 2.5]> : !f
  %select = "stablehlo.select"(%p, %x, %y) : (!b, !f, !f) -> !f
  check.expect_almost_eq_const %select, dense<[0.25, 2.5]> : !f
  %convert = "stablehlo.convert"(%i) : (!i) -> !f
  check.expect_almost_eq_const %convert, dense<[-7.0, 120.0]> : !f
  %bitcast_convert = "stablehlo.bitcast_convert"(%x) : (!f) -> !i
  check.expect_eq_const %bitcast_convert, dense<[1048576000, 1061158912]> : !i
  %reduce_precision = "stablehlo.reduce_precision"(%y) {exponent_bits = 5 : i32, mantissa_bits = 1 : i32} : (!f) -> !f
  check.expect_almost_eq_const %reduce_precision, dense<[1.5, 2.0]> : !f
  %chlo_acos = "chlo.acos"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_acos, dense<[1.3181161, 0.7227343]> : !f
  %chlo_asin = "chlo.asin"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_asin, dense<[0.25268024, 0.8480621]> : !f
  %chlo_asinh = "chlo.asinh"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_asinh, dense<[0.24746647, 0.6931472]> : !f
  %chlo_atan = "chlo.atan"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_atan, dense<[0.24497867, 0.6435011]> : !f
  %chlo_atanh = "chlo.atanh"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_atanh, dense<[0.25541282, 0.9729551]> : !f
  %chlo_bessel_i1e = "chlo.bessel_i1e"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_bessel_i1e, dense<[0.09811264, 0.18988779]> : !f
  %chlo_cosh = "chlo.cosh"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_cosh, dense<[1.0314131, 1.2946833]> : !f
  %chlo_digamma = "chlo.digamma"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_digamma, dense<[-4.2274537, -1.085861]> : !f
  %chlo_erf = "chlo.erf"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_erf, dense<[0.2763264, 0.71115565]> : !f
  %chlo_erf_inv = "chlo.erf_inv"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_erf_inv, dense<[0.22531207, 0.8134198]> : !f
  %chlo_erfc = "chlo.erfc"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_erfc, dense<[0.7236736, 0.2888444]> : !f
  %chlo_lgamma = "chlo.lgamma"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_lgamma, dense<[1.2880225, 0.20328093]> : !f
  %chlo_sinh = "chlo.sinh"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_sinh, dense<[0.25261232, 0.8223167]> : !f
  %chlo_square = "chlo.square"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_square, dense<[0.0625, 0.5625]> : !f
  %chlo_tan = "chlo.tan"(%x) : (!f) -> !f
  check.expect_almost_eq_const %chlo_tan, dense<[0.25534192, 0.93159646]> : !f
  %chlo_acosh = "chlo.acosh"(%y) : (!f) -> !f
  check.expect_almost_eq_const %chlo_acosh, dense<[0.9624237, 1.5667993]> : !f
  %chlo_conj = "chlo.conj"(%z) : (!z) -> !z
  check.expect_almost_eq_const %chlo_conj, dense<[(3.0, 4.0), (0.5, -1.0)]> : !z
  %chlo_is_inf = "chlo.is_inf"(%w) : (!f) -> !b
  check.expect_eq_const %chlo_is_inf, dense<[false, true]> : !b
  %chlo_is_neg_inf = "chlo.is_neg_inf"(%w) : (!f) -> !b
  check.expect_eq_const %chlo_is_neg_inf, dense<[false, false]> : !b
  %chlo_is_pos_inf = "chlo.is_pos_inf"(%w) : (!f) -> !b
  check.expect_eq_const %chlo_is_pos_inf, dense<[false, true]> : !b
  %chlo_mulhi = "chlo.mulhi"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %chlo_mulhi, dense<[-1, 0]> : !i
  %chlo_next_after = "chlo.next_after"(%x, %y) : (!f, !f) -> !f
  check.expect_eq_const %chlo_next_after, dense<[0.25000003, 0.75000006]> : !f
  %chlo_zeta = "chlo.zeta"(%y, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %chlo_zeta, dense<[1.9481108, 0.227369]> : !f
  %chlo_polygamma = "chlo.polygamma"(%two, %y) : (!f, !f) -> !f
  check.expect_almost_eq_const %chlo_polygamma, dense<[0.93480265, -0.23620418]> : !f
  %chlo_broadcast_add = "chlo.broadcast_add"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_add, dense<[2.0, 3.0]> : !f
  %chlo_broadcast_subtract = "chlo.broadcast_subtract"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_subtract, dense<[1.0, 2.0]> : !f
  %chlo_broadcast_multiply = "chlo.broadcast_multiply"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_multiply, dense<[0.75, 1.25]> : !f
  %chlo_broadcast_divide = "chlo.broadcast_divide"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_divide, dense<[3.0, 5.0]> : !f
  %chlo_broadcast_power = "chlo.broadcast_power"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_power, dense<[1.2247449, 1.5811388]> : !f
  %chlo_broadcast_atan2 = "chlo.broadcast_atan2"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_atan2, dense<[1.2490457, 1.3734008]> : !f
  %chlo_broadcast_maximum = "chlo.broadcast_maximum"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_maximum, dense<[1.5, 2.5]> : !f
  %chlo_broadcast_minimum = "chlo.broadcast_minimum"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_minimum, dense<[0.5, 0.5]> : !f
  %chlo_broadcast_remainder = "chlo.broadcast_remainder"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_remainder, dense<[0.0, 0.0]> : !f
  %chlo_broadcast_next_after = "chlo.broadcast_next_after"(%y, %s) : (!f, !s) -> !f
  check.expect_eq_const %chlo_broadcast_next_after, dense<[1.4999999, 2.4999998]> : !f
  %chlo_broadcast_zeta = "chlo.broadcast_zeta"(%y, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_zeta, dense<[4.7765384, 6.2471104]> : !f
  %chlo_broadcast_polygamma = "chlo.broadcast_polygamma"(%two, %s) : (!f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_polygamma, dense<[4.9348044, -16.828802]> : !f
  %chlo_broadcast_complex = "chlo.broadcast_complex"(%x, %s) : (!f, !s) -> !z
  check.expect_almost_eq_const %chlo_broadcast_complex, dense<[(0.25, 0.5), (0.75, 0.5)]> : !z
  %chlo_broadcast_and = "chlo.broadcast_and"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_and, dense<[1, 0]> : !i
  %chlo_broadcast_or = "chlo.broadcast_or"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_or, dense<[-7, 121]> : !i
  %chlo_broadcast_xor = "chlo.broadcast_xor"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_xor, dense<[-8, 121]> : !i
  %chlo_broadcast_shift_left = "chlo.broadcast_shift_left"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_shift_left, dense<[-14, 240]> : !i
  %chlo_broadcast_shift_right_arithmetic = "chlo.broadcast_shift_right_arithmetic"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_shift_right_arithmetic, dense<[-4, 60]> : !i
  %chlo_broadcast_shift_right_logical = "chlo.broadcast_shift_right_logical"(%i, %one) : (!i, !n) -> !i
  check.expect_eq_const %chlo_broadcast_shift_right_logical, dense<[2147483644, 60]> : !i
  %chlo_broadcast_select = "chlo.broadcast_select"(%p, %x, %s) : (!b, !f, !s) -> !f
  check.expect_almost_eq_const %chlo_broadcast_select, dense<[0.25, 0.5]> : !f
  %chlo_broadcast_compare = "chlo.broadcast_compare"(%x, %s)
    {comparison_direction = #chlo<comparison_direction LT>} : (!f, !s) -> !b
  check.expect_eq_const %chlo_broadcast_compare, dense<[true, false]> : !b
  %chlo_constant = "chlo.constant"() {value = dense<[1.0, 2.0]> : !f} : () -> !f
  check.expect_almost_eq_const %chlo_constant, dense<[1.0, 2.0]> : !f
  %chlo_constant_like = "chlo.constant_like"(%x) {value = 3.0 : f32} : (!f) -> !f
  check.expect_almost_eq_const %chlo_constant_like, dense<[3.0, 3.0]> : !f
  %chlo_top_k:2 = "chlo.top_k"(%y) {k = 1} : (!f) -> (tensor<1xf32>, tensor<1xi32>)
  check.expect_almost_eq_const %chlo_top_k#0, dense<[2.5]> : tensor<1xf32>
  check.expect_eq_const %chlo_top_k#1, dense<[1]> : tensor<1xi32>
  %arith_addi = "arith.addi"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_addi, dense<[-5, 123]> : !i
  %arith_subi = "arith.subi"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_subi, dense<[-9, 117]> : !i
  %arith_remui = "arith.remui"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_remui, dense<[1, 0]> : !i
  %arith_maxsi = "arith.maxsi"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_maxsi, dense<[2, 120]> : !i
  %arith_maxui = "arith.maxui"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_maxui, dense<[-7, 120]> : !i
  %arith_minsi = "arith.minsi"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_minsi, dense<[-7, 3]> : !i
  %arith_minui = "arith.minui"(%i, %j) : (!i, !i) -> !i
  check.expect_eq_const %arith_minui, dense<[2, 3]> : !i
  %arith_extui = "arith.extui"(%i) : (!i) -> tensor<2xi64>
  check.expect_eq_const %arith_extui, dense<[4294967289, 120]> : tensor<2xi64>
  %arith_sitofp = "arith.sitofp"(%i) : (!i) -> !f
  check.expect_almost_eq_const %arith_sitofp, dense<[-7.0, 120.0]> : !f
  %arith_uitofp = "arith.uitofp"(%i) : (!i) -> !f
  check.expect_almost_eq_const %arith_uitofp, dense<[4294967300.0, 120.0]> : !f
  %arith_fptoui = "arith.fptoui"(%y) : (!f) -> !i
  check.expect_eq_const %arith_fptoui, dense<[1, 2]> : !i
  %cwise_j0 = "cwise.j0"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cwise_j0, dense<[0.51182765, -0.048383776]> : !f
  %cwise_j1 = "cwise.j1"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cwise_j1, dense<[0.5579365, 0.4970941]> : !f
  %cwise_log10 = "cwise.log10"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cwise_log10, dense<[0.17609125, 0.39794]> : !f
  %cwise_logb = "cwise.logb"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cwise_logb, dense<[0.0, 1.0]> : !f
  %cwise_rint = "cwise.rint"(%y) : (!f) -> !f
  check.expect_almost_eq_const %cwise_rint, dense<[2.0, 2.0]> : !f
  %cwise_softmax = "cwise.softmax"(%y) {dimension = 0} : (!f) -> !f
  check.expect_almost_eq_const %cwise_softmax, dense<[0.26894143, 0.7310586]> : !f
  %cwise_log_softmax = "cwise.log_softmax"(%y) {dimension = 0} : (!f) -> !f
  check.expect_almost_eq_const %cwise_log_softmax, dense<[-1.3132616, -0.3132617]> : !f
  %cwise_jn = "cwise.jn"(%y) {n = 3} : (!f) -> !f
  check.expect_almost_eq_const %cwise_jn, dense<[0.06096395, 0.21660039]> : !f
  %cwise_igamma = "cwise.igamma"(%y, %x) : (!f, !f) -> !f
  check.expect_almost_eq_const %cwise_igamma, dense<[0.081108585, 0.086930186]> : !f
  %cwise_igammac = "cwise.igammac"(%y, %x) : (!f, !f) -> !f
  check.expect_almost_eq_const %cwise_igammac, dense<[0.91889143, 0.91306984]> : !f
  %cwise_ldexp = "cwise.ldexp"(%x, %j) : (!f, !i) -> !f
  check.expect_almost_eq_const %cwise_ldexp, dense<[1.0, 6.0]> : !f
  %cwise_ilog2 = "cwise.ilog2"(%i) : (!i) -> !i
  check.expect_eq_const %cwise_ilog2, dense<[-1, 6]> : !i
  %cwise_ilog10 = "cwise.ilog10"(%i) : (!i) -> !i
  check.expect_eq_const %cwise_ilog10, dense<[-1, 2]> : !i
  %cwise_average_pool = "cwise.average_pool"(%y)
    {window_dimensions = array<i64: 2>, window_strides = array<i64: 1>, padding = array<i64: 0, 0>} : (!f) -> tensor<1xf32>
  check.expect_almost_eq_const %cwise_average_pool, dense<[2.0]> : tensor<1xf32>
  %cwise_resize = "cwise.resize"(%y) {method = "LINEAR", align_corners = true} : (!f) -> tensor<3xf32>
  check.expect_almost_eq_const %cwise_resize, dense<[1.5, 2.0, 2.5]> : tensor<3xf32>
  %cwise_requantize = "cwise.requantize"(%i)
    {scales = dense<0.5> : tensor<1xf64>, rounding = "TWICE", zero_point = 1, low = 0, high = 99} : (!i) -> tensor<2xi8>
  check.expect_eq_const %cwise_requantize, dense<[0, 61]> : tensor<2xi8>
  %cwise_fixed_point_softmax = "cwise.fixed_point_softmax"(%q) {step = 0.0625 : f32} : (tensor<1x2xi8>) -> tensor<1x2xi8>
  check.expect_eq_const %cwise_fixed_point_softmax, dense<[[-46, 46]]> : tensor<1x2xi8>
  %bytes_to_swish = stablehlo.constant dense<[-4, 123]> : tensor<2xi8>
  %cwise_fixed_point_hard_swish = "cwise.fixed_point_hard_swish"(%bytes_to_swish)
    {step = 0.03125 : f32, zero_point = 3, result_step = 0.0625 : f32, result_zero_point = 1} : (tensor<2xi8>) -> tensor<2xi8>
  check.expect_eq_const %cwise_fixed_point_hard_swish, dense<[-1, 61]> : tensor<2xi8>
  %cwise_table_softmax = "cwise.table_softmax"(%h) {step = 1.0e-9 : f32} : (tensor<1x2xi16>) -> tensor<1x2xi16>
  check.expect_eq_const %cwise_table_softmax, dense<[[16384, 16384]]> : tensor<1x2xi16>
  %cwise_attention = "cwise.attention"(%t, %t, %t, %s) {scale = 1.0 : f32} : (tensor<1x1x1x2xf32>, tensor<1x1x1x2xf32>, tensor<1x1x1x2xf32>, !s) -> tensor<1x1x1x2xf32>
  check.expect_almost_eq_const %cwise_attention, dense<[[[[1.0, 2.0]]]]> : tensor<1x1x1x2xf32>
  %tfl_densify = "tfl.densify"(%x) : (!f) -> !f
  check.expect_almost_eq_const %tfl_densify, dense<[0.25, 0.75]> : !f
  %tfl_pseudo_const = "tfl.pseudo_const"() {value = dense<[1.0, 2.0]> : !f} : () -> !f
  check.expect_almost_eq_const %tfl_pseudo_const, dense<[1.0, 2.0]> : !f
  %tfl_case = "tfl.case"(%one, %x) {branches = [@double, @double]} : (!n, !f) -> !f
  check.expect_almost_eq_const %tfl_case, dense<[0.5, 1.5]> : !f
  %iota = "stablehlo.iota"() {iota_dimension = 1} : () -> !m
  check.expect_almost_eq_const %iota, dense<[[0.0, 1.0], [0.0, 1.0]]> : !m
  %broadcast_in_dim = "stablehlo.broadcast_in_dim"(%x) {broadcast_dimensions = array<i64: 0>} : (!f) -> !m
  check.expect_almost_eq_const %broadcast_in_dim, dense<[[0.25, 0.25], [0.75, 0.75]]> : !m
  %transpose = "stablehlo.transpose"(%c) {permutation = array<i64: 1, 0, 2>} : (tensor<1x2x1xf32>) -> tensor<2x1x1xf32>
  check.expect_almost_eq_const %transpose, dense<[[[3.0]], [[5.0]]]> : tensor<2x1x1xf32>
  %reverse = "stablehlo.reverse"(%x) {dimensions = array<i64: 0>} : (!f) -> !f
  check.expect_almost_eq_const %reverse, dense<[0.75, 0.25]> : !f
  %concatenate = "stablehlo.concatenate"(%x, %y) {dimension = 0} : (!f, !f) -> tensor<4xf32>
  check.expect_almost_eq_const %concatenate, dense<[0.25, 0.75, 1.5, 2.5]> : tensor<4xf32>
  %slice = "stablehlo.slice"(%x)
    {start_indices = array<i64: 1>, limit_indices = array<i64: 2>, strides = array<i64: 1>} : (!f) -> tensor<1xf32>
  check.expect_almost_eq_const %slice, dense<[0.75]> : tensor<1xf32>
  %pad = "stablehlo.pad"(%x, %s)
    {edge_padding_low = array<i64: 1>, edge_padding_high = array<i64: 0>, interior_padding = array<i64: 1>} : (!f, !s) -> tensor<4xf32>
  check.expect_almost_eq_const %pad, dense<[0.5, 0.25, 0.5, 0.75]> : tensor<4xf32>
  %dynamic_slice = "stablehlo.dynamic_slice"(%x, %one) {slice_sizes = array<i64: 1>} : (!f, !n) -> tensor<1xf32>
  check.expect_almost_eq_const %dynamic_slice, dense<[0.75]> : tensor<1xf32>
  %dynamic_update_slice = "stablehlo.dynamic_update_slice"(%i, %k, %one) : (!i, tensor<1xi32>, !n) -> !i
  check.expect_eq_const %dynamic_update_slice, dense<[-7, 4]> : !i
  %gather = "stablehlo.gather"(%m, %u)
    {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 2>} : (!m, tensor<2xi32>) -> !m
  check.expect_almost_eq_const %gather, dense<[[2.0, 10.0], [4.0, 2.0]]> : !m
  %dynamic_gather = "stablehlo.dynamic_gather"(%m, %u, %sizes)
    {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>} : (!m, tensor<2xi32>, tensor<2xi32>) -> !m
  check.expect_almost_eq_const %dynamic_gather, dense<[[2.0, 10.0], [4.0, 2.0]]> : !m
  %torch_index_select = "stablehlo.torch_index_select"(%x, %u) {dim = 0, batch_dims = 0} : (!f, tensor<2xi32>) -> !f
  check.expect_almost_eq_const %torch_index_select, dense<[0.75, 0.25]> : !f
  %dynamic_broadcast_in_dim = "stablehlo.dynamic_broadcast_in_dim"(%x, %shape) {broadcast_dimensions = array<i64: 1>} : (!f, tensor<2xi32>) -> !m
  check.expect_almost_eq_const %dynamic_broadcast_in_dim, dense<[[0.25, 0.75], [0.25, 0.75]]> : !m
  %dynamic_reshape = "stablehlo.dynamic_reshape"(%m, %k) : (!m, tensor<1xi32>) -> tensor<4xf32>
  check.expect_almost_eq_const %dynamic_reshape, dense<[4.0, 2.0, 2.0, 10.0]> : tensor<4xf32>
  %scatter = "stablehlo.scatter"(%x, %u, %y) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.add %a, %b : !s
      stablehlo.return %r : !s
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (!f, tensor<2xi32>, !f) -> !f
  check.expect_almost_eq_const %scatter, dense<[2.75, 2.25]> : !f
  %sort = "stablehlo.sort"(%x) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.compare GT, %a, %b : (!s, !s) -> tensor<i1>
      stablehlo.return %r : tensor<i1>
  }) {dimension = 0} : (!f) -> !f
  check.expect_almost_eq_const %sort, dense<[0.75, 0.25]> : !f
  %map = "stablehlo.map"(%x, %y) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.add %a, %b : !s
      stablehlo.return %r : !s
  }) {dimensions = array<i64: 0>} : (!f, !f) -> !f
  check.expect_almost_eq_const %map, dense<[1.75, 3.25]> : !f
  %reduce = "stablehlo.reduce"(%m, %s) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.add %a, %b : !s
      stablehlo.return %r : !s
  }) {dimensions = array<i64: 0>} : (!m, !s) -> !f
  check.expect_almost_eq_const %reduce, dense<[6.5, 12.5]> : !f
  %reduce_window = "stablehlo.reduce_window"(%m, %zero) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.add %a, %b : !s
      stablehlo.return %r : !s
  }) {window_dimensions = array<i64: 1, 2>} : (!m, !s) -> tensor<2x1xf32>
  check.expect_almost_eq_const %reduce_window, dense<[[6.0], [12.0]]> : tensor<2x1xf32>
  %select_and_scatter = "stablehlo.select_and_scatter"(%x, %v, %zero) ({
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.compare GT, %a, %b : (!s, !s) -> tensor<i1>
      stablehlo.return %r : tensor<i1>
  }, {
    ^bb0(%a: !s, %b: !s):
      %r = stablehlo.add %a, %b : !s
      stablehlo.return %r : !s
  }) {window_dimensions = array<i64: 2>} : (!f, tensor<1xf32>, !s) -> !f
  check.expect_almost_eq_const %select_and_scatter, dense<[0.0, 7.0]> : !f
  %dot = "stablehlo.dot"(%m, %x) : (!m, !f) -> !f
  check.expect_almost_eq_const %dot, dense<[2.5, 8.0]> : !f
  %dot_general = "stablehlo.dot_general"(%m, %x)
    {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]>} : (!m, !f) -> !f
  check.expect_almost_eq_const %dot_general, dense<[2.5, 8.0]> : !f
  %einsum = "stablehlo.einsum"(%m, %x) {einsum_config = "ab,b->a"} : (!m, !f) -> !f
  check.expect_almost_eq_const %einsum, dense<[2.5, 8.0]> : !f
  %unary_einsum = "stablehlo.unary_einsum"(%m) {einsum_config = "ab->a"} : (!m) -> !f
  check.expect_almost_eq_const %unary_einsum, dense<[6.0, 12.0]> : !f
  %convolution = "stablehlo.convolution"(%c, %c)
    {dimension_numbers = #stablehlo.conv<[b, 0, f]x[i, 0, o]->[b, 0, f]>, feature_group_count = 1, batch_group_count = 1} : (tensor<1x2x1xf32>, tensor<1x2x1xf32>) -> tensor<1x1x1xf32>
  check.expect_almost_eq_const %convolution, dense<[[[34.0]]]> : tensor<1x1x1xf32>
  %dynamic_conv = "stablehlo.dynamic_conv"(%c, %c, %pads)
    {dimension_numbers = #stablehlo.conv<[b, 0, f]x[i, 0, o]->[b, 0, f]>, feature_group_count = 1, batch_group_count = 1} : (tensor<1x2x1xf32>, tensor<1x2x1xf32>, tensor<1x2xi32>) -> tensor<1x2x1xf32>
  check.expect_almost_eq_const %dynamic_conv, dense<[[[15.0], [34.0]]]> : tensor<1x2x1xf32>
  %fft = "stablehlo.fft"(%z)
    {fft_type = #stablehlo<fft_type FFT>, fft_length = array<i64: 2>} : (!z) -> !z
  check.expect_almost_eq_const %fft, dense<[(3.5, -3.0), (2.5, -5.0)]> : !z
  %cholesky = "stablehlo.cholesky"(%m) {lower = true} : (!m) -> !m
  check.expect_almost_eq_const %cholesky, dense<[[2.0, 0.0], [1.0, 3.0]]> : !m
  %triangular_solve = "stablehlo.triangular_solve"(%m, %m)
    {left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (!m, !m) -> !m
  check.expect_almost_eq_const %triangular_solve, dense<[[1.0, 0.5], [0.0, 0.9]]> : !m
  %batch_norm_inference = "stablehlo.batch_norm_inference"(%m, %x, %y, %x, %y) {epsilon = 0.0 : f32, feature_index = 1} : (!m, !f, !f, !f, !f) -> !m
  check.expect_almost_eq_const %batch_norm_inference, dense<[[2.2654655, 3.092927], [1.8572173, 6.88766]]> : !m
  %batch_norm_training:3 = "stablehlo.batch_norm_training"(%m, %x, %y) {epsilon = 0.0 : f32, feature_index = 1} : (!m, !f, !f) -> (!m, !f, !f)
  check.expect_almost_eq_const %batch_norm_training#0, dense<[[1.75, 1.75], [1.25, 3.25]]> : !m
  check.expect_almost_eq_const %batch_norm_training#1, dense<[3.0, 6.0]> : !f
  check.expect_almost_eq_const %batch_norm_training#2, dense<[1.0, 16.0]> : !f
  %batch_norm_grad:3 = "stablehlo.batch_norm_grad"(%m, %x, %x, %y, %m) {epsilon = 0.0 : f32, feature_index = 1} : (!m, !f, !f, !f, !m) -> (!m, !f, !f)
  check.expect_almost_eq_const %batch_norm_grad#0, dense<[[-4.5162463, -13.16298], [-2.4069638, -81.46818]]> : !m
  check.expect_almost_eq_const %batch_norm_grad#1, dense<[15.105186, 60.083275]> : !f
  check.expect_almost_eq_const %batch_norm_grad#2, dense<[6.0, 12.0]> : !f
  %rng_bit_generator:2 = "stablehlo.rng_bit_generator"(%key)
    {rng_algorithm = #stablehlo<rng_algorithm THREE_FRY>} : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)
  check.expect_eq_const %rng_bit_generator#0, dense<[1, 3]> : tensor<2xui64>
  check.expect_eq_const %rng_bit_generator#1, dense<[43444564, 2150618427]> : tensor<2xui32>
  %rng = "stablehlo.rng"(%one, %next, %k)
    {rng_distribution = #stablehlo<rng_distribution UNIFORM>} : (!n, !n, tensor<1xi32>) -> tensor<4xi32>
  check.expect_eq_const %rng, dense<[1, 1, 1, 1]> : tensor<4xi32>
  %case = "stablehlo.case"(%one) ({ stablehlo.return %x : !f }, { stablehlo.return %y : !f }) : (!n) -> !f
  check.expect_almost_eq_const %case, dense<[1.5, 2.5]> : !f
  %if = "stablehlo.if"(%yes) ({ stablehlo.return %x : !f }, { stablehlo.return %y : !f }) : (tensor<i1>) -> !f
  check.expect_almost_eq_const %if, dense<[0.25, 0.75]> : !f
  %optimization_barrier = "stablehlo.optimization_barrier"(%x) : (!f) -> !f
  check.expect_almost_eq_const %optimization_barrier, dense<[0.25, 0.75]> : !f
  %func_call = "func.call"(%x) {callee = @double} : (!f) -> !f
  check.expect_almost_eq_const %func_call, dense<[0.5, 1.5]> : !f
  %composite = "stablehlo.composite"(%x) {name = "my.double", decomposition = @double} : (!f) -> !f
  check.expect_almost_eq_const %composite, dense<[0.5, 1.5]> : !f
  %custom_call = "stablehlo.custom_call"(%x) {call_target_name = "Sharding"} : (!f) -> !f
  check.expect_almost_eq_const %custom_call, dense<[0.25, 0.75]> : !f
  %cross_replica_sum = "stablehlo.cross-replica-sum"(%x) {replica_groups = dense<0> : tensor<1x1xi64>} : (!f) -> !f
  check.expect_almost_eq_const %cross_replica_sum, dense<[0.25, 0.75]> : !f
  %replica_id = "stablehlo.replica_id"() : () -> tensor<ui32>
  check.expect_eq_const %replica_id, dense<0> : tensor<ui32>
  %token = stablehlo.create_token : !stablehlo.token
  %steps = "tfl.pseudo_qconst"() {value = dense<[1, 5]> : tensor<2xi8>} : () -> tensor<2x!quant.uniform<i8:f32, 0.5>>
  %reals = stablehlo.uniform_dequantize %steps : (tensor<2x!quant.uniform<i8:f32, 0.5>>) -> !f
  %finer = stablehlo.uniform_quantize %reals : (!f) -> tensor<2x!quant.uniform<i8:f32, 0.25:1>>
  %stored = quant.scast %finer : tensor<2x!quant.uniform<i8:f32, 0.25:1>> to tensor<2xi8>
  check.expect_eq_const %stored, dense<[3, 11]> : tensor<2xi8>
  func.return
}

// -----

// Each of two devices has one row.
!row = tensor<1x2xi32>
!column = tensor<2x1xi32>
sdy.mesh @mesh = <["x"=2]>
func.func @main() {
  %x = stablehlo.constant dense<[[1, 2], [30, 40]]> : tensor<2x2xi32>
  %0:4 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}, {}]>]
      out_shardings=[<@mesh, [{}, {}]>, <@mesh, [{"x"}, {}]>, <@mesh, [{"x"}, {}]>, <@mesh, [{"x"}, {}]>]
      manual_axes={"x"} (%own: !row) {
    %all = "stablehlo.all_gather"(%own) {all_gather_dim = 0, use_global_device_ids,
      replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (!row) -> tensor<2x2xi32>
    %traded = "stablehlo.all_to_all"(%own) {split_dimension = 1, concat_dimension = 0, split_count = 2,
      replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (!row) -> !column
    %share = "stablehlo.reduce_scatter"(%own) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) {scatter_dimension = 1, use_global_device_ids,
      replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (!row) -> tensor<1x1xi32>
    %first = "stablehlo.collective_broadcast"(%own) {
      replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (!row) -> !row
    sdy.return %all, %traded, %share, %first : tensor<2x2xi32>, !column, tensor<1x1xi32>, !row
  } : (tensor<2x2xi32>) -> (tensor<2x2xi32>, tensor<4x1xi32>, !column, tensor<2x2xi32>)
  check.expect_eq %0#0, %x : tensor<2x2xi32>
  check.expect_eq_const %0#1, dense<[[1], [30], [2], [40]]> : tensor<4x1xi32>
  check.expect_eq_const %0#2, dense<[[31], [42]]> : !column
  check.expect_eq_const %0#3, dense<[[1, 2], [1, 2]]> : tensor<2x2xi32>
  func.return
}
