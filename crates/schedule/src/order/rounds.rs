//! Works out what each stage of a pipeline runs in each round, and where the windows then are.
//!
//! It goes in three steps. The last stages advance evenly, and each earlier one just far enough for its readers
//! ([`Stages::progress`]). The rounds are dealt into *segments*, one for each task, and a segment starts by computing
//! again the rows that it shares with the one before ([`Stages::segment_start`]). Then each round becomes a row of the
//! table that the generated code goes down.
//!
//! Where windows must be least, a stage instead runs only when a later one can go no further without it
//! ([`Stages::on_demand`]).

use super::footprint::{Access, Footprint};
use crate::cost::pipeline::Burden;
use crate::flow::Id;
use crate::fuse::Fusion;
use crate::numbers::ceil_div;
use std::ops::Range;

/// The most steps of a stage that runs on demand. It bounds the table.
const MAX_STEPS: i64 = 64;

/// A row of the table has these entries for each window: the byte of the tensor that it starts at, how far that is from
/// where it was, and the bytes that it keeps.
pub const WINDOW_ENTRIES: i64 = 3;
/// Then it has these for each stage: its first unit and its end.
pub const STAGE_ENTRIES: i64 = 2;

/// The part of a tensor that exists at any time.
#[derive(Clone, Copy)]
pub struct Window {
    pub buffer: Id,
    /// What each worker has for it.
    pub bytes: i64,
}

pub struct Rounds {
    pub count: i64,
    pub segments: i64,
    pub windows: Vec<Window>,
    pub table: Vec<i64>,
    /// The entry at which the rows start for one worker who takes all segments in turn, and so repeats nothing.
    pub alone_from: i64,
    /// The most units that each stage runs at once.
    pub longest: Vec<i64>,
    pub burden: Burden,
}

/// For each stage, the number of a unit.
type Units = Vec<i64>;

/// Some consecutive kernels.
pub struct Stages<'a> {
    fusion: &'a Fusion,
    footprints: &'a [Footprint],
    cycles: Vec<i64>,
    /// The buffers that slide.
    sliding: Vec<Id>,
    /// For each stage, what later ones read of its writes.
    edges: Vec<Vec<Edge<'a>>>,
}

struct Edge<'a> {
    write: &'a Access,
    reader: usize,
    read: &'a Access,
}

impl<'a> Stages<'a> {
    pub fn new(fusion: &'a Fusion, footprints: &'a [Footprint], cycles: Vec<i64>, sliding: Vec<Id>) -> Self {
        let mut edges = vec![];
        for (stage, footprint) in footprints.iter().enumerate() {
            let mut own = vec![];
            for write in footprint.writes() {
                for (reader, later) in footprints.iter().enumerate().skip(stage + 1) {
                    let reads = later.reads().filter(|read| read.buffer == write.buffer);
                    own.extend(reads.map(|read| Edge { write, reader, read }));
                }
            }
            edges.push(own);
        }
        Stages { fusion, footprints, cycles, sliding, edges }
    }

    /// `count` must be a multiple of `segments`.
    pub fn in_rounds(&self, count: i64, segments: i64) -> Rounds {
        self.rounds_of(&self.progress(count), segments)
    }

    /// Rounds for one worker, in which each stage runs as late as it can.
    pub fn on_demand(&self) -> Rounds {
        let stages = 0..self.footprints.len();
        let mut progress = vec![vec![0; stages.len()]; 2];
        // What no later stage needs is left for the end.
        let readers = Vec::from_iter(stages.clone().filter(|&stage| self.edges[stage].is_empty()));
        for stages in [readers, stages.rev().collect()] {
            loop {
                let done = &progress[progress.len() - 1];
                let share = |stage: usize| done[stage] as f64 / self.footprints[stage].units() as f64;
                let behind = stages.iter().copied().filter(|&stage| share(stage) < 1.0);
                let Some(last) = behind.min_by(|&a, &b| share(a).total_cmp(&share(b))) else { break };
                self.advance(last, &mut progress);
            }
        }
        self.rounds_of(&progress, 1)
    }

    /// Takes a stage a step further, after the earlier ones as far as that needs.
    fn advance(&self, stage: usize, progress: &mut Vec<Units>) {
        let done = |progress: &[Units], stage: usize| progress[progress.len() - 1][stage];
        let units = self.footprints[stage].units();
        let end = (done(progress, stage) + ceil_div(units, MAX_STEPS)).min(units);
        for writer in 0..stage {
            for edge in self.edges[writer].iter().filter(|edge| edge.reader == stage) {
                let needed = self.needed(writer, edge, end, done(progress, writer));
                while done(progress, writer) < needed {
                    self.advance(writer, progress);
                }
            }
        }
        // A round goes through the stages in order, so it ends if a later one has run.
        let [.., before, now] = &progress[..] else { unreachable!("the start, and a round") };
        if before[stage + 1..] != now[stage + 1..] {
            progress.push(now.clone());
        }
        progress.last_mut().expect("a round")[stage] = end;
    }

    /// How far a stage must come from `done`, for a reader to come to `end`.
    fn needed(&self, stage: usize, &Edge { write, reader, read }: &Edge, end: i64, done: i64) -> i64 {
        let Some(needed) = self.footprints[reader].span(read, 0..end) else { return done };
        let footprint = &self.footprints[stage];
        let units = footprint.units();
        first_where(done..units, |rest| {
            footprint.span(write, rest..units).is_none_or(|span| span.start >= needed.end)
        })
    }

    /// `progress` is as [`Stages::progress`] gives it.
    fn rounds_of(&self, progress: &[Units], segments: i64) -> Rounds {
        let count = progress.len() as i64 - 1;
        let mut rounds = Rounds {
            count,
            segments,
            windows: self.sliding.iter().map(|&buffer| Window { buffer, bytes: 0 }).collect(),
            table: vec![],
            alone_from: 0,
            longest: vec![1; self.footprints.len()],
            burden: Burden::default(),
        };
        let length = (count / segments) as usize;
        for first in (0..count as usize).step_by(length) {
            self.add_segment(&mut rounds, &progress[first], &progress[first + 1..=first + length]);
        }
        rounds.burden.window_bytes = rounds.windows.iter().map(|window| window.bytes).sum();
        rounds
    }

    pub fn with_table_for_one(&self, mut rounds: Rounds) -> Rounds {
        if rounds.burden.repeated_cycles > 0.0 {
            let alone = self.in_rounds(rounds.count, 1);
            rounds.alone_from = rounds.table.len() as i64;
            rounds.table.extend(alone.table);
            for (window, needed) in rounds.windows.iter_mut().zip(alone.windows) {
                window.bytes = window.bytes.max(needed.bytes);
            }
        }
        rounds
    }

    /// How far each stage has come at the start, and after each of `count` rounds.
    fn progress(&self, count: i64) -> Vec<Units> {
        let mut done = vec![0; self.footprints.len()];
        let mut progress = vec![done.clone()];
        for round in 1..=count {
            for (stage, footprint) in self.footprints.iter().enumerate().rev() {
                let units = footprint.units();
                if self.edges[stage].is_empty() || round == count {
                    done[stage] = units * round / count;
                }
                for edge in &self.edges[stage] {
                    done[stage] = self.needed(stage, edge, done[edge.reader], done[stage]);
                }
            }
            progress.push(done.clone());
        }
        progress
    }

    /// Where each stage must start if nothing is left of what came before `done`, and all go on to `ends`.
    fn segment_start(&self, done: &Units, ends: &Units) -> Units {
        let mut starts = done.clone();
        for (stage, footprint) in self.footprints.iter().enumerate().rev() {
            for &Edge { write, reader, read } in &self.edges[stage] {
                let Some(needed) = self.footprints[reader].span(read, starts[reader]..ends[reader]) else {
                    continue;
                };
                let is_needed = |unit: i64| {
                    footprint.span(write, 0..unit + 1).is_some_and(|span| span.end > needed.start)
                };
                starts[stage] = first_where(0..starts[stage], is_needed);
            }
        }
        starts
    }

    /// Adds the rounds that take the stages from `done` to each of `progress` in turn.
    fn add_segment(&self, rounds: &mut Rounds, done: &Units, progress: &[Units]) {
        let last = &progress[progress.len() - 1];
        let starts = self.segment_start(done, last);
        for (stage, footprint) in self.footprints.iter().enumerate().rev() {
            let repeated_share = (done[stage] - starts[stage]) as f64 / footprint.units() as f64;
            rounds.burden.repeated_cycles += repeated_share * self.cycles[stage] as f64;
        }
        // The bytes of its tensor that each window holds.
        let mut held = vec![0..0; rounds.windows.len()];
        let mut firsts = &starts;
        for ends in progress {
            for (window, held) in rounds.windows.iter_mut().zip(&mut held) {
                // It starts at the first line that the rest of the segment touches, and ends with this round's last.
                let start = self.touched(window.buffer, firsts, last).map_or(held.end, |bytes| bytes.start);
                let reached = self.touched(window.buffer, firsts, ends).map_or(0, |bytes| bytes.end);
                let end = reached.max(held.end).max(start);
                let kept = if start == held.start { 0 } else { (held.end - start).max(0) };
                rounds.table.extend([start, start - held.start, kept]);
                rounds.burden.slid_bytes += kept;
                window.bytes = window.bytes.max(end - start);
                *held = start..end;
            }
            for (stage, longest) in rounds.longest.iter_mut().enumerate() {
                *longest = (*longest).max(ends[stage] - firsts[stage]);
                rounds.table.extend([firsts[stage], ends[stage]]);
            }
            firsts = ends;
        }
    }

    /// The whole lines of a buffer that the stages touch between these units.
    fn touched(&self, buffer: Id, firsts: &Units, ends: &Units) -> Option<Range<i64>> {
        let mut all: Option<Range<i64>> = None;
        for (stage, footprint) in self.footprints.iter().enumerate() {
            for access in footprint.accesses.iter().filter(|access| access.buffer == buffer) {
                let Some(span) = footprint.span(access, firsts[stage]..ends[stage]) else { continue };
                all = Some(all.map_or(span.clone(), |all| all.start.min(span.start)..all.end.max(span.end)));
            }
        }
        let elem_bytes = self.fusion[buffer].elem.bytes() as i64;
        let target = self.fusion.target();
        all.map(|span| target.align_down(span.start * elem_bytes)..target.align_up(span.end * elem_bytes))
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
