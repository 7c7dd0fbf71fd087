//! Internal to cwise: the graph IR, op tables, and MLIR text and bytecode. It knows no dialect's ops.
//!
//! **An op is one row** of a dialect's `.ops` file ([`table`]). The parser and the printer read its `:syntax` and `:group`
//! ([`text`]), the verifier its `:calls` (`verify.rs`), and the rule engine its `:means`, which is its lowering.
//!
//! **Rows are parsed late.** Build scripts check the built-in graph rules. At run time a built-in text is only split into
//! its forms, each of which must start a line, and a row, function or rule is parsed when it is first needed ([`form`]).
//! That keeps start-up short without generated code, as long as nothing on the way to compiled code walks `Table::rows`.
//!
//! **A constant is a [`Dense`]:** a lazy view of the mapped file, with strides and a widening. It is read once, when it is
//! written into its packed form. Copying a large file would slow start-up and double the memory.
//!
//! **The edits that passes share** are methods of [`Graph`], in `edit.rs` and `copy.rs`.

mod attr;
pub mod bytecode;
mod copy;
mod dense;
pub mod display;
mod edit;
mod error;
pub mod flatbuffer;
mod float;
pub mod form;
mod graph;
pub mod halves;
mod layout;
mod number;
mod protobuf;
pub mod sexpr;
pub mod sizes;
pub mod table;
pub mod text;
mod transfer;
mod types;
mod verify;

pub use attr::{Attr, Attrs};
pub use copy::Copies;
pub use dense::{Bytes, Dense, Identity};
pub use error::{Details, Error, Location, Position, Result};
pub use float::{FloatFormat, FloatKind, Specials};
pub use graph::{Block, Def, Graph, NewOp, Op, Place, Value};
pub use layout::Layout;
pub use types::{Bounds, Elem, OPEN, Quant, TensorType, Type};
pub use verify::{MAX_ELEMENTS, check_call, check_type, meet_dims, meet_size, refined_results, verify};

/// The name of an op, attribute or layer. Cloning it is cheap.
pub type Name = std::sync::Arc<str>;

/// How deep regions, types, attributes and rules may nest.
pub const MAX_NESTING: usize = 256;
/// How many dimensions a tensor may have.
pub const MAX_RANK: usize = 64;
/// A float sum with more terms than this is summed in consecutive blocks of this many, under `--strict`
/// and in the evaluator. Each block starts from its first term; the blocks' sums are added in order.
pub const SUM_BLOCK: i64 = 4096;
