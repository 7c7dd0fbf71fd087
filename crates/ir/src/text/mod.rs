//! MLIR text, in and out. Any op can be written in the generic form; a row's `:syntax` gives it a custom one:
//!
//! ```lisp
//! :syntax "$operand, dims = $permutation $attrs : $signature"
//! ```
//!
//! | Item | Stands for |
//! | --- | --- |
//! | `$NAME` | the operand or attribute of that name in the row |
//! | `$operands` | all operands |
//! | `$attrs` | the attributes that no other item writes, if there are any |
//! | `$signature` | `(a, b) -> c` |
//! | `$type` | the one type of all operands and results, or else the signature |
//! | `$types`, `$arrow`, `$cast` | the operands' types as `a, b`, `a, b -> c` and `a to c` |
//! | `$plain` | `$operands $attrs : $type` |
//! | `$compact` | the same, with the operands in parentheses when the signature is written |
//! | `{? ... ?}` | items that are left out when all their values are empty or defaults |
//! | `@NAME` | a [`Hook`] of the dialect |
//!
//! Every item for types reads all of their spellings, and a row without `:syntax` reads `$compact`.
//! `:group (ATTRIBUTE KIND FIELD...)` says that the text has these flat attributes as one `#KIND<FIELD = ...>`.
//! Unknown ops, types and attributes are kept as they are.

mod attrs;
mod constants;
mod ops;
mod printer;
mod scan;
mod syntax;
mod types;

use crate::table::Table;
use crate::{Attrs, Bytes, Error, Graph, NewOp, Op, Result};

pub use attrs::conform;
pub(crate) use ops::{normalize, unwrap_module};
pub use printer::Printer;
pub use scan::Parser;

/// A part of a custom form that `:syntax` cannot describe. `print` removes the attributes that it writes.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    pub parse: fn(&mut Parser, &mut NewOp) -> Result<()>,
    pub print: fn(&mut Printer, Op, &mut Attrs),
}

/// Turns an op's attributes from how the text has them into how the graph does, and back.
#[derive(Clone, Copy, Debug)]
pub struct Normalizer {
    pub read: fn(&Graph, &mut NewOp) -> Result<()>,
    pub write: fn(&mut Attrs),
}

/// Holds what follows the name of an unknown op in a custom form, with [`OPERAND_MARK`] for each operand.
const VERBATIM: &str = "cwise.verbatim";
const OPERAND_MARK: char = '\0';

/// Reads a module, without verifying it. Large constants stay views of `source`.
pub fn parse(source: Bytes, table: &Table) -> Result<Graph> {
    if source.starts_with(b"\xff\xfe") || source.starts_with(b"\xfe\xff") {
        return Err(Error::new("the file is UTF-16 text").help("save it as UTF-8"));
    }
    if source.iter().take(256).any(|&byte| byte == 0) {
        let error = Error::new("the file is neither a known kind of model nor UTF-8 text");
        return Err(error.help("a model is a .tflite file, a SavedModel (as Keras writes with `model.export`), a frozen GraphDef, MLIR text or bytecode, or a JAX export"));
    }
    Parser::new(&source, table).module()
}

/// The text with LF for each CRLF or CR.
pub fn with_line_feeds(text: &str) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() }
}

pub fn print(graph: &Graph, table: &Table) -> String {
    Printer::new(graph, table).module()
}
