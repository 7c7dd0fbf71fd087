//! What passes often ask of a graph and do to it, in terms of the few steps in `graph.rs`.

use crate::{Attr, Attrs, Block, Graph, Location, NewOp, Op, Place, Type, Value};
use rustc_hash::FxHashSet;

impl NewOp {
    pub fn new(name: &str, operands: impl Into<Vec<Value>>, results: impl Into<Vec<Type>>) -> NewOp {
        NewOp { name: name.into(), operands: operands.into(), results: results.into(), ..NewOp::default() }
    }

    pub fn with(self, name: &str, attr: Attr) -> NewOp {
        NewOp { attrs: self.attrs.with(name, attr), ..self }
    }

    pub fn at(self, location: &Location) -> NewOp {
        NewOp { location: location.clone(), ..self }
    }
}

impl Graph {
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The first block of an op that has one.
    pub fn body(&self, op: Op) -> Block {
        self.regions(op)[0][0]
    }

    /// What a block's last op takes.
    pub fn returned(&self, block: Block) -> &[Value] {
        self.terminator(block).map_or(&[], |last| self.operands(last))
    }

    pub fn is_last(&self, op: Op) -> bool {
        self.block_of(op).and_then(|block| self.terminator(block)) == Some(op)
    }

    /// The op in whose region this one stands.
    pub fn owner(&self, op: Op) -> Option<Op> {
        self.parent(self.block_of(op)?)
    }

    /// All the ops in an op's regions, each before those in its own.
    pub fn nested(&self, op: Op) -> impl Iterator<Item = Op> + '_ {
        self.regions(op).iter().flatten().flat_map(|&block| self.walk(block))
    }

    pub fn with_nested(&self, op: Op) -> impl Iterator<Item = Op> + '_ {
        [op].into_iter().chain(self.nested(op))
    }

    /// The values from outside an op that it or its regions read, each once.
    pub fn inputs_of(&self, op: Op) -> Vec<Value> {
        let ops = Vec::from_iter(self.with_nested(op));
        let blocks = ops.iter().flat_map(|&op| self.regions(op)).flatten();
        let own = ops.iter().flat_map(|&op| self.results(op)).chain(blocks.flat_map(|&b| self.arguments(b)));
        let mut seen = FxHashSet::from_iter(own);
        ops.iter().flat_map(|&op| self.operands(op)).filter(|value| seen.insert(value)).copied().collect()
    }

    pub fn is_public(&self, function: Op) -> bool {
        self.attrs(function).str("sym_visibility").is_none_or(|visibility| visibility == "public")
    }

    /// What a function says of an argument or result. `list` is `arg_attrs` or `res_attrs`.
    pub fn port_attrs(&self, function: Op, list: &str, at: usize) -> Option<&Attrs> {
        if let Attr::Dict(attrs) = self.attrs(function).list(list)?.get(at)? { Some(attrs) } else { None }
    }

    /// An op like `op`, with these operands and no regions.
    pub fn like(&self, op: Op, operands: impl Into<Vec<Value>>) -> NewOp {
        let (name, attrs, location) =
            (self.name(op).clone(), self.attrs(op).clone(), self.location(op).clone());
        let results = self.types(self.results(op));
        NewOp { name, operands: operands.into(), attrs, results, regions: vec![], location }
    }

    /// Inserts an op, and gives its results.
    pub fn add(&mut self, place: Place, new: NewOp) -> Vec<Value> {
        let op = self.insert(place, new);
        self.results(op).to_vec()
    }

    pub fn append(&mut self, block: Block, new: NewOp) -> Vec<Value> {
        self.add(Place::End(block), new)
    }

    /// Erases an op, whose users get `values` in place of its results.
    pub fn replace(&mut self, op: Op, values: &[Value]) {
        for (i, &new) in values.iter().enumerate().take(self.results(op).len()) {
            self.replace_uses(self.results(op)[i], new);
        }
        self.erase(op);
    }

    /// Puts a new op in the place of `op`, and gives its results.
    pub fn replace_with(&mut self, op: Op, new: NewOp) -> Vec<Value> {
        let results = self.add(Place::Before(op), new);
        self.replace(op, &results);
        results
    }

    /// Moves all of a block but its last op, and gives what that takes.
    pub fn move_body(&mut self, block: Block, place: Place) -> Vec<Value> {
        let ops = Vec::from_iter(self.ops(block).filter(|&op| !self.is_last(op)));
        ops.into_iter().for_each(|op| self.move_op(op, place));
        self.returned(block).to_vec()
    }

    /// Makes a function's type say what its body takes and returns.
    pub fn restate(&mut self, function: Op) {
        let body = self.body(function);
        let [inputs, results] = [self.arguments(body), self.returned(body)].map(|all| self.types(all).into());
        self.attrs_mut(function).set("function_type", Attr::Type(Type::Function(inputs, results)));
    }

    /// Gives a function other results, of which it then says nothing but their types.
    pub fn set_returned(&mut self, function: Op, values: &[Value]) {
        let last = self.terminator(self.body(function)).expect("a verified function");
        self.replace_with(last, self.like(last, values));
        self.attrs_mut(function).remove("res_attrs");
        self.restate(function);
    }
}
