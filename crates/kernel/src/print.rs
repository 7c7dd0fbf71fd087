//! Kernel IR as text, for people to read.

use std::fmt::{Display, Formatter, Result};

use crate::{Block, Callee, Function, Inst, Module, Op, Scalar, Stmt, Stored, Ty, Value};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(&format!("{:?}", self.scalar).to_lowercase())?;
        if self.is_vector() { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.functions.iter().enumerate().try_for_each(|(id, function)| write!(f, "f{id} = {function}"))
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let params: Vec<String> =
            self.params.iter().map(|&param| format!("{param}: {}", self[param].ty)).collect();
        writeln!(f, "function({}) {{", params.join(", "))?;
        self.print_block(f, &self.body, "  ")?;
        self.result.iter().try_for_each(|result| writeln!(f, "  return {result}"))?;
        writeln!(f, "}}")
    }
}

fn list(values: &[Value]) -> String {
    values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
}

impl Function {
    fn print_block(&self, f: &mut Formatter, block: &Block, indent: &str) -> Result {
        let inner = format!("{indent}  ");
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => writeln!(f, "{indent}{value} = {}", self.describe(&self[*value]))?,
                Stmt::Loop(body) => {
                    let [results, params, inits] =
                        [&body.results, &body.params, &body.inits].map(|v| list(v));
                    writeln!(f, "{indent}({results}) = loop ({params}) = ({inits}) {{")?;
                    self.print_block(f, &body.body, &inner)?;
                    writeln!(f, "{indent}}} then ({}) while {}", list(&body.nexts), body.repeat)?;
                }
                Stmt::If(branch) => {
                    let rarely = if branch.is_rare { "rarely " } else { "" };
                    writeln!(f, "{indent}({}) = if {rarely}{} {{", list(&branch.results), branch.condition)?;
                    for ((arm, yields), after) in branch.arms.iter().zip([" else {", ""]) {
                        self.print_block(f, arm, &inner)?;
                        writeln!(f, "{indent}}} gives ({}){after}", list(yields))?;
                    }
                }
                Stmt::Call(call) => match call.callee {
                    Callee::Function(id) => writeln!(f, "{indent}call f{}({})", id.0, list(&call.args))?,
                    Callee::Pointer(pointer) => writeln!(f, "{indent}call {pointer}({})", list(&call.args))?,
                },
            }
        }
        Ok(())
    }

    fn describe(&self, inst: &Inst) -> String {
        let mut words = vec![format!("{}.{}", inst.op.name(), inst.ty), list(inst.operands())];
        words.push(match (inst.op, inst.ty.scalar) {
            (Op::Const, Scalar::F32) => format!("{:?}", f32::from_bits(inst.imm as u32)),
            (Op::Const, Scalar::F64) => format!("{:?}", f64::from_bits(inst.imm as u64)),
            (Op::Const, _) => inst.imm.to_string(),
            (Op::Table | Op::Shuffle, _) => format!("{:?}", self.tables[inst.imm as usize]),
            (op, _) if op.is_pure() && inst.imm == 0 && !matches!(op, Op::Extract | Op::Insert) => {
                String::new()
            }
            _ => format!("[{}]", inst.imm),
        });
        if matches!(inst.op, Op::Load | Op::Store) {
            words.extend(
                (inst.access.stored != Stored::Whole).then(|| format!("as {:?}", inst.access.stored)),
            );
            words.extend((inst.access.lanes < inst.ty.lanes).then(|| format!("first {}", inst.access.lanes)));
        }
        words.retain(|word| !word.is_empty());
        words.join(" ")
    }
}
