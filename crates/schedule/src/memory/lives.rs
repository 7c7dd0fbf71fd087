//! The live range of each buffer of the arena, from the first step that touches it to the last.

use super::alias::Aliases;
use crate::flow::Id;
use crate::fuse::{Fusion, Role};
use crate::order::{Kernel, Moves, Pipeline, Step};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

pub struct Life {
    pub buffer: Id,
    pub bytes: i64,
    /// Whether each worker of a team has such a buffer.
    pub is_per_worker: bool,
    /// Time passes with each step, and each time that a loop or a branch reads its own operands.
    pub times: RangeInclusive<usize>,
    pub steps: RangeInclusive<usize>,
}

struct Walk<'a> {
    fusion: &'a Fusion,
    aliases: &'a Aliases,
    time: usize,
    step: usize,
    lives: FxHashMap<Id, Life>,
    /// The buffers touched so far, with repeats.
    touched: Vec<Id>,
}

/// In the order in which they start.
pub fn of(fusion: &Fusion, aliases: &Aliases, steps: &[Step]) -> Vec<Life> {
    let mut walk = Walk { fusion, aliases, time: 0, step: 0, lives: FxHashMap::default(), touched: vec![] };
    walk.steps(steps);
    let mut lives = Vec::from_iter(walk.lives.into_values());
    lives.sort_unstable_by_key(|life| (*life.times.start(), life.buffer));
    lives
}

impl Life {
    fn extend(&mut self, time: usize, step: usize) {
        self.times = *self.times.start()..=time;
        self.steps = *self.steps.start()..=step;
    }
}

impl Walk<'_> {
    fn next_step(&mut self) {
        self.time += 1;
        self.step += 1;
    }

    fn touch(&mut self, id: Id) {
        self.touch_part(id, self.fusion[self.aliases.buffer(self.fusion, id)].bytes(), false);
    }

    /// The first touch of a buffer says how many bytes it needs.
    fn touch_part(&mut self, id: Id, bytes: i64, is_per_worker: bool) {
        let Walk { fusion, time, step, .. } = *self;
        let buffer = self.aliases.buffer(fusion, id);
        if fusion.role(id) == Role::Stored
            && !fusion[buffer].is_given()
            && fusion.output_number(buffer).is_none()
        {
            let life = Life { buffer, bytes, is_per_worker, times: time..=time, steps: step..=step };
            self.lives.entry(buffer).or_insert(life).extend(time, step);
            self.touched.push(buffer);
        }
    }

    fn read(&mut self, ids: &[Id]) {
        self.time += 1;
        for leaf in self.fusion.reads(ids).leaves() {
            self.touch(leaf);
        }
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            if !matches!(step, Step::Moves(_)) {
                self.next_step();
            }
            match step {
                Step::Register(id) => {
                    for leaf in self.fusion.reads_to_compute(*id).leaves() {
                        self.touch(leaf);
                    }
                }
                Step::Kernel(kernel) => self.kernel(kernel, kernel.workers()),
                Step::Pipeline(pipeline) => self.pipeline(pipeline),
                Step::Moves(moves) => self.moves(moves),
                Step::While { node, condition, body, carry } => {
                    self.while_loop(*node, condition, body, carry)
                }
                Step::Case { node, arms } => {
                    let case = self.fusion.flow.case(*node);
                    self.read(&[case.index]);
                    for (steps, arm) in arms.iter().zip(&case.arms) {
                        self.steps(steps);
                        self.read(&arm.yields);
                    }
                }
            }
        }
    }

    fn kernel(&mut self, kernel: &Kernel, workers: i64) {
        for &id in &kernel.operands {
            if kernel.local.contains(&id) {
                self.touch_part(id, kernel.scratch_bytes(self.fusion, id), workers > 1);
            } else if kernel.scratch() == Some(id) {
                self.touch_part(id, self.fusion[id].bytes(), workers > 1);
            } else {
                self.touch(id);
            }
        }
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        let is_shared = pipeline.workers > 1;
        for window in &pipeline.windows {
            self.touch_part(window.buffer, window.bytes, is_shared);
        }
        for stage in &pipeline.stages {
            self.kernel(stage, pipeline.workers);
        }
        self.touch_part(pipeline.frames, self.fusion[pipeline.frames].bytes(), is_shared);
    }

    fn moves(&mut self, moves: &Moves) {
        for copy in self.aliases.copies(moves) {
            self.next_step();
            self.kernel(copy, copy.workers());
        }
    }

    fn while_loop(&mut self, node: Id, condition: &[Step], body: &[Step], carry: &Moves) {
        let looped = self.fusion.flow.while_loop(node);
        self.read(&looped.inits);
        let start = self.time;
        let touched_before = self.touched.len();
        self.read(&looped.carried);
        self.steps(condition);
        self.read(&looped.condition.yields);
        self.steps(body);
        self.read(&looped.body.yields);
        self.moves(carry);
        // What was made before the loop is needed again in its next round.
        for buffer in &self.touched[touched_before..] {
            let life = self.lives.get_mut(buffer).expect("it was touched");
            if *life.times.start() <= start {
                life.extend(self.time, self.step);
            }
        }
    }
}
