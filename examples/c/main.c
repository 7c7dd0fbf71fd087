/* Classifies a drawn digit. */
#include <stdio.h>

#include "digits.h"
#include "pool.h"

static const char drawing[] = "..#####."
                              ".....##."
                              ".....#.."
                              "..#####."
                              "....#..."
                              "...##..."
                              "...#...."
                              "..##....";

static _Alignas(64) unsigned char arena[DIGITS_ARENA_BYTES];

int main(void) {
  float image[DIGITS_INPUT_0_COUNT], scores[DIGITS_OUTPUT_0_COUNT];
  for (int i = 0; i < DIGITS_INPUT_0_COUNT; i++) image[i] = drawing[i] == '#';

  cwise_pool *pool = pool_create(DIGITS_MAX_THREADS);
  digits_init(arena);
  int status = digits_call(image, scores, arena, pool);
  pool_destroy(pool);
  if (status != 0) return 1;

  int best = 0;
  for (int digit = 1; digit < DIGITS_OUTPUT_0_COUNT; digit++)
    if (scores[digit] > scores[best]) best = digit;
  printf("it is a %d\n", best);
}
