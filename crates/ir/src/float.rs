//! The kinds of floating-point number, and the values that their bits stand for.

/// Which bit patterns of a format are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The greatest exponent holds the infinities and NaNs.
    Ieee,
    /// There is no infinity, and the greatest magnitude is NaN.
    TopIsNan,
    /// There is no infinity, and what would be -0 is NaN.
    NegativeZeroIsNan,
    /// Every pattern is finite.
    None,
}

/// A sign, an exponent and a fraction. A format without a fraction has no sign and no zero either.
#[derive(Clone, Copy, Debug)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

macro_rules! kinds {
    ($($kind:ident $name:literal $exponent:literal $fraction:literal $bias:literal $specials:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum FloatKind {
            $($kind,)*
        }

        impl FloatKind {
            pub const ALL: &[FloatKind] = &[$(FloatKind::$kind,)*];

            /// Its name in MLIR.
            pub fn name(self) -> &'static str {
                match self {
                    $(FloatKind::$kind => $name,)*
                }
            }

            pub fn format(self) -> FloatFormat {
                match self {
                    $(FloatKind::$kind => FloatFormat {
                        exponent_bits: $exponent,
                        fraction_bits: $fraction,
                        bias: $bias,
                        specials: Specials::$specials,
                    },)*
                }
            }
        }
    };
}

// The numbers are the bits of the exponent, those of the fraction, and the bias.
kinds! {
    F16 "f16" 5 10 15 Ieee;
    BF16 "bf16" 8 7 127 Ieee;
    F32 "f32" 8 23 127 Ieee;
    F64 "f64" 11 52 1023 Ieee;
    F8E3M4 "f8E3M4" 3 4 3 Ieee;
    F8E4M3 "f8E4M3" 4 3 7 Ieee;
    F8E4M3FN "f8E4M3FN" 4 3 7 TopIsNan;
    F8E4M3FNUZ "f8E4M3FNUZ" 4 3 8 NegativeZeroIsNan;
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" 4 3 11 NegativeZeroIsNan;
    F8E5M2 "f8E5M2" 5 2 15 Ieee;
    F8E5M2FNUZ "f8E5M2FNUZ" 5 2 16 NegativeZeroIsNan;
    F8E8M0FNU "f8E8M0FNU" 8 0 127 TopIsNan;
    F6E2M3FN "f6E2M3FN" 2 3 1 None;
    F6E3M2FN "f6E3M2FN" 3 2 3 None;
    F4E2M1FN "f4E2M1FN" 2 1 1 None;
}

impl FloatKind {
    pub fn named(name: &str) -> Option<FloatKind> {
        FloatKind::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    pub fn bits(self) -> u32 {
        let format = self.format();
        u32::from(format.is_signed()) + format.magnitude_bits()
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            FloatKind::F16 => half::f16::from_bits(bits as u16).to_f64_const(),
            FloatKind::BF16 => half::bf16::from_bits(bits as u16).to_f64_const(),
            FloatKind::F32 => f32::from_bits(bits as u32).into(),
            FloatKind::F64 => f64::from_bits(bits),
            _ => self.format().decode(bits),
        }
    }

    /// The bits of the nearest value; a tie goes to the even one.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            FloatKind::F16 => half::f16::from_f32_const(round_to_odd(value)).to_bits().into(),
            FloatKind::BF16 => half::bf16::from_f32_const(round_to_odd(value)).to_bits().into(),
            FloatKind::F32 => (value as f32).to_bits().into(),
            FloatKind::F64 => value.to_bits(),
            _ => self.format().encode(value),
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

impl FloatFormat {
    pub fn is_signed(self) -> bool {
        self.fraction_bits > 0
    }

    pub fn magnitude_bits(self) -> u32 {
        self.exponent_bits + self.fraction_bits
    }

    /// The bits of the greatest finite value.
    pub fn greatest(self) -> u64 {
        let top = (1 << self.magnitude_bits()) - 1;
        match self.specials {
            Specials::Ieee => top - (1 << self.fraction_bits),
            Specials::TopIsNan => top - 1,
            Specials::NegativeZeroIsNan | Specials::None => top,
        }
    }

    /// What a value past the greatest becomes: an infinity, else NaN, else the greatest.
    pub fn overflow(self) -> u64 {
        self.greatest() + u64::from(self.specials != Specials::None)
    }

    /// What NaN becomes. A format that lacks it takes -0, as in XLA.
    pub fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.overflow() | 1 << (self.fraction_bits - 1),
            _ => self.greatest() + 1,
        }
    }

    fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & ((1 << self.magnitude_bits()) - 1);
        let is_negative = self.is_signed() && bits >> self.magnitude_bits() & 1 == 1;
        let value = match self.specials {
            Specials::Ieee if magnitude == self.overflow() => f64::INFINITY,
            Specials::NegativeZeroIsNan if magnitude == 0 && is_negative => f64::NAN,
            _ if magnitude > self.greatest() => f64::NAN,
            _ if !self.is_signed() => 2f64.powi(magnitude as i32 - self.bias),
            _ => {
                let exponent = (magnitude >> self.fraction_bits).max(1);
                let digits = magnitude - ((exponent - 1) << self.fraction_bits);
                digits as f64 * 2f64.powi(exponent as i32 - self.bias - self.fraction_bits as i32)
            }
        };
        if is_negative { -value } else { value }
    }

    fn encode(self, value: f64) -> u64 {
        if !self.is_signed() && value < 0.0 {
            return self.nan();
        }
        let magnitude = if value.is_nan() { self.nan() } else { self.encode_magnitude(value.abs()) };
        let has_sign = self.is_signed() && (magnitude != 0 || self.specials != Specials::NegativeZeroIsNan);
        magnitude | u64::from(has_sign && value.is_sign_negative()) << self.magnitude_bits()
    }

    fn encode_magnitude(self, value: f64) -> u64 {
        let least_exponent = i32::from(self.is_signed()) - self.bias;
        let exponent = ((value.to_bits() >> 52) as i32 - 1023).clamp(least_exponent, 256);
        let digits = (value * 2f64.powi(self.fraction_bits as i32 - exponent)).round_ties_even();
        let bits = f64::from((exponent + self.bias - 1) << self.fraction_bits) + digits;
        (bits as u64).min(self.overflow())
    }
}

#[test]
fn small_floats_have_their_published_ranges_and_round_to_even() {
    let greatest = [15.5, 240.0, 448.0, 240.0, 30.0, 57344.0, 57344.0, 2f64.powi(127), 7.5, 28.0, 6.0];
    for (&kind, greatest) in FloatKind::ALL[4..].iter().zip(greatest) {
        assert_eq!(kind.decode(kind.format().greatest()), greatest, "{kind}");
        for bits in (0..1 << kind.bits()).filter(|&bits| !kind.decode(bits).is_nan()) {
            assert_eq!(kind.encode(kind.decode(bits)), bits, "{kind}");
        }
        for bits in (0..kind.format().greatest()).filter(|_| kind.format().is_signed()) {
            let middle = (kind.decode(bits) + kind.decode(bits + 1)) / 2.0;
            assert_eq!(kind.encode(middle), bits + bits % 2, "{kind}");
        }
    }
    assert_eq!(FloatKind::F8E4M3FN.encode(-465.0), 0xff);
    assert_eq!(FloatKind::F4E2M1FN.encode(f64::INFINITY), 7);
    assert_eq!(FloatKind::F8E5M2FNUZ.encode(-0.0), 0);
}
