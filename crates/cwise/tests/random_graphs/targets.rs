//! WebAssembly, and objects for every Linux target, with a page that traps on either side of each buffer.

use super::generate::{self, Case, Generator, mixture};
use super::networks::network;
use super::sorts::sort;
use super::{compare, evaluate, options, seeds};
use cwise::{Options, Target};
use cwise_driver::{Need, PASSES};
use cwise_ir::{Dense, Graph};
use cwise_object::linked::{self, Tools};

const CPUS: [(Target, &[&str]); 4] = [
    (Target::Wasm32, &["simd128"]),
    (Target::X86_64Linux, &["x86-64-v3", "native"]),
    (Target::Aarch64Linux, &["cortex-a53", "cortex-a76", "neoverse-v1"]),
    (Target::Ppc64leLinux, &["power9"]),
];
/// The graphs in one program. They share their CPUs, and whether they are strict.
const BATCH: usize = 50;

/// A seed, its case, and the right results.
pub type Known = (u64, Case, Vec<Dense>);

pub fn evaluated(seed: u64, strict: bool, (grow, limit): (fn(&mut Generator), i64)) -> Known {
    let case = generate::case(seed, strict, limit, grow);
    let want = evaluate(&cwise::load_bytes(case.text.clone()).unwrap(), &case).unwrap();
    (seed, case, want)
}

pub fn any_kind(seed: u64) -> (fn(&mut Generator), i64) {
    match seed % 25 {
        0 => (network, 12_000),
        1 | 2 => (sort, 5000),
        _ => (mixture, 1000),
    }
}

pub fn shaped(mut graph: Graph) -> Graph {
    let shaping = PASSES.iter().filter(|pass| pass.need == Need::Shaping);
    shaping.for_each(|pass| pass.apply(&mut graph, cwise_driver::all_ops()).unwrap());
    graph
}

pub fn can_link(target: Target) -> bool {
    has_tools(&Tools::new(target, &Options::default()).unwrap())
}

fn has_tools(tools: &Tools) -> bool {
    let are_installed = tools.are_installed();
    if !are_installed {
        cwise_testing::left_out(format!("what needs {} and its qemu", tools.compiler[0]));
    }
    are_installed
}

/// Runs the cases in one program.
pub fn check_linked(cases: &[Known], target: Target, options: &Options, tools: &Tools) {
    if !has_tools(tools) {
        return;
    }
    let graph = |case: &Case| shaped(cwise::load_bytes(case.text.clone()).unwrap().graph.clone());
    let calls = Vec::from_iter(cases.iter().map(|(_, case, _)| (graph(case), case.inputs.clone())));
    let mut failures = vec![];
    let results = linked::run_with(calls, target, options, tools).unwrap_or_else(|error| panic!("{error}"));
    for (got, (seed, case, want)) in results.into_iter().zip(cases) {
        if let Err(problem) = got.map_err(|error| error.to_string()).and_then(|got| compare(case, &got, want))
        {
            failures.push(format!("seed {seed} on {:?}: {problem}\n{}", options.cpu, case.listing()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Runs the cases for each target, on the CPU whose turn it is.
pub fn check_objects(cases: &[Known], strict: bool, turn: usize) {
    for (target, cpus) in CPUS {
        let options = options(|o| (o.strict, o.cpu) = (strict, Some(cpus[turn % cpus.len()].into())));
        check_linked(cases, target, &options, &Tools::new(target, &options).unwrap());
    }
}

#[test]
fn objects_for_every_target_equal_the_evaluator() {
    for batch in Vec::from_iter(seeds(6000..6300)).chunks(BATCH) {
        let turn = batch[0] as usize / BATCH;
        let strict = turn / 3 % 2 == 1;
        check_objects(
            &Vec::from_iter(batch.iter().map(|&seed| evaluated(seed, strict, any_kind(seed)))),
            strict,
            turn,
        );
    }
}
