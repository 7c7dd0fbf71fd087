//! Replaces a function of one 8-bit tensor that goes through floats, such as a quantized sigmoid, by a table of its 256
//! results. Small cores then need no floats for it. A long one in integers becomes a table too.

use crate::build::{Builder, ints};
use crate::cse::remove_dead_code;
use crate::rules::numbers;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Dense, Elem, Graph, Op, Result, Value};
use cwise_stablehlo::build;
use rustc_hash::FxHashMap;

const ENTRIES: i64 = 256;
/// So many ops take much longer than looking a byte up.
const LEAST_OPS: usize = 16;

/// A tensor of which each element follows from the same element of `source`.
#[derive(Clone)]
struct Function {
    source: Value,
    /// For each byte, by its unsigned value.
    results: Dense,
    needs_floats: bool,
    /// How many lead to it, at the most.
    ops: usize,
}

pub fn tabulate(graph: &mut Graph, table: &Table) -> Result<()> {
    let mut functions = FxHashMap::default();
    for op in graph.walk(graph.top()) {
        let Some(function) = function_of(graph, op, &functions) else { continue };
        let elem = function.results.elem();
        if elem.is_integer() && (function.needs_floats || function.ops >= LEAST_OPS && elem.bits() == 8) {
            let looked_up = look_up(&mut Builder::before(graph, table, op), function)?;
            graph.replace(op, &[looked_up]);
        } else {
            functions.insert(graph.results(op)[0], function);
        }
    }
    remove_dead_code(graph, table)
}

fn function_of(graph: &Graph, op: Op, functions: &FxHashMap<Value, Function>) -> Option<Function> {
    let &[result] = graph.results(op) else { return None };
    cwise_reference::is_elementwise(graph.name(op)).then_some(())?;
    let mut source = None;
    let mut needs_floats = graph.ty(result).elem()?.is_float();
    let mut ops = 1usize;
    let mut operands = vec![];
    for &operand in graph.operands(op) {
        let elem = graph
            .ty(operand)
            .elem()
            .filter(|elem| elem.part().is_none() && graph.ty(operand).quant().is_none())?;
        if let Some(constant) = numbers(graph, operand) {
            constant.is_splat().then_some(())?;
            operands.push(Dense::from_bits(elem, &[ENTRIES], [constant.first_bits(); ENTRIES as usize]));
            continue;
        }
        let identity = || {
            let results = matches!(elem, Elem::I8 | Elem::UInt(8))
                .then(|| Dense::from_bits(elem, &[ENTRIES], 0..ENTRIES as u64))?;
            Some(Function { source: operand, results, needs_floats: false, ops: 0 })
        };
        let function = functions.get(&operand).cloned().or_else(identity)?;
        (*source.get_or_insert(function.source) == function.source).then_some(())?;
        needs_floats |= function.needs_floats;
        ops = ops.saturating_add(function.ops);
        operands.push(function.results);
    }
    let source = source.filter(|&source| {
        graph.ty(source).fixed_dims().is_some_and(|dims| Some(dims) == graph.ty(result).fixed_dims())
    })?;
    let results = cwise_reference::evaluate(graph, op, &operands).ok()?.pop()?;
    Some(Function { source, results, needs_floats, ops })
}

fn look_up(builder: &mut Builder, function: Function) -> Result<Value> {
    let rank = builder.dims(function.source)?.len() as i64;
    let table = builder.add(build::constant(function.results))[0];
    let whole = builder.convert(function.source, Elem::I32)?;
    let mask = builder.splat(&builder.graph.ty(whole).clone(), ENTRIES as u64 - 1)?;
    let places = builder.plain("stablehlo.and", &[whole, mask])?;
    let lists = [("collapsed_slice_dims", 0), ("start_index_map", 0), ("slice_sizes", 1)];
    let attrs = Attrs::from_iter(lists.map(|(name, only)| (name, ints([only]))));
    builder.op("stablehlo.gather", &[table, places], attrs.with("index_vector_dim", Attr::int(rank)), None)
}
