//! What each op does to one lane. A lane holds its bits as a `Const` does.

use crate::{Op, Scalar};

macro_rules! float_op {
    ($name:ident $float:ty, $bits:ty) => {
        fn $name(op: Op, operands: [i64; 3]) -> Option<i64> {
            let [a, b, c] = operands.map(|bits| <$float>::from_bits(bits as $bits));
            let result = match op {
                Op::Eq => return Some((a == b).into()),
                Op::Ne => return Some((a != b).into()),
                Op::Lt => return Some((a < b).into()),
                Op::Le => return Some((a <= b).into()),
                Op::Min => return Some(operands[if a < b { 0 } else { 1 }]),
                Op::Max => return Some(operands[if a > b { 0 } else { 1 }]),
                Op::Add => a + b,
                Op::Sub => a - b,
                Op::Mul => a * b,
                Op::Div => a / b,
                Op::Neg => -a,
                Op::Abs => a.abs(),
                Op::Sqrt => a.sqrt(),
                Op::Fma => a.mul_add(b, c),
                Op::Scale => a * (b / 2.0).floor().exp2() * (b / 2.0).ceil().exp2(),
                Op::Floor => a.floor(),
                Op::Ceil => a.ceil(),
                Op::Trunc => a.trunc(),
                Op::Round => a.round_ties_even(),
                _ => return None,
            };
            Some(result.to_bits() as i64)
        }
    };
}

float_op!(single_op f32, u32);
float_op!(double_op f64, u64);

fn dot_bf16([a, b, c]: [i64; 3]) -> i64 {
    let flushed = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
    let half = |pair: i64, at: i64| flushed(f32::from_bits(((pair >> at) as u32) << 16));
    let add = |sum: f32, at: i64| flushed(half(a, at).mul_add(half(b, at), sum));
    add(add(flushed(f32::from_bits(c as u32)), 16), 0).to_bits().into()
}

/// Combines like parts of two words, which have `bits` each and no sign.
fn by_parts(bits: usize, a: i64, b: i64, combine: fn(i64, i64) -> i64) -> i64 {
    let mask = (1 << bits) - 1;
    (0..32).step_by(bits).map(|at| (combine(a >> at & mask, b >> at & mask) & mask) << at).sum()
}

/// The bits of the f16 that is nearest to an f32.
pub fn nearest_f16(bits: i64) -> u64 {
    cwise_ir::FloatKind::F16.encode(f32::from_bits(bits as u32).into())
}

fn convert(from: Scalar, to: Scalar, bits: i64) -> i64 {
    let float = match from {
        Scalar::F32 => Some(f64::from(f32::from_bits(bits as u32))),
        Scalar::F64 => Some(f64::from_bits(bits as u64)),
        _ => None,
    };
    match to {
        Scalar::F32 => float.map_or(bits as f32, |value| value as f32).to_bits().into(),
        Scalar::F64 => float.unwrap_or(bits as f64).to_bits() as i64,
        _ => float.map_or(bits, |value| value as i64),
    }
}

/// The result of `op`, whose first operand is a `from` of `width` bits, or nothing if it is not defined on these operands.
pub fn lane_result(op: Op, from: Scalar, to: Scalar, width: u32, operands: [i64; 3]) -> Option<i64> {
    let [a, b, c] = operands;
    let unsigned = |bits: i64| bits as u64 & u64::MAX >> (64 - width);
    let amount = b as u32 % width;
    let overflows = b == -1 && a == -1 << (width - 1);
    let result = match op {
        Op::Select => [c, b][a as usize],
        Op::Convert => convert(from, to, a),
        Op::Bitcast => a,
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::RoundF16 => (cwise_ir::Elem::F16.decode(nearest_f16(a)) as f32).to_bits().into(),
        Op::DotBf16 => dot_bf16(operands),
        _ if from == Scalar::F32 => single_op(op, operands)?,
        _ if from == Scalar::F64 => double_op(op, operands)?,
        Op::Add => a.wrapping_add(b),
        Op::Sub => a.wrapping_sub(b),
        Op::Mul => a.wrapping_mul(b),
        Op::AddPairs => by_parts(16, a, b, i64::wrapping_add),
        Op::SubPairs => by_parts(16, a, b, i64::wrapping_sub),
        Op::MinPairs => by_parts(16, a, b, i64::min),
        Op::AddQuads => by_parts(8, a, b, i64::wrapping_add),
        Op::SubQuads => by_parts(8, a, b, i64::wrapping_sub),
        Op::MinQuads => by_parts(8, a, b, i64::min),
        Op::DotPairs => i64::from(a as i16) * i64::from(b as i16) + (a >> 16) * (b >> 16),
        Op::DotQuads | Op::DotMixed | Op::DotSaturating => {
            let first = |at: i64| if op == Op::DotQuads { i64::from((a >> at) as i8) } else { a >> at & 255 };
            let product = |at: i64| first(at) * i64::from((b >> at) as i8);
            let bound = if op == Op::DotSaturating { 1 << 15 } else { i64::MAX };
            [0, 16].map(|at| (product(at) + product(at + 8)).clamp(-bound, bound - 1)).iter().sum()
        }
        Op::WidenEven => by_parts(16, a, 0, |half, _| (half as i8).into()),
        Op::Neg => a.wrapping_neg(),
        Op::Abs => a.wrapping_abs(),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::SDiv if !overflows => a.checked_div(b)?,
        Op::SRem if !overflows => a.checked_rem(b)?,
        Op::UDiv => unsigned(a).checked_div(unsigned(b))? as i64,
        Op::URem => unsigned(a).checked_rem(unsigned(b))? as i64,
        Op::SMulHigh => ((i128::from(a) * i128::from(b)) >> width) as i64,
        Op::UMulHigh => ((u128::from(unsigned(a)) * u128::from(unsigned(b))) >> width) as i64,
        Op::Shl => a << amount,
        Op::SShr => a >> amount,
        Op::UShr => (unsigned(a) >> amount) as i64,
        Op::Eq => (a == b).into(),
        Op::Ne => (a != b).into(),
        Op::Lt => (a < b).into(),
        Op::Le => (a <= b).into(),
        Op::ULt => (unsigned(a) < unsigned(b)).into(),
        _ => return None,
    };
    Some(to.normal_bits(result))
}

/// Lane number `lane` of a product of squares.
pub fn square_result(op: Op, lane: usize, [a, b, c]: [&[i64]; 3]) -> i64 {
    let add = |sum: i64, term: usize| {
        let [x, y] = [a[lane / 2 * 2 + term], b[lane % 2 * 2 + term]];
        match op {
            Op::SquareBf16 => dot_bf16([x, y, sum]),
            _ => {
                let products = lane_result(Op::DotQuads, Scalar::I32, Scalar::I32, 32, [x, y, 0]);
                Scalar::I32.normal_bits(sum + products.expect("it is always defined"))
            }
        }
    };
    (0..2).fold(c[lane], add)
}

pub fn dot_sixteens(a: &[i64], b: &[i64]) -> i64 {
    let dot = |lane: usize| lane_result(Op::DotQuads, Scalar::I32, Scalar::I32, 32, [a[lane], b[lane], 0]);
    (0..4).filter_map(dot).sum()
}
