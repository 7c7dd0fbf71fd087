//! Every device runs the whole entry, but what the user wrote outside a manual computation must have its effect once.

use super::MANUAL;
use crate::build::Builder;
use cwise_ir::{Elem, Graph, NewOp, Op, Result, Type, Value};
use cwise_stablehlo::sharding::{Manual, Pattern};

/// How many run a program that is yet to go through [`super::replicate`].
#[derive(Clone, Copy)]
pub(crate) struct Devices(usize);

pub(crate) fn manual_devices(graph: &Graph) -> Result<Devices> {
    let mut count = 1;
    for op in graph.walk(graph.top()).into_iter().filter(|&op| &**graph.name(op) == MANUAL) {
        count = count.max(Manual::read(graph, graph.attrs(op))?.devices);
    }
    Ok(Devices(count))
}

impl Devices {
    /// What `work` builds in the place of `op`. Outside a manual computation only the first device runs it, and hands the
    /// results to the others.
    pub fn once_unless_manual(
        self,
        builder: &mut Builder,
        op: Op,
        work: impl FnOnce(&mut Builder) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let graph = &*builder.graph;
        let mut owners = std::iter::successors(graph.owner(op), |&op| graph.owner(op));
        if self.0 == 1 || owners.any(|owner| &**graph.name(owner) == MANUAL) {
            return work(builder);
        }
        let truth = Type::tensor([], Elem::Bool);
        let mut each = vec![builder.splat(&truth, 0)?; self.0];
        each[0] = builder.splat(&truth, 1)?;
        let is_first = builder.own(&each)?;

        let on_first = builder.region(&[], |builder, _| work(builder))?;
        let types = builder.graph.types(builder.graph.returned(on_first[0]));
        let on_others =
            builder.region(&[], |builder, _| types.iter().map(|ty| builder.splat(ty, 0)).collect())?;
        let branch =
            NewOp { regions: vec![on_first, on_others], ..NewOp::new("stablehlo.if", [is_first], types) };
        let mut results = builder.add(branch);
        for result in &mut results {
            let of_all = builder.exchange(Pattern::Gather, *result, &[Vec::from_iter(0..self.0)])?;
            *result = builder.row(of_all, 0)?;
        }
        Ok(results)
    }
}
