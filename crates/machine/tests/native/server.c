// Reads functions with their memory from standard input, runs them, and writes back what they left.

#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

// Calls `function(memory, number)` with known values in the registers that it must keep.
// `changed` becomes nonzero if one of them differs afterwards.
int64_t checked_call(void *memory, int64_t number, void *function, int64_t *changed);

#if defined(__aarch64__)
#define EACH_GENERAL ".irp n, 18,19,20,21,22,23,24,25,26,27,28\n"
#define EACH_VECTOR ".irp n, 8,9,10,11,12,13,14,15\n"
__asm__(".text\n checked_call:\n"
        "sub sp, sp, #256\n stp x29, x30, [sp]\n mov x29, sp\n str x3, [sp, #16]\n"
        EACH_GENERAL "str x\\n, [sp, #8*\\n]\n mov x\\n, #-\\n\n .endr\n"
        EACH_VECTOR "str d\\n, [sp, #8*\\n]\n mov x9, #-\\n\n fmov d\\n, x9\n .endr\n"
        "blr x2\n sub x10, sp, x29\n"
        EACH_GENERAL "add x9, x\\n, #\\n\n orr x10, x10, x9\n ldr x\\n, [sp, #8*\\n]\n .endr\n"
        EACH_VECTOR "fmov x9, d\\n\n add x9, x9, #\\n\n orr x10, x10, x9\n ldr d\\n, [sp, #8*\\n]\n .endr\n"
        "ldr x3, [sp, #16]\n str x10, [x3]\n ldp x29, x30, [sp]\n add sp, sp, #256\n ret\n");
#else
#define EACH_GENERAL ".irp n, 2,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
#define EACH_VECTOR ".irp n, 20,21,22,23,24,25,26,27,28,29,30,31\n"
__asm__(".text\n .machine power9\n checked_call:\n"
        "mflr 0\n std 0, 16(1)\n stdu 1, -544(1)\n std 6, 32(1)\n"
        EACH_GENERAL "std \\n, 32+8*\\n(1)\n li \\n, -\\n\n .endr\n"
        EACH_VECTOR "stxv 32+\\n, 16*\\n(1)\n li 9, -\\n\n mtvsrdd 32+\\n, 9, 9\n .endr\n"
        "mr 12, 5\n mtctr 12\n bctrl\n li 10, 0\n"
        EACH_GENERAL "addi 9, \\n, \\n\n or 10, 10, 9\n ld \\n, 32+8*\\n(1)\n .endr\n"
        EACH_VECTOR "mfvsrd 9, 32+\\n\n addi 9, 9, \\n\n or 10, 10, 9\n"
        "mfvsrld 9, 32+\\n\n addi 9, 9, \\n\n or 10, 10, 9\n lxv 32+\\n, 16*\\n(1)\n .endr\n"
        "ld 6, 32(1)\n std 10, 0(6)\n addi 1, 1, 544\n ld 0, 16(1)\n mtlr 0\n blr\n");
#endif

enum { ROOM = 16 << 20, GUARD = 1 << 16 };

static char *map(size_t bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(void) {
    struct { int64_t code_bytes, entry, memory_bytes, number; } request;
    char *end = map(ROOM + GUARD) + ROOM;
    if (mprotect(end, GUARD, PROT_NONE)) return 1;
    while (fread(&request, sizeof request, 1, stdin)) {
        char *code = map(request.code_bytes), *memory = end - request.memory_bytes;
        int64_t reply[2];
        if (!fread(code, request.code_bytes, 1, stdin) || !fread(memory, request.memory_bytes, 1, stdin)) return 1;
        if (mprotect(code, request.code_bytes, PROT_READ | PROT_EXEC)) return 1;
        __builtin___clear_cache(code, code + request.code_bytes);
        reply[0] = checked_call(memory, request.number, code + request.entry, &reply[1]);
        munmap(code, request.code_bytes);
        fwrite(reply, sizeof reply, 1, stdout);
        fwrite(memory, request.memory_bytes, 1, stdout);
        fflush(stdout);
    }
    return 0;
}
