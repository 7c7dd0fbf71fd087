//! One entry of a model, for inputs of any shapes that it allows.

use crate::cache::{Input, Output};
use crate::footprint::Footprint;
use crate::padded::{PaddedCode, PaddedScratch};
use crate::state::{Exact, State};
use crate::{Session, compile};
use cwise_driver::ranged::{Fit, Place, Ranged};
use cwise_driver::{Error, Model, Options, Result, TensorInfo};
use cwise_runtime::lock;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

/// How many programs are kept for exact shapes, each of which has its own arena, and how many padded ones.
const MAX_EXACT: usize = 16;
const MAX_PADDED: usize = 64;
/// A model with windows along an open size has its first few shapes compiled exactly. Most callers only ever give it
/// those, and padded code works on all of its capacities.
const FIRST_EXACT: usize = 4;
/// So does a later shape after so many calls, while there is room. By then its padding has cost about a compilation.
const CALLS_TO_EARN_EXACT: usize = 32;
/// How many shapes have their calls counted.
const MAX_COUNTED: usize = 1024;
/// How many ranges of shapes stay lowered.
const MAX_RANGES: usize = 16;

/// Runs a model on inputs of any shapes that it allows, from any number of threads. It compiles what a call needs, and
/// keeps that within [`Options::max_memory`]. All its code shares one copy of the weights.
pub struct Server {
    model: Arc<Model>,
    options: Options,
    inputs: Vec<TensorInfo>,
    state: Arc<State>,
    kept: Mutex<Kept>,
    /// Held while compiling, so threads that want the same code wait and share it.
    compiler: Mutex<Compiler>,
    idle: Mutex<Vec<PaddedScratch>>,
}

#[derive(Default)]
struct Compiler {
    /// The sizes that cannot stay open, for each pattern of sizes that are 0 or 1.
    fixed: HashMap<Vec<usize>, BTreeSet<Place>>,
    compilations: usize,
}

/// In each list, the one that was used last is last.
#[derive(Default)]
struct Kept {
    exact: Vec<Arc<Exact>>,
    padded: Vec<Arc<PaddedCode>>,
    ranges: Vec<Arc<Ranged>>,
    /// For shapes that code with padded windows has served, how often.
    calls: HashMap<Vec<Vec<usize>>, usize>,
    /// [`Kept::bytes`], as of the last change.
    counted_bytes: usize,
}

/// The code for one call.
pub enum Ready {
    Exact(Arc<Exact>),
    Padded(Arc<PaddedCode>, Fit),
}

impl Ready {
    /// Only their names and types count.
    pub fn outputs(&self) -> &[TensorInfo] {
        match self {
            Ready::Exact(exact) => exact.program.outputs(),
            Ready::Padded(code, _) => &code.ranged.outputs,
        }
    }

    /// `None` if they depend on the inputs' values.
    pub fn output_shapes(&self) -> Option<Vec<Vec<usize>>> {
        match self {
            Ready::Exact(exact) => exact.output_shapes.clone(),
            Ready::Padded(code, fit) => Some(code.output_shapes(fit)),
        }
    }

    /// Whether a run may never end.
    pub fn may_loop(&self) -> bool {
        match self {
            Ready::Exact(exact) => exact.program.may_loop(),
            Ready::Padded(code, _) => code.native.has_loops,
        }
    }
}

impl Server {
    /// The options' input shapes are not used.
    #[doc(hidden)]
    pub fn new(model: Arc<Model>, options: &Options, state: Arc<State>) -> Result<Server> {
        Ok(Server {
            inputs: model.inputs(options.entry.as_deref())?,
            options: model.sharing_weights(options),
            model,
            state,
            kept: Mutex::default(),
            compiler: Mutex::default(),
            idle: Mutex::default(),
        })
    }

    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// Runs the model on inputs in its own order.
    pub fn run(&self, inputs: &[Input]) -> Result<Vec<Output>> {
        self.run_ready(&self.prepare(&Vec::from_iter(inputs.iter().map(Input::shape)))?, inputs)
    }

    /// The inputs must have the shapes that the code was prepared for.
    #[doc(hidden)]
    pub fn run_ready(&self, ready: &Ready, inputs: &[Input]) -> Result<Vec<Output>> {
        for (info, input) in self.inputs.iter().zip(inputs) {
            info.check("input", input.dtype(), input.shape())?;
        }
        match ready {
            Ready::Exact(exact) => {
                let copies = inputs.iter().map(|input| match input {
                    Input::Cache(cache) => cache.to_tensor().map(Some),
                    Input::View(_) => Ok(None),
                });
                let copies = copies.collect::<Result<Vec<_>>>()?;
                let views = Vec::from_iter(inputs.iter().zip(&copies).map(|pair| match pair {
                    (Input::View(view), _) => view.clone(),
                    (_, copy) => copy.as_ref().expect("a cache's").view(),
                }));
                Ok(self
                    .run_exact(exact, |session| session.run_arrays(&views))?
                    .into_iter()
                    .map(Output::Tensor)
                    .collect())
            }
            Ready::Padded(code, fit) => {
                let idle = lock(&self.idle).pop();
                let mut scratch = code.scratch(idle)?;
                let mut run = || code.run(&mut scratch, fit, inputs);
                let reads_files = !code.native.constants.borrowed.is_empty();
                let outputs = if reads_files { self.model.origin.reading(run) } else { run() };
                self.put_back(scratch);
                outputs
            }
        }
    }

    /// One scratch is counted with the code. Those of further threads are kept as far as they fit.
    fn put_back(&self, scratch: PaddedScratch) {
        let kept = lock(&self.kept);
        let mut idle = lock(&self.idle);
        let further = || idle.iter().map(PaddedScratch::bytes).sum::<usize>();
        if idle.is_empty() || self.options.check_memory(kept.counted_bytes + further()).is_ok() {
            idle.push(scratch);
        }
    }

    /// Lends a session of this code that has the model's state.
    #[doc(hidden)]
    pub fn run_exact<T>(&self, exact: &Arc<Exact>, run: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let before = exact.program.stage_compilations();
        let outcome = self.state.run(exact, run);
        if exact.program.stage_compilations() != before {
            self.shrink(&mut lock(&self.kept), true);
        }
        outcome
    }

    /// The input shapes of each program, with capacities for those that are padded.
    #[doc(hidden)]
    pub fn compiled_shapes(&self) -> Vec<Vec<Vec<usize>>> {
        let kept = lock(&self.kept);
        let padded = kept.padded.iter().map(|code| {
            let shape = |dims: &Vec<Vec<_>>| {
                dims.iter()
                    .map(|parts| cwise_optimize::padding::Part::size(parts[0], &code.capacities) as usize)
                    .collect()
            };
            code.ranged.input_parts.iter().map(shape).collect()
        });
        kept.exact.iter().map(|exact| exact.shapes.clone()).chain(padded).collect()
    }

    /// The code for these shapes, if there is nothing to compile.
    #[doc(hidden)]
    pub fn ready(&self, shapes: &[&[usize]]) -> Option<Ready> {
        let kept = &mut *lock(&self.kept);
        if let Some(exact) = used(&mut kept.exact, |exact| exact.shapes == shapes) {
            return Some(Ready::Exact(exact));
        }
        let (ranged, fit) = fitting(&kept.ranges, shapes).filter(|_| shapes.len() == self.inputs.len())?;
        let code = used(&mut kept.padded, |code| {
            Arc::ptr_eq(&code.ranged, &ranged) && code.capacities == fit.capacities
        })?;
        used(&mut kept.ranges, |other| Arc::ptr_eq(other, &ranged));
        if ranged.template.follows_windows.contains(&true) && self.options.max_memory.is_none() {
            kept.count_call(shapes);
        }
        (!kept.has_earned_exact(shapes)).then_some(Ready::Padded(code, fit))
    }

    #[doc(hidden)]
    pub fn prepare(&self, shapes: &[&[usize]]) -> Result<Ready> {
        if let Some(ready) = self.ready(shapes) {
            return Ok(ready);
        }
        if shapes.len() != self.inputs.len() {
            return Err(Error::new(format!(
                "the model has {} inputs, not {}",
                self.inputs.len(),
                shapes.len()
            )));
        }
        for (info, shape) in self.inputs.iter().zip(shapes) {
            info.check("input", info.dtype, shape)?;
        }
        let mut compiler = lock(&self.compiler);
        if let Some(ready) = self.ready(shapes) {
            return Ok(ready);
        }
        let pattern = Vec::from_iter(shapes.iter().copied().flatten().map(|&size| size.min(2)));
        let mut fixed = compiler.fixed.get(&pattern).cloned().unwrap_or_default();
        let pads_windows = compiler.compilations >= FIRST_EXACT && !lock(&self.kept).has_earned_exact(shapes);
        let padded =
            self.model.origin.reading(|| Ok(self.compile_padded(shapes, &mut fixed, pads_windows)))?;
        let ready = padded.map_or_else(|| self.compile_exact(shapes), Ok)?;
        // Shapes that the model refuses tell nothing about its sizes.
        compiler.fixed.insert(pattern, fixed);
        compiler.compilations += 1;
        self.keep(&ready);
        Ok(ready)
    }

    /// Whatever keeps this from working is left for exact shapes to get past, or to explain.
    fn compile_padded(
        &self,
        shapes: &[&[usize]],
        fixed: &mut BTreeSet<Place>,
        pads_windows: bool,
    ) -> Option<Ready> {
        let known = fitting(&lock(&self.kept).ranges, shapes);
        let (ranged, fit, padded) = match known {
            Some((ranged, fit)) => (ranged, fit, None),
            None => {
                let (ranged, padded) = Ranged::new(&self.model, &self.options, shapes, fixed)?;
                let fit = ranged.fit(shapes)?;
                let ranged = Arc::new(ranged);
                lock(&self.kept).ranges.push(ranged.clone());
                (ranged, fit, Some(padded))
            }
        };
        if !pads_windows && ranged.template.follows_windows.contains(&true) {
            return None;
        }
        let padded = padded.or_else(|| ranged.template.padded(self.model.table, &fit.capacities).ok())?;
        let code =
            PaddedCode::compile(ranged, fit.capacities.clone(), padded, self.model.table, &self.options);
        let code = code.inspect_err(|error| tracing::info!("these shapes cannot be padded: {error}")).ok()?;
        Some(Ready::Padded(Arc::new(code), fit))
    }

    fn compile_exact(&self, shapes: &[&[usize]]) -> Result<Ready> {
        let mut options = self.options.clone();
        options.input_shapes = shapes.iter().map(|shape| Some(shape.to_vec())).collect();
        // Most callers of a model with an open batch only ever give it 1, which then has the packing that suits it best.
        let varies = |(info, shape): (&TensorInfo, &&[usize])| {
            info.shape.iter().zip(*shape).any(|(declared, &size)| declared.is_none() && size != 1)
                || !info.has_rank
        };
        options.calling.varies_sizes = self.inputs.iter().zip(shapes).any(varies);
        Ok(Ready::Exact(Arc::new(Exact::new(compile(&self.model, &options)?, shapes))))
    }

    fn keep(&self, new: &Ready) {
        let kept = &mut *lock(&self.kept);
        match new {
            Ready::Exact(exact) => kept.exact.push(exact.clone()),
            Ready::Padded(code, _) => {
                if used(&mut kept.ranges, |ranged| Arc::ptr_eq(ranged, &code.ranged)).is_none() {
                    kept.ranges.push(code.ranged.clone());
                }
                kept.padded.push(code.clone());
            }
        }
        kept.exact.drain(..kept.exact.len().saturating_sub(MAX_EXACT));
        kept.padded.drain(..kept.padded.len().saturating_sub(MAX_PADDED));
        kept.ranges.drain(..kept.ranges.len().saturating_sub(MAX_RANGES));
        kept.padded.retain(|code| kept.ranges.iter().any(|ranged| Arc::ptr_eq(ranged, &code.ranged)));
        self.shrink(kept, matches!(new, Ready::Exact(_)));
    }

    /// Drops what was used longest ago until all fits: first the code for single shapes. The newest code stays, which
    /// `is_exact` or padded.
    fn shrink(&self, kept: &mut Kept, is_exact: bool) {
        while kept.exact.len() + kept.padded.len() > 1 && self.options.check_memory(kept.bytes()).is_err() {
            if kept.exact.len() > usize::from(is_exact) {
                kept.exact.remove(0);
            } else {
                kept.padded.remove(0);
                // They are as large as any code has needed.
                lock(&self.idle).clear();
            }
        }
        kept.counted_bytes = kept.bytes();
        lock(&self.idle).truncate(1);
    }
}

fn owned(shapes: &[&[usize]]) -> Vec<Vec<usize>> {
    shapes.iter().map(|shape| shape.to_vec()).collect()
}

impl Kept {
    fn count_call(&mut self, shapes: &[&[usize]]) {
        if self.calls.len() >= MAX_COUNTED {
            self.calls.clear();
        }
        *self.calls.entry(owned(shapes)).or_default() += 1;
    }

    fn has_earned_exact(&self, shapes: &[&[usize]]) -> bool {
        !self.calls.is_empty()
            && self.exact.len() < MAX_EXACT
            && self.calls.get(&owned(shapes)).is_some_and(|&calls| calls >= CALLS_TO_EARN_EXACT)
    }

    /// Those of the weights, the code and the memory that it runs in.
    fn bytes(&self) -> usize {
        let mut footprint = Footprint::default();
        for exact in &self.exact {
            exact.program.count(&mut footprint);
            footprint.add_bytes(exact.arena_bytes());
        }
        for code in &self.padded {
            footprint.add_code(&code.native);
        }
        let most =
            |bytes: fn(&PaddedCode) -> usize| self.padded.iter().map(|code| bytes(code)).max().unwrap_or(0);
        footprint.bytes() + most(|code| code.native.arena_bytes) + most(|code| code.staging_bytes)
    }
}

/// Finds an item, and moves it to the end.
fn used<T>(list: &mut [Arc<T>], is_wanted: impl Fn(&Arc<T>) -> bool) -> Option<Arc<T>> {
    let at = list.iter().rposition(is_wanted)?;
    list[at..].rotate_left(1);
    list.last().cloned()
}

fn fitting(ranges: &[Arc<Ranged>], shapes: &[&[usize]]) -> Option<(Arc<Ranged>, Fit)> {
    ranges.iter().rev().find_map(|ranged| Some((ranged.clone(), ranged.fit(shapes)?)))
}
