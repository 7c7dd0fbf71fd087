//! The steps in order, each with the nodes that it computes, and then the arena.

use super::{Lines, bytes_text, counted, product};
use crate::cost::tile::ISSUE_RATE;
use crate::flow::{Id, describe, layout_text, list_text};
use crate::fuse::{Extent, Fusion, Role};
use crate::order::{Kernel, Launch, Moves, Pipeline, Step, Work};
use crate::plan::Plan;
use crate::report::KernelInfo;
use cwise_ir::Graph;
use std::collections::{BTreeMap, BTreeSet};

struct Printer<'a> {
    plan: &'a Plan,
    fusion: &'a Fusion,
    lines: Lines<'a>,
    /// It counts as `memory::lives` does.
    step: usize,
    /// What the buffers are for that no node of the flow names.
    purposes: BTreeMap<Id, &'static str>,
}

/// `graph` is the one that the plan was made from.
pub fn plan_listing(plan: &Plan, graph: &Graph) -> String {
    let mut printer =
        Printer { plan, fusion: &plan.fusion, lines: Lines::new(graph), step: 0, purposes: BTreeMap::new() };
    printer.target();
    printer.steps(&plan.steps);
    printer.arena();
    printer.lines.text
}

impl Printer<'_> {
    fn indented(&mut self, body: impl FnOnce(&mut Self)) {
        self.lines.depth += 1;
        body(self);
        self.lines.depth -= 1;
    }

    fn begin_step(&mut self, title: String) {
        self.step += 1;
        self.lines.line(format!("step {}: {title}", self.step));
    }

    fn target(&mut self) {
        let target = self.fusion.target();
        self.lines.line(format!(
            "target: {} lanes, {} registers, L1 {}, L2 {}, {}",
            target.lanes,
            target.vector_registers,
            bytes_text(target.l1_bytes),
            bytes_text(target.l2_bytes),
            counted(self.fusion.workers(), "thread")
        ));
        if target.is_small_core {
            return self.lines.line("each instruction counts as a cycle".to_string());
        }
        self.lines.line(format!(
            "a cycle starts {} and {}, and {ISSUE_RATE} instructions in all; a sum is ready after {}",
            counted(target.fma_ports.into(), "multiply-add"),
            counted(target.load_ports.into(), "load"),
            counted(target.fma_latency.into(), "cycle")
        ));
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Register(id) => {
                    self.begin_step(format!("in a register{}", self.lines.layer(self.fusion[*id].origin)));
                    self.indented(|printer| printer.expression(*id, "holds "));
                }
                Step::Kernel(kernel) => self.kernel_step(kernel),
                Step::Pipeline(pipeline) => self.pipeline(pipeline),
                Step::Moves(moves) => self.moves(moves),
                Step::While { node, condition, body, carry } => {
                    self.begin_step(describe(&self.fusion.flow, *node));
                    self.region("condition", condition);
                    self.region("body", body);
                    self.indented(|printer| printer.indented(|printer| printer.moves(carry)));
                }
                Step::Case { node, arms } => {
                    self.begin_step(describe(&self.fusion.flow, *node));
                    for (number, arm) in arms.iter().enumerate() {
                        self.region(&format!("arm {number}"), arm);
                    }
                }
            }
        }
    }

    fn region(&mut self, title: &str, steps: &[Step]) {
        self.indented(|printer| {
            printer.lines.line(title);
            printer.indented(|printer| printer.steps(steps));
        });
    }

    fn moves(&mut self, moves: &Moves) {
        for spare in moves.list.iter().filter_map(|each| each.spare) {
            self.purposes.insert(spare, ", a spare for tensors that trade places");
        }
        for copy in self.plan.memory.aliases.copies(moves) {
            self.kernel_step(copy);
        }
    }

    fn title(&self, kernel: &Kernel) -> String {
        let info = KernelInfo::of(self.plan, kernel, None);
        let launch = match kernel.launch {
            Launch::Inline => ", within the entry",
            Launch::Parallel(workers) if workers == self.fusion.workers() => ", on all threads",
            Launch::Parallel(_) => ", on some threads",
            Launch::Call | Launch::Stage { .. } => "",
        };
        let slices = if kernel.slices > 1 { format!(", in {} slices", kernel.slices) } else { String::new() };
        format!("{}{slices}{launch}{}", info.kind, self.lines.layer(info.ops.first().copied()))
    }

    fn kernel_step(&mut self, kernel: &Kernel) {
        self.begin_step(self.title(kernel));
        self.indented(|printer| printer.works(kernel));
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        self.purposes.insert(pipeline.frames, ", the arguments of the stages");
        let rounds = counted(pipeline.rounds_per_segment, "round");
        self.begin_step(format!("pipeline, in {} of {rounds}", counted(pipeline.segments, "segment")));
        self.indented(|printer| {
            for window in &pipeline.windows {
                let whole = bytes_text(printer.fusion[window.buffer].bytes());
                printer.lines.line(format!(
                    "window {}: {} of {whole}, for each thread",
                    window.buffer,
                    bytes_text(window.bytes)
                ));
            }
            printer.lines.line(format!(
                "sliding copies {}, and segments repeat {:.0} cycles",
                bytes_text(pipeline.burden.slid_bytes),
                pipeline.burden.repeated_cycles
            ));
            for stage in &pipeline.stages {
                printer.lines.line(printer.title(stage));
                printer.indented(|printer| printer.works(stage));
            }
        });
    }

    fn works(&mut self, kernel: &Kernel) {
        for work in &kernel.works {
            match work {
                Work::Compute(id)
                | Work::Transform { root: id, .. }
                | Work::Reduce(id)
                | Work::Scatter(id) => self.expression(*id, "stores"),
                Work::Algorithm { node, scratch } => {
                    self.purposes.insert(*scratch, ", an algorithm's scratch");
                    self.expression(*node, "stores")
                }
                Work::Product(product) => self.expression(product.root, "stores"),
                Work::Border(id) => {
                    self.lines.line(format!("fills  the borders of {}", describe(&self.fusion.flow, *id)))
                }
                Work::Copy { value, into, layout, shift } => {
                    self.fused(vec![*value]);
                    let flow = &self.fusion.flow;
                    let shift = shift.map(|shift| format!(" + {}", flow.name(shift))).unwrap_or_default();
                    self.lines.line(format!(
                        "copies {} to {into} {}{shift}",
                        flow.name(*value),
                        layout_text(layout)
                    ));
                }
            }
            for &id in work.written(self.fusion) {
                self.place(kernel, id);
            }
            if let Some((_, extents)) = work.extents(self.fusion) {
                let text = |it: &Extent| format!("{} of {}:{}", it.length, it.size, it.stride);
                self.lines.line(format!(
                    "needs  only the first {}",
                    Vec::from_iter(extents.iter().map(text)).join(", and ")
                ));
            }
            if let Some(details) = work.product() {
                self.purposes.extend(details.scratch.map(|scratch| (scratch, ", a tile's sums")));
                if !details.packing.is_empty() {
                    self.purposes.insert(details.tiling.operands.weights, ", panels");
                }
                product::describe(&mut self.lines, self.fusion, details);
            }
        }
    }

    /// A node, after the inline nodes that it reads.
    fn expression(&mut self, id: Id, verb: &str) {
        self.fused(self.fusion[id].kind.operands().iter().map(|&(operand, _)| operand).collect());
        self.lines.line(format!("{verb} {}", describe(&self.fusion.flow, id)));
    }

    /// The inline nodes among and under these.
    fn fused(&mut self, mut waiting: Vec<Id>) {
        let mut inline = BTreeSet::new();
        while let Some(id) = waiting.pop() {
            if self.fusion.role(id) == Role::Inline
                && self.fusion.flow.splat_bits(id).is_none()
                && inline.insert(id)
            {
                waiting.extend(self.fusion[id].kind.operands().iter().map(|&(operand, _)| operand));
            }
        }
        for id in inline {
            self.lines.line(format!("fuses  {}", describe(&self.fusion.flow, id)));
        }
    }

    /// Where a tensor is, unless it has a whole buffer of the arena to itself.
    fn place(&mut self, kernel: &Kernel, id: Id) {
        let aliases = &self.plan.memory.aliases;
        let buffer = aliases.buffer(self.fusion, id);
        let name =
            self.fusion.output_number(buffer).map_or(buffer.to_string(), |number| format!("output {number}"));
        let place = self.fusion.place(id);
        let text = if kernel.unstored.contains(&id) {
            "exists only in registers".to_string()
        } else if kernel.local.contains(&id) {
            "exists one slice at a time".to_string()
        } else if aliases.is_alias(id) {
            format!("takes the place of {name}")
        } else if buffer != id {
            let spread =
                place.strided.map(|layout| format!(", as {}", layout_text(&layout))).unwrap_or_default();
            format!("is in {name} from element {}{spread}", place.offset)
        } else if self.fusion.output_number(id).is_some() {
            format!("is {name}")
        } else {
            return;
        };
        self.lines.line(format!("place  {id} {text}"));
    }

    fn arena(&mut self) {
        let memory = &self.plan.memory;
        let mut tensors = BTreeMap::<Id, Vec<Id>>::new();
        for id in self.fusion.flow.ids().filter(|&id| self.fusion.role(id) == Role::Stored) {
            tensors.entry(memory.aliases.buffer(self.fusion, id)).or_default().push(id);
        }
        self.lines.line(format!("arena: {}", bytes_text(memory.arena_bytes)));
        for buffer in &memory.buffers {
            self.lines.line(format!(
                "  bytes {}..{} in steps {} to {}: {}{}",
                buffer.offset,
                buffer.offset + buffer.bytes,
                buffer.steps.start(),
                buffer.steps.end(),
                list_text(&tensors[&buffer.id]),
                self.purposes.get(&buffer.id).unwrap_or(&"")
            ));
        }
    }
}
