//! Internal to cwise: TFLite files, ops and their rules.
//!
//! Each op is a row in `ops/`. Its `:code` is the schema's name for it, `:options` says where its attributes are
//! stored, and `:means` lowers it to the core. The lowering decides result shapes, as LiteRT's kernels do.
//! `:int8`, `:int8-limits`, `:weights` and `:homogeneous` are for quantizing: see `convert/src/{integer,limits}.rs` and
//! `quantize/src/equalize.rs`.

mod flexbuffer;
mod lists;
mod metadata;
mod options;
mod read;
mod sparse;
mod stateful;
mod tensor;
mod text;
mod wide_scales;
mod write;

use cwise_ir::table::Table;
use cwise_ir::{Graph, Result};
use std::sync::LazyLock;

pub use lists::update_in_place;
pub use metadata::{LabelFile, Metadata, Normalization, lasting_metadata, metadata};
pub use read::{FLEX, is_tflite, read, read_with_flex_ops};
pub use stateful::weight_operands;
pub use text::adopt_text;
pub use write::{Extras, File, Part, Shapes, can_write, kernels, write};

const OPS: &[&str] = &[
    include_str!("ops/quantization.ops"),
    include_str!("ops/elementwise.ops"),
    include_str!("ops/layers.ops"),
    include_str!("ops/reductions.ops"),
    include_str!("ops/movement.ops"),
    include_str!("ops/indexing.ops"),
    include_str!("ops/control.ops"),
    include_str!("ops/recurrent.ops"),
    include_str!("ops/integer_lstm.ops"),
    include_str!("ops/signals.ops"),
    include_str!("ops/selection.ops"),
    include_str!("ops/random.ops"),
    include_str!("ops/attention.ops"),
];

/// The `tfl` rows. Their meanings need the core's table merged in.
pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| Table::of_front_end(OPS).with_text(&[], text::NORMALIZERS));
    &TABLE
}

/// Gives the `tfl` ops of a file or of text the form that their meanings expect.
pub fn adopt(graph: &mut Graph, table: &Table) -> Result<()> {
    adopt_text(graph, table)?;
    lists::update_in_place(graph);
    wide_scales::ignore(graph);
    Ok(())
}

/// How the `STABLEHLO_*` builtins are read.
fn stablehlo_builtins() -> &'static Table {
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| Table::load(include_str!("stablehlo.ops"), |_| None).expect("the rows are tested"));
    &TABLE
}
