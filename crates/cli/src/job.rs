//! What the commands that compile share: their flags, and the way from those to a program and its inputs.

use crate::inputs::Inputs;
use crate::parse::{size, threads};
use crate::port::Port;
use crate::ranks;
use cwise_driver::{Engine, Model, Objective, Options, Precision, Rules};
use cwise_engine::{Program, Tensor};
use cwise_ir::Result;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Job {
    /// A .tflite or .task file, a SavedModel, a frozen GraphDef, a JAX export, or MLIR
    pub model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    pub flags: Flags,
    /// Run as one rank of a job that mpirun started, with a rank for each of the model's devices
    #[arg(long, help_heading = "Compiling")]
    pub mpi: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct Flags {
    #[command(flatten)]
    pub common: Common,
    /// How many threads to use [default: as many as the process has cores]
    #[arg(long, value_name = "N", value_parser = threads())]
    threads: Option<usize>,
    /// Native code, or the plain evaluator that it is checked against
    #[arg(long, default_value = "native", value_parser = ["native", "reference"])]
    engine: String,
    /// Such as x86-64-v3 (AVX2) or x86-64-v4 (AVX-512) [default: the best that this machine runs]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,
    #[command(flatten)]
    pub choice: crate::device::Choice,
}

/// The flags that mean the same for code in memory and for an object.
#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct Common {
    /// The function or signature to run [default: the only one, or main]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[command(flatten)]
    pub part: Part,
    /// Fuse and reorder no arithmetic, for the same bits on every CPU
    #[arg(long)]
    strict: bool,
    /// Round the factors of f32 products to bf16 or f16, where that is quicker; sums stay f32 [default: f32]
    #[arg(long, value_name = "TYPE", value_parser = cwise_driver::precision_named, conflicts_with = "strict")]
    precision: Option<Precision>,
    /// Plan for `speed`, or for `size`: little RAM, and weights as small as in the file [default: speed, but size for C]
    #[arg(long, value_name = "GOAL", value_parser = cwise_driver::objective_named)]
    optimize: Option<Objective>,
    /// Refuse a model that needs more memory, as in 512M or 4G [default: what the machine has]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<usize>,
    /// Apply the rewrite rules of this file; several apply in the order given
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
}

/// Which part of a GraphDef is the model.
#[derive(clap::Args)]
pub struct Part {
    /// The tensors of a GraphDef that are the inputs, as in image,split:1 [default: its placeholders]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    feeds: Vec<String>,
    /// The tensors of a GraphDef that are the outputs [default: its nodes that no other uses]
    #[arg(long, value_name = "C,D", value_delimiter = ',')]
    fetches: Vec<String>,
}

impl Part {
    pub fn load(&self, path: &Path) -> Result<Model, cwise_driver::Error> {
        let is_whole = self.feeds.is_empty() && self.fetches.is_empty();
        if is_whole {
            cwise_driver::load(path)
        } else {
            cwise_driver::load_graph_def(path, &self.feeds, &self.fetches)
        }
    }
}

pub struct Compiled {
    pub model: Model,
    pub metadata: cwise_tflite::Metadata,
    pub options: Options,
    pub program: Program,
    pub inputs: Vec<Tensor>,
    /// From opening the file to runnable code, without reading the inputs.
    pub time: Duration,
}

impl Common {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.rules.iter().map(PathBuf::as_path)
    }

    pub fn rules(&self) -> Result<Vec<Rules>> {
        Ok(self.rules.iter().map(Rules::load).collect::<Result<_, _>>()?)
    }

    /// All but the rules.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.entry = self.entry.clone();
        options.strict = self.strict;
        options.precision = self.precision.unwrap_or_default();
        options.optimize = self.optimize;
        options.max_memory = self.max_memory;
        options
    }
}

impl Flags {
    pub fn options(&self) -> Options {
        let mut options = self.common.options();
        options.threads = self.threads;
        options.cpu = self.cpu.clone();
        options.engine = if self.engine == "reference" { Engine::Reference } else { Engine::Native };
        options
    }
}

impl Job {
    /// The files that it reads, besides the model.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.paths().chain(self.flags.common.paths()).chain(self.flags.choice.device_file.as_deref())
    }

    pub fn compile(&self) -> Result<Compiled> {
        let mut options = self.flags.options();
        if self.mpi {
            if options.engine != Engine::Native {
                crate::misuse("run", "--mpi needs the native engine");
            }
            let mpi = ranks::join()?;
            options.mpi = Some(mpi);
            options.threads.get_or_insert((cwise_runtime::default_threads() / mpi.neighbours).max(1));
        }
        let digest = |compiled: &Compiled| {
            let mut hasher = DefaultHasher::new();
            for file in cwise_driver::model_files(&self.model) {
                hasher.write(&std::fs::read(file).unwrap_or_default());
            }
            for input in &compiled.inputs {
                hasher.write(input.bytes());
            }
            hasher.finish()
        };
        ranks::agree(self.compile_here(options), digest, &self.model)
    }

    fn compile_here(&self, mut options: Options) -> Result<Compiled> {
        let start = Instant::now();
        options.rules = self.flags.common.rules()?;
        self.flags.choice.apply(&mut options)?;
        let model = self.flags.common.part.load(&self.model)?;
        let infos = model.inputs(options.entry.as_deref())?;
        let loading = start.elapsed();
        let metadata = crate::metadata::read(&model, options.entry.as_deref());
        let ports = Port::inputs(&infos, &metadata);
        let arrays =
            self.inputs.read(ports, options.max_memory.unwrap_or_else(cwise_runtime::physical_memory))?;
        let inputs =
            arrays.into_iter().map(|array| Tensor::from_dense(&array)).collect::<Result<Vec<_>, _>>()?;
        options.input_shapes = inputs.iter().map(|input| Some(input.shape().to_vec())).collect();

        let start = Instant::now();
        let program = cwise_engine::compile(&model, &options)?;
        let time = loading + start.elapsed();
        crate::device::note_left_behind(&program, &options);
        // A rank whose check failed could not try again while the others wait for it.
        let may_narrow = self.inputs.are_random() && !self.mpi;
        let inputs = if may_narrow { cwise_engine::accepted_inputs(&program, inputs)? } else { inputs };
        Ok(Compiled { time, model, metadata, options, program, inputs })
    }
}
