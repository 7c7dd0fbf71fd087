//! A dimension of a product's result, cut into the parts that tiles take.

use crate::numbers::ceil_div;

/// One of the three tensors of a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tensor {
    Input,
    Weights,
    Result,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct PerTensor<T> {
    pub input: T,
    pub weights: T,
    pub result: T,
}

/// Some parts of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Parts {
    pub count: i64,
    pub size: i64,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Axis {
    pub size: i64,
    pub strides: PerTensor<i64>,
    pub main: Parts,
    /// Smaller parts that follow those, if any do.
    pub rest: Parts,
}

impl<T> PerTensor<T> {
    pub fn from_fn(mut each: impl FnMut(Tensor) -> T) -> Self {
        PerTensor { input: each(Tensor::Input), weights: each(Tensor::Weights), result: each(Tensor::Result) }
    }
}

impl<T> std::ops::Index<Tensor> for PerTensor<T> {
    type Output = T;

    fn index(&self, tensor: Tensor) -> &T {
        match tensor {
            Tensor::Input => &self.input,
            Tensor::Weights => &self.weights,
            Tensor::Result => &self.result,
        }
    }
}

impl Axis {
    /// In parts of one element.
    pub fn new(size: i64, strides: PerTensor<i64>) -> Axis {
        Axis { size, strides, main: Parts { count: size, size: 1 }, rest: Parts::default() }
    }

    /// One along which no tensor varies.
    pub fn of_size(size: i64) -> Axis {
        Axis::new(size, PerTensor::default())
    }

    /// In as few parts as possible of at most `most` elements, as even as can be.
    pub fn in_even_parts(self, most: i64) -> Axis {
        let count = ceil_div(self.size, most);
        let size = self.size / count;
        match self.size % count {
            0 => Axis { main: Parts { count, size }, rest: Parts::default(), ..self },
            larger => Axis {
                main: Parts { count: larger, size: size + 1 },
                rest: Parts { count: count - larger, size },
                ..self
            },
        }
    }

    /// In parts of `width` elements, and what is left.
    pub fn in_parts_of(self, width: i64) -> Axis {
        let size = width.min(self.size);
        let left = self.size % size;
        Axis {
            main: Parts { count: self.size / size, size },
            rest: Parts { count: left.min(1), size: left },
            ..self
        }
    }

    pub fn parts(&self) -> i64 {
        self.main.count + self.rest.count
    }

    /// The parts of each size.
    pub fn variants(&self) -> impl Iterator<Item = Parts> + use<> {
        [self.main, self.rest].into_iter().filter(|parts| parts.count > 0)
    }

    /// The first element of a part.
    pub fn start(&self, part: i64) -> i64 {
        part.min(self.main.count) * self.main.size + (part - self.main.count).max(0) * self.rest.size
    }
}
