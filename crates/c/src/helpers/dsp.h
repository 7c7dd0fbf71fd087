/* Without the DSP extension these are plain C, so that the file can also be tested on a host. Telling the compiler that
   memory changes keeps it from holding earlier inputs in registers that it does not have. */
static CWISE_INLINE uint32_t cwise_smlad(uint32_t a, uint32_t b, uint32_t sum) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b) : "memory");
  return sum;
#else
  return sum + (uint32_t)((int16_t)a * (int16_t)b) + (uint32_t)((int16_t)(a >> 16) * (int16_t)(b >> 16));
#endif
}

static CWISE_INLINE uint32_t cwise_sxtb16(uint32_t a) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__("sxtb16 %0, %1" : "=r"(a) : "r"(a));
  return a;
#else
  return (a & 0x00ff00ffu) | (a & 0x00800080u) * 0x1feu;
#endif
}

static CWISE_INLINE uint32_t cwise_sxtb16_ror8(uint32_t a) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__("sxtb16 %0, %1, ror #8" : "=r"(a) : "r"(a));
  return a;
#else
  return (a >> 8 & 0x00ff00ffu) | (a >> 8 & 0x00800080u) * 0x1feu;
#endif
}

static CWISE_INLINE uint32_t cwise_smmla(uint32_t a, uint32_t b, uint32_t c) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
#else
  return (uint32_t)((int64_t)(int32_t)a * (int32_t)b >> 32) + c;
#endif
}

static CWISE_INLINE uint32_t cwise_ssat8(uint32_t a) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__("ssat %0, #8, %1" : "=r"(a) : "r"(a));
  return a;
#else
  return (int32_t)a < -128 ? 0xffffff80u : (int32_t)a > 127 ? 127u : a;
#endif
}

static CWISE_INLINE uint32_t cwise_asr(uint32_t a, uint32_t amount) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FEATURE_SIMD32)
  __asm__("asr %0, %1, %2" : "=r"(a) : "r"(a), "r"(amount));
  return a;
#else
  return (uint32_t)((int32_t)a >> (amount & 31));
#endif
}

/* A word at any address. GCC would keep the address of each load in a register, and Clang would load four bytes. */
#if defined(__GNUC__) && defined(__thumb2__) && (defined(__ARM_FEATURE_UNALIGNED) || defined(__clang__))
#define cwise_ldr(base, offset) __extension__({ \
  uint32_t loaded; \
  __asm__ volatile("ldr %0, [%1, %2]" : "=r"(loaded) : "r"(base), "n"(offset) : "memory"); \
  loaded; })
#else
#define cwise_ldr(base, offset) cwise_load_word((base) + (offset))
#endif

/* GCC would keep floats from one round of a loop for the next. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__thumb2__) && defined(__ARM_FP)
#define cwise_vldr(base, offset) __extension__({ \
  float loaded; \
  __asm__ volatile("vldr %0, [%1, %2]" : "=t"(loaded) : "r"(base), "n"(offset) : "memory"); \
  loaded; })
#else
#define cwise_vldr(base, offset) CWISE_AT(f32, (base) + (offset))
#endif
