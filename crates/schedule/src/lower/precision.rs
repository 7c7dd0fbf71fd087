//! Products of f32 in bf16, if the user allows that. Only the factors are rounded: sums, and all other tensors, stay f32.

use super::Lowerer;
use crate::Precision;
use crate::cost::forms;
use crate::flow::{Contract, Operand};
use cwise_ir::Elem;
use cwise_kernel::Arithmetic;

/// That of the op at hand.
pub fn allowed(lowerer: &Lowerer) -> Precision {
    let is_stated = lowerer.flow.origin.is_some_and(|op| lowerer.graph.location(op).states_precision);
    if is_stated { Precision::F32 } else { lowerer.precision }
}

/// Whether factors of f32 may be rounded to bf16, and the target is quicker for it.
pub fn multiplies_in_bf16(lowerer: &Lowerer) -> bool {
    allowed(lowerer) == Precision::Bf16
        && lowerer.target.is_some_and(|target| target.multiply(Arithmetic::Bf16).is_some())
}

/// Rounds the operands of a tiled contraction, if it then runs in pairs and they repay their rounding.
pub fn narrow_factors(lowerer: &mut Lowerer, contract: &mut Contract) {
    let flow = &lowerer.flow;
    let are_f32 = contract.operands.both().iter().all(|&id| flow[id].elem == Elem::F32);
    let has_pairs = contract.out.last().is_some_and(|columns| columns.strides.input == 0)
        && contract.sum.last().is_some_and(|dim| dim.strides.input == 1 && dim.size % 2 == 0)
        && contract.terms() >= forms::LEAST_TERMS_IN_PAIRS;
    let are_reused = Operand::BOTH.iter().all(|&operand| contract.reuse(operand) >= forms::REUSE_TO_ROUND);
    let pays = flow.is_constant(contract.operands.weights) || are_reused;
    if multiplies_in_bf16(lowerer) && are_f32 && has_pairs && pays {
        contract.operands = contract.operands.map(|id| lowerer.flow.in_bf16(id));
    }
}
