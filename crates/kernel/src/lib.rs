//! Internal to cwise: the kernel IR and its library. It knows neither tensors nor instructions.
//!
//! The IR is SSA over scalars and vectors, whose loops and branches stay structured down to register allocation. A lane
//! has 32 or 64 bits; narrower types exist only in memory. A pointer is a buffer and an offset, which lets the
//! [`Interpreter`] check every access.
//!
//! A [`Builder`] makes functions, and [`math`] has the elementary ones. The [`Rewriter`] simplifies them by rules. Shared
//! rules also reduce what a target lacks to what it has, lane by lane if need be. A [`Target`] is all that a generator
//! knows of a CPU.

mod builder;
mod function;
mod interpret;
mod lanes;
pub mod math;
mod op;
mod operators;
mod print;
mod rewrite;
mod target;
mod turns;
mod uses;
mod verify;

pub use builder::{Builder, V};
pub use function::{Block, Call, Callee, Function, FunctionId, If, Inst, Loop, Module, Stmt, Value};
pub use interpret::{Interpreter, lane_result};
pub use lanes::transposed;
pub use op::{Access, Op, Scalar, Stored, Ty};
pub use operators::Operand;
pub use rewrite::{Memo, Rewriter, RuleSource};
pub use target::{Arithmetic, Broadcast, LINE_BYTES, MAX_LANES, Multiply, Target, ceil_div};
