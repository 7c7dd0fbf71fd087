//! The function that runs a pipeline: it goes down the table of rounds, slides the windows and calls the stages.

use super::kernel::Frame;
use super::nest::each_between;
use crate::plan::{Pipeline, Plan, STAGE_ENTRIES, WINDOW_ENTRIES};
use cwise_kernel::{Builder, Callee, Function, FunctionId, Op, Scalar, Ty, V};

/// Adds the ticks since the last call to counter number `kernel` of the profile.
pub fn charge(profile: V, kernel: usize) {
    let (now, total) = (profile.builder.op(Op::Ticks, Ty::I64, &[], 0), 8 * (kernel as i64 + 1));
    profile.store(total, profile.load(total, Ty::I64) + (now - profile.load(0, Ty::I64)));
    profile.store(0, now);
}

/// When profiling, the argument after the operands is the profile, whose counters for the stages start at `first_report`.
pub fn function(plan: &Plan, pipeline: &Pipeline, stages: &[FunctionId], first_report: usize) -> Function {
    let builder = &Builder::default();
    let frame = Frame::new(builder, Some(pipeline.workers).filter(|&workers| workers > 1));
    let (arguments, worker) = (frame.arguments, frame.worker);
    // Loaded where they are used, since each call would have to save them.
    let pointer = |id| {
        arguments.load(
            8 * pipeline.operands.iter().position(|&known| known == id).expect("an operand") as i64,
            Ty::PTR,
        )
    };
    let first_stage = WINDOW_ENTRIES * pipeline.windows.len() as i64;
    let round_bytes = 8 * (first_stage + STAGE_ENTRIES * stages.len() as i64);
    frame.tasks.each(&[pipeline.segments], &|at| {
        builder.each(pipeline.rounds_per_segment, |round| {
            let row =
                pointer(pipeline.table).offset((at[0] * pipeline.rounds_per_segment + round) * round_bytes);
            let entry = |number: i64| row.load(8 * number, Ty::I64);
            for (at, &(buffer, room)) in (0..).step_by(WINDOW_ENTRIES as usize).zip(&pipeline.windows) {
                let kept = entry(at + 2);
                builder.when(kept.gt(0), || {
                    let (window, ty) =
                        (pointer(buffer).offset(worker * room), Ty::new(Scalar::I32, plan.lanes() as u8));
                    let old = window.offset(entry(at + 1));
                    each_between(builder.index(0), kept >> 6, |line| {
                        let [from, to] = [old, window].map(|start| start.offset(line * 64));
                        (0..64)
                            .step_by(4 * ty.lanes as usize)
                            .for_each(|byte| to.store(byte, from.load(byte, ty)));
                    });
                });
            }
            for (number, (&stage, &function)) in pipeline.stages.iter().zip(stages).enumerate() {
                let [first, end] = [0, 1].map(|i| entry(first_stage + STAGE_ENTRIES * number as i64 + i));
                builder.when(first.lt(end), || {
                    let own = pointer(pipeline.frames)
                        .offset(worker * (plan.flow[pipeline.frames].bytes() / pipeline.workers));
                    let argument = |&id| {
                        let window =
                            pipeline.windows.iter().position(|window| window.0 == plan.place(id).buffer);
                        window.map_or(builder.index(0), |at| {
                            worker * pipeline.windows[at].1 - entry(WINDOW_ENTRIES * at as i64)
                        })
                    };
                    let operands = &plan.kernels[stage].operands;
                    (0..)
                        .zip(operands)
                        .for_each(|(i, id)| own.store(8 * i, pointer(*id).offset(argument(id))));
                    (operands.len() as i64..).zip([first, end]).for_each(|(i, unit)| own.store(8 * i, unit));
                    builder.call(Callee::Function(function), &[own, worker.convert(Scalar::I32)]);
                    if plan.options.profile {
                        let profile = arguments.load(8 * pipeline.operands.len() as i64, Ty::PTR);
                        builder.when(worker.eq(0), || charge(profile, first_report + number));
                    }
                });
            }
        });
    });
    builder.finish(None)
}
