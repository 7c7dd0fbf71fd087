static CWISE_INLINE uint32_t cwise_bits32(float x) {
  union { float number; uint32_t bits; } both;
  both.number = x;
  return both.bits;
}

static CWISE_INLINE float cwise_f32(uint32_t bits) {
  union { float number; uint32_t bits; } both;
  both.bits = bits;
  return both.number;
}

static CWISE_INLINE uint64_t cwise_bits64(double x) {
  union { double number; uint64_t bits; } both;
  both.number = x;
  return both.bits;
}

static CWISE_INLINE double cwise_f64(uint64_t bits) {
  union { double number; uint64_t bits; } both;
  both.bits = bits;
  return both.number;
}

static CWISE_INLINE float cwise_widen_f16(uint32_t half) {
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && defined(__ARM_FEATURE_FMA)
  float wide;
  __asm__("vcvtb.f32.f16 %0, %1" : "=t"(wide) : "t"(cwise_f32(half)));
  return wide;
#else
  uint32_t sign = (half & 0x8000u) << 16, magnitude = half & 0x7fffu;
  if (magnitude < 0x400u) return cwise_f32(sign | cwise_bits32((float)magnitude * 5.9604645e-8f));
  return cwise_f32(sign | ((magnitude << 13) + (magnitude < 0x7c00u ? 0x38000000u : 0x70000000u)));
#endif
}

static CWISE_INLINE float cwise_trunc32(float x) {
  uint32_t bits = cwise_bits32(x);
  int exponent = (int)(bits >> 23 & 0xff) - 127;
  return exponent >= 23 ? x : cwise_f32(bits & (exponent < 0 ? 0x80000000u : 0xffffffffu << (23 - exponent)));
}

static CWISE_INLINE double cwise_trunc64(double x) {
  uint64_t bits = cwise_bits64(x);
  int exponent = (int)(bits >> 52 & 0x7ff) - 1023;
  return exponent >= 52 ? x : cwise_f64(bits & ~(uint64_t)0 << (exponent < 0 ? 63 : 52 - exponent));
}

static CWISE_INLINE float cwise_floor32(float x) {
  float whole = cwise_trunc32(x);
  return whole > x ? whole - 1.0f : whole;
}

static CWISE_INLINE double cwise_floor64(double x) {
  double whole = cwise_trunc64(x);
  return whole > x ? whole - 1.0 : whole;
}

/* The sum has no room for a fraction. */
static CWISE_INLINE float cwise_round32(float x) {
  uint32_t sign = cwise_bits32(x) & 0x80000000u;
  float magnitude = cwise_f32(cwise_bits32(x) ^ sign), raised = magnitude + 8388608.0f;
  return magnitude < 8388608.0f ? cwise_f32(sign | cwise_bits32(raised - 8388608.0f)) : x;
}

static CWISE_INLINE double cwise_round64(double x) {
  uint64_t sign = cwise_bits64(x) & (uint64_t)1 << 63;
  double magnitude = cwise_f64(cwise_bits64(x) ^ sign), raised = magnitude + 4503599627370496.0;
  return magnitude < 4503599627370496.0 ? cwise_f64(sign | cwise_bits64(raised - 4503599627370496.0)) : x;
}

/* A finite double that is not zero is this integer of 53 bits, times 2 to the exponent. */
static CWISE_SHARED uint64_t cwise_digits(double x, int *exponent) {
  int biased = (int)(cwise_bits64(x) >> 52 & 0x7ff);
  uint64_t digits = (cwise_bits64(x) & (((uint64_t)1 << 52) - 1)) | (uint64_t)(biased > 0) << 52;
  for (*exponent = (biased > 0 ? biased : 1) - 1075; digits >> 52 == 0; digits <<= 1) --*exponent;
  return digits;
}

/* It finds one bit of the root at a time, and one more to round by. A root is never a tie. */
static CWISE_SHARED double cwise_sqrt64(double x) {
  int exponent;
  uint64_t rest, root = 0;
  if (x < 0) return cwise_f64((uint64_t)0x7ff8 << 48);
  if (x == 0 || (cwise_bits64(x) >> 52 & 0x7ff) == 0x7ff) return x;
  rest = cwise_digits(x, &exponent);
  rest <<= 1 + (exponent & 1);
  for (uint64_t bit = (uint64_t)1 << 53; bit != 0; bit >>= 1, rest <<= 1) {
    if (2 * root + bit <= rest) {
      rest -= 2 * root + bit;
      root += bit;
    }
  }
  return cwise_f64(((uint64_t)((exponent >> 1) + 1048) << 52) + ((root + 1) >> 1));
}

static CWISE_INLINE float cwise_sqrt32(float x) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
  __asm__("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
  return x;
#elif defined(__GNUC__) && defined(__riscv_flen)
  __asm__("fsqrt.s %0, %1" : "=f"(x) : "f"(x));
  return x;
#else
  return (float)cwise_sqrt64(x);
#endif
}

/* The product is exact as a double. A sum that is not gets an odd last bit, so that rounding it again does no harm. */
static CWISE_SHARED float cwise_soft_fma32(float a, float b, float c) {
  double product = (double)a * b, sum = product + c;
  if ((cwise_bits64(sum) & 0x0fffffffu) == 0) {
    double added = sum - product, error = (product - (sum - added)) + (c - added);
    if (error < 0 || error > 0) sum = cwise_f64(cwise_bits64(sum) + ((error > 0) == (sum > 0) ? 1 : ~(uint64_t)0));
  }
  return (float)sum;
}

/* Clang's builtin, and that of GCC without optimisation, may call libm. */
static CWISE_INLINE float cwise_fma32(float a, float b, float c) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && defined(__ARM_FEATURE_FMA)
  __asm__("vfma.f32 %0, %1, %2" : "+t"(c) : "t"(a), "t"(b));
  return c;
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__("fmadd %s0, %s1, %s2, %s3" : "=w"(c) : "w"(a), "w"(b), "w"(c));
  return c;
#elif defined(__GNUC__) && defined(__FP_FAST_FMAF) && defined(__OPTIMIZE__)
  return __builtin_fmaf(a, b, c);
#else
  return cwise_soft_fma32(a, b, c);
#endif
}

/* Shifts 128 bits down, of which the high word is second. The last bit tells whether any was lost. */
static CWISE_SHARED void cwise_shift_down(uint64_t words[2], int count) {
  for (count = count < 128 ? count : 128; count > 0; count -= 32) {
    int step = count < 32 ? count : 32;
    words[0] = words[0] >> step | words[1] << (64 - step) | (words[0] << (64 - step) != 0);
    words[1] >>= step;
  }
}

/* Both terms become integers of up to 126 bits, which are added or subtracted at the larger one's exponent. */
static double cwise_fma64(double a, double b, double c) {
  const uint64_t top = (uint64_t)1 << 63, infinity = (uint64_t)0x7ff << 52;
  uint64_t sign = (cwise_bits64(a) ^ cwise_bits64(b)) & top, x, y, sum[2], addend[2], digits;
  int exponent, other;
  if (a == 0 || b == 0 || (cwise_bits64(a) & ~top) >= infinity || (cwise_bits64(b) & ~top) >= infinity) return a * b + c;
  if ((cwise_bits64(c) & ~top) >= infinity) return c;
  if (c == 0) return a * b;
  x = cwise_digits(a, &exponent) << 10;
  y = cwise_digits(b, &other) << 10;
  sum[0] = x * y;
  sum[1] = cwise_umulh64(x, y);
  exponent += other - 20;
  addend[0] = 0;
  addend[1] = cwise_digits(c, &other) << 9;
  other -= 73;
  cwise_shift_down(addend, exponent - other);
  cwise_shift_down(sum, other - exponent);
  exponent = exponent > other ? exponent : other;
  if (sign != (cwise_bits64(c) & top)) {
    addend[1] = ~addend[1] + (addend[0] == 0);
    addend[0] = 0 - addend[0];
  }
  sum[0] += addend[0];
  sum[1] += addend[1] + (sum[0] < addend[0]);
  if (sum[1] & top) {
    sum[1] = ~sum[1] + (sum[0] == 0);
    sum[0] = 0 - sum[0];
    sign ^= top;
  }
  if ((sum[0] | sum[1]) == 0) return 0.0;
  for (; (sum[1] & top) == 0; exponent--) {
    sum[1] = sum[1] << 1 | sum[0] >> 63;
    sum[0] <<= 1;
  }
  /* What is left has 53 digits, or fewer if it is subnormal, and two more to round by. */
  exponent += 127 + 1022;
  if (exponent >= 0x7fe) return cwise_f64(sign | infinity);
  cwise_shift_down(sum, 73 + (exponent < 0 ? -exponent : 0));
  digits = (sum[0] + 1 + (sum[0] >> 2 & 1)) >> 2;
  return cwise_f64(sign | (((uint64_t)(exponent < 0 ? 0 : exponent) << 52) + digits));
}
