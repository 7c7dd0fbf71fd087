//! Checks rules on graphs: both sides are lowered to the core and given to the reference evaluator.

mod builder;
mod complex;
mod hints;
mod integers;
mod program;

use crate::search::{Outcome, search};
use crate::{Findings, numbers};
use builder::Builder;
use cwise_ir::table::Table;
use cwise_ir::{Dense, Graph, Op, Result, ensure};
use cwise_rules::{Folder, Rules, Stage, Subject};
use program::Program;

/// How many sets of inputs each program is given.
const ROUNDS: usize = 4;

/// How one set of rules is used.
#[derive(Clone, Copy)]
pub struct GraphRules<'a> {
    pub table: &'a Table,
    /// The rules that lower front ends' ops, which also tell their result types.
    pub lowering: &'a Rules<'a>,
    pub folder: Folder<'a>,
    /// Makes a graph fit for the evaluator.
    pub lower: &'a dyn Fn(Graph) -> Result<Graph>,
    /// Whether `lower` applies these very rules, so that a pattern's values must be found without it.
    pub are_lowering: bool,
    /// The error that a rule may make if it states none, as a share of the largest result.
    pub tolerance: Option<f64>,
    /// Whether a replacement may fail, as a conversion does to refuse an op.
    pub may_refuse: bool,
}

/// A program, and what a rule makes of it.
struct Sides {
    programs: [Program; 2],
    /// The second, and the first unless it is evaluated as it stands.
    lowered: [Option<Graph>; 2],
    tolerance: Option<f64>,
}

impl GraphRules<'_> {
    pub fn check(&self, subject: &Subject) -> Findings {
        let (literals, mut kinds) = (subject.literals(), vec![]);
        let set = &GraphRules { tolerance: subject.tolerance().or(self.tolerance), ..*self };
        search(|dice, findings| {
            let mut builder = Builder::new(set, subject.rules, dice, &literals);
            let root = match subject.instantiate(&mut builder) {
                Ok(root) => root,
                Err(error) => return Outcome::ill_typed(builder.ops, error),
            };
            if let Some(shortfall) = builder.with_host(|host| subject.shortfall(host, root)) {
                return Outcome::declined(shortfall);
            }
            let (program, root) = (builder.program, Op::from_index(root as usize));
            let outcome = set.compare(subject, &program, root, |sides| {
                let rounds = (0..ROUNDS).map(|_| sides.compare(&sides.inputs(&mut dice.rng)));
                rounds.reduce(Outcome::and).expect("some rounds")
            });
            let program = set.generalised(subject, program, root);
            match (outcome, integers::kind(&program, set.table).filter(|_| set.tolerance.is_none())) {
                (Outcome::Agreed, Some(kind)) if kinds.len() < 4 && !kinds.contains(&kind) => {
                    kinds.push(kind);
                    let example = set.exhaust(subject, &program, root, findings);
                    example
                        .or_else(|| set.prove(subject, &program, root, findings))
                        .map_or(Outcome::Agreed, Outcome::Differed)
                }
                (outcome, _) => outcome,
            }
        })
    }

    /// Applies the rule to the root of a program, and lets `judge` compare the two.
    fn compare(
        &self,
        subject: &Subject,
        program: &Program,
        root: Op,
        judge: impl FnOnce(&Sides) -> Outcome,
    ) -> Outcome {
        let before = program.clone().returning(program.graph.results(root));
        let lowered = match () {
            _ if self.are_lowering && complex::occurs_in(&before) && before.is_core() => Ok(None),
            _ if self.are_lowering => (self.lower)(before.clone().with_barriers().graph).map(Some),
            _ => (self.lower)(before.graph.clone()).map(Some),
        };
        let first = match lowered {
            Ok(graph) => graph,
            Err(error) => return Outcome::undefined(error.message.clone()),
        };
        let after = self.rewritten(subject, program.clone(), root);
        if self.may_refuse
            && let Err(error) = after
        {
            return Outcome::undefined(error.message.clone());
        }
        match after.and_then(|after| Ok(((self.lower)(after.graph.clone())?, after))) {
            Ok((second, after)) => {
                let sides = Sides {
                    programs: [before, after],
                    lowered: [first, Some(second)],
                    tolerance: self.tolerance,
                };
                let text =
                    || sides.programs.each_ref().map(|program| program.text(self.table)).join("becomes\n");
                match judge(&sides) {
                    Outcome::Differed(example) => Outcome::Differed(format!("{example}\n{}", text())),
                    outcome => outcome,
                }
            }
            Err(error) => Outcome::Invalid(format!("{}\n{}", error.message, before.text(self.table))),
        }
    }

    fn rewritten(&self, subject: &Subject, mut program: Program, root: Op) -> Result<Program> {
        let replace = |host: &mut dyn cwise_rules::Host| subject.replacement(host, root.index() as u32);
        let values =
            cwise_rules::with_graph_host(subject.rules, &mut program.graph, self.folder, root, replace)?;
        let values = Vec::from_iter(values.into_iter().map(program::value));
        for (&old, &new) in program.graph.results(root).iter().zip(&values) {
            let [wanted, found] = [old, new].map(|value| program.graph.ty(value));
            ensure!(wanted.meet(found).is_some(), "it gives {found} where {wanted} is needed");
        }
        Ok(program.returning(&values))
    }
}

impl Sides {
    fn inputs(&self, rng: &mut fastrand::Rng) -> Vec<Dense> {
        // Among awkward values alone, nearly every sum is a NaN.
        let is_tame = self.tolerance.is_some() || rng.u8(..4) == 0;
        let mut element =
            |elem| if is_tame { numbers::tame(rng, elem) } else { numbers::awkward(rng, elem, &[]) };
        self.programs[0].input_types().map(|ty| program::tensor(ty, &mut element)).collect()
    }

    fn run(&self, side: usize, inputs: &[Dense]) -> Result<Vec<Dense>> {
        match &self.lowered[side] {
            Some(graph) => cwise_reference::run(graph, graph.symbol("main").expect("the function"), inputs),
            None => complex::run(&self.programs[side], inputs),
        }
    }

    fn compare(&self, inputs: &[Dense]) -> Outcome {
        let (wanted, found) = match [0, 1].map(|side| self.run(side, inputs)) {
            [Ok(wanted), Ok(found)] => (wanted, found),
            [Err(error), _] => return Outcome::undefined(error.message.clone()),
            [_, Err(error)] => return Outcome::Differed(error.message.clone()),
        };
        for (wanted, found) in wanted.iter().zip(&found) {
            if (wanted.elem(), wanted.shape()) != (found.elem(), found.shape()) {
                return Outcome::Differed(format!("the result {wanted:?} becomes {found:?}"));
            }
            let (elem, [want, got]) =
                (wanted.as_pairs().elem(), [wanted, found].map(|dense| dense.as_pairs().bits()));
            if want.is_empty()
                || self.tolerance.is_some() && want.iter().any(|&bits| !elem.decode(bits).is_finite())
            {
                return Outcome::undefined("it had no results to compare".into());
            }
            let largest = want.iter().map(|&bits| elem.decode(bits).abs()).fold(1.0, f64::max);
            // An integer may be a rounded number.
            let slack = self
                .tolerance
                .map(|share| share * largest + f64::from(u8::from(elem.bits() > 1 && elem.is_integer())));
            let agrees = |a: u64, b: u64| {
                numbers::are_same(elem, a, b)
                    || slack.is_some_and(|slack| (elem.decode(a) - elem.decode(b)).abs() <= slack)
            };
            if let Some(at) = (0..want.len()).find(|&at| !agrees(want[at], got[at])) {
                let [before, after] = [want[at], got[at]].map(|bits| numbers::show(elem, bits));
                let given: String = inputs.iter().zip(0..).map(|input| describe(input, wanted, at)).collect();
                return Outcome::Differed(format!(
                    "element {at} of the result is {before}, but becomes {after}{given}"
                ));
            }
        }
        Outcome::Agreed
    }
}

/// An input's elements or, if it is long and like the result, the one at a place.
fn describe((input, number): (&Dense, usize), result: &Dense, at: usize) -> String {
    let (pairs, is_long) = (input.as_pairs(), input.count() > 64 && input.shape() == result.shape());
    let (all, place) = (pairs.bits(), if is_long { format!("element {at} of ") } else { String::new() });
    let shown = if is_long { all.get(at..=at).unwrap_or_default() } else { &all };
    let shown = Vec::from_iter(shown.iter().map(|&bits| numbers::show(pairs.elem(), bits)));
    format!("\nwhere {place}%arg{number} is {}", shown.join(", "))
}
