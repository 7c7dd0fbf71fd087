//! What the kernel generators know of a CPU.

use crate::Op;

/// The most lanes that any target has.
pub const MAX_LANES: usize = 16;

/// How a multiply-add gets an operand that is the same in all lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broadcast {
    /// It is loaded into a register first.
    Register,
    /// The instruction can load it by itself.
    Memory,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// 32-bit lanes in the widest vector.
    pub lanes: u8,
    pub vector_registers: u8,
    pub broadcast: Broadcast,
    /// Vector multiply-adds that can start in one cycle.
    pub fma_ports: u8,
    /// Cycles until a multiply-add's result is ready.
    pub fma_latency: u8,
    /// The instructions that add two products of 16-bit integers to each lane, if that beats two multiply-adds.
    pub pair_instructions: Option<u8>,
    /// The op that adds four products of bytes to each lane, and how many instructions it and the addition take.
    pub quads: Option<(Op, u8)>,
    /// Loads that can start in one cycle.
    pub load_ports: u8,
    /// Bytes of data cache that one core has to itself.
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// The rate at which one core can stream what its caches do not hold.
    pub memory_bytes_per_cycle: f64,
    /// The least work that gains from being shared between cores, which also moves its data between their caches.
    pub sharing_cycles: i64,
}
