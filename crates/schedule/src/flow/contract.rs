//! Sums of products, and the transforms that Winograd's method puts around them.

use super::{Encoding, Id, Piece};
use crate::Precision;
use crate::winograd::Variant;
use cwise_ir::{Dense, Layout};
use cwise_kernel::Arithmetic;

/// One of the two factors of a product. For a CPU, lowering orders them so that the *weights* vary along the last
/// dimension of the result and the *input* has a stride of 0 or 1 there. The weights need not be constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Input,
    Weights,
}

/// Something for each [`Operand`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Operands<T> {
    pub input: T,
    pub weights: T,
}

/// A dimension of a contraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    pub size: i64,
    pub strides: Operands<i64>,
}

/// `init + Σ input * weights` over `sum`, for each element of `out`: any dot product or convolution.
#[derive(Clone)]
pub struct Contract {
    pub operands: Operands<Id>,
    pub offsets: Operands<i64>,
    pub out: Vec<Dim>,
    pub sum: Vec<Dim>,
    pub init: Option<Id>,
    pub filters: Option<Filters>,
    /// The input stands for numbers that are this much greater, which would not fit its bytes.
    pub input_bias: i64,
    pub blocks: Option<Blocks>,
    /// What its factors may be rounded to. Integers that f32 happens to hold may not be.
    pub precision: Precision,
    /// That of integers which stay narrow in memory. Otherwise the input's type tells it.
    pub arithmetic: Option<Arithmetic>,
}

/// The weights are bytes of unsigned codes, and their strides count codes. A weight is its code, less a zero point, times
/// a scale. `sum` has two dimensions: the blocks that each have those of their own, and the terms of one.
#[derive(Clone)]
pub struct Blocks {
    pub size: i64,
    pub bits: i64,
    /// Added to each code and zero point, if the target multiplies only signed bytes.
    pub code_bias: i64,
    /// For each column and block.
    pub scales: Dense,
    /// Likewise, unless all are `zero`.
    pub zeros: Option<Dense>,
    pub zero: i64,
    /// If the input is integers, two things for each block of it: a scale, and what its sums start from. That is its own sum
    /// times `-zero`, or just negated if there are `zeros`.
    pub of_input: Option<[Id; 2]>,
}

/// A multiple of the sum of each result's weights.
pub struct WeightSums {
    /// Results that have the same weights share one sum.
    pub piece: Piece,
    /// It reads them like the result.
    pub layout: Layout,
}

/// The weights are 3x3 filters, and the dimension before the last of `out` picks a cell of their transforms.
#[derive(Clone, Copy)]
pub struct Filters {
    pub variant: &'static Variant,
    /// Down and across.
    pub tap_strides: [i64; 2],
}

/// Winograd's transform of each square of inputs, or of products.
#[derive(Hash)]
pub struct Transform {
    pub source: Id,
    pub variant: &'static Variant,
    /// Where the source has: batch, square down and across, cell down and across, channel.
    pub from: Layout,
    /// Where the result has those.
    pub to: Layout,
    /// For products, the height and width of the result, beyond which the last squares may reach.
    pub result_size: Option<[i64; 2]>,
}

impl Operand {
    pub const BOTH: [Operand; 2] = [Operand::Input, Operand::Weights];

    pub fn other(self) -> Operand {
        match self {
            Operand::Input => Operand::Weights,
            Operand::Weights => Operand::Input,
        }
    }
}

impl<T> Operands<T> {
    pub const fn new(input: T, weights: T) -> Self {
        Operands { input, weights }
    }

    pub fn from_fn(mut each: impl FnMut(Operand) -> T) -> Self {
        Operands { input: each(Operand::Input), weights: each(Operand::Weights) }
    }

    pub fn map<U>(self, mut each: impl FnMut(T) -> U) -> Operands<U> {
        Operands { input: each(self.input), weights: each(self.weights) }
    }

    pub fn both(self) -> [T; 2] {
        [self.input, self.weights]
    }
}

impl<T> std::ops::Index<Operand> for Operands<T> {
    type Output = T;

    fn index(&self, operand: Operand) -> &T {
        match operand {
            Operand::Input => &self.input,
            Operand::Weights => &self.weights,
        }
    }
}

impl<T> std::ops::IndexMut<Operand> for Operands<T> {
    fn index_mut(&mut self, operand: Operand) -> &mut T {
        match operand {
            Operand::Input => &mut self.input,
            Operand::Weights => &mut self.weights,
        }
    }
}

impl Dim {
    pub fn new(size: i64, input_stride: i64, weight_stride: i64) -> Dim {
        Dim { size, strides: Operands::new(input_stride, weight_stride) }
    }

    /// Its size and its stride in one operand, as a layout has them.
    pub fn of(&self, operand: Operand) -> (i64, i64) {
        (self.size, self.strides[operand])
    }

    /// Every `step`th of its elements.
    pub fn every(self, step: i64) -> Dim {
        Dim { size: self.size / step, strides: self.strides.map(|stride| stride * step) }
    }

    /// Joins neighbouring dimensions that both operands run straight through, if it `may_join` at their cut.
    pub fn merged(dims: &[Dim], may_join: impl Fn(i64) -> bool) -> Vec<Dim> {
        let mut inner_first = Vec::<Dim>::new();
        let mut cut = 1;
        for &dim in dims.iter().rev() {
            match inner_first.last_mut() {
                Some(inner)
                    if dim.strides == inner.strides.map(|stride| stride * inner.size) && may_join(cut) =>
                {
                    inner.size *= dim.size
                }
                _ => inner_first.push(dim),
            }
            cut *= dim.size;
        }
        inner_first.reverse();
        inner_first
    }

    /// The elements that some dimensions have together.
    pub fn count(dims: &[Dim]) -> i64 {
        dims.iter().map(|dim| dim.size).product()
    }
}

impl Contract {
    /// The operand that can be the weights of tiles.
    pub fn weights_for_tiles(&self) -> Option<Operand> {
        let columns = self.out.last()?;
        let can_be_weights = |&operand: &Operand| {
            columns.strides[operand] != 0 && matches!(columns.strides[operand.other()], 0 | 1)
        };
        Operand::BOTH.into_iter().filter(can_be_weights).max_by_key(|&operand| self.reuse(operand))
    }

    pub fn new(operands: Operands<Id>, out: Vec<Dim>, sum: Vec<Dim>) -> Contract {
        Contract {
            operands,
            offsets: Operands::default(),
            out,
            sum,
            init: None,
            filters: None,
            input_bias: 0,
            blocks: None,
            precision: Precision::F32,
            arithmetic: None,
        }
    }

    /// How an operand is addressed by the dimensions of `out`, then those of `sum`.
    pub fn layout(&self, operand: Operand) -> Layout {
        Layout::from_dims(self.out.iter().chain(&self.sum).map(|dim| dim.of(operand)), self.offsets[operand])
    }

    /// Addresses an operand by a layout of the shape that [`Contract::layout`] gives.
    pub fn set_layout(&mut self, operand: Operand, layout: &Layout) {
        self.offsets[operand] = layout.offset;
        for (dim, &stride) in self.out.iter_mut().chain(&mut self.sum).zip(&layout.strides) {
            dim.strides[operand] = stride;
        }
    }

    pub fn drop_unit_dims(&mut self) {
        self.out.retain(|dim| dim.size != 1);
        self.sum.retain(|dim| dim.size != 1);
    }

    /// The sums of only these terms along one dimension of `sum`.
    pub fn with_terms(&self, dim: usize, terms: std::ops::Range<i64>) -> Contract {
        let mut part = self.clone();
        for operand in Operand::BOTH {
            part.offsets[operand] += terms.start * self.sum[dim].strides[operand];
        }
        part.sum[dim].size = terms.end - terms.start;
        part.drop_unit_dims();
        part
    }

    /// The same sums, with the operands in each other's places.
    pub fn swapped(&self) -> Contract {
        let mut swapped = self.clone();
        for operand in Operand::BOTH {
            swapped.operands[operand] = self.operands[operand.other()];
            swapped.set_layout(operand, &self.layout(operand.other()));
        }
        swapped
    }

    /// How many results each element of an operand goes into, for one term.
    pub fn reuse(&self, operand: Operand) -> i64 {
        self.out.iter().filter(|dim| dim.strides[operand] == 0).map(|dim| dim.size).product()
    }

    /// `factor` times the sum of each result's weights, which are these bytes.
    pub fn weight_sums(&self, weights: &Dense, factor: i64) -> WeightSums {
        let out_shape = Vec::from_iter(self.out.iter().map(|dim| dim.size));
        let shape =
            Vec::from_iter(self.out.iter().map(|dim| if dim.strides.weights == 0 { 1 } else { dim.size }));
        let mut layout = self.layout(Operand::Weights);
        layout.shape[..shape.len()].copy_from_slice(&shape);
        let encoding = Encoding::Sums { factor: factor as i32 };
        let all_dims = Vec::from_iter(0..shape.len() as i64);
        WeightSums {
            piece: Piece { values: weights.view(&layout), layout: Layout::dense(&shape), encoding },
            layout: Layout::dense(&shape).broadcast(&out_shape, &all_dims),
        }
    }

    /// The longest run of results that both operands go straight through.
    pub fn columns(&self) -> Option<Dim> {
        Dim::merged(&self.out, |_| true).pop()
    }

    /// Likewise of terms.
    pub fn innermost_terms(&self) -> Option<Dim> {
        Dim::merged(&self.sum, |_| true).pop()
    }

    pub fn terms(&self) -> i64 {
        Dim::count(&self.sum)
    }
}
