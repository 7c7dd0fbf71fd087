//! Integer convolutions of few channels, as a first layer has. A row of the window is one run of bytes, and taps of
//! weight zero fill it up to whole quads.

use super::convolution::{Sweep, contraction};
use super::{Lowerer, Site};
use crate::flow::{Dim, Id, Kind};
use cwise_ir::{Bytes, Dense, Elem, Layout};
use cwise_kernel::Op;

impl Lowerer<'_> {
    pub(super) fn in_whole_quads(&mut self, op: &Site, sweeps: &[Sweep]) -> Option<Id> {
        let Kind::Constant(weights) = &self.flow[op.ids[1]].kind else { return None };
        let (last, rank) = (*sweeps.last()?, op.shape(0).len());
        let is_one_run = op.int("input_feature_dimension") as usize == rank - 1
            && last.dims[0] == rank - 2
            && last.dilation == 1;
        let is_plain = op.elem() == Elem::I32
            && weights.stored_elem() == Elem::I8
            && weights.count() > 0
            && op.int("feature_group_count").max(op.int("batch_group_count")) <= 1;
        // Quads that saturate take nearly as many instructions as their terms would.
        if !(is_one_run && is_plain && self.target?.quads?.0 != Op::DotSaturating) {
            return None;
        }
        let (channels, weights) = (op.shape(0)[rank - 1], weights.widen(Elem::I8)?);
        let taps = (last.taps..).find(|taps| taps * channels % 4 == 0)?;
        let range = self.flow.range(op.ids[0])?;
        if taps == last.taps || taps >= 2 * last.taps || range.high.max(0.0) - range.low.min(0.0) > 255.0 {
            return None;
        }
        let mut sweeps = sweeps.to_vec();
        sweeps[rank - 3].edges.high = last.edges.high.checked_add(taps - last.taps)?;
        let (input, image) = self.padded_input(op, &sweeps)?;
        let mut contract = contraction(op, input, &image, &sweeps);

        let units = contract.out.iter().position(|dim| dim.strides[1] != 0 && dim.size > 1)?;
        let dims =
            [&contract.out[units]].into_iter().chain(&contract.sum).map(|dim| (dim.size, dim.strides[1]));
        let rows = weights.view(&Layout::from_dims(dims, contract.offsets[1])).bytes().into_owned();
        let zeros = vec![0; ((taps - last.taps) * channels) as usize];
        let filled: Vec<u8> =
            rows.chunks((last.taps * channels) as usize).flat_map(|row| [row, &zeros].concat()).collect();
        contract.sum.splice(rank - 3.., [Dim { size: taps * channels, strides: [1, 1] }]);
        let layout = Layout::dense(&Vec::from_iter(
            [&contract.out[units]].into_iter().chain(&contract.sum).map(|dim| dim.size),
        ));
        let dims = [&mut contract.out[units]].into_iter().chain(&mut contract.sum);
        dims.zip(&layout.strides).for_each(|(dim, &stride)| dim.strides[1] = stride);
        let filled = Dense::new(Elem::I8, &layout.shape, Bytes::new(filled)).ok()?.widen(Elem::I32)?;
        (contract.operands[1], contract.offsets[1]) = (self.flow.constant(&filled), 0);
        self.contract(contract, Elem::I32)
    }
}
