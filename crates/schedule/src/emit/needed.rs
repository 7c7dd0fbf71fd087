//! Skips the tiles and slices that lie wholly beyond an extent (`fuse/extents.rs`).

use super::index::Index;
use super::nest::Slice;
use super::reader::Reader;
use crate::fuse::Extent;
use crate::order::Work;
use cwise_kernel::V;

/// Whether any element of a block may be needed, unless that is always so. The block starts at `first`, and `dims`
/// are its sizes and strides.
pub fn is_needed<'b>(
    reader: &Reader<'_, 'b>,
    extents: &[Extent],
    first: &Index<'b>,
    dims: &[(i64, i64)],
) -> Option<V<'b>> {
    let is_within = |extent: &Extent| {
        let period = extent.period();
        let moving = dims.iter().filter(|(_, stride)| stride % period != 0);
        let reach: i64 = moving.map(|(size, stride)| (size - 1) * stride).sum();
        if reach + extent.stride >= period {
            return None;
        }
        let (_, place) = first.split(period, reader.builder);
        let end = reader.scalar(extent.length).to_index() * extent.stride;
        let may_wrap = place.constant + place.term_bounds().1 + reach >= period;
        let place = place.scalar_value(reader.builder);
        Some(if may_wrap { place.lt(end) | place.ge(period - reach) } else { place.lt(end) })
    };
    extents.iter().filter_map(is_within).reduce(|one, other| one & other)
}

/// Likewise for a slice of what some works write in one loop.
pub fn is_slice_needed<'b>(reader: &Reader<'_, 'b>, works: &[Work], slice: Slice<'b>) -> Option<V<'b>> {
    let of_work = |work: &Work| {
        let (count, extents) = work.extents(reader.fusion).filter(|_| slice.count > 1)?;
        is_needed(reader, &extents, &slice.first(count), &[(slice.length(count), 1)])
    };
    works.iter().map(of_work).collect::<Option<Vec<_>>>()?.into_iter().reduce(|one, other| one | other)
}

pub fn if_needed(is_needed: Option<V>, body: impl FnOnce()) {
    match is_needed {
        Some(condition) => condition.builder.when(condition, body),
        None => body(),
    }
}
