//! Depth-first execution: consecutive kernels take turns, a few units each, so that what they hand each other
//! never leaves the cache.
//!
//! Such a tensor exists only as a *window* that slides down it. Before each round, what is still needed of the window
//! moves to its start. So nothing is computed twice, and the kernels address it as they would the whole, where a ring
//! would make each wrap its addresses.

use super::division::Piped;
use super::kernel::{Kernel, Launch};
use super::rounds::{STAGE_ENTRIES, Window};
use super::work::Work;
use crate::abi::{self, INDEX_BYTES};
use crate::cost::pipeline::Burden;
use crate::flow::Id;
use crate::fuse::{Added, Fusion};
use cwise_ir::{Dense, Elem};

pub struct Pipeline {
    pub stages: Vec<Kernel>,
    pub windows: Vec<Window>,
    /// A constant with a row for each round.
    pub table: Id,
    /// As `Rounds::alone_from`.
    pub alone_from: i64,
    /// Where each worker writes a stage's arguments.
    pub frames: Id,
    pub segments: i64,
    pub rounds_per_segment: i64,
    pub workers: i64,
    /// All the tensors that it or its stages use.
    pub operands: Vec<Id>,
    pub burden: Burden,
}

fn in_fewest_bits(entries: &[i64]) -> Dense {
    let holds_all = |elem: &Elem| {
        let (least, greatest) = elem.integer_range();
        entries.iter().all(|&entry| (least..=greatest).contains(&entry.into()))
    };
    let elem = [Elem::UInt(16), Elem::I32].into_iter().find(holds_all).unwrap_or(Elem::I64);
    Dense::from_bits(elem, &[entries.len() as i64], entries.iter().map(|&entry| entry as u64))
}

impl Pipeline {
    /// The size of an entry of its table.
    pub fn entry_bytes(&self, fusion: &Fusion) -> i64 {
        fusion[self.table].elem.bytes() as i64
    }

    pub(super) fn new(fusion: &Fusion, mut stages: Vec<Kernel>, piped: Piped, added: &mut Added) -> Pipeline {
        let Piped { slices, rounds, workers } = piped;
        let sliding = Vec::from_iter(rounds.windows.iter().map(|window| window.buffer));
        for (number, stage) in stages.iter_mut().enumerate() {
            stage.slices = slices[number];
            stage.launch = Launch::Stage { windows: sliding.clone() };
            if let Work::Product(product) = &mut stage.works[0] {
                product.loops =
                    product.loops.in_pipeline(&product.tiling, rounds.longest[number], fusion.target());
            }
        }

        let most_arguments =
            stages.iter().map(|stage| stage.operands.len()).max().unwrap_or(0) + STAGE_ENTRIES as usize;
        let table = added.table(in_fewest_bits(&rounds.table));
        let frames = added.buffer(Elem::I64, abi::argument(most_arguments) / INDEX_BYTES);
        let mut operands = [&sliding[..], &[table, frames]].concat();
        for &id in stages.iter().flat_map(|stage| &stage.operands) {
            if !operands.contains(&id) {
                operands.push(id);
            }
        }
        Pipeline {
            stages,
            windows: rounds.windows,
            table,
            alone_from: rounds.alone_from,
            frames,
            segments: rounds.segments,
            rounds_per_segment: rounds.count / rounds.segments,
            workers,
            operands,
            burden: rounds.burden,
        }
    }
}
