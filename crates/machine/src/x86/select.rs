//! The ops whose instructions depend on more than their types: on an access, a pattern of lanes, or fixed registers.

use cwise_kernel::{Function, Inst, Op, Scalar, Stored, Ty, Value};

use super::shuffles::words;
use super::{RAX, RCX, RDX, X86};
use crate::lower::{Lowering, bytes, find};
use crate::steps::{Action, Address, Virtual};
use crate::table::Kind;

/// The immediate by which a conversion to f16 rounds to nearest even.
const TO_NEAREST: i64 = 0;

/// Whether a plain move of some width covers exactly the lanes of the access.
fn is_plain(inst: &Inst) -> bool {
    let lanes = inst.access.lanes;
    !inst.ty.is_vector() || lanes.is_power_of_two() && (lanes >= 4 || inst.access.stored == Stored::Whole)
}

/// Whether a conversion keeps the low half of each lane.
fn truncates(function: &Function, inst: &Inst) -> bool {
    [function[inst.args[0]].ty, inst.ty].map(Kind::of) == [Kind::I64s, Kind::I32s]
}

impl X86 {
    pub(super) fn has_instructions_for(&self, function: &Function, inst: &Inst) -> bool {
        let is_bool = inst.ty.scalar == Scalar::Bool;
        match inst.op {
            Op::Load | Op::Store | Op::Gather | Op::Prefetch | Op::Claim
                if i32::try_from(inst.imm).is_err() =>
            {
                false
            }
            Op::Load if is_plain(inst) || self.has_avx512 => true,
            // The pieces lie a little further.
            Op::Load => {
                inst.access.stored == Stored::Whole && inst.access.lanes > 0 && inst.imm.abs() <= 1 << 30
            }
            Op::Store => is_plain(inst) || self.has_avx512,
            Op::Gather => inst.ty.is_vector() && inst.ty.scalar.bits() == 32,
            Op::Const | Op::Table | Op::FunctionAddress | Op::Prefetch | Op::Claim | Op::Ticks => true,
            Op::Shuffle | Op::Bitcast | Op::RoundF16 => true,
            Op::Convert
                if !inst.ty.is_vector()
                    || function[inst.args[0]].ty == inst.ty
                    || truncates(function, inst) =>
            {
                true
            }
            Op::Splat | Op::Extract => !is_bool,
            Op::SDiv | Op::SRem | Op::UDiv | Op::URem | Op::SMulHigh | Op::UMulHigh => !inst.ty.is_vector(),
            Op::Select if !inst.ty.is_vector() => !inst.ty.scalar.is_float(),
            Op::Select if !is_bool && function[inst.args[0]].op == Op::Table => true,
            _ => find(&self.table, function, inst, false).is_some(),
        }
    }

    /// Lowers `inst`, unless it is simply a row of the table.
    pub(super) fn select_special(&self, to: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        let [a, b, c] = inst.args;
        let (kind, width) = (Kind::of(inst.ty), bytes(inst.ty));
        match inst.op {
            Op::Load => self.load(to, inst, result),
            Op::Store => self.store(to, inst),
            Op::Splat => self.splat(to, a, inst.ty, result),
            Op::RoundF16 => {
                let halves = to.temporary(inst.ty);
                to.run_on_values(self.table.named("narrow-f16", Kind::I32s), width, halves, &[a], TO_NEAREST);
                to.emit(self.table.named("load-f16", Kind::I32s), width, result, &[halves], None, 0);
            }
            Op::Gather => {
                let address = Address { index: Some(to.register(b)), shift: 2, ..to.address(inst) };
                let (zeros, mask) =
                    (to.constant(inst.ty, |_| 0), to.constant(inst.ty.of(Scalar::Bool), |_| 1));
                let inputs = [Virtual::MEMORY, to.copy(zeros), to.copy(mask)];
                to.emit(
                    self.table.named("masked-gather", Kind::I32s),
                    width,
                    result,
                    &inputs,
                    Some(address),
                    0,
                );
            }
            Op::Prefetch => {
                let (choice, address) = (self.table.get(inst.op.into(), Kind::I64), to.address(inst));
                to.emit(choice, 8, Virtual::NONE, &[Virtual::MEMORY], Some(address), 0);
            }
            Op::Claim => {
                let (inputs, address) = ([Virtual::MEMORY, to.constant(Ty::I64, |_| 1)], to.address(inst));
                let result = if result.exists() { result } else { to.temporary(Ty::I64) };
                to.emit(self.table.named("fetch-add", Kind::I64), 8, result, &inputs, Some(address), 0);
            }
            Op::Ticks if result.exists() => {
                let (low, high) = (to.temporary(Ty::I64), to.temporary(Ty::I64));
                let action = Action::Run(self.table.named("read-clock", Kind::I64), 8);
                to.fixed(action, &[], &[(low, RAX), (high, RDX)], 1 << RAX | 1 << RDX);
                let high = self.shift(to, Op::Shl, Ty::I64, high, 32);
                to.emit(self.table.get(Op::Or.into(), Kind::I64), 8, result, &[low, high], None, 0);
            }
            Op::Ticks => {}
            Op::SDiv | Op::SRem | Op::UDiv | Op::URem => self.divide(to, inst, result),
            Op::SMulHigh | Op::UMulHigh => {
                let name = if inst.op == Op::SMulHigh { "signed-multiply" } else { "unsigned-multiply" };
                let inputs = [(to.register(b), RDX), (to.register(a), RAX)];
                to.fixed(
                    Action::Run(self.table.named(name, kind), width),
                    &inputs,
                    &[(result, RDX)],
                    1 << RAX | 1 << RDX,
                );
            }
            Op::Select if !inst.ty.is_vector() => {
                let holds = to.condition(a);
                to.run_on_values(self.table.named("move-if", kind), width, result, &[c, b], holds.into());
            }
            Op::Convert if truncates(to.function, inst) => {
                self.shuffle(
                    to,
                    a,
                    &(0..inst.ty.lanes.into()).map(|lane| 2 * lane).collect::<Vec<_>>(),
                    result,
                );
            }
            Op::Select if to.function[a].op == Op::Table => return self.choose_lanes(to, inst, result),
            Op::Shuffle => {
                self.shuffle(to, a, &words(inst.ty, &to.function.tables[inst.imm as usize]), result)
            }
            Op::Extract if inst.ty.scalar.is_float() => {
                self.shuffle(to, a, &words(inst.ty, &[inst.imm as i32]), result)
            }
            Op::Extract => {
                let lane = if inst.imm == 0 { to.register(a) } else { to.temporary(float_like(inst.ty)) };
                if inst.imm != 0 {
                    self.shuffle(to, a, &words(inst.ty, &[inst.imm as i32]), lane);
                }
                self.reinterpret(to, Kind::of(float_like(inst.ty)), kind, result, lane);
            }
            _ if inst.ty == Ty::BOOL => {
                let Some(holds) = to.test(inst) else { return false };
                let byte = to.temporary(Ty::BOOL);
                to.emit(self.table.named("set-if", kind), 4, byte, &[], None, holds.into());
                to.emit(self.table.named("widen-byte", kind), 4, result, &[byte], None, 0);
            }
            _ => return false,
        }
        true
    }

    fn reinterpret(&self, to: &mut Lowering, from: Kind, into: Kind, result: Virtual, value: Virtual) {
        let choice = self.table.find(Op::Bitcast.into(), from, into, false).expect("a row for it");
        to.emit(choice, if matches!(from, Kind::I64 | Kind::F64) { 8 } else { 4 }, result, &[value], None, 0);
    }

    fn shift(&self, to: &mut Lowering, op: Op, ty: Ty, value: Virtual, amount: i64) -> Virtual {
        let choice = self.table.find(op.into(), Kind::of(ty), Kind::of(ty), true).expect("a row for it");
        let result = to.temporary(ty);
        to.emit(choice, bytes(ty), result, &[value], None, amount);
        result
    }

    fn divide(&self, to: &mut Lowering, inst: &Inst, result: Virtual) {
        let (low, divisor) = (to.register(inst.args[0]), to.register(inst.args[1]));
        let (name, high) = match inst.op {
            Op::SDiv | Op::SRem => (
                "signed-divide",
                self.shift(to, Op::SShr, inst.ty, low, i64::from(inst.ty.scalar.bits()) - 1),
            ),
            _ => ("unsigned-divide", to.constant(inst.ty, |_| 0)),
        };
        let action = Action::Run(self.table.named(name, Kind::of(inst.ty)), bytes(inst.ty));
        let result = (result, if matches!(inst.op, Op::SDiv | Op::UDiv) { RAX } else { RDX });
        to.fixed(
            action,
            &[(divisor, RCX), (low, RAX), (high, RDX)],
            &[result],
            1 << RAX | 1 << RCX | 1 << RDX,
        );
    }

    fn splat(&self, to: &mut Lowering, value: Value, ty: Ty, result: Virtual) {
        let (float, broadcast) = (float_like(ty), self.table.get(Op::Splat.into(), Kind::of(float_like(ty))));
        if let Some(load) = to.movable_load(value) {
            let address = to.address(&load);
            return to.emit(broadcast, bytes(ty), result, &[Virtual::MEMORY], Some(address), 0);
        }
        let (mut lane, kind) = (to.register(value), Kind::of(Ty::new(ty.scalar, 1)));
        let direct = self.table.find(Op::Splat.into(), kind, kind, false);
        if direct.is_none() {
            let general = std::mem::replace(&mut lane, to.temporary(float));
            self.reinterpret(to, kind, Kind::of(float), lane, general);
        }
        to.emit(direct.unwrap_or(broadcast), bytes(ty), result, &[lane], None, 0);
    }

    fn mask(&self, to: &mut Lowering, inst: &Inst) -> Virtual {
        let words = bytes(inst.ty) / 4;
        to.constant(Ty::new(Scalar::Bool, words), |word| {
            i64::from(word < (words / inst.ty.lanes * inst.access.lanes).into())
        })
    }

    /// Loads the leading lanes without a mask, which AVX2 takes ten cycles for on some CPUs: the longest plain move, and
    /// then two words or one at a time.
    fn load_in_pieces(&self, to: &mut Lowering, inst: &Inst, result: Virtual) {
        let address = to.address(inst);
        let width = bytes(inst.ty);
        let words = width / 4 / inst.ty.lanes * inst.access.lanes;
        let mut done = 1 << words.ilog2();
        let mut merged = to.temporary(inst.ty);
        let leading = self.table.get(Op::Load.into(), vector_kind(4 * done));
        to.emit(leading, 4 * done, merged, &[Virtual::MEMORY], Some(address), 0);
        while done < words {
            let count = (words - done).min(2);
            let piece = to.temporary(inst.ty);
            let address = Address { offset: address.offset + 4 * i32::from(done), ..address };
            let broadcast = self.table.get(Op::Splat.into(), vector_kind(4 * count));
            to.emit(broadcast, width, piece, &[Virtual::MEMORY], Some(address), 0);
            let next = if done + count == words { result } else { to.temporary(inst.ty) };
            let lanes = ((1 << count) - 1) << done;
            to.emit(self.table.named("blend", Kind::F32s), width, next, &[merged, piece], None, lanes);
            merged = next;
            done += count;
        }
    }

    fn load(&self, to: &mut Lowering, inst: &Inst, result: Virtual) {
        if !is_plain(inst) && !self.has_avx512 {
            return self.load_in_pieces(to, inst, result);
        }
        let address = Some(to.address(inst));
        let masked = match inst.access.stored {
            Stored::Whole | Stored::Unaligned => "masked-load",
            Stored::I8 => "masked-load-i8",
            Stored::U8 => "masked-load-u8",
            Stored::I16 => "masked-load-i16",
            Stored::U16 => "masked-load-u16",
            Stored::F16 => "load-f16",
        };
        if !is_plain(inst) {
            let inputs = [Virtual::MEMORY, Virtual::NONE, self.mask(to, inst)];
            return to.emit(
                self.table.named(masked, Kind::I32s),
                bytes(inst.ty),
                result,
                &inputs,
                address,
                0,
            );
        }
        let (kind, width) = moved(inst);
        let choice = match inst.access.stored {
            Stored::Whole => self.table.get(Op::Load.into(), kind),
            _ => self.table.named(masked.trim_start_matches("masked-"), kind),
        };
        to.emit(choice, width, result, &[Virtual::MEMORY], address, 0);
    }

    /// If `value` is a float that is raised to about 0 or more, cut to 255 and rounded: the one before it is cut. A store
    /// that saturates can do that, even where the conversion overflows.
    fn uncut_byte(&self, to: &Lowering, value: Value) -> Option<Value> {
        let function = to.function;
        let bound = |value: Value, op: Op| {
            let Inst { args: [bound, rest, _], .. } = *Some(&function[value]).filter(|inst| inst.op == op)?;
            (function[bound].op == Op::Const).then(|| (f32::from_bits(function[bound].imm as u32), rest))
        };
        let rounding = &function[value];
        let is_rounded =
            rounding.op == Op::Machine1 && rounding.imm == self.table.op("round-to-integer")?.0.into();
        let (high, raised) =
            bound(rounding.args[0], Op::Min).filter(|_| is_rounded && to.is_absorbable(value))?;
        (high == 255.0 && bound(raised, Op::Max)?.0 > -0.5).then_some(raised)
    }

    fn store(&self, to: &mut Lowering, inst: &Inst) {
        let is_of_bytes = inst.access.stored.bytes(inst.ty.scalar) == 1 && inst.access.lanes == inst.ty.lanes;
        if is_of_bytes
            && self.has_avx512
            && let Some(uncut) = self.uncut_byte(to, inst.args[1])
        {
            let (rounded, width) = (to.temporary(inst.ty), bytes(inst.ty));
            to.run_on_values(self.table.named("round-to-integer", Kind::F32s), width, rounded, &[uncut], 0);
            let (choice, address) = (self.table.named("saturating-store-8", Kind::I32s), to.address(inst));
            return to.emit(choice, width, Virtual::NONE, &[Virtual::MEMORY, rounded], Some(address), 0);
        }
        let (address, mut value) = (Some(to.address(inst)), to.register(inst.args[1]));
        if inst.access.stored == Stored::F16 {
            let choice = self.table.named("store-f16", Kind::I32s);
            return to.emit(
                choice,
                bytes(inst.ty),
                Virtual::NONE,
                &[Virtual::MEMORY, value],
                address,
                TO_NEAREST,
            );
        }
        let size = inst.access.stored.bytes(inst.ty.scalar) as u8;
        let masked = ["masked-store-8", "masked-store-16", "masked-store"][usize::from(size.min(3)) - 1];
        if !is_plain(inst) {
            let (choice, mask) = (self.table.named(masked, Kind::I32s), self.mask(to, inst));
            return to.emit(
                choice,
                bytes(inst.ty),
                Virtual::NONE,
                &[Virtual::MEMORY, value, mask],
                address,
                0,
            );
        }
        let (mut kind, mut width) = moved(inst);
        let choice = if size >= 4 {
            self.table.get(Op::Store.into(), kind)
        } else if self.has_avx512 || !inst.ty.is_vector() {
            self.table.named(masked.trim_start_matches("masked-"), kind)
        } else {
            value = self.pack(to, value, inst.access.lanes, size);
            width = inst.access.lanes * size;
            kind = vector_kind(width);
            self.table.get(Op::Store.into(), kind)
        };
        to.emit(choice, width, Virtual::NONE, &[Virtual::MEMORY, value], address, 0);
    }

    /// Gathers the low `size` bytes of each lane at the start of a register.
    fn pack(&self, to: &mut Lowering, value: Virtual, lanes: u8, size: u8) -> Virtual {
        let ty = Ty::new(Scalar::I32, lanes);
        let low_bytes = if size == 1 { [0x0c08_0400; 2] } else { [0x0504_0100, 0x0d0c_0908] };
        let (pattern, halves) = (to.constant(ty, |lane| low_bytes[lane % 2]), to.temporary(ty));
        to.emit(self.table.named("shuffle-bytes", Kind::I32s), bytes(ty), halves, &[value, pattern], None, 0);
        if lanes == 4 {
            return halves;
        }
        let words = if size == 1 { [0, 4, 0, 4] } else { [0, 1, 4, 5] };
        let (pattern, packed) = (to.constant(ty, |lane| words[lane % 4]), to.temporary(ty));
        to.emit(self.table.named("permute", Kind::F32s), bytes(ty), packed, &[halves, pattern], None, 0);
        packed
    }
}

/// The scalar float that is as wide as a lane of `ty`.
fn float_like(ty: Ty) -> Ty {
    if ty.scalar.bits() == 64 { Ty::F64 } else { Ty::F32 }
}

fn vector_kind(width: u8) -> Kind {
    match width {
        4 => Kind::F32,
        8 => Kind::F64,
        _ => Kind::I32s,
    }
}

/// The kind and width of the register part that a plain access moves. A load clears the rest.
fn moved(inst: &Inst) -> (Kind, u8) {
    let width = bytes(inst.ty) / inst.ty.lanes * inst.access.lanes;
    if inst.ty.is_vector() { (vector_kind(width), width) } else { (Kind::of(inst.ty), bytes(inst.ty)) }
}
