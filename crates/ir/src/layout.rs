//! Strided index maps: the one form of broadcast, transpose, slice, reverse and window.

/// Maps the coordinates `c` of a tensor of `shape` to the element `offset + Σ c[d] * strides[d]` of a flat source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub offset: i64,
}

impl Layout {
    /// The dense, row-major layout.
    pub fn dense(shape: &[i64]) -> Layout {
        let mut strides = vec![1i64; shape.len()];
        for d in (1..shape.len()).rev() {
            strides[d - 1] = strides[d].saturating_mul(shape[d]);
        }
        Layout { shape: shape.to_vec(), strides, offset: 0 }
    }

    /// The layout with these (size, stride) pairs.
    pub fn from_dims(dims: impl IntoIterator<Item = (i64, i64)>, offset: i64) -> Layout {
        let (shape, strides) = dims.into_iter().unzip();
        Layout { shape, strides, offset }
    }

    /// The size and stride of each dimension.
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (i64, i64)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    pub fn count(&self) -> i64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// Whether the elements are consecutive in the source, wherever they start.
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1i64;
        self.dims().rev().all(|(size, stride)| {
            let fits = size == 1 || stride == step;
            step = step.saturating_mul(size);
            fits
        })
    }

    /// Dimension `d` of the result is dimension `order[d]` of this one.
    pub fn transpose(&self, order: &[i64]) -> Layout {
        Layout::from_dims(
            order.iter().map(|&d| (self.shape[d as usize], self.strides[d as usize])),
            self.offset,
        )
    }

    /// Dimension `d` of this layout becomes dimension `dims[d]` of `shape`; all else repeats.
    pub fn broadcast(&self, shape: &[i64], dims: &[i64]) -> Layout {
        let mut strides = vec![0; shape.len()];
        for ((size, stride), &d) in self.dims().zip(dims) {
            strides[d as usize] = if size == 1 { 0 } else { stride };
        }
        Layout { shape: shape.to_vec(), strides, offset: self.offset }
    }

    /// `shape` elements from `starts` on, `steps` apart. A step may be negative.
    pub fn slice(&self, shape: &[i64], starts: &[i64], steps: &[i64]) -> Layout {
        let skipped: i64 = starts.iter().zip(&self.strides).map(|(start, stride)| start * stride).sum();
        // The step of a single element is never taken, and may be huge.
        let strides = (0..shape.len()).map(|d| self.strides[d] * if shape[d] > 1 { steps[d] } else { 1 });
        Layout { shape: shape.to_vec(), strides: strides.collect(), offset: self.offset + skipped }
    }

    pub fn reverse(&self, dims: &[i64]) -> Layout {
        let mut reversed = self.clone();
        for &d in dims {
            reversed.offset += (self.shape[d as usize] - 1).max(0) * self.strides[d as usize];
            reversed.strides[d as usize] *= -1;
        }
        reversed
    }

    /// The same elements in the same order, in as few dimensions as possible.
    pub fn merged(&self) -> Layout {
        let mut dims: Vec<(i64, i64)> = Vec::with_capacity(self.shape.len());
        for (size, stride) in self.dims().filter(|&(size, _)| size != 1) {
            match dims.last_mut() {
                Some(outer) if outer.1 == size.saturating_mul(stride) => {
                    *outer = (outer.0.saturating_mul(size), stride)
                }
                _ => dims.push((size, stride)),
            }
        }
        Layout::from_dims(dims, self.offset)
    }

    /// The layout that reads this one's source directly, where `view` reads this one's elements in row-major
    /// order. There is none if a dimension of `view` runs across dimensions that cannot be merged.
    pub fn compose(&self, view: &Layout) -> Option<Layout> {
        let mut composed =
            Layout { shape: view.shape.clone(), strides: vec![0; view.shape.len()], offset: self.offset };
        if view.count() == 0 {
            return Some(composed);
        }
        let mut unit = 1;
        for (size, stride) in Some(self).filter(|own| own.count() > 0)?.merged().dims().rev() {
            let digit = |flat: i64| flat / unit % size;
            let (mut low, mut high) = (digit(view.offset), digit(view.offset));
            composed.offset += low * stride;
            for (d, (count, step)) in view.dims().enumerate().filter(|(_, (count, _))| *count > 1) {
                let reach = digit(step).saturating_mul(count - 1);
                (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
                composed.strides[d] += digit(step) * stride;
            }
            if low < 0 || high >= size {
                return None;
            }
            unit *= size;
        }
        Some(composed)
    }

    /// The source index of each element, in row-major order.
    pub fn indices(&self) -> impl Iterator<Item = i64> + '_ {
        let (mut coordinates, mut next) = (vec![0; self.shape.len()], self.offset);
        (0..self.count()).map(move |_| {
            let index = next;
            for (coordinate, (size, stride)) in coordinates.iter_mut().zip(self.dims()).rev() {
                *coordinate += 1;
                next += stride;
                if *coordinate < size {
                    break;
                }
                *coordinate = 0;
                next -= size * stride;
            }
            index
        })
    }
}
