//! Names each kind of fusion, so that the tests on random graphs can demand that they met them all.

use crate::flow::{Id, Kind, Reduce};
use crate::fuse::{Fusion, Role};
use crate::order::{Kernel, Work, has_fixed_shift};
use crate::plan::Plan;
use crate::product::{Narrow, Product};
use cwise_kernel::Arithmetic;

/// One work of a kernel.
struct Site<'a> {
    plan: &'a Plan,
    fusion: &'a Fusion,
    kernel: &'a Kernel,
    work: &'a Work,
    /// The nodes that change an index on the way to what it reads.
    maps: Vec<Id>,
}

type Occurs = fn(&Site) -> bool;

const FUSIONS: &[(&str, Occurs)] = &[
    ("chain", |site| matches!(site.work, Work::Compute(id) if site.maps_a_map(*id))),
    ("index map", |site| matches!(site.work, Work::Compute(_)) && !site.maps.is_empty()),
    ("concat in lanes", |site| site.maps.iter().any(|&map| site.fusion.lanes().is_interleaved(map))),
    ("zip", |site| site.writes(|id| site.fusion.is_stored_zip(id))),
    ("concat by pieces", |site| site.writes(|id| site.fusion.goes_by_pieces(id))),
    ("transpose", |site| site.work.transposition(site.fusion).is_some()),
    ("into reduction", |site| site.folds_a_map(|_| true)),
    ("reduction in squares", |site| site.is_in_squares()),
    ("into scan", |site| site.folds_a_map(|reduce| reduce.running.is_some())),
    ("into slice", |site| site.writes(|id| site.fusion.strided(id).is_some())),
    ("in place", |site| site.writes(|id| site.plan.memory.aliases.is_alias(id))),
    ("rows", |site| !site.kernel.local.is_empty()),
    ("shared loop", |site| !site.kernel.unstored.is_empty()),
    ("pipeline", |site| site.kernel.is_stage()),
    ("resize in a pipeline", |site| {
        site.kernel.is_stage() && site.maps.iter().any(|&map| has_fixed_shift(site.fusion, map))
    }),
    ("winograd", |site| matches!(site.work, Work::Transform { .. })),
    ("bias", |site| site.has(|product| site.fusion.flow.contract(product.contract).init.is_some())),
    ("epilogue", |site| site.has(|product| product.root != product.contract)),
    ("epilogue in a loop", |site| site.has(|product| product.scratch.is_some())),
    ("16-bit pairs", |site| site.has(|product| product.tiling.multiply.arithmetic == Arithmetic::Pairs)),
    ("bf16 pairs", |site| site.has(|product| product.tiling.multiply.arithmetic == Arithmetic::Bf16)),
    ("64-bit tiles", |site| site.has(|product| product.tiling.lane_bytes() == 8)),
    ("byte quads", |site| site.has(|product| product.compensation.is_some())),
    ("remainders", |site| site.has(|product| product.remainders.is_some())),
    ("f16 weights", |site| site.has(|product| product.tiling.narrow == Some(Narrow::Halves))),
    ("bf16 weights", |site| site.has(|product| product.tiling.narrow == Some(Narrow::UpperHalves))),
    ("weights in blocks", |site| site.has(|product| product.tiling.has_blocks())),
    ("small weights in pairs", |site| site.has_narrow(Arithmetic::Pairs)),
    ("small weights in quads", |site| site.has_narrow(Arithmetic::Quads)),
];

/// The names that a kernel's `fusions` may have.
pub fn fusions() -> impl Iterator<Item = &'static str> {
    FUSIONS.iter().map(|&(name, _)| name)
}

pub fn within(plan: &Plan, kernel: &Kernel) -> Vec<&'static str> {
    let fusion = &plan.fusion;
    let mut sites = vec![];
    for work in &kernel.works {
        let maps = work.reads(fusion).list.into_iter().flat_map(|read| read.maps).collect();
        sites.push(Site { plan, fusion, kernel, work, maps });
    }
    FUSIONS.iter().filter(|(_, occurs)| sites.iter().any(occurs)).map(|&(name, _)| name).collect()
}

impl Site<'_> {
    fn writes(&self, test: impl Fn(Id) -> bool) -> bool {
        self.work.written(self.fusion).iter().copied().any(test)
    }

    fn has(&self, test: impl Fn(&Product) -> bool) -> bool {
        self.work.product().is_some_and(test)
    }

    fn has_narrow(&self, arithmetic: Arithmetic) -> bool {
        self.has(|product| {
            product.tiling.narrow.is_some() && product.tiling.multiply.arithmetic == arithmetic
        })
    }

    fn any_is_inline_map(&self, ids: &[Id]) -> bool {
        ids.iter()
            .any(|&id| self.fusion.role(id) == Role::Inline && matches!(self.fusion[id].kind, Kind::Map(..)))
    }

    fn maps_a_map(&self, id: Id) -> bool {
        matches!(&self.fusion[id].kind, Kind::Map(_, operands) if self.any_is_inline_map(operands))
    }

    fn is_in_squares(&self) -> bool {
        let Work::Reduce(id) = self.work else { return false };
        let reduce = self.fusion.flow.reduce(*id);
        let reads = self.work.reads(self.fusion);
        reduce.running.is_none() && !reads.goes_along_terms(reduce) && reads.goes_in_squares(reduce)
    }

    fn folds_a_map(&self, test: impl Fn(&Reduce) -> bool) -> bool {
        let Work::Reduce(id) = self.work else { return false };
        let reduce = self.fusion.flow.reduce(*id);
        test(reduce) && self.any_is_inline_map(&reduce.inputs)
    }
}
