//! Internal to cwise: encodes kernel IR as a WebAssembly module with SIMD. It knows nothing of tensors.
//!
//! Kernel IR is structured, as WebAssembly is, and the engine allocates registers. So each op becomes a few instructions
//! (`instructions`, `memory`, `fused`), each statement a run of those (`statements`), and each value a local (`locals`). A pointer
//! has 32 bits, and a vector of `Bool` is a mask.

mod code;
mod fused;
mod instructions;
mod line;
mod locals;
mod memory;
mod module;
mod statements;

use cwise_kernel::{Arithmetic, Broadcast, Function, Inst, Multiply, Op, Rewriter, RuleSource, Target};
pub use memory::FIRST_ADDRESS;
pub use module::{Contents, Export, encode};
use std::sync::LazyLock;

/// The only one so far: WebAssembly 2.0, with its vectors of 128 bits.
pub const CPU: &str = "simd128";

/// As V8 runs on x86-64, which has the fewest registers. It keeps two for itself.
pub fn target() -> Target {
    let unfused = |arithmetic| Multiply::new(arithmetic, Op::Mul, 2);
    Target {
        lanes: 4,
        vector_registers: 14,
        broadcast: Broadcast::Register,
        fma_ports: 2,
        fma_latency: 4,
        multiplies: vec![
            unfused(Arithmetic::F32),
            unfused(Arithmetic::F64),
            Multiply::I32,
            Multiply::pairs(2),
        ],
        rounds_to_f16: false,
        widens_on_load: false,
        load_ports: 2,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
        memory_bytes_per_cycle: 5.0,
        sharing_cycles: 12_000,
        is_small_core: false,
        reads_unaligned: true,
    }
}

pub fn rewriter() -> &'static Rewriter<'static> {
    static SOURCE: LazyLock<RuleSource> = LazyLock::new(|| RuleSource::new("", include_str!("expand.rules")));
    static REWRITER: LazyLock<Rewriter> = LazyLock::new(|| Rewriter::new(&SOURCE, |_| None));
    &REWRITER
}

/// Whether an op needs no rule to expand it.
pub fn supports(function: &Function, inst: &Inst) -> bool {
    matches!(inst.op, Op::Fma | Op::Prefetch) || instructions::of(function, inst).is_some()
}
