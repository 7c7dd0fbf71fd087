//! The rows of the ops that put elements in order. The padding comes last in any order.

use super::ops::Site;
use super::{Padder, is_open};
use crate::build::Builder;
use cwise_ir::sizes::Formula;
use cwise_ir::{Attr, Attrs, Elem, Graph, NewOp, Op, Result, Type, Value};
use cwise_stablehlo::attrs;

impl Padder<'_> {
    /// Each element's place along a dimension of `x`.
    fn places(&mut self, x: Value, d: usize) -> Result<Value> {
        let new = NewOp::new("stablehlo.iota", [], [Type::tensor(self.builder.dims(x)?, Elem::I32)]);
        Ok(self.builder.add(new.with("iota_dimension", Attr::int(d as i64)))[0])
    }

    /// A stable sort along a dimension of this size, with one more key, which counts first and tells the padding.
    /// `is_before` takes two scalars of each operand.
    fn sorted(
        &mut self,
        operands: &[Value],
        d: usize,
        size: &Formula,
        is_before: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        self.need_whole([size])?;
        let (places, length) = (self.places(operands[0], d)?, self.number(size, Elem::I32)?);
        let is_padding = self.with_scalar("compare GE", places, length)?;
        let operands = [&[is_padding], operands].concat();
        let types = self.builder.graph.types(&operands);
        let scalars = types.iter().flat_map(|ty| [(); 2].map(|()| ty.with_dims(Some(vec![]))));
        let region = self.builder.region(&Vec::from_iter(scalars), |builder, pairs| {
            let are_alike = builder.compare(pairs[0], "EQ", pairs[1])?;
            let by_padding = builder.compare(pairs[0], "LT", pairs[1])?;
            let by_keys = is_before(builder, &pairs[2..])?;
            Ok(vec![builder.plain("stablehlo.select", &[are_alike, by_keys, by_padding])?])
        })?;
        let new = NewOp { regions: vec![region], ..NewOp::new("stablehlo.sort", operands, types) }
            .with("dimension", Attr::int(d as i64))
            .with("is_stable", Attr::Bool(true));
        Ok(self.builder.add(new).split_off(1))
    }
}

pub fn sort(padder: &mut Padder, site: &Site) -> Result<()> {
    let d = attrs::Sort(site.attrs).dimension().rem_euclid(site.result.len() as i64) as usize;
    if !is_open(&site.result[d]) {
        return Ok(());
    }
    let mut operands = site.operands.clone();
    for (x, shape) in operands.iter_mut().zip(&site.shapes) {
        // A NaN in the padding would make the sort take its slow method.
        if padder.elem(*x).is_float() {
            *x = padder.cleaned(*x, shape)?;
        }
    }
    let comparator = padder.builder.graph.body(site.op);
    let results = padder.sorted(&operands, d, &site.result[d], |builder, pairs| {
        for (old, &new) in builder.graph.arguments(comparator).to_vec().into_iter().zip(pairs) {
            builder.graph.replace_uses(old, new);
        }
        Ok(builder.graph.move_body(comparator, builder.place)[0])
    })?;
    padder.builder.graph.replace(site.op, &results);
    Ok(())
}

/// It becomes the start of a sort, of which code for a CPU finds no more than is read.
pub fn top_k(padder: &mut Padder, site: &Site) -> Result<()> {
    let d = site.result.len() - 1;
    let (size, k) = (&site.shapes[0][d], &site.result[d]);
    if !is_open(size) && !is_open(k) {
        return Ok(());
    }
    padder.need_plain(site)?;
    padder.need_whole([k])?;
    padder.guard_order(k, size);
    let x = site.operands[0];
    let mut order = Attrs::default().with("comparison_direction", Attr::Str("GT".into()));
    if padder.elem(x).is_float() {
        order.set("compare_type", Attr::Str("TOTALORDER".into()));
    }
    let operands = [x, padder.places(x, d)?];
    let sorted = padder.sorted(&operands, d, size, |builder, pairs| {
        builder.op("stablehlo.compare", &pairs[..2], order, None)
    })?;
    let room = padder.capacity(k);
    let results = sorted.into_iter().map(|y| padder.fitted(y, d, room)).collect::<Result<Vec<_>>>()?;
    padder.builder.graph.replace(site.op, &results);
    Ok(())
}

/// Whether it is the reduction that JAX writes for `argmax` or `argmin`:
/// `wins = a > b | a != a; (wins ? a : b, wins | a == b & i < j ? i : j)`. Its first values change no total of that.
pub fn finds_best_place(graph: &Graph, op: Op) -> bool {
    let body = graph.body(op);
    let operands = |x: Value, name: &str| Some(graph.operands(graph.made_by(x, name)?));
    let compares = |x: Value, direction: &str, pair: [Value; 2]| {
        graph.made_by(x, "stablehlo.compare").is_some_and(|op| {
            graph.operands(op) == pair && attrs::Compare(graph.attrs(op)).comparison_direction() == direction
        })
    };
    let fits = || {
        let (&[a, i, b, j], &[value, place]) = (graph.arguments(body), graph.returned(body)) else {
            return None;
        };
        let &[wins, ref values @ ..] = operands(value, "stablehlo.select")? else { return None };
        let &[is_first, ref places @ ..] = operands(place, "stablehlo.select")? else { return None };
        let &[beats, is_nan] = operands(wins, "stablehlo.or")? else { return None };
        let &[also_wins, ties] = operands(is_first, "stablehlo.or")? else { return None };
        let &[is_equal, is_earlier] = operands(ties, "stablehlo.and")? else { return None };
        Some(
            (values, places, also_wins) == (&[a, b], &[i, j], wins)
                && ["GT", "LT"].into_iter().any(|order| compares(beats, order, [a, b]))
                && compares(is_nan, "NE", [a, a])
                && compares(is_equal, "EQ", [a, b])
                && compares(is_earlier, "LT", [i, j]),
        )
    };
    fits() == Some(true)
}
