//! How ARM64 instructions hold immediates and addresses.

use crate::fixed::encode::{
    Field, Operands, amount, in_units, lanes_in_steps, repeated_byte, signed, unsigned,
};

pub const FIELDS: &[(&str, Field)] = &[
    ("zero", |it| (it.imm == 0).then_some(0)),
    ("addend", addend),
    ("logical", |it| logical(it.imm, it.width)),
    ("halfword", |it| halfword(it.imm, it.width)),
    ("inverted-halfword", |it| halfword(!it.imm, it.width)),
    // The halfword, with its place in bits above it.
    ("kept-halfword", |it| Some(unsigned(in_units(it.imm >> 16, 16)?, 2)? << 16 | it.imm as u32 & 0xffff)),
    ("amount", amount),
    ("left", |it| amount(it).map(|n| ((-it.imm & (it.bits() - 1)) as u32) << 6 | (it.bits() as u32 - 1 - n))),
    ("lanes-left", |it| unsigned(it.imm, 5)),
    ("lanes-right", |it| unsigned(32i64.wrapping_sub(it.imm), 5)),
    ("lane", |it| unsigned(it.imm, 2)),
    ("factor-lane", |it| unsigned(it.imm, 2).map(|lane| (lane & 1) << 21 | (lane >> 1) << 11)),
    ("same-lane", |it| lanes_in_steps(it, 0)),
    ("rotation", |it| lanes_in_steps(it, 1)),
    ("swapped-neighbours", |it| (it.imm == 0b10_11_00_01).then_some(0)),
    ("every-byte", |it| repeated_byte(it).map(split_byte)),
    ("low-byte", |it| unsigned(it.imm, 8).map(split_byte)),
    ("high-byte", |it| (it.imm & 0xff_ffff == 0).then(|| split_byte(it.imm as u32 >> 24))),
    ("condition", |it| (0..14).contains(&it.imm).then_some(it.imm as u32)),
    ("memory", memory),
    ("base", |it| (it.address.index.is_none() && it.offset() == 0).then(|| base(it))),
    ("pair", |it| {
        let offset = signed(in_units(it.offset(), it.size)?, 7)?;
        it.address.index.is_none().then(|| base(it) | offset << 15)
    }),
    ("words19", |it| signed(in_units(it.offset(), 4)?, 19)),
    ("words26", |it| signed(in_units(it.offset(), 4)?, 26)),
    ("bytes21", |it| signed(it.offset(), 21).map(|bits| (bits & 3) << 29 | (bits >> 2) << 5)),
    ("low-distance", |it| Some(it.offset() as u32 & 0xffff)),
    ("high-distance", |it| Some(it.offset() as u32 >> 16)),
];

fn base(operands: &Operands) -> u32 {
    u32::from(operands.address.base) << 5
}

/// The row is the form with a scaled offset. Flipping bit 24 makes it one of the two others.
fn memory(operands: &Operands) -> Option<u32> {
    let (address, offset) = (operands.address, operands.offset());
    let form = match (address.index, in_units(offset, operands.size).and_then(|units| unsigned(units, 12))) {
        (Some(index), _)
            if offset == 0 && [0, operands.size.trailing_zeros()].contains(&address.shift.into()) =>
        {
            0x0120_6800 | u32::from(index) << 16 | u32::from(address.shift > 0) << 12
        }
        (Some(_), _) => return None,
        (None, Some(units)) => units << 10,
        (None, None) => 0x0100_0000 | signed(offset, 9)? << 12,
    };
    Some(base(operands) | form)
}

/// Twelve bits, perhaps moved up by twelve. A negative number turns an addition into a subtraction, and back.
fn addend(operands: &Operands) -> Option<u32> {
    let size = operands.imm.checked_abs()?;
    let shifted = || Some(unsigned(size >> 12, 12).filter(|_| size & 0xfff == 0)? | 1 << 12);
    Some(unsigned(size, 12).or_else(shifted)? << 10 | u32::from(operands.imm < 0) << 30)
}

fn split_byte(byte: u32) -> u32 {
    (byte >> 5) << 16 | (byte & 31) << 5
}

/// A number that is zero outside one halfword.
pub fn halfword(value: i64, width: u8) -> Option<u32> {
    let value = if width == 8 { value as u64 } else { (value as u32).into() };
    let place = value.trailing_zeros() / 16 % 4;
    Some(place << 16 | u32::from(u16::try_from(value >> (16 * place)).ok()?))
}

/// A rotated run of ones, repeated with a period that is a power of two.
pub fn logical(value: i64, width: u8) -> Option<u32> {
    let value = if width == 8 { value as u64 } else { u64::from(value as u32) * 0x1_0000_0001 };
    if value == 0 || value == u64::MAX {
        return None;
    }
    // Turned so that a run starts at bit 0, the period is that run and the zeros before it.
    let turn = (value & value.wrapping_add(1)).trailing_zeros() % 64;
    let turned = value.rotate_right(turn);
    let (ones, period) = (turned.trailing_ones(), turned.trailing_ones() + turned.leading_zeros());
    let (rotation, length) =
        (turn.wrapping_neg() & (period - 1), (2 * period).wrapping_neg() & 63 | (ones - 1));
    (value.rotate_right(period) == value).then_some(u32::from(period == 64) << 12 | rotation << 6 | length)
}
