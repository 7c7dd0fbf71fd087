//! Gets a new thread off the core of the one that started it.
//!
//! In a virtual machine Linux often leaves both on one core for 5 to 20 ms, although others are idle.

use std::thread::JoinHandle;

/// `thread` must still be running. Afterwards it may run wherever it could before.
#[cfg(target_os = "linux")]
pub fn move_away<T>(thread: &JoinHandle<T>) {
    use std::os::unix::thread::JoinHandleExt;
    const BYTES: usize = size_of::<libc::cpu_set_t>();
    let thread = thread.as_pthread_t();
    // SAFETY: the handle keeps the thread's id valid, each set is as large as stated, and the core is checked to be in one.
    unsafe {
        let mut allowed = std::mem::zeroed();
        let core = libc::sched_getcpu();
        if (0..libc::CPU_SETSIZE).contains(&core)
            && libc::pthread_getaffinity_np(thread, BYTES, &mut allowed) == 0
        {
            let mut others = allowed;
            libc::CPU_CLR(core as usize, &mut others);
            // An empty set is refused, and changes nothing.
            libc::pthread_setaffinity_np(thread, BYTES, &others);
            libc::pthread_setaffinity_np(thread, BYTES, &allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn move_away<T>(_: &JoinHandle<T>) {}

#[test]
fn a_thread_keeps_its_cores() {
    let (tell, moved) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || moved.recv().map(|()| crate::default_threads()));
    move_away(&thread);
    tell.send(()).unwrap();
    assert_eq!(thread.join().unwrap(), Ok(crate::default_threads()));
}
