//! `cwise rules check`.

use crate::report::{output, printable, table};
use cwise_check::{Findings, GraphRules, KernelRules};
use cwise_ir::table::Table;
use cwise_ir::{Error, Graph, Result};
use cwise_kernel::{Rewriter, RuleSource};
use cwise_machine::object::Format;
use cwise_object::Cpu;
use cwise_optimize::rules::{RuleSet, known};
use cwise_rules::{Rules, Subject};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Compare both sides of each rewrite rule on random programs and awkward values
    Check {
        /// A file of your own rules, to check instead of the built-in ones
        file: Option<PathBuf>,
        /// Check only the rules whose own or whose set's name contains this
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        only: String,
    },
}

/// The work of checking a rule in one dialect or on one CPU.
struct Job<'a> {
    set: &'a str,
    rule: &'a str,
    check: Box<dyn FnOnce() -> Findings + Send + 'a>,
}

/// Every built-in rule on graphs.
fn built_in_sets() -> Result<Vec<RuleSet<'static>>> {
    static FOR_TFL: LazyLock<Table> = LazyLock::new(|| cwise_convert::with_notation(cwise_driver::all_ops()));
    let mut sets = cwise_driver::rule_sets()?;
    sets.extend(cwise_convert::rule_sets(&FOR_TFL)?);
    Ok(sets)
}

fn lower(mut graph: Graph) -> Result<Graph> {
    cwise_ir::verify(&graph, cwise_driver::all_ops())?;
    cwise_driver::lower_plainly(&mut graph, cwise_driver::all_ops()).map(|()| graph)
}

fn graph_jobs<'a>(set: &'a RuleSet, lowering: &'a Rules) -> Result<Vec<Job<'a>>> {
    let &RuleSet { name, are_lowering, tolerance, may_refuse, .. } = set;
    let check = move |subject: Subject| {
        let table = cwise_driver::all_ops();
        GraphRules { table, lowering, folder: &known, lower: &lower, are_lowering, tolerance, may_refuse }
            .check(&subject)
    };
    let job = |subject: Subject<'a>| Job {
        set: name,
        rule: subject.name(),
        check: Box::new(move || check(subject)),
    };
    Ok(set.rules.subjects()?.into_iter().map(job).collect())
}

/// A CPU's rules on kernel IR, or those that all share.
#[derive(Clone, Copy)]
struct KernelSet<'a> {
    name: &'a str,
    rewriter: &'a Rewriter<'a>,
    cpu: Option<Cpu>,
}

/// One for each rewriter that some CPU has.
fn kernel_sets() -> Vec<KernelSet<'static>> {
    let of_machines = cwise_machine::Cpu::ALL.iter().map(|&cpu| KernelSet {
        name: cpu.architecture().name(),
        rewriter: cpu.rewriter(),
        cpu: Some(Cpu::Machine(cpu, Format::Elf)),
    });
    let of_c = cwise_c::Cpu::ALL.iter().map(|&cpu| KernelSet {
        name: "c",
        rewriter: cpu.rewriter(),
        cpu: Some(Cpu::C(cpu)),
    });
    let of_wasm = KernelSet { name: "wasm", rewriter: cwise_wasm::rewriter(), cpu: Some(Cpu::Wasm) };
    let mut sets: Vec<KernelSet> = vec![];
    for set in of_machines.chain(of_c).chain([of_wasm]) {
        if sets.iter().all(|seen| !std::ptr::eq(seen.rewriter, set.rewriter)) {
            sets.push(set);
        }
    }
    sets
}

fn kernel_jobs<'a>(set: KernelSet<'a>, shared: &[&str]) -> Result<Vec<Job<'a>>> {
    let KernelSet { name, rewriter, cpu } = set;
    let mut jobs: Vec<Job> = vec![];
    for (rules, is_expansion) in rewriter.rules().into_iter().zip([false, true]) {
        for subject in rules.subjects()?.into_iter().filter(|subject| !shared.contains(&subject.name())) {
            let check = move || {
                let is_tried = &|function: &_, inst: &_| match cpu.filter(|_| is_expansion) {
                    Some(Cpu::Machine(cpu, _)) => !cpu.supports(function, inst),
                    Some(Cpu::C(cpu)) => !cpu.supports(function, inst),
                    Some(Cpu::Wasm) => !cwise_wasm::supports(function, inst),
                    None => true,
                };
                let lanes = cpu.map_or(16, |cpu| cpu.target().lanes);
                KernelRules { rewriter, meanings: &rewriter.meanings(), lanes, is_tried }.check(&subject)
            };
            jobs.push(Job { set: name, rule: subject.name(), check: Box::new(check) });
        }
    }
    Ok(jobs)
}

impl Command {
    /// Tells whether every rule was exercised and none was wrong.
    pub fn execute(&self) -> Result<bool> {
        let Command::Check { file, only } = self;
        let ops = cwise_driver::all_ops();
        let users = file.as_ref().map(cwise_driver::Rules::load).transpose()?;
        let sets = match &users {
            Some(users) => vec![RuleSet::exact("yours", users.file.rules(ops)?)],
            None => built_in_sets()?,
        };
        let lowering = Rules::lowering(ops, |row| !row.has_trait("composite"))?;
        let source = RuleSource::new("", "");
        let shared = Rewriter::new(&source, |_| None);
        let mut jobs = vec![];
        for set in &sets {
            jobs.extend(graph_jobs(set, &lowering)?);
        }
        if users.is_none() {
            let common = kernel_jobs(KernelSet { name: "kernel", rewriter: &shared, cpu: None }, &[])?;
            let names = Vec::from_iter(common.iter().map(|job| job.rule));
            for set in kernel_sets() {
                jobs.extend(kernel_jobs(set, &names)?);
            }
            jobs.extend(common);
        }
        jobs.retain(|job| job.set.contains(only) || job.rule.contains(only));
        if jobs.is_empty() {
            return Err(match &**only {
                "" => Error::new("the file has no rules"),
                _ => Error::new(format!("no rule or set has {only:?} in its name"))
                    .help("without --only, all are checked and listed"),
            });
        }
        report(run(jobs))
    }
}

/// Runs the jobs on all cores, and gives each rule's findings.
fn run(jobs: Vec<Job<'_>>) -> BTreeMap<[&str; 2], Findings> {
    let jobs = Mutex::new(jobs.into_iter().enumerate());
    let done = Mutex::new(BTreeMap::new());
    let next = || jobs.lock().expect("not poisoned").next();
    let work = || {
        while let Some((number, Job { set, rule, check })) = next() {
            let findings = cwise_driver::timed(rule, check);
            done.lock().expect("not poisoned").insert(number, ([set, rule], findings));
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(work);
        }
    });
    let mut all = BTreeMap::<_, Findings>::new();
    for (rule, found) in done.into_inner().expect("not poisoned").into_values() {
        all.entry(rule).or_default().merge(found);
    }
    all
}

fn report(all: BTreeMap<[&str; 2], Findings>) -> Result<bool> {
    let mut rows = vec![
        ["set", "rule", "verdict", "programs", "all of 8 bits", "proved at", "z3 gave up at"]
            .map(String::from)
            .to_vec(),
    ];
    let mut details = String::new();
    let mut counts = [0; 3];
    for ([set, name], found) in &all {
        let (count, verdict, detail) = match (&found.counterexample, &found.type_error) {
            (Some(example), _) => (1, "WRONG", format!("\n{name} is wrong: {example}")),
            (_, Some(error)) => (1, "ILL-TYPED", format!("\n{name} makes an invalid program: {error}")),
            _ if found.programs > 0 => (0, "passed", String::new()),
            _ => (
                2,
                "NOT EXERCISED",
                format!("\n{name} was not exercised. On the nearest program, {}\n", found.obstacle),
            ),
        };
        details.extend(detail.lines().map(|line| printable(line) + "\n"));
        counts[count] += 1;
        let widths = |widths: &[u32]| {
            Vec::from_iter(widths.iter().filter(|&&bits| bits > 1).map(u32::to_string)).join(", ")
        };
        let words = [set, name, verdict].map(printable);
        let figures = [found.programs, found.exhausted]
            .map(|count| if count > 0 { count.to_string() } else { String::new() });
        rows.push([&words[..], &figures, &[widths(&found.proved), widths(&found.unfinished)]].concat());
    }
    let [passed, wrong, unexercised] = counts;
    output(&format!(
        "{}{details}\n{passed} passed, {wrong} wrong, {unexercised} not exercised\n",
        table(&rows, &[3, 4])
    ))?;
    Ok(passed == all.len())
}
