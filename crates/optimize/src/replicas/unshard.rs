//! Runs a program for several devices on one. Each op is written out once for each device whose operands differ, so an
//! exchange finds those of all devices and becomes plain slicing and joining.

use super::{EXCHANGE, MAX_GROWTH, OWN, check_growth, devices};
use crate::build::Builder;
use crate::checks::is_check;
use crate::conditions::{carry_verdicts, is_host_call};
use crate::entry;
use cwise_ir::table::Table;
use cwise_ir::{Block, Elem, Graph, NewOp, Op, Place, Result, Type, Value, bail, ensure};
use cwise_stablehlo::sharding::{self, Pattern};
use rustc_hash::FxHashMap;

/// The most values of all devices together that are kept track of.
const MAX_SHARES: usize = 32 * MAX_GROWTH;

/// For each device, a list of values. A single list holds for all.
type Shares = Vec<Vec<Value>>;

fn is_joint(graph: &Graph, op: Op) -> bool {
    matches!(&**graph.name(op), OWN | EXCHANGE)
}

/// The graph must have been through [`super::replicate`].
pub fn unshard(graph: &mut Graph, table: &Table) -> Result<()> {
    let function = entry(graph, None)?;
    let (body, count) = (graph.body(function), devices(graph, function));
    ["cwise.devices", "cwise.replicas", "cwise.partitions"]
        .iter()
        .for_each(|name| _ = graph.attrs_mut(function).remove(name));
    if !graph.walk(body).into_iter().any(|op| is_joint(graph, op)) {
        return Ok(());
    }
    carry_verdicts(graph);
    let (mut old, limit) = (Vec::from_iter(graph.ops(body)), graph.op_capacity() * 2 + MAX_GROWTH);
    let last = old.pop().expect("a verified function");
    let builder = Builder::before(graph, table, last);
    let results = Devices { builder, count, copies: FxHashMap::default(), shares: 0, limit, awake: vec![] }
        .block(body, &vec![])?;
    results[0].iter().enumerate().for_each(|(i, &result)| graph.set_operand(last, i, result));
    old.into_iter().rev().for_each(|op| graph.erase(op));
    crate::remove_dead_code(graph, table)
}

struct Devices<'a> {
    builder: Builder<'a>,
    count: usize,
    /// For each value, each device's copy, or the one that all have.
    copies: FxHashMap<Value, Vec<Value>>,
    shares: usize,
    limit: usize,
    /// For each device, whether it would really be in the block that is being written. Empty if all are.
    awake: Vec<Value>,
}

impl Devices<'_> {
    fn of(&self, device: usize, value: Value) -> Value {
        self.copies.get(&value).map_or(value, |copies| copies[device % copies.len()])
    }

    fn is_common(&self, values: &[Value]) -> bool {
        values.iter().all(|value| self.copies.get(value).is_none_or(|copies| copies.len() == 1))
    }

    fn each(&self, values: &[Value]) -> Shares {
        (0..self.count).map(|device| values.iter().map(|&value| self.of(device, value)).collect()).collect()
    }

    fn bind(&mut self, originals: Vec<Value>, shares: &Shares) {
        for (i, original) in originals.into_iter().enumerate().filter(|_| !shares.is_empty()) {
            let is_common = shares.iter().all(|share| share[i] == shares[0][i]);
            let copies = Vec::from_iter(shares.iter().map(|share| share[i]).take(if is_common {
                1
            } else {
                self.count
            }));
            self.shares += copies.len();
            self.copies.insert(original, copies);
        }
    }

    /// Writes out a block for all devices, and gives what it returns.
    fn block(&mut self, block: Block, arguments: &Shares) -> Result<Shares> {
        self.bind(self.builder.graph.arguments(block).to_vec(), arguments);
        let mut ops: Vec<Op> = self.builder.graph.ops(block).collect();
        ops.pop();
        for op in ops {
            let location = self.builder.graph.location(op).clone();
            self.builder.location = location.clone();
            let shares = self.op(op).map_err(|error| error.at(&location))?;
            self.bind(self.builder.graph.results(op).to_vec(), &shares);
        }
        Ok(self.each(self.builder.graph.returned(block)))
    }

    fn op(&mut self, op: Op) -> Result<Shares> {
        let graph = &*self.builder.graph;
        check_growth(graph, self.limit)?;
        ensure!(self.shares < MAX_SHARES, "its devices have more than {MAX_SHARES} values");
        match &**graph.name(op) {
            OWN => {
                Ok((0..self.count).map(|device| vec![self.of(device, graph.operands(op)[device])]).collect())
            }
            EXCHANGE => self.exchange(op),
            _ if !graph.with_nested(op).any(|inner| is_joint(graph, inner)) => {
                let is_unsafe = |inner: Op| {
                    &**graph.name(inner) == "stablehlo.while"
                        || is_check(graph, inner)
                        || is_host_call(graph, inner)
                };
                match !self.awake.is_empty() && graph.with_nested(op).any(is_unsafe) {
                    true => self.copy_if_awake(op),
                    false => Ok(self.copy(op)),
                }
            }
            "stablehlo.while" => self.joint_loop(op),
            "stablehlo.case" | "stablehlo.if" if self.is_common(graph.operands(op)) => {
                self.common_branches(op)
            }
            "stablehlo.case" | "stablehlo.if" => self.joint_branches(op),
            name => bail!("a collective cannot stand inside {name}"),
        }
    }

    fn copy(&mut self, op: Op) -> Shares {
        let inputs = self.builder.graph.inputs_of(op);
        let (mut made, count) = (FxHashMap::default(), if self.is_common(&inputs) { 1 } else { self.count });
        let each = (0..count).map(|device| {
            let own = Vec::from_iter(inputs.iter().map(|&input| self.of(device, input)));
            let results = made.entry(own).or_insert_with_key(|own: &Vec<Value>| {
                let mut copies = inputs.iter().copied().zip(own.iter().copied()).collect();
                let copy = self.builder.graph.copy_op(None, op, self.builder.place, &mut copies);
                self.builder.graph.results(copy).to_vec()
            });
            results.clone()
        });
        each.collect()
    }

    /// A loop may never end, and a check or a host call may fail, on the values of a device that would not have come to it.
    fn copy_if_awake(&mut self, op: Op) -> Result<Shares> {
        let inputs = self.builder.graph.inputs_of(op);
        let results = self.builder.graph.types(self.builder.graph.results(op));
        let guards = match self.is_common(&inputs) {
            true => vec![self.any(&self.awake.clone())?],
            false => self.awake.clone(),
        };
        let each = guards.into_iter().enumerate().map(|(device, guard)| {
            let taken = self.joint_region(&[], |this, _| {
                let mut copies = inputs.iter().map(|&input| (input, this.of(device, input))).collect();
                let copy = this.builder.graph.copy_op(None, op, this.builder.place, &mut copies);
                Ok(this.builder.graph.results(copy).to_vec())
            })?;
            let skipped = self
                .joint_region(&[], |this, _| results.iter().map(|ty| this.builder.splat(ty, 0)).collect())?;
            Ok(self.builder.add(NewOp {
                regions: vec![taken, skipped],
                ..NewOp::new("stablehlo.if", [guard], &results[..])
            }))
        });
        each.collect()
    }

    fn any(&mut self, each: &[Value]) -> Result<Value> {
        each[1..].iter().try_fold(each[0], |any, &one| self.builder.plain("stablehlo.or", &[any, one]))
    }

    /// Each device's condition, which holds only if the device is awake.
    fn and_awake(&mut self, mut conditions: Vec<Value>) -> Result<Vec<Value>> {
        for (condition, &awake) in conditions.iter_mut().zip(&self.awake) {
            *condition = self.builder.plain("stablehlo.and", &[*condition, awake])?;
        }
        Ok(conditions)
    }

    /// Like [`Self::block`], for a block that a device only enters where its condition holds.
    fn block_where(&mut self, conditions: &[Value], block: Block, arguments: &Shares) -> Result<Shares> {
        let awake = self.and_awake(conditions.to_vec())?;
        let outer = std::mem::replace(&mut self.awake, awake);
        let results = self.block(block, arguments);
        self.awake = outer;
        results
    }

    fn exchange(&mut self, op: Op) -> Result<Shares> {
        let graph = &*self.builder.graph;
        let (pattern, groups) = (Pattern::of(graph.attrs(op))?, sharding::groups(graph, graph.attrs(op))?);
        let (sent, ty) = (self.each(graph.operands(op)).concat(), graph.ty(graph.results(op)[0]).clone());
        let mut results = vec![vec![self.builder.splat(&ty, 0)?]; self.count];
        let (builder, dims) = (&mut self.builder, ty.dims().unwrap_or_default());
        for group in groups {
            if pattern == Pattern::Shift {
                results[group[1]][0] = sent[group[0]];
                continue;
            }
            let row = [&[1], &builder.dims(sent[0])?[..]].concat();
            let rows = group
                .iter()
                .map(|&device| builder.reshape(sent[device], &row))
                .collect::<Result<Vec<_>>>()?;
            let all = builder.join(&rows, 0)?;
            for (place, &device) in group.iter().enumerate() {
                results[device][0] = match pattern {
                    Pattern::Deal => builder
                        .part(all, 1, place, group.len())
                        .and_then(|column| builder.reshape(column, dims))?,
                    _ => all,
                };
            }
        }
        Ok(results)
    }

    /// A region over the carried values of all devices.
    fn joint_region(
        &mut self,
        initial: &[Value],
        build: impl FnOnce(&mut Self, Shares) -> Result<Vec<Value>>,
    ) -> Result<Vec<Block>> {
        let block = self.builder.graph.add_block(self.builder.graph.types(initial));
        let outer = std::mem::replace(&mut self.builder.place, Place::End(block));
        let operands = build(self, self.split(self.builder.graph.arguments(block)))?;
        self.builder.add(NewOp::new("stablehlo.return", operands, []));
        self.builder.place = outer;
        Ok(vec![block])
    }

    fn split(&self, values: &[Value]) -> Shares {
        let each = values.len() / self.count;
        (0..self.count).map(|device| values[device * each..][..each].to_vec()).collect()
    }

    /// Like `op`, with the results of all devices.
    fn joint_op(&mut self, op: Op, operands: Vec<Value>, regions: Vec<Vec<Block>>) -> Shares {
        let graph = &*self.builder.graph;
        let (name, results) = (graph.name(op).clone(), graph.types(&graph.results(op).repeat(self.count)));
        let joint = self.builder.add(NewOp { name, operands, results, regions, ..NewOp::default() });
        self.split(&joint)
    }

    /// Each device takes `new` where its condition holds, and else keeps what it has.
    fn choose(&mut self, conditions: &[Value], new: &Shares, kept: &mut Shares) -> Result<()> {
        for ((&condition, new), kept) in conditions.iter().zip(new).zip(kept) {
            for (&new, kept) in new.iter().zip(kept) {
                *kept = self.builder.plain("stablehlo.select", &[condition, new, *kept])?;
            }
        }
        Ok(())
    }

    /// One loop for all devices, which goes on while any of them does.
    fn joint_loop(&mut self, op: Op) -> Result<Shares> {
        let graph = &*self.builder.graph;
        let (initial, blocks) = (self.each(graph.operands(op)).concat(), graph.regions(op).concat());
        let condition = self.joint_region(&initial, |this, carried| {
            let each = this.block(blocks[0], &carried)?.concat();
            let each = this.and_awake(each)?;
            Ok(vec![this.any(&each)?])
        })?;
        let body = self.joint_region(&initial, |this, mut carried| {
            let goes_on = this.block(blocks[0], &carried)?.concat();
            let next = this.block_where(&goes_on, blocks[1], &carried)?;
            this.choose(&goes_on, &next, &mut carried).map(|()| carried.concat())
        })?;
        Ok(self.joint_op(op, initial, vec![condition, body]))
    }

    fn common_branches(&mut self, op: Op) -> Result<Shares> {
        let (selector, blocks) =
            (self.of(0, self.builder.graph.operands(op)[0]), self.builder.graph.regions(op).concat());
        let arm = |block| self.joint_region(&[], |this, _| Ok(this.block(block, &vec![])?.concat()));
        let regions = blocks.into_iter().map(arm).collect::<Result<_>>()?;
        Ok(self.joint_op(op, vec![selector], regions))
    }

    /// Groups of devices may take different branches, so all branches run and each device picks its own.
    fn joint_branches(&mut self, op: Op) -> Result<Shares> {
        let graph = &*self.builder.graph;
        let (selectors, mut blocks) = (self.each(graph.operands(op)).concat(), graph.regions(op).concat());
        let last = blocks.pop().expect("a verified op has a branch");
        let mut takes_last = vec![self.builder.splat(&Type::tensor([], Elem::Bool), 1)?; self.count];
        let mut others = vec![];
        for (index, block) in blocks.into_iter().enumerate() {
            let mut conditions = selectors.clone();
            for (selector, takes_last) in conditions.iter_mut().zip(&mut takes_last) {
                if self.builder.graph.ty(*selector).elem() == Some(Elem::I32) {
                    let index = self.builder.splat(&Type::tensor([], Elem::I32), index as u64)?;
                    *selector = self.builder.compare(*selector, "EQ", index)?;
                }
                // At most one of the conditions holds.
                *takes_last = self.builder.plain("stablehlo.xor", &[*takes_last, *selector])?;
            }
            others.push((self.block_where(&conditions, block, &vec![])?, conditions));
        }
        let mut results = self.block_where(&takes_last, last, &vec![])?;
        others.iter().try_for_each(|(taken, conditions)| self.choose(conditions, taken, &mut results))?;
        Ok(results)
    }
}
