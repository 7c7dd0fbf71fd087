//! The loops of reductions, with the lanes along either the terms or the results.

use super::access::{mask, permute};
use super::index::Index;
use super::nest::{Nest, Slice};
use super::prefetch::{self, Prefetch};
use super::reader::{Known, Reader};
use super::tasks::Tasks;
use crate::cost::loops;
use crate::element::{self, ElementOp, fuses_products};
use crate::flow::{Id, Kind, Reduce};
use crate::fuse::{Reads, Role};
use crate::numbers::ceil_div;
use cwise_kernel::{V, transposed};

struct Reduction<'a, 'b> {
    reader: &'a Reader<'a, 'b>,
    reduce: &'a Reduce,
    /// Those of the terms' expression.
    instructions: i64,
    term_cuts: Vec<i64>,
    result_cuts: Vec<i64>,
    first_result: Index<'b>,
    results: i64,
}

pub fn reduce<'b>(
    reader: &Reader<'_, 'b>,
    reduce: &Reduce,
    reads: &Reads,
    prefetches: &[Prefetch],
    tasks: &Tasks<'b>,
    slice: Slice<'b>,
) {
    let count = reader.fusion[reduce.results[0]].count;
    let term_cuts = reads.cuts();
    let reduction = Reduction {
        reader,
        reduce,
        instructions: reads.instructions,
        result_cuts: reader.fusion.result_cuts(reduce, &term_cuts),
        term_cuts,
        first_result: slice.first(count),
        results: slice.length(count),
    };
    if reads.goes_along_terms(reduce) {
        reduction.along_terms(prefetches, tasks)
    } else {
        reduction.in_order(reads.goes_in_squares(reduce), tasks)
    }
}

/// A value for each input of a reduction.
type Totals<'b> = Vec<V<'b>>;

impl<'b> Reduction<'_, 'b> {
    /// For totals of terms that may lie between each other.
    fn combine(&self, x: &[V<'b>], y: &[V<'b>]) -> Totals<'b> {
        let mut arguments = [x, y].concat();
        if self.reduce.finds_place {
            let is_in_order = x[1].lt(y[1]);
            arguments = Vec::from_iter(
                arguments.iter().zip([y, x].concat()).map(|(&own, other)| is_in_order.select(own, other)),
            );
        }
        self.reader.apply(&self.reduce.body, &arguments, x[0].ty().lanes)
    }

    /// A few results at a time, each from some vectors of partial results.
    fn along_terms(&self, prefetches: &[Prefetch], tasks: &Tasks<'b>) {
        let Reduction { reader, reduce, .. } = *self;
        let Reader { fusion, builder, .. } = *reader;
        let arity = reduce.inputs.len();
        let lanes = fusion.lanes().to_apply(&reduce.body, &reduce.inputs);
        let (abreast, chains) = loops::along_terms(
            fusion[reduce.results[0]].count,
            ceil_div(reduce.terms, lanes),
            self.instructions,
            self.factors().is_some(),
        );
        let chains = if abreast > 1 && arity > 1 { 1 } else { chains };
        let terms = Nest::new(reduce.terms, self.term_cuts.clone(), lanes, chains);
        let per_result = arity * terms.unroll as usize;
        let inits = || Vec::from_iter(reduce.inits.iter().map(|&init| reader.scalar(init)));
        let identity = fusion.lanes().identity(reduce);
        let neutral = identity.map(|bits| element::constant(builder, fusion[reduce.results[0]].elem, bits));
        let results = Nest::new(self.results, self.result_cuts.clone(), abreast.min(terms.width.into()), 1);
        let prefetches =
            &Vec::from_iter(prefetches.iter().map(|prefetch| prefetch.past_rows(abreast, reduce.terms)));
        results.each(tasks, &self.first_result, &|at| {
            let rows = Vec::from_iter((0..at[0].active).map(|row| at[0].part(row, 1).times(reduce.terms)));
            let firsts = neutral.map_or_else(inits, |neutral| vec![neutral]);
            let firsts = Vec::from_iter(firsts.iter().map(|first| first.splat(terms.width)));
            let firsts = firsts.repeat(rows.len() * terms.unroll as usize);
            let partials = terms.fold(builder, &Index::at(0), &firsts, &|indices, partials| {
                let each = rows.iter().zip(partials.chunks(per_result));
                each.flat_map(|(row, partials)| {
                    self.take_in_vectors(row, indices, partials, neutral, prefetches)
                })
                .collect()
            });
            let of_row =
                |partials: &[V<'b>]| self.across_vectors(partials.chunks(arity).map(<[V]>::to_vec).collect());
            let mut totals =
                self.across_lanes(partials.chunks(per_result).map(of_row).collect(), at[0].width);
            if neutral.is_some() {
                totals = self.combine(&[inits()[0].splat(totals[0].ty().lanes)], &totals);
            }
            for (&result, total) in reduce.results.iter().zip(totals) {
                reader.write(result, &at[0], total);
            }
        });
    }

    /// The factors of each term, if they can be multiplied as they are added.
    fn factors(&self) -> Option<[Id; 2]> {
        let fusion = self.reader.fusion;
        let input = self.reduce.inputs[0];
        let Kind::Map(ElementOp::Multiply, factors) = &fusion[input].kind else { return None };
        let may_fuse = fusion.role(input) == Role::Inline
            && fuses_products(fusion.target(), fusion[input].elem)
            && fusion.flow.operator(&self.reduce.body) == Some(ElementOp::Add);
        may_fuse.then(|| [factors[0], factors[1]])
    }

    /// Takes a vector of a row's terms into each of its partial results.
    fn take_in_vectors(
        &self,
        row: &Index<'b>,
        terms: &[Index<'b>],
        partials: &[V<'b>],
        neutral: Option<V<'b>>,
        prefetches: &[Prefetch],
    ) -> Vec<V<'b>> {
        let Reduction { reader, reduce, .. } = *self;
        let mut indices = terms.to_vec();
        for index in &mut indices {
            index.add(row, 1);
        }
        prefetch::each_line(reader, prefetches, &indices);
        let width = indices[0].width;
        let is_active = |index: &Index<'b>| mask(partials[0], width, |lane| lane < index.active);
        let mut partials = partials.to_vec();
        if let Some(factors) = self.factors() {
            for (partial, index) in partials.iter_mut().zip(&indices) {
                let mut known = Known::new();
                let [x, y] = factors.map(|factor| reader.read_given(factor, index, &mut known).splat(width));
                *partial = is_active(index).select(x.fma(y, *partial), *partial);
            }
            return partials;
        }
        let values =
            reader.builder.interleave(indices.iter().map(|index| || reader.read(reduce.inputs[0], index)));
        for ((partial, index), value) in partials.chunks_mut(reduce.inputs.len()).zip(&indices).zip(values) {
            // What a lane already holds is no better than itself.
            let mut arguments = partial.to_vec();
            arguments.push(is_active(index).select(value, neutral.unwrap_or(partial[0])));
            if let Some(&places) = reduce.inputs.get(1) {
                arguments.push(is_active(index).select(reader.read(places, index), partial[1]));
            }
            partial.copy_from_slice(&reader.apply(&reduce.body, &arguments, width));
        }
        partials
    }

    fn across_vectors(&self, mut vectors: Vec<Totals<'b>>) -> Totals<'b> {
        while vectors.len() > 1 {
            let combined = |pair: &[Totals<'b>]| match pair {
                [first, second] => self.combine(first, second),
                _ => pair[0].clone(),
            };
            vectors = vectors.chunks(2).map(combined).collect();
        }
        vectors.remove(0)
    }

    /// Gives the totals of all lanes of each row, in a vector of `width` lanes. Each step halves the lanes that a row has,
    /// so two rows can share a vector.
    fn across_lanes(&self, mut rows: Vec<Totals<'b>>, width: u8) -> Totals<'b> {
        let lanes = rows[0][0].ty().lanes;
        rows.resize(width.into(), rows[0].clone());
        for level in (0..lanes.ilog2()).rev() {
            let half = 1usize << level;
            let moved = |totals: &[V<'b>], by: usize| {
                let narrower = if width == 1 { (half as u8).max(4) } else { lanes };
                Vec::from_iter(
                    totals.iter().map(|&total| permute(total, narrower, |lane| (lane ^ by) as i64)),
                )
            };
            let blended = |lower: &Totals<'b>, upper: &Totals<'b>| {
                let is_upper = mask(lower[0], lanes, |lane| lane & half != 0);
                Vec::from_iter(lower.iter().zip(upper).map(|(&lower, &upper)| is_upper.select(upper, lower)))
            };
            let paired = |(x, y)| self.combine(&blended(x, y), &moved(&blended(y, x), half));
            rows = match rows.split_at(rows.len() / 2) {
                ([], [only]) => vec![self.combine(&moved(only, 0), &moved(only, half))],
                (firsts, seconds) => firsts.iter().zip(seconds).map(paired).collect(),
            };
        }
        let step = usize::from(lanes / width);
        rows[0].iter().map(|&total| permute(total, width, |row| (row * step) as i64)).collect()
    }

    /// A result in each lane, with its terms in order.
    fn in_order(&self, in_squares: bool, tasks: &Tasks<'b>) {
        let Reduction { reader, reduce, .. } = *self;
        let arity = reduce.inputs.len();
        let lanes = reader.fusion.lanes().to_apply(&reduce.body, &reduce.inputs);
        let has_chains = (arity == 1 || reduce.finds_place) && !in_squares;
        let chains = if has_chains { loops::chains_in_order(self.instructions) } else { 1 };
        let results = Nest::new(self.results, self.result_cuts.clone(), lanes, chains);
        let in_squares = in_squares && results.width > 1;
        let terms = if in_squares {
            Nest::new(reduce.terms, self.term_cuts.clone(), results.width.into(), 1)
        } else {
            Nest::new(reduce.terms, self.term_cuts.clone(), 1, loops::terms_in_order(reduce.terms))
        };
        results.each(tasks, &self.first_result, &|vectors| {
            let mut inits = vec![];
            for _ in vectors {
                inits.extend(reduce.inits.iter().map(|&init| reader.scalar(init).splat(results.width)));
            }
            let totals = terms.fold(reader.builder, &Index::at(0), &inits, &|terms, totals| {
                if in_squares {
                    return self.take_in_square(&vectors[0], &terms[0], totals);
                }
                let each = vectors.iter().zip(totals.chunks(arity));
                each.flat_map(|(vector, totals)| self.take_in(vector, terms, totals)).collect()
            });
            for (vector, totals) in vectors.iter().zip(totals.chunks(arity)) {
                for (&result, &total) in reduce.results.iter().zip(totals) {
                    reader.write(result, vector, total);
                }
            }
        });
    }

    /// Takes a vector of terms of each result into their totals.
    fn take_in_square(&self, results: &Index<'b>, terms: &Index<'b>, totals: &[V<'b>]) -> Vec<V<'b>> {
        let Reduction { reader, reduce, .. } = *self;
        let width = results.width;
        let row = |input: Id, number: usize| {
            let mut index = terms.clone();
            index.add(&results.part(number, 1), reduce.terms);
            let vector = reader.read(input, &index).splat(terms.width);
            permute(vector, width, |lane| lane.min(usize::from(terms.width) - 1) as i64).splat(width)
        };
        let columns = |input: Id| transposed((0..width.into()).map(|number| row(input, number)).collect());
        // Places are the same in every row.
        let values = if reduce.finds_place { &reduce.inputs[..1] } else { &reduce.inputs };
        let columns = Vec::from_iter(values.iter().map(|&input| columns(input)));
        (0..terms.active).fold(totals.to_vec(), |mut arguments, term| {
            arguments.extend(columns.iter().map(|columns| columns[term]));
            arguments.extend(
                reduce.inputs[values.len()..].iter().map(|&places| reader.read(places, &terms.part(term, 1))),
            );
            reader.apply(&reduce.body, &arguments, width)
        })
    }

    /// Takes some terms of a vector of results into their totals.
    fn take_in(&self, results: &Index<'b>, terms: &[Index<'b>], totals: &[V<'b>]) -> Vec<V<'b>> {
        let Reduction { reader, reduce, .. } = *self;
        let mut totals = totals.to_vec();
        for term in terms {
            let mut index = results.times(reduce.terms);
            index.add(term, 1);
            let mut known = Known::new();
            let mut arguments = totals;
            arguments.extend(reduce.inputs.iter().map(|&input| reader.read_given(input, &index, &mut known)));
            totals = reader.apply(&reduce.body, &arguments, results.width);
        }
        totals
    }
}
