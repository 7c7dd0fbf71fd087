//! Programs that work element by element on one type of integers. They are restated at 8 bits to try every value,
//! and at 32 and 64 for a proof.

use super::program::Program;
use super::{GraphRules, Sides};
use crate::proof::{Proof, Term};
use crate::search::Outcome;
use crate::{Findings, numbers};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Dense, Elem, Graph, Op, Type, Value};
use cwise_rules::Subject;
use rustc_hash::FxHashMap;

/// How many sets of inputs are tried at once.
const BATCH: usize = 1 << 16;

fn values(program: &Program) -> Vec<Value> {
    let results = program.ops().into_iter().flat_map(|op| program.graph.results(op).to_vec());
    program.graph.arguments(program.body).iter().copied().chain(results).collect()
}

fn constants(program: &Program) -> Vec<Op> {
    program.ops().into_iter().filter(|&op| program.graph.attrs(op).dense("value").is_some()).collect()
}

/// If the program is one of these, what sets it apart from others: its ops, and whether it is unsigned.
pub fn kind(program: &Program, table: &Table) -> Option<String> {
    let (graph, mut elems) = (&program.graph, vec![]);
    for value in values(program) {
        let ty = graph.ty(value).as_tensor().filter(|ty| ty.quant.is_none())?;
        elems.extend(Some(ty.elem).filter(|elem| *elem != Elem::Bool && !elems.contains(elem)));
    }
    let is_plain = |name: &str| {
        ["cwise", "broadcasts", "constant"]
            .iter()
            .any(|of| table.get(name).is_some_and(|row| row.has_trait(of)))
    };
    let names: Option<String> =
        program.ops().into_iter().map(|op| Some(&**graph.name(op)).filter(|name| is_plain(name))).collect();
    match elems[..] {
        [] | [Elem::Int(_)] => names,
        [Elem::UInt(_)] => Some(names? + " unsigned"),
        _ => None,
    }
}

impl GraphRules<'_> {
    fn applies(&self, subject: &Subject, program: &mut Program, root: Op) -> bool {
        let shortfall = |host: &mut dyn cwise_rules::Host| subject.shortfall(host, root.index() as u32);
        cwise_rules::with_graph_host(subject.rules, &mut program.graph, self.folder, root, shortfall)
            .is_none()
    }

    /// The program with an input for each constant that the rule does not ask for.
    pub(super) fn generalised(&self, subject: &Subject, program: Program, root: Op) -> Program {
        constants(&program).into_iter().filter(|&op| op != root).fold(program, |program, op| {
            let (mut wider, constant) = (program.clone(), program.graph.results(op)[0]);
            let input = wider.graph.add_argument(wider.body, program.graph.ty(constant).clone());
            wider.graph.replace_uses(constant, input);
            wider.graph.erase(op);
            if self.applies(subject, &mut wider, root) { wider } else { program }
        })
    }

    /// The program on `length` integers of a width, with one number in each constant, if the rule still applies.
    fn restated(
        &self,
        subject: &Subject,
        program: &Program,
        root: Op,
        (bits, length): (u8, usize),
        numbers: &[u64],
    ) -> Option<Program> {
        let (mut new, dims) = (program.clone(), [length as i64]);
        for value in values(program) {
            let elem = match program.graph.ty(value).elem()? {
                Elem::Int(_) => Elem::Int(bits),
                Elem::UInt(_) => Elem::UInt(bits),
                elem => elem,
            };
            new.graph.set_type(value, Type::tensor(dims, elem));
        }
        for (op, &number) in constants(program).into_iter().zip(numbers) {
            let elem = new.graph.ty(new.graph.results(op)[0]).elem()?;
            let number = number & u64::MAX >> (64 - elem.bits());
            new.graph.attrs_mut(op).set("value", Attr::Dense(Dense::from_bits(elem, &dims, [number])));
        }
        self.applies(subject, &mut new, root).then_some(new)
    }

    /// Tries all values of 8 bits for the constants and the inputs, and gives any counterexample.
    pub(super) fn exhaust(
        &self,
        subject: &Subject,
        program: &Program,
        root: Op,
        findings: &mut Findings,
    ) -> Option<String> {
        let count = |ty: &Type| if ty.elem() == Some(Elem::Bool) { 2 } else { 256 };
        let inputs = Vec::from_iter(program.input_types().map(count));
        let constants = Vec::from_iter(
            constants(program).into_iter().map(|op| count(program.graph.ty(program.graph.results(op)[0]))),
        );
        numbers::assignments([&constants[..], &inputs].concat()).map(drop)?;
        let length = BATCH.min(inputs.iter().product::<u64>() as usize);
        let judge = |sides: &Sides| {
            let mut all = numbers::assignments(inputs.clone()).into_iter().flatten();
            let batch = || Some(Vec::from_iter(all.by_ref().take(length))).filter(|batch| !batch.is_empty());
            let compare = |batch: Vec<Vec<u64>>| {
                let input = |(ty, number): (&Type, usize)| {
                    let mut column = batch.iter().map(|values| values[number]);
                    super::program::tensor(ty, |_| column.next().unwrap_or(0))
                };
                sides.compare(&Vec::from_iter(sides.programs[0].input_types().zip(0..).map(input)))
            };
            std::iter::from_fn(batch).map(compare).reduce(Outcome::and).expect("at least one set")
        };
        for chosen in numbers::assignments(constants)? {
            let Some(narrow) = self.restated(subject, program, root, (8, length), &chosen) else { continue };
            match self.compare(subject, &narrow, root, judge) {
                Outcome::Differed(example) | Outcome::Invalid(example) => return Some(example),
                Outcome::Agreed => findings.exhausted += 1,
                Outcome::Short(..) => {}
            }
        }
        None
    }

    /// Asks z3 about the program with its own constants or, failing that, with extreme ones.
    pub(super) fn prove(
        &self,
        subject: &Subject,
        program: &Program,
        root: Op,
        findings: &mut Findings,
    ) -> Option<String> {
        let number = |op| Some(program.graph.attrs(op).dense("value")?.integers().first().copied()? as u64);
        let own: Vec<u64> = constants(program).into_iter().map(number).collect::<Option<_>>()?;
        [32, 64].into_iter().find_map(|bits| {
            let extremes =
                [1 << (bits - 1), (1 << (bits - 1)) - 1, u64::MAX].map(|number| vec![number; own.len()]);
            let mut choices = [&own].into_iter().chain(&extremes);
            let wide =
                choices.find_map(|numbers| self.restated(subject, program, root, (bits, 1), numbers))?;
            let judge = |sides: &Sides| {
                let mut proof = Proof::default();
                let widths = sides.programs[0].input_types().filter_map(Type::elem).map(Elem::bits);
                let inputs = Vec::from_iter(widths.map(|bits| proof.unknown(bits)));
                let [a, b] =
                    sides.lowered.each_ref().map(|graph| result(graph.as_ref()?, &inputs, &mut proof));
                let example = a.zip(b).and_then(|(a, b)| proof.refute([a, b], bits.into(), findings));
                example.map_or(Outcome::Agreed, Outcome::Differed)
            };
            if let Outcome::Differed(example) | Outcome::Invalid(example) =
                self.compare(subject, &wide, root, judge)
            {
                Some(example)
            } else {
                None
            }
        })
    }
}

/// The one element of the result of a core graph.
fn result(graph: &Graph, inputs: &[Term], proof: &mut Proof) -> Option<Term> {
    let body = graph.regions(graph.symbol("main")?)[0][0];
    let mut terms: FxHashMap<Value, Term> =
        graph.arguments(body).iter().copied().zip(inputs.iter().copied()).collect();
    for op in graph.ops(body) {
        let operands = Vec::from_iter(graph.operands(op).iter().map(|operand| terms[operand]));
        let Some(&value) = graph.results(op).first() else { return operands.first().copied() };
        terms.insert(value, term(graph, op, &operands, proof)?);
    }
    None
}

fn term(graph: &Graph, op: Op, operands: &[Term], proof: &mut Proof) -> Option<Term> {
    let elem = |value: Value| graph.ty(value).elem().filter(|elem| elem.is_integer() || *elem == Elem::Bool);
    let (to, name) = (elem(graph.results(op)[0])?, graph.name(op).strip_prefix("stablehlo.")?);
    let Some(&last) = graph.operands(op).last() else {
        return Some(proof.number(to.bits(), graph.attrs(op).dense("value")?.first_bits()));
    };
    let (from, a, b) = (elem(last)?, operands[0], operands[operands.len() - 1]);
    let (is_signed, [zero, ones]) =
        (matches!(from, Elem::Int(_)), [0, u64::MAX].map(|number| proof.number(from.bits(), number)));
    let less = if is_signed { "lt" } else { "ult" };
    let lesser = |proof: &mut Proof, [a, b, first, second]: [Term; 4]| {
        let is_less = proof.apply(less, &[a, b])?;
        proof.apply("select", &[is_less, first, second])
    };
    let plain = match name {
        "reshape" | "broadcast_in_dim" => return Some(a),
        "convert" if to == Elem::Bool => return proof.apply("ne", &[a, zero]),
        "convert" => return Some(proof.resize(a, to.bits(), is_signed)),
        "minimum" => return lesser(proof, [a, b, a, b]),
        "maximum" => return lesser(proof, [a, b, b, a]),
        "clamp" => {
            return lesser(proof, [a, operands[1], operands[1], a]).and_then(|x| lesser(proof, [x, b, x, b]));
        }
        // As in XLA, a quotient by zero has all its bits set.
        "divide" => {
            let parts = [
                proof.apply("eq", &[b, zero])?,
                ones,
                proof.apply(if is_signed { "sdiv" } else { "udiv" }, &[a, b])?,
            ];
            return proof.apply("select", &parts);
        }
        "compare" => {
            let direction = graph.attrs(op).str("comparison_direction")?;
            let sides = if matches!(direction, "GT" | "LE") { [b, a] } else { [a, b] };
            let truth = proof.apply(if matches!(direction, "EQ" | "NE") { "eq" } else { less }, &sides)?;
            return if matches!(direction, "NE" | "LE" | "GE") {
                proof.apply("not", &[truth])
            } else {
                Some(truth)
            };
        }
        "remainder" if is_signed => "srem",
        "remainder" => "urem",
        "add" if to == Elem::Bool => "or",
        "subtract" => "sub",
        "multiply" => "mul",
        "negate" => "neg",
        "shift_left" => "shl",
        "shift_right_arithmetic" => "sshr",
        "shift_right_logical" => "ushr",
        same => same,
    };
    proof.apply(plain, operands)
}
