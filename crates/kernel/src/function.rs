//! Functions of kernel IR: SSA in which loops and branches stay structured.

use crate::{Access, Op, Ty};

/// An index into [`Function::insts`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

/// An index into [`Module::functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inst {
    pub op: Op,
    pub ty: Ty,
    /// The first [`Op::arity`] count; the rest are the default.
    pub args: [Value; 3],
    pub imm: i64,
    pub access: Access,
}

/// Every instruction is hashed twice, so this packs the fields into three words.
impl std::hash::Hash for Inst {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let [a, b, c] = self.args.map(|arg| u64::from(arg.0));
        let kind =
            u32::from_le_bytes([self.op as u8, self.ty.scalar as u8, self.ty.lanes, self.access.lanes]);
        (a << 32 | b, c << 32 | u64::from(kind), self.imm).hash(state);
    }
}

impl Inst {
    pub fn new(op: Op, ty: Ty, operands: &[Value], imm: i64) -> Inst {
        let mut args = [Value::default(); 3];
        args[..operands.len()].copy_from_slice(operands);
        Inst { op, ty, args, imm, access: Access::default() }
    }

    #[inline]
    pub fn operands(&self) -> &[Value] {
        &self.args[..self.op.arity()]
    }
}

/// Statements in the order they run. A value is visible after its statement, to the end of its block.
pub type Block = Vec<Stmt>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Stmt {
    Inst(Value),
    Loop(Box<Loop>),
    If(Box<If>),
    Call(Box<Call>),
}

/// Runs `body` once, and again for as long as `repeat` holds after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The carried values: `inits` in the first round, then the `nexts` of the round before.
    pub params: Vec<Value>,
    pub inits: Vec<Value>,
    pub body: Block,
    pub nexts: Vec<Value>,
    pub repeat: Value,
    /// The `nexts` of the last round.
    pub results: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    pub condition: Value,
    /// The block for a condition that holds, then the other, each with the values that become `results`.
    pub arms: [(Block, Vec<Value>); 2],
    pub results: Vec<Value>,
    /// The first arm hardly ever runs, so it should cost the other no register and no taken jump.
    pub is_rare: bool,
}

/// A call by the platform's C convention, with up to six `Ptr`, `I64` or `I32` arguments and no result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub callee: Callee,
    pub args: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Function(FunctionId),
    Pointer(Value),
}

/// A function that C can call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub params: Vec<Value>,
    /// The definition of every value. One that no statement names is dead.
    pub insts: Vec<Inst>,
    /// The lanes of `Table` constants and `Shuffle` patterns.
    pub tables: Vec<Vec<i32>>,
    pub body: Block,
    /// An `I32` to return.
    pub result: Option<Value>,
}

impl std::ops::Index<Value> for Function {
    type Output = Inst;

    #[inline]
    fn index(&self, value: Value) -> &Inst {
        &self.insts[value.0 as usize]
    }
}

impl Function {
    /// Defines a value, which is yet to be given a statement.
    pub fn define(&mut self, inst: Inst) -> Value {
        self.insts.push(inst);
        Value(self.insts.len() as u32 - 1)
    }
}

/// Functions that call each other.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub functions: Vec<Function>,
}
