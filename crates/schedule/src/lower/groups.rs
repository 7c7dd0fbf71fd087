//! Integer convolutions whose channels do not fill the groups that the target multiplies, as a first layer's do not. A row
//! of the window is one run of bytes, and weights of zero fill it up to whole groups.

use super::contraction::contract;
use super::sweep::{Sweep, contraction, has_groups, padded_input};
use super::{Lowerer, Site};
use crate::flow::{Dim, Id, Operand};
use cwise_ir::{Bytes, Dense, Elem, Layout};
use cwise_kernel::{Arithmetic, Target, ceil_div};
use cwise_stablehlo::attrs::Convolution;

/// Weights so few that a small core can spare twice their room. Tuned.
const FEW_WEIGHTS: i64 = 4096;

/// The factors that a run of so many had best be a multiple of.
fn group_for(target: &Target, run: i64, weights: i64) -> Option<i64> {
    let has = |arithmetic: Arithmetic| target.multiply(arithmetic).filter(|multiply| !multiply.saturates());
    if !target.is_small_core {
        // Quads that saturate take nearly as many instructions as their terms would.
        return has(Arithmetic::Quads).map(|quads| quads.arithmetic.group());
    }
    let group = has(Arithmetic::Sixteens).or(has(Arithmetic::Quads))?.arithmetic.group();
    let added = (group - run % group) % group;
    (added <= run && (weights <= FEW_WEIGHTS || 3 * added <= run)).then_some(group)
}

pub fn in_whole_groups(lowerer: &mut Lowerer, op: &Site, sweeps: &[Sweep]) -> Option<Id> {
    let target = lowerer.target?;
    let weights = lowerer.flow[op.ids[1]].constant()?;
    let (&across, others) = sweeps.split_last()?;
    let channel_dim = op.shape(0).len() - 1;
    let is_one_run = Convolution(op.attrs).input_feature_dimension() as usize == channel_dim
        && across.input_dim == channel_dim - 1
        && across.dilation == 1;
    let has_byte_weights = op.elem() == Elem::I32 && weights.stored_elem() == Elem::I8 && weights.count() > 0;
    if !is_one_run || !has_byte_weights || has_groups(op) {
        return None;
    }
    let weights = weights.widen(Elem::I8)?;
    let channels = op.shape(0)[channel_dim];
    let run = across.taps * channels;
    let group = group_for(target, run, weights.count())?;
    let filled_run = ceil_div(run, group) * group;
    let added_taps = ceil_div(filled_run - run, channels);
    let range = lowerer.flow.range(op.ids[0])?;
    let fits_bytes_with_zero = range.high.max(0.0) - range.low.min(0.0) <= 255.0;
    let pays = added_taps > 0 && (target.is_small_core || added_taps < across.taps);
    if !pays || !fits_bytes_with_zero {
        return None;
    }

    let mut sweeps = sweeps.to_vec();
    sweeps[others.len()].edges.high = across.edges.high.checked_add(added_taps)?;
    let input = padded_input(&mut lowerer.flow, op, &sweeps)?;
    let mut product = contraction(op, &input, &sweeps);
    let outputs = product.out.iter().position(|dim| dim.strides.weights != 0 && dim.size > 1)?;

    // The weights by output, row of the window and run, with zeros after each run.
    let dims = [&product.out[outputs]].into_iter().chain(&product.sum).map(|dim| dim.of(Operand::Weights));
    let runs = weights.view(&Layout::from_dims(dims, product.offsets.weights));
    let mut filled = vec![];
    for weights in runs.bytes().chunks(run as usize) {
        filled.extend(weights);
        filled.resize(filled.len() + (filled_run - run) as usize, 0);
    }
    product.sum.truncate(others.len());
    product.sum.push(Dim::new(filled_run, 1, 1));
    let mut dims = Vec::from_iter([&mut product.out[outputs]].into_iter().chain(&mut product.sum));
    let layout = Layout::dense(&Vec::from_iter(dims.iter().map(|dim| dim.size)));
    for (dim, &stride) in dims.iter_mut().zip(&layout.strides) {
        dim.strides.weights = stride;
    }
    let filled = Dense::new(Elem::I8, &layout.shape, Bytes::new(filled)).ok()?.widen(Elem::I32)?;
    product.operands.weights = lowerer.flow.constant(&filled);
    product.offsets.weights = 0;
    contract(lowerer, product, Elem::I32)
}
