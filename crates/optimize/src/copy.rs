//! Copies ops, within their graph or into a function of their own.

use crate::build::types;
use cwise_ir::{Attr, Attrs, Block, Graph, NewOp, Op, Place, Type, Value};
use rustc_hash::FxHashMap;

/// What stands for each value in the copy. One that is not here stands for itself.
pub type Copies = FxHashMap<Value, Value>;

/// `from` is the graph to read, unless that is `to`.
fn op_into(from: Option<&Graph>, to: &mut Graph, op: Op, place: Place, copies: &mut Copies) -> Op {
    let mut regions = from.unwrap_or(to).regions(op).to_vec();
    regions.iter_mut().flatten().for_each(|block| *block = block_into(from, to, *block, copies));
    let source = from.unwrap_or(to);
    let operands =
        source.operands(op).iter().map(|operand| *copies.get(operand).unwrap_or(operand)).collect();
    let (name, attrs, location) =
        (source.name(op).clone(), source.attrs(op).clone(), source.location(op).clone());
    let results = types(source, source.results(op));
    let copy = to.insert(place, NewOp { name, operands, attrs, results, regions, location });
    copies.extend(from.unwrap_or(to).results(op).iter().copied().zip(to.results(copy).iter().copied()));
    copy
}

fn block_into(from: Option<&Graph>, to: &mut Graph, block: Block, copies: &mut Copies) -> Block {
    let source = from.unwrap_or(to);
    let (arguments, ops) = (source.arguments(block).to_vec(), Vec::from_iter(source.ops(block)));
    let copy = to.add_block(types(source, &arguments));
    copies.extend(arguments.into_iter().zip(to.arguments(copy).iter().copied()));
    ops.into_iter().for_each(|op| _ = op_into(from, to, op, Place::End(copy), copies));
    copy
}

pub fn copy_op(graph: &mut Graph, op: Op, place: Place, copies: &mut Copies) -> Op {
    op_into(None, graph, op, place, copies)
}

pub fn copy_block(graph: &mut Graph, block: Block, copies: &mut Copies) -> Block {
    block_into(None, graph, block, copies)
}

/// A module whose `main` computes `outputs` by `ops`, which read only each other's results and `inputs`.
pub fn extract(graph: &Graph, inputs: &[Value], ops: &[Op], outputs: &[Value]) -> Graph {
    let mut alone = Graph::default();
    let body = alone.add_block(types(graph, inputs));
    let mut copies = Copies::from_iter(inputs.iter().copied().zip(alone.arguments(body).iter().copied()));
    ops.iter().for_each(|&op| _ = op_into(Some(graph), &mut alone, op, Place::End(body), &mut copies));
    let operands = outputs.iter().map(|output| copies[output]).collect();
    alone.insert(Place::End(body), NewOp { name: "func.return".into(), operands, ..NewOp::default() });
    let signature = Type::Function(types(graph, inputs).into(), types(graph, outputs).into());
    let attrs = Attrs::default()
        .with("sym_name", Attr::Str("main".into()))
        .with("function_type", Attr::Type(signature));
    let function = NewOp { name: "func.func".into(), attrs, regions: vec![vec![body]], ..NewOp::default() };
    alone.insert(Place::End(alone.top()), function);
    alone
}
