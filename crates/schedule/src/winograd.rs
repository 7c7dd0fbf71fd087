//! Winograd's convolution with 3x3 filters: `A (G g Gᵀ ⊙ B d Bᵀ) Aᵀ` gives a square of results from one product for
//! each cell of the square of inputs `d` under it.
//!
//! `G` is scaled to whole numbers, so that the same steps are exact on integers. The last step takes the scale out.

use cwise_ir::{Dense, Elem, Layout, halves};
use cwise_kernel::V;
use std::ops::{Add, Mul};

/// A transform along one side of a square.
pub type Line = for<'b> fn(&[V<'b>]) -> Vec<V<'b>>;

pub struct Variant {
    /// The side of a square of results. That of the inputs is two more.
    pub side: i64,
    /// `B`.
    pub input_line: Line,
    /// `A`.
    pub result_line: Line,
    /// About how many cycles `B` and `A` take for a whole square of one vector of channels.
    pub input_cycles: f64,
    pub result_cycles: f64,
    /// `G`.
    filter: &'static [[i8; 3]],
    /// The results come out `odd << shift` times too large.
    odd: u32,
    pub shift: u32,
    /// The most by which a transformed input and a transformed weight exceed the largest plain one.
    pub input_growth: f64,
    pub weight_growth: f64,
    /// Whether each result is computed from its own window alone. If not, the other cells of the square cancel out
    /// only in exact arithmetic: in floats, one large value or NaN there would ruin it.
    pub keeps_to_window: bool,
}

/// No two have squares of one size.
impl PartialEq for Variant {
    fn eq(&self, other: &Variant) -> bool {
        self.side == other.side
    }
}

impl Eq for Variant {}

impl std::hash::Hash for Variant {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.side.hash(state);
    }
}

pub const VARIANTS: [Variant; 2] = [
    Variant {
        side: 2,
        input_line: |d| vec![d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        result_line: |m| vec![m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        input_cycles: 60.0,
        result_cycles: 50.0,
        filter: &[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
        odd: 1,
        shift: 2,
        input_growth: 4.0,
        weight_growth: 9.0,
        keeps_to_window: true,
    },
    Variant {
        side: 4,
        input_line: |d| {
            let even = plus(d[4], -4, d[2]);
            let odd = plus(d[3], -4, d[1]);
            let outer = d[4] - d[2];
            let inner = d[3] - d[1];
            let ends = [plus(outer, 4, d[0] - d[2]), plus(d[5] - d[3], -4, inner)];
            vec![ends[0], even + odd, even - odd, plus(outer, 2, inner), plus(outer, -2, inner), ends[1]]
        },
        result_line: |m| {
            let sums = [m[1] + m[2], m[3] + m[4]];
            let gaps = [m[1] - m[2], m[3] - m[4]];
            vec![
                m[0] + sums[0] + sums[1],
                plus(gaps[0], 2, gaps[1]),
                plus(sums[0], 4, sums[1]),
                plus(plus(gaps[0], 8, gaps[1]), 2, m[5]),
            ]
        },
        input_cycles: 180.0,
        result_cycles: 150.0,
        filter: &[[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]],
        odd: 9,
        shift: 6,
        input_growth: 100.0,
        weight_growth: 144.0,
        keeps_to_window: false,
    },
];

/// `x + factor * y` on integers, for a factor that is a power of two or the negative of one.
fn plus<'b>(x: V<'b>, factor: i64, y: V<'b>) -> V<'b> {
    let doublings = i64::from(factor.trailing_zeros());
    if factor > 0 { x + (y << doublings) } else { x - (y << doublings) }
}

impl Variant {
    pub fn cells(&self) -> i64 {
        (self.side + 2).pow(2)
    }

    /// A result without its scale. Float weights have taken that out already.
    pub fn unscaled<'b>(&self, result: V<'b>) -> V<'b> {
        // The inverse of `odd` modulo 2^32, by Newton's iteration.
        let inverse =
            (0..4).fold(self.odd, |x, _| x.wrapping_mul(2u32.wrapping_sub(self.odd.wrapping_mul(x))));
        match self.odd {
            _ if result.ty().scalar.is_float() => result,
            1 => result >> i64::from(self.shift),
            _ => (result * i64::from(inverse)) >> i64::from(self.shift),
        }
    }

    /// Writes transformed filters. They are `[3][3][panels][...]`, and `layout` has one dimension of cells for the
    /// first two.
    pub fn write_filters(&self, filters: &Dense, layout: &Layout, out: &mut [u8]) {
        let scale = 0.5f32.powi(self.shift as i32);
        match filters.elem() {
            Elem::F32 => self.write(filters, layout, out, scale, f32::from_le_bytes, f32::to_le_bytes),
            // They are rounded once, after the transform.
            Elem::BF16 => {
                let exact = filters.widen(Elem::F32).expect("rounded from f32");
                let encode = |weight: f32| halves::to_bf16(weight.to_bits()).to_le_bytes();
                self.write(&exact, layout, out, scale, f32::from_le_bytes, encode)
            }
            _ => self.write(filters, layout, out, 1, i16::from_le_bytes, i16::to_le_bytes),
        }
    }

    fn write<T, const N: usize, const M: usize>(
        &self,
        filters: &Dense,
        layout: &Layout,
        out: &mut [u8],
        scale: T,
        decode: impl Fn([u8; N]) -> T,
        encode: impl Fn(T) -> [u8; M],
    ) where
        T: Copy + From<i8> + Add<Output = T> + Mul<Output = T>,
    {
        /// Filters that are transformed together, in the first-level cache.
        const RUN: usize = 256;
        let out = out.as_chunks_mut::<M>().0;
        let whole = Layout::dense(filters.shape());
        let panel_length = layout.shape[2] * layout.strides[2];
        let tap_strides = [&[3 * panel_length, panel_length, 0], &layout.strides[2..]].concat();
        let length = panel_length as usize;
        // One panel for each of the nine taps, and a run of each of the three columns of `G g`.
        let mut taps = vec![[0; N]; 9 * length];
        let mut mixed = [[T::from(0); RUN]; 3];
        for panel in 0..layout.shape[1] {
            let mut one_panel = Layout { offset: panel * whole.strides[2], ..whole.clone() };
            one_panel.shape[2] = 1;
            filters.view(&one_panel).write_strided(taps.as_flattened_mut(), &tap_strides);
            for first in (0..length).step_by(RUN) {
                let count = RUN.min(length - first);
                let mut cell = 0;
                for down in self.filter {
                    let [a, b, c] = down.map(|weight| T::from(weight) * scale);
                    for (column, mixed) in mixed.iter_mut().enumerate() {
                        let [x, y, z] =
                            [0, 1, 2].map(|row| &taps[(3 * row + column) * length + first..][..count]);
                        for (i, mixed) in mixed[..count].iter_mut().enumerate() {
                            *mixed = a * decode(x[i]) + b * decode(y[i]) + c * decode(z[i]);
                        }
                    }
                    for [a, b, c] in self.filter.iter().map(|across| across.map(T::from)) {
                        let start = (cell * layout.strides[0] + panel * layout.strides[1]) as usize + first;
                        let [x, y, z] = mixed.each_ref().map(|mixed| &mixed[..count]);
                        for (i, out) in out[start..][..count].iter_mut().enumerate() {
                            *out = encode(a * x[i] + b * y[i] + c * z[i]);
                        }
                        cell += 1;
                    }
                }
            }
        }
    }
}
