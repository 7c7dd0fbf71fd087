//! The thread pool behind generated code's parallel calls.
//!
//! Each worker always gets the task with its own number, so that it finds that task's data in its cache. The caller takes
//! back what a worker has not started, so one that is asleep or descheduled delays nobody. Idle workers spin for a moment,
//! because the next layer is usually microseconds away, and then park.

use crate::placement::move_away;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(200);
/// As much as a main thread has, since the compiler's own work runs on these too.
const STACK_BYTES: usize = 8 << 20;

type Task = unsafe extern "C" fn(argument: *mut c_void, worker: c_int);

/// The C interface's `cwise_pool`.
#[repr(C)]
struct Descriptor {
    context: *const Team,
    workers: c_int,
    run: unsafe extern "C" fn(context: *const Team, task: Task, argument: *mut c_void, count: c_int),
}

/// The states of a [`Desk`].
const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
const CLOSED: u8 = 3;

/// All that the caller and one worker tell each other, in a line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    state: AtomicU8,
    is_asleep: AtomicBool,
    task: AtomicPtr<c_void>,
    argument: AtomicPtr<c_void>,
    count: AtomicUsize,
    /// If there are more tasks than threads, each takes every so many.
    step: AtomicUsize,
}

struct Team {
    /// Those from number 1 on. The caller is number 0.
    workers: Vec<(Arc<Desk>, JoinHandle<()>)>,
    launches: Cell<u64>,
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
        let start = |number| {
            let desk = Arc::new(Desk::default());
            let own = desk.clone();
            let builder = thread::Builder::new().name("cwise".into()).stack_size(STACK_BYTES);
            let worker = builder.spawn(move || own.serve(number)).ok()?;
            move_away(&worker);
            Some((desk, worker))
        };
        let team =
            Box::new(Team { workers: (1..workers).map_while(start).collect(), launches: Cell::new(0) });
        Pool {
            descriptor: Descriptor { context: &*team, workers: 1, run },
            team,
            process: std::process::id(),
        }
    }

    /// The `cwise_pool` to hand to generated code, for one call at a time. Unless it `shares`, it offers only the caller.
    pub fn descriptor(&mut self, shares: bool) -> *const c_void {
        self.descriptor.context = &*self.team;
        self.descriptor.workers = if shares { self.team.workers.len() as c_int + 1 } else { 1 };
        (&raw const self.descriptor).cast()
    }

    /// How often it has been given tasks since it was last asked.
    pub fn take_launches(&mut self) -> u64 {
        self.team.launches.take()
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
            return std::mem::forget(std::mem::take(&mut self.team.workers));
        }
        for (desk, worker) in &self.team.workers {
            desk.state.store(CLOSED, SeqCst);
            worker.thread().unpark();
        }
        for (_, worker) in self.team.workers.drain(..) {
            let _cannot_panic = worker.join();
        }
    }
}

/// # Safety
/// `context` is a live team with no other call under way, and `task` may be called with `argument` and each
/// number below `count`, from any threads at once.
unsafe extern "C" fn run(context: *const Team, task: Task, argument: *mut c_void, count: c_int) {
    // SAFETY: the caller's promise.
    let Team { workers, launches } = unsafe { &*context };
    launches.set(launches.get() + 1);
    let Ok(count @ 1..) = usize::try_from(count) else { return };
    let helpers = &workers[..workers.len().min(count - 1)];
    let step = helpers.len() + 1;
    for (desk, _) in helpers {
        desk.task.store(task as *mut c_void, Relaxed);
        desk.argument.store(argument, Relaxed);
        desk.count.store(count, Relaxed);
        desk.step.store(step, Relaxed);
        desk.state.store(OFFERED, Release);
    }
    if !helpers.is_empty() {
        // Either a worker sees its offer before it sleeps, or this sees that it does.
        fence(SeqCst);
    }
    for (_, worker) in helpers.iter().filter(|(desk, _)| desk.is_asleep.load(Relaxed)) {
        worker.thread().unpark();
    }
    for number in (0..count).step_by(step) {
        // SAFETY: the caller's promise.
        unsafe { task(argument, number as c_int) };
    }
    for (number, (desk, _)) in (1..).zip(helpers) {
        desk.take(number);
    }
    for (desk, _) in helpers {
        while !spin_until(|| desk.state.load(Acquire) == IDLE) {}
    }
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

impl Desk {
    /// Runs the tasks of the worker with this number, if they are on offer.
    fn take(&self, number: usize) {
        if self.state.fetch_update(Acquire, Relaxed, |state| (state == OFFERED).then_some(TAKEN)).is_err() {
            return;
        }
        for number in (number..self.count.load(Relaxed)).step_by(self.step.load(Relaxed)) {
            // SAFETY: `run` stored a `Task` and its argument before it made the offer, and does not return or store
            // others until the desk is idle.
            unsafe {
                let task = std::mem::transmute::<*mut c_void, Task>(self.task.load(Relaxed));
                task(self.argument.load(Relaxed), number as c_int);
            }
        }
        self.state.store(IDLE, Release);
    }

    fn serve(&self, number: usize) {
        let is_wanted = || matches!(self.state.load(SeqCst), OFFERED | CLOSED);
        while self.state.load(Relaxed) != CLOSED {
            self.take(number);
            if !spin_until(is_wanted) {
                self.is_asleep.store(true, SeqCst);
                if !is_wanted() {
                    thread::park();
                }
                self.is_asleep.store(false, Relaxed);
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
