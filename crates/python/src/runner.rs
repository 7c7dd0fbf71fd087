//! The callable: one entry of a model, which takes and gives NumPy's arrays.
//!
//! A lock that can be held for long is only awaited while detached from the interpreter. A fork waits for
//! every lock, and its caller is attached, so no lock is held across anything that needs the interpreter.

use crate::arrays::{Blank, Few, Kind};
use crate::files::{Options, Source};
use crate::rooms::Rooms;
use crate::shared::{Argument, array_of};
use crate::wired::{Wired, WithArrays};
use crate::{raise, signals};
use cwise_driver::{Error, TensorInfo};
use cwise_engine::{Ready, Server};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use std::sync::Arc;

type Shapes = Vec<Vec<usize>>;

/// What a model keeps between calls, for all its entries and shapes.
#[pyclass(frozen, module = "cwise._native")]
#[derive(Default)]
pub struct State(Arc<cwise_engine::State>);

#[pymethods]
impl State {
    #[new]
    fn new() -> State {
        State::default()
    }

    fn reset(&self, py: Python) {
        py.detach(|| self.0.reset());
    }

    /// Resets the state of an entry's recurrent ops alone, as LiteRT does.
    fn reset_variable_tensors(&self, py: Python, source: &Source, entry: Option<&str>) -> PyResult<()> {
        let reset = || {
            cwise_driver::tflite::lasting_state(&source.0.graph, entry)
                .map(|lasting| self.0.reset_all_but(lasting))
        };
        py.detach(reset).map_err(raise)
    }
}

#[pyclass(frozen, subclass, module = "cwise._native")]
pub struct Runner {
    pub server: Server,
    inputs: Vec<(TensorInfo, Kind)>,
    /// Only lowering tells all their types.
    outputs: PyOnceLock<Vec<(Kind, Rooms)>>,
    /// Not if the user has limited its memory.
    keeps_rooms: bool,
}

#[pymethods]
impl Runner {
    #[new]
    fn new(py: Python, source: &Source, options: &Options, state: &State) -> PyResult<Runner> {
        let mut options = options.0.clone();
        options.interruptible = true;
        let server = Server::new(source.0.clone(), &options, state.0.clone()).map_err(raise)?;
        let inputs = server.inputs().iter().map(|info| Kind::new(py, info).map(|kind| (info.clone(), kind)));
        let keeps_rooms = options.max_memory.is_none();
        Ok(Runner {
            inputs: inputs.collect::<PyResult<_>>()?,
            outputs: PyOnceLock::new(),
            keeps_rooms,
            server,
        })
    }

    /// Compiles for these input shapes, and gives the outputs' unless they depend on values. If it `wires`, it also gives a
    /// call with its arrays, unless the code serves other shapes too.
    #[pyo3(signature = (shapes, wires=false))]
    fn _prepare<'py>(
        this: &Bound<'py, Self>,
        shapes: Shapes,
        wires: bool,
    ) -> PyResult<(Option<Shapes>, Option<WithArrays<'py>>)> {
        let runner = this.get();
        let ready = runner.prepare(this.py(), &Vec::from_iter(shapes.iter().map(Vec::as_slice)))?;
        let output_shapes = ready.output_shapes();
        let Some(fixed) = output_shapes.as_ref().filter(|_| wires && matches!(ready, Ready::Exact(_))) else {
            return Ok((output_shapes, None));
        };
        let kinds = runner
            .inputs
            .iter()
            .map(|(_, kind)| kind)
            .chain(runner.output_kinds(this.py(), &ready)?.iter().map(|(kind, _)| kind));
        let wired = Wired::new(this, ready, kinds.zip(shapes.iter().chain(fixed)), shapes.len())?;
        Ok((output_shapes, Some(wired)))
    }

    fn _cached_shapes(&self) -> Vec<Vec<Vec<usize>>> {
        self.server.compiled_shapes()
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        let arguments = self.arguments(args, kwargs)?;
        let ready = self.prepare(py, &Few::from_iter(arguments.iter().map(Argument::shape)))?;
        let kinds = self.output_kinds(py, &ready)?;
        let typed = || arguments.iter().zip(self.inputs.iter().map(|(_, kind)| kind.dtype));

        let results: Few<_> = if let Ready::Exact(exact) = &ready
            && let Some(shapes) = &exact.output_shapes
            && let Some(views) =
                typed().map(|(argument, dtype)| argument.view(dtype)).collect::<Option<PyResult<Few<_>>>>()
        {
            let blanks = kinds.iter().zip(shapes).map(|((kind, rooms), shape)| {
                if self.keeps_rooms {
                    rooms.blank(py, kind, shape)
                } else {
                    kind.blank(&PyTuple::new(py, shape)?)
                }
            });
            let (views, mut blanks) = (views?, blanks.collect::<PyResult<Few<_>>>()?);
            let mut outputs = blanks.iter_mut().map(Blank::view_mut).collect::<PyResult<Few<_>>>()?;
            run(py, &ready, || {
                self.server.run_exact(exact, |session| session.run_views(&views, &mut outputs))
            })?;
            drop(outputs);
            blanks.iter().map(|blank| blank.array.clone()).collect()
        } else {
            let inputs =
                typed().map(|(argument, dtype)| argument.input(dtype)).collect::<PyResult<Vec<_>>>()?;
            let outputs = run(py, &ready, || self.server.run_ready(&ready, &inputs))?;
            kinds
                .iter()
                .zip(outputs)
                .map(|((kind, _), output)| array_of(py, kind, output))
                .collect::<PyResult<_>>()?
        };
        match &results[..] {
            [only] => Ok(only.clone()),
            all => Ok(PyTuple::new(py, all)?.into_any()),
        }
    }
}

impl Runner {
    fn arguments<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Few<Argument>> {
        let misfit = |problem: String| {
            let names = Vec::from_iter(self.inputs.iter().map(|(info, _)| &info.name));
            PyTypeError::new_err(format!("{problem}; the model takes {names:?}"))
        };
        if args.len() > self.inputs.len() {
            return Err(misfit(format!("{} inputs are too many", args.len())));
        }
        let mut values: Few<_> = args.iter().map(Some).collect();
        values.resize(self.inputs.len(), None);
        for (key, value) in kwargs.into_iter().flatten() {
            let name: &str = key.extract()?;
            let numbered = || name.strip_prefix("arr_")?.parse().ok().filter(|&at: &usize| at < values.len());
            let at = self.inputs.iter().position(|(info, _)| info.name == name).or_else(numbered);
            if values[at.ok_or_else(|| misfit(format!("there is no input {name:?}")))?]
                .replace(value)
                .is_some()
            {
                return Err(misfit(format!("the input {name:?} is given twice")));
            }
        }
        let read = |(value, (info, kind)): (&Option<Bound<'py, PyAny>>, &(TensorInfo, Kind))| match value {
            Some(value) => Argument::read(value, kind, &info.name),
            None => Err(misfit(format!("the input {:?} is missing", info.name))),
        };
        values.iter().zip(&self.inputs).map(read).collect()
    }

    fn prepare(&self, py: Python, shapes: &[&[usize]]) -> PyResult<Ready> {
        self.server.ready(shapes).map_or_else(|| py.detach(|| self.server.prepare(shapes)).map_err(raise), Ok)
    }

    /// They are made outside the cell, so that no fork finds that half filled.
    fn output_kinds(&self, py: Python, ready: &Ready) -> PyResult<&[(Kind, Rooms)]> {
        if self.outputs.get(py).is_none() {
            let kinds = ready.outputs().iter().map(|info| Ok((Kind::new(py, info)?, Rooms::default())));
            let kinds = kinds.collect::<PyResult<_>>()?;
            _ = self.outputs.set(py, kinds);
        }
        Ok(self.outputs.get(py).expect("it was just set"))
    }
}

/// A run that is interrupted leaves the state as it was. So where the signal raises nothing, as on any thread
/// but the main one, the run starts again.
pub fn run<T: Send>(
    py: Python,
    ready: &Ready,
    mut run: impl FnMut() -> Result<T, Error> + Send,
) -> PyResult<T> {
    loop {
        let interrupts = cwise_engine::interrupts();
        if ready.may_loop() {
            signals::relay(py);
            py.check_signals()?;
        }
        match py.detach(&mut run) {
            Err(_) if cwise_engine::interrupts() != interrupts => continue,
            outcome => return outcome.map_err(raise),
        }
    }
}
