//! The lines of one function, as they are written.

use crate::line::Line::{self, Do, Get, Set};
use crate::{instructions, locals};
use cwise_kernel::{Function, Inst, Op, Ty, Value};

pub struct Code<'a> {
    function: &'a Function,
    /// Those of the function's values, and then of temporary ones.
    types: Vec<Ty>,
    lines: Vec<Line>,
}

impl Code<'_> {
    pub fn new(function: &Function) -> Code<'_> {
        Code { function, types: function.insts.iter().map(|inst| inst.ty).collect(), lines: vec![] }
    }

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

    pub fn assemble(&self) -> wasm_encoder::Function {
        locals::assemble(&self.lines, &self.types, self.function.params.len())
    }
}
