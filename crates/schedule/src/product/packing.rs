//! Lays a contraction's weights out as its tiles read them: `[sets][panel][terms][column][within a lane]`.
//!
//! A *set* is one place along the outer axes that have weights of their own, such as the groups of a convolution. A lane
//! holds one factor, or a group of them, or the fields of several groups.

use super::axis::Axis;
use super::narrow::Narrow;
use super::tiling::Tiling;
use crate::flow::{Encoding, Filters, Id, Operand, Piece};
use crate::fuse::Added;
use cwise_ir::{Dense, Elem, Layout};

/// A copy of some weights into their panels.
#[derive(Clone, Hash)]
pub struct Packing {
    /// A view of the weights.
    pub value: Id,
    /// Where its elements go.
    pub layout: Layout,
}

pub struct Panels {
    /// Where each packed factor is in the weights, if all panels were as wide as the first, padding and all.
    from: Layout,
    /// The same shape, dense.
    to: Layout,
    /// The dimension that counts the panels.
    panel_dim: usize,
    /// The factors of a lane that are not padding.
    filled: i64,
    columns: Axis,
    /// The padded width of the last panel.
    last_width: i64,
    narrow: Option<Narrow>,
}

/// The panels of one width.
struct Part {
    from: Layout,
    to: Layout,
}

impl Panels {
    pub fn of(tiling: &Tiling) -> Panels {
        let columns = tiling.columns;
        let sets = tiling.outer.iter().filter(|axis| axis.strides.weights != 0);
        let mut dims = Vec::from_iter(sets.map(|axis| (axis.size, axis.strides.weights)));
        let panel_dim = dims.len();
        dims.push((columns.parts(), columns.main.size * columns.strides.weights));

        // The innermost terms that share a lane move behind the columns.
        let terms_per_lane = tiling.terms_per_column();
        let mut factor_stride = 0;
        if let Some((innermost, others)) = tiling.sum.split_last() {
            dims.extend(others.iter().map(|dim| dim.of(Operand::Weights)));
            dims.push(innermost.every(terms_per_lane).of(Operand::Weights));
            factor_stride = innermost.strides.weights / tiling.group();
        }
        dims.push((tiling.padded_width(), columns.strides.weights));
        dims.push((
            tiling.group() * terms_per_lane,
            tiling.gathered.map_or(factor_stride, |dim| dim.strides.weights),
        ));

        let from = Layout::from_dims(dims, tiling.offsets.weights);
        let filled = tiling.factors_per_term() * terms_per_lane;
        let last_width = tiling.panel_width(columns.variants().last().map_or(0, |panels| panels.size));
        Panels {
            to: Layout::dense(&from.shape),
            from,
            filled,
            panel_dim,
            columns,
            last_width,
            narrow: tiling.narrow,
        }
    }

    /// How many packed factors take the room of one of the weights' type.
    fn ratio(&self) -> i64 {
        self.narrow.map_or(1, Narrow::ratio)
    }

    /// The elements of the packed tensor, which has the weights' type.
    pub fn count(&self) -> i64 {
        let panel = self.to.strides[self.panel_dim];
        (self.to.count() - panel + panel * self.last_width / self.width()) / self.ratio()
    }

    fn width(&self) -> i64 {
        self.to.shape[self.to.shape.len() - 2]
    }

    /// Without their padding.
    fn parts(&self) -> Vec<Part> {
        let column_dim = self.from.shape.len() - 2;
        let mut parts = vec![];
        let mut first_panel = 0;
        for panels in self.columns.variants() {
            let cut = |whole: &Layout| {
                let mut part = whole.clone();
                part.offset += first_panel * whole.strides[self.panel_dim];
                part.shape[self.panel_dim] = panels.count;
                part.shape[column_dim] = panels.size;
                part.shape[column_dim + 1] = self.filled;
                part
            };
            let mut part = Part { from: cut(&self.from), to: cut(&self.to) };
            first_panel += panels.count;
            if first_panel == self.columns.parts() {
                let term_strides = &mut part.to.strides[self.panel_dim + 1..column_dim];
                term_strides.iter_mut().for_each(|stride| *stride = *stride * self.last_width / self.width());
            }
            parts.push(part);
        }
        parts
    }

    /// The packed form of constant weights. They are not read until the data is written.
    pub fn pieces(&self, weights: &Dense, filters: Option<Filters>) -> Vec<Piece> {
        let as_stored = self.narrow.and_then(|narrow| match narrow {
            Narrow::Halves => Some(weights.rounded(Elem::F16)),
            Narrow::UpperHalves => Some(weights.rounded(Elem::BF16)),
            Narrow::Fields(_) | Narrow::Codes(_) => weights.widen(weights.stored_elem()),
        });
        let weights = as_stored.as_ref().unwrap_or(weights);
        let piece = |Part { from, to }: Part| {
            let (from, encoding) = match (filters, self.narrow) {
                (Some(filters), _) => (taps_for_cells(&from, filters), Encoding::Winograd(filters.variant)),
                (None, Some(Narrow::Fields(fields))) => (from, Encoding::Fields(fields)),
                (None, _) => (from, Encoding::Plain),
            };
            Piece {
                values: weights.view(&from),
                layout: Layout { offset: to.offset / self.ratio(), ..to },
                encoding,
            }
        };
        self.parts().into_iter().map(piece).collect()
    }

    /// The copies that pack weights which are not constant.
    pub fn copies(&self, weights: Id, elem: Elem, added: &mut Added) -> Vec<Packing> {
        let copy =
            |part: Part| Packing { value: added.view(weights, elem, &part.from), layout: part.to.merged() };
        self.parts().into_iter().map(copy).collect()
    }

    /// The tiling that these panels are of, reading its weights from `packed`.
    pub fn read_by(&self, mut tiling: Tiling, packed: Id) -> Tiling {
        tiling.operands.weights = packed;
        tiling.offsets.weights = 0;
        let (set_strides, others) = self.to.strides.split_at(self.panel_dim);
        let sets = tiling.outer.iter_mut().filter(|axis| axis.strides.weights != 0);
        for (axis, stride) in sets.zip(set_strides) {
            axis.strides.weights = stride / self.ratio();
        }
        for (dim, stride) in tiling.sum.iter_mut().zip(&others[1..]) {
            dim.strides.weights = stride / self.ratio();
        }
        let side_by_side = tiling.terms_per_column();
        if let Some(innermost) = tiling.sum.last_mut() {
            innermost.strides.weights /= side_by_side;
        }
        // This stride only ever finds a panel's first column, which is a whole number of widths in.
        tiling.columns.strides.weights = tiling.terms() * tiling.group() / self.ratio();
        tiling
    }
}

/// Replaces the first dimension, which picks a cell of Winograd's transform, by the 3x3 taps that the cells come from.
fn taps_for_cells(layout: &Layout, filters: Filters) -> Layout {
    let taps = filters.tap_strides.map(|stride| (3, stride));
    Layout::from_dims(taps.into_iter().chain(layout.dims().skip(1)), layout.offset)
}
