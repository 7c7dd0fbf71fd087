/* The upper half of each lane's product. */
static CWISE_INLINE int32x4_t cwise_vmulh(int32x4_t a, int32x4_t b) {
  int64x2_t low = vmull_s32(vget_low_s32(a), vget_low_s32(b)), high = vmull_s32(vget_high_s32(a), vget_high_s32(b));
  return vcombine_s32(vshrn_n_s64(low, 32), vshrn_n_s64(high, 32));
}

static CWISE_INLINE uint32_t cwise_low_bytes(int32x4_t a) {
  int16x4_t halves = vmovn_s32(a);
  return vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
}
