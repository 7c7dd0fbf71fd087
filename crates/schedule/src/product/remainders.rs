//! Keeps byte products exact on a target whose sums of two of them saturate to 16 bits.
//!
//! That cannot happen if a pair's weights of one sign add up to at most 128 in size. The few pairs that do not are
//! clipped, and what they lose is listed as further terms of their vectors.

use super::tiling::Tiling;
use crate::abi::LANE_BYTES;
use crate::data::Constant;
use crate::flow::{Id, Operand, Piece};
use crate::fuse::Added;
use crate::numbers::saturation_excess;
use cwise_ir::{Bytes, Dense, Elem, Layout};

/// The terms that follow a tile's own.
#[derive(Clone, Copy, Hash)]
pub struct Remainders {
    /// For each vector of each panel, the number of its first term. Each has at least one.
    pub firsts: Id,
    /// For each term, its offset in the input, and its vector of weights.
    pub offsets: Id,
    pub weights: Id,
}

pub struct Clipped {
    pub weights: Id,
    pub remainders: Option<Remainders>,
}

/// Clips `count` bytes of packed weights, for a tiling that has one set of them.
pub fn clip(tiling: &Tiling, pieces: &[Piece], count: i64, added: &mut Added) -> Clipped {
    let mut packed = vec![0; count as usize];
    Constant::new(packed.len(), 1, pieces).write(&mut packed);

    let input_offsets =
        Vec::from_iter(Layout::from_dims(tiling.sum.iter().map(|dim| dim.of(Operand::Input)), 0).indices());
    let vector_bytes = (LANE_BYTES * tiling.lanes) as usize;
    let term_bytes = (LANE_BYTES * tiling.padded_width()) as usize;
    let mut firsts = vec![];
    let mut offsets = vec![];
    let mut weights = vec![];
    let mut has_clipped = false;
    for panel in packed.chunks_mut(term_bytes * input_offsets.len()) {
        for column in (0..term_bytes).step_by(vector_bytes) {
            let first = offsets.len();
            firsts.push(first as i64);
            for (term, &offset) in panel.chunks_mut(term_bytes).zip(&input_offsets) {
                if clip_vector(&mut term[column..][..vector_bytes], &mut weights) {
                    offsets.push(offset);
                    has_clipped = true;
                }
            }
            // A term of zeros spares the loop a test at its start.
            if offsets.len() == first {
                offsets.push(0);
                weights.resize(weights.len() + vector_bytes, 0);
            }
        }
    }
    firsts.push(offsets.len() as i64);
    // A constant of one element would be written into the code.
    offsets.push(0);
    let remainders = has_clipped.then(|| Remainders {
        firsts: added.indices(&firsts),
        offsets: added.indices(&offsets),
        weights: added.table(byte_table(weights)),
    });
    Clipped { weights: added.table(byte_table(packed)), remainders }
}

/// If any pair of a vector could saturate, clips those, appends a vector of what they lost, and says so.
fn clip_vector(vector: &mut [u8], lost: &mut Vec<u8>) -> bool {
    let pairs = vector.as_chunks_mut().0;
    if pairs.iter().fold(0, |any, &pair| any | saturation_excess(pair)) == 0 {
        return false;
    }
    for pair in pairs {
        let excess = saturation_excess(*pair) as u8;
        lost.extend([excess, 0]);
        pair[0] = pair[0].wrapping_sub(excess);
    }
    true
}

fn byte_table(bytes: Vec<u8>) -> Dense {
    Dense::new(Elem::I8, &[bytes.len() as i64], Bytes::new(bytes)).expect("whole elements")
}
