//! Internal to cwise: turns kernel IR into machine code. It knows nothing of tensors.
//!
//! Each function is rewritten by rules until the target supports every op, lowered to steps through the target's
//! instruction table, given registers, and assembled. A target is a folder that implements `Isa`: an instruction table,
//! rules, and a calling convention. Its table and rules are read when it is first used. docs/targets.md says how to add one.
//!
//! The allocator is one forward scan for all targets. It keeps the emitted order and never stores into a deeper loop, so
//! an epilogue cannot disturb a product's inner loop. `allocate` explains it.
//!
//! ARM64 and ppc64le are two descriptions of one back end, `fixed`. Selection there ignores how far an offset reaches:
//! after allocation, an address that no row can hold goes through a scratch register, and each reference to a label grows
//! until it reaches. On POWER a scalar float fills its vector register, so one set of instructions serves scalars and
//! vectors, and a splat is free.

mod aarch64;
mod allocate;
mod cpu;
mod fixed;
mod inspect;
mod lower;
pub mod object;
mod ppc64le;
mod steps;
mod table;
mod x86;

use std::ops::Range;

use cwise_kernel::{Function, Inst, Memo, Module, Rewriter};

use allocate::{Allocated, Registers};
pub use cpu::{Architecture, Cpu, UnsupportedHost};
pub use inspect::{InnerLoop, inner_loops};
use steps::{Constants, Virtual};

/// Machine code that runs at any address which is a multiple of 64.
#[derive(Clone, Debug)]
pub struct Code {
    /// The functions, then their constants.
    pub bytes: Vec<u8>,
    /// Where each function of the module lies.
    pub functions: Vec<Range<usize>>,
    /// The most bytes of stack that a call of each takes, without the calls that it makes.
    pub frames: Vec<usize>,
}

/// An instruction set, with the extensions of one CPU.
trait Isa: Sync {
    fn table(&self) -> &table::Table;

    fn registers(&self) -> &Registers;

    fn rewriter(&self) -> &Rewriter<'static>;

    /// Whether `inst` can be lowered as it is.
    fn supports(&self, function: &Function, inst: &Inst) -> bool;

    /// Lowers `inst` and gives true, unless one row of the table implements it.
    fn select(&self, lowering: &mut lower::Lowering, inst: &Inst, result: Virtual) -> bool;

    /// Whether the rows that are marked `broadcasts` can do so on this CPU.
    fn broadcasts_from_memory(&self) -> bool {
        false
    }

    /// Whether the rows of `choice` can hold this immediate.
    fn holds(&self, choice: table::ChoiceId, width: u8, imm: i64) -> bool;

    /// Whether a scalar float is in every lane of its register, and not just in the first.
    fn fills_lanes(&self) -> bool {
        false
    }

    /// Puts the steps into a better order for the CPU's pipeline.
    fn reorder(&self, _: &mut steps::Steps) {}

    /// With `lists`, the assembler also makes text.
    fn assembler(&self, lists: bool) -> Box<dyn Assembler + '_>;
}

trait Assembler {
    fn function(&mut self, function: &Allocated, constants: &Constants);

    /// The code and, if it was asked for, the text of each function.
    fn finish(self: Box<Self>) -> (Code, Vec<String>);
}

/// Instructions of kernel IR that repay starting a thread for them. Tuned.
const INSTS_PER_THREAD: usize = 3000;

/// It may use so many threads, which changes no byte.
pub fn compile(module: Module, cpu: &Cpu, threads: usize) -> Code {
    assemble(module, cpu.isa(), threads, false).0
}

/// The instructions that [`compile`] makes of each function, as text. Function N is called `function_N` there.
pub fn listing(module: Module, cpu: &Cpu) -> Vec<String> {
    assemble(module, cpu.isa(), 1, true).1
}

fn assemble(module: Module, isa: &dyn Isa, threads: usize, lists: bool) -> (Code, Vec<String>) {
    let insts: usize = module.functions.iter().map(|function| function.insts.len()).sum();
    let threads = threads.min(insts / INSTS_PER_THREAD);
    let mut assembler = isa.assembler(lists);
    let translated = |memo: &mut Memo, function| translate(function, isa, memo);
    for (function, constants) in cwise_runtime::parallel::map(threads, module.functions, translated) {
        assembler.function(&function, &constants);
    }
    assembler.finish()
}

fn translate(mut function: Function, isa: &dyn Isa, memo: &mut Memo) -> (Allocated, Constants) {
    debug_assert_eq!(function.verify(), Ok(()), "in {function}");
    isa.rewriter().run(&mut function, &|function, inst| isa.supports(function, inst), memo);
    debug_assert_eq!(function.verify(), Ok(()), "after rewriting, in {function}");
    let mut constants = Constants::default();
    let mut steps = lower::lower(&function, isa, &mut constants);
    isa.reorder(&mut steps);
    (allocate::allocate(steps, isa.table(), isa.registers()), constants)
}
