//! Divides a chain into the stretches that are quickest in all, and gives each its team of workers.
//!
//! A stretch of several kernels is a pipeline. On one core it saves traffic beyond L2. For a team it also keeps the inner
//! tensors on the core that made them, and has one launch for all stages, but neighbours both compute the rows between them.

use super::chain::Chain;
use super::rounds::Rounds;
use crate::cost::{pipeline as cost, team};
use std::ops::Range;

/// A bound on the table of rounds, and on the time to choose.
const MAX_STAGES: usize = 24;

/// Some kernels of a chain that run as one step.
pub enum Stretch {
    Kernel {
        workers: i64,
    },
    Pipeline(Piped),
    /// A kernel that may have any team.
    Undecided,
}

pub struct Piped {
    /// Into how many slices each stage is cut.
    pub slices: Vec<i64>,
    pub rounds: Rounds,
    pub workers: i64,
}

/// The best way to run the first so many kernels of a chain.
#[derive(Clone, Copy, Default)]
struct Choice {
    cycles: f64,
    /// Of its last stretch.
    start: usize,
    workers: i64,
}

/// The figures of a stretch, which grows from its last kernel to its first.
#[derive(Default)]
struct Tally {
    stages: i64,
    cycles: f64,
    /// Those that the workers on both sides of a cut spend.
    repeated_cycles: f64,
    /// The share of an earlier stage that both would need.
    overlap: f64,
    weight_bytes: i64,
    /// The bytes of each tensor that only it uses.
    inner: Vec<i64>,
    /// The other tensors that it shares with the rest of the chain.
    handed_bytes: i64,
    met_links: Vec<usize>,
}

/// The quickest way to run its kernels, in order.
pub fn stretches(chain: &Chain) -> Vec<Stretch> {
    let mut stretches = vec![];
    for (kernels, workers) in divide(chain) {
        if kernels.len() == 1 {
            stretches.push(Stretch::Kernel { workers });
        } else if let Some(rounds) = chain.rounds(&kernels, workers) {
            stretches.push(Stretch::Pipeline(Piped {
                slices: chain.slices[kernels].to_vec(),
                rounds,
                workers,
            }));
        } else {
            stretches.extend(kernels.map(|_| Stretch::Undecided));
        }
    }
    stretches
}

/// Each stretch with its workers, in order.
fn divide(chain: &Chain) -> Vec<(Range<usize>, i64)> {
    let choices = choices(chain);
    let mut stretches = vec![];
    let mut end = chain.kernels.len();
    while end > 0 {
        let Choice { start, workers, .. } = choices[end];
        stretches.push((start..end, workers));
        end = start;
    }
    stretches.reverse();
    stretches
}

/// The best choice for none of the kernels, for the first, for the first two, and so on.
fn choices(chain: &Chain) -> Vec<Choice> {
    let mut choices = vec![Choice::default()];
    let mut earliest = 0;
    for last in 0..chain.kernels.len() {
        earliest = chain.earliest_start(earliest, last).max((last + 1).saturating_sub(MAX_STAGES));
        let mut best = Choice { cycles: f64::INFINITY, start: last, workers: 1 };
        let mut tally = Tally::default();
        for start in (earliest..=last).rev() {
            tally.add(chain, start, last);
            for workers in team::sizes(chain.fusion.workers()) {
                let cycles = choices[start].cycles + tally.cycles_on(chain, last, workers);
                if cycles < best.cycles {
                    best = Choice { cycles, start, workers };
                }
            }
        }
        choices.push(best);
    }
    choices
}

impl Tally {
    fn add(&mut self, chain: &Chain, first: usize, last: usize) {
        let cycles = chain.kernels[first].cycles as f64;
        self.stages += 1;
        self.cycles += cycles;
        if first < last {
            // On average a cut falls within a unit.
            self.overlap += 0.5 / chain.footprints[first].units() as f64;
        }
        self.repeated_cycles += cycles * self.overlap.min(1.0);
        self.overlap += chain.halos[first];
        self.weight_bytes += chain.weight_bytes(&(first..first + 1));
        for &number in &chain.links_of[first] {
            let link = &chain.links[number];
            if !self.met_links.contains(&number) && link.first < link.last {
                self.met_links.push(number);
                self.handed_bytes += link.bytes;
            }
            if link.first == first && link.is_within(&(first..last + 1)) {
                self.handed_bytes -= if link.first < link.last { link.bytes } else { 0 };
                self.inner.push(link.bytes);
            }
        }
    }

    /// Less those of the traffic that it saves.
    fn cycles_on(&self, chain: &Chain, last: usize, workers: i64) -> f64 {
        let target = chain.fusion.target();
        let hand_over = team::hand_over(workers, self.handed_bytes, target);
        if self.stages == 1 {
            let can_share = workers == 1 || chain.kernels[last].has_tasks();
            return if can_share { self.cycles / workers as f64 + hand_over } else { f64::INFINITY };
        }
        let saved: f64 = self.inner.iter().map(|&bytes| cost::traffic(bytes, workers, target)).sum();
        let overhead = cost::overhead(self.stages, self.inner.iter().sum(), self.weight_bytes, target);
        let own_share = team::largest_share(chain.footprints[last].units(), workers);
        let repeated = self.repeated_cycles * (workers - 1) as f64;
        (self.cycles + repeated + cost::CYCLES_PER_BYTE * (overhead - saved)) * own_share + hand_over
    }
}
