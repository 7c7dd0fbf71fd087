// The passes of a softmax take a few rows at a time, and what they hand on is never whole.
func.func @main(%x: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %e = stablehlo.exponential %x : tensor<256x512xf32>
  %sums = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<256x512xf32>, tensor<f32>) -> tensor<256xf32>
  %wide = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<256xf32>) -> tensor<256x512xf32>
  %y = stablehlo.divide %e, %wide : tensor<256x512xf32>
  return %y : tensor<256x512xf32>
}
// ---- plan for avx512, 2 threads
// target: 16 lanes, 32 registers, L1 32 KiB, L2 512 KiB, 2 threads
// a cycle starts 2 multiply-adds and 2 loads, and 3.6 instructions in all; a sum is ready after 4 cycles
// step 1: elementwise+reduce, in 64 slices, on all threads
//   stores %2 = exponential %0 : f32[131072]
//   place  %2 exists one slice at a time
//   stores %10 = reduce %2 in runs of 512 by add from 0.0 : f32[256]
//   place  %10 exists one slice at a time
//   fuses  %11 = view %10 [256:1, 512:0] : f32[131072]
//   stores %12 = divide %2, %11 : f32[131072]
//   place  %12 is output 0
// arena: 24.1 KiB
//   bytes 4096..12288 in steps 1 to 1: %2
//   bytes 12288..12352 in steps 1 to 1: %10
