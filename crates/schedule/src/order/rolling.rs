//! Divides a chain so that the most memory which it needs at once is least.
//!
//! In a pipeline each inner tensor rolls through a window of a few rows, but all its windows exist together. So the
//! large tensors at a network's start go into long pipelines, and the small ones at its end into none.

use super::chain::{Chain, Link};
use super::division::{Piped, Stretch};
use crate::Objective;
use std::ops::Range;

/// A bound on the table of rounds, and on the time to choose.
const MAX_STAGES: usize = 48;
/// About what a stage's arguments take. Counted.
const BYTES_PER_STAGE: i64 = 48;
/// The least peak over this is given up for fewer pipelines, since their windows take time to slide. Tuned.
const SLACK_DIVISOR: i64 = 16;

struct Estimates<'a> {
    chain: &'a Chain<'a>,
    /// For each kernel, the first that can be in a pipeline with it.
    earliest: Vec<usize>,
    /// For each link, what it takes if it rolls. That hardly depends on the stages around it.
    window_bytes: Vec<i64>,
    /// For each kernel, the bytes that earlier ones have written for it or later ones.
    waiting_bytes: Vec<i64>,
}

pub fn stretches(chain: &Chain) -> Vec<Stretch> {
    let estimates = Estimates::of(chain);
    let (least, _) = estimates.best(|before, kernels| before.max(estimates.peak(kernels)));
    let is_desperate = chain.fusion.options.objective == Objective::LeastRam;
    let allowed = if is_desperate { least } else { least.saturating_add(least / SLACK_DIVISOR) };
    let (_, division) = estimates.best(|before, kernels| match kernels.len() {
        _ if estimates.peak(kernels) > allowed => i64::MAX,
        1 => before,
        _ => before.saturating_add(chain.inner_bytes(kernels).max(1)),
    });
    let stretch = |kernels: Range<usize>| match kernels.len() {
        1 => Stretch::Undecided,
        _ => Stretch::Pipeline(Piped {
            rounds: chain.stages(&kernels).on_demand(),
            slices: chain.slices[kernels].to_vec(),
            workers: 1,
        }),
    };
    division.into_iter().map(stretch).collect()
}

impl<'a> Estimates<'a> {
    fn of(chain: &'a Chain<'a>) -> Estimates<'a> {
        let count = chain.kernels.len();
        let mut earliest = vec![0; count];
        for last in 1..count {
            earliest[last] =
                chain.earliest_start(earliest[last - 1], last).max((last + 1).saturating_sub(MAX_STAGES));
        }

        let mut window_bytes = Vec::from_iter(chain.links.iter().map(|link| link.bytes));
        // Each longest pipeline is tried. Where only `MAX_STAGES` limits them, some that overlap by half will do.
        let is_end = |last: usize| {
            let Some(&next_start) = earliest.get(last + 1) else { return true };
            let only_slides = last + 1 - earliest[last] == MAX_STAGES && next_start == earliest[last] + 1;
            if only_slides { last.is_multiple_of(MAX_STAGES / 2) } else { next_start > earliest[last] }
        };
        for last in (0..count).filter(|&last| earliest[last] < last && is_end(last)) {
            let kernels = earliest[last]..last + 1;
            let windows = chain.stages(&kernels).on_demand().windows;
            for (number, window) in chain.inner_links(&kernels).zip(windows) {
                window_bytes[number] = window_bytes[number].min(window.bytes);
            }
        }

        let mut waiting_bytes = vec![0i64; count];
        for link in &chain.links {
            let last = if link.is_private { link.last } else { count - 1 };
            for waiting in &mut waiting_bytes[link.first + 1..=last] {
                *waiting = waiting.saturating_add(arena_bytes(chain, link));
            }
        }
        Estimates { chain, earliest, window_bytes, waiting_bytes }
    }

    /// The bytes that are in use while some kernels run as one step.
    fn peak(&self, kernels: &Range<usize>) -> i64 {
        let is_pipeline = kernels.len() > 1;
        let bytes = |number: usize| match &self.chain.links[number] {
            link if is_pipeline && link.is_within(kernels) => self.window_bytes[number],
            link => arena_bytes(self.chain, link),
        };
        let arguments = if is_pipeline { BYTES_PER_STAGE * kernels.len() as i64 } else { 0 };
        self.chain
            .links_from(kernels)
            .map(bytes)
            .fold(self.waiting_bytes[kernels.start] + arguments, i64::saturating_add)
    }

    /// The division with the least cost, and that cost. `cost` adds a stretch to those before it.
    fn best(&self, cost: impl Fn(i64, &Range<usize>) -> i64) -> (i64, Vec<Range<usize>>) {
        // For the first so many kernels: the cost, and the start of the last stretch.
        let mut best = vec![(0, 0)];
        for (last, &earliest) in self.earliest.iter().enumerate() {
            let choices =
                (earliest..=last).rev().map(|start| (cost(best[start].0, &(start..last + 1)), start));
            best.push(choices.min_by_key(|&(cost, _)| cost).expect("the kernel alone"));
        }
        let mut division = vec![];
        let mut end = self.earliest.len();
        while end > 0 {
            division.push(best[end].1..end);
            end = best[end].1;
        }
        division.reverse();
        (best[self.earliest.len()].0, division)
    }
}

fn arena_bytes(chain: &Chain, link: &Link) -> i64 {
    if chain.fusion.output_number(link.buffer).is_some() { 0 } else { link.bytes }
}
