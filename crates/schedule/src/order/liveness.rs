//! The last node that reads each tensor. Nodes run in the order of their numbers.

use crate::flow::{Id, Kind, Scope};
use crate::fuse::{Fusion, Role};
use rustc_hash::FxHashMap;

/// Stands for the reader of what a function, a loop or a branch yields.
const BEYOND: Id = Id(usize::MAX);

pub struct LastReaders(Vec<Id>);

/// The loop or branch that each scope is of.
fn owners(fusion: &Fusion) -> FxHashMap<Scope, Id> {
    let mut owners = FxHashMap::default();
    for id in fusion.flow.ids() {
        let regions = fusion[id].kind.regions();
        owners.extend(
            regions.iter().filter_map(|region| region.nodes.first()).map(|&first| (fusion[first].scope, id)),
        );
    }
    owners
}

impl LastReaders {
    pub fn of(fusion: &Fusion) -> LastReaders {
        let mut last = LastReaders(vec![Id(0); fusion.flow.nodes.len()]);
        let owners = owners(fusion);
        // What a loop or a branch reads from outside is needed until its first result, which follows it.
        let reader_from = |inner: Scope, tensor: Id| {
            let mut around =
                std::iter::successors(owners.get(&inner), |&&owner| owners.get(&fusion[owner].scope));
            around
                .find(|&&owner| fusion[owner].scope == fusion[tensor].scope)
                .map_or(BEYOND, |owner| Id(owner.0 + 1))
        };
        for id in fusion.flow.ids().filter(|&id| matches!(fusion.role(id), Role::Register | Role::Stored)) {
            let node = &fusion[id];
            for leaf in fusion.reads_to_compute(id).leaves() {
                last.note(
                    leaf,
                    if fusion[leaf].scope == node.scope { id } else { reader_from(node.scope, leaf) },
                );
            }
            // The carried values are the loop's results once its condition fails, so that must leave them as they are.
            if let Kind::While(looped) = &node.kind {
                let after_condition = looped.body.nodes.first().copied().unwrap_or(id);
                for &carried in &looped.carried {
                    last.note(carried, after_condition);
                }
            }
            for &yielded in node.kind.regions().iter().flat_map(|region| &region.yields) {
                let is_from_outside =
                    fusion[yielded].scope == node.scope && fusion.role(yielded) == Role::Stored;
                last.note(yielded, if is_from_outside { Id(id.0 + 1) } else { BEYOND });
            }
        }
        for &result in &fusion.flow.region.yields {
            last.note(result, BEYOND);
        }
        last
    }

    fn note(&mut self, tensor: Id, reader: Id) {
        self.0[tensor.0] = self.0[tensor.0].max(reader);
    }

    pub fn get(&self, tensor: Id) -> Id {
        self.0[tensor.0]
    }
}
