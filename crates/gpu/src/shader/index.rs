//! Flat indices that stay symbolic, so that an index map needs a division only where the threads do not suit it.

use cwise_ir::Layout;
use cwise_kernel::{Builder, Ty, V};

/// `constant + Σ value * stride`.
#[derive(Clone)]
pub struct Index<'b> {
    builder: &'b Builder,
    terms: Vec<Term<'b>>,
    constant: i64,
}

#[derive(Clone, Copy)]
struct Term<'b> {
    /// At least 0, and below `size`.
    value: V<'b>,
    size: i64,
    stride: i64,
}

impl<'b> Index<'b> {
    pub fn at(builder: &'b Builder, constant: i64) -> Index<'b> {
        Index { builder, terms: vec![], constant }
    }

    /// A value that is at least 0, and below `size`.
    pub fn below(value: V<'b>, size: i64) -> Index<'b> {
        let terms = if size > 1 { vec![Term { value, size, stride: 1 }] } else { vec![] };
        Index { builder: value.builder, terms, constant: 0 }
    }

    /// The nearest index below `size` to a value that is at least 0, and below `reach`.
    pub fn clamped(value: V<'b>, reach: i64, size: i64) -> Index<'b> {
        Index::below(if reach > size { value.min(size - 1) } else { value }, size)
    }

    pub fn plus(self, constant: i64) -> Index<'b> {
        Index { constant: self.constant + constant, ..self }
    }

    /// This index plus `factor` times another.
    pub fn plus_times(mut self, other: &Index<'b>, factor: i64) -> Index<'b> {
        let scaled = other.terms.iter().map(|term| Term { stride: term.stride * factor, ..*term });
        self.terms.extend(scaled.filter(|term| term.stride != 0));
        self.plus(other.constant * factor)
    }

    /// Bounds that it stays within, both included.
    pub fn range(&self) -> (i64, i64) {
        let reaches = self.terms.iter().map(|term| (term.size - 1) * term.stride);
        reaches.fold((self.constant, self.constant), |(low, high), reach| {
            (low + reach.min(0), high + reach.max(0))
        })
    }

    pub fn value(&self) -> V<'b> {
        let mut terms = self.terms.clone();
        // Older values first, so that their part of the sum can leave a loop.
        terms.sort_by_key(|term| term.value.id);
        let products =
            terms.iter().map(|term| if term.stride == 1 { term.value } else { term.value * term.stride });
        match products.reduce(|sum, product| sum + product) {
            Some(sum) if self.constant == 0 => sum,
            Some(sum) => sum + self.constant,
            None => self.builder.bits(Ty::I32, self.constant),
        }
    }

    /// The quotient and the remainder.
    pub fn split(&self, unit: i64) -> (Index<'b>, Index<'b>) {
        let (whole, rest): (Vec<Term>, _) = self.terms.iter().partition(|term| term.stride % unit == 0);
        let rest = Index { terms: rest, ..*self };
        let carried = rest.range().0.div_euclid(unit);
        let terms = whole.into_iter().map(|term| Term { stride: term.stride / unit, ..term }).collect();
        let (quotient, rest) = (Index { terms, constant: carried, ..*self }, rest.plus(-carried * unit));
        match rest.range().1 / unit {
            0 => (quotient, rest),
            most => {
                let value = rest.value();
                (
                    quotient.plus_times(&Index::below(value.udiv(unit), most + 1), 1),
                    Index::below(value.urem(unit), unit),
                )
            }
        }
    }

    /// The coordinates of this element of a tensor.
    pub fn coordinates(&self, shape: &[i64]) -> Vec<Index<'b>> {
        let (mut rest, mut coordinates) = (self.clone(), vec![]);
        let outermost = shape.iter().position(|&size| size > 1);
        for (d, &size) in shape.iter().enumerate().rev() {
            let (outer, own) =
                if Some(d) == outermost { (Index::at(self.builder, 0), rest) } else { rest.split(size) };
            coordinates.insert(0, own);
            rest = outer;
        }
        coordinates
    }

    /// Where this element of a view is in its source.
    pub fn through(&self, layout: &Layout) -> Index<'b> {
        let layout = layout.merged();
        let steps = self.coordinates(&layout.shape).into_iter().zip(layout.strides);
        steps.fold(Index::at(self.builder, layout.offset), |sum, (own, stride)| sum.plus_times(&own, stride))
    }
}
