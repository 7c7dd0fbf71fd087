//! Copies that transpose, a square at a time in registers.

use super::access::{mask, permute};
use super::index::{Index, Lanes};
use super::nest::Tasks;
use super::reader::Reader;
use crate::flow::Id;
use crate::plan::{Crossing, parts};
use cwise_ir::Layout;
use cwise_kernel::V;

/// Each step swaps one bit of a row's number with that bit of a lane's.
fn transposed(mut rows: Vec<V>) -> Vec<V> {
    let side = rows.len();
    for bit in (0..side.ilog2()).map(|level| 1 << level) {
        let upper = mask(rows[0], side as u8, |lane| lane & bit != 0);
        for low in (0..side).filter(|row| row & bit == 0) {
            let (a, b) = (rows[low], rows[low | bit]);
            let traded = permute(upper.select(a, b), side as u8, |lane| (lane ^ bit) as i64);
            (rows[low], rows[low | bit]) = (upper.select(traded, a), upper.select(b, traded));
        }
    }
    rows
}

impl<'b> Reader<'_, 'b> {
    /// Calls `write` for `count` elements of a view from `first` on. The last squares overlap the ones before them.
    pub fn transpose(
        &self,
        (view, crossing): (Id, Crossing),
        (first, count): (Index<'b>, i64),
        tasks: &Tasks<'b>,
        write: &dyn Fn(&Index<'b>, V<'b>),
    ) {
        let Crossing { mut shape, dim, side, extent } = crossing;
        shape.splice(..dim, [count / extent]);
        let (whole, mut counts) = (Layout::dense(&shape), shape.clone());
        let crossed = [1, shape.len() - 1];
        crossed.iter().for_each(|&d| counts[d] = parts(shape[d], side));
        // The innermost loop follows the source, since a load that misses the cache costs more than a store.
        counts[1..].rotate_left(1);
        tasks.each(&counts, &|at| {
            let mut at = at.to_vec();
            at[1..].rotate_right(1);
            let corner =
                whole.dims().zip(&at).enumerate().fold(first.clone(), |index, (d, ((size, step), &i))| {
                    match size % side {
                        _ if !crossed.contains(&d) => index.plus_term(i, size, step),
                        0 => index.plus_term(i, size / side, step * side),
                        _ => index.plus_term((i * side).min(size - side), size - side + 1, step),
                    }
                });
            let line = |offset: i64| corner.clone().plus(offset).run(side, side as u8);
            let column = |j| {
                let index = Index { lanes: Lanes::Step(whole.strides[1]), ..line(j) };
                self.compute(view, &index, &mut Default::default()).splat(side as u8)
            };
            let rows = transposed((0..side).map(column).collect());
            (0..).zip(rows).for_each(|(i, row)| write(&line(i * whole.strides[1]), row));
        });
    }
}
