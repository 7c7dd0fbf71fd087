//! Copies ops into a function of their own.

use cwise_ir::{Attr, Copies, Graph, Op, Place, Value};
use cwise_stablehlo::build;

/// A module whose `main` computes `outputs` by `ops`, which read only each other's results and `inputs`.
pub fn extract(graph: &Graph, inputs: &[Value], ops: &[Op], outputs: &[Value]) -> Graph {
    let mut alone = Graph::default();
    let body = alone.add_block(graph.types(inputs));
    let mut copies = Copies::from_iter(inputs.iter().copied().zip(alone.arguments(body).iter().copied()));
    ops.iter().for_each(|&op| _ = alone.copy_op(Some(graph), op, Place::End(body), &mut copies));
    let results = Vec::from_iter(outputs.iter().map(|output| copies[output]));
    build::function(&mut alone, build::public("main"), body, &results);
    for &op in ops {
        let called = graph
            .with_nested(op)
            .flat_map(|op| graph.attrs(op).list("called_computations").unwrap_or_default());
        for callee in called {
            if let Attr::Symbol(name) = callee
                && let Some(function) = graph.symbol(name).filter(|_| alone.symbol(name).is_none())
            {
                alone.copy_op(Some(graph), function, Place::End(alone.top()), &mut Copies::default());
            }
        }
    }
    alone
}
