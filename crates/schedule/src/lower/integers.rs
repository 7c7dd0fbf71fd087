//! Integer sums of products in the narrowest arithmetic that the operands' ranges keep exact.
//!
//! | Arithmetic | When |
//! | --- | --- |
//! | bytes, four to a lane | the target has such a product, and the operands span at most 256 values before a zero point is taken off |
//! | the same, gathered | in a depthwise convolution of two to four rows: a lane takes one byte from each |
//! | 16 bits, two to a lane | both operands fit. Winograd's method runs on these, scaled to whole numbers. |
//! | one term at a time, widened by its load | size matters more than speed: see `narrow_integers` |
//! | whole numbers in f32 | terms do not come in pairs, and every sum stays below 2^24 |

use super::terms::with_terms_in_rows;
use super::{Lowerer, narrow_integers};
use crate::cost::forms::{self, LEAST_TERMS_WITH_REMAINDERS};
use crate::element::ElementOp;
use crate::flow::{Contract, FlowBuilder, I16, Id, Kind, Operand, Operands, Pad, WeightSums};
use crate::numbers::{ceil_div, saturation_excess};
use cwise_ir::{Elem, Layout};
use cwise_kernel::{Arithmetic, Target};

/// About how many weights tell how often pairs of them saturate.
const SAMPLE: i64 = 4096;

/// The bound on the magnitude of a contraction's sums, without what they start from.
pub fn sum_bound(flow: &FlowBuilder, contract: &Contract) -> Option<f64> {
    let input = flow.range(contract.operands.input)?.magnitude();
    let weight = flow.range(contract.operands.weights)?.magnitude();
    Some(input * weight * contract.terms() as f64)
}

pub fn is_exact_in_f32(bound: f64) -> bool {
    bound <= f64::from(1 << f32::MANTISSA_DIGITS)
}

/// Adds a tiled contraction of i32 operands, which has `count` results.
pub fn add_contract(lowerer: &mut Lowerer, target: &Target, mut contract: Contract, count: i64) -> Id {
    let is_thrifty = lowerer.is_thrifty;
    if !is_thrifty && let Some(sums) = with_odd_terms_apart(lowerer, target, &contract, count) {
        return sums;
    }
    let flow = &mut lowerer.flow;
    let Operands { input, weights } = contract.operands;
    let has_pairs = has_groups(flow, target, &contract, Arithmetic::Pairs)
        && flow.fits(input, I16)
        && flow.fits(weights, I16);
    if has_groups(flow, target, &contract, Arithmetic::Quads)
        && flow.fits(weights, Elem::I8)
        && quads_pay(flow, target, &contract)
        && let Some(sums) =
            in_quads(flow, &contract, count).or_else(|| less_zero_points(flow, &contract, count))
    {
        return sums;
    }
    if let Some(sums) = in_gathered_quads(flow, target, &contract, count) {
        return sums;
    }
    let factor = match sum_bound(flow, &contract) {
        _ if has_pairs => I16,
        _ if is_thrifty => return narrow_integers::add(lowerer, contract, Elem::I32),
        Some(bound) if is_exact_in_f32(bound) => Elem::F32,
        _ => Elem::I32,
    };
    contract.operands = contract.operands.map(|operand| flow.as_factor(operand, factor));
    if factor != Elem::F32 {
        return flow.add(Kind::Contract(Box::new(contract)), Elem::I32, count);
    }
    let sums = flow.add(Kind::Contract(Box::new(contract)), Elem::F32, count);
    flow.exact(sums, Elem::I32)
}

/// For a long, odd run of terms: the sums of its whole groups, plus those of the few that are left.
fn with_odd_terms_apart(
    lowerer: &mut Lowerer,
    target: &Target,
    contract: &Contract,
    count: i64,
) -> Option<Id> {
    let flow = &mut lowerer.flow;
    let innermost = contract.sum.len().checked_sub(1)?;
    let size = Some(contract.sum[innermost].size)
        .filter(|&size| size % 2 == 1 && size > forms::LEAST_TERMS_IN_PAIRS)?;
    let grouped = size - size % Arithmetic::Quads.group();
    let groups = contract.with_terms(innermost, 0..grouped);
    let fit = contract.operands.both().iter().all(|&operand| flow.fits(operand, I16));
    if !fit || !has_groups(flow, target, &groups, Arithmetic::Pairs) {
        return None;
    }
    let mut rest = contract.with_terms(innermost, grouped..size);
    for operand in Operand::BOTH {
        rest = with_terms_in_rows(flow, &rest, operand);
    }
    // Only these weights are widened.
    rest.operands.weights = flow.constant(&flow.known(rest.operands.weights)?);
    let parts = [rest, groups].map(|part| add_contract(lowerer, target, part, count));
    Some(lowerer.flow.map(ElementOp::Add, &parts))
}

fn in_quads(flow: &mut FlowBuilder, contract: &Contract, count: i64) -> Option<Id> {
    let bytes = flow.as_bytes(contract.operands.input)?;
    let operands = Operands { input: bytes.id, weights: flow.as_factor(contract.operands.weights, Elem::I8) };
    let contract = Contract { operands, input_bias: bytes.bias, ..contract.clone() };
    Some(flow.add(Kind::Contract(Box::new(contract)), Elem::I32, count))
}

/// The rows of the window become the innermost terms. Neighbouring results then share the quads of its columns.
fn in_gathered_quads(flow: &mut FlowBuilder, target: &Target, contract: &Contract, count: i64) -> Option<Id> {
    let quads =
        target.multiply(Arithmetic::Quads).filter(|quads| !quads.saturates() && target.widens_on_load)?;
    let &[down, across] = &contract.sum[..] else { return None };
    let weights = contract.operands.weights;
    let is_depthwise = contract.out.last()?.strides.input == 1 && flow.is_constant(weights);
    if !is_depthwise || down.size > quads.arithmetic.group() || !flow.fits(weights, Elem::I8) {
        return None;
    }
    in_quads(flow, &Contract { sum: vec![across, down], ..contract.clone() }, count)
}

/// For an input of bytes less a zero point that only running tells, and that is the same for all terms of a result:
/// the sums of the bytes themselves, less the zero point times the sum of the weights.
fn less_zero_points(flow: &mut FlowBuilder, contract: &Contract, count: i64) -> Option<Id> {
    let centred = contract.operands.input;
    let pad = if let Kind::Pad(pad) = &flow[centred].kind { Some(pad.clone()) } else { None };
    let difference = pad.as_ref().map_or(centred, |pad| pad.source);
    let Kind::Map(ElementOp::Subtract, operands) = &flow[difference].kind else { return None };
    let (mut bytes, zeros) = (operands[0], flow.fixed_view(operands[1])?);
    let points = zeros.source;
    let each = match flow[points].count {
        1 => Layout::from_dims([(count, 0)], 0),
        _ => {
            let read = zeros.layout.compose(&contract.layout(Operand::Input)).filter(|_| pad.is_none())?;
            let is_shared = read.strides[contract.out.len()..].iter().all(|&stride| stride == 0);
            is_shared.then(|| Layout::from_dims(read.dims().take(contract.out.len()), read.offset))?
        }
    };
    if contract.reuse(Operand::Weights) < forms::ROWS_FOR_ZERO_POINTS {
        return None;
    }
    if let Some(pad) = pad {
        (flow.splat_bits(pad.fill) == Some(0)).then_some(())?;
        bytes = flow.add(
            Kind::Pad(Box::new(Pad { source: bytes, fill: points, ..*pad })),
            Elem::I32,
            flow[centred].count,
        );
    }
    let operands = Operands { input: bytes, ..contract.operands };
    let sums = in_quads(flow, &Contract { operands, ..contract.clone() }, count)?;
    let WeightSums { piece, layout } =
        contract.weight_sums(flow[flow.contract(sums).operands.weights].constant()?, 1);
    let distinct = piece.layout.count();
    let weight_sums = flow.add(Kind::Packed(vec![piece]), Elem::I32, distinct);
    let factors = [flow.view(weight_sums, layout), flow.view(points, each)];
    let excess = flow.map(ElementOp::Multiply, &factors);
    Some(flow.map(ElementOp::Subtract, &[sums, excess]))
}

/// Whether a lane can take a group of neighbouring terms of the input. The weights are packed to match.
fn has_groups(flow: &FlowBuilder, target: &Target, contract: &Contract, arithmetic: Arithmetic) -> bool {
    target.multiply(arithmetic).is_some()
        && flow.is_constant(contract.operands.weights)
        && contract.out.last().is_some_and(|columns| columns.strides.input == 0)
        && contract.sum.last().is_some_and(|dim| dim.size % arithmetic.group() == 0 && dim.strides.input == 1)
}

/// Quads that saturate pay only if a sample of the weights leaves few remainders.
fn quads_pay(flow: &FlowBuilder, target: &Target, contract: &Contract) -> bool {
    let Some(quads) = target.multiply(Arithmetic::Quads).filter(|quads| quads.saturates()) else {
        return true;
    };
    let (Some(weights), Some((columns, outer))) =
        (flow[contract.operands.weights].constant(), contract.out.split_last())
    else {
        return false;
    };
    let terms = contract.terms();
    if terms < LEAST_TERMS_WITH_REMAINDERS || outer.iter().any(|dim| dim.strides.weights != 0) {
        return false;
    }
    // Whole columns, at least four of them.
    let step = ceil_div(columns.size * terms, SAMPLE).min(columns.size / 4).max(1);
    let sampled = columns.every(step);
    let dims = [&sampled].into_iter().chain(&contract.sum).map(|dim| dim.of(Operand::Weights));
    let sample = weights.view(&Layout::from_dims(dims, contract.offsets.weights)).bits();
    let clipped =
        sample.chunks(2).filter(|pair| saturation_excess([pair[0] as u8, pair[1] as u8]) != 0).count();
    forms::saturating_quads_pay(quads, 2.0 * clipped as f64 / sample.len() as f64, terms, target)
}
