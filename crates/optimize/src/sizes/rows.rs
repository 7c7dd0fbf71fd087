//! The sizes of each core op's results, as formulas. Most ops only copy sizes, and need no row.

use super::values;
use cwise_ir::sizes::{Cause, Dialect, Size, Sizes, Symbol};
use cwise_ir::{Attrs, Graph, OPEN, Op, Result, Value};
use cwise_stablehlo::{Einsum, attrs};
use std::collections::BTreeSet;

pub struct Core;

/// An op whose result sizes are being derived.
struct Site<'a> {
    sizes: &'a Sizes,
    graph: &'a Graph,
    op: Op,
}

/// Gives the sizes that an op computes. All others in its results are copies.
type Row = fn(&Site) -> Result<Vec<Size>>;

const ROWS: &[(&str, Row)] = &[
    ("stablehlo.concatenate", concatenate),
    ("stablehlo.slice", slice),
    ("stablehlo.pad", pad),
    ("stablehlo.convolution", convolution),
    ("stablehlo.reduce_window", reduce_window),
    ("stablehlo.fft", fft),
    ("stablehlo.dynamic_slice", |site| Ok(site.attr("slice_sizes"))),
    ("stablehlo.gather", |site| Ok(site.attr("slice_sizes"))),
    ("chlo.top_k", |site| Ok(site.attr("k"))),
    ("cwise.top_k", |site| Ok(site.attr("k"))),
];

/// Where these do not fit, making two sizes equal would rule out calls that work: one size must only be less than
/// another, or only one branch runs.
const NEED_NO_EQUAL_SIZES: &[&str] = &[
    "stablehlo.slice",
    "stablehlo.pad",
    "stablehlo.dynamic_slice",
    "stablehlo.dynamic_update_slice",
    "stablehlo.if",
    "stablehlo.case",
];

impl Dialect for Core {
    fn derive(&self, sizes: &Sizes, graph: &Graph, op: Op) -> Result<()> {
        let is_shaped = graph.operands(op).iter().all(|&x| !graph.ty(x).is_open());
        if let Some((_, row)) = ROWS.iter().find(|row| is_shaped && row.0 == &**graph.name(op)) {
            for size in row(&Site { sizes, graph, op })? {
                sizes.state_dimension(&size)?;
            }
        }
        let stated = graph.results(op).iter().flat_map(|&y| graph.ty(y).dims().unwrap_or_default());
        for &size in stated.filter(|&&size| !sizes.knows(size)) {
            if sizes.touch(graph, op) {
                return Err(sizes.refuse_op(Cause::Read, graph, op));
            }
            sizes.state_dimension(&sizes.number(size))?;
        }
        Ok(())
    }

    fn elements(&self, graph: &Graph, value: Value) -> Option<Vec<Size>> {
        values::sizes_in(graph, value)
    }

    fn explain(&self, sizes: &Sizes, graph: &Graph, at: Op, name: &str, operands: &[Value], attrs: &Attrs) {
        let shapes = Vec::from_iter(operands.iter().filter_map(|&x| graph.ty(x).dims()));
        let cause = if NEED_NO_EQUAL_SIZES.contains(&name) { Cause::Read } else { Cause::Misfit };
        sizes.refuse_op(cause, graph, at);
        let symbol = |size: i64| sizes.dimension(size).formula().as_symbol();
        let pairs = equal_sizes(name, &shapes, attrs).into_iter().filter(|[a, b]| a != b && *a != OPEN);
        for pair in pairs.clone().filter(|pair| !pair.contains(&OPEN)) {
            let [a, b] = pair.map(|size| sizes.dimension(size));
            sizes.wish_equal(a.formula(), b.formula());
        }
        let pairs = Vec::<[Symbol; 2]>::from_iter(pairs.filter_map(|[a, b]| Some([symbol(a)?, symbol(b)?])));
        if !pairs.is_empty() && always_runs(graph, at) {
            let symbols = BTreeSet::from_iter(pairs.concat());
            sizes.refuse(Cause::Equal(pairs), symbols);
        }
    }
}

/// The sizes of an op's operands that must be equal, as far as that is known here.
fn equal_sizes(name: &str, shapes: &[&[i64]], attrs: &Attrs) -> Vec<[i64; 2]> {
    let paired = |a: &[i64], b: &[i64]| Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| [a, b]));
    let picked = |shape: &[i64], lists: [&[i64]; 2]| {
        Vec::from_iter(lists.into_iter().flatten().filter_map(|&d| shape.get(d as usize).copied()))
    };
    match (name, shapes) {
        ("stablehlo.concatenate", [first, others @ ..]) => {
            let joined = attrs::Concatenate(attrs).dimension() as usize;
            let pairs = others.iter().flat_map(|other| paired(first, other).into_iter().enumerate());
            pairs.filter(|&(d, _)| d != joined).map(|(_, pair)| pair).collect()
        }
        ("stablehlo.dot_general", [a, b]) => {
            let dot = attrs::DotGeneral(attrs);
            paired(
                &picked(a, [dot.lhs_batching_dimensions(), dot.lhs_contracting_dimensions()]),
                &picked(b, [dot.rhs_batching_dimensions(), dot.rhs_contracting_dimensions()]),
            )
        }
        ("stablehlo.einsum", [a, b])
            if let Ok(einsum) = Einsum::parse(attrs::Einsum(attrs).einsum_config(), &[a.len(), b.len()]) =>
        {
            // Only the dimensions of an ellipsis broadcast.
            let named = einsum.inputs[0].iter().zip(*a).filter(|(label, _)| label.is_ascii());
            let other = |label: &char| Some(b[einsum.inputs[1].iter().position(|other| other == label)?]);
            named.filter_map(|(label, &size)| Some([size, other(label)?])).collect()
        }
        (_, [a, b]) if cwise_stablehlo::table().get(name).is_some_and(|row| row.has_trait("cwise")) => {
            paired(a, b)
        }
        _ => vec![],
    }
}

/// Whether an op is in no loop and no branch that may be skipped.
pub fn always_runs(graph: &Graph, op: Op) -> bool {
    graph.owner(op).is_some_and(|owner| match &**graph.name(owner) {
        "func.func" => graph.is_public(owner),
        "stablehlo.case" => graph.regions(owner).len() == 1 && always_runs(graph, owner),
        _ => false,
    })
}

impl Site<'_> {
    fn shape(&self, operand: usize) -> Vec<Size> {
        self.sizes.dimensions(self.graph.ty(self.graph.operands(self.op)[operand]).dims().unwrap_or_default())
    }

    /// Formulas are kept by an attribute's name, so no typed view gives them.
    fn attr(&self, name: &str) -> Vec<Size> {
        let row = || cwise_stablehlo::table().get(self.graph.name(self.op)).expect("a core op");
        debug_assert!(row().attrs.iter().any(|attr| &*attr.name == name), "the op has no attribute `{name}`");
        self.sizes.attr(self.graph.attrs(self.op), name)
    }

    /// An item of a list that may be left out.
    fn item(&self, name: &str, at: usize, default: i64) -> Size {
        self.attr(name).get(at).cloned().unwrap_or_else(|| self.sizes.number(default))
    }

    /// The sizes of an operand in the dimensions that an attribute lists.
    fn picked(&self, operand: usize, name: &str) -> Vec<Size> {
        let shape = self.shape(operand);
        self.attr(name).iter().map(|d| shape[d.present() as usize].clone()).collect()
    }

    fn positive_part(&self, size: &Size) -> Result<Size> {
        size.maximum(&self.sizes.number(0))
    }

    /// The room that `count` elements take when they are `step` apart.
    fn dilated(&self, count: &Size, step: &Size) -> Result<Size> {
        let one = self.sizes.number(1);
        if *step == one {
            Ok(count.clone())
        } else {
            self.positive_part(&count.minus(&one)?.times(step)?.plus(&one)?)
        }
    }

    /// How often each window fits its dimension. `dilations` names the attributes for the input and for the window.
    fn window_counts(&self, inputs: &[Size], windows: &[Size], dilations: [&str; 2]) -> Result<Vec<Size>> {
        let mut counts = vec![];
        for (d, (input, window)) in inputs.iter().zip(windows).enumerate() {
            let margins = self.item("padding", 2 * d, 0).plus(&self.item("padding", 2 * d + 1, 0))?;
            let padded = self.dilated(input, &self.item(dilations[0], d, 1))?.plus(&margins)?;
            let span = self.dilated(window, &self.item(dilations[1], d, 1))?;
            let count =
                padded.minus(&span)?.over(&self.item("window_strides", d, 1))?.plus(&self.sizes.number(1))?;
            let may_be_empty = self.sizes.is_counted(count.formula()) && count.at_least_sizes() == 0;
            if always_runs(self.graph, self.op)
                && span.as_number() != Some(1)
                && window != input
                && !may_be_empty
            {
                count.assume_positive();
            }
            counts.push(self.positive_part(&count)?);
        }
        Ok(counts)
    }
}

fn concatenate(site: &Site) -> Result<Vec<Size>> {
    let mut total = site.sizes.number(0);
    for operand in 0..site.graph.operands(site.op).len() {
        total = total.plus(&site.picked(operand, "dimension")[0])?;
    }
    Ok(vec![total])
}

fn slice(site: &Site) -> Result<Vec<Size>> {
    let count = |d: usize| {
        let stride = site.item("strides", d, 1);
        let span = site.item("limit_indices", d, 0).minus(&site.item("start_indices", d, 0))?;
        span.plus(&stride)?.minus(&site.sizes.number(1))?.over(&stride)
    };
    (0..site.shape(0).len()).map(count).collect()
}

fn pad(site: &Site) -> Result<Vec<Size>> {
    let padded = |(d, size): (usize, &Size)| {
        let step = site.item("interior_padding", d, 0).plus(&site.sizes.number(1))?;
        let margins = site.item("edge_padding_low", d, 0).plus(&site.item("edge_padding_high", d, 0))?;
        site.dilated(size, &step)?.plus(&margins)
    };
    site.shape(0).iter().enumerate().map(padded).collect()
}

fn convolution(site: &Site) -> Result<Vec<Size>> {
    let inputs = site.picked(0, "input_spatial_dimensions");
    let windows = site.picked(1, "kernel_spatial_dimensions");
    let mut sizes = site.window_counts(&inputs, &windows, ["lhs_dilation", "rhs_dilation"])?;
    for batch in site.picked(0, "input_batch_dimension") {
        sizes.push(batch.over(&site.item("batch_group_count", 0, 1))?);
    }
    Ok(sizes)
}

fn reduce_window(site: &Site) -> Result<Vec<Size>> {
    site.window_counts(
        &site.shape(0),
        &site.attr("window_dimensions"),
        ["base_dilations", "window_dilations"],
    )
}

/// A transform of real numbers goes between a length and about half of it.
fn fft(site: &Site) -> Result<Vec<Size>> {
    let Some(length) = site.attr("fft_length").pop() else { return Ok(vec![]) };
    Ok(vec![length.over(&site.sizes.number(2))?.plus(&site.sizes.number(1))?, length])
}
