//! Internal to cwise: the kernel IR and its library. It knows neither tensors nor instructions.

mod function;
mod op;
mod target;

pub use function::{Block, Call, Callee, Function, FunctionId, If, Inst, Loop, Module, Stmt, Value};
pub use op::{Access, Op, Scalar, Stored, Ty};
pub use target::{Broadcast, MAX_LANES, Target};
