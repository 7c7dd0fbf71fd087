//! `cwise test`.

mod check;
mod lift;
mod parallel;
mod rewrites;

use crate::job::Flags;
use crate::opt::{in_whole, parts};
use crate::report::{io_error, output, printable, read_text};
use cwise_driver::{Options, contained};
use cwise_ir::{Bytes, Dense, Error, Graph, Result, text};
use cwise_object::Target;
use cwise_object::linked::Call;
use cwise_optimize::select_entry;
use std::path::{Path, PathBuf};

/// How many files' objects are linked into one program.
const LINKED_FILES: usize = 128;

#[derive(clap::Args)]
pub struct Test {
    /// StableHLO text that checks its own results, or folders of it
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Leave out the files whose paths end as a line of this list does; `#` starts a comment
    #[arg(long, value_name = "LIST")]
    skip: Option<PathBuf>,
    /// Test objects for this Linux target, linked by its gcc and run under qemu-user where this machine differs; or `c`, built by $CC, or `wasm32`, run by node
    #[arg(long, conflicts_with = "engine")]
    target: Option<Target>,
    /// Instead, check that this pass and any --rules change the result of no function; it may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "target", value_parser = crate::opt::pass_names())]
    pass: Vec<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Test {
    /// Whether all files passed.
    pub fn execute(&self) -> Result<bool> {
        let list = self.skip.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let lines = list.trim_start_matches('\u{feff}').lines();
        let skipped: Vec<&str> = lines
            .filter_map(|line| line.split('#').next().map(str::trim))
            .filter(|path| !path.is_empty())
            .collect();
        let mut files = vec![];
        for path in &self.files {
            find(path, &mut files)?;
        }
        files.retain(|file| {
            let whole = std::path::absolute(file).unwrap_or(file.clone());
            !skipped.iter().any(|end| whole.ends_with(end))
        });
        cwise_ir::ensure!(!files.is_empty(), "there is no .mlir file to test");
        let mut options = self.flags.options();
        let mut failed = 0;
        options.rules = self.flags.common.rules()?;
        self.flags.choice.apply(&mut options)?;
        if !self.pass.is_empty() {
            return rewrites::check(&files, &self.pass, &options);
        }
        for batch in files.chunks(if self.target.is_some() { LINKED_FILES } else { 1 }) {
            for (file, errors) in batch.iter().zip(run_files(batch, self.target, &options)?) {
                failed += usize::from(!errors.is_empty());
                for error in errors {
                    let gap = if error.location.position.is_some() { "" } else { " " };
                    output(&format!("FAIL {}\n", printable(&format!("{}:{gap}{error}", file.display()))))?;
                }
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
        cwise_driver::files::has_extension(path, "mlir") || path.is_dir() && !path.is_symlink()
    });
    for path in &paths {
        find(path, files)?;
    }
    Ok(())
}

/// For each file, why each of its failing functions fails.
fn run_files(files: &[PathBuf], target: Option<Target>, options: &Options) -> Result<Vec<Vec<Error>>> {
    let mut errors = vec![vec![]; files.len()];
    let mut calls = vec![];
    let mut checks = vec![];
    for (number, path) in files.iter().enumerate() {
        let source = match read_text(path) {
            Ok(source) => source,
            Err(error) => {
                errors[number].push(error);
                continue;
            }
        };
        let mut has_check = false;
        for (skipped, part) in parts(&source) {
            let functions = match contained(|| functions(part, options.entry.as_deref())) {
                Ok(functions) => functions,
                Err(error) => {
                    errors[number].push(in_whole(error, skipped));
                    continue;
                }
            };
            for (graph, lifted) in functions {
                has_check |= !lifted.expectations.is_empty();
                calls.push((graph, lifted.inputs));
                checks.push((number, skipped, lifted.expectations));
            }
        }
        if !has_check && errors[number].is_empty() {
            errors[number]
                .push(Error::new("it checks nothing: no function that runs has a `check` op or call"));
        }
    }
    let here = |(graph, inputs): Call| contained(|| Ok(cwise_engine::run_once(graph, options, &inputs)?));
    let results = match target {
        Some(target) => cwise_object::linked::run(calls, target, options)?,
        None => calls.into_iter().map(here).collect(),
    };
    for (results, (number, skipped, expectations)) in results.into_iter().zip(checks) {
        let verdict = results.and_then(|results| contained(|| judge(results, expectations)));
        errors[number].extend(verdict.err().map(|error| in_whole(error, skipped)));
    }
    Ok(errors)
}

/// The functions of a module that are tests.
fn functions(source: Bytes, entry: Option<&str>) -> Result<Vec<(Graph, lift::Lifted)>> {
    let table = check::table();
    let graph = text::parse(source, table)?;
    cwise_ir::verify(&graph, table)?;
    cwise_stablehlo::constraints::check(&graph)?;
    let names: Vec<String> =
        graph.ops(graph.top()).filter_map(|op| graph.attrs(op).str("sym_name").map(String::from)).collect();
    // Without `main`, each function that is not private is a test of its own.
    match (entry, &names[..]) {
        (_, []) => Ok(vec![]),
        (None, [only]) => Ok(vec![function(graph, only)?]),
        (None, _) if !names.iter().any(|name| name == "main") => {
            let is_public = |name: &&String| {
                graph.symbol(name).is_some_and(|op| graph.attrs(op).str("sym_visibility") != Some("private"))
            };
            let public: Vec<&String> = names.iter().filter(is_public).collect();
            if public.is_empty() {
                return Err(Error::new("all of its functions are private"));
            }
            public.into_iter().map(|name| function(graph.clone(), name)).collect()
        }
        (entry, _) => Ok(vec![function(graph, entry.unwrap_or("main"))?]),
    }
}

fn function(mut graph: Graph, name: &str) -> Result<(Graph, lift::Lifted)> {
    let table = check::table();
    parallel::replicate(&mut graph)?;
    select_entry(&mut graph, Some(name))?;
    let function = cwise_driver::shape_devices(&mut graph, table)?;
    lift::lift(&mut graph, function).map(|lifted| (graph, lifted))
}

fn judge(results: Vec<Dense>, expectations: Vec<lift::Expectation>) -> Result<()> {
    let mut results = results.into_iter();
    for expectation in expectations {
        let mut next = || results.next().expect("an output for each checked value");
        let got = next();
        let want = expectation.want.unwrap_or_else(next);
        expectation.check.judge(&got, &want).map_err(|error| error.at(&expectation.location))?;
    }
    Ok(())
}
