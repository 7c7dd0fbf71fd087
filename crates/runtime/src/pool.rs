//! The thread pool behind generated code's parallel calls.
//!
//! The caller runs every task that no worker has claimed, so a worker that is asleep or descheduled delays
//! nobody. Idle workers spin for a moment, because the next layer is usually microseconds away, and then park.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(200);

type Task = unsafe extern "C" fn(argument: *mut c_void, worker: c_int);

/// The C interface's `cwise_pool`.
#[repr(C)]
struct Descriptor {
    context: *const Team,
    workers: c_int,
    run: unsafe extern "C" fn(context: *const Team, task: Task, argument: *mut c_void, count: c_int),
}

#[derive(Default)]
#[repr(align(64))]
struct Job {
    task: AtomicPtr<c_void>,
    argument: AtomicPtr<c_void>,
    /// Tasks `1..=unclaimed` are yet to be started. Task 0 is the caller's.
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    sleepers: AtomicUsize,
    is_closed: AtomicBool,
}

struct Team {
    job: Arc<Job>,
    threads: Vec<JoinHandle<()>>,
}

pub struct Pool {
    descriptor: Descriptor,
    team: Box<Team>,
    /// The process that has the threads. In a fork of it, the caller runs every task.
    process: u32,
}

// SAFETY: the only pointer is to the pool's own boxed team, which is `Send`.
unsafe impl Send for Pool {}
// SAFETY: a shared pool gives access to nothing.
unsafe impl Sync for Pool {}

/// The cores that this process may use, after affinity and container limits.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl Pool {
    /// A pool of `workers` threads, counting the caller's. It has fewer if the system refuses to start some.
    pub fn new(workers: usize) -> Pool {
        let job = Arc::new(Job::default());
        let start = |_| {
            let job = job.clone();
            thread::Builder::new().name("cwise".into()).spawn(move || job.serve()).ok()
        };
        let team = Box::new(Team { threads: (1..workers).map_while(start).collect(), job });
        Pool {
            descriptor: Descriptor { context: &*team, workers: team.threads.len() as c_int + 1, run },
            team,
            process: std::process::id(),
        }
    }

    /// The `cwise_pool` to hand to generated code, for one call at a time.
    pub fn descriptor(&mut self) -> *const c_void {
        self.descriptor.context = &*self.team;
        (&raw const self.descriptor).cast()
    }

    /// Calls `work` with each item and its number, on all threads. A panic in it aborts.
    pub fn for_each<T: Send, F: Fn(usize, &mut T) + Sync>(&mut self, items: &mut [T], work: F) {
        unsafe extern "C" fn task<T, F: Fn(usize, &mut T)>(job: *mut c_void, number: c_int) {
            // SAFETY: `job` is the pair below, and `run` gives each number below the items' count to one task.
            let (work, item) = unsafe {
                let (work, items) = &*job.cast::<(F, *mut T)>();
                (work, &mut *items.add(number as usize))
            };
            work(number as usize, item);
        }
        let (count, job) = (c_int::try_from(items.len()).expect("few items"), (work, items.as_mut_ptr()));
        // SAFETY: the pool is borrowed for the call, and the bounds let any thread run a task.
        unsafe { run(&*self.team, task::<T, F>, (&raw const job).cast_mut().cast(), count) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return std::mem::forget(std::mem::take(&mut self.team.threads));
        }
        self.team.job.is_closed.store(true, SeqCst);
        for worker in self.team.threads.drain(..) {
            worker.thread().unpark();
            let _cannot_panic = worker.join();
        }
    }
}

/// # Safety
/// `context` is a live team with no other call under way, and `task` may be called with `argument` and each
/// number below `count`, from any threads at once.
unsafe extern "C" fn run(context: *const Team, task: Task, argument: *mut c_void, count: c_int) {
    // SAFETY: the caller's promise.
    let Team { job, threads } = unsafe { &*context };
    let Ok(others) = usize::try_from(count - 1) else { return };
    job.task.store(task as *mut c_void, Relaxed);
    job.argument.store(argument, Relaxed);
    job.unfinished.store(others, Relaxed);
    job.unclaimed.store(others, SeqCst);
    if job.sleepers.load(SeqCst) > 0 {
        threads.iter().for_each(|worker| worker.thread().unpark());
    }
    // SAFETY: the caller's promise.
    unsafe { task(argument, 0) };
    while job.help() {}
    let is_done = || job.unfinished.load(Acquire) == 0;
    while !spin_until(is_done) {}
}

/// Waits a moment for a condition. It offers the core to other threads meanwhile: on a busy machine the one
/// being waited for may need it.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        thread::yield_now();
    }
}

impl Job {
    /// Runs one unclaimed task, if there is one.
    fn help(&self) -> bool {
        let Ok(number) = self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1)) else {
            return false;
        };
        // SAFETY: `run` stored a `Task` and its argument before it offered this number, and does not return or
        // store others until `unfinished` falls to zero.
        unsafe {
            let task = std::mem::transmute::<*mut c_void, Task>(self.task.load(Relaxed));
            task(self.argument.load(Relaxed), number as c_int);
        }
        self.unfinished.fetch_sub(1, Release);
        true
    }

    fn serve(&self) {
        let is_wanted = || self.unclaimed.load(SeqCst) > 0 || self.is_closed.load(SeqCst);
        while !self.is_closed.load(Relaxed) {
            if !self.help() && !spin_until(is_wanted) {
                self.sleepers.fetch_add(1, SeqCst);
                if !is_wanted() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" fn count(counters: *mut c_void, worker: c_int) {
        // SAFETY: the test passes a counter for each task.
        unsafe { &*counters.cast::<AtomicUsize>().add(worker as usize) }.fetch_add(1, Relaxed);
    }

    #[test]
    fn every_task_runs_once_whether_workers_spin_or_sleep() {
        for workers in [1, 2, 5] {
            let pool = Pool::new(workers);
            for round in 0..400 {
                let counters: [AtomicUsize; 8] = Default::default();
                // SAFETY: the team is live, and `count` stays within the counters.
                unsafe { run(&*pool.team, count, counters.as_ptr().cast_mut().cast(), round % 9) };
                let expected: Vec<usize> = (0..8).map(|task| usize::from(task < round % 9)).collect();
                assert_eq!(counters.map(AtomicUsize::into_inner).to_vec(), expected);
                if round % 100 == 0 {
                    thread::sleep(5 * SPIN);
                }
            }
        }
    }
}
