//! Whether a contraction suits register tiles, and the types and layouts in which they then get its operands.

use super::terms::{can_copy_to_rows, with_terms_in_rows};
use super::{Lowerer, integers, precision};
use crate::cost::forms;
use crate::flow::{Contract, Dim, Id, Kind, Operand};
use cwise_ir::Elem;
use cwise_kernel::{Arithmetic, Target};

pub fn in_tiles(lowerer: &mut Lowerer, contract: &Contract, elem: Elem) -> Option<Id> {
    let tiled = ordered(lowerer, contract, elem).filter(|tiled| tiled.layout(Operand::Input).count() > 0)?;
    Some(add(lowerer, tiled, elem))
}

/// The contraction with its operands in the order that tiles need, if tiles suit it.
pub fn ordered(lowerer: &Lowerer, contract: &Contract, elem: Elem) -> Option<Contract> {
    if lowerer.target.is_none() {
        return (elem != Elem::Bool && contract.terms() <= lowerer.longest_sum()).then(|| contract.clone());
    }
    let in_tiles = cycles(lowerer, contract, elem)?;
    if cycles_in_rows(lowerer, contract, elem).is_some_and(|in_rows| in_rows < in_tiles) {
        return None;
    }
    Some(if contract.weights_for_tiles()? == Operand::Weights {
        contract.clone()
    } else {
        contract.swapped()
    })
}

/// The cycles for each result, if a CPU's tiles can compute it.
pub fn cycles(lowerer: &Lowerer, contract: &Contract, elem: Elem) -> Option<f64> {
    let target = lowerer.target?;
    let arithmetic = match elem {
        _ if elem.is_float() && contract.terms() > lowerer.longest_sum() => return None,
        Elem::F32 => Arithmetic::F32,
        Elem::F64 => Arithmetic::F64,
        Elem::I32 => Arithmetic::I32,
        _ if elem.bits() == 64 => Arithmetic::I64,
        _ => return None,
    };
    target.multiply(arithmetic)?;
    let operand = contract.weights_for_tiles()?;
    let weights = &lowerer.flow[contract.operands[operand]];
    let is_constant = weights.constant().is_some();
    let reuse = contract.reuse(operand);
    if weights.elem != elem && !is_constant && reuse <= forms::REUSE_TO_WIDEN_ON_THE_WAY {
        return None;
    }
    let columns = contract.columns()?;
    let preparing =
        if columns.strides[operand] == 1 || is_constant { 0.0 } else { forms::transposing(reuse) };
    Some(forms::in_tiles(contract.terms(), columns.size, target.lanes_of(arithmetic.lane_bytes()), preparing))
}

/// The cycles for each result with the lanes along the terms, if both operands have those in rows.
pub fn cycles_in_rows(lowerer: &Lowerer, contract: &Contract, elem: Elem) -> Option<f64> {
    let lanes = lowerer.target?.lanes_of(elem.bytes() as i64);
    let innermost = contract.innermost_terms()?;
    let has_rows = innermost.strides.both() == [1, 1] && innermost.size >= lanes;
    (has_rows && !lowerer.strict).then(|| forms::in_rows(contract.terms(), lanes, 0.0))
}

/// Adds a contraction that [`ordered`] gave.
pub fn add(lowerer: &mut Lowerer, mut contract: Contract, elem: Elem) -> Id {
    let count = Dim::count(&contract.out);
    if let Some(target) = lowerer.target {
        if elem == Elem::I32 {
            return integers::add_contract(lowerer, target, contract, count);
        }
        contract.precision = precision::allowed(lowerer);
        precision::narrow_factors(lowerer, &mut contract);
        let has_pairs = suits_bf16_pairs(lowerer, target, &contract);
        if needs_input_in_rows(lowerer, target, &contract, has_pairs) {
            contract = with_terms_in_rows(&mut lowerer.flow, &contract, Operand::Input);
        }
        if has_pairs && contract.sum.last().is_some_and(|dim| dim.strides.input == 1) {
            return in_bf16_pairs(lowerer, contract, count);
        }
    }
    contract.operands = contract.operands.map(|operand| lowerer.flow.convert(operand, elem));
    lowerer.flow.add(Kind::Contract(Box::new(contract)), elem, count)
}

fn suits_bf16_pairs(lowerer: &Lowerer, target: &Target, contract: &Contract) -> bool {
    lowerer.flow[contract.operands.input].elem == Elem::BF16
        && !lowerer.strict
        && target.multiply(Arithmetic::Bf16).is_some()
        && contract.out.last().is_some_and(|columns| columns.strides.input == 0)
        && contract.sum.last().is_some_and(|dim| {
            (if dim.size % 2 == 0 { contract.terms() } else { dim.size }) >= forms::LEAST_TERMS_IN_PAIRS
        })
}

fn needs_input_in_rows(lowerer: &Lowerer, target: &Target, contract: &Contract, has_pairs: bool) -> bool {
    let (Some(columns), Some(innermost)) = (contract.out.last(), contract.sum.last()) else { return false };
    let step = innermost.strides.input.abs() * lowerer.flow[contract.operands.input].elem.bytes() as i64;
    let reuse = contract.reuse(Operand::Input);
    let pays = forms::input_is_worth_packing(contract.terms(), step, reuse, target)
        || has_pairs && innermost.strides.input != 1 && reuse >= forms::COLUMNS_TO_PACK_AN_INPUT;
    pays && columns.strides.input == 0 && can_copy_to_rows(&lowerer.flow, contract, Operand::Input)
}

/// An odd term is multiplied in f32, and the sums of the pairs start from it.
fn in_bf16_pairs(lowerer: &mut Lowerer, contract: Contract, count: i64) -> Id {
    let innermost = contract.sum.len() - 1;
    let size = contract.sum[innermost].size;
    let mut pairs = contract.with_terms(innermost, 0..size - size % 2);
    if size % 2 == 1 {
        let mut odd = contract.with_terms(innermost, size - 1..size);
        for operand in Operand::BOTH {
            odd = with_terms_in_rows(&mut lowerer.flow, &odd, operand);
            odd.operands[operand] = lowerer.flow.convert(odd.operands[operand], Elem::F32);
        }
        pairs.init = Some(lowerer.flow.add(Kind::Contract(Box::new(odd)), Elem::F32, count));
    }
    lowerer.flow.add(Kind::Contract(Box::new(pairs)), Elem::F32, count)
}
