//! How workers share a kernel's loops.
//!
//! Each claims tasks from its own share, which keeps a layer's data in the cache that will read it next, and then from
//! the others' shares. No task waits for another, and the pool's caller runs whatever is unclaimed, so a sleeping or
//! descheduled worker costs little. A sum is never split between tasks.

use crate::abi::{COUNTER_BYTES, INDEX_BYTES, POOL_CONTEXT, POOL_RUN, POOL_WORKERS};
use crate::cost::loops::TASKS_PER_WORKER;
use crate::numbers::ceil_div;
use cwise_kernel::{Builder, Callee, Function, Op, Scalar, Ty, V};
use std::cell::Cell;
use std::ops::Range;

/// Runs loops, alone or as one of a team.
pub struct Tasks<'b> {
    pub builder: &'b Builder,
    team: Option<Team<'b>>,
    /// In a stage, the units to run.
    pub units: Option<Range<V<'b>>>,
}

struct Team<'b> {
    arguments: V<'b>,
    worker: V<'b>,
    workers: i64,
    shared_loops: Cell<i64>,
}

/// The parameters of a function that a pool may run.
pub struct Frame<'b> {
    pub arguments: V<'b>,
    pub worker: V<'b>,
    /// The bytes from the first worker's own buffers to this one's.
    pub stall: V<'b>,
    pub tasks: Tasks<'b>,
}

impl<'b> Frame<'b> {
    pub fn new(builder: &'b Builder, workers: i64, stall_bytes: i64) -> Frame<'b> {
        let arguments = builder.param(Ty::PTR);
        let worker = builder.param(Ty::I32).to_index();
        let team = (workers > 1).then(|| Team { arguments, worker, workers, shared_loops: Cell::new(0) });
        Frame { arguments, worker, stall: worker * stall_bytes, tasks: Tasks { builder, team, units: None } }
    }
}

/// `void launch(cwise_pool *pool, kernel, void **arguments)`, which clears the counters and runs a parallel kernel.
pub fn launcher(workers: i64) -> Function {
    let builder = &Builder::default();
    let pool = builder.param(Ty::PTR);
    let kernel = builder.param(Ty::PTR);
    let arguments = builder.param(Ty::PTR);
    builder.each(workers * COUNTER_BYTES / INDEX_BYTES, |i| {
        arguments.offset(i * -INDEX_BYTES).store(-INDEX_BYTES, builder.index(0))
    });
    let alone = || {
        builder.call(Callee::Pointer(kernel.id), &[arguments, builder.bits(Ty::I32, 0)]);
        vec![]
    };
    let shared = || {
        let context = pool.load(POOL_CONTEXT, Ty::PTR);
        let offered = pool.load(POOL_WORKERS, Ty::I32);
        let run = pool.load(POOL_RUN, Ty::PTR);
        builder.call(Callee::Pointer(run.id), &[context, kernel, arguments, offered.max(1).min(workers)]);
        vec![]
    };
    builder.branch(pool.bitcast(Scalar::I64).eq(0), alone, shared);
    builder.finish(None)
}

/// Whether the caller will be the only worker.
pub fn is_alone(pool: V) -> V {
    let builder = pool.builder;
    let offered = || vec![pool.load(POOL_WORKERS, Ty::I32)];
    builder.branch(pool.bitcast(Scalar::I64).eq(0), || vec![builder.bits(Ty::I32, 1)], offered)[0].le(1)
}

fn nested<'b>(builder: &'b Builder, counts: &[i64], outer: &[V<'b>], body: &dyn Fn(&[V<'b>])) {
    match counts.split_first() {
        Some((&count, inner)) => {
            builder.each(count, |i| nested(builder, inner, &[outer, &[i]].concat(), body))
        }
        None => body(outer),
    }
}

/// The coordinates of an element of a dense tensor.
pub fn coordinates<'b>(mut number: V<'b>, shape: &[i64]) -> Vec<V<'b>> {
    let mut coordinates = vec![];
    for &size in shape.iter().rev() {
        coordinates.insert(0, number.urem(size));
        number = number.udiv(size);
    }
    coordinates
}

/// Runs `body` for each number from `first` to below `end`, of which there is at least one.
pub fn each_between<'b>(first: V<'b>, end: V<'b>, body: impl FnOnce(V<'b>)) {
    first.builder.repeat(&[first], |counter| {
        body(counter[0]);
        (vec![counter[0] + 1], (counter[0] + 1).lt(end))
    });
}

impl<'b> Tasks<'b> {
    pub fn alone(builder: &'b Builder) -> Tasks<'b> {
        Tasks { builder, team: None, units: None }
    }

    /// How many tasks there should be, at least.
    pub fn wanted(&self) -> i64 {
        self.team.as_ref().map_or(1, |team| TASKS_PER_WORKER * team.workers)
    }

    /// Runs `body` for all coordinates below `counts`, in any order.
    pub fn each(&self, counts: &[i64], body: &dyn Fn(&[V<'b>])) {
        let builder = self.builder;
        let Some(team) = &self.team else { return nested(builder, counts, &[], body) };
        // A task is one coordinate of each outer loop, and a piece of the loop number `split`.
        let mut outer_tasks = 1;
        let mut split = 0;
        while split < counts.len() && outer_tasks * counts[split] < self.wanted() {
            outer_tasks *= counts[split];
            split += 1;
        }
        let pieces = counts.get(split).map_or(1, |&count| ceil_div(self.wanted(), outer_tasks).min(count));
        team.claim_each(outer_tasks * pieces, |task| {
            let outer = coordinates(task.udiv(pieces), &counts[..split]);
            let Some(&count) = counts.get(split) else { return body(&outer) };
            let [first, end] = [0, 1].map(|next| ((task.urem(pieces) + next) * count).udiv(pieces));
            each_between(first, end, |i| {
                nested(builder, &counts[split + 1..], &[&outer[..], &[i]].concat(), body)
            });
        });
    }
}

impl<'b> Team<'b> {
    fn claim_each(&self, tasks: i64, body: impl FnOnce(V<'b>)) {
        let builder = self.worker.builder;
        let counter = INDEX_BYTES * self.shared_loops.get();
        self.shared_loops.set(self.shared_loops.get() + 1);
        assert!(counter < COUNTER_BYTES, "a kernel shares out at most two loops");
        builder.each(self.workers, |turn| {
            let owner = self.worker + turn;
            let owner = owner.lt(self.workers).select(owner, owner - self.workers);
            let [first, end] = [0, 1].map(|next| ((owner + next) * tasks).udiv(self.workers));
            let counters = self.arguments.offset((owner + 1) * -COUNTER_BYTES);
            builder.repeat(&[], |_| {
                let task = first + builder.op(Op::Claim, Ty::I64, &[counters], counter);
                builder.when(task.lt(end), || body(task));
                (vec![], task.lt(end))
            });
        });
    }
}
