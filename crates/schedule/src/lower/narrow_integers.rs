//! Integer sums of products whose operands stay as narrow in memory as they are in the model. A small core has no others.
//!
//! A quantized input is read as it is stored. What its zero point takes off goes into the value that the sums start from.

use super::Lowerer;
use crate::Objective;
use crate::flow::{Contract, Dim, FlowBuilder, I16, Id, Kind, Operand};
use cwise_ir::{Dense, Elem};
use cwise_kernel::Arithmetic;

/// On a small core tiles always pay, whatever is left of their lanes.
pub fn on_small_core(lowerer: &mut Lowerer, contract: &Contract, elem: Elem) -> Option<Id> {
    let is_wanted = lowerer.target?.is_small_core && matches!(elem, Elem::I32 | Elem::I64);
    if !is_wanted || contract.layout(Operand::Input).count() == 0 {
        return None;
    }
    let mut contract = contract.clone();
    // A layer with one unit has one column.
    let is_constant = |operand: Operand| lowerer.flow.is_constant(contract.operands[operand]);
    let weights = match contract.weights_for_tiles().filter(|&operand| !is_constant(operand.other())) {
        Some(weights) => weights,
        None => {
            let weights = if is_constant(Operand::Input) { Operand::Input } else { Operand::Weights };
            let mut column = Dim::new(1, 0, 0);
            column.strides[weights] = 1;
            contract.out.push(column);
            weights
        }
    };
    Some(add(lowerer, if weights == Operand::Weights { contract } else { contract.swapped() }, elem))
}

/// Adds a contraction whose operands are in the order that tiles need.
pub fn add(lowerer: &mut Lowerer, mut contract: Contract, elem: Elem) -> Id {
    let flow = &mut lowerer.flow;
    contract.operands.weights = narrowest(flow, contract.operands.weights);
    let constant = flow[contract.operands.weights].constant().cloned().filter(|_| elem == Elem::I32);
    match constant.and_then(|weights| Some((weights, flow.as_bytes(contract.operands.input)?))) {
        Some((weights, bytes)) => {
            contract.operands.input = bytes.id;
            contract.init = (bytes.bias != 0).then(|| weight_sums(flow, &contract, &weights, bytes.bias));
        }
        None => contract.operands.input = narrowest(flow, contract.operands.input),
    }
    let is_lanewise = contract.out.last().is_some_and(|columns| columns.strides.input != 0);
    contract.sum = Dim::merged(&contract.sum, |_| !is_lanewise);

    let plain = if elem == Elem::I32 { Arithmetic::I32 } else { Arithmetic::I64 };
    let arithmetic =
        in_groups(lowerer, &contract).filter(|_| elem == Elem::I32 && !is_lanewise).unwrap_or(plain);
    if arithmetic == Arithmetic::Pairs {
        contract.operands = contract.operands.map(|operand| lowerer.flow.as_factor(operand, I16));
    }
    contract.arithmetic = Some(arithmetic);
    let count = Dim::count(&contract.out);
    lowerer.flow.add(Kind::Contract(Box::new(contract)), elem, count)
}

fn narrowest(flow: &mut FlowBuilder, id: Id) -> Id {
    match [Elem::I8, Elem::UInt(8), I16, Elem::I32].into_iter().find(|&elem| flow.fits(id, elem)) {
        Some(elem) => flow.as_factor(id, elem),
        None => id,
    }
}

/// The quickest of a small core's ways to add several neighbouring terms at once, if the operands suit one.
fn in_groups(lowerer: &Lowerer, contract: &Contract) -> Option<Arithmetic> {
    let target = lowerer.target.filter(|target| target.is_small_core)?;
    let flow = &lowerer.flow;
    let run = contract
        .sum
        .last()
        .filter(|dim| dim.strides.input == 1 && flow.is_constant(contract.operands.weights))?
        .size;
    let are_bytes = contract.operands.both().iter().all(|&operand| flow[operand].elem == Elem::I8);
    let are_short = contract.operands.both().iter().all(|&operand| flow.fits(operand, I16));
    // Pairs spare widening the input for each panel, but it then takes twice the memory.
    let prefers_pairs = contract.reuse(Operand::Weights) > 1 && lowerer.objective < Objective::LeastRam;
    let suits = |arithmetic: &Arithmetic| {
        let has_operands = match arithmetic {
            Arithmetic::Pairs if are_bytes => run % 4 == 0,
            Arithmetic::Pairs => are_short,
            Arithmetic::Quads => are_bytes && !prefers_pairs,
            _ => are_bytes,
        };
        has_operands && run % arithmetic.group() == 0 && target.multiply(*arithmetic).is_some()
    };
    [Arithmetic::Sixteens, Arithmetic::Quads, Arithmetic::Pairs].into_iter().find(suits)
}

/// `factor` times the sum of each result's weights, as a tensor like the result.
fn weight_sums(flow: &mut FlowBuilder, contract: &Contract, weights: &Dense, factor: i64) -> Id {
    let sums = contract.weight_sums(weights, factor);
    let terms = sums.piece.values.integers();
    let each = terms
        .chunks(contract.terms() as usize)
        .map(|run| run.iter().sum::<i64>().wrapping_mul(factor) as u64);
    let distinct = flow.constant(&Dense::from_bits(Elem::I32, &[sums.piece.layout.count()], each));
    flow.view(distinct, sums.layout)
}
