//! Runs a chain of passes over the same rows, such as a softmax or a normalisation, a few rows at a time,
//! so that what they hand each other stays in the first-level cache.

use super::joint::{Joint, joints};
use super::work::Work;
use crate::cost::loops::{self, MIN_GROUP_SLICE};
use crate::flow::Id;
use crate::fuse::Fusion;
use crate::numbers::common_divisor;

/// A bound on the size of one kernel.
const MAX_WORKS: usize = 16;

#[derive(Default)]
pub struct Group {
    pub works: Vec<Work>,
    pub written: Vec<Id>,
    nests: Vec<Nest>,
    /// The most slices that every work can be cut into.
    rows: i64,
}

/// What a work's loops go through, and where they want to nest.
struct Nest {
    elements: i64,
    cuts: Vec<i64>,
}

impl Group {
    /// Adds a work that reads the group's results row by row, or gives it back.
    pub fn join(&mut self, fusion: &Fusion, work: Work) -> Result<(), Work> {
        let reads = work.reads(fusion);
        let cuts = match work {
            Work::Compute(id) if work.transposition(fusion).is_none() => reads.cuts_into(id),
            Work::Reduce(id) if reads.goes_along_terms(fusion.flow.reduce(id)) => reads.cuts(),
            _ => return Err(work),
        };
        // A scalar must be whole before the first slice.
        if work.scalars(fusion).iter().any(|scalar| self.written.contains(scalar)) {
            return Err(work);
        }
        let from_group = Vec::from_iter(reads.list.iter().filter(|read| self.written.contains(&read.leaf)));
        let mut row_counts = vec![self.rows, fusion[work.written(fusion)[0]].count];
        row_counts.extend(from_group.iter().map(|read| fusion.aligned_slices(read)));
        row_counts.extend(reads.rows_of_pieces().iter().map(|pieces| pieces.rows));
        let rows = common_divisor(row_counts);

        let elements = work.elements(fusion);
        let pays = loops::group_pays(self.largest().max(elements), rows, fusion.workers(), &fusion.options);
        let is_related = || !from_group.is_empty() || self.has_sibling(fusion, &work);
        let belongs = pays && self.works.len() < MAX_WORKS && is_related();
        if !self.works.is_empty() && !belongs {
            return Err(work);
        }
        self.rows = rows;
        self.written.extend(work.written(fusion));
        self.nests.push(Nest { elements, cuts });
        self.works.push(work);
        Ok(())
    }

    /// Whether a work could share the last loop and some of its loads, or reduces the same rows.
    fn has_sibling(&self, fusion: &Fusion, work: &Work) -> bool {
        if let (Some(&Work::Reduce(last)), &Work::Reduce(own)) = (self.works.last(), work) {
            return fusion.flow.reduce(last).inputs == fusion.flow.reduce(own).inputs;
        }
        let last = match &self.works[..] {
            [only] => Joint::of(fusion, only, 0),
            works => joints(fusion, works).pop(),
        };
        let pair = last.zip(Joint::of(fusion, work, self.works.len()));
        pair.is_some_and(|(last, own)| last.can_take(fusion, &own) && last.shares_a_read(fusion, &own))
    }

    fn largest(&self) -> i64 {
        self.nests.iter().map(|nest| nest.elements).max().unwrap_or(0)
    }

    /// The number of slices to run the works on, if they gain from running together.
    pub fn slices(&self, fusion: &Fusion) -> Option<i64> {
        if self.works.len() < 2 {
            return None;
        }
        if joints(fusion, &self.works).len() == 1 {
            return Some(1);
        }
        let most_rows =
            loops::rows_per_group_slice(self.largest() / self.rows, &fusion.options).min(self.rows);
        let rows_per_slice = (1..=most_rows).rev().find(|rows| {
            self.rows % rows == 0 && self.nests.iter().all(|nest| nest.suits(self.rows / rows))
        })?;
        let slices = self.rows / rows_per_slice;
        (slices == 1 || self.largest() / slices >= MIN_GROUP_SLICE).then_some(slices)
    }
}

impl Nest {
    /// Whether its loops can nest at all their cuts within, or around, so many slices.
    fn suits(&self, slices: i64) -> bool {
        let slice = self.elements / slices;
        self.cuts.iter().all(|&cut| slice % cut == 0 || cut % slice == 0)
    }
}
