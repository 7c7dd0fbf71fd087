//! Integer sums of products in narrower arithmetic, where the operands' ranges keep that exact.
//!
//! Pairs of 16-bit products take half the memory and, on some CPUs, fewer instructions. Where terms do not come
//! in pairs, as in a depthwise convolution, whole numbers in f32 take one multiply-add a term.

use super::Lowerer;
use crate::element;
use crate::flow::{Flow, Id, Kind, Pad};
use cwise_ir::{Dense, Elem};

pub const I16: Elem = Elem::Int(16);

impl Flow {
    /// A conversion that is known to keep every value.
    pub fn exact(&mut self, id: Id, elem: Elem) -> Id {
        self.apply(element::named("exact"), elem, &[id])
    }

    /// What a node is an exact conversion of.
    pub fn exact_source(&self, id: Id) -> Option<Id> {
        match &self[id].kind {
            Kind::Map(function, operands) if function.name == "exact" => Some(operands[0]),
            _ => None,
        }
    }

    /// The whole numbers of `id`, which `elem` can hold, as a factor. A 0 may become -0.
    pub fn as_factor(&mut self, id: Id, elem: Elem) -> Id {
        if let Some(earlier) = std::iter::successors(Some(id), |&id| self.exact_source(id))
            .take(8)
            .find(|&id| self[id].elem == elem)
        {
            return earlier;
        }
        match &self[id].kind {
            Kind::Constant(values) => {
                let encode =
                    |bits: u64| if elem == Elem::F32 { (bits as i32 as f32).to_bits().into() } else { bits };
                let converted = values.widen(elem).unwrap_or_else(|| {
                    Dense::from_bits(elem, values.shape(), values.bits().into_iter().map(encode))
                });
                self.constant(&converted)
            }
            Kind::View(view)
                if view.shift.is_none() && matches!(self[view.source].kind, Kind::Constant(_)) =>
            {
                let (layout, source) = (view.layout.clone(), self.as_factor(view.source, elem));
                self.view(source, layout)
            }
            Kind::Pad(pad) if !matches!(self[pad.source].kind, Kind::Pad(_)) => {
                let pad = Pad::clone(pad);
                let pad = Pad {
                    source: self.as_factor(pad.source, elem),
                    fill: self.as_factor(pad.fill, elem),
                    ..pad
                };
                self.add(Kind::Pad(Box::new(pad)), elem, self[id].count)
            }
            _ => self.exact(id, elem),
        }
    }
}

impl Lowerer<'_> {
    /// The bound on the magnitude of a sum of `terms` products of these operands' elements.
    pub(super) fn sum_bound(&self, operands: [Id; 2], terms: i64) -> Option<f64> {
        Some(
            self.flow.range(operands[0])?.magnitude()
                * self.flow.range(operands[1])?.magnitude()
                * terms as f64,
        )
    }

    /// Vectors of terms that a cycle can add: at best, and in 16 bits.
    pub(super) fn integer_rates(&self) -> [f64; 2] {
        let target = &self.options.target;
        let rate =
            |terms: u8, instructions: u8| f64::from(terms * target.fma_ports) / f64::from(instructions);
        let pairs = rate(2, target.pair_instructions.unwrap_or(6));
        [target.quads.map_or(0.0, |quads| rate(4, quads.1)).max(pairs).max(rate(1, 1)), pairs]
    }

    /// The type in which to multiply two i32 operands. `has_pairs` says that the second is the one that tiles
    /// pack, and that terms come in pairs of neighbours in the first.
    pub(super) fn factor_type(&self, operands: [Id; 2], terms: i64, has_pairs: bool) -> Elem {
        let are_short =
            || operands.iter().all(|&id| self.flow.range(id).is_some_and(|range| range.fits(I16)));
        let is_constant = matches!(self.flow[operands[1]].kind, Kind::Constant(_));
        if has_pairs && is_constant && self.options.target.pair_instructions.is_some() && are_short() {
            I16
        } else if self.sum_bound(operands, terms).is_some_and(is_exact_in_f32) {
            Elem::F32
        } else {
            Elem::I32
        }
    }
}

pub fn is_exact_in_f32(bound: f64) -> bool {
    bound <= f64::from(1 << 24)
}
