//! Lets the command line finish or remove a file before a signal ends it.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

static HOLDS: AtomicUsize = AtomicUsize::new(0);
static PENDING: AtomicI32 = AtomicI32::new(0);

/// While one exists, the signals of [`defer_signals`] wait.
pub struct Hold(());

impl Default for Hold {
    fn default() -> Hold {
        HOLDS.fetch_add(1, SeqCst);
        Hold(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, SeqCst);
        deliver();
    }
}

fn deliver() {
    let signal = PENDING.load(SeqCst);
    if signal != 0 && HOLDS.load(SeqCst) == 0 {
        // SAFETY: both calls are allowed in a signal handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

extern "C" fn note(signal: c_int) {
    PENDING.store(signal, SeqCst);
    deliver();
}

/// Makes Ctrl-C and its like wait for each [`Hold`], and a limit on the size of files a plain error.
pub fn defer_signals() {
    // SAFETY: the handler uses only atomics and `deliver`. A signal that was ignored, as under nohup, stays so.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            if libc::signal(signal, note as extern "C" fn(c_int) as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
