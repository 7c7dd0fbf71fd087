//! Turns a table row and its operands into a word, or into text.
//!
//! A row's first column is its assembly syntax. `O`, `A`, `B` and `C` stand for the registers of those operands,
//! `I` for the immediate, `Q` for it as a condition, `M` or `N` for the address, `D` for its offset and `L` for a label at
//! that distance. `<x/y>` is `y` at a width of 8 bytes and `x` otherwise.
//!
//! The encoding is a word in hexadecimal, then what each operand flips in it: the place of a register's number, or
//! the name of a [`Field`], which `@N` moves up by N bits. `wide=BITS` flips bits at a width of 8 bytes, and
//! `needs=NAME` names an extension.
//!
//! A row that implements `then` follows the one above it, with the same operands. One that implements `or` is tried
//! if a field above cannot hold its operand.

use smallvec::SmallVec;

use super::Fixed;
use crate::steps::{Address, Reg};
use crate::table::Row;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operands {
    pub width: u8,
    /// The result, then the row's inputs.
    pub regs: [Reg; 4],
    /// With a label, only the offset counts.
    pub address: Address<Reg>,
    /// The bytes that the row accesses there. Encoding fills this in.
    pub size: u8,
    pub imm: i64,
}

impl Operands {
    pub const NONE: Operands = Operands { width: 8, regs: [0; 4], address: at(0, 0), size: 0, imm: 0 };

    pub fn bits(&self) -> i64 {
        8 * i64::from(self.width)
    }

    pub fn offset(&self) -> i64 {
        self.address.offset.into()
    }
}

pub const fn at(base: Reg, offset: i32) -> Address<Reg> {
    Address { base, index: None, shift: 0, offset, broadcasts: false }
}

/// The bits for an immediate or an address, if the instruction can hold it.
pub type Field = fn(&Operands) -> Option<u32>;

pub fn unsigned(value: i64, bits: u32) -> Option<u32> {
    (0..1 << bits).contains(&value).then_some(value as u32)
}

pub fn signed(value: i64, bits: u32) -> Option<u32> {
    (-1 << (bits - 1)..1 << (bits - 1)).contains(&value).then_some(value as u32 & ((1 << bits) - 1))
}

pub fn in_units(value: i64, unit: u8) -> Option<i64> {
    (value & i64::from(unit - 1) == 0).then_some(value >> unit.trailing_zeros())
}

/// A shift's amount.
pub fn amount(operands: &Operands) -> Option<u32> {
    (0..operands.bits()).contains(&operands.imm).then_some(operands.imm as u32)
}

/// The byte that fills a 32-bit immediate.
pub fn repeated_byte(operands: &Operands) -> Option<u32> {
    Some(operands.imm as u32 & 255).filter(|byte| byte * 0x0101_0101 == operands.imm as u32)
}

/// The first lane of a shuffle, two bits a lane, if each next lane is `step` further on.
pub fn lanes_in_steps(operands: &Operands, step: i64) -> Option<u32> {
    let pattern = operands.imm;
    (0..4).all(|i| pattern >> (2 * i) & 3 == (pattern + i * step) & 3).then_some(pattern as u32 & 3)
}

/// How a target writes operands.
pub struct Syntax {
    /// Of the letter before it in the row, its number, and the instruction's width.
    pub register: fn(char, u8, u8) -> String,
    pub address: fn(char, Address<Reg>) -> String,
    pub condition: fn(u8) -> &'static str,
}

#[derive(Clone, Copy)]
enum Part {
    /// An index into [`Operands::regs`].
    Register(usize),
    Field(Field),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    First,
    Then,
    Or,
}

pub struct Encoding {
    word: u32,
    pub wide: u32,
    parts: SmallVec<[(Part, u8); 4]>,
    pub link: Link,
    pub feature: Option<&'static str>,
}

impl Encoding {
    pub fn parse(row: &Row, fields: &[(&str, Field)]) -> Encoding {
        let hex = |digits: &str| u32::from_str_radix(digits, 16).expect("bits are hexadecimal");
        let place = |digits: &str| digits.parse().expect("a place is a number");
        let mut words = row.encoding.split_ascii_whitespace();
        let word = hex(words.next().expect("an encoding starts with its word"));
        let parts = row.operands.iter().zip(&mut words).map(|(operand, text)| {
            if operand.class.is_some() {
                return (
                    Part::Register(operand.input.map_or(0, |input| usize::from(input) + 1)),
                    place(text),
                );
            }
            let (name, shift) = text.split_once('@').unwrap_or((text, "0"));
            let field = fields.iter().find(|field| field.0 == name).expect("the target has the field");
            (Part::Field(field.1), place(shift))
        });
        let parts = parts.collect();
        let option = |name| words.clone().find_map(|word| word.strip_prefix(name));
        let link = match row.implements {
            "then" => Link::Then,
            "or" => Link::Or,
            _ => Link::First,
        };
        Encoding { word, wide: option("wide=").map_or(0, hex), parts, link, feature: option("needs=") }
    }

    pub fn encode(&self, operands: &Operands) -> Option<u32> {
        let word = self.word ^ if operands.width == 8 { self.wide } else { 0 };
        self.parts.iter().try_fold(word, |word, &(part, shift)| {
            let bits = match part {
                Part::Register(i) => u32::from(operands.regs[i] & 31),
                Part::Field(field) => field(operands)?,
            };
            Some(word ^ bits << shift)
        })
    }
}

/// An instruction, with what is needed to list it.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    pub bits: u32,
    pub row: u16,
    pub operands: Operands,
}

pub type Words = SmallVec<[Word; 2]>;

impl Fixed {
    /// The instructions of the first alternative, from `row` on, that can hold the operands.
    pub(super) fn encode(&self, mut row: u16, mut operands: Operands) -> Option<Words> {
        let (mut words, mut fits) = (Words::new(), true);
        loop {
            let number = usize::from(row);
            operands.size = self.table.rows[number].memory.map_or(0, |extent| extent.bytes(operands.width));
            match self.encodings[number].encode(&operands) {
                Some(bits) => words.push(Word { bits, row, operands }),
                None => fits = false,
            }
            match self.encodings.get(number + 1).map_or(Link::First, |next| next.link) {
                Link::Then => {}
                Link::Or if !fits => (words, fits) = (Words::new(), true),
                _ => return fits.then_some(words),
            }
            row += 1;
        }
    }

    pub(super) fn text(&self, Word { row, operands, .. }: &Word, label: Option<&str>) -> String {
        let (syntax, mut text) = (&self.description.syntax, String::from("    "));
        let template = self.table.rows[usize::from(*row)].mnemonic;
        let by_width = |piece: &'static str| match piece.split_once('/') {
            Some((narrow, wide)) => [narrow, wide][usize::from(operands.width == 8)],
            None => piece,
        };
        let (before, choice, after) = match template.split_once('<') {
            Some((before, rest)) => rest.split_once('>').map_or((template, "", ""), |(x, y)| (before, x, y)),
            None => (template, "", ""),
        };
        for letter in [before, by_width(choice), after].concat().chars() {
            let piece = match letter {
                'O' | 'A' | 'B' | 'C' => {
                    let reg = operands.regs["OABC".find(letter).unwrap_or(0)];
                    (syntax.register)(text.pop().unwrap_or(' '), reg & 31, operands.width)
                }
                'I' => operands.imm.to_string(),
                'Q' => (syntax.condition)(operands.imm as u8).into(),
                'M' | 'N' => (syntax.address)(letter, operands.address),
                'D' => operands.offset().to_string(),
                'L' => label.map_or_else(|| format!(".{:+}", operands.offset()), String::from),
                _ => letter.into(),
            };
            text += &piece;
        }
        text
    }
}
