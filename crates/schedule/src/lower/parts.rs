//! Long sums of products, as sums of shorter ones. That bounds their error, and keeps their operands in the cache.

use super::Lowerer;
use crate::cost::forms;
use crate::element::ElementOp;
use crate::flow::{Contract, Dim, Id, Operand, Operands};
use crate::numbers::ceil_div;
use cwise_ir::{Elem, Layout, SUM_BLOCK};

/// The most terms that a part should have, if the sum is to be cut.
fn terms_of_a_part(lowerer: &Lowerer, contract: &Contract, elem: Elem) -> Option<i64> {
    let terms = contract.terms();
    let results = Dim::count(&contract.out);
    let is_too_long = terms > lowerer.longest_sum();
    let Some(target) = lowerer.target else { return is_too_long.then_some(SUM_BLOCK) };

    // A matrix that is read once, straight from memory, streams well only a few whole rows at a time.
    let columns = contract.columns()?;
    let weights = &lowerer.flow[contract.operands.weights];
    if lowerer.varies_sizes && weights.constant().is_some() {
        return is_too_long.then(|| lowerer.longest_sum());
    }
    let is_streamed = contract.reuse(Operand::Weights) <= 2
        && columns.strides == Operands::new(0, 1)
        && columns.size >= forms::STREAMED_ROW_VECTORS * target.lanes_of(elem.bytes() as i64)
        && weights.constant().is_none()
        && results.saturating_mul(terms).saturating_mul(weights.elem.bytes() as i64) > 2 * target.l2_bytes;
    if is_streamed {
        return (terms >= 2 * forms::LEAST_STREAMED_ROWS).then_some(forms::MOST_STREAMED_ROWS);
    }

    // Otherwise it pays for panels half as long again as the cache holds, if it holds the partial sums.
    let cached = forms::longest_cached_sum(target);
    let reuse = contract.reuse(Operand::Input).min(contract.reuse(Operand::Weights));
    let partial_bytes = results.saturating_mul(elem.bytes() as i64 * ceil_div(terms, cached));
    let is_reused = reuse >= forms::REUSE_TO_CUT_A_SUM || is_too_long;
    if 2 * terms > 3 * cached && is_reused && partial_bytes <= target.l2_bytes {
        return Some(cached);
    }
    is_too_long.then(|| lowerer.longest_sum())
}

/// Cuts the outermost dimension of the sum. `in_best_form` lowers the contractions that this leaves.
pub fn in_parts(
    lowerer: &mut Lowerer,
    whole: &Contract,
    elem: Elem,
    in_best_form: fn(&mut Lowerer, &Contract, Elem) -> Id,
) -> Option<Id> {
    if !elem.is_float() || lowerer.strict {
        return None;
    }
    let outermost = *whole.sum.first()?;
    let size = outermost.size;
    let least = ceil_div(whole.terms(), terms_of_a_part(lowerer, whole, elem)?).min(size);
    if least < 2 {
        return None;
    }
    // Parts that leave nothing over spare a kernel.
    let even = (least..=size.min(2 * least)).find(|parts| size % parts == 0);
    let length = even.map_or(size / least, |parts| size / parts);
    let parts = size / length;

    let mut partial = whole.with_terms(0, 0..length);
    partial.out.insert(0, outermost.every(length));
    partial.drop_unit_dims();
    let partial = in_best_form(lowerer, &partial, elem);
    let results = Dim::count(&whole.out);
    let terms = lowerer.flow.view(partial, Layout::dense(&[parts, results]).transpose(&[1, 0]));
    let zero = lowerer.flow.scalar(elem, 0);
    let sums = lowerer.sum(terms, zero, results);
    if parts * length == size {
        return Some(sums);
    }
    let rest = in_best_form(lowerer, &whole.with_terms(0, parts * length..size), elem);
    Some(lowerer.flow.map(ElementOp::Add, &[sums, rest]))
}
