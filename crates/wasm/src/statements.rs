//! A function as WebAssembly. What nothing needs is left out.

use crate::code::Code;
use crate::line::Line::{Do, Get, Set};
use crate::{fused, instructions};
use cwise_kernel::{Block, Callee, Function, Op, Stmt, Ty, Value};
use wasm_encoder::{BlockType, Instruction};

/// What a function must know of its module.
pub struct Surroundings {
    /// Whether `Fma` must round an f32 once. Otherwise it rounds to f64 first, which rarely changes the last bit.
    pub is_strict: bool,
    /// The function that is `Fma` for f64.
    pub fma_of_doubles: u32,
    /// For each function, whether it gives a value.
    pub have_results: Vec<bool>,
}

struct Writer<'a> {
    function: &'a Function,
    module: &'a Surroundings,
    use_counts: Vec<u32>,
    code: Code<'a>,
}

pub fn function(function: &Function, module: &Surroundings) -> wasm_encoder::Function {
    let mut writer =
        Writer { function, module, use_counts: function.use_counts(), code: Code::new(function) };
    for (number, &param) in (0..).zip(&function.params) {
        writer.code.add([Do(Instruction::LocalGet(number)), Set(param)]);
    }
    writer.block(&function.body);
    writer.code.add(function.result.map(Get));
    writer.code.add([Do(Instruction::End)]);
    writer.code.assemble()
}

impl Writer<'_> {
    fn is_used(&self, value: Value) -> bool {
        self.use_counts[value.0 as usize] > 0
    }

    /// All change at once, since they pass through the stack.
    fn assign(&mut self, pairs: impl Iterator<Item = (Value, Value)>) {
        let pairs = Vec::from_iter(pairs.filter(|(to, from)| to != from));
        self.code.add(pairs.iter().map(|&(_, from)| Get(from)));
        self.code.add(pairs.iter().rev().map(|&(to, _)| Set(to)));
    }

    fn block(&mut self, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => self.inst(*value),
                Stmt::Loop(looped) => {
                    let carried =
                        Vec::from_iter((0..looped.params.len()).filter(|&at| {
                            self.is_used(looped.params[at]) || self.is_used(looped.results[at])
                        }));
                    let with_params = |values: &[Value]| {
                        Vec::from_iter(carried.iter().map(|&at| (looped.params[at], values[at])))
                    };
                    let starts = Vec::from_iter(
                        with_params(&looped.inits).into_iter().filter(|&(param, _)| self.is_used(param)),
                    );
                    self.assign(starts.into_iter());
                    self.code.add([Do(Instruction::Loop(BlockType::Empty))]);
                    self.block(&looped.body);
                    self.code.add([Get(looped.repeat)]);
                    self.assign(with_params(&looped.nexts).into_iter());
                    self.code.add([Do(Instruction::BrIf(0)), Do(Instruction::End)]);
                    self.assign(
                        with_params(&looped.results).into_iter().map(|(param, result)| (result, param)),
                    );
                }
                Stmt::If(branch) => {
                    self.code.add([Get(branch.condition), Do(Instruction::If(BlockType::Empty))]);
                    for ((arm, yields), end) in branch.arms.iter().zip([Instruction::Else, Instruction::End])
                    {
                        self.block(arm);
                        let pairs = branch.results.iter().copied().zip(yields.iter().copied());
                        self.assign(
                            Vec::from_iter(pairs.filter(|&(result, _)| self.is_used(result))).into_iter(),
                        );
                        self.code.add([Do(end)]);
                    }
                }
                Stmt::Call(call) => {
                    let Callee::Function(callee) = call.callee else {
                        unreachable!("there are no threads and no host")
                    };
                    self.code
                        .add(call.args.iter().copied().map(Get).chain([Do(Instruction::Call(callee.0))]));
                    self.code
                        .add(self.module.have_results[callee.0 as usize].then_some(Do(Instruction::Drop)));
                }
            }
        }
    }

    fn inst(&mut self, value: Value) {
        let inst = &self.function[value];
        let is_made_in_place = inst.op == Op::Const && !inst.ty.is_vector();
        if !self.is_used(value) || inst.op == Op::Prefetch || is_made_in_place {
            return;
        }
        match inst.op {
            Op::Fma if inst.ty == Ty::F64 => self.code.add(
                inst.args.map(Get).into_iter().chain([Do(Instruction::Call(self.module.fma_of_doubles))]),
            ),
            Op::Fma => fused::of_singles(&mut self.code, inst, self.module.is_strict),
            _ => self
                .code
                .add(instructions::of(self.function, inst).expect("the rules leave only what is supported")),
        }
        self.code.add((inst.op != Op::Store).then_some(Set(value)));
    }
}
