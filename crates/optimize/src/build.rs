//! Making core ops, for the passes that are plain Rust.

use cwise_ir::table::{Signature, Table};
use cwise_ir::{
    Attr, Attrs, Block, Dense, Elem, Error, Graph, Location, NewOp, Op, Place, Result, Type, Value, bail,
    check_type,
};

pub struct Builder<'a> {
    pub graph: &'a mut Graph,
    pub table: &'a Table,
    pub place: Place,
    pub location: Location,
}

pub fn ints(items: impl IntoIterator<Item = i64>) -> Attr {
    Attr::Ints(items.into_iter().collect())
}

impl<'a> Builder<'a> {
    pub fn before(graph: &'a mut Graph, table: &'a Table, op: Op) -> Builder<'a> {
        Builder { location: graph.location(op).clone(), graph, table, place: Place::Before(op) }
    }

    pub fn add(&mut self, new: NewOp) -> Vec<Value> {
        self.graph.add(self.place, new.at(&self.location))
    }

    /// An op with one result, whose type its rule gives. `stated` is for the rules that need to be told.
    pub fn op(
        &mut self,
        name: &str,
        operands: &[Value],
        attrs: Attrs,
        stated: Option<Type>,
    ) -> Result<Value> {
        let Some(infer) = self.table.get(name).and_then(|row| row.infer) else { bail!("{name} has no row") };
        let results = stated.as_ref().map(std::slice::from_ref);
        let results = infer(&Signature { graph: self.graph, operands, attrs: &attrs, regions: &[], results })
            .map_err(|error| error.about(name))?;
        results.iter().try_for_each(check_type)?;
        Ok(self.add(NewOp { attrs, ..NewOp::new(name, operands, results) })[0])
    }

    pub fn plain(&mut self, name: &str, operands: &[Value]) -> Result<Value> {
        self.op(name, operands, Attrs::default(), None)
    }

    /// A tensor of this type with the same bits in every element.
    pub fn splat(&mut self, ty: &Type, bits: u64) -> Result<Value> {
        let (Some(elem), Some(dims)) = (ty.elem(), ty.fixed_dims()) else { bail!("{ty} has no fixed shape") };
        let bytes: Vec<u8> = bits.to_le_bytes().into_iter().chain([0; 8]).take(elem.bytes()).collect();
        let value = Attr::Dense(Dense::new(elem, dims, cwise_ir::Bytes::new(bytes))?);
        self.op("stablehlo.constant", &[], Attrs::default().with("value", value), Some(ty.clone()))
    }

    /// A region whose arguments have these types, and which returns what `fill` gives.
    pub fn region(
        &mut self,
        types: &[Type],
        fill: impl FnOnce(&mut Self, Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Block>> {
        let block = self.graph.add_block(types.iter().cloned());
        let outer = std::mem::replace(&mut self.place, Place::End(block));
        let results = fill(self, self.graph.arguments(block).to_vec())?;
        self.add(NewOp::new("stablehlo.return", results, []));
        self.place = outer;
        Ok(vec![block])
    }

    pub fn dims(&self, x: Value) -> Result<Vec<i64>> {
        let ty = self.graph.ty(x);
        ty.fixed_dims().map(<[i64]>::to_vec).ok_or_else(|| Error::new(format!("{ty} has no fixed shape")))
    }

    /// The type of `x`, with another shape.
    pub fn shaped(&self, x: Value, dims: &[i64]) -> Type {
        self.graph.ty(x).with_dims(Some(dims.into()))
    }

    pub fn reshape(&mut self, x: Value, dims: &[i64]) -> Result<Value> {
        self.op("stablehlo.reshape", &[x], Attrs::default(), Some(self.shaped(x, dims)))
    }

    pub fn transpose(&mut self, x: Value, order: Vec<i64>) -> Result<Value> {
        if order.is_sorted() {
            return Ok(x);
        }
        self.op("stablehlo.transpose", &[x], Attrs::default().with("permutation", ints(order)), None)
    }

    pub fn convert(&mut self, x: Value, elem: Elem) -> Result<Value> {
        self.op("stablehlo.convert", &[x], Attrs::default(), Some(Type::tensor(self.dims(x)?, elem)))
    }

    pub fn compare(&mut self, a: Value, direction: &str, b: Value) -> Result<Value> {
        let attrs = Attrs::default().with("comparison_direction", Attr::Str(direction.into()));
        self.op("stablehlo.compare", &[a, b], attrs, None)
    }

    /// An element of the first dimension.
    pub fn row(&mut self, x: Value, row: usize) -> Result<Value> {
        let part = self.slice(x, 0, row as i64..row as i64 + 1)?;
        self.reshape(part, &self.dims(x)?[1..])
    }

    pub fn part_size(&self, x: Value, dimension: usize, parts: usize) -> Result<i64> {
        match self.dims(x)?.get(dimension) {
            Some(size) if size % parts as i64 == 0 => Ok(size / parts as i64),
            _ => bail!("dimension {dimension} of {} does not split into {parts} parts", self.graph.ty(x)),
        }
    }

    /// One of `parts` equal parts of `x` along a dimension.
    pub fn part(&mut self, x: Value, dimension: usize, part: usize, parts: usize) -> Result<Value> {
        let size = self.part_size(x, dimension, parts)?;
        self.slice(x, dimension, size * part as i64..size * (part as i64 + 1))
    }

    pub fn slice(&mut self, x: Value, dimension: usize, range: std::ops::Range<i64>) -> Result<Value> {
        let mut limits = self.dims(x)?;
        let Some(&size) = limits.get(dimension) else {
            bail!("{} has no dimension {dimension}", self.graph.ty(x))
        };
        if range == (0..size) {
            return Ok(x);
        }
        let mut starts = vec![0; limits.len()];
        (starts[dimension], limits[dimension]) = (range.start, range.end);
        let strides = ints(limits.iter().map(|_| 1));
        let attrs = [("start_indices", ints(starts)), ("limit_indices", ints(limits)), ("strides", strides)];
        self.op("stablehlo.slice", &[x], attrs.into_iter().collect(), None)
    }

    pub fn join(&mut self, parts: &[Value], dimension: usize) -> Result<Value> {
        if let [only] = parts {
            return Ok(*only);
        }
        let attrs = Attrs::default().with("dimension", Attr::int(dimension as i64));
        self.op("stablehlo.concatenate", parts, attrs, None)
    }
}
