//! The C of each op on scalars.
//!
//! In a template `$a`, `$b` and `$c` are the operands, `$i` is the instruction's number, and `$p` the address that it
//! accesses. `$P` is that address as a pointer and a small offset. `$N` is the bits of the first operand, `$S` a signed type of as many, and `$B` the amount of a shift.

use cwise_kernel::{Function, Inst, Op, Scalar, Stored, Ty};

pub fn type_name(ty: Ty) -> &'static str {
    match ty.scalar {
        _ if ty.is_vector() => "int32x4_t",
        Scalar::Bool => "int",
        Scalar::I32 => "uint32_t",
        Scalar::I64 => "uint64_t",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
        Scalar::Ptr => "uintptr_t",
    }
}

/// A scalar constant.
pub fn literal(scalar: Scalar, bits: i64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
    match scalar {
        Scalar::Bool => bits.to_string(),
        Scalar::I32 if bits < 0 => format!("{:#x}u", bits as u32),
        Scalar::I32 | Scalar::Ptr => format!("{bits}u"),
        Scalar::I64 => format!("(uint64_t){:#x}u", bits as u64),
        Scalar::F32 if single.is_finite() => format!("({single:e}f)"),
        Scalar::F64 if double.is_finite() => format!("({double:e})"),
        Scalar::F32 => format!("cwise_f32({bits:#x}u)"),
        Scalar::F64 => format!("cwise_f64({bits:#x}u)"),
    }
}

/// The C of one lane of an instruction, if C has it.
pub fn template(function: &Function, inst: &Inst) -> Option<&'static str> {
    let from = function[*inst.operands().first()?].ty.scalar;
    match inst.op {
        Op::Load | Op::Store => access(inst),
        Op::Offset if function[inst.args[1]].ty == Ty::I32 => Some("$a + (uintptr_t)(int32_t)$b"),
        Op::Offset => Some("$a + (uintptr_t)$b"),
        Op::Select => Some("$a ? $b : $c"),
        Op::Eq => Some("$a == $b"),
        Op::Ne => Some("$a != $b"),
        Op::Convert => conversion(from, inst.ty.scalar),
        Op::Bitcast => bitcast(from, inst.ty.scalar),
        op if from.is_float() => on_floats(op),
        op => on_integers(op),
    }
}

fn on_integers(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::Add => "$a + $b",
        Op::Sub => "$a - $b",
        Op::Mul => "$a * $b",
        Op::Min => "cwise_min$N(($S)$a, ($S)$b)",
        Op::Max => "cwise_max$N(($S)$a, ($S)$b)",
        Op::SDiv => "(u$S)(($S)$a / ($S)$b)",
        Op::SRem => "(u$S)(($S)$a % ($S)$b)",
        Op::UDiv => "$a / $b",
        Op::URem => "$a % $b",
        Op::SMulHigh => "cwise_smulh$N($a, $b)",
        Op::UMulHigh => "cwise_umulh$N($a, $b)",
        Op::And => "$a & $b",
        Op::Or => "$a | $b",
        Op::Xor => "$a ^ $b",
        Op::Shl => "$a << $B",
        Op::SShr => "(u$S)(($S)$a >> $B)",
        Op::UShr => "$a >> $B",
        Op::Lt => "($S)$a < ($S)$b",
        Op::Le => "($S)$a <= ($S)$b",
        Op::ULt => "$a < $b",
        _ => return None,
    })
}

fn on_floats(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::Add => "$a + $b",
        Op::Sub => "$a - $b",
        Op::Mul => "$a * $b",
        Op::Div => "$a / $b",
        Op::Neg => "-$a",
        Op::Fma => "cwise_fma$N($a, $b, $c)",
        Op::Sqrt => "cwise_sqrt$N($a)",
        Op::Floor => "cwise_floor$N($a)",
        Op::Ceil => "-cwise_floor$N(-$a)",
        Op::Trunc => "cwise_trunc$N($a)",
        Op::Round => "cwise_round$N($a)",
        Op::Min => "$a < $b ? $a : $b",
        Op::Max => "$a > $b ? $a : $b",
        Op::And => "cwise_f$N(cwise_bits$N($a) & cwise_bits$N($b))",
        Op::Or => "cwise_f$N(cwise_bits$N($a) | cwise_bits$N($b))",
        Op::Xor => "cwise_f$N(cwise_bits$N($a) ^ cwise_bits$N($b))",
        Op::Lt => "$a < $b",
        Op::Le => "$a <= $b",
        _ => return None,
    })
}

fn conversion(from: Scalar, to: Scalar) -> Option<&'static str> {
    Some(match (from.is_float(), to) {
        // C leaves a float that does not fit undefined.
        (true, Scalar::I32) => {
            "$a >= -2147483648.0f && $a < 2147483648.0f ? (uint32_t)(int32_t)$a : 0x80000000u"
        }
        (true, Scalar::I64) => {
            "$a >= -9223372036854775808.0f && $a < 9223372036854775808.0f ? (uint64_t)(int64_t)$a : (uint64_t)1 << 63"
        }
        (true, Scalar::F32) => "(float)$a",
        (true, Scalar::F64) => "(double)$a",
        (false, Scalar::I32) => "(uint32_t)$a",
        (false, Scalar::I64) => "(uint64_t)($S)$a",
        (false, Scalar::F32) => "(float)($S)$a",
        (false, Scalar::F64) => "(double)($S)$a",
        _ => return None,
    })
}

fn bitcast(from: Scalar, to: Scalar) -> Option<&'static str> {
    match (from.is_float(), to.is_float()) {
        (true, false) => Some("cwise_bits$N($a)"),
        (false, true) => Some("cwise_f$N($a)"),
        _ => Some("$a"),
    }
}

fn access(inst: &Inst) -> Option<&'static str> {
    let [load, store] = match (inst.access.stored, inst.ty.scalar) {
        (Stored::I8, _) => {
            ["(uint32_t)*(const signed char *)($p)", "*(unsigned char *)($p) = (unsigned char)$b"]
        }
        (Stored::U8, _) => ["*(const unsigned char *)($p)", "*(unsigned char *)($p) = (unsigned char)$b"],
        (Stored::I16, _) => ["(uint32_t)(int16_t)CWISE_AT(u16, $p)", "CWISE_AT(u16, $p) = (uint16_t)$b"],
        (Stored::U16, _) => ["CWISE_AT(u16, $p)", "CWISE_AT(u16, $p) = (uint16_t)$b"],
        (Stored::F16, _) => return (inst.op == Op::Load).then_some("cwise_widen_f16(CWISE_AT(u16, $p))"),
        (Stored::Unaligned, _) => ["cwise_load_word($p)", "cwise_store_word($p, $b)"],
        (Stored::Whole, Scalar::I32) => ["CWISE_AT(u32, $p)", "CWISE_AT(u32, $p) = $b"],
        (Stored::Whole, Scalar::I64) => ["CWISE_AT(u64, $p)", "CWISE_AT(u64, $p) = $b"],
        (Stored::Whole, Scalar::F32) => ["CWISE_AT(f32, $p)", "CWISE_AT(f32, $p) = $b"],
        (Stored::Whole, Scalar::F64) => ["CWISE_AT(f64, $p)", "CWISE_AT(f64, $p) = $b"],
        (Stored::Whole, Scalar::Ptr) => ["CWISE_AT(address, $p)", "CWISE_AT(address, $p) = $b"],
        (Stored::Whole, Scalar::Bool) => return None,
    };
    Some(if inst.op == Op::Load { load } else { store })
}
