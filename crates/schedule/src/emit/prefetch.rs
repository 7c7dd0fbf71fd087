//! Which tensors are too large for the cache, and prefetching them.

use super::access::address;
use super::index::{Index, Lanes};
use super::reader::Reader;
use crate::flow::Id;
use crate::plan::{Kernel, Plan, Work};
use cwise_kernel::{Op, Ty};

/// The bytes by which a stream must be fetched ahead to hide the wait for memory.
pub const STREAM_LEAD: i64 = 2048;

/// A tensor that a work prefetches at its own index, plus this many elements.
pub type Lead = (Id, i64);

/// For each work of a kernel, what it prefetches.
pub fn leads(plan: &Plan, kernel: &Kernel) -> Vec<Vec<Lead>> {
    let is_far = |id: Id, caches: i64| {
        let is_near = kernel.local.contains(&id) || kernel.windows.contains(&plan.place(id).buffer);
        !is_near && plan.flow[id].bytes() > caches * plan.options.target.l2_bytes / 2
    };
    let read = |work: &Work, caches: i64| -> Vec<Id> {
        let direct = plan.reads_of(work).list.into_iter().filter(|read| read.hops.is_empty());
        direct.map(|read| read.leaf).filter(|&id| plan.needs_address(id) && is_far(id, caches)).collect()
    };
    let elements = |work: &Work| match work {
        Work::Reduce(id) => plan.flow[plan.reduce(*id).inputs[0]].count,
        _ => plan.flow[plan.written(work)[0]].count,
    };
    let mut leads = vec![vec![]; kernel.works.len()];
    match &kernel.works[..] {
        // What the epilogue reads and writes comes while the tile's sums are made.
        [work @ Work::Contract { root, .. }] => {
            let written = Some(*root).filter(|&root| is_far(root, 2));
            leads[0] = read(work, 1).into_iter().chain(written).map(|id| (id, 0)).collect()
        }
        [work] => leads[0].extend(
            read(work, 8).into_iter().map(|id| (id, STREAM_LEAD / plan.flow[id].elem.bytes() as i64)),
        ),
        // The slowest pass over a slice brings what the last will write, and what the next slice will read.
        works => {
            let slowest = (0..works.len())
                .max_by_key(|&at| elements(&works[at]).saturating_mul(plan.reads_of(&works[at]).cost));
            let (slowest, written) =
                (slowest.unwrap_or(0), Vec::from_iter(works.iter().flat_map(|work| plan.written(work))));
            let all = works
                .iter()
                .flat_map(|work| read(work, 4))
                .chain(written.iter().copied().filter(|&id| is_far(id, 4)));
            let count = elements(&works[slowest]);
            let is_due = |id: Id| works[slowest + 1..].iter().any(|work| plan.written(work).contains(&id));
            let lead = |id: Id| (id, if is_due(id) { 0 } else { count / kernel.blocks });
            leads[slowest].extend(all.filter(|&id| plan.flow[id].count == count).map(lead));
        }
    }
    leads.iter_mut().for_each(|leads| {
        leads.sort_unstable();
        leads.dedup();
    });
    leads
}

impl<'b> Reader<'_, 'b> {
    pub fn prefetch(&self, id: Id, index: &Index<'b>, further: i64) {
        let bytes = self.plan.flow[id].elem.bytes() as i64;
        let (pointer, offset) = address(self.pointers[&id], &self.in_place(id, index), bytes);
        self.builder.op(Op::Prefetch, Ty::PTR, &[pointer], offset + further * bytes);
    }

    /// Prefetches once for each cache line that some runs of elements start in.
    pub fn prefetch_leads(&self, leads: &[Lead], indices: &[Index<'b>]) {
        for &(id, lead) in leads {
            let (per_line, mut last) = (64 / self.plan.flow[id].elem.bytes() as i64, None);
            for index in indices.iter().filter(|index| index.lanes == Lanes::Step(1)) {
                if last.is_none_or(|last: i64| (index.constant - last).abs() >= per_line) {
                    self.prefetch(id, index, lead);
                    last = Some(index.constant);
                }
            }
        }
    }
}
