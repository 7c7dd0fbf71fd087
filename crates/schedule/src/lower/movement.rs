//! Ops that move elements to places known at compile time.

use super::{Lowerer, Site, product};
use crate::flow::{Flow, Id, Kind, Pad, PadAxis};
use cwise_ir::{Elem, Layout};

/// The integer type that holds any index into a tensor of `count` elements.
pub fn index_type(count: i64) -> Elem {
    if count <= i32::MAX.into() { Elem::I32 } else { Elem::I64 }
}

pub fn iota(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let (shape, dim) = (op.result_shape(), op.int("iota_dimension"));
    let size = shape[dim as usize];
    let indices = l.flow.add(Kind::Iota, index_type(size), size);
    let values = l.flow.convert(indices, op.elem());
    Some(vec![l.flow.view(values, Layout::dense(&[size]).broadcast(shape, &[dim]))])
}

pub fn broadcast_in_dim(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let layout = Layout::dense(op.shape(0)).broadcast(op.result_shape(), op.ints("broadcast_dimensions"));
    Some(vec![l.flow.view(op.ids[0], layout)])
}

pub fn transpose(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let order = op.ints("permutation");
    // A product can be written in any order, and its tiles then follow the order that is wanted.
    if let Some(dot) =
        l.sole_producer(op, 0).filter(|dot| &**op.graph.name(dot.op) == "stablehlo.dot_general")
    {
        return Some(vec![super::products::dot_in_order(l, &dot, order)?]);
    }
    Some(vec![l.flow.view(op.ids[0], Layout::dense(op.shape(0)).transpose(order))])
}

pub fn slice(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let layout =
        Layout::dense(op.shape(0)).slice(op.result_shape(), op.ints("start_indices"), op.ints("strides"));
    Some(vec![l.flow.view(op.ids[0], layout)])
}

pub fn reverse(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    Some(vec![l.flow.view(op.ids[0], Layout::dense(op.shape(0)).reverse(op.ints("dimensions")))])
}

pub fn concatenate(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let rows = product(&op.result_shape()[..op.int("dimension") as usize]);
    Some(vec![concat(&mut l.flow, rows, &op.ids)])
}

pub fn concat(flow: &mut Flow, rows: i64, pieces: &[Id]) -> Id {
    let pieces: Vec<Id> = pieces.iter().copied().filter(|&piece| flow[piece].count > 0).collect();
    let (elem, count) = (flow[pieces[0]].elem, pieces.iter().map(|&piece| flow[piece].count).sum());
    if pieces.len() == 1 { pieces[0] } else { flow.add(Kind::Concat { rows, pieces }, elem, count) }
}

/// The fewest elements of a padded tensor whose borders are worth filling on their own.
const SHORTEST_ROW: i64 = 128;

/// The padding of one dimension. Either edge may be negative.
#[derive(Clone, Copy, Default)]
pub struct Edges {
    pub low: i64,
    pub high: i64,
    pub interior: i64,
}

pub fn pad(l: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let edges = |d| Edges {
        low: op.item("edge_padding_low", d, 0),
        high: op.item("edge_padding_high", d, 0),
        interior: op.item("interior_padding", d, 0),
    };
    let edges: Vec<Edges> = (0..op.shape(0).len()).map(edges).collect();
    Some(vec![padded(&mut l.flow, op.ids[0], op.shape(0), op.ids[1], &edges)?.0])
}

/// A tensor of `shape` with padding around and between its elements, and its new shape.
pub fn padded(
    flow: &mut Flow,
    source: Id,
    shape: &[i64],
    fill: Id,
    edges: &[Edges],
) -> Option<(Id, Vec<i64>)> {
    let rank = shape.len();
    let [mut sizes, mut skipped, mut kept, mut starts, mut steps] = [(); 5].map(|_| vec![0; rank]);
    for (d, (&size, &Edges { low, high, interior })) in shape.iter().zip(edges).enumerate() {
        steps[d] = if size > 1 { interior.checked_add(1)? } else { 1 };
        let spread = (size - 1).checked_mul(steps[d])? + 1;
        sizes[d] = spread.checked_add(low)?.checked_add(high)?.max(0);
        let cut = |edge: i64| (edge.min(0).unsigned_abs().div_ceil(steps[d] as u64)).min(size as u64) as i64;
        skipped[d] = cut(low);
        kept[d] = (size - skipped[d] - cut(high)).max(0);
        starts[d] = low.checked_add(skipped[d].checked_mul(steps[d])?)?;
    }
    let count = sizes.iter().try_fold(1i64, |count, &size| count.checked_mul(size))?;
    if product(&kept) == 0 {
        return Some((flow.spread(fill, count), sizes));
    }
    let ones = vec![1; rank];
    let source = flow.view(source, Layout::dense(shape).slice(&kept, &skipped, &ones));
    if flow[source].count == count {
        return Some((source, sizes));
    }
    let whole = Layout::dense(&sizes);
    let inside = whole.slice(&kept, &starts, &steps);
    let fills_all = (0..rank).any(|d| steps[d] > 1 && kept[d] > 1);
    let borders = if fills_all { vec![whole.clone()] } else { borders(&whole, &kept, &starts) };
    // The rows of a whole batch count, so that a pipeline need not hold an image at once.
    let outer = (0..=(0..rank).position(|d| kept[d] < sizes[d])?).filter(|&d| sizes[d] > 1);
    let axis = outer
        .rev()
        .find(|&d| whole.strides[d] >= SHORTEST_ROW)
        .or(sizes.iter().position(|&size| size > 1))?;
    let rows = (axis, count / whole.strides[axis]);
    let axes = (0..rank).map(|d| PadAxis { size: sizes[d], start: starts[d], step: steps[d] }).collect();
    let pad = Pad { source, fill, axes, inside, borders, rows, fills_all };
    Some((flow.add(Kind::Pad(Box::new(pad)), flow[source].elem, count), sizes))
}

/// Boxes that together cover all of `whole` but the box of `kept` elements from `starts` on.
fn borders(whole: &Layout, kept: &[i64], starts: &[i64]) -> Vec<Layout> {
    let (mut rest, mut boxes) = (whole.clone(), vec![]);
    for d in 0..kept.len() {
        for (start, end) in [(0, starts[d]), (starts[d] + kept[d], whole.shape[d])] {
            let mut border = Layout { offset: rest.offset + start * rest.strides[d], ..rest.clone() };
            border.shape[d] = end - start;
            boxes.extend((end > start).then_some(border));
        }
        rest.offset += starts[d] * rest.strides[d];
        rest.shape[d] = kept[d];
    }
    boxes
}
