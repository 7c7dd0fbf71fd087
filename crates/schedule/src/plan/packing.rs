//! Lays a contraction's second operand out as its tiles read it.

use super::{Narrow, Plan, Role, Tiling, Work};
use crate::flow::{Contract, Dim, Encoding, Filters, Id, Kind, Piece};
use cwise_ir::{Dense, Elem, Layout};

impl Plan {
    /// The lift times the sum of each result's weights, as a tensor like the result.
    pub(super) fn lifts(&mut self, contract: &Contract) -> Id {
        let Kind::Constant(weights) = &self.flow[contract.operands[1]].kind else {
            unreachable!("constant weights")
        };
        let own = |dim: &Dim| if dim.strides[1] == 0 { 1 } else { dim.size };
        let (shape, mut layout) = (Vec::from_iter(contract.out.iter().map(own)), contract.layout(1));
        layout.shape[..shape.len()].copy_from_slice(&shape);
        let weights = weights.view(&layout);
        let lift = |terms: &[u8]| {
            let sum = terms.iter().fold(0i32, |sum, &weight| sum.wrapping_add((weight as i8).into()));
            sum.wrapping_mul(contract.lift as i32) as u64
        };
        let lifts =
            Dense::from_bits(Elem::I32, &shape, weights.bytes().chunks(contract.terms() as usize).map(lift));
        let lifts = self.flow.add(Kind::Constant(lifts.clone()), Elem::I32, lifts.count());
        let (sizes, dims): (Vec<i64>, Vec<i64>) = contract.out.iter().map(|dim| dim.size).zip(0..).unzip();
        let lifts = self.added(lifts, Role::Stored);
        let spread = self.flow.shifted(lifts, Layout::dense(&shape).broadcast(&sizes, &dims), None);
        self.added(spread, Role::Inline)
    }

    /// Replaces the second operand by one laid out as `[batches][panel][terms][width][group]`.
    pub(super) fn pack(&mut self, tiling: &mut Tiling, filters: Option<Filters>) -> Vec<Work> {
        let (source, columns, terms) = (tiling.operands[1], tiling.columns, tiling.terms());
        let (ratio, sharing) = tiling.narrow.map_or((1, 1), |narrow| (narrow.ratio(), narrow.terms()));
        let within_lane =
            (tiling.group * sharing, tiling.sum.last().map_or(0, |dim| dim.strides[1] / tiling.group));
        let (width, padded) = (columns.part(), tiling.padded_width());
        let batches = tiling
            .outer
            .iter_mut()
            .filter(|axis| axis.strides[1] != 0)
            .map(|axis| (axis.size, &mut axis.strides[1]));
        let mut panel_stride = width * columns.strides[1];
        let sums = tiling.sum.iter_mut().map(|dim| (dim.size, &mut dim.strides[1]));
        let mut dims: Vec<(i64, &mut i64)> = batches.collect();
        let panel_dim = dims.len();
        dims.extend([(columns.parts(), &mut panel_stride)].into_iter().chain(sums));

        let (last, mut from) = (
            dims.len() - 1,
            Layout::from_dims(
                dims.iter()
                    .map(|(size, stride)| (*size, **stride))
                    .chain([(padded, columns.strides[1]), within_lane]),
                tiling.offsets[1],
            ),
        );
        (from.shape[last], from.strides[last]) = (from.shape[last] / sharing, from.strides[last] * sharing);
        let to = Layout::dense(&from.shape);
        dims.iter_mut().zip(&to.strides).for_each(|((_, stride), &packed)| **stride = packed / ratio);
        *dims[last].1 /= sharing;
        // A panel's first column is a whole number of widths in, or is column 0.
        (tiling.columns.strides[1], tiling.offsets[1]) = (terms * tiling.group / ratio, 0);
        let run = |(first_panel, (panels, width)): (i64, (i64, i64))| {
            [&from, &to].map(|whole| {
                let mut part =
                    Layout { offset: whole.offset + first_panel * whole.strides[panel_dim], ..whole.clone() };
                (part.shape[panel_dim], part.shape[whole.shape.len() - 2]) = (panels, width);
                part
            })
        };
        let runs: Vec<[Layout; 2]> =
            [0, columns.runs[0].0].into_iter().zip(columns.variants()).map(run).collect();

        let kind = match &self.flow[source].kind {
            Kind::Constant(values) => Kind::Packed(
                runs.iter()
                    .map(|[from, to]| {
                        let taps = |filters: Filters| {
                            Layout::from_dims(
                                filters
                                    .tap_strides
                                    .map(|stride| (3, stride))
                                    .into_iter()
                                    .chain(from.dims().skip(1)),
                                from.offset,
                            )
                        };
                        let stored = tiling.narrow.and_then(|_| values.widen(values.stored_elem()));
                        let values = stored
                            .as_ref()
                            .unwrap_or(values)
                            .view(filters.map(taps).as_ref().unwrap_or(from));
                        let encoding = match (filters, tiling.narrow) {
                            (Some(filters), _) => Encoding::Winograd(filters.variant),
                            (_, Some(Narrow::Fields { bits, slot })) => Encoding::Fields([bits, slot]),
                            _ => Encoding::Plain,
                        };
                        Piece { values, layout: Layout { offset: to.offset / ratio, ..to.clone() }, encoding }
                    })
                    .collect(),
            ),
            _ => Kind::Held,
        };
        let packed = self.flow.add(kind, self.flow[source].elem, to.count() / ratio);
        tiling.operands[1] = self.added(packed, Role::Stored);
        let copy = |[from, to]: [Layout; 2]| {
            let value = self.flow.shifted(source, from, None);
            Work::Copy {
                value: self.added(value, Role::Inline),
                into: packed,
                layout: to.merged(),
                shift: None,
            }
        };
        if tiling.is_padded { vec![] } else { runs.into_iter().map(copy).collect() }
    }
}
