//! What a model needs of a board's memory, and plans that meet a budget.

use cwise_driver::{ArenaBuffer, Error, Objective, Result};
use cwise_ir::display::size;
use cwise_kernel::{Block, Callee, Function, FunctionId, Module, Op, Stmt};

/// What a compiled model takes, in bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Footprint {
    pub weights: usize,
    /// That of C is for its compiler to tell, and so is its stack.
    pub code: Option<usize>,
    /// The most that one thread uses, without what a pool's own functions do.
    pub stack: Option<usize>,
    /// The part of the arena that lasts from call to call.
    pub state: usize,
    /// The rest of the arena.
    pub scratch: usize,
    /// All inputs and outputs.
    pub tensors: usize,
    /// The buffers of the scratch.
    #[doc(hidden)]
    pub buffers: Vec<ArenaBuffer>,
}

impl Footprint {
    /// Weights and code.
    pub fn flash(&self) -> usize {
        self.weights + self.code.unwrap_or(0)
    }

    /// The arena, the inputs and the outputs.
    pub fn ram(&self) -> usize {
        self.state + self.scratch + self.tensors
    }

    /// For each step of a run, the bytes of the scratch that are in use.
    #[doc(hidden)]
    pub fn bytes_by_step(&self) -> Vec<usize> {
        let mut bytes = vec![0; self.buffers.iter().map(|buffer| buffer.steps.end).max().unwrap_or(0)];
        for buffer in &self.buffers {
            bytes[buffer.steps.clone()].iter_mut().for_each(|total| *total += buffer.bytes);
        }
        bytes
    }

    /// The layer with the largest buffer when most bytes are in use, and that buffer's bytes.
    fn largest_at_peak(&self) -> Option<(&str, usize)> {
        let (peak, _) = self.bytes_by_step().into_iter().enumerate().max_by_key(|&(_, bytes)| bytes)?;
        let at_peak = self.buffers.iter().filter(|buffer| buffer.steps.contains(&peak));
        at_peak
            .filter_map(|buffer| Some((buffer.layer.as_deref()?, buffer.bytes)))
            .max_by_key(|&(_, bytes)| bytes)
    }
}

/// The first plan that needs at most `budget` bytes of RAM, from that for `objective` to the thriftiest.
pub fn within<T>(
    budget: Option<usize>,
    objective: Objective,
    plan: impl Fn(Objective) -> Result<(T, Footprint)>,
) -> Result<(T, Footprint)> {
    let mut least: Option<Footprint> = None;
    let budget = budget.unwrap_or(usize::MAX);
    for next in
        [Objective::Speed, Objective::Size, Objective::LeastRam].into_iter().filter(|&next| next >= objective)
    {
        let (planned, footprint) = plan(next)?;
        if footprint.ram() <= budget {
            return Ok((planned, footprint));
        }
        least = least.into_iter().chain([footprint]).min_by_key(Footprint::ram);
    }
    Err(over_budget(&least.expect("a plan"), budget))
}

fn over_budget(least: &Footprint, budget: usize) -> Error {
    let needed = least.ram();
    let mut message = format!("the model needs {needed} bytes of RAM at the least, but may use {budget}");
    if let Some((layer, bytes)) = least.largest_at_peak() {
        message += &format!("; at the peak, the layer {layer:?} takes most, with {}", size(bytes));
    }
    let [tensors, state] = [least.tensors, least.state].map(size);
    let help = format!(
        "`--max-ram {needed}` would do; inputs and outputs take {tensors} of that, and state {state}"
    );
    cwise_ir::Error::new(message).help(help).into()
}

/// What a function calls.
#[derive(Default)]
pub struct Callees {
    direct: Vec<FunctionId>,
    /// Those that it hands to one of these to call.
    launched: Vec<FunctionId>,
}

impl Callees {
    fn add(&mut self, function: &Function, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) if function[*value].op == Op::FunctionAddress => {
                    self.launched.push(FunctionId(function[*value].imm as u32))
                }
                Stmt::Call(call) if let Callee::Function(id) = call.callee => self.direct.push(id),
                Stmt::Inst(_) | Stmt::Call(_) => {}
                Stmt::Loop(looped) => self.add(function, &looped.body),
                Stmt::If(branch) => branch.arms.iter().for_each(|(arm, _)| self.add(function, arm)),
            }
        }
    }
}

pub fn callees(module: &Module) -> Vec<Callees> {
    let of = |function: &Function| {
        let mut callees = Callees::default();
        callees.add(function, &function.body);
        callees
    };
    module.functions.iter().map(of).collect()
}

/// A bound on the stack of any function, each of which follows those that it calls.
pub fn deepest_stack(callees: &[Callees], frames: &[usize]) -> usize {
    let mut depths: Vec<usize> = vec![];
    for (Callees { direct, launched }, frame) in callees.iter().zip(frames) {
        let deepest = |ids: &[FunctionId]| ids.iter().map(|id| depths[id.0 as usize]).max().unwrap_or(0);
        let launcher = direct.iter().filter(|_| !launched.is_empty()).map(|id| frames[id.0 as usize]).max();
        depths.push(frame + deepest(direct).max(launcher.unwrap_or(0) + deepest(launched)));
    }
    depths.into_iter().max().unwrap_or(0)
}
