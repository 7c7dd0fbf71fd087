#include <stdint.h>

#if defined(__BYTE_ORDER__) && defined(__ORDER_BIG_ENDIAN__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "the weights are little-endian"
#endif
/* It does not compile unless an int has 32 bits, and signed integers wrap and shift as in two's complement. */
typedef char cwise_needs_usual_integers[sizeof(int) == 4 && (int32_t)0xfffffffeu >> 1 == -1 ? 1 : -1];

/* The statements are in the order that keeps a tile's sums in registers, and are already unrolled. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(CWISE_NO_PRAGMAS)
#pragma GCC optimize("O2", "no-schedule-insns", "no-tree-reassoc", "no-tree-ter", "no-store-merging")
#endif
#if defined(__GNUC__)
#define CWISE_APART __attribute__((noinline))
#define CWISE_INLINE __attribute__((always_inline, unused)) inline
#define CWISE_SHARED __attribute__((unused))
#else
#define CWISE_APART
#define CWISE_INLINE inline
#define CWISE_SHARED inline
#endif

/* Memory that is reached through these may have held any other type. */
typedef union { uint16_t value; unsigned char bytes[2]; } cwise_cell_u16;
typedef union { uint32_t value; unsigned char bytes[4]; } cwise_cell_u32;
typedef union { uint64_t value; unsigned char bytes[8]; } cwise_cell_u64;
typedef union { float value; unsigned char bytes[sizeof(float)]; } cwise_cell_f32;
typedef union { double value; unsigned char bytes[sizeof(double)]; } cwise_cell_f64;
typedef union { uintptr_t value; unsigned char bytes[8]; } cwise_cell_address;
#define CWISE_AT(type, address) (((cwise_cell_##type *)(address))->value)
