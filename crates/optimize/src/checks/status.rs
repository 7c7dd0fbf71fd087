//! Turns checks into plain values, so that no engine needs an effect.
//!
//! The entry gains two last results: the number of the first check that failed, from 1, or else 0; and the number that
//! it found at fault. After a failure the rest runs on values that nothing will read, which is safe since every index
//! is clamped. But a loop might not end on them, so every later loop's condition also asks for no failure.

use super::{CHECK, Check, settle};
use crate::build::Builder;
use crate::conditions::carry_verdicts;
use crate::{entry, remove_dead_code};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Elem, Graph, Location, NewOp, Op, Position, Result, Type, Value};
use cwise_stablehlo::attrs;

/// The entry's attribute that lists its checks, in the order of their numbers.
const LIST: &str = "cwise.checks";

/// The checks that a function's status counts. If there are none, it has no status.
pub fn listed(graph: &Graph, function: Op) -> Vec<Check> {
    let check = |item: &Attr| {
        let Attr::Dict(attrs) = item else { return None };
        let position = match attrs.ints("position") {
            Some(&[line, column]) => Some(Position { line: line as u32, column: column as u32 }),
            _ => None,
        };
        Some(Check {
            message: attrs.str("message")?.into(),
            location: Location { layer: attrs.str("layer").map(Into::into), position, ..Location::default() },
            has_found: attrs.bool("has_found")?,
        })
    };
    graph.attrs(function).list(LIST).unwrap_or_default().iter().filter_map(check).collect()
}

fn described(graph: &Graph, check: Op) -> Attr {
    let mut attrs = Attrs::default()
        .with("message", Attr::Str(attrs::Check(graph.attrs(check)).message().into()))
        .with("has_found", Attr::Bool(graph.operands(check).len() > 1));
    if let Some(layer) = &graph.location(check).layer {
        attrs.set("layer", Attr::Str(layer.clone()));
    }
    if let Some(Position { line, column }) = graph.location(check).position {
        attrs.set("position", Attr::Ints([line.into(), column.into()].into()));
    }
    Attr::Dict(attrs)
}

fn checks_under(graph: &Graph, op: Op) -> Vec<Op> {
    graph.nested(op).filter(|&op| &**graph.name(op) == CHECK).collect()
}

pub fn return_status(graph: &mut Graph, table: &Table) -> Result<()> {
    let function = entry(graph, None)?;
    // The list tells the caller which results there are, so a file must not bring its own.
    graph.attrs_mut(function).remove(LIST);
    let checks = checks_under(graph, function);
    if checks.is_empty() {
        return Ok(());
    }
    for check in checks {
        settle(graph, check)?;
    }
    if !checks_under(graph, function).is_empty() {
        carry_verdicts(graph);
        let body = graph.body(function);
        let first = graph.ops(body).next().expect("a block ends in a return");
        let mut builder = Builder::before(graph, table, first);
        let clean = Status {
            number: builder.splat(&Type::tensor([], Elem::I32), 0)?,
            found: builder.splat(&Type::tensor([], Elem::I64), 0)?,
        };
        let mut threader = Threader { graph, table, clean, listed: vec![] };
        let last = threader.block(body, clean)?;
        let list = Attr::List(threader.listed.into());
        graph.set_returned(function, &[graph.returned(body), &last.values()].concat());
        graph.attrs_mut(function).set(LIST, list);
    }
    remove_dead_code(graph, table)
}

#[derive(Clone, Copy, PartialEq)]
struct Status {
    number: Value,
    found: Value,
}

impl Status {
    fn values(self) -> [Value; 2] {
        [self.number, self.found]
    }
}

struct Threader<'a> {
    graph: &'a mut Graph,
    table: &'a Table,
    /// The status before any check.
    clean: Status,
    listed: Vec<Attr>,
}

impl Threader<'_> {
    /// Gives the status at a block's end, from that at its start.
    fn block(&mut self, block: Block, mut status: Status) -> Result<Status> {
        for op in Vec::from_iter(self.graph.ops(block)) {
            let is_loop = &**self.graph.name(op) == "stablehlo.while";
            if &**self.graph.name(op) == CHECK {
                status = self.check(op, status)?;
            } else if !checks_under(self.graph, op).is_empty() {
                status = if is_loop { self.checked_loop(op, status)? } else { self.branches(op, status)? };
            } else if is_loop && status != self.clean {
                self.stop_on_failure(self.graph.body(op), status)?;
            } else if status != self.clean && is_branch(self.graph, op) {
                for arm in self.graph.regions(op).concat() {
                    self.block(arm, status)?;
                }
            }
        }
        Ok(status)
    }

    fn check(&mut self, op: Op, before: Status) -> Result<Status> {
        self.listed.push(described(self.graph, op));
        let operands = self.graph.operands(op).to_vec();
        let mut builder = Builder::before(self.graph, self.table, op);
        let has_failed = builder.compare(before.number, "NE", self.clean.number)?;
        let stays = builder.plain("stablehlo.or", &[has_failed, operands[0]])?;
        let own = builder.splat(&Type::tensor([], Elem::I32), self.listed.len() as u64)?;
        let number = builder.plain("stablehlo.select", &[stays, before.number, own])?;
        let found = match operands.get(1) {
            Some(&found) => builder.plain("stablehlo.select", &[stays, before.found, found])?,
            None => before.found,
        };
        self.graph.erase(op);
        Ok(Status { number, found })
    }

    fn stop_on_failure(&mut self, condition: Block, status: Status) -> Result<()> {
        let last = self.graph.terminator(condition).expect("a verified loop");
        let wanted = self.graph.operands(last)[0];
        let mut builder = Builder::before(self.graph, self.table, last);
        let is_clean = builder.compare(status.number, "EQ", self.clean.number)?;
        let goes_on = builder.plain("stablehlo.and", &[wanted, is_clean])?;
        self.graph.set_operand(last, 0, goes_on);
        Ok(())
    }

    fn branches(&mut self, op: Op, before: Status) -> Result<Status> {
        for arm in self.graph.regions(op).concat() {
            let after = self.block(arm, before)?;
            self.also_return(arm, after);
        }
        Ok(self.with_status(op, &[]))
    }

    /// A condition gives only its verdict. If it has checks, a copy of it therefore runs before each of its turns, at
    /// the end of what leads there.
    fn checked_loop(&mut self, op: Op, mut before: Status) -> Result<Status> {
        let [condition, body] = [0, 1].map(|region| self.graph.regions(op)[region][0]);
        let mut own_checks = self.graph.walk(condition);
        own_checks.retain(|&op| &**self.graph.name(op) == CHECK);
        let [in_condition, in_body] = [condition, body].map(|block| self.add_status_arguments(block));
        let mut after = self.block(body, in_body)?;
        if !own_checks.is_empty() {
            before = self.rehearse(condition, op, before)?;
            after = self.rehearse(condition, self.graph.terminator(body).expect("a verified loop"), after)?;
            for check in own_checks {
                self.graph.erase(check);
            }
        }
        self.block(condition, in_condition)?;
        self.stop_on_failure(condition, in_condition)?;
        self.also_return(body, after);
        Ok(self.with_status(op, &before.values()))
    }

    /// Runs a copy of a loop's condition just before `op`, on that op's operands.
    fn rehearse(&mut self, condition: Block, op: Op, before: Status) -> Result<Status> {
        let copy = self.graph.copy_block(None, condition, &mut Default::default());
        let after = self.block(copy, before)?;
        let given = self.graph.operands(op).to_vec();
        for (argument, value) in self.graph.arguments(copy).to_vec().into_iter().zip(given) {
            self.graph.replace_uses(argument, value);
        }
        self.graph.move_body(copy, cwise_ir::Place::Before(op));
        self.graph.erase(self.graph.terminator(copy).expect("a verified loop"));
        Ok(after)
    }

    fn add_status_arguments(&mut self, block: Block) -> Status {
        let [number, found] =
            [Elem::I32, Elem::I64].map(|elem| self.graph.add_argument(block, Type::tensor([], elem)));
        Status { number, found }
    }

    fn also_return(&mut self, block: Block, status: Status) {
        let last = self.graph.terminator(block).expect("a verified block");
        let operands = [self.graph.operands(last), &status.values()].concat();
        self.graph.replace_with(last, self.graph.like(last, operands));
    }

    /// Replaces a loop or a branch by one that takes `more` operands, and whose last results are its status.
    fn with_status(&mut self, op: Op, more: &[Value]) -> Status {
        let mut new = self.graph.like(op, [self.graph.operands(op), more].concat());
        new.results.extend(self.graph.types(&self.clean.values()));
        let regions = self.graph.take_regions(op);
        let results = self.graph.replace_with(op, NewOp { regions, ..new });
        Status { number: results[results.len() - 2], found: results[results.len() - 1] }
    }
}

fn is_branch(graph: &Graph, op: Op) -> bool {
    matches!(&**graph.name(op), "stablehlo.if" | "stablehlo.case")
}
