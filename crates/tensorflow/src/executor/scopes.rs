//! Finds the loops and branches that each value of a graph of islands lies in.

use super::is_control;
use cwise_ir::{Graph, MAX_NESTING, Name, Op, Result, Value, bail, ensure};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The values that are not control edges.
pub fn data(graph: &Graph, values: &[Value]) -> Vec<Value> {
    values.iter().copied().filter(|&value| !is_control(graph.ty(value))).collect()
}

pub fn kind(graph: &Graph, node: Op) -> &str {
    graph.name(node).strip_prefix("tf_executor.").unwrap_or_default()
}

/// The operands of a node and of the ops in it.
pub fn inputs(graph: &Graph, node: Op) -> Vec<Value> {
    graph.nested(node).chain([node]).flat_map(|op| graph.operands(op)).copied().collect()
}

#[derive(Clone, PartialEq)]
pub enum Step {
    Frame(Name),
    /// The value that selects, and the number of the `Switch`'s output.
    Branch(Value, usize),
}

#[derive(Default)]
pub struct Scopes {
    /// For each result of a node.
    pub of: FxHashMap<Value, Rc<[Step]>>,
    /// The nodes that make up each loop.
    pub frames: FxHashMap<Name, Vec<Op>>,
    /// For a `Merge` that ends a branch: the first of the adjacent ones that end the same branch, and for that, all.
    pub leaders: FxHashMap<Op, Op>,
    pub groups: FxHashMap<Op, Vec<Op>>,
    /// For a value that only hands another on, the first of them.
    origins: FxHashMap<Value, Value>,
}

impl Scopes {
    pub fn find(graph: &Graph, nodes: &[Op]) -> Result<Scopes> {
        let (mut scopes, mut run) = (Scopes::default(), None);
        for &node in nodes {
            scopes.add(graph, node, &mut run).map_err(|error| error.at(graph.location(node)))?;
        }
        Ok(scopes)
    }

    fn origin(&self, value: Value) -> Value {
        self.origins.get(&value).copied().unwrap_or(value)
    }

    pub fn path(&self, value: Value) -> &[Step] {
        self.of.get(&value).map_or(&[], |path| path)
    }

    fn is_loop_merge(graph: &Graph, node: Op) -> bool {
        let is_source = |value: &Value| {
            graph.producer(*value).is_some_and(|op| kind(graph, op) == "NextIteration.Source")
        };
        kind(graph, node) == "Merge" && graph.operands(node).iter().any(is_source)
    }

    pub fn is_loop_switch(graph: &Graph, node: Op) -> bool {
        let condition = graph.operands(node).get(1).and_then(|&value| graph.producer(value));
        kind(graph, node) == "Switch" && condition.is_some_and(|op| kind(graph, op) == "LoopCond")
    }

    /// `run` is the first of the `Merge`s just before this node, with the value that selects their branch.
    fn add(&mut self, graph: &Graph, node: Op, run: &mut Option<(Op, Value)>) -> Result<()> {
        let (kind, results, operands) =
            (kind(graph, node), graph.results(node), data(graph, graph.operands(node)));
        let (least_operands, least_results) = match kind {
            "fetch" => return Ok(()),
            "island" | "ControlTrigger" => (0, 1),
            "NextIteration.Source" => (0, 3),
            "NextIteration.Sink" => (2, 0),
            "Switch" | "_SwitchN" => (2, 3),
            "Merge" => (1, 3),
            "Enter" | "Exit" | "LoopCond" => (1, 2),
            _ => bail!("{} cannot stand in a graph of islands", graph.name(node)),
        };
        let is_whole = operands.len() >= least_operands && results.len() >= least_results;
        ensure!(is_whole, "{} lacks an operand or a result", graph.name(node));
        let deepest = inputs(graph, node)
            .into_iter()
            .filter_map(|value| self.of.get(&value))
            .max_by_key(|path| path.len());
        let mut path = deepest.cloned().unwrap_or_default();
        let earlier = run.take();
        match kind {
            "Enter" => {
                let frame = graph.attrs(node).str("frame_name").unwrap_or_default();
                path = [&path[..], &[Step::Frame(frame.into())]].concat().into();
            }
            "Merge" if !Scopes::is_loop_merge(graph, node) && operands.len() > 1 => {
                let Some((&Step::Branch(selector, _), outer)) = self.path(operands[0]).split_last() else {
                    bail!("a Merge takes a value that no Switch leads to")
                };
                path = outer.into();
                let leader = earlier.filter(|&(leader, other)| {
                    other == selector && self.path(graph.results(leader)[0]) == &*path
                });
                let leader = leader.map_or(node, |(leader, _)| leader);
                *run = Some((leader, selector));
                self.leaders.insert(node, leader);
                self.groups.entry(leader).or_default().push(node);
            }
            "island" => {
                let inner: Vec<Op> =
                    graph.regions(node).iter().flatten().flat_map(|&block| graph.ops(block)).collect();
                let yielded = inner.last().map_or(0, |&last| graph.operands(last).len());
                let is_whole = graph.regions(node).concat().len() == 1 && yielded + 1 == results.len();
                ensure!(is_whole, "an island must yield one value for each of its results");
                if let [only, last] = inner[..]
                    && let ("tf.Identity", &[from]) = (&**graph.name(only), graph.operands(only))
                    && graph.results(only) == graph.operands(last)
                {
                    self.origins.insert(results[0], self.origin(from));
                }
            }
            _ => {}
        }
        ensure!(path.len() < MAX_NESTING, "loops and branches nest deeper than {MAX_NESTING}");
        let is_part_of_loop = matches!(kind, "Exit" | "LoopCond") || Scopes::is_loop_merge(graph, node);
        if is_part_of_loop {
            let Some((Step::Frame(frame), outer)) = path.split_last() else {
                bail!("this {kind} is in no loop")
            };
            self.frames.entry(frame.clone()).or_default().push(node);
            if kind == "Exit" {
                path = outer.into();
            }
        }
        let branches = kind.contains("Switch") && !Scopes::is_loop_switch(graph, node);
        for (i, &result) in results.iter().enumerate() {
            let step = (branches && i + 1 < results.len()).then(|| Step::Branch(self.origin(operands[1]), i));
            self.of.insert(result, step.map_or(path.clone(), |step| [&path[..], &[step]].concat().into()));
        }
        Ok(())
    }
}
