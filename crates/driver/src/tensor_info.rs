//! The description of a model's input or output.

use crate::{Error, Result};
use cwise_ir::{Elem, FloatKind, OPEN, Type};
use std::fmt;

macro_rules! dtypes {
    ($($dtype:ident $elem:expr;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType { $($dtype,)* }

        impl DType {
            #[doc(hidden)]
            pub fn elem(self) -> Elem {
                match self { $(DType::$dtype => $elem,)* }
            }

            #[doc(hidden)]
            pub fn of(elem: Elem) -> Option<DType> {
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
    /// The model's name for each dimension, such as `batch`, where it has one.
    pub size_names: Vec<Option<String>>,
    /// Whether the model says how many dimensions it has. If not, `shape` is empty and any shape fits.
    pub has_rank: bool,
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    #[doc(hidden)]
    pub fn new(name: String, ty: &Type) -> Result<TensorInfo> {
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
        let size_names = vec![None; ty.dims().unwrap_or_default().len()];
        Ok(TensorInfo { name, dtype, shape, size_names, has_rank: ty.dims().is_some(), quantization })
    }

    /// The shape, unless a size is open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect::<Option<_>>().filter(|_| self.has_rank)
    }

    /// Refuses a tensor of another type or shape. `role` says what this is to the model.
    #[doc(hidden)]
    pub fn check(&self, role: &str, dtype: DType, shape: &[usize]) -> Result<()> {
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

/// As in `?x3xf32`.
pub fn describe(dtype: DType, shape: impl Iterator<Item = Option<usize>>) -> String {
    shape.map(|size| size.map_or("?x".into(), |size| format!("{size}x"))).chain([dtype.to_string()]).collect()
}
