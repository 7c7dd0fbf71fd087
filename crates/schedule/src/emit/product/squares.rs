//! Tiles for a CPU that multiplies small matrices: two rows by two columns, of two terms each.
//!
//! The sums of two rows trade halves before the loops and after them, so that each vector holds such a square.

use super::sums::{Column, Sums};
use crate::flow::{Dim, Operands};
use cwise_kernel::{Access, Op, Scalar, Stored, V};

fn joined<'b>(front: V<'b>, back: V<'b>) -> V<'b> {
    front.builder.table(Scalar::Bool, &[1, 1, 0, 0]).select(front, back)
}

fn first_halves<'b>(upper: V<'b>, lower: V<'b>) -> V<'b> {
    joined(upper, lower.shuffle(&[0, 1, 0, 1]))
}

impl Sums<'_> {
    /// Like `add_terms`.
    pub fn add_terms_in_squares<'b>(
        mut self,
        dims: &[Dim],
        pointers: Operands<V<'b>>,
        mut state: Vec<V<'b>>,
    ) -> Vec<V<'b>> {
        let width = self.columns.len();
        let count = self.input_rows.len() * width;
        // An odd row is its own partner.
        if self.input_rows.len() % 2 == 1 {
            self.input_rows.extend_from_within(self.input_rows.len() - 1..);
            state.splice(count..count, state[count - width..count].to_vec());
        }
        let trade_halves = |state: &mut [V<'b>]| {
            for pair in state[..self.input_rows.len() * width].chunks_mut(2 * width) {
                let (uppers, lowers) = pair.split_at_mut(width);
                for (upper, lower) in uppers.iter_mut().zip(lowers) {
                    (*upper, *lower) =
                        (first_halves(*upper, *lower), joined(upper.shuffle(&[2, 3, 2, 3]), *lower));
                }
            }
        };
        trade_halves(&mut state);
        let mut state = self.add_terms(dims, pointers, state);
        trade_halves(&mut state);
        state.truncate(count);
        state
    }

    /// Adds the terms `first` and the one after.
    pub fn square_terms<'b>(
        &self,
        op: Op,
        first: i64,
        steps: Operands<i64>,
        pointers: Operands<V<'b>>,
        sums: &mut [V<'b>],
    ) {
        let two_terms = |row: i64| {
            let access = Access { stored: Stored::Whole, lanes: 2 };
            pointers.input.load_as(self.input_bytes(row + first * steps.input), self.ty, access)
        };
        let inputs = Vec::from_iter(
            self.input_rows.chunks(2).map(|rows| first_halves(two_terms(rows[0]), two_terms(rows[1]))),
        );
        let width = self.columns.len();
        for (at, &Column { first: column, .. }) in self.columns.iter().enumerate() {
            for half in 0..2 {
                let factor = first * steps.weights + 2 * (column + 2 * half as i64) * self.tiling.group();
                let weights = pointers.weights.load(self.weight_bytes(factor), self.ty);
                for (pair, &input) in inputs.iter().enumerate() {
                    let sum = &mut sums[(2 * pair + half) * width + at];
                    *sum = sum.builder.op(op, self.ty, &[input, weights, *sum], 0);
                }
            }
        }
    }
}
