//! A call whose arrays are the same each time, as in LiteRT's `invoke`. It looks nothing up and allocates nothing.

use crate::arrays::{Buffer, Few, Kind};
use crate::runner::{Runner, run};
use cwise_driver::DType;
use cwise_engine::Ready;
use pyo3::prelude::*;

#[pyclass(module = "cwise._native")]
pub struct Wired {
    runner: Py<Runner>,
    /// Code for exact shapes.
    ready: Ready,
    inputs: Vec<(Buffer, DType)>,
    outputs: Vec<(Buffer, DType)>,
}

/// The arrays are new and zero: first the inputs, then the outputs.
pub type WithArrays<'py> = (Wired, Vec<Bound<'py, PyAny>>);

impl Wired {
    pub fn new<'a, 'py>(
        runner: &Bound<'py, Runner>,
        ready: Ready,
        ports: impl Iterator<Item = (&'a Kind, &'a Vec<usize>)>,
        input_count: usize,
    ) -> PyResult<WithArrays<'py>> {
        let mut arrays = vec![];
        let mut inputs = vec![];
        for (kind, shape) in ports {
            let zeros = kind.aligned_zeros(runner.py(), shape)?;
            arrays.push(zeros.array);
            inputs.push((zeros.buffer, kind.dtype));
        }
        let outputs = inputs.split_off(input_count);
        Ok((Wired { runner: runner.clone().unbind(), ready, inputs, outputs }, arrays))
    }

    fn call(&mut self, py: Python) -> PyResult<()> {
        let Ready::Exact(exact) = &self.ready else { unreachable!("only such code is wired") };
        let inputs =
            self.inputs.iter().map(|(buffer, dtype)| buffer.view(*dtype)).collect::<PyResult<Few<_>>>()?;
        let outputs = self.outputs.iter_mut().map(|(buffer, dtype)| buffer.view_mut(*dtype));
        let mut outputs = outputs.collect::<PyResult<Few<_>>>()?;
        let server = &self.runner.get().server;
        run(py, &self.ready, || server.run_exact(exact, |session| session.run_views(&inputs, &mut outputs)))
    }
}

#[pymethods]
impl Wired {
    /// Tells whether it ran. It does not if another thread is running it, as one may have been at a fork.
    fn run(this: &Bound<Wired>) -> PyResult<bool> {
        let Ok(mut wired) = this.try_borrow_mut() else { return Ok(false) };
        wired.call(this.py()).map(|()| true)
    }
}
