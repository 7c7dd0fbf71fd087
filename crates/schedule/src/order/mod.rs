//! Puts the stored nodes' work in order, and joins it into kernels and pipelines so that tensors stay in the cache.
//!
//! A [`Work`] is one loop nest. Works over the same rows, as in a softmax, become one [`Kernel`] that takes a few rows
//! at a time through L1 ([`group`]), and those among them that are element-wise share a loop ([`joint`]).
//! Kernels that hand each other tensors too large for L2 become a [`Pipeline`], as do those that a team of workers
//! would else have to hand around ([`division`]). Where size is the objective, those do that lower the peak of memory ([`rolling`]).
//! No decision here depends on which tensors share a buffer: where that spares a copy, a [`Move`] leaves it open.

mod chain;
mod division;
mod footprint;
mod group;
mod joint;
mod kernel;
mod liveness;
mod pipeline;
mod rolling;
mod rounds;
mod sequence;
mod slices;
mod work;

pub use footprint::has_fixed_shift;
pub use joint::Joint;
pub use kernel::{Kernel, Launch};
pub use pipeline::Pipeline;
pub use rounds::{STAGE_ENTRIES, WINDOW_ENTRIES};
pub use sequence::order;
pub use work::Work;

use crate::flow::Id;

pub enum Step {
    /// Computes a node in a register of the entry function.
    Register(Id),
    Kernel(Kernel),
    Pipeline(Pipeline),
    Moves(Moves),
    While {
        node: Id,
        condition: Vec<Step>,
        body: Vec<Step>,
        carry: Moves,
    },
    Case {
        node: Id,
        arms: Vec<Vec<Step>>,
    },
}

pub struct Moves {
    /// They are numbered through the whole function.
    pub number: usize,
    pub list: Vec<Move>,
}

/// Gives the stored tensor `into` the elements of `value`: by a copy, unless both can be in one buffer.
#[derive(Clone, Copy)]
pub struct Move {
    pub value: Id,
    pub into: Id,
    /// Whether nothing reads `value` later.
    pub is_last_read: bool,
    /// For moves that happen at once and so may trade places: where `value` waits if it is in the way of another.
    pub spare: Option<Id>,
}
