/* Runs a model of one input and one output with several pools. Prints the output if all give the same bits.
   With an argument, the model must also share out some work. */
#include <stdio.h>
#include <string.h>

#include "model.h"
#include "pool.h"

static _Alignas(64) char arena[MODEL_ARENA_BYTES], input[MODEL_INPUT_0_BYTES], outputs[2][MODEL_OUTPUT_0_BYTES];
static int most_tasks;

static void forward(void *context, void (*task)(void *, int), void *arg, int n) {
  (void)context;
  if (n > most_tasks) most_tasks = n;
  for (int i = 0; i < n; i++) task(arg, i);
}

static void backward(void *context, void (*task)(void *, int), void *arg, int n) {
  (void)context;
  while (n--) task(arg, n);
}

static int run(const cwise_pool *pool, char *output) {
  memset(arena, 0xA5, sizeof arena);
  memset(output, 0xA5, sizeof outputs[0]);
  model_init(arena);
  return model_run((const void *[]){input}, (void *[]){output}, arena, pool);
}

int main(int argc, char **argv) {
  (void)argv;
  const cwise_pool serial = {NULL, MODEL_MAX_THREADS + 3, forward}, reversed = {NULL, MODEL_MAX_THREADS - 1, backward};
  const cwise_pool *pools[] = {&serial, &reversed, pool_create(8)};
  if (fread(input, 1, sizeof input, stdin) != sizeof input || run(NULL, outputs[0])) return 1;
  for (int i = 0; i < 3; i++)
    if (run(pools[i], outputs[1]) || memcmp(outputs[0], outputs[1], sizeof outputs[0]))
      return fprintf(stderr, "pool %d gives other bits\n", i), 1;
  if (argc > 1 && most_tasks != MODEL_MAX_THREADS) return fprintf(stderr, "%d tasks were shared\n", most_tasks), 1;
  return fwrite(outputs[0], 1, sizeof outputs[0], stdout) != sizeof outputs[0];
}
