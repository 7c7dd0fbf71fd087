//! Turns a table row and its operands into bytes.
//!
//! A row's encoding starts with a letter for each operand, which says where it goes: `r` ModRM.reg, `m` ModRM.rm,
//! `v` VEX.vvvv, `k` the EVEX mask, `o` the opcode's low bits, `4` the high half of a last byte, and `i`, `d` or `q`
//! an immediate of 1, 4 or 8 bytes. Then come `[prefix.][map.]opcode` and any of these:
//!
//! - `/N`: ModRM.reg is N. `+cc`: the opcode takes a condition. `short=XX`: the opcode for a one-byte immediate.
//! - `vex` (needs AVX2) and `evex` (needs AVX-512): the forms that exist. With neither, it is a legacy instruction.
//! - `w1`: W is set. `w`: it is set at a width of 8 bytes. `l0`, `l1`, `l2`: a fixed length. `wide`: no 128-bit form.
//! - `zeroing`: masked lanes become zero. `byte`: names a byte register. `vsib`: the index is a vector.
//! - `merges`: keeps part of the result's register, which is best cleared first.

use crate::steps::{Address, Reg};
use crate::table::Row;

pub const FIRST_VECTOR: Reg = 16;
pub const FIRST_MASK: Reg = 48;

/// The number that instructions use for a register.
pub fn number(reg: Reg) -> u8 {
    match reg {
        FIRST_MASK.. => reg - FIRST_MASK,
        FIRST_VECTOR.. => reg - FIRST_VECTOR,
        _ => reg,
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Encoding {
    slots: &'static [u8],
    prefix: u8,
    map: u8,
    opcode: u8,
    short_opcode: Option<u8>,
    extension: u8,
    pub length: Option<u8>,
    pub has_vex: bool,
    pub has_evex: bool,
    pub takes_condition: bool,
    pub is_wide: bool,
    pub is_vsib: bool,
    pub merges: bool,
    is_w1: bool,
    pub is_sized: bool,
    is_zeroing: bool,
    is_byte: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    None,
    At(Address<Reg>),
    /// Relative to the next instruction, with a distance to be filled in.
    Relative {
        broadcasts: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Operands {
    pub width: u8,
    /// The result, then the row's inputs.
    pub regs: [Reg; 4],
    pub memory: Memory,
    pub imm: i64,
}

/// The parts of an instruction that its operands decide.
#[derive(Default)]
struct Fields {
    reg: u8,
    vvvv: u8,
    rm: u8,
    index: u8,
    mask: u8,
    has_modrm: bool,
    opcode: u8,
    imm: i64,
    imm_bytes: usize,
}

impl Encoding {
    pub fn parse(text: &'static str) -> Encoding {
        let hex = |digits: &str| u8::from_str_radix(digits, 16).expect("an opcode is hexadecimal");
        let mut words = text.split_ascii_whitespace();
        let [slots, opcode] =
            std::array::from_fn(|_| words.next().expect("an encoding has slots and an opcode"));
        let mut encoding = Encoding { slots: slots.as_bytes(), ..Encoding::default() };
        let mut parts = opcode.rsplit('.');
        encoding.opcode = parts.next().map_or(0, hex);
        for part in parts {
            match ["0f", "0f38", "0f3a"].iter().position(|&map| map == part) {
                Some(map) => encoding.map = map as u8 + 1,
                None => encoding.prefix = hex(part),
            }
        }
        for word in words {
            match word {
                "vex" => encoding.has_vex = true,
                "evex" => encoding.has_evex = true,
                "w" => encoding.is_sized = true,
                "w1" => encoding.is_w1 = true,
                "+cc" => encoding.takes_condition = true,
                "wide" => encoding.is_wide = true,
                "vsib" => encoding.is_vsib = true,
                "merges" => encoding.merges = true,
                "zeroing" => encoding.is_zeroing = true,
                "byte" => encoding.is_byte = true,
                "l0" | "l1" | "l2" => encoding.length = Some(hex(&word[1..])),
                _ => match word.strip_prefix("short=") {
                    Some(opcode) => encoding.short_opcode = Some(hex(opcode)),
                    None => encoding.extension = hex(word.trim_start_matches('/')),
                },
            }
        }
        encoding
    }

    #[inline]
    fn fields(&self, row: &Row, operands: &Operands) -> Fields {
        let condition = if self.takes_condition { operands.imm as u8 } else { 0 };
        let mut fields = Fields {
            reg: self.extension,
            opcode: self.opcode + condition,
            imm: operands.imm,
            ..Fields::default()
        };
        for (operand, &slot) in row.operands.iter().zip(self.slots) {
            let reg = number(operands.regs[operand.input.map_or(0, |input| usize::from(input) + 1)]);
            match slot {
                b'r' => fields.reg = reg,
                b'm' => (fields.rm, fields.has_modrm) = (reg, true),
                b'v' => fields.vvvv = reg,
                b'k' => fields.mask = reg,
                b'o' => (fields.rm, fields.opcode) = (reg, self.opcode + (reg & 7)),
                b'4' => (fields.imm, fields.imm_bytes) = (i64::from(reg) << 4, 1),
                b'i' => fields.imm_bytes = 1,
                b'q' => fields.imm_bytes = 8,
                _ => match self.short_opcode.filter(|_| i8::try_from(operands.imm).is_ok()) {
                    Some(opcode) => (fields.opcode, fields.imm_bytes) = (opcode, 1),
                    None => fields.imm_bytes = 4,
                },
            }
        }
        match operands.memory {
            Memory::None => {}
            Memory::At(address) => {
                (fields.rm, fields.index) = (address.base, address.index.map_or(0, number))
            }
            Memory::Relative { .. } => fields.rm = 0,
        }
        fields
    }

    /// Appends the instruction, and gives the length of its immediate.
    pub fn encode(&self, row: &Row, operands: &Operands, out: &mut Vec<u8>) -> usize {
        let Fields { reg, vvvv, rm, index, mask, has_modrm, opcode, imm, imm_bytes } =
            self.fields(row, operands);
        let broadcasts = matches!(
            operands.memory,
            Memory::At(Address { broadcasts: true, .. }) | Memory::Relative { broadcasts: true }
        );
        let w = u8::from(self.is_w1 || self.is_sized && operands.width == 8);
        let length = self.length.unwrap_or(operands.width / 32);
        let bit = |field: u8, n: u8| field >> n & 1;
        let rxb = bit(reg, 3) << 2 | (bit(index, 3) | bit(rm, 4)) << 1 | bit(rm, 3);
        let pp = match self.prefix {
            0x66 => 1,
            0xf3 => 2,
            0xf2 => 3,
            _ => 0,
        };
        let wvvvv = w << 7 | (!vvvv & 15) << 3 | pp;
        let mut unit = 1;
        if self.has_evex && (!self.has_vex || (reg | vvvv | rm | index) >= 16 || length == 2 || broadcasts) {
            let first = (!rxb & 7) << 5 | bit(!reg, 4) << 4 | self.map;
            let options = u8::from(self.is_zeroing) << 7 | length << 5 | u8::from(broadcasts) << 4;
            out.extend([0x62, first, wvvvv | 4, options | bit(!(vvvv | index), 4) << 3 | mask, opcode]);
            unit = if broadcasts { 4 } else { row.memory.map_or(1, |extent| extent.bytes(operands.width)) };
        } else if self.has_vex && self.map == 1 && w == 0 && rxb & 3 == 0 {
            out.extend([0xc5, bit(!reg, 3) << 7 | wvvvv | length << 2, opcode]);
        } else if self.has_vex {
            out.extend([0xc4, (!rxb & 7) << 5 | self.map, wvvvv | length << 2, opcode]);
        } else {
            out.extend((self.prefix != 0).then_some(self.prefix));
            out.extend((w | rxb != 0 || self.is_byte).then_some(0x40 | w << 3 | rxb));
            out.extend((self.map == 1).then_some(0x0f));
            out.push(opcode);
        }
        match operands.memory {
            Memory::None => out.extend(has_modrm.then_some(0xc0 | (reg & 7) << 3 | rm & 7)),
            Memory::At(address) => encode_address(reg & 7, address, unit.trailing_zeros(), out),
            Memory::Relative { .. } => out.extend([(reg & 7) << 3 | 5, 0, 0, 0, 0]),
        }
        out.extend_from_slice(&imm.to_le_bytes()[..imm_bytes]);
        imm_bytes
    }
}

/// A one-byte displacement counts units of `1 << unit` bytes.
fn encode_address(reg: u8, address: Address<Reg>, unit: u32, out: &mut Vec<u8>) {
    let (base, offset) = (address.base & 7, address.offset);
    let short = i8::try_from(offset >> unit).ok().filter(|_| offset.trailing_zeros() >= unit);
    // Without a displacement, base 5 would mean none; and base 4 announces the index byte.
    let mode = if offset == 0 && base != 5 { 0 } else { 2 - u8::from(short.is_some()) };
    if address.index.is_some() || base == 4 {
        let index = address.index.map_or(4, number) & 7;
        out.extend([mode << 6 | reg << 3 | 4, address.shift << 6 | index << 3 | base]);
    } else {
        out.push(mode << 6 | reg << 3 | base);
    }
    match short {
        _ if mode == 0 => {}
        Some(short) => out.push(short as u8),
        None => out.extend(offset.to_le_bytes()),
    }
}
