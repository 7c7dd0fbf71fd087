//! What each open dimension is made of. Where a reshape joins dimensions, the padding lies between the runs of each.

use super::{is_open, shape};
use cwise_ir::sizes::{Cause, Formula, Sizes};
use cwise_ir::{Error, Graph, Op, Result, Value};
use cwise_stablehlo::attrs;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A dimension, or one of those that it is joined from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Fixed(i64),
    /// By its number among the open lengths.
    Open(usize),
}

impl Part {
    /// Takes a size for each open length.
    pub fn size(self, open: &[i64]) -> i64 {
        match self {
            Part::Fixed(size) => size,
            Part::Open(number) => open[number],
        }
    }
}

/// All dimensions that have the same formula have the same parts, so element-wise ops need no care.
#[derive(Default)]
pub struct Dimensions {
    pub lengths: Vec<Formula>,
    /// Outermost first.
    parts: FxHashMap<Formula, Vec<Part>>,
}

pub fn refusal<'f>(sizes: &Sizes, culprits: impl IntoIterator<Item = &'f Formula>) -> Error {
    sizes.refuse(Cause::Read, culprits.into_iter().flat_map(Formula::symbols).collect())
}

/// The values of a function that have an open dimension.
pub fn open_values(graph: &Graph, function: Op, sizes: &Sizes) -> Vec<Value> {
    let mut values = vec![];
    for op in graph.with_nested(function) {
        values.extend(graph.regions(op).iter().flatten().flat_map(|&block| graph.arguments(block)));
        values.extend(graph.results(op));
    }
    values.retain(|&value| sizes.has_open(graph.ty(value)));
    values
}

impl Dimensions {
    pub fn of(graph: &Graph, function: Op, sizes: &Sizes) -> Result<Dimensions> {
        let mut dimensions = Dimensions::default();
        let body = graph.body(function);
        for &argument in graph.arguments(body) {
            dimensions.note_whole(&shape(graph, sizes, argument));
        }
        for op in graph.walk(body) {
            if &**graph.name(op) == "stablehlo.reshape" && sizes.touch(graph, op) {
                let [from, to] =
                    [graph.operands(op)[0], graph.results(op)[0]].map(|x| shape(graph, sizes, x));
                let moved = || {
                    from.iter()
                        .filter(|size| !to.contains(size))
                        .chain(to.iter().filter(|size| !from.contains(size)))
                };
                let culprits =
                    || if moved().any(is_open) { moved().collect() } else { Vec::from_iter(&from) };
                dimensions.follow_reshape(&from, &to).ok_or_else(|| refusal(sizes, culprits()))?;
            }
        }
        for value in open_values(graph, function, sizes) {
            dimensions.note_whole(&shape(graph, sizes, value));
        }
        Ok(dimensions)
    }

    pub fn parts(&self, size: &Formula) -> Vec<Part> {
        size.as_number().map_or_else(|| self.parts[size].clone(), |size| vec![Part::Fixed(size as i64)])
    }

    /// Whether its padding is all at its end.
    pub fn is_whole(&self, size: &Formula) -> bool {
        self.parts(size)[1..].iter().all(|part| matches!(part, Part::Fixed(_)))
    }

    /// For each length, whether a convolution has it, a product in a loop or a branch, or a gather from attention scores.
    pub fn in_costly_ops(&self, graph: &Graph, function: Op, sizes: &Sizes) -> Vec<bool> {
        let is_unskipped = |&op: &Op| match &**graph.name(op) {
            "stablehlo.dot_general" | "stablehlo.einsum" | "cwise.block_product" => {
                graph.owner(op) != Some(function)
            }
            "stablehlo.gather" if attrs::Gather(graph.attrs(op)).indexing().window_dims.is_empty() => {
                let open = |x: Value| shape(graph, sizes, x).into_iter().filter(is_open).count();
                let is_float = graph.ty(graph.results(op)[0]).elem().is_some_and(|elem| elem.is_float());
                is_float && open(graph.operands(op)[0]) > 1 && open(graph.results(op)[0]) > 1
            }
            name => name == "stablehlo.convolution",
        };
        let costly = graph.walk(graph.body(function)).into_iter().filter(is_unskipped);
        let all = costly.flat_map(|op| shape(graph, sizes, graph.results(op)[0]));
        let parts = Vec::from_iter(all.flat_map(|size| self.parts(&size)));
        (0..self.lengths.len()).map(|number| parts.contains(&Part::Open(number))).collect()
    }

    /// Gives each open size that no reshape has made a capacity of its own.
    fn note_whole(&mut self, shape: &[Formula]) {
        for size in shape.iter().filter(|size| is_open(size)) {
            if !self.parts.contains_key(size) {
                self.parts.insert(size.clone(), vec![Part::Open(self.lengths.len())]);
                self.lengths.push(size.clone());
            }
        }
    }

    /// Deals the operand's parts out to the result's dimensions. Only fixed ones can be cut.
    fn follow_reshape(&mut self, from: &[Formula], to: &[Formula]) -> Option<()> {
        self.note_whole(from);
        let mut left = VecDeque::new();
        for part in from.iter().flat_map(|size| self.parts(size)) {
            match (left.back_mut(), part) {
                (_, Part::Fixed(0)) => return self.note_empty(to),
                (_, Part::Fixed(1)) => {}
                (Some(Part::Fixed(earlier)), Part::Fixed(size)) => *earlier *= size,
                _ => left.push_back(part),
            }
        }
        for size in to {
            let mut parts = vec![];
            let mut missing = size.clone();
            while missing.as_number() != Some(1) {
                let part = match (left.pop_front()?, missing.as_number()) {
                    (Part::Fixed(whole), Some(wanted @ 2..)) if i128::from(whole) > wanted => {
                        let rest =
                            Some(whole / wanted as i64).filter(|rest| rest * wanted as i64 == whole)?;
                        left.push_front(Part::Fixed(rest));
                        Part::Fixed(wanted as i64)
                    }
                    (part, _) => part,
                };
                missing = missing.exactly_divided(&match part {
                    Part::Fixed(size) => i128::from(size).into(),
                    Part::Open(number) => self.lengths[number].clone(),
                })?;
                parts.push(part);
            }
            if is_open(size) && *self.parts.entry(size.clone()).or_insert_with(|| parts.clone()) != parts {
                return None;
            }
        }
        left.is_empty().then_some(())
    }

    /// A tensor without elements can have any shape.
    fn note_empty(&mut self, shape: &[Formula]) -> Option<()> {
        self.note_whole(shape);
        Some(())
    }
}
