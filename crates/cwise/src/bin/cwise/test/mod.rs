//! `cwise test`.

mod check;
mod lift;

use crate::compile::Flags;
use crate::opt::pieces;
use crate::report::{io_error, output, printable};
use cwise::Options;
use cwise::internal::{self, Need, PASSES};
use cwise_ir::{Bytes, Error, Result, text};
use cwise_optimize::{entry, select_entry};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Test {
    /// StableHLO text that checks its own results, or folders of it
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Leave out the files whose paths end as a line of this list does; `#` starts a comment
    #[arg(long, value_name = "LIST")]
    skip: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Test {
    /// Whether all files passed.
    pub fn execute(&self) -> Result<bool> {
        let read =
            |path: &PathBuf| std::fs::read_to_string(path).map_err(|error| io_error("read", path, error));
        let list = self.skip.as_ref().map(read).transpose()?.unwrap_or_default();
        let lines = list.trim_start_matches('\u{feff}').lines();
        let skipped: Vec<&str> = lines
            .filter_map(|line| line.split('#').next().map(str::trim))
            .filter(|path| !path.is_empty())
            .collect();
        let mut files = vec![];
        self.files.iter().try_for_each(|path| find(path, &mut files))?;
        files.retain(|file| {
            let whole = std::path::absolute(file).unwrap_or(file.clone());
            !skipped.iter().any(|end| whole.ends_with(end))
        });
        cwise_ir::ensure!(!files.is_empty(), "there is no .mlir file to test");
        let (options, mut failed) = (self.flags.options(), 0);
        for file in &files {
            let errors = run_file(file, &options);
            failed += usize::from(!errors.is_empty());
            for error in errors {
                let gap = if error.location.position.is_some() { "" } else { " " };
                output(&format!("FAIL {}\n", printable(&format!("{}:{gap}{error}", file.display()))))?;
            }
        }
        output(&format!("{} passed, {failed} failed\n", files.len() - failed)).map(|()| failed == 0)
    }
}

/// Adds a file, or the `.mlir` files in and under a folder.
fn find(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries = std::fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut paths: Vec<PathBuf> =
        entries.map_err(|error| io_error("read", path, error))?.iter().map(|entry| entry.path()).collect();
    paths.sort();
    paths.retain(|path| {
        path.extension().is_some_and(|end| end == "mlir") || path.is_dir() && !path.is_symlink()
    });
    paths.iter().try_for_each(|path| find(path, files))
}

/// Why each of the file's failing pieces fails.
fn run_file(path: &Path, options: &Options) -> Vec<Error> {
    let source = match std::fs::read_to_string(path) {
        Ok(source) => source,
        Err(error) => return vec![io_error("read", path, error)],
    };
    let run = |piece: Bytes| {
        // A fault of the compiler fails one test, and the others still run.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_piece(piece, options)));
        outcome.unwrap_or_else(|_| Err(Error::new("the compiler met an internal error")))
    };
    pieces(&source, run).filter_map(Result::err).collect()
}

fn run_piece(source: Bytes, options: &Options) -> Result<()> {
    let table = check::table();
    let graph = text::parse(source, table)?;
    cwise_ir::verify(&graph, table)?;
    cwise_stablehlo::constraints::check(&graph)?;
    let names: Vec<String> =
        graph.ops(graph.top()).filter_map(|op| graph.attrs(op).str("sym_name").map(String::from)).collect();
    // Without `main`, each function that is not private is a test of its own.
    match (options.entry.as_deref(), &names[..]) {
        (_, []) => Ok(()),
        (None, [only]) => run_entry(graph, only, options),
        (None, _) if !names.iter().any(|name| name == "main") => {
            let is_public = |name: &&String| {
                graph.symbol(name).is_some_and(|op| graph.attrs(op).str("sym_visibility") != Some("private"))
            };
            let public: Vec<&String> = names.iter().filter(is_public).collect();
            if public.is_empty() {
                return Err(Error::new("all of its functions are private"));
            }
            public.into_iter().try_for_each(|name| run_entry(graph.clone(), name, options))
        }
        (entry, _) => run_entry(graph, entry.unwrap_or("main"), options),
    }
}

fn run_entry(mut graph: cwise_ir::Graph, name: &str, options: &Options) -> Result<()> {
    let table = check::table();
    select_entry(&mut graph, Some(name))?;
    PASSES
        .iter()
        .filter(|pass| pass.need == Need::Shaping)
        .try_for_each(|pass| pass.apply(&mut graph, table))?;
    let function = entry(&graph, None)?;
    let lifted = lift::lift(&mut graph, function)?;
    let mut results = internal::run(graph, options, &lifted.inputs)?.into_iter();
    for expectation in lifted.expectations {
        let mut next = || results.next().expect("an output for each checked value");
        let (got, want) = (next(), expectation.want.unwrap_or_else(next));
        expectation.check.judge(&got, &want).map_err(|error| error.at(&expectation.location))?;
    }
    Ok(())
}
