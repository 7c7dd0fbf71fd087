//! `cwise opt --emit`: what the scheduler makes of a model.

use crate::inputs;
use crate::parse::threads;
use crate::port::Port;
use cwise_driver::{Model, Objective, Options, Rules, Shaped};
use cwise_ir::{Error, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Listing {
    /// The flat tensors, views and contractions that the ops become
    Flow,
    /// What is fused, each tile and why it won, the pipelines and the arena
    Plan,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scheduling")]
pub struct Emit {
    /// Run the passes that `run` would, and print a result of the scheduler in place of MLIR
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["pass", "split_input_file"])]
    pub emit: Option<Listing>,
    /// The CPU to schedule for, of any target [default: this machine's]
    #[arg(long, value_name = "NAME", requires = "emit")]
    cpu: Option<String>,
    /// The threads to schedule for [default: 1]
    #[arg(long, value_name = "N", value_parser = threads(), requires = "emit")]
    threads: Option<usize>,
    /// Fuse and reorder no arithmetic
    #[arg(long, requires = "emit")]
    strict: bool,
    /// Round the factors of f32 products to bf16 or f16, where that is quicker
    #[arg(long, value_name = "TYPE", value_parser = cwise_driver::precision_named, requires = "emit")]
    precision: Option<cwise_driver::Precision>,
    /// Plan for `speed` or for `size` [default: speed, but size for a CPU of --target c]
    #[arg(long, value_name = "GOAL", value_parser = cwise_driver::objective_named, requires = "emit")]
    optimize: Option<Objective>,
    /// The function or signature [default: the only one, or main]
    #[arg(long, value_name = "NAME", requires = "emit")]
    entry: Option<String>,
    /// Fix an input's open dimensions, as in image=1x224x224x3
    #[arg(long, value_name = "[NAME=]SHAPE", value_parser = inputs::shape, requires = "emit")]
    shape: Vec<(Option<String>, Vec<i64>)>,
}

impl Emit {
    pub fn text(&self, listing: Listing, model: &Model, rules: &[Rules]) -> Result<String> {
        let mut options = Options::default();
        options.entry = self.entry.clone();
        options.strict = self.strict;
        options.precision = self.precision.unwrap_or_default();
        let target = match self.cpu.as_deref().and_then(cwise_c::Cpu::named) {
            Some(cpu) => cpu.target(),
            None => cwise_driver::cpu_named(self.cpu.as_deref())?.target(),
        };
        options.is_for_small_core = target.is_small_core;
        options.optimize = self.optimize.or(target.is_small_core.then_some(Objective::Size));
        options.rules = rules.to_vec();
        let declared = model.inputs(self.entry.as_deref())?;
        options.input_shapes = inputs::shapes(&Port::all("input", &declared), &self.shape, None)?;

        let Shaped { mut graph, function, staged, .. } = model.shaped(&options)?;
        if staged.is_some() {
            let error =
                Error::new("a shape depends on the values of the inputs, so the model has no one plan");
            return Err(error.help("`cwise run --dump-html` shows the plan of each part"));
        }
        cwise_driver::lower(&mut graph, model.table, &options)?;
        let plan = cwise_driver::plan(&graph, function, target, self.threads.unwrap_or(1), &options)?;
        Ok(match listing {
            Listing::Flow => cwise_schedule::flow_listing(&plan, &graph),
            Listing::Plan => cwise_schedule::plan_listing(&plan, &graph),
        })
    }
}
