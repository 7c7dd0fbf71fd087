//! Tiles for a CPU that sums sixteen products of bytes into a scalar. A tile is one vector of results, whose lanes
//! are scalars within the loops.

use super::sums::Sums;
use crate::flow::Operands;
use cwise_kernel::{Op, Ty, V};

impl Sums<'_> {
    /// Like `add_terms`, for all of them.
    pub fn add_sixteens<'b>(&self, pointers: Operands<V<'b>>, state: Vec<V<'b>>) -> Vec<V<'b>> {
        let zeros = vec![pointers.input.builder.bits(Ty::I32, 0); self.ty.lanes.into()];
        let sums = self.add_terms(&self.tiling.sum, pointers, zeros);
        let with_lane = |vector: V<'b>, (lane, &sum): (usize, &V<'b>)| vector.with_lane(lane, sum);
        vec![state[0] + sums.iter().enumerate().skip(1).fold(sums[0].splat(self.ty.lanes), with_lane)]
    }

    pub fn term_of_sixteen<'b>(
        &self,
        term: i64,
        steps: Operands<i64>,
        pointers: Operands<V<'b>>,
        sums: &mut [V<'b>],
    ) {
        let input = self.load_input(pointers.input, term * steps.input, self.ty, self.tiling.lanes);
        for (column, sum) in (0..).zip(sums) {
            let weights = self.load_weights(
                pointers.weights,
                term * steps.weights + column * self.tiling.group(),
                self.tiling.lanes,
            );
            *sum = *sum + sum.builder.op(Op::DotSixteens, Ty::I32, &[input, weights], 0);
        }
    }
}
