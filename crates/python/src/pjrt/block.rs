//! The memory behind buffers. Clearing it would take as long as many a program takes to fill it.

use super::{Code, Result};
use cwise_runtime::{Buffer, lock};
use std::alloc::{Layout, alloc, dealloc};
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// From this size a block has pages of its own, which are kept for a later one: faulting them in takes several times as
/// long as filling them.
const LARGE: usize = 1 << 20;
/// Bounds on what is kept.
const MOST_SPARES: usize = 16;
const MOST_SPARE_BYTES: usize = 256 << 20;
/// Large blocks start at different multiples of this, or their elements would compete for the same sets of the caches.
const STAGGER: usize = 17 * 64;
const STAGGERS: usize = 16;

/// The oldest first.
static SPARES: Mutex<Vec<Buffer>> = Mutex::new(vec![]);

/// Bytes that start at a cache line, unless they are borrowed. Their maker writes them all before any is read.
pub struct Block {
    start: *mut u8,
    length: usize,
    owner: Option<Owner>,
}

enum Owner {
    Heap(Layout),
    Pages(Buffer),
    Lender(Box<dyn FnOnce()>),
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Block {}
// SAFETY: the same.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(shape: &[usize], width: usize) -> Result<Block> {
        let length = shape.iter().fold(width, |bytes, &size| bytes.saturating_mul(size));
        let block = if length < LARGE { Block::small(length) } else { Block::large(length) };
        block.ok_or_else(|| {
            Code::ResourceExhausted.because(format!("cwise cannot get {length} bytes of memory"))
        })
    }

    /// Bytes that stay as they are until `give_back` is called, on any thread.
    pub fn borrowed(bytes: &[u8], give_back: impl FnOnce() + 'static) -> Block {
        let owner = Some(Owner::Lender(Box::new(give_back)));
        Block { start: bytes.as_ptr().cast_mut(), length: bytes.len(), owner }
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.owner, Some(Owner::Lender(_)))
    }

    fn small(length: usize) -> Option<Block> {
        let layout = Layout::from_size_align(length.max(1), 64).ok()?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc(layout) };
        (!start.is_null()).then(|| Block { start, length, owner: Some(Owner::Heap(layout)) })
    }

    fn large(length: usize) -> Option<Block> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let room = length.checked_add(STAGGER * STAGGERS)?;
        let mut pages = take_spare(room).or_else(|| Buffer::zeroed(room).ok())?;
        let start = pages[MADE.fetch_add(1, Relaxed) % STAGGERS * STAGGER..].as_mut_ptr();
        Some(Block { start, length, owner: Some(Owner::Pages(pages)) })
    }
}

/// The latest spare that has this room, and wastes little.
fn take_spare(room: usize) -> Option<Buffer> {
    let mut spares = lock(&SPARES);
    let at = spares
        .iter()
        .rposition(|spare| spare.len().checked_sub(room).is_some_and(|rest| rest <= room / 8))?;
    Some(spares.remove(at))
}

fn keep_spare(pages: Buffer) {
    let mut spares = lock(&SPARES);
    spares.push(pages);
    while spares.len() > MOST_SPARES
        || spares.iter().map(|spare| spare.len()).sum::<usize>() > MOST_SPARE_BYTES
    {
        spares.remove(0);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.owner.take() {
            // SAFETY: `small` allocated it with this layout.
            Some(Owner::Heap(layout)) => unsafe { dealloc(self.start, layout) },
            Some(Owner::Pages(pages)) => keep_spare(pages),
            Some(Owner::Lender(give_back)) => give_back(),
            None => {}
        }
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
