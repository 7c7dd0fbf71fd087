/* The boot sector, where the BIOS puts it, and the rest, which follows it on the disk. */
SECTIONS {
  .boot 0x7c00 : AT(0) { *(.boot) }
  .image 0x100000 : AT(512) { image_start = .; *(.text*) *(.rodata*) *(.data*) image_end = .; }
  .bss : { *(.bss*) }
  /DISCARD/ : { *(.eh_frame) *(.note*) *(.comment) }
}
