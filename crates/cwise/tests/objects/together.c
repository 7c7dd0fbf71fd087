/* Three models in one program, as C or as C++. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "2 odd.h"
#include "digits.h"
#include "total.h"
#include "total.h"

static void *garbage(size_t bytes) { return memset(aligned_alloc(64, bytes), 0xA5, bytes); }

int main(void) {
  void *arena = garbage(TOTAL_ARENA_BYTES);
  for (int call = 0; call < 5; call++) {
    float x[3] = {1, 2, 3}, total[3];
    int8_t count;
    if (call % 3 == 0) total_init(arena);
    if (total_call(x, total, &count, arena, NULL)) return 1;
    printf("%g %g %g %d\n", total[0], total[1], total[2], count);
  }

  float image[DIGITS_INPUT_0_COUNT] = {0}, scores[DIGITS_OUTPUT_0_COUNT], sum = 0;
  const int shape[DIGITS_INPUT_0_RANK] = DIGITS_INPUT_0_SHAPE;
  digits_init(arena = garbage(DIGITS_ARENA_BYTES));
  if (digits_call(image, scores, arena, NULL)) return 1;
  for (int i = 0; i < DIGITS_OUTPUT_0_COUNT; i++) sum += scores[i];
  printf("%dx%d %.3f\n", shape[1], shape[2], sum);

  const int8_t level = 5;
  const bool flags[2] = {true, false};
  int8_t same;
  bool differ;
  model_2_odd_init(arena = garbage(MODEL_2_ODD_ARENA_BYTES));
  if (model_2_odd_call(&level, &flags[0], &flags[1], &same, &differ, arena, NULL)) return 1;
  printf("%g %d %s\n", MODEL_2_ODD_OUTPUT_0_SCALE * (same - MODEL_2_ODD_OUTPUT_0_ZERO_POINT), differ, MODEL_2_ODD_INPUT_0_NAME);
}
