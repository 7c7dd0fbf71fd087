//! The results of all the stages before emission.

use crate::Options;
use crate::flow::{Flow, Node};
use crate::fuse::{self, Fusion};
use crate::memory::{self, Memory};
use crate::order::{self, Step};
use crate::product;
use cwise_ir::{Result, ensure};

/// Nothing changes it once it is made.
pub struct Plan {
    pub(crate) fusion: Fusion,
    pub(crate) steps: Vec<Step>,
    pub(crate) memory: Memory,
}

impl Plan {
    pub(crate) fn new(flow: Flow, options: &Options) -> Result<Plan> {
        let is_addressable = |node: &Node| node.bytes() <= i32::MAX.into();
        ensure!(
            !options.target.is_small_core || flow.nodes.iter().all(is_addressable),
            "a tensor has more than 2 GiB, which is too much for a CPU of 32 bits"
        );
        let fusion = fuse::fuse(flow, options);
        let (products, packed_weights) = product::choose(&fusion);
        let fusion = fusion.with(packed_weights);
        let (steps, tables) = order::order(&fusion, &products);
        let fusion = fusion.with(tables);
        let memory = memory::place(&fusion, &steps)?;
        Ok(Plan { fusion, steps, memory })
    }
}
