//! A module's functions by name, and the removal of those that a rewrite has left without a use.

use crate::entry::functions;
use cwise_ir::{Attr, Attrs, Block, Graph, Name, Op};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Functions {
    pub by_name: FxHashMap<Name, Op>,
    /// Those that have lost a use.
    pub released: FxHashSet<Op>,
}

impl Functions {
    pub fn of(graph: &Graph) -> Functions {
        let by_name = functions(graph).map(|(name, function)| (name.into(), function)).collect();
        Functions { by_name, released: FxHashSet::default() }
    }

    /// The function of this name and its one block, if it is plain code that can be copied.
    pub fn body(&self, graph: &Graph, name: &str) -> Option<(Op, Block)> {
        let function = *self.by_name.get(name)?;
        let &[block] = &graph.regions(function).first()?[..] else { return None };
        let is_plain = graph.ops(block).all(|op| !graph.name(op).starts_with("tf_executor."));
        is_plain.then_some((function, block))
    }

    pub fn unused_name(&self, stem: &str) -> Name {
        let mut names = (self.by_name.len()..).map(|number| Name::from(format!("{stem}_{number}")));
        names.find(|name| !self.by_name.contains_key(name)).expect("there are always more")
    }

    fn named_in(&self, attrs: &Attrs, found: &mut Vec<Op>) {
        let mut pending: Vec<&Attr> =
            attrs.iter().filter(|(name, _)| &**name != "sym_name").map(|(_, attr)| attr).collect();
        while let Some(attr) = pending.pop() {
            match attr {
                Attr::Symbol(name) | Attr::Str(name) => found.extend(self.by_name.get(name)),
                Attr::List(items) => pending.extend(items.iter()),
                Attr::Dict(attrs) => pending.extend(attrs.iter().map(|(_, attr)| attr)),
                Attr::Opaque(text) => {
                    let names = text.split('@').skip(1).filter_map(|rest| {
                        rest.strip_prefix('"').map_or(rest.split([',', '>', ' ', ']', ':']).next(), |rest| {
                            rest.split('"').next()
                        })
                    });
                    found.extend(names.filter_map(|name| self.by_name.get(name)));
                }
                _ => {}
            }
        }
    }

    pub fn remove_released(mut self, graph: &mut Graph) {
        self.released.retain(|&function| !graph.is_public(function));
        let mut pending: Vec<Op> = graph.ops(graph.top()).filter(|op| !self.released.contains(op)).collect();
        let mut named = vec![];
        self.named_in(&graph.attrs, &mut named);
        while !self.released.is_empty()
            && let Some(kept) = pending.pop()
        {
            graph.with_nested(kept).for_each(|op| self.named_in(graph.attrs(op), &mut named));
            pending.extend(named.drain(..).filter(|function| self.released.remove(function)));
        }
        self.released.into_iter().for_each(|function| graph.erase(function));
    }
}
