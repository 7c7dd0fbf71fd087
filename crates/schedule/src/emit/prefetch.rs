//! Which tensors are too large for the cache, and prefetching them.

use super::access::address;
use super::index::{Index, LaneOffsets};
use super::reader::Reader;
use crate::abi::LINE_BYTES;
use crate::cost::loops::{
    FAR_FOR_EPILOGUE_READ, FAR_FOR_EPILOGUE_WRITE, FAR_FOR_GROUP, FAR_FOR_PASS, SHORT_STREAM, STREAM_DISTANCE,
};
use crate::flow::Id;
use crate::fuse::Fusion;
use crate::order::{Kernel, Launch, Work};
use cwise_kernel::{Op, Ty};

/// A tensor that a work prefetches at its own index, plus `ahead` elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Prefetch {
    tensor: Id,
    ahead: i64,
}

impl Prefetch {
    /// For a loop that reads several rows side by side. Just ahead in a short one is another that is being read.
    pub fn past_rows(self, rows: i64, length: i64) -> Prefetch {
        let is_among_them = (1..rows * length).contains(&self.ahead) && length <= SHORT_STREAM * self.ahead;
        if rows > 1 && is_among_them { Prefetch { ahead: rows * length, ..self } } else { self }
    }
}

struct Chooser<'a> {
    fusion: &'a Fusion,
    kernel: &'a Kernel,
}

/// For each work of a kernel, what it prefetches.
pub fn choose(fusion: &Fusion, kernel: &Kernel) -> Vec<Vec<Prefetch>> {
    let chooser = Chooser { fusion, kernel };
    let (at, mut prefetches) = match &kernel.works[..] {
        [work @ Work::Product(product)] => (0, chooser.for_epilogue(work, product.root)),
        [work] => (0, chooser.for_pass(work)),
        works if kernel.joints.len() == 1 => {
            (0, works.iter().flat_map(|work| chooser.for_pass(work)).collect())
        }
        works => chooser.for_group(works),
    };
    // Equal kernels get equal code, whatever the numbers of their nodes.
    prefetches.sort_by_key(|each| (kernel.operands.iter().position(|&id| id == each.tensor), each.ahead));
    prefetches.dedup();
    let mut each = vec![vec![]; kernel.works.len()];
    each[at] = prefetches;
    each
}

impl Chooser<'_> {
    fn is_far(&self, id: Id, halves_of_l2: i64) -> bool {
        let buffer = self.fusion.place(id).buffer;
        let is_window = matches!(&self.kernel.launch, Launch::Stage { windows } if windows.contains(&buffer));
        let is_large = self.fusion[id].bytes() > halves_of_l2 * self.fusion.target().l2_bytes / 2;
        is_large && !is_window && !self.kernel.local.contains(&id) && !self.kernel.unstored.contains(&id)
    }

    /// The far tensors that a work reads at its own index.
    fn far_reads(&self, work: &Work, halves_of_l2: i64) -> Vec<Id> {
        let direct = work.reads(self.fusion).list.into_iter().filter(|read| read.maps.is_empty());
        direct
            .map(|read| read.leaf)
            .filter(|&id| self.fusion.needs_address(id) && self.is_far(id, halves_of_l2))
            .collect()
    }

    /// What the epilogue reads and writes comes while the tile's sums are made.
    fn for_epilogue(&self, work: &Work, root: Id) -> Vec<Prefetch> {
        let mut tensors = self.far_reads(work, FAR_FOR_EPILOGUE_READ);
        if self.is_far(root, FAR_FOR_EPILOGUE_WRITE) {
            tensors.push(root);
        }
        tensors.into_iter().map(|tensor| Prefetch { tensor, ahead: 0 }).collect()
    }

    fn for_pass(&self, work: &Work) -> Vec<Prefetch> {
        let stream = |tensor: Id| Prefetch {
            tensor,
            ahead: STREAM_DISTANCE / self.fusion[tensor].elem.bytes() as i64,
        };
        self.far_reads(work, FAR_FOR_PASS).into_iter().map(stream).collect()
    }

    /// The slowest pass over a slice brings what later ones will write, and what the next slice will touch before it.
    /// Gives that pass's number too.
    fn for_group(&self, works: &[Work]) -> (usize, Vec<Prefetch>) {
        let fusion = self.fusion;
        let time =
            |&at: &usize| works[at].elements(fusion).saturating_mul(works[at].reads(fusion).instructions);
        let slowest = (0..works.len()).max_by_key(time).unwrap_or(0);
        let elements = works[slowest].elements(fusion);

        let mut tensors = Vec::from_iter(works.iter().flat_map(|work| self.far_reads(work, FAR_FOR_GROUP)));
        tensors.extend(self.kernel.written(fusion).filter(|&id| self.is_far(id, FAR_FOR_GROUP)));
        tensors.retain(|&id| fusion[id].count == elements);
        let prefetch = |tensor: Id| {
            let is_written_later =
                works[slowest + 1..].iter().any(|work| work.written(fusion).contains(&tensor));
            Prefetch { tensor, ahead: if is_written_later { 0 } else { elements / self.kernel.slices } }
        };
        (slowest, tensors.into_iter().map(prefetch).collect())
    }
}

/// Prefetches the line of the element that is `further` than an index's first.
pub fn line<'b>(reader: &Reader<'_, 'b>, id: Id, index: &Index<'b>, further: i64) {
    let bytes = reader.fusion[id].elem.bytes() as i64;
    let (pointer, offset) = address(reader.pointers[&id], &reader.in_place(id, index), bytes);
    reader.builder.op(Op::Prefetch, Ty::PTR, &[pointer], offset + further * bytes);
}

/// Prefetches once for each cache line that some runs of elements start in.
pub fn each_line<'b>(reader: &Reader<'_, 'b>, prefetches: &[Prefetch], indices: &[Index<'b>]) {
    for &Prefetch { tensor, ahead } in prefetches {
        let per_line = LINE_BYTES / reader.fusion[tensor].elem.bytes() as i64;
        let mut last: Option<i64> = None;
        for index in indices.iter().filter(|index| index.lanes == LaneOffsets::Step(1)) {
            if last.is_none_or(|last| (index.constant - last).abs() >= per_line) {
                line(reader, tensor, index, ahead);
                last = Some(index.constant);
            }
        }
    }
}
