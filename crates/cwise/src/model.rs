//! A model, with a method for each of the things that the other crates can make of it.

use crate::{
    ConvertOptions, Converted, Object, Options, Program, QuantizeOptions, Quantized, Server, Target, Tensor,
    TensorInfo,
};
use cwise_driver::Result;
use std::path::Path;

/// A verified model, in the dialect of its file.
pub struct Model(cwise_driver::Model);

/// Reads a `.tflite` file, a SavedModel, a frozen GraphDef, a JAX export, StableHLO bytecode, or MLIR text.
///
/// The weights of a large file stay in it. If it is written while the model lives, code that has been compiled keeps
/// its weights, and compiling more is an error.
pub fn load(path: impl AsRef<Path>) -> Result<Model> {
    cwise_driver::load(path).map(Model)
}

/// Like [`load`], from the contents of a file, which are kept and not copied. A SavedModel is a folder, and needs a path.
pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
    cwise_driver::load_bytes(bytes).map(Model)
}

/// Reads the part of a frozen GraphDef that computes `fetches` from `feeds`. Each names a node, or one of its outputs as
/// in `split:1`. Without `feeds` the inputs are the placeholders, and without `fetches` the outputs are the nodes that
/// no other uses, as with [`load`].
pub fn load_graph_def(
    path: impl AsRef<Path>,
    feeds: &[impl AsRef<str>],
    fetches: &[impl AsRef<str>],
) -> Result<Model> {
    cwise_driver::load_graph_def(path, feeds, fetches).map(Model)
}

impl Model {
    /// The names of the functions or signatures that can be run.
    pub fn entries(&self) -> Vec<&str> {
        self.0.entries()
    }

    /// The inputs of an entry, or of the default one.
    pub fn inputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        self.0.inputs(entry_name)
    }

    pub fn outputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        self.0.outputs(entry_name)
    }

    pub fn compile(&self, options: &Options) -> Result<Program> {
        cwise_engine::compile(&self.0, options)
    }

    /// For inputs whose shapes change from call to call. [`Options::input_shapes`] is not used.
    pub fn serve(&self, options: &Options) -> Result<Server> {
        Server::new(self.0.with_graph(self.0.graph.clone()).into(), options, Default::default())
    }

    /// Compiles for any target, from any host. The same model and options always give the same bytes.
    ///
    /// `name` starts every symbol and macro, with `_` for what C does not allow there. [`Options::threads`] is the
    /// most workers that the code will use, by default 4. [`Options::cpu`] is by default the target's oldest CPU.
    pub fn compile_object(&self, name: &str, target: Target, options: &Options) -> Result<Object> {
        cwise_object::compile(&self.0, name, target, options)
    }

    /// The model in LiteRT's builtin ops. An error lists all that those cannot express.
    pub fn to_tflite(&self, options: &ConvertOptions) -> Result<Converted> {
        cwise_export::to_tflite(&self.0, options)
    }

    /// One entry as StableHLO text.
    pub fn to_stablehlo(&self, options: &ConvertOptions) -> Result<Converted> {
        cwise_export::to_stablehlo(&self.0, options)
    }

    /// Quantizes one entry, and measures the result. Each sample has all the inputs of one call.
    pub fn quantize(&self, samples: &[Vec<Tensor>], options: &QuantizeOptions) -> Result<Quantized> {
        cwise_export::quantize(&self.0, samples, options, &|_, _, _| ())
    }
}

/// For this repository's tests, which look at the graph.
#[cfg(feature = "own-tests")]
#[doc(hidden)]
impl std::ops::Deref for Model {
    type Target = cwise_driver::Model;

    fn deref(&self) -> &cwise_driver::Model {
        &self.0
    }
}
