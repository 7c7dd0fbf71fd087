//! The instructions of each op.

use crate::line::Line::{Do, Get};
use crate::line::{Lines, shuffle, vector};
use crate::memory;
use cwise_kernel::{Function, Inst, Op, Scalar, Ty, Value};
use smallvec::smallvec;
use wasm_encoder::Instruction::{self, *};

/// An op that is one instruction on its operands: for `I32`, `I64`, `F32` and `F64`, and then for vectors of `I32` and `F32`.
/// `Nop` stands for none.
#[rustfmt::skip]
const PLAIN: &[(Op, [Instruction; 6])] = &[
    (Op::Add,      [I32Add,  I64Add,  F32Add,     F64Add,     I32x4Add,       F32x4Add]),
    (Op::Sub,      [I32Sub,  I64Sub,  F32Sub,     F64Sub,     I32x4Sub,       F32x4Sub]),
    (Op::Mul,      [I32Mul,  I64Mul,  F32Mul,     F64Mul,     I32x4Mul,       F32x4Mul]),
    (Op::Neg,      [Nop,     Nop,     F32Neg,     F64Neg,     I32x4Neg,       F32x4Neg]),
    (Op::Abs,      [Nop,     Nop,     F32Abs,     F64Abs,     I32x4Abs,       F32x4Abs]),
    (Op::Div,      [Nop,     Nop,     F32Div,     F64Div,     Nop,            F32x4Div]),
    (Op::Sqrt,     [Nop,     Nop,     F32Sqrt,    F64Sqrt,    Nop,            F32x4Sqrt]),
    (Op::Floor,    [Nop,     Nop,     F32Floor,   F64Floor,   Nop,            F32x4Floor]),
    (Op::Ceil,     [Nop,     Nop,     F32Ceil,    F64Ceil,    Nop,            F32x4Ceil]),
    (Op::Trunc,    [Nop,     Nop,     F32Trunc,   F64Trunc,   Nop,            F32x4Trunc]),
    (Op::Round,    [Nop,     Nop,     F32Nearest, F64Nearest, Nop,            F32x4Nearest]),
    (Op::Min,      [Nop,     Nop,     Nop,        Nop,        I32x4MinS,      Nop]),
    (Op::Max,      [Nop,     Nop,     Nop,        Nop,        I32x4MaxS,      Nop]),
    (Op::SDiv,     [I32DivS, I64DivS, Nop,        Nop,        Nop,            Nop]),
    (Op::SRem,     [I32RemS, I64RemS, Nop,        Nop,        Nop,            Nop]),
    (Op::UDiv,     [I32DivU, I64DivU, Nop,        Nop,        Nop,            Nop]),
    (Op::URem,     [I32RemU, I64RemU, Nop,        Nop,        Nop,            Nop]),
    (Op::And,      [I32And,  I64And,  Nop,        Nop,        V128And,        V128And]),
    (Op::Or,       [I32Or,   I64Or,   Nop,        Nop,        V128Or,         V128Or]),
    (Op::Xor,      [I32Xor,  I64Xor,  Nop,        Nop,        V128Xor,        V128Xor]),
    (Op::Shl,      [I32Shl,  I64Shl,  Nop,        Nop,        Nop,            Nop]),
    (Op::SShr,     [I32ShrS, I64ShrS, Nop,        Nop,        Nop,            Nop]),
    (Op::UShr,     [I32ShrU, I64ShrU, Nop,        Nop,        Nop,            Nop]),
    (Op::Eq,       [I32Eq,   I64Eq,   F32Eq,      F64Eq,      I32x4Eq,        F32x4Eq]),
    (Op::Ne,       [I32Ne,   I64Ne,   F32Ne,      F64Ne,      I32x4Ne,        F32x4Ne]),
    (Op::Lt,       [I32LtS,  I64LtS,  F32Lt,      F64Lt,      I32x4LtS,       F32x4Lt]),
    (Op::Le,       [I32LeS,  I64LeS,  F32Le,      F64Le,      I32x4LeS,       F32x4Le]),
    (Op::ULt,      [I32LtU,  I64LtU,  Nop,        Nop,        I32x4LtU,       Nop]),
    (Op::Any,      [Nop,     Nop,     Nop,        Nop,        V128AnyTrue,    Nop]),
    (Op::AddPairs, [Nop,     Nop,     Nop,        Nop,        I16x8Add,       Nop]),
    (Op::SubPairs, [Nop,     Nop,     Nop,        Nop,        I16x8Sub,       Nop]),
    (Op::MinPairs, [Nop,     Nop,     Nop,        Nop,        I16x8MinU,      Nop]),
    (Op::AddQuads, [Nop,     Nop,     Nop,        Nop,        I8x16Add,       Nop]),
    (Op::SubQuads, [Nop,     Nop,     Nop,        Nop,        I8x16Sub,       Nop]),
    (Op::MinQuads, [Nop,     Nop,     Nop,        Nop,        I8x16MinU,      Nop]),
    (Op::DotPairs, [Nop,     Nop,     Nop,        Nop,        I32x4DotI16x8S, Nop]),
];

fn plain(op: Op, ty: Ty) -> Option<Instruction<'static>> {
    let column = match (ty.scalar, ty.is_vector()) {
        (Scalar::Bool | Scalar::I32 | Scalar::Ptr, false) => 0,
        (Scalar::I64, false) => 1,
        (Scalar::F32, false) => 2,
        (Scalar::F64, false) => 3,
        (Scalar::F32, true) => 5,
        (_, true) => 4,
    };
    let (_, row) = PLAIN.iter().find(|row| row.0 == op)?;
    Some(row[column].clone()).filter(|instruction| !matches!(instruction, Nop))
}

pub fn constant(ty: Ty, bits: i64) -> Instruction<'static> {
    match ty.scalar {
        Scalar::Bool if ty.is_vector() => vector([-bits as i32; 4]),
        _ if ty.is_vector() => vector([bits as i32; 4]),
        Scalar::Bool | Scalar::I32 | Scalar::Ptr => I32Const(bits as i32),
        Scalar::I64 => I64Const(bits),
        Scalar::F32 => F32Const(wasm_encoder::Ieee32::new(bits as u32)),
        Scalar::F64 => F64Const(wasm_encoder::Ieee64::new(bits as u64)),
    }
}

/// Those of `Convert` or `Bitcast`. A float that does not fit saturates, where the usual conversion would trap.
fn conversion(op: Op, from: Ty, to: Scalar) -> Option<Instruction<'static>> {
    use Scalar::*;
    Some(match (op, from.scalar, to) {
        (Op::Convert, I32, F32) if from.is_vector() => F32x4ConvertI32x4S,
        (Op::Convert, F32, I32) if from.is_vector() => I32x4TruncSatF32x4S,
        _ if from.is_vector() || from.scalar == to => Nop,
        (_, I64, I32 | Ptr) => I32WrapI64,
        (_, Ptr, I64) => I64ExtendI32U,
        (Op::Bitcast, I32, F32) => F32ReinterpretI32,
        (Op::Bitcast, I64, F64) => F64ReinterpretI64,
        (Op::Bitcast, F32, I32) => I32ReinterpretF32,
        (Op::Bitcast, F64, I64) => I64ReinterpretF64,
        (_, I32, I64) => I64ExtendI32S,
        (_, I32, F32) => F32ConvertI32S,
        (_, I32, F64) => F64ConvertI32S,
        (_, I64, F32) => F32ConvertI64S,
        (_, I64, F64) => F64ConvertI64S,
        (_, F32, I32) => I32TruncSatF32S,
        (_, F32, I64) => I64TruncSatF32S,
        (_, F32, F64) => F64PromoteF32,
        (_, F64, I32) => I32TruncSatF64S,
        (_, F64, I64) => I64TruncSatF64S,
        (_, F64, F32) => F32DemoteF64,
        _ => return None,
    })
}

/// All lanes are shifted by one scalar.
fn shift(function: &Function, op: Op, x: Value, amount: Value) -> Option<Lines> {
    let amount = match function[amount] {
        Inst { op: Op::Const, imm, .. } => Do(I32Const(imm as i32)),
        Inst { op: Op::Splat, args, .. } => Get(args[0]),
        _ => return None,
    };
    let instruction = match op {
        Op::Shl => I32x4Shl,
        Op::SShr => I32x4ShrS,
        _ => I32x4ShrU,
    };
    Some(smallvec![Get(x), amount, Do(instruction)])
}

fn high_product(is_signed: bool, ty: Ty, a: Value, b: Value) -> Lines {
    if !ty.is_vector() {
        let widen = Do(if is_signed { I64ExtendI32S } else { I64ExtendI32U });
        let upper_half = [I64Mul, I64Const(32), I64ShrU, I32WrapI64].map(Do);
        return [Get(a), widen.clone(), Get(b), widen].into_iter().chain(upper_half).collect();
    }
    let [low, high] = match is_signed {
        true => [I64x2ExtMulLowI32x4S, I64x2ExtMulHighI32x4S],
        false => [I64x2ExtMulLowI32x4U, I64x2ExtMulHighI32x4U],
    };
    smallvec![Get(a), Get(b), Do(low), Get(a), Get(b), Do(high), Do(shuffle([1, 3, 5, 7]))]
}

/// None if the op must be expanded.
pub fn of(function: &Function, inst: &Inst) -> Option<Lines> {
    let &Inst { op, ty, args: [a, b, c], imm, .. } = inst;
    let from = inst.operands().first().map_or(ty, |&first| function[first].ty);
    let table = || std::array::from_fn(|lane| function.tables[imm as usize][lane]);
    let with = |instruction| inst.operands().iter().copied().map(Get).chain([Do(instruction)]).collect();
    let by_lane = |for_integers, for_floats| match ty.scalar {
        Scalar::I32 => Some(with(for_integers)),
        Scalar::F32 => Some(with(for_floats)),
        _ => None,
    };
    Some(match op {
        Op::Const => with(constant(ty, imm)),
        Op::Table if ty.scalar == Scalar::Bool => with(vector(table().map(|lane| -i32::from(lane != 0)))),
        Op::Table => with(vector(table())),
        Op::Load | Op::Store => memory::access(inst)?,
        Op::Offset if function[b].ty == Ty::I64 => smallvec![Get(a), Get(b), Do(I32WrapI64), Do(I32Add)],
        Op::Offset => with(I32Add),
        Op::Select => {
            smallvec![Get(b), Get(c), Get(a), Do(if ty.is_vector() { V128Bitselect } else { Select })]
        }
        Op::Convert | Op::Bitcast => with(conversion(op, from, ty.scalar)?),
        Op::Splat => by_lane(I32x4Splat, F32x4Splat)?,
        Op::Extract => by_lane(I32x4ExtractLane(imm as u8), F32x4ExtractLane(imm as u8))?,
        Op::Insert => by_lane(I32x4ReplaceLane(imm as u8), F32x4ReplaceLane(imm as u8))?,
        Op::Shuffle => smallvec![Get(a), Get(a), Do(shuffle(table()))],
        Op::Shl | Op::SShr | Op::UShr if ty.is_vector() => shift(function, op, a, b)?,
        Op::SMulHigh | Op::UMulHigh if ty.scalar == Scalar::I32 => high_product(op == Op::SMulHigh, ty, a, b),
        // These give their first operand where there is a NaN.
        Op::Min if ty == Ty::new(Scalar::F32, 4) => smallvec![Get(b), Get(a), Do(F32x4PMin)],
        Op::Max if ty == Ty::new(Scalar::F32, 4) => smallvec![Get(b), Get(a), Do(F32x4PMax)],
        Op::And | Op::Or | Op::Xor if ty == Ty::F32 || ty == Ty::F64 => {
            let bits = if ty == Ty::F32 { Ty::I32 } else { Ty::I64 };
            let [there, back] =
                [(ty, bits), (bits, ty)].map(|(from, to)| conversion(Op::Bitcast, from, to.scalar));
            smallvec![Get(a), Do(there.clone()?), Get(b), Do(there?), Do(plain(op, bits)?), Do(back?)]
        }
        _ => with(plain(op, from)?),
    })
}
