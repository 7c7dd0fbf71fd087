//! Checks that a function is well formed:
//!
//! - each value is defined once, and used only where it is visible;
//! - each op has the types that its row describes, and names lanes and tables that exist;
//! - what flows into a loop or out of a branch has the types of the values that receive it.

use crate::{Block, Callee, Function, Inst, Op, Scalar, Stmt, Stored, Ty, Value};

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    NotYet,
    Visible,
    Gone,
}

struct Verifier<'a> {
    function: &'a Function,
    values: Vec<Visibility>,
    visible: Vec<Value>,
}

type Outcome = Result<(), String>;

fn require(holds: bool, fault: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(fault()) }
}

fn is_argument(ty: Ty) -> bool {
    matches!(ty, Ty::PTR | Ty::I64 | Ty::I32)
}

impl Function {
    pub fn verify(&self) -> Outcome {
        let values = vec![Visibility::NotYet; self.insts.len()];
        let mut verifier = Verifier { function: self, values, visible: Vec::new() };
        verifier.define(&self.params)?;
        verifier.arguments(&self.params)?;
        verifier.block(&self.body)?;
        self.result.map_or(Ok(()), |result| verifier.expect(result, Ty::I32))
    }
}

impl Verifier<'_> {
    fn define(&mut self, values: &[Value]) -> Outcome {
        for &value in values {
            let before = std::mem::replace(&mut self.values[value.0 as usize], Visibility::Visible);
            require(before == Visibility::NotYet, || format!("{value} is defined twice"))?;
            let Ty { scalar, lanes } = self.function[value].ty;
            let is_vector = lanes >= 4 && lanes.is_power_of_two() && scalar != Scalar::Ptr;
            require(lanes == 1 || is_vector, || format!("{value} has a type that does not exist"))?;
            self.visible.push(value);
        }
        Ok(())
    }

    fn ty(&self, value: Value) -> Result<Ty, String> {
        let is_visible = self.values.get(value.0 as usize) == Some(&Visibility::Visible);
        require(is_visible, || format!("{value} is used where it is not visible"))?;
        Ok(self.function[value].ty)
    }

    fn expect(&self, value: Value, wanted: Ty) -> Outcome {
        let found = self.ty(value)?;
        require(found == wanted, || format!("{value} is {found}, not {wanted}"))
    }

    fn arguments(&self, values: &[Value]) -> Outcome {
        require(values.len() <= 6, || "a function takes at most six arguments".into())?;
        values.iter().try_for_each(|&value| {
            require(is_argument(self.ty(value)?), || format!("{value} is no argument"))
        })
    }

    fn flows(&self, sources: &[Value], targets: &[Value]) -> Outcome {
        require(sources.len() == targets.len(), || format!("{sources:?} cannot become {targets:?}"))?;
        sources
            .iter()
            .zip(targets)
            .try_for_each(|(&source, &target)| self.expect(source, self.function[target].ty))
    }

    fn scope(&mut self, check: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let outer = self.visible.len();
        check(self)?;
        self.visible.drain(outer..).for_each(|value| self.values[value.0 as usize] = Visibility::Gone);
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Outcome {
        for stmt in block {
            match stmt {
                Stmt::Inst(value) => {
                    let inst = &self.function[*value];
                    inst.operands().iter().try_for_each(|&operand| self.ty(operand).map(drop))?;
                    require(self.function.is_well_typed(inst), || {
                        let types = Vec::from_iter(
                            inst.operands().iter().map(|&operand| self.function[operand].ty.to_string()),
                        );
                        format!("{value} = {}.{} cannot take ({})", inst.op.name(), inst.ty, types.join(", "))
                    })?;
                    self.define(&[*value])?;
                }
                Stmt::Loop(body) => {
                    self.flows(&body.inits, &body.params)?;
                    self.scope(|this| {
                        this.define(&body.params)?;
                        this.block(&body.body)?;
                        this.expect(body.repeat, Ty::BOOL)?;
                        this.flows(&body.nexts, &body.params).and(this.flows(&body.nexts, &body.results))
                    })?;
                    self.define(&body.results)?;
                }
                Stmt::If(branch) => {
                    self.expect(branch.condition, Ty::BOOL)?;
                    for (arm, yields) in &branch.arms {
                        self.scope(|this| {
                            this.block(arm).and_then(|()| this.flows(yields, &branch.results))
                        })?;
                    }
                    self.define(&branch.results)?;
                }
                Stmt::Call(call) => {
                    self.arguments(&call.args)?;
                    if let Callee::Pointer(pointer) = call.callee {
                        self.expect(pointer, Ty::PTR)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Function {
    pub fn is_well_typed(&self, inst: &Inst) -> bool {
        use Op::*;
        // Operands that the op does not have are given the result's type.
        let [a, b, c] =
            [0, 1, 2].map(|at| inst.operands().get(at).map_or(inst.ty, |&operand| self[operand].ty));
        let Inst { ty, imm, access, .. } = *inst;
        let is_integer = |ty: Ty| matches!(ty.scalar, Scalar::I32 | Scalar::I64);
        let is_number = |ty: Ty| is_integer(ty) || ty.scalar.is_float();
        let lane_of = |ty: Ty| Ty::new(ty.scalar, 1);
        let has_lane = |ty: Ty, lane: i64| ty.is_vector() && (0..ty.lanes.into()).contains(&lane);
        let table = self.tables.get(imm as usize).filter(|table| table.len() == ty.lanes.into());
        let (is_uniform, compares) = ([a, b, c] == [ty; 3], a == b && ty == a.of(Scalar::Bool));
        let is_bool = ty.scalar == Scalar::Bool;
        let fits_memory = !is_bool
            && access.lanes <= ty.lanes
            && match access.stored {
                Stored::Whole => true,
                Stored::F16 => ty.scalar == Scalar::F32 && access.lanes == ty.lanes,
                _ => ty.scalar == Scalar::I32,
            };
        match inst.op {
            Param => false,
            Const | Machine1 | Machine2 | Machine3 => true,
            Table => ty.is_vector() && table.is_some(),
            FunctionAddress => ty == Ty::PTR,
            Add | Sub | Mul | Neg | Abs | Min | Max => is_uniform && is_number(ty),
            Div | Sqrt | Fma | Scale | Floor | Ceil | Trunc | Round => is_uniform && ty.scalar.is_float(),
            SDiv | SRem | UDiv | URem | SMulHigh | UMulHigh | Shl | SShr | UShr => {
                is_uniform && is_integer(ty)
            }
            AddPairs | SubPairs | MinPairs | AddQuads | SubQuads | MinQuads | DotMixed | DotSaturating => {
                is_uniform && ty.scalar == Scalar::I32 && ty.is_vector()
            }
            DotPairs | DotQuads | WidenEven => is_uniform && ty.scalar == Scalar::I32,
            DotSixteens => ty == Ty::I32 && [a, b] == [Ty::new(Scalar::I32, 4); 2],
            DotBf16 | RoundF16 => is_uniform && ty.scalar == Scalar::F32 && ty.is_vector(),
            SquareQuads => is_uniform && ty == Ty::new(Scalar::I32, 4),
            SquareBf16 => is_uniform && ty == Ty::new(Scalar::F32, 4),
            And | Or | Xor => is_uniform && ty != Ty::PTR,
            Eq | Ne => compares,
            Lt | Le => compares && a.scalar != Scalar::Bool,
            ULt => compares && (is_integer(a) || a == Ty::PTR),
            Select => a == ty.of(Scalar::Bool) && [b, c] == [ty; 2],
            Convert => a.lanes == ty.lanes && is_number(a) && is_number(ty),
            Bitcast => a.lanes == ty.lanes && a.scalar.bits() == ty.scalar.bits(),
            Splat => ty.is_vector() && a == lane_of(ty),
            Extract => ty == lane_of(a) && has_lane(a, imm),
            Insert => a == ty && b == lane_of(ty) && has_lane(ty, imm),
            Shuffle => {
                let has_lanes = table.is_some_and(|table| table.iter().all(|&lane| has_lane(a, lane.into())));
                ty.is_vector() && a.scalar == ty.scalar && !is_bool && has_lanes
            }
            Any => ty == Ty::BOOL && a.scalar == Scalar::Bool && a.is_vector(),
            Offset => [ty, a] == [Ty::PTR; 2] && matches!(b, Ty::I64 | Ty::I32),
            Load | Store => a == Ty::PTR && b == ty && fits_memory,
            Gather => a == Ty::PTR && b == ty.of(Scalar::I32) && !is_bool,
            Prefetch => a == Ty::PTR,
            Claim => a == Ty::PTR && ty == Ty::I64,
            Ticks => ty == Ty::I64,
        }
    }
}
