//! Prints scalar, 32-bit kernel IR as WGSL. No text from the model gets into it.

use cwise_kernel::{Block, Callee, Function, FunctionId, Inst, Op, Scalar, Stmt, Value};

/// `a * b + c` at the GPU's full rate, however it rounds.
pub const MULTIPLY_ADD: Op = Op::Machine3;
/// The only function that a shader calls.
pub const BARRIER: Callee = Callee::Function(FunctionId(0));

/// What a pointer parameter is.
#[derive(Clone, Copy)]
pub enum Array {
    Read,
    Written,
    Shared(i64),
}

/// The WGSL of an op whose last operand has this type. `A`, `B` and `C` stand for the operands.
fn template(op: Op, scalar: Scalar) -> &'static str {
    use Scalar::{Bool, F32, I32};
    match (op, scalar) {
        (Op::Add, F32) => "kept(A + B)",
        (Op::Sub, F32) => "kept(A - B)",
        (Op::Mul, F32) => "kept(A * B)",
        (Op::Div, F32) => "quotient(A, B)",
        (Op::Sqrt, F32) => "root(A)",
        (Op::Fma, F32) => "fused(A, B, C)",
        (MULTIPLY_ADD, F32) => "fma(A, B, C)",
        (Op::Scale, F32) => "scaled(A, B)",
        (Op::Neg, F32) => "hidden(bitcast<u32>(A) ^ 0x80000000u)",
        (Op::Abs, F32) => "bitcast<f32>(magnitude(A))",
        (Op::Floor, F32) => "floor(A)",
        (Op::Ceil, F32) => "ceil(A)",
        (Op::Trunc, F32) => "trunc(A)",
        (Op::Round, F32) => "round(A)",
        (Op::Min, F32) => "select(B, A, is_less(A, B))",
        (Op::Max, F32) => "select(B, A, is_less(B, A))",
        (Op::And, F32) => "bitcast<f32>(bitcast<u32>(A) & bitcast<u32>(B))",
        (Op::Or, F32) => "bitcast<f32>(bitcast<u32>(A) | bitcast<u32>(B))",
        (Op::Xor, F32) => "bitcast<f32>(bitcast<u32>(A) ^ bitcast<u32>(B))",
        (Op::Eq, F32) => "are_numbers(A, B) & (A == B)",
        (Op::Ne, F32) => "!(are_numbers(A, B) & (A == B))",
        (Op::Lt, F32) => "is_less(A, B)",
        (Op::Le, F32) => "are_numbers(A, B) & (A <= B)",
        (Op::Convert, F32) => "i32(A)",
        (Op::Bitcast, F32) => "bitcast<i32>(A)",

        (Op::Add, I32) => "A + B",
        (Op::Sub, I32) => "A - B",
        (Op::Mul, I32) => "A * B",
        (Op::Neg, I32) => "-A",
        (Op::Abs, I32) => "select(A, -A, A < 0)",
        (Op::Min, I32) => "min(A, B)",
        (Op::Max, I32) => "max(A, B)",
        (Op::SDiv, I32) => "A / B",
        (Op::SRem, I32) => "A - A / B * B",
        (Op::UDiv, I32) => "i32(u32(A) / u32(B))",
        (Op::URem, I32) => "i32(u32(A) % u32(B))",
        (Op::UMulHigh, I32) => "i32(multiply_high(u32(A), u32(B)))",
        (Op::Shl, I32) => "A << (u32(B) & 31u)",
        (Op::SShr, I32) => "A >> (u32(B) & 31u)",
        (Op::UShr, I32) => "i32(u32(A) >> (u32(B) & 31u))",
        (Op::Lt, I32) => "A < B",
        (Op::Le, I32) => "A <= B",
        (Op::ULt, I32) => "u32(A) < u32(B)",
        (Op::Convert, I32) => "kept(f32(A))",
        (Op::Bitcast, I32) => "bitcast<f32>(A)",

        (Op::Xor, Bool) | (Op::Ne, _) => "A != B",
        (Op::Eq, _) => "A == B",
        (Op::And, _) => "A & B",
        (Op::Or, _) => "A | B",
        (Op::Xor, _) => "A ^ B",
        (Op::Select, _) => "select(C, B, A)",
        _ => unreachable!("no schedule makes {op:?} of {scalar:?}"),
    }
}

fn constant(inst: &Inst) -> String {
    match (inst.ty.scalar, f32::from_bits(inst.imm as u32)) {
        (Scalar::Bool, _) => (inst.imm != 0).to_string(),
        // WGSL has no literal for an infinity or a NaN, and a compiler would drop a sum with 0.
        (Scalar::F32, value) if value.is_normal() => format!("{value:e}f"),
        (Scalar::F32, value) => format!("hidden({:#x}u)", value.to_bits()),
        _ => format!("i32({})", inst.imm),
    }
}

struct Printer<'a> {
    function: &'a Function,
    uses: Vec<u32>,
    text: String,
}

impl Printer<'_> {
    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn element(&self, pointer: Value) -> String {
        match self.function[pointer] {
            Inst { op: Op::Offset, args: [array, index, _], .. } => format!("v{}[v{}]", array.0, index.0),
            _ => format!("v{}[0]", pointer.0),
        }
    }

    fn inst(&mut self, value: Value) {
        let inst = &self.function[value];
        let expression = match (inst.op, inst.operands()) {
            (Op::Offset, _) => return,
            (Op::Store, &[pointer, stored]) => {
                return self.line(format!("{} = v{};", self.element(pointer), stored.0));
            }
            (Op::Load, &[pointer]) => self.element(pointer),
            (_, []) => constant(inst),
            (op, operands @ [.., last]) => {
                let template = match (op, self.function[*last].op) {
                    // A step of Horner's rule hardly gains from being rounded once.
                    (Op::Fma, Op::Const) => "kept(fma(A, B, C))",
                    // It is NaN for an infinity.
                    (Op::Sub, _) if operands[0] == *last && inst.ty.scalar.is_float() => "kept(A - kept(B))",
                    _ => template(op, self.function[*last].ty.scalar),
                };
                let names = ["A", "B", "C"].iter().zip(operands);
                names.fold(template.to_string(), |text, (name, operand)| {
                    text.replace(name, &format!("v{}", operand.0))
                })
            }
        };
        self.line(format!("let v{} = {expression};", value.0));
    }

    /// A value that depends on the way taken has a variable, which it is read from once it is settled.
    fn each(&mut self, variables: &[Value], values: &[Value], line: impl Fn(u32, u32, &str) -> String) {
        for (variable, value) in variables.iter().zip(values) {
            let ty = match self.function[*variable].ty.scalar {
                Scalar::Bool => "bool",
                Scalar::F32 => "f32",
                _ => "i32",
            };
            if self.uses[variable.0 as usize] > 0 {
                self.line(line(variable.0, value.0, ty));
            }
        }
    }

    fn declare(&mut self, variables: &[Value]) {
        self.each(variables, variables, |variable, _, ty| format!("var m{variable}: {ty};"));
    }

    fn assign(&mut self, variables: &[Value], values: &[Value]) {
        self.each(variables, values, |variable, value, _| format!("m{variable} = v{value};"));
    }

    fn settle(&mut self, variables: &[Value]) {
        self.each(variables, variables, |variable, _, _| format!("let v{variable} = m{variable};"));
    }

    fn block(&mut self, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) if self.uses[value.0 as usize] == 0 => {}
                Stmt::Inst(value) => self.inst(*value),
                Stmt::Call(_) => self.line("workgroupBarrier();".into()),
                Stmt::Loop(looped) => {
                    self.declare(&[&looped.params[..], &looped.results].concat());
                    self.assign(&looped.params, &looped.inits);
                    self.line("loop {".into());
                    self.settle(&looped.params);
                    self.block(&looped.body);
                    self.assign(&looped.params, &looped.nexts);
                    self.assign(&looped.results, &looped.nexts);
                    self.line(format!("if !v{} {{ break; }}\n}}", looped.repeat.0));
                    self.settle(&looped.results);
                }
                Stmt::If(branch) => {
                    self.declare(&branch.results);
                    let openings = [format!("if v{} {{", branch.condition.0), "} else {".into()];
                    for (opening, (arm, yields)) in openings.into_iter().zip(&branch.arms) {
                        self.line(opening);
                        self.block(arm);
                        self.assign(&branch.results, yields);
                    }
                    self.line("}".into());
                    self.settle(&branch.results);
                }
            }
        }
    }
}

/// The function's parameters are the thread's number, the workgroup's, and then the arrays.
pub fn print(function: &Function, arrays: &[Array], threads: i64) -> String {
    let mut printer =
        Printer { function, uses: function.use_counts(), text: include_str!("prelude.wgsl").into() };
    for ((Value(name), array), binding) in function.params[2..].iter().zip(arrays).zip(1..) {
        printer.line(match array {
            Array::Read => format!("@group(0) @binding({binding}) var<storage, read> v{name}: array<i32>;"),
            Array::Written => {
                format!("@group(0) @binding({binding}) var<storage, read_write> v{name}: array<i32>;")
            }
            Array::Shared(count) => format!("var<workgroup> v{name}: array<i32, {count}>;"),
        });
    }
    printer.line(format!(
        "@compute @workgroup_size({threads})\n\
         fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) place: vec3u, \
         @builtin(num_workgroups) grid: vec3u) {{\n\
         let v{} = i32(thread);\n\
         let v{} = i32(place.y * grid.x + place.x);",
        function.params[0].0, function.params[1].0
    ));
    printer.block(&function.body);
    printer.text + "}\n"
}
