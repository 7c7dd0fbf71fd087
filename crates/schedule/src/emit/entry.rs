//! The function that runs a plan: it calls the kernels, and runs the loops and branches.
//!
//! After the planned buffers, the arena holds the profile, the workers' counters, a kernel's arguments, and
//! copies of the registers that kernels read.

use super::signature::{self, Signature};
use super::tasks::{self, Tasks};
use super::tensors::{Parameters, Tensors};
use super::{Schedule, kernel, pipeline};
use crate::abi::{self, COUNTER_BYTES, INDEX_BYTES};
use crate::cost::loops::{TINY_LOOP_ROUNDS, TINY_LOOP_STEPS, UNINTERRUPTED_STEPS};
use crate::flow::{Case, Id, Kind, Node};
use crate::fuse::Role;
use crate::order::{Kernel, Launch, Moves, Pipeline, Step, Work};
use crate::plan::Plan;
use crate::report::{BufferInfo, KernelInfo};
use cwise_kernel::{Builder, Callee, Function, FunctionId, Module, Op, Ty, V};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The builder's loops and branches take closures that run beside each other, so what changes is in cells.
struct Entry<'a, 'b> {
    plan: &'a Plan,
    builder: &'b Builder,
    parameters: Parameters<'b>,
    /// The last parameter, if the code needs it.
    context: Option<V<'b>>,
    interrupts: Option<Interrupts<'b>>,
    tensors: Tensors<'a, 'b>,
    /// In the arena.
    profile_offset: i64,
    arguments_offset: i64,
    functions: RefCell<FxHashMap<Function, FunctionId>>,
    kernels: RefCell<FxHashMap<Signature, FunctionId>>,
    /// For each size of team.
    launchers: RefCell<FxHashMap<i64, FunctionId>>,
    reports: RefCell<Vec<KernelInfo>>,
}

/// A count that another thread raises.
#[derive(Clone, Copy)]
struct Interrupts<'b> {
    context: V<'b>,
    at_start: V<'b>,
}

/// Its address is read each time, since a host call that fails changes that.
fn count_of_interrupts(context: V) -> V {
    context.load(abi::CONTEXT_INTERRUPTS, Ty::PTR).load(0, Ty::I32)
}

/// What the end of the arena must have room for.
#[derive(Default)]
struct Needs {
    kernels: usize,
    arguments: usize,
}

impl Needs {
    fn add_steps(&mut self, plan: &Plan, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Register(_) => {}
                Step::Kernel(kernel) => self.add_call(1, &kernel.operands),
                Step::Pipeline(pipeline) => self.add_call(pipeline.stages.len(), &pipeline.operands),
                Step::Moves(moves) => self.add_moves(plan, moves),
                Step::While { condition, body, carry, .. } => {
                    self.add_steps(plan, condition);
                    self.add_steps(plan, body);
                    self.add_moves(plan, carry);
                }
                Step::Case { arms, .. } => {
                    for arm in arms {
                        self.add_steps(plan, arm);
                    }
                }
            }
        }
    }

    fn add_moves(&mut self, plan: &Plan, moves: &Moves) {
        for copy in plan.memory.aliases.copies(moves) {
            self.add_call(1, &copy.operands);
        }
    }

    fn add_call(&mut self, kernels: usize, operands: &[Id]) {
        self.kernels += kernels;
        self.arguments = self.arguments.max(operands.len());
    }
}

pub fn emit(plan: &Plan) -> Schedule {
    let options = &plan.fusion.options;
    let target = &options.target;
    let builder = &Builder::with_indices(target.index_type());
    let pointer = || builder.param(Ty::PTR);
    let parameters = Parameters {
        inputs: pointer(),
        outputs: pointer(),
        arena: pointer(),
        pool: pointer(),
        data: pointer(),
    };
    let calls_host = |node: &Node| matches!(&node.kind, Kind::Algorithm(call) if call.takes_context);
    let context = (options.interruptible || plan.fusion.flow.nodes.iter().any(calls_host)).then(pointer);
    let interrupts = context
        .filter(|_| options.interruptible)
        .map(|context| Interrupts { context, at_start: context.load(abi::CONTEXT_COUNT_AT_START, Ty::I32) });

    let mut needs = Needs::default();
    needs.add_steps(plan, &plan.steps);
    let loops = plan.fusion.flow.nodes.iter().filter(|node| matches!(node.kind, Kind::While(_))).count();
    // The first counter is the time of the last charge.
    let counters = if options.profile { 1 + needs.kernels + loops } else { 0 };
    let profile_offset = plan.memory.arena_bytes;
    let profile_bytes = target.align_up(INDEX_BYTES * counters as i64);
    let counter_bytes = if options.threads > 1 { plan.fusion.workers() * COUNTER_BYTES } else { 0 };
    let arguments_offset = profile_offset + profile_bytes + counter_bytes;
    // A pipeline may also take the profile, and a host call the context.
    let arena_bytes = arguments_offset + target.align_up(abi::argument(needs.arguments + 1));

    let entry = Entry {
        plan,
        builder,
        parameters,
        context,
        interrupts,
        tensors: Tensors::new(plan, parameters, arena_bytes),
        profile_offset,
        arguments_offset,
        functions: RefCell::default(),
        kernels: RefCell::default(),
        launchers: RefCell::default(),
        reports: RefCell::default(),
    };
    if options.profile {
        parameters.arena.store(profile_offset, builder.op(Op::Ticks, Ty::I64, &[], 0));
    }
    entry.steps(&plan.steps);
    entry.finish()
}

impl<'b> Entry<'_, 'b> {
    fn finish(self) -> Schedule {
        let mut numbered = Vec::from_iter(self.functions.into_inner());
        numbered.sort_unstable_by_key(|(_, id)| id.0);
        let mut functions = Vec::from_iter(numbered.into_iter().map(|(function, _)| function));
        let entry = FunctionId(functions.len() as u32);
        functions.push(self.builder.finish(Some(self.builder.bits(Ty::I32, 0))));
        Schedule {
            entry,
            module: Module { functions },
            arena_bytes: self.tensors.arena_bytes.get() as usize,
            data: self.tensors.data.into_inner(),
            in_place: self.plan.memory.aliases.in_place.clone(),
            ticks_offset: self.profile_offset as usize,
            kernels: self.reports.into_inner(),
            buffers: BufferInfo::all(self.plan),
        }
    }

    /// Adds a function, unless an equal one is there.
    fn share(&self, function: Function) -> FunctionId {
        let mut functions = self.functions.borrow_mut();
        let next = FunctionId(functions.len() as u32);
        *functions.entry(function).or_insert(next)
    }

    fn function(&self, kernel: &Kernel) -> FunctionId {
        let fusion = &self.plan.fusion;
        let build = || self.share(kernel::function(self.plan, kernel, &|function| self.share(function)));
        let Some(signature) = signature::of(fusion, kernel) else { return build() };
        let mut kernels = self.kernels.borrow_mut();
        let known = kernels.entry(signature).and_modify(|known| debug_assert_eq!(*known, build()));
        *known.or_insert_with(build)
    }

    fn steps(&self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Register(id) => self.tensors.compute(*id),
                Step::Kernel(kernel) => self.kernel(kernel),
                Step::Pipeline(pipeline) => self.pipeline(pipeline),
                Step::Moves(moves) => self.moves(moves),
                Step::While { node, condition, body, carry } => {
                    self.while_loop(*node, condition, body, carry)
                }
                Step::Case { node, arms } => {
                    let case = self.plan.fusion.flow.case(*node);
                    let results = self.arms(case, self.tensors.value(case.index), arms, 0);
                    self.tensors.bind(&case.results, &results);
                }
            }
        }
    }

    fn moves(&self, moves: &Moves) {
        for copy in self.plan.memory.aliases.copies(moves) {
            self.kernel(copy);
        }
    }

    fn kernel(&self, kernel: &Kernel) {
        if kernel.launch == Launch::Inline {
            return self.inline(kernel);
        }
        if let [Work::Algorithm { node, .. }] = kernel.works[..]
            && self.plan.fusion.flow.algorithm(node).takes_context
        {
            let place = self.arguments_offset + abi::argument(kernel.operands.len());
            self.parameters.arena.store(place, self.context.expect("a context"));
        }
        let function = self.function(kernel);
        self.pass(&kernel.operands);
        self.call(function, kernel.workers());
        self.report(KernelInfo::of(self.plan, kernel, Some(function)));
    }

    fn inline(&self, kernel: &Kernel) {
        let is_register = |id: Id| self.plan.fusion.role(id) == Role::Register;
        let mut in_memory = kernel.operands.clone();
        // The commonest step of a small loop: a register goes straight to its slice.
        if let [Work::Copy { value, into, layout, .. }] = &kernel.works[..]
            && is_register(*value)
            && layout.is_contiguous()
        {
            in_memory.retain(|&id| id == *into || !is_register(id));
        }
        self.tensors
            .with_reader(&in_memory, |reader| kernel::body(reader, kernel, &Tasks::alone(self.builder)));
    }

    fn pipeline(&self, pipeline: &Pipeline) {
        let fusion = &self.plan.fusion;
        let arena = self.parameters.arena;
        let stages = Vec::from_iter(pipeline.stages.iter().map(|stage| self.function(stage)));
        if fusion.options.profile {
            arena.store(
                self.arguments_offset + abi::argument(pipeline.operands.len()),
                arena.offset(self.profile_offset),
            );
        }
        let first_report = self.reports.borrow().len();
        let function = self.share(pipeline::function(self.plan, pipeline, &stages, first_report));
        self.pass(&pipeline.operands);
        if pipeline.alone_from > 0 {
            let number = pipeline.operands.iter().position(|&id| id == pipeline.table).expect("an operand");
            let [shared, alone] = [0, pipeline.alone_from]
                .map(|entry| self.builder.index(pipeline.entry_bytes(fusion) * entry));
            let start = tasks::is_alone(self.parameters.pool).select(alone, shared);
            let table = self.tensors.pointer(pipeline.table).offset(start);
            arena.store(self.arguments_offset + abi::argument(number), table);
        }
        self.call(function, pipeline.workers);
        for (stage, function) in pipeline.stages.iter().zip(stages) {
            self.report(KernelInfo {
                workers: pipeline.workers,
                ..KernelInfo::of(self.plan, stage, Some(function))
            });
        }
    }

    fn pass(&self, operands: &[Id]) {
        let arguments = self.parameters.arena.offset(self.arguments_offset);
        for (number, &id) in operands.iter().enumerate() {
            arguments.store(abi::argument(number), self.tensors.pointer(id));
        }
    }

    fn call(&self, function: FunctionId, workers: i64) {
        let builder = self.builder;
        let arguments = self.parameters.arena.offset(self.arguments_offset);
        if workers > 1 {
            let mut launchers = self.launchers.borrow_mut();
            let launcher = *launchers.entry(workers).or_insert_with(|| self.share(tasks::launcher(workers)));
            let address = builder.op(Op::FunctionAddress, Ty::PTR, &[], function.0.into());
            builder.call(Callee::Function(launcher), &[self.parameters.pool, address, arguments]);
        } else {
            builder.call(Callee::Function(function), &[arguments, builder.bits(Ty::I32, 0)]);
        }
    }

    /// Lists a kernel, and charges it with the time since the one before.
    fn report(&self, info: KernelInfo) {
        let mut reports = self.reports.borrow_mut();
        if self.plan.fusion.options.profile {
            pipeline::charge(self.parameters.arena.offset(self.profile_offset), reports.len());
        }
        reports.push(info);
    }

    /// How many steps these are, if each is a few instructions of the entry itself.
    fn short_steps(&self, steps: &[Step]) -> Option<i64> {
        let are_short = |kernels: &[Kernel]| kernels.iter().all(|kernel| kernel.launch == Launch::Inline);
        let count = |step: &Step| match step {
            Step::Register(_) => Some(1),
            Step::Kernel(kernel) => (kernel.launch == Launch::Inline).then_some(1),
            Step::Moves(moves) => are_short(self.plan.memory.aliases.copies(moves)).then_some(1),
            Step::Case { arms, .. } => arms.iter().map(|arm| self.short_steps(arm)).sum(),
            Step::Pipeline(_) | Step::While { .. } => None,
        };
        steps.iter().map(count).sum()
    }

    fn while_loop(&self, node: Id, condition: &[Step], body: &[Step], carry: &Moves) {
        let Entry { builder, tensors, .. } = self;
        let looped = self.plan.fusion.flow.while_loop(node);
        let test = |carried: &[V<'b>]| {
            tensors.bind(&looped.carried, carried);
            self.steps(condition);
            tensors.value(looped.condition.yields[0])
        };
        let advance = || {
            self.steps(body);
            let nexts = tensors.values_for(&looped.body.yields, &looped.carried);
            self.moves(carry);
            nexts
        };
        let are_registers = |steps: &[Step]| steps.iter().all(|step| matches!(step, Step::Register(_)));
        let copies_nothing = self.plan.memory.aliases.copies(carry).is_empty();
        let steps = self.short_steps(condition).zip(self.short_steps(body)).filter(|_| copies_nothing);
        let ends_soon = steps.zip(looped.most_rounds).is_some_and(|((testing, advancing), rounds)| {
            rounds.saturating_mul(testing + advancing) <= UNINTERRUPTED_STEPS
        });
        let interrupts = self.interrupts.filter(|_| !ends_soon);
        let unless_interrupted = |goes_on: V<'b>| match interrupts {
            Some(Interrupts { context, at_start }) => goes_on & count_of_interrupts(context).eq(at_start),
            None => goes_on,
        };
        let is_tiny = condition.len() + body.len() <= TINY_LOOP_STEPS
            && are_registers(condition)
            && are_registers(body)
            && copies_nothing;
        // A look at the count would slow a tiny loop, so that takes several rounds for each.
        let rounds = if is_tiny && interrupts.is_some() { TINY_LOOP_ROUNDS } else { 1 };

        let inits = tensors.values_for(&looped.inits, &looped.carried);
        let results = if are_registers(condition) && rounds == 1 {
            // With the test at its end, a round has one branch.
            let round = |carried: &[V<'b>]| {
                // The body may read what the condition computes. The rest of this is dead code.
                test(carried);
                let nexts = advance();
                let goes_on = unless_interrupted(test(&nexts));
                (nexts, goes_on)
            };
            builder.branch(test(&inits), || builder.repeat(&inits, round), || inits.clone())
        } else {
            // A round after the last changes nothing.
            let round = |carried: &[V<'b>]| {
                let goes_on = test(carried);
                (builder.branch(goes_on, advance, || carried.to_vec()), goes_on)
            };
            builder.repeat(&inits, |carried| {
                let (nexts, goes_on) = (1..rounds).fold(round(carried), |(nexts, _), _| round(&nexts));
                (nexts, unless_interrupted(goes_on))
            })
        };
        tensors.bind(&looped.results, &results);
        self.report(KernelInfo::of_loop(self.plan.fusion[node].origin));
    }

    /// Picks by halves among the arms from number `first` on. An index that names none ends at the last.
    fn arms(&self, case: &Case, index: V<'b>, arms: &[Vec<Step>], first: usize) -> Vec<V<'b>> {
        if let [steps] = arms {
            self.steps(steps);
            return self.tensors.values_for(&case.arms[first].yields, &case.results);
        }
        let (lower, upper) = arms.split_at(arms.len() / 2);
        let middle = first + lower.len();
        self.builder.branch(
            index.ult(middle as i64),
            || self.arms(case, index, lower, first),
            || self.arms(case, index, upper, middle),
        )
    }
}
