//! SavedModels and frozen GraphDefs.

use super::{Contents, Evidence, FrontEnd, Source, all_ops};
use crate::dump::timed;
use crate::files::has_extension;
use crate::pass::{Need, Pass};
use crate::{Error, Result};
use cwise_ir::table::Table;
use cwise_ir::{Attrs, Bytes, Graph};
use cwise_optimize::RuleFile;
use cwise_optimize::rules::RuleSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SAVED_MODEL: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];

static LOWER_TF: LazyLock<RuleFile> = LazyLock::new(|| {
    RuleFile::parse("lower-tf", cwise_tensorflow::LOWER_TF, all_ops()).expect("tested rules")
});

pub struct TensorFlow;

impl FrontEnd for TensorFlow {
    fn recognize(&self, path: Option<&Path>, bytes: &[u8]) -> Option<Evidence> {
        if cwise_tensorflow::is_graph_def(bytes) {
            return Some(Evidence::Layout);
        }
        (has_extension(path?, "pb") || has_extension(path?, "pbtxt")).then_some(Evidence::Extension)
    }

    /// A SavedModel is named by its folder or by its main file.
    fn folder<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        match path.parent().filter(|_| SAVED_MODEL.iter().any(|name| path.ends_with(name))) {
            Some(folder) if folder.as_os_str().is_empty() => Some(Path::new(".")),
            Some(folder) => Some(folder),
            None => SAVED_MODEL.iter().any(|name| path.join(name).exists()).then_some(path),
        }
    }

    fn files(&self, folder: &Path) -> Vec<PathBuf> {
        let mut files = SAVED_MODEL.map(|name| folder.join(name)).to_vec();
        files.retain(|file| file.exists());
        if let Ok(checkpoint) = folder.join("variables").read_dir() {
            files.extend(checkpoint.flatten().map(|entry| entry.path()));
        }
        files.sort();
        files
    }

    fn ops(&self) -> &'static Table {
        cwise_tensorflow::table()
    }

    fn read(&self, source: Source) -> Result<Contents> {
        match source {
            Source::File { bytes, .. } => {
                verified(|table| cwise_tensorflow::read_graph_def(bytes, table, &[], &[]))
            }
            Source::Folder { open, evaluate } => {
                let open = |name: &str| Ok(open(name)?);
                let evaluate = |graph| Ok(evaluate(verified(|_| Ok(graph))?)?);
                verified(|table| cwise_tensorflow::read_saved_model(&open, table, &evaluate))
            }
        }
    }

    fn passes(&self) -> Vec<Pass> {
        vec![
            Pass::new("executor-to-functional", Need::OnRequest, cwise_tensorflow::executor_to_functional),
            Pass::new("lower-tf", Need::OnRequest, |graph, table| LOWER_TF.apply(graph, table).map(drop)),
        ]
    }

    fn prepare(&self, graph: &mut Graph, table: &Table) -> cwise_ir::Result<bool> {
        let has_changed = cwise_tensorflow::prepare(graph, table)?;
        if has_changed {
            cwise_optimize::remove_unused_functions(graph);
            cwise_optimize::flatten(graph, table)?;
        }
        Ok(has_changed)
    }

    fn check_supported(&self, graph: &Graph, table: &Table, ops: &[cwise_ir::Op]) -> cwise_ir::Result<()> {
        cwise_tensorflow::check_supported(graph, table, ops)
    }

    fn rule_sets(&self) -> cwise_ir::Result<Vec<RuleSet<'static>>> {
        Ok(vec![RuleSet::exact("lower-tf", LOWER_TF.rules(all_ops())?)])
    }

    fn port_name_keys(&self) -> &'static [&'static str] {
        &["tf_saved_model.index_path", "tf._user_specified_name"]
    }

    /// The arguments of a SavedModel's function end with its variables.
    fn ends_ports(&self, attrs: &Attrs) -> bool {
        attrs.get("tf_saved_model.bound_input").is_some_and(|input| !input.items().is_empty())
    }
}

/// Reads the part of a GraphDef that computes `fetches` from `feeds`, and refuses any other model.
pub fn read_part(
    path: &Path,
    open: impl FnOnce(&Path) -> Result<Bytes>,
    feeds: &[&str],
    fetches: &[&str],
) -> Result<Contents> {
    if TensorFlow.folder(path).is_none() {
        let bytes = open(path)?;
        if TensorFlow.recognize(Some(path), &bytes).is_some() {
            return verified(|table| cwise_tensorflow::read_graph_def(bytes, table, feeds, fetches));
        }
    }
    Err(Error::new(format!("only a GraphDef has feeds and fetches, and {} is not one", path.display())))
}

fn verified(read: impl FnOnce(&Table) -> cwise_ir::Result<Graph>) -> Result<Contents> {
    let table = timed("tables", all_ops);
    let mut graph = timed("read", || read(table))?;
    timed("verify", || cwise_ir::verify(&graph, table))?;
    cwise_tensorflow::share_state(&mut graph, table);
    Ok(Contents::new(graph, table))
}
