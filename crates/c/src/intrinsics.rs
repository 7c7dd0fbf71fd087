//! What some CPUs have beyond plain C. Only vectors of four `I32` are ever in a vector register: the float lanes of
//! Helium and of 32-bit NEON flush subnormals to zero.

use cwise_kernel::{Inst, Op, Rewriter, RuleSource, Scalar, Stored, Ty};
use std::ops::Range;
use std::sync::OnceLock;

pub const VECTOR: Ty = Ty::new(Scalar::I32, 4);

/// An op's name, and its C. Loads and stores add how a lane is stored, as in `load I8`. `expression` explains the notation.
type Rows = &'static [(&'static str, &'static str)];

pub struct Intrinsics {
    pub header: &'static str,
    /// The ops that its rules declare. An op's number is its place here.
    own: Rows,
    /// The shared ops, on some types.
    shared: &'static [(Ty, Rows)],
    rules: &'static str,
    source: OnceLock<RuleSource>,
    rewriter: OnceLock<Rewriter<'static>>,
}

macro_rules! rules {
    ($($name:literal)*) => { concat!($(include_str!(concat!("rules/", $name, ".rules"))),*) };
}

pub static PLAIN: Intrinsics = Intrinsics::new("", &[], &[], rules!("plain"));

pub static DSP: Intrinsics = Intrinsics::new(
    "",
    &[
        ("add-dot-pairs", "cwise_smlad($a, $b, $c)"),
        ("even-bytes", "cwise_sxtb16($a)"),
        ("odd-bytes", "cwise_sxtb16_ror8($a)"),
        ("add-high-product", "cwise_smmla($a, $b, $c)"),
        ("saturate-byte", "cwise_ssat8($a)"),
        ("shift-down", "(uint32_t)((int32_t)$a >> $b)"),
        ("shift-by-register", "cwise_asr($a, $b)"),
    ],
    &[
        (Ty::I32, &[("load Whole", "cwise_ldr($P)"), ("load Unaligned", "cwise_ldr($P)")]),
        (Ty::F32, &[("load Whole", "cwise_vldr($P)")]),
    ],
    rules!("plain" "dsp"),
);

/// Those of Helium, of which NEON has all but the last.
const ARM_OWN: Rows = &[
    ("add-scalar-product", "vmlaq_n_s32($c, $a, (int32_t)$b)"),
    ("saturate-bytes", "vshrq_n_s32(vqshlq_n_s32($a, 24), 24)"),
    ("shift-by-negative", "vshlq_s32($a, $b)"),
    ("shift-up", "vshlq_n_s32($a, $b)"),
    ("shift-down", "vshrq_n_s32($a, $b)"),
    (
        "add-dot-sixteens",
        "(uint32_t)vmladavaq_s8((int32_t)$c, vreinterpretq_s8_s32($a), vreinterpretq_s8_s32($b))",
    ),
];

/// Helium and NEON spell these alike.
const ARM_VECTORS: Rows = &[
    ("add", "vaddq_s32($a, $b)"),
    ("sub", "vsubq_s32($a, $b)"),
    ("mul", "vmulq_s32($a, $b)"),
    ("neg", "vnegq_s32($a)"),
    ("min", "vminq_s32($a, $b)"),
    ("max", "vmaxq_s32($a, $b)"),
    ("and", "vandq_s32($a, $b)"),
    ("or", "vorrq_s32($a, $b)"),
    ("xor", "veorq_s32($a, $b)"),
    ("shl", "vshlq_s32($a, $b)"),
    ("sshr", "vshlq_s32($a, vnegq_s32($b))"),
    ("ushr", "vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32($a), vnegq_s32($b)))"),
    ("splat", "vdupq_n_s32((int32_t)$a)"),
    ("extract", "(uint32_t)vgetq_lane_s32($a, $i)"),
    ("insert", "vsetq_lane_s32((int32_t)$b, $a, $i)"),
];

pub static HELIUM: Intrinsics = Intrinsics::new(
    include_str!("helpers/helium.h"),
    ARM_OWN,
    &[
        (VECTOR, ARM_VECTORS),
        (
            VECTOR,
            &[
                ("smul-high", "vmulhq_s32($a, $b)"),
                ("dot-sixteens", "(uint32_t)vmladavq_s8(vreinterpretq_s8_s32($a), vreinterpretq_s8_s32($b))"),
                ("load Whole", "CWISE_LOAD(w, s32, int32_t, $P)"),
                ("load Unaligned", "vreinterpretq_s32_s8(CWISE_LOAD(b, s8, int8_t, $P))"),
                ("load I8", "CWISE_LOAD(b, s32, int8_t, $P)"),
                ("load U8", "vreinterpretq_s32_u32(CWISE_LOAD(b, u32, uint8_t, $P))"),
                ("load I16", "CWISE_LOAD(h, s32, int16_t, $P)"),
                ("load U16", "vreinterpretq_s32_u32(CWISE_LOAD(h, u32, uint16_t, $P))"),
                ("store Whole", "CWISE_STORE(w, 32, int32_t, $P, $b)"),
                ("store Unaligned", "CWISE_STORE(b, 8, int8_t, $P, vreinterpretq_s8_s32($b))"),
                ("store I8", "CWISE_STORE(b, 32, int8_t, $P, $b)"),
                ("store U8", "CWISE_STORE(b, 32, int8_t, $P, $b)"),
                ("store I16", "CWISE_STORE(h, 32, int16_t, $P, $b)"),
                ("store U16", "CWISE_STORE(h, 32, int16_t, $P, $b)"),
            ],
        ),
    ],
    rules!("plain" "vectors" "helium"),
);

pub static NEON: Intrinsics = Intrinsics::new(
    include_str!("helpers/neon.h"),
    ARM_OWN,
    &[
        (VECTOR, ARM_VECTORS),
        (
            VECTOR,
            &[
                ("smul-high", "cwise_vmulh($a, $b)"),
                ("load Unaligned", "vreinterpretq_s32_s8(vld1q_s8((const int8_t *)($p)))"),
                ("store Unaligned", "vst1q_s8((int8_t *)($p), vreinterpretq_s8_s32($b))"),
                ("load Whole", "vld1q_s32((const int32_t *)($p))"),
                (
                    "load I8",
                    "vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(cwise_load_word($p))))))",
                ),
                (
                    "load U8",
                    "vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(cwise_load_word($p)))))))",
                ),
                ("load I16", "vmovl_s16(vld1_s16((const int16_t *)($p)))"),
                ("load U16", "vreinterpretq_s32_u32(vmovl_u16(vld1_u16((const uint16_t *)($p))))"),
                ("store Whole", "vst1q_s32((int32_t *)($p), $b)"),
                ("store I8", "cwise_store_word($p, cwise_low_bytes($b))"),
                ("store U8", "cwise_store_word($p, cwise_low_bytes($b))"),
                ("store I16", "vst1_s16((int16_t *)($p), vmovn_s32($b))"),
                ("store U16", "vst1_s16((int16_t *)($p), vmovn_s32($b))"),
            ],
        ),
    ],
    rules!("plain" "vectors"),
);

impl Intrinsics {
    const fn new(
        header: &'static str,
        own: Rows,
        shared: &'static [(Ty, Rows)],
        rules: &'static str,
    ) -> Intrinsics {
        Intrinsics { header, own, shared, rules, source: OnceLock::new(), rewriter: OnceLock::new() }
    }

    pub fn rewriter(&'static self) -> &'static Rewriter<'static> {
        let number = |name: &str| self.own.iter().position(|row| row.0 == name).map(|at| at as u16);
        self.rewriter.get_or_init(|| {
            Rewriter::new(self.source.get_or_init(|| RuleSource::new(self.rules, "")), number)
        })
    }

    /// The C of an instruction that is the CPU's own, or that has a row here.
    pub fn template(&self, inst: &Inst) -> Option<&'static str> {
        if inst.op.is_machine() {
            return Some(self.own[inst.imm as usize].1);
        }
        let takes_vector = matches!(inst.op, Op::Extract | Op::DotSixteens) && inst.ty == Ty::I32;
        let ty = if takes_vector { VECTOR } else { inst.ty };
        let mut rows =
            self.shared.iter().filter(|(own, _)| *own == ty).flat_map(|(_, rows)| *rows).peekable();
        rows.peek()?;
        let name = match inst.op {
            Op::Load | Op::Store if inst.access.lanes < ty.lanes => return None,
            Op::Load | Op::Store => format!("{} {:?}", inst.op.name(), inst.access.stored),
            op => op.name().into(),
        };
        rows.find(|row| row.0 == name).map(|row| row.1)
    }

    /// Whether each float must go through `CWISE_ALONE`.
    pub fn hides_floats(&self) -> bool {
        self.header.contains("CWISE_ALONE")
    }

    /// The offsets from a pointer that a load or store can hold. Helium counts them in elements.
    pub fn reach(&self, inst: &Inst) -> Range<i64> {
        match inst.access.stored {
            _ if inst.ty == Ty::F32 => -1020..1024,
            _ if inst.ty == Ty::I32 => 0..4096,
            Stored::Unaligned => -124..124,
            stored => -124 * stored.bytes(Scalar::I32)..124 * stored.bytes(Scalar::I32),
        }
    }
}
