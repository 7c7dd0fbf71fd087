//! Consecutive kernels: what they hand each other, and the rounds in which some of them run as a pipeline.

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

/// A bound on the table, and on the time to make it.
const MAX_ROUNDS: i64 = 1024;

/// A buffer that a chain writes.
pub struct Link {
    /// The first and the last kernel that touch it.
    pub first: usize,
    pub last: usize,
    pub buffer: Id,
    pub bytes: i64,
    /// Whether nothing else uses it.
    pub is_private: bool,
}

impl Link {
    /// Whether only these kernels use it, so that a pipeline of them would slide it.
    pub fn is_within(&self, kernels: &Range<usize>) -> bool {
        self.is_private && kernels.contains(&self.first) && kernels.contains(&self.last)
    }
}

pub struct Chain<'a> {
    pub fusion: &'a Fusion,
    pub kernels: &'a [Kernel],
    pub slices: Vec<i64>,
    pub footprints: Vec<Footprint>,
    /// In order.
    pub links: Vec<Link>,
    /// For each kernel, the numbers of those that it touches.
    pub links_of: Vec<Vec<usize>>,
    /// For each kernel, the largest share of a link that its units on both sides of a cut read.
    pub halos: Vec<f64>,
    /// For each kernel, the buffers that it reads most of however little it does, such as its weights.
    read_whole: Vec<Vec<Id>>,
}

impl<'a> Chain<'a> {
    pub fn new(fusion: &'a Fusion, kernels: &'a [Kernel], is_private: impl Fn(Id) -> bool) -> Chain<'a> {
        let slices = Vec::from_iter(kernels.iter().map(|kernel| slices::of(fusion, kernel)));
        let footprints = Vec::from_iter(
            kernels.iter().zip(&slices).map(|(kernel, &slices)| Footprint::of(fusion, kernel, slices)),
        );

        let mut links = Vec::<Link>::new();
        let mut link_numbers = FxHashMap::<Id, usize>::default();
        let mut links_of = vec![vec![]; kernels.len()];
        let mut halos = vec![0f64; kernels.len()];
        for (kernel, footprint) in footprints.iter().enumerate() {
            for access in &footprint.accesses {
                let buffer = access.buffer;
                if access.is_write && !link_numbers.contains_key(&buffer) {
                    link_numbers.insert(buffer, links.len());
                    let (bytes, is_private) = (fusion[buffer].bytes(), is_private(buffer));
                    links.push(Link { first: kernel, last: kernel, buffer, bytes, is_private });
                }
                let Some(&number) = link_numbers.get(&buffer) else { continue };
                links[number].last = kernel;
                if !links_of[kernel].contains(&number) {
                    links_of[kernel].push(number);
                }
                if !access.is_write && fusion.workers() > 1 {
                    halos[kernel] =
                        halos[kernel].max(footprint.halo(access) as f64 / fusion[buffer].count as f64);
                }
            }
        }

        let read_whole = footprints.iter().map(|footprint| read_whole(fusion, footprint)).collect();
        Chain { fusion, kernels, slices, footprints, links, links_of, halos, read_whole }
    }

    /// The numbers of the links that these kernels are the first to write.
    pub fn links_from(&self, kernels: &Range<usize>) -> Range<usize> {
        let [start, end] =
            [kernels.start, kernels.end].map(|end| self.links.partition_point(|link| link.first < end));
        start..end
    }

    /// Those of them that are within these kernels.
    pub fn inner_links(&self, kernels: &Range<usize>) -> impl Iterator<Item = usize> {
        self.links_from(kernels).filter(|&number| self.links[number].is_within(kernels))
    }

    pub fn inner_bytes(&self, kernels: &Range<usize>) -> i64 {
        self.inner_links(kernels).map(|number| self.links[number].bytes).sum()
    }

    /// These kernels as a pipeline, with a window for each inner link.
    pub fn stages(&self, kernels: &Range<usize>) -> Stages<'_> {
        let cycles = self.kernels[kernels.clone()].iter().map(|kernel| kernel.cycles).collect();
        let sliding = self.inner_links(kernels).map(|number| self.links[number].buffer).collect();
        Stages::new(self.fusion, &self.footprints[kernels.clone()], cycles, sliding)
    }

    /// What these kernels read again in every round.
    pub fn weight_bytes(&self, kernels: &Range<usize>) -> i64 {
        self.read_whole[kernels.clone()].iter().flatten().map(|&buffer| self.fusion[buffer].bytes()).sum()
    }

    /// The first kernel from `earliest` on that can be in a pipeline with `last`. No round can start before all is there
    /// of a buffer that `last` reads whole. But a copy that packs such a buffer may be a stage, if its own source is whole.
    pub fn earliest_start(&self, mut earliest: usize, last: usize) -> usize {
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
    pub fn rounds(&self, kernels: &Range<usize>, workers: i64) -> Option<Rounds> {
        let target = self.fusion.target();
        let cycles =
            self.kernels[kernels.clone()].iter().map(|kernel| kernel.cycles).fold(0, i64::saturating_add);
        let most = self.footprints[kernels.end - 1].units().min(MAX_ROUNDS);
        if most < workers {
            return None;
        }
        let stages = self.stages(kernels);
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
        best.burden.is_worth_it(tensor_bytes, cycles, workers).then(|| stages.with_table_for_one(best))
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
