// A large copy that no op asks for is shared out too.
func.func @main(%x: tensor<2048x2048xf32>) -> tensor<2048x2048xf32> {
  return %x : tensor<2048x2048xf32>
}
// ---- plan for avx512, 2 threads
// target: 16 lanes, 32 registers, L1 32 KiB, L2 512 KiB, 2 threads
// a cycle starts 2 multiply-adds and 2 loads, and 3.6 instructions in all; a sum is ready after 4 cycles
// step 1: copy, on all threads
//   copies %0 to %1 [4194304:1]
//   place  %1 is output 0
// arena: 0 B
