//! Elements to try a rule on, as their bits.

use cwise_ir::Elem;
use cwise_rules::Datum;
use fastrand::Rng;

pub fn encode(elem: Elem, number: f64) -> u64 {
    match elem {
        Elem::Float(kind) => kind.encode(number),
        Elem::Bool => u64::from(number != 0.0),
        _ => number as i64 as u64,
    }
}

/// A number of moderate size, on which a change of rounding has a small effect.
pub fn tame(rng: &mut Rng, elem: Elem) -> u64 {
    match elem {
        Elem::Bool => rng.u64(0..2),
        Elem::UInt(_) => rng.u64(0..100),
        Elem::Float(_) => encode(elem, (0.125 + 2.0 * rng.f64()) * if rng.bool() { 1.0 } else { -1.0 }),
        _ => rng.i64(-100..100) as u64,
    }
}

/// One of the numbers that rules single out, or that `literals` name.
pub fn special(rng: &mut Rng, elem: Elem, literals: &[Datum]) -> u64 {
    const FLOATS: &[f64] = &[0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 6.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let (low, high) = elem.integer_range();
    let named =
        Vec::from_iter(literals.iter().filter(|literal| matches!(literal, Datum::Int(_) | Datum::Float(_))));
    match rng.choice(named).filter(|_| rng.u8(..3) == 0) {
        Some(&Datum::Int(number)) if elem.is_integer() => number as u64,
        Some(number @ (Datum::Int(_) | Datum::Float(_))) => encode(elem, number.float().unwrap_or(0.0)),
        _ if !elem.is_integer() => encode(elem, FLOATS[rng.usize(..FLOATS.len())]),
        _ => [0, 1, -1, 2, 4, 3, 7, -6, low, high][rng.usize(..10)] as u64,
    }
}

/// Any number, and often one at an edge of its type.
pub fn awkward(rng: &mut Rng, elem: Elem, literals: &[Datum]) -> u64 {
    let all = u64::MAX >> (64 - elem.bits());
    all & match rng.u8(..8) {
        0 | 1 => tame(rng, elem),
        2..=4 => special(rng, elem, literals),
        // The neighbours of 0 are subnormal, and those of infinity are the greatest numbers.
        5 => special(rng, elem, literals).wrapping_add(rng.i64(-2..3) as u64),
        6 => (1u64 << rng.u32(..elem.bits())).wrapping_sub(rng.u64(0..2)),
        _ => rng.u64(..),
    }
}

/// Equal bits, or both NaN.
pub fn are_same(elem: Elem, a: u64, b: u64) -> bool {
    (a ^ b) << (64 - elem.bits()) == 0
        || elem.is_float() && elem.decode(a).is_nan() && elem.decode(b).is_nan()
}

pub fn show(elem: Elem, bits: u64) -> String {
    if elem.is_float() { format!("{:?}", elem.decode(bits)) } else { elem.decode_integer(bits).to_string() }
}

/// Every way to give each of some unknowns one of its `counts` values, if there are at most 2^24.
pub fn assignments(counts: Vec<u64>) -> Option<impl Iterator<Item = Vec<u64>>> {
    let total = counts
        .iter()
        .try_fold(1u64, |total, &count| Some(total * count).filter(|&total| total <= 1 << 24))?;
    let digits = move |number: u64| {
        counts
            .iter()
            .scan(number, |rest, &count| Some(std::mem::replace(rest, *rest / count) % count))
            .collect()
    };
    Some((0..total).map(digits))
}
