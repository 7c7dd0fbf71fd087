//! Takes vectors apart into a scalar for each lane, wherever no intrinsic works on them whole.
//!
//! A value changes its form where it is used. The C compiler shares such changes, and drops those that cancel.

use crate::Cpu;
use crate::intrinsics::VECTOR;
use cwise_kernel::{Access, Block, Call, Callee, Function, If, Inst, Loop, Op, Stmt, Ty, Value};

/// What has become of a value: itself in a vector register, or a scalar for each of its lanes.
type Parts = Vec<Value>;

struct Scalarizer<'a> {
    old: &'a Function,
    cpu: &'a Cpu,
    new: Function,
    /// For each old value.
    parts: Vec<Parts>,
    /// The statements so far of the block at hand.
    block: Block,
}

pub fn scalarize(old: &Function, cpu: &Cpu) -> Function {
    let parts = vec![vec![]; old.insts.len()];
    let mut scalarizer = Scalarizer { old, cpu, new: Function::default(), parts, block: vec![] };
    let params = scalarizer.receivers(&old.params);
    let (body, results) = scalarizer.block(&old.body, old.result.as_slice());
    Function { params, body, result: results.first().copied(), ..scalarizer.new }
}

fn scalar_of(ty: Ty) -> Ty {
    Ty::new(ty.scalar, 1)
}

impl Scalarizer<'_> {
    fn add(&mut self, inst: Inst) -> Value {
        let value = self.new.define(inst);
        self.block.push(Stmt::Inst(value));
        value
    }

    fn op(&mut self, op: Op, ty: Ty, operands: &[Value], imm: i64) -> Value {
        self.add(Inst::new(op, ty, operands, imm))
    }

    fn lane(&mut self, old: Value, lane: usize) -> Value {
        match self.parts[old.0 as usize][..] {
            [whole] if self.new[whole].ty.is_vector() => self.op(Op::Extract, Ty::I32, &[whole], lane as i64),
            [scalar] => scalar,
            ref lanes => lanes[lane],
        }
    }

    fn lanes(&mut self, old: Value) -> Parts {
        (0..self.old[old].ty.lanes.into()).map(|lane| self.lane(old, lane)).collect()
    }

    /// A scalar, or a vector in a register.
    fn whole(&mut self, old: Value) -> Value {
        let lanes = self.parts[old.0 as usize].clone();
        if let [only] = lanes[..] {
            return only;
        }
        let mut vector = self.op(Op::Splat, VECTOR, &lanes[..1], 0);
        for (number, &lane) in (0..).zip(&lanes).filter(|&(_, &lane)| lane != lanes[0]) {
            vector = self.op(Op::Insert, VECTOR, &[vector, lane], number);
        }
        vector
    }

    /// Whether a value of this type enters and leaves loops and branches in one piece.
    fn travels_whole(&self, ty: Ty) -> bool {
        ty == VECTOR && self.cpu.has_vectors()
    }

    /// New values for those that a function, loop or branch defines.
    fn receivers(&mut self, olds: &[Value]) -> Vec<Value> {
        let mut all = vec![];
        for &old in olds {
            let ty = self.old[old].ty;
            let (ty, count) = if self.travels_whole(ty) { (ty, 1) } else { (scalar_of(ty), ty.lanes) };
            let parts = Vec::from_iter((0..count).map(|_| self.new.define(Inst::new(Op::Param, ty, &[], 0))));
            all.extend(&parts);
            self.parts[old.0 as usize] = parts;
        }
        all
    }

    /// What flows into such values.
    fn senders(&mut self, olds: &[Value]) -> Vec<Value> {
        let parts = |&old: &Value| match self.travels_whole(self.old[old].ty) {
            true => vec![self.whole(old)],
            false => self.lanes(old),
        };
        olds.iter().flat_map(parts).collect()
    }

    fn block(&mut self, old: &Block, yields: &[Value]) -> (Block, Vec<Value>) {
        let outer = std::mem::take(&mut self.block);
        for stmt in old {
            let new = match stmt {
                Stmt::Inst(value) => {
                    self.parts[value.0 as usize] = self.inst(&self.old[*value]);
                    continue;
                }
                Stmt::Loop(old) => {
                    let inits = self.senders(&old.inits);
                    let params = self.receivers(&old.params);
                    let (body, mut nexts) = self.block(&old.body, &[&old.nexts[..], &[old.repeat]].concat());
                    let repeat = nexts.pop().expect("the condition");
                    let results = self.receivers(&old.results);
                    Stmt::Loop(Box::new(Loop { params, inits, body, nexts, repeat, results }))
                }
                Stmt::If(old) => {
                    let condition = self.whole(old.condition);
                    let arms = old.arms.each_ref().map(|(arm, yields)| self.block(arm, yields));
                    Stmt::If(Box::new(If {
                        condition,
                        arms,
                        results: self.receivers(&old.results),
                        is_rare: old.is_rare,
                    }))
                }
                Stmt::Call(old) => {
                    assert!(matches!(old.callee, Callee::Function(_)), "C has no threads and no host");
                    Stmt::Call(Box::new(Call { callee: old.callee, args: self.senders(&old.args) }))
                }
            };
            self.block.push(new);
        }
        let yields = self.senders(yields);
        (std::mem::replace(&mut self.block, outer), yields)
    }

    fn inst(&mut self, inst: &Inst) -> Parts {
        let [a, b, _] = inst.args;
        let ty = scalar_of(inst.ty);
        let lanes = usize::from(inst.ty.lanes);
        let table = || self.old.tables[inst.imm as usize].clone();
        match inst.op {
            Op::Prefetch => vec![],
            Op::Const => vec![self.op(Op::Const, ty, &[], inst.imm); lanes],
            Op::Table => {
                let bits = |lane: i32| {
                    if ty == Ty::BOOL { (lane != 0).into() } else { ty.scalar.normal_bits(lane.into()) }
                };
                table().into_iter().map(|lane| self.op(Op::Const, ty, &[], bits(lane))).collect()
            }
            Op::Splat => vec![self.whole(a); lanes],
            Op::Extract => vec![self.lane(a, inst.imm as usize)],
            Op::Insert => {
                let mut lanes = self.lanes(a);
                lanes[inst.imm as usize] = self.whole(b);
                lanes
            }
            Op::Shuffle => table().into_iter().map(|lane| self.lane(a, lane as usize)).collect(),
            Op::Any => {
                let lanes = self.lanes(a);
                Vec::from_iter(
                    lanes.into_iter().reduce(|any, lane| self.op(Op::Or, Ty::BOOL, &[any, lane], 0)),
                )
            }
            Op::Gather => (0..lanes).map(|lane| self.gathered(inst, lane)).collect(),
            _ if self.cpu.intrinsics.template(inst).is_some() => {
                let operands = Vec::from_iter(inst.operands().iter().map(|&operand| self.whole(operand)));
                vec![
                    self.add(Inst {
                        access: inst.access,
                        ..Inst::new(inst.op, inst.ty, &operands, inst.imm)
                    }),
                ]
            }
            _ => (0..lanes).map(|lane| self.one_lane(inst, lane)).collect(),
        }
    }

    fn gathered(&mut self, inst: &Inst, lane: usize) -> Value {
        let ty = scalar_of(inst.ty);
        let [base, index] = [0, 1].map(|at| self.lane(inst.args[at], lane));
        let size = self.op(Op::Const, Ty::I32, &[], (ty.scalar.bits() / 8).into());
        let distance = self.op(Op::Mul, Ty::I32, &[index, size], 0);
        let address = self.op(Op::Offset, Ty::PTR, &[base, distance], 0);
        self.add(Inst { access: Access::whole(ty), ..Inst::new(Op::Load, ty, &[address], inst.imm) })
    }

    fn one_lane(&mut self, inst: &Inst, lane: usize) -> Value {
        let ty = scalar_of(inst.ty);
        let accesses = matches!(inst.op, Op::Load | Op::Store);
        if accesses && inst.ty.is_vector() && lane >= inst.access.lanes.into() {
            return self.op(Op::Const, ty, &[], 0);
        }
        let operands = Vec::from_iter(inst.operands().iter().map(|&operand| self.lane(operand, lane)));
        let further = if accesses { lane as i64 * inst.access.stored.bytes(ty.scalar) } else { 0 };
        let access = Access { lanes: accesses.into(), ..inst.access };
        self.add(Inst { access, ..Inst::new(inst.op, ty, &operands, inst.imm + further) })
    }
}
