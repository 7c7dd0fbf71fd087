//! The `cwise` command.

mod array;
mod batch;
mod bench;
mod compile;
mod convert;
mod dump;
mod info;
mod inputs;
mod metadata;
mod npy;
mod objects;
mod ops;
mod opt;
mod picture;
mod port;
mod quantize;
mod ranks;
mod report;
mod rules;
mod run;
mod samples;
mod summary;
mod test;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use std::path::PathBuf;
use std::process::ExitCode;

/// Compiles TFLite and JAX models to native code, in milliseconds.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Leave out notes
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Logging")]
    quiet: bool,
    /// Log each stage of compilation; -vv adds detail
    #[arg(short, long, global = true, action = ArgAction::Count, help_heading = "Logging")]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Compile a model and run it once
    Run(run::Run),
    /// Time a model
    Bench(bench::Bench),
    /// Compile models to object files and C headers
    Compile(objects::Compile),
    /// Write a model as a .tflite file or as StableHLO text
    Convert(convert::Convert),
    /// Write a float model as a quantized .tflite file, and show what that costs
    Quantize(quantize::Quantize),
    /// Show a model's inputs, outputs and ops
    Info(info::Info),
    /// Run passes over a model and print it as MLIR
    Opt(opt::Opt),
    /// Run StableHLO files that check their own results
    Test(test::Test),
    /// List the supported ops, by dialect and type
    Ops(ops::Ops),
    /// Work with rewrite rules
    #[command(subcommand)]
    Rules(rules::Command),
}

/// Ends the program as a wrong command line does.
fn misuse(command: &str, problem: impl std::fmt::Display) -> ! {
    let mut all = Arguments::command();
    all.build();
    let problem = report::printable(&problem.to_string());
    all.find_subcommand_mut(command)
        .expect("a command")
        .error(clap::error::ErrorKind::ArgumentConflict, problem)
        .exit()
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    report::set_verbosity(arguments.quiet, arguments.verbose);
    let (result, model) = match &arguments.command {
        Command::Run(command) => (command.execute(), &command.job.model),
        Command::Bench(command) => (command.execute(), &command.job.model),
        Command::Compile(command) => return command.execute(),
        Command::Convert(command) => (command.execute(), &command.source.model),
        Command::Quantize(command) => (command.execute(), &command.source.model),
        Command::Info(command) => (command.execute(), &command.model),
        Command::Opt(command) => (command.execute(), &command.file),
        Command::Ops(command) => (command.execute(), &PathBuf::new()),
        Command::Test(command) => return verdict(command.execute(), &PathBuf::new()),
        Command::Rules(command) => return verdict(command.execute(), &PathBuf::new()),
    };
    verdict(result.map(|()| true), model)
}

fn verdict(passed: cwise_ir::Result<bool>, model: &std::path::Path) -> ExitCode {
    let passed = passed.inspect_err(|error| report::error(error, model)).inspect_err(|_| ranks::abandon());
    if passed.unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
