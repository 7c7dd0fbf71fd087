//! Kernel IR as the rule engine sees it. An instruction is both a node and its one value.

use cwise_ir::table::AttrDef;
use cwise_ir::{Elem, Result, Type, bail};
use cwise_rules::{Build, Datum, Host, NodeId, OpId, ValueId, Values};
use smallvec::{SmallVec, smallvec};

use super::Pass;
use crate::{Inst, Op, Scalar, Ty, Value};

const ELEMS: [(Scalar, Elem); 6] = [
    (Scalar::Bool, Elem::Bool),
    (Scalar::I32, Elem::Int(32)),
    (Scalar::I64, Elem::Int(64)),
    (Scalar::F32, Elem::F32),
    (Scalar::F64, Elem::F64),
    (Scalar::Ptr, Elem::UInt(64)),
];

/// The rows of the pure ops. A row's type rule says which operand has the result's type.
pub fn op_rows() -> String {
    let row = |&op: &Op| {
        let attr = match op {
            Op::Const | Op::Extract | Op::Insert => "[imm:int]",
            Op::Table | Op::Shuffle => "[lanes:ints]",
            _ => "",
        };
        let type_rule = match op {
            Op::Eq | Op::Ne | Op::Lt | Op::Le | Op::ULt => "comparison",
            Op::Extract | Op::Any | Op::DotSixteens => "lane",
            Op::Select => "second",
            Op::Const | Op::Table | Op::Convert | Op::Bitcast | Op::Splat | Op::Shuffle => "stated",
            _ => "first",
        };
        let commutes =
            matches!(op, Op::Add | Op::Mul | Op::Fma | Op::And | Op::Or | Op::Xor | Op::Eq | Op::Ne);
        let (operands, traits) = (&" a b c"[..2 * op.arity()], if commutes { "commutative" } else { "" });
        format!("(op {} ({operands}) {attr} -> {type_rule} :traits ({traits}))\n", op.name())
    };
    Op::ALL
        .iter()
        .filter(|&&op| op.is_pure() && !op.is_machine() && op != Op::FunctionAddress)
        .map(row)
        .collect()
}

impl Scalar {
    pub fn elem(self) -> Elem {
        ELEMS[self as usize].1
    }
}

/// `word` is what rules see of an `I32`.
fn ty_of(datum: &Datum, word: Elem) -> Result<Ty> {
    let (elem, lanes) = match datum {
        Datum::Lanes(elem, lanes) => (*elem, *lanes as u8),
        Datum::Type(Type::Scalar(elem)) => (*elem, 1),
        _ => bail!("{datum} is no kernel type"),
    };
    match ELEMS.iter().find(|&&(scalar, other)| elem == if scalar == Scalar::I32 { word } else { other }) {
        Some(&(scalar, _)) => Ok(Ty::new(scalar, lanes)),
        None => bail!("{datum} is no kernel type"),
    }
}

impl Pass<'_, '_> {
    fn look_at(&self, node: NodeId) -> &Inst {
        self.recording.borrow_mut().look_at(self.function, Value(node));
        &self.function[Value(node)]
    }

    fn type_of(&self, value: Value) -> Ty {
        self.recording.borrow_mut().look_at_type(self.function, value);
        self.function[value].ty
    }
}

impl Host for Pass<'_, '_> {
    fn producer(&self, value: ValueId) -> Option<NodeId> {
        Some(value)
    }

    fn op(&self, node: NodeId) -> Option<OpId> {
        let inst = self.look_at(node);
        if inst.op.is_machine() {
            return self.rewriter.machine_ids.iter().find(|(imm, _)| *imm == inst.imm).map(|&(_, id)| id);
        }
        self.rewriter.ids[inst.op as usize]
    }

    fn operands(&self, node: NodeId) -> Values {
        self.look_at(node).operands().iter().map(|operand| operand.0).collect()
    }

    fn results(&self, node: NodeId) -> Values {
        smallvec![node]
    }

    fn attr(&self, node: NodeId, _: &AttrDef) -> Datum {
        let inst = self.look_at(node);
        match inst.op {
            Op::Table | Op::Shuffle => {
                self.recording.borrow_mut().is_spoilt = true;
                self.function.tables[inst.imm as usize].iter().copied().collect()
            }
            _ => inst.imm.into(),
        }
    }

    fn ty(&self, value: ValueId) -> Datum {
        let ty = self.type_of(Value(value));
        Datum::Lanes(if ty.scalar == Scalar::I32 { self.word } else { ty.scalar.elem() }, ty.lanes.into())
    }

    /// Uses are not counted while a function is rewritten, so no value counts as used once.
    fn use_count(&self, _: ValueId) -> usize {
        usize::MAX
    }

    fn build(&mut self, new: Build) -> Result<Values> {
        let (op, mut imm) = self.rewriter.ops[new.op as usize];
        let operands: SmallVec<[Value; 3]> = new.operands.iter().map(|&operand| Value(operand)).collect();
        let operand = |i: usize| self.type_of(operands[i]);
        let ty = match (new.types, &*new.row.type_rule) {
            (Some([ty]), _) => ty_of(ty, self.word)?,
            (_, "first") => operand(0),
            (_, "second") => operand(1),
            (_, "comparison") => operand(0).of(Scalar::Bool),
            (_, "lane") => Ty::new(operand(0).scalar, 1),
            _ => bail!("`{}` needs its type stated", new.row.name),
        };
        match (op, new.attrs) {
            (Op::Table | Op::Shuffle, [lanes]) => {
                imm = self.function.tables.len() as i64;
                self.function.tables.push(lanes.ints()?.into_iter().map(|lane| lane as i32).collect());
            }
            (Op::Const, [bits]) if ty.scalar == Scalar::I32 => {
                imm = self.word.decode_integer(bits.int()? as u64) as i64
            }
            (Op::Const, [bits]) => imm = ty.scalar.normal_bits(bits.int()? as i64),
            (_, [attr]) => imm = attr.i64()?,
            _ => {}
        }
        let inst = Inst::new(op, ty, &operands, imm);
        let result = self.add(inst);
        self.recording.get_mut().build(inst, result);
        Ok(smallvec![result.0])
    }
}
