//! Internal to cwise: TensorFlow files, ops and their rules.
//!
//! Each op is a row in `ops/`, with the operands and attributes of MLIR's `tf` dialect.

use cwise_ir::table::{Table, TypeRule};
use cwise_ir::{Error, Result};
use std::sync::LazyLock;

const OPS: &[&str] = &[include_str!("ops/elementwise.ops"), include_str!("ops/first.ops")];

/// The `tf` rows. Their meanings need the core's table merged in.
pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let stated: TypeRule =
            |op| op.results.map(<[_]>::to_vec).ok_or_else(|| Error::new("a `tf` op needs its result type"));
        let load =
            |table: Table, text: &&'static str| Ok(table.merge(&Table::load(text, move |_| Some(stated))?));
        let loaded: Result<Table> = OPS.iter().try_fold(Table::default(), load);
        loaded.expect("the rows are checked when they are built")
    });
    &TABLE
}
