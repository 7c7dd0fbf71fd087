//! How elements lie in memory and in registers.
//!
//! Integers narrower than 32 bits are held extended, and floats narrower than that as the f32 of the same value.

use super::bits::{as_integer, wrap_bits};
use cwise_ir::{Elem, FloatFormat, Specials};
use cwise_kernel::{Builder, Scalar, Stored, Ty, V};

/// The scalar that holds an element in a register.
pub fn held_as(elem: Elem) -> Scalar {
    match (elem, elem.bits()) {
        (Elem::Bool, _) => Scalar::Bool,
        (Elem::Float(_), 64) => Scalar::F64,
        (Elem::Float(_), _) => Scalar::F32,
        (_, 64) => Scalar::I64,
        _ => Scalar::I32,
    }
}

/// The scalar that an element is loaded as, and its form in memory.
pub fn stored_as(elem: Elem) -> (Scalar, Stored) {
    match (elem, elem.bytes()) {
        (Elem::Int(_), 1) => (Scalar::I32, Stored::I8),
        (Elem::Int(_), 2) => (Scalar::I32, Stored::I16),
        (_, 1) => (Scalar::I32, Stored::U8),
        (_, 2) => (Scalar::I32, Stored::U16),
        _ => (held_as(elem), Stored::Whole),
    }
}

/// The element that was loaded as `bits`.
pub fn from_stored(elem: Elem, bits: V) -> V {
    match elem {
        Elem::Bool => bits.ne(0),
        Elem::BF16 => (bits << 16).bitcast(Scalar::F32),
        Elem::Float(kind) if elem.is_narrow_float() => widen(kind.format(), bits).bitcast(Scalar::F32),
        _ if elem.bits() < 8 => wrap_bits(elem, bits),
        _ => bits.bitcast(held_as(elem)),
    }
}

/// What to store for an element. An f32 is rounded to a narrower float.
pub fn to_stored(elem: Elem, value: V) -> V {
    match elem {
        Elem::Bool => value.select(value.builder.bits(Ty::I32, 1), 0),
        Elem::BF16 => as_integer(rounded(elem, value)).ushr(16),
        Elem::Float(kind) if elem.is_narrow_float() => narrow(kind.format(), value),
        _ => value,
    }
}

/// Likewise for a value that the element can hold as it is.
pub fn to_stored_exactly(elem: Elem, value: V) -> V {
    if elem == Elem::BF16 { as_integer(value).ushr(16) } else { to_stored(elem, value) }
}

/// The f32 that equals the narrow float nearest to an f32.
pub fn rounded(elem: Elem, value: V) -> V {
    match elem {
        Elem::BF16 => {
            let quiet = as_integer(value) & !0xffff | 0x40_0000;
            value.eq(value).select(rounded_to_bf16(value), quiet.bitcast(Scalar::F32))
        }
        Elem::F16 => rounded_to_f16(value),
        _ => from_stored(elem, to_stored(elem, value)),
    }
}

/// A NaN must have no bits that bf16 lacks.
pub fn rounded_to_bf16(value: V) -> V {
    let bits = as_integer(value);
    ((bits + 0x7fff + (bits.ushr(16) & 1)) & !0xffff).bitcast(Scalar::F32)
}

pub fn quickly_to_bf16(value: V) -> V {
    let raised = value.eq(value).select(as_integer(value) + 0x8000, i64::from(f32::NAN.to_bits()));
    (raised & !0xffff).bitcast(Scalar::F32)
}

fn rounded_to_f16(value: V) -> V {
    const FRACTION_BITS: i64 = 10;
    const LEAST_EXPONENT: i64 = -14;
    const GREATEST: f64 = 65504.0;
    // The bits of the value of the last digit, and of its reciprocal.
    let unit = (as_integer(value) & 0xff << 23).max((127 + LEAST_EXPONENT) << 23) - (FRACTION_BITS << 23);
    let reciprocal = unit.constant(254 << 23) - unit;
    let nearest = (value * reciprocal.bitcast(Scalar::F32)).round() * unit.bitcast(Scalar::F32);
    nearest.abs().gt(GREATEST).select(nearest * 2f64.powi(127), nearest)
}

const F32_NAN: i64 = 0x7fc0_0000;

/// The bits of the f32 that equals a narrow float.
fn widen(format: FloatFormat, bits: V) -> V {
    let fraction = i64::from(format.fraction_bits);
    let width = i64::from(format.magnitude_bits());
    let bias = i64::from(format.bias);
    if !format.is_signed() {
        return bits.eq(0xff).select(bits.constant(F32_NAN), (bits << 23).max(1 << 22));
    }
    let magnitude = bits & ((1 << width) - 1);
    let sign = bits & 1 << width;
    let shifted = magnitude << (23 - fraction);
    let is_finite = magnitude.le(format.greatest() as i64);
    let subnormal = magnitude.convert(Scalar::F32) * 2f64.powi((1 - bias - fraction) as i32);
    let finite = magnitude.lt(1 << fraction).select(as_integer(subnormal), shifted + ((127 - bias) << 23));
    let unsigned = match format.specials {
        Specials::Ieee => is_finite.select(finite, shifted | 0xff << 23),
        Specials::TopIsNan => is_finite.select(finite, F32_NAN),
        Specials::NegativeZeroIsNan => bits.ne(1 << width).select(finite, F32_NAN),
        Specials::None => finite,
    };
    unsigned | sign << (31 - width)
}

/// The bits of the narrow float that is nearest to an f32.
fn narrow(format: FloatFormat, value: V) -> V {
    let fraction = i64::from(format.fraction_bits);
    let width = i64::from(format.magnitude_bits());
    let bias = i64::from(format.bias);
    let magnitude = value.abs();
    let bits = as_integer(value.abs());
    let dropped = 23 - fraction;
    if !format.is_signed() {
        let rounded = bits.ge(3 << 21).select((bits + (1 << 22)).ushr(23), 0);
        return value.ge(0.0).select(rounded, 0xff);
    }
    // Adding this leaves a subnormal's digits, rounded, at the end of the sum's.
    let shifter = 2f64.powi((dropped + 1 - bias) as i32);
    let subnormal = as_integer(magnitude + shifter) - i64::from((shifter as f32).to_bits());
    let rounding = (1 << (dropped - 1)) - 1 - ((127 - bias) << 23);
    let normal = (bits + rounding + (bits.ushr(dropped) & 1)).ushr(dropped).min(format.overflow() as i64);
    let number = magnitude.lt(2f64.powi(1 - format.bias)).select(subnormal, normal);
    let mut nan = bits.constant(format.nan() as i64);
    if format.specials == Specials::Ieee {
        let payload = bits.ushr(dropped) & ((1 << fraction) - 1);
        nan = payload.eq(0).select(nan, payload | format.overflow() as i64);
    }
    let unsigned = value.eq(value).select(number, nan);
    let signed = unsigned | (as_integer(value).ushr(31 - width) & 1 << width);
    if format.specials == Specials::NegativeZeroIsNan { unsigned.ne(0).select(signed, 0) } else { signed }
}

/// The lane that stands for the element with these bits, as [`from_stored`] expects it.
pub fn stored_bits(elem: Elem, bits: u64) -> i64 {
    let unused = 64 - elem.bits();
    if matches!(elem, Elem::Int(_)) { (bits << unused) as i64 >> unused } else { bits as i64 }
}

pub fn constant(builder: &Builder, elem: Elem, bits: u64) -> V<'_> {
    match elem {
        Elem::Bool => builder.bits(Ty::BOOL, i64::from(bits != 0)),
        _ => from_stored(elem, builder.bits(Ty::new(stored_as(elem).0, 1), stored_bits(elem, bits))),
    }
}
