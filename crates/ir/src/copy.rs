//! Copies ops with their regions, within a graph or from another.

use crate::{Block, Graph, NewOp, Op, Place, Value};
use rustc_hash::FxHashMap;

/// What stands for each value in the copy. One that is not here stands for itself.
pub type Copies = FxHashMap<Value, Value>;

impl Graph {
    /// `from` is the graph to read, unless that is this one.
    pub fn copy_op(&mut self, from: Option<&Graph>, op: Op, place: Place, copies: &mut Copies) -> Op {
        let mut regions = from.unwrap_or(self).regions(op).to_vec();
        regions.iter_mut().flatten().for_each(|block| *block = self.copy_block(from, *block, copies));
        let source = from.unwrap_or(self);
        let operands = Vec::from_iter(source.operands(op).iter().map(|x| *copies.get(x).unwrap_or(x)));
        let copy = self.insert(place, NewOp { regions, ..source.like(op, operands) });
        copies
            .extend(from.unwrap_or(self).results(op).iter().copied().zip(self.results(copy).iter().copied()));
        copy
    }

    pub fn copy_block(&mut self, from: Option<&Graph>, block: Block, copies: &mut Copies) -> Block {
        let source = from.unwrap_or(self);
        let (arguments, ops) = (source.arguments(block).to_vec(), Vec::from_iter(source.ops(block)));
        let copy = self.add_block(source.types(&arguments));
        copies.extend(arguments.into_iter().zip(self.arguments(copy).iter().copied()));
        ops.into_iter().for_each(|op| _ = self.copy_op(from, op, Place::End(copy), copies));
        copy
    }
}
