//! Puts the stored nodes' work in order, and lets a tensor take over the buffer of one that has just died.

use super::group::Group;
use super::pipeline::Chain;
use super::{Kernel, Place, Plan, Role, Step, Work};
use crate::flow::{Id, Kind, Region};
use cwise_ir::Layout;
use rustc_hash::FxHashMap;

struct Sequencer<'p> {
    plan: &'p mut Plan,
    /// For each tensor, the last node that reads it. It is `NEVER` if a loop may read it again, or it has been
    /// taken over.
    last_readers: Vec<Id>,
    steps: Vec<Step>,
    group: Group,
    /// The tensors that are computed into each host's buffer.
    guests: FxHashMap<Id, Vec<Id>>,
    /// Kernels that come before `group`, and may yet become a pipeline.
    chain: Vec<Kernel>,
    /// Directly within a loop, the copies that pack what is the same in all its rounds.
    before_loop: Option<Vec<Work>>,
}

const NEVER: Id = Id(usize::MAX);

/// The steps of a function, whose yields end up in `outputs`.
pub fn order(plan: &mut Plan, top: &Region, outputs: &[Id]) -> Vec<Step> {
    let mut last_readers = vec![Id(0); plan.flow.nodes.len()];
    let mut note = |leaf: Id, reader: Id| last_readers[leaf.0] = last_readers[leaf.0].max(reader);
    for id in (0..plan.flow.nodes.len())
        .map(Id)
        .filter(|&id| matches!(plan.role(id), Role::Register | Role::Stored))
    {
        for read in plan.own_reads(id).list {
            note(read.leaf, if plan.flow[read.leaf].scope == plan.flow[id].scope { id } else { NEVER });
        }
        // The carried values are the loop's results once its condition fails, so that must leave them as they are.
        if let Kind::While(looped) = &plan.flow[id].kind {
            let after = looped.body.nodes.first().copied().unwrap_or(id);
            looped.carried.iter().for_each(|&param| note(param, after));
        }
        let regions = match &plan.flow[id].kind {
            Kind::While(looped) => vec![&looped.condition, &looped.body],
            Kind::Case(case) => case.arms.iter().collect(),
            _ => vec![],
        };
        regions.iter().flat_map(|region| &region.yields).for_each(|&yielded| note(yielded, NEVER));
    }
    top.yields.iter().for_each(|&yielded| note(yielded, NEVER));
    let mut guests = FxHashMap::<Id, Vec<Id>>::default();
    plan.places.iter().for_each(|(&id, place)| guests.entry(place.buffer).or_default().push(id));
    let mut sequencer = Sequencer {
        plan,
        last_readers,
        steps: vec![],
        group: Group::default(),
        guests,
        chain: vec![],
        before_loop: None,
    };
    sequencer.nested(|sequencer| sequencer.region(top, outputs))
}

impl Sequencer<'_> {
    /// The steps that `add` adds.
    fn nested(&mut self, add: impl FnOnce(&mut Self)) -> Vec<Step> {
        self.flush();
        let outer = std::mem::take(&mut self.steps);
        add(self);
        self.flush();
        std::mem::replace(&mut self.steps, outer)
    }

    fn region(&mut self, region: &Region, results: &[Id]) {
        region.nodes.iter().for_each(|&id| self.node(id));
        region.yields.iter().zip(results).for_each(|(&value, &result)| self.copy(value, result));
    }

    fn node(&mut self, id: Id) {
        let (plan, role) = (&*self.plan, self.plan.role(id));
        match &plan.flow[id].kind {
            _ if matches!(role, Role::Dead | Role::Inline) || plan.is_given(id) => {}
            Kind::Held | Kind::Result(_) => {}
            _ if role == Role::Register => {
                let is_awaited = |leaf: Id| {
                    self.group.written.contains(&leaf)
                        || self
                            .chain
                            .last()
                            .is_some_and(|_| plan.role(leaf) == Role::Stored && !plan.is_given(leaf))
                };
                if plan.own_reads(id).list.iter().any(|read| is_awaited(read.leaf)) {
                    self.flush();
                }
                self.steps.push(Step::Register(id));
            }
            _ if plan.contracts.contains_key(&id) => {
                let inner = plan.contracts[&id];
                self.end_group();
                if let Kind::Transform(transform) = &self.plan.flow[inner].kind {
                    let squares = transform.layouts[0].shape[..3].iter().product();
                    return self.link(vec![Work::Transform { root: id, node: inner }], squares);
                }
                let Kind::Contract(contract) = &self.plan.flow[inner].kind else {
                    unreachable!("a contraction")
                };
                let is_invariant = self.plan.flow[contract.operands[1]].scope != self.plan.flow[inner].scope;
                let (tiling, packing) = self.plan.tile(id, inner, is_invariant && self.before_loop.is_some());
                match &mut self.before_loop {
                    Some(copies) if is_invariant => copies.extend(packing),
                    _ => packing.into_iter().for_each(|copy| self.link(vec![copy], 1)),
                }
                self.link(vec![Work::Contract { root: id, contract: inner, tiling: Box::new(tiling) }], 1);
            }
            // The inside is written twice, so workers could not repeat each other's rows.
            Kind::Pad(pad) if pad.fills_all => {
                self.flush();
                self.at_once(Work::Border(id));
                self.pieces(id);
            }
            Kind::Pad(_) => {
                self.end_group();
                self.link(vec![Work::Border(id)], 1);
                self.pieces(id);
            }
            Kind::Concat { .. } if !plan.is_interleaved(id) => self.pieces(id),
            Kind::Update { base, piece, layout, shift } => {
                let (base, others) = (*base, [*piece, *shift]);
                let update =
                    Work::Copy { value: *piece, into: id, layout: layout.merged(), shift: Some(*shift) };
                self.start_from(id, &[base], &[id], &others);
                self.at_once(update);
            }
            Kind::Reduce(_) => self.work(Work::Reduce(id)),
            Kind::Scatter(scatter) => {
                let others = [&scatter.updates[..], &[scatter.shift], &scatter.body.captures].concat();
                self.start_from(id, &scatter.bases.clone(), &scatter.results.clone(), &others);
                self.at_once(Work::Scatter(id));
            }
            Kind::While(_) => self.while_loop(id),
            Kind::Case(_) => self.case(id),
            _ => self.work(Work::Compute(id)),
        }
    }

    fn pieces(&mut self, host: Id) {
        self.end_group();
        for (value, layout) in self.plan.pieces(host) {
            if !self.plan.is_hosted(value, host, &layout) {
                self.link(vec![Work::Copy { value, into: host, layout, shift: None }], 1);
            }
        }
    }

    fn while_loop(&mut self, node: Id) {
        let Kind::While(looped) = &self.plan.flow[node].kind else { unreachable!("a loop") };
        let (inits, carried, results) =
            (looped.inits.clone(), looped.carried.clone(), looped.results.clone());
        let (condition, body) = (looped.condition.clone(), looped.body.clone());
        self.start_from(node, &inits, &results, &[]);
        for (&param, &result) in carried.iter().zip(&results) {
            self.plan.places.insert(param, self.plan.place(result));
        }
        let (nexts, outer) = (body.yields.clone(), self.before_loop.replace(vec![]));
        let [condition, body] =
            [condition, body].map(|region| self.nested(|sequencer| sequencer.region(&region, &[])));
        let carry = self.nested(|sequencer| sequencer.hand_over(nexts, &carried));
        std::mem::replace(&mut self.before_loop, outer)
            .into_iter()
            .flatten()
            .for_each(|copy| self.at_once(copy));
        self.steps.push(Step::While { node, condition, body, carry });
    }

    fn case(&mut self, node: Id) {
        let Kind::Case(case) = &self.plan.flow[node].kind else { unreachable!("a branch") };
        let (arms, params, results) = (case.arms.clone(), case.params.clone(), case.results.clone());
        let (started, inits): (Vec<Id>, Vec<Id>) =
            case.inits.iter().map(|&(number, init)| (results[number], init)).unzip();
        self.start_from(node, &inits, &started, &[]);
        for (&param, &result) in params.iter().flat_map(|params| params.iter().zip(&started)) {
            self.plan.places.insert(param, self.plan.place(result));
        }
        let outer = self.before_loop.take();
        let arm = |arm: Region| {
            self.nested(|sequencer| {
                sequencer.region(&arm, &[]);
                sequencer.flush();
                sequencer.hand_over(arm.yields, &results);
            })
        };
        let arms = arms.into_iter().map(arm).collect();
        self.before_loop = outer;
        self.steps.push(Step::Case { node, arms });
    }

    /// Copies values to their targets. They may trade places, so one that is in another's buffer is moved out first.
    fn hand_over(&mut self, mut values: Vec<Id>, targets: &[Id]) {
        let buffers: Vec<Id> = targets.iter().map(|&target| self.plan.place(target).buffer).collect();
        for (value, (&target, &own)) in values.iter_mut().zip(targets.iter().zip(&buffers)) {
            let buffer = self.plan.place(*value).buffer;
            if self.plan.role(target) == Role::Stored && buffer != own && buffers.contains(&buffer) {
                let moved = self.plan.twin(*value);
                self.copy(std::mem::replace(value, moved), moved);
            }
        }
        values.iter().zip(targets).for_each(|(&value, &target)| self.copy(value, target));
    }

    /// Fills the results of `stage`, which it goes on to change while it reads `others`, with `values`.
    fn start_from(&mut self, stage: Id, values: &[Id], results: &[Id], others: &[Id]) {
        self.flush();
        let still_read = self.plan.reads(others).list;
        for (&value, &result) in values.iter().zip(results) {
            if still_read.iter().all(|read| read.leaf != value) {
                self.take_over(value, result, stage);
            }
            self.copy(value, result);
        }
    }

    /// Puts `heir` in the buffer of `value`, if `stage` is the last to read that.
    fn take_over(&mut self, value: Id, heir: Id, stage: Id) -> bool {
        let plan = &mut *self.plan;
        let place = plan.place(value);
        let are_alike = plan.flow[value].count == plan.flow[heir].count
            && plan.flow[value].bytes() == plan.flow[heir].bytes();
        // The pieces of a padding or concatenation share its buffer, and may outlive it.
        let is_shared = plan.hosts.contains(&place.buffer);
        let are_stored =
            plan.role(value) == Role::Stored && plan.role(heir) == Role::Stored && !plan.is_given(value);
        let is_possible = are_stored
            && are_alike
            && !is_shared
            && self.last_readers[value.0] == stage
            && !plan.places.contains_key(&heir);
        if is_possible {
            self.last_readers[value.0] = NEVER;
            plan.places.insert(heir, Place::whole(place.buffer));
        }
        is_possible
    }

    /// Copies a tensor to a stored one, unless it is there already.
    fn copy(&mut self, value: Id, into: Id) {
        self.flush();
        let (plan, count) = (&*self.plan, self.plan.flow[into].count);
        if plan.role(into) == Role::Stored && count > 0 && plan.place(value).buffer != plan.place(into).buffer
        {
            self.at_once(Work::Copy { value, into, layout: Layout::dense(&[count]), shift: None });
        }
    }

    fn work(&mut self, work: Work) {
        if let Err(work) = self.group.join(self.plan, work) {
            self.end_group();
            if let Err(work) = self.group.join(self.plan, work) {
                self.link(vec![work], 1);
            }
        }
    }

    fn end_group(&mut self) {
        let group = std::mem::take(&mut self.group);
        match group.blocks(self.plan) {
            Some(blocks) => self.link(group.works, blocks),
            None => group.works.into_iter().for_each(|work| self.link(vec![work], 1)),
        }
    }

    fn link(&mut self, works: Vec<Work>, blocks: i64) {
        self.chain.push(self.plan.kernel(works, blocks, &self.last_readers));
    }

    fn at_once(&mut self, work: Work) {
        self.alone(self.plan.kernel(vec![work], 1, &self.last_readers));
    }

    /// Turns all waiting work into steps.
    fn flush(&mut self) {
        self.end_group();
        let (plan, mut chain) = (&*self.plan, std::mem::take(&mut self.chain));
        let written = chain.iter().flat_map(|kernel| &kernel.works).flat_map(|work| plan.written(work));
        let written: Vec<Id> = written.collect();
        let wholes: Vec<i64> = chain.iter().map(|kernel| kernel.blocks).collect();
        let mut stretches = vec![];
        if chain.len() > 1 && written.iter().any(|&id| plan.miss_rate(plan.flow[id].bytes()) > 0.0) {
            for kernel in chain.iter_mut().filter(|kernel| kernel.works.len() == 1 && kernel.blocks == 1) {
                kernel.blocks = plan.slices(&kernel.works[0]);
            }
            let nodes = written.iter().copied().filter(|id| id.0 < self.last_readers.len());
            let nodes = nodes.clone().min().unwrap_or(NEVER)..=nodes.max().unwrap_or(Id(0));
            let is_within = |&id: &Id| {
                self.last_readers.get(id.0).is_none_or(|reader| nodes.contains(&id) && nodes.contains(reader))
            };
            let is_private = |buffer: Id| {
                let is_begun = matches!(&plan.flow[buffer].kind, Kind::Pad(pad) if pad.fills_all);
                !is_begun
                    && !plan.outputs.contains_key(&buffer)
                    && self
                        .guests
                        .get(&buffer)
                        .map_or(is_within(&buffer), |guests| guests.iter().all(is_within))
            };
            stretches = Chain::new(plan, &chain, is_private).cut();
        }
        let (mut kernels, mut stretches) =
            (chain.into_iter().zip(wholes).enumerate(), stretches.into_iter().peekable());
        while let Some((number, (kernel, blocks))) = kernels.next() {
            let Some((stages, rounds)) = stretches.next_if(|(stages, _)| stages.start == number) else {
                self.alone(Kernel { blocks, ..kernel });
                continue;
            };
            let others = kernels.by_ref().take(stages.len() - 1).map(|(_, (kernel, _))| kernel);
            let pipeline = self.plan.pipeline([kernel].into_iter().chain(others).collect(), rounds);
            self.steps.push(Step::Pipeline(Box::new(pipeline)));
        }
    }

    /// Adds a kernel as a step. One of one work overwrites an operand that it reads only at the element it writes.
    fn alone(&mut self, kernel: Kernel) {
        if let [Work::Compute(root) | Work::Contract { root, .. } | Work::Transform { root, .. }] =
            kernel.works[..]
        {
            let reads = self.plan.own_reads(root).list;
            let is_direct =
                |leaf: Id| leaf != root && reads.iter().all(|read| read.leaf != leaf || read.hops.is_empty());
            reads.iter().any(|read| is_direct(read.leaf) && self.take_over(read.leaf, root, root));
        }
        self.steps.push(Step::Kernel(self.plan.kernels.len()));
        self.plan.most_operands = self.plan.most_operands.max(kernel.operands.len());
        self.plan.kernels.push(kernel);
    }
}
