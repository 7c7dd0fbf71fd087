//! ONNX models, with their external data.

use super::{Contents, Evidence, FrontEnd, Source, all_ops};
use crate::dump::timed;
use crate::files::has_extension;
use crate::{Error, Result};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Op};
use std::path::Path;

pub use cwise_onnx::{LABELS, METADATA, SIZE_NAMES};

pub struct Onnx;

impl FrontEnd for Onnx {
    fn recognize(&self, path: Option<&Path>, bytes: &[u8]) -> Option<Evidence> {
        if cwise_onnx::is_onnx(bytes) {
            return Some(Evidence::Layout);
        }
        has_extension(path?, "onnx").then_some(Evidence::Extension)
    }

    fn ops(&self) -> &'static Table {
        cwise_onnx::table()
    }

    fn read(&self, source: Source) -> Result<Contents> {
        let Source::File { bytes, open_beside } = source else {
            return Err(Error::new("an ONNX model is named by its .onnx file"));
        };
        let table = timed("tables", all_ops);
        let graph = timed("read", || cwise_onnx::read(bytes, &|name| Ok(open_beside(name)?), table))?;
        timed("verify", || cwise_ir::verify(&graph, table))?;
        Ok(Contents::new(graph, table))
    }

    fn prepare(&self, graph: &mut Graph, _table: &Table) -> cwise_ir::Result<bool> {
        Ok(graph.walk(graph.top()).into_iter().any(|op| graph.name(op).starts_with("onnx.")))
    }

    fn check_supported(&self, graph: &Graph, _table: &Table, ops: &[Op]) -> cwise_ir::Result<()> {
        cwise_onnx::check_supported(graph, ops)
    }
}
