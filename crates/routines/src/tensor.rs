//! A handle on a value of fixed shape, whose operators and methods add core ops. Operands are stretched to a common
//! shape as in NumPy, a number stands for a constant like the other operand, and a real operand may meet a complex one.

use crate::builder::{Builder, lists};
use cwise_ir::{Attr, Attrs, Elem, Type, Value};
use cwise_stablehlo::{other_dims, pick};

#[derive(Clone, Copy)]
pub struct T<'b> {
    pub builder: &'b Builder,
    pub value: Value,
}

pub trait Operand<'b> {
    fn like(self, other: T<'b>) -> T<'b>;
}

impl<'b> Operand<'b> for T<'b> {
    fn like(self, _: T<'b>) -> T<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn like(self, other: T<'b>) -> T<'b> {
        other.builder.table(other.elem(), &[], [self])
    }
}

impl<'b> Operand<'b> for i64 {
    fn like(self, other: T<'b>) -> T<'b> {
        match other.elem() {
            elem if elem.is_integer() => other.builder.constant(elem, &[], [self as u64]),
            _ => (self as f64).like(other),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal)*) => {$(
        impl<'b, R: Operand<'b>> std::ops::$trait<R> for T<'b> {
            type Output = T<'b>;

            fn $method(self, other: R) -> T<'b> {
                self.binary($name, other)
            }
        }
    )*};
}

operators!(Add add "add" Sub sub "subtract" Mul mul "multiply" Div div "divide" Rem rem "remainder" BitAnd bitand "and"
    BitOr bitor "or" BitXor bitxor "xor" Shl shl "shift_left" Shr shr "shift_right_logical");

impl<'b> std::ops::Neg for T<'b> {
    type Output = T<'b>;

    fn neg(self) -> T<'b> {
        self.unary("negate")
    }
}

impl<'b> std::ops::Not for T<'b> {
    type Output = T<'b>;

    fn not(self) -> T<'b> {
        self.unary("not")
    }
}

macro_rules! comparisons {
    ($($method:ident $direction:literal)*) => {$(
        pub fn $method(self, other: impl Operand<'b>) -> T<'b> {
            let pair = aligned([self, other.like(self)]);
            let attrs = Attrs::default().with("comparison_direction", Attr::Str($direction.into()));
            self.builder.op("compare", &pair, attrs, &pair[0].dims(), Elem::Bool)
        }
    )*};
}

fn common_dims(tensors: &[T]) -> Vec<i64> {
    let mut common = vec![1; tensors.iter().map(|x| x.rank()).max().unwrap_or(0)];
    for x in tensors {
        let pairs = common.iter_mut().rev().zip(x.dims().into_iter().rev());
        pairs.filter(|&(_, size)| size != 1).for_each(|(common, size)| *common = size);
    }
    common
}

fn aligned(pair: [T; 2]) -> [T; 2] {
    let (dims, elem) = (common_dims(&pair), pair[usize::from(pair[1].is_complex())].elem());
    pair.map(|x| x.to(elem).broadcast(&dims))
}

pub fn concat<'b>(pieces: &[T<'b>], d: usize) -> T<'b> {
    let dims = pieces[0].dims_with(d, pieces.iter().map(|piece| piece.size(d)).sum());
    let attrs = Attrs::default().with("dimension", Attr::int(d as i64));
    pieces[0].builder.op("concatenate", pieces, attrs, &dims, pieces[0].elem())
}

/// Types and element-wise ops.
impl<'b> T<'b> {
    pub fn ty(self) -> Type {
        self.builder.graph.borrow().ty(self.value).clone()
    }

    pub fn elem(self) -> Elem {
        self.ty().elem().expect("a checked type")
    }

    pub fn dims(self) -> Vec<i64> {
        self.ty().dims().expect("a checked type").to_vec()
    }

    pub fn dims_with(self, d: usize, size: i64) -> Vec<i64> {
        let mut dims = self.dims();
        dims[d] = size;
        dims
    }

    pub fn rank(self) -> usize {
        self.dims().len()
    }

    pub fn size(self, d: usize) -> i64 {
        self.dims()[d]
    }

    pub fn count(self) -> i64 {
        self.dims().iter().product()
    }

    pub fn is_complex(self) -> bool {
        matches!(self.elem(), Elem::Complex(_))
    }

    pub fn real_elem(self) -> Elem {
        if let Elem::Complex(kind) = self.elem() { Elem::Float(kind) } else { self.elem() }
    }

    fn giving(self, name: &str, elem: Elem) -> T<'b> {
        self.builder.op(name, &[self], Attrs::default(), &self.dims(), elem)
    }

    pub fn unary(self, name: &str) -> T<'b> {
        self.giving(name, self.elem())
    }

    pub fn binary(self, name: &str, other: impl Operand<'b>) -> T<'b> {
        let pair = aligned([self, other.like(self)]);
        self.builder.op(name, &pair, Attrs::default(), &pair[0].dims(), pair[0].elem())
    }

    comparisons!(eq "EQ" ne "NE" lt "LT" le "LE" gt "GT" ge "GE");

    pub fn select(self, on_true: T<'b>, on_false: impl Operand<'b>) -> T<'b> {
        let [on_true, on_false] = aligned([on_true, on_false.like(on_true)]);
        let dims = common_dims(&[self, on_true]);
        let operands = [self, on_true, on_false].map(|x| x.broadcast(&dims));
        self.builder.op("select", &operands, Attrs::default(), &dims, on_true.elem())
    }

    pub fn to(self, elem: Elem) -> T<'b> {
        if elem == self.elem() { self } else { self.giving("convert", elem) }
    }

    pub fn bitcast(self, elem: Elem) -> T<'b> {
        if elem == self.elem() { self } else { self.giving("bitcast_convert", elem) }
    }

    pub fn min(self, other: impl Operand<'b>) -> T<'b> {
        self.binary("minimum", other)
    }

    pub fn max(self, other: impl Operand<'b>) -> T<'b> {
        self.binary("maximum", other)
    }

    pub fn sqrt(self) -> T<'b> {
        self.unary("sqrt")
    }

    pub fn abs(self) -> T<'b> {
        self.giving("abs", self.real_elem())
    }

    pub fn re(self) -> T<'b> {
        if self.is_complex() { self.giving("real", self.real_elem()) } else { self }
    }

    pub fn im(self) -> T<'b> {
        if self.is_complex() { self.giving("imag", self.real_elem()) } else { self.filled(0.0) }
    }

    pub fn with_im(self, im: T<'b>) -> T<'b> {
        let Elem::Float(kind) = self.elem() else { unreachable!("the parts are floats") };
        self.builder.op("complex", &[self, im], Attrs::default(), &self.dims(), Elem::Complex(kind))
    }

    pub fn conj(self) -> T<'b> {
        if self.is_complex() { self.re().with_im(-self.im()) } else { self }
    }

    pub fn abs_squared(self) -> T<'b> {
        if self.is_complex() { self.re().abs_squared() + self.im().abs_squared() } else { self * self }
    }

    pub fn filled(self, number: f64) -> T<'b> {
        self.builder.table(self.elem(), &self.dims(), [number])
    }
}

/// Movement and sums.
impl<'b> T<'b> {
    fn moved(self, name: &str, attrs: &[(&str, &[i64])], dims: &[i64]) -> T<'b> {
        self.builder.op(name, &[self], lists(attrs), dims, self.elem())
    }

    pub fn reshape(self, dims: &[i64]) -> T<'b> {
        if dims == self.dims() { self } else { self.moved("reshape", &[], dims) }
    }

    pub fn flat(self) -> T<'b> {
        self.reshape(&[self.count()])
    }

    /// Dimension `i` becomes dimension `places[i]` of a tensor of `dims`.
    pub fn stretch(self, dims: &[i64], places: &[i64]) -> T<'b> {
        self.moved("broadcast_in_dim", &[("broadcast_dimensions", places)], dims)
    }

    pub fn broadcast(self, dims: &[i64]) -> T<'b> {
        let places: Vec<i64> = ((dims.len() - self.rank()) as i64..dims.len() as i64).collect();
        if dims == self.dims() { self } else { self.stretch(dims, &places) }
    }

    pub fn transpose(self, order: &[i64]) -> T<'b> {
        if order.is_sorted() {
            self
        } else {
            self.moved("transpose", &[("permutation", order)], &pick(&self.dims(), order))
        }
    }

    /// Runs `f` on a matrix whose columns run along dimension `d`, and puts the dimensions back.
    pub fn by_columns(all: &[T<'b>], d: usize, f: impl FnOnce(&[T<'b>]) -> Vec<T<'b>>) -> Vec<T<'b>> {
        let (dims, others) = (all[0].dims(), other_dims(all[0].rank(), &[&[d as i64]]));
        let (order, rest) = ([&[d as i64], &others[..]].concat(), pick(&dims, &others));
        let mut back: Vec<i64> = (1..dims.len() as i64).collect();
        back.insert(d, 0);
        let matrices: Vec<T> =
            all.iter().map(|x| x.transpose(&order).reshape(&[dims[d], rest.iter().product()])).collect();
        f(&matrices).iter().map(|y| y.reshape(&[&[y.size(0)], &rest[..]].concat()).transpose(&back)).collect()
    }

    pub fn reverse(self, dims: &[i64]) -> T<'b> {
        self.moved("reverse", &[("dimensions", dims)], &self.dims())
    }

    pub fn strided(self, starts: &[i64], limits: &[i64], strides: &[i64]) -> T<'b> {
        let dims: Vec<i64> =
            (0..starts.len()).map(|d| (limits[d] - starts[d] + strides[d] - 1) / strides[d]).collect();
        self.moved(
            "slice",
            &[("start_indices", starts), ("limit_indices", limits), ("strides", strides)],
            &dims,
        )
    }

    pub fn slice(self, d: usize, range: std::ops::Range<i64>) -> T<'b> {
        let starts: Vec<i64> = (0..self.rank()).map(|at| if at == d { range.start } else { 0 }).collect();
        self.strided(&starts, &self.dims_with(d, range.end), &vec![1; self.rank()])
    }

    pub fn pad_all(self, filler: impl Operand<'b>, low: &[i64], high: &[i64], interior: &[i64]) -> T<'b> {
        let size = |(d, size): (usize, i64)| low[d] + size + (size - 1).max(0) * interior[d] + high[d];
        let dims: Vec<i64> = self.dims().into_iter().enumerate().map(size).collect();
        let attrs =
            lists(&[("edge_padding_low", low), ("edge_padding_high", high), ("interior_padding", interior)]);
        self.builder.op("pad", &[self, filler.like(self)], attrs, &dims, self.elem())
    }

    pub fn pad(self, filler: impl Operand<'b>, d: usize, low: i64, high: i64) -> T<'b> {
        let only = |amount: i64| -> Vec<i64> {
            (0..self.rank()).map(|at| if at == d { amount } else { 0 }).collect()
        };
        if (low, high) == (0, 0) { self } else { self.pad_all(filler, &only(low), &only(high), &only(0)) }
    }

    /// Each element's index along dimension `d`, in a shape that stretches to this tensor's.
    pub fn indices(self, d: usize) -> T<'b> {
        let dims: Vec<i64> = (0..self.rank()).map(|at| if at == d { self.size(d) } else { 1 }).collect();
        self.builder.iota(Elem::I32, &dims, d)
    }

    fn starts(self, d: usize, index: T<'b>) -> Vec<T<'b>> {
        (0..self.rank()).map(|at| if at == d { index } else { self.builder.index(0) }).collect()
    }

    pub fn window(self, starts: &[T<'b>], sizes: &[i64]) -> T<'b> {
        self.builder.op(
            "dynamic_slice",
            &[&[self], starts].concat(),
            lists(&[("slice_sizes", sizes)]),
            sizes,
            self.elem(),
        )
    }

    /// The slice of thickness 1 at a scalar index along dimension `d`. Like every index, it is clamped.
    pub fn at(self, d: usize, index: T<'b>) -> T<'b> {
        self.slab(d, index, 1)
    }

    pub fn slab(self, d: usize, index: T<'b>, thickness: i64) -> T<'b> {
        self.window(&self.starts(d, index), &self.dims_with(d, thickness))
    }

    pub fn with(self, d: usize, index: T<'b>, slice: T<'b>) -> T<'b> {
        self.with_slab(d, index, slice.broadcast(&self.dims_with(d, 1)))
    }

    pub fn with_slab(self, d: usize, index: T<'b>, slab: T<'b>) -> T<'b> {
        let operands = [vec![self, slab], self.starts(d, index)].concat();
        self.builder.op("dynamic_update_slice", &operands, Attrs::default(), &self.dims(), self.elem())
    }

    /// For each element of `indices`, the element at the same place but for dimension `d`.
    pub fn take(self, d: usize, indices: T<'b>) -> T<'b> {
        let (dims, rank) = (self.dims_with(d, indices.size(d)), self.rank());
        let (along, others) = ([d as i64], other_dims(rank, &[&[d as i64]]));
        let attrs = lists(&[
            ("collapsed_slice_dims", &along),
            ("start_index_map", &along),
            ("operand_batching_dims", &others),
            ("start_indices_batching_dims", &others),
            ("slice_sizes", &vec![1; rank]),
        ]);
        let attrs = attrs.with("index_vector_dim", Attr::int(rank as i64));
        self.builder.op("gather", &[self, indices.broadcast(&dims)], attrs, &dims, self.elem())
    }

    /// Folds along dimension `d`, which stays with a size of 1.
    pub fn reduce(self, name: &str, initial: impl Operand<'b>, d: usize) -> T<'b> {
        let (builder, mut dims) = (self.builder, self.dims());
        let body = builder.region(vec![Type::tensor([], self.elem()); 2], |x| vec![x[0].binary(name, x[1])]);
        dims.remove(d);
        let (attrs, result) = (lists(&[("dimensions", &[d as i64])]), Type::tensor(dims, self.elem()));
        builder.op_with("reduce", &[self, initial.like(self)], attrs, &[body], vec![result])[0]
            .reshape(&self.dims_with(d, 1))
    }

    pub fn sum(self, d: usize) -> T<'b> {
        self.reduce("add", 0, d)
    }

    /// The first index along dimension `d` at which a mask holds, or else the size.
    pub fn first(self, d: usize) -> T<'b> {
        self.select(self.indices(d), self.size(d)).reduce("minimum", self.size(d), d)
    }

    /// The product of two matrices, or of two batches of them.
    pub fn dot(self, other: T<'b>) -> T<'b> {
        let last = self.rank() - 1;
        let batch: Vec<i64> = (0..last as i64 - 1).collect();
        self.contract(other, [&batch, &batch], [&[last as i64], &[last as i64 - 1]])
    }

    /// A `dot_general`, by each operand's batch dimensions and summed ones.
    pub fn contract(self, other: T<'b>, batch: [&[i64]; 2], summed: [&[i64]; 2]) -> T<'b> {
        let attrs = lists(&[
            ("lhs_batching_dimensions", batch[0]),
            ("rhs_batching_dimensions", batch[1]),
            ("lhs_contracting_dimensions", summed[0]),
            ("rhs_contracting_dimensions", summed[1]),
        ]);
        let free = |x: T, side: usize| pick(&x.dims(), &other_dims(x.rank(), &[batch[side], summed[side]]));
        let dims = [pick(&self.dims(), batch[0]), free(self, 0), free(other, 1)].concat();
        self.builder.op("dot_general", &[self, other], attrs, &dims, self.elem())
    }
}
