//! Replaces calls and composites by the bodies of their functions, and drops optimization barriers.

use crate::entry::{functions, remove_unused_functions};
use crate::known_composite::{called_op, named_op};
use cwise_ir::table::Table;
use cwise_ir::{Block, Copies, Error, Graph, Location, MAX_NESTING, Name, Op, Place, Result, Value, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many ops a pass that copies them may add to a module.
pub(crate) const MAX_GROWTH: usize = 500_000;
/// Layer names stop collecting the names of their callers at this length.
const LONGEST_PATH: usize = 200;

pub fn inline(graph: &mut Graph, table: &Table) -> Result<()> {
    let bodies = functions(graph)
        .filter_map(|(name, func)| Some((name.into(), *graph.regions(func).first()?.first()?)));
    let module = Module { table, bodies: bodies.collect() };
    let public = functions(graph).filter(|&(_, func)| graph.is_public(func));
    let roots: Vec<Block> = public.filter_map(|(name, _)| module.bodies.get(name).copied()).collect();
    module.check_growth(graph, &roots)?;
    let mut pending: Vec<Op> = roots.iter().flat_map(|&body| graph.walk(body)).collect();
    while let Some(op) = pending.pop() {
        let results = match module.callee(graph, op)? {
            Some(_) if let Some(new) = named_op(graph, table, op) => graph.add(Place::Before(op), new),
            Some((name, body)) => {
                let (results, made) = Call::new(graph, op, name).inline(graph, body);
                pending.extend(made);
                results
            }
            None if &**graph.name(op) == "stablehlo.optimization_barrier" => graph.operands(op).to_vec(),
            None if let Some(new) = called_op(graph, op) => graph.add(Place::Before(op), new),
            None => continue,
        };
        graph.replace(op, &results);
    }
    remove_unused_functions(graph);
    Ok(())
}

struct Module<'a> {
    table: &'a Table,
    bodies: FxHashMap<Name, Block>,
}

/// How many ops a block holds and how deeply they nest, once its calls are inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    ops: usize,
    depth: usize,
}

impl Module<'_> {
    fn callee(&self, graph: &Graph, op: Op) -> Result<Option<(Name, Block)>> {
        let Some(name) = self.table.get(graph.name(op)).and_then(|row| row.callee(graph.attrs(op))) else {
            return Ok(None);
        };
        let missing = || Error::new(format!("the function {name:?} has no body")).at(graph.location(op));
        self.bodies.get_key_value(name).map(|(name, &body)| Some((name.clone(), body))).ok_or_else(missing)
    }

    /// Refuses recursion, and calls that multiply beyond the limits, before any op is copied.
    fn check_growth(&self, graph: &Graph, roots: &[Block]) -> Result<()> {
        let (mut extents, mut entered) = (FxHashMap::default(), FxHashSet::default());
        let mut pending: Vec<(Block, bool)> = roots.iter().map(|&body| (body, false)).collect();
        while let Some((body, are_callees_done)) = pending.pop() {
            if are_callees_done {
                extents.insert(body, self.extent(graph, body, &extents)?);
            } else if entered.insert(body) {
                pending.push((body, true));
                for op in graph.walk(body) {
                    let Some((name, callee)) = self.callee(graph, op)? else { continue };
                    if entered.contains(&callee) && !extents.contains_key(&callee) {
                        let error = Error::new(format!("the function {name:?} calls itself"));
                        return Err(error.help("write the recursion as a loop").at(graph.location(op)));
                    }
                    pending.push((callee, false));
                }
            }
        }
        let total = roots.iter().fold(0, |total: usize, root| total.saturating_add(extents[root].ops));
        ensure!(
            total <= graph.op_capacity() + MAX_GROWTH,
            "inlining its calls would add more than {MAX_GROWTH} ops to the model"
        );
        let is_shallow = roots.iter().all(|root| extents[root].depth < MAX_NESTING);
        ensure!(
            is_shallow,
            "with its calls inlined, the model's regions would nest deeper than {MAX_NESTING}"
        );
        Ok(())
    }

    fn extent(&self, graph: &Graph, block: Block, known: &FxHashMap<Block, Extent>) -> Result<Extent> {
        let mut total = Extent::default();
        let mut add = |part: Extent, deeper: usize| {
            total = Extent {
                ops: total.ops.saturating_add(part.ops),
                depth: total.depth.max(part.depth + deeper),
            }
        };
        for op in graph.ops(block) {
            add(Extent { ops: 1, depth: 0 }, 0);
            add(self.callee(graph, op)?.map_or_else(Extent::default, |(_, body)| known[&body]), 0);
            for &inner in graph.regions(op).iter().flatten() {
                add(self.extent(graph, inner, known)?, 1);
            }
        }
        Ok(total)
    }
}

/// A call, whose place in the model is handed on to the copies of its callee's ops.
pub(crate) struct Call {
    op: Op,
    location: Location,
    callee: Name,
}

impl Call {
    pub fn new(graph: &Graph, op: Op, callee: Name) -> Call {
        Call { op, location: graph.location(op).clone(), callee }
    }

    /// Copies all of a body but its return before the call. Gives what it returns, and the new ops.
    pub fn inline(&self, graph: &mut Graph, body: Block) -> (Vec<Value>, Vec<Op>) {
        let given = graph.arguments(body).iter().copied().zip(graph.operands(self.op).iter().copied());
        let (mut copies, first) = (Copies::from_iter(given), graph.op_capacity());
        for op in Vec::from_iter(graph.ops(body).filter(|&op| !graph.is_last(op))) {
            graph.copy_op(None, op, Place::Before(self.op), &mut copies);
        }
        (graph.returned(body).iter().map(|value| copies[value]).collect(), self.adopt(graph, first))
    }

    pub fn copy(&self, graph: &mut Graph, body: Block) -> Block {
        let (first, copy) = (graph.op_capacity(), graph.copy_block(None, body, &mut Copies::default()));
        self.adopt(graph, first);
        copy
    }

    /// Places the ops from the number `first` on under this call, and lists them.
    fn adopt(&self, graph: &mut Graph, first: usize) -> Vec<Op> {
        let made = Vec::from_iter((first..graph.op_capacity()).map(Op::from_index));
        for &op in &made {
            let location = graph.location_mut(op);
            location.layer = Some(match (&self.location.layer, location.layer.take()) {
                (Some(outer), Some(inner)) if outer.len() < LONGEST_PATH && !inner.starts_with(&**outer) => {
                    format!("{outer}/{inner}").into()
                }
                (outer, inner) => inner.or(outer.clone()).unwrap_or(self.callee.clone()),
            });
            location.wants_gpu = location.wants_gpu.or(self.location.wants_gpu);
        }
        made
    }
}
