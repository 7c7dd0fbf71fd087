//! Sorts records of a few signed words, which compare lexicographically. Each operand holds one word of every record.
//!
//! A task copies its records to the scratch, runs a sorting network on them there, and copies them out. No branch or
//! address depends on a value, so every input takes the same time. Equal records cannot be told apart: a caller that
//! wants a stable sort makes each record's place its last word.

mod exchange;
mod network;
mod transfer;

use crate::{Algorithm, Task, Tensor};
use cwise_kernel::{MAX_LANES, Scalar, Target};
use network::Network;

/// With more, a step of the network would keep too few records in registers.
pub const MOST_WORDS: usize = 4;

/// Neighbouring columns that fill a vector on every target.
pub const LEAST_COLUMNS: i64 = MAX_LANES as i64;

const WORD_BYTES: i64 = 4;

/// A row up to this long is sorted quicker in one lane, even if the last task repeats most of another's rows.
const SHORT_ROW: i64 = 128;

/// The operands are `[batch, length, columns]`, and are sorted along their length.
struct Sort {
    words: usize,
    batch: i64,
    length: i64,
    columns: i64,
}

/// What the lanes of a task's vectors hold.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    /// Neighbouring columns.
    Columns,
    /// Neighbouring rows, which are transposed on the way.
    Rows,
    /// Equal parts of one row, which are merged at the end.
    Parts,
}

/// It takes one column, or at least [`LEAST_COLUMNS`].
pub fn new(operands: &[Tensor], options: &[i64]) -> Option<Box<dyn Algorithm>> {
    let first = operands.first()?;
    let &[batch, length, columns] = &first.dims[..] else { return None };
    let fits = first.scalar == Scalar::I32
        && options.is_empty()
        && operands.len() <= MOST_WORDS
        && operands.iter().all(|operand| operand == first)
        && (columns == 1 || columns >= LEAST_COLUMNS);
    fits.then(|| Box::new(Sort { words: operands.len(), batch, length, columns }) as Box<dyn Algorithm>)
}

impl Sort {
    fn lanes(&self, target: &Target) -> Lanes {
        let lanes = lanes(target);
        let stays_in_l1 = self.length * self.words as i64 * lanes * WORD_BYTES <= target.l1_bytes;
        let wastes_little = self.length <= SHORT_ROW || self.batch >= 4 * lanes;
        if self.columns > 1 {
            Lanes::Columns
        } else if self.batch >= lanes && stays_in_l1 && wastes_little {
            Lanes::Rows
        } else {
            Lanes::Parts
        }
    }

    fn network(&self, target: &Target) -> Network {
        let height = match self.lanes(target) {
            Lanes::Parts => groups(self.length, target),
            Lanes::Columns | Lanes::Rows => self.length,
        };
        Network::new(self.words, height, target)
    }
}

/// The vectors that it takes to hold so many.
fn groups(count: i64, target: &Target) -> i64 {
    cwise_kernel::ceil_div(count, lanes(target))
}

impl Algorithm for Sort {
    fn results(&self) -> Vec<Tensor> {
        vec![Tensor { scalar: Scalar::I32, dims: vec![self.batch, self.length, self.columns] }; self.words]
    }

    fn tasks(&self, target: &Target) -> i64 {
        match self.lanes(target) {
            Lanes::Columns => self.batch * groups(self.columns, target),
            Lanes::Rows => groups(self.batch, target),
            Lanes::Parts => self.batch,
        }
    }

    /// The records, and then one lane of one word on its way out.
    fn scratch_bytes(&self, target: &Target) -> i64 {
        let network = self.network(target);
        network.height() * (network.record_bytes() + WORD_BYTES)
    }

    fn cycles(&self, target: &Target) -> i64 {
        let height = self.network(target).height();
        let merged = if self.lanes(target) == Lanes::Parts { self.length } else { height };
        let levels = i64::from(merged.ilog2()) + 2;
        height * self.words as i64 * levels * levels / 3
    }

    fn emit(&self, task: &Task) {
        let network = self.network(task.target);
        let lanes = self.lanes(task.target);
        let transfer = transfer::Transfer::new(self, lanes, &network, task);
        transfer.copy_in();
        network.sort(task, lanes == Lanes::Parts);
        transfer.copy_out();
    }
}

/// The networks are made of vectors, even for a target that takes them apart again.
fn lanes(target: &Target) -> i64 {
    target.lanes.max(4).into()
}
