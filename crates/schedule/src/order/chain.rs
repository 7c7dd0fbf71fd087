//! Chooses which stretches of consecutive kernels become pipelines, and in how many rounds.

use super::footprint::Footprint;
use super::kernel::Kernel;
use super::rounds::{Rounds, Stages};
use super::slices;
use super::work::Work;
use crate::cost::pipeline::{self as cost, SEGMENTS_PER_WORKER};
use crate::flow::Id;
use crate::fuse::Fusion;
use crate::numbers::ceil_div;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Bounds on the table, and on the time to make it.
const MAX_STAGES: usize = 24;
const MAX_ROUNDS: i64 = 1024;

/// Some kernels of a chain that should be a pipeline.
pub struct Stretch {
    pub kernels: Range<usize>,
    /// Into how many slices each is cut.
    pub slices: Vec<i64>,
    pub rounds: Rounds,
}

/// A buffer that a chain writes and nothing else uses.
struct Link {
    /// The first and the last kernel that touch it.
    first: usize,
    last: usize,
    buffer: Id,
}

struct Chain<'a> {
    fusion: &'a Fusion,
    kernels: &'a [Kernel],
    slices: Vec<i64>,
    footprints: Vec<Footprint>,
    /// In order.
    links: Vec<Link>,
    /// For each kernel, the buffers that it reads most of however little it does, such as its weights.
    read_whole: Vec<Vec<Id>>,
}

/// The best way to run the first so many kernels of a chain.
#[derive(Clone, Copy)]
struct Choice {
    saved_bytes: f64,
    /// Where its last stretch starts. One of a single kernel is no pipeline.
    last_start: usize,
}

/// The stretches that save the most memory traffic, in order. `is_private` says that only these kernels use a buffer.
pub fn stretches(fusion: &Fusion, kernels: &[Kernel], is_private: impl Fn(Id) -> bool) -> Vec<Stretch> {
    let chain = Chain::new(fusion, kernels, is_private);
    let choices = chain.choices();
    let mut stretches = vec![];
    let mut end = kernels.len();
    while end > 0 {
        let kernels = choices[end].last_start..end;
        end = kernels.start;
        if kernels.len() > 1
            && let Some(rounds) = chain.rounds(&kernels)
        {
            stretches.push(Stretch { slices: chain.slices[kernels.clone()].to_vec(), kernels, rounds });
        }
    }
    stretches.reverse();
    stretches
}

impl<'a> Chain<'a> {
    fn new(fusion: &'a Fusion, kernels: &'a [Kernel], is_private: impl Fn(Id) -> bool) -> Chain<'a> {
        let slices = Vec::from_iter(kernels.iter().map(|kernel| slices::of(fusion, kernel)));
        let footprints = Vec::from_iter(
            kernels.iter().zip(&slices).map(|(kernel, &slices)| Footprint::of(fusion, kernel, slices)),
        );

        let mut links = FxHashMap::<Id, Link>::default();
        for (number, footprint) in footprints.iter().enumerate() {
            for access in &footprint.accesses {
                if let Some(link) = links.get_mut(&access.buffer) {
                    link.last = number;
                } else if access.is_write {
                    links.insert(access.buffer, Link { first: number, last: number, buffer: access.buffer });
                }
            }
        }
        let mut links = Vec::from_iter(links.into_values().filter(|link| is_private(link.buffer)));
        links.sort_unstable_by_key(|link| (link.first, link.last, link.buffer));

        let read_whole = footprints.iter().map(|footprint| read_whole(fusion, footprint)).collect();
        Chain { fusion, kernels, slices, footprints, links, read_whole }
    }

    /// The buffers that only these kernels use, which a pipeline of them would slide.
    fn inner(&self, kernels: &Range<usize>) -> impl Iterator<Item = Id> {
        let from = self.links.partition_point(|link| link.first < kernels.start);
        let end = kernels.end;
        let starting_here = self.links[from..].iter().take_while(move |link| link.first < end);
        starting_here.filter(move |link| link.last < end).map(|link| link.buffer)
    }

    fn inner_bytes(&self, kernels: &Range<usize>) -> i64 {
        self.inner(kernels).map(|buffer| self.fusion[buffer].bytes()).sum()
    }

    /// What these kernels read again in every round.
    fn weight_bytes(&self, kernels: &Range<usize>) -> i64 {
        self.read_whole[kernels.clone()].iter().flatten().map(|&buffer| self.fusion[buffer].bytes()).sum()
    }

    /// The best choice for none of the kernels, for the first, for the first two, and so on.
    fn choices(&self) -> Vec<Choice> {
        let target = self.fusion.target();
        let mut choices = vec![Choice { saved_bytes: 0.0, last_start: 0 }];
        let mut earliest = 0;
        for last in 0..self.kernels.len() {
            earliest = self.earliest_start(earliest, last).max((last + 1).saturating_sub(MAX_STAGES));
            let mut best = Choice { last_start: last, ..choices[last] };
            for (first, before) in choices.iter().enumerate().take(last).skip(earliest) {
                let kernels = first..last + 1;
                let traffic: f64 = self
                    .inner(&kernels)
                    .map(|buffer| cost::traffic(self.fusion[buffer].bytes(), target))
                    .sum();
                let overhead = cost::overhead(
                    kernels.len() as i64,
                    self.inner_bytes(&kernels),
                    self.weight_bytes(&kernels),
                    target,
                );
                let saved_bytes = before.saved_bytes + traffic - overhead;
                if saved_bytes > best.saved_bytes {
                    best = Choice { saved_bytes, last_start: first };
                }
            }
            choices.push(best);
        }
        choices
    }

    /// The first kernel from `earliest` on that can be in a pipeline with `last`. No round can start before all is there
    /// of a buffer that `last` reads whole. But a copy that packs such a buffer may be a stage, if its own source is whole.
    fn earliest_start(&self, mut earliest: usize, last: usize) -> usize {
        // A round of a padded program has fewer rows than it has room for, too few to fetch all weights for.
        let has_constant_weights =
            |kernel: &Kernel| kernel.works[0].product().is_some_and(|it| it.tiling.is_padded);
        if self.fusion.options.calling.extents.is_some()
            && self.kernels[last.saturating_sub(1)..=last].iter().any(has_constant_weights)
        {
            return last;
        }
        let writes_any = |kernel: usize, buffers: &[Id]| {
            self.footprints[kernel].writes().any(|write| buffers.contains(&write.buffer))
        };
        for writer in (earliest..last).filter(|&writer| writes_any(writer, &self.read_whole[last])) {
            if !matches!(self.kernels[writer].works[..], [Work::Copy { .. }]) {
                earliest = writer + 1;
                continue;
            }
            let touched = Vec::from_iter(self.footprints[writer].accesses.iter().map(|access| access.buffer));
            if let Some(source) = (earliest..writer).rfind(|&source| writes_any(source, &touched)) {
                earliest = source + 1;
            }
        }
        earliest
    }

    /// Rounds that are as few as the cache allows, if they keep the windows small and the workers busy.
    fn rounds(&self, kernels: &Range<usize>) -> Option<Rounds> {
        let target = self.fusion.target();
        let each_cycles = Vec::from_iter(self.kernels[kernels.clone()].iter().map(|kernel| kernel.cycles));
        let cycles = each_cycles.iter().copied().fold(0, i64::saturating_add);
        let workers = if cycles >= target.sharing_cycles { self.fusion.workers() } else { 1 };
        let most = self.footprints[kernels.end - 1].units().min(MAX_ROUNDS);
        if most < workers {
            return None;
        }
        let stages = Stages::new(
            self.fusion,
            &self.footprints[kernels.clone()],
            each_cycles,
            self.inner(kernels).collect(),
        );
        let in_rounds = |count: i64, segments: i64| {
            // Capacities are powers of two. Windows slide whether or not their rows are needed, and least if the rounds
            // end where a batch's items do.
            let is_padded = self.fusion.options.calling.extents.is_some();
            let count = if is_padded { (count as u64).next_power_of_two() as i64 } else { count };
            stages.in_rounds(ceil_div(count, segments) * segments, segments)
        };

        let tensor_bytes = self.inner_bytes(kernels);
        let room = cost::window_room(self.weight_bytes(kernels), target);
        let mut best = in_rounds(ceil_div(tensor_bytes, room).clamp(2, most.max(2)), workers);
        while !cost::windows_fit(best.burden.window_bytes, room) && best.count < most {
            let finer = in_rounds((best.count * 3 / 2 + 1).min(most), workers);
            if !cost::finer_rounds_pay(finer.burden.window_bytes, best.burden.window_bytes) {
                break;
            }
            best = finer;
        }
        // More segments even out the workers' loads, and are free if they share no rows.
        if workers > 1 && best.burden.repeated_cycles == 0.0 {
            let finer = in_rounds(best.count, best.count.min(SEGMENTS_PER_WORKER * workers));
            if finer.burden.repeated_cycles == 0.0 {
                best = finer;
            }
        }
        best.burden.is_worth_it(tensor_bytes, cycles).then_some(best)
    }
}

/// The buffers of which the first unit alone reads more than half.
fn read_whole(fusion: &Fusion, footprint: &Footprint) -> Vec<Id> {
    let mut buffers = vec![];
    for read in footprint.reads() {
        if footprint
            .span(read, 0..1)
            .is_some_and(|span| 2 * (span.end - span.start) > fusion[read.buffer].count)
        {
            buffers.push(read.buffer);
        }
    }
    buffers
}
