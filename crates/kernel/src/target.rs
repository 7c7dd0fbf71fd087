//! What the kernel generators know of a CPU.

use crate::{Op, Scalar, Stored, Ty, V};

/// The most lanes that any target has.
pub const MAX_LANES: usize = 16;

/// A line of the caches.
pub const LINE_BYTES: i64 = 64;

/// What a small core's buffers are aligned to: its widest load.
const SMALL_CORE_ALIGNMENT: i64 = 16;

/// How many parts of `unit` it takes to hold `count`.
pub fn ceil_div(count: i64, unit: i64) -> i64 {
    (count + unit - 1) / unit
}

/// How a multiply-add gets an operand that is the same in all lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broadcast {
    /// It is loaded into a register first.
    Register,
    /// The instruction can load it by itself.
    Memory,
    /// The instruction takes it from any lane of a register, so that one load serves several terms.
    Lane,
}

/// The numbers that a sum of products is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    F32,
    F64,
    I32,
    I64,
    /// Two products of bf16 at once, summed in f32.
    Bf16,
    /// Two products of 16-bit integers at once.
    Pairs,
    /// Four products of bytes at once.
    Quads,
    /// Sixteen products of bytes at once, which one scalar sums.
    Sixteens,
}

impl Arithmetic {
    /// The products that a lane adds at once, from neighbouring factors that fill it.
    pub fn group(self) -> i64 {
        match self {
            Arithmetic::F32 | Arithmetic::F64 | Arithmetic::I32 | Arithmetic::I64 => 1,
            Arithmetic::Bf16 | Arithmetic::Pairs => 2,
            Arithmetic::Quads => 4,
            Arithmetic::Sixteens => 16,
        }
    }

    pub fn sum(self) -> Scalar {
        match self {
            Arithmetic::F32 | Arithmetic::Bf16 => Scalar::F32,
            Arithmetic::F64 => Scalar::F64,
            Arithmetic::I32 | Arithmetic::Pairs | Arithmetic::Quads | Arithmetic::Sixteens => Scalar::I32,
            Arithmetic::I64 => Scalar::I64,
        }
    }

    pub fn factor_bytes(self) -> i64 {
        (self.lane_bytes() / self.group()).max(1)
    }

    /// The size of a sum.
    pub fn lane_bytes(self) -> i64 {
        if matches!(self, Arithmetic::F64 | Arithmetic::I64) { 8 } else { 4 }
    }
}

/// A way to add a group of products to each lane of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Multiply {
    pub arithmetic: Arithmetic,
    pub op: Op,
    /// How many instructions the op and the addition take.
    pub instructions: u8,
    /// An op that does twice the work, on squares of two rows by two columns.
    pub in_squares: Option<Op>,
    /// How many registers it has, if those are its own, as a small core's FPU has.
    pub registers: Option<u8>,
}

impl Multiply {
    pub const F32: Multiply = Multiply::new(Arithmetic::F32, Op::Fma, 1);
    pub const I32: Multiply = Multiply::new(Arithmetic::I32, Op::Mul, 3);

    pub const F64: Multiply = Multiply::new(Arithmetic::F64, Op::Fma, 1);
    pub const I64: Multiply = Multiply::new(Arithmetic::I64, Op::Mul, 3);
    pub const BF16: Multiply = Multiply::new(Arithmetic::Bf16, Op::DotBf16, 1);

    pub const fn new(arithmetic: Arithmetic, op: Op, instructions: u8) -> Multiply {
        Multiply { arithmetic, op, instructions, in_squares: None, registers: None }
    }

    pub const fn pairs(instructions: u8) -> Multiply {
        Multiply::new(Arithmetic::Pairs, Op::DotPairs, instructions)
    }

    pub const fn quads(op: Op, instructions: u8) -> Multiply {
        Multiply::new(Arithmetic::Quads, op, instructions)
    }

    pub const fn with_squares(self, op: Op) -> Multiply {
        Multiply { in_squares: Some(op), ..self }
    }

    /// `sum` with one more term.
    pub fn add<'b>(self, sum: V<'b>, input: V<'b>, weights: V<'b>) -> V<'b> {
        match self.op {
            Op::Fma => input.fma(weights, sum),
            Op::DotBf16 => sum.builder.op(Op::DotBf16, sum.ty(), &[input, weights, sum], 0),
            op => sum + input.binary(op, weights),
        }
    }

    /// Whether a sum of two of its products is cut to 16 bits.
    pub fn saturates(self) -> bool {
        self.op == Op::DotSaturating
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// 32-bit lanes in the widest vector, or 1 if there is none.
    pub lanes: u8,
    /// Without vectors, the registers that a tile may fill.
    pub vector_registers: u8,
    pub broadcast: Broadcast,
    /// Vector multiply-adds that can start in one cycle.
    pub fma_ports: u8,
    /// Cycles until a multiply-add's result is ready.
    pub fma_latency: u8,
    /// At most one for each arithmetic. That of f32 and that of i32 must be there.
    pub multiplies: Vec<Multiply>,
    /// Whether it has instructions that round vectors to f16.
    pub rounds_to_f16: bool,
    /// Whether one instruction loads bytes into lanes of 32 bits.
    pub widens_on_load: bool,
    /// Loads that can start in one cycle.
    pub load_ports: u8,
    /// Bytes of data cache that one core has to itself.
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// The rate at which one core can stream what its caches do not hold.
    pub memory_bytes_per_cycle: f64,
    /// The least work that gains from being shared between cores, which also moves its data between their caches.
    pub sharing_cycles: i64,
    /// Whether it has 32 bits and runs one instruction at a time. Integers then stay narrow, and never go through floats.
    pub is_small_core: bool,
    /// Whether it loads and stores a word at any address.
    pub reads_unaligned: bool,
}

impl Target {
    /// The type of counters and offsets.
    pub fn index_type(&self) -> Ty {
        if self.is_small_core { Ty::I32 } else { Ty::I64 }
    }

    /// The bytes of which every buffer's offset is a multiple.
    pub fn alignment(&self) -> i64 {
        if self.is_small_core { SMALL_CORE_ALIGNMENT } else { LINE_BYTES }
    }

    pub fn align_up(&self, bytes: i64) -> i64 {
        self.align_down(bytes + self.alignment() - 1)
    }

    pub fn align_down(&self, bytes: i64) -> i64 {
        bytes & -self.alignment()
    }

    /// How a word is stored that is made of narrower elements, and so may have any address.
    pub fn word_of_parts(&self) -> Stored {
        if self.is_small_core { Stored::Unaligned } else { Stored::Whole }
    }

    /// The lanes of so many bytes in the widest vector. No vector has fewer than four.
    pub fn lanes_of(&self, lane_bytes: i64) -> i64 {
        Some(4 * i64::from(self.lanes) / lane_bytes).filter(|&lanes| lanes >= 4).unwrap_or(1)
    }

    pub fn multiply(&self, arithmetic: Arithmetic) -> Option<Multiply> {
        self.multiplies.iter().copied().find(|multiply| multiply.arithmetic == arithmetic)
    }
}
