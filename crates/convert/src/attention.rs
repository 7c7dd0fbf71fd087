//! Attention as the composite that accelerators know.

use crate::control::function;
use crate::edit;
use cwise_ir::{Attr, Attrs, Graph, Place};

const ATTENTION: &str = "odml.scaled_dot_product_attention";

/// Keeps StableHLO's attention composites from being inlined before they are recognised.
pub fn mark_attention(graph: &mut Graph) {
    for op in edit::ops(graph) {
        let (mut attrs, operands) = (graph.attrs(op).clone(), graph.operands(op).to_vec());
        if let ("stablehlo.composite", Some(ATTENTION), &[result]) =
            (&**graph.name(op), attrs.str("name"), graph.results(op))
        {
            if let Some(Attr::Dict(given)) = attrs.remove("composite_attributes") {
                given.iter().for_each(|(name, attr)| attrs.set(name.clone(), attr.clone()));
            }
            let marked = edit::add(graph, op, "tfl.composite", &operands, attrs, graph.ty(result).clone());
            graph.replace(op, &[marked]);
        }
    }
}

/// Wraps each attention in the composite that accelerators know, with the op itself as its decomposition.
pub fn wrap_attention(graph: &mut Graph) {
    for op in edit::ops(graph) {
        if !matches!(&**graph.name(op), "cwise.attention" | "tfl.scaled_dot_product_attention") {
            continue;
        }
        let (operands, result) = (graph.operands(op).to_vec(), graph.results(op)[0]);
        let mut attrs = Attrs::default().with("name", Attr::Str(ATTENTION.into()));
        for (name, attr) in graph.attrs(op).iter().filter(|(name, _)| graph.attrs(op).float(name) > Some(0.0))
        {
            attrs.set(name.clone(), attr.clone());
        }
        let wrapper = edit::add(graph, op, "tfl.composite", &operands, attrs, graph.ty(result).clone());
        graph.replace_uses(result, wrapper);
        let block = graph.add_block(graph.types(&operands));
        graph.move_op(op, Place::End(block));
        (0..operands.len()).for_each(|at| graph.set_operand(op, at, graph.arguments(block)[at]));
        let decomposition = function(graph, "attention", block, vec![result]);
        graph.attrs_mut(graph.producer(wrapper).expect("just made")).set("decomposition", decomposition);
    }
}
