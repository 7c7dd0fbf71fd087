//! The numbers that an element's bits stand for.

use crate::{Elem, FloatKind};
use half::{bf16, f16};

impl FloatKind {
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            FloatKind::F16 => f16::from_bits(bits as u16).to_f64_const(),
            FloatKind::BF16 => bf16::from_bits(bits as u16).to_f64_const(),
            FloatKind::F32 => f32::from_bits(bits as u32).into(),
            FloatKind::F64 => f64::from_bits(bits),
        }
    }

    /// The bits of the nearest value; a tie goes to the even one.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            FloatKind::F16 => f16::from_f32_const(round_to_odd(value)).to_bits().into(),
            FloatKind::BF16 => bf16::from_f32_const(round_to_odd(value)).to_bits().into(),
            FloatKind::F32 => (value as f32).to_bits().into(),
            FloatKind::F64 => value.to_bits(),
        }
    }
}

/// Of the two `f32` values around an inexact one, picks the odd, so that rounding again is as good as once.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

impl Elem {
    /// The integer that the low bits of `bits` stand for.
    pub fn decode_integer(self, bits: u64) -> i128 {
        let unused = 64 - self.bits().min(64);
        match self {
            Elem::Int(_) | Elem::Index => ((bits << unused) as i64 >> unused).into(),
            _ => (bits << unused >> unused).into(),
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn integer_range(self) -> (i128, i128) {
        let width = self.bits().min(64);
        match self {
            Elem::Int(_) | Elem::Index => (-1 << (width - 1), (1 << (width - 1)) - 1),
            _ => (0, (1 << width) - 1),
        }
    }

    /// The value of a real element, rounded if it is an integer of more than 53 bits.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Elem::Float(kind) => kind.decode(bits),
            _ => self.decode_integer(bits) as f64,
        }
    }
}
