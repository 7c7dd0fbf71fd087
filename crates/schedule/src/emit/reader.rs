//! The general generator: the value of any node at any index.

use super::access::{self, mask, permute};
use super::index::{Index, LaneOffsets};
use crate::element;
use crate::flow::{Body, Id, Kind, View};
use crate::fuse::{Fusion, NarrowFloats, Role};
use crate::numbers::common_divisor;
use cwise_ir::{Dense, Elem};
use cwise_kernel::{Builder, Scalar, V};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;

/// The values that nodes have at one index.
pub type Known<'b> = SmallVec<[(Id, V<'b>); 8]>;

#[derive(Clone)]
pub struct Reader<'a, 'b> {
    pub fusion: &'a Fusion,
    pub builder: &'b Builder,
    /// The address of each operand's first element.
    pub pointers: FxHashMap<Id, V<'b>>,
    /// Small tensors, one element a lane. Only the entry function has them.
    pub registers: Option<&'a FxHashMap<Id, V<'b>>>,
    pub narrow_floats: NarrowFloats,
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
        let value = match (self.fusion.role(id), &self.fusion[id].kind) {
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
        let flow = &self.fusion.flow;
        match &flow[id].kind {
            Kind::Map(op, operands) => {
                let values: SmallVec<[V; 3]> =
                    operands.iter().map(|&operand| self.read_given(operand, index, known)).collect();
                let from = flow[operands[operands.len() - 1]].elem;
                if self.cpu_rounds(id) && values.iter().any(|value| value.ty().is_vector()) {
                    op.call_rounding(&values, from, flow[id].elem, V::round_f16)
                } else {
                    op.call(&values, from, flow[id].elem)
                }
            }
            Kind::View(view) if flow[view.source].count == 1 => self.scalar(view.source),
            Kind::View(view) => {
                let mut source = index.through(&view.layout, self.builder);
                if let Some(shift) = view.shift {
                    if let Some(rows) = self.gather_rows(view, shift, index, &source) {
                        return rows;
                    }
                    source = source.plus_shift(self.read_given(shift, index, known), flow[view.source].count);
                }
                self.read(view.source, &source)
            }
            Kind::Iota => index.value(self.builder, element::held_as(flow[id].elem)),
            Kind::Concat { rows, pieces } => self.concatenate(pieces, *rows, flow[id].count / rows, index),
            _ => unreachable!("only expressions are computed in place"),
        }
    }

    /// Where runs of neighbouring lanes share a shift, loads each run by itself. `source` has no shift yet.
    fn gather_rows(&self, view: &View, shift: Id, index: &Index<'b>, source: &Index<'b>) -> Option<V<'b>> {
        let spread =
            self.fusion.flow.fixed_view(shift).filter(|_| self.fusion.role(shift) == Role::Inline)?;
        let entries = index.through(&spread.layout, self.builder);
        let lanes = Vec::from_iter(0..index.active);
        let runs = Vec::from_iter(lanes.chunk_by(|&a, &b| entries.lane(a) == entries.lane(b)));
        if runs.len() < 2
            || 2 * runs.len() > index.active
            || entries.has_vector_terms()
            || source.has_vector_terms()
        {
            return None;
        }
        let mut merged: Option<V> = None;
        for run in runs {
            let first = run[0];
            let shift = self.read(spread.source, &entries.part(first, 1));
            let row = source.part(first, run.len()).plus_shift(shift, self.fusion[view.source].count);
            let place = |lane: usize| lane.saturating_sub(first).min(run.len() - 1) as i64;
            let placed = permute(self.read(view.source, &row), index.width, place).splat(index.width);
            let is_own = mask(placed, index.width, |lane| lane >= first);
            merged = Some(merged.map_or(placed, |earlier| is_own.select(placed, earlier)));
        }
        merged
    }

    /// The value of `root`, given that of the anchor of its expression.
    pub fn epilogue(&self, root: Id, index: &Index<'b>, anchor: Id, value: V<'b>) -> V<'b> {
        if root == anchor {
            value
        } else {
            self.compute(root, index, &mut Known::from_iter([(anchor, value)]))
        }
    }

    /// Reads each piece that some lane may be in, and picks among them lane by lane.
    fn concatenate(&self, pieces: &[Id], rows: i64, row_width: i64, index: &Index<'b>) -> V<'b> {
        let (row, column) = index.split(row_width, self.builder);
        let (low, high) = column.term_bounds();
        let constants = (0..index.active).map(|lane| column.constant + column.lane(lane));
        let first_column = constants.clone().min().unwrap_or(0) + low;
        let last_column = constants.max().unwrap_or(0) + high;
        let shared_width = common_divisor(pieces.iter().map(|&piece| self.fusion[piece].count / rows));

        let mut merged: Option<V> = None;
        let mut span = 0..0;
        for &piece in pieces {
            let width = self.fusion[piece].count / rows;
            span = span.end..span.end + width;
            if span.end <= first_column || last_column < span.start {
                continue;
            }
            if span.contains(&first_column) && span.contains(&last_column) {
                let mut inner = row.times(width);
                inner.add(&column, 1);
                return self.read(piece, &inner.plus(-span.start));
            }
            let found = match column.terms[..] {
                [] => self.in_piece_by_lane(&row, &column, &span),
                _ => Some(self.in_piece_by_value(&row, &column, &span, shared_width)),
            };
            let Some((inner, is_past_start)) = found else { continue };
            let value = self.read(piece, &inner);
            merged = Some(merged.map_or(value, |earlier| is_past_start.select(value, earlier)));
        }
        merged.expect("a piece for every lane")
    }

    /// For columns that are known, an index into the piece that has the columns `span`, and which lanes are in it or
    /// beyond. There is none if no lane is in it.
    fn in_piece_by_lane(
        &self,
        row: &Index<'b>,
        column: &Index<'b>,
        span: &Range<i64>,
    ) -> Option<(Index<'b>, V<'b>)> {
        let width = span.end - span.start;
        let at = |lane: usize| column.constant + column.lane(lane);
        let some_lane = (0..column.active).find(|&lane| span.contains(&at(lane)))?;
        // A lane that belongs to another piece is free to read whatever is cheapest.
        let offset = |lane: usize| {
            let like = if span.contains(&at(lane)) { lane } else { some_lane };
            (row.lane(like) - row.lane(lane)) * width + at(like) - span.start
        };
        let mut inner = row.times(width);
        inner.add(&column.of_constants(offset), 1);
        Some((inner, mask(self.builder.index(0), column.width, |lane| at(lane) >= span.start)))
    }

    /// Likewise for columns that only running tells. The width of every piece is a multiple of `unit`.
    fn in_piece_by_value(
        &self,
        row: &Index<'b>,
        column: &Index<'b>,
        span: &Range<i64>,
        unit: i64,
    ) -> (Index<'b>, V<'b>) {
        let width = span.end - span.start;
        let (block, within) = column.split(unit, self.builder);
        // Where all lanes are in one piece, this is scalar arithmetic.
        let is_shared = block.lanes == LaneOffsets::Step(0) && !block.has_vector_terms();
        let block =
            if is_shared { block.scalar_value(self.builder) } else { block.value(self.builder, Scalar::I32) };
        let clamped = (block - span.start / unit).max(0).min(width / unit - 1);
        let mut inner = row.times(width);
        inner.add(&within, 1);
        (inner.plus_term(clamped, width / unit, unit), block.ge(span.start / unit))
    }

    fn fetch(&self, id: Id, index: &Index<'b>) -> V<'b> {
        let node = &self.fusion[id];
        let is_fixed = index.terms.is_empty();
        let register = self.registers.and_then(|registers| registers.get(&id));
        match (&node.kind, register) {
            (Kind::Constant(values), _) if node.count == 1 => {
                element::constant(self.builder, self.elem(id), values.first_bits())
            }
            (Kind::Constant(values), _)
                if is_fixed
                    && self.registers.is_some()
                    && node.count <= self.fusion.lanes().full()
                    && node.elem.bits() < 64 =>
            {
                self.literal(values, index)
            }
            (_, Some(&value)) if node.count == 1 => value,
            (_, Some(&value)) if is_fixed => match index.lanes {
                LaneOffsets::Step(0) => permute(value, 1, |_| index.constant),
                LaneOffsets::Step(1) if index.constant == 0 && value.ty().lanes == index.width => value,
                _ => permute(value, index.width, |lane| index.constant + index.lane(lane)),
            },
            _ => self.load(id, &self.in_place(id, index)),
        }
    }

    /// The type that a tensor's elements are taken for.
    fn elem(&self, id: Id) -> Elem {
        let elem = self.fusion[id].elem;
        let is_bits = elem.is_narrow_float() && self.narrow_floats == NarrowFloats::Bits;
        if is_bits { Elem::UInt(8 * elem.bytes() as u8) } else { elem }
    }

    fn is_f16_number(&self, id: Id) -> bool {
        self.fusion[id].elem == Elem::F16 && self.narrow_floats == NarrowFloats::Numbers
    }

    fn cpu_rounds(&self, id: Id) -> bool {
        self.is_f16_number(id) && self.fusion.target().rounds_to_f16
    }

    fn load(&self, id: Id, index: &Index<'b>) -> V<'b> {
        let pointer = self.pointers[&id];
        if self.is_f16_number(id) && index.is_whole_run() {
            return access::load_halves(pointer, index);
        }
        access::load(pointer, self.elem(id), index, self.fusion.lanes().to_read(id))
    }

    fn literal(&self, values: &Dense, index: &Index<'b>) -> V<'b> {
        let bits = values.bits();
        let elem = values.elem();
        let at = |lane: usize| bits[(index.constant + index.lane(lane)) as usize];
        if index.lanes == LaneOffsets::Step(0) {
            return element::constant(self.builder, elem, at(0));
        }
        let lanes: Vec<i32> =
            (0..index.width.into()).map(|lane| element::stored_bits(elem, at(lane)) as i32).collect();
        element::from_stored(elem, self.builder.table(element::stored_as(elem).0, &lanes))
    }

    pub fn in_place(&self, id: Id, index: &Index<'b>) -> Index<'b> {
        self.fusion.strided(id).map_or_else(|| index.clone(), |layout| index.through(layout, self.builder))
    }

    pub fn write(&self, id: Id, index: &Index<'b>, value: V<'b>) {
        let index = self.in_place(id, index);
        if self.cpu_rounds(id) && index.is_whole_run() {
            access::store_halves(self.pointers[&id], &index, value);
        } else {
            access::store(self.pointers[&id], self.elem(id), &index, value);
        }
    }
}
