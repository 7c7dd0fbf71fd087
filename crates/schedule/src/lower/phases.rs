//! A transposed convolution that multiplies none of the zeros between its input's cells.
//!
//! The results whose places have the same remainders by the input's dilation are a *phase*. They use the same taps, so
//! each phase is a plain convolution.

use super::contraction::contract;
use super::padding::Edges;
use super::sweep::{Sweep, contraction, padded_input};
use super::{Lowerer, Site};
use crate::flow::Id;
use crate::numbers::ceil_div;
use cwise_ir::Layout;

/// Each phase is a kernel of its own.
const MAX_PHASES: i64 = 256;

pub fn by_phases(lowerer: &mut Lowerer, op: &Site, sweeps: &[Sweep]) -> Option<Id> {
    // A zero times an infinite weight is NaN.
    if (lowerer.strict && op.elem().is_float()) || op.shape(0).contains(&0) {
        return None;
    }
    let each_dim: Vec<Vec<Sweep>> = sweeps
        .iter()
        .map(|&sweep| phases_along(sweep, op.shape(0)[sweep.input_dim]))
        .collect::<Option<_>>()?;
    let periods = Layout::dense(&Vec::from_iter(each_dim.iter().map(|phases| phases.len() as i64)));
    let count = periods.count();
    if !(2..=MAX_PHASES).contains(&count) {
        return None;
    }
    let phase = |number: i64| -> Vec<Sweep> {
        let remainders = periods.dims().map(|(period, unit)| (number / unit % period) as usize);
        each_dim.iter().zip(remainders).map(|(phases, remainder)| phases[remainder]).collect()
    };
    let input = padded_input(&mut lowerer.flow, op, &phase(0))?;
    let mut pieces = vec![];
    for number in 0..count {
        pieces.push(contract(lowerer, contraction(op, &input, &phase(number)), op.elem())?);
    }

    // The phases lie side by side within the outermost spatial dimension, and a view deals them out.
    let mut shape = op.result_shape().to_vec();
    for sweep in phase(0) {
        shape[sweep.result_dim] = sweep.results;
    }
    let piece = Layout::dense(&shape);
    let outermost = sweeps.iter().map(|sweep| sweep.result_dim).min()?;
    let row_length = piece.strides[outermost];
    let all = lowerer.flow.concat(piece.count() / row_length, &pieces);
    let mut dims = vec![];
    for (d, (size, stride)) in piece.dims().enumerate() {
        dims.push(vec![(size, if d <= outermost { stride * count } else { stride })]);
    }
    for (sweep, (period, unit)) in sweeps.iter().zip(periods.dims()) {
        dims[sweep.result_dim].push((period, unit * row_length));
        shape[sweep.result_dim] *= period;
    }
    let dealt = lowerer.flow.view(all, Layout::from_dims(dims.concat(), 0));
    Some(lowerer.flow.view(dealt, Layout { shape: op.result_shape().to_vec(), ..Layout::dense(&shape) }))
}

/// For each remainder, the sweep over the plain input that skips the taps which fall between its cells. They share their
/// edges.
fn phases_along(sweep: Sweep, cells: i64) -> Option<Vec<Sweep>> {
    let period = sweep.edges.interior + 1;
    if period == 1 {
        return Some(vec![sweep]);
    }
    let is_near = sweep.edges.low.abs() < 1 << 32;
    if sweep.stride != 1 || sweep.dilation.abs() != 1 || period > sweep.taps.min(MAX_PHASES) || !is_near {
        return None;
    }
    // A reversed window becomes a reversed filter.
    let origin = if sweep.dilation < 0 { (sweep.taps - 1) * sweep.tap_stride } else { 0 };
    let tap_stride = sweep.dilation * sweep.tap_stride;
    let phase = |remainder: i64| {
        let skipped = (sweep.edges.low - remainder).rem_euclid(period);
        Sweep {
            results: ceil_div(sweep.results, period),
            start: (remainder + skipped - sweep.edges.low) / period,
            dilation: 1,
            taps: ceil_div(sweep.taps - skipped, period),
            first_tap: origin + skipped * tap_stride,
            tap_stride: period * tap_stride,
            ..sweep
        }
    };
    let phases: Vec<Sweep> = (0..period).map(phase).collect();
    let low = -phases.iter().map(|phase| phase.start).min()?;
    let high = phases.iter().map(|phase| phase.start + phase.results + phase.taps - 1).max()? - cells;
    let edges = Edges { low, high, interior: 0 };
    Some(phases.into_iter().map(|phase| Sweep { edges, start: phase.start + low, ..phase }).collect())
}
