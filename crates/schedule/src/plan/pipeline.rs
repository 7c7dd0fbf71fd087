//! Depth-first execution: consecutive kernels take turns, a few units each, so that what they hand each other
//! never leaves the cache.
//!
//! Such a tensor exists only as a window that slides down it. Before each round, what is still needed of the
//! window moves to its start, so nothing is computed twice and the kernels address it as they would the whole.
//! The rounds are worked out here and become a table. Each worker runs its own segment of them, and a segment
//! starts by computing again the rows that it shares with the one before.

use super::reach::{Path, Reach};
use super::{Kernel, Plan, Role, Work, parts};
use crate::flow::{Id, Kind};
use cwise_ir::{Dense, Elem};
use std::ops::Range;

const MAX_STAGES: usize = 24;
/// A bound on the table, and on the time to make it.
const MAX_ROUNDS: i64 = 1024;
/// The table's entries in each round: a window's first byte, how far that is from where it was and the bytes
/// that it keeps; then a stage's first unit and its end.
pub const WINDOW_ENTRIES: i64 = 3;
pub const STAGE_ENTRIES: i64 = 2;

pub struct Pipeline {
    pub stages: Vec<usize>,
    /// Each buffer that slides, and the bytes that a worker has for it.
    pub windows: Vec<(Id, i64)>,
    pub table: Id,
    /// Where each worker writes a stage's arguments.
    pub frames: Id,
    pub segments: i64,
    pub rounds_per_segment: i64,
    pub workers: i64,
    pub operands: Vec<Id>,
}

/// A buffer that a chain of kernels writes.
struct Link {
    buffer: Id,
    bytes: i64,
    /// The first and last kernel that touch it, unless others do too.
    users: Option<(usize, usize)>,
}

/// Kernels in order, from which pipelines can be cut.
pub struct Chain<'p> {
    plan: &'p Plan,
    kernels: &'p [Kernel],
    reaches: Vec<Reach>,
    links: Vec<Link>,
}

/// The rounds of some kernels.
pub struct Rounds {
    windows: Vec<(Id, i64)>,
    table: Vec<i64>,
    segments: i64,
    count: i64,
    /// The most units that each stage runs at once.
    longest: Vec<i64>,
    repeated_cycles: f64,
    /// What the windows copy as they slide.
    moved_bytes: i64,
}

impl Plan {
    /// The share of a tensor of this size that is out of the cache by the time it is read.
    pub(super) fn miss_rate(&self, bytes: i64) -> f64 {
        (2.0 * bytes as f64 / self.options.target.l2_bytes as f64 - 0.5).clamp(0.0, 1.0)
    }

    pub(super) fn pipeline(&mut self, mut kernels: Vec<Kernel>, rounds: Rounds) -> Pipeline {
        let Rounds { windows, table, segments, count, longest, .. } = rounds;
        let workers = if segments > 1 { self.options.threads as i64 } else { 1 };
        let entries =
            Dense::from_bits(Elem::I64, &[table.len() as i64], table.iter().map(|&entry| entry as u64));
        let table = self.flow.add(Kind::Constant(entries), Elem::I64, table.len() as i64);
        let frame = kernels.iter().map(|kernel| parts(kernel.operands.len() as i64 + STAGE_ENTRIES, 8)).max();
        let frames = self.flow.add(Kind::Held, Elem::I64, 8 * workers * frame.unwrap_or(0));
        self.added(frames, Role::Stored);
        let mut operands: Vec<Id> =
            windows.iter().map(|&(buffer, _)| buffer).chain([table, frames]).collect();
        for (kernel, longest) in kernels.iter_mut().zip(longest) {
            (kernel.is_stage, kernel.is_parallel, kernel.is_inline) = (true, false, false);
            kernel.windows = windows.iter().map(|&(buffer, _)| buffer).collect();
            if let Work::Contract { tiling, .. } = &mut kernel.works[0] {
                tiling.run_in_stages(longest, &self.options.target);
            }
            for id in &kernel.operands {
                operands.extend((!operands.contains(id)).then_some(id));
            }
        }
        let stages = (self.kernels.len()..).take(kernels.len()).collect();
        self.kernels.append(&mut kernels);
        self.most_operands = self.most_operands.max(operands.len());
        Pipeline {
            stages,
            windows,
            table,
            frames,
            segments,
            rounds_per_segment: count / segments,
            workers,
            operands,
        }
    }
}

/// The first number of a range for which `holds`, which then holds for the rest; or else the range's end.
fn first_where(mut range: Range<i64>, holds: impl Fn(i64) -> bool) -> i64 {
    while range.start < range.end {
        let middle = range.start.midpoint(range.end - 1);
        if holds(middle) { range.end = middle } else { range.start = middle + 1 }
    }
    range.start
}

impl<'p> Chain<'p> {
    /// `is_private` says that only these kernels use a buffer.
    pub fn new(plan: &'p Plan, kernels: &'p [Kernel], is_private: impl Fn(Id) -> bool) -> Chain<'p> {
        let reaches: Vec<Reach> = kernels.iter().map(|kernel| plan.reach(kernel)).collect();
        let mut links = rustc_hash::FxHashMap::<Id, Link>::default();
        for (number, reach) in reaches.iter().enumerate() {
            for &Path { buffer, is_write, .. } in &reach.paths {
                if let Some(link) = links.get_mut(&buffer) {
                    link.users = link.users.map(|(first, _)| (first, number));
                } else if is_write {
                    let users = is_private(buffer).then_some((number, number));
                    links.insert(buffer, Link { buffer, bytes: plan.flow[buffer].bytes(), users });
                }
            }
        }
        let mut links: Vec<Link> = links.into_values().collect();
        links.sort_unstable_by_key(|link| (link.users, link.buffer));
        Chain { plan, kernels, reaches, links }
    }

    /// The buffers that only these stages use.
    fn inner(&self, stages: &Range<usize>) -> impl Iterator<Item = &Link> {
        let from = |stage: usize| self.links.partition_point(|link| link.users < Some((stage, 0)));
        let end = stages.end;
        self.links[from(stages.start)..from(end)]
            .iter()
            .filter(move |link| link.users.is_some_and(|users| users.1 < end))
    }

    /// The bytes of each buffer that a stage reads most of, however little it does.
    fn read_whole(&self, stage: usize) -> Vec<(Id, i64)> {
        let reach = &self.reaches[stage];
        let whole = |path: &Path| {
            let (node, span) = (&self.plan.flow[path.buffer], reach.span(path, 0..1)?);
            (!path.is_write && 2 * (span.end - span.start) > node.count)
                .then_some((path.buffer, node.bytes()))
        };
        reach.paths.iter().filter_map(whole).collect()
    }

    /// The bytes that the windows may take beside what is read again in each round.
    fn room(&self, weights: i64) -> i64 {
        let cache = self.plan.options.target.l2_bytes;
        if weights > cache * 5 / 8 { cache * 5 / 8 } else { (cache * 3 / 4 - weights).min(cache / 2) }
    }

    /// The stretches that save the most memory traffic as pipelines, in order, with their rounds.
    pub fn cut(&self) -> Vec<(Range<usize>, Rounds)> {
        let (cache, count) = (self.plan.options.target.l2_bytes, self.kernels.len());
        let wholes: Vec<Vec<(Id, i64)>> = (0..count).map(|stage| self.read_whole(stage)).collect();
        let weights =
            |stages: &Range<usize>| wholes[stages.clone()].iter().flatten().map(|whole| whole.1).sum::<i64>();
        // The best saving among the kernels before each, and where its last stretch starts.
        let (mut best, mut earliest) = (vec![(0.0, 0)], 0);
        for last in 0..count {
            // No round can start before all of such a buffer is there. A copy that packs it may be the first stage.
            let is_awaited =
                |path: &Path| path.is_write && wholes[last].iter().any(|whole| whole.0 == path.buffer);
            for writer in (earliest..last).filter(|&writer| self.reaches[writer].paths.iter().any(is_awaited))
            {
                let feeds = |path: &Path| {
                    path.is_write && self.reaches[writer].paths.iter().any(|own| own.buffer == path.buffer)
                };
                let source = (earliest..writer).rfind(|&source| self.reaches[source].paths.iter().any(feeds));
                let packs = matches!(self.kernels[writer].works[..], [Work::Copy { .. }]);
                earliest = if packs { source.map_or(earliest, |source| source + 1) } else { writer + 1 };
            }
            earliest = earliest.max((last + 1).saturating_sub(MAX_STAGES));
            let saving = |first: usize| {
                let (stages, weights) = (first..last + 1, weights(&(first..last + 1)));
                let bytes: i64 = self.inner(&stages).map(|link| link.bytes).sum();
                let kept: f64 = self
                    .inner(&stages)
                    .map(|link| 2.0 * link.bytes as f64 * self.plan.miss_rate(link.bytes))
                    .sum();
                // Weights that are fetched again come ahead of their use, and so cost less.
                let per_round =
                    if weights > cache * 5 / 8 { weights / 2 } else { 0 } + stages.len() as i64 * cache / 256;
                (
                    best[first].0 + kept
                        - (parts(bytes, self.room(weights)).max(2) * per_round + cache / 16) as f64,
                    first,
                )
            };
            let choice =
                (earliest..last).map(saving).fold((best[last].0, last), |a, b| if b.0 > a.0 { b } else { a });
            best.push(choice);
        }
        let stretches = std::iter::successors(Some(count..count), |after| {
            (after.start > 0).then(|| best[after.start].1..after.start)
        });
        let mut found: Vec<_> = stretches
            .filter(|stages| stages.len() > 1)
            .filter_map(|stages| {
                Some((stages.clone(), self.fitting_rounds(&stages, self.room(weights(&stages)))?))
            })
            .collect();
        found.reverse();
        found
    }

    /// Rounds that are as few as `room` allows, if they keep the windows small and the workers busy.
    fn fitting_rounds(&self, stages: &Range<usize>, room: i64) -> Option<Rounds> {
        let (options, whole) = (&self.plan.options, self.inner(stages).map(|link| link.bytes).sum::<i64>());
        let cycles: i64 =
            self.kernels[stages.clone()].iter().map(|kernel| kernel.cycles).fold(0, i64::saturating_add);
        let workers = if cycles >= options.target.sharing_cycles { options.threads as i64 } else { 1 };
        let most = self.reaches[stages.end - 1].units().min(MAX_ROUNDS);
        if most < workers {
            return None;
        }
        let in_rounds =
            |count: i64, segments: i64| self.rounds(stages, parts(count, segments) * segments, segments);
        let taken = |rounds: &Rounds| rounds.windows.iter().map(|window| window.1).sum::<i64>();
        let mut best = in_rounds(parts(whole, room).clamp(2, most.max(2)), workers);
        while taken(&best) > room + room / 8 && best.count < most {
            let finer = in_rounds((best.count * 3 / 2 + 1).min(most), workers);
            // Most of the windows is then rows that neighbouring rounds share.
            if taken(&finer) * 8 > taken(&best) * 7 {
                break;
            }
            best = finer;
        }
        // More segments even out the workers' loads.
        if workers > 1 && best.repeated_cycles == 0.0 {
            let finer = in_rounds(best.count, best.count.min(8 * workers));
            best = if finer.repeated_cycles == 0.0 { finer } else { best };
        }
        let is_cheap = best.repeated_cycles <= 0.15 * cycles as f64 && best.moved_bytes <= 3 * whole;
        (taken(&best) * 3 <= whole * 2 && is_cheap).then_some(best)
    }

    fn rounds(&self, stages: &Range<usize>, count: i64, segments: i64) -> Rounds {
        let reaches = &self.reaches[stages.clone()];
        let paths = || {
            reaches
                .iter()
                .enumerate()
                .flat_map(|(stage, reach)| reach.paths.iter().map(move |path| (stage, path)))
        };
        // For each stage, the paths by which it writes what a later stage reads.
        let edges: Vec<Vec<(&Path, usize, &Path)>> = (0..reaches.len())
            .map(|stage| {
                let writes = reaches[stage].paths.iter().filter(|path| path.is_write);
                let pairs = writes.flat_map(|write| paths().map(move |(reader, read)| (write, reader, read)));
                pairs
                    .filter(|(write, reader, read)| {
                        *reader > stage && !read.is_write && read.buffer == write.buffer
                    })
                    .collect()
            })
            .collect();

        // How far each stage has come after each round.
        let mut ends = vec![vec![0; reaches.len()]];
        for round in 1..=count {
            let mut now = ends[ends.len() - 1].clone();
            for (stage, reach) in reaches.iter().enumerate().rev() {
                let units = reach.units();
                if edges[stage].is_empty() || round == count {
                    now[stage] = units * round / count;
                }
                for &(write, reader, read) in &edges[stage] {
                    let Some(needed) = reaches[reader].span(read, 0..now[reader]) else { continue };
                    let can_wait = |rest: i64| {
                        reach.span(write, rest..units).is_none_or(|span| span.start >= needed.end)
                    };
                    now[stage] = first_where(now[stage]..units, can_wait);
                }
            }
            ends.push(now);
        }

        let windows = self.inner(stages).map(|link| (link.buffer, 0)).collect();
        let mut rounds = Rounds {
            windows,
            table: vec![],
            segments,
            count,
            longest: vec![1; reaches.len()],
            repeated_cycles: 0.0,
            moved_bytes: 0,
        };
        for segment in ends.windows((count / segments) as usize + 1).step_by((count / segments) as usize) {
            let (mut starts, finals) = (segment[0].clone(), &segment[segment.len() - 1]);
            for (stage, reach) in reaches.iter().enumerate().rev() {
                for &(write, reader, read) in &edges[stage] {
                    let Some(needed) = reaches[reader].span(read, starts[reader]..finals[reader]) else {
                        continue;
                    };
                    let is_needed = |unit: i64| {
                        reach.span(write, 0..unit + 1).is_some_and(|span| span.end > needed.start)
                    };
                    starts[stage] = first_where(0..starts[stage], is_needed);
                }
                let repeated = (segment[0][stage] - starts[stage]) as f64 / reach.units() as f64;
                rounds.repeated_cycles += repeated * self.kernels[stages.start + stage].cycles as f64;
            }
            let (mut firsts, mut held) = (&starts, vec![0..0; rounds.windows.len()]);
            for ends in &segment[1..] {
                for ((buffer, room), held) in rounds.windows.iter_mut().zip(&mut held) {
                    let spans = |firsts: &[i64], ends: &[i64]| -> Vec<Range<i64>> {
                        let own = paths().filter(|(_, path)| path.buffer == *buffer);
                        own.filter_map(|(stage, path)| reaches[stage].span(path, firsts[stage]..ends[stage]))
                            .collect()
                    };
                    let bytes = self.plan.flow[*buffer].elem.bytes() as i64;
                    let start = spans(firsts, finals)
                        .iter()
                        .map(|span| (span.start * bytes) & !63)
                        .min()
                        .unwrap_or(held.end);
                    let end = spans(firsts, ends)
                        .iter()
                        .map(|span| (span.end * bytes + 63) & !63)
                        .fold(held.end.max(start), i64::max);
                    let kept = if start == held.start { 0 } else { (held.end - start).max(0) };
                    rounds.table.extend([start, start - held.start, kept]);
                    rounds.moved_bytes += kept;
                    (*room, *held) = ((*room).max(end - start), start..end);
                }
                for (longest, (&first, &end)) in rounds.longest.iter_mut().zip(firsts.iter().zip(ends)) {
                    *longest = (*longest).max(end - first);
                    rounds.table.extend([first, end]);
                }
                firsts = ends;
            }
        }
        rounds
    }
}
