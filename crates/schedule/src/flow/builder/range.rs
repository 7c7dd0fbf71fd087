//! Bounds on a tensor's values, which let conversions skip their checks and integer sums use narrower arithmetic.

use super::{FlowBuilder, I16};
use crate::element::ElementOp;
use crate::flow::{Contract, Id, Kind};
use cwise_ir::{Dense, Elem};

/// The longest chain of nodes that one question follows.
const DEPTH: u32 = 48;
/// More constant floats than this are weights or a table, whose bounds are not worth reading them for.
const MAX_FLOATS: i64 = 1 << 14;
/// Below this, f64 arithmetic on bounds is exact.
const EXACT: f64 = (1u64 << 53) as f64;

/// Every element is a number from `low` to `high`.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub low: f64,
    pub high: f64,
    pub is_whole: bool,
}

impl Range {
    /// The whole numbers that a type holds without a gap.
    fn of_type(elem: Elem) -> Option<Range> {
        let (low, high) = match elem {
            Elem::F32 => (-1 << 24, 1 << 24),
            _ if elem.is_integer() && elem.bits() <= 32 => elem.integer_range(),
            _ => return None,
        };
        Some(Range { low: low as f64, high: high as f64, is_whole: true })
    }

    fn of_values(values: &Dense) -> Option<Range> {
        let elem = values.elem();
        if values.stored_elem().bits() == 8 && values.count() > 1 {
            return Range::of_type(values.stored_elem());
        }
        let stored = values.widen(values.stored_elem()).filter(|it| it.elem() == I16);
        match (stored, elem) {
            (Some(stored), _) => Range::of_integers(&stored, |bytes| i16::from_le_bytes(bytes).into()),
            (_, Elem::I32) => Range::of_integers(values, i32::from_le_bytes),
            _ if elem.is_integer() || elem == Elem::F32 && values.count() <= MAX_FLOATS => {
                Range::of_any(values)
            }
            _ => None,
        }
    }

    /// The quick way, for weights and biases.
    fn of_integers<const N: usize>(values: &Dense, read: impl Fn([u8; N]) -> i32) -> Option<Range> {
        let bytes = values.bytes();
        let numbers = || bytes.as_chunks().0.iter().map(|&bytes| read(bytes));
        Some(Range { low: numbers().min()?.into(), high: numbers().max()?.into(), is_whole: true })
    }

    fn of_any(values: &Dense) -> Option<Range> {
        let mut range: Option<Range> = None;
        for bits in values.bits() {
            let value = Some(values.elem().decode(bits)).filter(|value| value.abs() < EXACT)?;
            let point = Range { low: value, high: value, is_whole: value == value as i64 as f64 };
            range = Some(range.map_or(point, |range| range.join(point)));
        }
        range
    }

    fn join(self, other: Range) -> Range {
        Range {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            is_whole: self.is_whole && other.is_whole,
        }
    }

    /// The results of a function that is monotonic in each operand.
    fn through(self, other: Range, function: fn(f64, f64) -> f64) -> Range {
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| function(a, b)));
        let bound =
            |pick: fn(f64, f64) -> f64| corners.as_flattened().iter().copied().fold(corners[0][0], pick);
        Range { low: bound(f64::min), high: bound(f64::max), is_whole: self.is_whole && other.is_whole }
    }

    pub fn magnitude(self) -> f64 {
        self.high.max(-self.low)
    }

    /// Whether a type holds each value exactly.
    pub fn fits(self, elem: Elem) -> bool {
        Range::of_type(elem)
            .is_some_and(|room| self.is_whole && room.low <= self.low && self.high <= room.high)
    }
}

impl FlowBuilder {
    /// Whether a type holds each of a tensor's values exactly.
    pub fn fits(&self, id: Id, elem: Elem) -> bool {
        self.range(id).is_some_and(|range| range.fits(elem))
    }

    /// States what is known of an integer that no node derives, such as a loop's counter.
    pub fn assume(&mut self, id: Id, low: i64, high: i64) {
        let range = Range { low: low as f64, high: high as f64, is_whole: true };
        if range.magnitude() < EXACT {
            self.ranges.get_mut().insert(id, Some(range));
        }
    }

    pub fn range(&self, id: Id) -> Option<Range> {
        self.range_with(id, DEPTH)
    }

    fn range_with(&self, id: Id, depth: u32) -> Option<Range> {
        if let Some(&known) = self.ranges.borrow().get(&id) {
            return known;
        }
        let elem = self[id].elem;
        let range = match self.derived_range(id, depth).filter(|range| range.magnitude() < EXACT) {
            // Rounding is monotonic, and leaves a whole number whole.
            Some(range) if elem == Elem::F32 => {
                Some(Range { low: (range.low as f32).into(), high: (range.high as f32).into(), ..range })
            }
            Some(range) if range.fits(elem) || elem == Elem::I64 && range.is_whole => Some(range),
            _ => Range::of_type(elem).filter(|_| elem.is_integer()),
        };
        self.ranges.borrow_mut().insert(id, range);
        range
    }

    /// The range before it is rounded or wrapped to the node's type.
    fn derived_range(&self, id: Id, depth: u32) -> Option<Range> {
        let depth = depth.checked_sub(1)?;
        let range = |id: Id| self.range_with(id, depth);
        match &self[id].kind {
            _ if self.narrowed.contains_key(&id) => range(self.exact_source(id)?),
            Kind::Constant(values) => Range::of_values(values),
            Kind::View(view) => range(view.source),
            Kind::Pad(pad) => Some(range(pad.source)?.join(range(pad.fill)?)),
            Kind::Contract(contract) if self[id].elem == Elem::F32 => {
                range_of_sums(contract, range).filter(|range| range.fits(Elem::F32))
            }
            Kind::Contract(contract) if contract.arithmetic.is_some() => range_of_sums(contract, range),
            Kind::Map(op, operands) => range_of_map(*op, |at| range(operands[at])),
            _ => None,
        }
    }
}

/// For whole numbers, if their type sums them exactly.
fn range_of_sums(contract: &Contract, range: impl Fn(Id) -> Option<Range>) -> Option<Range> {
    if contract.filters.is_some() || contract.blocks.is_some() {
        return None;
    }
    let magnitude = |id: Id| range(id).filter(|range| range.is_whole).map(Range::magnitude);
    let product = magnitude(contract.operands.input)? * magnitude(contract.operands.weights)?;
    let bound = product * contract.terms() as f64 + contract.init.map_or(Some(0.0), magnitude)?;
    Some(Range { low: -bound, high: bound, is_whole: true })
}

fn range_of_map(op: ElementOp, operand: impl Fn(usize) -> Option<Range>) -> Option<Range> {
    let binary = |function| Some(operand(0)?.through(operand(1)?, function));
    let rounded = |round: fn(f64) -> f64| {
        operand(0).map(|Range { low, high, .. }| Range { low: round(low), high: round(high), is_whole: true })
    };
    match op {
        ElementOp::Convert | ElementOp::Exact => operand(0),
        ElementOp::Add => binary(|a, b| a + b),
        ElementOp::Subtract => binary(|a, b| a - b),
        ElementOp::Multiply => binary(|a, b| a * b),
        ElementOp::Maximum => binary(f64::max),
        ElementOp::Minimum => binary(f64::min),
        ElementOp::RoundNearestEven => rounded(f64::round_ties_even),
        ElementOp::RoundNearestAfz => rounded(f64::round),
        ElementOp::Fma => {
            let product = binary(|a, b| a * b)?;
            let sum = product.through(operand(2)?, |a, b| a + b);
            (product.magnitude() < EXACT).then_some(sum)
        }
        _ => None,
    }
}
