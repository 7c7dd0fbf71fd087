//! Writes a tensor's type, and its contents if it is a constant.

use super::flat::{Field, Table};
use crate::tensor::{BLOCKWISE, ELEMENTS, INT4, UINT4, field};
use cwise_ir::{Bytes, Dense, Elem, Error, OPEN, Result, Type, ensure};

pub fn type_code(elem: Elem) -> Result<u8> {
    let code = ELEMENTS.iter().find(|known| known.1 == elem).map(|known| known.0);
    code.ok_or_else(|| Error::new(format!("a .tflite file cannot hold tensors of {elem}")))
}

/// A tensor without contents. An open size is 1 in its shape, unless `suggested` says otherwise.
pub fn describe(ty: &Type, name: &str, suggested: Option<&[i64]>, is_packed: bool) -> Result<Table> {
    let tensor = ty.as_tensor().ok_or_else(|| Error::new(format!("a .tflite file cannot hold a {ty}")))?;
    let dims = tensor.dims.as_deref().unwrap_or_default();
    ensure!(dims.iter().all(|&size| size <= i32::MAX.into()), "{ty} has a size of 2^31 or more");
    let code = match tensor.elem {
        Elem::UInt(_) if is_packed => UINT4,
        _ if is_packed => INT4,
        elem => type_code(elem)?,
    };
    let size = |(d, &size): (usize, &i64)| match size {
        OPEN => suggested.and_then(|dims| dims.get(d)).map_or(1, |size| size.abs()),
        _ => size,
    };
    let mut table = Table::default()
        .with(field::SHAPE, Field::numbers(dims.iter().enumerate().map(size), 4))
        .with(field::TYPE, Field::byte(code))
        .with(field::NAME, Field::string(name))
        .with(field::HAS_RANK, Field::byte(tensor.dims.is_some()));
    if dims.contains(&OPEN) {
        table = table.with(field::SHAPE_SIGNATURE, Field::numbers(dims.iter().copied(), 4));
    }
    if let Some(quant) = &tensor.quant {
        let scales = quant.scales.iter().map(|&scale| (scale as f32).to_bits().into());
        let parameters = Table::default()
            .with(field::SCALE, Field::numbers(scales, 4))
            .with(field::ZERO_POINT, Field::numbers(quant.zero_points.iter().copied(), 8))
            .with(field::QUANTIZED_DIMENSION, Field::int(quant.axis.unwrap_or(0)));
        table = table.with(field::QUANTIZATION, Field::Table(parameters));
    }
    Ok(table)
}

/// Says that the tensors with these numbers hold a scale and a zero point for each run of `size`.
pub fn with_blocks(tensor: Table, scales: i64, zero_points: i64, size: i64) -> Table {
    let details = Table::default()
        .with(field::BLOCK_SCALES, Field::int(scales))
        .with(field::BLOCK_ZERO_POINTS, Field::int(zero_points))
        .with(field::BLOCK_SIZE, Field::int(size));
    let parameters = Table::default()
        .with(field::DETAILS_TAG, Field::byte(BLOCKWISE))
        .with(field::DETAILS, Field::Table(details));
    tensor.with(field::QUANTIZATION, Field::Table(parameters))
}

pub fn fits_four_bits(values: &Dense) -> bool {
    let offset = if values.elem() == Elem::I8 { 8 } else { 0 };
    values.elem().bits() == 8 && values.bytes().iter().all(|byte| byte.wrapping_add(offset) < 16)
}

/// Two elements in a byte, the first in the low bits.
pub fn packed(values: &Dense) -> Result<Dense> {
    let pair = |pair: &[u8]| pair[0] & 15 | pair.get(1).map_or(0, |second| second << 4);
    let bytes: Vec<u8> = values.bytes().chunks(2).map(pair).collect();
    Dense::new(Elem::UInt(8), &[bytes.len() as i64], Bytes::new(bytes))
}
