//! Runs a program for several devices on one. Sharding annotations are dropped. The body of an
//! `sdy.manual_computation` is written out once for each device, op by op in turn, so that a collective finds the
//! operands of all devices and becomes plain slicing, joining and arithmetic.

use crate::build::{Builder, ints, replace, types};
use crate::entry;
use cwise_ir::table::Table;
use cwise_ir::{Attr, Attrs, Block, Elem, Graph, NewOp, Op, Place, Result, Type, Value, bail, ensure};
use cwise_stablehlo::sharding::{self, Axes, Manual};
use rustc_hash::FxHashMap;

/// How many ops writing out the devices' shares may add to a module.
const MAX_GROWTH: usize = 500_000;

/// Ops and calls that only advise on placement, and return their operand if anything.
const ANNOTATIONS: [&str; 9] = [
    "sdy.sharding_constraint",
    "sdy.reshard",
    "sdy.propagation_barrier",
    "sdy.sharding_group",
    "sdy.data_flow_edge",
    "mhlo.copy",
    "Sharding",
    "LayoutConstraint",
    "annotate_device_placement",
];

/// For each device, a list of values.
type Shares = Vec<Vec<Value>>;

pub fn unshard(graph: &mut Graph, table: &Table) -> Result<()> {
    let body = graph.regions(entry(graph, None)?)[0][0];
    let mut shared = vec![];
    for op in graph.walk(body) {
        let operands = graph.operands(op);
        if ANNOTATIONS.contains(&graph.attrs(op).str("call_target_name").unwrap_or(graph.name(op)))
            && (graph.results(op).is_empty() || types(graph, operands) == types(graph, graph.results(op)))
        {
            let operands = operands.to_vec();
            replace(graph, op, &operands);
        } else if involves_devices(graph, table, op) {
            shared.push(op);
        }
    }
    let limit = graph.op_capacity() + MAX_GROWTH;
    for op in shared {
        if graph.block_of(op).is_some() {
            let location = graph.location(op).clone();
            let mut devices = Devices { builder: Builder::before(graph, table, op), values: vec![], limit };
            let results = devices.outermost(op).map_err(|error| error.at(&location))?;
            replace(graph, op, &results);
        }
    }
    let meshes: Vec<Op> = graph.ops(graph.top()).filter(|&op| &**graph.name(op) == "sdy.mesh").collect();
    meshes.into_iter().for_each(|op| graph.erase(op));
    Ok(())
}

fn involves_devices(graph: &Graph, table: &Table, op: Op) -> bool {
    let name = &**graph.name(op);
    name == "sdy.manual_computation" || table.get(name).is_some_and(|row| row.has_trait("collective"))
}

struct Devices<'a> {
    builder: Builder<'a>,
    /// For each device, its copy of each value. A value from outside is the same for all.
    values: Vec<FxHashMap<Value, Value>>,
    limit: usize,
}

impl Devices<'_> {
    /// Outside a manual computation there is one device.
    fn outermost(&mut self, op: Op) -> Result<Vec<Value>> {
        let graph = &*self.builder.graph;
        let is_manual = &**graph.name(op) == "sdy.manual_computation";
        let count = if is_manual { Manual::read(graph, graph.attrs(op))?.devices } else { 1 };
        self.values = vec![FxHashMap::default(); count];
        let results = if is_manual { self.manual(op, 1)? } else { self.collective(op)? };
        self.bind(self.builder.graph.results(op).to_vec(), &results)?;
        Ok(results[0].clone())
    }

    fn of(&self, device: usize, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| *self.values[device].get(value).unwrap_or(value)).collect()
    }

    fn operands(&self, op: Op) -> Shares {
        (0..self.values.len()).map(|device| self.of(device, self.builder.graph.operands(op))).collect()
    }

    fn bind(&mut self, originals: Vec<Value>, shares: &Shares) -> Result<()> {
        for (values, share) in self.values.iter_mut().zip(shares) {
            for (&original, &copy) in originals.iter().zip(share) {
                let (stated, found) = (self.builder.graph.ty(original), self.builder.graph.ty(copy));
                ensure!(
                    stated.meet(found).is_some(),
                    "on its mesh a value is {found}, but the model says {stated}"
                );
                values.insert(original, copy);
            }
        }
        Ok(())
    }

    /// Writes out a block for all devices, and gives what it returns.
    fn block(&mut self, block: Block, arguments: &Shares) -> Result<Shares> {
        self.bind(self.builder.graph.arguments(block).to_vec(), arguments)?;
        let mut ops: Vec<Op> = self.builder.graph.ops(block).collect();
        let Some(last) = ops.pop() else { bail!("a region is empty") };
        for op in ops {
            let location = self.builder.graph.location(op).clone();
            ensure!(
                self.builder.graph.op_capacity() < self.limit,
                "its devices would add more than {MAX_GROWTH} ops"
            );
            self.builder.location = location.clone();
            let results =
                self.op(op).and_then(|shares| self.bind(self.builder.graph.results(op).to_vec(), &shares));
            results.map_err(|error| error.at(&location))?;
        }
        Ok(self.operands(last))
    }

    fn op(&mut self, op: Op) -> Result<Shares> {
        let (graph, table) = (&*self.builder.graph, self.builder.table);
        let mut nested = graph.regions(op).iter().flatten().flat_map(|&block| graph.walk(block));
        let is_joint = nested.any(|inner| involves_devices(graph, table, inner));
        match &**graph.name(op) {
            "sdy.manual_computation" => self.manual(op, self.values.len()),
            _ if involves_devices(graph, table, op) => self.collective(op),
            _ if !is_joint => {
                Ok((0..self.values.len()).map(|device| self.copy(device, op, self.builder.place)).collect())
            }
            "stablehlo.while" => self.joint_loop(op),
            "stablehlo.case" | "stablehlo.if" => self.joint_branches(op),
            name => bail!("a collective cannot stand inside {name}"),
        }
    }

    fn copy_block(&mut self, device: usize, block: Block) -> Block {
        let graph = &mut *self.builder.graph;
        let copy = graph.add_block(types(graph, graph.arguments(block)));
        self.values[device]
            .extend(graph.arguments(block).iter().copied().zip(graph.arguments(copy).iter().copied()));
        for op in graph.ops(block).collect::<Vec<_>>() {
            let results = self.copy(device, op, Place::End(copy));
            self.values[device].extend(self.builder.graph.results(op).iter().copied().zip(results));
        }
        copy
    }

    fn copy(&mut self, device: usize, op: Op, place: Place) -> Vec<Value> {
        let mut regions = self.builder.graph.regions(op).to_vec();
        regions.iter_mut().flatten().for_each(|block| *block = self.copy_block(device, *block));
        let (operands, graph) = (self.of(device, self.builder.graph.operands(op)), &mut *self.builder.graph);
        let (name, attrs, location) =
            (graph.name(op).clone(), graph.attrs(op).clone(), graph.location(op).clone());
        let results = types(graph, graph.results(op));
        let copy = graph.insert(place, NewOp { name, operands, attrs, results, regions, location });
        graph.results(copy).to_vec()
    }

    /// Gives the whole results as the first `wanted` devices see them.
    fn manual(&mut self, op: Op, wanted: usize) -> Result<Shares> {
        let graph = &*self.builder.graph;
        let (manual, body) = (Manual::read(graph, graph.attrs(op))?, graph.regions(op)[0][0]);
        ensure!([1, self.values.len()].contains(&manual.devices), "its mesh differs from the one around it");
        let fits = (manual.inputs.len(), manual.outputs.len())
            == (graph.operands(op).len(), graph.results(op).len());
        ensure!(fits, "it needs a sharding for each operand and result");
        let mut inputs = self.operands(op);
        for (device, share) in inputs.iter_mut().enumerate() {
            for (x, cuts) in share.iter_mut().zip(&manual.inputs) {
                for (d, axes) in cuts.iter().enumerate() {
                    *x = self.builder.part(*x, d, axes.part_of(device), axes.parts())?;
                }
            }
        }
        let outputs = self.block(body, &inputs)?;
        let mut whole = vec![vec![]; wanted];
        for (i, cuts) in manual.outputs.iter().enumerate() {
            let parts: Vec<Value> = outputs.iter().map(|share| share[i]).collect();
            for (device, share) in whole.iter_mut().enumerate() {
                share.push(self.assemble(&parts, cuts, device)?);
            }
        }
        Ok(whole)
    }

    fn assemble(&mut self, parts: &[Value], cuts: &[Axes], device: usize) -> Result<Value> {
        let Some(d) = cuts.iter().rposition(|axes| axes.parts() > 1) else { return Ok(parts[device]) };
        let each =
            (0..cuts[d].parts()).map(|part| self.assemble(parts, &cuts[..d], cuts[d].holder(device, part)));
        let each = each.collect::<Result<Vec<_>>>()?;
        self.builder.join(&each, d)
    }

    /// A region over the carried values of all devices.
    fn joint_region(
        &mut self,
        initial: &Shares,
        build: impl FnOnce(&mut Self, Shares) -> Result<Vec<Value>>,
    ) -> Result<Vec<Block>> {
        let block = self.builder.graph.add_block(types(self.builder.graph, &initial.concat()));
        let outer = std::mem::replace(&mut self.builder.place, Place::End(block));
        let operands = build(self, self.split(self.builder.graph.arguments(block)))?;
        self.builder.insert(NewOp { name: "stablehlo.return".into(), operands, ..NewOp::default() });
        self.builder.place = outer;
        Ok(vec![block])
    }

    fn split(&self, values: &[Value]) -> Shares {
        let each = values.len() / self.values.len();
        (0..self.values.len()).map(|device| values[device * each..][..each].to_vec()).collect()
    }

    /// Each device takes `new` where its condition holds, and else keeps what it has.
    fn choose(&mut self, conditions: &Shares, new: &Shares, kept: &mut Shares) -> Result<()> {
        for ((condition, new), kept) in conditions.iter().zip(new).zip(kept) {
            for (&new, kept) in new.iter().zip(kept) {
                *kept = self.builder.plain("stablehlo.select", &[condition[0], new, *kept])?;
            }
        }
        Ok(())
    }

    /// One loop for all devices, which goes on while any of them does.
    fn joint_loop(&mut self, op: Op) -> Result<Shares> {
        let (initial, blocks) = (self.operands(op), self.builder.graph.regions(op).concat());
        let condition = self.joint_region(&initial, |this, carried| {
            let each = this.block(blocks[0], &carried)?.concat();
            Ok(vec![
                each[1..]
                    .iter()
                    .try_fold(each[0], |any, &one| this.builder.plain("stablehlo.or", &[any, one]))?,
            ])
        })?;
        let body = self.joint_region(&initial, |this, mut carried| {
            let (goes_on, next) = (this.block(blocks[0], &carried)?, this.block(blocks[1], &carried)?);
            this.choose(&goes_on, &next, &mut carried).map(|()| carried.concat())
        })?;
        let (operands, regions) = (initial.concat(), vec![condition, body]);
        let results = types(self.builder.graph, &operands);
        let joint = self.builder.insert(NewOp {
            name: "stablehlo.while".into(),
            operands,
            results,
            regions,
            ..NewOp::default()
        });
        Ok(self.split(self.builder.graph.results(joint)))
    }

    /// Groups of devices may take different branches, so all branches run and each device picks its own.
    fn joint_branches(&mut self, op: Op) -> Result<Shares> {
        let (selectors, mut blocks) = (self.operands(op), self.builder.graph.regions(op).concat());
        let last = blocks.pop().expect("a verified op has a branch");
        let mut results = self.block(last, &vec![])?;
        for (index, block) in blocks.into_iter().enumerate() {
            let mut conditions = selectors.clone();
            for selector in conditions.iter_mut().flatten() {
                if self.builder.graph.ty(*selector).elem() == Some(Elem::I32) {
                    let index = self.builder.splat(&Type::tensor([], Elem::I32), index as u64)?;
                    let attrs = Attrs::default().with("comparison_direction", Attr::Str("EQ".into()));
                    *selector = self.builder.op("stablehlo.compare", &[*selector, index], attrs, None)?;
                }
            }
            let taken = self.block(block, &vec![])?;
            self.choose(&conditions, &taken, &mut results)?;
        }
        Ok(results)
    }

    /// The devices that take part together. They are partitions of one replica.
    fn groups(&self, op: Op, kind: &str) -> Result<Vec<Vec<usize>>> {
        let (graph, count) = (&*self.builder.graph, self.values.len());
        let attrs = graph.attrs(op);
        let listed = match attrs.dense("source_target_pairs") {
            Some(pairs) => {
                pairs.bits().chunks(2).map(|pair| pair.iter().map(|&id| id as usize).collect()).collect()
            }
            None => sharding::groups(graph, attrs)?,
        };
        let has_channel = sharding::channel(attrs)? > 0;
        let counts_replicas = !has_channel
            || matches!(kind, "all_gather" | "all_reduce" | "reduce_scatter")
                && attrs.get("use_global_device_ids").is_none();
        if let Some(id) = listed.iter().flatten().find(|&&id| id >= if counts_replicas { 1 } else { count }) {
            let error = cwise_ir::Error::new(format!(
                "{} involves device {id}, which no mesh around it has",
                graph.name(op)
            ));
            return Err(error.help("write the parallel part with shard_map"));
        }
        Ok(match listed.first() {
            _ if !counts_replicas && !listed.is_empty() => listed,
            None if kind == "collective_permute" => vec![],
            _ if has_channel => vec![(0..count).collect()],
            group => (0..count).map(|device| vec![device; group.map_or(1, Vec::len)]).collect(),
        })
    }

    fn collective(&mut self, op: Op) -> Result<Shares> {
        let (name, attrs) = (self.builder.graph.name(op).clone(), self.builder.graph.attrs(op).clone());
        let (kind, inputs) = (name.trim_start_matches("stablehlo."), self.operands(op));
        let stated = types(self.builder.graph, self.builder.graph.results(op));
        ensure!(
            attrs.get("has_dynamic_root").is_none(),
            "{name} from a root that is not fixed is not supported"
        );
        // What a device has if nothing is sent to it.
        let mut results = vec![];
        for device in 0..inputs.len() {
            let bits = if kind == "partition_id" { device as u64 } else { 0 };
            results.push(stated.iter().map(|ty| self.builder.splat(ty, bits)).collect::<Result<Vec<_>>>()?);
        }
        let dimension = |name: &str| attrs.int(name).unwrap_or(0) as usize;
        for group in if kind.ends_with("_id") { vec![] } else { self.groups(op, kind)? } {
            for (i, ty) in stated.iter().enumerate().filter(|_| !group.is_empty()) {
                let sent: Vec<Value> = group.iter().map(|&device| inputs[device][i]).collect();
                let common = match kind {
                    "all_gather" => self.builder.join(&sent, dimension("all_gather_dim"))?,
                    "all_reduce" | "reduce_scatter" => self.combine(op, group[0], &sent, ty)?,
                    _ => sent[0],
                };
                for (rank, &device) in
                    group.iter().enumerate().skip(usize::from(kind == "collective_permute"))
                {
                    let mut part =
                        |x: Value, name: &str| self.builder.part(x, dimension(name), rank, group.len());
                    results[device][i] = match kind {
                        "reduce_scatter" => part(common, "scatter_dimension")?,
                        "all_to_all" => {
                            let parts = sent
                                .iter()
                                .map(|&x| part(x, "split_dimension"))
                                .collect::<Result<Vec<_>>>()?;
                            self.builder.join(&parts, dimension("concat_dimension"))?
                        }
                        _ => common,
                    };
                }
            }
        }
        Ok(results)
    }

    /// Combines tensors in order with the op's body, in the element type of `result`.
    fn combine(&mut self, op: Op, device: usize, sent: &[Value], result: &Type) -> Result<Value> {
        let mut total = None;
        for &(mut x) in sent {
            if self.builder.graph.ty(x).elem() != result.elem() {
                x = self.builder.op("stablehlo.convert", &[x], Attrs::default(), Some(result.clone()))?;
            }
            let Some(earlier) = total.replace(x) else { continue };
            let graph = &*self.builder.graph;
            let mut new =
                NewOp { operands: vec![earlier, x], results: types(graph, &[x]), ..NewOp::default() };
            match cwise_stablehlo::applied_op(graph, op) {
                Some(inner) => {
                    (new.name, new.attrs) = (graph.name(inner).clone(), graph.attrs(inner).clone())
                }
                None => {
                    new.name = "stablehlo.map".into();
                    new.attrs.set("dimensions", ints(0..self.builder.dims(x)?.len() as i64));
                    new.regions.push(vec![self.copy_block(device, graph.regions(op)[0][0])]);
                }
            }
            let combined = self.builder.insert(new);
            total = Some(self.builder.graph.results(combined)[0]);
        }
        Ok(total.expect("a group is not empty"))
    }
}
