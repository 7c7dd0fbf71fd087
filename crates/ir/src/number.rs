//! The numbers that an element's bits stand for.

use crate::Elem;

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
