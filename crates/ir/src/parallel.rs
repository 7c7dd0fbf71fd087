//! Work of the compiler's own that several threads share. They last only as long as it does, so a fork inherits none.

use std::sync::Mutex;
use std::thread;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The results of `work` on each item, in order. Each thread has a `State` of its own, and the caller is one of them.
pub fn map<T: Send, R: Send, State: Default>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(&mut State, T) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(items.len());
    let waiting = Mutex::new(items.into_iter().enumerate());
    let take_part = || {
        let mut state = State::default();
        let next = || waiting.lock().expect("nothing panics under it").next();
        Vec::from_iter(std::iter::from_fn(next).map(|(at, item)| (at, work(&mut state, item))))
    };
    let mut results = thread::scope(|scope| {
        // If the system refuses a thread, the others do its part.
        let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, take_part).ok();
        let helpers = Vec::from_iter((1..threads).map_while(start));
        let mut results = take_part();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[test]
fn results_keep_their_order() {
    for threads in [0, 1, 3] {
        let doubled = map(threads, (0..1000).collect(), |_: &mut (), item: i32| 2 * item);
        assert!(doubled.into_iter().eq((0..2000).step_by(2)));
    }
}
