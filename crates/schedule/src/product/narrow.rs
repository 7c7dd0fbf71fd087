//! Weights that stay in fewer bits than their products take, for their size or because a tile would wait for memory.

use crate::cost;
use crate::flow::{Contract, Fields, Operand};
use crate::{Options, Precision};
use cwise_ir::{Dense, Elem, Layout};
use cwise_kernel::{Arithmetic, Multiply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Narrow {
    /// f16, which a load widens.
    Halves,
    /// bf16, of which a lane holds those of two terms.
    UpperHalves,
    Fields(Fields),
    /// The unsigned codes of weights in blocks.
    Codes(Fields),
}

/// How a product goes through its weights.
pub struct WeightUse {
    pub multiply: Multiply,
    pub lanes: i64,
    /// The results that each weight goes into.
    pub reuse: i64,
    pub terms: i64,
    pub innermost_terms: i64,
    /// Whether other code uses the same weights for another number of results.
    pub varies: bool,
    /// All the constants that a run reads.
    pub constant_bytes: i64,
}

impl Narrow {
    /// How many times smaller the weights are.
    pub fn ratio(self) -> i64 {
        match self {
            Narrow::Halves | Narrow::UpperHalves => 2,
            Narrow::Fields(fields) | Narrow::Codes(fields) => fields.per_slot(),
        }
    }

    pub fn terms_per_lane(self) -> i64 {
        match self {
            Narrow::Halves => 1,
            Narrow::UpperHalves => 2,
            Narrow::Fields(fields) | Narrow::Codes(fields) => fields.per_slot(),
        }
    }

    /// The instructions that widen a vector, and also the registers that they need.
    pub fn instructions(self) -> i64 {
        match self {
            Narrow::Halves | Narrow::UpperHalves => 1,
            Narrow::Fields(Fields { are_signed_bytes: true, .. }) => 1,
            Narrow::Codes(_) => 2,
            Narrow::Fields(_) => 4,
        }
    }
}

/// The form in which constant weights are quickest to read, unless it is that of their products.
pub fn choose(weights: &Dense, contract: &Contract, usage: &WeightUse, options: &Options) -> Option<Narrow> {
    let target = &options.target;
    let WeightUse { multiply, lanes, reuse, terms, innermost_terms, varies, constant_bytes } = *usage;
    // Floats widen so cheaply that the form for one row also serves many.
    let reuse = if varies && multiply.arithmetic == Arithmetic::F32 { 1 } else { reuse };
    let waits = |widening| {
        options.wants_small()
            || cost::tile::waits_for_weights(target, multiply, lanes, reuse, constant_bytes, widening)
    };
    // This spares reading the weights to see how small they are.
    if !waits(0) {
        return None;
    }
    let narrow = match (weights.stored_elem(), multiply.arithmetic) {
        (Elem::F16 | Elem::F32, Arithmetic::F32) => match narrowest_allowed(weights, contract) {
            // Panels are addressed in whole f32.
            Elem::F16 if terms % 2 == 0 => Narrow::Halves,
            Elem::BF16 if innermost_terms % 2 == 0 => Narrow::UpperHalves,
            _ => return None,
        },
        (Elem::I8, Arithmetic::Pairs | Arithmetic::Quads) => {
            let least_bits = bits_needed(&weights.widen(Elem::I8)?);
            let slot_bits = 32 / multiply.arithmetic.group();
            let fits = |fields: &Fields| {
                (least_bits..slot_bits).contains(&fields.bits) && innermost_terms % fields.per_slot() == 0
            };
            let of_width =
                |bits: i64| Fields { bits, slot_bits, are_signed_bytes: bits == 8 && target.is_small_core };
            Narrow::Fields([2, 4, 8].map(of_width).into_iter().find(fits)?)
        }
        _ => return None,
    };
    waits(narrow.instructions()).then_some(narrow)
}

/// A type that holds the weights exactly, or else the one that they may be rounded to.
fn narrowest_allowed(weights: &Dense, contract: &Contract) -> Elem {
    match (weights.narrowest_float(), contract.precision) {
        (Elem::F32, Precision::Bf16) => Elem::BF16,
        (Elem::F32, Precision::F16) if is_within_f16(weights, contract) => Elem::F16,
        (exact, _) => exact,
    }
}

/// Whether the f32 weights of each result keep their digits in f16: none is too large, and the largest is not nearly subnormal.
fn is_within_f16(weights: &Dense, contract: &Contract) -> bool {
    let read = contract.layout(Operand::Weights);
    let distinct = read.dims().enumerate().filter(|&(d, (_, stride))| stride != 0 || d >= contract.out.len());
    let by_results = weights.view(&Layout::from_dims(distinct.map(|(_, dim)| dim), read.offset));
    by_results.bytes().as_chunks().0.chunks(contract.terms() as usize).all(|terms| {
        let largest = terms.iter().map(|&word| f32::from_le_bytes(word).abs().to_bits()).max().unwrap_or(0);
        largest == 0 || (1.0 / 4096.0..=65504.0).contains(&f32::from_bits(largest))
    })
}

/// The fewest bits, as a power of two, that hold each of these signed bytes.
fn bits_needed(weights: &Dense) -> i64 {
    let mut magnitudes = 0;
    for run in weights.bytes().chunks(4096) {
        magnitudes |= run.iter().fold(0, |all, &weight| all | (weight as i8 ^ weight as i8 >> 7));
        if magnitudes >= 8 {
            return 8;
        }
    }
    if magnitudes >= 2 { 4 } else { 2 }
}
