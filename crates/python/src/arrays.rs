//! NumPy's arrays as tensors, through the buffer protocol.

use crate::raise;
use cwise_driver::{DType, TensorInfo};
use cwise_engine::{Tensor, View, ViewMut};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;

/// Room for the inputs or outputs of most models.
pub type Few<T> = SmallVec<[T; 4]>;

/// The memory of a dense, row-major array, which can be neither freed nor resized while this lives.
pub struct Buffer {
    raw: Box<ffi::Py_buffer>,
}

// SAFETY: the description never changes, and only dropping it needs the interpreter.
unsafe impl Send for Buffer {}
// SAFETY: likewise.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn new(array: &Bound<PyAny>, flags: std::ffi::c_int) -> PyResult<Buffer> {
        let mut raw = Box::new(ffi::Py_buffer::new());
        // SAFETY: the object is live, and the box keeps the description in one place until it is released.
        match unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), &mut *raw, flags | ffi::PyBUF_C_CONTIGUOUS) } {
            0 => Ok(Buffer { raw }),
            _ => Err(PyErr::fetch(array.py())),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self.raw.ndim {
            0 => &[],
            // SAFETY: a contiguous buffer has a size for each dimension, and none is negative.
            rank => unsafe { std::slice::from_raw_parts(self.raw.shape.cast(), rank as usize) },
        }
    }

    fn bytes(&self) -> &[u8] {
        match self.raw.len {
            0 => &[],
            // SAFETY: a contiguous buffer is this many bytes. As for NumPy's own functions, it is the user's part not
            // to write them meanwhile, and no value of theirs takes generated code outside its buffers.
            length => unsafe { std::slice::from_raw_parts(self.raw.buf.cast(), length as usize) },
        }
    }

    pub fn view(&self, dtype: DType) -> PyResult<View<'_>> {
        View::from_bytes(dtype, self.shape(), self.bytes()).map_err(raise)
    }

    fn parts(&mut self) -> (&[usize], &mut [u8]) {
        assert!(!self.is_read_only());
        let bytes = match self.raw.len {
            0 => &mut [],
            // SAFETY: as in `bytes`, and it is writable. Only an array that was made for one output is written.
            length => unsafe { std::slice::from_raw_parts_mut(self.raw.buf.cast(), length as usize) },
        };
        (self.shape(), bytes)
    }

    pub fn view_mut(&mut self, dtype: DType) -> PyResult<ViewMut<'_>> {
        let (shape, bytes) = self.parts();
        ViewMut::from_bytes(dtype, shape, bytes).map_err(raise)
    }

    pub fn to_tensor(&self, dtype: DType) -> PyResult<Tensor> {
        Tensor::from_bytes(dtype, self.shape(), self.bytes()).map_err(raise)
    }

    pub fn is_read_only(&self) -> bool {
        self.raw.readonly != 0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it was got once, and this thread is attached.
        Python::attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.raw) })
    }
}

pub fn is_only_reference(array: &Bound<PyAny>) -> bool {
    // SAFETY: the object is live, and this thread is attached.
    unsafe { ffi::Py_REFCNT(array.as_ptr()) == 1 }
}

/// NumPy's counterpart of the type of an input or output.
///
/// It holds all that it needs of Python. A static that is filled at its first use would hang a fork made meanwhile.
pub struct Kind {
    pub dtype: DType,
    is_quantized: bool,
    numpy: Py<PyAny>,
    ndarray: Py<PyAny>,
    empty: Py<PyAny>,
    asarray: Py<PyAny>,
    typestr: Option<Py<PyAny>>,
    prepare: Py<PyAny>,
    dtype_key: Py<PyString>,
}

impl Kind {
    pub fn new(py: Python, info: &TensorInfo) -> PyResult<Kind> {
        let arrays = py.import("cwise._arrays")?;
        let numpy = py.import("numpy")?;
        let dtype = arrays.call_method1("dtype", (format!("{:?}", info.dtype),))?;
        let is_numpys_own = dtype.getattr("isbuiltin")?.eq(1)?;
        Ok(Kind {
            typestr: is_numpys_own.then(|| dtype.getattr("str").map(Bound::unbind)).transpose()?,
            asarray: numpy.getattr("asarray")?.unbind(),
            dtype: info.dtype,
            is_quantized: info.quantization.is_some(),
            numpy: dtype.unbind(),
            ndarray: numpy.getattr("ndarray")?.unbind(),
            empty: numpy.getattr("empty")?.unbind(),
            prepare: arrays.getattr("prepare")?.unbind(),
            dtype_key: PyString::intern(py, "dtype").unbind(),
        })
    }

    pub fn is_array_of_it(&self, value: &Bound<PyAny>) -> PyResult<bool> {
        Ok(value.get_type().is(&self.ndarray) && value.getattr(&self.dtype_key)?.is(&self.numpy))
    }

    /// The elements of a dense array of this type.
    pub fn read_as_it_is<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Option<Buffer>> {
        Ok(if self.is_array_of_it(value)? { Buffer::new(value, 0).ok() } else { None })
    }

    /// The elements of anything else that can be the input called `name`. They are copied only if they have to be.
    pub fn read_converted<'py>(&self, value: &Bound<'py, PyAny>, name: &str) -> PyResult<Buffer> {
        Buffer::new(&self.prepare.bind(value.py()).call1((value, &self.numpy, name, self.is_quantized))?, 0)
    }

    /// How the array interface names the type, if it can.
    pub fn typestr(&self, py: Python) -> Option<Py<PyAny>> {
        self.typestr.as_ref().map(|text| text.clone_ref(py))
    }

    pub fn as_array<'py>(&self, memory: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.asarray.bind(memory.py()).call1((memory,))
    }

    pub fn blank<'py>(&self, shape: &Bound<'py, PyTuple>) -> PyResult<Blank<'py>> {
        self.to_fill(self.empty.bind(shape.py()).call1((shape, &self.numpy))?)
    }

    /// An array in the bytes of another, from `start` on.
    pub fn within<'py>(
        &self,
        shape: &Bound<'py, PyTuple>,
        room: &Py<PyAny>,
        start: usize,
    ) -> PyResult<Blank<'py>> {
        self.to_fill(self.ndarray.bind(shape.py()).call1((shape, &self.numpy, room, start))?)
    }

    pub fn aligned_zeros<'py>(&self, py: Python<'py>, shape: &[usize]) -> PyResult<Blank<'py>> {
        self.to_fill(py.import("cwise._arrays")?.call_method1("aligned_zeros", (shape, &self.numpy))?)
    }

    fn to_fill<'py>(&self, array: Bound<'py, PyAny>) -> PyResult<Blank<'py>> {
        Ok(Blank { buffer: Buffer::new(&array, ffi::PyBUF_WRITABLE)?, array, dtype: self.dtype })
    }

    pub fn copy<'py>(&self, py: Python<'py>, tensor: &Tensor) -> PyResult<Blank<'py>> {
        let mut blank = self.blank(&PyTuple::new(py, tensor.shape())?)?;
        blank.buffer.parts().1.copy_from_slice(tensor.bytes());
        Ok(blank)
    }
}

/// A new array, which nobody else has seen.
pub struct Blank<'py> {
    pub array: Bound<'py, PyAny>,
    pub buffer: Buffer,
    dtype: DType,
}

impl Blank<'_> {
    pub fn view_mut(&mut self) -> PyResult<ViewMut<'_>> {
        self.buffer.view_mut(self.dtype)
    }
}
