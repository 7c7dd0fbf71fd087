
#if !defined(__ARM_FEATURE_MVE)
#error "this file needs Helium: compile it for a Cortex-M55 or M85, or choose another --cpu"
#endif
#include <arm_mve.h>

/* GCC would put floats into vectors, which flush subnormals to zero. It also misjudges the size of its own vector constants. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-vectorize")
#endif

/* So would Clang, which cannot see through this. */
#if defined(__clang__) && defined(__ARM_FP)
#define CWISE_ALONE(x) __asm__("" : "+t"(x))
#else
#define CWISE_ALONE(x) (void)0
#endif

/* GCC takes the address of each intrinsic for a value of its own, moves those out of loops, and runs out of registers. */
#if defined(__GNUC__) && !defined(__clang__)
#define CWISE_LOAD(size, lanes, type, base, offset) __extension__({ \
  __typeof__(vldr##size##q_##lanes((const type *)0)) loaded; \
  __asm__ volatile("vldr" #size "." #lanes " %q0, [%1, %2]" : "=w"(loaded) : "l"(base), "n"(offset) : "memory"); \
  loaded; })
#define CWISE_STORE(size, bits, type, base, offset, vector) \
  __asm__ volatile("vstr" #size "." #bits " %q0, [%1, %2]" : : "w"(vector), "l"(base), "n"(offset) : "memory")
#else
#define CWISE_LOAD(size, lanes, type, base, offset) vldr##size##q_##lanes((const type *)((base) + (uintptr_t)(offset)))
#define CWISE_STORE(size, bits, type, base, offset, vector) vstr##size##q_s##bits((type *)((base) + (uintptr_t)(offset)), vector)
#endif
