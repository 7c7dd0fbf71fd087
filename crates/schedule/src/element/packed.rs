//! Element-wise ops on bytes or halves that lie side by side in each lane. A `Bool` is a part that holds 0 or 1.

use super::ElementOp;
use cwise_ir::Elem;
use cwise_kernel::{Op, V};

/// How a word is cut into elements.
#[derive(Clone, Copy)]
pub struct Parts {
    pub bits: i64,
    /// The lowest bit of each part.
    ones: i64,
    add: Op,
    subtract: Op,
    /// Without a sign.
    least: Op,
}

const BYTES: Parts =
    Parts { bits: 8, ones: 0x0101_0101, add: Op::AddQuads, subtract: Op::SubQuads, least: Op::MinQuads };
const HALVES: Parts =
    Parts { bits: 16, ones: 0x0001_0001, add: Op::AddPairs, subtract: Op::SubPairs, least: Op::MinPairs };

/// The operands, of which the last is repeated if there are fewer than three.
#[derive(Clone, Copy)]
pub struct PackedArgs<'b> {
    pub parts: Parts,
    pub x: V<'b>,
    pub y: V<'b>,
    pub z: V<'b>,
    pub is_signed: bool,
    /// The second operand, if that is a constant.
    pub amount: i64,
}

pub type PackedBody = for<'b> fn(PackedArgs<'b>) -> V<'b>;

impl Parts {
    pub fn of(elem: Elem) -> Option<Parts> {
        match elem {
            Elem::Bool | Elem::Int(8) | Elem::UInt(8) => Some(BYTES),
            Elem::Int(16) | Elem::UInt(16) => Some(HALVES),
            _ => None,
        }
    }

    pub fn can_hold(self, elem: Elem) -> bool {
        elem == Elem::Bool || Parts::of(elem).is_some_and(|own| own.bits == self.bits)
    }

    fn mask(self) -> i64 {
        (1 << self.bits) - 1
    }

    /// A word with the low bits of this number in each part.
    pub fn repeated(self, number: V) -> V {
        match number.as_const() {
            Some(bits) => number.constant((bits & self.mask()) * self.ones),
            None => (number & self.mask()) * self.ones,
        }
    }

    pub fn is_not_zero(self, x: V) -> V {
        x.binary(self.least, self.ones)
    }

    fn negated(self, x: V) -> V {
        x.constant(0).binary(self.subtract, x)
    }

    fn select<'b>(self, holds: V<'b>, then: V<'b>, otherwise: V<'b>) -> V<'b> {
        otherwise ^ ((then ^ otherwise) & self.negated(holds))
    }

    /// Shifts without a sign, to the left if the amount is positive.
    fn shifted(self, x: V, amount: i64) -> V {
        match amount {
            0.. => (x << amount) & (((self.mask() << amount) & self.mask()) * self.ones),
            _ => x.ushr(-amount) & ((self.mask() >> -amount) * self.ones),
        }
    }
}

impl<'b> PackedArgs<'b> {
    /// Parts whose order without a sign is that of the elements. It is its own inverse.
    fn ordered(self, x: V<'b>) -> V<'b> {
        if self.is_signed { x ^ (self.parts.ones << (self.parts.bits - 1)) } else { x }
    }

    fn minimum(self, x: V<'b>, y: V<'b>) -> V<'b> {
        self.ordered(self.ordered(x).binary(self.parts.least, self.ordered(y)))
    }

    fn maximum(self, x: V<'b>, y: V<'b>) -> V<'b> {
        x ^ y ^ self.minimum(x, y)
    }

    fn is_less(self, x: V<'b>, y: V<'b>) -> V<'b> {
        self.parts.is_not_zero(self.ordered(x).binary(self.parts.least, self.ordered(y)) ^ self.ordered(y))
    }

    /// With every other part cleared, no product reaches into the next one's place.
    fn times_amount(self) -> V<'b> {
        let Parts { bits, .. } = self.parts;
        let alternate: i64 = if bits == 8 { 0x00ff_00ff } else { 0xffff };
        let product = |x: V<'b>| ((x & alternate) * (self.amount & self.parts.mask())) & alternate;
        product(self.x) | (product(self.x.ushr(bits)) << bits)
    }

    fn shifted_with_sign(self) -> V<'b> {
        let sign = self.parts.ones << (self.parts.bits - 1);
        self.parts.shifted(self.x ^ sign, -self.amount).binary(self.parts.subtract, sign >> self.amount)
    }
}

/// What an op does to parts, if it has a way. `from` is the type of its last operand, and `amount` its second if that is
/// a constant.
pub fn packed_body(op: ElementOp, from: Elem, to: Elem, amount: Option<i64>) -> Option<PackedBody> {
    use ElementOp::*;
    let is_bool = from == Elem::Bool;
    let is_shift = amount.is_some_and(|amount| (0..from.bits().into()).contains(&amount));
    Some(match op {
        Or => |a| a.x | a.y,
        Add | Maximum if is_bool => |a| a.x | a.y,
        And => |a| a.x & a.y,
        Multiply | Minimum if is_bool => |a| a.x & a.y,
        Xor => |a| a.x ^ a.y,
        Not if is_bool => |a| a.x ^ a.parts.ones,
        Not => |a| !a.x,
        Add => |a| a.x.binary(a.parts.add, a.y),
        Subtract => |a| a.x.binary(a.parts.subtract, a.y),
        Multiply if amount.is_some() => |a| a.times_amount(),
        Negate => |a| a.parts.negated(a.x),
        Abs if matches!(from, Elem::Int(_)) => |a| a.x.binary(a.parts.least, a.parts.negated(a.x)),
        Minimum => |a| a.minimum(a.x, a.y),
        Maximum => |a| a.maximum(a.x, a.y),
        Select => |a| a.parts.select(a.x, a.y, a.z),
        Convert if to == Elem::Bool => |a| a.parts.is_not_zero(a.x),
        Convert | Exact | BitcastConvert => |a| a.x,
        ShiftLeft if is_shift => |a| a.parts.shifted(a.x, a.amount),
        ShiftRightLogical if is_shift => |a| a.parts.shifted(a.x, -a.amount),
        ShiftRightArithmetic if is_shift => |a| a.shifted_with_sign(),
        Equal => |a| a.parts.is_not_zero(a.x ^ a.y) ^ a.parts.ones,
        NotEqual => |a| a.parts.is_not_zero(a.x ^ a.y),
        Less => |a| a.is_less(a.x, a.y),
        LessOrEqual => |a| a.is_less(a.y, a.x) ^ a.parts.ones,
        Greater => |a| a.is_less(a.y, a.x),
        GreaterOrEqual => |a| a.is_less(a.x, a.y) ^ a.parts.ones,
        _ => return None,
    })
}
