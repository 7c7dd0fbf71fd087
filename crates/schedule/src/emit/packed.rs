//! Element-wise passes in which every tensor has bytes, or every one halves. They keep several in each lane.

use super::access::address;
use super::index::Index;
use super::nest::Nest;
use super::reader::{Known, Reader};
use super::tasks::Tasks;
use crate::abi::LANE_BYTES;
use crate::cost;
use crate::element::{self, PackedArgs, PackedBody, Parts};
use crate::flow::{Id, Kind};
use crate::fuse::{Fusion, Role, cuts_of};
use crate::numbers::common_divisor;
use cwise_ir::{Elem, Layout};
use cwise_kernel::{Scalar, Ty, V};

/// How a node's words come about.
enum Source<'a> {
    /// All elements of a vector are the same.
    Repeated,
    Memory(Id, Option<&'a Layout>),
    Map {
        body: PackedBody,
        operands: &'a [Id],
        amount: i64,
    },
}

/// The nodes of an expression, each after its operands.
struct Expression<'a> {
    fusion: &'a Fusion,
    parts: Parts,
    nodes: Vec<(Id, Source<'a>)>,
    /// The cuts of its views.
    cuts: Vec<i64>,
}

impl<'a> Expression<'a> {
    fn is_dense(&self, id: Id) -> bool {
        let has_room = self.fusion[id].elem.bytes() as i64 * 8 == self.parts.bits;
        has_room && self.fusion.role(id) != Role::Inline && self.fusion.strided(id).is_none()
    }

    fn constant(&self, id: Id) -> Option<i64> {
        let source = self.fusion.flow.fixed_view(id).map_or(id, |view| view.source);
        let values = self.fusion[source].constant().filter(|values| values.count() == 1)?;
        Some(values.first_bits() as i64)
    }

    /// Adds a node, and all that it reads. `is_computed` says that it is not to be loaded.
    fn add(&mut self, id: Id, is_computed: bool) -> Option<()> {
        let node = &self.fusion[id];
        if self.nodes.iter().any(|(known, _)| *known == id) {
            return Some(());
        }
        let source = match &node.kind {
            _ if !self.parts.can_hold(node.elem) => return None,
            _ if !is_computed => self.is_dense(id).then_some(Source::Memory(id, None))?,
            Kind::Map(op, operands) => {
                for &operand in operands {
                    self.add(operand, self.fusion.role(operand) == Role::Inline)?;
                }
                let from = self.fusion[operands[operands.len() - 1]].elem;
                let amount = operands.get(1).and_then(|&second| self.constant(second));
                let body = element::packed_body(*op, from, node.elem, amount)?;
                Source::Map { body, operands, amount: amount.unwrap_or(0) }
            }
            Kind::View(view) if view.shift.is_none() => {
                self.cuts.extend(cuts_of(&view.layout));
                match view.layout.dims().last()? {
                    (_, 0) if self.fusion.role(id) == Role::Inline => Source::Repeated,
                    (_, 1) if self.is_dense(view.source) => Source::Memory(view.source, Some(&view.layout)),
                    _ => return None,
                }
            }
            _ => return None,
        };
        self.nodes.push((id, source));
        Some(())
    }

    /// The last node's vector of words that starts at an element.
    fn words<'b>(&self, reader: &Reader<'_, 'b>, first: &Index<'b>) -> V<'b> {
        let parts = self.parts;
        let lanes = self.fusion.lanes().full() as u8;
        let mut known = Known::new();
        for (id, source) in &self.nodes {
            let elem = self.fusion[*id].elem;
            let words = match *source {
                Source::Repeated => {
                    parts.repeated(element::to_stored(elem, reader.read(*id, first))).splat(lanes)
                }
                Source::Memory(tensor, layout) => {
                    let index =
                        layout.map_or_else(|| first.clone(), |layout| first.through(layout, reader.builder));
                    let (pointer, offset) = address(reader.pointers[&tensor], &index, parts.bits / 8);
                    let words = pointer.load(offset, Ty::new(Scalar::I32, lanes));
                    if elem == Elem::Bool { parts.is_not_zero(words) } else { words }
                }
                Source::Map { body, operands, amount } => {
                    let last = operands.len() - 1;
                    let value =
                        |wanted: Id| known.iter().find(|(id, _)| *id == wanted).expect("an earlier node").1;
                    let [x, y, z] = [0, 1, 2].map(|at: usize| value(operands[at.min(last)]));
                    let is_signed = matches!(self.fusion[operands[last]].elem, Elem::Int(_));
                    body(PackedArgs { parts, x, y, z, is_signed, amount })
                }
            };
            known.push((*id, words));
        }
        known[known.len() - 1].1
    }
}

/// Stores `count` elements of a node's expression, if it is of this kind and its views have runs of a vector of words.
pub fn compute_packed<'b>(
    reader: &Reader<'_, 'b>,
    id: Id,
    (first, count): (&Index<'b>, i64),
    tasks: &Tasks<'b>,
) -> Option<()> {
    let fusion = reader.fusion;
    let parts = Parts::of(fusion[id].elem).filter(|_| !fusion.target().is_small_core)?;
    let lanes = fusion.lanes().to_compute(id);
    let per_vector = fusion.lanes().full() * LANE_BYTES * 8 / parts.bits;
    let mut expression = Expression { fusion, parts, nodes: vec![], cuts: vec![] };
    if count < per_vector || !expression.is_dense(id) {
        return None;
    }
    expression.add(id, true)?;
    let run = common_divisor(expression.cuts.iter().copied().chain([count]));
    if run < per_vector {
        return None;
    }

    let unroll = cost::loops::pass_unroll(expression.nodes.len() as i64, count, fusion.target());
    let nest = Nest::new(count, expression.cuts.iter().copied().chain([run]), per_vector, unroll.min(2));
    nest.each(tasks, first, &|indices| {
        for index in indices {
            let active = index.active as i64;
            if active == per_vector {
                let (pointer, offset) = address(reader.pointers[&id], index, parts.bits / 8);
                pointer.store(offset, expression.words(reader, &index.part(0, 1)));
                continue;
            }
            for start in (0..active).step_by(lanes as usize) {
                let rest = index.part(start as usize, lanes.min(active - start) as usize);
                reader.write(id, &rest, reader.compute(id, &rest, &mut Known::new()));
            }
        }
    });
    Some(())
}
