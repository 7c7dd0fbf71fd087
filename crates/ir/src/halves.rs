//! The bits of an f32 in 16. These have no branch and no call, so that a loop over weights vectorises.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
/// The bits of f16's least normal number and of its greatest, as f32.
const LEAST_NORMAL: u32 = 113 << 23;
const GREATEST: u32 = 65504f32.to_bits();
/// From this to 1, f32 has the steps of f16's subnormal numbers.
const ANCHOR: f32 = 0.5;

/// Whether f16 holds it exactly. A NaN is left out, since widening it might change its bits.
pub fn fits(bits: u32) -> bool {
    let magnitude = bits & !SIGN;
    let rounded = (f32::from_bits(magnitude) + ANCHOR) - ANCHOR;
    let is_normal = (LEAST_NORMAL..=GREATEST).contains(&magnitude) & (magnitude & 0x1fff == 0);
    is_normal | (magnitude == INFINITY) | ((magnitude < LEAST_NORMAL) & (rounded.to_bits() == magnitude))
}

/// The nearest f16, unless it is a NaN.
pub fn to_f16(bits: u32) -> u16 {
    let magnitude = bits & !SIGN;
    let subnormal = (f32::from_bits(magnitude) + ANCHOR).to_bits().wrapping_sub(ANCHOR.to_bits());
    let normal = (to_even(magnitude, 13) >> 13).wrapping_sub(112 << 10).min(0x7c00);
    ((bits & SIGN) >> 16 | if magnitude < LEAST_NORMAL { subnormal } else { normal }) as u16
}

pub fn to_bf16(bits: u32) -> u16 {
    let quiet = if bits & 0xffff == 0 { bits } else { bits | 1 << 22 };
    ((if bits & !SIGN > INFINITY { quiet } else { to_even(bits, 16) }) >> 16) as u16
}

/// Adds what makes cutting off so many bits round to the nearest, and a tie to even.
fn to_even(bits: u32, cut: u32) -> u32 {
    bits.wrapping_add((1 << (cut - 1)) - 1 + (bits >> cut & 1))
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    #[test]
    fn every_half_fits_and_comes_back_and_no_neighbour_fits() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let bits = half.to_f32().to_bits();
            assert_eq!(super::fits(bits), !half.is_nan(), "{half}");
            assert!(half.is_nan() || super::to_f16(bits) == half.to_bits(), "{half}");
            for other in (0..31).map(|bit| bits ^ 1 << bit) {
                let number = f32::from_bits(other);
                assert_eq!(super::fits(other), f16::from_f32(number).to_f32() == number, "{number}");
                if !number.is_nan() {
                    assert_eq!(super::to_f16(other), f16::from_f32(number).to_bits(), "{number}");
                    assert_eq!(super::to_bf16(other), bf16::from_f32(number).to_bits(), "{number}");
                }
            }
        }
    }
}
