//! The CPUs that C can be tuned for.

use crate::expression;
use crate::intrinsics::{self, Intrinsics};
use cwise_kernel::{Arithmetic, Broadcast, Function, Inst, Multiply, Op, Rewriter, Target};

#[derive(Clone, Copy)]
pub struct Cpu {
    /// Its own first, and then those of the cores that take the same code.
    names: &'static [&'static str],
    pub(crate) intrinsics: &'static Intrinsics,
    lanes: u8,
    /// Those for a tile's sums and operands: vector registers, or else the integer ones less two pointers.
    registers: u8,
    /// Those that are not a multiplication and an addition.
    multiplies: &'static [Multiply],
    reads_unaligned: bool,
}

/// A multiply-add of single integers.
const MLA: Multiply = Multiply::new(Arithmetic::I32, Op::Mul, 1);

/// Of single floats. Two registers are left to the compiler.
const VFMA: Multiply = Multiply { registers: Some(30), ..Multiply::F32 };

const GENERIC: Cpu = Cpu {
    names: &["generic", "cortex-m3"],
    intrinsics: &intrinsics::PLAIN,
    lanes: 1,
    registers: 14,
    multiplies: &[],
    reads_unaligned: false,
};

impl Cpu {
    pub const ALL: &[Cpu] = &[
        GENERIC,
        Cpu { names: &["cortex-m0", "cortex-m0plus"], registers: 8, ..GENERIC },
        Cpu {
            names: &["cortex-m4", "cortex-m7", "cortex-m33"],
            intrinsics: &intrinsics::DSP,
            lanes: 1,
            registers: 12,
            multiplies: &[VFMA, MLA, Multiply::pairs(1), Multiply::quads(Op::DotQuads, 2)],
            reads_unaligned: true,
        },
        Cpu {
            names: &["cortex-m55", "cortex-m85"],
            intrinsics: &intrinsics::HELIUM,
            lanes: 4,
            registers: 8,
            multiplies: &[Multiply::F32, MLA, Multiply::new(Arithmetic::Sixteens, Op::DotSixteens, 1)],
            reads_unaligned: true,
        },
        Cpu {
            names: &["cortex-a7"],
            intrinsics: &intrinsics::NEON,
            lanes: 4,
            registers: 14,
            multiplies: &[Multiply::F32, Multiply::F64, MLA],
            reads_unaligned: true,
        },
        Cpu { names: &["rv32imac"], registers: 25, ..GENERIC },
    ];

    pub fn named(name: &str) -> Option<Cpu> {
        Cpu::ALL.iter().copied().find(|cpu| cpu.names.contains(&name))
    }

    /// Every name that [`Cpu::named`] knows.
    pub fn all_names() -> Vec<&'static str> {
        Cpu::ALL.iter().flat_map(|cpu| cpu.names).copied().collect()
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn target(&self) -> Target {
        let mut multiplies = self.multiplies.to_vec();
        for arithmetic in [Arithmetic::F32, Arithmetic::F64, Arithmetic::I32, Arithmetic::I64] {
            if multiplies.iter().all(|own| own.arithmetic != arithmetic) {
                multiplies.push(Multiply::new(arithmetic, Op::Mul, 2));
            }
        }
        Target {
            lanes: self.lanes,
            vector_registers: self.registers,
            broadcast: Broadcast::Register,
            fma_ports: 1,
            fma_latency: 1,
            multiplies,
            rounds_to_f16: false,
            widens_on_load: true,
            load_ports: 1,
            // All of its memory is equally near.
            l1_bytes: 1 << 20,
            l2_bytes: 1 << 26,
            memory_bytes_per_cycle: 4.0,
            sharing_cycles: 12_000,
            is_small_core: true,
            reads_unaligned: self.reads_unaligned,
        }
    }

    pub fn rewriter(&self) -> &'static Rewriter<'static> {
        self.intrinsics.rewriter()
    }

    /// Whether an op needs no rule to expand it.
    pub fn supports(&self, function: &Function, inst: &Inst) -> bool {
        use Op::*;
        let only_moves =
            matches!(inst.op, Const | Table | Splat | Extract | Insert | Shuffle | Any | Gather | Prefetch);
        only_moves
            || self.intrinsics.template(inst).is_some()
            || expression::template(function, inst).is_some()
    }

    pub(crate) fn has_vectors(&self) -> bool {
        self.lanes > 1
    }
}
