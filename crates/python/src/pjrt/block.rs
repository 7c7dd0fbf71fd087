//! The memory behind buffers. Clearing it would take as long as many a program takes to fill it.

use super::{Code, Result};
use std::alloc::{Layout, alloc, dealloc};
use std::ops::{Deref, DerefMut};

/// Bytes that start at a cache line. Their maker writes them all before any is read.
pub struct Block {
    start: *mut u8,
    length: usize,
    layout: Layout,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Block {}
// SAFETY: the same.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(shape: &[usize], width: usize) -> Result<Block> {
        let length = shape.iter().fold(width, |bytes, &size| bytes.saturating_mul(size));
        let lacking =
            || Code::ResourceExhausted.because(format!("cwise cannot get {length} bytes of memory"));
        let layout = Layout::from_size_align(length.max(1), 64).map_err(|_| lacking())?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc(layout) };
        if start.is_null() { Err(lacking()) } else { Ok(Block { start, length, layout }) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.start, self.layout) }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns that many bytes.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the block owns that many bytes.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}
