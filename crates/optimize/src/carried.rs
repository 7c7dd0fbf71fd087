//! Drops the values that a loop carries and nothing needs, in any dialect.

use crate::cse::is_pure;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Def, Graph, NewOp, Op, Place};
use rustc_hash::FxHashSet;

/// What a loop's used results, its condition and its effects depend on.
pub struct Needed {
    /// For each carried value.
    pub is_carried: Vec<bool>,
    /// The ops of the condition and the body.
    ops: FxHashSet<Op>,
}

impl Needed {
    /// There is none if the loop needs all that it carries.
    pub fn of(graph: &Graph, table: &Table, op: Op, blocks: [Block; 2]) -> Option<Needed> {
        let nexts = graph.returned(blocks[1]);
        let mut is_carried: Vec<bool> =
            graph.results(op).iter().map(|&x| !graph.uses(x).is_empty()).collect();
        let mut values = graph.returned(blocks[0]).to_vec();
        values.extend(
            nexts.iter().zip(&is_carried).filter_map(|(&next, &is_carried)| is_carried.then_some(next)),
        );
        let lasts = blocks.map(|block| graph.terminator(block));
        let has_effect = |&op: &Op| !lasts.contains(&Some(op)) && !is_pure(graph, table, op);
        let mut pending: Vec<Op> =
            blocks.iter().flat_map(|&block| graph.ops(block)).filter(has_effect).collect();
        let mut ops = FxHashSet::default();
        while !values.is_empty() || !pending.is_empty() {
            match values.pop().map(|value| graph.def(value)) {
                Some(Def::Argument(block, i)) if blocks.contains(&block) && !is_carried[i as usize] => {
                    is_carried[i as usize] = true;
                    values.push(nexts[i as usize]);
                }
                Some(Def::Result(op, _))
                    if graph.block_of(op).is_some_and(|block| blocks.contains(&block)) =>
                {
                    pending.push(op)
                }
                _ => {}
            }
            if let Some(op) = pending.pop().filter(|&op| ops.insert(op)) {
                values.extend(graph.with_nested(op).flat_map(|op| graph.operands(op)));
            }
        }
        is_carried.contains(&false).then_some(Needed { is_carried, ops })
    }

    fn pick<T: Clone>(&self, items: &[T]) -> Vec<T> {
        items
            .iter()
            .zip(&self.is_carried)
            .filter(|&(_, &is_carried)| is_carried)
            .map(|(item, _)| item.clone())
            .collect()
    }

    /// Leaves out the items of the other values, in those of these attributes that list one for each.
    pub fn pick_attrs(&self, attrs: &mut Attrs, names: &[&str]) {
        for &name in names {
            if let Some(Attr::List(items)) = attrs.get(name) {
                attrs.set(name, Attr::List(self.pick(items).into()));
            }
        }
    }

    /// Moves what is needed of the condition and the body into new blocks. The old ones are left to be erased.
    pub fn blocks(&self, graph: &mut Graph, blocks: [Block; 2]) -> [Block; 2] {
        blocks.map(|old| {
            let (arguments, last) =
                (self.pick(graph.arguments(old)), graph.terminator(old).expect("a verified loop"));
            let new = graph.add_block(graph.types(&arguments));
            arguments
                .iter()
                .enumerate()
                .for_each(|(i, &argument)| graph.replace_uses(argument, graph.arguments(new)[i]));
            let moved: Vec<Op> = graph.ops(old).filter(|op| self.ops.contains(op)).collect();
            moved.into_iter().for_each(|op| graph.move_op(op, Place::End(new)));
            let operands =
                if old == blocks[0] { graph.returned(old).to_vec() } else { self.pick(graph.returned(old)) };
            graph.append(new, graph.like(last, operands));
            new
        })
    }

    /// Puts a loop that carries only what is needed in the place of `op`.
    pub fn replace(&self, graph: &mut Graph, op: Op, mut attrs: Attrs, regions: Vec<Vec<Block>>) {
        self.pick_attrs(&mut attrs, &["T", "output_shapes", "_output_shapes"]);
        attrs.remove("_read_only_resource_inputs");
        let (operands, old) = (self.pick(graph.operands(op)), self.pick(graph.results(op)));
        let new = NewOp { attrs, results: graph.types(&old), regions, ..graph.like(op, operands) };
        let new = graph.add(Place::Before(op), new);
        old.into_iter().zip(new).for_each(|(old, new)| graph.replace_uses(old, new));
        graph.erase(op);
    }

    /// Replaces a loop whose regions are `blocks`, and gives the new one's.
    pub fn narrow(&self, graph: &mut Graph, op: Op, blocks: [Block; 2]) -> [Block; 2] {
        let new = self.blocks(graph, blocks);
        self.replace(graph, op, graph.attrs(op).clone(), new.map(|block| vec![block]).into());
        new
    }
}
