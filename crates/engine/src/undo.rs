//! State that is updated in place, and how a run that fails puts it back.

use crate::tensor::Tensor;
use cwise_driver::function::{arguments, returned};
use cwise_driver::{DType, Options, Result};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Layout, Op};
use cwise_optimize::{Saved, save_overwritten};
use cwise_schedule::Offer;

/// The updates whose overwritten rows the code gives after its state, the latest first.
#[derive(Default)]
pub struct Undo {
    saved: Vec<Saved>,
    /// The number of the state's first tensor among the arguments.
    first_argument: usize,
}

impl Undo {
    /// Makes a shaped function save what it overwrites of its `count` last arguments, and offers the code those that it can.
    pub fn prepare(
        graph: &mut Graph,
        table: &Table,
        function: Op,
        count: usize,
        options: &mut Options,
    ) -> Result<Undo> {
        let [first_argument, first_result] =
            [arguments(graph, function), returned(graph, function)].map(|all| all.len() - count);
        let pairs = Vec::from_iter((0..count).map(|at| (first_argument + at, first_result + at)));
        let saved = save_overwritten(graph, table, function, &pairs)?;
        let offered =
            pairs.into_iter().filter(|&(input, _)| saved.iter().any(|update| update.argument == input));
        options.calling.offers =
            offered.map(|(input, output)| Offer { input, output: Some(output) }).collect();
        Ok(Undo { saved, first_argument })
    }

    /// Room for those results.
    pub fn blanks(&self, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut blanks = vec![];
        for Saved { argument, part, .. } in &self.saved {
            let count = part.iter().product::<i64>() as usize;
            blanks.push(Tensor::zeros(state[argument - self.first_argument].dtype(), &[count])?);
            blanks.push(Tensor::zeros(DType::I64, &[part.len()])?);
        }
        Ok(blanks)
    }

    /// Writes back what a run has overwritten of one tensor of the state.
    pub fn restore(&self, number: usize, tensor: &mut Tensor, results: &[Tensor]) {
        let width = tensor.dtype().elem().bytes();
        let updates = self.saved.iter().zip(results.as_chunks().0);
        for (Saved { whole, part, .. }, [old, starts]) in
            updates.filter(|(it, _)| it.argument == self.first_argument + number)
        {
            let starts = starts.as_slice::<i64>().expect("its own type");
            let starts = Vec::from_iter((0..whole.len()).map(|d| starts[d].clamp(0, whole[d] - part[d])));
            let places = Layout::dense(whole).slice(part, &starts, &vec![1; whole.len()]);
            for (place, element) in places.indices().zip(old.bytes().chunks(width)) {
                tensor.bytes_mut()[place as usize * width..][..width].copy_from_slice(element);
            }
        }
    }
}
