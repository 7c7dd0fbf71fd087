//! Objects for every Linux target, with a page that traps on either side of each buffer.

use super::generate::{self, Case, Generator, mixture};
use super::networks::network;
use super::sorts::sort;
use super::{compare, options, seeds};
use cwise::Target;
use cwise_driver::{Need, PASSES};
use cwise_ir::{Dense, Graph};

const CPUS: [(Target, &[&str]); 3] = [
    (Target::X86_64Linux, &["x86-64-v3", "native"]),
    (Target::Aarch64Linux, &["cortex-a53", "cortex-a76", "neoverse-v1"]),
    (Target::Ppc64leLinux, &["power9"]),
];
/// The graphs in one program. They share their CPUs, and whether they are strict.
const BATCH: usize = 50;

/// A seed, its case, and the right results.
pub type Known = (u64, Case, Vec<Dense>);

fn evaluated(seed: u64, strict: bool) -> Known {
    let (grow, limit): (fn(&mut Generator), i64) = match seed % 25 {
        0 => (network, 12_000),
        1 | 2 => (sort, 5000),
        _ => (mixture, 1000),
    };
    let case = generate::case(seed, strict, limit, grow);
    let graph = cwise::load_bytes(case.text.clone()).unwrap().graph.clone();
    let want = cwise_reference::run(&graph, graph.symbol("main").unwrap(), &case.inputs).unwrap();
    (seed, case, want)
}

pub fn shaped(mut graph: Graph) -> Graph {
    let shaping = PASSES.iter().filter(|pass| pass.need == Need::Shaping);
    shaping.for_each(|pass| pass.apply(&mut graph, cwise_driver::all_ops()).unwrap());
    graph
}

pub fn can_link(target: Target) -> bool {
    let can_link = cwise_object::linked::can_link(target);
    if !can_link {
        cwise_testing::left_out(format!("objects for {target}, which need its gcc and qemu"));
    }
    can_link
}

/// Runs the cases in one program for each target, on the CPU whose turn it is.
pub fn check_objects(cases: &[Known], strict: bool, turn: usize) {
    let graph = |case: &Case| shaped(cwise::load_bytes(case.text.clone()).unwrap().graph.clone());
    let calls = Vec::from_iter(cases.iter().map(|(_, case, _)| (graph(case), case.inputs.clone())));
    let mut failures = vec![];
    for (target, cpus) in CPUS.into_iter().filter(|&(target, _)| can_link(target)) {
        let cpu = cpus[turn % cpus.len()];
        let options = options(|o| (o.strict, o.cpu) = (strict, Some(cpu.into())));
        let results = cwise_object::linked::run(calls.clone(), target, &options).unwrap();
        for (got, (seed, case, want)) in results.into_iter().zip(cases) {
            if let Err(problem) =
                got.map_err(|error| error.to_string()).and_then(|got| compare(case, &got, want))
            {
                failures.push(format!("seed {seed} on {cpu}: {problem}\n{}", case.listing()));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn objects_for_every_target_equal_the_evaluator() {
    for batch in Vec::from_iter(seeds(6000..6300)).chunks(BATCH) {
        let turn = batch[0] as usize / BATCH;
        let strict = turn / 3 % 2 == 1;
        check_objects(&Vec::from_iter(batch.iter().map(|&seed| evaluated(seed, strict))), strict, turn);
    }
}
