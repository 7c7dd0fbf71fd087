//! What a kernel's works need: its operands and scratch, and whether it is worth sharing out or a call.

use super::{Kernel, Plan, Role, Work};
use crate::flow::{Id, Kind};
use cwise_ir::Layout;

impl Plan {
    pub(super) fn kernel(&self, works: Vec<Work>, blocks: i64, last_readers: &[Id]) -> Kernel {
        let (mut operands, mut written, mut cycles, mut elements) = (vec![], vec![], 0i64, 0i64);
        for work in &works {
            let reads = self.reads_of(work);
            let (count, scalars) = match work {
                Work::Compute(id) | Work::Contract { root: id, .. } => (self.flow[*id].count, vec![]),
                Work::Transform { root, .. } => (8 * self.flow[*root].count, vec![]),
                Work::Border(id) => (self.pad(*id).borders.iter().map(Layout::count).sum(), vec![]),
                Work::Copy { value, shift, .. } => (self.flow[*value].count, Vec::from_iter(*shift)),
                Work::Reduce(id) => {
                    let reduce = self.reduce(*id);
                    (self.flow[reduce.inputs[0]].count, [&reduce.inits[..], &reduce.body.captures].concat())
                }
                Work::Scatter(id) => match &self.flow[*id].kind {
                    Kind::Scatter(scatter) => (scatter.layout.count(), scatter.body.captures.clone()),
                    _ => unreachable!("a scatter"),
                },
            };
            let (mut cost, mut list) = (reads.cost + 2, reads.list);
            if let Work::Contract { contract, tiling, .. } = work {
                // The tiles read the packed operand, not the one that the contraction names.
                list.retain(|read| !read.hops.contains(contract));
                operands.extend(tiling.operands.into_iter().chain(tiling.scratch));
                operands.extend(
                    tiling.remainders.iter().flat_map(|more| [more.firsts, more.offsets, more.weights]),
                );
                list.extend(self.reads(tiling.lifts.as_slice()).list);
                (cost, elements) = (cost + tiling.terms(), i64::MAX);
            }
            let read = list.iter().map(|read| read.leaf).chain(scalars).filter(|&id| self.needs_address(id));
            cycles = cycles.saturating_add(count.saturating_mul(cost) / (2 * self.lanes()));
            elements = elements.saturating_add(count);
            operands.extend(read);
            written.extend(self.written(work));
        }
        let is_local = |&&id: &&Id| {
            !self.places.contains_key(&id) && written.iter().any(|&last| last_readers[id.0] <= last)
        };
        let local = if blocks > 1 && works.len() > 1 {
            written.iter().filter(is_local).copied().collect()
        } else {
            vec![]
        };
        let mut seen = rustc_hash::FxHashSet::default();
        operands.extend(written);
        operands.retain(|&id| seen.insert(id));
        let can_share = blocks > 1
            || matches!(
                works[..],
                [Work::Compute(_) | Work::Copy { .. } | Work::Reduce(_) | Work::Contract { .. }]
            );
        let is_parallel =
            self.options.threads > 1 && can_share && cycles >= self.options.target.sharing_cycles;
        let is_inline = elements <= 2 * self.lanes() && blocks == 1;
        Kernel {
            works,
            blocks,
            local,
            operands,
            cycles,
            is_stage: false,
            windows: vec![],
            is_parallel,
            is_inline,
        }
    }

    /// Whether reading a leaf may take its address. Iotas and scalar constants are written into the code.
    pub fn needs_address(&self, id: Id) -> bool {
        match self.flow[id].kind {
            Kind::Iota => self.role(id) != Role::Inline,
            Kind::Constant(_) => self.flow[id].count > 1,
            _ => true,
        }
    }
}
