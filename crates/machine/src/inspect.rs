//! What became of a function's inner loops, for tests of the allocator and of kernel generators.

use cwise_kernel::Function;

use crate::Cpu;
use crate::allocate::{Line, Memory, Move, Place};

/// One round of a loop that has no loop or call in it, without its rare arms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InnerLoop {
    /// The mnemonics of the selected instructions.
    pub instructions: Vec<&'static str>,
    /// Copies between registers, and loads of constants, that allocation added.
    pub moves: usize,
    pub stack_accesses: usize,
}

impl InnerLoop {
    pub fn count(&self, prefix: &str) -> usize {
        self.instructions.iter().filter(|mnemonic| mnemonic.starts_with(prefix)).count()
    }
}

pub fn inner_loops(function: Function, cpu: &Cpu) -> Vec<InnerLoop> {
    let (mut loops, mut head, mut round) = (Vec::new(), None, InnerLoop::default());
    for line in crate::translate(function, cpu.isa(), &mut Default::default()).0.lines {
        match line {
            Line::HotLabel(label) => (head, round) = (Some(label), InnerLoop::default()),
            Line::Jump(_, label) if head == Some(label) => loops.push(std::mem::take(&mut round)),
            Line::Run { row, memory, .. } => {
                round.instructions.push(cpu.isa().table().rows[usize::from(row)].mnemonic);
                round.stack_accesses += usize::from(matches!(memory, Memory::Slot(_)));
            }
            Line::Move(Move { from: Place::Slot(_), .. } | Move { to: Place::Slot(_), .. }) => {
                round.stack_accesses += 1
            }
            Line::Move(_) => round.moves += 1,
            _ => {}
        }
    }
    loops
}
