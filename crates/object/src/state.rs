//! The functions that keep a model's state and status around the scheduler's entry.
//!
//! The *state* holds two copies of the model's own, and the offset of the one that is current. A run reads one copy,
//! writes the other, and makes that current unless a check has failed. The *scratch* holds the entry's own memory, the
//! status of the model's checks, and the lists of addresses that the entry is given. An arena is the one and then the other.

use cwise_ir::Dense;
use cwise_kernel::{Builder, Callee, Function, FunctionId, Target, Ty, V};

pub struct StateLayout<'a> {
    target: &'a Target,
    /// Each tensor's first value and its offset within a copy.
    tensors: Vec<(&'a Dense, i64)>,
    copy_bytes: i64,
    entry_bytes: i64,
    /// How many inputs and outputs the caller passes.
    counts: [i64; 2],
    /// How many more outputs the entry has for its status, each of up to 8 bytes.
    status_outputs: i64,
}

/// What `NAME_init` and `NAME_run_apart` call. Each takes the address of the weights after their parameters.
#[derive(Clone, Copy)]
pub struct Exports {
    pub init: FunctionId,
    pub run_apart: FunctionId,
}

impl<'a> StateLayout<'a> {
    pub fn new(
        firsts: &'a [Dense],
        entry_bytes: usize,
        counts: [usize; 2],
        has_checks: bool,
        target: &'a Target,
    ) -> StateLayout<'a> {
        let mut copy_bytes = 0;
        let mut tensors = vec![];
        for first in firsts {
            tensors.push((first, copy_bytes));
            copy_bytes += target.align_up(first.count() * first.elem().bytes() as i64);
        }
        StateLayout {
            target,
            tensors,
            copy_bytes,
            entry_bytes: target.align_up(entry_bytes as i64),
            counts: counts.map(|count| count as i64),
            status_outputs: if has_checks { 2 } else { 0 },
        }
    }

    fn current_at(&self) -> i64 {
        2 * self.copy_bytes
    }

    /// Whether the entry takes just the caller's tensors.
    fn is_plain(&self) -> bool {
        self.tensors.is_empty() && self.status_outputs == 0
    }

    /// Where the list of inputs starts, the list of outputs starts, and that ends.
    fn lists(&self) -> [i64; 3] {
        let [inputs, outputs] = self.counts.map(|count| 8 * (count + self.tensors.len() as i64));
        let status = 8 * self.status_outputs;
        [0, inputs, inputs + outputs + status].map(|offset| self.entry_bytes + status + offset)
    }

    pub fn state_bytes(&self) -> usize {
        if self.tensors.is_empty() { 0 } else { (self.current_at() as usize + 8).next_multiple_of(64) }
    }

    /// A multiple of 64 above 0, as `aligned_alloc` and an array's declaration want.
    pub fn scratch_bytes(&self) -> usize {
        (if self.is_plain() { self.entry_bytes.max(1) } else { self.lists()[2] } as usize)
            .next_multiple_of(64)
    }

    /// `void init(state, weights)`. First values other than zeros are added to `data`.
    pub fn init(&self, data: &mut Vec<u8>) -> Function {
        let builder = &Builder::with_indices(self.target.index_type());
        let [state, constants] = [(); 2].map(|_| builder.param(Ty::PTR));
        for &(first, offset) in &self.tensors {
            let bytes = first.bytes();
            let source = data.len().next_multiple_of(8);
            let is_zero = bytes.iter().all(|&byte| byte == 0);
            if !is_zero {
                data.resize(source + bytes.len().next_multiple_of(8), 0);
                data[source..][..bytes.len()].copy_from_slice(&bytes);
            }
            builder.each(bytes.len().div_ceil(8) as i64, |i| {
                let word = if is_zero {
                    builder.bits(Ty::I64, 0)
                } else {
                    constants.offset(i * 8).load(source as i64, Ty::I64)
                };
                state.offset(i * 8).store(offset, word);
            });
        }
        if !self.tensors.is_empty() {
            state.store(self.current_at(), builder.index(0));
        }
        builder.finish(None)
    }

    /// `int run(inputs, outputs, arena, pool, weights)`. It always gives 0 unless there is a status.
    pub fn run(&self, entry: FunctionId) -> Function {
        let builder = &Builder::with_indices(self.target.index_type());
        let [inputs, outputs, arena, pool, constants] = [(); 5].map(|_| builder.param(Ty::PTR));
        let scratch = arena.offset(self.state_bytes() as i64);
        builder.finish(Some(self.call(entry, [inputs, outputs, arena, scratch, pool, constants])))
    }

    /// Likewise, with `state` and `scratch` in place of `arena`.
    pub fn run_apart(&self, entry: FunctionId) -> Function {
        let builder = &Builder::with_indices(self.target.index_type());
        builder.finish(Some(self.call(entry, [(); 6].map(|_| builder.param(Ty::PTR)))))
    }

    /// Calls `entry` with the state and the status after the caller's tensors, and gives that status.
    fn call<'b>(
        &self,
        entry: FunctionId,
        [inputs, outputs, state, scratch, pool, constants]: [V<'b>; 6],
    ) -> V<'b> {
        let builder = inputs.builder;
        let success = builder.bits(Ty::I32, 0);
        if self.is_plain() {
            builder.call(Callee::Function(entry), &[inputs, outputs, scratch, pool, constants]);
            return success;
        }
        // Whatever the state holds, this is one of the copies.
        let current = match self.tensors.is_empty() {
            true => builder.index(0),
            false => state
                .load(self.current_at(), builder.index_type())
                .eq(0)
                .select(builder.index(0), self.copy_bytes),
        };
        let next = builder.index(self.copy_bytes) - current;
        let sides = [(inputs, current), (outputs, next)];
        let [inputs, outputs] = [0, 1].map(|side| {
            let (given, copy) = sides[side];
            let count = self.counts[side];
            let list = scratch.offset(self.lists()[side]);
            builder.each(count, |i| list.offset(i * 8).store(0, given.offset(i * 8).load(0, Ty::PTR)));
            for (i, &(_, offset)) in (count..).zip(&self.tensors) {
                list.store(8 * i, state.offset(copy + offset));
            }
            list
        });
        for i in 0..self.status_outputs {
            let place = self.counts[1] + self.tensors.len() as i64 + i;
            outputs.store(8 * place, scratch.offset(self.entry_bytes + 8 * i));
        }
        builder.call(Callee::Function(entry), &[inputs, outputs, scratch, pool, constants]);
        let status = if self.status_outputs == 0 { success } else { scratch.load(self.entry_bytes, Ty::I32) };
        if !self.tensors.is_empty() {
            builder.when(status.eq(0), || state.store(self.current_at(), next));
        }
        status
    }
}
