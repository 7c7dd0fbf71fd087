//! Compiles TFLite, TensorFlow and JAX models to native code, in milliseconds.
//!
//! ```
//! # fn main() -> Result<(), cwise::Error> {
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits.tflite");
//! let program = cwise::load(path)?.compile(&cwise::Options::default())?;
//! let input = &program.inputs()[0];
//! let blank = cwise::Tensor::zeros(input.dtype, &input.fixed_shape().unwrap())?;
//! let scores = program.session()?.run(&[blank])?;
//! assert_eq!(scores[0].to_f32().unwrap().len(), 10);
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "build")]
pub mod build;
mod model;

pub use cwise_driver::{
    DType, Device, Engine, Error, Objective, Options, Precision, Quantization, Rules, TensorInfo,
};
pub use cwise_engine::{Cache, Element, Input, Output, Program, Server, Session, Tensor, View, ViewMut};
pub use cwise_export::{
    ConvertOptions, Converted, LayerError, QuantizeMode, QuantizeOptions, Quantized, Runtime,
};
pub use cwise_object::{Footprint, Object, Target};
pub use model::{Model, load, load_bytes, load_graph_def};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;
