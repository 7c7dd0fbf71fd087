/* Starts qemu's Cortex-M4 board, and prints through the debugger. A real board's SDK has its own start-up code. */
#include "board.h"

#include <stddef.h>

enum { PRINT = 4, EXIT = 24, SUCCEEDED = 0x20026, FAILED = 0x20023 };

extern char stack_top[];
int main(void);

static void ask_debugger(int request, const void *argument) {
  register int number __asm__("r0") = request;
  register const void *value __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(number) : "r"(value) : "memory");
}

void board_print(const char *text) { ask_debugger(PRINT, text); }

/* A C compiler may call these for any loop that fills or copies. */
void *memset(void *to, int byte, size_t count) {
  while (count--) ((volatile char *)to)[count] = (char)byte;
  return to;
}

void *memmove(void *to, const void *from, size_t count) {
  for (size_t done = 0; done < count; done++) {
    size_t at = to < from ? done : count - 1 - done;
    ((volatile char *)to)[at] = ((const char *)from)[at];
  }
  return to;
}

void *memcpy(void *to, const void *from, size_t count) { return memmove(to, from, count); }

/* qemu has loaded the data and cleared the rest of RAM. The first line turns the FPU on. */
void reset(void) {
  *(volatile unsigned *)0xe000ed88 |= 0xf << 20;
  ask_debugger(EXIT, (void *)(main() == 0 ? SUCCEEDED : FAILED));
}

static void fault(void) { ask_debugger(EXIT, (void *)FAILED); }

__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, reset, fault, fault};
