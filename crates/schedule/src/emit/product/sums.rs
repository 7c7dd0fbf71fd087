//! The inner loops of a product, which add terms to the sums of one tile.

use crate::abi::{INDEX_BYTES, LANE_BYTES, LINE_BYTES};
use crate::element;
use crate::flow::{Dim, Fields, Operand, Operands};
use crate::product::{Feed, Narrow, Tiling};
use cwise_kernel::{Access, Arithmetic, Op, Scalar, Stored, Ty, V};

const F16_BYTES: i64 = 2;

/// The sums of one shape of tile. They are listed row by row, with a vector for each of `columns`.
#[derive(Clone)]
pub struct Sums<'a> {
    pub tiling: &'a Tiling,
    pub unroll: i64,
    pub ty: Ty,
    /// Each row's offset in the input.
    pub input_rows: Vec<i64>,
    pub columns: Vec<Column>,
    /// The bytes of the next panel to fetch in each round of the innermost loop.
    pub prefetched_bytes: i64,
}

/// The columns of one vector.
#[derive(Clone, Copy)]
pub struct Column {
    pub first: i64,
    pub active: i64,
}

/// In a lanewise tile, one product of an input with a tap.
struct Use {
    input: i64,
    row: usize,
    tap: usize,
}

impl Sums<'_> {
    /// Adds the terms of `dims` to `state`: the sums, and then any pointer to prefetch from.
    pub fn add_terms<'b>(&self, dims: &[Dim], pointers: Operands<V<'b>>, state: Vec<V<'b>>) -> Vec<V<'b>> {
        let Some((dim, inner)) = dims.split_first() else {
            return self.round(Operands::default(), pointers, state);
        };
        let terms = if inner.is_empty() { self.unroll } else { 1 };
        let carried = [&state[..], &pointers.both()].concat();
        let mut results = pointers.input.builder.fold(dim.size / terms, &carried, |_, carried| {
            let (state, &[input, weights]) = carried.split_last_chunk().expect("two pointers");
            let pointers = Operands { input, weights };
            let mut next = match inner {
                [] => self.round(dim.strides, pointers, state.to_vec()),
                _ => self.add_terms(inner, pointers, state.to_vec()),
            };
            next.push(input.offset(self.input_bytes(terms * dim.strides.input)));
            next.push(weights.offset(self.weight_bytes(terms * dim.strides.weights)));
            next
        });
        results.truncate(state.len());
        results
    }

    /// The unrolled terms of one round of the innermost loop, which are `steps` apart.
    fn round<'b>(
        &self,
        steps: Operands<i64>,
        pointers: Operands<V<'b>>,
        mut state: Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        let prefetching = usize::from(self.prefetched_bytes > 0);
        let count = state.len() - prefetching;
        let (sums, others) = state.split_at_mut(count);
        if self.tiling.is_lanewise() {
            self.lanewise_round(steps, pointers, sums);
        } else {
            for term in (0..self.unroll).step_by(self.tiling.feed.terms() as usize) {
                match self.tiling.feed {
                    _ if self.tiling.multiply.arithmetic == Arithmetic::Sixteens => {
                        self.term_of_sixteen(term, steps, pointers, sums)
                    }
                    Feed::Scalars => self.term(term, steps, pointers, sums),
                    Feed::Lanes => self.terms_by_lane(term, steps, pointers, sums),
                    Feed::Squares(op) => self.square_terms(op, term, steps, pointers, sums),
                }
            }
        }
        self.prefetch(others);
        state
    }

    /// Fetches one round's share of the next panel, if there is a pointer for that, and moves it on.
    pub fn prefetch(&self, pointer: &mut [V]) {
        if let [next_panel] = pointer {
            for offset in (0..self.prefetched_bytes).step_by(LINE_BYTES as usize) {
                next_panel.builder.op(Op::Prefetch, Ty::PTR, &[*next_panel], offset);
            }
            *next_panel = next_panel.offset(self.prefetched_bytes);
        }
    }

    /// Multiplies each row's input, in all lanes, by each vector of weights.
    fn term<'b>(&self, term: i64, steps: Operands<i64>, pointers: Operands<V<'b>>, sums: &mut [V<'b>]) {
        let input = |row: i64| {
            let scalar = Ty::new(self.ty.scalar, 1);
            self.load_input(pointers.input, row + term * steps.input, scalar, 1).splat(self.ty.lanes)
        };
        let weights = |column: Column| self.weights(pointers.weights, steps.weights, term, column);
        // With one row, each vector of weights is used as soon as it is loaded, and needs no register.
        if let [row] = self.input_rows[..] {
            let input = input(row);
            for (sum, &column) in sums.iter_mut().zip(&self.columns) {
                self.add_product(sum, input, weights(column));
            }
            return;
        }
        let weights = Vec::from_iter(self.columns.iter().copied().map(weights));
        for (&row, sums) in self.input_rows.iter().zip(sums.chunks_mut(self.columns.len())) {
            let input = input(row);
            for (sum, &weights) in sums.iter_mut().zip(&weights) {
                self.add_product(sum, input, weights);
            }
        }
    }

    /// One load gives each row a vector of terms. Each vector of weights is then used at once, by all rows.
    fn terms_by_lane<'b>(
        &self,
        first: i64,
        steps: Operands<i64>,
        pointers: Operands<V<'b>>,
        sums: &mut [V<'b>],
    ) {
        let terms_of = |&row: &i64| pointers.input.load(self.input_bytes(row + first * steps.input), self.ty);
        let inputs = Vec::from_iter(self.input_rows.iter().map(terms_of));
        for lane in 0..self.ty.lanes {
            for (at, &column) in self.columns.iter().enumerate() {
                let weights = self.weights(pointers.weights, steps.weights, first + i64::from(lane), column);
                for (input, sums) in inputs.iter().zip(sums.chunks_mut(self.columns.len())) {
                    self.add_product(&mut sums[at], input.lane(lane.into()).splat(self.ty.lanes), weights);
                }
            }
        }
    }

    /// Neighbouring results read the same inputs, so each input is loaded once for all the sums that need it.
    fn lanewise_round<'b>(&self, steps: Operands<i64>, pointers: Operands<V<'b>>, sums: &mut [V<'b>]) {
        let mut uses = vec![];
        for (row, offset) in self.input_rows.iter().enumerate() {
            uses.extend((0..self.unroll).map(|tap| Use {
                input: offset + tap * steps.input,
                row,
                tap: tap as usize,
            }));
        }
        // This keeps each sum's terms in their order.
        uses.sort_by_key(|each| each.input * steps.input.signum());
        for (at, &column) in self.columns.iter().enumerate() {
            let taps = Vec::from_iter(
                (0..self.unroll).map(|tap| self.weights(pointers.weights, steps.weights, tap, column)),
            );
            for sharing in uses.chunk_by(|one, other| one.input == other.input) {
                let input =
                    self.lanewise_input(pointers.input, sharing[0].input + column.first, column.active);
                for each in sharing {
                    self.add_product(&mut sums[each.row * self.columns.len() + at], input, taps[each.tap]);
                }
            }
        }
    }

    /// One element in each lane, or the bytes that are gathered there.
    fn lanewise_input<'b>(&self, pointer: V<'b>, factor: i64, active: i64) -> V<'b> {
        let Some(gathered) = self.tiling.gathered else {
            return self.load_input(pointer, factor, self.ty, active);
        };
        let access = Access { stored: Stored::U8, lanes: active as u8 };
        let byte = |at: i64| pointer.load_as(factor + at * gathered.strides.input, self.ty, access);
        (1..gathered.size).fold(byte(0), |quad, at| quad | byte(at) << (8 * at))
    }

    fn add_product<'b>(&self, sum: &mut V<'b>, input: V<'b>, weights: V<'b>) {
        *sum = self.tiling.multiply.add(*sum, input, weights);
    }

    /// Adds the terms that `product::remainders` lists, from the tables at these addresses. `firsts` is this panel's part.
    pub fn add_remainders<'b>(
        &self,
        input: V<'b>,
        firsts: V<'b>,
        offsets: V<'b>,
        weights: V<'b>,
        sums: &mut [V<'b>],
    ) {
        let vector_bytes = LANE_BYTES * self.tiling.lanes;
        for column in 0..self.columns.len() {
            let first = firsts.load(INDEX_BYTES * column as i64, Ty::I64);
            let end = firsts.load(INDEX_BYTES * (column as i64 + 1), Ty::I64);
            let offsets_end = offsets.offset(end * INDEX_BYTES);
            let places =
                Vec::from_iter((0..self.input_rows.len()).map(|row| row * self.columns.len() + column));
            let mut state = Vec::from_iter(places.iter().map(|&at| sums[at]));
            state.push(offsets.offset(first * INDEX_BYTES));
            state.push(weights.offset(first * vector_bytes));
            let results = input.builder.repeat(&state, |state| {
                let (sums, &[offset, weights]) = state.split_last_chunk().expect("two pointers");
                let input = input.offset(offset.load(0, Ty::I64));
                let vector = weights.load(0, self.ty);
                let mut next = sums.to_vec();
                for (sum, &row) in next.iter_mut().zip(&self.input_rows) {
                    self.add_product(sum, input.load(row, Ty::I32), vector);
                }
                next.push(offset.offset(INDEX_BYTES));
                next.push(weights.offset(vector_bytes));
                (next, offset.offset(INDEX_BYTES).ult(offsets_end))
            });
            for (at, sum) in places.into_iter().zip(results) {
                sums[at] = sum;
            }
        }
    }

    pub fn input_bytes(&self, factors: i64) -> i64 {
        self.tiling.factor_bytes(Operand::Input) * factors
    }

    pub fn weight_bytes(&self, factors: i64) -> i64 {
        self.tiling.factor_bytes(Operand::Weights) * factors
    }

    pub fn load_input<'b>(&self, pointer: V<'b>, factor: i64, ty: Ty, active: i64) -> V<'b> {
        let access = Access { stored: self.tiling.stored_group, lanes: active as u8 };
        self.load(Operand::Input, pointer, self.input_bytes(factor), ty, access)
    }

    pub fn load_weights<'b>(&self, pointer: V<'b>, factor: i64, active: i64) -> V<'b> {
        let access = Access { stored: Stored::Whole, lanes: active as u8 };
        self.load(Operand::Weights, pointer, self.weight_bytes(factor), self.ty, access)
    }

    fn load<'b>(&self, operand: Operand, pointer: V<'b>, offset: i64, ty: Ty, access: Access) -> V<'b> {
        let Some(elems) = self.tiling.widened else { return pointer.load_as(offset, ty, access) };
        let (scalar, stored) = element::stored_as(elems[operand]);
        pointer.load_as(offset, ty.of(scalar), Access { stored, ..access }).convert(ty.scalar)
    }

    /// One vector of the weights of one term.
    fn weights<'b>(&self, pointer: V<'b>, step: i64, term: i64, column: Column) -> V<'b> {
        let Tiling { lanes, is_padded, narrow, .. } = *self.tiling;
        let first = column.first * self.tiling.group();
        match narrow {
            None => {
                self.load_weights(pointer, term * step + first, if is_padded { lanes } else { column.active })
            }
            Some(Narrow::Halves) => {
                let access = Access { stored: Stored::F16, lanes: lanes as u8 };
                pointer.load_as(self.weight_bytes(term * step) + F16_BYTES * first, self.ty, access)
            }
            Some(Narrow::UpperHalves) => {
                let words = pointer
                    .load(self.weight_bytes((term - term % 2) * step + first), self.ty.of(Scalar::I32));
                if term % 2 == 0 { words << 16 } else { words & !0xffff }.bitcast(Scalar::F32)
            }
            Some(Narrow::Codes(_)) => unreachable!("blocks have loops of their own"),
            Some(Narrow::Fields(fields)) => {
                let field = term % fields.per_slot();
                let factor = (term - field) * step + first;
                // A small core keeps the word for its other terms.
                let words = match fields.are_signed_bytes {
                    true => pointer.load_settled(self.weight_bytes(factor), self.ty, Access::whole(self.ty)),
                    false => self.load_weights(pointer, factor, lanes),
                };
                widen_field(words, fields, field)
            }
        }
    }
}

fn in_all_slots(number: i64, slot_bits: i64) -> i64 {
    (0..32 / slot_bits).map(|slot| number << (slot * slot_bits)).sum()
}

/// One field of each slot, as it is.
pub fn field_of(words: V, Fields { bits, slot_bits, .. }: Fields, field: i64) -> V {
    let shifted = if field == 0 { words } else { words.ushr(field * bits) };
    if bits == slot_bits { shifted } else { shifted & in_all_slots((1 << bits) - 1, slot_bits) }
}

/// The signed weights that it stands for.
fn widen_field(words: V, fields: Fields, field: i64) -> V {
    if fields.are_signed_bytes {
        let shifted = if field == 0 { words } else { words.ushr(8) };
        return words.builder.op(Op::WidenEven, words.ty(), &[shifted], 0);
    }
    // The sum carries into the slot's top bit if the weight is not negative, and never beyond.
    let sign = 1 << (fields.slot_bits - 1);
    let offset = in_all_slots(sign - (1 << (fields.bits - 1)), fields.slot_bits);
    (field_of(words, fields, field) + offset) ^ in_all_slots(sign, fields.slot_bits)
}
