//! Plain copies of elements that are narrower than a lane. They move a whole word in each.

use super::access::address;
use super::index::Index;
use super::nest::Nest;
use super::reader::Reader;
use super::tasks::Tasks;
use super::transpose::Destination;
use crate::abi::LANE_BYTES;
use crate::flow::Id;
use crate::fuse::{Role, cuts_of};
use crate::numbers::common_divisor;
use cwise_ir::Layout;
use cwise_kernel::{Access, Scalar, Ty};

/// Copies `count` elements of a stored tensor or of a view of one, if both sides have runs of at least a vector of words.
/// `layout` is the destination's.
pub fn copy_as_words<'b>(
    reader: &Reader<'_, 'b>,
    value: Id,
    layout: &Layout,
    (first, count): (&Index<'b>, i64),
    tasks: &Tasks<'b>,
    destination: &Destination<'_, 'b>,
) -> Option<()> {
    let Reader { fusion, builder, .. } = *reader;
    let bytes = Some(fusion[value].elem.bytes() as i64).filter(|&bytes| bytes < LANE_BYTES)?;
    let whole = Layout::dense(&[fusion[value].count]);
    let is_view = fusion.role(value) == Role::Inline;
    let (source, read) = if is_view {
        fusion.flow.fixed_view(value).map(|view| (view.source, &view.layout))?
    } else {
        (value, &whole)
    };
    let is_dense = |id: Id| fusion.role(id) == Role::Stored && fusion.strided(id).is_none();
    let run_of =
        |layout: &Layout| layout.dims().last().filter(|&(_, stride)| stride == 1).map(|(size, _)| size);
    let run = common_divisor([run_of(read)?, run_of(layout)?, count]);
    let lanes = fusion.lanes().full();
    let per_vector = lanes * LANE_BYTES / bytes;
    if run < per_vector
        || !fusion.target().reads_unaligned
        || !is_dense(source)
        || !is_dense(destination.tensor)
    {
        return None;
    }

    let access = Access { stored: fusion.target().word_of_parts(), lanes: lanes as u8 };
    let copy_vector = |index: Index<'b>| {
        let (from, offset) = address(reader.pointers[&source], &index.through(read, builder), bytes);
        let words = from.load_as(offset, Ty::new(Scalar::I32, lanes as u8), access);
        let (to, offset) = address(reader.pointers[&destination.tensor], &(destination.place)(&index), bytes);
        to.store_as(offset, words, access);
    };
    // The last vector of a run overlaps the one before it.
    let vectors = run / per_vector;
    let cuts = cuts_of(read).chain(cuts_of(layout)).filter(|cut| cut % run == 0).map(|cut| cut / run);
    let runs = Nest::new(count / run, cuts, 1, 1);
    let alone = &Tasks::alone(builder);
    let (for_runs, for_vectors) = if count == run { (alone, tasks) } else { (tasks, alone) };
    runs.each(for_runs, &Index::at(0), &|numbers| {
        let mut start = first.clone();
        start.add(&numbers[0], run);
        for_vectors.each(&[vectors], &|at| copy_vector(start.clone().plus_term(at[0], vectors, per_vector)));
        if run % per_vector > 0 {
            copy_vector(start.plus(run - per_vector));
        }
    });
    Some(())
}
