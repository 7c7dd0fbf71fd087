
#if defined(__FAST_MATH__)
#error "this file needs IEEE 754 arithmetic: compile it without -ffast-math"
#endif
typedef char cwise_needs_usual_floats[sizeof(float) == 4 && sizeof(double) == 8 ? 1 : -1];
