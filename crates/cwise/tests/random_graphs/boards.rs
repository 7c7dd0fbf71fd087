//! C for every CPU, and plans for size on every target.

use super::generate::{Generator, mixture};
use super::networks::network;
use super::quantized::quantized;
use super::targets::{any_kind, check_linked, evaluated};
use super::{check, interpret, options, run, scheduled_for, seeds};
use cwise::{Objective, Target};
use cwise_object::linked::Tools;
use std::collections::BTreeSet;

const OBJECTIVES: [Objective; 3] = [Objective::Size, Objective::Speed, Objective::LeastRam];
const STRICTLY: &str = "-std=c99 -pedantic-errors -Wall -Wextra -Werror";
const SANITIZED: &str =
    "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -DCWISE_NO_PRAGMAS";
/// The graphs in one program.
const BATCH: usize = 6;

fn kind(seed: u64) -> (fn(&mut Generator), i64) {
    match seed % 4 {
        0 | 1 => (quantized, 0),
        _ if seed % 16 < 4 => (network, 4000),
        _ => (mixture, 1000),
    }
}

#[test]
fn plans_for_small_cores_equal_the_evaluator_in_the_interpreter() {
    for seed in seeds(8000..8240) {
        check([seed].into_iter(), kind(seed), |model, case, strict| {
            let turn = seed as usize / 4;
            let cpu = cwise_c::Cpu::ALL[turn % cwise_c::Cpu::ALL.len()];
            let mut wanted = scheduled_for(cpu.target(), 1, strict);
            wanted.objective = OBJECTIVES[turn / cwise_c::Cpu::ALL.len() % 3];
            vec![interpret(model, case, &wanted, &mut BTreeSet::new())]
        });
    }
}

#[test]
fn native_code_that_is_planned_for_size_equals_the_evaluator() {
    for seed in seeds(8500..8660) {
        check([seed].into_iter(), kind(seed), |model, case, strict| {
            // Otherwise such code requantizes in floats.
            let strict = strict || case.text.contains("cwise.requantize");
            let planned = |(threads, objective)| {
                let options =
                    options(|o| (o.strict, o.threads, o.optimize) = (strict, Some(threads), Some(objective)));
                run(model, case, &options)
            };
            [(1, Objective::Size), (2, Objective::LeastRam), (1, Objective::Speed)].map(planned).into()
        });
    }
}

/// Each batch is for the next CPU. What this machine can run is built in turn as users would and with sanitizers.
#[test]
fn c_equals_the_evaluator() {
    for batch in Vec::from_iter(seeds(9000..9108)).chunks(BATCH) {
        let (turn, cpus) = (batch[0] as usize / BATCH, cwise_c::Cpu::ALL);
        let round = turn / cpus.len();
        let options = options(|o| {
            o.cpu = Some(cpus[turn % cpus.len()].name().into());
            o.optimize = Some(OBJECTIVES[round / 3 % 3]);
            o.strict = (turn + round) % 2 == 1;
        });
        let mut tools = Tools::new(Target::C, &options).unwrap();
        if !tools.is_emulated() {
            let lines =
                [format!("gcc {SANITIZED}"), format!("clang {SANITIZED}"), "gcc -O2 -march=native".into()];
            tools.compiler =
                format!("{} {STRICTLY}", lines[round % 3]).split(' ').map(String::from).collect();
        }
        let known = |&seed: &u64| {
            evaluated(seed, options.strict, if seed % 3 == 0 { (quantized, 0) } else { any_kind(seed) })
        };
        check_linked(&Vec::from_iter(batch.iter().map(known)), Target::C, &options, &tools);
    }
}
