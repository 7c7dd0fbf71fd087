//! Ending a run from outside, as Ctrl-C does in Python.
//!
//! Interrupts are counted, and a loop ends when the count differs from what it was at the run's start. A flag would
//! have to be cleared, and a run on another thread could then take a loop that was cut short for a whole one.

use cwise_driver::{Error, Result};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// What a run watches, unless its caller gives it another count.
pub(crate) static COUNT: AtomicU32 = AtomicU32::new(0);

/// Makes the runs under way fail, of all programs with `Options::interruptible`. A signal handler may call it.
pub fn interrupt() {
    COUNT.fetch_add(1, SeqCst);
}

/// How often [`interrupt`] has been called.
pub fn interrupts() -> u32 {
    COUNT.load(SeqCst)
}

/// Tells whether there has been an interrupt since it was made.
pub(crate) fn watch(count: &'static AtomicU32, is_interruptible: bool) -> impl Fn() -> bool + Copy + Sync {
    let at_start = is_interruptible.then(|| count.load(SeqCst));
    move || at_start.is_some_and(|at_start| at_start != count.load(SeqCst))
}

pub(crate) fn check(is_interrupted: impl Fn() -> bool) -> Result<()> {
    if is_interrupted() { Err(Error::new("the run was interrupted")) } else { Ok(()) }
}
