//! The function that runs a pipeline: it goes down the table of rounds, slides the windows and calls the stages.

use super::access;
use super::index::Index;
use super::tasks::{Frame, each_between};
use crate::abi::{self, INDEX_BYTES, LANE_BYTES};
use crate::flow::Id;
use crate::fuse::Fusion;
use crate::order::{Pipeline, STAGE_ENTRIES, WINDOW_ENTRIES};
use crate::plan::Plan;
use cwise_kernel::{Builder, Callee, Function, FunctionId, Op, Scalar, Ty, V};

/// Adds the ticks since the last call to counter number `kernel` of the profile.
pub fn charge(profile: V, kernel: usize) {
    let now = profile.builder.op(Op::Ticks, Ty::I64, &[], 0);
    let total = INDEX_BYTES * (kernel as i64 + 1);
    profile.store(total, profile.load(total, Ty::I64) + (now - profile.load(0, Ty::I64)));
    profile.store(0, now);
}

/// What one worker does in one round.
struct Round<'a, 'b> {
    fusion: &'a Fusion,
    pipeline: &'a Pipeline,
    frame: &'a Frame<'b>,
    /// Its row of the table, whose entries `order::rounds` explains.
    row: V<'b>,
}

/// When profiling, the argument after the operands is the profile, whose counters for the stages start at `first_report`.
pub fn function(plan: &Plan, pipeline: &Pipeline, stages: &[FunctionId], first_report: usize) -> Function {
    let fusion = &plan.fusion;
    let builder = &Builder::with_indices(fusion.target().index_type());
    let frame = &Frame::new(builder, pipeline.workers, plan.memory.stall_bytes);
    let row_entries = WINDOW_ENTRIES * pipeline.windows.len() as i64 + STAGE_ENTRIES * stages.len() as i64;
    frame.tasks.each(&[pipeline.segments], &|segment| {
        builder.each(pipeline.rounds_per_segment, |number| {
            let table = operand(pipeline, frame, pipeline.table);
            let row = table.offset(
                (segment[0] * pipeline.rounds_per_segment + number)
                    * (pipeline.entry_bytes(fusion) * row_entries),
            );
            let round = Round { fusion, pipeline, frame, row };
            for window in 0..pipeline.windows.len() {
                round.slide(window);
            }
            for (stage, &function) in stages.iter().enumerate() {
                round.run_stage(stage, function, first_report + stage);
            }
        });
    });
    builder.finish(None)
}

/// It is loaded where it is used, since each call would have to save it.
fn operand<'b>(pipeline: &Pipeline, frame: &Frame<'b>, id: Id) -> V<'b> {
    let number = pipeline.operands.iter().position(|&known| known == id).expect("an operand");
    frame.arguments.load(abi::argument(number), Ty::PTR)
}

impl<'b> Round<'_, 'b> {
    fn entry(&self, number: i64) -> V<'b> {
        // A fence keeps the load here, since each call would have to save it.
        self.row.builder.fence();
        access::load(self.row, self.fusion[self.pipeline.table].elem, &Index::at(number), 1).to_index()
    }

    fn operand(&self, id: Id) -> V<'b> {
        operand(self.pipeline, self.frame, id)
    }

    /// Moves what a window keeps to its start.
    fn slide(&self, number: usize) {
        let builder = self.row.builder;
        let window = self.pipeline.windows[number];
        let entries = WINDOW_ENTRIES * number as i64;
        let kept_bytes = self.entry(entries + 2);
        builder.when(kept_bytes.gt(0), || {
            let start = self.operand(window.buffer).offset(self.frame.stall);
            let kept = start.offset(self.entry(entries + 1));
            let lanes = self.fusion.target().lanes;
            let line_bytes = self.fusion.target().alignment();
            each_between(builder.index(0), kept_bytes >> i64::from(line_bytes.ilog2()), |line| {
                let from = kept.offset(line * line_bytes);
                let to = start.offset(line * line_bytes);
                for byte in (0..line_bytes).step_by(LANE_BYTES as usize * usize::from(lanes)) {
                    to.store(byte, from.load(byte, Ty::new(Scalar::I32, lanes)));
                }
            });
        });
    }

    /// The address that a stage gets for a tensor. One in a window is imagined to start before that.
    fn argument(&self, id: Id) -> V<'b> {
        let pointer = self.operand(id);
        let buffer = self.fusion.place(id).buffer;
        let mut offset = self.row.builder.index(0);
        if let Some(number) = self.pipeline.windows.iter().position(|window| window.buffer == buffer) {
            offset = self.frame.stall - self.entry(WINDOW_ENTRIES * number as i64);
        }
        pointer.offset(offset)
    }

    fn run_stage(&self, number: usize, function: FunctionId, counter: usize) {
        let Round { fusion, pipeline, frame, .. } = *self;
        let builder = self.row.builder;
        let entries = WINDOW_ENTRIES * pipeline.windows.len() as i64 + STAGE_ENTRIES * number as i64;
        let first = self.entry(entries);
        let end = self.entry(entries + 1);
        builder.when(first.lt(end), || {
            let arguments = self.operand(pipeline.frames).offset(frame.stall);
            let operands = &pipeline.stages[number].operands;
            for (at, &id) in operands.iter().enumerate() {
                arguments.store(abi::argument(at), self.argument(id));
            }
            arguments.store(abi::argument(operands.len()), first);
            arguments.store(abi::argument(operands.len() + 1), end);
            builder.call(Callee::Function(function), &[arguments, frame.worker.convert(Scalar::I32)]);
            if fusion.options.profile {
                let profile = frame.arguments.load(abi::argument(pipeline.operands.len()), Ty::PTR);
                builder.when(frame.worker.eq(0), || charge(profile, counter));
            }
        });
    }
}
