//! The rows of gathers and scatters. An index counts a tensor's elements without the padding.

use super::caches::Cache;
use super::ops::Site;
use super::{Length, Padder, Part, is_open};
use crate::build::ints;
use cwise_ir::sizes::Formula;
use cwise_ir::{Elem, NewOp, Result, Type, Value};
use cwise_stablehlo::attrs;

impl Padder<'_> {
    /// The indices for each of `count` dimensions, which lie side by side along `vector_dim`.
    fn components(&mut self, places: Value, vector_dim: i64, count: usize) -> Result<Vec<Value>> {
        if count == 1 {
            return Ok(vec![places]);
        }
        (0..count as i64).map(|at| self.builder.slice(places, vector_dim as usize, at..at + 1)).collect()
    }

    /// Where the elements of a dimension are once its parts are padded. The indices must be within it.
    fn among_padding(&mut self, index: Value, size: &Formula) -> Result<Value> {
        let (parts, elem) = (self.template.dimensions.parts(size), self.elem(index));
        let (mut outer, mut place, mut stride) = (index, index, 1);
        for &part in parts[1..].iter().rev() {
            let length = match part {
                Part::Fixed(size) => i128::from(size).into(),
                Part::Open(number) => self.template.dimensions.lengths[number].clone(),
            };
            let capacity = part.size(self.capacities);
            let gap = Formula::from(i128::from(capacity)).minus(&length).scaled(stride);
            let (length, gap) = (self.number(&length, elem)?, self.number(&gap, elem)?);
            outer = self.with_scalar("stablehlo.divide", outer, length)?;
            let skipped = self.with_scalar("stablehlo.multiply", outer, gap)?;
            place = self.builder.plain("stablehlo.add", &[place, skipped])?;
            stride *= i128::from(capacity);
        }
        Ok(place)
    }
}

pub fn gather(padder: &mut Padder, site: &Site) -> Result<()> {
    let indexing = attrs::Gather(site.attrs).indexing();
    let windows = padder.formulas(site, "slice_sizes");
    padder.need_fixed(site.shapes[1].get(indexing.index_vector_dim as usize))?;
    let mut x = site.operands[0];
    let mut limited = vec![];
    for (d, (size, window)) in site.shapes[0].iter().zip(&windows).enumerate() {
        if size == window || indexing.operand_batch_dims.contains(&(d as i64)) {
            continue;
        }
        if is_open(window) {
            // The window's own padding must fit too, or its start would be moved.
            padder.need_plain(site)?;
            padder.need_whole([window])?;
            x = padder.fitted(x, d, padder.capacity(size) + padder.capacity(window))?;
        }
        if is_open(size) || is_open(window) {
            padder.need_whole((window.as_number() != Some(1)).then_some(size))?;
            // What has been counted may be empty. Then so are the indices, or their own check fails.
            if !padder.template.sizes.is_counted(size) {
                padder.guard_order(window, size);
            }
            limited.push(d);
        }
    }
    let mut places = site.operands[1];
    if indexing.index_map.iter().any(|&d| limited.contains(&(d as usize))) {
        let mut all = padder.components(places, indexing.index_vector_dim, indexing.index_map.len())?;
        for (index, &d) in all.iter_mut().zip(indexing.index_map) {
            let (size, window) = (&site.shapes[0][d as usize], &windows[d as usize]);
            let last = padder.template.sizes.of(size.minus(window));
            let is_counted = last.sizes().is_counted(size);
            let last = if is_counted { last.maximum(&last.sizes().number(0))? } else { last };
            *index = padder.clamped(*index, last.formula())?;
            *index = padder.among_padding(*index, size)?;
        }
        places = padder.builder.join(&all, indexing.index_vector_dim as usize)?;
    }
    let capacities = ints(windows.iter().map(|window| padder.capacity(window)));
    padder.builder.graph.attrs_mut(site.op).set("slice_sizes", capacities);
    padder.builder.graph.set_operand(site.op, 0, x);
    padder.builder.graph.set_operand(site.op, 1, places);
    Ok(())
}

/// An update in the padding, or aimed at it, is sent to -1 and so left out.
pub fn scatter(padder: &mut Padder, site: &Site) -> Result<()> {
    let indexing = attrs::Scatter(site.attrs).indexing();
    let at = site.operands.len() / 2;
    let (whole, grid, updates) = (&site.shapes[0], &site.shapes[at], &site.shapes[at + 1]);
    padder.need_fixed(grid.get(indexing.index_vector_dim as usize))?;
    if indexing.index_map.is_empty() || padder.elem(site.operands[at]) == Elem::UInt(64) {
        return Err(padder.refusal(site.shapes.iter().flatten()));
    }
    let mut places = padder.builder.convert(site.operands[at], Elem::I64)?;
    let nowhere = padder.scalar(Elem::I64, u64::MAX);
    places = padder.masked(places, grid, &Vec::from_iter(0..grid.len()), nowhere)?;

    let mut all = padder.components(places, indexing.index_vector_dim, indexing.index_map.len())?;
    let mut windows = site.picked(at + 1, indexing.window_dims);
    let one = Formula::from(1);
    for (d, size) in (0..).zip(whole).filter(|(d, _)| !indexing.operand_batch_dims.contains(d)) {
        let window =
            if indexing.dropped_dims.contains(&d) { &one } else { windows.next().expect("a verified op") };
        match indexing.index_map.iter().position(|&indexed| indexed == d) {
            _ if !is_open(size) && !is_open(window) => {}
            None if size == window => {}
            Some(at) if *window == one => {
                padder.need_whole([size])?;
                let length = padder.number(size, Elem::I64)?;
                let is_within = padder.with_scalar("compare LT", all[at], length)?;
                all[at] = padder.or_else(is_within, all[at], nowhere)?;
            }
            _ => return Err(padder.refusal([size, window])),
        }
    }
    places = padder.builder.join(&all, indexing.index_vector_dim as usize)?;

    if let Some(cache) = padder.cache_of(site) {
        // Only a body that gives the update is sure to leave zeros where it is given them.
        let (graph, body) = (&padder.template.graph, padder.template.graph.body(site.op));
        if indexing.index_map != [cache.axis as i64] || graph.returned(body) != &graph.arguments(body)[1..] {
            return Err(padder.refusal(&cache.rows));
        }
        places = above_floor(padder, cache, places, nowhere)?;
        let cleaned = padder.cleaned(site.operands[2], updates)?;
        padder.builder.graph.set_operand(site.op, 2, cleaned);
        padder.keep_zeros(site.op);
    }
    padder.builder.graph.set_operand(site.op, at, places);
    Ok(())
}

/// Holds back the updates that are aimed below a cache's floor, and notes whether there are any.
fn above_floor(padder: &mut Padder, cache: &Cache, places: Value, nowhere: Value) -> Result<Value> {
    let floor = padder.input(Length::Floor(cache.rows[0].clone()));
    let floor = padder.builder.convert(floor, Elem::I64)?;
    let is_above = padder.with_scalar("compare GE", places, floor)?;
    let is_dropped = padder.with_scalar("compare LE", places, nowhere)?;
    let is_fine = padder.builder.plain("stablehlo.or", &[is_above, is_dropped])?;
    let is_below = padder.builder.plain("stablehlo.not", &[is_fine])?;

    let truth = Type::tensor([], Elem::Bool);
    let region = padder.builder.region(&[truth.clone(), truth.clone()], |builder, pair| {
        Ok(vec![builder.plain("stablehlo.or", &pair)?])
    })?;
    let all_dims = ints(0..padder.builder.dims(places)?.len() as i64);
    let no = padder.zero(Elem::Bool);
    let any = NewOp { regions: vec![region], ..NewOp::new("stablehlo.reduce", [is_below, no], [truth]) };
    let any = padder.builder.add(any.with("dimensions", all_dims))[0];
    padder.overwrites.push(any);
    padder.or_else(is_above, places, nowhere)
}
