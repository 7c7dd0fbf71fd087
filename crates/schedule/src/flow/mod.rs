//! The scheduler's view of a function: flat tensors, joined by element-wise functions, index maps and sums.
//!
//! A tensor has a count but no shape, so a reshape is nothing at all. Shapes live in the layouts that address it.
//! Broadcast, transpose, slice, reverse and windows are all a [`View`], and a gather or a dynamic slice is a view plus a
//! clamped shift. Every dot product and convolution is a [`Contract`].

mod builder;
mod contract;
mod node;
mod operands;
mod piece;
mod print;

pub(crate) use builder::{FlowBuilder, I16};
pub use contract::{Blocks, Contract, Dim, Filters, Operand, Operands, Transform, WeightSums};
pub use node::{
    AlgorithmCall, Body, Case, Kind, Node, Pad, PadAxis, Reduce, Region, Scatter, Scope, View, While,
};
pub(crate) use operands::Reading;
pub use piece::{Encoding, Fields, Piece};
pub(crate) use print::{describe, layout_text, list_text};

use crate::element::ElementOp;
use cwise_ir::{Dense, Elem, Layout};

/// The most pieces of a *zip*: a concatenation that takes one element of each in turn.
pub(crate) const MAX_ZIPPED: usize = 8;

/// A node's number. Its operands, and all the nodes in its regions, have lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub usize);

/// In a width that nothing else in a plan has, by which `emit::signature` knows it.
impl std::hash::Hash for Id {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(self.0 as u128);
    }
}

#[derive(Default)]
pub struct Flow {
    pub nodes: Vec<Node>,
    /// The function's own.
    pub region: Region,
}

impl std::ops::Index<Id> for Flow {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.0]
    }
}

/// A getter of the details of a node whose kind the caller knows.
macro_rules! details {
    ($($getter:ident: $kind:ident;)*) => {
        $(pub fn $getter(&self, id: Id) -> &$kind {
            let Kind::$kind(details) = &self[id].kind else { unreachable!("{id} is no {}", stringify!($kind)) };
            details
        })*
    };
}

impl Flow {
    details! {
        case: Case;
        contract: Contract;
        pad: Pad;
        reduce: Reduce;
        scatter: Scatter;
        transform: Transform;
        while_loop: While;
    }

    pub fn algorithm(&self, id: Id) -> &AlgorithmCall {
        let Kind::Algorithm(call) = &self[id].kind else { unreachable!("{id} is no algorithm") };
        call
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + use<> {
        (0..self.nodes.len()).map(Id)
    }

    /// Adds a node that is in no region yet.
    pub fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() - 1)
    }

    /// Adds a node at the end of the function.
    pub fn append(&mut self, kind: Kind, elem: Elem, count: i64) -> Id {
        let id = self.push(Node::new(kind, elem, count));
        self.region.nodes.push(id);
        id
    }

    pub fn is_constant(&self, id: Id) -> bool {
        self[id].constant().is_some()
    }

    /// The bits that every element of a constant has.
    pub fn splat_bits(&self, id: Id) -> Option<u64> {
        let source = if let Kind::View(view) = &self[id].kind { view.source } else { id };
        self[source].constant().filter(|values| values.count() == 1).map(Dense::first_bits)
    }

    /// The elements of a constant, or of a view of one.
    pub fn known(&self, id: Id) -> Option<Dense> {
        match self.fixed_view(id) {
            Some(view) => Some(self[view.source].constant()?.view(&view.layout)),
            None => self[id].constant().cloned(),
        }
    }

    /// A view without a shift.
    pub fn fixed_view(&self, id: Id) -> Option<&View> {
        match &self[id].kind {
            Kind::View(view) if view.shift.is_none() => Some(view),
            _ => None,
        }
    }

    /// The source and layout that read what `layout` reads of `id`, with any view between them folded in.
    pub fn look_through(&self, id: Id, layout: Layout) -> (Id, Layout) {
        if let Some(view) = self.fixed_view(id)
            && let Some(direct) = view.layout.compose(&layout)
        {
            return (view.source, direct);
        }
        (id, layout)
    }

    /// If each result of a body only applies an op that commutes to its own two parameters, those ops.
    pub fn separate_operators(&self, body: &Body) -> Option<Vec<ElementOp>> {
        let (totals, terms) = body.params.split_at(body.results.len());
        let operator = |(&result, (&x, &y)): (&Id, (&Id, &Id))| match &self[result].kind {
            Kind::Map(op, operands)
                if op.commutes() && (operands[..] == [x, y] || operands[..] == [y, x]) =>
            {
                Some(*op)
            }
            _ => None,
        };
        body.results.iter().zip(totals.iter().zip(terms)).map(operator).collect()
    }

    /// The op that a body is, if it only applies one to its two parameters.
    pub fn operator(&self, body: &Body) -> Option<ElementOp> {
        match (&body.params[..], &self[body.results[0]].kind) {
            (&[x, y], Kind::Map(op, operands)) if operands[..] == [x, y] || operands[..] == [y, x] => {
                Some(*op)
            }
            _ => None,
        }
    }
}
