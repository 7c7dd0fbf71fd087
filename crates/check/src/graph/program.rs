//! A module with one function, `main`.

use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Bytes, Dense, Elem, Graph, NewOp, Op, Place, Type, Value};

#[derive(Clone)]
pub struct Program {
    pub graph: Graph,
    function: Op,
    pub body: Block,
    /// The function's `return`.
    pub last: Op,
}

pub fn value(id: u32) -> Value {
    Value::from_index(id as usize)
}

/// A tensor of a fixed type. `element` gives the bits of each number, or of each part of a complex one.
pub fn tensor(ty: &Type, mut element: impl FnMut(Elem) -> u64) -> Dense {
    let (elem, dims) = ty.elem().zip(ty.dims()).expect("a fixed tensor");
    let part = elem.part().unwrap_or(elem);
    let count = dims.iter().product::<i64>() * i64::from(elem.bits() / part.bits());
    let parts = Dense::from_bits(part, &[count], (0..count).map(|_| element(part)));
    Dense::new(elem, dims, Bytes::new(parts.bytes().into_owned())).expect("as many bytes")
}

impl Program {
    pub fn new() -> Program {
        let mut graph = Graph::default();
        let (body, attrs) =
            (graph.add_block([]), Attrs::default().with("sym_name", Attr::Str("main".into())));
        let last = graph.insert(Place::End(body), NewOp::new("func.return", [], vec![]));
        let function = NewOp { attrs, regions: vec![vec![body]], ..NewOp::new("func.func", [], vec![]) };
        Program { function: graph.insert(Place::End(graph.top()), function), graph, body, last }
    }

    pub fn add(&mut self, new: NewOp) -> Value {
        self.graph.add(Place::Before(self.last), new)[0]
    }

    pub fn constant(&mut self, ty: &Type, values: Dense) -> Value {
        self.add(NewOp::new("stablehlo.constant", [], [ty.clone()]).with("value", Attr::Dense(values)))
    }

    /// The function's own ops, but for the last.
    pub fn ops(&self) -> Vec<Op> {
        self.graph.ops(self.body).filter(|&op| op != self.last).collect()
    }

    pub fn is_core(&self) -> bool {
        self.ops().into_iter().all(|op| !self.graph.name(op).starts_with("tf"))
    }

    pub fn input_types(&self) -> impl Iterator<Item = &Type> {
        self.graph.arguments(self.body).iter().map(|&value| self.graph.ty(value))
    }

    /// The program that computes these values, and no others.
    pub fn returning(mut self, values: &[Value]) -> Program {
        self.graph.erase(self.last);
        self.last = self.graph.insert(Place::End(self.body), NewOp::new("func.return", values, vec![]));
        for op in self.ops().into_iter().rev() {
            if self.graph.results(op).iter().all(|&result| self.graph.uses(result).is_empty()) {
                self.graph.erase(op);
            }
        }
        self.graph.restate(self.function);
        self
    }

    /// The same computation, in which no pattern can reach from one op to another.
    pub fn with_barriers(mut self) -> Program {
        for op in self.ops() {
            for (at, operand) in self.graph.operands(op).to_vec().into_iter().enumerate() {
                if self
                    .graph
                    .producer(operand)
                    .is_some_and(|producer| !self.graph.operands(producer).is_empty())
                {
                    let barrier =
                        NewOp::new("stablehlo.optimization_barrier", [operand], self.graph.types(&[operand]));
                    let barrier = self.graph.add(Place::Before(op), barrier)[0];
                    self.graph.set_operand(op, at, barrier);
                }
            }
        }
        self
    }

    pub fn text(&self, table: &Table) -> String {
        cwise_ir::text::print(&self.graph, table)
    }
}
