//! Cuts a lone pass into slices, so that a pipeline can run it a part at a time, or that it can skip some.

use super::kernel::Kernel;
use super::work::Work;
use crate::cost::loops::{self, MIN_STAGE_SLICES, MIN_STAGE_VECTORS};
use crate::fuse::{Extents, Fusion, cuts_of};
use crate::numbers::{ceil_div, common_divisor};

/// Those that a kernel has, or else as many as suit it.
pub fn of(fusion: &Fusion, kernel: &Kernel) -> i64 {
    let cutter = Cutter { fusion, extents: kernel.works[0].extents(fusion).unwrap_or_default().1 };
    match &kernel.works[..] {
        [work] if kernel.slices == 1 => cutter.for_work(work),
        _ if kernel.slices == 1 && kernel.joints.len() == 1 => {
            let roots = &kernel.joints[0].roots;
            cutter.along_cuts(fusion[roots[0]].count, fusion.joint_cuts(roots), 1)
        }
        _ => kernel.slices,
    }
}

struct Cutter<'a> {
    fusion: &'a Fusion,
    extents: Extents,
}

impl Cutter<'_> {
    fn for_work(&self, work: &Work) -> i64 {
        let fusion = self.fusion;
        if let Some(transposition) = work.transposition(fusion) {
            return fusion[transposition.view].count / transposition.extent;
        }
        let reads = work.reads(fusion);
        match *work {
            Work::Compute(id) if fusion.goes_by_pieces(id) => {
                common_divisor(reads.rows_of_pieces().iter().map(|pieces| pieces.rows))
            }
            Work::Compute(id) => self.along_cuts(fusion[id].count, reads.cuts_into(id), 1),
            Work::Copy { ref layout, .. } => {
                self.along_cuts(layout.count(), reads.cuts().into_iter().chain(cuts_of(layout)).collect(), 1)
            }
            Work::Reduce(id) if fusion.flow.reduce(id).running.is_none() => {
                let reduce = fusion.flow.reduce(id);
                let lanes_per_result = if reads.goes_along_terms(reduce) { reduce.terms } else { 1 };
                let cuts = fusion.result_cuts(reduce, &reads.cuts());
                self.along_cuts(fusion[reduce.results[0]].count, cuts, lanes_per_result)
            }
            Work::Border(id) => {
                let rows = fusion.flow.pad(id).rows;
                if fusion[id].count / rows >= MIN_STAGE_VECTORS * fusion.lanes().full() { rows } else { 1 }
            }
            _ => 1,
        }
    }

    /// Slices of `count` results that fit in the cache, and that lie between two of the cuts so that the loops still nest.
    fn along_cuts(&self, count: i64, mut cuts: Vec<i64>, lanes_per_result: i64) -> i64 {
        let fusion = self.fusion;
        let lanes = fusion.lanes().full();
        let elements = match self.extents.is_empty() {
            true => loops::elements_per_stage_slice(&fusion.options),
            false => loops::ELEMENTS_PER_SKIPPED_SLICE,
        };
        let cached = ceil_div(elements, lanes_per_result);
        let largest = cached.min(ceil_div(count, MIN_STAGE_SLICES));
        cuts.retain(|&cut| count % cut == 0);
        let below = cuts.iter().copied().filter(|&cut| cut <= largest).max().unwrap_or(1);
        let above =
            cuts.iter().copied().filter(|&cut| cut > largest && cut % below == 0).min().unwrap_or(count);

        let is_usable =
            |size: &i64| above % size == 0 && size * lanes_per_result >= MIN_STAGE_VECTORS * lanes;
        let sizes = (1..=largest / below).map(|multiple| multiple * below).filter(is_usable);
        // Whole vectors matter more than size.
        let size = sizes.max_by_key(|&size| (size % lanes == 0, size));
        count / size.unwrap_or(above)
    }
}
