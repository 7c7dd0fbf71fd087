//! The instructions of loads and stores.

use crate::line::Line::{Do, Get};
use crate::line::{Lines, vector};
use cwise_kernel::{Inst, Op, Scalar, Stored};
use smallvec::smallvec;
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::MemArg;

/// No buffer lies lower. An instruction's own offset does not wrap around, so it is kept below this, and the pointer that
/// it is added to is then never negative.
pub const FIRST_ADDRESS: usize = 4096;

type Instructions = smallvec::SmallVec<[Instruction<'static>; 4]>;

pub fn access(inst: &Inst) -> Option<Lines> {
    let offset = inst.imm.rem_euclid(FIRST_ADDRESS as i64);
    let at = MemArg { offset: offset as u64, align: 0, target: Default::default(), ordering: None };
    let [pointer, value, _] = inst.args;
    let mut lines: Lines = smallvec![Get(pointer)];
    if inst.imm != offset {
        lines.extend([Do(I32Const(inst.imm.wrapping_sub(offset) as i32)), Do(I32Add)]);
    }
    let instructions = match (inst.op, inst.ty.is_vector()) {
        (Op::Load, true) if inst.access.stored == Stored::F16 => return Some(widened_halves(lines, at)),
        (Op::Load, true) => vector_load(inst, at)?,
        (Op::Load, false) => smallvec![scalar_access(inst, at)?[0].clone()],
        (_, true) => {
            let instructions = vector_store(inst, at)?;
            // A shuffle takes two vectors.
            lines.extend(std::iter::repeat_n(Get(value), instructions.len()));
            instructions
        }
        (_, false) => {
            lines.push(Get(value));
            smallvec![scalar_access(inst, at)?[1].clone()]
        }
    };
    lines.extend(instructions.into_iter().map(Do));
    Some(lines)
}

/// The load and the store. A pointer takes the lower half of its eight bytes.
fn scalar_access(inst: &Inst, at: MemArg) -> Option<[Instruction<'static>; 2]> {
    Some(match (inst.access.stored, inst.ty.scalar) {
        (Stored::I8, _) => [I32Load8S(at), I32Store8(at)],
        (Stored::U8, _) => [I32Load8U(at), I32Store8(at)],
        (Stored::I16, _) => [I32Load16S(at), I32Store16(at)],
        (Stored::U16, _) => [I32Load16U(at), I32Store16(at)],
        (Stored::F16, _) | (_, Scalar::Bool) => return None,
        (_, Scalar::I32 | Scalar::Ptr) => [I32Load(at), I32Store(at)],
        (_, Scalar::I64) => [I64Load(at), I64Store(at)],
        (_, Scalar::F32) => [F32Load(at), F32Store(at)],
        (_, Scalar::F64) => [F64Load(at), F64Store(at)],
    })
}

fn vector_load(inst: &Inst, at: MemArg) -> Option<Instructions> {
    Some(match (inst.access.stored, inst.access.lanes) {
        (Stored::Whole, 4) => smallvec![V128Load(at)],
        (Stored::Whole, 2) => smallvec![V128Load64Zero(at)],
        (Stored::Whole, 1) => smallvec![V128Load32Zero(at)],
        (Stored::I16, 4) => smallvec![V128Load16x4S(at)],
        (Stored::U16, 4) => smallvec![V128Load16x4U(at)],
        (Stored::I8, 4) => smallvec![V128Load32Zero(at), I16x8ExtendLowI8x16S, I32x4ExtendLowI16x8S],
        (Stored::U8, 4) => smallvec![V128Load32Zero(at), I16x8ExtendLowI8x16U, I32x4ExtendLowI16x8U],
        _ => return None,
    })
}

fn vector_store(inst: &Inst, memarg: MemArg) -> Option<Instructions> {
    let low_parts =
        |bytes: usize| I8x16Shuffle(std::array::from_fn(|at| (4 * (at / bytes % 4) + at % bytes) as u8));
    Some(match (inst.access.stored, inst.access.lanes) {
        (Stored::Whole, 4) => smallvec![V128Store(memarg)],
        (Stored::Whole, 2) => smallvec![V128Store64Lane { memarg, lane: 0 }],
        (Stored::I16 | Stored::U16, 4) => smallvec![low_parts(2), V128Store64Lane { memarg, lane: 0 }],
        (Stored::I8 | Stored::U8, 4) => smallvec![low_parts(1), V128Store32Lane { memarg, lane: 0 }],
        _ => return None,
    })
}

/// A half's bits go to their places in an f32, which a product then gives the right exponent. That of an infinity or a NaN is filled up.
fn widened_halves(address: Lines, at: MemArg) -> Lines {
    let all = |bits: u32| vector([bits as i32; 4]);
    let then = |instructions: &[Instruction<'static>]| {
        let load = address.iter().cloned().chain([Do(V128Load16x4S(at))]);
        Lines::from_iter(load.chain(instructions.iter().cloned().map(Do)))
    };
    let scaled = then(&[I32Const(13), I32x4Shl, all(0x8fff_e000), V128And, all(0x7780_0000), F32x4Mul]);
    let filled = then(&[all(0x7c00), V128And, all(0x7c00), I32x4Eq, all(0x7f80_0000), V128And, V128Or]);
    scaled.into_iter().chain(filled).collect()
}
