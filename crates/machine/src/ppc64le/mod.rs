//! Little-endian POWER9 with VSX, under the ELFv2 calling convention.
//!
//! Vectors live in `v0` to `v31`, which VSX calls `vs32` to `vs63`. A scalar float fills every lane of one, in its
//! own format, so the vector instructions serve it too. `r0`, `r11` and `vs0` are scratch. The code has no table of
//! contents, and keeps its caller's in `r2`.

use std::sync::LazyLock;

use smallvec::smallvec;

use crate::allocate::Registers;
use crate::fixed::encode::{
    Field, Operands, Syntax, amount, in_units, lanes_in_steps, repeated_byte, signed, unsigned,
};
use crate::fixed::{Description, FIRST_VECTOR, Fixed, Recipe};
use crate::steps::{Address, Reg};

pub static POWER9: LazyLock<Fixed> = LazyLock::new(|| Fixed::new(&DESCRIPTION, &[]));

/// `r14` to `r31`, and `v20` to `v31`.
const PRESERVED: u64 = 0xffff_c000 | 0xfff0_0000 << FIRST_VECTOR;

static DESCRIPTION: Description = Description {
    table: include_str!("ppc64le.table"),
    fields: FIELDS,
    syntax: Syntax { register, address, condition },
    select: include_str!("select.rules"),
    expand: include_str!("expand.rules"),
    registers: Registers {
        by_class: [0xffff_c000 | 1 << 12 | 0xff << 3, 0xffff_ffff << FIRST_VECTOR, 0],
        preserved: PRESERVED,
        arguments: &[3, 4, 5, 6, 7, 8],
        result: 3,
        callee: 12,
    },
    saved: PRESERVED,
    stack: 1,
    scratch: 11,
    frame_header: 32,
    fills_lanes: true,
    scales_index: false,
    constant: recipe,
};

/// A condition is the number of a bit of the condition register, doubled, plus one if the bit must be clear.
const FIELDS: &[(&str, Field)] = &[
    ("signed", |it| signed(it.imm, 16)),
    ("negated", |it| signed(it.imm.wrapping_neg(), 16)),
    ("frame-step", |it| in_units(it.imm, 16).and(signed(it.imm.wrapping_neg(), 16)).filter(|_| it.imm > 0)),
    ("upper", |it| signed(it.imm >> 16, 16).filter(|_| it.imm & 0xffff == 0)),
    ("unsigned", |it| unsigned(it.imm, 16)),
    ("small", |it| signed(it.imm, 5)),
    ("every-byte", repeated_byte),
    ("amount", |it| amount(it).map(rotation)),
    ("left", |it| amount(it).map(|n| rotation(n) | if it.width == 8 { edge(63 - n) } else { (31 - n) << 1 })),
    ("right", |it| amount(it).map(|n| rotation(n.wrapping_neg() % it.bits() as u32) | edge(n))),
    // Instructions count lanes from the other end.
    ("lane", |it| unsigned(it.imm, 2).map(|lane| 3 - lane)),
    ("same-lane", |it| lanes_in_steps(it, 0).map(|lane| 3 - lane)),
    ("rotation", |it| lanes_in_steps(it, 1).map(|lane| lane.wrapping_neg() & 3)),
    ("set-bit", |it| unsigned(in_units(it.imm, 2)?, 5)),
    ("clear-bit", |it| unsigned(in_units(it.imm ^ 1, 2)?, 5)),
    ("offset", offset),
    ("offset4", |it| in_units(it.offset(), 4).and(offset(it))),
    ("offset16", |it| in_units(it.offset(), 16).and(offset(it))),
    ("indexed", |it| {
        let Address { base, index, shift, offset, .. } = it.address;
        let (first, second) = index.map_or((0, base), |index| (base, index));
        (offset == 0 && shift == 0).then_some(u32::from(first) << 16 | u32::from(second) << 11)
    }),
    ("words14", |it| signed(in_units(it.offset(), 4)?, 14)),
    ("words24", |it| signed(in_units(it.offset(), 4)?, 24)),
    // These count from the next instruction, and the low part is signed.
    ("high-distance", |it| {
        signed((it.offset() - 4 + 0x8000) >> 16, 16).map(|high| high & 0xffc1 | (high & 0x3e) << 15)
    }),
    ("low-distance", |it| Some((it.offset() - 4) as u32 & 0xffff)),
];

fn rotation(amount: u32) -> u32 {
    (amount & 31) << 11 | (amount >> 5) << 1
}

/// Where a mask begins or ends.
fn edge(bit: u32) -> u32 {
    (bit & 31) << 6 | bit & 32
}

fn offset(operands: &Operands) -> Option<u32> {
    let offset = signed(operands.offset(), 16).filter(|_| operands.address.index.is_none())?;
    Some(u32::from(operands.address.base) << 16 | offset)
}

fn recipe(value: i64, width: u8) -> Recipe {
    let (mut recipe, mut low): (Recipe, _) = match (i16::try_from(value), i32::try_from(value)) {
        (Ok(_), _) => return smallvec![("constant", width, value)],
        (_, Ok(_)) => (smallvec![("constant", width, value & !0xffff)], value & 0xffff),
        _ => (recipe(value >> 32, 8), value & 0xffff_ffff),
    };
    recipe.extend((value >> 32 != 0 && i32::try_from(value).is_err()).then_some(("shift-word", 8, 0)));
    recipe.extend((low >> 16 != 0).then_some(("or-high", 8, low >> 16)));
    low &= 0xffff;
    recipe.extend((low != 0).then_some(("or-low", 8, low)));
    recipe
}

/// `x` is a vector register as VSX names it.
fn register(letter: char, number: u8, _: u8) -> String {
    if letter == 'x' { format!("vs{}", 32 + number) } else { format!("{letter}{number}") }
}

/// `M` has an offset, and `N` two registers, of which the first may be none.
fn address(letter: char, Address { base, index, offset, .. }: Address<Reg>) -> String {
    match (letter, index) {
        ('M', _) => format!("{offset}(r{base})"),
        (_, None) => format!("0, r{base}"),
        (_, Some(index)) => format!("r{base}, r{index}"),
    }
}

fn condition(code: u8) -> &'static str {
    ["lt", "gt", "eq"].get(usize::from(code / 2)).unwrap_or(&"4*cr6+lt")
}
