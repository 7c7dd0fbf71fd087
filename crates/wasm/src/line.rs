//! Instructions before their values have locals.

use cwise_kernel::Value;
use smallvec::SmallVec;
use wasm_encoder::Instruction::{self, I8x16Shuffle, V128Const};

/// An instruction that may still name a value.
#[derive(Clone)]
pub enum Line {
    Get(Value),
    Set(Value),
    Do(Instruction<'static>),
}

/// Those of one op, which leave its value on the stack.
pub type Lines = SmallVec<[Line; 6]>;

pub fn vector(lanes: [i32; 4]) -> Instruction<'static> {
    V128Const(lanes.iter().rev().fold(0, |all, &lane| all << 32 | i128::from(lane as u32)))
}

/// Takes these lanes of two vectors, of which the second has the numbers from 4.
pub fn shuffle(lanes: [i32; 4]) -> Instruction<'static> {
    I8x16Shuffle(std::array::from_fn(|byte| 4 * lanes[byte / 4] as u8 + byte as u8 % 4))
}
