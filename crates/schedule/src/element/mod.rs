//! Single elements: how they lie in memory and in a lane, and what each element-wise op does to one.

mod bits;
mod division;
mod functions;
mod ops;
mod packed;
mod storage;

pub use bits::{as_integer, wrap_bits};
pub use ops::{ElementOp, fuses_products, is_supported};
pub use packed::{PackedArgs, PackedBody, Parts, packed_body};
pub use storage::{constant, from_stored, held_as, stored_as, stored_bits, to_stored, to_stored_exactly};
