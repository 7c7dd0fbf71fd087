//! StableHLO's portable files: MLIR bytecode in the versioned dialect VHLO, alone or inside a JAX export.

mod encodings;
mod export;
mod ops;

use cwise_ir::bytecode::{self, Dialects};
use cwise_ir::table::Table;
use cwise_ir::{Bytes, Error, Graph, Result};

const PRODUCER: &str = "StableHLO_v";
const OLDEST: [u64; 3] = [0, 9, 0];
const LATEST: [u64; 3] = [1, 25, 3];

/// Whether [`read`] is the reader for these bytes.
pub fn is_portable(bytes: &[u8]) -> bool {
    bytes.starts_with(bytecode::MAGIC) || export::is_export(bytes)
}

/// Reads a module as StableHLO, without verifying it.
pub fn read(bytes: Bytes, table: &Table) -> Result<Graph> {
    if !bytes.starts_with(bytecode::MAGIC) {
        return export::read(bytes, table);
    }
    let dialects = Dialects {
        accept_producer,
        accept_dialect,
        attr: encodings::attr,
        ty: encodings::ty,
        properties: ops::properties,
        op: ops::restate,
    };
    let mut graph = bytecode::parse(bytes, table, &dialects)?;
    // These join VHLO's types to the builtin ones of `sdy` ops, and both are read as the same.
    for op in graph.walk(graph.top()) {
        if let ("builtin.unrealized_conversion_cast", &[from], &[to]) =
            (&**graph.name(op), graph.operands(op), graph.results(op))
            && graph.ty(from) == graph.ty(to)
        {
            graph.replace(op, &[from]);
        }
    }
    Ok(graph)
}

fn accept_producer(producer: &str) -> Result<()> {
    let Some(version) = producer.strip_prefix(PRODUCER) else { return Ok(()) };
    let numbers: Vec<u64> = version.split('.').map_while(|number| number.parse().ok()).collect();
    if (&OLDEST[..]..=&LATEST[..]).contains(&&numbers[..]) {
        return Ok(());
    }
    let [oldest, latest] = [OLDEST, LATEST].map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"));
    let error = Error::new(format!("the file is StableHLO {version}, but cwise reads {oldest} to {latest}"));
    Err(error.help(format!("write it for version {latest}, or as text")))
}

fn accept_dialect(producer: &str, name: &str) -> Result<()> {
    // A portable artifact keeps StableHLO's own type for a token that an `sdy` op takes.
    if name == "stablehlo" && producer.starts_with(PRODUCER)
        || !matches!(name, "stablehlo" | "mhlo" | "chlo" | "func")
    {
        return Ok(());
    }
    let error = Error::new(format!(
        "the bytecode holds the dialect `{name}`, whose encoding changes between releases"
    ));
    Err(error
        .help("save it as text, or as a portable artifact: in JAX, `jax.export.export(f)(x).serialize()`"))
}
