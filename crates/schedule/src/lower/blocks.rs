//! Products with weights that are small codes, in blocks that each have a scale and a zero point.

use super::{Lowerer, Site, product};
use crate::element::ElementOp;
use crate::flow::{Blocks, Contract, Dim, I16, Id, Kind, Operands};
use cwise_ir::{Bytes, Dense, Elem, Layout};
use cwise_kernel::{Arithmetic, Op, Target};
use cwise_stablehlo::attrs;

pub fn block_dot(lowerer: &mut Lowerer, op: &Site) -> Option<Vec<Id>> {
    let target = lowerer.target?;
    let attrs = attrs::BlockDot(op.attrs);
    let (bits, size) = (attrs.bits(), attrs.block_size());
    let &[input, codes, scales, zeros, ref input_scales @ ..] = &op.ids[..] else { return None };
    let (&terms, rows) = op.shape(0).split_last()?;
    let columns = *op.result_shape().last()?;
    let flow = &mut lowerer.flow;
    let (codes, scales, zeros) = (flow.known(codes)?, flow.known(scales)?, flow.known(zeros)?);

    // The op may come from a model's file.
    let count = terms.checked_div(size).filter(|count| [2, 4, 8].contains(&bits) && count * size == terms)?;
    let zero_bytes = (count * bits + 7) / 8;
    let fits = size % 16 == 0
        && count > 0
        && (codes.elem(), codes.count()) == (Elem::UInt(8), product(&[columns, terms]) / (8 / bits))
        && (scales.elem(), scales.count()) == (Elem::F32, columns * count)
        && (zeros.elem(), zeros.count()) == (Elem::UInt(8), columns * zero_bytes)
        && (op.elem(), product(op.result_shape())) == (Elem::F32, product(rows) * columns)
        && match *input_scales {
            [] => flow[input].elem == Elem::F32,
            [each] => {
                flow.types(&[input, each])
                    == [(Elem::I8, product(rows) * terms), (Elem::F32, product(rows) * count)]
            }
            _ => false,
        };
    if !fits {
        return None;
    }

    let factor = if input_scales.is_empty() { Elem::F32 } else { integer_factor(target, bits) };
    let is_signed = factor == Elem::I8 && target.multiply(Arithmetic::Quads)?.op == Op::DotQuads;
    let code_bias = if is_signed && bits == 8 { -128 } else { 0 };
    let mut blocks = Blocks { size, bits, code_bias, scales, zero: 0, zeros: None, of_input: None };
    match uniform_code(&zeros, bits) {
        Some(zero) => blocks.zero = zero + code_bias,
        None => blocks.zeros = Some(each_zero(&zeros, bits, [columns, count], code_bias)),
    }
    let mut factors = flow.convert(input, factor);
    match *input_scales {
        [each] if factor == Elem::F32 => {
            let spread = flow.view(each, Layout::from_dims([(flow[each].count, 1), (size, 0)], 0));
            factors = flow.map(ElementOp::Multiply, &[factors, spread]);
        }
        [each] => {
            let whole = flow.convert(input, Elem::I32);
            let (zero, results) = (flow.scalar(Elem::I32, 0), flow[each].count);
            let sums = lowerer.sum(whole, zero, results);
            let times = if blocks.zeros.is_some() { -1 } else { -blocks.zero };
            blocks.of_input = Some([each, lowerer.flow.map_with(ElementOp::Multiply, sums, times)]);
        }
        _ => {}
    }

    let flow = &mut lowerer.flow;
    let weights = flow.add(Kind::Constant(codes.clone()), codes.elem(), codes.count());
    let row_dims =
        Layout::dense(op.shape(0)).dims().take(rows.len()).filter(|&(size, _)| size != 1).collect::<Vec<_>>();
    let out = row_dims
        .into_iter()
        .map(|(size, stride)| Dim::new(size, stride, 0))
        .chain([Dim::new(columns, 0, terms)]);
    let sum = vec![Dim::new(count, size, size), Dim::new(size, 1, 1)];
    let contract = Contract {
        blocks: Some(blocks),
        ..Contract::new(Operands::new(factors, weights), out.collect(), sum)
    };
    Some(vec![flow.add(Kind::Contract(Box::new(contract)), Elem::F32, product(op.result_shape()))])
}

/// The narrowest type in which the target multiplies signed bytes by codes of so many bits, exactly.
fn integer_factor(target: &Target, bits: i64) -> Elem {
    match target.multiply(Arithmetic::Quads) {
        Some(quads) if bits < 8 || !quads.saturates() => Elem::I8,
        _ if target.multiply(Arithmetic::Pairs).is_some() => I16,
        _ => Elem::F32,
    }
}

fn code(bytes: &[u8], bits: i64, number: i64) -> i64 {
    i64::from(bytes[(number * bits / 8) as usize]) >> (number * bits % 8) & ((1 << bits) - 1)
}

/// The one code that a splat repeats, if it does.
fn uniform_code(codes: &Dense, bits: i64) -> Option<i64> {
    let byte = [codes.first_bits() as u8];
    let first = code(&byte, bits, 0);
    (codes.is_splat() && (1..8 / bits).all(|number| code(&byte, bits, number) == first)).then_some(first)
}

/// A byte for each code of each row, plus `bias`.
fn each_zero(codes: &Dense, bits: i64, shape: [i64; 2], bias: i64) -> Dense {
    let mut zeros = vec![];
    for row in codes.bytes().chunks((codes.count() / shape[0]) as usize) {
        zeros.extend((0..shape[1]).map(|number| (code(row, bits, number) + bias) as u8));
    }
    let elem = if bias == 0 { Elem::UInt(8) } else { Elem::I8 };
    Dense::new(elem, &shape, Bytes::new(zeros)).expect("a byte for each")
}
