//! Results that later calls make longer in place, such as the keys and values of a decoder.

use crate::grid::Grid;
use crate::native::no_memory;
use crate::{Tensor, View};
use cwise_driver::{DType, Result};
use cwise_runtime::{Buffer, Locked, lock};
use std::sync::{Arc, Mutex};

/// A result that is the start of a larger block of memory. A [`Server`](crate::Server) that gets it back adds the next
/// rows behind it, and gives a longer cache. Its own elements never change, so it can be kept, and be given again: then
/// it is copied.
#[derive(Clone)]
pub struct Cache {
    pub(crate) block: Arc<Block>,
    shape: Vec<usize>,
}

pub(crate) struct Block {
    dtype: DType,
    pub capacity: Vec<usize>,
    address: usize,
    memory: Mutex<Buffer>,
    /// The shape of the cache that may grow, which has only zeros around it. There is none while a call writes there.
    growing: Mutex<Option<Vec<usize>>>,
}

impl Block {
    /// One of zeros.
    pub fn new(dtype: DType, capacity: Vec<usize>) -> Result<Arc<Block>> {
        let memory =
            Buffer::zeroed(capacity.iter().product::<usize>() * dtype.elem().bytes()).map_err(no_memory)?;
        let address = memory.as_ptr().expose_provenance();
        Ok(Arc::new(Block { dtype, capacity, address, memory: memory.into(), growing: Mutex::default() }))
    }

    pub fn memory(&self) -> Locked<'_, Buffer> {
        lock(&self.memory)
    }

    /// Its start, which a call has just filled.
    pub fn filled(self: Arc<Block>, shape: Vec<usize>) -> Cache {
        *lock(&self.growing) = Some(shape.clone());
        Cache { block: self, shape }
    }
}

impl Cache {
    pub fn dtype(&self) -> DType {
        self.block.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A dense copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype(), &self.shape)?;
        self.copy_to(tensor.bytes_mut(), &self.shape);
        Ok(tensor)
    }

    /// The address of its first element, and the shape of the dense block that it is the start of.
    #[doc(hidden)]
    pub fn place(&self) -> (usize, &[usize]) {
        (self.block.address, &self.block.capacity)
    }

    /// Takes the right to write behind it, which only one call can have.
    pub(crate) fn claim(&self) -> bool {
        lock(&self.block.growing).take_if(|shape| *shape == self.shape).is_some()
    }

    fn copy_to(&self, to: &mut [u8], capacity: &[usize]) {
        Grid::new(self.dtype(), &self.shape).copy(&self.block.memory(), &self.block.capacity, to, capacity);
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "cache<{}>",
            cwise_driver::tensor_info::describe(self.dtype(), self.shape.iter().copied().map(Some))
        )
    }
}

/// What a [`Server`](crate::Server) takes.
#[derive(Clone, Debug)]
pub enum Input<'a> {
    View(View<'a>),
    Cache(&'a Cache),
}

/// What a [`Server`](crate::Server) gives.
#[derive(Clone, Debug)]
pub enum Output {
    Tensor(Tensor),
    Cache(Cache),
}

impl Input<'_> {
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Input::View(view) => crate::view::Array::dtype(view),
            Input::Cache(cache) => cache.dtype(),
        }
    }

    #[doc(hidden)]
    pub fn shape(&self) -> &[usize] {
        match self {
            Input::View(view) => crate::view::Array::shape(view),
            Input::Cache(cache) => cache.shape(),
        }
    }

    /// Copies it to the start of a dense block of this shape.
    pub(crate) fn copy_to(&self, to: &mut [u8], capacity: &[usize]) {
        match self {
            Input::View(view) => Grid::new(self.dtype(), self.shape()).copy(
                crate::view::Array::bytes(view),
                self.shape(),
                to,
                capacity,
            ),
            Input::Cache(cache) => cache.copy_to(to, capacity),
        }
    }
}

impl Output {
    /// For the next call.
    pub fn as_input(&self) -> Input<'_> {
        match self {
            Output::Tensor(tensor) => Input::View(tensor.view()),
            Output::Cache(cache) => Input::Cache(cache),
        }
    }

    /// A cache is copied for this.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Output::Tensor(tensor) => Ok(tensor),
            Output::Cache(cache) => cache.to_tensor(),
        }
    }
}

impl<'a> From<View<'a>> for Input<'a> {
    fn from(view: View<'a>) -> Input<'a> {
        Input::View(view)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Input<'a> {
        Input::View(tensor.view())
    }
}
