//! Work of the compiler's own that several threads share. They last only as long as it does, so a fork inherits none.

use crate::Pool;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

/// The results of `work` on each item, in order. Each thread has a `State` of its own, and the caller is one of them.
pub fn map<T: Send, R: Send, State: Default>(
    threads: usize,
    items: Vec<T>,
    work: impl Fn(&mut State, T) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(items.len()).max(1);
    let waiting = Mutex::new(items.into_iter().enumerate());
    let take_part = || {
        let mut state = State::default();
        let next = || waiting.lock().expect("nothing panics under it").next();
        Vec::from_iter(std::iter::from_fn(next).map(|(at, item)| (at, work(&mut state, item))))
    };
    let mut parts = Vec::from_iter((0..threads).map(|_| Ok(vec![])));
    Pool::new(threads).for_each(&mut parts, |_, part| *part = catch_unwind(AssertUnwindSafe(take_part)));
    let mut results =
        Vec::from_iter(parts.into_iter().flat_map(|part| part.unwrap_or_else(|panic| resume_unwind(panic))));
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
