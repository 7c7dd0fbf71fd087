//! Reading a model, whatever its format.

use crate::error::io_error;
use crate::files::has_extension;
use crate::passes::timed;
use crate::{Model, Result, tensorflow};
use cwise_ir::Bytes;
use cwise_ir::table::Table;
use cwise_runtime::MappedFile;
use cwise_stablehlo::portable;
use std::path::Path;
use std::sync::LazyLock;

/// Reads a `.tflite` file, a SavedModel, a frozen GraphDef, a JAX export, StableHLO bytecode, or MLIR text.
/// The weights stay in the file, which must not change until
/// the model, and any program of the reference engine, is dropped.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    if let Some(folder) = tensorflow::saved_model_folder(path) {
        return tensorflow::read_saved_model(folder);
    }
    let bytes = map(path)?;
    if !cwise_tflite::is_tflite(&bytes) && tensorflow::is_graph_def(path, &bytes) {
        return tensorflow::read_graph_def(bytes, &[], &[]);
    }
    read(bytes, has_extension(path, "tflite"))
}

/// Like [`load`], from the contents of a file, which are kept and not copied. A SavedModel is a folder, and needs a path.
pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
    let bytes = Bytes::new(bytes);
    if !cwise_tflite::is_tflite(&bytes) && cwise_tensorflow::is_graph_def(&bytes) {
        return tensorflow::read_graph_def(bytes, &[], &[]);
    }
    read(bytes, false)
}

pub(crate) fn map(path: &Path) -> Result<Bytes> {
    let file = std::fs::File::open(path).map_err(|problem| io_error("read", path, problem))?;
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Err(io_error(
            "read",
            path,
            "it is not a regular file, nor a folder that holds saved_model.pb",
        )
        .into());
    }
    let bytes = Bytes::new(MappedFile::new(&file).map_err(|problem| io_error("read", path, problem))?);
    if bytes.starts_with(b"version https://git-lfs.") {
        let error = io_error("read", path, "it is a Git LFS pointer, and not the file that it stands for");
        return Err(error.help("`git lfs pull` fetches that").into());
    }
    Ok(bytes)
}

/// Refuses to write to a file that is the model, or a part of it.
pub fn spare_model(model: &Path, output: &Path) -> cwise_ir::Result<()> {
    let Ok(target) = output.canonicalize() else { return Ok(()) };
    let parts = match tensorflow::saved_model_folder(model) {
        Some(folder) => vec![folder.join(tensorflow::SAVED_MODEL), folder.join("variables")],
        None => vec![model.to_owned()],
    };
    match parts.iter().flat_map(|part| part.canonicalize()).any(|part| target.starts_with(part)) {
        true => Err(io_error("write", output, "that would overwrite the model").help("name another file")),
        false => Ok(()),
    }
}

/// The rows of every dialect.
pub fn all_ops() -> &'static Table {
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| core_and_tfl_ops().clone().merge(cwise_tensorflow::table()));
    &TABLE
}

/// All that a `.tflite` file or a JAX export needs, which is quicker to load.
fn core_and_tfl_ops() -> &'static Table {
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| cwise_stablehlo::table().clone().merge(cwise_tflite::table()));
    &TABLE
}

pub(crate) fn read(bytes: Bytes, is_tflite: bool) -> Result<Model> {
    let is_tflite = is_tflite || cwise_tflite::is_tflite(&bytes);
    let table =
        timed("tables", if is_tflite || portable::is_portable(&bytes) { core_and_tfl_ops } else { all_ops });
    let tflite_file = is_tflite.then(|| bytes.clone());
    let graph = timed("read", || match bytes {
        _ if is_tflite => cwise_tflite::read(bytes),
        _ if portable::is_portable(&bytes) => portable::read(bytes, table),
        _ => cwise_ir::text::parse(bytes, table),
    })?;
    timed("verify", || cwise_ir::verify(&graph, table))?;
    if !is_tflite {
        timed("constraints", || cwise_stablehlo::constraints::check(&graph))?;
    }
    let table = crate::resize::table_for(&graph, table);
    Ok(Model { graph, table, tflite_file })
}
