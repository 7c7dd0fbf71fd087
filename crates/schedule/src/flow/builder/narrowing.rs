//! Numbers in narrower types, as the factors of products.

use super::range::Range;
use super::{FlowBuilder, I16};
use crate::element::ElementOp;
use crate::flow::{Id, Kind, Pad, Scope};
use cwise_ir::{Dense, Elem};

/// How many exact conversions back an earlier form of a tensor is looked for.
const MAX_CONVERSIONS: usize = 8;

/// Bytes of the form that the target multiplies. They stand for numbers that are `bias` greater.
#[derive(Clone, Copy)]
pub struct Bytes {
    pub id: Id,
    pub bias: i64,
}

/// A tensor that is computed from `source` by way of `bytes`.
#[derive(Clone, Copy)]
pub struct Narrowed {
    pub source: Id,
    bytes: Bytes,
}

impl FlowBuilder {
    /// What to take from a tensor's numbers so that they are bytes of the form that the target multiplies.
    fn byte_bias(&self, id: Id) -> Option<i64> {
        let range = self.range(id)?;
        let byte = self.byte?;
        if !(range.fits(I16) && range.high - range.low <= 255.0) {
            return None;
        }
        Some(if range.fits(byte) { 0 } else { range.low as i64 - byte.integer_range().0 as i64 })
    }

    fn plus(&mut self, id: Id, constant: i64) -> Id {
        if constant == 0 { id } else { self.map_with(ElementOp::Add, id, constant) }
    }

    fn biased_bytes(&mut self, id: Id, bias: i64) -> Bytes {
        let byte = self.byte.expect("a target with quads");
        if let Some(number) = self.whole_scalar(id) {
            return Bytes { id: self.scalar(byte, (number - bias) as u64), bias };
        }
        let whole = self.as_factor(id, Elem::I32);
        let lowered = self.plus(whole, -bias);
        Bytes { id: self.exact(lowered, byte), bias }
    }

    /// The value of a scalar integer, if its range leaves only one.
    fn whole_scalar(&self, id: Id) -> Option<i64> {
        let is_scalar = self[id].count == 1 && self[id].elem.is_integer();
        self.range(id).filter(|range| is_scalar && range.low == range.high).map(|range| range.low as i64)
    }

    /// The bytes of a quantized tensor, if `id` is those less their zero point.
    fn stored_bytes(&self, id: Id) -> Option<Bytes> {
        let (whole, zero) = match &self[id].kind {
            Kind::Map(ElementOp::Subtract, operands) if self[id].elem == Elem::I32 => {
                (operands[0], self.splat_bits(operands[1])? as i32)
            }
            _ => (id, 0),
        };
        let stored = self.exact_sources(whole).find(|&source| Some(self[source].elem) == self.byte)?;
        Some(Bytes { id: stored, bias: -i64::from(zero) })
    }

    /// An exact conversion. A quantized layer's result goes through bytes, so that if the next layer has them stored,
    /// its other readers need no second copy.
    pub(super) fn through_bytes(&mut self, source: Id, elem: Elem) -> Id {
        let is_layer_result = elem == I16 && self[source].elem == Elem::F32;
        let Some(bias) = self.byte_bias(source).filter(|_| is_layer_result) else {
            return self.exact(source, elem);
        };
        let bytes = self.biased_bytes(source, bias);
        let whole = self.exact(bytes.id, Elem::I32);
        let whole = self.plus(whole, bias);
        let result = self.exact(whole, elem);
        self.narrowed.insert(result, Narrowed { source, bytes });
        result
    }

    /// The numbers of `id` as bytes, if they span few enough.
    pub fn as_bytes(&mut self, id: Id) -> Option<Bytes> {
        let byte = self.byte?;
        let bias = self.byte_bias(id)?;
        if let Some(pad) = self.single_pad(id) {
            let fill = self.range(pad.fill)?;
            if let Some(Bytes { id: source, bias }) = self.as_bytes(pad.source)
                && (Range { low: fill.low - bias as f64, high: fill.high - bias as f64, ..fill }).fits(byte)
            {
                let fill = self.biased_bytes(pad.fill, bias).id;
                let padded = self.add(Kind::Pad(Box::new(Pad { source, fill, ..pad })), byte, self[id].count);
                return Some(Bytes { id: padded, bias });
            }
        }
        let known =
            self.exact_sources(id).find_map(|id| self.narrowed.get(&id)).map(|narrowed| narrowed.bytes);
        // Several products of one input share its bytes.
        let earlier = self.bytes.get(&id).copied().filter(|bytes| self[bytes.id].scope == Scope::Function);
        let bytes = known
            .or(earlier)
            .or_else(|| self.stored_bytes(id))
            .unwrap_or_else(|| self.biased_bytes(id, bias));
        self.bytes.insert(id, bytes);
        Some(bytes)
    }

    /// A tensor of f32, rounded where it is made. Several products of one input share that.
    pub fn in_bf16(&mut self, id: Id) -> Id {
        if let Some(&earlier) =
            self.rounded.get(&id).filter(|&&earlier| self[earlier].scope == Scope::Function)
        {
            return earlier;
        }
        let rounded = if let Some(values) = self[id].constant() {
            self.constant(&values.rounded(Elem::BF16))
        } else if let Some(pad) = self.single_pad(id) {
            let [source, fill] = [pad.source, pad.fill].map(|id| self.in_bf16(id));
            self.add(Kind::Pad(Box::new(Pad { source, fill, ..pad })), Elem::BF16, self[id].count)
        } else {
            self.apply(ElementOp::Narrow, Elem::BF16, &[id])
        };
        self.rounded.insert(id, rounded);
        rounded
    }

    /// A padding of what is not a padding itself.
    fn single_pad(&self, id: Id) -> Option<Pad> {
        match &self[id].kind {
            Kind::Pad(pad) if !matches!(self[pad.source].kind, Kind::Pad(_)) => Some(Pad::clone(pad)),
            _ => None,
        }
    }

    fn exact_sources(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self.exact_source(id)).take(MAX_CONVERSIONS)
    }

    /// The whole numbers of `id`, which `elem` can hold, as a factor. A 0 may become -0.
    pub fn as_factor(&mut self, id: Id, elem: Elem) -> Id {
        if let Some(earlier) = self.exact_sources(id).find(|&id| self[id].elem == elem) {
            return earlier;
        }
        if let Some(values) = self[id].constant() {
            let converted = values.widen(elem).unwrap_or_else(|| converted(values, elem));
            return self.constant(&converted);
        }
        if let Some(view) = self.fixed_view(id).filter(|view| self.is_constant(view.source)) {
            let layout = view.layout.clone();
            let source = self.as_factor(view.source, elem);
            return self.view(source, layout);
        }
        if let Some(pad) = self.single_pad(id) {
            let source = self.as_factor(pad.source, elem);
            let fill = self.as_factor(pad.fill, elem);
            return self.add(Kind::Pad(Box::new(Pad { source, fill, ..pad })), elem, self[id].count);
        }
        self.exact(id, elem)
    }
}

/// Integers of 32 bits in another type that holds them.
fn converted(values: &Dense, elem: Elem) -> Dense {
    let encode = |bits: u64| if elem == Elem::F32 { (bits as i32 as f32).to_bits().into() } else { bits };
    Dense::from_bits(elem, values.shape(), values.bits().into_iter().map(encode))
}
