//! Finds offsets at which no two buffers overlap while both are live. Two greedy orders are tried, and the smaller
//! arena wins.

use cwise_kernel::Target;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// No machine has this much memory, and sums of such sizes do not overflow.
pub const MAX_BYTES: i64 = 1 << 48;
/// The most buffers that are also tried in order of size, which takes quadratic time.
const MAX_SORTED: usize = 1024;

pub struct Request {
    pub bytes: i64,
    first: usize,
    last: usize,
}

impl Request {
    pub fn new(bytes: i64, times: RangeInclusive<usize>, target: &Target) -> Request {
        Request {
            bytes: target.align_up(bytes.clamp(1, MAX_BYTES)),
            first: *times.start(),
            last: *times.end(),
        }
    }

    fn lives_with(&self, other: &Request) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// The offset of each, and the size of the arena.
pub fn pack(requests: &[Request]) -> (Vec<i64>, i64) {
    let size =
        |offsets: &[i64]| requests.iter().zip(offsets).map(|(request, offset)| offset + request.bytes).max();
    let mut best = in_order_of_time(requests);
    if requests.len() <= MAX_SORTED {
        let sorted = in_order_of_size(requests);
        if size(&sorted) < size(&best) {
            best = sorted;
        }
    }
    let bytes = size(&best).unwrap_or(0);
    (best, bytes)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Birth(usize),
    Death(usize),
}

/// Places buffers as they come to life.
fn in_order_of_time(requests: &[Request]) -> Vec<i64> {
    let mut events = vec![];
    for (at, request) in requests.iter().enumerate() {
        events.push((request.first, Event::Birth(at)));
        events.push((request.last, Event::Death(at)));
    }
    events.sort_unstable();
    let mut heap = Heap::default();
    let mut offsets = vec![0; requests.len()];
    for (_, event) in events {
        match event {
            Event::Birth(at) | Event::Death(at) if heap.end >= MAX_BYTES => offsets[at] = MAX_BYTES,
            Event::Birth(at) => offsets[at] = heap.take(requests[at].bytes),
            Event::Death(at) => heap.give_back(offsets[at], requests[at].bytes),
        }
    }
    offsets
}

/// Places the largest buffers first, each as low as it can be.
fn in_order_of_size(requests: &[Request]) -> Vec<i64> {
    let mut order = Vec::from_iter(0..requests.len());
    order.sort_by_key(|&at| -requests[at].bytes);
    let mut offsets = vec![0; requests.len()];
    // In the order of their offsets.
    let mut placed: Vec<(i64, &Request)> = vec![];
    for at in order {
        let request = &requests[at];
        let mut offset = 0;
        for &(start, other) in &placed {
            if other.lives_with(request) && start < offset + request.bytes {
                offset = offset.max(start + other.bytes);
            }
        }
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, request));
        offsets[at] = offset;
    }
    offsets
}

/// The gaps in an arena that grows as it must.
#[derive(Default)]
struct Heap {
    /// The size of the gap at each start.
    gaps: BTreeMap<i64, i64>,
    /// The size and the start of each.
    by_size: BTreeSet<(i64, i64)>,
    end: i64,
}

impl Heap {
    fn remove(&mut self, start: i64, bytes: i64) {
        self.gaps.remove(&start);
        self.by_size.remove(&(bytes, start));
    }

    /// Takes the smallest gap that fits, or else grows the arena from its last gap.
    fn take(&mut self, bytes: i64) -> i64 {
        let (start, size) = match (self.by_size.range((bytes, 0)..).next(), self.gaps.last_key_value()) {
            (Some(&(size, start)), _) => (start, size),
            (None, Some((&start, &size))) if start + size == self.end => (start, size),
            _ => (self.end, 0),
        };
        self.remove(start, size);
        self.end = self.end.max(start + bytes);
        if size > bytes {
            self.give_back(start + bytes, size - bytes);
        }
        start
    }

    fn give_back(&mut self, mut start: i64, mut bytes: i64) {
        if let Some((&before, &size)) = self.gaps.range(..start).next_back()
            && before + size == start
        {
            self.remove(before, size);
            start = before;
            bytes += size;
        }
        if let Some(&size) = self.gaps.get(&(start + bytes)) {
            self.remove(start + bytes, size);
            bytes += size;
        }
        self.gaps.insert(start, bytes);
        self.by_size.insert((bytes, start));
    }
}
