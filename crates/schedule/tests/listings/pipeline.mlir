// Tensors too large for L2 exist only as windows.
func.func @main(%x: tensor<1x56x56x16xf32>) -> tensor<1x56x56x16xf32> {
  %up = stablehlo.constant {varied = 3} dense<0.0> : tensor<1x1x16x96xf32>
  %w = stablehlo.constant {varied = 3} dense<0.0> : tensor<3x3x1x96xf32>
  %down = stablehlo.constant {varied = 3} dense<0.0> : tensor<1x1x96x16xf32>
  %a = stablehlo.convolution(%x, %up) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
    : (tensor<1x56x56x16xf32>, tensor<1x1x16x96xf32>) -> tensor<1x56x56x96xf32>
  %b = stablehlo.convolution(%a, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]}
    {feature_group_count = 96} : (tensor<1x56x56x96xf32>, tensor<3x3x1x96xf32>) -> tensor<1x56x56x96xf32>
  %y = stablehlo.convolution(%b, %down) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}
    : (tensor<1x56x56x96xf32>, tensor<1x1x96x16xf32>) -> tensor<1x56x56x16xf32>
  return %y : tensor<1x56x56x16xf32>
}
// ---- plan for avx512, 2 threads
// target: 16 lanes, 32 registers, L1 32 KiB, L2 512 KiB, 2 threads
// a cycle starts 2 multiply-adds and 2 loads, and 3.6 instructions in all; a sum is ready after 4 cycles
// step 1: pipeline, in 2 segments of 8 rounds
//   window %7: 130.5 KiB of 1261.5 KiB, for each thread
//   window %8: 84 KiB of 1176 KiB, for each thread
//   sliding copies 693 KiB, and segments repeat 11092 cycles
//   matmul 4x96, piped
//     stores %5 = contract %0, %1 out [56:896/0, 56:16/0, 96:0/1] sum [16:1/96] : f32[301056]
//     place  %5 is in %7 from element 5664, as [56:5568, 5376:1]
//     sums   56 rows x 56 pixels x 96 columns, of 16 terms in f32 at 1 instruction each
//     tiles  the cheapest of 33 tried in 32 registers, or the narrowest of equals; in cycles:
//             total running code  term multiply load issue latency +loads +panel +sets  tiles
//          * 214042  210739 3303 12.80    12.00 5.00 10.00    4.00   0.80   0.00  0.00  784 of 1x4x96
//            215055  211743 3313 12.88    12.00 5.50 10.28    4.00   0.88   0.00  0.00  784 of 1x8x48
//            216411  212675 3737 15.28    14.00 8.00 12.78    4.00   1.28   0.00  0.00  672 of 1x14x32
//     panels 1 of 6 KiB in %11, packed when compiling
//     loops  1 term a round, 1 band a block
//   pad, piped, in 58 slices
//     fills  the borders of %7 = pad %5 at [56:5568, 5376:1] + 5664 with 0.0 : f32[322944]
//   depthwise 4x96, piped
//     stores %8 = contract %7, %2 out [56:5568/0, 56:96/0, 96:1/1] sum [3:5568/288, 3:96/96] : f32[301056]
//     sums   56 rows x 56 pixels x 96 columns, of 9 terms in f32 at 1 instruction each
//     tiles  the cheapest of 35 tried in 32 registers, or the narrowest of equals; in cycles:
//             total running code  term multiply load issue latency +loads +panel +sets  tiles
//          * 149264  146577 2687 13.66    12.00 9.00 12.22    4.00   1.44   0.00  0.00  784 of 1x4x96
//            165541  161473 4068 11.28     9.00 8.00 10.00    4.00   1.28   0.00  0.00  1008 of 1x3x96, 56 of 1x2x96
//            167627  164765 2862 16.24    12.00 6.50 10.83    4.00   1.04   3.20  0.00  784 of 1x8x48
//     panels 1 of 3.4 KiB in %12, packed when compiling
//     loops  3 terms a round, 4 bands a block
//   matmul 28x16, piped
//     stores %10 = contract %8, %3 out [56:5376/0, 56:96/0, 16:0/1] sum [96:1/16] : f32[50176]
//     place  %10 is output 0
//     sums   3136 rows x 1 pixel x 16 columns, of 96 terms in f32 at 1 instruction each
//     tiles  the cheapest of 21 tried in 32 registers, or the narrowest of equals; in cycles:
//             total running code  term multiply  load issue latency +loads +panel +sets  tiles
//          * 192393  188913 3480 16.82    14.00 14.50  8.61    4.00   2.32   0.00  0.00  112 of 28x1x16
//            195650  188411 7239 17.98    15.00 15.50  9.17    4.00   2.48   0.00  0.00  91 of 30x1x16, 14 of 29x1x16
//            195750  188698 7052 17.40    14.50 15.00  8.89    4.00   2.40   0.00  0.00  84 of 29x1x16, 25 of 28x1x16
//     panels 1 of 6 KiB in %13, packed when compiling
//     loops  1 term a round, 1 band a block
// arena: 437.1 KiB
//   bytes 4096..137728 in steps 1 to 1: %5, %7
//   bytes 137728..223744 in steps 1 to 1: %8
//   bytes 223744..223808 in steps 1 to 1: %15, the arguments of the stages
