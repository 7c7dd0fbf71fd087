//! The file formats. To add one, implement [`FrontEnd`] in a module here, and list it in [`FRONT_ENDS`].
//!
//! Compiling and running know no format. A `.tflite` model also keeps its file, as `tflite_file`, for two things that only
//! that format has: the command line reads its labels and pixel scales, and `export` copies fields that no graph holds.

mod mlir;
pub mod onnx;
pub mod tensorflow;
pub mod tflite;

pub use mlir::Mlir;

use crate::pass::Pass;
use crate::{Error, Result};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Attrs, Bytes, Dense, Graph, Op};
use cwise_optimize::rules::{self, RuleSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub const FRONT_ENDS: [&dyn FrontEnd; 4] = [&Mlir, &tflite::Tflite, &tensorflow::TensorFlow, &onnx::Onnx];

/// A format and its dialect. MLIR text may mix dialects, so what concerns passes and ports is asked of every front end
/// for every model, and must leave the ops of other dialects alone.
pub trait FrontEnd {
    // Recognising

    /// What suggests that a file has this format, if anything does.
    fn recognize(&self, path: Option<&Path>, bytes: &[u8]) -> Option<Evidence>;

    /// The folder that a path stands for, if that holds a model of this format.
    fn folder<'p>(&self, _path: &'p Path) -> Option<&'p Path> {
        None
    }

    /// The model's files in such a folder.
    fn files(&self, _folder: &Path) -> Vec<PathBuf> {
        vec![]
    }

    // Reading

    /// The rows of its dialect.
    fn ops(&self) -> &'static Table;

    /// Gives a verified graph.
    fn read(&self, source: Source) -> Result<Contents>;

    // Passes, in the order in which they run

    /// Restates what depends on the entry's input shapes, once the user has fixed them.
    fn adapt_to_inputs(&self, _graph: &mut Graph, _entry: Op) {}

    /// Its rows of the pass table, which come just before `legalize`.
    fn passes(&self) -> Vec<Pass> {
        vec![]
    }

    /// Leaves only ops that rules lower. Tells whether [`FrontEnd::check_supported`] has anything to look at.
    fn prepare(&self, _graph: &mut Graph, _table: &Table) -> cwise_ir::Result<bool> {
        Ok(false)
    }

    /// Lists the unsupported ones among these ops, which lowering has left.
    fn check_supported(&self, _graph: &Graph, _table: &Table, _ops: &[Op]) -> cwise_ir::Result<()> {
        Ok(())
    }

    /// The rules of its own passes, for `cwise rules check`.
    fn rule_sets(&self) -> cwise_ir::Result<Vec<RuleSet<'static>>> {
        Ok(vec![])
    }

    // Ports

    /// The attributes that may name an input or output, the best first.
    fn port_name_keys(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the argument with these attributes, and all after it, are not for the user to give.
    fn ends_ports(&self, _attrs: &Attrs) -> bool {
        false
    }
}

/// From the weakest to the strongest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Any file might have the format.
    LastResort,
    Extension,
    Layout,
    MagicNumber,
}

pub enum Source<'a> {
    File {
        bytes: Bytes,
        /// Gives another file of the model by its path within the same folder.
        open_beside: &'a dyn Fn(&str) -> Result<Bytes>,
    },
    /// One that [`FrontEnd::folder`] has found.
    Folder {
        /// Gives a file by its path within the folder.
        open: &'a dyn Fn(&str) -> Result<Bytes>,
        /// Works out the results of a model that takes no input, as constants are folded.
        evaluate: &'a dyn Fn(Contents) -> Result<Vec<Dense>>,
    },
}

impl Source<'_> {
    /// Bytes that come from no folder.
    pub fn alone(bytes: Bytes) -> Source<'static> {
        let open_beside = &|name: &str| {
            let error = cwise_ir::Error::new(format!("the model needs the file {name:?} beside it"));
            Err(error.help("load it by its path, and not from bytes or an archive").into())
        };
        Source::File { bytes, open_beside }
    }

    fn file(self) -> Result<Bytes> {
        match self {
            Source::File { bytes, .. } => Ok(bytes),
            Source::Folder { .. } => Err(Error::new("a model of this format is one file")),
        }
    }
}

/// What a front end has read.
pub struct Contents {
    pub graph: Graph,
    /// It has the rows of the graph's ops, and of all that they are lowered to.
    pub table: &'static Table,
    pub tflite_file: Option<Bytes>,
}

impl Contents {
    fn new(graph: Graph, table: &'static Table) -> Contents {
        Contents { graph, table, tflite_file: None }
    }
}

pub fn of_file(path: Option<&Path>, bytes: &[u8]) -> &'static dyn FrontEnd {
    let likeliest = FRONT_ENDS.into_iter().max_by_key(|front_end| front_end.recognize(path, bytes));
    likeliest.expect("there are front ends")
}

pub fn of_folder(path: &Path) -> Option<(&'static dyn FrontEnd, &Path)> {
    FRONT_ENDS.into_iter().find_map(|front_end| Some((front_end, front_end.folder(path)?)))
}

/// The file of a model, or the files in its folder.
pub fn model_files(path: &Path) -> Vec<PathBuf> {
    match of_folder(path) {
        Some((front_end, folder)) => front_end.files(folder),
        None => vec![crate::files::file_and_member(path).0.to_owned()],
    }
}

/// The rows of every dialect.
pub fn all_ops() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let [first, others @ ..] = FRONT_ENDS;
        others.iter().fold(first.ops().clone(), |table, front_end| table.merge(front_end.ops()))
    });
    &TABLE
}

/// The ops that run. A front end's op has a row so that it can be read, but only a meaning makes it run.
pub fn supported_ops() -> impl Iterator<Item = &'static OpDef> {
    all_ops().rows().filter(|row| {
        let is_lowered = row.property(":means").is_some() || row.has_trait("structural");
        (is_lowered || cwise_stablehlo::table().get(&row.name).is_some()) && !row.has_trait("internal")
    })
}

/// The built-in rules of the core's passes and of the front ends'.
pub fn rule_sets() -> cwise_ir::Result<Vec<RuleSet<'static>>> {
    let mut sets = Vec::from_iter(rules::sets(all_ops())?);
    for front_end in FRONT_ENDS {
        sets.extend(front_end.rule_sets()?);
    }
    Ok(sets)
}

/// Leaves only ops that rules lower.
pub fn prepare(graph: &mut Graph, table: &Table) -> cwise_ir::Result<()> {
    for front_end in FRONT_ENDS {
        front_end.prepare(graph, table)?;
    }
    Ok(())
}

pub fn check_supported(graph: &Graph, table: &Table, ops: &[Op]) -> cwise_ir::Result<()> {
    FRONT_ENDS.iter().try_for_each(|front_end| front_end.check_supported(graph, table, ops))
}

/// Lowers the ops of every dialect.
pub fn legalize(graph: &mut Graph, table: &Table) -> cwise_ir::Result<()> {
    let mut involved = vec![];
    for front_end in FRONT_ENDS {
        if front_end.prepare(graph, table)? {
            involved.push(front_end);
        }
    }
    let outcome = rules::legalize(graph, table);
    // An op that is not supported counts only if no constant condition has removed it, and explains any other failure.
    for front_end in involved {
        front_end.check_supported(graph, table, &graph.walk(graph.top()))?;
    }
    outcome
}
