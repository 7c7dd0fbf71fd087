//! A list of nodes, and the ways in which they name each other's outputs.

use super::proto::Node;
use cwise_ir::{Error, Location, Result};
use rustc_hash::FxHashMap;

/// `node`, `node:1`, `node:output:1` or, for a control edge, `^node`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge<'a> {
    pub node: &'a str,
    /// The name of the op's output, which only a function's body gives.
    pub output: &'a str,
    pub index: usize,
    pub is_control: bool,
}

impl<'a> Edge<'a> {
    pub fn new(text: &'a str) -> Edge<'a> {
        let numbered = text.rsplit_once(':').and_then(|(start, index)| Some((start, index.parse().ok()?)));
        let (start, index) = numbered.unwrap_or((text, 0));
        let (node, output) = start.split_once(':').unwrap_or((start, ""));
        Edge {
            node: node.strip_prefix('^').unwrap_or(node),
            output,
            index,
            is_control: node.starts_with('^'),
        }
    }

    pub fn control(node: &'a str) -> Edge<'a> {
        Edge { node, output: "", index: 0, is_control: true }
    }
}

pub fn edges(node: &Node) -> impl DoubleEndedIterator<Item = Edge<'_>> {
    node.inputs.iter().map(|text| Edge::new(text))
}

pub fn location(node: &Node) -> Location {
    Location { layer: Some(node.name.as_str().into()), ..Location::default() }
}

/// An op's name, without the mark of its form for references.
pub fn kind(node: &Node) -> &str {
    match &*node.op {
        "PlaceholderV2" => "Placeholder",
        "Variable" => "VariableV2",
        op => op.strip_prefix("Ref").unwrap_or(op),
    }
}

pub struct Nodes<'a> {
    pub all: &'a [Node],
    numbers: FxHashMap<&'a str, usize>,
}

impl<'a> Nodes<'a> {
    pub fn new(all: &'a [Node]) -> Nodes<'a> {
        Nodes { all, numbers: all.iter().enumerate().map(|(number, node)| (&*node.name, number)).collect() }
    }

    pub fn find(&self, name: &str) -> Option<&'a Node> {
        self.numbers.get(name).map(|&number| &self.all[number])
    }

    fn number(&self, name: &str) -> Result<usize> {
        self.numbers.get(name).copied().ok_or_else(|| Error::new(format!("the graph has no node {name:?}")))
    }

    /// The nodes that `wanted` depend on, short of the edges that are `given`. Each stands after its inputs, except
    /// for a loop's next values, and otherwise as in the file.
    pub fn needed(&self, wanted: &[Edge<'a>], is_given: impl Fn(&Edge<'a>) -> bool) -> Result<Vec<&'a Node>> {
        let (mut is_needed, mut pending) = (vec![false; self.all.len()], wanted.to_vec());
        while let Some(edge) = pending.pop() {
            if !is_given(&edge) && !std::mem::replace(&mut is_needed[self.number(edge.node)?], true) {
                pending.extend(edges(&self.all[self.number(edge.node)?]));
            }
        }
        let (mut order, mut is_entered, mut is_done) =
            (vec![], vec![false; self.all.len()], vec![false; self.all.len()]);
        let mut pending: Vec<(usize, bool)> = (0..self.all.len())
            .rev()
            .filter(|&number| is_needed[number])
            .map(|number| (number, false))
            .collect();
        while let Some((number, are_inputs_done)) = pending.pop() {
            let node = &self.all[number];
            if are_inputs_done {
                is_done[number] = true;
                order.push(node);
            } else if !std::mem::replace(&mut is_entered[number], true) {
                pending.push((number, true));
                let inputs =
                    edges(node).rev().filter(|edge| !is_given(edge)).map(|edge| self.numbers[edge.node]);
                pending.extend(
                    inputs
                        .filter(|&input| kind(&self.all[input]) != "NextIteration")
                        .map(|input| (input, false)),
                );
            } else if !is_done[number] {
                return Err(Error::new("this node depends on itself").at(&location(node)));
            }
        }
        Ok(order)
    }
}
