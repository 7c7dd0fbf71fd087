//! The pieces of a packed constant, and how each is still to be encoded.

use crate::winograd::Variant;
use cwise_ir::{Dense, Layout};

#[derive(Clone)]
pub struct Piece {
    pub values: Dense,
    /// Its offset counts the tensor's elements, and its strides those of `values`.
    pub layout: Layout,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Encoding {
    Plain,
    /// The values are filters, which are yet to be transformed.
    Winograd(&'static Variant),
    /// The values are bytes, which are yet to be squeezed.
    Fields(Fields),
    /// The values are words of codes, which are yet to be dealt out to their fields, and have these bits flipped.
    Codes {
        fields: Fields,
        flipped: u32,
    },
    /// The values are signed bytes, of which each element is to be a multiple of a run's sum.
    Sums {
        factor: i32,
    },
}

/// Small weights in fewer bits than their products take. Each slot, which a product reads as one number, holds a field
/// for each of several terms. A field is its weight less the least that it can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fields {
    pub bits: i64,
    pub slot_bits: i64,
    /// The fields are the weights themselves, for a target that can widen those.
    pub are_signed_bytes: bool,
}

impl Fields {
    /// The terms that share a slot.
    pub fn per_slot(self) -> i64 {
        self.slot_bits / self.bits
    }
}
