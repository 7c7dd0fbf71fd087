//! Requantization in integers, as the row of `cwise.fixed_point` has it.
//!
//! That takes 64 bits. But where the offsets have no low bits and `x` has two to spare, the upper half of a product of 32
//! bits gives the same result. A dead channel, whose bias is huge and whose factor is tiny, has one result and needs neither.

use super::{Lowerer, Site};
use crate::element::ElementOp;
use crate::flow::{FlowBuilder, Id, Kind};
use cwise_ir::{Dense, Elem, Layout};
use std::ops::RangeInclusive;

/// The low bits that the upper half of `4 * x * multiplier` lacks of `x * multiplier`.
const DROPPED_BITS: i64 = 30;
/// The magnitude below which `4 * x` fits, and so does the sum of that half and twice as large an offset.
const NARROW_LIMIT: i64 = 1 << 29;

type Span = RangeInclusive<i64>;

#[derive(Clone, Copy, Default)]
struct Channel {
    multiplier: i64,
    offset: i64,
    negative_offset: i64,
    shift: i64,
}

impl Channel {
    fn is_valid(&self) -> bool {
        let offsets = self.offset.unsigned_abs().saturating_add(self.negative_offset.unsigned_abs());
        self.multiplier >= 0 && (0..63).contains(&self.shift) && offsets < 1 << 62
    }

    /// Those that lie far beyond i32 are cut short.
    fn results(self, inputs: &Span) -> Span {
        let result = |x: i64| {
            let offset = self.offset + if x < 0 { self.negative_offset } else { 0 };
            let sum = i128::from(x) * i128::from(self.multiplier) + i128::from(offset);
            (sum >> self.shift).clamp(-1 << 40, 1 << 40) as i64
        };
        result(*inputs.start())..=result(*inputs.end())
    }

    /// The same for the upper half of the product, if its results are then clamped to `kept`.
    fn narrow(self, inputs: &Span, kept: &Span) -> Option<Channel> {
        let results = self.results(inputs);
        let [least, greatest] =
            [results.start(), results.end()].map(|&end| end.clamp(*kept.start(), *kept.end()));
        if least == greatest && least.abs() < NARROW_LIMIT {
            return Some(Channel { offset: least, ..Channel::default() });
        }
        let [offset, negative_offset] = [self.offset, self.negative_offset].map(|it| it >> DROPPED_BITS);
        let narrow = Channel { offset, negative_offset, shift: self.shift - DROPPED_BITS, ..self };
        let fits = (self.offset | self.negative_offset).trailing_zeros() >= DROPPED_BITS as u32
            && i32::try_from(self.multiplier).is_ok()
            && magnitude(inputs) < NARROW_LIMIT
            && (0..32).contains(&narrow.shift);
        narrow.plus(0).filter(|_| fits)
    }

    /// With a number added to its results, if a narrow offset has room for that.
    fn plus(self, zero_point: i64) -> Option<Channel> {
        let offset = self.offset + zero_point.checked_shl(self.shift as u32)?;
        (offset.abs() + self.negative_offset.abs() <= 2 * NARROW_LIMIT).then_some(Channel { offset, ..self })
    }
}

fn magnitude(span: &Span) -> i64 {
    span.start().abs().max(span.end().abs())
}

pub fn fixed_point(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let stores_shifts_up = lowerer.target?.lanes > 1;
    let flow = &mut lowerer.flow;
    let x = op.ids[0];
    let number = |name: &str| op.attrs.int(name).filter(|&number| i32::try_from(number).is_ok());
    let (zero_point, low, high) = (number("zero_point")?, number("low")?, number("high")?);
    let channel = |&[multiplier, offset, negative_offset, shift]: &[i64; 4]| Channel {
        multiplier,
        offset,
        negative_offset,
        shift,
    };
    let channels = Vec::from_iter(op.attrs.ints("channels")?.as_chunks().0.iter().map(channel));
    let has_channels = !channels.is_empty() && flow[x].count % channels.len() as i64 == 0;
    if flow[x].elem != Elem::I32 || !has_channels || !channels.iter().all(Channel::is_valid) || low > high {
        return None;
    }

    let range = flow.range(x)?;
    let inputs =
        spans_of_columns(flow, x, channels.len())
            .unwrap_or(vec![range.low as i64..=range.high as i64; channels.len()]);
    let kept = low - zero_point..=high - zero_point;
    let narrow: Option<Vec<_>> =
        channels.iter().zip(&inputs).map(|(it, inputs)| it.narrow(inputs, &kept)).collect();
    let (mut steps, added) = match narrow.filter(|_| zero_point.abs() < NARROW_LIMIT) {
        Some(narrow) => {
            let moved: Option<Vec<_>> = narrow.iter().map(|channel| channel.plus(zero_point)).collect();
            let added = if moved.is_some() { 0 } else { zero_point };
            let raised = flow.map_with(ElementOp::Multiply, x, 1 << (32 - DROPPED_BITS));
            (scaled(flow, raised, ElementOp::MultiplyHigh, &moved.unwrap_or(narrow), stores_shifts_up), added)
        }
        None => {
            let limited = within_product(flow, x, range.magnitude() as i64, &channels);
            let wide = flow.convert(limited, Elem::I64);
            (scaled(flow, wide, ElementOp::Multiply, &channels, false), zero_point)
        }
    };
    if added != 0 {
        steps = flow.map_with(ElementOp::Add, steps, added);
    }

    let results = || channels.iter().zip(&inputs).map(|(channel, inputs)| channel.results(inputs));
    let least = results().map(|span| span.start() + zero_point).min()?;
    let greatest = results().map(|span| span.end() + zero_point).max()?;
    if least < low || greatest > high {
        let raised = flow.map_with(ElementOp::Maximum, steps, low);
        steps = flow.map_with(ElementOp::Minimum, raised, high);
    }
    flow.assume(steps, least.clamp(low, high), greatest.clamp(low, high));
    Some(vec![flow.convert(steps, op.elem())])
}

/// What the sums in each of a product's columns can be, if the weights and their start tell that.
fn spans_of_columns(flow: &FlowBuilder, id: Id, columns: usize) -> Option<Vec<Span>> {
    let Kind::Contract(contract) = &flow[id].kind else { return None };
    let sums = contract.weight_sums(flow[contract.operands.weights].constant()?, 1);
    let by_columns =
        Layout::from_dims([(flow[id].count / columns as i64, 0), (columns as i64, 1)], 0).merged();
    let firsts = match contract.init {
        Some(init) => {
            let view = flow.fixed_view(init).filter(|view| view.layout == by_columns);
            flow[view.map_or(init, |view| view.source)]
                .constant()
                .filter(|it| it.count() == columns as i64)?
                .integers()
        }
        None => vec![0; columns],
    };
    if sums.layout.merged() != by_columns || contract.arithmetic.is_none() {
        return None;
    }
    let input = flow.range(contract.operands.input)?;
    let span = |(weights, first): (&[i64], i64)| {
        let ends = |weight: &i64| [input.low, input.high].map(|end| i128::from(*weight) * end as i128);
        let least: i128 = weights.iter().map(ends).map(|[a, b]| a.min(b)).sum();
        let greatest: i128 = weights.iter().map(ends).map(|[a, b]| a.max(b)).sum();
        // Beyond i32 they would wrap around.
        let [least, greatest] = [least, greatest].map(|end| i32::try_from(end + i128::from(first)).ok());
        Some(i64::from(least?)..=i64::from(greatest?))
    };
    sums.piece.values.integers().chunks(contract.terms() as usize).zip(firsts).map(span).collect()
}

/// Clamps `x` so that its products stay below 2^62, if they might not.
fn within_product(flow: &mut FlowBuilder, x: Id, bound: i64, channels: &[Channel]) -> Id {
    let limits =
        Vec::from_iter(channels.iter().map(|channel| ((1 << 62) / channel.multiplier.max(1)).min(1 << 31)));
    if limits.iter().all(|&limit| limit >= bound) {
        return x;
    }
    let lows = limits.iter().map(|limit| -limit).collect();
    let highs = limits.iter().map(|&limit| limit.min(i32::MAX.into())).collect();
    let [lows, highs] = along_last_dimension(flow, x, [lows, highs]);
    let raised = flow.map(ElementOp::Maximum, &[x, lows]);
    flow.map(ElementOp::Minimum, &[raised, highs])
}

/// Vectors shift down by a negative shift up, so with `stores_shifts_up` the two negations cancel.
fn scaled(
    flow: &mut FlowBuilder,
    x: Id,
    multiply: ElementOp,
    channels: &[Channel],
    stores_shifts_up: bool,
) -> Id {
    let each = |field: fn(&Channel) -> i64| Vec::from_iter(channels.iter().map(field));
    let negates_shifts = stores_shifts_up && channels.iter().any(|it| it.shift != channels[0].shift);
    let rows = [
        each(|it| it.multiplier),
        each(|it| it.offset),
        each(|it| it.negative_offset),
        each(if negates_shifts { |it| -it.shift } else { |it| it.shift }),
    ];
    let [multipliers, offsets, negative_offsets, mut shifts] = along_last_dimension(flow, x, rows);
    let product = flow.map(multiply, &[x, multipliers]);
    let mut sum = flow.map(ElementOp::Add, &[product, offsets]);
    if flow.splat_bits(negative_offsets) != Some(0) {
        let signs = flow.map_with(ElementOp::ShiftDown, x, i64::from(flow[x].elem.bits()) - 1);
        let offsets = flow.map(ElementOp::And, &[signs, negative_offsets]);
        sum = flow.map(ElementOp::Add, &[sum, offsets]);
    }
    if negates_shifts {
        shifts = flow.map(ElementOp::Negate, &[shifts]);
    }
    flow.map(ElementOp::ShiftDown, &[sum, shifts])
}

/// For each row of numbers, a tensor like `x` that repeats it. Those that vary share a table, and so a pointer.
fn along_last_dimension<const N: usize>(flow: &mut FlowBuilder, x: Id, rows: [Vec<i64>; N]) -> [Id; N] {
    let (elem, count) = (flow[x].elem, flow[x].count);
    let varies = |row: &Vec<i64>| row.iter().any(|&number| number != row[0]);
    let numbers =
        Vec::from_iter(rows.iter().filter(|row| varies(row)).flatten().map(|&number| number as u64));
    let table = flow.constant(&Dense::from_bits(elem, &[numbers.len() as i64], numbers));
    let mut end = 0;
    rows.map(|row| {
        if !varies(&row) {
            return flow.scalar(elem, row[0] as u64);
        }
        let length = row.len() as i64;
        end += length;
        flow.view(table, Layout::from_dims([(count / length, 0), (length, 1)], end - length))
    })
}
