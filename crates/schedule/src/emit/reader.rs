//! The general emitter: the value of any node at any index.

use super::access::{self, mask, permute};
use super::index::{Index, Lanes};
use crate::element;
use crate::flow::{Body, Id, Kind};
use crate::plan::{Plan, Role, common_divisor};
use cwise_ir::Dense;
use cwise_kernel::{Builder, Scalar, V};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The values that nodes have at one index.
pub type Known<'b> = SmallVec<[(Id, V<'b>); 8]>;

#[derive(Clone)]
pub struct Reader<'a, 'b> {
    pub plan: &'a Plan,
    pub builder: &'b Builder,
    /// The address of each operand's first element.
    pub pointers: FxHashMap<Id, V<'b>>,
    /// Small tensors, one element a lane. Only the calling function has them.
    pub registers: Option<&'a FxHashMap<Id, V<'b>>>,
}

impl<'b> Reader<'_, 'b> {
    /// A node's elements: a vector of the index's width, or a scalar if all lanes have the same.
    pub fn read(&self, id: Id, index: &Index<'b>) -> V<'b> {
        self.read_given(id, index, &mut Known::new())
    }

    pub fn scalar(&self, id: Id) -> V<'b> {
        self.read(id, &Index::at(0))
    }

    pub fn read_given(&self, id: Id, index: &Index<'b>, known: &mut Known<'b>) -> V<'b> {
        if let Some(&(_, value)) = known.iter().find(|(node, _)| *node == id) {
            return value;
        }
        // The nodes of a body have no role of their own.
        let value = match (self.plan.role(id), &self.plan.flow[id].kind) {
            (Role::Inline, _) | (Role::Dead, Kind::Map(..)) => self.compute(id, index, known),
            _ => self.fetch(id, index),
        };
        known.push((id, value));
        value
    }

    /// The results of a body on these arguments, each as wide as `width`.
    pub fn apply(&self, body: &Body, arguments: &[V<'b>], width: u8) -> Vec<V<'b>> {
        let mut known = body.params.iter().copied().zip(arguments.iter().copied()).collect();
        body.results
            .iter()
            .map(|&result| self.read_given(result, &Index::at(0), &mut known).splat(width))
            .collect()
    }

    /// A node's own expression, whatever its role.
    pub fn compute(&self, id: Id, index: &Index<'b>, known: &mut Known<'b>) -> V<'b> {
        let flow = &self.plan.flow;
        match &flow[id].kind {
            Kind::Map(function, operands) => {
                let values: SmallVec<[V; 3]> =
                    operands.iter().map(|&operand| self.read_given(operand, index, known)).collect();
                function.call(&values, flow[operands[operands.len() - 1]].elem, flow[id].elem)
            }
            Kind::View(view) if flow[view.source].count == 1 => self.scalar(view.source),
            Kind::View(view) => {
                let mut source = index.through(&view.layout, self.builder);
                if let Some(shift) = view.shift {
                    source = source.plus_shift(self.read_given(shift, index, known), flow[view.source].count);
                }
                self.read(view.source, &source)
            }
            Kind::Iota => index.value(self.builder, element::held_as(flow[id].elem)),
            Kind::Concat { rows, pieces } => self.concatenate(pieces, *rows, flow[id].count / rows, index),
            _ => unreachable!("only expressions are computed in place"),
        }
    }

    fn concatenate(&self, pieces: &[Id], rows: i64, row_width: i64, index: &Index<'b>) -> V<'b> {
        let (row, column) = index.split(row_width, self.builder);
        let lanes = (0..index.active).map(|lane| column.constant + column.lane(lane));
        let (least, most) = (
            lanes.clone().min().unwrap_or(0) + column.reach().0,
            lanes.max().unwrap_or(0) + column.reach().1,
        );
        let unit = common_divisor(pieces.iter().map(|&piece| self.plan.flow[piece].count / rows));
        let (mut merged, mut end) = (None::<V>, 0);
        for &piece in pieces {
            let (start, width) = (end, self.plan.flow[piece].count / rows);
            end += width;
            let mut inner = row.times(width);
            if end <= least || most < start {
                continue;
            }
            if start <= least && most < end {
                inner.add(&column, 1);
                return self.read(piece, &inner.plus(-start));
            }
            let is_past_start = if column.terms.is_empty() {
                let at = |lane: usize| column.constant + column.lane(lane);
                let Some(some_lane) = (0..index.active).find(|&lane| (start..end).contains(&at(lane))) else {
                    continue;
                };
                // A lane that belongs to another piece is free to read whatever is cheapest.
                let own = |lane: usize| if (start..end).contains(&at(lane)) { lane } else { some_lane };
                inner.add(
                    &index.of_constants(|lane| {
                        (row.lane(own(lane)) - row.lane(lane)) * width + at(own(lane)) - start
                    }),
                    1,
                );
                mask(self.builder.index(0), index.width, |lane| at(lane) >= start)
            } else {
                // Where all lanes are in one piece, this is scalar arithmetic.
                let (block, within) = column.split(unit, self.builder);
                let is_shared = block.lanes == Lanes::Step(0) && !block.has_vector_terms();
                let at = block.value(self.builder, if is_shared { Scalar::I64 } else { Scalar::I32 });
                inner.add(&within, 1);
                inner = inner.plus_term((at - start / unit).max(0).min(width / unit - 1), width / unit, unit);
                at.ge(start / unit)
            };
            let value = self.read(piece, &inner);
            merged = Some(merged.map_or(value, |earlier| is_past_start.select(value, earlier)));
        }
        merged.expect("a piece for every lane")
    }

    fn fetch(&self, id: Id, index: &Index<'b>) -> V<'b> {
        let (node, is_fixed) = (&self.plan.flow[id], index.terms.is_empty());
        let register = self.registers.and_then(|registers| registers.get(&id));
        match (&node.kind, register) {
            (Kind::Constant(values), _) if node.count == 1 => {
                element::constant(self.builder, node.elem, values.first_bits())
            }
            (Kind::Constant(values), _)
                if is_fixed
                    && self.registers.is_some()
                    && node.count <= self.plan.lanes()
                    && node.elem.bits() < 64 =>
            {
                self.literal(values, index)
            }
            (_, Some(&value)) if node.count == 1 => value,
            (_, Some(&value)) if is_fixed => match index.lanes {
                Lanes::Step(0) => permute(value, 1, |_| index.constant),
                Lanes::Step(1) if index.constant == 0 && value.ty().lanes == index.width => value,
                _ => permute(value, index.width, |lane| index.constant + index.lane(lane)),
            },
            _ => access::load(
                self.pointers[&id],
                node.elem,
                &self.in_place(id, index),
                self.plan.lanes_to_read(id),
            ),
        }
    }

    fn literal(&self, values: &Dense, index: &Index<'b>) -> V<'b> {
        let (bits, elem) = (values.bits(), values.elem());
        let at = |lane: usize| bits[(index.constant + index.lane(lane)) as usize];
        if index.lanes == Lanes::Step(0) {
            return element::constant(self.builder, elem, at(0));
        }
        let lanes: Vec<i32> =
            (0..index.width.into()).map(|lane| element::stored_bits(elem, at(lane)) as i32).collect();
        element::from_stored(elem, self.builder.table(element::stored_as(elem).0, &lanes))
    }

    pub fn in_place(&self, id: Id, index: &Index<'b>) -> Index<'b> {
        self.plan.strided(id).map_or_else(|| index.clone(), |layout| index.through(layout, self.builder))
    }

    pub fn write(&self, id: Id, index: &Index<'b>, value: V<'b>) {
        access::store(self.pointers[&id], self.plan.flow[id].elem, &self.in_place(id, index), value);
    }
}
