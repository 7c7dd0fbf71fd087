/* Like `linked.c`, on qemu's Cortex-M55 board. Files are reached by semihosting. No page guards a buffer, and a fault ends all. */
#include "tests.h"

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 24 };
enum { TO_READ = 1, TO_WRITE = 5, FINISHED = 0x20026 };

static int ask_host(int request, const void *arguments) {
  register int answer __asm__("r0") = request;
  register const void *list __asm__("r1") = arguments;
  __asm__ volatile("bkpt 0xab" : "+r"(answer) : "r"(list) : "memory");
  return answer;
}

void *memset(void *to, int byte, size_t count) {
  while (count--) ((volatile char *)to)[count] = (char)byte;
  return to;
}

void *memcpy(void *to, const void *from, size_t count) {
  while (count--) ((volatile char *)to)[count] = ((const char *)from)[count];
  return to;
}

static size_t opened(int number, const char *extension, size_t mode) {
  char name[16];
  size_t length = 1;
  for (int rest = number; rest > 9; rest /= 10) length++;
  for (size_t at = length; at--; number /= 10) name[at] = (char)('0' + number % 10);
  while ((name[length] = *extension++)) length++;
  return ask_host(OPEN, (size_t[]){(size_t)name, mode, length});
}

static int run(int number, const struct test *test) {
  size_t count = test->inputs + test->outputs, in = opened(number, ".in", TO_READ), out = opened(number, ".out", TO_WRITE);
  void *tensors[count + 1];
  char *unused = (char *)0x70000000;
  for (size_t i = 0; i < count; i++) {
    tensors[i] = memset(unused, 0xA5, test->bytes[i]);
    unused += (test->bytes[i] + 7) & ~7u;
    if (i < test->inputs && ask_host(READ, (size_t[]){in, (size_t)tensors[i], test->bytes[i]})) return 1;
  }
  if (test->run(tensors, tensors + test->inputs, memset(unused, 0xA5, test->arena_bytes), NULL)) return 1;
  for (size_t i = test->inputs; i < count; i++)
    if (ask_host(WRITE, (size_t[]){out, (size_t)tensors[i], test->bytes[i]})) return 1;
  return 0;
}

static void finish(void) { ask_host(EXIT, (void *)FINISHED); }

__attribute__((noinline)) static void run_all(void) {
  for (int number = 0; tests[number].run; number++) ask_host(PRINT, run(number, &tests[number]) ? "255\n" : "0\n");
}

void _start(void) {
  /* Turns the FPU and Helium on. */
  *(volatile unsigned *)0xe000ed88 |= 0xf << 20;
  __asm__ volatile("dsb; isb");
  run_all();
  finish();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x70000000, _start, finish, finish};
