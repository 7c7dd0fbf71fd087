//! A table row and its operands as a line of a listing, in Intel's order of operands.

use super::encode::{Encoding, FIRST_MASK, FIRST_VECTOR, Memory, Operands, number};
use crate::steps::Reg;
use crate::table::{Operand, Row};

pub const CONDITIONS: [&str; 16] =
    ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];

/// Stands for a relative address, until its target is named.
pub const RELATIVE: &str = "[rip]";

fn register(reg: Reg, bytes: u8) -> String {
    let (number, is_long) = (number(reg), bytes >= 8);
    match reg {
        0..8 => {
            let name = ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"][usize::from(reg)];
            format!("{}{name}", if is_long { 'r' } else { 'e' })
        }
        8..FIRST_VECTOR => format!("r{number}{}", if is_long { "" } else { "d" }),
        FIRST_VECTOR..FIRST_MASK => format!("{}mm{number}", ['x', 'y', 'z'][usize::from(bytes / 32)]),
        _ => format!("k{number}"),
    }
}

/// Registers are named by the instruction's width, also where it uses a part of one.
pub fn instruction(row: &Row, encoding: &Encoding, operands: &Operands) -> String {
    let show = |operand: &Operand| match operands.memory {
        _ if operand.is_immediate() => operands.imm.to_string(),
        Memory::Relative { .. } if operand.memory.is_some() => RELATIVE.into(),
        Memory::At(address) if operand.memory.is_some() => {
            let scaled =
                |index| format!(" + {}*{}", register(index, operands.width.max(8)), 1 << address.shift);
            let index = address.index.map_or(String::new(), scaled);
            let offset = match address.offset {
                0 => String::new(),
                offset => format!(" {} {}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs()),
            };
            let lanes =
                if address.broadcasts { format!("{{1to{}}}", operands.width / 4) } else { String::new() };
            format!("[{}{index}{offset}]{lanes}", register(address.base, 8))
        }
        _ => {
            let reg = operands.regs[operand.input.map_or(0, |input| usize::from(input) + 1)];
            register(reg, if reg < FIRST_VECTOR && operands.width > 8 { 4 } else { operands.width })
        }
    };
    let mut names = row.mnemonic.split('/');
    let name = if operands.width == 64 { names.next_back() } else { names.next() }.unwrap_or_default();
    let name = match name.strip_suffix('o').filter(|_| encoding.takes_condition) {
        Some(stem) => [stem, CONDITIONS[operands.imm as usize]].concat(),
        None => name.into(),
    };
    format!("    {name} {}", row.operands.iter().map(show).collect::<Vec<_>>().join(", ")).trim_end().into()
}
