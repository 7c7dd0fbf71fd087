//! The form that any contraction takes: in parts, with its lanes along some dimension, or as a plain sum of products.

use super::terms::{as_sum_of_products, term_by_term};
use super::{Lowerer, narrow_integers, other_lanes, parts, tiles};
use crate::cost::forms;
use crate::flow::{Contract, FlowBuilder, Id, Operand};
use cwise_ir::{Elem, Layout};

/// Adds a contraction that gives `elem`. There is none if its products are too many to count.
pub fn contract(lowerer: &mut Lowerer, mut contract: Contract, elem: Elem) -> Option<Id> {
    let sum_elem = match elem {
        _ if elem.is_narrow_float() => Elem::F32,
        Elem::Int(..=32) | Elem::UInt(..=32) => Elem::I32,
        _ => elem,
    };
    if contract.layout(Operand::Input).count() == i64::MAX {
        return None;
    }
    contract.drop_unit_dims();
    // Narrow floats stay so until the form is chosen.
    let narrow = contract.operands.map(|id| lowerer.flow[id].elem).both();
    let stays_narrow = narrow[0] == narrow[1]
        && narrow[0].is_narrow_float()
        && [narrow[0], Elem::F32].contains(&elem)
        && lowerer.target.is_some();
    for operand in Operand::BOTH {
        if !stays_narrow {
            let rounded = lowerer.flow.convert(contract.operands[operand], elem);
            contract.operands[operand] = lowerer.flow.convert(rounded, sum_elem);
        }
        fold_view(&lowerer.flow, &mut contract, operand);
    }
    let sums = in_best_form(lowerer, &contract, sum_elem);
    Some(lowerer.flow.convert(sums, elem))
}

/// The sums in `elem`, of operands that have that type or are narrow floats.
fn in_best_form(lowerer: &mut Lowerer, contract: &Contract, elem: Elem) -> Id {
    narrow_integers::on_small_core(lowerer, contract, elem)
        .or_else(|| term_by_term(lowerer, contract, elem))
        .or_else(|| parts::in_parts(lowerer, contract, elem, in_best_form))
        .or_else(|| other_lanes::along_pixels(lowerer, contract, elem))
        .or_else(|| other_lanes::along_best_dimension(lowerer, contract, elem))
        .or_else(|| tiles::in_tiles(lowerer, contract, elem))
        .unwrap_or_else(|| as_sum_of_products(lowerer, contract, elem))
}

/// Reads an operand that is a view straight from its source, unless that makes packing gather single elements.
fn fold_view(flow: &FlowBuilder, contract: &mut Contract, operand: Operand) {
    let view = contract.operands[operand];
    let (source, layout) = flow.look_through(view, contract.layout(operand));
    let has_rows = |layout: &Layout| {
        layout.dims().any(|(size, stride)| stride.abs() == 1 && size >= forms::SHORTEST_PACKED_ROW)
    };
    let would_gather = has_rows(&contract.layout(operand))
        && !has_rows(&layout)
        && flow[source].count == flow[view].count
        && layout.count() <= forms::READS_TO_HIDE_GATHERING * flow[view].count
        && !flow.is_constant(source);
    // All of the source may have to be widened.
    let would_widen_more = flow[view].elem.is_narrow_float() && flow[source].count > flow[view].count;
    if !would_gather && !would_widen_more {
        contract.operands[operand] = source;
        contract.set_layout(operand, &layout);
    }
}
