//! One op on small tensors whose elements depend on open sizes.

use super::{MAX_ITEMS, Tensor, all_plain};
use crate::sizes::SIZES;
use cwise_ir::sizes::{Size, Sizes};
use cwise_ir::{Dense, Elem, Graph, Layout, Op};
use cwise_stablehlo::{applied_op, attrs};
use std::cmp::Ordering;

/// The attribute of a [`SIZES`] op that lists its formulas.
pub const ITEMS: &str = "items";

/// An element of such a tensor.
#[derive(Clone)]
pub enum Item {
    /// An integer, or a truth as 0 or 1.
    Size(Size),
    /// A truth that differs from size to size: whether these are equal.
    Equal(Size, Size),
    /// Likewise, whether this is positive.
    Positive(Size),
    /// The sign of a size that may be 0, and is never less.
    Sign(Size),
    /// A constant of a type that holds no sizes.
    Bits(u64),
    /// Anything else that differs from size to size.
    Undecided,
}

impl Item {
    pub fn size(&self) -> Option<&Size> {
        if let Item::Size(size) = self { Some(size) } else { None }
    }

    fn number(&self) -> Option<i128> {
        self.size()?.as_number()
    }

    fn bits(&self) -> Option<u64> {
        if let Item::Bits(bits) = self { Some(*bits) } else { self.number().map(|number| number as u64) }
    }
}

/// The types that hold any size, and truths.
fn is_followed(elem: Elem) -> bool {
    matches!(elem, Elem::Bool | Elem::Int(32 | 64) | Elem::Index)
}

/// The result of an op that reads sizes from its attributes or from a type.
pub fn stated_sizes(graph: &Graph, sizes: &Sizes, op: Op) -> Option<Vec<Item>> {
    match &**graph.name(op) {
        SIZES => Some(sizes.attr(graph.attrs(op), ITEMS).into_iter().map(Item::Size).collect()),
        "stablehlo.get_dimension_size" => {
            let dimension = attrs::GetDimensionSize(graph.attrs(op)).dimension();
            let stated = graph.ty(graph.operands(op)[0]).dims()?[dimension as usize];
            (stated >= 0).then(|| vec![Item::Size(sizes.dimension(stated))])
        }
        _ => None,
    }
}

pub(super) fn apply(graph: &Graph, op: Op, operands: &[Tensor]) -> Option<Tensor> {
    let name = &**graph.name(op);
    let items = match name.strip_prefix("stablehlo.")? {
        "reshape" => items(graph, &operands[0])?,
        "concatenate" | "pad" => moved(graph, op, operands, &[])?,
        "slice" | "broadcast_in_dim" | "transpose" | "reverse" | "gather" | "dynamic_slice" => {
            moved(graph, op, &operands[..1], &all_plain(&operands[1..])?)?
        }
        "reduce" => vec![reduced(graph, op, operands)?],
        "scatter" => scattered(graph, op, operands)?,
        _ if cwise_reference::is_elementwise(name) => elementwise(graph, op, operands)?,
        _ => return None,
    };
    result(graph, op, items)
}

/// An op's one result, which is plain if no item is open and each fits the type.
pub(super) fn result(graph: &Graph, op: Op, items: Vec<Item>) -> Option<Tensor> {
    let ty = graph.ty(graph.results(op)[0]);
    let elem = ty.elem().filter(|elem| elem.part().is_none())?;
    let dims = ty.fixed_dims().filter(|dims| Layout::dense(dims).count() == items.len() as i64)?;
    let terms = || items.iter().filter_map(Item::size).flat_map(|size| size.formula().terms());
    if elem == Elem::I32 && terms().any(|(_, coefficient)| i32::try_from(coefficient).is_err()) {
        return None;
    }
    Some(match items.iter().map(Item::bits).collect::<Option<Vec<_>>>() {
        Some(bits) => Tensor::Plain(Dense::from_bits(elem, dims, bits)),
        None => Tensor::Open(items),
    })
}

pub(super) fn items(graph: &Graph, tensor: &Tensor) -> Option<Vec<Item>> {
    let sizes = graph.sizes.as_ref()?;
    match tensor {
        Tensor::Open(items) => Some(items.clone()),
        Tensor::Plain(dense) if dense.count() > MAX_ITEMS || dense.elem().part().is_some() => None,
        Tensor::Plain(dense) => Some(match dense.elem() {
            Elem::Bool => dense.bits().into_iter().map(|bit| Item::Size(sizes.number(bit))).collect(),
            elem if is_followed(elem) => {
                dense.integers().into_iter().map(|n| Item::Size(sizes.number(n))).collect()
            }
            _ => dense.bits().into_iter().map(Item::Bits).collect(),
        }),
    }
}

/// Runs an op that only moves the items of `data` on their numbers, to see where each goes.
fn moved(graph: &Graph, op: Op, data: &[Tensor], indices: &[Dense]) -> Option<Vec<Item>> {
    let mut all = vec![];
    let mut operands = vec![];
    for (tensor, &value) in data.iter().zip(graph.operands(op)) {
        let first = all.len() as u64;
        all.extend(items(graph, tensor)?);
        let ty = graph.ty(value);
        let elem = ty.elem().filter(|elem| elem.bits() >= 16)?;
        operands.push(Dense::from_bits(elem, ty.fixed_dims()?, first..all.len() as u64));
    }
    operands.extend_from_slice(indices);
    let places = cwise_reference::evaluate(graph, op, &operands).ok()?.pop()?;
    places.bits().into_iter().map(|place| all.get(place as usize).cloned()).collect()
}

fn reduced(graph: &Graph, op: Op, operands: &[Tensor]) -> Option<Item> {
    let [terms, start] = operands else { return None };
    let step = graph.ops(graph.body(op)).next()?;
    let mut total = items(graph, start)?.pop()?;
    for term in items(graph, terms)? {
        total = item(graph, step, &[&total, &term])?;
    }
    Some(total)
}

/// A scatter of single items into a list, with which TFLite's converter multiplies some sizes of a shape.
fn scattered(graph: &Graph, op: Op, operands: &[Tensor]) -> Option<Vec<Item>> {
    let [list, Tensor::Plain(places), updates] = operands else { return None };
    let indexing = attrs::Scatter(graph.attrs(op)).indexing();
    let is_list = graph.ty(graph.operands(op)[0]).dims()?.len() == 1;
    let step = applied_op(graph, op)
        .filter(|_| is_list && indexing.index_map == [0] && indexing.window_dims.is_empty())?;
    let mut totals = items(graph, list)?;
    for (place, update) in places.integers().into_iter().zip(items(graph, updates)?) {
        if let Some(total) = usize::try_from(place).ok().and_then(|place| totals.get_mut(place)) {
            *total = item(graph, step, &[total, &update])?;
        }
    }
    Some(totals)
}

/// The evaluator gives the items whose operands are all plain, so a shape may be cast before its batch is cut off.
fn elementwise(graph: &Graph, op: Op, operands: &[Tensor]) -> Option<Vec<Item>> {
    let operands: Vec<Vec<Item>> = operands.iter().map(|x| items(graph, x)).collect::<Option<_>>()?;
    let mut with_ones = vec![];
    for (items, &value) in operands.iter().zip(graph.operands(op)) {
        let ty = graph.ty(value);
        let bits = items.iter().map(|item| item.bits().unwrap_or(1));
        with_ones.push(Dense::from_bits(ty.elem()?, ty.fixed_dims()?, bits));
    }
    let plain = cwise_reference::evaluate(graph, op, &with_ones).ok()?.pop()?;
    let mut results = items(graph, &Tensor::Plain(plain))?;
    for (at, result) in results.iter_mut().enumerate() {
        let inputs = Vec::from_iter(operands.iter().map(|items| items.get(at).unwrap_or(&items[0])));
        if inputs.iter().any(|input| input.bits().is_none()) {
            *result = item(graph, op, &inputs).unwrap_or(Item::Undecided);
        }
    }
    Some(results)
}

/// What an element-wise op makes of one item of each operand.
fn item(graph: &Graph, op: Op, operands: &[&Item]) -> Option<Item> {
    let sizes = graph.sizes.as_ref()?;
    let zero = sizes.number(0);
    let gives_truth = graph.ty(graph.results(op)[0]).elem().filter(|&elem| is_followed(elem))? == Elem::Bool;
    let size = match (graph.name(op).strip_prefix("stablehlo.")?, operands) {
        ("compare", [Item::Size(a), Item::Size(b)]) => {
            return compared(attrs::Compare(graph.attrs(op)).comparison_direction(), a, b);
        }
        // JAX's division asks whether the signs differ and something is left over. Nothing is left of 0.
        ("compare", [Item::Sign(a), one])
            if one.number() == Some(1) && attrs::Compare(graph.attrs(op)).comparison_direction() == "NE" =>
        {
            return Some(Item::Equal(a.clone(), zero));
        }
        ("and", [Item::Equal(a, b), Item::Positive(rest)])
            if *b == zero
                && modulus_of(rest).is_some_and(|it| a.modulo(&it).is_ok_and(|own| own == *rest)) =>
        {
            Ok(zero)
        }
        (name @ ("and" | "or"), [a, b]) if gives_truth => {
            let neutral = i128::from(name == "and");
            return Some(match (a.number(), b.number()) {
                (Some(truth), _) if truth == neutral => (*b).clone(),
                (Some(_), _) => (*a).clone(),
                (_, Some(truth)) if truth == neutral => (*a).clone(),
                (_, Some(_)) => (*b).clone(),
                _ => Item::Undecided,
            });
        }
        ("select", [condition, yes, no]) if let Some(truth) = condition.number() => {
            return Some(if truth == 1 { (*yes).clone() } else { (*no).clone() });
        }
        _ if gives_truth => return Some(Item::Undecided),
        ("select", [_, Item::Size(yes), Item::Size(no)]) if yes == no => Ok(no.clone()),
        ("select", [Item::Equal(a, b), Item::Size(yes), Item::Size(no)]) if a == no && b == yes => {
            Ok(no.clone())
        }
        // JAX rounds a negative quotient down so.
        ("select", [Item::Positive(rest), Item::Size(yes), Item::Size(no)]) => {
            let gap = yes.minus(no).ok().filter(|gap| gap.as_number().is_some())?;
            no.plus(&gap.times(&truth_of(rest)?).ok()?)
        }
        ("convert", [Item::Size(a)]) => Ok(a.clone()),
        ("negate", [Item::Size(a)]) => zero.minus(a),
        ("abs", [Item::Size(a)]) => a.maximum(&zero.minus(a).ok()?),
        ("sign", [Item::Size(a)])
            if is_always(a, Ordering::is_ge) && a.decide(&zero, Ordering::is_gt).is_none() =>
        {
            return Some(Item::Sign(a.clone()));
        }
        ("sign", [Item::Size(a)]) => a.maximum(&sizes.number(-1)).ok()?.minimum(&sizes.number(1)),
        ("add", [Item::Size(a), Item::Size(b)]) => a.plus(b),
        ("subtract", [Item::Size(a), Item::Size(b)]) => a.minus(b),
        ("multiply", [Item::Size(a), Item::Size(b)]) => a.times(b),
        ("maximum", [Item::Size(a), Item::Size(b)]) => a.maximum(b),
        ("minimum", [Item::Size(a), Item::Size(b)]) => a.minimum(b),
        ("divide", [Item::Size(a), Item::Size(b)]) => Ok(truncated_quotient(a, b)?),
        ("remainder", [Item::Size(a), Item::Size(b)]) => a.minus(&truncated_quotient(a, b)?.times(b).ok()?),
        _ => return None,
    };
    size.ok().map(Item::Size)
}

fn is_always(size: &Size, holds: fn(Ordering) -> bool) -> bool {
    size.decide(&size.sizes().number(0), holds) == Some(true)
}

/// Rounded towards zero. The divisor must be positive, and the dividend must keep its sign.
fn truncated_quotient(a: &Size, b: &Size) -> Option<Size> {
    let negated = |size: &Size| size.sizes().number(0).minus(size).ok();
    if !is_always(b, Ordering::is_gt) {
        None
    } else if is_always(a, Ordering::is_ge) {
        a.over(b).ok()
    } else if is_always(a, Ordering::is_le) {
        negated(&negated(a)?.over(b).ok()?)
    } else {
        None
    }
}

/// One more than the greatest value of a size that is as small as a remainder.
fn modulus_of(rest: &Size) -> Option<Size> {
    const MAX_REST: i128 = 4096;
    let sizes = rest.sizes();
    let (0, most @ 1..=MAX_REST) = rest.formula().bounds(&vec![0; sizes.symbol_count()]) else { return None };
    Some(sizes.number(most + 1))
}

/// 1 where such a size is positive, and else 0.
fn truth_of(rest: &Size) -> Option<Size> {
    let (modulus, one) = (modulus_of(rest)?, rest.sizes().number(1));
    rest.plus(&modulus).ok()?.minus(&one).ok()?.over(&modulus).ok()
}

fn compared(direction: &str, a: &Size, b: &Size) -> Option<Item> {
    let one = a.sizes().number(1);
    let (holds, otherwise): (fn(Ordering) -> bool, _) = match direction {
        "EQ" => (Ordering::is_eq, Item::Equal(a.clone(), b.clone())),
        "NE" => {
            let mut gaps = [a.minus(b), b.minus(a)].into_iter().flatten();
            let distance = gaps.find(|gap| is_always(gap, Ordering::is_ge));
            (Ordering::is_ne, distance.map_or(Item::Undecided, Item::Positive))
        }
        "GT" => (Ordering::is_gt, Item::Positive(a.minus(b).ok()?)),
        "GE" => (Ordering::is_ge, Item::Positive(a.minus(b).ok()?.plus(&one).ok()?)),
        "LT" => return compared("GT", b, a),
        _ => return compared("GE", b, a),
    };
    Some(a.decide(b, holds).map_or(otherwise, |truth| Item::Size(a.sizes().number(truth))))
}
