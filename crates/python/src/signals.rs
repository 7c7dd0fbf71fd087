//! Ctrl-C. Python's handler only notes a signal for the interpreter, which is not running while a model is.

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

/// The handler that ours stands in front of.
static NEXT: AtomicUsize = AtomicUsize::new(0);

/// The thread on which that handler raises `KeyboardInterrupt`, or 0 if the user has given it other work.
static INTERRUPTED_THREAD: AtomicUsize = AtomicUsize::new(0);
/// Unlike the engine's own count, this is raised by nothing else.
static SIGNALS: AtomicU32 = AtomicU32::new(0);
pub static NO_INTERRUPTS: AtomicU32 = AtomicU32::new(0);

extern "C" fn on_signal(signal: c_int) {
    // SAFETY: `relay` stored a handler of this type before it installed this one.
    unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(NEXT.load(SeqCst))(signal) };
    SIGNALS.fetch_add(1, SeqCst);
    cwise_engine::interrupt();
}

fn action() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        action
    }
}

/// Makes SIGINT end the loops of models too. `signal.signal` undoes that, so each run that may loop starts here.
///
/// Only the first handler that is seen is wrapped, which is Python's: a later one may itself call ours.
pub fn relay(py: Python) {
    let mut action = action();
    let handler = action.sa_sigaction;
    let is_plain =
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && action.sa_flags & libc::SA_SIGINFO == 0;
    if is_plain && [0, handler].contains(&NEXT.load(SeqCst)) {
        NEXT.store(handler, SeqCst);
        INTERRUPTED_THREAD.store(interrupted_thread(py).unwrap_or(0), SeqCst);
        action.sa_sigaction = on_signal as *const () as usize;
        // SAFETY: the handler is safe to call from a signal.
        unsafe { libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut()) };
    }
}

fn interrupted_thread(py: Python) -> PyResult<usize> {
    let signal = py.import("_signal")?;
    let raises =
        signal.call_method1("getsignal", (libc::SIGINT,))?.is(signal.getattr("default_int_handler")?);
    let main = py.import("threading")?.call_method0("main_thread")?.getattr("ident")?.extract()?;
    Ok(if raises { main } else { 0 })
}

/// The count that a run on this thread must watch, if it cannot start again. It changes only when a `KeyboardInterrupt`
/// is certain to follow, in the caller or in a callback.
pub fn fatal_interrupts() -> &'static AtomicU32 {
    if action().sa_sigaction != on_signal as *const () as usize {
        Python::attach(relay);
    }
    if is_interrupted_thread() { &SIGNALS } else { &NO_INTERRUPTS }
}

fn is_interrupted_thread() -> bool {
    // SAFETY: it has no conditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    thread == INTERRUPTED_THREAD.load(SeqCst)
}

/// Hands a `KeyboardInterrupt` that a callback caught to the caller of its program, if Ctrl-C goes to this thread.
pub fn interrupt_again() {
    if is_interrupted_thread() {
        // SAFETY: it has no conditions.
        unsafe { libc::raise(libc::SIGINT) };
    }
}

/// Whether Python has yet to raise a `KeyboardInterrupt`: a callback may have swallowed it. Asking runs the handlers of
/// all signals that wait, so the error is that of another.
pub fn is_interrupt_pending() -> PyResult<bool> {
    Python::attach(|py| match py.check_signals() {
        Err(error) if error.is_instance_of::<PyKeyboardInterrupt>(py) => {
            interrupt_again();
            Ok(true)
        }
        outcome => outcome.map(|()| false),
    })
}
