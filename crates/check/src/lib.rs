//! Internal to cwise: checks that rewrite rules keep the values of programs.
//!
//! `search` finds programs that a rule applies to. `graph` and `kernel` make such programs and compare them with what
//! the rule makes of them: on awkward values, on all values of 8 bits, and by a proof.

mod graph;
mod kernel;
mod numbers;
mod proof;
mod search;

pub use graph::GraphRules;
pub use kernel::KernelRules;

/// What checking one rule has shown.
#[derive(Default)]
pub struct Findings {
    /// The programs on which both sides agreed.
    pub programs: usize,
    /// The programs of 8-bit integers on which they agreed for all values.
    pub exhausted: usize,
    /// The widths at which z3 proved a program's sides equal, and those at which it gave up.
    pub proved: Vec<u32>,
    pub unfinished: Vec<u32>,
    pub counterexample: Option<String>,
    /// Why the replacement could not be built or lowered, and the program.
    pub type_error: Option<String>,
    /// Why the program that came nearest was of no use.
    pub obstacle: String,
}

impl Findings {
    /// Adds what the same rule has shown in another dialect, or on another CPU.
    pub fn merge(&mut self, other: Findings) {
        (self.programs, self.exhausted) = (self.programs + other.programs, self.exhausted + other.exhausted);
        for (all, more) in [(&mut self.proved, other.proved), (&mut self.unfinished, other.unfinished)] {
            all.extend(more);
            all.sort_unstable();
            all.dedup();
        }
        self.counterexample = self.counterexample.take().or(other.counterexample);
        self.type_error = self.type_error.take().or(other.type_error);
        if self.obstacle.is_empty() {
            self.obstacle = other.obstacle;
        }
    }
}
