//! Copies between dense tensors and padded ones.

use cwise_driver::DType;
use cwise_ir::Layout;

/// The elements that a dense tensor and a padded one have in common.
pub struct Grid {
    elem_bytes: usize,
    sizes: Vec<usize>,
}

impl Grid {
    pub fn new(dtype: DType, sizes: &[usize]) -> Grid {
        Grid { elem_bytes: dtype.elem().bytes(), sizes: sizes.to_vec() }
    }

    /// From the start of a dense block of one shape to that of another.
    pub fn copy(&self, from: &[u8], from_shape: &[usize], to: &mut [u8], to_shape: &[usize]) {
        let is_whole = |d: usize| from_shape[d] == self.sizes[d] && to_shape[d] == self.sizes[d];
        let outer = (0..self.sizes.len()).rfind(|&d| !is_whole(d)).unwrap_or(0);
        let run = self.sizes[outer..].iter().product::<usize>() * self.elem_bytes;
        let starts = |shape: &[usize]| {
            let stride = |d: usize| (shape[d + 1..].iter().product::<usize>() * self.elem_bytes) as i64;
            Layout::from_dims((0..outer).map(|d| (self.sizes[d] as i64, stride(d))), 0)
        };
        for (source, target) in starts(from_shape).indices().zip(starts(to_shape).indices()) {
            to[target as usize..][..run].copy_from_slice(&from[source as usize..][..run]);
        }
    }
}
