//! Element types and constants, also those in other files.

use crate::proto::{SparseTensor, Tensor};
use cwise_ir::{Bytes, Dense, Elem, Error, FloatKind, Result, Type, bail, check_type, ensure};
use rustc_hash::FxHashMap;
use std::path::{Component, Path};

/// The most bytes that a sparse constant may stand for.
const MAX_SPARSE_BYTES: usize = 1 << 30;

/// The type that a number of `TensorProto.DataType` stands for.
pub fn elem(data_type: i64) -> Result<Elem> {
    Ok(match data_type {
        1 => Elem::F32,
        2 => Elem::UInt(8),
        3 => Elem::I8,
        4 => Elem::UInt(16),
        5 => Elem::Int(16),
        6 => Elem::I32,
        7 => Elem::I64,
        8 => bail!("strings are not supported"),
        9 => Elem::Bool,
        10 => Elem::F16,
        11 => Elem::F64,
        12 => Elem::UInt(32),
        13 => Elem::UInt(64),
        14 => Elem::Complex(FloatKind::F32),
        15 => Elem::Complex(FloatKind::F64),
        16 => Elem::BF16,
        17 => Elem::Float(FloatKind::F8E4M3FN),
        18 => Elem::Float(FloatKind::F8E4M3FNUZ),
        19 => Elem::Float(FloatKind::F8E5M2),
        20 => Elem::Float(FloatKind::F8E5M2FNUZ),
        21 => Elem::UInt(4),
        22 => Elem::Int(4),
        23 => Elem::Float(FloatKind::F4E2M1FN),
        24 => Elem::Float(FloatKind::F8E8M0FNU),
        25 => Elem::UInt(2),
        26 => Elem::Int(2),
        _ => bail!("the element type number {data_type} is not known"),
    })
}

/// Reads constants, and opens each file of external data once.
pub struct Tensors<'a> {
    open: &'a dyn Fn(&str) -> Result<Bytes>,
    files: FxHashMap<String, Bytes>,
}

impl<'a> Tensors<'a> {
    pub fn new(open: &'a dyn Fn(&str) -> Result<Bytes>) -> Self {
        Tensors { open, files: FxHashMap::default() }
    }

    pub fn dense(&mut self, tensor: &Tensor) -> Result<Dense> {
        let elem = elem(tensor.data_type.into())?;
        let count = element_count(&tensor.dims, elem)?;
        let is_packed = matches!(elem.bits(), 2 | 4);
        let length =
            if is_packed { (count * elem.bits() as usize).div_ceil(8) } else { count * elem.bytes() };
        let bytes = match tensor {
            Tensor { is_external: true, .. } => self.external(tensor, length)?,
            Tensor { content, .. } if !content.is_empty() => Bytes::new(content.clone()),
            _ => Bytes::new(listed(tensor, elem.part().unwrap_or(elem).bytes())),
        };
        ensure!(bytes.len() == length, "a constant has {} bytes, but its shape needs {length}", bytes.len());
        match elem {
            Elem::Bool => {
                Ok(Dense::from_bits(elem, &tensor.dims, bytes.iter().map(|&byte| u64::from(byte != 0))))
            }
            _ if is_packed => Dense::new(elem, &tensor.dims, Bytes::new(unpacked(&bytes, elem, count))),
            _ => Dense::new(elem, &tensor.dims, bytes),
        }
    }

    pub fn sparse(&mut self, tensor: &SparseTensor) -> Result<Dense> {
        let (Some(values), Some(indices)) = (&tensor.values, &tensor.indices) else {
            bail!("a sparse constant needs values and indices")
        };
        let (values, indices) = (self.dense(values)?, self.dense(indices)?);
        let (count, width) = (element_count(&tensor.dims, values.elem())?, values.elem().bytes());
        ensure!(count * width <= MAX_SPARSE_BYTES, "a sparse constant may stand for at most 1 GiB");
        // An index counts the elements, or has a number for each dimension.
        let limits = if indices.shape().len() == 1 { &[count as i64] } else { &tensor.dims[..] };
        ensure!(
            indices.elem().is_integer()
                && !limits.is_empty()
                && indices.count() == values.count() * limits.len() as i64,
            "a sparse constant needs an index for each value"
        );
        let mut bytes = vec![0; count * width];
        for (index, value) in indices.integers().chunks(limits.len()).zip(values.bytes().chunks(width)) {
            let pairs = || index.iter().zip(limits);
            ensure!(
                pairs().all(|(i, &limit)| (0..limit).contains(i)),
                "a sparse constant has an index outside it"
            );
            let place = pairs().fold(0, |place, (i, limit)| place * limit + i) as usize;
            bytes[place * width..][..width].copy_from_slice(value);
        }
        Dense::new(values.elem(), &tensor.dims, Bytes::new(bytes))
    }

    fn external(&mut self, tensor: &Tensor, needed: usize) -> Result<Bytes> {
        let entry =
            |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str, default: usize| match entry(key) {
            Some(text) => {
                text.parse().map_err(|_| Error::new(format!("the {key} of external data is {text:?}")))
            }
            None => Ok(default),
        };
        let Some(location) = entry("location") else { bail!("external data needs a location") };
        ensure!(stays_inside(location), "the path {location:?} of external data is absolute or has a `..`");
        let (offset, length) = (number("offset", 0)?, number("length", needed)?);
        if !self.files.contains_key(location) {
            self.files.insert(location.into(), (self.open)(location)?);
        }
        self.files[location].slice(offset..offset.saturating_add(length)).ok_or_else(|| {
            Error::new(format!("{location:?} ends before the data that the model places in it"))
                .help("it may be cut short, or belong to another version of the model")
        })
    }
}

/// A `..` is never taken, since after a link it leads anywhere.
fn stays_inside(location: &str) -> bool {
    Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn element_count(dims: &[i64], elem: Elem) -> Result<usize> {
    ensure!(dims.iter().all(|&size| size >= 0), "a constant has a negative size");
    check_type(&Type::tensor(dims, elem))?;
    Ok(dims.iter().product::<i64>() as usize)
}

/// The low `width` bytes of each number in the one list that a tensor fills.
fn listed(tensor: &Tensor, width: usize) -> Vec<u8> {
    if !tensor.floats.is_empty() {
        return tensor.floats.iter().map(|float| float.to_le_bytes()).collect::<Vec<_>>().into_flattened();
    }
    let words = (tensor.ints.iter().map(|&word| word as u64))
        .chain(tensor.longs.iter().map(|&word| word as u64))
        .chain(tensor.doubles.iter().map(|double| double.to_bits()))
        .chain(tensor.unsigned_longs.iter().copied());
    words.flat_map(|word| word.to_le_bytes().into_iter().take(width)).collect()
}

/// A byte for each element. The first of a byte's elements is in its low bits.
fn unpacked(bytes: &[u8], elem: Elem, count: usize) -> Vec<u8> {
    let bits = elem.bits() as usize;
    let at_top = |i: usize| bytes[i * bits / 8] << (8 - bits - i * bits % 8);
    match elem {
        Elem::Int(_) => (0..count).map(|i| (at_top(i) as i8 >> (8 - bits)) as u8).collect(),
        _ => (0..count).map(|i| at_top(i) >> (8 - bits)).collect(),
    }
}
