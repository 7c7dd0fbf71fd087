//! A convolution takes the first of its forms that applies.

use super::sweep::{contraction, padded_input, sweeps};
use super::{Lowerer, Site, contraction::contract, groups, phases, winograd};
use crate::flow::Id;

pub fn convolution(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let sweeps = sweeps(op);
    for form in [winograd::by_winograd, phases::by_phases, groups::in_whole_groups] {
        if let Some(result) = form(lowerer, op, &sweeps) {
            return Some(vec![result]);
        }
    }
    let input = padded_input(&mut lowerer.flow, op, &sweeps)?;
    Some(vec![contract(lowerer, contraction(op, &input, &sweeps), op.elem())?])
}
