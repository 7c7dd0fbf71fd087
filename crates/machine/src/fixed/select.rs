//! The ops whose instructions depend on more than their types: on an access, on lanes, or on how an operand is made.

use cwise_kernel::{Function, Inst, Op, Stored, Ty, Value};

use super::Fixed;
use crate::Isa;
use crate::lower::{Lowering, bytes, find};
use crate::steps::{Action, Address, Virtual};
use crate::table::{ChoiceId, Kind, Operand};

const WORDS: Ty = Ty::new(cwise_kernel::Scalar::I32, 4);

/// The bytes of memory that an access covers.
fn extent(inst: &Inst) -> u8 {
    inst.access.stored.bytes(inst.ty.scalar) as u8 * if inst.ty.is_vector() { inst.access.lanes } else { 1 }
}

/// The kind by which so many bytes pass between memory and a vector register.
pub fn vector_kind(bytes: u8) -> Kind {
    match bytes {
        4 => Kind::F32,
        8 => Kind::F64,
        _ => Kind::F32s,
    }
}

impl Fixed {
    pub(super) fn has_instructions_for(&self, function: &Function, inst: &Inst) -> bool {
        let operand = |i: usize| &function[inst.args[i]];
        match inst.op {
            Op::Load | Op::Store | Op::Prefetch | Op::Claim if i32::try_from(inst.imm).is_err() => false,
            Op::Load | Op::Store if inst.ty.is_vector() && inst.access.lanes < inst.ty.lanes => {
                inst.access.stored == Stored::Whole && inst.access.lanes < 3 && !self.description.fills_lanes
            }
            Op::Load | Op::Store | Op::Prefetch | Op::Claim | Op::Ticks => true,
            Op::Const | Op::Table | Op::FunctionAddress | Op::Shuffle | Op::Bitcast => true,
            Op::Convert if operand(0).ty == inst.ty || (operand(0).ty, inst.ty) == (Ty::I64, Ty::I32) => true,
            Op::Select if !inst.ty.is_vector() => self.optional("move-if", Kind::of(inst.ty)).is_some(),
            _ => {
                let holds = |choice| self.holds(choice, bytes(inst.ty), operand(1).imm);
                find(&self.table, function, inst, false).is_some()
                    || operand(1).op == Op::Const
                        && find(&self.table, function, inst, true).is_some_and(holds)
            }
        }
    }

    /// Lowers `inst`, unless it is simply a row of the table.
    pub(super) fn select_special(&self, to: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        let [a, b, c] = inst.args;
        let (kind, width) = (Kind::of(inst.ty), bytes(inst.ty));
        match inst.op {
            Op::Load => self.load(to, inst, result),
            Op::Store => self.store(to, inst),
            Op::Prefetch => self.read(to, self.table.get(inst.op.into(), Kind::I64), inst, Virtual::NONE),
            Op::Splat | Op::Bitcast => {
                // What is loaded only to be moved is loaded where it is wanted.
                let Some(load) = to.movable_load(a).filter(|_| to.is_absorbable(a)) else { return false };
                let name = if inst.op == Op::Splat { "load-splat" } else { "load" };
                self.read(to, self.table.named(name, kind), &load, result);
            }
            Op::Claim => {
                let [pointer, count, ..] = *self.description.registers.arguments else { unreachable!() };
                let (address, inputs) =
                    (to.temporary(Ty::PTR), [to.register(a), to.constant(Ty::I64, |_| inst.imm)]);
                to.emit(self.table.get(Op::Add.into(), Kind::I64), 8, address, &inputs, None, 0);
                let result = if result.exists() { result } else { to.temporary(Ty::I64) };
                let action = Action::Run(self.table.get(inst.op.into(), Kind::I64), 8);
                to.fixed(action, &[(address, pointer)], &[(result, count)], 0b1111 << pointer);
            }
            Op::Ticks if result.exists() => {
                to.emit(self.table.get(inst.op.into(), kind), 8, result, &[], None, 0)
            }
            Op::Ticks => {}
            Op::Select if !inst.ty.is_vector() => {
                let holds = to.condition(a);
                to.run_on_values(self.table.named("move-if", kind), width, result, &[b, c], holds.into());
            }
            Op::Extract | Op::Insert => {
                let choice = to.choice(inst).expect("a row for it");
                to.run_on_values(choice, 16, result, inst.operands(), inst.imm);
            }
            Op::Select => return self.shuffle_two(to, inst, result),
            Op::Machine2 | Op::Machine3 => return self.by_lane(to, inst, result),
            Op::Shuffle => self.shuffle(to, a, &to.function.tables[inst.imm as usize], result),
            _ if inst.ty == Ty::BOOL => {
                let Some(holds) = to.test(inst) else { return false };
                let (choice, inputs) = match self.optional("set-if", kind) {
                    Some(choice) => (choice, [Virtual::NONE; 2]),
                    None => (self.table.named("move-if", kind), [1, 0].map(|n| to.constant(inst.ty, |_| n))),
                };
                to.emit(choice, 4, result, &inputs, None, holds.into());
            }
            _ => return self.fuse(to, inst, result),
        }
        true
    }

    /// Lowers `inst` if its row names a lane of `b`, and `b` is a lane that was taken from a vector.
    fn by_lane(&self, to: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        let (choice, mut scalar) = (to.choice(inst).expect("a row for it"), to.function[inst.args[1]]);
        if scalar.op == Op::Bitcast {
            scalar = to.function[scalar.args[0]];
        }
        let names_lane =
            self.table.rows[usize::from(self.first_row(choice))].operands.iter().any(Operand::is_immediate);
        if names_lane && scalar.op == Op::Extract {
            let inputs = [inst.args[0], scalar.args[0], inst.args[2]];
            to.run_on_values(choice, 16, result, &inputs[..inst.op.arity()], scalar.imm);
        }
        names_lane && scalar.op == Op::Extract
    }

    /// Lowers `inst` together with the definition of an operand, if the table has an op that does both.
    fn fuse(&self, to: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        let ([a, b, _], kind, width) = (inst.args, Kind::of(inst.ty), bytes(inst.ty));
        let orders = if matches!(inst.op, Op::Sub | Op::Offset) { 1 } else { 2 };
        for &(_, op, fusion) in self.fusions.iter().filter(|fusion| fusion.0 == inst.op) {
            for &(other, value) in &[(a, b), (b, a)][..orders] {
                let inner = to.function[value];
                if inner.op != op || !to.is_absorbable(value) || to.function[other].op == Op::Const {
                    continue;
                }
                let Some(choice) = self.table.find(fusion, kind, kind, false) else { continue };
                let inputs = [other, inner.args[0], inner.args[1]];
                let (count, imm) = match (op, to.immediate(inner.args[1])) {
                    (Op::Mul, _) => (3, 0),
                    (Op::Convert, _) if to.function[inner.args[0]].ty == Ty::I32 => (2, 0),
                    (Op::Shl | Op::SShr | Op::UShr, Some(imm)) if self.holds(choice, width, imm) => (2, imm),
                    _ => continue,
                };
                to.run_on_values(choice, width, result, &inputs[..count], imm);
                return true;
            }
        }
        false
    }

    /// What an access refers to. It has an offset or an index, never both, and absorbs only what it will likely hold.
    fn address(&self, to: &mut Lowering, access: &Inst) -> Address<Virtual> {
        let (mut base, mut offset, mut index, mut shift) = (access.args[0], access.imm, None, 0);
        let size = if access.op == Op::Prefetch { 8 } else { extent(access) };
        while index.is_none() && to.function[base].op == Op::Offset {
            let [pointer, by, _] = to.function[base].args;
            match to.immediate(by).map(|by| by + offset) {
                Some(sum @ 0..4096) if sum % i64::from(size) == 0 => offset = sum,
                None if offset == 0 && to.is_absorbable(base) => {
                    let (scaled, amount) = (to.function[by], size.trailing_zeros());
                    let is_scaled = self.description.scales_index
                        && scaled.op == Op::Shl
                        && to.is_absorbable(by)
                        && to.immediate(scaled.args[1]) == Some(amount.into());
                    (index, shift) =
                        if is_scaled { (Some(scaled.args[0]), amount as u8) } else { (Some(by), 0) };
                }
                _ => break,
            }
            base = pointer;
        }
        let index = index.map(|index| to.register(index));
        Address { base: to.register(base), index, shift, offset: offset as i32, broadcasts: false }
    }

    fn read(&self, to: &mut Lowering, choice: ChoiceId, access: &Inst, result: Virtual) {
        let address = self.address(to, access);
        to.emit(choice, bytes(access.ty), result, &[Virtual::MEMORY], Some(address), 0);
    }

    /// Emits an op on a vector. If its row has a second input, that is zero.
    fn resize(&self, to: &mut Lowering, name: &str, value: Virtual, result: Option<Virtual>) -> Virtual {
        let (choice, result) =
            (self.table.named(name, Kind::I32s), result.unwrap_or_else(|| to.temporary(WORDS)));
        let operands = &self.table.rows[usize::from(self.first_row(choice))].operands;
        let takes_zeros = operands.iter().any(|operand| operand.input == Some(1));
        let zeros = if takes_zeros { to.constant(WORDS, |_| 0) } else { Virtual::NONE };
        to.emit(choice, 16, result, &[value, zeros], None, 0);
        result
    }

    fn load(&self, to: &mut Lowering, inst: &Inst, result: Virtual) {
        let (name, widenings): (_, &[&str]) = match inst.access.stored {
            Stored::Whole | Stored::Unaligned => ("load", &[]),
            Stored::I8 => ("load-i8", &["widen-i8", "widen-i16"]),
            Stored::U8 => ("load-u8", &["widen-u8", "widen-i16"]),
            Stored::I16 => ("load-i16", &["widen-i16"]),
            Stored::U16 => ("load-u16", &["widen-u16"]),
            Stored::F16 => ("load-u16", &["widen-f16"]),
        };
        if !inst.ty.is_vector() {
            return self.read(to, self.table.named(name, Kind::of(inst.ty)), inst, result);
        }
        let mut value = if widenings.is_empty() { result } else { to.temporary(WORDS) };
        self.read(to, self.table.get(Op::Load.into(), vector_kind(extent(inst))), inst, value);
        for (name, i) in widenings.iter().zip(1..) {
            value = self.resize(to, name, value, (i == widenings.len()).then_some(result));
        }
    }

    fn store(&self, to: &mut Lowering, inst: &Inst) {
        let (address, mut value) = (self.address(to, inst), to.register(inst.args[1]));
        let (name, narrowings): (_, &[&str]) = match inst.access.stored {
            Stored::Whole | Stored::Unaligned => ("store", &[]),
            Stored::I8 | Stored::U8 => ("store-8", &["narrow-32", "narrow-16"]),
            Stored::I16 | Stored::U16 | Stored::F16 => ("store-16", &["narrow-32"]),
        };
        let choice = if inst.ty.is_vector() {
            value = narrowings.iter().fold(value, |value, name| self.resize(to, name, value, None));
            self.table.get(Op::Store.into(), vector_kind(extent(inst)))
        } else {
            self.table.named(name, Kind::of(inst.ty))
        };
        to.emit(choice, bytes(inst.ty), Virtual::NONE, &[Virtual::MEMORY, value], Some(address), 0);
    }

    /// Lowers a choice by constant lanes together with the shuffles that it chooses from, if a row does just that.
    fn shuffle_two(&self, to: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        let Some((sources, lanes)) = to.shuffle_of_two(inst) else { return false };
        let name = match lanes[..] {
            [0, 4, 1, 5] => "zip-low",
            [2, 6, 3, 7] => "zip-high",
            [0, 2, 4, 6] => "even-words",
            [1, 3, 5, 7] => "odd-words",
            [0, 1, 4, 5] => "first-halves",
            [2, 3, 6, 7] => "second-halves",
            _ => return false,
        };
        let Some(choice) = self.optional(name, Kind::I32s) else { return false };
        to.run_on_values(choice, 16, result, &sources, 0);
        true
    }

    fn shuffle(&self, to: &mut Lowering, source: Value, lanes: &[i32], result: Virtual) {
        let pattern = lanes.iter().zip(0..).map(|(&lane, i)| i64::from(lane) << (2 * i)).sum();
        let (simple, source) = (self.table.get(Op::Shuffle.into(), Kind::I32s), to.register(source));
        if self.holds(simple, 16, pattern) {
            return to.emit(simple, 16, result, &[source], None, pattern);
        }
        let bytes = to.constant(WORDS, |i| 0x0302_0100 + 0x0404_0404 * i64::from(lanes[i]));
        to.emit(self.table.named("shuffle-bytes", Kind::I32s), 16, result, &[source, bytes], None, 0);
    }
}
