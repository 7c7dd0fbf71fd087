//! The loops of element-wise passes, copies and borders.

use super::index::Index;
use super::nest::{Nest, Slice};
use super::packed::compute_packed;
use super::prefetch::{self, Prefetch};
use super::reader::{Known, Reader};
use super::tasks::Tasks;
use super::transpose::{Destination, transpose};
use super::words::copy_as_words;
use super::zip::zip;
use crate::cost;
use crate::flow::{Id, Kind};
use crate::fuse::{Fusion, MAX_INTERLEAVED_VECTORS, Reads, Transposition, cuts_of};
use crate::order::Joint;
use cwise_ir::Layout;

/// Vectors in a round of a border, which only stores.
const BORDER_UNROLL: i64 = 2;

/// As `Work::Copy`.
pub struct Copy<'a> {
    pub value: Id,
    pub into: Id,
    pub layout: &'a Layout,
    pub shift: Option<Id>,
}

/// Stores a node's own expression in its place.
pub fn compute<'b>(
    reader: &Reader<'_, 'b>,
    id: Id,
    prefetches: &[Prefetch],
    tasks: &Tasks<'b>,
    slice: Slice<'b>,
) {
    let fusion = reader.fusion;
    if let Kind::Concat { pieces, .. } = &fusion[id].kind
        && fusion.is_stored_zip(id)
    {
        return zip(reader, id, pieces, tasks, slice);
    }
    let first = slice.first(fusion[id].count);
    let count = slice.length(fusion[id].count);
    if let Some(transposition) = fusion.lanes().transposition(id) {
        return transpose(
            reader,
            transposition,
            first,
            count,
            tasks,
            Destination { tensor: id, place: &Index::clone, is_contiguous: true },
        );
    }
    if compute_packed(reader, id, (&first, count), tasks).is_some() {
        return;
    }
    let reads = fusion.reads_to_compute(id);
    let lanes = fusion.lanes().to_compute(id);
    let nest = Nest::new(count, reads.cuts_into(id), lanes, unroll(fusion, &reads, id, lanes));
    nest.abreast(reads.dealt_rows()).split_at(&reads.rows_of_pieces()).each(tasks, &first, &|indices| {
        prefetch::each_line(reader, prefetches, indices);
        let values = reader
            .builder
            .interleave(indices.iter().map(|index| || reader.compute(id, index, &mut Known::new())));
        for (index, value) in indices.iter().zip(values) {
            reader.write(id, index, value);
        }
    });
}

/// Computes several nodes in one loop. All that a round reads is read before it writes, so results can replace operands.
pub fn compute_together<'b>(
    reader: &Reader<'_, 'b>,
    joint: &Joint,
    unstored: &[Id],
    prefetches: &[Prefetch],
    tasks: &Tasks<'b>,
    slice: Slice<'b>,
) {
    let fusion = reader.fusion;
    let count = fusion[joint.roots[0]].count;
    let unroll = if joint.lanes == 1 {
        1
    } else {
        cost::loops::pass_unroll(joint.instructions, count, fusion.target())
    };
    let nest = Nest::new(slice.length(count), fusion.joint_cuts(&joint.roots), joint.lanes, unroll);
    nest.each(tasks, &slice.first(count), &|indices| {
        prefetch::each_line(reader, prefetches, indices);
        let compute_all = |index: &Index<'b>| {
            let mut known = Known::new();
            let compute = |&root: &Id| {
                let value = reader.compute(root, index, &mut known);
                known.push((root, value));
                value
            };
            Vec::from_iter(joint.roots.iter().map(compute))
        };
        let all = reader.builder.interleave(indices.iter().map(|index| || compute_all(index)));
        for (number, &root) in joint.roots.iter().enumerate().filter(|(_, root)| !unstored.contains(root)) {
            for (index, values) in indices.iter().zip(&all) {
                reader.write(root, index, values[number]);
            }
        }
    });
}

pub fn copy<'b>(
    reader: &Reader<'_, 'b>,
    Copy { value, into, layout, shift }: Copy,
    transposition: Option<Transposition>,
    tasks: &Tasks<'b>,
    slice: Slice<'b>,
) {
    let Reader { fusion, builder, .. } = *reader;
    let first = slice.first(layout.count());
    let count = slice.length(layout.count());
    let shift = shift.map_or(builder.index(0), |shift| reader.scalar(shift));
    let place = |index: &Index<'b>| index.through(layout, builder).plus_shift(shift, fusion[into].count);
    let destination = Destination { tensor: into, place: &place, is_contiguous: layout.is_contiguous() };
    if let Some(transposition) = transposition {
        return transpose(reader, transposition, first, count, tasks, destination);
    }
    if copy_as_words(reader, value, layout, (&first, count), tasks, &destination).is_some() {
        return;
    }
    let reads = fusion.reads(&[value]);
    let lanes = fusion.lanes().to_read(value).min(fusion.lanes().to_read(into));
    let cuts = reads.cuts().into_iter().chain(cuts_of(layout));
    Nest::new(count, cuts, lanes, unroll(fusion, &reads, value, lanes)).each(tasks, &first, &|indices| {
        for index in indices {
            reader.write(into, &place(index), reader.read(value, index));
        }
    });
}

/// Vectors in a round.
fn unroll(fusion: &Fusion, reads: &Reads, id: Id, lanes: i64) -> i64 {
    if lanes == 1 {
        cost::loops::scalar_pass_unroll(reads.instructions, fusion.target())
    } else if reads.has_interleaved() {
        MAX_INTERLEAVED_VECTORS
    } else if !reads.rows_of_pieces().is_empty() {
        // Each piece has a loop of its own.
        1
    } else {
        cost::loops::pass_unroll(reads.instructions, fusion[id].count, fusion.target())
    }
}

/// Fills all of a padding's borders or, if it is cut into slices, those in one row.
pub fn border<'b>(reader: &Reader<'_, 'b>, id: Id, slice: Slice<'b>) {
    let Reader { fusion, builder, .. } = *reader;
    let pad = fusion.flow.pad(id);
    let fill = reader.scalar(pad.fill);
    let fill_in = |layout: &Layout, row: Index<'b>| {
        let layout = layout.merged();
        let nest = Nest::new(layout.count(), cuts_of(&layout), fusion.lanes().to_read(id), BORDER_UNROLL);
        nest.each(&Tasks::alone(builder), &Index::at(0), &|indices| {
            for index in indices {
                let mut index = index.through(&layout, builder);
                index.add(&row, 1);
                reader.write(id, &index, fill);
            }
        });
    };
    for border in &pad.borders {
        if slice.count == 1 {
            fill_in(border, Index::at(0));
            continue;
        }
        let row_length = border.strides[pad.row_axis];
        let size = pad.axes[pad.row_axis].size;
        let coordinate = if size < pad.rows { slice.number.urem(size) } else { slice.number };
        let is_in_border = (coordinate - border.offset / row_length).ult(border.shape[pad.row_axis]);
        builder.when(is_in_border, || {
            let within_row =
                Layout::from_dims(border.dims().skip(pad.row_axis + 1), border.offset % row_length);
            fill_in(&within_row, Index::at(0).plus_term(slice.number, pad.rows, row_length));
        });
    }
}
