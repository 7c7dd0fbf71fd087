/* A boot sector that enters long mode, turns on AVX-512, reads the rest of the disk and calls its `main`. There is
   no interrupt table, so any fault stops the machine. */
#define PAGE_TABLES 0x1000
#define STACK_TOP 0x4000000

        .section .boot, "ax"
        .code16
        cli
        cld
        xor %ax, %ax
        mov %ax, %ds
        mov %ax, %es
        mov $2, %al                     /* Address line 20. */
        out %al, $0x92

        /* The first gigabyte maps to itself, in large pages. */
        mov $PAGE_TABLES, %di
        mov $0x3000, %cx
        xor %al, %al
        rep stosb
        movw $PAGE_TABLES + 0x1003, PAGE_TABLES
        movw $PAGE_TABLES + 0x2003, PAGE_TABLES + 0x1000
        mov $0x83, %eax
        mov $PAGE_TABLES + 0x2000, %di
1:      mov %eax, (%di)
        add $0x200000, %eax
        add $8, %di
        cmp $PAGE_TABLES + 0x3000, %di
        jb 1b

        mov $PAGE_TABLES, %eax
        mov %eax, %cr3
        mov $0x40620, %eax              /* OSXSAVE, OSXMMEXCPT, OSFXSR and PAE. */
        mov %eax, %cr4
        mov $0xc0000080, %ecx           /* Long mode, in EFER. */
        rdmsr
        or $0x100, %eax
        wrmsr
        lgdt gdt_pointer
        mov $0x80000023, %eax           /* Paging, NE, MP and protection. */
        mov %eax, %cr0
        ljmp $8, $long_mode

        .code64
long_mode:
        mov $STACK_TOP, %esp
        xor %ecx, %ecx
        xor %edx, %edx
        mov $0xe7, %eax                 /* The x87, SSE, AVX, mask and ZMM states. */
        xsetbv

        /* Bochs 2.7's `optramimage` spoils a large image, so it comes from the disk, a sector at a time. */
        mov $image_start, %edi
        mov $0xe0000001, %ebx           /* Sector 1 of the first drive. */
2:      mov $0x1f2, %dx
        mov $1, %al
        out %al, %dx
        mov %ebx, %eax
        .rept 4
        inc %dx
        out %al, %dx
        shr $8, %eax
        .endr
        inc %dx
        mov $0x20, %al                  /* Read, and wait until there is data. */
        out %al, %dx
3:      in %dx, %al
        and $0x88, %al
        cmp $0x08, %al
        jne 3b
        mov $0x1f0, %dx
        mov $256, %ecx
        rep insw
        inc %ebx
        cmp $image_end, %edi
        jb 2b

        call main
        mov $shutdown, %esi
        mov $8, %ecx
        mov $0x8900, %dx
        rep outsb
        hlt

gdt:    .quad 0, 0x00209a0000000000
gdt_pointer:
        .word 15
        .long gdt
shutdown:
        .ascii "Shutdown"
        .org 510
        .word 0xaa55

        .text
        .globl putchar
putchar:
        mov %edi, %eax
        out %al, $0xe9
        ret

        .section .note.GNU-stack, "", @progbits
