//! Dot products, and the bias that is added to any contraction.
//!
//! Products of one input, such as attention's Q, K and V, stay apart: each already runs at the rate of a wider one.

use super::contraction::contract;
use super::integers::{is_exact_in_f32, sum_bound};
use super::{Lowerer, Site};
use crate::element::ElementOp;
use crate::flow::{Contract, Dim, FlowBuilder, Id, Kind, Operands};
use cwise_ir::{Dense, Elem, Layout};
use cwise_stablehlo::{attrs, other_dims};

pub fn dot_general(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let order = Vec::from_iter(0..op.result_shape().len() as i64);
    Some(vec![dot_in_order(lowerer, op, &order)?])
}

/// The result of a `dot_general`, transposed by `order`.
pub fn dot_in_order(lowerer: &mut Lowerer, op: &Site, order: &[i64]) -> Option<Id> {
    let attrs = attrs::DotGeneral(op.attrs);
    let lhs = Layout::dense(op.shape(0));
    let rhs = Layout::dense(op.shape(1));
    let paired = |lhs_dims: &[i64], rhs_dims: &[i64]| -> Vec<Dim> {
        let pair = |(&a, &b): (&i64, &i64)| {
            Dim::new(lhs.shape[a as usize], lhs.strides[a as usize], rhs.strides[b as usize])
        };
        lhs_dims.iter().zip(rhs_dims).map(pair).collect()
    };
    let mut out = paired(attrs.lhs_batching_dimensions(), attrs.rhs_batching_dimensions());
    for d in
        other_dims(lhs.shape.len(), &[attrs.lhs_batching_dimensions(), attrs.lhs_contracting_dimensions()])
    {
        out.push(Dim::new(lhs.shape[d as usize], lhs.strides[d as usize], 0));
    }
    for d in
        other_dims(rhs.shape.len(), &[attrs.rhs_batching_dimensions(), attrs.rhs_contracting_dimensions()])
    {
        out.push(Dim::new(rhs.shape[d as usize], 0, rhs.strides[d as usize]));
    }
    let out = order.iter().map(|&d| out[d as usize]).collect();
    let sum = paired(attrs.lhs_contracting_dimensions(), attrs.rhs_contracting_dimensions());
    lowerer.flow.origin = Some(op.op);
    contract(lowerer, Contract::new(Operands::new(op.ids[0], op.ids[1]), out, sum), op.elem())
}

/// A constant that is added to a contraction becomes the value that its sums start from.
pub fn add(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    for at in 0..2 {
        let sums = op.ids[at];
        let is_only_use = lowerer
            .sole_producer(op, at)
            .is_some_and(|producer| Some(producer.op) == lowerer.flow[sums].origin);
        if is_only_use && let Some(biased) = biased(lowerer, sums, op.ids[1 - at]) {
            return Some(vec![biased]);
        }
    }
    lowerer.elementwise(ElementOp::Add, op)
}

/// The contraction `sums`, started from the constant `bias`.
fn biased(lowerer: &mut Lowerer, sums: Id, bias: Id) -> Option<Id> {
    let flow = &mut lowerer.flow;
    // Integers may have been summed in f32.
    let inner = flow.exact_source(sums).unwrap_or(sums);
    let elem = flow[inner].elem;
    let Kind::Contract(contract) = &flow[inner].kind else { return None };
    let values = flow[flow.fixed_view(bias).map_or(bias, |view| view.source)].constant()?;
    let is_allowed = match (flow[sums].elem, elem) {
        // A sum that starts from -0 could end as -0, which the graph's never does.
        (Elem::F32, _) => !lowerer.strict && !values.bits().contains(&(-0f32).to_bits().into()),
        (Elem::I32, Elem::F32) => is_exact_in_f32(sum_bound(flow, contract)? + flow.range(bias)?.magnitude()),
        (elem, _) => elem == Elem::I32,
    };
    let mut contract = is_allowed.then(|| contract.clone())?;
    contract.init = Some(match contract.init {
        Some(init) => sum_of_integer_constants(flow, init, bias)?,
        None => flow.as_factor(bias, elem),
    });
    flow.origin = flow[sums].origin;
    let biased = flow.add(Kind::Contract(contract), elem, flow[bias].count);
    Some(if inner == sums { biased } else { flow.exact(biased, Elem::I32) })
}

/// There is one if both are constants of i32, or equal views of such.
fn sum_of_integer_constants(flow: &mut FlowBuilder, x: Id, y: Id) -> Option<Id> {
    let [(x, layout), (y, other)] = [x, y].map(|id| match flow.fixed_view(id) {
        Some(view) => (view.source, view.layout.clone()),
        None => (id, Layout::dense(&[flow[id].count])),
    });
    let (x, y) = flow[x].constant().zip(flow[y].constant())?;
    if x.elem() != Elem::I32 || x.count() != y.count() || layout != other {
        return None;
    }
    let sums = x.integers().into_iter().zip(y.integers()).map(|(x, y)| (x + y) as u64);
    let sums = flow.constant(&Dense::from_bits(Elem::I32, &[x.count()], sums));
    Some(flow.view(sums, layout))
}
