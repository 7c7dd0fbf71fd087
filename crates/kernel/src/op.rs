//! The types and ops of kernel IR.

/// What one lane holds. Narrower integers and floats exist only in memory: see [`Stored`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Bool,
    I32,
    I64,
    F32,
    F64,
    /// A buffer and a byte offset into it. It may point outside the buffer, as long as nothing is accessed there.
    Ptr,
}

impl Scalar {
    pub fn bits(self) -> u32 {
        match self {
            Scalar::Bool => 1,
            Scalar::I32 | Scalar::F32 => 32,
            Scalar::I64 | Scalar::F64 | Scalar::Ptr => 64,
        }
    }

    /// The low bits of `bits`, as a `Const` holds them.
    pub fn normal_bits(self, bits: i64) -> i64 {
        match self {
            Scalar::Bool => bits & 1,
            Scalar::I32 => i64::from(bits as i32),
            Scalar::F32 => i64::from(bits as u32),
            _ => bits,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::F32 | Scalar::F64)
    }
}

/// A scalar (1 lane), or a vector that fits in a register, of 4 or more lanes that are not `Ptr`. Lanes are a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub scalar: Scalar,
    pub lanes: u8,
}

impl Ty {
    pub const BOOL: Ty = Ty::new(Scalar::Bool, 1);
    pub const I32: Ty = Ty::new(Scalar::I32, 1);
    pub const I64: Ty = Ty::new(Scalar::I64, 1);
    pub const F32: Ty = Ty::new(Scalar::F32, 1);
    pub const F64: Ty = Ty::new(Scalar::F64, 1);
    pub const PTR: Ty = Ty::new(Scalar::Ptr, 1);

    pub const fn new(scalar: Scalar, lanes: u8) -> Ty {
        Ty { scalar, lanes }
    }

    /// As many lanes, of another scalar.
    pub fn of(self, scalar: Scalar) -> Ty {
        Ty { scalar, ..self }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }
}

/// How a lane is held in memory. The narrow integers belong to `I32` lanes: loads extend them and stores truncate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stored {
    #[default]
    Whole,
    I8,
    U8,
    I16,
    U16,
    /// Only for all the lanes of an `F32`. A store rounds, and needs a target that `rounds_to_f16`.
    F16,
    /// A whole `I32` at any address. Only a small core is told so, and all its other accesses are aligned to a lane.
    Unaligned,
}

impl Stored {
    pub fn bytes(self, scalar: Scalar) -> i64 {
        match self {
            Stored::Whole | Stored::Unaligned => i64::from(scalar.bits() / 8),
            Stored::I8 | Stored::U8 => 1,
            Stored::I16 | Stored::U16 | Stored::F16 => 2,
        }
    }
}

/// The shape of a load or store. `Bool` lanes are never in memory, and only a small core needs any alignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub stored: Stored,
    /// How many leading lanes are accessed. No byte beyond them is touched, and a load makes the rest zero.
    pub lanes: u8,
}

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $arity:literal $effect:ident;)*) => {
        /// An operation. Unless its row says otherwise it works lane by lane, on operands of the result's type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op { $($(#[$doc])* $op,)* }

        impl Op {
            pub const ALL: &[Op] = &[$(Op::$op,)*];

            /// The name that rules and listings use.
            pub fn name(self) -> &'static str {
                match self { $(Op::$op => $name,)* }
            }

            #[inline]
            pub fn arity(self) -> usize {
                match self { $(Op::$op => $arity,)* }
            }

            #[inline]
            fn effect(self) -> Effect {
                match self { $(Op::$op => Effect::$effect,)* }
            }
        }
    };
}

#[derive(PartialEq)]
enum Effect {
    Pure,
    Reads,
    Writes,
}

ops! {
    /// Defined by a function, loop or branch, and never a statement.
    Param "param" 0 Reads;
    /// The bits `imm` in every lane. Integers are sign-extended, and a `Bool` is 0 or 1.
    Const "const" 0 Pure;
    /// A vector whose lanes are `Function::tables[imm]`.
    Table "table" 0 Pure;
    /// The address of function number `imm`.
    FunctionAddress "function-address" 0 Pure;

    /// Integers wrap; floats round to nearest even and keep subnormals.
    Add "add" 2 Pure;
    Sub "sub" 2 Pure;
    Mul "mul" 2 Pure;
    Neg "neg" 1 Pure;
    Abs "abs" 1 Pure;
    /// These take each `I32` lane of two vectors as two unsigned halves, or as four bytes, and work on each apart.
    AddPairs "add-pairs" 2 Pure;
    SubPairs "sub-pairs" 2 Pure;
    MinPairs "min-pairs" 2 Pure;
    AddQuads "add-quads" 2 Pure;
    SubQuads "sub-quads" 2 Pure;
    MinQuads "min-quads" 2 Pure;
    /// Takes each `I32` lane of two vectors as two signed halves, and adds the products of like halves.
    DotPairs "dot-pairs" 2 Pure;
    /// Likewise with four signed bytes.
    DotQuads "dot-quads" 2 Pure;
    /// Likewise, but the bytes of `a` are unsigned.
    DotMixed "dot-mixed" 2 Pure;
    /// Like `DotMixed`, but the sums of the first two products and of the last two saturate to 16 bits.
    DotSaturating "dot-saturating" 2 Pure;
    /// The sum of the `DotQuads` of all four lanes, as a scalar. Only a target that lists it as a multiply has it.
    DotSixteens "dot-sixteens" 2 Pure;
    /// The low byte of each half of an `I32`, extended by its sign to the whole half.
    WidenEven "widen-even" 1 Pure;

    /// Takes each lane of the `F32` vectors `a` and `b` as two bf16, and adds the products of like halves to `c`. It takes
    /// subnormals for zeros, and gives none. The last bit is the CPU's affair. Only a target that lists it as a multiply has it.
    DotBf16 "dot-bf16" 3 Pure;
    /// On vectors of four lanes: `a` is two rows of two lanes each, and `b` two such columns. Adds their product to `c`, row
    /// by row, with `DotQuads` for each pair of lanes. Only a target that lists it in a multiply has it.
    SquareQuads "square-quads" 3 Pure;
    /// Likewise with `DotBf16`.
    SquareBf16 "square-bf16" 3 Pure;
    Div "div" 2 Pure;
    Sqrt "sqrt" 1 Pure;
    /// `a * b + c`, rounded once.
    Fma "fma" 3 Pure;
    /// `a` times 2 to the `b`, rounded once. `a` is 0 or between ½ and 2, and `b` is a whole number that is at most
    /// 250 in size (2000 for `F64`), or both are NaN.
    Scale "scale" 2 Pure;
    Floor "floor" 1 Pure;
    Ceil "ceil" 1 Pure;
    Trunc "trunc" 1 Pure;
    /// To the nearest integer, ties to even.
    Round "round" 1 Pure;
    /// To the nearest f16, in an `F32` vector. Only a target that `rounds_to_f16` has it.
    RoundF16 "round-f16" 1 Pure;
    /// `if a < b { a } else { b }`, for floats and signed integers: a NaN in `b` survives.
    Min "min" 2 Pure;
    /// `if a > b { a } else { b }`.
    Max "max" 2 Pure;

    /// The divisor is never 0, nor -1 with the least dividend.
    SDiv "sdiv" 2 Pure;
    SRem "srem" 2 Pure;
    UDiv "udiv" 2 Pure;
    URem "urem" 2 Pure;
    /// The upper half of the full product.
    SMulHigh "smul-high" 2 Pure;
    UMulHigh "umul-high" 2 Pure;
    /// On the bits of integers, floats and `Bool`.
    And "and" 2 Pure;
    Or "or" 2 Pure;
    Xor "xor" 2 Pure;
    /// The amount is at least 0 and less than the width; other amounts give some value, and no trap.
    Shl "shl" 2 Pure;
    SShr "sshr" 2 Pure;
    UShr "ushr" 2 Pure;

    /// Comparisons give `Bool` lanes. Only `ne` holds for a NaN; `lt` and `le` are signed on integers.
    Eq "eq" 2 Pure;
    Ne "ne" 2 Pure;
    Lt "lt" 2 Pure;
    Le "le" 2 Pure;
    ULt "ult" 2 Pure;
    /// `if a { b } else { c }`, where `a` has as many lanes as the others.
    Select "select" 3 Pure;

    /// Between `I32`, `I64`, `F32` and `F64` by signed value. Integers wrap. A float is truncated toward zero,
    /// and gives some value if the integer cannot hold it.
    Convert "convert" 1 Pure;
    /// Between an integer and a float of one width, and between `Ptr` and `I64` (only to test for null).
    Bitcast "bitcast" 1 Pure;

    /// A scalar in every lane.
    Splat "splat" 1 Pure;
    /// Lane `imm`, as a scalar.
    Extract "extract" 1 Pure;
    /// `a` with lane `imm` replaced by the scalar `b`.
    Insert "insert" 2 Pure;
    /// Lane `i` is lane `Function::tables[imm][i]` of `a`, which may have more or fewer lanes. Not for `Bool`.
    Shuffle "shuffle" 1 Pure;
    /// Whether any lane of a `Bool` vector holds.
    Any "any" 1 Pure;

    /// The pointer `a` moved by `b` bytes, an `I64` or an `I32`.
    Offset "offset" 2 Pure;
    /// What is `imm` bytes from the pointer `a`.
    Load "load" 1 Reads;
    /// Lane `i` is the `Whole` element number `b[i]`, counted from `imm` bytes after the pointer `a`.
    Gather "gather" 2 Reads;
    /// Writes `b`, whose type the instruction has, `imm` bytes from the pointer `a`.
    Store "store" 2 Writes;
    /// A hint to bring the line `imm` bytes from `a` into the second-level cache. Any address will do.
    Prefetch "prefetch" 1 Writes;
    /// Atomically adds 1 to the `I64` that is `imm` bytes from `a`, and gives what it was.
    Claim "claim" 1 Writes;
    /// A counter that grows steadily with time, as an `I64`.
    Ticks "ticks" 0 Writes;

    /// The target's own op number `imm`, which only its rules make.
    Machine1 "machine1" 1 Pure;
    Machine2 "machine2" 2 Pure;
    Machine3 "machine3" 3 Pure;
}

impl Op {
    pub fn named(name: &str) -> Option<Op> {
        Op::ALL.iter().copied().find(|op| op.name() == name)
    }

    pub fn is_machine(self) -> bool {
        matches!(self, Op::Machine1 | Op::Machine2 | Op::Machine3)
    }

    /// Whether the result depends on the operands alone.
    pub fn is_pure(self) -> bool {
        self.effect() == Effect::Pure
    }

    /// Whether the op must run even if its result is unused.
    pub fn has_effect(self) -> bool {
        self.effect() == Effect::Writes
    }
}
