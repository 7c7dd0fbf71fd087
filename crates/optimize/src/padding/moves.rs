//! The rows of the ops that cut, join and turn tensors. An index is clamped to a length, and not to a capacity.

use super::caches::{Cache, is_zero};
use super::ops::Site;
use super::{Length, Padder, is_open};
use crate::build::ints;
use cwise_ir::sizes::Formula;
use cwise_ir::{Attrs, Elem, Result};
use cwise_stablehlo::attrs;

impl<'a> Padder<'a> {
    pub fn cache_of(&self, site: &Site) -> Option<&'a Cache> {
        self.template.caches.iter().find(|cache| cache.write == site.op)
    }

    /// Refuses quantized tensors, whose zeros and scalars have types of their own.
    pub fn need_plain(&self, site: &Site) -> Result<()> {
        cwise_ir::ensure!(
            self.builder.graph.ty(site.operands[0]).quant().is_none(),
            "this op cannot be padded"
        );
        Ok(())
    }
}

pub fn slice(padder: &mut Padder, site: &Site) -> Result<()> {
    let [starts, limits, strides] =
        ["start_indices", "limit_indices", "strides"].map(|name| padder.formulas(site, name));
    padder.need_fixed(&strides)?;
    let mut x = site.operands[0];
    let rank = starts.len();
    let (mut lows, mut highs) = (vec![0; rank], vec![0; rank]);
    let strides = attrs::Slice(site.attrs).strides();
    for (d, size) in site.shapes[0].iter().enumerate() {
        highs[d] = padder.capacity(size);
        if (starts[d].as_number(), &limits[d], strides[d]) == (Some(0), size, 1) {
            continue;
        }
        padder.need_whole([size, &site.result[d]])?;
        for (low, high) in [(&0.into(), &starts[d]), (&starts[d], &limits[d]), (&limits[d], size)] {
            padder.guard_order(low, high);
        }
        let span = ((padder.capacity(&site.result[d]) - 1) * strides[d] + 1).max(0);
        match starts[d].as_number() {
            Some(start) => lows[d] = start as i64,
            None => {
                padder.need_plain(site)?;
                if is_open(&site.result[d]) {
                    // Its own padding must fit too, or the start would be moved.
                    x = padder.fitted(x, d, highs[d] + span)?;
                }
                let start = padder.number(&starts[d], Elem::I32)?;
                x = padder.read_rows(x, d, start, &i128::from(span).into())?;
            }
        }
        highs[d] = lows[d] + span;
        if highs[d] > padder.builder.dims(x)?[d] {
            padder.need_plain(site)?;
            x = padder.fitted(x, d, highs[d])?;
        }
    }
    if x == site.operands[0] && site.shapes[0] == site.result {
        padder.keep_zeros(site.op);
        return padder.replace(site, x);
    }
    let attrs = [("start_indices", lows), ("limit_indices", highs), ("strides", strides.to_vec())];
    x = padder.builder.op(
        "stablehlo.slice",
        &[x],
        attrs.map(|(name, list)| (name, ints(list))).into_iter().collect(),
        None,
    )?;
    padder.replace(site, x)
}

pub fn pad(padder: &mut Padder, site: &Site) -> Result<()> {
    padder.need_plain(site)?;
    let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
    let [lows, highs, gaps] = names.map(|name| padder.formulas(site, name));
    padder.need_fixed(lows.iter().chain(&gaps))?;
    let pad = attrs::Pad(site.attrs);
    let mut plain =
        [pad.edge_padding_low(), pad.edge_padding_high(), pad.interior_padding()].map(<[i64]>::to_vec);
    let graph = &padder.template.graph;
    let is_clean = padder.has_zero_padding(site.op, 0) && is_zero(graph, graph.operands(site.op)[1]);
    let (mut x, fill) = (site.operands[0], site.operands[1]);
    for (d, size) in site.shapes[0].iter().enumerate() {
        let is_unchanged = [&lows, &highs, &gaps].iter().all(|list| list[d].as_number() == Some(0));
        if is_unchanged || !is_open(size) && !is_open(&highs[d]) {
            continue;
        }
        padder.need_whole([size, &site.result[d]])?;
        if plain[2][d] != 0 || plain[0][d] < 0 {
            return Err(padder.refusal([size, &site.result[d]]));
        }
        if !is_clean {
            x = padder.masked(x, &site.shapes[0], &[d], fill)?;
        } else {
            // Elements that are cut off would be left in the padding.
            padder.guard_order(&0.into(), &highs[d]);
        }
        x = padder.resized(x, d, plain[0][d], padder.capacity(&site.result[d]), fill)?;
        (plain[0][d], plain[1][d]) = (0, 0);
    }
    if plain.iter().flatten().any(|&count| count != 0) {
        let attrs: Attrs = names.into_iter().zip(plain.map(ints)).collect();
        x = padder.builder.op("stablehlo.pad", &[x, fill], attrs, None)?;
    }
    if is_clean {
        padder.keep_zeros(site.op);
    }
    padder.replace(site, x)
}

/// The pieces after the first open one start where only running tells.
pub fn concatenate(padder: &mut Padder, site: &Site) -> Result<()> {
    let d = attrs::Concatenate(site.attrs).dimension() as usize;
    let sizes = Vec::from_iter(site.shapes.iter().map(|shape| &shape[d]));
    let Some(first_open) = sizes.iter().position(|size| is_open(size)) else { return Ok(()) };
    padder.need_plain(site)?;
    padder.need_whole(sizes.iter().copied().chain([&site.result[d]]))?;
    let head = padder.builder.join(&site.operands[..=first_open], d)?;
    let mut whole = padder.fitted(head, d, padder.capacity(&site.result[d]))?;
    let mut end = sizes[..=first_open].iter().fold(Formula::default(), |end, size| end.plus(size));
    let is_cache = padder.cache_of(site).is_some();
    for (at, size) in sizes.into_iter().enumerate().skip(first_open + 1) {
        let piece =
            if is_cache { padder.cleaned(site.operands[at], &site.shapes[at])? } else { site.operands[at] };
        let start = padder.number(&end, Elem::I32)?;
        whole = padder.write_rows(whole, d, start, piece, size)?;
        end = end.plus(size);
    }
    if is_cache {
        padder.keep_zeros(site.op);
    }
    padder.replace(site, whole)
}

pub fn dynamic_slice(padder: &mut Padder, site: &Site) -> Result<()> {
    padder.need_plain(site)?;
    let mut x = site.operands[0];
    for (d, (size, count)) in
        site.shapes[0].iter().zip(&site.result).enumerate().filter(|(_, (size, count))| size != count)
    {
        padder.need_whole([size, count])?;
        let start = padder.clamped(site.operands[1 + d], &size.minus(count))?;
        x = padder.read_rows(x, d, start, count)?;
    }
    padder.replace(site, x)
}

pub fn dynamic_update_slice(padder: &mut Padder, site: &Site) -> Result<()> {
    let (whole, part) = (&site.shapes[0], &site.shapes[1]);
    let moving = Vec::from_iter((0..whole.len()).filter(|&d| whole[d] != part[d]));
    let cache = padder.cache_of(site);
    let d = match (&moving[..], cache) {
        (&[d], _) if cache.is_none_or(|cache| cache.axis == d) => d,
        (_, None) if moving.iter().all(|&d| !is_open(&whole[d]) && !is_open(&part[d])) => return Ok(()),
        _ => return Err(padder.refusal(moving.iter().flat_map(|&d| [&whole[d], &part[d]]))),
    };
    padder.need_whole([&whole[d], &part[d]])?;
    let mut start = padder.clamped(site.operands[2 + d], &whole[d].minus(&part[d]))?;
    let mut piece = site.operands[1];
    if let Some(cache) = cache {
        // The rows must still fit if the floor moves them.
        padder.guard_order(&cache.rows[0].plus(&part[d]), &whole[d]);
        let floor = padder.input(Length::Floor(cache.rows[0].clone()));
        let is_below = padder.builder.compare(start, "LT", floor)?;
        padder.overwrites.push(is_below);
        start = padder.builder.plain("stablehlo.maximum", &[start, floor])?;
        piece = padder.cleaned(piece, part)?;
        padder.keep_zeros(site.op);
    }
    let written = padder.write_rows(site.operands[0], d, start, piece, &part[d])?;
    padder.replace(site, written)
}

/// All rows are reversed, and then the padding is at the start.
pub fn reverse(padder: &mut Padder, site: &Site) -> Result<()> {
    let dims = attrs::Reverse(site.attrs).dimensions();
    let open = site.open(0, dims);
    if open.is_empty() {
        return Ok(());
    }
    padder.need_plain(site)?;
    padder.need_whole(site.picked(0, dims))?;
    let attrs = Attrs::default().with("dimensions", ints(dims.iter().copied()));
    let mut x = padder.builder.op("stablehlo.reverse", &site.operands, attrs, None)?;
    for d in open {
        let size = &site.result[d];
        let start =
            padder.number(&Formula::from(i128::from(padder.capacity(size))).minus(size), Elem::I32)?;
        x = padder.read_rows(x, d, start, size)?;
    }
    padder.replace(site, x)
}
