static CWISE_INLINE uint32_t cwise_min32(int32_t a, int32_t b) { return (uint32_t)(a < b ? a : b); }

static CWISE_INLINE uint32_t cwise_max32(int32_t a, int32_t b) { return (uint32_t)(a > b ? a : b); }

static CWISE_INLINE uint64_t cwise_min64(int64_t a, int64_t b) { return (uint64_t)(a < b ? a : b); }

static CWISE_INLINE uint64_t cwise_max64(int64_t a, int64_t b) { return (uint64_t)(a > b ? a : b); }

static CWISE_INLINE uint32_t cwise_umulh32(uint32_t a, uint32_t b) { return (uint32_t)((uint64_t)a * b >> 32); }

static CWISE_INLINE uint32_t cwise_smulh32(uint32_t a, uint32_t b) { return (uint32_t)((int64_t)(int32_t)a * (int32_t)b >> 32); }

static uint64_t cwise_umulh64(uint64_t a, uint64_t b) {
  uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
  uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
  return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
}

static uint64_t cwise_smulh64(uint64_t a, uint64_t b) {
  return cwise_umulh64(a, b) - (a >> 63 ? b : 0) - (b >> 63 ? a : 0);
}

/* A word at any address. */
static CWISE_INLINE uint32_t cwise_load_word(uintptr_t address) {
#if defined(__GNUC__)
  uint32_t word;
  __builtin_memcpy(&word, (const void *)address, 4);
  return word;
#else
  const unsigned char *bytes = (const unsigned char *)address;
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
#endif
}

static CWISE_INLINE void cwise_store_word(uintptr_t address, uint32_t word) {
#if defined(__GNUC__)
  __builtin_memcpy((void *)address, &word, 4);
#else
  for (int i = 0; i < 4; i++) ((unsigned char *)address)[i] = (unsigned char)(word >> 8 * i);
#endif
}
