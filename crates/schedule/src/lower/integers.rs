//! Integer sums of products in narrower arithmetic, where the operands' ranges keep that exact.
//!
//! Quads of bytes and pairs of 16-bit numbers take less memory and, on some CPUs, fewer instructions. Where terms do not come
//! in pairs, as in a depthwise convolution, whole numbers in f32 take one multiply-add a term.

use super::Lowerer;
use crate::element;
use crate::flow::{Contract, Flow, Id, Kind, Pad};
use crate::plan::{excess, parts};
use crate::range::Range;
use cwise_ir::{Dense, Elem, Layout};
use cwise_kernel::{Op, Target};

pub const I16: Elem = Elem::Int(16);

/// A tensor that is computed from `source` by way of `bytes`, which are `lift` less.
#[derive(Clone, Copy)]
pub struct Narrowed {
    source: Id,
    bytes: Id,
    lift: i64,
}

impl Flow {
    /// What to take from numbers in a range so that they are bytes of the form that the target multiplies.
    fn lift_for(&self, range: Range) -> Option<i64> {
        let (byte, low) = (self.byte?, range.low as i64);
        let fits = range.is_whole && range.high - range.low <= 255.0 && range.fits(I16);
        fits.then(|| if range.fits(byte) { 0 } else { low - byte.integer_range().0 as i64 })
    }

    fn plus(&mut self, id: Id, constant: i64) -> Id {
        if constant == 0 { id } else { self.map_with("add", id, constant) }
    }

    fn lowered(&mut self, id: Id, lift: i64) -> Id {
        let whole = self.as_factor(id, Elem::I32);
        let lowered = self.plus(whole, -lift);
        self.exact(lowered, self.byte.expect("a target with quads"))
    }

    /// An exact conversion. A quantized layer's result goes through bytes, so that if the next layer has them stored,
    /// its other readers need no second copy.
    pub fn through_bytes(&mut self, source: Id, elem: Elem) -> Id {
        let lift = self.range(source).and_then(|range| self.lift_for(range));
        let Some(lift) = lift.filter(|_| elem == I16 && self[source].elem == Elem::F32) else {
            return self.exact(source, elem);
        };
        let bytes = self.lowered(source, lift);
        let whole = self.exact(bytes, Elem::I32);
        let whole = self.plus(whole, lift);
        let result = self.exact(whole, elem);
        self.narrowed.insert(result, Narrowed { source, bytes, lift });
        result
    }

    /// The numbers of `id` as bytes that are less by what is given beside them.
    fn as_bytes(&mut self, id: Id) -> Option<(Id, i64)> {
        let (byte, lift) = (self.byte?, self.lift_for(self.range(id)?)?);
        if let Kind::Pad(pad) = &self[id].kind
            && !matches!(self[pad.source].kind, Kind::Pad(_))
            && let (pad, fill) = (Pad::clone(pad), self.range(pad.fill)?)
            && let Some((source, lift)) = self.as_bytes(pad.source)
            && (Range { low: fill.low - lift as f64, high: fill.high - lift as f64, ..fill }).fits(byte)
        {
            let fill = self.lowered(pad.fill, lift);
            return Some((
                self.add(Kind::Pad(Box::new(Pad { source, fill, ..pad })), byte, self[id].count),
                lift,
            ));
        }
        let known = self
            .exact_sources(id)
            .find_map(|id| self.narrowed.get(&id).map(|known| (known.bytes, known.lift)));
        Some(known.unwrap_or_else(|| (self.lowered(id, lift), lift)))
    }

    fn exact_sources(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self.exact_source(id)).take(8)
    }

    /// A conversion that is known to keep every value.
    pub fn exact(&mut self, id: Id, elem: Elem) -> Id {
        self.apply(element::named("exact"), elem, &[id])
    }

    /// What a node is an exact conversion of.
    pub fn exact_source(&self, id: Id) -> Option<Id> {
        match &self[id].kind {
            _ if self.narrowed.contains_key(&id) => Some(self.narrowed[&id].source),
            Kind::Map(function, operands) if function.name == "exact" => Some(operands[0]),
            _ => None,
        }
    }

    /// The whole numbers of `id`, which `elem` can hold, as a factor. A 0 may become -0.
    pub fn as_factor(&mut self, id: Id, elem: Elem) -> Id {
        if let Some(earlier) = self.exact_sources(id).find(|&id| self[id].elem == elem) {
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

    /// Where pairs saturate, whether a sample of the weights has so few remainders that quads beat 16-bit pairs.
    fn quads_pay(&self, target: &Target, contract: &Contract) -> bool {
        const SAMPLE: i64 = 4096;
        let weights = &self.flow[contract.operands[1]].kind;
        let (Some((Op::DotSaturating, instructions)), Kind::Constant(weights)) = (target.quads, weights)
        else {
            return true;
        };
        let Some((columns, outer)) = contract.out.split_last() else { return false };
        let (terms, step) =
            (contract.terms(), parts(columns.size * contract.terms(), SAMPLE).min(columns.size / 4).max(1));
        if terms < 32 || outer.iter().any(|dim| dim.strides[1] != 0) {
            return false;
        }
        let sums = contract.sum.iter().map(|dim| (dim.size, dim.strides[1]));
        let dims = [(columns.size / step, columns.strides[1] * step)].into_iter().chain(sums);
        let sample = weights.view(&Layout::from_dims(dims, contract.offsets[1])).bits();
        let clipped = sample.chunks(2).filter(|pair| excess([pair[0] as u8, pair[1] as u8]) != 0).count();
        let spared = (1.0 - 2.0 * clipped as f64 / sample.len() as f64).powi(2 * i32::from(target.lanes));
        // Each vector's list of remainders also takes a loop, which costs as much as about six terms.
        let work = 2.0 - spared + 6.0 / terms as f64;
        work * f64::from(instructions) < 2.0 * f64::from(target.pair_instructions.unwrap_or(6))
    }

    /// Adds a tiled contraction of i32 operands, in the narrowest arithmetic that is exact.
    pub(super) fn integer_contract(&mut self, target: &Target, mut contract: Contract, count: i64) -> Id {
        let [inputs, weights] = contract.operands;
        // A lane takes neighbouring terms of the first operand, and the second is packed to match.
        let has_groups = |terms: i64| {
            matches!(self.flow[weights].kind, Kind::Constant(_))
                && contract.out.last().is_some_and(|dim| dim.strides[0] == 0)
                && contract.sum.last().is_some_and(|dim| dim.size % terms == 0 && dim.strides[0] == 1)
        };
        let fits = |id: Id, elem: Elem| self.flow.range(id).is_some_and(|range| range.fits(elem));
        let has_pairs =
            has_groups(2) && target.pair_instructions.is_some() && fits(inputs, I16) && fits(weights, I16);
        if has_groups(4)
            && fits(weights, Elem::I8)
            && self.quads_pay(target, &contract)
            && let Some((bytes, lift)) = self.flow.as_bytes(inputs)
        {
            let operands = [bytes, self.flow.as_factor(weights, Elem::I8)];
            return self.flow.add(
                Kind::Contract(Box::new(Contract { operands, lift, ..contract })),
                Elem::I32,
                count,
            );
        }
        let [factors, sums] = match self.sum_bound(contract.operands, contract.terms()) {
            _ if has_pairs => [I16, Elem::I32],
            Some(bound) if is_exact_in_f32(bound) => [Elem::F32; 2],
            _ => [Elem::I32; 2],
        };
        contract.operands = contract.operands.map(|operand| self.flow.as_factor(operand, factors));
        let result = self.flow.add(Kind::Contract(Box::new(contract)), sums, count);
        if sums == Elem::F32 { self.flow.exact(result, Elem::I32) } else { result }
    }
}

pub fn is_exact_in_f32(bound: f64) -> bool {
    bound <= f64::from(1 << 24)
}

/// Vectors of terms that a cycle can add: at best, and in 16 bits.
pub fn integer_rates(target: &Target) -> [f64; 2] {
    let rate = |terms: u8, instructions: u8| f64::from(terms * target.fma_ports) / f64::from(instructions);
    let pairs = rate(2, target.pair_instructions.unwrap_or(6));
    [
        target
            .quads
            .filter(|quads| quads.0 != Op::DotSaturating)
            .map_or(0.0, |quads| rate(4, quads.1))
            .max(pairs)
            .max(rate(1, 1)),
        pairs,
    ]
}
