//! Internal to cwise: turns kernel IR into machine code.
