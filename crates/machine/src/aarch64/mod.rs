//! ARM64 with NEON, under the calling convention that Linux and Apple's systems share.
//!
//! `x16` and `x17` are scratch, `x18` belongs to the platform, and `x29` always points to a frame record.

mod constant;
mod fields;

use std::sync::LazyLock;

use crate::allocate::Registers;
use crate::fixed::encode::Syntax;
use crate::fixed::{Description, FIRST_VECTOR, Feature, Fixed};
use crate::steps::{Address, Reg};

const DOT_PRODUCT: Feature = ("dotprod", include_str!("dotprod.rules"));
const MIXED_SIGNS: Feature = ("i8mm", include_str!("i8mm.rules"));
const BF16: Feature = ("bf16", include_str!("bf16.rules"));

pub static NEON: LazyLock<Fixed> = LazyLock::new(|| Fixed::new(&DESCRIPTION, &[]));
pub static DOTPROD: LazyLock<Fixed> = LazyLock::new(|| Fixed::new(&DESCRIPTION, &[DOT_PRODUCT]));
pub static I8MM: LazyLock<Fixed> =
    LazyLock::new(|| Fixed::new(&DESCRIPTION, &[DOT_PRODUCT, MIXED_SIGNS, BF16]));

/// `x19` to `x28`.
const PRESERVED: u64 = 0x3ff << 19;
const SP: Reg = 31;

static DESCRIPTION: Description = Description {
    table: include_str!("aarch64.table"),
    fields: fields::FIELDS,
    syntax: Syntax { register, address, condition: |code| CONDITIONS[usize::from(code)] },
    select: include_str!("select.rules"),
    expand: include_str!("expand.rules"),
    registers: Registers {
        by_class: [0xffff | PRESERVED, 0xffff_ffff << FIRST_VECTOR, 0],
        preserved: PRESERVED,
        arguments: &[0, 1, 2, 3, 4, 5],
        result: 0,
        callee: 9,
    },
    saved: PRESERVED | 0xff00 << FIRST_VECTOR,
    stack: SP,
    scratch: 16,
    frame_header: 0,
    fills_lanes: false,
    scales_index: true,
    constant: constant::recipe,
};

const CONDITIONS: [&str; 14] =
    ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

/// `r` is a general register and `f` a float, of the instruction's width.
fn register(letter: char, number: u8, width: u8) -> String {
    match (letter, width) {
        ('r' | 'x', _) if number == SP => "sp".into(),
        ('r', 8) => format!("x{number}"),
        ('r', _) => format!("w{number}"),
        ('f', 8) => format!("d{number}"),
        ('f', _) => format!("s{number}"),
        _ => format!("{letter}{number}"),
    }
}

fn address(_: char, Address { base, index, shift, offset, .. }: Address<Reg>) -> String {
    let base = register('x', base, 8);
    match (index, shift, offset) {
        (None, _, 0) => format!("[{base}]"),
        (None, ..) => format!("[{base}, #{offset}]"),
        (Some(index), 0, _) => format!("[{base}, x{index}]"),
        (Some(index), ..) => format!("[{base}, x{index}, lsl #{shift}]"),
    }
}
