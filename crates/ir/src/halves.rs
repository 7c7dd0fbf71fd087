//! Floats that f16 holds exactly. These have no branch and no call, so that a loop over weights vectorises.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
/// The bits of f16's least normal number and of its greatest, as f32.
const LEAST_NORMAL: u32 = 113 << 23;
const GREATEST: u32 = 65504f32.to_bits();
/// From this to 1, f32 has the steps of f16's subnormal numbers.
const ANCHOR: f32 = 0.5;

/// A NaN is left out, since widening it might change its bits.
pub fn fits(bits: u32) -> bool {
    let magnitude = bits & !SIGN;
    let rounded = (f32::from_bits(magnitude) + ANCHOR) - ANCHOR;
    let is_normal = (LEAST_NORMAL..=GREATEST).contains(&magnitude) & (magnitude & 0x1fff == 0);
    is_normal | (magnitude == INFINITY) | ((magnitude < LEAST_NORMAL) & (rounded.to_bits() == magnitude))
}

/// The f16 for an f32 that [`fits`].
pub fn narrowed(bits: u32) -> u16 {
    let magnitude = bits & !SIGN;
    let subnormal = (f32::from_bits(magnitude) + ANCHOR).to_bits().wrapping_sub(ANCHOR.to_bits());
    let normal = (magnitude >> 13).wrapping_sub(112 << 10).min(0x7c00);
    ((bits & SIGN) >> 16 | if magnitude < LEAST_NORMAL { subnormal } else { normal }) as u16
}

#[cfg(test)]
mod tests {
    use half::f16;

    #[test]
    fn every_half_fits_and_comes_back_and_no_neighbour_fits() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let bits = half.to_f32().to_bits();
            assert_eq!(super::fits(bits), !half.is_nan(), "{half}");
            assert!(half.is_nan() || super::narrowed(bits) == half.to_bits(), "{half}");
            for other in (0..31).map(|bit| bits ^ 1 << bit) {
                let number = f32::from_bits(other);
                assert_eq!(super::fits(other), f16::from_f32(number).to_f32() == number, "{number}");
            }
        }
    }
}
