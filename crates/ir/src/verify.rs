//! The verifier. Of a graph that passes, it holds that:
//!
//! - every value is defined before its uses, in the same block or one around it, and in the same function;
//! - no tensor has more than [`MAX_RANK`] dimensions or a size that could overflow an address;
//! - regions nest no deeper than [`MAX_NESTING`], and no two functions share a name;
//! - an op that has a row has that row's operands and attributes, and result types that its type rule allows;
//! - a call agrees with the type of the function that it names.
//!
//! Ops without a row pass as they are.

use crate::table::{Arity, OpDef, Signature, Table};
use crate::{
    Attr, Attrs, Block, Error, Graph, MAX_NESTING, MAX_RANK, OPEN, Op, Result, TensorType, Type, Value, bail,
    ensure,
};
use rustc_hash::FxHashMap;

/// How many elements a tensor may have, counting an empty dimension as 1. Byte offsets then fit an `i64`
/// with room to spare.
pub const MAX_ELEMENTS: i64 = 1 << 56;

pub fn verify(graph: &Graph, table: &Table) -> Result<()> {
    let mut symbols = FxHashMap::default();
    for op in graph.ops(graph.top()) {
        if let Some(name) = graph.attrs(op).str("sym_name")
            && symbols.insert(name, op).is_some()
        {
            return Err(Error::new(format!("the name {name:?} is defined twice")).at(graph.location(op)));
        }
    }
    Verifier { graph, table, symbols, depths: vec![None; graph.value_capacity()] }.block(graph.top(), 0, 0)
}

pub(crate) fn branches_refused() -> Error {
    Error::new("branches between blocks, such as cf.br and cf.cond_br, are not supported")
        .help("keep each function to one block, with stablehlo.if, stablehlo.case and stablehlo.while")
}

struct Verifier<'a> {
    graph: &'a Graph,
    table: &'a Table,
    symbols: FxHashMap<&'a str, Op>,
    /// For each value in scope, the nesting depth of its block.
    depths: Vec<Option<usize>>,
}

impl Verifier<'_> {
    /// Values defined at a depth below `floor` belong to another function.
    fn block(&mut self, block: Block, depth: usize, floor: usize) -> Result<()> {
        let graph = self.graph;
        ensure!(depth <= MAX_NESTING, "regions nest deeper than {MAX_NESTING}");
        self.define(graph.arguments(block), depth)?;
        for op in graph.ops(block) {
            self.op(op, depth, floor).map_err(|error| error.at(graph.location(op)))?;
        }
        for value in graph.ops(block).flat_map(|op| graph.results(op)).chain(graph.arguments(block)) {
            self.depths[value.index()] = None;
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value], depth: usize) -> Result<()> {
        values.iter().try_for_each(|&value| {
            self.depths[value.index()] = Some(depth);
            check_type(self.graph.ty(value))
        })
    }

    fn op(&mut self, op: Op, depth: usize, floor: usize) -> Result<()> {
        let (graph, name) = (self.graph, self.graph.name(op));
        let is_visible = |value: &Value| self.depths[value.index()].is_some_and(|at| at >= floor);
        ensure!(
            graph.operands(op).iter().all(is_visible),
            "{name} uses a value that is not defined before it"
        );
        let row = self.table.get(name);
        let is_function = row.is_some_and(|row| row.has_trait("function"));
        ensure!(!is_function || depth == 0, "a function must stand at the top of its module");
        let floor = if is_function { depth + 1 } else { floor };
        for region in graph.regions(op) {
            let outcome = region.iter().try_for_each(|&block| self.block(block, depth + 1, floor));
            // No block sees another's values here, so a fault in one of several may be none.
            if region.len() > 1 && (is_function || outcome.is_err()) {
                return Err(branches_refused().at(graph.location(graph.terminator(region[0]).unwrap_or(op))));
            }
            outcome?;
        }
        self.define(graph.results(op), depth)?;
        let Some(row) = row else { return Ok(()) };
        ensure!(graph.is_last(op) || !row.has_trait("terminator"), "{name} must be the last op of its block");
        refined_results(graph, row, op)?;
        self.call(row, op)
    }

    /// `:calls NAME` in a row says that the attribute `NAME` is a function with the op's own signature.
    fn call(&self, row: &OpDef, op: Op) -> Result<()> {
        let graph = self.graph;
        let Some(callee) = row.callee(graph.attrs(op)) else { return Ok(()) };
        agrees_with(graph, op, callee, self.symbols.get(callee).copied())
    }
}

/// Checks a `func.call` that a pass has made.
pub fn check_call(graph: &Graph, op: Op) -> Result<()> {
    let callee = graph.attrs(op).str("callee").unwrap_or_default();
    agrees_with(graph, op, callee, graph.symbol(callee))
}

fn agrees_with(graph: &Graph, op: Op, callee: &str, function: Option<Op>) -> Result<()> {
    let found = function.and_then(|func| graph.attrs(func).get("function_type"));
    let Some(Attr::Type(declared @ Type::Function(..))) = found else {
        bail!("{} calls {callee:?}, but there is no such function", graph.name(op))
    };
    let used = Type::Function(graph.types(graph.operands(op)).into(), graph.types(graph.results(op)).into());
    ensure!(used.meet(declared).is_some(), "{callee:?} has the type {declared}, but is called as {used}");
    Ok(())
}

/// Checks an op against its row, and gives all that its stated types and its type rule say of its results.
pub fn refined_results(graph: &Graph, row: &OpDef, op: Op) -> Result<Vec<Type>> {
    let stated = graph.types(graph.results(op));
    let (operands, attrs, regions) = (graph.operands(op), graph.attrs(op), graph.regions(op));
    let refine = || {
        check_arity(row, operands.len())?;
        check_attrs(row, attrs)?;
        let Some(infer) = row.infer else { return Ok(stated.clone()) };
        let inferred = infer(&Signature { graph, operands, attrs, regions, results: Some(&stated) })?;
        ensure!(inferred.len() == stated.len(), "has {} results, not {}", inferred.len(), stated.len());
        let meet = |(inferred, stated): (&Type, &Type)| match inferred.meet(stated) {
            Some(both) => check_type(&both).map(|()| both),
            None => bail!("gives {inferred}, but the model says {stated}"),
        };
        inferred.iter().zip(&stated).map(meet).collect()
    };
    refine().map_err(|error| error.about(&row.name).at(graph.location(op)))
}

fn check_arity(row: &OpDef, found: usize) -> Result<()> {
    let count = |arity| row.operands.iter().filter(|operand| operand.arity == arity).count();
    let least = count(Arity::One);
    let most = if count(Arity::Many) > 0 { usize::MAX } else { row.operands.len() };
    ensure!(found >= least, "needs {least} operands, but has {found}");
    ensure!(found <= most, "takes {most} operands, but has {found}");
    Ok(())
}

fn check_attrs(row: &OpDef, attrs: &Attrs) -> Result<()> {
    for def in &row.attrs {
        let (name, kind) = (&def.name, &*def.kind);
        match (kind, attrs.get(name)) {
            ("any", _) | ("ints", None) => {}
            (_, None) => ensure!(def.default.is_some(), "needs the attribute `{name}`"),
            ("int", Some(Attr::Int(..)))
            | ("ints", Some(Attr::Ints(_)))
            | ("bool", Some(Attr::Bool(_)))
            | ("float", Some(Attr::Float(..)))
            | ("str" | "symbol", Some(Attr::Str(_) | Attr::Symbol(_)))
            | ("dense", Some(Attr::Dense(_))) => {}
            ("dense", _) => bail!("`{name}` is not a constant of a supported type"),
            _ => bail!("`{name}` must be of the kind `{kind}`"),
        }
    }
    Ok(())
}

/// Refuses a tensor type that is past the limits, or whose quantization does not fit its shape.
pub fn check_type(ty: &Type) -> Result<()> {
    let Some(TensorType { dims: Some(dims), quant, .. }) = ty.as_tensor() else { return Ok(()) };
    ensure!(dims.len() <= MAX_RANK, "a tensor has {} dimensions, and the limit is {MAX_RANK}", dims.len());
    ensure!(dims.iter().all(|&size| size >= OPEN), "{ty} has a negative size");
    let count = dims.iter().fold(1i64, |count, &size| count.saturating_mul(size.max(1)));
    ensure!(count <= MAX_ELEMENTS, "{ty} has too many elements to address");
    if let Some(quant) = quant {
        let size = quant.axis.map_or(Some(&1), |axis| dims.get(axis as usize));
        ensure!(
            size.is_some_and(|&size| size == OPEN || size == quant.scales.len() as i64),
            "a tensor of shape {dims:?} cannot have {} quantization scales",
            quant.scales.len()
        );
    }
    Ok(())
}

/// The size that is both `a` and `b`, either of which may be open.
pub fn meet_size(a: i64, b: i64) -> Option<i64> {
    (a == b || a == OPEN || b == OPEN).then_some(a.max(b))
}

/// The shape that is both `a` and `b`.
pub fn meet_dims(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    (a.len() == b.len()).then(|| a.iter().zip(b).map(|(&a, &b)| meet_size(a, b)).collect())?
}

impl Type {
    /// The type that says all that both say, or `None` if they contradict each other.
    pub fn meet(&self, other: &Type) -> Option<Type> {
        let each = |a: &[Type], b: &[Type]| {
            (a.len() == b.len()).then(|| a.iter().zip(b).map(|(a, b)| a.meet(b)).collect::<Option<_>>())?
        };
        match (self, other) {
            _ if self == other => Some(other.clone()),
            (Type::Tensor(a), Type::Tensor(b)) if (a.elem, &a.quant) == (b.elem, &b.quant) => {
                let dims = match (&a.dims, &b.dims) {
                    (Some(a), Some(b)) => Some(meet_dims(a, b)?),
                    (a, b) => a.clone().or(b.clone()),
                };
                Some(a.with_dims(dims))
            }
            (Type::Tuple(a), Type::Tuple(b)) => Some(Type::Tuple(each(a, b)?)),
            (Type::Function(a, x), Type::Function(b, y)) => Some(Type::Function(each(a, b)?, each(x, y)?)),
            _ => None,
        }
    }
}
