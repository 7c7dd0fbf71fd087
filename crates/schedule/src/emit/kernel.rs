//! A kernel as a function, `void kernel(void **arguments, int worker)`, and the function that shares one out.

use super::nest::{COUNTER_BYTES, Tasks, Team, each_between};
use super::passes::Slice;
use super::reader::Reader;
use crate::plan::{Kernel, Plan, Work};
use cwise_kernel::{Builder, Callee, Function, Scalar, Ty, V};
use std::cell::Cell;

/// The parameters of a function that a pool may run.
pub struct Frame<'b> {
    pub arguments: V<'b>,
    pub worker: V<'b>,
    pub tasks: Tasks<'b>,
}

impl<'b> Frame<'b> {
    pub fn new(builder: &'b Builder, workers: Option<i64>) -> Frame<'b> {
        let (arguments, worker) = (builder.param(Ty::PTR), builder.param(Ty::I32).convert(Scalar::I64));
        let team = workers.map(|workers| Team { arguments, worker, workers, shared_loops: Cell::new(0) });
        Frame { arguments, worker, tasks: Tasks { builder, team, units: None } }
    }
}

/// The kernel's operands come as arguments, so kernels that differ only in their tensors are equal. A stage's units
/// follow them.
pub fn function(plan: &Plan, kernel: &Kernel) -> Function {
    let builder = &Builder::default();
    let Frame { arguments, worker, mut tasks } =
        Frame::new(builder, kernel.is_parallel.then_some(plan.options.threads as i64));
    let pointers = (0..).zip(&kernel.operands).map(|(i, &id)| (id, arguments.load(8 * i, Ty::PTR))).collect();
    tasks.units = kernel
        .is_stage
        .then(|| [0, 1].map(|i| arguments.load(8 * (kernel.operands.len() as i64 + i), Ty::I64)));
    body(Reader { plan, builder, pointers, registers: None }, kernel, &tasks, worker);
    builder.finish(None)
}

pub fn body<'b>(mut reader: Reader<'_, 'b>, kernel: &Kernel, tasks: &Tasks<'b>, worker: V<'b>) {
    let (plan, blocks) = (reader.plan, kernel.blocks);
    let leads = super::prefetch::leads(plan, kernel);
    if let [Work::Contract { tiling, .. }] = &kernel.works[..]
        && let Some(scratch) = tiling.scratch
    {
        reader.pointers.insert(
            scratch,
            reader.pointers[&scratch]
                .offset(worker * (plan.flow[scratch].bytes() / plan.options.threads as i64)),
        );
    }
    if blocks == 1 {
        return kernel.works.iter().zip(&leads).for_each(|(work, leads)| {
            reader.work(work, leads, tasks, Slice { block: reader.builder.index(0), blocks })
        });
    }
    let slice = |at: &[V<'b>]| {
        let mut reader = reader.clone();
        for &id in &kernel.local {
            // The tensor is imagined to start where that puts this slice of it in the worker's scratch.
            let scratch = reader.pointers[&id].offset(worker * plan.scratch_bytes(id, blocks));
            reader.pointers.insert(id, scratch.offset(at[0] * -(plan.flow[id].bytes() / blocks)));
        }
        kernel.works.iter().zip(&leads).for_each(|(work, leads)| {
            reader.work(work, leads, &Tasks::alone(reader.builder), Slice { block: at[0], blocks })
        });
    };
    match tasks.units {
        Some([first, end]) => each_between(first, end, |block| slice(&[block])),
        None => tasks.each(&[blocks], &slice),
    }
}

/// `void launch(cwise_pool *pool, kernel, void **arguments)`
pub fn launcher(workers: i64) -> Function {
    let builder = &Builder::default();
    let [pool, kernel, arguments] = [(); 3].map(|_| builder.param(Ty::PTR));
    builder.each(workers * COUNTER_BYTES / 8, |i| arguments.offset(i * -8).store(-8, builder.index(0)));
    let alone = || {
        builder.call(Callee::Pointer(kernel.id), &[arguments, builder.bits(Ty::I32, 0)]);
        vec![]
    };
    let shared = || {
        let (context, count, run) = (pool.load(0, Ty::PTR), pool.load(8, Ty::I32), pool.load(16, Ty::PTR));
        builder.call(Callee::Pointer(run.id), &[context, kernel, arguments, count.max(1).min(workers)]);
        vec![]
    };
    builder.branch(pool.bitcast(Scalar::I64).eq(0), alone, shared);
    builder.finish(None)
}
