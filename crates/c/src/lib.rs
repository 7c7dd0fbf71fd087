//! Internal to cwise: prints kernel IR as C99, for the compiler that a board comes with. It knows nothing of tensors.
//!
//! A [`Cpu`] is a `Target`, a table of intrinsics, and rules that make use of those. Each function is rewritten by the
//! rules, taken apart into lanes wherever it has a vector that no intrinsic serves, and printed an op to a statement.
//!
//! The C has no undefined behaviour, as long as the IR guards its divisions. Integers are unsigned, so that they wrap. An address is an
//! integer, so that it may lie outside its buffer. Memory is reached through unions, so that it may change its type.
//! What C lacks without its library, such as `fma` and `sqrt`, is in `helpers`, of which a file gets those that it calls.

mod cpu;
mod expression;
mod helpers;
mod intrinsics;
mod scalarize;
mod statements;

pub use cpu::Cpu;
use cwise_kernel::{Memo, Module};

/// What a function is called, and what is said of it in a comment. Both must be fit for that.
pub struct Title {
    pub name: String,
    pub remark: String,
}

/// A module as static functions, each of which follows those that it calls.
pub struct Source {
    /// What must come before them, and before any other code: checks of the compiler, pragmas, types and helpers.
    pub preamble: String,
    pub functions: String,
    /// Whether any computes with floats.
    pub has_floats: bool,
}

pub fn print(module: Module, titles: &[Title], cpu: &Cpu) -> Source {
    let mut memo = Memo::default();
    let mut functions = String::new();
    let mut has_floats = false;
    for (mut function, title) in module.functions.into_iter().zip(titles) {
        debug_assert_eq!(function.verify(), Ok(()), "in {function}");
        cpu.rewriter().run(&mut function, &|function, inst| cpu.supports(function, inst), &mut memo);
        let function = scalarize::scalarize(&function, cpu);
        debug_assert_eq!(function.verify(), Ok(()), "in lanes, in {function}");
        let mut used = function.insts.iter().zip(function.use_counts()).filter(|&(_, count)| count > 0);
        has_floats |= used.any(|(inst, _)| inst.ty.scalar.is_float());
        functions += &statements::function(&function, title, titles, cpu);
    }
    let checks = if has_floats { include_str!("helpers/exact_floats.h") } else { "" };
    let preamble =
        [include_str!("helpers/start.h"), cpu.intrinsics.header, checks, &helpers::called_by(&functions)]
            .concat();
    Source { preamble, functions, has_floats }
}
