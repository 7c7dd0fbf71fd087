//! From a model to an object.

use crate::header::Interface;
use crate::names::{symbol_prefix, words};
use crate::state::StateLayout;
use crate::{Object, Target};
use cwise_driver::function::{arguments, returned};
use cwise_driver::{Engine, Error, Kernel, Model, Options, Origin, Result, Shaped, TensorInfo, lower, timed};
use cwise_ir::{Dense, Graph, Op};
use cwise_machine::object::{Contents, MAX_CODE_BYTES};
use cwise_schedule::Schedule;

const DEFAULT_THREADS: usize = 4;

/// For each function, what a profiler should call it.
fn symbols(name: &str, graph: &Graph, schedule: &Schedule) -> Vec<String> {
    let mut symbols = vec![format!("{name}_share"); schedule.module.functions.len()];
    symbols[schedule.entry.0 as usize] = format!("{name}_main");
    // Equal kernels are one function, which is named after the first.
    for info in schedule.kernels.iter().rev() {
        let Some(function) = info.function else { continue };
        let kernel = Kernel::new(graph, info.clone());
        // TFLite joins the names of the layers that it has fused.
        let layer = kernel.layers.first().and_then(|layer| layer.split(';').next()).unwrap_or_default();
        let what = words(&format!("{} {layer}", kernel.kind));
        symbols[function.0 as usize] = format!("{name}_k{}_{what}", function.0);
    }
    symbols
}

/// Compiles the entry that the options name. `name` starts every symbol and macro.
pub fn compile(model: &Model, name: &str, target: Target, options: &Options) -> Result<Object> {
    let object = model.origin.reading(|| compile_entry(model, name, target, options))?;
    Ok(Object { origin: model.origin.with_rules(&options.rules), ..object })
}

fn compile_entry(model: &Model, name: &str, target: Target, options: &Options) -> Result<Object> {
    if options.engine != Engine::Native {
        return Err(Error::new("only the native engine can make an object"));
    }
    let options = &mut options.clone();
    let fixed = options.bounded_sizes.is_empty().then(|| model.shaped(options)).transpose()?;
    let Shaped { graph, function, inputs, outputs, state, .. } = match fixed {
        Some(shaped) if shaped.staged.is_none() => shaped,
        staged => {
            // Its own masks tell what is needed.
            options.calling.extents = Some(vec![]);
            model.bounded(options).map_err(|error| if staged.is_some() { unbounded(error) } else { error })?
        }
    };
    cwise_driver::ports::check_fixed(&outputs)?;
    let request = Request { name, target, inputs, outputs, state: &state };
    request.compile(graph, function, model.table, options)
}

fn unbounded(cause: Error) -> Error {
    let message = format!("a shape depends on the values of the inputs: {}", cause.0.message);
    let help = "an object cannot have such a shape; `cwise run` and the Rust API can run this model, since they \
                compile as the shapes become known";
    cause.0.changed(|it| it.message = message).help(help).into()
}

/// What an object is to offer.
pub(crate) struct Request<'a> {
    pub name: &'a str,
    pub target: Target,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub state: &'a [Dense],
}

impl Request<'_> {
    /// Compiles a shaped function.
    pub fn compile(
        self,
        mut graph: Graph,
        function: Op,
        table: &cwise_ir::table::Table,
        options: &Options,
    ) -> Result<Object> {
        let Request { name, target, inputs, outputs, state } = self;
        let name = symbol_prefix(name);
        let cpu = target.cpu(options.cpu.as_deref())?;
        let max_threads = options.threads.unwrap_or(DEFAULT_THREADS);
        let counts =
            [arguments(&graph, function), returned(&graph, function)].map(|all| all.len() - state.len());
        let options = &mut options.clone();
        options.is_for_object = true;
        lower(&mut graph, table, options)?;
        let schedule = cwise_driver::schedule(&graph, function, &cpu, max_threads, options)?;
        let mut names = symbols(&name, &graph, &schedule);
        let Schedule { mut module, entry, arena_bytes, data: weights, .. } = schedule;
        let mut data = vec![0; weights.bytes()];
        timed("pack weights", || weights.write(&mut data));

        let checks = cwise_optimize::checks::listed(&graph, function);
        let state = StateLayout::new(state, arena_bytes, counts, !checks.is_empty());
        let mut add = |function, symbol: &str| {
            module.functions.push(function);
            names.push(format!("{name}_{symbol}"));
            names.len() - 1
        };
        let run = state.run(entry).map_or(entry.0 as usize, |function| add(function, "pass_state"));
        let init = add(state.init(&mut data), "set_state");
        let listing = options.listing.then(|| {
            let functions = names.iter().zip(cwise_machine::listing(module.clone(), &cpu)).enumerate();
            functions.map(|(number, (name, text))| format!("{name}:\nfunction_{number}:\n{text}\n")).collect()
        });
        let code =
            timed("assemble", || cwise_machine::compile(module, &cpu, cwise_runtime::default_threads()));
        if code.bytes.len() > MAX_CODE_BYTES {
            return Err(Error::new(format!("an object holds at most {} MiB of code", MAX_CODE_BYTES >> 20)));
        }
        tracing::info!("{} bytes of code for {}, {} of weights", code.bytes.len(), cpu.name(), data.len());
        let contents = Contents {
            code: &code,
            names: &names,
            exports: &[(format!("{name}_init"), init), (format!("{name}_run"), run)],
            data: &data,
            data_name: &format!("{name}_weights"),
        };
        let (_, architecture, format) = target.row();
        let bytes = timed("object", || cwise_machine::object::write(&contents, architecture, format));
        let interface = Interface {
            name,
            target,
            cpu: cpu.name(),
            inputs,
            outputs,
            arena_bytes: state.arena_bytes(),
            max_threads,
            failures: checks.iter().map(|check| check.failure(None).to_string()).collect(),
        };
        Ok(Object { interface, bytes, listing, origin: Origin::default() })
    }
}
