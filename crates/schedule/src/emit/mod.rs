//! Writes the function that runs a plan: it calls the kernels, runs the loops and branches, and keeps the
//! small tensors in its registers.
//!
//! After the planned buffers, the arena holds the profile, the workers' counters, a kernel's arguments, and
//! copies of the small tensors that kernels read.

mod access;
mod contract;
mod index;
mod kernel;
mod nest;
mod passes;
mod pipeline;
mod prefetch;
mod reader;
mod report;
mod scan;
mod scatter;
mod transform;
mod transpose;

pub use report::FUSIONS;

use crate::flow::{Case, Encoding, Id, Kind, Piece};
use crate::plan::{Kernel, Pipeline, Plan, Reads, Role, Step, Work};
use crate::{Data, KernelInfo, Options, Schedule};
use cwise_ir::Layout;
use cwise_kernel::{Builder, Callee, Function, FunctionId, Module, Op, Ty, V};
use index::{Index, width_for};
use nest::{COUNTER_BYTES, Tasks};
use reader::{Known, Reader};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

struct Caller<'a, 'b> {
    plan: &'a Plan,
    builder: &'b Builder,
    inputs: V<'b>,
    outputs: V<'b>,
    arena: V<'b>,
    pool: V<'b>,
    constants: V<'b>,
    /// The address of the count of interrupts, and the count at the start.
    interrupts: Option<(V<'b>, V<'b>)>,
    arguments_offset: i64,
    arena_end: Cell<i64>,
    registers: RefCell<FxHashMap<Id, V<'b>>>,
    /// Where each constant is in the data, and each small tensor's copy in the arena.
    offsets: RefCell<FxHashMap<Id, i64>>,
    data: RefCell<Data>,
    functions: RefCell<FxHashMap<Function, FunctionId>>,
    launcher: Cell<Option<FunctionId>>,
    reports: RefCell<Vec<KernelInfo>>,
}

pub fn emit(plan: &Plan, options: &Options) -> Schedule {
    let builder = &Builder::default();
    let [inputs, outputs, arena, pool, constants] = [(); 5].map(|_| builder.param(Ty::PTR));
    let interrupts =
        options.interruptible.then(|| builder.param(Ty::PTR)).map(|at| (at, at.load(0, Ty::I32)));
    let lines = |bytes: usize| bytes.next_multiple_of(64) as i64;
    let loops = plan.flow.nodes.iter().filter(|node| matches!(node.kind, Kind::While(_))).count();
    let profile_bytes = if options.profile { lines(8 * (1 + plan.kernels.len() + loops)) } else { 0 };
    let arguments_offset = plan.arena_bytes + profile_bytes + options.threads as i64 * COUNTER_BYTES;
    let arena_end = arguments_offset + lines(8 * plan.most_operands + 8);
    let caller = Caller {
        plan,
        builder,
        inputs,
        outputs,
        arena,
        pool,
        constants,
        interrupts,
        arguments_offset,
        arena_end: Cell::new(arena_end),
        registers: RefCell::default(),
        offsets: RefCell::default(),
        data: RefCell::default(),
        functions: RefCell::default(),
        launcher: Cell::new(None),
        reports: RefCell::default(),
    };
    if options.profile {
        arena.store(plan.arena_bytes, builder.op(Op::Ticks, Ty::I64, &[], 0));
    }
    caller.steps(&plan.steps);
    let mut functions: Vec<(Function, FunctionId)> = caller.functions.take().into_iter().collect();
    functions.sort_unstable_by_key(|(_, id)| id.0);
    let entry = builder.finish(Some(builder.bits(Ty::I32, 0)));
    Schedule {
        entry: FunctionId(functions.len() as u32),
        module: Module {
            functions: functions.into_iter().map(|(function, _)| function).chain([entry]).collect(),
        },
        arena_bytes: caller.arena_end.get() as usize,
        data: caller.data.take(),
        ticks_offset: plan.arena_bytes as usize,
        kernels: caller.reports.take(),
        buffers: plan.buffers.clone(),
    }
}

impl<'b> Caller<'_, 'b> {
    /// Adds a function, unless an equal one is there.
    fn share(&self, function: Function) -> FunctionId {
        let mut functions = self.functions.borrow_mut();
        let next = FunctionId(functions.len() as u32);
        *functions.entry(function).or_insert(next)
    }

    /// All the elements of a small tensor.
    fn whole(&self, id: Id) -> Index<'b> {
        let count = self.plan.flow[id].count;
        Index::at(0).run(count, width_for(count))
    }

    /// The address of a tensor's first element. A small tensor is put in memory for this.
    fn pointer(&self, id: Id) -> V<'b> {
        let (plan, node, place) = (self.plan, &self.plan.flow[id], self.plan.place(id));
        let offset =
            |allocate: &dyn Fn() -> i64| *self.offsets.borrow_mut().entry(id).or_insert_with(allocate);
        let constant = |pieces: &[Piece]| {
            self.constants.offset(offset(&|| {
                self.data.borrow_mut().add(node.count as usize, node.elem.bytes(), pieces) as i64
            }))
        };
        let within = place.offset * node.elem.bytes() as i64;
        match &node.kind {
            Kind::Input(number) => self.inputs.load(8 * *number as i64, Ty::PTR),
            Kind::Constant(values) => constant(&[Piece {
                values: values.clone(),
                layout: Layout::dense(values.shape()),
                encoding: Encoding::Plain,
            }]),
            Kind::Packed(pieces) => constant(pieces),
            _ if plan.role(id) == Role::Register => {
                let copy = self.arena.offset(offset(&|| self.arena_end.replace(self.arena_end.get() + 64)));
                access::store(copy, node.elem, &self.whole(id), self.registers.borrow()[&id]);
                copy
            }
            _ => match plan.outputs.get(&place.buffer) {
                Some(&number) => self.outputs.load(8 * number as i64, Ty::PTR).offset(within),
                None => self.arena.offset(plan.arena_offsets[&place.buffer] + within),
            },
        }
    }

    /// Runs `body` with a reader that has the addresses of `tensors`.
    fn with_reader<T>(&self, tensors: impl Iterator<Item = Id>, body: impl FnOnce(Reader<'_, 'b>) -> T) -> T {
        let pointers = tensors.map(|id| (id, self.pointer(id))).collect();
        self.builder.fence();
        body(Reader {
            plan: self.plan,
            builder: self.builder,
            pointers,
            registers: Some(&self.registers.borrow()),
        })
    }

    /// The tensors that straight-line code takes from memory. A register will do unless its index depends on values.
    fn in_memory(&self, reads: &Reads) -> impl Iterator<Item = Id> {
        let plan = self.plan;
        let is_shifted =
            move |hop: &Id| matches!(&plan.flow[*hop].kind, Kind::View(view) if view.shift.is_some());
        let is_fixed =
            move |hops: &[Id], leaf: Id| plan.role(leaf) == Role::Register && !hops.iter().any(is_shifted);
        reads
            .list
            .iter()
            .filter(move |read| plan.needs_address(read.leaf) && !is_fixed(&read.hops, read.leaf))
            .map(|read| read.leaf)
    }

    /// A small tensor, in a register of its full width.
    fn value(&self, id: Id) -> V<'b> {
        let whole = self.whole(id);
        self.with_reader(self.in_memory(&self.plan.reads(&[id])), |reader| {
            reader.read(id, &whole).splat(whole.width)
        })
    }

    /// The values for those of `targets` that are registers.
    fn values_for(&self, ids: &[Id], targets: &[Id]) -> Vec<V<'b>> {
        ids.iter()
            .zip(targets)
            .filter(|&(_, &target)| self.plan.role(target) == Role::Register)
            .map(|(&id, _)| self.value(id))
            .collect()
    }

    fn bind(&self, targets: &[Id], values: &[V<'b>]) {
        let registers = targets.iter().copied().filter(|&target| self.plan.role(target) == Role::Register);
        self.registers.borrow_mut().extend(registers.zip(values.iter().copied()));
    }

    fn steps(&self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Register(id) => {
                    let compute =
                        |reader: Reader<'_, 'b>| reader.compute(*id, &self.whole(*id), &mut Known::new());
                    self.bind(
                        &[*id],
                        &[self.with_reader(self.in_memory(&self.plan.own_reads(*id)), compute)],
                    );
                }
                Step::Kernel(number) => self.kernel(&self.plan.kernels[*number]),
                Step::Pipeline(pipeline) => self.pipeline(pipeline),
                Step::While { node, condition, body, carry } => {
                    self.while_loop(*node, condition, body, carry)
                }
                Step::Case { node, arms } => {
                    let Kind::Case(case) = &self.plan.flow[*node].kind else { unreachable!("a branch") };
                    self.bind(&case.results, &self.arms(case, self.value(case.index), arms, 0));
                }
            }
        }
    }

    fn kernel(&self, kernel: &Kernel) {
        let (plan, builder) = (self.plan, self.builder);
        if kernel.is_inline {
            let emit = |reader: Reader<'_, 'b>| {
                kernel::body(reader, kernel, &Tasks::alone(builder), builder.index(0))
            };
            return match &kernel.works[..] {
                // The commonest step of a small loop: a register goes straight to its slice.
                [Work::Copy { value, into, layout, .. }]
                    if plan.role(*value) == Role::Register && layout.is_contiguous() =>
                {
                    let is_needed = |&id: &Id| id == *into || plan.role(id) != Role::Register;
                    self.with_reader(kernel.operands.iter().copied().filter(is_needed), emit)
                }
                _ => self.with_reader(kernel.operands.iter().copied(), emit),
            };
        }
        let function = self.share(kernel::function(plan, kernel));
        self.call(function, &kernel.operands, kernel.is_parallel);
        self.report(KernelInfo { function: Some(function), ..report::describe(plan, kernel) });
    }

    fn pipeline(&self, pipeline: &Pipeline) {
        let (plan, first_report, is_parallel) =
            (self.plan, self.reports.borrow().len(), pipeline.workers > 1);
        let kernels = || pipeline.stages.iter().map(|&stage| &plan.kernels[stage]);
        let stages: Vec<FunctionId> =
            kernels().map(|kernel| self.share(kernel::function(plan, kernel))).collect();
        if plan.options.profile {
            let after_operands = self.arguments_offset + 8 * pipeline.operands.len() as i64;
            self.arena.store(after_operands, self.arena.offset(plan.arena_bytes));
        }
        self.call(
            self.share(pipeline::function(plan, pipeline, &stages, first_report)),
            &pipeline.operands,
            is_parallel,
        );
        for (kernel, function) in kernels().zip(stages) {
            self.report(KernelInfo {
                function: Some(function),
                is_parallel,
                ..report::describe(plan, kernel)
            });
        }
    }

    fn call(&self, function: FunctionId, operands: &[Id], is_parallel: bool) {
        let (plan, builder, arguments) = (self.plan, self.builder, self.arena.offset(self.arguments_offset));
        (0..).zip(operands).for_each(|(i, &id)| arguments.store(8 * i, self.pointer(id)));
        if is_parallel {
            let launcher = self
                .launcher
                .get()
                .unwrap_or_else(|| self.share(kernel::launcher(plan.options.threads as i64)));
            self.launcher.set(Some(launcher));
            builder.call(
                Callee::Function(launcher),
                &[self.pool, builder.op(Op::FunctionAddress, Ty::PTR, &[], function.0.into()), arguments],
            );
        } else {
            builder.call(Callee::Function(function), &[arguments, builder.bits(Ty::I32, 0)]);
        }
    }

    /// Lists a kernel, and charges it with the time since the one before.
    fn report(&self, info: KernelInfo) {
        let mut reports = self.reports.borrow_mut();
        reports.push(info);
        if self.plan.options.profile {
            pipeline::charge(self.arena.offset(self.plan.arena_bytes), reports.len() - 1);
        }
    }

    fn while_loop(&self, node: Id, condition: &[Step], body: &[Step], carry: &[Step]) {
        let Kind::While(looped) = &self.plan.flow[node].kind else { unreachable!("a loop") };
        let round = |carried: &[V<'b>]| {
            self.bind(&looped.carried, carried);
            self.steps(condition);
            let goes_on = self.value(looped.condition.yields[0]);
            let advance = || {
                self.steps(body);
                let nexts = self.values_for(&looped.body.yields, &looped.carried);
                self.steps(carry);
                nexts
            };
            (self.builder.branch(goes_on, advance, || carried.to_vec()), goes_on)
        };
        let results = self.builder.repeat(&self.values_for(&looped.inits, &looped.carried), |carried| {
            let Some((count, at_start)) = self.interrupts else { return round(carried) };
            // A look at the count would slow a tiny loop, so that takes several rounds for each. A round after the
            // last changes nothing.
            let steps = || condition.iter().chain(body).chain(carry);
            let is_tiny = steps().count() <= 16 && steps().all(|step| matches!(step, Step::Register(_)));
            let more = if is_tiny { 3 } else { 0 };
            let (nexts, goes_on) = (0..more).fold(round(carried), |(carried, _), _| round(&carried));
            (nexts, goes_on & count.load(0, Ty::I32).eq(at_start))
        });
        self.bind(&looped.results, &results);
        let ops = Vec::from_iter(self.plan.flow[node].origin);
        self.report(KernelInfo {
            kind: "loop".into(),
            fusions: vec![],
            function: None,
            ops,
            multiply_adds: 0,
            bytes: 0,
            reads: vec![],
            writes: vec![],
            is_parallel: false,
        });
    }

    /// Picks by halves among the arms from number `first` on. An index that names none ends at the last.
    fn arms(&self, case: &Case, index: V<'b>, arms: &[Vec<Step>], first: usize) -> Vec<V<'b>> {
        if let [steps] = arms {
            self.steps(steps);
            return self.values_for(&case.arms[first].yields, &case.results);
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
