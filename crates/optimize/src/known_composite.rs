//! A `stablehlo.composite` that is named after a `chlo` or `cwise` op is that op, which is faster or more exact
//! than the decomposition that came with it.

use cwise_ir::table::{Arity, Signature, Table};
use cwise_ir::{Attr, Attrs, Graph, NewOp, Op};

/// The op that a composite names, if its operands, attributes and results fit that op's row.
pub fn named_op(graph: &Graph, table: &Table, op: Op) -> Option<NewOp> {
    let name = graph.attrs(op).str("name").filter(|_| &**graph.name(op) == "stablehlo.composite")?;
    let row = table.get(name).filter(|_| name.starts_with("chlo.") || name.starts_with("cwise."))?;
    let given = |name: &str| match graph.attrs(op).get("composite_attributes") {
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
