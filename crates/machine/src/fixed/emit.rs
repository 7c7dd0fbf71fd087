//! Turns allocated functions into instructions: frames, moves, constants, and addresses of any size.

use cwise_kernel::Op;
use rustc_hash::FxHashMap;

use super::Fixed;
use super::encode::{Operands, Word, at};
use super::layout::{Label, Layout, Reach};
use super::select::vector_kind;
use crate::allocate::{Allocated, Line, Memory, Move, Place, members};
use crate::steps::{Address, ConstantId, Constants, Reg, Shape, Words};
use crate::table::{Class, Kind};
use crate::{Assembler, Code};

/// No page is smaller, so steps of this size cannot pass over the stack's guard page.
const PAGE: u32 = 4096;
/// Instructions are fetched in blocks of this many bytes.
const FETCH_BLOCK: u32 = 16;
/// Constants are placed after this many instructions, so that the nearest form of load usually reaches them.
const POOL_INTERVAL: usize = 1 << 16;

/// What `enter` pushes, at the most: a frame pointer and the return address.
const MOST_ENTRY_BYTES: usize = 16;

pub struct Emitter<'a> {
    isa: &'a Fixed,
    layout: Layout<'a>,
    /// For a load or store, the row that does two neighbouring ones, and the operand that holds the value.
    pairs: Vec<(u16, u16, usize)>,
    /// That of each function so far.
    frames: Vec<usize>,
    first_label: u32,
    /// The constants that are yet to be placed.
    pool: FxHashMap<Words, u32>,
    pooled: Vec<Vec<i32>>,
    first_constant: u32,
    last_pool: usize,
    /// The instruction that was just emitted, with no label after it.
    last: Option<Word>,
    /// The address that the scratch register is known to hold.
    in_scratch: Option<Address<Reg>>,
}

fn kind(shape: Shape) -> Kind {
    if shape.class == Class::General { Kind::I64 } else { vector_kind(shape.bytes) }
}

impl<'a> Emitter<'a> {
    pub fn new(isa: &'a Fixed, lists: bool) -> Self {
        let accesses = [(Op::Load, "load-pair", 0), (Op::Store, "store-pair", 2)];
        let pairs = accesses.into_iter().flat_map(|(op, name, value)| {
            [Kind::I64, Kind::F32s].into_iter().filter_map(move |kind| {
                Some((
                    isa.first_row(isa.table.get(op.into(), kind)),
                    isa.first_row(isa.optional(name, kind)?),
                    value,
                ))
            })
        });
        Emitter {
            isa,
            layout: Layout::new(isa, lists),
            pairs: pairs.collect(),
            frames: vec![],
            first_label: 0,
            pool: FxHashMap::default(),
            pooled: Vec::new(),
            first_constant: 0,
            last_pool: 0,
            last: None,
            in_scratch: None,
        }
    }

    /// The one instruction that does both the last one and `next`.
    fn paired(&self, next: &Word) -> Option<Word> {
        let last = self.last.filter(|last| last.row == next.row)?;
        let &(_, row, value) = self.pairs.iter().find(|pair| pair.0 == next.row)?;
        let (first, second) = (last.operands, next.operands);
        let (one, other) = (first.regs[value], second.regs[value]);
        let is_neighbour =
            at(first.address.base, first.address.offset + i32::from(first.size)) == second.address;
        let is_independent = one != other && one != first.address.base && first.width == second.width;
        let both = Operands { regs: [0, one, other, 0], ..first };
        (is_neighbour && is_independent).then(|| Some(self.isa.encode(row, both)?[0]))?
    }

    /// Emits the row, unless it cannot hold the operands.
    fn attempt(&mut self, row: u16, operands: Operands) -> bool {
        let Some(words) = self.isa.encode(row, operands) else { return false };
        for word in &words {
            let pair = self.paired(word);
            if pair.is_some() {
                self.layout.pop();
            }
            self.last = Some(pair.unwrap_or(*word));
            self.layout.push(pair.as_ref().unwrap_or(word));
        }
        let stale =
            |held: &mut Address<Reg>| [held.base, self.isa.description.scratch].contains(&operands.regs[0]);
        self.in_scratch.take_if(stale);
        true
    }

    fn run(&mut self, row: u16, operands: Operands) {
        assert!(self.attempt(row, operands), "no alternative of row {row} holds {operands:?}");
    }

    fn plain(&mut self, name: &str, regs: [Reg; 4], imm: i64) {
        self.run(self.isa.row(name), Operands { regs, imm, ..Operands::NONE });
    }

    /// Puts `base + offset` into the scratch register, if at most one instruction does that.
    fn point_scratch(&mut self, base: Reg, offset: i32) -> bool {
        let (isa, wanted) = (self.isa, Some(at(base, offset)));
        let add = isa.table.find(Op::Add.into(), Kind::I64, Kind::I64, true).expect("a row for it");
        let operands =
            Operands { regs: [isa.description.scratch, base, 0, 0], imm: offset.into(), ..Operands::NONE };
        let is_done = self.in_scratch == wanted || self.attempt(isa.first_row(add), operands);
        self.in_scratch = wanted.filter(|_| is_done);
        is_done
    }

    /// Emits a row that accesses memory, through the scratch register if it cannot hold its address.
    fn access(&mut self, row: u16, operands: Operands) {
        if self.attempt(row, operands) {
            return;
        }
        let (isa, Address { base, index, shift, offset, .. }) = (self.isa, operands.address);
        let (scratch, with) = (isa.description.scratch, |address| Operands { address, ..operands });
        if index.is_none() {
            for low in [offset & 0xfff, 0] {
                let near = with(at(scratch, low));
                if isa.encode(row, near).is_some() && self.point_scratch(base, offset - low) {
                    return self.run(row, near);
                }
            }
            self.number(scratch, offset.into(), 8);
            if self.attempt(row, with(Address { index: Some(scratch), ..at(base, 0) })) {
                return;
            }
        }
        let regs = [scratch, base, index.unwrap_or(scratch), 0];
        self.plain(if shift == 0 { "add" } else { "add+shl" }, regs, shift.into());
        self.run(row, with(at(scratch, 0)));
    }

    fn number(&mut self, reg: Reg, value: i64, width: u8) {
        for (name, width, imm) in (self.isa.description.constant)(value, width) {
            self.run(self.isa.row(name), Operands { width, regs: [reg; 4], imm, ..Operands::NONE });
        }
    }

    /// The layout, for something that control may reach from elsewhere or that may use the scratch register.
    fn mark(&mut self) -> &mut Layout<'a> {
        (self.last, self.in_scratch) = (None, None);
        &mut self.layout
    }

    fn load_constant(&mut self, reg: Reg, shape: Shape, id: ConstantId, constants: &Constants) {
        let words = &constants.words[id.0 as usize][..usize::from(shape.bytes / 4)];
        if shape.class == Class::General {
            let low = i64::from(words[0]);
            let value = words.get(1).map_or(low, |&high| i64::from(high) << 32 | low & 0xffff_ffff);
            return self.number(reg, value, shape.bytes);
        }
        let row = self.isa.first_row(self.isa.table.named("constant", Kind::I32s));
        let operands = Operands { width: 16, regs: [reg; 4], imm: words[0].into(), ..Operands::NONE };
        if words.iter().any(|&word| word != words[0]) || !self.attempt(row, operands) {
            let number = *self.pool.entry(words.into()).or_insert_with(|| {
                self.pooled.push(words.into());
                self.first_constant + self.pooled.len() as u32 - 1
            });
            self.mark().reach(Reach::Load(reg, kind(shape)), Label::Constant(number));
        }
    }

    fn place_pool(&mut self) {
        let mut pooled: Vec<_> =
            std::mem::take(&mut self.pooled).into_iter().zip(self.first_constant..).collect();
        // The widest first, so that all are aligned.
        pooled.sort_by_key(|(words, _)| std::cmp::Reverse(words.len()));
        self.mark().align(16);
        for (words, number) in &pooled {
            self.layout.place(Label::Constant(*number));
            words.iter().for_each(|&word| self.layout.data(word as u32));
        }
        self.pool.clear();
        (self.first_constant, self.last_pool) =
            (self.first_constant + pooled.len() as u32, self.layout.len());
    }

    fn on_stack(&mut self, op: Op, shape: Shape, reg: Reg, offset: u32) {
        let row = self.isa.first_row(self.isa.table.get(op.into(), kind(shape)));
        let width = if shape.class == Class::General { 8 } else { shape.bytes };
        let address = at(self.isa.description.stack, offset as i32);
        self.access(row, Operands { width, regs: [reg; 4], address, ..Operands::NONE });
    }

    /// The registers that the function must restore, each with its place in the frame, and the place of the slots.
    fn saved(&self, function: &Allocated) -> (Vec<(Shape, Reg, u32)>, u32) {
        let (description, mut saved) = (self.isa.description, Vec::new());
        let mut end = description.frame_header;
        for (class, bytes) in [(Class::Vector, 16), (Class::General, 8)] {
            for reg in
                members(function.written & description.saved & description.registers.by_class[class as usize])
            {
                saved.push((Shape { class, bytes }, reg, end));
                end += u32::from(bytes);
            }
        }
        (saved, end.next_multiple_of(16))
    }

    fn transfer(&mut self, Move { shape, from, to }: Move, slot: impl Fn(u32) -> u32, constants: &Constants) {
        match (from, to) {
            (Place::Constant(id), Place::Reg(reg)) => self.load_constant(reg, shape, id, constants),
            (Place::Reg(from), Place::Reg(to)) => self.plain(
                if shape.class == Class::General { "move" } else { "move-vector" },
                [to, from, 0, 0],
                0,
            ),
            (Place::Slot(from), Place::Reg(to)) => self.on_stack(Op::Load, shape, to, slot(from)),
            (Place::Reg(from), Place::Slot(to)) => self.on_stack(Op::Store, shape, from, slot(to)),
            _ => unreachable!("a move has a register at one end"),
        }
    }
}

impl Assembler for Emitter<'_> {
    /// From the stack pointer up, a frame holds the convention's header, the saved registers and the slots.
    fn function(&mut self, function: &Allocated, constants: &Constants) {
        let (number, first_label, (saved, slots)) =
            (self.frames.len() as u32, self.first_label, self.saved(function));
        let local = |label| Label::Local(first_label + label);
        self.mark().align(FETCH_BLOCK);
        self.mark().place(Label::Function(number));
        self.plain("enter", [0; 4], 0);
        let frame = slots + function.frame_bytes.next_multiple_of(16);
        for done in (0..frame).step_by(PAGE as usize) {
            self.plain("grow-stack", [0; 4], PAGE.min(frame - done).into());
        }
        saved.iter().for_each(|&(shape, reg, offset)| self.on_stack(Op::Store, shape, reg, offset));
        for line in &function.lines {
            match *line {
                Line::Run { row, width, regs, memory, imm } => {
                    let operands = Operands { width, regs, imm, ..Operands::NONE };
                    match memory {
                        Memory::At(address) => self.access(row, Operands { address, ..operands }),
                        _ if self.isa.table.rows[usize::from(row)].operands.is_empty() => {
                            // It writes registers that it does not name.
                            self.mark();
                            self.run(row, operands)
                        }
                        _ => self.run(row, operands),
                    }
                }
                Line::Move(step) => {
                    self.transfer(step, |slot| slots + function.slot_offsets[slot as usize], constants)
                }
                Line::FunctionAddress(reg, callee) => {
                    self.mark().reach(Reach::Address(reg), Label::Function(callee))
                }
                Line::Call(callee) => self.mark().reach(Reach::Call, Label::Function(callee)),
                Line::CallPointer(reg) => {
                    self.mark();
                    self.plain("call-register", [reg; 4], 0);
                }
                Line::Return => {
                    saved
                        .iter()
                        .for_each(|&(shape, reg, offset)| self.on_stack(Op::Load, shape, reg, offset));
                    self.plain("leave", [0; 4], 0);
                }
                Line::Label(label) => self.mark().place(local(label)),
                Line::HotLabel(label) => {
                    self.mark().align(FETCH_BLOCK);
                    self.mark().place(local(label));
                }
                Line::Jump(condition, label) => self.mark().reach(Reach::Jump(condition), local(label)),
                Line::SwitchSection => {}
            }
        }
        self.mark().place(Label::End(number));
        self.first_label = first_label + function.labels;
        self.frames.push(MOST_ENTRY_BYTES + frame as usize);
        if self.layout.len() - self.last_pool > POOL_INTERVAL {
            self.place_pool();
        }
    }

    fn finish(mut self: Box<Self>) -> (Code, Vec<String>) {
        self.place_pool();
        self.layout.finish(self.frames)
    }
}
