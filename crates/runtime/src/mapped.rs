//! Files that are mapped into memory, and that another program may cut short meanwhile.
//!
//! Touching a page past the end of its file raises SIGBUS. The handler here puts zeros in its place and notes that, so
//! the reader carries on, and finds out when it is done.

use memmap2::Mmap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, io, iter};

/// A file's bytes, read as they are touched. They change if the file is written.
pub struct MappedFile {
    memory: Mmap,
    slot: &'static Slot,
}

/// Where one mapping lies. A signal handler can take no lock, so slots form a list that only grows, and are reused.
#[derive(Default)]
struct Slot {
    /// 0 while the slot is free.
    start: AtomicUsize,
    end: AtomicUsize,
    has_lost_pages: AtomicBool,
    next: OnceLock<&'static Slot>,
}

static FIRST_SLOT: OnceLock<&'static Slot> = OnceLock::new();
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

impl MappedFile {
    pub fn new(file: &fs::File) -> io::Result<MappedFile> {
        EARLIER_ACTION.get_or_init(install_handler);
        // SAFETY: the mapping is read-only and keeps its length. No portable call can keep others from writing the
        // file, so those who use its bytes look afterwards whether it has changed.
        let memory = unsafe { Mmap::map(file) }?;
        let slot = claim_slot(memory.as_ptr().addr());
        slot.has_lost_pages.store(false, SeqCst);
        slot.end.store(memory.as_ptr_range().end.addr(), SeqCst);
        Ok(MappedFile { memory, slot })
    }

    /// Whether a part could not be read, and has been taken for zeros.
    pub fn has_lost_pages(&self) -> bool {
        self.slot.has_lost_pages.load(SeqCst)
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.memory
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        self.slot.end.store(0, SeqCst);
        self.slot.start.store(0, SeqCst);
    }
}

/// If these bytes are of a mapped file, takes their pages out of this process until they are next read.
pub fn release_pages(bytes: &[u8]) {
    /// Every system's pages divide this.
    const PAGES: usize = 16 << 10;
    let Range { start, end } = bytes.as_ptr_range();
    let pages = start.addr().next_multiple_of(PAGES)..end.addr() / PAGES * PAGES;
    if !pages.is_empty() && slot_holding(start.addr()).is_some() {
        // SAFETY: the pages lie within `bytes`, which a shared mapping of a file holds. So they come back as they were.
        unsafe { libc::madvise(pages.start as _, pages.len(), libc::MADV_DONTNEED) };
    }
}

fn slot_holding(address: usize) -> Option<(&'static Slot, Range<usize>)> {
    let slots = iter::successors(FIRST_SLOT.get(), |slot| slot.next.get());
    let mut ranges = slots.map(|&slot| (slot, slot.start.load(SeqCst)..slot.end.load(SeqCst)));
    ranges.find(|(_, range)| range.contains(&address))
}

fn claim_slot(start: usize) -> &'static Slot {
    let mut link = &FIRST_SLOT;
    loop {
        let slot = *link.get_or_init(|| Box::leak(Box::default()));
        if slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok() {
            return slot;
        }
        link = &slot.next;
    }
}

/// Gives the action that it replaces.
fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let [mut ours, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        ours.sa_sigaction = on_bus_error as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
        earlier
    }
}

/// Replaces the mapping that holds `address` by zeros, if it is one of ours.
fn fill_with_zeros(address: usize) -> bool {
    let Some((slot, range)) = slot_holding(address) else { return false };
    slot.has_lost_pages.store(true, SeqCst);
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the range is that of a mapping which the faulting thread is reading, so it is still ours.
    unsafe { libc::mmap(range.start as _, range.len(), libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}

extern "C" fn on_bus_error(signal: c_int, info: &libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives each SIGBUS an address, which for one that a process has sent is none of ours.
    if fill_with_zeros(unsafe { info.si_addr() }.addr()) {
        return;
    }
    let earlier =
        EARLIER_ACTION.get().map(|action| (action.sa_sigaction, action.sa_flags & libc::SA_SIGINFO));
    // SAFETY: the flag tells the earlier handler's signature, and the other calls are allowed in a handler.
    unsafe {
        match earlier {
            None | Some((libc::SIG_DFL | libc::SIG_IGN, _)) => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            Some((handler, 0)) => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            Some((handler, _)) => {
                type Handler = extern "C" fn(c_int, &libc::siginfo_t, *mut c_void);
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_short_reads_as_zeros_and_says_so() {
        let [cut, whole] = [0, 1].map(|_| {
            let mut file = tempfile::tempfile().unwrap();
            io::Write::write_all(&mut file, &[7; 1 << 18]).unwrap();
            (MappedFile::new(&file).unwrap(), file)
        });
        cut.1.set_len(10).unwrap();
        for (mapped, byte, is_cut) in [(cut.0, 0, true), (whole.0, 7, false)] {
            assert_eq!(std::hint::black_box(mapped.as_ref()[1 << 17]), byte);
            assert_eq!(mapped.has_lost_pages(), is_cut);
        }
    }
}
