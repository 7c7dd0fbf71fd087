//! `a * b + c` with one rounding, which the math functions count on. Products of tensors do not use it.

use crate::code::Code;
use crate::line::Line::{Do, Get};
use crate::line::{shuffle, vector};
use cwise_kernel::{Builder, Function, Inst, Op, Scalar, Ty, V, Value};
use wasm_encoder::Instruction::*;

/// Two f64, which kernel IR has no type for.
const PAIR: Ty = Ty::new(Scalar::I32, 4);

/// The product of two f32 is exact as an f64.
pub fn of_singles(code: &mut Code, inst: &Inst, is_exact: bool) {
    let mut half = |widened: &dyn Fn(Value) -> Vec<_>| {
        let [a, b, c] = inst.args.map(widened);
        let product = code.keep(PAIR, [a, b, vec![Do(F64x2Mul)]].concat());
        let addend = code.keep(PAIR, c);
        let sum = code.keep(PAIR, [Get(product), Get(addend), Do(F64x2Add)]);
        if is_exact { rounded_to_odd(code, product, addend, sum) } else { sum }
    };
    if inst.ty.is_vector() {
        let low = half(&|x| vec![Get(x), Do(F64x2PromoteLowF32x4)]);
        let high = half(&|x| vec![Get(x), Get(x), Do(shuffle([2, 3, 2, 3])), Do(F64x2PromoteLowF32x4)]);
        let narrow = Do(F32x4DemoteF64x2Zero);
        code.add([Get(low), narrow.clone(), Get(high), narrow, Do(shuffle([0, 1, 4, 5]))]);
    } else {
        let sum = half(&|x| vec![Get(x), Do(F64PromoteF32), Do(F64x2Splat)]);
        code.add([Get(sum), Do(F64x2ExtractLane(0)), Do(F32DemoteF64)]);
    }
}

/// A sum that is not exact goes toward zero and gets an odd last bit, so that rounding it again does no harm.
fn rounded_to_odd(code: &mut Code, a: Value, b: Value, sum: Value) -> Value {
    let mut apply = |x, y, instruction| code.keep(PAIR, [Get(x), Get(y), Do(instruction)]);
    let of_b = apply(sum, a, F64x2Sub);
    let of_a = apply(sum, of_b, F64x2Sub);
    let [lost_of_a, lost_of_b] = [apply(a, of_a, F64x2Sub), apply(b, of_b, F64x2Sub)];
    let error = apply(lost_of_a, lost_of_b, F64x2Add);
    let is_inexact = code.keep(PAIR, [Get(error), Do(F64x2Abs), Do(vector([0; 4])), Do(F64x2Gt)]);
    let is_too_far =
        [Get(error), Get(sum), Do(V128Xor), Do(I32Const(63)), Do(I64x2ShrS), Get(is_inexact), Do(V128And)];
    let made_odd = [Get(sum), Do(I64x2Add), Get(is_inexact), Do(I32Const(63)), Do(I64x2ShrU), Do(V128Or)];
    code.keep(PAIR, is_too_far.into_iter().chain(made_odd))
}

const SIGN: i64 = i64::MIN;
const INFINITY: i64 = 0x7ff << 52;

/// An integer of 128 bits.
#[derive(Clone, Copy)]
struct Wide<'b> {
    high: V<'b>,
    low: V<'b>,
}

fn one_if(condition: V) -> V {
    condition.select(condition.builder.bits(Ty::I64, 1), 0)
}

impl<'b> Wide<'b> {
    fn negated_if(self, condition: V<'b>) -> Wide<'b> {
        let high = condition.select((self.high ^ -1) + one_if(self.low.eq(0)), self.high);
        Wide { high, low: condition.select(-self.low, self.low) }
    }

    /// The last bit tells whether any was lost. A negative count does nothing.
    fn shifted_down(self, count: V<'b>) -> Wide<'b> {
        let ends = count.builder.repeat(&[self.high, self.low, count.max(0).min(128)], |carried| {
            let (high, low, step) = (carried[0], carried[1], carried[2].min(32));
            let moved_up = |word: V<'b>| word << 1 << (step ^ 63);
            let rest = carried[2] - step;
            (
                vec![high.ushr(step), low.ushr(step) | moved_up(high) | one_if(moved_up(low).ne(0)), rest],
                rest.ne(0),
            )
        });
        Wide { high: ends[0], low: ends[1] }
    }

    /// With its top bit set, unless it is zero, and how far that moved it.
    fn normalized(self) -> (Wide<'b>, V<'b>) {
        let builder = self.low.builder;
        let ends = builder.repeat(&[self.high, self.low, builder.bits(Ty::I64, 0)], |carried| {
            let (high, low) = (carried[0], carried[1]);
            let goes_on = high.ge(0) & (high | low).ne(0);
            let step = one_if(goes_on);
            (vec![(high << step) | (low.ushr(63) & step), low << step, carried[2] + step], goes_on)
        });
        (Wide { high: ends[0], low: ends[1] }, ends[2])
    }
}

/// A finite f64 that is not zero is this integer of 53 bits, times 2 to the exponent.
fn digits_and_exponent(x: V) -> (V, V) {
    let is_subnormal = x.abs().lt(f64::MIN_POSITIVE);
    let bits = is_subnormal.select(x * 2f64.powi(64), x).bitcast(Scalar::I64);
    ((bits & ((1 << 52) - 1)) | (1 << 52), (bits.ushr(52) & 0x7ff) - 1075 - (one_if(is_subnormal) << 6))
}

/// Both terms become integers of up to 126 bits, which are added or subtracted at the larger one's exponent.
pub fn for_doubles() -> Function {
    let builder = &Builder::default();
    let [a, b, c] = [(); 3].map(|_| builder.param(Ty::F64));
    let [(x, x_exponent), (y, y_exponent), (z, z_exponent)] = [a, b, c].map(digits_and_exponent);
    let (x, y) = (x << 10, y << 10);
    let (product_exponent, addend_exponent) = (x_exponent + y_exponent - 20, z_exponent - 73);
    let gap = product_exponent - addend_exponent;
    let product = Wide { high: x.binary(Op::UMulHigh, y), low: x * y }.shifted_down(-gap);
    let addend = Wide { high: z << 9, low: z.constant(0) }.shifted_down(gap);

    let [a_sign, b_sign, c_sign] = [a, b, c].map(|x| x.bitcast(Scalar::I64) & SIGN);
    let sign = a_sign ^ b_sign;
    let addend = addend.negated_if(sign.ne(c_sign));
    let low = product.low + addend.low;
    let high = product.high + addend.high + one_if(low.ult(addend.low));
    let (sum, moved) = Wide { high, low }.negated_if(high.lt(0)).normalized();
    let exponent = product_exponent.max(addend_exponent) - moved + (127 + 1022);

    // What is left has 53 digits, or fewer if it is subnormal, and two more to round by.
    let kept = sum.shifted_down((-exponent).max(0) + 73).low;
    let digits = (kept + 1 + (kept.ushr(2) & 1)).ushr(2);
    let size = exponent.lt(0x7fe).select((exponent.max(0) << 52) + digits, INFINITY);
    let rounded = (high | low).ne(0).select(size | (sign ^ (high & SIGN)), 0).bitcast(Scalar::F64);

    let [is_a_finite, is_b_finite, is_c_finite] = [a, b, c].map(|x| x.abs().lt(f64::INFINITY));
    let has_digits = a.ne(0.0) & b.ne(0.0) & is_a_finite & is_b_finite;
    let usual = is_c_finite.select(c.eq(0.0).select(a * b, rounded), c);
    builder.finish(Some(has_digits.select(usual, a * b + c)))
}
