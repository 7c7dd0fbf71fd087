//! Gives each buffer its bytes of the arena, from the first step that touches it to the last.

use super::{Plan, Role, Step};
use crate::flow::{Id, Kind};
use cwise_ir::{Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// No machine has this much memory, and sums of such sizes do not overflow.
const MAX_BYTES: i64 = 1 << 48;
/// The most buffers that are also tried in order of size.
const MAX_SORTED: usize = 1024;

struct Life {
    first: usize,
    last: usize,
    bytes: i64,
}

#[derive(Default)]
struct Lives {
    now: usize,
    lives: FxHashMap<Id, Life>,
    /// The buffers touched so far, with repeats.
    log: Vec<Id>,
}

impl Lives {
    fn touch(&mut self, plan: &Plan, id: Id, bytes: Option<i64>) {
        let buffer = plan.place(id).buffer;
        if plan.role(id) == Role::Stored && !plan.is_given(buffer) && !plan.outputs.contains_key(&buffer) {
            let bytes = bytes.unwrap_or(plan.flow[buffer].bytes());
            self.lives.entry(buffer).or_insert(Life { first: self.now, last: 0, bytes }).last = self.now;
            self.log.push(buffer);
        }
    }

    fn read(&mut self, plan: &Plan, ids: &[Id]) {
        self.now += 1;
        plan.reads(ids).list.iter().for_each(|read| self.touch(plan, read.leaf, None));
    }

    fn kernel(&mut self, plan: &Plan, number: usize) {
        let kernel = &plan.kernels[number];
        for &id in &kernel.operands {
            let scratch =
                || plan.scratch_bytes(id, kernel.blocks).saturating_mul(plan.options.threads as i64);
            self.touch(plan, id, kernel.local.contains(&id).then(scratch));
        }
    }

    fn walk(&mut self, plan: &Plan, steps: &[Step]) {
        for step in steps {
            self.now += 1;
            match step {
                Step::Register(id) => {
                    plan.own_reads(*id).list.iter().for_each(|read| self.touch(plan, read.leaf, None))
                }
                Step::Kernel(number) => self.kernel(plan, *number),
                Step::Pipeline(pipeline) => {
                    pipeline
                        .windows
                        .iter()
                        .for_each(|&(id, room)| self.touch(plan, id, Some(room * pipeline.workers)));
                    pipeline.stages.iter().for_each(|&stage| self.kernel(plan, stage));
                    self.touch(plan, pipeline.frames, None);
                }
                Step::While { node, condition, body, carry } => {
                    let Kind::While(looped) = &plan.flow[*node].kind else { unreachable!("a loop") };
                    self.read(plan, &looped.inits);
                    let (start, logged) = (self.now, self.log.len());
                    self.read(plan, &looped.carried);
                    self.walk(plan, condition);
                    self.read(plan, &looped.condition.yields);
                    self.walk(plan, body);
                    self.read(plan, &looped.body.yields);
                    self.walk(plan, carry);
                    // What was made before the loop is needed again in its next round.
                    for buffer in &self.log[logged..] {
                        self.lives
                            .get_mut(buffer)
                            .filter(|life| life.first <= start)
                            .into_iter()
                            .for_each(|life| life.last = self.now);
                    }
                }
                Step::Case { node, arms } => {
                    let Kind::Case(case) = &plan.flow[*node].kind else { unreachable!("a branch") };
                    self.read(plan, &[case.index]);
                    for (steps, arm) in arms.iter().zip(&case.arms) {
                        self.walk(plan, steps);
                        self.read(plan, &arm.yields);
                    }
                }
            }
        }
    }
}

/// The gaps in an arena that grows as it must.
#[derive(Default)]
struct Heap {
    gaps: BTreeMap<i64, i64>,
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
        let best = self.by_size.range((bytes, 0)..).next().map(|&(size, start)| (start, size));
        let last = self
            .gaps
            .last_key_value()
            .map(|(&start, &size)| (start, size))
            .filter(|(start, size)| start + size == self.end);
        let (start, size) = best.or(last).unwrap_or((self.end, 0));
        self.remove(start, size);
        self.end = self.end.max(start + bytes);
        if size > bytes {
            self.give_back(start + bytes, size - bytes);
        }
        start
    }

    fn give_back(&mut self, mut start: i64, mut bytes: i64) {
        if let Some((&before, &size)) =
            self.gaps.range(..start).next_back().filter(|&(before, size)| before + size == start)
        {
            self.remove(before, size);
            (start, bytes) = (before, size + bytes);
        }
        if let Some(&size) = self.gaps.get(&(start + bytes)) {
            self.remove(start + bytes, size);
            bytes += size;
        }
        self.gaps.insert(start, bytes);
        self.by_size.insert((bytes, start));
    }
}

/// Offsets for buffers that are placed as they come to life.
fn in_order_of_time(lives: &[(Id, Life)]) -> Vec<i64> {
    let events =
        lives.iter().enumerate().flat_map(|(at, (_, life))| [(life.first, false, at), (life.last, true, at)]);
    let (mut events, mut heap, mut offsets) = (Vec::from_iter(events), Heap::default(), vec![0; lives.len()]);
    events.sort_unstable();
    for (_, has_died, at) in events {
        match has_died {
            _ if heap.end >= MAX_BYTES => offsets[at] = MAX_BYTES,
            true => heap.give_back(offsets[at], lives[at].1.bytes),
            false => offsets[at] = heap.take(lives[at].1.bytes),
        }
    }
    offsets
}

/// Offsets for buffers of which the largest are placed first, each as low as it can be. It takes quadratic time.
fn in_order_of_size(lives: &[(Id, Life)]) -> Vec<i64> {
    let (mut order, mut offsets) = (Vec::from_iter(0..lives.len()), vec![0; lives.len()]);
    order.sort_by_key(|&at| -lives[at].1.bytes);
    let mut placed: Vec<(i64, &Life)> = vec![];
    for at in order {
        let (life, offset) = (&lives[at].1, &mut offsets[at]);
        for (start, other) in
            placed.iter().filter(|(_, other)| other.first <= life.last && life.first <= other.last)
        {
            if *start < *offset + life.bytes {
                *offset = (start + other.bytes).max(*offset);
            }
        }
        placed.insert(placed.partition_point(|other| other.0 < *offset), (*offset, life));
    }
    offsets
}

impl Plan {
    pub(super) fn assign_arena(&mut self) -> Result<()> {
        let mut lives = Lives::default();
        lives.walk(self, &self.steps);
        let mut lives = Vec::from_iter(lives.lives);
        lives.sort_unstable_by_key(|(buffer, life)| (life.first, *buffer));
        lives.iter_mut().for_each(|(_, life)| life.bytes = (life.bytes.clamp(1, MAX_BYTES) + 63) & !63);
        let end = |offsets: &Vec<i64>| {
            lives.iter().zip(offsets).map(|((_, life), offset)| offset + life.bytes).max()
        };
        let by_size = (lives.len() <= MAX_SORTED).then(|| in_order_of_size(&lives));
        let offsets =
            [in_order_of_time(&lives)].into_iter().chain(by_size).min_by_key(end).expect("one order");
        self.arena_bytes = end(&offsets).unwrap_or(0);
        ensure!(
            self.arena_bytes < MAX_BYTES,
            "the model's tensors need more than {} TiB of memory",
            MAX_BYTES >> 40
        );
        for ((buffer, life), offset) in lives.into_iter().zip(offsets) {
            self.arena_offsets.insert(buffer, offset);
            self.buffers.extend(self.options.profile.then(|| crate::BufferInfo {
                op: self.flow[buffer].origin,
                offset: offset as usize,
                bytes: life.bytes as usize,
                steps: life.first..life.last + 1,
            }));
        }
        Ok(())
    }
}
