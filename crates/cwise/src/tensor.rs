//! Arrays that go in and out of a model, and their descriptions.

use crate::{Error, Result};
use cwise_ir::{Bytes, Dense, Elem, FloatKind, OPEN, Type};
use std::fmt;

macro_rules! dtypes {
    ($($dtype:ident $elem:expr;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType { $($dtype,)* }

        impl DType {
            pub(crate) fn elem(self) -> Elem {
                match self { $(DType::$dtype => $elem,)* }
            }

            pub(crate) fn of(elem: Elem) -> Option<DType> {
                [$(DType::$dtype,)*].into_iter().find(|dtype| dtype.elem() == elem)
            }
        }
    };
}

dtypes! {
    Bool Elem::Bool;
    I8 Elem::Int(8);
    I16 Elem::Int(16);
    I32 Elem::Int(32);
    I64 Elem::Int(64);
    U8 Elem::UInt(8);
    U16 Elem::UInt(16);
    U32 Elem::UInt(32);
    U64 Elem::UInt(64);
    F16 Elem::F16;
    BF16 Elem::BF16;
    F32 Elem::F32;
    F64 Elem::F64;
    Complex64 Elem::Complex(FloatKind::F32);
    Complex128 Elem::Complex(FloatKind::F64);
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elem().fmt(f)
    }
}

/// The stored integer `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantization {
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
    /// The dimension along which they vary, if there are several.
    pub axis: Option<usize>,
}

/// An input or output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The model's name for it, or else `arr_N`.
    pub name: String,
    pub dtype: DType,
    /// `None` stands for a size that the model leaves open.
    pub shape: Vec<Option<usize>>,
    /// Whether the model says how many dimensions it has. If not, `shape` is empty and any shape fits.
    pub has_rank: bool,
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    pub(crate) fn new(name: String, ty: &Type) -> Result<TensorInfo> {
        let Some(dtype) = ty.as_tensor().and_then(|tensor| DType::of(tensor.elem)) else {
            return Err(Error::new(format!(
                "{name:?} has the type {ty}, which an input or output cannot have"
            )));
        };
        let quantization = ty.quant().map(|quant| Quantization {
            scales: quant.scales.clone(),
            zero_points: quant.zero_points.clone(),
            axis: quant.axis.map(|axis| axis as usize),
        });
        let shape = ty
            .dims()
            .unwrap_or_default()
            .iter()
            .map(|&size| (size != OPEN).then_some(size as usize))
            .collect();
        Ok(TensorInfo { name, dtype, shape, has_rank: ty.dims().is_some(), quantization })
    }

    /// The shape, unless a size is open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect::<Option<_>>().filter(|_| self.has_rank)
    }

    /// Refuses a tensor of another type or shape. `role` says what this is to the model.
    pub(crate) fn check(&self, role: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        let fits = |(wanted, size): (&Option<usize>, &usize)| wanted.is_none_or(|wanted| wanted == *size);
        if dtype == self.dtype
            && (!self.has_rank || shape.len() == self.shape.len())
            && self.shape.iter().zip(shape).all(fits)
        {
            return Ok(());
        }
        let wanted = describe(self.dtype, self.shape.iter().copied());
        let found = describe(dtype, shape.iter().copied().map(Some));
        Err(Error::new(format!("the {role} {:?} must be {wanted}, but is {found}", self.name)))
    }
}

pub(crate) fn describe(dtype: DType, shape: impl Iterator<Item = Option<usize>>) -> String {
    shape.map(|size| size.map_or("?x".into(), |size| format!("{size}x"))).chain([dtype.to_string()]).collect()
}

fn bytes_of(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.elem().bytes(), |bytes, &size| bytes.saturating_mul(size))
}

pub(crate) fn check_length(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    let (wanted, found) = (bytes_of(dtype, shape), bytes.len());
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

const CACHE_LINE: usize = 64;

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let (mut storage, room) = (vec![], bytes_of(dtype, shape).saturating_add(CACHE_LINE));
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
