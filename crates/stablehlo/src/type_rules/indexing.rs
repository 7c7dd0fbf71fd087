//! Ops that read or write at positions which the program computes.

use super::{Tensor, alike, distinct_dims, ints, operands, per_dim, tensors};
use crate::{other_dims, pick};
use cwise_ir::table::Signature;
use cwise_ir::{OPEN, Result, Type, bail, ensure, meet_dims};

fn check_starts(x: Tensor, starts: &[Tensor]) -> Result<()> {
    ensure!(
        starts.len() == x.rank(),
        "needs a start for each dimension of {}, but has {}",
        x.ty,
        starts.len()
    );
    if !starts.is_empty() {
        let start = alike(starts)?.unquantized()?;
        ensure!(
            start.rank() == 0 && start.elem.is_integer(),
            "a start must be one integer, not {}",
            start.ty
        );
    }
    Ok(())
}

fn check_inside(sizes: &[i64], dims: &[i64]) -> Result<()> {
    let fits =
        sizes.len() == dims.len() && sizes.iter().zip(dims).all(|(&size, &all)| all == OPEN || size <= all);
    ensure!(fits, "a slice of shape {sizes:?} does not fit in the shape {dims:?}");
    Ok(())
}

fn slice_sizes<'a>(op: &Signature<'a>, x: Tensor) -> Result<&'a [i64]> {
    let sizes = per_dim(op, "slice_sizes", x)?;
    ensure!(sizes.iter().all(|&size| size >= 0), "`slice_sizes` must not be negative");
    check_inside(sizes, x.dims).map(|()| sizes)
}

pub fn dynamic_slice(op: &Signature) -> Result<Vec<Type>> {
    let [x, ref starts @ ..] = tensors(op, op.operands)?[..] else { bail!("needs an operand") };
    check_starts(x, starts)?;
    Ok(vec![x.with_dims(slice_sizes(op, x)?)])
}

pub fn dynamic_update_slice(op: &Signature) -> Result<Vec<Type>> {
    let [x, update, ref starts @ ..] = tensors(op, op.operands)?[..] else { bail!("needs an update") };
    check_starts(x, starts)?;
    x.same_elem(update)?;
    check_inside(update.dims, x.dims)?;
    Ok(vec![x.ty.clone()])
}

/// What gather and scatter have in common, under their different names: windows of an operand, one for each
/// index vector, side by side in another tensor.
struct Windows<'a> {
    /// The dimensions of that other tensor which run along a window, and those which run over the windows.
    window_dims: &'a [i64],
    batch_dims: Vec<i64>,
    /// The operand's dimensions that `window_dims` stand for.
    operand_dims: Vec<i64>,
    /// The sizes of `batch_dims`.
    batch: Vec<i64>,
}

impl<'a> Windows<'a> {
    fn check(op: &Signature<'a>, x: Tensor, indices: Tensor, names: [&str; 5]) -> Result<Windows<'a>> {
        let [window_dims, collapsed, batching, index_batching, index_map] = names.map(|name| ints(op, name));
        ensure!(indices.unquantized()?.elem.is_integer(), "its indices must be integers, not {}", indices.ty);
        let vector_dim = op.attrs.int("index_vector_dim").unwrap_or(0);
        ensure!((0..=indices.rank() as i64).contains(&vector_dim), "`index_vector_dim` is out of range");
        let length = indices.dims.get(vector_dim as usize).map_or(1, |&length| length);
        ensure!(
            length == OPEN || length == index_map.len() as i64,
            "an index has {length} numbers, but `{}` is {index_map:?}",
            names[4]
        );
        for (name, list) in names.iter().zip([window_dims, collapsed, batching]) {
            ensure!(list.is_sorted(), "`{name}` must be in ascending order");
        }
        x.has_dims(&format!("`{}` with `{}`", names[1], names[2]), &[collapsed, batching])?;
        x.has_dims(&format!("`{}` with `{}`", names[4], names[2]), &[index_map, batching])?;
        indices.has_dims(&format!("`{}`", names[3]), &[index_batching])?;
        ensure!(!index_batching.contains(&vector_dim), "`{}` must not hold `index_vector_dim`", names[3]);
        ensure!(
            meet_dims(&pick(x.dims, batching), &pick(indices.dims, index_batching)).is_some(),
            "the batching dimensions of {} and {} differ",
            x.ty,
            indices.ty
        );
        let operand_dims = other_dims(x.rank(), &[collapsed, batching]);
        ensure!(
            operand_dims.len() == window_dims.len(),
            "`{}` needs {} numbers",
            names[0],
            operand_dims.len()
        );
        let batch = pick(indices.dims, &other_dims(indices.rank(), &[&[vector_dim]]));
        let rank = batch.len() + window_dims.len();
        distinct_dims(rank, &format!("`{}`", names[0]), &[window_dims])?;
        Ok(Windows { window_dims, batch_dims: other_dims(rank, &[window_dims]), operand_dims, batch })
    }

    fn rank(&self) -> usize {
        self.window_dims.len() + self.batch_dims.len()
    }
}

pub fn gather(op: &Signature) -> Result<Vec<Type>> {
    let [x, indices] = operands(op)?;
    let windows = Windows::check(op, x, indices, crate::GATHER_DIMS)?;
    let sizes = slice_sizes(op, x)?;
    let mut dims = vec![0; windows.rank()];
    let window = windows.window_dims.iter().zip(pick(sizes, &windows.operand_dims));
    for (&d, size) in window.chain(windows.batch_dims.iter().zip(windows.batch)) {
        dims[d as usize] = size;
    }
    // Each result element is read from somewhere, so a dropped dimension cannot be empty.
    let least = if dims.contains(&0) { 0 } else { 1 };
    let dropped = pick(sizes, &other_dims(x.rank(), &[&windows.operand_dims]));
    ensure!(
        dropped.iter().all(|size| (least..=1).contains(size)),
        "a collapsed dimension needs a slice size of 1"
    );
    Ok(vec![x.with_dims(dims)])
}

pub fn scatter(op: &Signature) -> Result<Vec<Type>> {
    let all = tensors(op, op.operands)?;
    ensure!(all.len() >= 3 && all.len() % 2 == 1, "needs inputs, indices and as many updates as inputs");
    let (inputs, indices, updates) = (&all[..all.len() / 2], all[all.len() / 2], &all[all.len() / 2 + 1..]);
    let (x, update) = (inputs[0], updates[0]);
    for (input, other) in inputs.iter().zip(updates) {
        input.same_shape(x).and(other.same_shape(update)).and(input.same_elem(*other))?;
    }
    let windows = Windows::check(op, x, indices, crate::SCATTER_DIMS)?;
    ensure!(
        update.rank() == windows.rank()
            && meet_dims(&pick(update.dims, &windows.batch_dims), &windows.batch).is_some(),
        "the updates {} do not match the indices {}",
        update.ty,
        indices.ty
    );
    check_inside(&pick(update.dims, windows.window_dims), &pick(x.dims, &windows.operand_dims))?;
    Ok(super::reduction::promoted(op, 0, inputs)?.iter().map(|input| input.with_dims(input.dims)).collect())
}
