//! `cwise compile`.

use crate::job::Common;
use crate::parse::{size, threads};
use crate::port::{Port, describe};
use crate::report::{self, note, output, table};
use crate::{batch, inputs, misuse, outputs};
use cwise_driver::Options;
use cwise_driver::files::{check_distinct, has_extension};
use cwise_ir::{Result, display};
use cwise_object::{Footprint, Object, Target};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Compile {
    /// Model files
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// x86_64-linux, aarch64-linux, ppc64le-linux, aarch64-macos, x86_64-macos, aarch64-android, aarch64-ios, aarch64-none, wasm32, or c for any board; repeat it for several [default: this machine]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    target: Vec<Target>,
    /// Write NAME.o and NAME.h, or what else the target has; NAME starts the symbols [default: the model's name, in this folder]
    #[arg(short, long, value_name = "DIR/NAME", conflicts_with = "out_dir")]
    output: Option<PathBuf>,
    /// Write those as DIR/TARGET/STEM for each model and target
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// How many to compile at once [default: as many as the process has cores]
    #[arg(short, long, value_name = "N", value_parser = threads())]
    jobs: Option<usize>,
    /// With `asm`, also write a listing: NAME.s, or to standard output if no place is named
    #[arg(long, default_value = "obj", value_parser = ["obj", "asm"])]
    emit: String,
    /// Take the sizes of open dimensions from these arrays; their values are not used
    #[arg(long, value_name = "FILE.npz")]
    inputs: Option<PathBuf>,
    /// Fix an input's open dimensions, as in image=1x224x224x3, or bound them, as in ids=1x..128
    #[arg(long, value_name = "[NAME=]SHAPE", value_parser = inputs::bounded_shape)]
    shape: Vec<inputs::BoundedShape>,
    #[command(flatten)]
    dump: crate::dump::Dump,
    #[command(flatten)]
    common: Common,
    /// The most workers of the caller's pool that the code will use [default: 4]
    #[arg(long, value_name = "N", value_parser = threads())]
    threads: Option<usize>,
    /// A CPU of a target, or `native`; repeat it for several targets [default: each target's oldest]
    #[arg(long, value_name = "NAME")]
    cpu: Vec<String>,
    /// Fit the arena, inputs and outputs in this much, as in 64K, giving up speed as far as that needs
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_ram: Option<usize>,
    /// Put the weights in this section of the linker's
    #[arg(long, value_name = "NAME")]
    weights_section: Option<String>,
    /// Likewise an arena that the header's NAME_ARENA declares
    #[arg(long, value_name = "NAME")]
    arena_section: Option<String>,
}

/// One model for one target.
struct Job<'a> {
    model: &'a Path,
    target: Target,
    options: Options,
    /// The files' path without an extension. `None` if only a listing is printed.
    prefix: Option<PathBuf>,
}

impl Job<'_> {
    fn files(&self) -> Vec<PathBuf> {
        let Some(prefix) = &self.prefix else { return vec![] };
        let extensions = self.target.extensions().iter().copied().chain(self.options.listing.then_some("s"));
        extensions.map(|extension| prefix.with_added_extension(extension)).collect()
    }

    fn name(&self) -> String {
        format!("{} for {}", self.model.display(), self.target)
    }
}

fn stem(model: &Path) -> &Path {
    let model = model.file_stem().filter(|_| has_extension(model, "gz")).map_or(model, Path::new);
    Path::new(model.file_stem().unwrap_or("model".as_ref()))
}

fn sizes(footprint: &Footprint) -> String {
    let Footprint { weights, code, stack, state, scratch, tensors, .. } = *footprint;
    let [flash, ram] = [footprint.flash(), footprint.ram()].map(display::size);
    let ram = format!("RAM {ram} (arena {} bytes, inputs and outputs {tensors})", state + scratch);
    let stack = String::from_iter(stack.map(|bytes| format!(", stack {bytes} bytes")));
    match code {
        Some(code) => format!("flash {flash} (weights {weights} bytes, code {code}), {ram}{stack}"),
        None => format!("flash {flash} of weights, {ram}; code and stack depend on the C compiler"),
    }
}

impl Compile {
    /// The jobs, or what is wrong with the command line.
    fn jobs(&self) -> Result<Vec<Job<'_>>, String> {
        let mut targets: Vec<Target> = Target::every().filter(|t| self.target.contains(t)).collect();
        if targets.is_empty() {
            targets.push(Target::host().map_err(|error| format!("name a --target: {error}"))?);
        }
        if self.out_dir.is_none() && self.models.len() * targets.len() > 1 {
            return Err("several models or targets need --out-dir".into());
        }
        if self.dump.dump_html.is_some() && self.models.len() * targets.len() > 1 {
            return Err("--dump-html shows one model for one target".into());
        }
        if let Some(target) =
            targets.iter().find(|target| self.emit == "asm" && !Target::ALL.contains(target))
        {
            return Err(format!(
                "{target} has no listing: its own compiler or engine chooses the instructions"
            ));
        }
        for cpu in &self.cpu {
            let refusals = targets.iter().map(|&target| target.cpu(Some(cpu)).err());
            if let Some(refusals) = refusals.collect::<Option<Vec<_>>>() {
                let each =
                    refusals.iter().map(|error| format!("{error}: {}", error.help().unwrap_or_default()));
                return Err(each.collect::<Vec<_>>().join("; "));
            }
        }
        let mut jobs = vec![];
        let mut stems = HashMap::new();
        for model in &self.models {
            match stems.insert(stem(model), model) {
                Some(other) if other == model => continue,
                Some(other) => {
                    let other = other.display();
                    let model = model.display();
                    return Err(format!(
                        "{other} and {model} would be written to the same files; rename one, or compile each with -o"
                    ));
                }
                None => jobs.extend(targets.iter().map(|&target| self.job(model, target))),
            }
        }
        Ok(jobs)
    }

    fn job<'a>(&self, model: &'a Path, target: Target) -> Job<'a> {
        let mut options = self.common.options();
        options.cpu = self.cpu.iter().rfind(|cpu| target.cpu(Some(cpu)).is_ok()).cloned();
        options.threads = self.threads;
        options.max_ram = self.max_ram;
        options.weights_section = self.weights_section.clone();
        options.arena_section = self.arena_section.clone();
        options.listing = self.emit == "asm";
        let is_folder = |path: &Path| {
            path.file_name().is_none() || path.to_string_lossy().ends_with(std::path::is_separator)
        };
        let prefix = match (&self.out_dir, &self.output) {
            (Some(folder), _) => Some(folder.join(target.to_string()).join(stem(model))),
            (_, Some(path)) if is_folder(path) => Some(path.join(stem(model))),
            (_, Some(path))
                if path.extension().is_some_and(|end| {
                    target.extensions().iter().chain(&["o", "s"]).any(|own| end == *own)
                }) =>
            {
                Some(path.with_extension(""))
            }
            (_, Some(path)) => Some(path.clone()),
            _ => (!options.listing).then(|| stem(model).into()),
        };
        Job { model, target, options, prefix }
    }

    fn compile(&self, job: &Job) -> Result<Object> {
        let model = self.common.part.load(job.model)?;
        let mut options = job.options.clone();
        let declared = model.inputs(options.entry.as_deref())?;
        let ports = Port::all("input", &declared);
        let shapes = Vec::from_iter(self.shape.iter().map(|flag| flag.shape.clone()));
        options.input_shapes = inputs::shapes(&ports, &shapes, self.inputs.as_deref())?;
        options.bounded_sizes = inputs::bounded_sizes(&ports, &self.shape)?;
        let name = job.prefix.as_deref().unwrap_or(stem(job.model)).file_name().unwrap_or_default();
        let object = cwise_object::compile(&model, &name.to_string_lossy(), job.target, &options)?;
        for port in Port::all("input", &object.inputs()[..declared.len()]) {
            if declared[port.index].fixed_shape().is_none() && options.input_shapes[port.index].is_none() {
                let title = port.title();
                let ty = describe(port.elem, &port.dims);
                note(format!("{title} has an open size, and is taken as {ty} (set it with --shape)"));
            }
        }
        let mut tensors = object.inputs().iter().chain(object.outputs());
        if object.has_floats() && tensors.all(|info| info.quantization.is_some()) {
            note("some of this quantized model is computed in floats, which is slow on many boards".into());
        }
        if object.name() != name {
            note(format!("the symbols start with {}", object.name()));
        }
        match &job.prefix {
            Some(prefix) => object.save(prefix)?,
            None => output(object.listing().unwrap_or_default())?,
        }
        Ok(object)
    }

    /// Refuses a job that would write over what it reads, or write one file twice.
    fn check_outputs(&self, job: &Job) -> Result<()> {
        let page = &self.dump.dump_html;
        if job.prefix.is_none() {
            outputs::spare_printed(page.as_deref())?;
        }
        let files = job.files();
        let read = self.common.paths().chain(self.inputs.as_deref());
        outputs::check(job.model, read, files.iter().chain(page))
    }

    /// Compiles and saves one job. Gives a row of the summary, or shows the error.
    fn attempt(&self, job: &Job, effect: Option<&str>) -> Option<Vec<String>> {
        let compile = || self.dump.around(job.model, || cwise_driver::contained(|| self.compile(job)));
        let object = self.check_outputs(job).and_then(|()| compile());
        let object = object.inspect_err(|error| report::failure(effect, error, job.model)).ok()?;
        let row = |prefix: &PathBuf| {
            vec![
                prefix.with_added_extension(job.target.extensions()[0]).display().to_string(),
                sizes(object.footprint()),
            ]
        };
        Some(job.prefix.as_ref().map(row).unwrap_or_default())
    }

    /// Each object is usable alone, so models whose names come out alike in C are no error.
    fn warn_of_like_names(&self) {
        let mut taken = HashMap::new();
        for model in &self.models {
            // Macros are in upper case.
            let prefix = cwise_object::symbol_prefix(&stem(model).to_string_lossy()).to_uppercase();
            if let Some(other) = taken.insert(prefix.clone(), model).filter(|&other| other != model) {
                report::warning(format!(
                    "{} and {} get the same names in C, such as {prefix}_ARENA_BYTES, so one program cannot use both; rename one, or compile each with -o",
                    other.display(),
                    model.display()
                ));
            }
        }
    }

    pub fn execute(&self) -> ExitCode {
        let mut jobs = self.jobs().unwrap_or_else(|problem| misuse("compile", problem));
        // Links can make the files of different jobs one.
        let files = Vec::from_iter(jobs.iter().flat_map(Job::files));
        let rules = check_distinct(files.iter().map(PathBuf::as_path)).and_then(|()| self.common.rules());
        let Ok(rules) = rules.inspect_err(|error| report::error(error, Path::new(""))) else {
            return ExitCode::FAILURE;
        };
        self.warn_of_like_names();
        for job in &mut jobs {
            job.options.rules = rules.clone();
        }
        let (summary, failed) = if self.out_dir.is_none() {
            let row = self.attempt(&jobs[0], None);
            let line = row
                .as_ref()
                .filter(|row| !row.is_empty())
                .map(|row| report::printable(&row.join(": ")) + "\n");
            (line.unwrap_or_default(), usize::from(row.is_none()))
        } else {
            let threads = self.jobs.unwrap_or_else(cwise_runtime::default_threads);
            let attempt = |job: &Job| self.attempt(job, Some(&format!("cannot compile {}", job.name())));
            let rows = batch::run(&jobs, threads, Job::name, attempt);
            let failed = rows.iter().filter(|row| row.is_none()).count();
            let row =
                |(row, job): (Option<_>, &Job)| row.unwrap_or_else(|| vec![job.name(), "FAILED".into()]);
            let rows: Vec<_> = rows.into_iter().zip(&jobs).map(row).collect();
            (format!("{}{} compiled, {failed} failed\n", table(&rows, &[]), jobs.len() - failed), failed)
        };
        let shown = output(&summary).inspect_err(|error| report::error(error, Path::new("")));
        if failed == 0 && shown.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
