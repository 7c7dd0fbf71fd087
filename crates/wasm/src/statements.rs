//! A function as WebAssembly. What nothing needs is left out.

use crate::locals::Line::{self, Do, Get, Set};
use crate::{fused, instructions, locals};
use cwise_kernel::{Block, Callee, Function, Inst, Op, Stmt, Ty, Value};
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

pub struct Writer<'a> {
    function: &'a Function,
    module: &'a Surroundings,
    use_counts: Vec<u32>,
    /// Those of the function's values, and then of temporary ones.
    types: Vec<Ty>,
    lines: Vec<Line>,
}

pub fn function(function: &Function, module: &Surroundings) -> wasm_encoder::Function {
    let types = function.insts.iter().map(|inst| inst.ty).collect();
    let mut writer = Writer { function, module, use_counts: function.use_counts(), types, lines: vec![] };
    for (number, &param) in (0..).zip(&function.params) {
        writer.add([Do(Instruction::LocalGet(number)), Set(param)]);
    }
    writer.block(&function.body);
    writer.add(function.result.map(Get));
    writer.add([Do(Instruction::End)]);
    locals::assemble(&writer.lines, &writer.types, function.params.len())
}

impl Writer<'_> {
    /// A scalar constant is made wherever it is used.
    pub fn add(&mut self, lines: impl IntoIterator<Item = Line>) {
        let function = self.function;
        self.lines.extend(lines.into_iter().map(|line| match line {
            Get(value) => match function.insts.get(value.0 as usize) {
                Some(&Inst { op: Op::Const, ty, imm, .. }) if !ty.is_vector() => {
                    Do(instructions::constant(ty, imm))
                }
                _ => line,
            },
            _ => line,
        }));
    }

    /// Keeps what some lines compute as a new value.
    pub fn keep(&mut self, ty: Ty, lines: impl IntoIterator<Item = Line>) -> Value {
        let value = Value(self.types.len() as u32);
        self.types.push(ty);
        self.add(lines.into_iter().chain([Set(value)]));
        value
    }

    fn is_used(&self, value: Value) -> bool {
        self.use_counts[value.0 as usize] > 0
    }

    /// All change at once, since they pass through the stack.
    fn assign(&mut self, pairs: impl Iterator<Item = (Value, Value)>) {
        let pairs = Vec::from_iter(pairs.filter(|(to, from)| to != from));
        self.add(pairs.iter().map(|&(_, from)| Get(from)));
        self.add(pairs.iter().rev().map(|&(to, _)| Set(to)));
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
                    self.add([Do(Instruction::Loop(BlockType::Empty))]);
                    self.block(&looped.body);
                    self.add([Get(looped.repeat)]);
                    self.assign(with_params(&looped.nexts).into_iter());
                    self.add([Do(Instruction::BrIf(0)), Do(Instruction::End)]);
                    self.assign(
                        with_params(&looped.results).into_iter().map(|(param, result)| (result, param)),
                    );
                }
                Stmt::If(branch) => {
                    self.add([Get(branch.condition), Do(Instruction::If(BlockType::Empty))]);
                    for ((arm, yields), end) in branch.arms.iter().zip([Instruction::Else, Instruction::End])
                    {
                        self.block(arm);
                        let pairs = branch.results.iter().copied().zip(yields.iter().copied());
                        self.assign(
                            Vec::from_iter(pairs.filter(|&(result, _)| self.is_used(result))).into_iter(),
                        );
                        self.add([Do(end)]);
                    }
                }
                Stmt::Call(call) => {
                    let Callee::Function(callee) = call.callee else {
                        unreachable!("there are no threads and no host")
                    };
                    self.add(call.args.iter().copied().map(Get).chain([Do(Instruction::Call(callee.0))]));
                    self.add(self.module.have_results[callee.0 as usize].then_some(Do(Instruction::Drop)));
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
            Op::Fma if inst.ty == Ty::F64 => self.add(
                inst.args.map(Get).into_iter().chain([Do(Instruction::Call(self.module.fma_of_doubles))]),
            ),
            Op::Fma => fused::of_singles(self, inst, self.module.is_strict),
            _ => self
                .add(instructions::of(self.function, inst).expect("the rules leave only what is supported")),
        }
        self.add((inst.op != Op::Store).then_some(Set(value)));
    }
}
