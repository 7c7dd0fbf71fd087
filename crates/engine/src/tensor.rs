//! Arrays that go in and out of a model.

use cwise_driver::tensor_info::describe;
use cwise_driver::{DType, Error, Result, TensorInfo};
use cwise_ir::{Bytes, Dense};
use std::fmt;

fn bytes_of(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.elem().bytes(), |bytes, &size| bytes.saturating_mul(size))
}

pub(crate) fn check_length(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    let wanted = bytes_of(dtype, shape);
    let found = bytes.len();
    if wanted == found {
        return Ok(());
    }
    let ty = describe(dtype, shape.iter().copied().map(Some));
    Err(Error::new(format!("tensor<{ty}> takes {wanted} bytes, not {found}")))
}

/// A dense, row-major array of little-endian elements.
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// The elements start at the first cache line in it, so that no vector access straddles two.
    storage: Vec<u8>,
}

pub(crate) const CACHE_LINE: usize = 64;

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut storage = vec![];
        let room = bytes_of(dtype, shape).saturating_add(CACHE_LINE);
        let too_large = |_| {
            Error::new(format!(
                "there is not enough memory for {}",
                describe(dtype, shape.iter().copied().map(Some))
            ))
        };
        storage.try_reserve_exact(room).map_err(too_large)?;
        cwise_runtime::prefer_huge_pages(&mut storage);
        storage.resize(room, 0);
        Ok(Tensor { dtype, shape: shape.to_vec(), storage })
    }

    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        check_length(dtype, shape, bytes)?;
        let mut tensor = Tensor::zeros(dtype, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    pub fn from_f32(shape: &[usize], values: &[f32]) -> Result<Tensor> {
        Tensor::from_bytes(
            DType::F32,
            shape,
            &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(),
        )
    }

    /// The elements, if they are `f32`.
    pub fn to_f32(&self) -> Option<Vec<f32>> {
        (self.dtype == DType::F32)
            .then(|| self.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn range(&self) -> std::ops::Range<usize> {
        let start = self.storage.as_ptr().align_offset(CACHE_LINE);
        start..start + self.storage.len() - CACHE_LINE
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.range()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let range = self.range();
        &mut self.storage[range]
    }

    #[doc(hidden)]
    pub fn from_dense(dense: &Dense) -> Result<Tensor> {
        let dtype = DType::of(dense.elem())
            .ok_or_else(|| Error::new(format!("a tensor cannot hold {}", dense.elem())))?;
        let mut tensor =
            Tensor::zeros(dtype, &dense.shape().iter().map(|&size| size as usize).collect::<Vec<_>>())?;
        dense.write(tensor.bytes_mut());
        Ok(tensor)
    }

    #[doc(hidden)]
    pub fn to_dense(&self) -> Dense {
        let shape: Vec<i64> = self.shape.iter().map(|&size| size as i64).collect();
        Dense::new(self.dtype.elem(), &shape, Bytes::new(self.bytes().to_vec()))
            .expect("as many bytes as the shape takes")
    }
}

/// Tensors of zeros. An open size counts as 0.
pub(crate) fn blanks(infos: &[TensorInfo]) -> Result<Vec<Tensor>> {
    let blank = |info: &TensorInfo| {
        Tensor::zeros(info.dtype, &info.shape.iter().map(|size| size.unwrap_or(0)).collect::<Vec<_>>())
    };
    infos.iter().map(blank).collect()
}

impl Clone for Tensor {
    fn clone(&self) -> Tensor {
        let mut copy =
            Tensor { dtype: self.dtype, shape: self.shape.clone(), storage: vec![0; self.storage.len()] };
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor<{}>", describe(self.dtype, self.shape.iter().copied().map(Some)))
    }
}
