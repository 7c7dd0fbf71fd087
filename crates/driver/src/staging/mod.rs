//! Models in which a shape depends on the values of the inputs, as after `WHERE` or `UNIQUE`.
//!
//! Lowering stops at the first value that it needs and does not know. The graph up to there is a stage of its own,
//! which computes that value. With the answer, lowering gets further; the last stage is the whole function. Each stage
//! starts from the function's arguments again, so a function that has done costly work by then is first cut in two: its
//! lowered start, and a rest that takes what the start gives.
//!
//! A value inside a loop has no one answer, and a shape may change from round to round. So such a loop or branch is
//! [`split`] off, and the host takes the steps between its parts. Each part is a function that is staged in turn.

mod split;

use crate::function::{arguments, result_types};
use crate::pipeline::{prepare, shape};
use crate::{Result, front_end};
use cwise_ir::table::Table;
use cwise_ir::{Dense, Graph, Op, Type};
use cwise_optimize::entry;
use cwise_optimize::rules::{Progress, legalize_given};
use split::{Kind, Split};
use std::collections::HashMap;

/// The most stages of one function that stay compiled.
const MAX_CACHED: usize = 64;
/// The same with those of all its rests, between two calls.
const MAX_CACHED_IN_ALL: usize = 128;

#[derive(Clone)]
pub struct Staging {
    /// Prepared, and not lowered.
    graph: Graph,
    pub table: &'static Table,
}

/// What compiles and runs stages.
pub trait Backend {
    type Code;
    /// Takes a shaped function.
    fn compile(&self, graph: Graph, function: Op, table: &Table) -> Result<Self::Code>;
    /// Gives results of these types.
    fn run(&self, code: &mut Self::Code, inputs: &[Dense], results: &[Type]) -> Result<Vec<Dense>>;
    /// Whether its codes take more memory than is allowed.
    fn holds_too_much(&self) -> bool {
        false
    }
}

/// A function, with those of its stages that have been compiled.
pub struct Stages<Code> {
    staging: Staging,
    compiled: HashMap<Key, Stage<Code>>,
    split: Option<Box<Split<Stages<Code>>>>,
}

/// The shapes of the arguments, and the bytes of the answers so far.
type Key = (Vec<Vec<i64>>, Vec<Vec<u8>>);

struct Stage<Code> {
    code: Code,
    results: Vec<Type>,
    gives: Gives<Code>,
}

enum Gives<Code> {
    Outputs,
    Answer,
    InputsOf(Box<Stages<Code>>),
}

impl Staging {
    /// `None` unless values are all that lowering lacks.
    pub fn new(mut graph: Graph, table: &'static Table) -> Result<Option<Staging>> {
        prepare(&mut graph, table)?;
        let (lowered, Progress::Asks(..) | Progress::Blocked(_)) = legalize_given(&graph, table, &[])? else {
            return Ok(None);
        };
        // A branch that the answers rule out need not be supported.
        let is_branch = |op: Op| matches!(&**lowered.name(op), "stablehlo.if" | "stablehlo.case");
        let is_needed = |&op: &Op| !std::iter::successors(Some(op), |&op| lowered.owner(op)).any(is_branch);
        let needed = Vec::from_iter(lowered.walk(lowered.top()).into_iter().filter(is_needed));
        front_end::check_supported(&lowered, table, &needed)?;
        Ok(Some(Staging { graph, table }))
    }

    fn for_inputs(&self, inputs: &[Dense]) -> Result<Graph> {
        let mut graph = self.graph.clone();
        let function = entry(&graph, None)?;
        for (argument, input) in arguments(&graph, function).to_vec().into_iter().zip(inputs) {
            graph.set_type(argument, graph.ty(argument).with_dims(Some(input.shape().to_vec())));
        }
        graph.attrs_mut(function).remove("cwise.state");
        Ok(graph)
    }
}

impl<Code> Stages<Code> {
    pub fn new(staging: Staging) -> Self {
        Stages { staging, compiled: HashMap::new(), split: None }
    }

    /// The model's state follows its inputs, and its outputs.
    pub fn run(&mut self, backend: &impl Backend<Code = Code>, inputs: &[Dense]) -> Result<Vec<Dense>> {
        // An unrolled loop may have a rest for each round, so nothing recurses into those.
        let (mut results, mut key) = self.run_to_rest(backend, inputs)?;
        let mut stages = self;
        while let Some(last) = key {
            let stage = stages.compiled.get_mut(&last).expect("it has just run");
            let Gives::InputsOf(rest) = &mut stage.gives else {
                unreachable!("only such a stage gives its key")
            };
            stages = rest;
            (results, key) = stages.run_to_rest(backend, &results)?;
        }
        Ok(results)
    }

    /// With the key of a stage, the results are the inputs of its rest.
    fn run_to_rest(
        &mut self,
        backend: &impl Backend<Code = Code>,
        inputs: &[Dense],
    ) -> Result<(Vec<Dense>, Option<Key>)> {
        while self.stage_count() > MAX_CACHED_IN_ALL && self.compiled.len() > 1 {
            self.drop_a_stage();
        }
        let mut key: Key = (inputs.iter().map(|input| input.shape().to_vec()).collect(), vec![]);
        let mut answers = vec![];
        loop {
            if let Some(split) = &mut self.split {
                return Ok((split.run(backend, inputs)?, None));
            }
            let Some(stage) = self.compiled.get_mut(&key) else {
                self.compile(backend, key.clone(), inputs, &answers)?;
                continue;
            };
            let results = backend.run(&mut stage.code, inputs, &stage.results)?;
            match &mut stage.gives {
                Gives::Outputs => return Ok((results, None)),
                Gives::InputsOf(_) => return Ok((results, Some(key))),
                Gives::Answer => {}
            }
            key.1.extend(results.iter().map(|answer| answer.bytes().to_vec()));
            answers.extend(results);
        }
    }

    /// Adds the stage that follows those which gave these answers, or splits the function.
    fn compile(
        &mut self,
        backend: &impl Backend<Code = Code>,
        key: Key,
        inputs: &[Dense],
        answers: &[Dense],
    ) -> Result<()> {
        let table = self.staging.table;
        let (lowered, progress) = legalize_given(&self.staging.for_inputs(inputs)?, table, answers)?;
        let check_supported =
            |graph: &Graph| front_end::check_supported(graph, table, &graph.walk(graph.top()));
        let (mut graph, gives) = match progress {
            Progress::Done => (lowered, Gives::Outputs),
            Progress::Asks(op, question) => match split::after_costly_start(&lowered, table, op) {
                Some((start, graph)) => {
                    (start, Gives::InputsOf(Box::new(Stages::new(Staging { graph, table }))))
                }
                None => (question, Gives::Answer),
            },
            Progress::Blocked(op) => {
                let split = Split::new(&self.staging.graph, table, op);
                self.split = Some(Box::new(split.map(|graph| Stages::new(Staging { graph, table }))));
                self.compiled.clear();
                return Ok(());
            }
            Progress::Failed(error) => return Err(check_supported(&lowered).err().unwrap_or(error).into()),
        };
        let function = shape(&mut graph, table)?;
        let results = result_types(&graph, function)?;
        let code = backend.compile(graph, function, table)?;
        while self.compiled.len() == MAX_CACHED || !self.compiled.is_empty() && backend.holds_too_much() {
            self.drop_a_stage();
        }
        self.compiled.insert(key, Stage { code, results, gives });
        Ok(())
    }

    fn stage_count(&self) -> usize {
        let (mut count, mut pending) = (0, Vec::from_iter(self.compiled.values()));
        while let Some(stage) = pending.pop() {
            count += 1;
            if let Gives::InputsOf(rest) = &stage.gives {
                pending.extend(rest.compiled.values());
            }
        }
        count
    }

    /// Any will do. Dropping the oldest would leave nothing for a loop that meets a few more shapes than are kept.
    fn drop_a_stage(&mut self) {
        if let Some(any) = self.compiled.keys().next().cloned() {
            self.compiled.remove(&any);
        }
    }
}

impl<Code> Drop for Stages<Code> {
    fn drop(&mut self) {
        let mut pending = Vec::from_iter(self.compiled.drain());
        while let Some((_, stage)) = pending.pop() {
            if let Gives::InputsOf(mut rest) = stage.gives {
                pending.extend(rest.compiled.drain());
            }
        }
    }
}

impl<Code> Split<Stages<Code>> {
    fn run(&mut self, backend: &impl Backend<Code = Code>, inputs: &[Dense]) -> Result<Vec<Dense>> {
        let mut operands = self.before.run(backend, inputs)?;
        let kept = operands.split_off(self.operands + self.captured);
        let captured = operands.split_off(self.operands);
        let mut region = |number: usize, carried: &[Dense]| {
            self.regions[number].run(backend, &[carried, &captured].concat())
        };
        let results = match self.kind {
            Kind::While => {
                while region(0, &operands)?[0].first_bits() != 0 {
                    operands = region(1, &operands)?;
                }
                operands
            }
            Kind::If => region(usize::from(operands[0].first_bits() == 0), &[])?,
            Kind::Case { last } => region((operands[0].first_bits() as usize).min(last), &[])?,
        };
        self.after.run(backend, &[results, kept].concat())
    }
}
