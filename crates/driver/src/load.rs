//! Reading a model, whatever its format.

use crate::evaluate::evaluate;
use crate::files::file_and_member;
use crate::front_end::{self, Contents, FrontEnd, Mlir, Source, tensorflow};
use crate::origin::Origin;
use crate::{Model, Result, foreign, packed};
use cwise_ir::{Bytes, Graph};
use cwise_runtime::NoFork;
use std::cell::RefCell;
use std::path::Path;

/// Reads a file, a member of an archive, or the folder of a format that has one.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    let path = path.as_ref();
    let Some((front_end, folder)) = front_end::of_folder(path) else {
        return from_files(path, |origin| {
            let bytes = open_file(origin, path)?;
            // The folder is that of the path as it is given, since a cache links each file to a blob elsewhere.
            let origin = RefCell::new(origin);
            let open_beside =
                &|name: &str| origin.borrow_mut().open_part(&path.with_file_name("").join(name));
            read_file(Some(path), &bytes, Source::File { bytes: bytes.clone(), open_beside })
        });
    };
    from_files(folder, |origin| {
        let origin = RefCell::new(origin);
        front_end.read(Source::Folder {
            open: &|name| origin.borrow_mut().open(&folder.join(name)),
            evaluate: &|contents| evaluate(&model(contents, Origin::default())),
        })
    })
}

/// Like [`load`], from the contents of a file, which are kept and not copied.
pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
    let _no_fork = NoFork::default();
    let bytes = packed::unpacked(Bytes::new(bytes), Path::new(""))?;
    Ok(model(read_file(None, &bytes, Source::alone(bytes.clone()))?, Origin::default()))
}

/// Like [`load_bytes`], for what is known to be MLIR.
pub fn load_mlir(bytes: Bytes) -> Result<Model> {
    Ok(model(Mlir.read(Source::alone(bytes))?, Origin::default()))
}

/// Reads the part of a frozen GraphDef that computes `fetches` from `feeds`.
pub fn load_graph_def(
    path: impl AsRef<Path>,
    feeds: &[impl AsRef<str>],
    fetches: &[impl AsRef<str>],
) -> Result<Model> {
    let path = path.as_ref();
    let feeds: Vec<&str> = feeds.iter().map(AsRef::as_ref).collect();
    let fetches: Vec<&str> = fetches.iter().map(AsRef::as_ref).collect();
    from_files(path, |origin| tensorflow::read_part(path, |path| open_file(origin, path), &feeds, &fetches))
}

/// The bytes of the model in a file, out of any archive or compression.
fn open_file(origin: &mut Origin, path: &Path) -> Result<Bytes> {
    let (file, member) = file_and_member(path);
    let bytes = origin.open(file).map_err(|error| foreign::at_path(file).map_or(error, Into::into))?;
    Ok(packed::unpacked(bytes, member)?)
}

fn read_file(path: Option<&Path>, bytes: &[u8], source: Source) -> Result<Contents> {
    let outcome = front_end::of_file(path, bytes).read(source);
    outcome.map_err(|error| foreign::in_file(path, bytes).map_or(error, Into::into))
}

fn from_files(path: &Path, read: impl FnOnce(&mut Origin) -> Result<Contents>) -> Result<Model> {
    // The process may change its folder before anything is saved.
    let files =
        file_and_member(path).0.canonicalize().map(|path| front_end::model_files(&path)).unwrap_or_default();
    let (contents, origin) = Origin::of(files, read)?;
    Ok(model(contents, origin))
}

fn model(Contents { mut graph, table, tflite_file }: Contents, origin: Origin) -> Model {
    note_stated_precisions(&mut graph);
    Model { graph, table, tflite_file, origin, weights: Default::default() }
}

/// Marks the products that have an algorithm, or another precision than the default. Rewrites drop those attributes, but hand
/// a location on.
fn note_stated_precisions(graph: &mut Graph) {
    for op in graph.walk(graph.top()) {
        let levels = graph.attrs(op).list("precision_config").unwrap_or_default();
        if graph.attrs(op).get("algorithm").is_some()
            || levels.iter().any(|level| !level.to_string().ends_with("DEFAULT>"))
        {
            graph.location_mut(op).states_precision = true;
        }
    }
}
