//! Lays out allocated functions as bytes: frames, jumps, and the pool of constants after them.

use std::ops::Range;

use cwise_kernel::Op;
use rustc_hash::FxHashMap;

use super::encode::{Memory, Operands};
use super::text::{self, CONDITIONS};
use super::{RAX, RSP, X86};
use crate::allocate::{self, Allocated, Label, Line, Move, Place, members};
use crate::steps::{Address, Condition, ConstantId, Constants, Reg, Shape, Words};
use crate::table::{ChoiceId, Class, Kind, OpId};
use crate::{Assembler, Code};

const PAGE: u32 = 4096;
/// Decoded instructions are cached by lines of this many bytes.
const FETCH_LINE: usize = 32;
const TRAP: u8 = 0xcc;

/// A 32-bit distance that counts from `trailing` bytes after its own end.
struct Reference<T> {
    at: usize,
    trailing: usize,
    target: T,
}

impl<T> Reference<T> {
    fn resolve(&self, bytes: &mut [u8], address: usize) {
        let distance = address.wrapping_sub(self.at + 4 + self.trailing) as i32;
        bytes[self.at..][..4].copy_from_slice(&distance.to_le_bytes());
    }
}

pub struct Emitter<'a> {
    isa: &'a X86,
    move_op: OpId,
    constant_op: OpId,
    bytes: Vec<u8>,
    functions: Vec<Range<usize>>,
    frames: Vec<usize>,
    calls: Vec<Reference<u32>>,
    pool: Vec<u8>,
    pool_offsets: FxHashMap<Words, usize>,
    pool_references: Vec<Reference<usize>>,
    labels: Vec<Option<usize>>,
    jumps: Vec<Reference<Label>>,
    /// For a listing: the lines of this function, and the text of those before it.
    lines: Option<Vec<String>>,
    texts: Vec<String>,
}

fn stack(offset: u32) -> Memory {
    Memory::At(Address { base: RSP, index: None, shift: 0, offset: offset as i32, broadcasts: false })
}

fn is_uniform(words: &[i32]) -> bool {
    words.iter().all(|&word| word == words[0])
}

impl<'a> Emitter<'a> {
    pub fn new(isa: &'a X86, lists: bool) -> Self {
        Emitter {
            isa,
            move_op: isa.table.op("move").expect("a row for it"),
            constant_op: isa.table.op("constant").expect("a row for it"),
            bytes: Vec::new(),
            functions: Vec::new(),
            frames: Vec::new(),
            calls: Vec::new(),
            pool: Vec::new(),
            pool_offsets: FxHashMap::default(),
            pool_references: Vec::new(),
            labels: Vec::new(),
            jumps: Vec::new(),
            lines: lists.then(Vec::new),
            texts: Vec::new(),
        }
    }

    fn list(&mut self, line: impl FnOnce() -> String) {
        if let Some(lines) = &mut self.lines {
            lines.push(line());
        }
    }

    /// Says what the last instruction's relative address refers to.
    fn name_target(&mut self, name: impl FnOnce() -> String) {
        if let Some(line) = self.lines.as_mut().and_then(|lines| lines.last_mut()) {
            *line = line.replace(text::RELATIVE, &name());
        }
    }

    fn place(&mut self, label: Label) {
        let function = self.functions.len();
        self.list(|| format!(".L{function}_{label}:"));
        self.labels[label as usize] = Some(self.bytes.len());
    }

    fn encode(&mut self, row: u16, operands: Operands) -> usize {
        let (isa, row) = (self.isa, usize::from(row));
        self.list(|| text::instruction(&isa.table.rows[row], &isa.encodings[row], &operands));
        self.isa.encodings[row].encode(&self.isa.table.rows[row], &operands, &mut self.bytes)
    }

    fn row(&self, choice: ChoiceId) -> u16 {
        self.isa.table[choice].forms[0].row
    }

    /// Emits one of the 64-bit instructions that frames are made of.
    fn plain(&mut self, name: &str, result: Reg, input: Reg, memory: Memory) {
        let row = self.row(self.isa.table.named(name, Kind::I64));
        self.encode(row, Operands { width: 8, regs: [result, input, input, input], memory, imm: 0 });
    }

    fn adjust_stack(&mut self, op: Op, imm: i64) {
        let choice = self.isa.table.find(op.into(), Kind::I64, Kind::I64, true).expect("a row for it");
        self.encode(self.row(choice), Operands { width: 8, regs: [RSP; 4], memory: Memory::None, imm });
    }

    fn reference<T>(&self, trailing: usize, target: T) -> Reference<T> {
        Reference { at: self.bytes.len() - trailing - 4, trailing, target }
    }

    /// Emits an instruction that reads these words.
    fn encode_with_constant(&mut self, row: u16, operands: Operands, words: &[i32]) {
        let offset = *self.pool_offsets.entry(words.into()).or_insert_with(|| {
            let offset = self.pool.len().next_multiple_of(size_of_val(words));
            self.pool.resize(offset, 0);
            self.pool.extend(words.iter().flat_map(|word| word.to_le_bytes()));
            offset
        });
        let trailing = self.encode(row, operands);
        self.name_target(|| format!("constant {words:x?}"));
        self.pool_references.push(self.reference(trailing, offset));
    }

    fn clear(&mut self, reg: Reg) {
        let row = self.row(self.isa.table.get(Op::Xor.into(), Kind::F32s));
        self.encode(row, Operands { width: 16, regs: [reg; 4], memory: Memory::None, imm: 0 });
    }

    fn load_constant(&mut self, reg: Reg, shape: Shape, id: ConstantId, constants: &Constants) {
        let (table, words) =
            (&self.isa.table, &constants.words[id.0 as usize][..usize::from(shape.bytes / 4)]);
        let memory = Memory::Relative { broadcasts: false };
        let operands = Operands { width: shape.bytes, regs: [reg; 4], memory, imm: 0 };
        if shape.class == Class::General {
            let imm = i64::from(words[0] as u32) | words.get(1).map_or(0, |&high| i64::from(high) << 32);
            let choice = match (u32::try_from(imm), i32::try_from(imm)) {
                (Ok(_), _) => table.get(self.constant_op, Kind::I32),
                (_, Ok(_)) => table.get(self.constant_op, Kind::I64),
                _ => table.named("long-constant", Kind::I64),
            };
            self.encode(self.row(choice), Operands { memory: Memory::None, imm, ..operands });
        } else if shape.class == Class::Vector && words.iter().all(|&word| word == 0) {
            self.clear(reg);
        } else if words.len() >= 4 && is_uniform(words) {
            self.encode_with_constant(
                self.row(table.get(Op::Splat.into(), Kind::F32)),
                operands,
                &words[..1],
            );
        } else {
            self.encode_with_constant(self.row(table.get(Op::Load.into(), kind(shape))), operands, words);
        }
    }

    fn transfer(&mut self, Move { shape, from, to }: Move, function: &Allocated, constants: &Constants) {
        let (table, slot) = (&self.isa.table, |slot: u32| stack(function.slot_offsets[slot as usize]));
        let (choice, regs, memory) = match (from, to) {
            (Place::Constant(id), Place::Reg(reg)) => return self.load_constant(reg, shape, id, constants),
            (Place::Reg(from), Place::Reg(to)) => {
                let kind = if shape.class == Class::Vector { Kind::F32s } else { kind(shape) };
                (table.get(self.move_op, kind), [to, from, from, from], Memory::None)
            }
            (Place::Slot(from), Place::Reg(to)) => {
                (table.get(Op::Load.into(), kind(shape)), [to; 4], slot(from))
            }
            (Place::Reg(from), Place::Slot(to)) => {
                (table.get(Op::Store.into(), kind(shape)), [from; 4], slot(to))
            }
            _ => unreachable!("a move has a register at one end"),
        };
        self.encode(self.row(choice), Operands { width: shape.bytes, regs, memory, imm: 0 });
    }

    fn pad_to_line(&mut self) {
        const NOPS: [&[u8]; 8] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        while !self.bytes.len().is_multiple_of(FETCH_LINE) {
            let missing = FETCH_LINE - self.bytes.len() % FETCH_LINE;
            self.bytes.extend_from_slice(NOPS[missing.min(NOPS.len()) - 1]);
        }
    }

    fn jump(&mut self, condition: Option<Condition>, label: Label) {
        let (name, function) =
            (condition.map_or("mp", |code| CONDITIONS[usize::from(code)]), self.functions.len());
        self.list(|| format!("    j{name} .L{function}_{label}"));
        let back = self.labels[label as usize].map(|target| self.bytes.len() + 2 - target);
        if let Some(back @ ..=128) = back {
            self.bytes.extend([condition.map_or(0xeb, |code| 0x70 + code), (back as u8).wrapping_neg()]);
            return;
        }
        match condition {
            Some(code) => self.bytes.extend([0x0f, 0x80 + code, 0, 0, 0, 0]),
            None => self.bytes.extend([0xe9, 0, 0, 0, 0]),
        }
        self.jumps.push(self.reference(0, label));
    }

    fn saved_registers(&self, function: &Allocated) -> u64 {
        function.written & self.isa.registers.preserved
    }

    /// The frame is aligned to 64 bytes, and the stack pointer from before lies above it.
    fn prologue(&mut self, function: &Allocated) {
        members(self.saved_registers(function)).for_each(|reg| self.plain("push", reg, reg, Memory::None));
        // The return address, and the registers.
        let mut bytes = 8 + 8 * self.saved_registers(function).count_ones();
        if function.frame_bytes > 0 || function.has_call {
            self.plain("move", RAX, RSP, Memory::None);
            self.adjust_stack(Op::And, -64);
            let mut rest = (function.frame_bytes + 8).next_multiple_of(64);
            bytes += 56 + rest;
            while rest > PAGE / 2 {
                // No page is skipped, so the stack's guard page cannot be.
                self.adjust_stack(Op::Sub, (PAGE / 2).into());
                self.plain("store", RAX, RAX, stack(0));
                rest -= PAGE / 2;
            }
            self.adjust_stack(Op::Sub, rest.into());
            self.plain("store", RAX, RAX, stack(function.frame_bytes));
        }
        self.frames.push(bytes as usize);
    }

    fn epilogue(&mut self, function: &Allocated) {
        if function.frame_bytes > 0 || function.has_call {
            self.plain("load", RSP, RSP, stack(function.frame_bytes));
        }
        let saved = self.saved_registers(function);
        (0..16)
            .rev()
            .filter(|reg| saved >> reg & 1 == 1)
            .for_each(|reg| self.plain("pop", reg, reg, Memory::None));
        self.leave_vectors(function);
        self.plain("return", RAX, RAX, Memory::None);
    }

    /// C code that uses SSE is slow while the upper halves of registers are in use.
    fn leave_vectors(&mut self, function: &Allocated) {
        if function.widest >= 16 {
            self.plain("clear-upper", RAX, RAX, Memory::None);
        }
    }

    fn line(&mut self, line: &Line, function: &Allocated, constants: &Constants) {
        match *line {
            Line::Run { row, width, regs, memory, imm } => {
                let encoding = &self.isa.encodings[usize::from(row)];
                if encoding.merges {
                    self.clear(regs[0]);
                }
                let memory = match memory {
                    allocate::Memory::None => Memory::None,
                    allocate::Memory::At(address) => Memory::At(address),
                    allocate::Memory::Slot(slot) => stack(function.slot_offsets[slot as usize]),
                    allocate::Memory::Constant(id) => {
                        let words = &constants.words[id.0 as usize][..];
                        let can_broadcast =
                            self.isa.has_avx512 && self.isa.table.rows[usize::from(row)].broadcasts;
                        let broadcasts = can_broadcast && is_uniform(words);
                        let operands = Operands { width, regs, memory: Memory::Relative { broadcasts }, imm };
                        return self.encode_with_constant(
                            row,
                            operands,
                            if broadcasts { &words[..1] } else { words },
                        );
                    }
                };
                self.encode(row, Operands { width, regs, memory, imm });
            }
            Line::Move(step) => self.transfer(step, function, constants),
            Line::FunctionAddress(reg, callee) => {
                self.plain("address", reg, reg, Memory::Relative { broadcasts: false });
                self.name_target(|| format!("[rip + function_{callee}]"));
                self.calls.push(self.reference(0, callee));
            }
            Line::Call(callee) => {
                self.list(|| format!("    call function_{callee}"));
                self.bytes.extend([0xe8, 0, 0, 0, 0]);
                self.calls.push(self.reference(0, callee));
            }
            Line::CallPointer(reg) => {
                self.leave_vectors(function);
                self.plain("call", reg, reg, Memory::None);
            }
            Line::Return => self.epilogue(function),
            Line::Label(label) => self.place(label),
            Line::HotLabel(label) => {
                self.pad_to_line();
                self.place(label);
            }
            Line::Jump(condition, label) => self.jump(condition, label),
            Line::SwitchSection => {}
        }
    }

    /// Emits the comparison and jump that end a loop. On Skylake they are slow if they reach the end of a line.
    fn loop_end(&mut self, pair: &[Line], function: &Allocated, constants: &Constants) {
        let (start, references, jumps) = (self.bytes.len(), self.pool_references.len(), self.jumps.len());
        pair.iter().for_each(|line| self.line(line, function, constants));
        if start / FETCH_LINE != self.bytes.len() / FETCH_LINE {
            self.bytes.truncate(start);
            self.pool_references.truncate(references);
            self.jumps.truncate(jumps);
            self.pad_to_line();
            let listed = self.lines.take();
            pair.iter().for_each(|line| self.line(line, function, constants));
            self.lines = listed;
        }
    }
}

/// The kind by which a register is loaded and stored.
fn kind(shape: Shape) -> Kind {
    match (shape.class, shape.bytes) {
        (Class::General, _) => Kind::I64,
        (Class::Mask, _) => Kind::Bools,
        (Class::Vector, 4) => Kind::F32,
        (Class::Vector, 8) => Kind::F64,
        (Class::Vector, _) => Kind::F32s,
    }
}

impl Assembler for Emitter<'_> {
    fn function(&mut self, function: &Allocated, constants: &Constants) {
        let start = self.bytes.len().next_multiple_of(FETCH_LINE);
        self.bytes.resize(start, TRAP);
        self.labels = vec![None; function.labels as usize];
        self.list(|| "    endbr64".into());
        self.bytes.extend(super::LANDING_PAD);
        self.prologue(function);
        let mut lines = &function.lines[..];
        while let [line, rest @ ..] = lines {
            if let [Line::Run { .. }, Line::Jump(Some(_), label), rest @ ..] = lines
                && self.labels[*label as usize].is_some()
            {
                self.loop_end(&lines[..2], function, constants);
                lines = rest;
            } else {
                self.line(line, function, constants);
                lines = rest;
            }
        }
        for jump in self.jumps.drain(..) {
            jump.resolve(&mut self.bytes, self.labels[jump.target as usize].expect("every label is placed"));
        }
        self.functions.push(start..self.bytes.len());
        self.texts.extend(self.lines.as_mut().map(|lines| std::mem::take(lines).join("\n") + "\n"));
    }

    fn finish(self: Box<Self>) -> (Code, Vec<String>) {
        let Emitter { mut bytes, functions, frames, calls, pool, pool_references, texts, .. } = *self;
        let pool_start = bytes.len().next_multiple_of(64);
        bytes.resize(pool_start, TRAP);
        bytes.extend(pool);
        // An instruction may be wider than the constant of which it uses the low lanes.
        bytes.extend([0; 64]);
        calls.iter().for_each(|call| call.resolve(&mut bytes, functions[call.target as usize].start));
        pool_references.iter().for_each(|load| load.resolve(&mut bytes, pool_start + load.target));
        (Code { bytes, functions, frames }, texts)
    }
}
