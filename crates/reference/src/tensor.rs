//! The evaluator's values: one 64-bit word for each element, whatever its type.

use crate::scalar::Function;
use cwise_ir::{Dense, Elem, Layout, Result, ensure};
use std::rc::Rc;

/// At eight bytes each, this many elements take 8 GiB.
const MAX_COUNT: i64 = 1 << 30;

#[derive(Clone)]
pub struct Tensor {
    pub elem: Elem,
    pub dims: Vec<i64>,
    /// In row-major order. Only the low bits of each word count.
    pub data: Rc<Vec<u64>>,
}

/// Refuses a tensor that the evaluator cannot hold.
pub fn check(elem: Elem, dims: &[i64]) -> Result<()> {
    ensure!(!matches!(elem, Elem::Complex(_)), "complex numbers are not supported");
    ensure!(
        Layout::dense(dims).count() <= MAX_COUNT,
        "the shape {dims:?} is too large for the reference evaluator"
    );
    Ok(())
}

impl Tensor {
    pub fn new(elem: Elem, dims: &[i64], data: Vec<u64>) -> Tensor {
        Tensor { elem, dims: dims.to_vec(), data: Rc::new(data) }
    }

    pub fn scalar(elem: Elem, bits: u64) -> Tensor {
        Tensor::new(elem, &[], vec![bits])
    }

    pub fn from_dense(dense: &Dense) -> Result<Tensor> {
        check(dense.elem(), dense.shape())?;
        Ok(Tensor::new(dense.elem(), dense.shape(), dense.bits()))
    }

    pub fn to_dense(&self) -> Dense {
        Dense::from_bits(self.elem, &self.dims, self.data.iter().copied())
    }

    pub fn layout(&self) -> Layout {
        Layout::dense(&self.dims)
    }

    pub fn integer(&self, index: i64) -> i128 {
        self.elem.decode_integer(self.data[index as usize])
    }

    /// The elements that `view` picks.
    pub fn read(&self, view: &Layout) -> Tensor {
        Tensor::new(self.elem, &view.shape, view.indices().map(|index| self.data[index as usize]).collect())
    }

    /// Overwrites the elements that `view` picks.
    pub fn write(&mut self, view: &Layout, source: &Tensor) {
        let data = Rc::make_mut(&mut self.data);
        view.indices().zip(source.data.iter()).for_each(|(index, &bits)| data[index as usize] = bits);
    }

    /// Applies a function element by element. An operand without dimensions serves all elements.
    pub fn map(elem: Elem, operands: &[Tensor], function: &Function) -> Tensor {
        let shaped = operands.iter().find(|x| !x.dims.is_empty()).unwrap_or(&operands[0]);
        let element = |i: usize| {
            let mut arguments = [0; 3];
            for (argument, x) in arguments.iter_mut().zip(operands) {
                *argument = x.data[if x.dims.is_empty() { 0 } else { i }];
            }
            function(arguments)
        };
        Tensor::new(elem, &shaped.dims, (0..shaped.data.len()).map(element).collect())
    }
}
