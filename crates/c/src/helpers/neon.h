
#if !defined(__ARM_NEON)
#error "this file needs NEON: compile it with -mfpu=neon-vfpv4, or choose another --cpu"
#endif
#include <arm_neon.h>
