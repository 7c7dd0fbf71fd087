/* Runs each of `tests` in a process of its own. Test I reads its inputs from I.in and writes its outputs to I.out.
   Prints a line for each: 0 if it ran to its end, or else its signal, or 255. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests.h"

/* Garbage between two pages that cannot be touched. It lies against the first or the second. */
static void *guarded(size_t bytes, int is_late) {
  size_t page = sysconf(_SC_PAGESIZE), room = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || (room && mprotect(start + page, room, PROT_READ | PROT_WRITE))) _exit(1);
  return memset(start + page + (is_late ? room - bytes : 0), 0xA5, bytes);
}

static FILE *opened(int number, const char *extension, const char *mode) {
  char name[32];
  snprintf(name, sizeof name, "%d.%s", number, extension);
  FILE *file = fopen(name, mode);
  if (!file) _exit(1);
  return file;
}

static int run(int number, const struct test *test, int is_late) {
  size_t count = test->inputs + test->outputs;
  void **tensors = calloc(count + 1, sizeof *tensors);
  FILE *in = opened(number, "in", "rb"), *out = opened(number, "out", "wb");
  for (size_t i = 0; i < count; i++) tensors[i] = guarded(test->bytes[i], is_late);
  for (size_t i = 0; i < test->inputs; i++)
    if (fread(tensors[i], 1, test->bytes[i], in) != test->bytes[i]) return 1;
  if (test->run(tensors, tensors + test->inputs, guarded(test->arena_bytes, is_late), NULL)) return 1;
  for (size_t i = test->inputs; i < count; i++) fwrite(tensors[i], 1, test->bytes[i], out);
  return ferror(out) || fclose(out);
}

int main(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  for (int number = 0; tests[number].run; number++) {
    int status;
    pid_t child = fork();
    if (child == 0) {
      alarm(300);
      _exit(run(number, &tests[number], 0) || run(number, &tests[number], 1));
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) return 1;
    printf("%d\n", WIFSIGNALED(status) ? WTERMSIG(status) : status ? 255 : 0);
  }
}
