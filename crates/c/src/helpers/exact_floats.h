
#if defined(__FAST_MATH__)
#error "this file needs IEEE 754 arithmetic: compile it without -ffast-math"
#endif
typedef char cwise_needs_usual_floats[sizeof(float) == 4 && sizeof(double) == 8 ? 1 : -1];
/* GCC would otherwise fuse a product with a sum in a later statement. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#endif
#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2) && !defined(CWISE_ALONE)
#error "a compiler for Helium would flush this file's subnormals to zero: write it again with --cpu cortex-m55"
#endif
