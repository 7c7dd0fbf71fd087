//! Turns graphs of islands into plain sequences of ops, and their `Switch` and `Merge` into branches and loops.
//!
//! Each value lies in a *scope*: the loops and branches that the path to it has entered. An op is copied when its
//! value is first needed, into the block that is open for its scope. A `Merge` or an `Exit` opens blocks for the scope
//! that it leaves, and asks there for the values that it takes.

mod scopes;

use cwise_ir::table::Table;
use cwise_ir::{Attr, Block, Error, Graph, MAX_NESTING, NewOp, Op, Place, Result, Type, Value, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use scopes::{Scopes, Step, data, inputs, kind};

const CONTROL: &str = "!tf_executor.control";
/// How many times its size a graph may grow, since an op that several branches need is copied into each.
const MAX_GROWTH: usize = 64;

pub fn control() -> Type {
    Type::Opaque(CONTROL.into())
}

pub fn is_control(ty: &Type) -> bool {
    matches!(ty, Type::Opaque(text) if &**text == CONTROL)
}

pub fn executor_to_functional(graph: &mut Graph, table: &Table) -> Result<()> {
    for op in graph.walk(graph.top()).into_iter().rev() {
        if &**graph.name(op) == "tf_executor.graph" {
            let location = graph.location(op).clone();
            dissolve(graph, table, op).map_err(|error| error.at(&location))?;
        }
    }
    Ok(())
}

fn dissolve(graph: &mut Graph, table: &Table, op: Op) -> Result<()> {
    let [body] = graph.regions(op).concat()[..] else { bail!("a graph of islands must have one block") };
    let (nodes, fetched) = (graph.ops(body).collect::<Vec<_>>(), data(graph, graph.returned(body)));
    ensure!(fetched.len() == graph.results(op).len(), "a graph must fetch one value for each of its results");
    let (scopes, block) = (Scopes::find(graph, &nodes)?, graph.add_block([]));
    let budget = MAX_GROWTH * (graph.walk(body).len() + 16);
    let open = vec![Open { block, step: None, copies: FxHashMap::default() }];
    let mut builder =
        Builder { graph, table, scopes: &scopes, open, depth: 0, budget, writes: FxHashSet::default() };
    for &node in &nodes {
        if kind(builder.graph, node) == "NextIteration.Source" {
            continue;
        }
        let outermost = builder.graph.results(node).last().filter(|last| scopes.of[last].is_empty());
        builder.need(&Vec::from_iter(outermost.copied()))?;
    }
    let results = builder.need(&fetched)?;
    graph.ops(block).collect::<Vec<_>>().into_iter().for_each(|made| graph.move_op(made, Place::Before(op)));
    graph.replace(op, &results);
    Ok(())
}

/// A block that is being filled.
struct Open {
    block: Block,
    step: Option<Step>,
    /// What stands for each value of this scope that has been needed. A control edge stands for itself.
    copies: FxHashMap<Value, Value>,
}

struct Builder<'a> {
    graph: &'a mut Graph,
    table: &'a Table,
    scopes: &'a Scopes,
    open: Vec<Open>,
    /// How many loops and branches are being built.
    depth: usize,
    budget: usize,
    /// The ops that assign to a variable, and have been copied.
    writes: FxHashSet<Op>,
}

impl Builder<'_> {
    fn copy_of(&self, value: Value) -> Option<Value> {
        match self.scopes.of.get(&value) {
            Some(path) => self.open.get(path.len())?.copies.get(&value).copied(),
            None => Some(value),
        }
    }

    fn define(&mut self, value: Value, copy: Value) {
        if let Some(open) = self.open.get_mut(self.scopes.path(value).len()) {
            open.copies.insert(value, copy);
        }
    }

    /// Copies all that the values depend on, and gives what stands for them.
    fn need(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let mut pending: Vec<Value> = values.iter().rev().copied().collect();
        while let Some(&value) = pending.last() {
            let (path, node) = (self.scopes.path(value), self.graph.producer(value));
            let is_open = path.len() < self.open.len()
                && path.iter().zip(&self.open[1..]).all(|(step, open)| open.step.as_ref() == Some(step));
            let location = node.map(|node| self.graph.location(node).clone()).unwrap_or_default();
            if !is_open {
                return Err(
                    Error::new("a value is used outside the branch or loop that computes it").at(&location)
                );
            }
            let Some(node) = node.filter(|_| self.copy_of(value).is_none()) else {
                pending.pop();
                continue;
            };
            let is_exit = kind(self.graph, node) == "Exit" || self.scopes.leaders.contains_key(&node);
            let waiting = pending.len();
            if !is_exit {
                pending.extend(
                    inputs(self.graph, node).into_iter().filter(|&input| self.copy_of(input).is_none()),
                );
            }
            if pending.len() == waiting {
                let inner = self.open.split_off(path.len() + 1);
                self.node(node).map_err(|error| error.at(&location))?;
                self.open.extend(inner);
                ensure!(
                    self.copy_of(value).is_some(),
                    "a result of {} cannot be used",
                    self.graph.name(node)
                );
            }
        }
        Ok(values.iter().filter_map(|&value| self.copy_of(value)).collect())
    }

    fn node(&mut self, node: Op) -> Result<()> {
        let graph = &*self.graph;
        let (results, first) = (graph.results(node).to_vec(), graph.operands(node).first().copied());
        match kind(graph, node) {
            "island" => {
                let (body, block) = (graph.regions(node).concat()[0], self.open[self.open.len() - 1].block);
                let mut copies = FxHashMap::default();
                let mut ops: Vec<Op> = graph.ops(body).collect();
                let yielded = ops.pop().map_or(vec![], |last| graph.operands(last).to_vec());
                ops.into_iter().try_for_each(|op| self.copy(op, block, &mut copies))?;
                let yielded: Vec<Value> = yielded.iter().map(|value| self.found(*value, &copies)).collect();
                results.iter().zip(yielded).for_each(|(&result, copy)| self.define(result, copy));
            }
            "Exit" => return self.nested(|builder| builder.make_loop(node)),
            "Merge" if let Some(leader) = self.scopes.leaders.get(&node) => {
                let group = &self.scopes.groups[leader];
                return self.nested(|builder| builder.make_branches(group));
            }
            "NextIteration.Source" => bail!("only a Merge may take the next value of a loop"),
            "ControlTrigger" => {}
            name => {
                let count = if name.contains("Switch") { results.len() - 1 } else { 1 };
                let copy = first.and_then(|first| self.copy_of(first)).expect("needed before");
                let step = &self.open[self.open.len() - 1].step;
                let is_here = |result: &&Value| self.scopes.path(**result).last() == step.as_ref();
                let handed: Vec<Value> = results[..count].iter().filter(is_here).copied().collect();
                handed.into_iter().for_each(|result| self.define(result, copy));
            }
        }
        self.finish(node);
        Ok(())
    }

    fn finish(&mut self, node: Op) {
        let edge = *self.graph.results(node).last().expect("counted");
        self.define(edge, edge);
    }

    fn found(&self, value: Value, copies: &FxHashMap<Value, Value>) -> Value {
        copies.get(&value).copied().or_else(|| self.copy_of(value)).unwrap_or(value)
    }

    fn copy(&mut self, op: Op, block: Block, copies: &mut FxHashMap<Value, Value>) -> Result<()> {
        for op in self.graph.with_nested(op) {
            ensure!(self.budget > 0, "the graph's branches share too many ops");
            self.budget -= 1;
            let assigns =
                self.table.get(self.graph.name(op)).is_some_and(|row| row.property(":assigns").is_some());
            ensure!(
                !assigns || self.writes.insert(op),
                "several Merge nodes depend on this assignment, which is not supported"
            );
        }
        for input in self.graph.inputs_of(op) {
            copies.insert(input, self.found(input, copies));
        }
        self.graph.copy_op(None, op, Place::End(block), copies);
        Ok(())
    }

    fn nested(&mut self, build: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth < MAX_NESTING, "loops and branches depend on each other too deeply");
        build(self).map(|()| self.depth -= 1)
    }

    /// A block in the scope that `step` enters. Each list in `bound` shares an argument, and the control edges in `met`
    /// ask for nothing. It yields the data among `values`.
    fn region(
        &mut self,
        step: Step,
        bound: &[Vec<Value>],
        met: &[Value],
        values: &[Value],
    ) -> Result<Vec<Block>> {
        let arguments: Vec<Type> =
            bound.iter().map(|values| self.graph.ty(values[0]).with_dims(None)).collect();
        let block = self.graph.add_block(arguments);
        let each = bound.iter().zip(self.graph.arguments(block));
        let copies = each.flat_map(|(values, &argument)| values.iter().map(move |&value| (value, argument)));
        let copies = copies.chain(met.iter().map(|&edge| (edge, edge))).collect();
        self.open.push(Open { block, step: Some(step), copies });
        let yielded = self.need(values)?;
        self.open.pop();
        self.graph.append(block, NewOp::new("tf.Yield", data(self.graph, &yielded), []));
        Ok(vec![block])
    }

    fn add(&mut self, new: NewOp) -> Vec<Value> {
        self.graph.append(self.open[self.open.len() - 1].block, new)
    }

    fn make_branches(&mut self, merges: &[Op]) -> Result<()> {
        let (graph, scopes) = (&*self.graph, self.scopes);
        let first = data(graph, graph.operands(merges[0]));
        let Some(&Step::Branch(selector, _)) = scopes.path(first[0]).last() else {
            unreachable!("found before")
        };
        let results: Vec<Value> = merges.iter().map(|&merge| graph.results(merge)[0]).collect();
        let is_case = graph.ty(selector).elem().is_some_and(|elem| elem.is_integer());
        let mut new =
            NewOp::new(if is_case { "tf.CaseRegion" } else { "tf.IfRegion" }, [], graph.types(&results))
                .at(graph.location(merges[0]));
        new.attrs.set("is_stateless", Attr::Bool(false));
        new.operands = self.need(&[selector])?;
        let order: Vec<usize> = if is_case { (0..first.len()).collect() } else { vec![1, 0] };
        for step in order.into_iter().map(|number| Step::Branch(selector, number)) {
            let mut values = vec![];
            for &merge in merges {
                let is_here = |value: &&Value| scopes.path(**value).last() == Some(&step);
                let here: Vec<Value> = self.graph.operands(merge).iter().filter(is_here).copied().collect();
                ensure!(
                    data(self.graph, &here).len() == 1,
                    "a Merge must take one value from each side of one Switch"
                );
                values.extend(here);
            }
            new.regions.push(self.region(step, &[], &[], &values)?);
        }
        let copies = self.add(new);
        results.into_iter().zip(copies).for_each(|(result, copy)| self.define(result, copy));
        merges.iter().for_each(|&merge| self.finish(merge));
        Ok(())
    }

    fn make_loop(&mut self, exit: Op) -> Result<()> {
        let (graph, scopes) = (&*self.graph, self.scopes);
        let Some(step @ Step::Frame(frame)) = scopes.path(graph.operands(exit)[0]).last() else {
            bail!("this Exit is in no loop")
        };
        let parts = scopes.frames.get(frame).map_or(&[][..], Vec::as_slice);
        let all = |wanted: &str| {
            parts.iter().copied().filter(|&node| kind(graph, node) == wanted).collect::<Vec<_>>()
        };
        let (merges, exits) = (all("Merge"), all("Exit"));
        let [condition] = all("LoopCond")[..] else { bail!("the loop {frame:?} must have one LoopCond") };
        let (mut firsts, mut nexts, mut bound) = (vec![], vec![], vec![]);
        for &merge in &merges {
            let from = |wanted: &str| {
                graph
                    .operands(merge)
                    .iter()
                    .filter_map(|&value| graph.producer(value))
                    .find(|&op| kind(graph, op) == wanted)
            };
            let sink =
                from("NextIteration.Source").and_then(|source| graph.uses(graph.results(source)[1]).first());
            let (Some(enter), Some(&(sink, 0))) = (from("Enter"), sink) else {
                bail!("a loop's Merge must take an Enter and a NextIteration")
            };
            ensure!(data(graph, graph.operands(sink)).len() == 2, "a NextIteration must take one value");
            firsts.extend(graph.operands(enter));
            nexts.extend(&graph.operands(sink)[1..]);
            // All that is in the loop sees the same value, before and after the test.
            let switches = graph
                .uses(graph.results(merge)[0])
                .iter()
                .filter(|(user, at)| *at == 0 && Scopes::is_loop_switch(graph, *user));
            let switched = switches.flat_map(|(switch, _)| &graph.results(*switch)[..2]);
            bound.push([graph.results(merge)[0]].into_iter().chain(switched.copied()).collect::<Vec<_>>());
        }
        let edges: Vec<Value> = merges.iter().map(|&merge| graph.results(merge)[2]).collect();
        let results: Vec<Type> = bound.iter().map(|values| graph.ty(values[0]).with_dims(None)).collect();
        let (mut new, test) = (
            NewOp::new("tf.WhileRegion", [], results).at(graph.location(condition)),
            graph.operands(condition)[0],
        );
        new.attrs.set("is_stateless", Attr::Bool(false));
        let firsts = self.need(&firsts)?;
        new.operands = data(self.graph, &firsts);
        ensure!(new.operands.len() == merges.len(), "an Enter must take one value");
        for values in [&[test][..], &nexts] {
            new.regions.push(self.region(step.clone(), &bound, &edges, values)?);
        }
        let copies = self.add(new);
        for exit in exits {
            let carried = bound.iter().position(|values| values.contains(&self.graph.operands(exit)[0]));
            let Some(carried) = carried else { bail!("an Exit must take a value that its loop carries") };
            self.define(self.graph.results(exit)[0], copies[carried]);
            self.finish(exit);
        }
        Ok(())
    }
}
