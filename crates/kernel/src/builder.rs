//! Writes kernel IR from Rust that reads like the code it makes.
//!
//! A pure op is made once, and stands in the outermost loop where its operands exist. Nothing moves out of a
//! branch. Where one operand of an op is a scalar and another a vector, the scalar is splatted.

use crate::turns::take_turns;
use crate::{
    Access, Block, Call, Callee, Function, If, Inst, Loop, Op, Scalar, Stmt, Ty, Value, lane_result,
};
use rustc_hash::FxHashMap;

use std::cell::RefCell;

pub struct Builder {
    state: RefCell<State>,
    index: Ty,
}

/// A value of the function being built.
#[derive(Clone, Copy)]
pub struct V<'b> {
    pub builder: &'b Builder,
    pub id: Value,
}

#[derive(Default)]
struct State {
    function: Function,
    scopes: Vec<Scope>,
    /// For each value, the depth of the scope that defines it.
    depths: Vec<u32>,
    /// Pure ops and settled loads that are visible here. A load is keyed with the fence before it.
    known: FxHashMap<(Inst, u32), Value>,
    tables: FxHashMap<Vec<i32>, i64>,
    fences: u32,
}

#[derive(Default)]
struct Scope {
    block: Block,
    known: Vec<(Inst, u32)>,
    /// The outermost depths to which a pure op and a settled load may move from here.
    pure_floor: u32,
    load_floor: u32,
}

impl State {
    fn depth(&self) -> u32 {
        self.scopes.len() as u32 - 1
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the function's scope")
    }

    fn define(&mut self, inst: Inst, depth: u32) -> Value {
        self.depths.push(depth);
        self.function.define(inst)
    }

    fn append(&mut self, inst: Inst, depth: u32) -> Value {
        let value = self.define(inst, depth);
        self.scopes[depth as usize].block.push(Stmt::Inst(value));
        value
    }

    fn share(&mut self, inst: Inst) -> Value {
        let key = (inst, if inst.op.is_pure() { 0 } else { self.fences });
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let floor = match inst.op {
            Op::Const | Op::Table => 0,
            op if op.is_pure() => self.scope().pure_floor,
            _ => self.scope().load_floor,
        };
        let depth =
            inst.operands().iter().map(|operand| self.depths[operand.0 as usize]).fold(floor, u32::max);
        let value = self.append(inst, depth);
        self.known.insert(key, value);
        self.scopes[depth as usize].known.push(key);
        value
    }

    fn open(&mut self, is_branch: bool) {
        let (depth, outer) = (self.depth() + 1, self.scope());
        let (pure_floor, load_floor) =
            if is_branch { (depth, depth) } else { (outer.pure_floor, outer.load_floor) };
        self.scopes.push(Scope { pure_floor, load_floor, ..Scope::default() });
    }

    fn close(&mut self) -> Block {
        let scope = self.scopes.pop().expect("an open scope");
        scope.known.iter().for_each(|key| _ = self.known.remove(key));
        scope.block
    }
}

fn ids(values: &[V]) -> Vec<Value> {
    values.iter().map(|value| value.id).collect()
}

/// The bits of a logical op or a comparison of constants, as a function of the math library makes for a constant operand.
fn folded(op: Op, ty: Ty, operands: &[V]) -> Option<i64> {
    if !matches!(op, Op::And | Op::Or | Op::Xor | Op::Abs | Op::Eq | Op::Ne | Op::Lt | Op::Le) {
        return None;
    }
    let [a, b] = [operands[0].as_const()?, operands[operands.len() - 1].as_const()?];
    let from = operands[0].ty().scalar;
    lane_result(op, from, ty.scalar, from.bits(), [a, b, 0])
}

impl Default for Builder {
    fn default() -> Builder {
        Builder::with_indices(Ty::I64)
    }
}

impl Builder {
    /// One whose counters and offsets have this type.
    pub fn with_indices(index: Ty) -> Builder {
        // Room for a usual kernel, so that the tables rarely grow.
        const ROOM: usize = 448;
        let (known, function) = (
            FxHashMap::with_capacity_and_hasher(ROOM, Default::default()),
            Function { insts: Vec::with_capacity(2 * ROOM), ..Function::default() },
        );
        Builder {
            state: RefCell::new(State {
                scopes: vec![Scope::default()],
                known,
                function,
                ..State::default()
            }),
            index,
        }
    }

    pub fn index_type(&self) -> Ty {
        self.index
    }

    fn handle(&self, id: Value) -> V<'_> {
        V { builder: self, id }
    }

    /// Adds a parameter to the function.
    pub fn param(&self, ty: Ty) -> V<'_> {
        let mut state = self.state.borrow_mut();
        let id = state.define(Inst::new(Op::Param, ty, &[], 0), 0);
        state.function.params.push(id);
        self.handle(id)
    }

    /// Takes the function out of the builder.
    pub fn finish(&self, result: Option<V>) -> Function {
        let mut state = self.state.take();
        Function { body: state.close(), result: result.map(|value| value.id), ..state.function }
    }

    /// Adds an instruction as it is.
    pub fn inst(&self, inst: Inst) -> V<'_> {
        let mut state = self.state.borrow_mut();
        let depth = state.depth();
        self.handle(if inst.op.is_pure() { state.share(inst) } else { state.append(inst, depth) })
    }

    pub fn op(&self, op: Op, ty: Ty, operands: &[V], imm: i64) -> V<'_> {
        let args = std::array::from_fn(|i| operands.get(i).map_or(Value::default(), |value| value.id));
        match folded(op, ty, operands) {
            Some(bits) => self.bits(ty, bits),
            None => self.inst(Inst { op, ty, args, imm, access: Access::default() }),
        }
    }

    /// A longer way to the value of a pure op, such as one with a branch. Like the op, it is made once.
    pub fn instead_of<'b>(&'b self, op: Op, operands: &[V<'b>], compute: impl FnOnce() -> V<'b>) -> V<'b> {
        let key = (Inst::new(op, operands[0].ty(), &ids(operands), 0), 0);
        if let Some(&known) = self.state.borrow().known.get(&key) {
            return self.handle(known);
        }
        let value = compute();
        let mut state = self.state.borrow_mut();
        state.known.insert(key, value.id);
        state.scope().known.push(key);
        value
    }

    /// A constant with these bits in every lane.
    pub fn bits(&self, ty: Ty, bits: i64) -> V<'_> {
        let bits = match ty.scalar {
            Scalar::Bool => bits & 1,
            Scalar::I32 => i64::from(bits as i32),
            Scalar::F32 => i64::from(bits as u32),
            _ => bits,
        };
        self.op(Op::Const, ty, &[], bits)
    }

    pub fn float(&self, ty: Ty, value: f64) -> V<'_> {
        self.bits(
            ty,
            if ty.scalar == Scalar::F32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 },
        )
    }

    /// A constant counter or offset.
    pub fn index(&self, value: i64) -> V<'_> {
        self.bits(self.index, value)
    }

    fn table_number(&self, lanes: &[i32]) -> i64 {
        let state = &mut *self.state.borrow_mut();
        *state.tables.entry(lanes.to_vec()).or_insert_with(|| {
            state.function.tables.push(lanes.to_vec());
            state.function.tables.len() as i64 - 1
        })
    }

    /// A constant vector with these bits in its lanes.
    pub fn table(&self, scalar: Scalar, lanes: &[i32]) -> V<'_> {
        let ty = Ty::new(scalar, lanes.len() as u8);
        if lanes.iter().all(|&lane| lane == lanes[0]) {
            return self.bits(ty, lanes[0].into());
        }
        self.op(Op::Table, ty, &[], self.table_number(lanes))
    }

    /// Marks a point where memory may have changed: no [`V::load_settled`] moves above it or is shared across it.
    pub fn fence(&self) {
        let mut state = self.state.borrow_mut();
        state.fences += 1;
        state.scope().load_floor = state.depth();
    }

    fn params_like(&self, values: &[V]) -> Vec<V<'_>> {
        let param = |value: &V| {
            let (inst, mut state) = (Inst::new(Op::Param, value.ty(), &[], 0), self.state.borrow_mut());
            let depth = state.depth();
            self.handle(state.define(inst, depth))
        };
        values.iter().map(param).collect()
    }

    /// Runs `body` on `inits`, then on what it gave, until its condition fails. Gives the last values.
    pub fn repeat<'b>(
        &'b self,
        inits: &[V<'b>],
        body: impl FnOnce(&[V<'b>]) -> (Vec<V<'b>>, V<'b>),
    ) -> Vec<V<'b>> {
        self.state.borrow_mut().open(false);
        let params = self.params_like(inits);
        let (nexts, repeat) = body(&params);
        let body = self.state.borrow_mut().close();
        let results = self.params_like(inits);
        let (params, inits, nexts, repeat) = (ids(&params), ids(inits), ids(&nexts), repeat.id);
        let stmt = Stmt::Loop(Box::new(Loop { params, inits, body, nexts, repeat, results: ids(&results) }));
        self.state.borrow_mut().scope().block.push(stmt);
        results
    }

    /// Runs `body` for each index below `count`, carrying values from round to round. One round makes no loop.
    pub fn fold<'b>(
        &'b self,
        count: i64,
        inits: &[V<'b>],
        body: impl FnOnce(V<'b>, &[V<'b>]) -> Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        match count {
            ..=0 => inits.to_vec(),
            1 => body(self.index(0), inits),
            _ => {
                let mut results = self.repeat(&[inits, &[self.index(0)]].concat(), |params| {
                    let (&index, carried) = params.split_last().expect("the counter");
                    let mut nexts = body(index, carried);
                    nexts.push(index + 1);
                    (nexts, (index + 1).lt(count))
                });
                results.pop();
                results
            }
        }
    }

    /// Runs `body` for each index below `count`.
    pub fn each<'b>(&'b self, count: i64, body: impl FnOnce(V<'b>)) {
        self.fold(count, &[], |index, _| {
            body(index);
            vec![]
        });
    }

    /// The values of `then` if the scalar `condition` holds, else those of `otherwise`.
    pub fn branch<'b>(
        &'b self,
        condition: V<'b>,
        then: impl FnOnce() -> Vec<V<'b>>,
        otherwise: impl FnOnce() -> Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        self.choose(condition, false, then, otherwise)
    }

    /// Runs `body` if the scalar `condition` holds.
    pub fn when<'b>(&'b self, condition: V<'b>, body: impl FnOnce()) {
        let run = || {
            body();
            vec![]
        };
        self.branch(condition, run, Vec::new);
    }

    /// `usual`, unless the scalar `condition` holds, as it hardly ever does: then the values of `fix`.
    pub fn rarely<'b>(
        &'b self,
        condition: V<'b>,
        usual: &[V<'b>],
        fix: impl FnOnce() -> Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        self.choose(condition, true, fix, || usual.to_vec())
    }

    fn arm<'b>(&'b self, body: impl FnOnce() -> Vec<V<'b>>) -> (Block, Vec<V<'b>>) {
        self.state.borrow_mut().open(true);
        let values = body();
        (self.state.borrow_mut().close(), values)
    }

    fn choose<'b>(
        &'b self,
        condition: V<'b>,
        is_rare: bool,
        then: impl FnOnce() -> Vec<V<'b>>,
        otherwise: impl FnOnce() -> Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        let arms = [self.arm(then), self.arm(otherwise)];
        let results = self.params_like(&arms[0].1);
        let arms = arms.map(|(block, values)| (block, ids(&values)));
        let stmt = Stmt::If(Box::new(If { condition: condition.id, arms, results: ids(&results), is_rare }));
        self.state.borrow_mut().scope().block.push(stmt);
        results
    }

    /// Runs computations that store nothing, with their instructions taken in turns, so that the processor finds
    /// independent work while each waits for its last result.
    pub fn interleave<T>(&self, computations: impl IntoIterator<Item = impl FnOnce() -> T>) -> Vec<T> {
        let length = || self.state.borrow_mut().scope().block.len();
        let mut bounds = vec![length()];
        let values = computations.into_iter().map(|compute| (compute(), bounds.push(length())).0).collect();
        let state = &mut *self.state.borrow_mut();
        take_turns(&state.function, &mut state.scopes.last_mut().expect("a scope").block, &bounds);
        values
    }

    pub fn call(&self, callee: Callee, args: &[V]) {
        self.state.borrow_mut().scope().block.push(Stmt::Call(Box::new(Call { callee, args: ids(args) })));
    }

    pub(crate) fn definition(&self, value: Value) -> Inst {
        self.state.borrow().function[value]
    }
}

impl<'b> V<'b> {
    /// Lane `i` of the result is lane `pattern[i]` of this vector.
    pub fn shuffle(self, pattern: &[i32]) -> V<'b> {
        let ty = Ty::new(self.ty().scalar, pattern.len() as u8);
        self.builder.op(Op::Shuffle, ty, &[self], self.builder.table_number(pattern))
    }

    /// Loads memory that has not changed since the last [`Builder::fence`], so that the load can be shared and hoisted.
    pub fn load_settled(self, offset: i64, ty: Ty, access: Access) -> V<'b> {
        let inst = Inst { access, ..Inst::new(Op::Load, ty, &[self.id], offset) };
        self.builder.handle(self.builder.state.borrow_mut().share(inst))
    }
}
