//! The order in which an array's dimensions lie in memory. PJRT calls it a layout.

use super::abi::Ref;

/// The dimensions from the slowest, or none for row-major, so that the usual array allocates nothing for it.
#[derive(Clone, Default, PartialEq)]
pub struct Order(Vec<usize>);

/// A `PJRT_Layouts_MemoryLayout`, in XLA's notation.
pub type Layout = Ref<String>;

impl Order {
    pub fn new(from_slowest: Vec<usize>) -> Order {
        if from_slowest.is_sorted() { Order::default() } else { Order(from_slowest) }
    }

    /// Takes something for each dimension, and lists it from the slowest.
    pub fn arrange<T: Copy>(&self, items: &[T]) -> Vec<T> {
        if self.0.is_empty() { items.to_vec() } else { self.0.iter().map(|&at| items[at]).collect() }
    }

    /// Those of a dense array, in bytes.
    pub fn strides(&self, shape: &[usize], width: usize) -> Vec<isize> {
        let mut strides = vec![0; shape.len()];
        let mut stride = width;
        for place in (0..shape.len()).rev() {
            let dimension = self.0.get(place).copied().unwrap_or(place);
            strides[dimension] = stride as isize;
            stride *= shape[dimension];
        }
        strides
    }

    pub fn notation(&self, rank: usize) -> String {
        let from_slowest = self.arrange(&Vec::from_iter(0..rank));
        format!("{{{}}}", Vec::from_iter(from_slowest.iter().rev().map(usize::to_string)).join(","))
    }
}

/// Those of a program's arguments, or of its results.
pub struct Layouts {
    _owned: Vec<String>,
    pub each: Vec<Layout>,
}

impl FromIterator<String> for Layouts {
    fn from_iter<I: IntoIterator<Item = String>>(notations: I) -> Layouts {
        let owned = Vec::from_iter(notations);
        Layouts { each: owned.iter().map(Ref::to).collect(), _owned: owned }
    }
}
