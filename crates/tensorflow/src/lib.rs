//! Internal to cwise: TensorFlow files, ops and their rules.
//!
//! Each op is a row in `ops/`, with the operands and attributes of MLIR's `tf` dialect. Its `:means` lowers it to the
//! core, and decides the shapes of its results. [`prepare`] comes first, and leaves only ops that rules can lower.

mod executor;
mod forms;
mod prepare;
mod read;

use cwise_ir::table::Table;
use std::sync::LazyLock;

pub use executor::executor_to_functional;
pub use prepare::{check_supported, prepare, share_state};
pub use read::{is_checkpoint_index, is_graph_def, read_graph_def, read_node, read_saved_model, runs_alone};

const OPS: &[&str] = &[
    include_str!("ops/control.ops"),
    include_str!("ops/elementwise.ops"),
    include_str!("ops/factors.ops"),
    include_str!("ops/fused.ops"),
    include_str!("ops/gradients.ops"),
    include_str!("ops/images.ops"),
    include_str!("ops/indexing.ops"),
    include_str!("ops/layers.ops"),
    include_str!("ops/lists.ops"),
    include_str!("ops/matrices.ops"),
    include_str!("ops/movement.ops"),
    include_str!("ops/optimizers.ops"),
    include_str!("ops/random.ops"),
    include_str!("ops/reductions.ops"),
    include_str!("ops/selection.ops"),
    include_str!("ops/variables.ops"),
];

/// The rules of the pass `lower-tf`, which restate some `tf` ops as simpler ones.
pub const LOWER_TF: &str = include_str!("ops/lower_tf.rules");

/// The `tf` rows. Their meanings need the core's table merged in.
pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::of_front_end(OPS).with_text(forms::HOOKS, &[]));
    &TABLE
}
