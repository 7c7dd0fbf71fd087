//! Keeps byte products exact on a target whose sums of two of them saturate to 16 bits.
//!
//! That cannot happen if a pair's weights of one sign add up to at most 128 in size. The few pairs that do not are
//! clipped, and what they lose is listed as further terms of their vectors.

use super::{Plan, Role, Tiling};
use crate::Data;
use crate::flow::{Id, Kind};
use cwise_ir::{Bytes, Dense, Elem, Layout};

/// The terms that follow a tile's own.
#[derive(Clone, Copy)]
pub struct Remainders {
    /// For each vector of each panel, the number of its first term. Each has at least one.
    pub firsts: Id,
    /// For each term, its offset in the first operand, and its vector of weights.
    pub offsets: Id,
    pub weights: Id,
}

/// What must be taken from the first of two weights.
pub fn excess(pair: [u8; 2]) -> i8 {
    let sum = i16::from(pair[0] as i8) + i16::from(pair[1] as i8);
    (sum - sum.clamp(-128, 128)) as i8
}

impl Plan {
    fn table(&mut self, elem: Elem, bytes: Vec<u8>) -> Id {
        let count = (bytes.len() / elem.bytes()) as i64;
        let values = Dense::new(elem, &[count], Bytes::new(bytes)).expect("whole elements");
        let id = self.flow.add(Kind::Constant(values), elem, count);
        self.added(id, Role::Stored)
    }

    /// Clips the packed weights of a tiling that has one batch of them.
    pub(super) fn clip_pairs(&mut self, tiling: &mut Tiling) {
        let (node, mut data) = (&self.flow[tiling.operands[1]], Data::default());
        let Kind::Packed(pieces) = &node.kind else { unreachable!("constant weights") };
        data.add(node.count as usize, 1, pieces);
        let mut packed = vec![0; data.bytes()];
        data.write(&mut packed);

        let terms: Vec<i64> =
            Layout::from_dims(tiling.sum.iter().map(|dim| (dim.size, dim.strides[0])), 0).indices().collect();
        let (width, row) = (4 * tiling.lanes as usize, tiling.panel_bytes() as usize / terms.len());
        let (mut firsts, mut offsets, mut weights, mut is_needed) = (vec![], vec![], vec![], false);
        for panel in packed.chunks_mut(row * terms.len()) {
            for column in (0..row).step_by(width) {
                let first = offsets.len() as i64;
                for (term, &offset) in panel.chunks_mut(row).zip(&terms) {
                    let pairs = term[column..][..width].as_chunks_mut().0;
                    if pairs.iter().fold(0, |any, &pair| any | excess(pair)) != 0 {
                        offsets.push(offset);
                        for pair in pairs {
                            let excess = excess(*pair) as u8;
                            weights.extend([excess, 0]);
                            pair[0] = pair[0].wrapping_sub(excess);
                        }
                        is_needed = true;
                    }
                }
                offsets.resize(offsets.len().max(first as usize + 1), 0);
                weights.resize(offsets.len() * width, 0);
                firsts.push(first);
            }
        }
        if is_needed {
            firsts.push(offsets.len() as i64);
            // A constant of one element would be written into the code.
            offsets.push(0);
            let [firsts, offsets] = [firsts, offsets].map(|numbers| {
                self.table(Elem::I64, numbers.into_iter().flat_map(i64::to_le_bytes).collect())
            });
            tiling.remainders = Some(Remainders { firsts, offsets, weights: self.table(Elem::I8, weights) });
        }
        tiling.operands[1] = self.table(Elem::I8, packed);
    }
}
