//! Runs a chain of passes over the same rows, such as a softmax or a normalisation, a few rows at a time,
//! so that what they hand each other stays in the first-level cache.

use super::{Plan, Work, common_divisor, cuts_of, parts};
use crate::flow::Id;

const MAX_WORKS: usize = 16;
/// A slice with fewer elements than this would leave its loops too short.
const MIN_SLICE: i64 = 128;

#[derive(Default)]
pub struct Group {
    pub works: Vec<Work>,
    pub written: Vec<Id>,
    /// Each work's elements and the cuts that its loops want.
    loops: Vec<(i64, Vec<i64>)>,
    /// The most slices that every work can be cut into.
    rows: i64,
}

impl Plan {
    /// The tensors that a work writes.
    pub fn written(&self, work: &Work) -> Vec<Id> {
        match work {
            Work::Compute(id)
            | Work::Border(id)
            | Work::Copy { into: id, .. }
            | Work::Contract { root: id, .. }
            | Work::Transform { root: id, .. } => vec![*id],
            Work::Reduce(id) | Work::Scatter(id) => self.flow[*id].kind.results().to_vec(),
        }
    }
}

impl Plan {
    /// Into how many slices to cut a lone pass, so that a pipeline can run it a part at a time.
    pub(super) fn slices(&self, work: &Work) -> i64 {
        let (reads, mut weight) = (self.reads_of(work), 1);
        if let Some((view, crossing)) = self.transposed_by(work) {
            return self.flow[view].count / crossing.extent;
        }
        if let seams @ [_, ..] = &self.seams(&reads)[..]
            && matches!(work, Work::Compute(id) if self.seamed.contains(id))
        {
            return common_divisor(seams.iter().map(|(rows, _)| *rows));
        }
        let mut cuts = self.cuts(&reads);
        let count = match work {
            Work::Compute(id) => {
                cuts.extend(self.place_cuts(*id));
                self.flow[*id].count
            }
            Work::Copy { layout, .. } => {
                cuts.extend(cuts_of(layout));
                layout.count()
            }
            Work::Reduce(id) if self.reduce(*id).running.is_none() => {
                let reduce = self.reduce(*id);
                weight = if self.identity_along_terms(reduce, &reads).is_some() { reduce.terms } else { 1 };
                cuts = self.result_cuts(reduce, &cuts);
                self.flow[reduce.results[0]].count
            }
            Work::Border(id) => {
                let rows = self.pad(*id).rows.1;
                return if self.flow[*id].count / rows >= 2 * self.lanes() { rows } else { 1 };
            }
            _ => return 1,
        };
        let most = parts(self.options.target.l1_bytes / 8, weight).min(parts(count, 8));
        cuts.retain(|&cut| count % cut == 0);
        let unit = cuts.iter().copied().filter(|&cut| cut <= most).max().unwrap_or(1);
        let row = cuts.iter().copied().filter(|&cut| cut > most && cut % unit == 0).min().unwrap_or(count);
        let sizes = (1..=most / unit).map(|units| units * unit).filter(|size| row % size == 0);
        let size =
            sizes.max_by_key(|&size| (size * weight >= 2 * self.lanes(), size % self.lanes() == 0, size));
        count / size.filter(|size| size * weight >= 2 * self.lanes()).unwrap_or(row)
    }
}

impl Group {
    /// Adds a work that reads the group's results row by row, or gives it back.
    pub fn join(&mut self, plan: &Plan, work: Work) -> Result<(), Work> {
        let (reads, written) = (plan.reads_of(&work), plan.written(&work));
        let mut cuts = plan.cuts(&reads);
        let elements = match &work {
            _ if plan.transposed_by(&work).is_some() => return Err(work),
            Work::Compute(id) => {
                cuts.extend(plan.place_cuts(*id));
                plan.flow[*id].count
            }
            Work::Reduce(id) => {
                let reduce = plan.reduce(*id);
                let mut scalars = reduce.inits.iter().chain(&reduce.body.captures);
                if plan.identity_along_terms(reduce, &reads).is_none()
                    || scalars.any(|id| self.written.contains(id))
                {
                    return Err(work);
                }
                plan.flow[reduce.inputs[0]].count
            }
            _ => return Err(work),
        };
        let shared: Vec<i64> = reads
            .list
            .iter()
            .filter(|read| self.written.contains(&read.leaf))
            .map(|read| plan.aligned_slices(read))
            .collect();
        let seams = plan.seams(&reads).into_iter().map(|(rows, _)| rows);
        let rows = common_divisor(
            shared.iter().copied().chain(seams).chain([self.rows, plan.flow[written[0]].count]),
        );
        let fits_cache = 4 * self.largest().max(elements) / rows <= plan.options.target.l2_bytes / 4;
        let keeps_workers_busy = rows >= plan.options.threads as i64
            || 4 * self.largest().max(elements) <= plan.options.target.l1_bytes;
        if !self.works.is_empty()
            && (shared.is_empty() || !fits_cache || !keeps_workers_busy || self.works.len() == MAX_WORKS)
        {
            return Err(work);
        }
        self.rows = rows;
        self.works.push(work);
        self.written.extend(written);
        self.loops.push((elements, cuts));
        Ok(())
    }

    fn largest(&self) -> i64 {
        self.loops.iter().map(|(elements, _)| *elements).max().unwrap_or(0)
    }

    /// The number of slices to run the works on, if they gain from running together.
    pub fn blocks(&self, plan: &Plan) -> Option<i64> {
        if self.works.len() < 2 {
            return None;
        }
        let row = self.largest() / self.rows;
        let most_rows = parts(plan.options.target.l1_bytes / 16, row).min(self.rows);
        let suits_loops = |&blocks: &i64| {
            let nests = |slice: i64, cut: i64| slice % cut == 0 || cut % slice == 0;
            self.loops.iter().all(|(elements, cuts)| cuts.iter().all(|&cut| nests(elements / blocks, cut)))
        };
        let mut candidates =
            (1..=most_rows).rev().filter(|rows| self.rows % rows == 0).map(|rows| self.rows / rows);
        candidates.find(suits_loops).filter(|&blocks| blocks == 1 || self.largest() / blocks >= MIN_SLICE)
    }
}
