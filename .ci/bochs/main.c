/* Prints a model's output, in hexadecimal, for its recorded input and for ever noisier copies of that. The model has
   one input, of bytes, and one output. Only `putchar` is called, so this runs with or without an operating system. */
#include "model.h"

int putchar(int);

static _Alignas(64) unsigned char arena[MODEL_ARENA_BYTES], output[MODEL_OUTPUT_0_BYTES];
static _Alignas(64) unsigned char input[MODEL_INPUT_0_BYTES] = {
#include "input.h"
};

int main(void) {
  unsigned random = 1;
  for (int round = 0; round < 8; round++) {
    model_init(arena);
    if (model_run((const void *[]){input}, (void *[]){output}, arena, 0)) return 1;
    for (const char *mark = "\noutput "; *mark; mark++) putchar(*mark);
    for (unsigned i = 0; i < 2 * sizeof output; i++) putchar("0123456789abcdef"[output[i / 2] >> (i % 2 ? 0 : 4) & 15]);
    putchar('\n');
    for (unsigned i = 0; i < sizeof input; i++) {
      random = random * 1664525 + 1013904223;
      if (random >> 25 < 1u << round) input[i] = random >> 16;
    }
  }
  return 0;
}
