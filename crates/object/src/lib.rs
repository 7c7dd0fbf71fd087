//! Compiles a model ahead of time: an object file or a file of C, with its header and Rust bindings, or WebAssembly and its script.
//!
//! An object holds the same code as memory does, and `machine/src/object.rs` writes the file format. The entry takes the
//! weights' address as an argument, so the only relocations are in the stubs that pass it. C is the same kernel IR, planned
//! for a small core and printed by `cwise_c`. The model's state is kept twice: a run reads one copy and writes the other
//! (`state.rs`). Loops do not watch for interrupts.
//!
//! Start at [`compile()`]. [`linked`] runs objects for `cwise test`, with a C compiler and qemu.

mod bindings;
mod compile;
mod header;
pub mod linked;
mod memory;
mod names;
mod object;
mod source;
mod state;
mod target;
mod web;

pub use bindings::bindings;
pub use compile::compile;
pub use memory::Footprint;
pub use names::symbol_prefix;
pub use object::Object;
pub use target::{Cpu, Target};
