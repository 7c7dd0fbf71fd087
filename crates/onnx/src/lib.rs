//! Internal to cwise: ONNX files, ops and their rules.
//!
//! Each op is a row in `ops/`, with the operands and attributes of its newest version. The reader brings older nodes to
//! that form, inlines functions, and writes subgraphs as the core's loops and branches. It works out element types only:
//! a row's `:means` lowers it to the core, and decides the shapes of its results. `ops/common.ops` explains the rows.

mod proto;
mod read;

use cwise_ir::table::Table;
use cwise_ir::{Error, Graph, Op, Result};
use std::sync::LazyLock;

pub use read::{LABELS, METADATA, NEWEST_OPSET, SIZE_NAMES, is_onnx, read};

const OPS: &[&str] = &[
    include_str!("ops/attention.ops"),
    include_str!("ops/common.ops"),
    include_str!("ops/control.ops"),
    include_str!("ops/elementwise.ops"),
    include_str!("ops/images.ops"),
    include_str!("ops/indexing.ops"),
    include_str!("ops/layers.ops"),
    include_str!("ops/microsoft.ops"),
    include_str!("ops/ml.ops"),
    include_str!("ops/movement.ops"),
    include_str!("ops/quantization.ops"),
    include_str!("ops/random.ops"),
    include_str!("ops/recurrent.ops"),
    include_str!("ops/reductions.ops"),
    include_str!("ops/sequences.ops"),
    include_str!("ops/signals.ops"),
    include_str!("ops/windows.ops"),
];

/// The `onnx` rows. Their meanings need the core's table merged in.
pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::of_front_end(OPS));
    &TABLE
}

/// Refuses a sequence that one stage would hand to the next. Lowering takes all others apart.
pub fn check_supported(graph: &Graph, ops: &[Op]) -> Result<()> {
    let is_returned = |&&op: &&Op| {
        matches!(&**graph.name(op), "onnx._Items" | "onnx._Extended")
            && graph.uses(graph.results(op)[0]).iter().any(|&(user, _)| &**graph.name(user) == "func.return")
    };
    let Some(&op) = ops.iter().find(is_returned) else { return Ok(()) };
    Err(Error::new("a sequence or an optional cannot last across another loop whose shapes change")
        .at(graph.location(op)))
}
