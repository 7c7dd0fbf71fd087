//! A function as C statements. What nothing needs is left out, since a compiler would warn of it.

use crate::expression::{self, literal, type_name};
use crate::{Cpu, Title};
use cwise_kernel::{Block, Callee, Function, If, Inst, Loop, Op, Stmt, Ty, Value};
use rustc_hash::FxHashMap;
use std::fmt::Write;
use std::ops::Range;

struct Printer<'a> {
    function: &'a Function,
    titles: &'a [Title],
    cpu: &'a Cpu,
    use_counts: Vec<u32>,
    /// A loop's results are left in the variables that it carries.
    carriers: FxHashMap<Value, Value>,
    depth: usize,
    text: String,
}

/// Its vectors must all be in registers.
pub fn function(function: &Function, title: &Title, titles: &[Title], cpu: &Cpu) -> String {
    let use_counts = function.use_counts();
    let mut printer = Printer {
        function,
        titles,
        cpu,
        use_counts,
        carriers: FxHashMap::default(),
        depth: 1,
        text: String::new(),
    };
    for &param in function.params.iter() {
        if !printer.is_used(param) {
            printer.line(format_args!("(void){param};"));
        }
    }
    printer.block(&function.body);
    if let Some(result) = function.result {
        printer.line(format_args!("return (int32_t){};", printer.name(result)));
    }
    let remark = if title.remark.is_empty() { String::new() } else { format!("/* {} */\n", title.remark) };
    let returned = if function.result.is_some() { "int32_t" } else { "void" };
    let params = Vec::from_iter(function.params.iter().map(|&param| printer.declared(param))).join(", ");
    format!("\n{remark}static CWISE_APART {returned} {}({params}) {{\n{}}}\n", title.name, printer.text)
}

impl Printer<'_> {
    fn line(&mut self, text: std::fmt::Arguments) {
        writeln!(self.text, "{:1$}{text}", "", 2 * self.depth).expect("a string takes any text");
    }

    fn is_used(&self, value: Value) -> bool {
        self.use_counts[value.0 as usize] > 0
    }

    fn name(&self, value: Value) -> String {
        match self.function[value] {
            Inst { op: Op::Const, ty, imm, .. } => literal(ty.scalar, imm),
            _ => self.carriers.get(&value).unwrap_or(&value).to_string(),
        }
    }

    fn address(&self, pointer: Value, offset: i64) -> String {
        match offset {
            0 => self.name(pointer),
            _ => format!(
                "{} {} {}u",
                self.name(pointer),
                if offset < 0 { '-' } else { '+' },
                offset.unsigned_abs()
            ),
        }
    }

    fn declared(&self, value: Value) -> String {
        format!("{} {value}", type_name(self.function[value].ty))
    }

    fn block(&mut self, block: &Block) {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => self.inst(*value),
                Stmt::Loop(looped) => self.repeat(looped),
                Stmt::If(branch) => self.branch(branch),
                Stmt::Call(call) => {
                    let Callee::Function(callee) = call.callee else { unreachable!("it was refused before") };
                    let args = Vec::from_iter(call.args.iter().map(|&arg| self.name(arg))).join(", ");
                    let titles = self.titles;
                    self.line(format_args!("{}({args});", titles[callee.0 as usize].name));
                }
            }
        }
    }

    fn inst(&mut self, value: Value) {
        let inst = &self.function[value];
        if inst.op == Op::Const || !self.is_used(value) {
            return;
        }
        let template =
            self.cpu.intrinsics.template(inst).or_else(|| expression::template(self.function, inst));
        let text = self
            .filled(template.unwrap_or_else(|| panic!("C lacks {} on {}", inst.op.name(), inst.ty)), inst);
        match inst.op {
            Op::Store => self.line(format_args!("{text};")),
            _ => self.line(format_args!("{} = {text};", self.declared(value))),
        }
        if self.cpu.intrinsics.hides_floats() && inst.ty == Ty::F32 && inst.op != Op::Store {
            self.line(format_args!("CWISE_ALONE({value});"));
        }
    }

    fn filled(&self, template: &str, inst: &Inst) -> String {
        let [a, b, c] = inst.args;
        let bits = self.function[a].ty.scalar.bits();
        let mut pieces = template.split('$');
        let mut text = String::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (letter, rest) = piece.split_at(1);
            text += &match letter {
                "a" => self.name(a),
                "b" => self.name(b),
                "c" => self.name(c),
                "i" => inst.imm.to_string(),
                "p" => self.address(a, inst.imm),
                "P" => {
                    let Range { start, end } = self.cpu.intrinsics.reach(inst);
                    let near = inst.imm.wrapping_sub(start).rem_euclid(end - start) + start;
                    format!("{}, {near}", self.address(a, inst.imm.wrapping_sub(near)))
                }
                "N" => bits.to_string(),
                "S" => format!("int{bits}_t"),
                "B" if self.function[b].op == Op::Const => {
                    (self.function[b].imm & i64::from(bits - 1)).to_string()
                }
                "B" => format!("({} & {})", self.name(b), bits - 1),
                _ => unreachable!("{template} has an unknown letter"),
            };
            text += rest;
        }
        text
    }

    fn repeat(&mut self, looped: &Loop) {
        let Loop { params, inits, body, nexts, repeat, results } = looped;
        let mut carried = vec![];
        for (at, &param) in params.iter().enumerate() {
            if self.is_used(param) {
                self.line(format_args!("{} = {};", self.declared(param), self.name(inits[at])));
            } else if self.is_used(results[at]) {
                self.line(format_args!("{};", self.declared(param)));
            } else {
                continue;
            }
            self.carriers.insert(results[at], param);
            carried.extend((nexts[at] != param).then_some((param, nexts[at])));
        }
        self.line(format_args!("for (;;) {{"));
        self.depth += 1;
        self.block(body);
        // All change at once, so one that another is set from is copied first.
        let is_changed = |value: Value| carried.iter().any(|&(param, _)| param == value);
        let is_source = |value: Value| value == *repeat || carried.iter().any(|&(_, next)| next == value);
        for &param in params.iter().filter(|&&param| is_changed(param) && is_source(param)) {
            self.line(format_args!("{}_was = {param};", self.declared(param)));
        }
        let before =
            |this: &Self, value: Value| this.name(value) + if is_changed(value) { "_was" } else { "" };
        for &(param, next) in &carried {
            self.line(format_args!("{param} = {};", before(self, next)));
        }
        self.line(format_args!("if (!{}) break;", before(self, *repeat)));
        self.depth -= 1;
        self.line(format_args!("}}"));
    }

    fn branch(&mut self, branch: &If) {
        let used = Vec::from_iter(
            branch.results.iter().copied().enumerate().filter(|&(_, result)| self.is_used(result)),
        );
        for &(_, result) in &used {
            self.line(format_args!("{};", self.declared(result)));
        }
        let opening = format!("if ({}) {{", self.name(branch.condition));
        for ((arm, yields), start) in branch.arms.iter().zip([&*opening, "} else {"]) {
            if start != opening && arm.is_empty() && used.is_empty() {
                break;
            }
            self.line(format_args!("{start}"));
            self.depth += 1;
            self.block(arm);
            for &(at, result) in &used {
                self.line(format_args!("{result} = {};", self.name(yields[at])));
            }
            self.depth -= 1;
        }
        self.line(format_args!("}}"));
    }
}
