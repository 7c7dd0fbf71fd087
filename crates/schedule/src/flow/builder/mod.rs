//! Builds a flow, and simplifies views and conversions as they are added.

mod decided;
mod narrowing;
mod pieces;
mod range;

use super::{Flow, Id, Kind, Node, Region, Scope};
use crate::cost::forms::READS_TO_STORE_SCATTERED;
use crate::element::ElementOp;
use cwise_ir::{Dense, Elem, Layout, Op};
use cwise_kernel::MAX_LANES;
use narrowing::Narrowed;
use range::Range;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

pub const I16: Elem = Elem::Int(16);

/// How many concatenations within each other a view looks through.
const MAX_NESTED_PIECES: usize = 8;

pub struct FlowBuilder {
    flow: Flow,
    open: OpenRegion,
    /// The op that new nodes are made for.
    pub origin: Option<Op>,
    /// The form of the bytes that the target multiplies, if it does.
    byte: Option<Elem>,
    /// The nodes whose values go through such bytes.
    narrowed: FxHashMap<Id, Narrowed>,
    /// The bytes that a node has been turned into for a product.
    bytes: FxHashMap<Id, narrowing::Bytes>,
    /// Likewise its bf16.
    rounded: FxHashMap<Id, Id>,
    ranges: RefCell<FxHashMap<Id, Option<Range>>>,
}

/// A region that nodes are being added to.
pub struct OpenRegion {
    scope: Scope,
    nodes: Vec<Id>,
}

impl std::ops::Deref for FlowBuilder {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        &self.flow
    }
}

impl FlowBuilder {
    pub fn new(byte: Option<Elem>) -> FlowBuilder {
        FlowBuilder {
            flow: Flow::default(),
            open: OpenRegion { scope: Scope::Function, nodes: vec![] },
            origin: None,
            byte,
            narrowed: FxHashMap::default(),
            bytes: FxHashMap::default(),
            rounded: FxHashMap::default(),
            ranges: RefCell::default(),
        }
    }

    pub fn finish(self, yields: Vec<Id>) -> Flow {
        Flow { nodes: self.flow.nodes, region: Region { nodes: self.open.nodes, yields } }
    }

    /// Starts a region, and gives the one around it.
    pub fn enter(&mut self, scope: Scope) -> OpenRegion {
        std::mem::replace(&mut self.open, OpenRegion { scope, nodes: vec![] })
    }

    pub fn leave(&mut self, outer: OpenRegion, yields: Vec<Id>) -> Region {
        Region { nodes: std::mem::replace(&mut self.open, outer).nodes, yields }
    }

    pub fn add(&mut self, kind: Kind, elem: Elem, count: i64) -> Id {
        let id = self.flow.push(Node {
            scope: self.open.scope,
            origin: self.origin,
            ..Node::new(kind, elem, count)
        });
        self.open.nodes.push(id);
        id
    }

    /// A tensor like `id`, which something else fills.
    pub fn held_like(&mut self, id: Id) -> Id {
        self.add(Kind::Held, self[id].elem, self[id].count)
    }

    /// Adds a node whose results have these types and counts. `kind` is told their ids.
    pub fn add_with_results(
        &mut self,
        results: &[(Elem, i64)],
        kind: impl FnOnce(Vec<Id>) -> Kind,
    ) -> Vec<Id> {
        let ids = (1..=results.len()).map(|i| Id(self.nodes.len() + i)).collect();
        let owner = self.add(kind(ids), Elem::Bool, 0);
        results.iter().map(|&(elem, count)| self.add(Kind::Result(owner), elem, count)).collect()
    }

    pub fn types(&self, ids: &[Id]) -> Vec<(Elem, i64)> {
        ids.iter().map(|&id| (self[id].elem, self[id].count)).collect()
    }

    /// Stores only what does not repeat.
    pub fn constant(&mut self, values: &Dense) -> Id {
        if values.count() == 0 {
            return self.add(Kind::Packed(vec![]), values.elem(), 0);
        }
        let distinct: Vec<i64> =
            values.layout().dims().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        let compact = values.view(&Layout { shape: distinct.clone(), ..Layout::dense(values.shape()) });
        let id = self.add(Kind::Constant(compact.clone()), compact.elem(), compact.count());
        let dims: Vec<i64> = (0..distinct.len() as i64).collect();
        self.view(id, Layout::dense(&distinct).broadcast(values.shape(), &dims))
    }

    pub fn scalar(&mut self, elem: Elem, bits: u64) -> Id {
        self.add(Kind::Constant(Dense::from_bits(elem, &[], [bits])), elem, 1)
    }

    /// A scalar repeated, or a tensor of `count` elements as it is.
    pub fn spread(&mut self, id: Id, count: i64) -> Id {
        if self[id].count == count { id } else { self.view(id, Layout::from_dims([(count, 0)], 0)) }
    }

    fn reads_all_in_order(&self, source: Id, layout: &Layout) -> bool {
        layout.count() == self[source].count && layout.is_contiguous()
    }

    /// Whether a layout repeats runs of a view whose own elements lie apart, such as a matrix's column.
    fn would_gather_often(&self, source: Id, layout: &Layout) -> bool {
        let Kind::View(view) = &self[source].kind else { return false };
        let is_scattered = view.layout.strides.iter().all(|stride| stride.abs() > 1);
        is_scattered
            && self[source].count > MAX_LANES as i64
            && layout.strides.last() == Some(&1)
            && layout.count() >= READS_TO_STORE_SCATTERED * self[source].count
    }

    /// A view, unless there is no need for one.
    pub fn view(&mut self, source: Id, layout: Layout) -> Id {
        if self.reads_all_in_order(source, &layout) {
            return source;
        }
        let source = if self.would_gather_often(source, &layout) { self.stored(source) } else { source };
        let (mut source, mut layout) = self.look_through(source, layout);
        for _ in 0..MAX_NESTED_PIECES {
            let Some((piece, within)) = self.in_one_piece(source, &layout) else { break };
            if self.reads_all_in_order(piece, &within) {
                return piece;
            }
            (source, layout) = self.look_through(piece, within);
        }
        if let Some(pieces) = self.transposed_stack(source, &layout) {
            return self.concat(self[pieces[0]].count, &pieces);
        }
        if self.reads_all_in_order(source, &layout) { source } else { self.shifted(source, layout, None) }
    }

    /// A view of just this source.
    pub fn shifted(&mut self, source: Id, layout: Layout, shift: Option<Id>) -> Id {
        self.add(Kind::view(source, &layout, shift), self[source].elem, layout.count())
    }

    /// The elements of a view, in a tensor that no reader looks through.
    pub fn stored(&mut self, view: Id) -> Id {
        self.apply(ElementOp::Convert, self[view].elem, &[view])
    }

    /// Some piece must have elements.
    pub fn concat(&mut self, rows: i64, pieces: &[Id]) -> Id {
        let pieces = Vec::from_iter(pieces.iter().copied().filter(|&piece| self[piece].count > 0));
        if let [only] = pieces[..] {
            return only;
        }
        if let Some((source, layout)) = self.zipped_views(rows, &pieces) {
            return self.view(source, layout);
        }
        let elem = self[pieces[0]].elem;
        let count = pieces.iter().map(|&piece| self[piece].count).sum();
        self.add(Kind::Concat { rows, pieces }, elem, count)
    }

    /// Applies an op that gives `elem`. Scalar operands are spread.
    pub fn apply(&mut self, op: ElementOp, elem: Elem, operands: &[Id]) -> Id {
        let count = operands.iter().map(|&id| self[id].count).find(|&count| count != 1).unwrap_or(1);
        if count == 1
            && let Some(decided) = self.decided(op, operands)
        {
            return decided;
        }
        let operands = operands.iter().map(|&id| self.spread(id, count)).collect();
        self.add(Kind::Map(op, operands), elem, count)
    }

    /// Applies a comparison, or an op whose result has the type of its last operand.
    pub fn map(&mut self, op: ElementOp, operands: &[Id]) -> Id {
        let elem = if op.is_comparison() { Elem::Bool } else { self[operands[operands.len() - 1]].elem };
        self.apply(op, elem, operands)
    }

    /// Applies an op to a tensor and a constant of its type.
    pub fn map_with(&mut self, op: ElementOp, id: Id, constant: i64) -> Id {
        let constant = self.scalar(self[id].elem, constant as u64);
        self.map(op, &[id, constant])
    }

    pub fn convert(&mut self, id: Id, elem: Elem) -> Id {
        let from = self[id].elem;
        if from == elem {
            return id;
        }
        if let Some(widened) = self[id].constant().and_then(|values| values.widen(elem)) {
            return self.constant(&widened);
        }
        // Through f32 it would be rounded twice.
        if from.is_integer() && from.bits() > 16 && elem.is_narrow_float() {
            let exact = self.convert(id, Elem::F64);
            return self.convert(exact, elem);
        }
        // Unlike any other float, a sum is never the -0 that an integer would have lost.
        if let Some(sum) = self.exact_source(id)
            && self[sum].elem == elem
            && matches!(self[sum].kind, Kind::Contract(_))
        {
            return sum;
        }
        if elem.is_integer() && elem != Elem::UInt(32) && self.fits(id, elem) {
            return self.through_bytes(id, elem);
        }
        // A whole number that has bounds is no NaN, and saturates as an integer.
        if from == Elem::F32 && elem.is_integer() && elem.bits() < 32 && self.fits(id, Elem::I32) {
            let (least, greatest) = elem.integer_range();
            let whole = self.exact(id, Elem::I32);
            let raised = self.map_with(ElementOp::Maximum, whole, least as i64);
            let saturated = self.map_with(ElementOp::Minimum, raised, greatest as i64);
            return self.exact(saturated, elem);
        }
        self.apply(ElementOp::Convert, elem, &[id])
    }

    /// A conversion that is known to keep every value.
    pub fn exact(&mut self, id: Id, elem: Elem) -> Id {
        self.apply(ElementOp::Exact, elem, &[id])
    }

    /// What a node is an exact conversion of.
    pub fn exact_source(&self, id: Id) -> Option<Id> {
        match (self.narrowed.get(&id), &self[id].kind) {
            (Some(narrowed), _) => Some(narrowed.source),
            (None, Kind::Map(ElementOp::Exact, operands)) => Some(operands[0]),
            _ => None,
        }
    }
}
