//! Reading a model, and compiling it.

use crate::native::Native;
use crate::passes::{Need, PASSES, timed};
use crate::program::{Body, Program};
use crate::replicas::{Replicated, run_apart};
use crate::staged::Staged;
use crate::{Device, Error, Result, Tensor, TensorInfo, tensorflow};
use cwise_ir::table::Table;
use cwise_ir::{Attr, Bytes, Graph, Op, Type, Value};
use cwise_optimize::replicas::{stack_devices, stacked_devices};
use cwise_optimize::{entry, leaves, select_entry};
use cwise_runtime::MappedFile;
use cwise_stablehlo::portable;
use std::path::Path;
use std::sync::LazyLock;

/// What runs a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    #[default]
    Native,
    /// A plain and slow evaluator, to check native code against.
    Reference,
}

/// How to compile. Start from [`Options::default`] and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The function or signature to run, if the model has several.
    pub entry: Option<String>,
    /// The shapes of the first inputs, to fix sizes that the model leaves open. `None` keeps an input's own.
    pub input_shapes: Vec<Option<Vec<usize>>>,
    /// By default, as many as the process has cores to use. Results do not depend on it.
    pub threads: Option<usize>,
    /// Fuse no product into a sum and reorder no sum.
    pub strict: bool,
    pub engine: Engine,
    pub device: Device,
    /// Such as `x86-64-v3` (AVX2) or `x86-64-v4` (AVX-512). By default, the best that this machine runs.
    pub cpu: Option<String>,
    /// The most bytes that weights, inputs, outputs and arena may take. By default, what the machine has.
    pub max_memory: Option<usize>,
    /// Rules of your own, which are applied to the model's own ops and then to the core's.
    pub rules: Vec<crate::Rules>,
    #[doc(hidden)]
    pub gpu: Option<cwise_gpu::Description>,
    #[doc(hidden)]
    pub profile: bool,
    #[doc(hidden)]
    pub listing: bool,
    /// Have the reference engine requantize in float, as native code does.
    #[doc(hidden)]
    pub relaxed_reference: bool,
    /// Make the loops of code in memory end at `internal::interrupt`.
    #[doc(hidden)]
    pub interruptible: bool,
    #[doc(hidden)]
    pub mpi: Option<&'static cwise_runtime::Mpi>,
}

/// A verified model, in the dialect of its file.
pub struct Model {
    pub(crate) graph: Graph,
    pub(crate) table: &'static Table,
    pub(crate) tflite_file: Option<Bytes>,
}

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
    let is_named_tflite = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tflite"));
    Model::read(bytes, is_named_tflite)
}

/// Like [`load`], from the contents of a file, which are kept and not copied. A SavedModel is a folder, and needs a path.
pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
    let bytes = Bytes::new(bytes);
    if !cwise_tflite::is_tflite(&bytes) && cwise_tensorflow::is_graph_def(&bytes) {
        return tensorflow::read_graph_def(bytes, &[], &[]);
    }
    Model::read(bytes, false)
}

pub(crate) fn map(path: &Path) -> Result<Bytes> {
    let unreadable =
        |problem: &dyn std::fmt::Display| Error::new(format!("cannot read {}: {problem}", path.display()));
    let file = std::fs::File::open(path).map_err(|problem| unreadable(&problem))?;
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Err(unreadable(&"it is not a regular file, nor a folder that holds saved_model.pb"));
    }
    Ok(Bytes::new(MappedFile::new(&file).map_err(|problem| unreadable(&problem))?))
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

impl Model {
    pub(crate) fn read(bytes: Bytes, is_tflite: bool) -> Result<Model> {
        let is_tflite = is_tflite || cwise_tflite::is_tflite(&bytes);
        let table = timed(
            "tables",
            if is_tflite || portable::is_portable(&bytes) { core_and_tfl_ops } else { all_ops },
        );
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

    /// The names of the functions or signatures that can be run.
    pub fn entries(&self) -> Vec<&str> {
        cwise_optimize::entries(&self.graph)
    }

    /// The inputs of an entry, or of the default one.
    pub fn inputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        inputs(&self.graph, entry(&self.graph, entry_name)?).map(|infos| self.of_all_devices(infos))
    }

    pub fn outputs(&self, entry_name: Option<&str>) -> Result<Vec<TensorInfo>> {
        outputs(&self.graph, entry(&self.graph, entry_name)?).map(|infos| self.of_all_devices(infos))
    }

    fn of_all_devices(&self, mut infos: Vec<TensorInfo>) -> Vec<TensorInfo> {
        if let Some(count) = stacked_devices(&self.graph, self.table) {
            infos.iter_mut().for_each(|info| info.shape.insert(0, Some(count)));
        }
        infos
    }

    /// The entry alone, with the given input shapes and the user's rules applied.
    pub(crate) fn selected(&self, options: &Options) -> Result<Graph> {
        let mut graph = self.graph.clone();
        if options.device == Device::Auto {
            crate::device::note_wishes(&mut graph);
        }
        select_entry(&mut graph, options.entry.as_deref())?;
        stack_devices(&mut graph, self.table)?;
        let function = entry(&graph, None)?;
        fix_shapes(&mut graph, function, &options.input_shapes)?;
        crate::dump::graph("input", &graph, self.table);
        crate::rules::apply(&options.rules, &mut graph, self.table)?;
        crate::resize::open_bodies(&mut graph, function);
        Ok(graph)
    }

    /// The entry alone, in core ops with fixed shapes.
    pub(crate) fn lowered(&self, options: &Options) -> Result<(Graph, Op)> {
        let mut graph = self.selected(options)?;
        let function = shape(&mut graph, self.table)?;
        lower(&mut graph, self.table, options).map(|()| (graph, function))
    }

    pub fn compile(&self, options: &Options) -> Result<Program> {
        let Shaped { graph, function, inputs, mut outputs, state, staged } = self.shaped(options)?;
        match staged {
            Some((staged, _)) => {
                outputs.iter_mut().for_each(|output| output.shape.fill(None));
                Ok(Program::staged(inputs, outputs, state, staged))
            }
            None => Program::new(inputs, outputs, state, compile(graph, function, self.table, options)?),
        }
    }

    pub(crate) fn shaped(&self, options: &Options) -> Result<Shaped> {
        let mut graph = self.selected(options)?;
        let (function, staged) = match shape_devices(&mut graph, self.table) {
            Ok(function) => (function, None),
            Err(error) => match Staged::new(self.selected(options)?, self.table, options) {
                Some(staged) => (entry(&graph, None)?, Some((staged, error))),
                None => return Err(error),
            },
        };
        let (inputs, outputs) = (inputs(&graph, function)?, outputs(&graph, function)?);
        if let Some(open) = inputs.iter().find(|input| input.fixed_shape().is_none()) {
            let error = cwise_ir::Error::new(format!("the input {:?} has an open size", open.name));
            return Err(error.help("`--shape` fixes it, as does `Options::input_shapes`").into());
        }
        let first = |attr: &Attr| match attr {
            Attr::Dense(values) => Tensor::from_dense(values),
            _ => Err(Error::new("`cwise.state` must list tensors")),
        };
        let state = state(&graph, function).iter().map(first).collect::<Result<Vec<_>>>()?;
        let kept = |values: &[Value]| {
            values
                .iter()
                .rev()
                .take(state.len())
                .rev()
                .map(|&value| bytes_of(graph.ty(value), 0))
                .collect::<Vec<_>>()
        };
        let sizes: Vec<usize> = state.iter().map(|tensor| tensor.bytes().len()).collect();
        if kept(arguments(&graph, function)) != sizes
            || (staged.is_none() && kept(returned(&graph, function)) != sizes)
        {
            return Err(Error::new("the model's state must keep its shape from call to call"));
        }
        Ok(Shaped { graph, function, inputs, outputs, state, staged })
    }
}

/// An entry after the shaping passes.
pub(crate) struct Shaped {
    pub graph: Graph,
    pub function: Op,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// The first values of what the model keeps between calls.
    pub state: Vec<Tensor>,
    /// If a shape depends on values: the way to run the model, and where shaping stopped.
    pub staged: Option<(Staged, Error)>,
}

/// Like [`shape_devices`], with the devices written out as one.
pub(crate) fn shape(graph: &mut Graph, table: &Table) -> Result<Op> {
    let function = shape_devices(graph, table)?;
    Ok(cwise_optimize::unshard(graph, table).map(|()| function)?)
}

/// Runs the passes that work out every shape from the inputs', and gives the entry.
pub(crate) fn shape_devices(graph: &mut Graph, table: &Table) -> Result<Op> {
    PASSES.iter().filter(|pass| pass.need == Need::Shaping).try_for_each(|pass| pass.apply(graph, table))?;
    Ok(entry(graph, None)?)
}

/// Runs the passes that follow the shaping ones.
pub(crate) fn lower(graph: &mut Graph, table: &Table, options: &Options) -> Result<()> {
    let relaxes = options.engine == Engine::Native && !options.strict;
    let passes = PASSES.iter().filter(|pass| {
        !matches!(pass.need, Need::Shaping | Need::OnRequest)
            && (pass.need != Need::Relaxing || relaxes || options.relaxed_reference && pass.name == "relax")
            && (pass.need != Need::Gpu || relaxes && options.device != Device::Cpu)
            && (pass.need != Need::Native || options.engine == Engine::Native)
    });
    for pass in passes {
        pass.apply(graph, table)?;
        // Users' rules see the canonical core, and may give back a front end's ops.
        if pass.name == "canonicalize" && crate::rules::apply(&options.rules, graph, table)? {
            shape(graph, table)?;
        }
    }
    Ok(())
}

/// Makes a shaped function runnable.
pub(crate) fn compile(mut graph: Graph, function: Op, table: &Table, options: &Options) -> Result<Body> {
    if run_apart(&graph, function, options)? {
        return Replicated::compile(&graph, function, table, options).map(Body::Replicated);
    }
    lower(&mut graph, table, options)?;
    if let Some(placed) = crate::device::compile(&graph, function, table, options)? {
        return Ok(Body::Placed(Box::new(placed)));
    }
    Ok(match options.engine {
        Engine::Native => Body::Native(Native::compile(&graph, function, options)?),
        Engine::Reference => {
            check_reference(&graph, options)?;
            Body::Reference(Box::new(graph), function)
        }
    })
}

impl Options {
    /// Refuses a need for more memory than is allowed.
    pub(crate) fn check_memory(&self, bytes: usize) -> Result<()> {
        let (limit, mebibytes) = (self.max_memory.unwrap_or_else(cwise_runtime::physical_memory), |bytes| {
            bytes as f64 / f64::from(1 << 20)
        });
        if bytes <= limit {
            return Ok(());
        }
        let message = format!(
            "the model needs {:.1} MiB of memory, but may use {:.1} MiB",
            mebibytes(bytes),
            mebibytes(limit)
        );
        Err(cwise_ir::Error::new(message).help("`--max-memory` sets the limit").into())
    }
}

/// The bytes that a tensor of fixed shape takes, at `elem_bytes` an element if that is more than its own.
pub(crate) fn bytes_of(ty: &Type, elem_bytes: usize) -> usize {
    let width = ty.elem().map_or(0, |elem| elem.bytes().max(elem_bytes));
    ty.fixed_dims().unwrap_or_default().iter().fold(width, |bytes, &size| bytes.saturating_mul(size as usize))
}

/// Lists the ops that the evaluator lacks, and refuses a tensor that it has no room for.
fn check_reference(graph: &Graph, options: &Options) -> Result<()> {
    let ops = graph.walk(graph.top());
    let lacking: Vec<Op> =
        ops.iter().copied().filter(|&op| !cwise_reference::supports(graph.name(op))).collect();
    if let Some(&first) = lacking.first() {
        let describe = |&op: &Op| match graph.attrs(op).str("call_target_name") {
            Some(target) => format!("{} @{target}", graph.name(op)),
            None => graph.name(op).to_string(),
        };
        let names: std::collections::BTreeSet<String> = lacking.iter().map(describe).collect();
        let error =
            cwise_ir::Error::new(format!("cannot run these ops: {}", Vec::from_iter(names).join(", ")));
        return Err(error.at(graph.location(first)).into());
    }
    options.check_memory(
        ops.iter()
            .flat_map(|&op| graph.results(op))
            .map(|&value| bytes_of(graph.ty(value), 8))
            .max()
            .unwrap_or(0),
    )
}

pub(crate) fn fix_shapes(graph: &mut Graph, function: Op, shapes: &[Option<Vec<usize>>]) -> Result<()> {
    let infos = inputs(graph, function)?;
    // A tuple counts as its items, whose sizes cannot be set.
    let counted = |&argument: &Value| vec![argument; leaves(graph.ty(argument)).len()];
    let arguments: Vec<Value> = arguments(graph, function).iter().flat_map(counted).collect();
    if shapes.len() > infos.len() {
        return Err(Error::new(format!("the model takes {} inputs, not {}", infos.len(), shapes.len())));
    }
    for ((info, argument), shape) in infos.iter().zip(arguments).zip(shapes) {
        let (Some(shape), Some(declared)) = (shape, graph.ty(argument).as_tensor()) else { continue };
        info.check("input", info.dtype, shape)?;
        let dims = Some(shape.iter().map(|&size| size.try_into().unwrap_or(i64::MAX)).collect());
        let fixed = declared.with_dims(dims);
        cwise_ir::check_type(&fixed)?;
        graph.set_type(argument, fixed);
    }
    Ok(())
}

pub(crate) fn arguments(graph: &Graph, function: Op) -> &[Value] {
    graph.arguments(graph.body(function))
}

pub(crate) fn returned(graph: &Graph, function: Op) -> &[Value] {
    graph.returned(graph.body(function))
}

/// The first values of what a function keeps between calls, in its last arguments and results.
pub(crate) fn state(graph: &Graph, function: Op) -> &[Attr] {
    graph.attrs(function).list("cwise.state").unwrap_or_default()
}

pub(crate) fn inputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, arguments(graph, function), "arg_attrs")
}

pub(crate) fn outputs(graph: &Graph, function: Op) -> Result<Vec<TensorInfo>> {
    describe(graph, function, returned(graph, function), "res_attrs")
}

fn describe(graph: &Graph, function: Op, values: &[Value], names: &str) -> Result<Vec<TensorInfo>> {
    let visible = values.len().saturating_sub(state(graph, function).len());
    let attr = |i: usize, key: &str| graph.port_attrs(function, names, i)?.get(key)?.items().last();
    let name = |i: usize| {
        let keys = ["cwise.name", "tf_saved_model.index_path", "tf._user_specified_name"];
        keys.into_iter()
            .find_map(|key| if let Attr::Str(name) = attr(i, key)? { Some(name.to_string()) } else { None })
    };
    // The arguments of a SavedModel's function end with its variables.
    let visible = (0..visible).take_while(|&i| attr(i, "tf_saved_model.bound_input").is_none()).count();
    let each = values[..visible].iter().enumerate().flat_map(|(i, &value)| {
        let ty = graph.ty(value);
        leaves(ty).into_iter().map(move |leaf| (name(i).filter(|_| leaf == *ty), leaf))
    });
    each.enumerate().map(|(i, (name, ty))| TensorInfo::new(name.unwrap_or(format!("arr_{i}")), &ty)).collect()
}
