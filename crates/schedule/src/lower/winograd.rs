//! A 3x3 convolution by Winograd's method, where that is exact enough and quicker.

use super::sweep::{Sweep, has_groups, padded_input};
use super::{Lowerer, Site, precision};
use crate::abi::{LANE_BYTES, LINE_BYTES};
use crate::cost::forms::Convolution;
use crate::flow::{Contract, Dim, Filters, FlowBuilder, I16, Id, Kind, Operands, Transform};
use crate::numbers::ceil_div;
use crate::winograd::{VARIANTS, Variant};
use cwise_ir::{Elem, Layout};
use cwise_kernel::Arithmetic;
use cwise_stablehlo::attrs;

/// Fewer results for each pixel are quicker with their terms in the lanes.
const FEWEST_OUTPUTS: i64 = 4;

pub fn by_winograd(lowerer: &mut Lowerer, op: &Site, sweeps: &[Sweep]) -> Option<Id> {
    let target = lowerer.target.filter(|_| !lowerer.is_thrifty)?;
    let stores_weights = lowerer.stores_weights;
    let is_in_bf16 = precision::multiplies_in_bf16(lowerer);
    let flow = &mut lowerer.flow;
    let (&[batch, height, width, outputs], &[.., inputs]) = (op.result_shape(), op.shape(0)) else {
        return None;
    };
    let has_one_type = op.ids.iter().all(|&id| flow[id].elem == op.elem());
    let has_elements = flow[op.ids[0]].count > 0;
    if !(is_plain_3x3(op, sweeps)
        && flow.is_constant(op.ids[1])
        && has_one_type
        && has_elements
        && outputs >= FEWEST_OUTPUTS)
    {
        return None;
    }
    let arithmetic = match op.elem() {
        Elem::F32 if is_in_bf16 && inputs % 2 == 0 => Arithmetic::Bf16,
        Elem::F32 if !lowerer.strict => Arithmetic::F32,
        Elem::I32 if inputs % 2 == 0 => Arithmetic::Pairs,
        _ => return None,
    };
    let sizes =
        Convolution { target, batch, height, width, inputs, outputs, multiply: target.multiply(arithmetic)? };
    let mut quicker =
        Vec::from_iter(VARIANTS.iter().filter(|variant| sizes.cycles_by(variant) < sizes.cycles_to_beat()));
    quicker.sort_by(|a, b| sizes.cycles_by(a).total_cmp(&sizes.cycles_by(b)));
    let variant = quicker.into_iter().find(|variant| match arithmetic {
        Arithmetic::F32 | Arithmetic::Bf16 => variant.keeps_to_window && !is_masked(flow, op, sweeps),
        // Two bytes for each cell would be more than the four of each tap of a float filter.
        _ if stores_weights && 2 * variant.cells() > 4 * 9 => false,
        _ => is_exact(flow, op, &sizes, variant),
    })?;
    add_nodes(flow, op, sweeps, &sizes, variant)
}

/// Whether it is of images with their channels last, and has no stride, dilation or groups.
fn is_plain_3x3(op: &Site, sweeps: &[Sweep]) -> bool {
    let attrs = attrs::Convolution(op.attrs);
    let is_plain = |(sweep, d): (&Sweep, usize)| {
        let is_dense = sweep.stride == 1 && sweep.dilation == 1 && sweep.edges.interior == 0;
        sweep.input_dim == d && sweep.result_dim == d && sweep.taps == 3 && is_dense
    };
    let has_channels_last = attrs.input_feature_dimension() == 3 && attrs.output_feature_dimension() == 3;
    sweeps.iter().zip(1..).all(is_plain) && has_channels_last && !has_groups(op)
}

fn filter_stride(op: &Site, dim: i64) -> i64 {
    Layout::dense(op.shape(1)).strides[dim as usize]
}

/// Whether some tap is zero in all the filters, as in a causal convolution. Its window is then smaller than it seems, and
/// the transforms would bring in the cells that it leaves out.
fn is_masked(flow: &FlowBuilder, op: &Site, sweeps: &[Sweep]) -> bool {
    let attrs = attrs::Convolution(op.attrs);
    let filters = flow[op.ids[1]].constant().expect("constant filters");
    let filter = Layout::dense(op.shape(1));
    let [inputs, outputs] = [attrs.kernel_input_feature_dimension(), attrs.kernel_output_feature_dimension()]
        .map(|dim| (filter.shape[dim as usize], filter.strides[dim as usize]));
    // Output by output, so that filters without a mask are hardly read.
    let is_zero = |tap: i64| {
        let weights_of =
            |output: i64| filters.view(&Layout::from_dims([inputs], tap + output * outputs.1)).bits();
        (0..outputs.0).all(|output| weights_of(output).iter().all(|&bits| f32::from_bits(bits as u32) == 0.0))
    };
    Layout::from_dims(sweeps.iter().map(|sweep| (sweep.taps, sweep.tap_stride)), 0).indices().any(is_zero)
}

/// Whether transformed integers fit in 16 bits. Sums may wrap, as long as the result fits beside its scale.
fn is_exact(flow: &FlowBuilder, op: &Site, sizes: &Convolution, variant: &Variant) -> bool {
    let magnitude = |id: Id| flow.range(id).map(|range| range.magnitude());
    let (Some(input), Some(weight)) = (magnitude(op.ids[0]), magnitude(op.ids[1])) else { return false };
    let fits_pairs = (input * variant.input_growth).max(weight * variant.weight_growth) <= i16::MAX.into();
    let heaviest_allowed = f64::from(i32::MAX >> variant.shift) / input;
    // The weights are read only if their range does not settle it.
    fits_pairs
        && ((9 * sizes.inputs) as f64 * weight <= heaviest_allowed
            || heaviest_filter(flow, op, sizes.outputs) <= heaviest_allowed)
}

/// The greatest sum of the magnitudes of one output's integer weights.
fn heaviest_filter(flow: &FlowBuilder, op: &Site, outputs: i64) -> f64 {
    let stride = filter_stride(op, attrs::Convolution(op.attrs).kernel_output_feature_dimension());
    let bytes = flow[op.ids[1]].constant().expect("constant filters").bytes();
    let mut sums = vec![0u64; outputs as usize];
    for (run, output) in bytes.as_chunks().0.chunks(stride as usize).zip((0..sums.len()).cycle()) {
        sums[output] +=
            run.iter().map(|&bytes| u64::from(i32::from_le_bytes(bytes).unsigned_abs())).sum::<u64>();
    }
    sums.into_iter().max().unwrap_or(0) as f64
}

/// The squares that cover the result.
struct Squares {
    /// Images, squares down and squares across.
    counts: [i64; 3],
    /// That of a square of results.
    side: i64,
}

impl Squares {
    /// Where an image has `cells` by `cells` of each.
    fn in_image(&self, image: &Layout, cells: i64) -> Layout {
        let [next_image, down, across, _] = image.strides[..] else { unreachable!("an image") };
        let squares = self.counts.into_iter().zip([next_image, self.side * down, self.side * across]);
        Layout::from_dims(squares.chain([(cells, down), (cells, across), (image.shape[3], 1)]), 0)
    }

    /// Where their cells are if one square follows another after `pitch` elements.
    fn in_turn(&self, channels: i64, pitch: i64) -> Layout {
        let [images, down, across] = self.counts;
        let cells = self.side + 2;
        let squares = [(images, down * across * pitch), (down, across * pitch), (across, pitch)];
        Layout::from_dims(
            squares.into_iter().chain([(cells, cells * channels), (cells, channels), (channels, 1)]),
            0,
        )
    }
}

fn add_nodes(
    flow: &mut FlowBuilder,
    op: &Site,
    sweeps: &[Sweep],
    sizes: &Convolution,
    variant: &'static Variant,
) -> Option<Id> {
    let Convolution { batch, height, width, inputs, outputs, .. } = *sizes;
    let attrs = attrs::Convolution(op.attrs);
    let side = variant.side;
    let cells = variant.cells();
    let squares = Squares { counts: [batch, ceil_div(height, side), ceil_div(width, side)], side };
    let count: i64 = squares.counts.iter().product();

    // The input is padded to whole squares.
    let mut sweeps = sweeps.to_vec();
    for (sweep, squares) in sweeps.iter_mut().zip(&squares.counts[1..]) {
        sweep.edges.high += squares * side - sweep.results;
    }
    let image = padded_input(flow, op, &sweeps)?;
    let factor = if op.elem() == Elem::F32 { Elem::F32 } else { I16 };
    let source = flow.as_factor(image.id, factor);
    let weights = flow.as_factor(op.ids[1], factor);

    // A line between the squares keeps a tile's rows from competing for one set of the cache.
    let pitch = cells * inputs + LINE_BYTES / LANE_BYTES * sizes.multiply.arithmetic.group();
    let from = squares.in_image(&image.layout, side + 2);
    let transform =
        Transform { source, variant, from, to: squares.in_turn(inputs, pitch), result_size: None };
    let input = flow.add(Kind::Transform(Box::new(transform)), factor, count * pitch);
    let is_in_bf16 = sizes.multiply.arithmetic == Arithmetic::Bf16;
    let operands = Operands { input, weights }.map(|id| if is_in_bf16 { flow.in_bf16(id) } else { id });

    let output_stride = filter_stride(op, attrs.kernel_output_feature_dimension());
    let out =
        vec![Dim::new(count, pitch, 0), Dim::new(cells, inputs, 1), Dim::new(outputs, 0, output_stride)];
    let sum = vec![Dim::new(inputs, 1, filter_stride(op, attrs.kernel_input_feature_dimension()))];
    let filters = Some(Filters { variant, tap_strides: [sweeps[0].tap_stride, sweeps[1].tap_stride] });
    let contract = Contract { filters, ..Contract::new(operands, out, sum) };
    let source = flow.add(Kind::Contract(Box::new(contract)), op.elem(), count * cells * outputs);

    let result = Layout::dense(op.result_shape());
    let from = squares.in_turn(outputs, cells * outputs);
    let transform = Transform {
        source,
        variant,
        from,
        to: squares.in_image(&result, side),
        result_size: Some([height, width]),
    };
    Some(flow.add(Kind::Transform(Box::new(transform)), op.elem(), result.count()))
}
