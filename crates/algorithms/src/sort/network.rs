//! A bitonic sorting network on the records in a task's scratch.
//!
//! The scratch is a stack of records, each with a vector for every word. A lane is a sequence from the bottom of that
//! stack to its top. So nearly all steps compare whole vectors, and move nothing between lanes.
//!
//! The height is a *leaf* of a few records times a power of two, which needs little padding. Leaves are sorted in
//! registers. A merge compares each record with its mirror image in the other half, which leaves two bitonic halves.
//! *Cleaning* sorts such a sequence: it compares the halves with each other, and goes on in each, down to the leaves.
//! A *pass* takes as many of those steps as the registers allow. Blocks that fit in L1 are finished one at a time.

use super::WORD_BYTES;
use super::exchange::{self, Record};
use super::lanes;
use crate::Task;
use cwise_kernel::{Builder, Callee, Function, FunctionId, Scalar, Target, Ty, V};
use std::collections::HashMap;

/// Leaves of 5 to 8 records pad a row by at most a quarter. That is worth a few spills.
const LEAST_LEAF_LIMIT: i64 = 8;

/// The records of a pass are often a multiple of 4 KiB apart, and a set of L1 holds only this many.
const MOST_IN_PASS: i64 = 8;

pub struct Network {
    words: usize,
    pub vector: Ty,
    leaf: i64,
    doublings: u32,
    /// The most steps that a pass takes.
    steps: u32,
    /// The most records that are worked on breadth first.
    cached: i64,
}

/// A function `(first, bytes, stride)` that runs a small network on each set of `records` that lie `stride` bytes apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pass {
    kind: Kind,
    records: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Sort,
    Merge,
    Clean,
}

/// Some records of the scratch, which are worked on as blocks of equal size.
#[derive(Clone, Copy)]
struct Span<'b> {
    first: V<'b>,
    records: i64,
}

impl Network {
    /// The least network that is at least so high.
    pub fn new(words: usize, height: i64, target: &Target) -> Network {
        // A quarter of the registers is left for what a step computes.
        let in_registers = (i64::from(target.vector_registers) * 3 / 4 / words as i64).max(2);
        let leaf_limit = (1 << in_registers.ilog2()).clamp(LEAST_LEAF_LIMIT, 2 * LEAST_LEAF_LIMIT);
        let doublings = (((height - 1) / leaf_limit + 1) as u64).next_power_of_two().ilog2();
        Network {
            words,
            vector: Ty::new(Scalar::I32, lanes(target) as u8),
            leaf: ((height - 1) >> doublings) + 1,
            doublings,
            steps: in_registers.min(MOST_IN_PASS).ilog2(),
            cached: target.l1_bytes * 3 / 4 / (words as i64 * lanes(target) * WORD_BYTES),
        }
    }

    pub fn height(&self) -> i64 {
        self.leaf << self.doublings
    }

    pub fn vector_bytes(&self) -> i64 {
        i64::from(self.vector.lanes) * WORD_BYTES
    }

    pub fn record_bytes(&self) -> i64 {
        self.words as i64 * self.vector_bytes()
    }

    fn load<'b>(&self, at: V<'b>, offset: i64) -> Record<'b> {
        (0..self.words as i64).map(|word| at.load(offset + word * self.vector_bytes(), self.vector)).collect()
    }

    fn store<'b>(&self, at: V<'b>, offset: i64, record: &[V<'b>]) {
        for (word, &value) in (0..).zip(record) {
            at.store(offset + word * self.vector_bytes(), value);
        }
    }

    /// Sorts each lane. If it `joins_lanes`, each lane then goes on where the one before it ends.
    pub fn sort(&self, task: &Task, joins_lanes: bool) {
        let mut caller = Caller { network: self, task, functions: HashMap::new() };
        let all = Span { first: task.scratch, records: self.height() };
        caller.sort(all, self.height());
        if joins_lanes {
            for level in 1..=self.vector.lanes.ilog2() {
                self.merge_lanes(task, 1 << level);
                caller.clean(all, self.height());
            }
        }
    }

    fn merge_lanes(&self, task: &Task, group: i32) {
        // The middle record of an odd height meets itself, and both results are the same.
        task.builder.each((self.height() + 1) / 2, |number| {
            let bottom = task.scratch.offset(number * self.record_bytes());
            let top = task
                .scratch
                .offset(number * -self.record_bytes() + (self.height() - 1) * self.record_bytes());
            let [lower, upper] = exchange::merge_lanes(&self.load(bottom, 0), &self.load(top, 0), group);
            self.store(bottom, 0, &lower);
            self.store(top, 0, &upper);
        });
    }

    /// A pass over neighbouring records, which needs no stride.
    fn leaves(&self, pass: Pass) -> Function {
        let builder = &Builder::default();
        let [first, bytes] = [Ty::PTR, Ty::I64].map(|ty| builder.param(ty));
        let offsets = (0..pass.records).map(|number| number * self.record_bytes());
        step_through(bytes, builder.index(pass.records * self.record_bytes()), |offset| {
            let leaf = first.offset(offset);
            let mut records = Vec::from_iter(offsets.clone().map(|offset| self.load(leaf, offset)));
            pass.run(&mut records);
            for (offset, record) in offsets.zip(&records) {
                self.store(leaf, offset, record);
            }
        });
        builder.finish(None)
    }

    fn strided(&self, pass: Pass) -> Function {
        let builder = &Builder::default();
        let [first, bytes, stride] = [Ty::PTR, Ty::I64, Ty::I64].map(|ty| builder.param(ty));
        let half = pass.records / 2;
        step_through(bytes, stride * pass.records, |block| {
            let lower = first.offset(block);
            let upper = lower.offset(stride * half);
            step_through(stride, builder.index(self.record_bytes()), |offset| {
                let mirrored = stride - self.record_bytes() - offset;
                let halves = [
                    lower.offset(offset),
                    upper.offset(if pass.kind == Kind::Merge { mirrored } else { offset }),
                ];
                let places = halves.map(|start| (0..half).map(move |number| start.offset(stride * number)));
                let places = Vec::from_iter(places.into_iter().flatten());
                let mut records = Vec::from_iter(places.iter().map(|&at| self.load(at, 0)));
                pass.run(&mut records);
                for (&at, record) in places.iter().zip(&records) {
                    self.store(at, 0, record);
                }
            });
        });
        builder.finish(None)
    }
}

impl Pass {
    fn run(self, records: &mut [Record]) {
        match self.kind {
            Kind::Sort => exchange::sort(records),
            Kind::Merge => exchange::merge(records),
            Kind::Clean => exchange::clean(records),
        }
    }
}

/// Runs `body` on each multiple of `step` below `end`, which is positive.
fn step_through<'b>(end: V<'b>, step: V<'b>, body: impl FnOnce(V<'b>)) {
    end.builder.repeat(&[end.builder.index(0)], |carried| {
        body(carried[0]);
        let next = carried[0] + step;
        (vec![next], next.lt(end))
    });
}

/// Writes the calls of the passes, in order.
struct Caller<'a, 'b> {
    network: &'a Network,
    task: &'a Task<'a, 'b>,
    /// By the pass, and whether it is one over leaves.
    functions: HashMap<(Pass, bool), FunctionId>,
}

impl<'b> Caller<'_, 'b> {
    /// Runs a pass on each block of `size` records.
    fn pass(&mut self, span: Span<'b>, size: i64, pass: Pass) {
        let network = self.network;
        let builder = self.task.builder;
        let is_leaf = size == network.leaf;
        let function = *self.functions.entry((pass, is_leaf)).or_insert_with(|| {
            (self.task.define)(if is_leaf { network.leaves(pass) } else { network.strided(pass) })
        });
        let mut arguments = vec![span.first, builder.index(span.records * network.record_bytes())];
        if !is_leaf {
            arguments.push(builder.index(size / pass.records * network.record_bytes()));
        }
        builder.call(Callee::Function(function), &arguments);
    }

    /// Cuts a span into pieces that stay in the cache, as far as its blocks allow.
    fn in_pieces(&mut self, span: Span<'b>, size: i64, work: impl FnOnce(&mut Self, Span<'b>)) {
        let records = (size << (self.network.cached / size).max(1).ilog2()).min(span.records);
        let bytes = records * self.network.record_bytes();
        self.task.builder.each(span.records / records, |piece| {
            work(self, Span { first: span.first.offset(piece * bytes), records });
        });
    }

    /// Sorts each block of `size` records.
    fn sort(&mut self, span: Span<'b>, size: i64) {
        self.in_pieces(span, size, |caller, span| {
            if size == caller.network.leaf {
                return caller.pass(span, size, Pass { kind: Kind::Sort, records: size });
            }
            caller.sort(span, size / 2);
            caller.split(span, size, Kind::Merge);
        });
    }

    /// Sorts each block of `size` records, which is bitonic.
    fn clean(&mut self, span: Span<'b>, size: i64) {
        self.in_pieces(span, size, |caller, span| match size == caller.network.leaf {
            true => caller.pass(span, size, Pass { kind: Kind::Clean, records: size }),
            false => caller.split(span, size, Kind::Clean),
        });
    }

    /// One pass, and the cleaning of the parts that it leaves. It takes the odd steps, so that later passes are full.
    fn split(&mut self, span: Span<'b>, size: i64, kind: Kind) {
        let steps = ((size / self.network.leaf).ilog2() - 1) % self.network.steps + 1;
        self.pass(span, size, Pass { kind, records: 1 << steps });
        self.clean(span, size >> steps);
    }
}
