//! A contraction's terms laid out plainly: as products to sum, or as rows that follow each other.

use super::Lowerer;
use crate::cost::forms;
use crate::element::{ElementOp, fuses_products};
use crate::flow::{Contract, Dim, FlowBuilder, Id, Operand, Operands};
use cwise_ir::{Elem, Layout};

pub fn as_sum_of_products(lowerer: &mut Lowerer, contract: &Contract, elem: Elem) -> Id {
    let flow = &mut lowerer.flow;
    let factors = Operands::from_fn(|operand| {
        let id = contract.operands[operand];
        // An element that many results read is widened once.
        let is_reused = contract.reuse(operand) > forms::REUSE_TO_WIDEN_ON_THE_WAY;
        let source = if is_reused { flow.convert(id, elem) } else { id };
        let terms = flow.view(source, contract.layout(operand));
        flow.convert(terms, elem)
    });
    let products = flow.map(ElementOp::Multiply, &factors.both());
    let zero = flow.scalar(elem, 0);
    lowerer.sum(products, zero, Dim::count(&contract.out))
}

/// A multiply-add for each term, if there is one term or the sums fit in a register. That fuses with what is around it, and
/// needs no call.
pub fn term_by_term(lowerer: &mut Lowerer, contract: &Contract, elem: Elem) -> Option<Id> {
    let target = lowerer.target?;
    let lanes = target.lanes_of(elem.bytes() as i64);
    let flow = &mut lowerer.flow;
    let are_plain_floats =
        fuses_products(target, elem) && contract.operands.both().iter().all(|&id| flow[id].elem == elem);
    let count = Dim::count(&contract.out);
    let is_small = match contract.sum[..] {
        [] => true,
        [terms] => count <= lanes && (1..=forms::MOST_UNROLLED_TERMS).contains(&terms.size),
        _ => false,
    };
    if lowerer.strict || !are_plain_floats || !is_small || count == 0 || contract.init.is_some() {
        return None;
    }
    let mut sums = flow.scalar(elem, 0);
    for term in 0..contract.terms() {
        let one =
            if contract.sum.is_empty() { contract.clone() } else { contract.with_terms(0, term..term + 1) };
        let [x, y] = Operand::BOTH.map(|operand| flow.view(one.operands[operand], one.layout(operand)));
        sums = flow.map(ElementOp::Fma, &[x, y, sums]);
    }
    Some(sums)
}

/// Reads an operand from a copy in which the terms of each result follow each other.
pub fn with_terms_in_rows(flow: &mut FlowBuilder, contract: &Contract, operand: Operand) -> Contract {
    let read = contract.layout(operand);
    let distinct = Vec::from_iter(read.dims().map(|(size, stride)| if stride == 0 { 1 } else { size }));
    let all_dims = Vec::from_iter(0..distinct.len() as i64);
    let mut copied = contract.clone();
    copied.set_layout(operand, &Layout::dense(&distinct).broadcast(&read.shape, &all_dims));
    copied.operands[operand] =
        flow.shifted(contract.operands[operand], Layout { shape: distinct, ..read }, None);
    copied
}

/// Whether such a copy is no larger than the operand, as it would be of a convolution's windows.
pub fn can_copy_to_rows(flow: &FlowBuilder, contract: &Contract, operand: Operand) -> bool {
    let distinct = contract.layout(operand).count() / contract.reuse(operand).max(1);
    distinct <= flow[contract.operands[operand]].count
}
