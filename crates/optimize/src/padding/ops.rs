//! A row for each op that can have open sizes. By the time it runs, all types have their capacities.

use super::caches::is_zero;
use super::{Padder, Template, indices, is_open, moves, orders, windows};
use crate::build::ints;
use crate::evaluate::{ITEMS, literal};
use cwise_ir::sizes::Formula;
use cwise_ir::{Attr, Attrs, Elem, Layout, Op, Place, Result, Value};
use cwise_stablehlo::{Einsum, applied_op, attrs};

/// An op of the template that touches open sizes.
pub struct Site<'a> {
    pub op: Op,
    pub attrs: &'a Attrs,
    /// Those of the padded op.
    pub operands: Vec<Value>,
    pub shapes: Vec<Vec<Formula>>,
    /// That of its first result.
    pub result: Vec<Formula>,
}

type Row = fn(&mut Padder, &Site) -> Result<()>;

const ROWS: &[(&str, Row)] = &[
    ("cwise.sizes", sizes),
    ("cwise.softmax", softmax),
    ("cwise.log_softmax", softmax),
    ("cwise.block_product", along_last),
    ("chlo.top_k", orders::top_k),
    ("stablehlo.constant", constant),
    ("stablehlo.get_dimension_size", dimension_size),
    ("stablehlo.iota", |padder, site| {
        padder.need_whole([&site.result[attrs::Iota(site.attrs).iota_dimension() as usize]])
    }),
    ("stablehlo.reverse", moves::reverse),
    ("stablehlo.sort", orders::sort),
    ("stablehlo.reduce", reduce),
    ("stablehlo.reduce_window", windows::reduce_window),
    ("stablehlo.dot_general", dot_general),
    ("stablehlo.einsum", einsum),
    ("stablehlo.unary_einsum", einsum),
    ("stablehlo.convolution", windows::convolution),
    ("stablehlo.slice", moves::slice),
    ("stablehlo.pad", moves::pad),
    ("stablehlo.concatenate", moves::concatenate),
    ("stablehlo.dynamic_slice", moves::dynamic_slice),
    ("stablehlo.dynamic_update_slice", moves::dynamic_update_slice),
    ("stablehlo.gather", indices::gather),
    ("stablehlo.scatter", indices::scatter),
];

/// These only move their first operand's elements, so padding of zeros stays so.
const VIEWS: &[&str] = &["stablehlo.reshape", "stablehlo.transpose"];

/// Like element-wise ops, these take no element of the padding into any other.
const HARMLESS: &[&str] = &[
    super::counts::COUNT,
    "cwise.requantize",
    "quant.scast",
    "stablehlo.bitcast_convert",
    "stablehlo.broadcast_in_dim",
    "stablehlo.uniform_quantize",
    "stablehlo.uniform_dequantize",
    "stablehlo.optimization_barrier",
    "stablehlo.while",
    "stablehlo.case",
    "stablehlo.if",
    "stablehlo.return",
    "func.return",
];

pub fn pad(padder: &mut Padder, op: Op) -> Result<()> {
    let template = padder.template;
    let graph = &template.graph;
    let name = &**graph.name(op);
    let is_repeated = name == "stablehlo.broadcast_in_dim" && {
        let [from, to] = [graph.operands(op)[0], graph.results(op)[0]].map(|x| template.shape(x));
        from.iter().filter(|size| is_open(size)).eq(to.iter().filter(|size| is_open(size)))
    };
    if VIEWS.contains(&name) || is_repeated {
        padder.keep_zeros(op);
        return Ok(());
    }
    if hides_lengths(template, op) {
        mask_computed_operands(padder, op)?;
    }
    if HARMLESS.contains(&name) || padder.builder.table.get(name).is_some_and(|row| row.has_trait("cwise")) {
        return Ok(());
    }
    let site = Site {
        op,
        attrs: graph.attrs(op),
        operands: padder.builder.graph.operands(op).to_vec(),
        shapes: graph.operands(op).iter().map(|&x| template.shape(x)).collect(),
        result: graph.results(op).first().map_or(vec![], |&y| template.shape(y)),
    };
    match ROWS.iter().find(|row| row.0 == name) {
        Some((_, row)) => row(padder, &site),
        None => Err(cwise_ir::Error::new("this op cannot be padded")),
    }
}

/// Whether the scheduler cannot tell from an op's results which rows of its operands are padding.
fn hides_lengths(template: &Template, op: Op) -> bool {
    let graph = &template.graph;
    let changes_a_length = || {
        let [from, to] = [graph.operands(op)[0], graph.results(op)[0]].map(|x| template.shape(x));
        from.iter().zip(&to).any(|(from, to)| from != to && (is_open(from) || is_open(to)))
    };
    match graph.name(op).strip_prefix("stablehlo.") {
        Some("slice" | "pad" | "concatenate") => changes_a_length(),
        Some("gather" | "scatter" | "dynamic_slice" | "dynamic_update_slice" | "reverse" | "sort") => true,
        Some("while") => true,
        _ => &**graph.name(op) == "chlo.top_k",
    }
}

/// These masks change no result. Without them, all that leads to the op would be computed for its padding too.
pub fn mask_computed_operands(padder: &mut Padder, op: Op) -> Result<()> {
    let Template { graph, function, .. } = padder.template;
    for (at, &x) in graph.operands(op).iter().enumerate().filter(|_| graph.owner(op) == Some(*function)) {
        let is_computed = graph.producer(x).is_some() && graph.made_by(x, "stablehlo.iota").is_none();
        if is_computed && graph.ty(x).quant().is_none() && !padder.has_zero_padding(op, at) {
            let shape = padder.template.shape(x);
            if shape.iter().any(is_open) {
                let masked = padder.cleaned(padder.builder.graph.operands(op)[at], &shape)?;
                padder.builder.graph.set_operand(op, at, masked);
            }
        }
    }
    Ok(())
}

impl Site<'_> {
    /// Some sizes of an operand.
    pub fn picked<'s>(&'s self, operand: usize, dims: &'s [i64]) -> impl Iterator<Item = &'s Formula> {
        dims.iter().map(move |&d| &self.shapes[operand][d as usize])
    }

    /// Those of some dimensions of an operand that are open.
    pub fn open(&self, operand: usize, dims: &[i64]) -> Vec<usize> {
        dims.iter().map(|&d| d as usize).filter(|&d| is_open(&self.shapes[operand][d])).collect()
    }
}

impl Padder<'_> {
    pub fn need_fixed<'f>(&self, sizes: impl IntoIterator<Item = &'f Formula>) -> Result<()> {
        let open = Vec::from_iter(sizes.into_iter().filter(|size| is_open(size)));
        if open.is_empty() { Ok(()) } else { Err(self.refusal(open)) }
    }

    /// Refuses dimensions that have padding within them.
    pub fn need_whole<'f>(&self, sizes: impl IntoIterator<Item = &'f Formula>) -> Result<()> {
        self.need_fixed(sizes.into_iter().filter(|size| !self.template.dimensions.is_whole(size)))
    }

    /// The items of an attribute of integers.
    pub fn formulas(&self, site: &Site, name: &str) -> Vec<Formula> {
        self.template.sizes.attr(site.attrs, name).iter().map(|size| size.formula().clone()).collect()
    }

    pub fn has_zero_padding(&self, op: Op, operand: usize) -> bool {
        self.zero_padded.contains(&self.template.graph.operands(op)[operand])
    }

    /// Notes that an op's result has padding of zeros if its first operand has.
    pub fn keep_zeros(&mut self, op: Op) {
        if self.has_zero_padding(op, 0) {
            self.zero_padded.insert(self.template.graph.results(op)[0]);
        }
    }

    pub fn replace(&mut self, site: &Site, result: Value) -> Result<()> {
        self.builder.graph.replace(site.op, &[result]);
        Ok(())
    }

    fn mask_operand(&mut self, site: &Site, operand: usize, dims: &[usize], fill: Value) -> Result<()> {
        let masked = self.masked(site.operands[operand], &site.shapes[operand], dims, fill)?;
        self.builder.graph.set_operand(site.op, operand, masked);
        Ok(())
    }
}

fn sizes(padder: &mut Padder, site: &Site) -> Result<()> {
    let result = padder.builder.graph.results(site.op)[0];
    let mut items = vec![];
    for item in padder.formulas(site, ITEMS) {
        let number = padder.number(&item, padder.elem(result))?;
        items.push(padder.builder.reshape(number, &[1])?);
    }
    let all = padder.builder.join(&items, 0)?;
    let shaped = padder.builder.reshape(all, &padder.builder.dims(result)?)?;
    padder.replace(site, shaped)
}

fn dimension_size(padder: &mut Padder, site: &Site) -> Result<()> {
    let size = padder
        .number(&site.shapes[0][attrs::GetDimensionSize(site.attrs).dimension() as usize], Elem::I32)?;
    padder.replace(site, size)
}

fn constant(padder: &mut Padder, site: &Site) -> Result<()> {
    let values =
        literal(&padder.template.graph, site.op).filter(|values| values.is_splat() || values.count() == 0);
    let values = values.ok_or_else(|| padder.refusal(&site.result))?;
    let repeated = Layout::from_dims(site.result.iter().map(|size| (padder.capacity(size), 0)), 0);
    padder.builder.graph.attrs_mut(site.op).set("value", Attr::Dense(values.view(&repeated)));
    Ok(())
}

fn along_last(padder: &mut Padder, site: &Site) -> Result<()> {
    padder.need_fixed(
        site.shapes[0].last().into_iter().chain(site.result.last()).chain(site.shapes[1..].iter().flatten()),
    )
}

fn softmax(padder: &mut Padder, site: &Site) -> Result<()> {
    let lowest = identity(padder, "stablehlo.maximum", site.operands[0])?;
    padder.mask_operand(site, 0, &site.open(0, &Vec::from_iter(site.attrs.int("dimension"))), lowest)
}

/// The element that an op leaves others of the type of `x` as they are with.
fn identity(padder: &mut Padder, name: &str, x: Value) -> Result<Value> {
    let elem = padder.elem(x);
    let refusal = || cwise_ir::Error::new("this reduction cannot be padded");
    if padder.builder.graph.ty(x).quant().is_some() {
        return Err(refusal());
    }
    let bits = match (name.strip_prefix("stablehlo.").unwrap_or(name), elem) {
        ("add" | "or" | "xor", _) | ("maximum", Elem::Bool) => return Ok(padder.zero(elem)),
        (_, Elem::Complex(_)) => return Err(refusal()),
        ("multiply", Elem::Float(kind)) => kind.encode(1.0),
        ("maximum" | "minimum", Elem::Float(kind)) => {
            let infinity = if name.ends_with("maximum") { f64::NEG_INFINITY } else { f64::INFINITY };
            Some(kind.encode(infinity)).filter(|&bits| elem.decode(bits) == infinity).ok_or_else(refusal)?
        }
        ("multiply", _) | ("and" | "minimum", Elem::Bool) => 1,
        ("maximum", _) => elem.integer_range().0 as u64,
        ("minimum", _) => elem.integer_range().1 as u64,
        ("and", _) => (elem.integer_range().0 | elem.integer_range().1) as u64,
        _ => return Err(refusal()),
    };
    Ok(padder.scalar(elem, bits))
}

fn reduce(padder: &mut Padder, site: &Site) -> Result<()> {
    let dims = attrs::Reduce(site.attrs).dimensions();
    let open = site.open(0, dims);
    if open.is_empty() {
        return Ok(());
    }
    let graph = &padder.template.graph;
    if orders::finds_best_place(graph, site.op) {
        padder.mask_operand(site, 0, &open, site.operands[2])?;
        // The scheduler looks for an iota. No place of one comes before 0.
        let [_, places, _, first_place] = graph.operands(site.op)[..] else { unreachable!("two pairs") };
        let is_iota = graph.made_by(places, "stablehlo.iota").is_some() && padder.elem(places).bits() >= 32;
        if is_iota && is_zero(graph, first_place) {
            return Ok(());
        }
        return padder.mask_operand(site, 1, &open, site.operands[3]);
    }
    let applied = applied_op(graph, site.op).ok_or_else(|| padder.refusal(site.picked(0, dims)))?;
    let x = site.operands[0];
    let fill = identity(padder, graph.name(applied), x)?;

    // Fixed dimensions within the open ones go first, so that their rows can be skipped and need no mask. A narrow float
    // would be rounded twice.
    let last_open = open.iter().max().map_or(0, |&d| d as i64);
    let (inner, outer): (Vec<i64>, Vec<i64>) = dims.iter().partition(|&&d| d > last_open);
    if inner.is_empty()
        || padder.elem(x).is_narrow_float()
        || graph.ty(graph.results(site.op)[0]).elem() != Some(padder.elem(x))
    {
        return padder.mask_operand(site, 0, &open, fill);
    }
    let kept = (0..site.shapes[0].len()).filter(|&d| !inner.contains(&(d as i64)));
    let shape = Vec::from_iter(kept.map(|d| site.shapes[0][d].clone()));
    let ty = padder.builder.shaped(x, &Vec::from_iter(shape.iter().map(|size| padder.capacity(size))));
    let graph = &mut *padder.builder.graph;
    // It goes right behind its operand, where all such can take their turns on a few rows in the cache.
    let behind = graph.producer(x).filter(|&maker| graph.block_of(maker) == graph.block_of(site.op));
    let place = Place::Before(behind.and_then(|maker| graph.next(maker)).unwrap_or(site.op));
    let first = graph.copy_op(None, site.op, place, &mut Default::default());
    graph.move_op(graph.producer(fill).expect("a constant"), Place::Before(first));
    let rows = graph.results(first)[0];
    graph.set_operand(first, 1, fill);
    graph.set_type(rows, ty);
    graph.attrs_mut(first).set("dimensions", ints(inner));
    graph.attrs_mut(site.op).set("dimensions", ints(outer));
    let masked = padder.masked(rows, &shape, &open, fill)?;
    padder.builder.graph.set_operand(site.op, 0, masked);
    Ok(())
}

fn dot_general(padder: &mut Padder, site: &Site) -> Result<()> {
    let dot = attrs::DotGeneral(site.attrs);
    zero_terms(padder, site, 0, dot.lhs_contracting_dimensions())?;
    zero_terms(padder, site, 1, dot.rhs_contracting_dimensions())
}

fn einsum(padder: &mut Padder, site: &Site) -> Result<()> {
    let ranks = Vec::from_iter(site.shapes.iter().map(Vec::len));
    let Einsum { inputs, output } = Einsum::parse(attrs::Einsum(site.attrs).einsum_config(), &ranks)?;
    for (operand, labels) in inputs.iter().enumerate() {
        let summed = (0..).zip(labels).filter(|(_, label)| !output.contains(label)).map(|(d, _)| d);
        zero_terms(padder, site, operand, &Vec::from_iter(summed))?;
    }
    Ok(())
}

/// Both factors of a sum of products need this, since 0 times NaN is NaN.
fn zero_terms(padder: &mut Padder, site: &Site, operand: usize, summed: &[i64]) -> Result<()> {
    let open = site.open(operand, summed);
    if open.is_empty() || padder.has_zero_padding(site.op, operand) {
        return Ok(());
    }
    let zero = identity(padder, "stablehlo.add", site.operands[operand])?;
    padder.mask_operand(site, operand, &open, zero)
}
