//! Models in which a shape depends on the values of the inputs, as after `WHERE` or `UNIQUE`.
//!
//! Lowering stops at the first value that it needs and does not know. The graph up to there is a stage of its own,
//! which computes that value. With the answer, lowering gets further; the last stage is the whole model. Each stage
//! starts from the inputs again, and is compiled once for each list of answers.

use crate::model::{compile, shape};
use crate::ports::outputs;
use crate::{Options, Program, Result, Session, Tensor, View};
use cwise_ir::table::Table;
use cwise_ir::{Dense, Graph};
use cwise_optimize::rules;
use std::collections::HashMap;

/// The most stages that a session keeps compiled.
const MAX_CACHED: usize = 64;

pub struct Staged {
    /// With its inputs' shapes fixed, and not lowered.
    graph: Graph,
    table: &'static Table,
    options: Options,
}

pub struct Stage {
    session: Session,
    is_last: bool,
}

/// The stages that have been compiled, by the bytes of the answers that lead to them.
pub type Stages = HashMap<Vec<Vec<u8>>, Stage>;

impl Staged {
    /// `None` unless a value is all that lowering lacks.
    pub fn new(mut graph: Graph, table: &'static Table, options: &Options) -> Option<Staged> {
        crate::tensorflow::prepare(&mut graph, table).ok()?;
        let asks = matches!(rules::legalize_given(&mut graph.clone(), table, &[]), Ok(Some(_)));
        asks.then(|| Staged { graph, table, options: options.clone() })
    }

    fn stage(&self, answers: &[Tensor]) -> Result<Stage> {
        let (mut graph, answers) =
            (self.graph.clone(), answers.iter().map(Tensor::to_dense).collect::<Vec<Dense>>());
        let question = rules::legalize_given(&mut graph, self.table, &answers)?;
        let is_last = question.is_none();
        let mut graph = question.unwrap_or(graph);
        let function = shape(&mut graph, self.table)?;
        // The session that runs the stages keeps the state, and passes it in and out.
        graph.attrs_mut(function).remove("cwise.state");
        let (inputs, outputs) = (crate::ports::inputs(&graph, function)?, outputs(&graph, function)?);
        let program =
            Program::new(inputs, outputs, vec![], compile(graph, function, self.table, &self.options)?)?;
        Ok(Stage { session: program.session()?, is_last })
    }

    pub fn run(&self, stages: &mut Stages, inputs: &[View]) -> Result<Vec<Tensor>> {
        let mut answers: Vec<Tensor> = vec![];
        loop {
            let key: Vec<Vec<u8>> = answers.iter().map(|answer| answer.bytes().to_vec()).collect();
            if !stages.contains_key(&key) {
                if stages.len() == MAX_CACHED {
                    stages.retain(|key, _| key.is_empty());
                }
                stages.insert(key.clone(), self.stage(&answers)?);
            }
            let stage = stages.get_mut(&key).expect("just compiled");
            let results = stage.session.run_on(inputs)?;
            if stage.is_last {
                return Ok(results);
            }
            answers.extend(results);
        }
    }
}
