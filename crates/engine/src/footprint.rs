//! The memory that some code holds, which `max_memory` bounds.

use crate::native::Native;
use cwise_runtime::Buffer;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Footprint {
    /// Codes share these, and each counts once.
    slabs: HashMap<*const Buffer, usize>,
    other_bytes: usize,
}

impl Footprint {
    /// Its instructions and weights, without its arena.
    pub fn add_code(&mut self, native: &Native) {
        self.slabs.extend(native.constants.slabs.iter().map(|slab| (Arc::as_ptr(slab), slab.len())));
        self.add_bytes(native.code_bytes() + native.constants.own.len());
    }

    pub fn add_bytes(&mut self, bytes: usize) {
        self.other_bytes += bytes;
    }

    pub fn bytes(&self) -> usize {
        self.other_bytes + self.slabs.values().sum::<usize>()
    }
}
