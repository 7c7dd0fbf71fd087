//! Places that are fixed in advance: an output's, and those of the pieces of a padding or concatenation,
//! which are computed straight into their slices.

use super::{Place, Plan, Role};
use crate::flow::{Id, Kind};
use cwise_ir::Layout;
use rustc_hash::{FxHashMap, FxHashSet};

impl Plan {
    /// Gives each output a tensor that lives in it: the yielded one if it is free to, or else one to copy to.
    pub(super) fn place_outputs(&mut self, yields: &[Id]) -> Vec<Id> {
        let place = |(number, &id): (usize, &Id)| {
            let is_free =
                self.role(id) == Role::Stored && !self.is_given(id) && !self.places.contains_key(&id);
            let id = if is_free { id } else { self.twin(id) };
            self.places.insert(id, Place::whole(id));
            self.outputs.insert(id, number);
            id
        };
        yields.iter().enumerate().map(place).collect()
    }

    /// The pieces of a stored padding or concatenation, each with the elements that it fills.
    pub(super) fn pieces(&self, id: Id) -> Vec<(Id, Layout)> {
        match &self.flow[id].kind {
            Kind::Pad(pad) => vec![(pad.source, pad.inside.merged())],
            Kind::Concat { rows, pieces } if !self.is_interleaved(id) => {
                let (row, mut end) = (self.flow[id].count / rows, 0);
                let slice = |&piece: &Id| {
                    let width = self.flow[piece].count / rows;
                    end += width;
                    (piece, Layout::from_dims([(*rows, row), (width, 1)], end - width).merged())
                };
                pieces.iter().map(slice).collect()
            }
            _ => vec![],
        }
    }

    pub(super) fn host_pieces(&mut self) {
        let live: Vec<Id> =
            (0..self.flow.nodes.len()).map(Id).filter(|&id| self.role(id) != Role::Dead).collect();
        let (mut indexed, mut tiled) = (FxHashSet::default(), FxHashMap::<Id, Vec<Layout>>::default());
        for &id in &live {
            match &self.flow[id].kind {
                Kind::View(view) if view.shift.is_some() => _ = indexed.insert(view.source),
                Kind::Contract(contract) => (0..2).for_each(|side| {
                    tiled.entry(contract.operands[side]).or_default().push(contract.layout(side))
                }),
                _ => {}
            }
        }
        for &host in live.iter().rev() {
            if self.role(host) != Role::Stored
                || matches!(&self.flow[host].kind, Kind::Pad(pad) if pad.fills_all)
            {
                continue;
            }
            for (piece, layout) in self.pieces(host) {
                let is_dense = layout.is_contiguous();
                let can_be_written = match &self.flow[piece].kind {
                    Kind::Map(..) | Kind::View(_) | Kind::Contract(_) | Kind::Transform(_) => true,
                    Kind::Result(owner) => matches!(self.flow[*owner].kind, Kind::Reduce(_)),
                    Kind::Concat { .. } | Kind::Pad(_) => is_dense,
                    _ => false,
                };
                let composes = |view: &Layout| layout.compose(view).is_some();
                let can_be_read = is_dense
                    || (!indexed.contains(&piece)
                        && tiled.get(&piece).is_none_or(|views| views.iter().all(composes)));
                // Rows shorter than this would break the piece's own vectors into single stores.
                let has_rows =
                    is_dense || layout.dims().last().is_some_and(|(size, stride)| stride == 1 && size >= 4);
                let is_free = self.role(piece) == Role::Stored && !self.places.contains_key(&piece);
                if is_free
                    && can_be_written
                    && can_be_read
                    && has_rows
                    && self.flow[piece].scope == self.flow[host].scope
                {
                    let Place { buffer, offset, .. } =
                        self.places.entry(host).or_insert(Place::whole(host)).clone();
                    let (offset, strided) =
                        (offset + layout.offset, (!is_dense).then_some(Layout { offset: 0, ..layout }));
                    self.hosts.insert(buffer);
                    self.places.insert(piece, Place { buffer, offset, strided });
                }
            }
        }
    }

    /// Whether a piece is already at the elements of its host that `layout` names.
    pub(super) fn is_hosted(&self, piece: Id, host: Id, layout: &Layout) -> bool {
        let (piece, host) = (self.place(piece), self.place(host));
        let strides = piece.strided.as_ref().map(|strided| &strided.strides);
        let is_spread_alike = strides == (!layout.is_contiguous()).then_some(&layout.strides);
        piece.buffer == host.buffer && piece.offset == host.offset + layout.offset && is_spread_alike
    }
}
