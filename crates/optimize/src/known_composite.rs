//! A `stablehlo.composite` that is named after a `chlo` or `cwise` op is that op, which is faster or more exact
//! than the decomposition that came with it. So is a custom call to one of JAX's special functions.

use crate::checks::CHECK;
use cwise_ir::table::{Arity, Signature, Table};
use cwise_ir::{Attr, Attrs, Graph, NewOp, Op};
use cwise_stablehlo::attrs;

/// The op that a composite names, if its operands, attributes and results fit that op's row.
pub fn named_op(graph: &Graph, table: &Table, op: Op) -> Option<NewOp> {
    if &**graph.name(op) != "stablehlo.composite" {
        return None;
    }
    let composite = attrs::Composite(graph.attrs(op));
    let name = composite.name();
    let row = table.get(name).filter(|_| name.starts_with("chlo.") || name.starts_with("cwise."))?;
    let given = |name: &str| match composite.composite_attributes() {
        Some(Attr::Dict(attrs)) => attrs.get(name).cloned(),
        _ => None,
    };
    let attrs =
        row.attrs.iter().map(|def| Some((def.name.clone(), given(&def.name).or(def.default.clone())?)));
    let (attrs, operands): (Attrs, _) = (attrs.collect::<Option<_>>()?, graph.operands(op));
    let results = graph.types(graph.results(op));
    let signature = Signature { graph, operands, attrs: &attrs, regions: &[], results: Some(&results) };
    let is_counted =
        row.operands.len() == operands.len() && row.operands.iter().all(|def| def.arity == Arity::One);
    (is_counted && row.infer?(&signature).ok()? == results).then(|| NewOp {
        name: row.name.clone(),
        attrs,
        ..graph.like(op, operands)
    })
}

/// The op that JAX's call to a platform's math library stands for. Where sizes are open, a second operand repeats them.
/// `cwise.jax.compile` writes a check as a call too, since JAX accepts no op that it does not know.
pub fn called_op(graph: &Graph, op: Op) -> Option<NewOp> {
    let target =
        attrs::call_target(graph.attrs(op)).filter(|_| &**graph.name(op) == "stablehlo.custom_call")?;
    if target == CHECK {
        let attrs = Attrs::default().with("message", graph.attrs(op).get("backend_config")?.clone());
        return Some(NewOp { name: CHECK.into(), attrs, ..graph.like(op, graph.operands(op)) });
    }
    let name = match target.split_once('_')? {
        ("cpu" | "cu" | "hip", "lgamma_ffi") => "chlo.lgamma",
        ("cpu" | "cu" | "hip", "digamma_ffi") => "cwise.digamma",
        _ => return None,
    };
    let (&[x, ..], &[y]) = (graph.operands(op), graph.results(op)) else { return None };
    (graph.ty(x) == graph.ty(y) && graph.ty(x).elem()?.is_float() && graph.ty(x).quant().is_none())
        .then(|| NewOp { name: name.into(), attrs: Attrs::default(), regions: vec![], ..graph.like(op, [x]) })
}
