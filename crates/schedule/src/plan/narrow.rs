//! Weights that stay in fewer bits than their products take, because a tile would otherwise wait for memory.

use super::{Plan, Tiling};
use crate::flow::Kind;
use cwise_ir::{Dense, Elem, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    /// f16, which a load widens.
    Halves,
    /// Each `slot` of bits, which a product takes as one number, holds a field of `bits` for each of several terms.
    /// A field is its weight less the least that it can hold.
    Fields { bits: i64, slot: i64 },
}

impl Narrow {
    /// How many times smaller the weights are.
    pub fn ratio(self) -> i64 {
        match self {
            Narrow::Halves => 2,
            Narrow::Fields { bits, slot } => slot / bits,
        }
    }

    /// The terms that share a lane.
    pub fn terms(self) -> i64 {
        if self == Narrow::Halves { 1 } else { self.ratio() }
    }

    /// The instructions that widen a vector, and also the registers that they need.
    pub fn instructions(self) -> i64 {
        if self == Narrow::Halves { 1 } else { 4 }
    }
}

/// Writes each row of the last dimension of `weights`, which are bytes, as one word of fields.
pub fn write_fields(weights: &Dense, layout: &Layout, [bits, slot]: [i64; 2], out: &mut [u8]) {
    let squeeze = match bits {
        2 => squeeze::<16>,
        4 => squeeze::<8>,
        _ => squeeze::<4>,
    };
    let (rank, each) = (layout.shape.len(), 32 / bits);
    let starts = Layout::from_dims(layout.dims().take(rank - 2), 0);
    for (row, start) in weights.bytes().chunks((layout.shape[rank - 2] * each) as usize).zip(starts.indices())
    {
        squeeze(row, slot as usize, &mut out[(4 * start / each) as usize..]);
    }
}

fn squeeze<const EACH: usize>(weights: &[u8], slot: usize, out: &mut [u8]) {
    let (bits, slots) = (32 / EACH, 32 / slot);
    let shifts: [usize; EACH] = std::array::from_fn(|at| at % slots * slot + at / slots * bits);
    for (word, weights) in out.as_chunks_mut().0.iter_mut().zip(weights.as_chunks::<EACH>().0) {
        let field = |at: usize| u32::from(weights[at].wrapping_add(1 << (bits - 1))) << shifts[at];
        *word = (0..EACH).map(field).sum::<u32>().to_le_bytes();
    }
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

impl Plan {
    /// The form in which a tiling's constant weights are quickest to read, unless it is that of their products.
    pub(super) fn narrow(&self, tiling: &Tiling) -> Option<Narrow> {
        let Kind::Constant(weights) = &self.flow[tiling.operands[1]].kind else { return None };
        let (target, inner) = (&self.options.target, tiling.sum.last()?.size);
        // For one vector of weights. It is widened again for each tile, which has about six rows.
        let (rows, ports) = (tiling.band.size * tiling.row.size, f64::from(target.fma_ports));
        let waiting =
            self.miss_rate(self.weight_bytes) * (4 * tiling.lanes) as f64 / target.memory_bytes_per_cycle;
        let working =
            |widening: i64| (rows * tiling.instructions + super::parts(rows, 6) * widening) as f64 / ports;
        if tiling.is_lanewise() || waiting <= working(0) {
            return None;
        }
        let narrow = match (weights.stored_elem(), tiling.group) {
            // Panels are addressed in whole f32.
            (Elem::F16, 1) if tiling.terms() % 2 == 0 => Narrow::Halves,
            (Elem::I8, 2 | 4) => {
                let (least, slot) = (bits_needed(&weights.widen(Elem::I8)?), 32 / tiling.group);
                let fits = |&bits: &i64| least <= bits && bits < slot && inner % (slot / bits) == 0;
                Narrow::Fields { bits: [2, 4, 8].into_iter().find(fits)?, slot }
            }
            _ => return None,
        };
        (working(narrow.instructions()) < waiting).then_some(narrow)
    }
}
