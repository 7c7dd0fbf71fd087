//! A kernel as a function, `void kernel(void **arguments, int worker)`, and the function that shares one out.

use super::nest::{COUNTER_BYTES, Tasks, Team};
use super::passes::Slice;
use super::reader::Reader;
use crate::KernelInfo;
use crate::flow::{Id, Kind};
use crate::plan::{Kernel, Plan, Role, Work};
use cwise_kernel::{Builder, Callee, Function, Scalar, Ty, V};
use std::cell::Cell;

/// The kernel's operands come as arguments, so kernels that differ only in their tensors are equal.
pub fn function(plan: &Plan, kernel: &Kernel) -> Function {
    let builder = &Builder::default();
    let (arguments, worker) = (builder.param(Ty::PTR), builder.param(Ty::I32).convert(Scalar::I64));
    let pointers = (0..).zip(&kernel.operands).map(|(i, &id)| (id, arguments.load(8 * i, Ty::PTR))).collect();
    let workers = plan.options.threads as i64;
    let team = kernel.is_parallel.then(|| Team { arguments, worker, workers, shared_loops: Cell::new(0) });
    body(Reader { plan, builder, pointers, registers: None }, kernel, &Tasks { builder, team }, worker);
    builder.finish(None)
}

pub fn body<'b>(reader: Reader<'_, 'b>, kernel: &Kernel, tasks: &Tasks<'b>, worker: V<'b>) {
    let (plan, blocks) = (reader.plan, kernel.blocks);
    if blocks == 1 {
        return kernel
            .works
            .iter()
            .for_each(|work| reader.work(work, tasks, Slice { block: reader.builder.index(0), blocks }));
    }
    tasks.each(&[blocks], &|at| {
        let mut reader = reader.clone();
        for &id in &kernel.local {
            // The tensor is imagined to start where that puts this slice of it in the worker's scratch.
            let scratch = reader.pointers[&id].offset(worker * plan.scratch_bytes(id, blocks));
            reader.pointers.insert(id, scratch.offset(at[0] * -(plan.flow[id].bytes() / blocks)));
        }
        kernel.works.iter().for_each(|work| {
            reader.work(work, &Tasks::alone(reader.builder), Slice { block: at[0], blocks })
        });
    });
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

/// What a report says of a kernel.
pub fn describe(plan: &Plan, kernel: &Kernel) -> KernelInfo {
    let (mut kinds, mut nodes, mut multiply_adds) = (Vec::<String>::new(), vec![], 0);
    for work in &kernel.works {
        let (kind, main) = match work {
            Work::Compute(id) => ("elementwise".into(), *id),
            Work::Copy { into, .. } => {
                (if matches!(plan.flow[*into].kind, Kind::Pad(_)) { "pad" } else { "copy" }.into(), *into)
            }
            Work::Reduce(id) => ("reduce".into(), *id),
            Work::Scatter(id) => ("scatter".into(), *id),
            Work::Contract { root, contract, tiling } => {
                multiply_adds += plan.flow[*root].count * tiling.terms();
                nodes.push(*contract);
                let generator = if tiling.is_lanewise() {
                    "depthwise"
                } else if tiling.sum.len() > 1 {
                    "convolution"
                } else {
                    "matmul"
                };
                (
                    format!(
                        "{generator} {}x{}",
                        tiling.band.part() * tiling.row.part(),
                        tiling.columns.part()
                    ),
                    *root,
                )
            }
        };
        kinds.extend((!kinds.contains(&kind)).then_some(kind));
        nodes.push(main);
    }
    let is_shared = |&&id: &&Id| !kernel.local.contains(&id) && plan.role(id) == Role::Stored;
    let mut ops: Vec<_> = nodes.iter().filter_map(|&id| plan.flow[id].origin).collect();
    ops.dedup();
    KernelInfo {
        kind: kinds.join("+"),
        function: None,
        ops,
        multiply_adds,
        bytes: kernel
            .operands
            .iter()
            .filter(is_shared)
            .fold(0, |sum, &id| plan.flow[id].bytes().saturating_add(sum)),
        is_parallel: kernel.is_parallel,
    }
}
