//! The operators and methods of a value under construction.

use crate::{Access, Inst, Op, Scalar, Stored, Ty, V};

/// A value, or a Rust number that takes the type of the value beside it.
pub trait Operand<'b> {
    fn beside(self, other: V<'b>) -> V<'b>;
}

impl<'b> Operand<'b> for V<'b> {
    fn beside(self, _: V<'b>) -> V<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: V<'b>) -> V<'b> {
        other.builder.float(other.ty(), self)
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: V<'b>) -> V<'b> {
        other.builder.bits(other.ty(), self)
    }
}

impl Access {
    /// All the lanes of a type, at their full width.
    pub fn whole(ty: Ty) -> Access {
        Access { stored: Stored::Whole, lanes: ty.lanes }
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident)*; binary: $($binary:ident $binary_op:ident)*;) => {
        $(pub fn $unary(self) -> V<'b> { self.builder.op(Op::$unary_op, self.ty(), &[self], 0) })*
        $(pub fn $binary(self, other: impl Operand<'b>) -> V<'b> { self.binary(Op::$binary_op, other) })*
    };
}

impl<'b> V<'b> {
    methods! {
        unary: abs Abs sqrt Sqrt floor Floor ceil Ceil trunc Trunc round Round round_f16 RoundF16;
        binary: dot_pairs DotPairs min Min max Max sdiv SDiv srem SRem udiv UDiv urem URem ushr UShr eq Eq ne Ne lt Lt le Le ult ULt;
    }

    pub fn ty(self) -> Ty {
        self.builder.definition(self.id).ty
    }

    /// The bits of a constant.
    pub fn as_const(self) -> Option<i64> {
        let inst = self.builder.definition(self.id);
        (inst.op == Op::Const).then_some(inst.imm)
    }

    /// The value of a constant float.
    pub fn as_float_const(self) -> Option<f64> {
        let bits = self.as_const()?;
        match self.ty().scalar {
            Scalar::F32 => Some(f32::from_bits(bits as u32).into()),
            Scalar::F64 => Some(f64::from_bits(bits as u64)),
            _ => None,
        }
    }

    /// That of a constant power of two, if it is a normal `f32`.
    fn exact_reciprocal(self) -> Option<f64> {
        const FRACTION: u64 = (1 << 52) - 1;
        let value = self.as_float_const().filter(|value| value.to_bits() & FRACTION == 0)?;
        Some(1.0 / value).filter(|&reciprocal| (reciprocal as f32).is_normal())
    }

    /// A constant of this value's type.
    pub fn constant(self, value: impl Operand<'b>) -> V<'b> {
        value.beside(self)
    }

    pub fn gt(self, other: impl Operand<'b>) -> V<'b> {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'b>) -> V<'b> {
        other.beside(self).le(self)
    }

    pub fn binary(self, op: Op, other: impl Operand<'b>) -> V<'b> {
        let [a, b] = same_lanes([self, other.beside(self)]);
        if a.ty() == self.builder.index_type() {
            // Addresses are sums of products, most of them trivial.
            match (op, a.as_const(), b.as_const()) {
                (Op::Add, Some(x), Some(y)) => return a.constant(x.wrapping_add(y)),
                (Op::Mul, Some(x), Some(y)) => return a.constant(x.wrapping_mul(y)),
                (Op::Add, Some(0), _) => return b,
                (Op::Add, _, Some(0)) | (Op::Mul, _, Some(1)) => return a,
                _ => {}
            }
        }
        if op == Op::Div
            && let Some(reciprocal) = b.exact_reciprocal()
        {
            return a * reciprocal;
        }
        let compares = matches!(op, Op::Eq | Op::Ne | Op::Lt | Op::Le | Op::ULt);
        self.builder.op(op, if compares { a.ty().of(Scalar::Bool) } else { a.ty() }, &[a, b], 0)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> V<'b> {
        let operands = same_lanes([self, factor.beside(self), addend.beside(self)]);
        self.builder.op(Op::Fma, operands[0].ty(), &operands, 0)
    }

    /// `then` in the lanes where this `Bool` holds, and `otherwise` in the rest.
    pub fn select(self, then: V<'b>, otherwise: impl Operand<'b>) -> V<'b> {
        let operands = same_lanes([self, then, otherwise.beside(then)]);
        match self.as_const() {
            Some(holds) => operands[if holds != 0 { 1 } else { 2 }],
            None => self.builder.op(Op::Select, operands[1].ty(), &operands, 0),
        }
    }

    pub fn convert(self, to: Scalar) -> V<'b> {
        self.change(Op::Convert, to)
    }

    /// A scalar integer, as a counter or an offset.
    pub fn to_index(self) -> V<'b> {
        self.convert(self.builder.index_type().scalar)
    }

    pub fn bitcast(self, to: Scalar) -> V<'b> {
        self.change(Op::Bitcast, to)
    }

    fn change(self, op: Op, to: Scalar) -> V<'b> {
        if self.ty().scalar == to { self } else { self.builder.op(op, self.ty().of(to), &[self], 0) }
    }

    /// A scalar in every lane. A vector stays as it is.
    pub fn splat(self, lanes: u8) -> V<'b> {
        let ty = Ty::new(self.ty().scalar, lanes);
        match self.as_const() {
            _ if self.ty().is_vector() || lanes == 1 => self,
            Some(bits) => self.builder.bits(ty, bits),
            None => self.builder.op(Op::Splat, ty, &[self], 0),
        }
    }

    /// One lane of a vector. A scalar stays as it is.
    pub fn lane(self, lane: usize) -> V<'b> {
        let ty = Ty::new(self.ty().scalar, 1);
        if self.ty().is_vector() { self.builder.op(Op::Extract, ty, &[self], lane as i64) } else { self }
    }

    pub fn with_lane(self, lane: usize, value: V<'b>) -> V<'b> {
        self.builder.op(Op::Insert, self.ty(), &[self, value], lane as i64)
    }

    /// Whether any lane holds.
    pub fn any(self) -> V<'b> {
        if self.ty().is_vector() { self.builder.op(Op::Any, Ty::BOOL, &[self], 0) } else { self }
    }

    /// This pointer, moved by some bytes.
    pub fn offset(self, bytes: impl Operand<'b>) -> V<'b> {
        let bytes = bytes.beside(self.builder.index(0));
        if bytes.as_const() == Some(0) {
            self
        } else {
            self.builder.op(Op::Offset, Ty::PTR, &[self, bytes], 0)
        }
    }

    pub fn load(self, offset: i64, ty: Ty) -> V<'b> {
        self.load_as(offset, ty, Access::whole(ty))
    }

    pub fn load_as(self, offset: i64, ty: Ty, access: Access) -> V<'b> {
        self.builder.inst(Inst { access, ..Inst::new(Op::Load, ty, &[self.id], offset) })
    }

    pub fn store(self, offset: i64, value: V<'b>) {
        self.store_as(offset, value, Access::whole(value.ty()));
    }

    pub fn store_as(self, offset: i64, value: V<'b>, access: Access) {
        self.builder.inst(Inst { access, ..Inst::new(Op::Store, value.ty(), &[self.id, value.id], offset) });
    }
}

fn same_lanes<const N: usize>(values: [V; N]) -> [V; N] {
    let lanes = values.iter().map(|value| value.ty().lanes).max().unwrap_or(1);
    if lanes == 1 { values } else { values.map(|value| value.splat(lanes)) }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident $($left:ty)?;)*) => {$(
        impl<'b, T: Operand<'b>> std::ops::$trait<T> for V<'b> {
            type Output = V<'b>;

            fn $method(self, other: T) -> V<'b> {
                self.binary(Op::$op, other)
            }
        }

        $(impl<'b> std::ops::$trait<V<'b>> for $left {
            type Output = V<'b>;

            fn $method(self, other: V<'b>) -> V<'b> {
                self.beside(other).binary(Op::$op, other)
            }
        })?
    )*};
}

operators! {
    Add add Add f64;
    Sub sub Sub f64;
    Mul mul Mul f64;
    Div div Div f64;
    BitAnd bitand And;
    BitOr bitor Or;
    BitXor bitxor Xor;
    Shl shl Shl;
    Shr shr SShr;
}

impl<'b> std::ops::Neg for V<'b> {
    type Output = V<'b>;

    fn neg(self) -> V<'b> {
        self.builder.op(Op::Neg, self.ty(), &[self], 0)
    }
}

impl<'b> std::ops::Not for V<'b> {
    type Output = V<'b>;

    fn not(self) -> V<'b> {
        self ^ -1
    }
}
