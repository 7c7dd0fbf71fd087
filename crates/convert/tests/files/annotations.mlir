// A product inside a composite becomes an integer layer, and the reshape after it keeps the scale.
// OPS: quantize transpose quantize fully_connected reshape dequantize
// HAS: -> tensor<4x2x!quant.uniform<i8:f32, 1.250000e-01:-1>>
// ERROR: 0.125
!x = tensor<2x5x!quant.uniform<i8:f32, 0.03125>>
!w = tensor<5x4x!quant.uniform<i8<-127:127>:f32:1, {0.04, 0.05, 0.0625, 0.035}>>
!y = tensor<2x4x!quant.uniform<i8:f32, 0.125:-1>>
!z = tensor<4x2x!quant.uniform<i8:f32, 0.125:-1>>
func.func @main(%x: tensor<2x5xf32>, %w: tensor<5x4xf32>) -> tensor<4x2xf32> {
  %0 = "quantfork.qcast"(%x) {volatile} : (tensor<2x5xf32>) -> !x
  %1 = "quantfork.dcast"(%0) : (!x) -> tensor<2x5xf32>
  %2 = "quantization.qcast"(%w) : (tensor<5x4xf32>) -> !w
  %3 = "quantization.dcast"(%2) : (!w) -> tensor<5x4xf32>
  %4 = stablehlo.composite "acme.dense" %1, %3 {decomposition = @dense} : (tensor<2x5xf32>, tensor<5x4xf32>) -> tensor<2x4xf32>
  %5 = quant.qcast %4 : tensor<2x4xf32> to !y
  %6 = quant.dcast %5 : !y to tensor<2x4xf32>
  %7 = stablehlo.reshape %6 : (tensor<2x4xf32>) -> tensor<4x2xf32>
  %8 = quant.qcast %7 : tensor<4x2xf32> to !z
  %9 = quant.dcast %8 : !z to tensor<4x2xf32>
  return %9 : tensor<4x2xf32>
}
func.func private @dense(%x: tensor<2x5xf32>, %w: tensor<5x4xf32>) -> tensor<2x4xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<2x5xf32>, tensor<5x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

// Constant weights, a bias and a ReLU, through a call. The moves after it have no casts of their own.
// OPS: quantize fully_connected transpose slice dequantize
// HAS: "RELU"
// ERROR: 0.0625
!x = tensor<3x2x!quant.uniform<i8:f32, 0.03125:3>>
!w = tensor<2x2x!quant.uniform<i8<-127:127>:f32, 0.015625>>
!y = tensor<3x2x!quant.uniform<i8:f32, 0.0625:-128>>
func.func @main(%x: tensor<3x2xf32>) -> tensor<2x2xf32> {
  %w = stablehlo.constant dense<[[0.5, -1.0], [1.5, 0.3]]> : tensor<2x2xf32>
  %0 = quant.qcast %x : tensor<3x2xf32> to !x
  %1 = quant.dcast %0 : !x to tensor<3x2xf32>
  %2 = quant.qcast %w : tensor<2x2xf32> to !w
  %3 = quant.dcast %2 : !w to tensor<2x2xf32>
  %4 = func.call @dense(%1, %3) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  %5 = quant.qcast %4 : tensor<3x2xf32> to !y
  %6 = quant.dcast %5 : !y to tensor<3x2xf32>
  %7 = stablehlo.transpose %6, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %8 = stablehlo.slice %7 [0:2, 1:3] : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return %8 : tensor<2x2xf32>
}
func.func private @dense(%x: tensor<3x2xf32>, %w: tensor<2x2xf32>) -> tensor<3x2xf32> {
  %b = stablehlo.constant dense<[0.25, 1.0]> : tensor<2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<3x2xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf32>) -> tensor<3x2xf32>
  %2 = stablehlo.add %0, %1 : tensor<3x2xf32>
  %3 = stablehlo.maximum %2, %zero : tensor<3x2xf32>
  return %3 : tensor<3x2xf32>
}

// -----

// Pairs of `tfl` casts.
// OPS: quantize add dequantize
// ERROR: 0.0625
!x = tensor<8x!quant.uniform<i8:f32, 0.03125>>
!y = tensor<8x!quant.uniform<i8:f32, 0.0625>>
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "tfl.quantize"(%x) {qtype = !x} : (tensor<8xf32>) -> !x
  %1 = "tfl.dequantize"(%0) : (!x) -> tensor<8xf32>
  %2 = tfl.add %1, %1 {fused_activation_function = "NONE"} : tensor<8xf32>
  %3 = "tfl.quantize"(%2) {qtype = !y} : (tensor<8xf32>) -> !y
  %4 = "tfl.dequantize"(%3) : (!y) -> tensor<8xf32>
  return %4 : tensor<8xf32>
}

// -----

// OPS: quantize logistic dequantize
// ERROR: 0.004
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "tfl.fake_quant"(%x) {min = -4.0 : f32, max = 4.0 : f32, num_bits = 8 : i32, narrow_range = false} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "tfl.logistic"(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = "tfl.fake_quant"(%1) {min = 0.0 : f32, max = 0.99609375 : f32, num_bits = 8 : i32, narrow_range = false} : (tensor<8xf32>) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// Ops on quantized types.
// OPS: quantize mul dequantize
// ERROR: 0.125
!x = tensor<8x!quant.uniform<i8:f32, 0.03125>>
!y = tensor<8x!quant.uniform<i8:f32, 0.125:-128>>
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.uniform_quantize %x : (tensor<8xf32>) -> !x
  %1 = stablehlo.multiply %0, %0 : (!x, !x) -> !y
  %2 = stablehlo.uniform_dequantize %1 : (!y) -> tensor<8xf32>
  return %2 : tensor<8xf32>
}

// -----

// Training with quantization leaves these on activations and weights.
// OPS: quantize fully_connected dequantize
// ERROR: 0.13
func.func @main(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %w = "tf.Const"() {value = dense<[[0.5, -1.0], [1.5, 0.3]]> : tensor<2x2xf32>} : () -> tensor<2x2xf32>
  %low = "tf.Const"() {value = dense<[-1.5, -1.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %high = "tf.Const"() {value = dense<[1.5, 1.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "tf.FakeQuantWithMinMaxArgs"(%x) {min = -4.0 : f32, max = 4.0 : f32} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %1 = "cwise.fake_quant"(%w, %low, %high) {num_bits = 8, narrow_range = true} : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  %2 = "tf.MatMul"(%0, %1) : (tensor<4x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  %3 = "tf.FakeQuantWithMinMaxArgs"(%2) {min = -16.0 : f32, max = 16.0 : f32} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %3 : tensor<4x2xf32>
}

// -----

// A product in an XLA module, and a reshape at its scale.
// OPS: quantize fully_connected reshape dequantize
// ERROR: 0.125
!x = tensor<1x2x!quant.uniform<i8:f32, 0.03125>>
!w = tensor<2x3x!quant.uniform<i8<-127:127>:f32:1, {0.02, 0.01, 0.02}>>
!y = tensor<1x3x!quant.uniform<i8:f32, 0.125:-1>>
!z = tensor<3x1x!quant.uniform<i8:f32, 0.125:-1>>
func.func @main(%x: tensor<1x2xf32>) -> tensor<3x1xf32> {
  %w = stablehlo.constant dense<[[0.5, -1.0, 2.0], [1.5, 0.3, -0.7]]> : tensor<2x3xf32>
  %0 = "quantization.qcast"(%x) : (tensor<1x2xf32>) -> !x
  %1 = "quantization.dcast"(%0) : (!x) -> tensor<1x2xf32>
  %2 = "quantization.qcast"(%w) : (tensor<2x3xf32>) -> !w
  %3 = "quantization.dcast"(%2) : (!w) -> tensor<2x3xf32>
  %4 = "tf.XlaCallModule"(%1, %3) {Sout = [#tf_type.shape<1x3>], _entry_function = @product, module = "", platforms = [], version = 5 : i64} : (tensor<1x2xf32>, tensor<2x3xf32>) -> tensor<1x3xf32>
  %5 = "tfl.quantize"(%4) {qtype = !y} : (tensor<1x3xf32>) -> !y
  %6 = "tfl.dequantize"(%5) : (!y) -> tensor<1x3xf32>
  %7 = stablehlo.reshape %6 : (tensor<1x3xf32>) -> tensor<3x1xf32>
  %8 = "quantization.qcast"(%7) : (tensor<3x1xf32>) -> !z
  %9 = "quantization.dcast"(%8) : (!z) -> tensor<3x1xf32>
  return %9 : tensor<3x1xf32>
}
func.func private @product(%x: tensor<1x2xf32>, %w: tensor<2x3xf32>) -> tensor<1x3xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x2xf32>, tensor<2x3xf32>) -> tensor<1x3xf32>
  return %0 : tensor<1x3xf32>
}
