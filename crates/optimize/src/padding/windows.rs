//! The rows of convolutions and pools. A window that reaches past a length must find there what its margin holds.

use super::caches::is_zero;
use super::ops::{Site, mask_computed_operands};
use super::{Padder, is_open, shape};
use crate::build::ints;
use cwise_ir::sizes::{Formula, Sizes, Symbol};
use cwise_ir::{Attrs, Elem, Graph, Op, Result, Value};
use cwise_stablehlo::{Window, attrs, cumulated_dimension};
use std::collections::BTreeSet;

/// How far a margin at the start may vary with the sizes. That of SAME padding varies by less than the stride.
const MAX_SHIFT: i128 = 1024;

/// The symbols of the sizes that windows move along, in a function.
pub fn symbols(graph: &Graph, function: Op, sizes: &Sizes) -> BTreeSet<Symbol> {
    let of_op = |op: Op| {
        let dims = moved_along(graph, op).into_iter();
        dims.flat_map(move |d| shape(graph, sizes, graph.operands(op)[0])[d].symbols())
    };
    graph.walk(graph.body(function)).into_iter().flat_map(of_op).collect()
}

/// The spatial dimensions of a convolution's input, or those of a pool's.
fn moved_along(graph: &Graph, op: Op) -> Vec<usize> {
    match &**graph.name(op) {
        "stablehlo.convolution" => {
            let dims = attrs::Convolution(graph.attrs(op)).input_spatial_dimensions();
            dims.iter().map(|&d| d as usize).collect()
        }
        "stablehlo.reduce_window" if cumulated_dimension(graph, op).is_none() => {
            let windows = Window::of_reduction(graph.attrs(op)).unwrap_or_default();
            (0..windows.len()).filter(|&d| !takes_each_alone(&windows[d])).collect()
        }
        _ => vec![],
    }
}

fn takes_each_alone(window: &Window) -> bool {
    [window.size, window.stride, window.base_dilation] == [1; 3] && [window.low, window.high] == [0; 2]
}

/// How a window moves along one dimension of an op's first operands.
struct Slide<'a> {
    d: usize,
    window: Window,
    margins: [Formula; 2],
    /// How often it fits.
    count: &'a Formula,
}

/// What becomes of an op and its first operands.
#[derive(Default)]
struct Plan {
    /// The op's, before and after each window.
    margins: Vec<i64>,
    /// The dimensions in which a window may reach past the length.
    overreached: Vec<usize>,
    shifts: Vec<Shift>,
}

/// A dimension whose first margin varies from `least` to `most`. The operand gets it, and the op has none.
struct Shift {
    d: usize,
    least: i64,
    most: i64,
    /// How much less than `most` it is in a call.
    start: Value,
    /// The elements that the windows cover, with the margins.
    room: i64,
}

impl Padder<'_> {
    /// Those before and after the window with this number.
    fn margins(&self, site: &Site, number: usize) -> [Formula; 2] {
        let all = self.formulas(site, "padding");
        [0, 1].map(|side| all.get(2 * number + side).cloned().unwrap_or_default())
    }

    /// Gives an op the margins with which its windows fit as often as its result has room for. `fills` has what the
    /// margins of each of its first operands hold.
    fn slide_all(&mut self, site: &Site, slides: &[Slide], fills: &[Value]) -> Result<()> {
        let moved = moved_along(&self.template.graph, site.op);
        if !moved.iter().any(|&d| is_open(&site.shapes[0][d])) {
            mask_computed_operands(self, site.op)?;
        }
        let mut plan = Plan::default();
        for slide in slides {
            self.plan_slide(site, slide, &mut plan)?;
        }
        for (at, &fill) in fills.iter().enumerate() {
            let x = self.builder.graph.operands(site.op)[at];
            let masked = self.with_margins(x, &site.shapes[0], &plan.overreached, fill)?;
            let shifted = self.shifted(masked, &plan.shifts, fill)?;
            self.builder.graph.set_operand(site.op, at, shifted);
        }
        self.builder.graph.attrs_mut(site.op).set("padding", ints(plan.margins));
        Ok(())
    }

    fn plan_slide(&mut self, site: &Site, slide: &Slide, plan: &mut Plan) -> Result<()> {
        let &Slide { d, window, margins: [ref low, ref high], count } = slide;
        let size = &site.shapes[0][d];
        if !is_open(low) && !is_open(high) && (!is_open(size) || takes_each_alone(&window)) {
            plan.margins.extend([window.low, window.high]);
            return Ok(());
        }
        self.need_plain(site)?;
        self.need_whole([size, count])?;
        let any_sizes = vec![0; self.template.sizes.symbol_count()];
        if is_open(size) && high.bounds(&any_sizes).1 > 0 {
            plan.overreached.push(d);
        }
        let room = (self.capacity(count) - 1) * window.stride + (window.size - 1) * window.dilation + 1;
        if !is_open(low) {
            let spread = (self.capacity(size) - 1) * window.base_dilation + 1;
            plan.margins.extend([window.low, room - spread - window.low]);
            return Ok(());
        }
        let (least, most) = low.bounds(&any_sizes);
        if window.base_dilation != 1 || least < -MAX_SHIFT || most > MAX_SHIFT {
            return Err(self.refusal([low]));
        }
        let start = self.number(&Formula::from(most).minus(low), Elem::I32)?;
        plan.shifts.push(Shift { d, least: least as i64, most: most as i64, start, room });
        plan.margins.extend([0, 0]);
        Ok(())
    }

    /// `x`, which has this shape, with `fill` in the padding of some whole dimensions.
    fn with_margins(
        &mut self,
        mut x: Value,
        shape: &[Formula],
        dims: &[usize],
        fill: Value,
    ) -> Result<Value> {
        let elem = self.elem(x);
        if !elem.is_integer() || !is_zero(self.builder.graph, fill) {
            return self.masked(x, shape, dims, fill);
        }
        // The scheduler sees that a product with 0 or 1 keeps the range of `x`, and so still multiplies bytes.
        let (all, zero, one) = (self.builder.dims(x)?, self.zero(Elem::I32), self.scalar(Elem::I32, 1));
        for &d in dims {
            let (places, length) = (self.iota(all[d]), self.number(&shape[d], Elem::I32)?);
            let lengths = self.stretch(length, &[all[d]], &[])?;
            let mut factors = self.builder.plain("stablehlo.subtract", &[lengths, places])?;
            factors = self.with_scalar("stablehlo.maximum", factors, zero)?;
            factors = self.with_scalar("stablehlo.minimum", factors, one)?;
            factors = self.builder.convert(factors, elem)?;
            factors = self.stretch(factors, &all, &[d])?;
            x = self.builder.plain("stablehlo.multiply", &[x, factors])?;
        }
        Ok(x)
    }

    /// Gives `x` the widest margins, and reads it from where those of this call start.
    fn shifted(&mut self, x: Value, shifts: &[Shift], fill: Value) -> Result<Value> {
        if shifts.is_empty() {
            return Ok(x);
        }
        let mut sizes = self.builder.dims(x)?;
        let [mut lows, mut highs, gaps] = [(); 3].map(|()| vec![0; sizes.len()]);
        let mut starts = vec![self.zero(Elem::I32); sizes.len()];
        for &Shift { d, least, most, start, room } in shifts {
            lows[d] = most;
            highs[d] = room - least - sizes[d];
            starts[d] = start;
            sizes[d] = room;
        }
        let edges = [("edge_padding_low", lows), ("edge_padding_high", highs), ("interior_padding", gaps)];
        let edges = Attrs::from_iter(edges.map(|(name, list)| (name, ints(list))));
        let widest = self.builder.op("stablehlo.pad", &[x, fill], edges, None)?;
        let sizes = Attrs::default().with("slice_sizes", ints(sizes));
        self.builder.op("stablehlo.dynamic_slice", &[vec![widest], starts].concat(), sizes, None)
    }

    fn need_fixed_attrs(&self, site: &Site, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| self.need_fixed(&self.formulas(site, name)))
    }
}

pub fn convolution(padder: &mut Padder, site: &Site) -> Result<()> {
    let conv = attrs::Convolution(site.attrs);
    let grouped_batch = (conv.batch_group_count() != 1).then(|| conv.input_batch_dimension());
    let fixed_dims = Vec::from_iter(grouped_batch.into_iter().chain([conv.input_feature_dimension()]));
    padder.need_fixed(site.picked(0, &fixed_dims).chain(&site.shapes[1]))?;
    padder.need_fixed_attrs(site, &["window_strides", "lhs_dilation", "rhs_dilation"])?;

    let kernel = padder.builder.dims(site.operands[1])?;
    let spans = Vec::from_iter(conv.kernel_spatial_dimensions().iter().map(|&d| kernel[d as usize]));
    let slide = |(number, window)| Slide {
        d: conv.input_spatial_dimensions()[number] as usize,
        window,
        margins: padder.margins(site, number),
        count: &site.result[conv.output_spatial_dimensions()[number] as usize],
    };
    let slides = Vec::from_iter((0usize..).zip(Window::of_convolution(site.attrs, &spans)?).map(slide));
    let zero = padder.zero(padder.elem(site.operands[0]));
    padder.slide_all(site, &slides, &[zero])
}

pub fn reduce_window(padder: &mut Padder, site: &Site) -> Result<()> {
    let [spans, margins] = ["window_dimensions", "padding"].map(|name| padder.formulas(site, name));
    if let Some((d, false)) = cumulated_dimension(&padder.template.graph, site.op)
        && (&spans[d], margins[2 * d].plus(&1.into())) == (&site.result[d], site.result[d].clone())
    {
        return running_totals(padder, site, d);
    }
    padder.need_fixed_attrs(
        site,
        &["window_dimensions", "window_strides", "base_dilations", "window_dilations"],
    )?;
    let slide = |(d, window)| Slide { d, window, margins: padder.margins(site, d), count: &site.result[d] };
    let slides = Vec::from_iter((0..).zip(Window::of_reduction(site.attrs)?).map(slide));
    padder.slide_all(site, &slides, &site.operands[site.operands.len() / 2..])
}

/// A window that takes in all earlier elements meets no padding.
fn running_totals(padder: &mut Padder, site: &Site, d: usize) -> Result<()> {
    padder.need_whole([&site.result[d]])?;
    mask_computed_operands(padder, site.op)?;
    let window = attrs::ReduceWindow(site.attrs);
    let (mut spans, mut margins) = (window.window_dimensions().to_vec(), window.padding().to_vec());
    spans[d] = padder.capacity(&site.result[d]);
    margins[2 * d] = spans[d] - 1;
    let attrs = padder.builder.graph.attrs_mut(site.op);
    attrs.set("window_dimensions", ints(spans));
    attrs.set("padding", ints(margins));
    Ok(())
}
