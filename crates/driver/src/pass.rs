//! A row of the pass table.

use crate::dump::{self, timed};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Result};

pub type Run = fn(&mut Graph, &Table) -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Required, and among the first: once these have run, every shape is fixed and the entry has no calls. Later
    /// passes may change the types of its inputs and outputs, but not their bytes.
    Shaping,
    /// Nothing can run without it.
    Required,
    /// It changes speed, and no value.
    Optional,
    /// Native code needs it. The reference engine has its own way, and so can judge this one.
    Native,
    /// It may change rounding, so `--strict` and the reference engine leave it out.
    Relaxing,
    /// Relaxing, but the reference engine runs it when asked to requantize as native code does.
    Requantizing,
    /// It takes the place of a requantizing pass where the target has no fused product.
    WithoutFma,
    /// Relaxing, and needed only where a GPU may take part.
    Gpu,
    /// It suits native code that runs on the CPU alone.
    Cpu,
    /// Likewise, and relaxing.
    RelaxingCpu,
    /// It spares a small core floats, and changes no value.
    SmallCore,
    /// Only `cwise opt` runs it.
    OnRequest,
}

#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    pub need: Need,
    pub run: Run,
    /// What `cwise opt` runs by this name, where it cannot count on other passes and has time to spare.
    pub alone: Run,
    /// The bytes of the constants that it would make. They are checked against the memory limit first.
    pub memory: Option<fn(&Graph) -> usize>,
    /// Whether it is the one that lowers the front ends' ops, and so may need values.
    pub is_lowering: bool,
    /// Whether users' rules are applied to its result.
    pub is_followed_by_rules: bool,
    /// Whether a model that is written as StableHLO text goes through it, after the shaping passes.
    pub is_exported: bool,
    /// Whether debug builds verify its result.
    pub is_verified: bool,
}

impl Pass {
    pub const fn new(name: &'static str, need: Need, run: Run) -> Pass {
        Pass {
            name,
            need,
            run,
            alone: run,
            memory: None,
            is_lowering: false,
            is_followed_by_rules: false,
            is_exported: false,
            is_verified: true,
        }
    }

    pub fn apply(&self, graph: &mut Graph, table: &Table) -> Result<()> {
        timed(self.name, || (self.run)(graph, table))?;
        dump::graph(self.name, graph, table);
        if cfg!(debug_assertions) && self.is_verified { cwise_ir::verify(graph, table) } else { Ok(()) }
    }
}
