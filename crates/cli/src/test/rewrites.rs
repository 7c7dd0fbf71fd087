//! `cwise test --pass`: runs each function before and after some passes, on the evaluator.

use crate::batch;
use crate::opt::{in_whole, optimized, parts};
use crate::report::{output, printable, read_text};
use cwise_driver::{Options, all_ops, contained, lower_plainly};
use cwise_ir::{Bytes, Dense, Elem, Error, Graph, Layout, OPEN, Op, Result, ensure, text};
use cwise_optimize::rules::{Progress, legalize_given};
use cwise_optimize::{entry, evaluator_steps, select_entry};
use std::path::{Path, PathBuf};

/// The size for each open dimension, and the rank for each unranked input, are the first of these that lower.
const SIZES: [(i64, usize); 4] = [(2, 2), (1, 1), (3, 0), (4, 4)];
/// Odd seeds bring awkward values.
const SEEDS: u64 = 2;
/// A function that takes the evaluator more than this is not run. One that is rewritten gets 16 times the steps.
const MAX_STEPS: i64 = 1 << 21;
const MAX_ROUNDS: u64 = 256;
const MAX_STAGES: usize = 8;

#[derive(Default)]
struct Tally {
    modules: usize,
    unread: usize,
    functions: usize,
    run: usize,
    rewritten: usize,
    /// Each with whether it is about reading a module.
    errors: Vec<(bool, Error)>,
}

/// Whether all files passed.
pub fn check(files: &[PathBuf], passes: &[String], options: &Options) -> Result<bool> {
    let threads = options.threads.unwrap_or_else(cwise_runtime::default_threads);
    let tallies = batch::run(
        files,
        threads,
        |file| file.display().to_string(),
        |file| check_file(file, passes, options),
    );
    for (file, tally) in files.iter().zip(&tallies) {
        for (is_unread, error) in &tally.errors {
            let gap = if error.location.position.is_some() && error.file.is_none() { "" } else { " " };
            let line = printable(&format!("{}:{gap}{error}", file.display()));
            output(&format!("{} {line}\n", if *is_unread { "UNREAD" } else { "FAIL" }))?;
        }
    }
    let total = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
    let modules = total(|tally| tally.modules);
    let failed = total(|tally| usize::from(!tally.errors.is_empty()));
    output(&format!(
        "{} of {modules} modules read, printed and read again\n{} of {} functions run, {} of them rewritten\n{} passed, {failed} failed\n",
        modules - total(|tally| tally.unread),
        total(|tally| tally.run),
        total(|tally| tally.functions),
        total(|tally| tally.rewritten),
        files.len() - failed
    ))?;
    cwise_ir::ensure!(
        failed > 0 || total(|tally| tally.run) > 0,
        "no function could run, so nothing is checked"
    );
    Ok(failed == 0)
}

fn check_file(path: &Path, passes: &[String], options: &Options) -> Tally {
    let mut tally = Tally::default();
    let source = match read_text(path) {
        Ok(source) => source,
        Err(error) => {
            tally.errors.push((true, error));
            return tally;
        }
    };
    let is_valid = |(_, part): &(u32, Bytes)| !String::from_utf8_lossy(part).contains("expected-error");
    for (skipped, part) in parts(&source).into_iter().filter(is_valid) {
        tally.modules += 1;
        let model = contained(|| {
            let model = cwise_driver::load_mlir(part)?;
            read_again(&model.graph).map(|_| model)
        });
        let errors = match model {
            Ok(model) => match contained(|| read_again(&optimized(&model, passes, &options.rules)?)) {
                Ok(after) => check_functions(&model.graph, &after, &mut tally),
                Err(error) => vec![error],
            },
            Err(error) => {
                tally.unread += 1;
                tally.errors.push((true, in_whole(error, skipped)));
                continue;
            }
        };
        tally.errors.extend(errors.into_iter().map(|error| (false, in_whole(error, skipped))));
    }
    tally
}

fn read_again(graph: &Graph) -> Result<Graph> {
    let model = cwise_driver::load_mlir(Bytes::new(text::print(graph, all_ops())));
    let unread =
        |error: cwise_driver::Error| Error::new(format!("it prints as text that cannot be read: {error}"));
    Ok(model.map_err(unread)?.graph.clone())
}

fn check_functions(before: &Graph, after: &Graph, tally: &mut Tally) -> Vec<Error> {
    let mut errors = vec![];
    for function in before.ops(before.top()).filter(|&op| &**before.name(op) == "func.func") {
        let attrs = before.attrs(function);
        let name = attrs.str("sym_name").unwrap_or_default();
        // A private function may have been inlined.
        if attrs.str("sym_visibility") == Some("private") && after.symbol(name).is_none() {
            continue;
        }
        tally.functions += 1;
        let alone = |graph: &Graph| {
            let mut graph = graph.clone();
            select_entry(&mut graph, Some(name)).map(|()| graph)
        };
        let Ok(old) = alone(before) else { continue };
        let verdict = alone(after).and_then(|new| {
            let is_rewritten = ops_of(&old) != ops_of(&new);
            let is_run = contained(|| compare(&old, &new, is_rewritten))?;
            tally.run += usize::from(is_run);
            tally.rewritten += usize::from(is_run && is_rewritten);
            Ok(())
        });
        let placed =
            |error: Error| Error::new(format!("@{name}: {}", error.message)).at(before.location(function));
        errors.extend(verdict.err().map(placed));
    }
    errors
}

/// The names of the ops that are not constants.
fn ops_of(graph: &Graph) -> Vec<&str> {
    let ops = graph.walk(graph.top()).into_iter().filter(|&op| graph.attrs(op).get("value").is_none());
    ops.map(|op| &**graph.name(op)).collect()
}

/// Whether the function could be run.
fn compare(before: &Graph, after: &Graph, is_rewritten: bool) -> Result<bool> {
    let steps = if is_rewritten { 16 * MAX_STEPS } else { MAX_STEPS };
    let is_open = |&argument: &_| before.ty(argument).fixed_dims().is_none();
    let has_choice = arguments(before, entry(before, None)?).iter().any(is_open);
    for size in SIZES.into_iter().take(if has_choice { SIZES.len() } else { 1 }) {
        for seed in 0..if is_rewritten { SEEDS } else { 1 } {
            let Ok(wanted) = run(before, size, seed, steps) else { break };
            let found = run(after, size, seed, i64::MAX)
                .map_err(|error| Error::new(format!("it no longer runs: {}", error.message)))?;
            ensure!(wanted.len() == found.len(), "it has {} results, not {}", found.len(), wanted.len());
            for (number, (wanted, found)) in wanted.iter().zip(&found).enumerate() {
                ensure!(agree(wanted, found), "result {number} has changed");
            }
            if seed + 1 == SEEDS || !is_rewritten {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn arguments(graph: &Graph, function: Op) -> &[cwise_ir::Value] {
    graph.arguments(graph.body(function))
}

fn run(graph: &Graph, (size, rank): (i64, usize), seed: u64, steps: i64) -> Result<Vec<Dense>> {
    let mut graph = graph.clone();
    for argument in arguments(&graph, entry(&graph, None)?).to_vec() {
        if let Some(ty) = graph.ty(argument).as_tensor() {
            let dims = ty.dims.clone().unwrap_or(vec![OPEN; rank]);
            let dims =
                Some(dims.into_iter().map(|stated| if stated == OPEN { size } else { stated }).collect());
            graph.set_type(argument, ty.with_dims(dims));
        }
    }
    // Random inputs would fail most checks, and the values behind those are to be compared too.
    let lowered = |mut graph: Graph| {
        lower_plainly(&mut graph, all_ops())?;
        cwise_optimize::checks::drop_checks(&mut graph, cwise_optimize::checks::ALL);
        Ok::<_, Error>(graph)
    };
    let error = match lowered(graph.clone()) {
        Ok(graph) => return evaluate(&graph, seed, steps),
        Err(error) => error,
    };
    // A shape may depend on the inputs' values.
    let mut answers = vec![];
    while answers.len() < MAX_STAGES {
        match legalize_given(&graph, all_ops(), &answers) {
            Ok((_, Progress::Asks(_, question))) => {
                answers.extend(evaluate(&lowered(question)?, seed, steps)?)
            }
            Ok((last, Progress::Done)) if !answers.is_empty() => {
                return evaluate(&lowered(last)?, seed, steps);
            }
            _ => break,
        }
    }
    Err(error)
}

fn evaluate(graph: &Graph, seed: u64, steps: i64) -> Result<Vec<Dense>> {
    let function = entry(graph, None)?;
    let mut random = fastrand::Rng::with_seed(seed);
    ensure!(evaluator_steps(graph) <= steps, "it takes too long");
    let inputs = arguments(graph, function).iter().map(|&argument| {
        let ty = graph.ty(argument);
        let (elem, dims) =
            ty.elem().zip(ty.fixed_dims()).ok_or_else(|| Error::new(format!("no input is a {ty}")))?;
        let count = Layout::dense(dims).count() * if elem.part().is_some() { 2 } else { 1 };
        ensure!(count <= steps, "an input is too large");
        let part = elem.part().unwrap_or(elem);
        let parts =
            Dense::from_bits(part, &[count], (0..count).map(|_| element(part, seed % 2 == 1, &mut random)));
        Dense::new(elem, dims, Bytes::new(parts.bytes().into_owned()))
    });
    cwise_reference::run_within(graph, function, &inputs.collect::<Result<Vec<_>>>()?, MAX_ROUNDS)
}

/// Wide integers are small, since many are sizes or places.
fn element(elem: Elem, is_awkward: bool, random: &mut fastrand::Rng) -> u64 {
    const AWKWARD: [f64; 7] = [0.0, -0.0, 1e-40, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    match elem {
        Elem::Float(kind) if is_awkward && random.u8(..6) == 0 => {
            kind.encode(AWKWARD[random.usize(..AWKWARD.len())])
        }
        Elem::Float(kind) => kind.encode(random.f64() * 16.0 - 8.0),
        _ if matches!(elem.bits(), 8 | 16) => random.u64(..),
        _ => random.u64(..if elem.bits() > 2 { 4 } else { 2 }),
    }
}

/// The same bits, but for those of a NaN.
fn agree(wanted: &Dense, found: &Dense) -> bool {
    let wanted = wanted.as_pairs();
    let found = found.as_pairs();
    let is_nan = |bits| matches!(wanted.elem(), Elem::Float(kind) if kind.decode(bits).is_nan());
    (wanted.elem(), wanted.shape()) == (found.elem(), found.shape())
        && wanted.bits().into_iter().zip(found.bits()).all(|(a, b)| a == b || is_nan(a) && is_nan(b))
}
