//! The core's constants, functions and calls, for readers and passes that make them.

use cwise_ir::{Attr, Attrs, Block, Dense, Graph, Location, NewOp, Op, Place, Type, Value};

pub fn constant(value: Dense) -> NewOp {
    let ty = Type::tensor(value.shape(), value.elem());
    NewOp::new("stablehlo.constant", [], [ty]).with("value", Attr::Dense(value))
}

/// Makes `body` the module's last function, which returns `results`.
pub fn function(graph: &mut Graph, attrs: Attrs, body: Block, results: &[Value]) -> Op {
    graph.append(body, NewOp::new("func.return", results, []));
    let new = NewOp { attrs, regions: vec![vec![body]], ..NewOp::new("func.func", [], []) };
    let function = graph.insert(Place::End(graph.top()), new);
    graph.restate(function);
    function
}

pub fn public(name: &str) -> Attrs {
    Attrs::default().with("sym_name", Attr::Str(name.into()))
}

pub fn private(name: &str) -> Attrs {
    public(name).with("sym_visibility", Attr::Str("private".into()))
}

/// A region's block that only calls a function of these inputs and results, and the call.
pub fn calling(
    graph: &mut Graph,
    callee: Attr,
    [inputs, results]: [Vec<Type>; 2],
    at: &Location,
) -> (Block, Op) {
    let block = graph.add_block(inputs);
    let call = NewOp::new("func.call", graph.arguments(block), results).with("callee", callee).at(at);
    let call = graph.insert(Place::End(block), call);
    graph.append(block, NewOp::new("stablehlo.return", graph.results(call), []));
    (block, call)
}
