/* qemu's mps2-an386. */
MEMORY {
  flash (rx) : ORIGIN = 0, LENGTH = 4M
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > flash
  .data : { *(.data*) } > ram
  .bss : { *(.bss*) } > ram
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
