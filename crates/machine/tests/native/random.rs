//! Random functions whose results are defined bit for bit.

use cwise_kernel::{Access, Builder, Callee, Function, FunctionId, Inst, Op, Scalar, Stored, Ty, V};
use fastrand::Rng;

/// Loads and stores at random fall within this many bytes.
pub const SCRATCH: i64 = 1024;
/// After those, the functions record their values.
pub const MEMORY: usize = 1 << 16;

pub fn awkward_bits(rng: &mut Rng, scalar: Scalar) -> i64 {
    let floats = [0.0, -0.0, 1.0, -1.5, 2.5, 1e-40, 3e38, f64::INFINITY, f64::NAN, rng.f64() * 200.0 - 100.0];
    let float = floats[rng.usize(..floats.len() + 8).min(floats.len() - 1)];
    let integers =
        [0, 1, -1, 1 << rng.u32(..64), i32::MIN.into(), rng.i64(-200..200), rng.i64(..), rng.i32(..).into()];
    match scalar {
        Scalar::F32 => (float as f32).to_bits().into(),
        Scalar::F64 => float.to_bits() as i64,
        _ => scalar.normal_bits(integers[rng.usize(..integers.len())]),
    }
}

struct Generator<'b> {
    b: &'b Builder,
    rng: Rng,
    types: Vec<Ty>,
    memory: V<'b>,
    values: Vec<V<'b>>,
    callees: u32,
    recorded: i64,
    /// The lanes of 32 bits in a register.
    lanes: u8,
}

/// A function of a pointer and an `I64`, which may call those numbered below `callees`.
pub fn function(rng: &mut Rng, lanes: u8, callees: u32, size: usize) -> Function {
    let b = Builder::default();
    let (memory, number) = (b.param(Ty::PTR), b.param(Ty::I64));
    let mut types = vec![Ty::BOOL, Ty::I32, Ty::I64, Ty::F32, Ty::F64];
    for lanes in [4, 8, 16].into_iter().filter(|&n| n <= lanes) {
        types.extend([Scalar::Bool, Scalar::I32, Scalar::F32].map(|scalar| Ty::new(scalar, lanes)));
    }
    for lanes in [4, 8].into_iter().filter(|&n| 2 * n <= lanes) {
        types.extend([Scalar::I64, Scalar::F64].map(|scalar| Ty::new(scalar, lanes)));
    }
    // Few types put a high pressure on their registers.
    rng.shuffle(&mut types);
    types.truncate(rng.usize(1..=types.len()));
    let values = vec![number];
    let mut generator =
        Generator { b: &b, rng: rng.fork(), types, memory, values, callees, recorded: SCRATCH, lanes };
    generator.block(size, 0);
    b.finish(Some(generator.value(Ty::I32)))
}

impl<'b> Generator<'b> {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn ty(&mut self) -> Ty {
        self.types[self.rng.usize(..self.types.len())]
    }

    fn constant(&mut self, ty: Ty) -> V<'b> {
        if ty.is_vector() && ty.scalar.bits() < 64 && self.rng.bool() {
            let lanes: Vec<i32> =
                (0..ty.lanes).map(|_| awkward_bits(&mut self.rng, ty.scalar) as i32).collect();
            return self.b.table(ty.scalar, &lanes);
        }
        self.b.bits(ty, awkward_bits(&mut self.rng, ty.scalar))
    }

    fn value(&mut self, ty: Ty) -> V<'b> {
        let known: Vec<V> = self.values.iter().copied().filter(|value| value.ty() == ty).collect();
        match self.rng.u32(..12) {
            0 => self.constant(ty),
            1 => self.compute(ty),
            2..5 if !known.is_empty() => known[known.len() - 1],
            5.. if !known.is_empty() => self.pick(&known),
            _ if ty.scalar == Scalar::Bool => self.compare(ty),
            _ if ty.is_vector() && self.rng.bool() => self.load(Ty::new(ty.scalar, 1)).splat(ty.lanes),
            _ => self.load(ty),
        }
    }

    /// An operand, often of a form that some instruction takes whole.
    fn factor(&mut self, ty: Ty) -> V<'b> {
        let is_integer = matches!(ty.scalar, Scalar::I32 | Scalar::I64);
        match self.rng.u32(..10) {
            0 | 1 if ty.is_vector() => self.value(Ty::new(ty.scalar, 1)).splat(ty.lanes),
            5 if ty.is_vector() => self.value(ty).lane(self.rng.usize(..4)).splat(ty.lanes),
            2 if is_integer => {
                let amount = self.b.bits(ty, self.rng.i64(0..ty.scalar.bits().into()));
                self.value(ty).binary(self.pick(&[Op::Shl, Op::SShr, Op::UShr]), amount)
            }
            3 if is_integer => self.value(ty) * self.value(ty),
            4 if ty == Ty::I64 => self.value(Ty::I32).convert(Scalar::I64),
            _ => self.value(ty),
        }
    }

    /// A pointer and an offset from it, with room for any access.
    fn address(&mut self) -> (V<'b>, i64) {
        let (mut pointer, offset) = (self.memory, self.rng.i64(0..128) * 4);
        if self.rng.u32(..4) == 0 {
            let index = self.value(Ty::I64) & 15;
            pointer = pointer.offset(index << self.rng.i64(0..5));
        }
        let detour = self.pick(&[0, 0, 0, 0, offset, offset, 3, 64, -8192, -70_001, 1 << 26, 1 << 33]);
        (pointer.offset(detour), offset - detour)
    }

    fn access(&mut self, ty: Ty) -> Access {
        let narrow = [Stored::Whole, Stored::Whole, Stored::I8, Stored::U8, Stored::I16, Stored::U16];
        let stored = if ty.scalar == Scalar::I32 { self.pick(&narrow) } else { Stored::Whole };
        Access { stored, lanes: if self.rng.bool() { ty.lanes } else { self.rng.u8(1..=ty.lanes) } }
    }

    fn load(&mut self, ty: Ty) -> V<'b> {
        let (pointer, offset) = self.address();
        pointer.load_as(offset, ty, self.access(ty))
    }

    fn compare(&mut self, ty: Ty) -> V<'b> {
        let scalars = [Scalar::I32, Scalar::F32, Scalar::I64, Scalar::F64];
        let of = ty.of(self.pick(&scalars[..if 2 * ty.lanes > self.lanes { 2 } else { 4 }]));
        let op =
            self.pick(&[Op::Eq, Op::Ne, Op::Lt, Op::Le, Op::ULt][..if of.scalar.is_float() { 4 } else { 5 }]);
        self.value(of).binary(op, self.value(of))
    }

    /// The bits of `value`, without those that a NaN leaves open.
    fn observable(&mut self, value: V<'b>) -> V<'b> {
        match value.ty().scalar {
            Scalar::Bool => value.select(self.b.bits(value.ty().of(Scalar::I32), 7), 3),
            Scalar::F32 | Scalar::F64 => value.eq(value).select(value, 12345.0),
            _ => value,
        }
    }

    fn convert(&mut self, ty: Ty) -> V<'b> {
        let scalars = [Scalar::I32, Scalar::F32, Scalar::I64, Scalar::F64];
        let from = self.pick(&scalars[..if 2 * ty.lanes > self.lanes { 2 } else { 4 }]);
        let value = self.value(ty.of(from));
        if from.bits() == ty.scalar.bits() && self.rng.bool() {
            self.observable(value).bitcast(ty.scalar)
        } else if from.is_float() && !ty.scalar.is_float() {
            let limit = if ty.scalar == Scalar::I64 { 9e18 } else { 1e9 };
            let small = (value * self.pick(&[1.0, 1e7, 1e15])).min(limit).max(-limit);
            if self.rng.bool() { small.round() } else { small }.convert(ty.scalar)
        } else {
            value.convert(ty.scalar)
        }
    }

    fn across_lanes(&mut self, ty: Ty) -> V<'b> {
        let most = if ty.scalar.bits() == 64 { self.lanes / 2 } else { self.lanes };
        if most < 4 {
            return self.load(ty);
        }
        let other = Ty::new(ty.scalar, self.ty().lanes.clamp(4, most));
        match self.rng.u32(..5) {
            4 if ty.is_vector() && ty.scalar != Scalar::Bool => self.shuffle_of_two(ty),
            0 if ty == Ty::BOOL => self.value(other).any(),
            0 if ty.scalar.bits() == 32 => {
                let (index, (pointer, offset)) = (self.value(ty.of(Scalar::I32)) & 31, self.address());
                self.b.op(Op::Gather, ty, &[pointer, index], offset)
            }
            _ if !ty.is_vector() => self.value(other).lane(self.rng.usize(..usize::from(other.lanes))),
            1 => self.value(Ty::new(ty.scalar, 1)).splat(ty.lanes),
            2 if ty.scalar != Scalar::Bool => {
                let (form, start, count) = (self.rng.u32(..5), self.rng.i32(0..16), i32::from(other.lanes));
                let mut lane =
                    |i: i32| [i ^ start, i + start / 4 * 4, start, 0, self.rng.i32(0..16)][form as usize];
                let pattern: Vec<i32> = (0..ty.lanes.into()).map(|i| lane(i) % count).collect();
                self.value(other).shuffle(&pattern)
            }
            _ => self
                .value(ty)
                .with_lane(self.rng.usize(..usize::from(ty.lanes)), self.value(Ty::new(ty.scalar, 1))),
        }
    }

    /// Mostly by a pattern that some target has an instruction for.
    fn shuffle_of_two(&mut self, ty: Ty) -> V<'b> {
        let count = i32::from(ty.lanes);
        let [first, second] = [self.value(ty), self.value(ty)];
        let picks: [i32; 16] = std::array::from_fn(|_| self.rng.i32(0..2 * count));
        let half = self.rng.i32(0..2);
        match self.rng.u32(..7) {
            0 => first.shuffle_with(second, |i| 2 * i + half),
            1 => first.shuffle_with(second, |i| i % 2 * count + (half * count + i) / 2),
            2 => first.shuffle_with(second, |i| i % 4 / 2 * count + i / 4 * 4 + picks[i as usize % 4] % 4),
            3 => first.shuffle_with(second, |i| picks[i as usize / 2] / 2 * 2 + i % 2),
            4 => first.shuffle_with(second, |i| picks[i as usize]),
            _ => {
                let rows = (0..count).map(|_| self.load(ty)).collect();
                self.pick(&cwise_kernel::transposed(rows))
            }
        }
    }

    fn compute(&mut self, ty: Ty) -> V<'b> {
        use Op::*;
        let ops: &[Op] = match ty.scalar {
            Scalar::Bool => &[And, Or, Xor, Eq, Ne, Lt, Lt, Select, Extract],
            Scalar::F32 | Scalar::F64 => &[
                Add, Sub, Mul, Neg, Abs, Div, Sqrt, Fma, Fma, Fma, Floor, Ceil, Trunc, Round, Min, Max,
                Select, Convert, Extract, Extract, Load,
            ],
            _ => &[
                Add, Add, Sub, Mul, Neg, Abs, Min, Max, SDiv, SRem, UDiv, URem, SMulHigh, UMulHigh, And, Or,
                Xor, Shl, SShr, UShr, Select, Convert, Extract, Extract, Load,
            ],
        };
        match self.pick(ops) {
            Add if ty.scalar == Scalar::I32 && ty.is_vector() && self.rng.bool() => {
                let op = self.pick(&[DotPairs, DotQuads, DotMixed, DotSaturating]);
                let product = self.factor(ty).binary(op, self.factor(ty));
                if self.rng.bool() { self.value(ty) + product } else { product }
            }
            Sub | Min if ty.scalar == Scalar::I32 && ty.is_vector() && self.rng.bool() => {
                let op = self.pick(&[AddPairs, SubPairs, MinPairs, AddQuads, SubQuads, MinQuads]);
                self.value(ty).binary(op, self.value(ty))
            }
            Lt => self.compare(ty),
            Load => self.load(ty),
            Convert => self.convert(ty),
            Extract => self.across_lanes(ty),
            Select => self.value(ty.of(Scalar::Bool)).select(self.value(ty), self.value(ty)),
            op @ (SDiv | SRem | UDiv | URem | Shl | SShr | UShr) => {
                let (x, y, bits) = (self.value(ty), self.value(ty), i64::from(ty.scalar.bits()));
                let safe = match (matches!(op, Shl | SShr | UShr), self.rng.bool()) {
                    (true, true) => y & (bits - 1),
                    (true, false) => self.b.bits(ty, self.rng.i64(0..bits)),
                    (false, true) => (y & !1) | 2,
                    (false, false) => {
                        let choices =
                            [1 << self.rng.i64(0..bits), self.rng.i64(2..999), self.rng.i64(..) & !1 | 2];
                        self.b.bits(ty, self.pick(&choices))
                    }
                };
                x.binary(op, safe)
            }
            op => {
                let mut operands: Vec<V> = (0..op.arity()).map(|_| self.factor(ty)).collect();
                for operand in operands.iter_mut().filter(|_| op == Fma) {
                    *operand = if self.rng.u32(..4) == 0 { -*operand } else { *operand };
                }
                let result = self.b.op(op, ty, &operands, 0);
                match op {
                    Fma if self.rng.u32(..4) == 0 => -result,
                    Max if ty.scalar.is_float() && self.rng.bool() => self.b.bits(ty, 0).max(result) + 0.0,
                    _ => result,
                }
            }
        }
    }

    fn values_of(&mut self, types: &[Ty]) -> Vec<V<'b>> {
        types.iter().map(|&ty| self.value(ty)).collect()
    }

    fn types(&mut self) -> Vec<Ty> {
        let most = self.pick(&[2, 5, 14, 40]);
        (0..self.rng.usize(..most)).map(|_| self.ty()).collect()
    }

    /// A block with `params` in view, and values of `types` from its end.
    fn nested(&mut self, params: &[V<'b>], types: &[Ty], size: usize, depth: u32) -> Vec<V<'b>> {
        let outer = self.values.len();
        self.values.extend(params);
        let size = self.rng.usize(..=size / 2);
        self.block(size, depth + 1);
        let results = self.values_of(types);
        self.values.truncate(outer);
        results
    }

    fn control(&mut self, size: usize, depth: u32) -> Vec<V<'b>> {
        let (b, types) = (self.b, self.types());
        match self.rng.u32(..4) {
            0 => {
                let (condition, this) = (self.value(Ty::BOOL), std::cell::RefCell::new(self));
                let arm = || this.borrow_mut().nested(&[], &types, size, depth);
                b.branch(condition, arm, arm)
            }
            1 => {
                let (condition, usual) = (self.value(Ty::BOOL), self.values_of(&types));
                b.rarely(condition, &usual, || self.nested(&[], &types, size, depth))
            }
            2 => self.open_loop(&types, size, depth),
            _ => {
                let (count, inits) = (self.rng.i64(2..4), self.values_of(&types));
                b.fold(count, &inits, |i, carried| {
                    self.nested(&[&[i], carried].concat(), &types, size, depth)
                })
            }
        }
    }

    /// A loop that steps its counter and a pointer early, and may end on any condition.
    fn open_loop(&mut self, types: &[Ty], size: usize, depth: u32) -> Vec<V<'b>> {
        let (b, form) = (self.b, self.rng.u32(..4));
        let inits = [vec![self.memory, b.index(0)], self.values_of(types)].concat();
        let results = b.repeat(&inits, |params| {
            let (pointer, count) = (params[0].offset(4), params[1] + 1);
            let early = [count, count.convert(Scalar::I32), pointer.load(0, Ty::I32)];
            let mut nexts =
                self.nested(&[&params[1..], &early].concat(), &[types, &[Ty::BOOL]].concat(), size, depth);
            let goes_on = nexts.pop().unwrap();
            let ends =
                [early[1].ne(2), !params[1].ge(1), pointer.ult(inits[0].offset(8)), count.lt(3) & goes_on];
            ([vec![pointer, count], nexts].concat(), ends[form as usize])
        });
        [&[results[0].load(0, Ty::I32)], &results[1..]].concat()
    }

    fn call(&mut self) {
        let id = self.rng.u32(..self.callees);
        let callee = match self.rng.bool() {
            true => Callee::Function(FunctionId(id)),
            false => Callee::Pointer(self.b.op(Op::FunctionAddress, Ty::PTR, &[], id.into()).id),
        };
        let mut args = vec![self.memory];
        let count = self.rng.usize(1..6);
        args.extend(self.values_of(&vec![Ty::I64; count]));
        self.b.call(callee, &args);
    }

    fn block(&mut self, size: usize, depth: u32) {
        let outer = self.values.len();
        for _ in 0..size {
            let ty = self.ty();
            match self.rng.u32(..40) {
                0..3 if depth < 4 => {
                    let results = self.control(size, depth);
                    self.values.extend(results);
                }
                3 if self.callees > 0 => self.call(),
                4..7 => {
                    let (value, (pointer, offset)) = (self.value(ty), self.address());
                    let value = self.observable(value);
                    pointer.store_as(offset, value, self.access(value.ty()));
                }
                7 => {
                    let (pointer, offset) = self.address();
                    self.b.inst(Inst::new(Op::Prefetch, Ty::PTR, &[pointer.id], offset + (1 << 20)));
                    self.values.push(self.b.op(Op::Claim, Ty::I64, &[self.memory], 8 * self.rng.i64(0..8)));
                }
                _ => {
                    let value = self.compute(ty);
                    self.values.push(value);
                }
            }
        }
        for i in outer..self.values.len() {
            if self.rng.bool() && self.recorded + 64 <= MEMORY as i64 {
                let value = self.observable(self.values[i]);
                self.memory.store(self.recorded, value);
                self.recorded += i64::from(value.ty().lanes.max(2)) * 4;
            }
        }
    }
}
