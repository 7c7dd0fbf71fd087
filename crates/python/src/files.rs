//! A loaded model, and the files that can be made from it.

use crate::arrays::Kind;
use crate::raise;
use cwise_driver::onnx;
use cwise_driver::{Model, Rules, TensorInfo};
use cwise_engine::Tensor;
use cwise_export::{ConvertOptions, QuantizeMode, QuantizeOptions, Runtime};
use cwise_ir::Attr;
use cwise_object::Target;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

type Shapes = Vec<Option<Vec<usize>>>;
/// A name, a type, a shape, and the scales, zero points and axis.
type Info = (String, String, Option<Vec<Option<usize>>>, Option<(Vec<f64>, Vec<i64>, Option<usize>)>);
/// The error, the file's size, the float file's, each layer, and the notes.
type Report = (f64, usize, usize, Vec<(String, String, f64, bool)>, Vec<String>);

fn info(info: TensorInfo) -> Info {
    let quantization = info.quantization.map(|it| (it.scales, it.zero_points, it.axis));
    (info.name, format!("{:?}", info.dtype), info.has_rank.then_some(info.shape), quantization)
}

#[pyclass(frozen, module = "cwise._native")]
pub struct Options(pub cwise_driver::Options);

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (entry=None, rules=vec![], threads=None, strict=false, cpu=None, max_memory=None, precision="f32"))]
    fn new(
        entry: Option<String>,
        rules: Vec<PathBuf>,
        threads: Option<usize>,
        strict: bool,
        cpu: Option<String>,
        max_memory: Option<usize>,
        precision: &str,
    ) -> PyResult<Options> {
        let mut options = cwise_driver::Options::default();
        options.entry = entry;
        options.threads = threads;
        options.strict = strict;
        options.precision = cwise_driver::precision_named(precision).map_err(raise)?;
        options.cpu = cpu;
        options.max_memory = max_memory;
        options.rules = rules.iter().map(Rules::load).collect::<Result<_, _>>().map_err(raise)?;
        Ok(Options(options))
    }

    /// A copy that also says how an object is to use memory.
    fn with_memory(
        &self,
        optimize: Option<&str>,
        max_ram: Option<usize>,
        weights_section: Option<String>,
        arena_section: Option<String>,
    ) -> PyResult<Options> {
        let mut options = self.0.clone();
        options.optimize = optimize.map(cwise_driver::objective_named).transpose().map_err(raise)?;
        options.max_ram = max_ram;
        options.weights_section = weights_section;
        options.arena_section = arena_section;
        Ok(Options(options))
    }
}

impl Options {
    fn to_convert(&self, shapes: Shapes) -> ConvertOptions {
        let mut options = ConvertOptions::default();
        options.entry = self.0.entry.clone();
        options.rules = self.0.rules.clone();
        options.input_shapes = shapes;
        options
    }
}

/// Numbers, texts, and lists and dictionaries of them. Anything else is `None`.
fn plain<'py>(py: Python<'py>, attr: &Attr) -> PyResult<Bound<'py, PyAny>> {
    match attr {
        Attr::Int(number, _) => number.into_bound_py_any(py),
        Attr::Ints(numbers) => numbers.to_vec().into_bound_py_any(py),
        Attr::Str(text) => (**text).into_bound_py_any(py),
        Attr::List(items) => {
            items.iter().map(|item| plain(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Attr::Dict(attrs) => {
            let pairs = attrs.iter().map(|(key, item)| Ok((&**key, plain(py, item)?)));
            pairs.collect::<PyResult<BTreeMap<_, _>>>()?.into_bound_py_any(py)
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

#[pyclass(frozen, module = "cwise._native")]
pub struct Source(pub Arc<Model>);

impl Source {
    fn read(
        py: Python,
        load: impl FnOnce() -> Result<Model, cwise_driver::Error> + Send,
    ) -> PyResult<Source> {
        py.detach(load).map(|model| Source(Arc::new(model))).map_err(raise)
    }
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn from_path(py: Python, path: PathBuf, feeds: Vec<String>, fetches: Vec<String>) -> PyResult<Source> {
        let is_whole = feeds.is_empty() && fetches.is_empty();
        Source::read(py, || {
            if is_whole {
                cwise_driver::load(path)
            } else {
                cwise_driver::load_graph_def(path, &feeds, &fetches)
            }
        })
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: PyBackedBytes) -> PyResult<Source> {
        Source::read(py, || cwise_driver::load_bytes(bytes))
    }

    fn with_open_sizes(&self) -> Source {
        let graph = cwise_driver::tflite::with_open_sizes(&self.0.graph);
        Source(Arc::new(Model { tflite_file: self.0.tflite_file.clone(), ..self.0.with_graph(graph) }))
    }

    /// A part of a `.tflite` file, or `None` for another format. It holds only if `check_unchanged` passes afterwards.
    fn tflite_bytes<'py>(&self, py: Python<'py>, start: usize, count: usize) -> Option<Bound<'py, PyBytes>> {
        let rest = self.0.tflite_file.as_ref()?.get(start..).unwrap_or_default();
        Some(PyBytes::new(py, &rest[..count.min(rest.len())]))
    }

    /// What an ONNX file says of itself, and for each input and then each output its sizes' names and its labels.
    /// `None` for another format.
    fn onnx_details<'py>(&self, py: Python<'py>) -> PyResult<Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
        let graph = &self.0.graph;
        let Some(metadata) = graph.attrs.get(onnx::METADATA) else { return Ok(None) };
        let ports = graph
            .ops(graph.top())
            .flat_map(|op| ["arg_attrs", "res_attrs"].map(|key| graph.attrs(op).list(key)));
        let details = ports.flatten().flatten().map(|port| {
            let detail = |key| if let Attr::Dict(attrs) = port { attrs.get(key).cloned() } else { None };
            Attr::List([onnx::SIZE_NAMES, onnx::LABELS].map(|key| detail(key).unwrap_or(Attr::Unit)).into())
        });
        Ok(Some((plain(py, metadata)?, plain(py, &Attr::List(details.collect()))?)))
    }

    fn check_unchanged(&self) -> PyResult<()> {
        self.0.origin.check().map_err(raise)
    }

    fn entries(&self) -> Vec<&str> {
        self.0.entries()
    }

    fn inputs(&self, entry: Option<&str>) -> PyResult<Vec<Info>> {
        Ok(self.0.inputs(entry).map_err(raise)?.into_iter().map(info).collect())
    }

    fn outputs(&self, entry: Option<&str>) -> PyResult<Vec<Info>> {
        Ok(self.0.outputs(entry).map_err(raise)?.into_iter().map(info).collect())
    }

    /// Writes `PREFIX.o` or `PREFIX.c`, and `PREFIX.h`.
    fn compile(
        &self,
        py: Python,
        options: &Options,
        shapes: Shapes,
        bounded_sizes: Vec<(usize, usize)>,
        target: Option<&str>,
        prefix: PathBuf,
    ) -> PyResult<()> {
        let mut options = options.0.clone();
        options.input_shapes = shapes;
        options.bounded_sizes = bounded_sizes;
        let write = || {
            let target = target.map_or_else(Target::host, str::parse)?;
            let name = prefix.file_name().unwrap_or_default().to_string_lossy();
            cwise_object::compile(&self.0, &name, target, &options)?.save(&prefix)
        };
        py.detach(write).map_err(raise)
    }

    /// Gives the notes.
    fn convert(
        &self,
        py: Python,
        options: &Options,
        shapes: Shapes,
        is_text: bool,
        style: Style,
        path: PathBuf,
    ) -> PyResult<Vec<String>> {
        let mut options = options.to_convert(shapes);
        style.apply(&mut options);
        let write = || {
            let file = if is_text {
                cwise_export::to_stablehlo(&self.0, &options)
            } else {
                cwise_export::to_tflite(&self.0, &options)
            }?;
            file.save(path).map(|()| file.notes().to_vec())
        };
        py.detach(write).map_err(raise)
    }

    fn quantize(
        &self,
        py: Python,
        options: &Options,
        shapes: Shapes,
        samples: Vec<Vec<Bound<PyAny>>>,
        settings: Settings,
        path: PathBuf,
    ) -> PyResult<Report> {
        let infos = self.0.inputs(options.0.entry.as_deref()).map_err(raise)?;
        let kinds = infos.iter().map(|info| Kind::new(py, info)).collect::<PyResult<Vec<_>>>()?;
        let sample = |values: &Vec<Bound<PyAny>>| {
            let each = values.iter().zip(&kinds).zip(&infos);
            each.map(|((value, kind), info)| kind.read_converted(value, &info.name)?.to_tensor(kind.dtype))
                .collect()
        };
        let samples = samples.iter().map(sample).collect::<PyResult<Vec<Vec<Tensor>>>>()?;
        let mut wanted = QuantizeOptions::default();
        wanted.convert = options.to_convert(shapes);
        settings.style.apply(&mut wanted.convert);
        wanted.mode = [
            QuantizeMode::Int8,
            QuantizeMode::Dynamic,
            QuantizeMode::Int4,
            QuantizeMode::F16,
            QuantizeMode::Int16x8,
        ][settings.mode];
        wanted.max_error = settings.max_error;
        wanted.keep_float = settings.keep_float;
        wanted.skip_equalization = !settings.equalize;
        wanted.integer_io = settings.integer_io;
        let write = || {
            let samples = match settings.are_random {
                true => cwise_engine::accepted_samples(&self.0, options.0.entry.as_deref(), samples)?,
                false => samples,
            };
            let it = cwise_export::quantize(&self.0, &samples, &wanted, &|_, _, _| ())?;
            let layers =
                it.layers.into_iter().map(|layer| (layer.name, layer.op, layer.error, layer.is_float));
            it.file.save(path)?;
            Ok((it.error, it.bytes, it.float_bytes, layers.collect(), it.file.notes().to_vec()))
        };
        py.detach(write).map_err(raise)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    /// Its place among int8, dynamic, int4, f16 and 16x8.
    mode: usize,
    max_error: Option<f64>,
    keep_float: Vec<String>,
    equalize: bool,
    /// Whether the samples were made up.
    are_random: bool,
    integer_io: bool,
    style: Style,
}

/// Which ops a `.tflite` file gets.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Style {
    attention_composite: bool,
    is_for_micro: bool,
}

impl Style {
    fn apply(&self, options: &mut ConvertOptions) {
        options.attention_composite = self.attention_composite;
        options.runtime = if self.is_for_micro { Runtime::Micro } else { Runtime::LiteRt };
    }
}
