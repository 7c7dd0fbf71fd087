//! All the rewrites that change no value, for a graph that stays in its own dialect.

mod calls;
mod constants;
mod evaluate;
mod functions;
mod loops;

pub use evaluate::{Lowering, evaluator_steps};

use crate::annotations::rewrite;
use crate::rules::{CANONICAL, FURTHER, VIEWS, numbers};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Result};
use cwise_rules::Rules;

/// Each step follows its own results forward. Another round is for what one step makes possible for another.
const MAX_ROUNDS: usize = 16;

pub fn canonicalize_fully(graph: &mut Graph, table: &Table, lower: Lowering) -> Result<()> {
    let rules = Rules::new(table, VIEWS.iter().chain(&*CANONICAL).chain(&*FURTHER))?;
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
