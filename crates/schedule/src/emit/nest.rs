//! Loop nests over a range of flat indices, and how workers share them.

use super::index::{Index, width_for};
use crate::plan::parts;
use cwise_kernel::{Builder, Op, Ty, V};
use std::cell::Cell;
use std::ops::Range;

/// Enough tasks that a worker who is held up leaves little for the others to wait for.
const TASKS_PER_WORKER: i64 = 8;
/// Each worker has a cache line of counters before the kernel's arguments, one for each loop that is shared out.
pub const COUNTER_BYTES: i64 = 64;

/// Runs loops, alone or as one of a team.
pub struct Tasks<'b> {
    pub builder: &'b Builder,
    pub team: Option<Team<'b>>,
    /// In a stage, the first unit to run and the end.
    pub units: Option<[V<'b>; 2]>,
}

pub struct Team<'b> {
    pub arguments: V<'b>,
    pub worker: V<'b>,
    pub workers: i64,
    pub shared_loops: Cell<i64>,
}

fn nested<'b>(builder: &'b Builder, counts: &[i64], outer: &[V<'b>], body: &dyn Fn(&[V<'b>])) {
    match counts.split_first() {
        Some((&count, inner)) => {
            builder.each(count, |i| nested(builder, inner, &[outer, &[i]].concat(), body))
        }
        None => body(outer),
    }
}

/// The coordinates of an element of a dense tensor.
pub fn digits<'b>(mut number: V<'b>, counts: &[i64]) -> Vec<V<'b>> {
    let mut coordinates = vec![];
    for &count in counts.iter().rev() {
        coordinates.insert(0, number.urem(count));
        number = number.udiv(count);
    }
    coordinates
}

/// Runs `body` for each number from `first` to below `end`, of which there is at least one.
pub fn each_between<'b>(first: V<'b>, end: V<'b>, body: impl FnOnce(V<'b>)) {
    first.builder.repeat(&[first], |counter| {
        body(counter[0]);
        (vec![counter[0] + 1], (counter[0] + 1).lt(end))
    });
}

impl<'b> Tasks<'b> {
    pub fn alone(builder: &'b Builder) -> Tasks<'b> {
        Tasks { builder, team: None, units: None }
    }

    /// Runs `body` for all coordinates below `counts`, in any order.
    pub fn each(&self, counts: &[i64], body: &dyn Fn(&[V<'b>])) {
        let builder = self.builder;
        let Some(team) = &self.team else { return nested(builder, counts, &[], body) };
        // A task is one coordinate of each outer loop, and a piece of the next loop.
        let (wanted, mut outer_tasks, mut split) = (TASKS_PER_WORKER * team.workers, 1, 0);
        while split < counts.len() && outer_tasks * counts[split] < wanted {
            (outer_tasks, split) = (outer_tasks * counts[split], split + 1);
        }
        let pieces = counts.get(split).map_or(1, |&count| parts(wanted, outer_tasks).min(count));
        team.claim_each(outer_tasks * pieces, |task| {
            let coordinates = digits(task.udiv(pieces), &counts[..split]);
            let Some(&count) = counts.get(split) else { return body(&coordinates) };
            let [first, end] = [0, 1].map(|next| ((task.urem(pieces) + next) * count).udiv(pieces));
            each_between(first, end, |i| {
                nested(builder, &counts[split + 1..], &[&coordinates[..], &[i]].concat(), body)
            });
        });
    }
}

impl<'b> Team<'b> {
    /// Each worker starts on its own share of the tasks, which keeps the data of one layer and the next in its
    /// cache, and then takes what is left of the others'.
    fn claim_each(&self, tasks: i64, body: impl FnOnce(V<'b>)) {
        let (builder, counter) =
            (self.worker.builder, 8 * self.shared_loops.replace(self.shared_loops.get() + 1));
        assert!(counter < COUNTER_BYTES, "a kernel shares out at most two loops");
        builder.each(self.workers, |turn| {
            let owner = self.worker + turn;
            let owner = owner.lt(self.workers).select(owner, owner - self.workers);
            let [first, end] = [0, 1].map(|next| ((owner + next) * tasks).udiv(self.workers));
            let counters = self.arguments.offset((owner + 1) * -COUNTER_BYTES);
            builder.repeat(&[], |_| {
                let task = first + builder.op(Op::Claim, Ty::I64, &[counters], counter);
                builder.when(task.lt(end), || body(task));
                (vec![], task.lt(end))
            });
        });
    }
}

/// Loops over `count` elements whose dimensions meet at as many of the wanted cuts as can nest.
pub struct Nest {
    /// The size and step of each loop around a run of consecutive elements, outermost first.
    outer: Vec<(i64, i64)>,
    run: i64,
    /// Active lanes in each vector but a run's last.
    pub active: i64,
    pub width: u8,
    /// Vectors in one round of the innermost loop.
    pub unroll: i64,
    /// The rounds at which that loop stops and another starts.
    splits: Vec<i64>,
}

pub type Fold<'f, 'b> = &'f dyn Fn(&[Index<'b>], &[V<'b>]) -> Vec<V<'b>>;

impl Nest {
    pub fn new(count: i64, cuts: impl IntoIterator<Item = i64>, lanes: i64, unroll: i64) -> Nest {
        let mut cuts: Vec<i64> =
            cuts.into_iter().filter(|&cut| cut > 1 && count % cut == 0).chain([count]).collect();
        cuts.sort_unstable();
        let mut chain = vec![1];
        cuts.into_iter().for_each(|cut| {
            chain.extend(chain.last().is_some_and(|&inner| cut > inner && cut % inner == 0).then_some(cut))
        });
        // Short rows share a vector, whose lanes then have the same coordinates in every round.
        let unit = chain.iter().rposition(|&cut| cut <= lanes).unwrap_or(0);
        let above = &chain[(unit + 1).min(chain.len() - 1)..];
        let (run, outer) =
            (above[0], above.windows(2).rev().map(|pair| (pair[1] / pair[0], pair[0])).collect());
        let active = (lanes / chain[unit] * chain[unit]).min(run);
        Nest {
            outer,
            run,
            active,
            width: width_for(active),
            unroll: unroll.min(parts(run, active)),
            splits: vec![],
        }
    }

    /// Keeps the pieces of these rows apart, where a run is a row: a round that has several is a loop of its own.
    pub fn split_at<'a>(mut self, rows: impl Iterator<Item = &'a [i64]>) -> Nest {
        let (step, rounds) = (self.active * self.unroll, self.rounds());
        let ends = rows.filter(|ends| ends.last() == Some(&self.run)).flatten();
        self.splits = ends
            .flat_map(|&end| [end / step, parts(end, step)])
            .filter(|round| (1..rounds).contains(round))
            .collect();
        self.splits.sort_unstable();
        self.splits.dedup();
        self
    }

    fn rounds(&self) -> i64 {
        self.run / (self.active * self.unroll)
    }

    /// The vectors that cover `count` elements from `first` on.
    fn vectors<'b>(&self, first: Index<'b>, count: i64) -> Vec<Index<'b>> {
        (0..count)
            .step_by(self.active as usize)
            .map(|at| first.clone().plus(at).run(self.active.min(count - at), self.width))
            .collect()
    }

    /// Number `round` of some rounds.
    fn round<'b>(&self, run: &Index<'b>, rounds: Range<i64>, round: V<'b>) -> Vec<Index<'b>> {
        let step = self.active * self.unroll;
        self.vectors(
            run.clone().plus(rounds.start * step).plus_term(round, rounds.end - rounds.start, step),
            step,
        )
    }

    fn tail<'b>(&self, run: &Index<'b>) -> Vec<Index<'b>> {
        let done = self.rounds() * self.active * self.unroll;
        self.vectors(run.clone().plus(done), self.run - done)
    }

    fn fold_from<'b>(
        &self,
        builder: &'b Builder,
        depth: usize,
        first: &Index<'b>,
        inits: &[V<'b>],
        body: Fold<'_, 'b>,
    ) -> Vec<V<'b>> {
        if let Some(&(size, step)) = self.outer.get(depth) {
            return builder.fold(size, inits, |i, carried| {
                self.fold_from(builder, depth + 1, &first.clone().plus_term(i, size, step), carried, body)
            });
        }
        let (mut carried, mut start, tail) = (inits.to_vec(), 0, self.tail(first));
        for end in self.splits.iter().copied().chain([self.rounds()]) {
            carried = builder.fold(end - start, &carried, |round, carried| {
                body(&self.round(first, start..end, round), carried)
            });
            start = end;
        }
        if tail.is_empty() { carried } else { body(&tail, &carried) }
    }

    /// Carries values through the elements from `first` on, in order, a few vectors at a time.
    pub fn fold<'b>(
        &self,
        builder: &'b Builder,
        first: &Index<'b>,
        inits: &[V<'b>],
        body: Fold<'_, 'b>,
    ) -> Vec<V<'b>> {
        self.fold_from(builder, 0, first, inits, body)
    }

    /// Visits the elements from `first` on, in any order, a few vectors at a time.
    pub fn each<'b>(&self, tasks: &Tasks<'b>, first: &Index<'b>, body: &dyn Fn(&[Index<'b>])) {
        let sizes: Vec<i64> = self.outer.iter().map(|&(size, _)| size).collect();
        let run = |at: &[V<'b>]| {
            self.outer
                .iter()
                .zip(at)
                .fold(first.clone(), |index, (&(size, step), &i)| index.plus_term(i, size, step))
        };
        let has_few_runs = tasks
            .team
            .as_ref()
            .is_some_and(|team| sizes.iter().product::<i64>() < TASKS_PER_WORKER * team.workers);
        if has_few_runs && self.rounds() > 1 && self.splits.is_empty() {
            tasks.each(&[&sizes[..], &[self.rounds()]].concat(), &|at| {
                body(&self.round(&run(at), 0..self.rounds(), at[sizes.len()]))
            });
            if !self.tail(first).is_empty() {
                tasks.each(&sizes, &|at| body(&self.tail(&run(at))));
            }
        } else {
            let visit = |indices: &[Index<'b>], _: &[V<'b>]| {
                body(indices);
                vec![]
            };
            tasks.each(&sizes, &|at| _ = self.fold_from(tasks.builder, sizes.len(), &run(at), &[], &visit));
        }
    }
}
