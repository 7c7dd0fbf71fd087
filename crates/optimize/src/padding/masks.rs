//! What the rows of `ops.rs` build with: masks, and reading and writing along one dimension.

use super::{Padder, Part, is_open};
use crate::build::ints;
use cwise_ir::sizes::Formula;
use cwise_ir::{Attr, Attrs, Bytes, Dense, Elem, NewOp, Result, Type, Value};
use cwise_stablehlo::build;

impl Padder<'_> {
    pub fn elem(&self, x: Value) -> Elem {
        self.builder.graph.ty(x).elem().expect("a tensor")
    }

    pub fn scalar(&mut self, elem: Elem, bits: u64) -> Value {
        self.builder.add(build::constant(Dense::from_bits(elem, &[], [bits])))[0]
    }

    pub fn zero(&mut self, elem: Elem) -> Value {
        let zero = Dense::new(elem, &[], Bytes::new(vec![0; elem.bytes()])).expect("one element");
        self.builder.add(build::constant(zero))[0]
    }

    /// Dimension `i` of `x` becomes dimension `places[i]`.
    pub fn stretch(&mut self, x: Value, dims: &[i64], places: &[usize]) -> Result<Value> {
        let attrs = Attrs::default().with("broadcast_dimensions", ints(places.iter().map(|&d| d as i64)));
        self.builder.op("stablehlo.broadcast_in_dim", &[x], attrs, Some(self.builder.shaped(x, dims)))
    }

    /// Applies an op to a tensor and a scalar.
    pub fn with_scalar(&mut self, name: &str, x: Value, scalar: Value) -> Result<Value> {
        let spread = self.stretch(scalar, &self.builder.dims(x)?, &[])?;
        match name.strip_prefix("compare ") {
            Some(direction) => self.builder.compare(x, direction, spread),
            None => self.builder.plain(name, &[x, spread]),
        }
    }

    /// `x` where `holds`, and the scalar `fill` elsewhere.
    pub fn or_else(&mut self, holds: Value, x: Value, fill: Value) -> Result<Value> {
        let fill = self.stretch(fill, &self.builder.dims(x)?, &[])?;
        self.builder.plain("stablehlo.select", &[holds, x, fill])
    }

    pub fn iota(&mut self, count: i64) -> Value {
        let new = NewOp::new("stablehlo.iota", [], [Type::tensor([count], Elem::I32)]);
        self.builder.add(new.with("iota_dimension", Attr::int(0)))[0]
    }

    /// `x`, which has this shape, with `fill` in the padding of some dimensions. The scheduler knows this form of mask.
    pub fn masked(&mut self, mut x: Value, shape: &[Formula], dims: &[usize], fill: Value) -> Result<Value> {
        let all = self.builder.dims(x)?;
        for &d in dims {
            let parts = self.template.dimensions.parts(&shape[d]);
            let sizes = Vec::from_iter(parts.iter().map(|part| part.size(self.capacities)));
            for (at, part) in parts.into_iter().enumerate() {
                let Part::Open(number) = part else { continue };
                let length = self.number(&self.template.dimensions.lengths[number], Elem::I32)?;
                let places = self.iota(sizes[at]);
                let mut holds = self.with_scalar("compare LT", places, length)?;
                if sizes.len() > 1 {
                    holds = self.stretch(holds, &sizes, &[at])?;
                    holds = self.builder.reshape(holds, &[all[d]])?;
                }
                holds = self.stretch(holds, &all, &[d])?;
                x = self.or_else(holds, x, fill)?;
            }
        }
        Ok(x)
    }

    /// With zeros in all its padding.
    pub fn cleaned(&mut self, x: Value, shape: &[Formula]) -> Result<Value> {
        let zero = self.zero(self.elem(x));
        self.masked(x, shape, &Vec::from_iter(0..shape.len()), zero)
    }

    /// Adds `low` elements of `fill` before those of a dimension, and makes it `size` long.
    pub fn resized(&mut self, x: Value, d: usize, low: i64, size: i64, fill: Value) -> Result<Value> {
        let dims = self.builder.dims(x)?;
        if low == 0 && size <= dims[d] {
            return self.builder.slice(x, d, 0..size);
        }
        let only_here = |count: i64| ints((0..dims.len()).map(|at| if at == d { count } else { 0 }));
        let attrs =
            [("edge_padding_low", low), ("edge_padding_high", size - low - dims[d]), ("interior_padding", 0)];
        self.builder.op(
            "stablehlo.pad",
            &[x, fill],
            attrs.map(|(name, count)| (name, only_here(count))).into_iter().collect(),
            None,
        )
    }

    pub fn fitted(&mut self, x: Value, d: usize, size: i64) -> Result<Value> {
        let zero = self.zero(self.elem(x));
        self.resized(x, d, 0, size, zero)
    }

    /// An index of any type, as an `i32` from 0 to `greatest`.
    pub fn clamped(&mut self, index: Value, greatest: &Formula) -> Result<Value> {
        self.guard_order(&0.into(), greatest);
        let elem = if self.elem(index) == Elem::UInt(64) { Elem::UInt(64) } else { Elem::I64 };
        let (index, greatest, zero) =
            (self.builder.convert(index, elem)?, self.number(greatest, elem)?, self.zero(elem));
        let raised = self.with_scalar("stablehlo.maximum", index, zero)?;
        let within = self.with_scalar("stablehlo.minimum", raised, greatest)?;
        self.builder.convert(within, Elem::I32)
    }

    /// Starts that are 0 in all dimensions but one.
    fn starts(&mut self, x: Value, d: usize, start: Value) -> Result<Vec<Value>> {
        let mut starts = vec![self.zero(Elem::I32); self.builder.dims(x)?.len()];
        starts[d] = start;
        Ok(starts)
    }

    /// `count` rows of a dimension, from an `i32` on that leaves room for them before the padding.
    pub fn read_rows(&mut self, mut x: Value, d: usize, start: Value, count: &Formula) -> Result<Value> {
        let mut sizes = self.builder.dims(x)?;
        // Their own padding must fit too, or the start would be moved.
        if is_open(count) {
            x = self.fitted(x, d, sizes[d] + self.capacity(count))?;
        }
        sizes[d] = self.capacity(count);
        let operands = [vec![x], self.starts(x, d, start)?].concat();
        self.builder.op(
            "stablehlo.dynamic_slice",
            &operands,
            Attrs::default().with("slice_sizes", ints(sizes)),
            None,
        )
    }

    /// Writes the `count` rows of `piece` likewise, and none of its padding in that dimension.
    pub fn write_rows(
        &mut self,
        base: Value,
        d: usize,
        start: Value,
        piece: Value,
        count: &Formula,
    ) -> Result<Value> {
        if !is_open(count) {
            let operands = [vec![base, piece], self.starts(base, d, start)?].concat();
            return self.builder.plain("stablehlo.dynamic_update_slice", &operands);
        }
        // A scatter leaves out what it is told to write at -1.
        let places = self.iota(self.capacity(count));
        let places = self.with_scalar("stablehlo.add", places, start)?;
        let nowhere = self.scalar(Elem::I32, u64::MAX);
        let places = self.masked(places, std::slice::from_ref(count), &[0], nowhere)?;

        let ty = self.builder.graph.ty(base).clone();
        let region = self
            .builder
            .region(&vec![ty.with_dims(Some(vec![])); 2], |_, old_and_new| Ok(vec![old_and_new[1]]))?;
        let others = (0..self.builder.dims(base)?.len()).filter(|&at| at != d).map(|at| at as i64);
        let new =
            NewOp { regions: vec![region], ..NewOp::new("stablehlo.scatter", [base, places, piece], [ty]) }
                .with("update_window_dims", ints(others))
                .with("inserted_window_dims", ints([d as i64]))
                .with("scatter_dims_to_operand_dims", ints([d as i64]))
                .with("index_vector_dim", Attr::int(1));
        Ok(self.builder.add(new)[0])
    }
}
