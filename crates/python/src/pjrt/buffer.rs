//! An array on one device: dense, and with at least a byte for each element.

use super::abi::Ref;
use super::block::Block;
use super::order::Order;
use super::{Memory, Result, invalid};
use cwise_runtime::lock;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

/// In the order of `PJRT_Buffer_Type`: MLIR's name, the width in bytes, and the `XLA_FFI_DataType`. cwise lacks those with
/// no name, and XLA would pack those with no data type.
#[rustfmt::skip]
const TYPES: [(&str, usize, c_int); 34] = [
    ("", 0, 0), ("i1", 1, 1), ("i8", 1, 2), ("i16", 2, 3), ("i32", 4, 4), ("i64", 8, 5),
    ("ui8", 1, 6), ("ui16", 2, 7), ("ui32", 4, 8), ("ui64", 8, 9),
    ("f16", 2, 10), ("f32", 4, 11), ("f64", 8, 12), ("bf16", 2, 16), ("complex<f32>", 8, 15), ("complex<f64>", 16, 18),
    ("f8E5M2", 1, 19), ("f8E4M3FN", 1, 20), ("f8E4M3B11FNUZ", 1, 23), ("f8E5M2FNUZ", 1, 24), ("f8E4M3FNUZ", 1, 25),
    ("i4", 1, 0), ("ui4", 1, 0), ("", 0, 0), ("i2", 1, 0), ("ui2", 1, 0),
    ("f8E4M3", 1, 28), ("f8E3M4", 1, 29), ("f8E8M0FNU", 1, 33), ("f4E2M1FN", 1, 0), ("", 0, 0), ("", 0, 0),
    ("f6E2M3FN", 1, 0), ("f6E3M2FN", 1, 0),
];

/// A `PJRT_Buffer_Type`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Elem(c_int);

impl Elem {
    pub fn named(name: &str) -> Result<Elem> {
        let at = TYPES.iter().position(|(other, ..)| *other == name);
        at.map(|at| Elem(at as c_int)).ok_or_else(|| invalid(format!("an array cannot hold {name}")))
    }

    fn row(self) -> (&'static str, usize, c_int) {
        TYPES.get(self.0 as usize).copied().unwrap_or_default()
    }

    pub fn width(self) -> usize {
        self.row().1
    }

    pub fn in_ffi(self) -> Option<c_int> {
        Some(self.row().2).filter(|&code| code != 0)
    }

    /// NumPy leaves anything in the spare bits of a small integer, where compiled code expects its sign.
    fn extend(self, bytes: &mut [u8]) {
        let (spare, is_signed) = match self.row().0 {
            "i4" => (4, true),
            "i2" => (6, true),
            "ui4" => (4, false),
            "ui2" => (6, false),
            _ => return,
        };
        for byte in bytes {
            *byte = if is_signed { ((*byte << spare) as i8 >> spare) as u8 } else { *byte << spare >> spare };
        }
    }
}

pub struct Buffer {
    pub elem: Elem,
    pub shape: Vec<usize>,
    pub order: Order,
    pub memory: Ref<Memory>,
    /// None once it is deleted or donated.
    block: Mutex<Option<Arc<Block>>>,
    /// An entry for each NumPy array that views the bytes, which may outlive the deletion.
    loans: Mutex<Vec<Arc<Block>>>,
}

impl Buffer {
    /// Without a block it is born deleted.
    pub fn new(
        elem: Elem,
        shape: Vec<usize>,
        order: Order,
        memory: Ref<Memory>,
        block: Option<Arc<Block>>,
    ) -> Buffer {
        Buffer { elem, shape, order, memory, block: Mutex::new(block), loans: Mutex::default() }
    }

    /// The strides are in bytes. Without any, the data is dense and row-major.
    pub fn from_host(
        elem: Elem,
        shape: &[usize],
        strides: &[isize],
        data: Ref<u8>,
        order: Order,
        memory: Ref<Memory>,
    ) -> Result<Buffer> {
        if elem.width() == 0 {
            return Err(invalid(format!("cwise has no arrays of PJRT's type {}", elem.0)));
        }
        let mut block = Block::new(shape, elem.width())?;
        let dense = Order::default().strides(shape, elem.width());
        let strides = order.arrange(if strides.is_empty() { &dense } else { strides });
        each_run(&order.arrange(shape), &strides, elem.width(), |offset, range| {
            let length = range.len();
            block[range].copy_from_slice(data.items(offset, length));
        });
        elem.extend(&mut block);
        Ok(Buffer::new(elem, shape.to_vec(), order, memory, Some(Arc::new(block))))
    }

    pub fn block(&self) -> Result<Arc<Block>> {
        lock(&self.block).clone().ok_or_else(|| invalid("the buffer has been deleted or donated"))
    }

    /// Its own block, or a copy if that is in another order.
    pub fn block_in(&self, order: &Order) -> Result<Arc<Block>> {
        let block = self.block()?;
        if *order == self.order {
            return Ok(block);
        }
        let strides = self.order.strides(&self.shape, self.elem.width());
        Buffer::from_host(self.elem, &self.shape, &strides, Ref::first(&block), order.clone(), self.memory)?
            .block()
    }

    /// The bytes are not shared, since DLPack lets another library change them.
    pub fn copy_to(&self, memory: Ref<Memory>) -> Result<Buffer> {
        let mut copy = Block::new(&self.shape, self.elem.width())?;
        copy.copy_from_slice(&self.block()?);
        Ok(Buffer::new(self.elem, self.shape.clone(), self.order.clone(), memory, Some(Arc::new(copy))))
    }

    pub fn delete(&self) {
        *lock(&self.block) = None;
    }

    /// Deletes it and gives its block, if nothing else can see that.
    pub fn give_up(&self) -> Option<Block> {
        let mut own = lock(&self.block);
        own.as_mut().and_then(Arc::get_mut).filter(|block| !block.is_borrowed())?;
        Arc::into_inner(own.take()?)
    }

    pub fn lend(&self) -> Result<()> {
        self.block().map(|block| lock(&self.loans).push(block))
    }

    pub fn end_loan(&self) {
        lock(&self.loans).pop();
    }
}

/// Visits each run of bytes that is contiguous in a strided array: its offset there, and its range in a dense copy.
pub fn each_run(
    shape: &[usize],
    strides: &[isize],
    width: usize,
    mut visit: impl FnMut(isize, std::ops::Range<usize>),
) {
    let mut outer = shape.len();
    let mut length = width;
    while outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == length as isize) {
        outer -= 1;
        length *= shape[outer];
    }
    let mut index = vec![0; outer];
    let mut offset = 0;
    for run in 0..shape[..outer].iter().product() {
        visit(offset, run * length..(run + 1) * length);
        for d in (0..outer).rev() {
            index[d] += 1;
            offset += strides[d];
            if index[d] < shape[d] {
                break;
            }
            offset -= strides[d] * std::mem::take(&mut index[d]) as isize;
        }
    }
}
