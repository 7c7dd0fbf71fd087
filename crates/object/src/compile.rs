//! From a model to an object.

use crate::header::Interface;
use crate::memory::{self, Footprint};
use crate::names::{symbol_prefix, words};
use crate::state::{Exports, StateLayout};
use crate::{Cpu, Object, Target};
use cwise_c::Title;
use cwise_driver::function::tensor_bytes;
use cwise_driver::{
    ArenaBuffer, Engine, Error, Kernel, Model, Objective, Options, Result, Shaped, TensorInfo, lower, timed,
};
use cwise_ir::{Dense, Elem, Graph, Op};
use cwise_kernel::{FunctionId, Module};
use cwise_machine::object::{Contents, Export, Format, MAX_CODE_BYTES};
use cwise_schedule::Schedule;

const DEFAULT_THREADS: usize = 4;
/// The most layers that the comment on a function of C names.
const MAX_NAMED_LAYERS: usize = 8;

/// For each function, what a profiler should call it, and the layers that it computes.
fn titles(name: &str, graph: &Graph, schedule: &Schedule) -> Vec<Title> {
    let mut kernels: Vec<Vec<Kernel>> = vec![vec![]; schedule.module.functions.len()];
    for info in &schedule.kernels {
        if let Some(function) = info.function {
            kernels[function.0 as usize].push(Kernel::new(graph, info.clone()));
        }
    }
    let title = |(number, kernels): (usize, Vec<Kernel>)| {
        // TFLite joins the names of the layers that it has fused.
        let layers = kernels.iter().filter_map(|kernel| kernel.layers.first()?.split(';').next());
        let layers = Vec::from_iter(layers.map(words).take(MAX_NAMED_LAYERS));
        // Equal kernels are one function, which is named after the first.
        let (what, remark) = match kernels.first() {
            Some(first) => {
                let what = words(&format!("{} {}", first.kind, layers.first().map_or("", String::as_str)));
                (format!("k{number}_{what}"), format!("{}: {}", first.kind, layers.join(", ")))
            }
            None if number == schedule.entry.0 as usize => ("main".into(), String::new()),
            None => (format!("part{number}"), String::new()),
        };
        Title { name: format!("{name}_{what}"), remark }
    };
    kernels.into_iter().enumerate().map(title).collect()
}

/// It goes into a string of C, or into an object's table of sections.
fn checked_section(name: &Option<String>, target: Target) -> Result<Option<String>> {
    let Some(name) = name else { return Ok(None) };
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._$".contains(&byte))
    };
    let is_mach_o = |(segment, section): (&str, &str)| {
        [segment, section].iter().all(|word| is_word(word) && word.len() <= 16)
    };
    let problem = match (target, name.split_once(',')) {
        (Target::Wasm32, _) => "WebAssembly has none",
        (_, Some(parts)) if (target.is_mach_o() || target == Target::C) && is_mach_o(parts) => {
            return Ok(Some(name.clone()));
        }
        _ if target.is_mach_o() => "for Mach-O it is SEGMENT,SECTION, each of up to 16 characters",
        _ if is_word(name) => return Ok(Some(name.clone())),
        _ => "it may have letters, digits, dots, underscores and dollar signs",
    };
    Err(Error::new(format!("a section cannot be called {name:?}: {problem}")))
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
    let help = "an object cannot have such a shape; `cwise run` and the Rust API can run this model, since they \
                compile as the shapes become known";
    cause.0.about("a shape depends on the values of the inputs").help(help).into()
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
        let weights_section = checked_section(&options.weights_section, target)?;
        let arena_section = checked_section(&options.arena_section, target)?;
        let objective =
            options.optimize.unwrap_or(if target == Target::C { Objective::Size } else { Objective::Speed });
        let threads_for = |objective: Objective| match objective {
            _ if !Target::ALL.contains(&target) => 1,
            Objective::Speed => options.threads.unwrap_or(DEFAULT_THREADS),
            _ => options.threads.unwrap_or(1),
        };
        let own_tensors = tensor_bytes(&graph, function).map(|all| all[..all.len() - state.len()].to_vec());
        let counts = own_tensors.each_ref().map(Vec::len);

        let core = cpu.target();
        let mut options = options.clone();
        options.is_for_object = true;
        options.is_for_small_core = core.is_small_core;
        options.lacks_fma = !cwise_schedule::fuses_products(&core, Elem::F32);
        options.calling.stores_weights = true;
        lower(&mut graph, table, &options)?;
        let checks = cwise_optimize::checks::listed(&graph, function);
        let plan = |objective: Objective| {
            let mut options = options.clone();
            options.optimize = Some(objective);
            let threads = threads_for(objective);
            let schedule = cwise_driver::schedule_for(&graph, function, core.clone(), threads, &options)?;
            let layout = StateLayout::new(state, schedule.arena_bytes, counts, !checks.is_empty(), &core);
            let footprint = Footprint {
                weights: 0,
                code: None,
                stack: None,
                state: layout.state_bytes(),
                scratch: layout.scratch_bytes(),
                tensors: own_tensors.iter().flatten().sum(),
                buffers: schedule.buffers.iter().map(|info| ArenaBuffer::new(&graph, info)).collect(),
            };
            Ok(((schedule, layout, threads), footprint))
        };
        let ((schedule, layout, max_threads), footprint) = memory::within(options.max_ram, objective, plan)?;
        if let Cpu::Machine(cpu, _) = &cpu {
            cwise_driver::dump_instructions(&schedule, cpu);
        }

        let titles = titles(&name, &graph, &schedule);
        let Schedule { module, entry, data: weights, .. } = schedule;
        let mut data = vec![0; weights.bytes()];
        timed("pack weights", || weights.write(&mut data));
        let init = layout.init(&mut data);
        let failures = checks.iter().map(|check| check.failure(None).to_string()).collect();
        let footprint = Footprint { weights: data.len(), ..footprint };
        let interface = Interface {
            name,
            target,
            cpu: cpu.name(),
            inputs,
            outputs,
            tensor_bytes: own_tensors,
            footprint,
            weights_section,
            arena_section,
            max_threads,
            failures,
        };

        let mut parts = Parts { interface, module, titles, data };
        let exports = Exports {
            init: parts.add(init, "set_state"),
            run_apart: parts.add(layout.run_apart(entry), "pass_state"),
        };
        match cpu {
            Cpu::C(cpu) => parts.printed(exports, &cpu),
            Cpu::Wasm => {
                let run = parts.add(layout.run(entry), "pass_arena");
                parts.encoded([exports.init, run], options.strict)
            }
            Cpu::Machine(cpu, format) => {
                let run = parts.add(layout.run(entry), "pass_arena");
                parts.assembled(exports, run, &cpu, format, options.listing)
            }
        }
    }
}

/// All that goes into an object, a file of C or a module of WebAssembly.
struct Parts {
    interface: Interface,
    module: Module,
    titles: Vec<Title>,
    data: Vec<u8>,
}

impl Parts {
    fn add(&mut self, function: cwise_kernel::Function, symbol: &str) -> FunctionId {
        self.module.functions.push(function);
        self.titles.push(Title { name: format!("{}_{symbol}", self.interface.name), remark: String::new() });
        FunctionId(self.titles.len() as u32 - 1)
    }

    fn printed(self, exports: Exports, cpu: &cwise_c::Cpu) -> Result<Object> {
        let Parts { interface, module, titles, data } = self;
        if interface.footprint.ram().max(data.len()) > i32::MAX as usize {
            return Err(Error::new("a model in C has at most 2 GiB of weights, and as much RAM"));
        }
        let (text, has_floats) =
            timed("print C", || crate::source::source(&interface, module, &titles, exports, &data, cpu));
        Ok(Object { has_floats, ..Object::new(interface, text.into()) })
    }

    fn encoded(self, exports: [FunctionId; 2], is_strict: bool) -> Result<Object> {
        let Parts { mut interface, module, titles, data } = self;
        let names = Vec::from_iter(titles.into_iter().map(|title| title.name));
        let (bytes, addresses) =
            timed("encode", || crate::web::module(&mut interface, module, &names, exports, data, is_strict))?;
        Ok(Object { addresses, ..Object::new(interface, bytes) })
    }

    fn assembled(
        self,
        exports: Exports,
        run: FunctionId,
        cpu: &cwise_machine::Cpu,
        format: Format,
        lists: bool,
    ) -> Result<Object> {
        let Parts { mut interface, module, titles, data } = self;
        let names = Vec::from_iter(titles.into_iter().map(|title| title.name));
        let listing = lists.then(|| {
            let functions = names.iter().zip(cwise_machine::listing(module.clone(), cpu)).enumerate();
            functions.map(|(number, (name, text))| format!("{name}:\nfunction_{number}:\n{text}\n")).collect()
        });
        let callees = memory::callees(&module);
        let code =
            timed("assemble", || cwise_machine::compile(module, cpu, cwise_runtime::default_threads()));
        if code.bytes.len() > MAX_CODE_BYTES {
            return Err(Error::new(format!("an object holds at most {} MiB of code", MAX_CODE_BYTES >> 20)));
        }
        tracing::info!("{} bytes of code for {}, {} of weights", code.bytes.len(), cpu.name(), data.len());
        interface.footprint.code = Some(code.bytes.len());
        interface.footprint.stack = Some(memory::deepest_stack(&callees, &code.frames));

        let name = &interface.name;
        let exports = [("init", exports.init, 1), ("run", run, 4), ("run_apart", exports.run_apart, 5)];
        let contents = Contents {
            code: &code,
            names: &names,
            exports: &exports.map(|(end, function, arguments)| Export {
                name: format!("{name}_{end}"),
                function: function.0 as usize,
                arguments,
            }),
            data: &data,
            data_name: &format!("{name}_weights"),
            data_section: interface.weights_section.as_deref(),
        };
        let bytes = timed("object", || cwise_machine::object::write(&contents, cpu.architecture(), format));
        Ok(Object { listing, ..Object::new(interface, bytes) })
    }
}
