//! How far a graph's outputs are from the float model's.

use crate::Runner;
use cwise_ir::{Graph, Result};
use std::time::Duration;

/// The most samples that errors are measured on.
const MAX_SAMPLES: usize = 256;

pub struct Judge<'r> {
    runner: &'r dyn Runner,
    /// By sample and output.
    exact: Vec<Vec<Vec<f32>>>,
    pub float_time: Duration,
}

#[derive(Clone, Copy)]
pub struct Verdict {
    /// The RMS of the differences over the RMS of the float values, in the output where that is largest.
    pub error: f64,
    pub time: Duration,
}

impl<'r> Judge<'r> {
    pub fn new(graph: &Graph, runner: &'r dyn Runner) -> Result<Self> {
        let mut exact = vec![];
        let float_time = runner
            .run(graph, runner.samples().min(MAX_SAMPLES), &mut |_, results| exact.push(results.to_vec()))?;
        Ok(Judge { runner, exact, float_time })
    }

    pub fn on_all(&self, graph: &Graph) -> Result<Verdict> {
        self.on_first(graph, usize::MAX)
    }

    pub fn on_first(&self, graph: &Graph, samples: usize) -> Result<Verdict> {
        let mut sums = vec![(0f64, 0f64); self.exact[0].len()];
        let time = self.runner.run(graph, samples.min(self.exact.len()), &mut |sample, results| {
            for ((sum, found), exact) in sums.iter_mut().zip(results).zip(&self.exact[sample]) {
                for (&found, &exact) in found.iter().zip(exact).filter(|(_, exact)| exact.is_finite()) {
                    *sum = (
                        sum.0 + (f64::from(found) - f64::from(exact)).powi(2),
                        sum.1 + f64::from(exact).powi(2),
                    );
                }
                // A result whose size depends on values has gone wrong as a whole.
                if found.len() != exact.len() {
                    sum.0 = f64::INFINITY;
                }
            }
        })?;
        let error = |&(wrong, whole): &(f64, f64)| match wrong {
            0.0 => 0.0,
            _ if wrong.is_nan() => f64::INFINITY,
            _ => (wrong / whole).sqrt(),
        };
        Ok(Verdict { error: sums.iter().map(error).fold(0.0, f64::max), time })
    }
}
