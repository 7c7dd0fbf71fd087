//! Arithmetic on `!quant.uniform` types, which the specification defines as: dequantize, compute, quantize.

use crate::builder::Builder;
use crate::tensor::T;
use crate::{Site, rewrite};
use cwise_ir::table::Table;
use cwise_ir::{Attrs, Block, Elem, Graph, NewOp, Place, Quant, Result, TensorType, Type, Value, bail};
use std::sync::Arc;

/// The ops that only move elements, or hand them to a region. They work on the stored integers.
const MOVING: [&str; 22] = [
    "bitcast_convert",
    "broadcast",
    "broadcast_in_dim",
    "case",
    "concatenate",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "get_dimension_size",
    "if",
    "map",
    "pad",
    "reduce",
    "reduce_window",
    "reshape",
    "reverse",
    "scatter",
    "select_and_scatter",
    "slice",
    "sort",
    "transpose",
    "while",
];

fn quant(ty: &Type) -> Option<Arc<Quant>> {
    ty.as_tensor()?.quant.clone()
}

/// A quantized type with plain elements in their place: the stored ones, or those that they stand for.
fn plain(ty: &Type, is_stored: bool) -> Type {
    let (Some(tensor), Some(quant)) = (ty.as_tensor(), quant(ty)) else { return ty.clone() };
    let elem = if is_stored { tensor.elem } else { Elem::Float(quant.expressed) };
    Type::Tensor(TensorType { elem, quant: None, ..tensor.clone() }.into())
}

fn changed<'b>(x: T<'b>, name: &str, ty: &Type) -> T<'b> {
    let new =
        NewOp { name: name.into(), operands: vec![x.value], results: vec![ty.clone()], ..NewOp::default() };
    if x.ty() == *ty { x } else { x.builder.insert(new)[0] }
}

/// The same bits, as a quantized type or its storage type.
pub fn cast<'b>(x: T<'b>, ty: &Type) -> T<'b> {
    changed(x, "quant.scast", ty)
}

fn stored(x: T) -> T {
    cast(x, &plain(&x.ty(), true))
}

/// Leaves quantized types only on constants, casts, `uniform_quantize` and `uniform_dequantize`.
pub fn dequantize(graph: &mut Graph, _: &Table) -> Result<()> {
    for op in graph.walk(graph.top()).into_iter().rev() {
        let Some(name) = graph.name(op).strip_prefix("stablehlo.") else { continue };
        if !matches!(name, "constant" | "return" | "custom_call" | "uniform_quantize" | "uniform_dequantize")
            && graph.operands(op).iter().chain(graph.results(op)).any(|&x| quant(graph.ty(x)).is_some())
        {
            let name = name.to_string();
            rewrite(graph, op, |op| {
                Ok(if MOVING.contains(&&*name) { on_stored(op, &name) } else { on_reals(op, &name) })
            })?;
        }
    }
    Ok(())
}

fn on_reals<'b>(op: &Site<'b>, name: &str) -> Vec<T<'b>> {
    let operands: Vec<T> = op
        .operands
        .iter()
        .map(|&x| changed(x, "stablehlo.uniform_dequantize", &plain(&x.ty(), false)))
        .collect();
    let (mut attrs, types) = (op.attrs.clone(), op.results.iter().map(|ty| plain(ty, false)).collect());
    attrs.remove("compare_type");
    let results = op.builder.op_with(name, &operands, attrs, &[], types);
    results.into_iter().zip(&op.results).map(|(x, ty)| changed(x, "stablehlo.uniform_quantize", ty)).collect()
}

fn on_stored<'b>(op: &Site<'b>, name: &str) -> Vec<T<'b>> {
    let (mut operands, arity) = (op.operands.clone(), op.results.len());
    if matches!(name, "reduce" | "reduce_window" | "scatter" | "select_and_scatter") {
        // The body may combine in a wider type, which is the result's.
        for (i, ty) in op.results.iter().enumerate().filter_map(|(i, ty)| Some((i, ty.as_tensor()?))) {
            for at in [if name == "select_and_scatter" { 1 } else { i }, operands.len() - arity + i]
                .into_iter()
                .filter(|_| ty.quant.is_some())
            {
                let wider = TensorType { dims: Some(operands[at].dims()), ..ty.clone() };
                operands[at] =
                    changed(operands[at], "stablehlo.uniform_quantize", &Type::Tensor(wider.into()));
            }
        }
    }
    let operands: Vec<T> = operands.into_iter().map(stored).collect();
    let blocks: Vec<Block> = op.blocks.iter().map(|&block| stored_region(op.builder, block)).collect();
    let results = op.builder.op_with(
        name,
        &operands,
        op.attrs.clone(),
        &blocks,
        op.results.iter().map(|ty| plain(ty, true)).collect(),
    );
    results.into_iter().zip(&op.results).map(|(x, ty)| cast(x, ty)).collect()
}

/// Moves a region's ops into one that takes and returns stored integers.
fn stored_region(builder: &Builder, block: Block) -> Block {
    let old = builder.tensors(builder.graph.borrow().arguments(block));
    builder.region(old.iter().map(|x| plain(&x.ty(), true)).collect(), |new| {
        let new: Vec<Value> = new.iter().zip(&old).map(|(&x, old)| cast(x, &old.ty()).value).collect();
        let (mut graph, place): (_, Place) = (builder.graph.borrow_mut(), builder.place.get());
        old.iter().zip(new).for_each(|(old, new)| graph.replace_uses(old.value, new));
        let mut ops: Vec<_> = graph.ops(block).collect();
        let returned = builder.tensors(ops.pop().map_or(&[], |last| graph.operands(last)));
        ops.into_iter().for_each(|op| graph.move_op(op, place));
        drop(graph);
        returned.into_iter().map(stored).collect()
    })
}

/// One number for the whole tensor, or one for each index along the quantized dimension.
fn parameter<'b>(x: T<'b>, quant: &Quant, elem: Elem, numbers: Vec<f64>) -> T<'b> {
    match quant.axis {
        Some(d) => x.builder.table(elem, &[numbers.len() as i64], numbers).stretch(&x.dims(), &[d]),
        None => x.builder.table(elem, &[], numbers),
    }
}

fn zero_points<'b>(x: T<'b>, quant: &Quant) -> T<'b> {
    parameter(x, quant, x.elem(), quant.zero_points.iter().map(|&point| point as f64).collect())
}

fn real_values(x: T) -> T {
    let Some(quant) = quant(&x.ty()) else { return x };
    let (integers, elem) = (
        stored(x).to(if x.elem().bits() < 32 { Elem::I32 } else { Elem::I64 }),
        Elem::Float(quant.expressed),
    );
    (integers - zero_points(integers, &quant)).to(elem) * parameter(x, &quant, elem, quant.scales.clone())
}

pub fn uniform_dequantize<'b>(op: &Site<'b>) -> Result<Vec<T<'b>>> {
    Ok(vec![real_values(op.operands[0])])
}

pub fn uniform_quantize<'b>(op: &Site<'b>) -> Result<Vec<T<'b>>> {
    let (x, (elem, dims)) = (real_values(op.operands[0]), op.result(0));
    let Some(quant) = quant(&op.results[0]) else { bail!("its result must be quantized") };
    let steps = x / parameter(x, &quant, x.elem(), quant.scales.clone()) + zero_points(x, &quant);
    // Converting saturates, so only a narrower range needs a clamp.
    let mut integers =
        op.builder.op("round_nearest_even", &[steps], Attrs::default(), dims, x.elem()).to(elem);
    if let Some((least, most)) = quant.range {
        integers = integers.max(least).min(most);
    }
    Ok(vec![cast(integers, &op.results[0])])
}
