//! Users' own rewrite rules.

use crate::files::read_text;
use crate::load::all_ops;
use crate::passes::timed;
use crate::{Result, dump};
use cwise_ir::Graph;
use cwise_ir::table::Table;
use cwise_optimize::RuleFile;
use std::path::Path;
use std::sync::Arc;

/// A checked file of rewrite rules, for [`Options::rules`](crate::Options::rules). `docs/rules.md` describes it.
///
/// ```
/// let mut options = cwise::Options::default();
/// options.rules.push(cwise::Rules::parse("(rule square (tfl.mul [\"NONE\"] x x) => (tfl.square x))")?);
/// # Ok::<(), cwise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Rules(pub(crate) Arc<RuleFile>);

impl Rules {
    pub fn load(path: impl AsRef<Path>) -> Result<Rules> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let text = read_text(path)?;
        Ok(Rules(RuleFile::parse(&name, &text, all_ops())?.into()))
    }

    pub fn parse(text: &str) -> Result<Rules> {
        Ok(Rules(RuleFile::parse("<rules>", text, all_ops())?.into()))
    }
}

/// Applies each file in turn, and tells whether any rule fired.
pub fn apply(files: &[Rules], graph: &mut Graph, table: &Table) -> Result<bool> {
    let mut has_fired = false;
    for Rules(file) in files {
        has_fired |= timed(&file.name, || file.apply(graph, table))?;
        dump::graph(&file.name, graph, table);
    }
    Ok(has_fired)
}
