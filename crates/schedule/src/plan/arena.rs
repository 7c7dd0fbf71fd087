//! Gives each buffer its bytes of the arena, from the first step that touches it to the last.

use super::{Plan, Role, Step};
use crate::flow::{Id, Kind};
use cwise_ir::{Result, ensure};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// No machine has this much memory, and sums of such sizes do not overflow.
const MAX_BYTES: i64 = 1 << 48;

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

impl Plan {
    pub(super) fn assign_arena(&mut self) -> Result<()> {
        let mut lives = Lives::default();
        lives.walk(self, &self.steps);
        let mut events = vec![];
        for (&buffer, life) in &lives.lives {
            let bytes = (life.bytes.clamp(1, MAX_BYTES) + 63) & !63;
            events.extend([(life.first, false, buffer, bytes), (life.last, true, buffer, bytes)]);
        }
        events.sort_unstable();
        let mut heap = Heap::default();
        for (_, has_died, buffer, bytes) in events {
            if has_died {
                heap.give_back(self.arena_offsets[&buffer], bytes);
            } else {
                let (offset, life) = (heap.take(bytes), &lives.lives[&buffer]);
                self.arena_offsets.insert(buffer, offset);
                if self.options.profile {
                    let (op, steps) = (self.flow[buffer].origin, life.first..life.last + 1);
                    self.buffers.push(crate::BufferInfo {
                        op,
                        offset: offset as usize,
                        bytes: bytes as usize,
                        steps,
                    });
                }
                ensure!(
                    heap.end < MAX_BYTES,
                    "the model's tensors need more than {} TiB of memory",
                    MAX_BYTES >> 40
                );
            }
        }
        self.arena_bytes = heap.end;
        Ok(())
    }
}
