//! NumPy's arrays over the engine's own memory, and knowing a cache again when it comes back as an input.

use crate::arrays::{Buffer, Kind};
use cwise_driver::DType;
use cwise_engine::{Cache, Input, Output, View};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// The base of such an array, which keeps its memory alive.
#[pyclass(frozen, module = "cwise._native")]
struct Memory {
    output: Output,
    address: usize,
    typestr: Py<PyAny>,
}

#[pymethods]
impl Memory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", &self.typestr)?;
        interface.set_item("shape", PyTuple::new(py, self.output.as_input().shape())?)?;
        let is_read_only = matches!(self.output, Output::Cache(_));
        interface.set_item("data", (self.address, is_read_only))?;
        if let Output::Cache(cache) = &self.output {
            interface.set_item("strides", PyTuple::new(py, strides(cache))?)?;
        }
        Ok(interface)
    }
}

fn strides(cache: &Cache) -> Vec<usize> {
    let (_, capacity) = cache.place();
    (0..capacity.len())
        .map(|d| capacity[d + 1..].iter().product::<usize>() * cache.dtype().elem().bytes())
        .collect()
}

/// An array that has the output's memory, unless NumPy has no name of its own for its type.
pub fn array_of<'py>(py: Python<'py>, kind: &Kind, mut output: Output) -> PyResult<Bound<'py, PyAny>> {
    let Some(typestr) = kind.typestr(py) else {
        return Ok(kind.copy(py, &output.into_tensor().map_err(crate::raise)?)?.array);
    };
    let address = match &mut output {
        Output::Tensor(tensor) => tensor.bytes_mut().as_mut_ptr().expose_provenance(),
        Output::Cache(cache) => cache.place().0,
    };
    kind.as_array(Bound::new(py, Memory { output, address, typestr })?.into_any())
}

pub enum Argument {
    Dense(Buffer),
    Cache(Cache),
}

impl Argument {
    pub fn read(value: &Bound<PyAny>, kind: &Kind, name: &str) -> PyResult<Argument> {
        match kind.read_as_it_is(value)? {
            Some(buffer) if !buffer.is_read_only() => Ok(Argument::Dense(buffer)),
            buffer => match (whole_cache(value, kind)?, buffer) {
                (Some(cache), _) => Ok(Argument::Cache(cache)),
                (None, Some(buffer)) => Ok(Argument::Dense(buffer)),
                (None, None) => kind.read_converted(value, name).map(Argument::Dense),
            },
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Argument::Dense(buffer) => buffer.shape(),
            Argument::Cache(cache) => cache.shape(),
        }
    }

    /// None for a cache.
    pub fn view(&self, dtype: DType) -> Option<PyResult<View<'_>>> {
        if let Argument::Dense(buffer) = self { Some(buffer.view(dtype)) } else { None }
    }

    pub fn input(&self, dtype: DType) -> PyResult<Input<'_>> {
        match self {
            Argument::Dense(buffer) => buffer.view(dtype).map(Input::View),
            Argument::Cache(cache) => Ok(Input::Cache(cache)),
        }
    }
}

/// The cache that an array was made for. A view of that array has the array as its base, and so is none.
fn whole_cache(value: &Bound<PyAny>, kind: &Kind) -> PyResult<Option<Cache>> {
    if !kind.is_array_of_it(value)? {
        return Ok(None);
    }
    let base = value.getattr("base")?;
    let Some(Output::Cache(cache)) = base.cast::<Memory>().ok().map(|memory| &memory.get().output) else {
        return Ok(None);
    };
    // An array's shape and strides can be set.
    let sizes = |name: &str| value.getattr(name)?.extract::<Vec<usize>>();
    let is_as_made =
        sizes("shape")? == cache.shape() && sizes("strides").is_ok_and(|found| found == strides(cache));
    Ok((is_as_made && cache.dtype() == kind.dtype).then(|| cache.clone()))
}
