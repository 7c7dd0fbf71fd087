//! All the rewrites that change no value, for a graph that stays in its own dialect.

mod calls;
mod constants;
mod evaluate;
mod functions;
mod loops;

pub use evaluate::{Lowering, evaluator_steps};

use crate::annotations::rewrite;
use crate::rules::{CANONICAL, FURTHER, VIEWS, known};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Result, Value};
use cwise_rules::Rules;

/// Each step follows its own results forward. Another round is for what one step makes possible for another.
const MAX_ROUNDS: usize = 16;

pub fn canonicalize_fully(graph: &mut Graph, table: &Table, lower: Lowering) -> Result<()> {
    let rules = Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?;
    // A quantized constant holds other numbers than it stands for.
    let is_plain =
        |graph: &Graph, value: Value| graph.ty(value).as_tensor().is_some_and(|ty| ty.quant.is_none());
    let numbers = |graph: &Graph, value: Value| known(graph, value).filter(|_| is_plain(graph, value));
    let (mut functions, mut folder) = (functions::Functions::of(graph), evaluate::Folder::new(table, lower));
    constants::unify(graph);
    calls::inline(graph, table, &mut functions);
    rewrite(&rules, graph, table, &numbers)?;
    for _ in 0..MAX_ROUNDS {
        if !(folder.run(graph) | loops::narrow(graph, table, &mut functions)) {
            break;
        }
        rewrite(&rules, graph, table, &numbers)?;
    }
    constants::merge(graph, table);
    functions.remove_released(graph);
    cwise_ir::verify(graph, table)
}
