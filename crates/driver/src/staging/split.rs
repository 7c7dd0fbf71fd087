//! Cuts a function apart at one of its loops or branches, or where lowering has stopped.

use crate::DType;
use cwise_ir::table::Table;
use cwise_ir::{Block, Graph, Op, Place, Value};
use std::collections::HashSet;

#[derive(Clone, Copy)]
pub enum Kind {
    While,
    If,
    Case { last: usize },
}

pub struct Split<Part> {
    pub kind: Kind,
    /// Takes the function's arguments. Gives the op's operands, what its regions capture, and what is kept for later.
    pub before: Part,
    pub operands: usize,
    pub captured: usize,
    /// Each takes its own arguments, and what is captured.
    pub regions: Vec<Part>,
    /// Takes the op's results and what was kept, and gives the function's results.
    pub after: Part,
}

struct Cutter<'a> {
    graph: &'a Graph,
    table: &'a Table,
    function: Op,
}

impl Cutter<'_> {
    /// The op of a constant, of which each part has its own copy.
    fn constant(&self, value: Value) -> Option<Op> {
        let graph = self.graph;
        let op = graph
            .producer(value)
            .filter(|&op| graph.operands(op).is_empty() && graph.regions(op).is_empty())?;
        self.table.get(graph.name(op))?.has_trait("pure").then_some(op)
    }

    /// The values that these ops read and do not make, each once and apart from the `given`.
    fn inputs(&self, ops: &[Op], given: &[Value]) -> Vec<Value> {
        let mut seen: HashSet<Value> =
            ops.iter().flat_map(|&op| self.graph.results(op)).chain(given).copied().collect();
        ops.iter().flat_map(|&op| self.graph.inputs_of(op)).filter(|&value| seen.insert(value)).collect()
    }

    fn without_constants(&self, values: Vec<Value>) -> Vec<Value> {
        values.into_iter().filter(|&value| self.constant(value).is_none()).collect()
    }

    /// A module whose entry computes `outputs` by `ops`.
    fn part(&self, inputs: &[Value], ops: &[Op], outputs: &[Value]) -> Graph {
        let graph = self.graph;
        let mut seen: HashSet<Op> = ops.iter().copied().collect();
        let read = self.inputs(ops, inputs).into_iter().chain(outputs.iter().copied());
        let constants = read.filter_map(|value| self.constant(value)).filter(|&op| seen.insert(op));
        let all = Vec::from_iter(constants.chain(ops.iter().copied()));
        let mut part = cwise_optimize::extract(graph, inputs, &all, outputs);
        let entry = part.ops(part.top()).next().expect("one function");
        if let Some(name) = graph.attrs(self.function).get("sym_name") {
            part.attrs_mut(entry).set("sym_name", name.clone());
        }
        for callee in graph.ops(graph.top()).filter(|&op| op != self.function) {
            part.copy_op(Some(graph), callee, Place::End(part.top()), &mut Default::default());
        }
        part
    }

    /// The part that runs these last ops of a block, and gives what the block does.
    fn ending(&self, inputs: &[Value], block: Block, ops: &[Op]) -> Graph {
        self.part(inputs, &ops[..ops.len() - 1], self.graph.returned(block))
    }
}

/// The lowered part of the entry before `op`, and the rest, which takes its results. `None` if the first is cheap to repeat.
pub fn after_costly_start(graph: &Graph, table: &Table, op: Op) -> Option<(Graph, Graph)> {
    let function = graph.owner(op).filter(|&owner| graph.owner(owner).is_none())?;
    let (cutter, body) = (Cutter { graph, table, function }, graph.body(function));
    let ops = Vec::from_iter(graph.ops(body));
    let (start, rest) = ops.split_at(ops.iter().position(|&other| other == op)?);
    let is_costly = |op: &Op| {
        matches!(&**graph.name(*op), "stablehlo.dot_general" | "stablehlo.convolution" | "stablehlo.while")
    };
    let is_plain = |&value: &Value| {
        graph.ty(value).fixed_dims().and(graph.ty(value).elem()).and_then(DType::of).is_some()
    };
    // The rest has its own copy of what constants give, and of the ops that only later rules read.
    let mut repeatable = HashSet::new();
    for &op in start {
        let row = table.get(graph.name(op))?;
        let is_constant =
            graph.inputs_of(op).iter().all(|&x| graph.producer(x).is_some_and(|it| repeatable.contains(&it)));
        let is_for_rules = row.has_trait("internal") || !graph.results(op).iter().all(is_plain);
        if row.has_trait("pure") && !is_costly(&op) && (is_constant || is_for_rules) {
            repeatable.insert(op);
        }
    }
    let (mut needed, mut repeated) = (HashSet::<Value>::from_iter(cutter.inputs(rest, &[])), vec![]);
    for &op in start.iter().rev() {
        if repeatable.contains(&op) && graph.results(op).iter().any(|result| needed.contains(result)) {
            needed.extend(graph.inputs_of(op));
            repeated.push(op);
        }
    }
    let rest = Vec::from_iter(repeated.into_iter().rev().chain(rest.iter().copied()));
    let handed = cutter.inputs(&rest, &[]);
    // What `op` has begun to build is not handed on, and the rest builds it again.
    let mut sources = HashSet::<Value>::from_iter(handed.iter().copied());
    let mut saves_work = false;
    for op in start.iter().rev() {
        if graph.results(*op).iter().any(|result| sources.contains(result)) {
            sources.extend(graph.inputs_of(*op));
            saves_work |= is_costly(op);
        }
    }
    (saves_work && handed.iter().all(is_plain))
        .then(|| (cutter.part(graph.arguments(body), start, &handed), cutter.ending(&handed, body, &rest)))
}

impl Split<Graph> {
    /// `op` stands directly in a function.
    pub fn new(graph: &Graph, table: &Table, op: Op) -> Self {
        let cutter = Cutter { graph, table, function: graph.owner(op).expect("in a function") };
        let body = graph.body(cutter.function);
        let ops = Vec::from_iter(graph.ops(body));
        let at = ops.iter().position(|&other| other == op).expect("in its body");
        let blocks = graph.regions(op).concat();
        let inner = Vec::from_iter(blocks.iter().flat_map(|&block| graph.ops(block)));
        let own = Vec::from_iter(blocks.iter().flat_map(|&block| graph.arguments(block)).copied());
        let captured = cutter.without_constants(cutter.inputs(&inner, &own));
        let kept = cutter.without_constants(cutter.inputs(&ops[at + 1..], graph.results(op)));
        let region = |&block: &Block| {
            cutter.ending(
                &[graph.arguments(block), &captured].concat(),
                block,
                &Vec::from_iter(graph.ops(block)),
            )
        };
        Split {
            kind: match &**graph.name(op) {
                "stablehlo.while" => Kind::While,
                "stablehlo.if" => Kind::If,
                _ => Kind::Case { last: blocks.len() - 1 },
            },
            before: cutter.part(
                graph.arguments(body),
                &ops[..at],
                &[graph.operands(op), &captured, &kept].concat(),
            ),
            operands: graph.operands(op).len(),
            captured: captured.len(),
            regions: blocks.iter().map(region).collect(),
            after: cutter.ending(&[graph.results(op), &kept].concat(), body, &ops[at + 1..]),
        }
    }

    pub fn map<Part>(self, f: impl Fn(Graph) -> Part) -> Split<Part> {
        let Split { kind, before, operands, captured, regions, after } = self;
        Split {
            kind,
            before: f(before),
            operands,
            captured,
            after: f(after),
            regions: regions.into_iter().map(f).collect(),
        }
    }
}
