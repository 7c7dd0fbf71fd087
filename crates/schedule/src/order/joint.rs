//! Element-wise passes over equally many elements share one loop, and hand each other their values in registers.

use super::work::Work;
use crate::cost::loops::{LIGHT_FOR_FEWER_LANES, MAX_JOINT_INSTRUCTIONS};
use crate::flow::Id;
use crate::fuse::Fusion;
use std::ops::Range;

/// One loop of a kernel.
#[derive(Default, Hash)]
pub struct Joint {
    /// By their numbers.
    pub works: Range<usize>,
    /// What they compute, unless the loop has one work of another kind.
    pub roots: Vec<Id>,
    pub lanes: i64,
    pub instructions: i64,
}

/// The loops of some works, in order.
pub fn joints(fusion: &Fusion, works: &[Work]) -> Vec<Joint> {
    let mut joints: Vec<Joint> = vec![];
    for (number, work) in works.iter().enumerate() {
        let own = Joint::of(fusion, work, number).filter(|_| works.len() > 1);
        match (joints.last_mut(), own) {
            (Some(last), Some(own)) if last.can_take(fusion, &own) => {
                last.works.end += 1;
                last.roots.extend(own.roots);
                last.lanes = last.lanes.min(own.lanes);
                last.instructions += own.instructions;
            }
            (_, own) => joints.push(own.unwrap_or(Joint { works: number..number + 1, ..Joint::default() })),
        }
    }
    joints
}

impl Joint {
    /// The loop of one work, if others could share it.
    pub fn of(fusion: &Fusion, work: &Work, number: usize) -> Option<Joint> {
        let Work::Compute(id) = *work else { return None };
        let reads = work.reads(fusion);
        let is_plain = work.transposition(fusion).is_none() && reads.rows_of_pieces().is_empty();
        is_plain.then(|| Joint {
            works: number..number + 1,
            roots: vec![id],
            lanes: fusion.lanes().to_compute(id),
            instructions: reads.instructions,
        })
    }

    pub fn can_take(&self, fusion: &Fusion, next: &Joint) -> bool {
        let Some(&first) = self.roots.first() else { return false };
        let root = next.roots[0];
        let reads = fusion.reads_to_compute(root);
        let wider = if self.lanes > next.lanes { self } else { next };
        fusion[root].count == fusion[first].count
            && reads.list.iter().all(|read| read.maps.is_empty() || !self.roots.contains(&read.leaf))
            && (self.lanes == next.lanes
                || self.lanes.min(next.lanes) > 1 && wider.instructions <= LIGHT_FOR_FEWER_LANES)
            && self.instructions + next.instructions <= MAX_JOINT_INSTRUCTIONS
    }

    /// Whether both read some tensor at their own index.
    pub fn shares_a_read(&self, fusion: &Fusion, next: &Joint) -> bool {
        let leaves = |joint: &Joint| {
            let reads = joint.roots.iter().flat_map(|&root| fusion.reads_to_compute(root).list);
            Vec::from_iter(reads.filter(|read| read.maps.is_empty()).map(|read| read.leaf))
        };
        let own = leaves(self);
        leaves(next).iter().any(|leaf| own.contains(leaf))
    }
}
