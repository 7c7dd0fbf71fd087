//! Replaces calls and composites by the bodies of their functions, and drops optimization barriers.

use crate::entry::{functions, is_public, remove_unused_functions};
use crate::known_composite::named_op;
use cwise_ir::table::Table;
use cwise_ir::{Block, Error, Graph, MAX_NESTING, Name, NewOp, Op, Place, Result, Value, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many ops inlining may add to a module.
pub(crate) const MAX_GROWTH: usize = 500_000;
/// Layer names stop collecting the names of their callers at this length.
const LONGEST_PATH: usize = 200;

pub fn inline(graph: &mut Graph, table: &Table) -> Result<()> {
    let bodies = functions(graph)
        .filter_map(|(name, func)| Some((name.into(), *graph.regions(func).first()?.first()?)));
    let module = Module { table, bodies: bodies.collect() };
    let public = functions(graph).filter(|&(_, func)| is_public(graph, func));
    let roots: Vec<Block> = public.filter_map(|(name, _)| module.bodies.get(name).copied()).collect();
    module.check_growth(graph, &roots)?;
    let mut pending: Vec<Op> = roots.iter().flat_map(|&body| graph.walk(body)).collect();
    while let Some(op) = pending.pop() {
        let results = match module.callee(graph, op)? {
            Some(_) if let Some(new) = named_op(graph, table, op) => {
                let new = graph.insert(Place::Before(op), new);
                graph.results(new).to_vec()
            }
            Some((name, body)) => Copier::for_call(graph, op, name, &mut pending).body_before(body, op),
            None if &**graph.name(op) == "stablehlo.optimization_barrier" => graph.operands(op).to_vec(),
            None => continue,
        };
        for (old, new) in graph.results(op).to_vec().into_iter().zip(results) {
            graph.replace_uses(old, new);
        }
        graph.erase(op);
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

pub(crate) struct Copier<'a> {
    graph: &'a mut Graph,
    /// From the callee's values to their copies.
    values: FxHashMap<Value, Value>,
    /// The layer of the call.
    caller: Option<Name>,
    wants_gpu: Option<bool>,
    callee: Name,
    made: &'a mut Vec<Op>,
}

impl<'a> Copier<'a> {
    /// It adds each op that it makes to `made`.
    pub fn for_call(graph: &'a mut Graph, call: Op, callee: Name, made: &'a mut Vec<Op>) -> Copier<'a> {
        Copier {
            caller: graph.location(call).layer.clone(),
            wants_gpu: graph.location(call).wants_gpu,
            graph,
            values: FxHashMap::default(),
            callee,
            made,
        }
    }

    /// Copies all of a body but its return, and gives what it returns.
    pub fn body_before(&mut self, body: Block, call: Op) -> Vec<Value> {
        self.values.extend(
            self.graph.arguments(body).iter().copied().zip(self.graph.operands(call).iter().copied()),
        );
        let mut ops: Vec<Op> = self.graph.ops(body).collect();
        let last = ops.pop();
        ops.into_iter().for_each(|op| self.op(op, Place::Before(call)));
        last.map_or(vec![], |last| self.operands(last))
    }

    fn operands(&self, op: Op) -> Vec<Value> {
        self.graph.operands(op).iter().map(|value| self.values[value]).collect()
    }

    pub fn block(&mut self, block: Block) -> Block {
        let arguments = self.graph.arguments(block).to_vec();
        let types: Vec<_> = arguments.iter().map(|&value| self.graph.ty(value).clone()).collect();
        let copy = self.graph.add_block(types);
        self.values.extend(arguments.into_iter().zip(self.graph.arguments(copy).iter().copied()));
        self.graph.ops(block).collect::<Vec<_>>().into_iter().for_each(|op| self.op(op, Place::End(copy)));
        copy
    }

    fn op(&mut self, op: Op, place: Place) {
        let mut regions = self.graph.regions(op).to_vec();
        regions.iter_mut().flatten().for_each(|block| *block = self.block(*block));
        let (graph, mut location) = (&*self.graph, self.graph.location(op).clone());
        location.layer = Some(match (&self.caller, location.layer) {
            (Some(outer), Some(inner)) if outer.len() < LONGEST_PATH && !inner.starts_with(&**outer) => {
                format!("{outer}/{inner}").into()
            }
            (outer, inner) => inner.or(outer.clone()).unwrap_or(self.callee.clone()),
        });
        location.wants_gpu = location.wants_gpu.or(self.wants_gpu);
        let (name, attrs, operands) = (graph.name(op).clone(), graph.attrs(op).clone(), self.operands(op));
        let results = graph.results(op).iter().map(|&value| graph.ty(value).clone()).collect();
        let copy = self.graph.insert(place, NewOp { name, operands, attrs, results, regions, location });
        self.values
            .extend(self.graph.results(op).iter().copied().zip(self.graph.results(copy).iter().copied()));
        self.made.push(copy);
    }
}
