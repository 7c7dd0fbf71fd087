//! Checks rules on kernel IR. A target's own op stands for the `:means` of its row.

use crate::proof::{Proof, Term};
use crate::search::{Dice, Outcome, search};
use crate::{Findings, numbers};
use cwise_ir::table::{AttrDef, OperandDef};
use cwise_ir::{Elem, Error, Result, ensure};
use cwise_kernel::{Function, Inst, Op, Rewriter, Scalar, Ty, Value};
use cwise_rules::{Build, Datum, Host, Rules, Stage, Subject, ValueId, Values};
use rustc_hash::FxHashMap;

/// The rules of one target.
pub struct KernelRules<'a> {
    pub rewriter: &'a Rewriter<'a>,
    pub meanings: &'a Rules<'a>,
    /// The 32-bit lanes of its widest vector.
    pub lanes: u8,
    /// Whether the rules are tried on an op.
    pub is_tried: &'a dyn Fn(&Function, &Inst) -> bool,
}

/// A lane that has no defined value is `None`.
type Lanes = Vec<Option<i64>>;

/// Both sides of a rule in one function, whose `I32` lanes have `word` bits.
struct Sides {
    function: Function,
    roots: [Value; 2],
    meanings: FxHashMap<Value, Value>,
    word: u32,
}

struct Builder<'a> {
    target: &'a KernelRules<'a>,
    dice: &'a mut Dice,
    literals: &'a [Datum],
    function: Function,
    /// The type that most values have.
    theme: Ty,
    ops: usize,
}

const SCALARS: &[Scalar] =
    &[Scalar::I32, Scalar::I32, Scalar::I64, Scalar::F32, Scalar::F32, Scalar::F64, Scalar::Bool];

impl Builder<'_> {
    fn ty(&mut self, like: Option<Ty>) -> Ty {
        let (like, scalar, lanes) =
            (like.unwrap_or(self.theme), self.dice.pick(SCALARS), self.dice.pick(&[1, 4, 8]));
        self.dice.pick(&[
            like,
            like,
            like,
            self.theme,
            like.of(Scalar::Bool),
            like.of(scalar),
            Ty { lanes, ..like },
        ])
    }

    /// The bits of a constant of this type.
    fn bits(&mut self, like: Ty) -> i64 {
        let rng = &mut fastrand::Rng::with_seed(self.dice.bits());
        match rng.choice(self.literals).filter(|_| rng.u8(..4) == 0) {
            Some(&Datum::Int(bits)) => bits as i64,
            _ => numbers::awkward(rng, like.scalar.elem(), &[]) as i64,
        }
    }
}

impl Stage for Builder<'_> {
    fn enter(&mut self, site: u64) {
        self.dice.enter(site)
    }

    fn roll(&mut self, below: usize) -> usize {
        self.dice.roll(below)
    }

    fn leaf(&mut self, _: &OperandDef, earlier: &[ValueId]) -> Result<ValueId> {
        let ty = self.ty(earlier.last().map(|&value| self.function[Value(value)].ty));
        let value = self.function.define(Inst::new(Op::Param, ty, &[], 0));
        self.function.params.push(value);
        Ok(value.0)
    }

    fn attr(&mut self, def: &AttrDef, operands: &[ValueId]) -> Datum {
        let lanes = operands.first().map(|&value| self.function[Value(value)].ty.lanes);
        match (&*def.kind, lanes) {
            ("int", None) => self.bits(self.theme).into(),
            ("int", Some(lanes)) => self.dice.roll(lanes.into()).into(),
            _ => (0..self.theme.lanes).map(|_| self.dice.roll(lanes.unwrap_or(2).into())).collect(),
        }
    }

    fn node(&mut self, new: Build) -> Result<Values> {
        let chosen = (&*new.row.type_rule == "stated").then(|| self.ty(None));
        let chosen = chosen.map(|ty| [Datum::Lanes(ty.scalar.elem(), ty.lanes.into())]);
        let types = new.types.or(chosen.as_ref().map(|chosen| &chosen[..]));
        let values = self.with_host(|host| host.build(Build { types, ..new }))?;
        let inst = self.function[Value(values[0])];
        let fits =
            |ty: Ty| u32::from(ty.lanes) * ty.scalar.bits().max(32) <= 32 * u32::from(self.target.lanes);
        ensure!(
            fits(inst.ty) && inst.operands().iter().all(|&value| fits(self.function[value].ty)),
            "no register holds it"
        );
        ensure!(self.function.is_well_typed(&inst), "`{}` cannot take its operands", new.row.name);
        self.ops += 1;
        Ok(values)
    }

    fn with_host<T>(&mut self, work: impl FnOnce(&mut dyn Host) -> T) -> T {
        self.target.rewriter.inspect(&mut self.function, 32, work)
    }
}

impl KernelRules<'_> {
    pub fn check(&self, subject: &Subject) -> Findings {
        let (literals, mut widths) = (subject.literals(), vec![]);
        search(|dice, findings| {
            let theme = Ty::new(dice.pick(SCALARS), dice.pick(&[1, 1, 4, 4, 8, 16]));
            let function = Function::default();
            let mut builder = Builder { target: self, dice, literals: &literals, function, theme, ops: 0 };
            let root = match subject.instantiate(&mut builder) {
                Ok(root) => Value(root),
                Err(error) => return Outcome::ill_typed(builder.ops, error),
            };
            if let Some(shortfall) = builder.with_host(|host| subject.shortfall(host, root.0)) {
                return Outcome::declined(shortfall);
            }
            let (function, ops) = (builder.function, builder.ops);
            if let Err(error) = self.meanings_in(&mut function.clone(), 32) {
                return Outcome::ill_typed(ops, error);
            }
            if !(self.is_tried)(&function, &function[root]) {
                return Outcome::Short([usize::MAX, 0, 0], "the target has an instruction for it".into());
            }
            let sides = match self.sides(subject, function.clone(), root, 32) {
                Ok(sides) => sides,
                Err(error) => return Outcome::Differed(format!("{}\n{}", error.message, listing(&function))),
            };
            let width = function.insts.iter().try_fold(1, |width, inst| {
                (inst.ty.lanes == 1 && !inst.ty.scalar.is_float()).then_some(inst.ty.scalar.bits().max(width))
            });
            let outcome = sides.sample(&mut dice.rng);
            let Some(width) =
                width.filter(|width| matches!(outcome, Outcome::Agreed) && !widths.contains(width))
            else {
                return outcome;
            };
            widths.push(width);
            let exhaust =
                |findings| (width <= 32).then(|| self.exhaust(subject, &function, root, findings))?;
            exhaust(findings)
                .or_else(|| sides.prove(width, findings))
                .map_or(Outcome::Agreed, Outcome::Differed)
        })
    }

    fn sides(&self, subject: &Subject, mut function: Function, root: Value, word: u32) -> Result<Sides> {
        let new = self.rewriter.inspect(&mut function, word, |host| subject.replacement(host, root.0))?;
        let (roots, meanings) = ([root, Value(new[0])], self.meanings_in(&mut function, word)?);
        ensure!(function[roots[0]].ty == function[roots[1]].ty, "it changes the type");
        Ok(Sides { function, roots, meanings, word })
    }

    /// Adds what each of the target's own ops stands for, and checks all types.
    fn meanings_in(&self, function: &mut Function, word: u32) -> Result<FxHashMap<Value, Value>> {
        let (mut value, mut meanings) = (Value(0), FxHashMap::default());
        while let Some(&inst @ Inst { op, .. }) = function.insts.get(value.0 as usize) {
            if op.is_machine() {
                let meant =
                    self.rewriter.inspect(function, word, |host| self.meanings.rewrite(host, value.0))?;
                meanings.insert(
                    value,
                    Value(meant.ok_or_else(|| Error::new("an op has no `:means`"))?.values[0]),
                );
            }
            ensure!(
                op == Op::Param || function.is_well_typed(&inst),
                "it makes an ill-typed `{}`",
                op.name()
            );
            value.0 += 1;
        }
        Ok(meanings)
    }

    /// Tries all values of 8 bits for the constants and the inputs, and gives any counterexample.
    fn exhaust(
        &self,
        subject: &Subject,
        program: &Function,
        root: Value,
        findings: &mut Findings,
    ) -> Option<String> {
        let of = |op: Op| Vec::from_iter((0..program.insts.len()).filter(|&at| program.insts[at].op == op));
        let counts = |places: &[usize]| {
            Vec::from_iter(places.iter().map(|&at| 1 << program.insts[at].ty.scalar.bits().min(8)))
        };
        // The parts of a word have no meaning in 8 bits.
        [Op::DotPairs, Op::DotQuads, Op::WidenEven].iter().all(|&op| of(op).is_empty()).then_some(())?;
        let (constants, inputs) = (of(Op::Const), of(Op::Param));
        numbers::assignments([counts(&constants), counts(&inputs)].concat()).map(drop)?;
        for chosen in numbers::assignments(counts(&constants))? {
            let mut program = program.clone();
            constants.iter().zip(chosen).for_each(|(&at, bits)| program.insts[at].imm = (bits as i8).into());
            if self.rewriter.inspect(&mut program, 8, |host| subject.shortfall(host, root.0)).is_some() {
                continue;
            }
            // A rule that names a width has no meaning at this one.
            let sides = self.sides(subject, program, root, 8).ok()?;
            for values in numbers::assignments(counts(&inputs))? {
                let values = Vec::from_iter(values.into_iter().map(|bits| vec![Some((bits as i8).into())]));
                if let Outcome::Differed(example) = sides.compare(&values) {
                    return Some(format!("with i32 narrowed to 8 bits, {example}"));
                }
            }
            findings.exhausted += 1;
        }
        None
    }
}

fn listing(function: &Function) -> String {
    let line = |(inst, number): (&Inst, u32)| {
        let operands: String = inst.operands().iter().map(|operand| format!(" {operand}")).collect();
        let imm =
            if inst.imm != 0 || inst.op == Op::Const { format!(" [{}]", inst.imm) } else { String::new() };
        format!("  {} = {}.{}{imm}{operands}\n", Value(number), inst.op.name(), inst.ty)
    };
    function.insts.iter().zip(0..).map(line).collect()
}

impl Sides {
    fn bits(&self, scalar: Scalar) -> u32 {
        if scalar == Scalar::I32 { self.word } else { scalar.bits() }
    }

    /// Whether the op's description promises a value for these operands.
    fn is_defined(&self, op: Op, [from, to]: [Scalar; 2], [a, b, _]: [i64; 3]) -> bool {
        let [x, y] = [a, b].map(|bits| from.elem().decode(bits as u64));
        match op {
            Op::Shl | Op::SShr | Op::UShr => (0..self.bits(from).into()).contains(&b),
            Op::Convert if from.is_float() && !to.is_float() => {
                let limit = 2f64.powi(to.bits() as i32 - 1);
                (-limit..limit).contains(&x)
            }
            Op::Scale => (x == 0.0 || (0.5..=2.0).contains(&x)) && y.fract() == 0.0 && y.abs() <= 250.0,
            _ => true,
        }
    }

    fn evaluate(&self, value: Value, inputs: &[Lanes]) -> Lanes {
        let Inst { op, ty, imm, .. } = self.function[value];
        let from =
            self.function[value].operands().first().map_or(ty, |&first| self.function[first].ty).scalar;
        if let Some(&meant) = self.meanings.get(&value) {
            return self.evaluate(meant, inputs);
        } else if let Some(number) = self.function.params.iter().position(|&param| param == value) {
            return inputs[number].clone();
        }
        let all: Vec<Lanes> =
            self.function[value].operands().iter().map(|&operand| self.evaluate(operand, inputs)).collect();
        let listed = |lane: usize| self.function.tables[imm as usize][lane];
        let lane = |lane: usize| match op {
            Op::Const => Some(imm),
            Op::Table => Some(listed(lane).into()),
            Op::Splat => all[0][0],
            Op::Extract => all[0][imm as usize],
            Op::Insert => {
                if lane == imm as usize {
                    all[1][0]
                } else {
                    all[0][lane]
                }
            }
            Op::Shuffle => all[0][listed(lane) as usize],
            Op::Any => all[0].iter().try_fold(0, |any, &lane| Some(any | lane?)),
            Op::DotSixteens => all[0].iter().zip(&all[1]).try_fold(0, |sum, (&a, &b)| {
                Some(sum + cwise_kernel::lane_result(Op::DotQuads, from, from, 32, [a?, b?, 0])?)
            }),
            Op::Select => all[2 - all[0][lane]? as usize][lane],
            _ => {
                let operand = |at: usize| all.get(at).map_or(Some(0), |lanes| lanes[lane]);
                let operands = [operand(0)?, operand(1)?, operand(2)?];
                let result = cwise_kernel::lane_result(op, from, ty.scalar, self.bits(from), operands)?;
                let result = if self.bits(ty.scalar) == 8 { (result as i8).into() } else { result };
                self.is_defined(op, [from, ty.scalar], operands).then_some(result)
            }
        };
        (0..ty.lanes.into()).map(lane).collect()
    }

    fn compare(&self, inputs: &[Lanes]) -> Outcome {
        let ([before, after], elem) = (
            self.roots.map(|root| self.evaluate(root, inputs)),
            self.function[self.roots[0]].ty.scalar.elem(),
        );
        let agree = |(before, after): (&Option<i64>, &Option<i64>)| {
            before.is_none_or(|a| after.is_some_and(|b| numbers::are_same(elem, a as u64, b as u64)))
        };
        if before.iter().zip(&after).all(agree) {
            let is_defined = before.iter().any(Option::is_some);
            return if is_defined {
                Outcome::Agreed
            } else {
                Outcome::undefined("it had no defined value".into())
            };
        }
        let show = |(value, lanes): (&Value, &Lanes)| {
            let elem: Elem = self.function[*value].ty.scalar.elem();
            let lanes = lanes
                .iter()
                .map(|lane| lane.map_or("undefined".into(), |bits| numbers::show(elem, bits as u64)));
            format!("{value} = {}", Vec::from_iter(lanes).join(" "))
        };
        let given = Vec::from_iter(self.function.params.iter().zip(inputs).map(show)).join(", ");
        let [before, after] = [(&self.roots[0], &before), (&self.roots[1], &after)].map(show);
        Outcome::Differed(format!("given {given}, {before} but {after}\n{}", listing(&self.function)))
    }

    fn sample(&self, rng: &mut fastrand::Rng) -> Outcome {
        let constants = Vec::from_iter(self.function.insts.iter().filter(|inst| inst.op == Op::Const));
        let round = |_| {
            let mut lane =
                |scalar: Scalar| {
                    let near = rng.choice(&constants).filter(|_| rng.u8(..4) == 0);
                    let bits = near.map(|constant| constant.imm.wrapping_add(rng.i64(-100..100)));
                    Some(scalar.normal_bits(
                        bits.unwrap_or_else(|| numbers::awkward(rng, scalar.elem(), &[]) as i64),
                    ))
                };
            let types = self.function.params.iter().map(|&param| self.function[param].ty);
            self.compare(&Vec::from_iter(types.map(|ty| (0..ty.lanes).map(|_| lane(ty.scalar)).collect())))
        };
        (0..64).map(round).reduce(Outcome::and).expect("some rounds")
    }

    fn prove(&self, width: u32, findings: &mut Findings) -> Option<String> {
        let (mut proof, mut terms) = (Proof::default(), FxHashMap::default());
        for &param in &self.function.params {
            terms.insert(param, proof.unknown(self.function[param].ty.scalar.bits()));
        }
        let sides = [
            self.term(self.roots[0], &mut proof, &mut terms)?,
            self.term(self.roots[1], &mut proof, &mut terms)?,
        ];
        // The pattern's own ops are only promised a value within their bounds.
        for inst in
            self.function.insts[..=self.roots[0].0 as usize].iter().filter(|inst| inst.op.arity() == 2)
        {
            let right = *terms.get(&inst.args[1])?;
            let [zero, bits] = [0, right.bits.into()].map(|number| proof.number(right.bits, number));
            let bound = match inst.op {
                Op::Shl | Op::SShr | Op::UShr => proof.apply("ult", &[right, bits]),
                Op::SDiv | Op::SRem | Op::UDiv | Op::URem => proof.apply("ne", &[right, zero]),
                _ => None,
            };
            bound.into_iter().for_each(|truth| proof.assume(truth));
        }
        proof.refute(sides, width, findings).map(|inputs| format!("{inputs}\n{}", listing(&self.function)))
    }

    fn term(&self, value: Value, proof: &mut Proof, terms: &mut FxHashMap<Value, Term>) -> Option<Term> {
        let value = self.meanings.get(&value).copied().unwrap_or(value);
        let inst =
            Some(&self.function[value]).filter(|inst| inst.ty.lanes == 1 && !inst.ty.scalar.is_float())?;
        if !terms.contains_key(&value) {
            let operands: Vec<Term> = inst
                .operands()
                .iter()
                .map(|&operand| self.term(operand, proof, terms))
                .collect::<Option<_>>()?;
            let term = match inst.op {
                Op::Const => proof.number(inst.ty.scalar.bits(), inst.imm as u64),
                Op::Convert | Op::Bitcast => proof.resize(operands[0], inst.ty.scalar.bits(), true),
                op => proof.apply(op.name(), &operands)?,
            };
            terms.insert(value, term);
        }
        Some(terms[&value])
    }
}
