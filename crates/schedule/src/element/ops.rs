//! The table of element-wise ops: a row says what an op does to one lane.

use super::bits::{extend, wrap_bits};
use super::division::{quotient, remainder};
use super::functions::{
    Args, bitcast, convert, count_leading_zeros, count_ones, integer_power, is_shift, is_unsigned, maximum,
    minimum, ordered, round_away, sign, total_order,
};
use super::storage::{held_as, quickly_to_bf16, rounded, rounded_to_bf16};
use cwise_ir::{Elem, Specials};
use cwise_kernel::{Arithmetic, Op, Target, V, math};

struct Row {
    op: ElementOp,
    /// The op's name without its dialect. `compare` has a row for each direction.
    name: &'static str,
    /// The kinds of element that its last operand may have.
    kinds: u8,
    /// About how many instructions it takes.
    instructions: i64,
    body: for<'b> fn(Args<'b>) -> V<'b>,
}

const BOOL: u8 = 1;
const INT: u8 = 2;
const HALF: u8 = 4;
const F32: u8 = 8;
const F64: u8 = 16;
const FLOAT: u8 = HALF | F32 | F64;
const ANY: u8 = BOOL | INT | FLOAT;

macro_rules! element_ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $kinds:expr, $instructions:literal, $body:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ElementOp {
            $($(#[$doc])* $op,)*
        }

        static ROWS: &[Row] = &[
            $(Row { op: ElementOp::$op, name: $name, kinds: $kinds, instructions: $instructions, body: $body },)*
        ];
    };
}

element_ops! {
    Add "add" ANY, 1, |a| if a.from == Elem::Bool { a.x | a.y } else { a.x + a.y };
    Subtract "subtract" INT | FLOAT, 1, |a| a.x - a.y;
    Multiply "multiply" ANY, 1, |a| if a.from == Elem::Bool { a.x & a.y } else { a.x * a.y };
    Divide "divide" INT | FLOAT, 10, |a| if a.from.is_float() { a.x / a.y } else { quotient(a) };
    Remainder "remainder" INT | FLOAT, 20, |a| if a.from.is_float() { math::remainder(a.x, a.y) } else { remainder(a) };
    Fma "fma" F32 | F64, 1, |a| a.x.fma(a.y, a.z);
    Negate "negate" INT | FLOAT, 1, |a| -a.x;
    Abs "abs" INT | FLOAT, 1, |a| if is_unsigned(a.from) { a.x } else { a.x.abs() };
    Sign "sign" INT | FLOAT, 4, sign;
    Maximum "maximum" ANY, 2, |a| maximum(a.from, a.x, a.y);
    Minimum "minimum" ANY, 2, |a| minimum(a.from, a.x, a.y);
    /// `maximum(x, +0)`, for an `x` that is never -0.
    Rectify "rectify" FLOAT, 1, |a| a.x.constant(0.0).max(a.x);
    Select "select" ANY, 1, |a| a.x.select(a.y, a.z);
    Convert "convert" ANY, 2, convert;
    /// `convert`, of whole numbers that the result can hold in 32 bits.
    Exact "exact" INT | F32, 1, |a| a.x.convert(held_as(a.to));
    /// `convert` to bf16 in fewer instructions: a tie goes away from zero, and all NaNs become one.
    Narrow "narrow" F32, 3, |a| quickly_to_bf16(a.x);
    BitcastConvert "bitcast_convert" INT | FLOAT, 1, bitcast;

    And "and" BOOL | INT, 1, |a| a.x & a.y;
    Or "or" BOOL | INT, 1, |a| a.x | a.y;
    Xor "xor" BOOL | INT, 1, |a| a.x ^ a.y;
    Not "not" BOOL | INT, 1, |a| !a.x;
    ShiftLeft "shift_left" INT, 3, |a| is_shift(a).select(a.x << a.y, 0);
    ShiftRightLogical "shift_right_logical" INT, 3, |a| is_shift(a).select(extend(a.x, a.from.bits(), false).ushr(a.y), 0);
    ShiftRightArithmetic "shift_right_arithmetic" INT, 3, |a| extend(a.x, a.from.bits(), true) >> is_shift(a).select(a.y, i64::from(a.from.bits()) - 1);
    /// `shift_right_arithmetic`, by less than the width.
    ShiftDown "shift_down" INT, 1, |a| a.x >> a.y;
    /// The upper half of the product of two `i32`.
    MultiplyHigh "multiply_high" INT, 1, |a| a.x.binary(Op::SMulHigh, a.y);
    Popcnt "popcnt" INT, 12, |a| count_ones(extend(a.x, a.from.bits(), false));
    CountLeadingZeros "count_leading_zeros" INT, 24, count_leading_zeros;

    Equal "compare.EQ" ANY, 1, |a| if a.from == Elem::Bool { !(a.x ^ a.y) } else { a.x.eq(a.y) };
    NotEqual "compare.NE" ANY, 1, |a| if a.from == Elem::Bool { a.x ^ a.y } else { a.x.ne(a.y) };
    Less "compare.LT" ANY, 1, |a| ordered(a.from, a.x).lt(ordered(a.from, a.y));
    LessOrEqual "compare.LE" ANY, 1, |a| ordered(a.from, a.x).le(ordered(a.from, a.y));
    Greater "compare.GT" ANY, 1, |a| ordered(a.from, a.x).gt(ordered(a.from, a.y));
    GreaterOrEqual "compare.GE" ANY, 1, |a| ordered(a.from, a.x).ge(ordered(a.from, a.y));
    /// An integer that sorts as the float does in IEEE 754's total order.
    TotalOrder "total_order" FLOAT, 3, |a| total_order(bitcast(a), a.to);
    IsFinite "is_finite" FLOAT, 2, |a| a.x.abs().lt(f64::INFINITY);

    Floor "floor" FLOAT, 2, |a| a.x.floor();
    Ceil "ceil" FLOAT, 2, |a| a.x.ceil();
    RoundNearestEven "round_nearest_even" FLOAT, 2, |a| a.x.round();
    RoundNearestAfz "round_nearest_afz" FLOAT, 5, round_away;
    Sqrt "sqrt" FLOAT, 20, |a| a.x.sqrt();
    Rsqrt "rsqrt" FLOAT, 40, |a| 1.0 / a.x.sqrt();
    Exponential "exponential" FLOAT, 16, |a| math::exp(a.x);
    ExponentialMinusOne "exponential_minus_one" FLOAT, 20, |a| math::expm1(a.x);
    Exp2 "exp2" FLOAT, 16, |a| math::exp2(a.x);
    Log "log" FLOAT, 24, |a| math::log(a.x);
    LogPlusOne "log_plus_one" FLOAT, 28, |a| math::log1p(a.x);
    Log2 "log2" FLOAT, 24, |a| math::log2(a.x);
    Power "power" INT | FLOAT, 80, |a| if a.from.is_float() { math::pow(a.x, a.y) } else { integer_power(a) };
    Cbrt "cbrt" FLOAT, 50, |a| math::cbrt(a.x);
    Logistic "logistic" FLOAT, 30, |a| math::logistic(a.x);
    Tanh "tanh" FLOAT, 30, |a| math::tanh(a.x);
    Erf "erf" FLOAT, 26, |a| math::erf(a.x);
    Erfc "erfc" FLOAT, 60, |a| math::erfc(a.x);
    Tan "tan" FLOAT, 40, |a| math::tan(a.x);
    Atan2 "atan2" FLOAT, 45, |a| math::atan2(a.x, a.y);
    Sine "sine" FLOAT, 24, |a| math::sin(a.x);
    Cosine "cosine" FLOAT, 24, |a| math::cos(a.x);
}

impl ElementOp {
    pub fn all() -> impl Iterator<Item = ElementOp> {
        ROWS.iter().map(|row| row.op)
    }

    pub fn named(name: &str) -> Option<ElementOp> {
        ROWS.iter().find(|row| row.name == name).map(|row| row.op)
    }

    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn instructions(self) -> i64 {
        self.row().instructions
    }

    pub fn is_comparison(self) -> bool {
        use ElementOp::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    pub fn commutes(self) -> bool {
        use ElementOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
        matches!(self, Add | Multiply | Maximum | Minimum | And | Or | Xor)
    }

    /// What stands before its name in that of a graph's op, unless no graph has such an op.
    pub fn dialect(self) -> Option<&'static str> {
        match self {
            ElementOp::Exact | ElementOp::Narrow | ElementOp::Rectify | ElementOp::TotalOrder => None,
            ElementOp::ShiftDown | ElementOp::MultiplyHigh => None,
            _ if self.is_comparison() => None,
            ElementOp::Erf | ElementOp::Erfc => Some("chlo."),
            _ => Some("stablehlo."),
        }
    }

    pub fn accepts(self, elem: Elem) -> bool {
        self.row().kinds & kind(elem) != 0
    }

    /// `from` is the type of the last operand, and `to` that of the result.
    pub fn call<'b>(self, operands: &[V<'b>], from: Elem, to: Elem) -> V<'b> {
        self.call_rounding(operands, from, to, |result| rounded(to, result))
    }

    /// Likewise with another way to round an f32 to the result's narrow float.
    pub fn call_rounding<'b>(
        self,
        operands: &[V<'b>],
        from: Elem,
        to: Elem,
        round: impl Fn(V<'b>) -> V<'b>,
    ) -> V<'b> {
        let lanes = operands.iter().map(|operand| operand.ty().lanes).max().unwrap_or(1);
        let operand = |i: usize| operands[i.min(operands.len() - 1)].splat(lanes);
        let result = (self.row().body)(Args { x: operand(0), y: operand(1), z: operand(2), from, to });
        // A lane may be wider than the result's type, so the result is rounded or wrapped, unless it must fit.
        match self {
            ElementOp::Select | ElementOp::BitcastConvert | ElementOp::Exact | ElementOp::Narrow => result,
            ElementOp::Abs | ElementOp::Negate | ElementOp::Maximum | ElementOp::Minimum
                if matches!(to, Elem::F16 | Elem::BF16) =>
            {
                result
            }
            // The only NaNs that these give are their operands' and the CPU's own.
            ElementOp::Add | ElementOp::Subtract | ElementOp::Multiply | ElementOp::Divide
                if to == Elem::BF16 =>
            {
                rounded_to_bf16(result)
            }
            _ if to.is_narrow_float() => round(result),
            ElementOp::Maximum | ElementOp::Minimum => result,
            _ if matches!(to, Elem::Int(_) | Elem::UInt(_)) => wrap_bits(to, result),
            _ => result,
        }
    }

    /// If terms may be combined in any order, the bits of the term that changes nothing.
    pub fn identity(self, elem: Elem, strict: bool) -> Option<u64> {
        let top_bit = 1u64 << (elem.bits() - 1);
        if let Elem::Float(kind) = elem {
            let has_infinity = kind.format().specials == Specials::Ieee;
            return match self {
                ElementOp::Add if !strict && kind.bits() >= 16 => Some(top_bit),
                ElementOp::Maximum if has_infinity => Some(kind.encode(f64::NEG_INFINITY)),
                ElementOp::Minimum if has_infinity => Some(kind.encode(f64::INFINITY)),
                _ => None,
            };
        }
        let is_signed = matches!(elem, Elem::Int(_) | Elem::Index);
        match self {
            ElementOp::Add | ElementOp::Or | ElementOp::Xor => Some(0),
            ElementOp::Multiply => Some(1),
            ElementOp::Maximum => Some(if is_signed { top_bit } else { 0 }),
            ElementOp::Minimum if is_signed => Some(top_bit - 1),
            ElementOp::Minimum | ElementOp::And => Some(top_bit | (top_bit - 1)),
            _ => None,
        }
    }
}

fn kind(elem: Elem) -> u8 {
    match elem {
        Elem::Bool => BOOL,
        Elem::Int(_) | Elem::UInt(_) | Elem::Index => INT,
        _ if elem.is_narrow_float() => HALF,
        Elem::F32 => F32,
        Elem::F64 => F64,
        _ => 0,
    }
}

/// Whether a fused multiply-add of these elements is an instruction of the target.
pub fn fuses_products(target: &Target, elem: Elem) -> bool {
    let arithmetic = match elem {
        Elem::F32 => Arithmetic::F32,
        Elem::F64 => Arithmetic::F64,
        _ => return false,
    };
    target.multiply(arithmetic).is_some_and(|multiply| multiply.op == Op::Fma)
}

pub fn is_supported(elem: Elem) -> bool {
    kind(elem) != 0
}
