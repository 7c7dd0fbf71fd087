//! Register allocation, for every target: one forward scan that keeps the order of the steps.
//!
//! When registers run out, the value whose next use is furthest is evicted. A value that is ever evicted is stored
//! once, right after its definition, so evicting emits nothing and never puts a store into a deeper loop. That also
//! parks what a loop does not use: such values are evicted first, and are not brought back when the loop repeats.
//! At a loop's head its carried values, and as many of its invariants as its own pressure leaves room for, are given
//! registers, which hints then steer their successors back into. A branch's first arm decides where values are at
//! the join. A rare arm comes second, goes out of line, and saves what it evicts at its own start.

mod control;
mod frame;
mod liveness;
mod moves;

use crate::steps::{
    Action, Address, BASE, Condition, ConstantId, Fixed, INDEX, Instruction, NEVER, Position, Reg, Shape,
    Step, Steps, Use, Virtual,
};
use crate::table::{Form, Table};

/// A target's registers and calling convention.
pub struct Registers {
    pub by_class: [u64; 3],
    /// Those that a call leaves as they were.
    pub preserved: u64,
    pub arguments: &'static [Reg],
    pub result: Reg,
    /// Holds the address for a call through a pointer.
    pub callee: Reg,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Reg(Reg),
    /// An index into [`Allocated::slot_offsets`].
    Slot(u32),
    Constant(ConstantId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    None,
    At(Address<Reg>),
    Slot(u32),
    Constant(ConstantId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub shape: Shape,
    pub from: Place,
    pub to: Place,
}

pub type Label = u32;

/// A line of the finished function.
#[derive(Clone, Copy, Debug)]
pub enum Line {
    /// `regs` holds the result, then the row's inputs.
    Run {
        row: u16,
        width: u8,
        regs: [Reg; 4],
        memory: Memory,
        imm: i64,
    },
    /// One end is a register. It leaves the flags alone.
    Move(Move),
    FunctionAddress(Reg, u32),
    Call(u32),
    CallPointer(Reg),
    Return,
    Label(Label),
    /// The head of a loop with no loop in it.
    HotLabel(Label),
    Jump(Option<Condition>, Label),
    /// What follows, up to the next of these, is out of line. None is left in [`Allocated::lines`].
    SwitchSection,
}

pub struct Allocated {
    pub lines: Vec<Line>,
    pub labels: u32,
    /// From the bottom of a frame that is aligned to 64 bytes.
    pub slot_offsets: Vec<u32>,
    pub frame_bytes: u32,
    /// The registers that are written.
    pub written: u64,
    pub has_call: bool,
    /// The widest value, in bytes.
    pub widest: u8,
}

const NO_REG: Reg = Reg::MAX;
const NO_SLOT: u32 = u32::MAX;

/// The place right after a definition, where the value can be stored.
#[derive(Clone, Copy, Default)]
struct Home {
    line: u32,
    position: Position,
    reg: Reg,
}

#[derive(Clone, Copy)]
struct State {
    reg: Reg,
    slot: u32,
    next: Position,
    home: Home,
}

/// The value in each register.
type Contents = [Virtual; 64];

struct Allocator<'a> {
    code: &'a Steps,
    table: &'a Table,
    registers: &'a Registers,
    hints: Vec<Virtual>,
    last_use: Vec<Position>,
    states: Vec<State>,
    contents: Contents,
    occupied: u64,
    written: u64,
    position: Position,
    lines: Vec<Line>,
    labels: u32,
    slots: Vec<frame::Slot>,
    /// Stores to put before the given lines.
    spills: Vec<(u32, Move)>,
    loops: Vec<control::OpenLoop>,
    branches: Vec<control::OpenBranch>,
    is_out_of_line: bool,
    widest: u8,
    has_call: bool,
}

pub fn allocate(mut code: Steps, table: &Table, registers: &Registers) -> Allocated {
    let liveness::Future { first_use, last_use, hints } = liveness::analyse(&mut code);
    let state =
        |next| State { reg: NO_REG, slot: NO_SLOT, next, home: Home { reg: NO_REG, ..Home::default() } };
    let mut allocator = Allocator {
        code: &code,
        table,
        registers,
        hints,
        last_use,
        states: first_use.into_iter().map(state).collect(),
        contents: [Virtual::NONE; 64],
        occupied: 0,
        written: 0,
        position: 0,
        lines: Vec::with_capacity(code.steps.len() * 5 / 4),
        labels: 0,
        slots: Vec::new(),
        spills: Vec::new(),
        loops: Vec::new(),
        branches: Vec::new(),
        is_out_of_line: false,
        widest: code.virtuals.iter().map(|info| info.shape.bytes).max().unwrap_or(0),
        has_call: false,
    };
    code.params.iter().for_each(|&(param, reg)| allocator.define(param, reg));
    for step in &code.steps {
        allocator.position += 1;
        allocator.step(step);
    }
    let Allocator { lines, labels, slots, spills, written, has_call, widest, .. } = allocator;
    let (slot_offsets, frame_bytes) = frame::place_slots(&slots);
    Allocated {
        lines: frame::arrange(lines, spills),
        labels,
        slot_offsets,
        frame_bytes,
        written,
        has_call,
        widest,
    }
}

pub fn members(mut set: u64) -> impl Iterator<Item = Reg> {
    std::iter::from_fn(move || {
        let reg = (set != 0).then(|| set.trailing_zeros() as Reg)?;
        set &= set - 1;
        Some(reg)
    })
}

impl Allocator<'_> {
    fn step(&mut self, step: &Step) {
        match step {
            Step::Run(instruction) => self.run(instruction),
            Step::Copy(result, used) => {
                let reg = self.copy(used.value, *result, 0);
                self.pass(used);
                self.define(*result, reg);
            }
            Step::FunctionAddress(result, function) => {
                let reg = self.take_register(*result, 0);
                self.lines.push(Line::FunctionAddress(reg, *function));
                self.define(*result, reg);
            }
            Step::Fixed(fixed) => self.fixed(fixed),
            Step::Enter(id) => self.enter(&self.code.loops[*id]),
            Step::Repeat(id) => self.repeat(&self.code.loops[*id]),
            Step::Fork(id) => self.fork(&self.code.branches[*id]),
            Step::Else(id) => self.second_arm(&self.code.branches[*id]),
            Step::Join(id) => self.join(&self.code.branches[*id]),
        }
    }

    fn reg(&self, value: Virtual) -> Option<Reg> {
        self.states.get(value.index()).map(|state| state.reg).filter(|&reg| reg != NO_REG)
    }

    fn shape(&self, value: Virtual) -> Shape {
        self.code.virtuals[value.index()].shape
    }

    fn place(&self, value: Virtual) -> Place {
        match (self.reg(value), self.code.virtuals[value.index()].constant) {
            (Some(reg), _) => Place::Reg(reg),
            (None, Some(constant)) => Place::Constant(constant),
            (None, None) => Place::Slot(self.states[value.index()].slot),
        }
    }

    fn hint(&self, value: Virtual) -> Option<Reg> {
        let hint = self.states.get(self.hints.get(value.index())?.index())?;
        Some(hint.home.reg).filter(|&reg| reg != NO_REG)
    }

    fn occupy(&mut self, value: Virtual, reg: Reg) {
        self.states[value.index()].reg = reg;
        self.contents[usize::from(reg)] = value;
        self.occupied |= 1 << reg;
    }

    fn release(&mut self, reg: Reg) {
        let value = std::mem::replace(&mut self.contents[usize::from(reg)], Virtual::NONE);
        self.states[value.index()].reg = NO_REG;
        self.occupied &= !(1 << reg);
    }

    /// Records that the lines so far have put `value` into `reg`.
    fn define(&mut self, value: Virtual, reg: Reg) {
        let state = &mut self.states[value.index()];
        state.home = Home { line: self.lines.len() as u32, position: self.position, reg };
        if state.next != NEVER {
            self.occupy(value, reg);
        }
    }

    /// Moves past a use, and frees what the value held if that was its last.
    fn pass(&mut self, used: &Use) {
        let state = &mut self.states[used.value.index()];
        state.next = used.next;
        if used.next == NEVER {
            if let Some(slot) = self.slots.get_mut(state.slot as usize) {
                slot.end = slot.end.max(self.position);
            }
            if let Some(reg) = self.reg(used.value) {
                self.release(reg);
            }
        }
    }

    fn new_slot(&mut self, shape: Shape, start: Position) -> u32 {
        self.slots.push(frame::Slot { bytes: shape.bytes.max(8), start, end: self.position });
        self.slots.len() as u32 - 1
    }

    /// Whether `value` can be had without a register.
    fn is_saved(&self, value: Virtual) -> bool {
        self.states[value.index()].slot != NO_SLOT || self.code.virtuals[value.index()].constant.is_some()
    }

    fn evict(&mut self, reg: Reg) {
        let value = self.contents[usize::from(reg)];
        if !self.is_saved(value) {
            let (shape, home) = (self.shape(value), self.states[value.index()].home);
            let slot = self.new_slot(shape, home.position);
            self.states[value.index()].slot = slot;
            self.spills.push((home.line, Move { shape, from: Place::Reg(home.reg), to: Place::Slot(slot) }));
        }
        self.release(reg);
    }

    /// Frees a register outside `locked` for `value`.
    fn take_register(&mut self, value: Virtual, locked: u64) -> Reg {
        let class = self.registers.by_class[self.shape(value).class as usize] & !locked;
        let free = class & !self.occupied;
        // The loop will want these back before it repeats.
        let (reserved, end) = self.loops.last().map_or((0, NEVER), |open| (open.reserved, open.end));
        let hinted = self.hint(value).map_or(0, |reg| free & 1 << reg);
        let unreserved = free & !reserved;
        let preferred = [hinted, unreserved & (self.written | !self.registers.preserved), unreserved];
        let reg = preferred.into_iter().find_map(|set| members(set).next()).unwrap_or_else(|| {
            let next = |reg: Reg| self.states[self.contents[usize::from(reg)].index()].next;
            let victim =
                members(class & self.occupied).max_by_key(|&reg| (next(reg), reserved >> reg & 1 == 0));
            match victim.filter(|&reg| free == 0 || next(reg) > end) {
                Some(reg) => {
                    self.evict(reg);
                    reg
                }
                None => members(free).next().expect("an instruction never needs every register"),
            }
        });
        self.written |= 1 << reg;
        reg
    }

    /// Copies `value` to a register that is free for `result`, which may be `value` itself.
    fn copy(&mut self, value: Virtual, result: Virtual, locked: u64) -> Reg {
        let from = self.place(value);
        let reg = self.take_register(result, locked);
        if from != Place::Reg(reg) {
            self.lines.push(Line::Move(Move { shape: self.shape(result), from, to: Place::Reg(reg) }));
        }
        reg
    }

    /// The form that needs the fewest moves and loads.
    fn choose_form(&self, instruction: &Instruction) -> Form {
        let forms = &self.table[instruction.choice].forms;
        if let [only] = forms[..] {
            return only;
        }
        let inputs = &instruction.uses[..BASE];
        let folded = inputs.iter().position(|used| used.value == Virtual::MEMORY).map(|i| i as u8);
        let hint = self.hint(instruction.result);
        let mut best = (u32::MAX, forms[0]);
        for form in forms.iter().filter(|form| folded.is_none() || form.memory == folded) {
            let mut cost = 0;
            for (used, i) in inputs.iter().zip(0..).filter(|(used, _)| used.value.exists()) {
                cost += match (self.reg(used.value), form.tied == Some(i)) {
                    (None, false) if form.memory == Some(i) => 0,
                    (None, _) => 4,
                    (Some(_), true) if used.next != NEVER => 3,
                    (reg, true) => u32::from(hint.is_some() && reg != hint),
                    (Some(_), false) => 0,
                };
            }
            if cost == 0 {
                return *form;
            } else if cost < best.0 {
                best = (cost, *form);
            }
        }
        best.1
    }

    fn run(&mut self, instruction: &Instruction) {
        let Instruction { width, result, ref uses, shift, offset, broadcasts, imm, .. } = *instruction;
        let form = self.choose_form(instruction);
        let mut regs = uses.each_ref().map(|used| self.reg(used.value).unwrap_or(NO_REG));
        let mut locked = regs.iter().filter(|&&reg| reg != NO_REG).fold(0, |set, reg| set | 1u64 << reg);
        let mut memory = Memory::None;
        for (used, i) in uses.iter().zip(0..) {
            if regs[usize::from(i)] != NO_REG || !used.value.exists() || form.tied == Some(i) {
                continue;
            }
            regs[usize::from(i)] = match self.place(used.value) {
                Place::Reg(reg) => reg,
                Place::Slot(slot) if form.memory == Some(i) => {
                    memory = Memory::Slot(slot);
                    continue;
                }
                Place::Constant(constant) if form.memory == Some(i) => {
                    memory = Memory::Constant(constant);
                    continue;
                }
                _ => {
                    let reg = self.copy(used.value, used.value, locked);
                    self.occupy(used.value, reg);
                    locked |= 1 << reg;
                    reg
                }
            };
        }
        if uses[BASE].value.exists() {
            let index = uses[INDEX].value.exists().then_some(regs[INDEX]);
            memory = Memory::At(Address { base: regs[BASE], index, shift, offset, broadcasts });
        }
        let tied = form.tied.map(|i| {
            let used = &uses[usize::from(i)];
            let dying = self.reg(used.value).filter(|_| used.next == NEVER);
            regs[usize::from(i)] = dying.unwrap_or_else(|| self.copy(used.value, result, locked));
            regs[usize::from(i)]
        });
        uses.iter().filter(|used| used.value.exists()).for_each(|used| self.pass(used));
        let target = tied.or_else(|| result.exists().then(|| self.take_register(result, 0)));
        let (a, b) = if form.swaps { (regs[1], regs[0]) } else { (regs[0], regs[1]) };
        let regs = [target.unwrap_or(NO_REG), a, b, regs[2]];
        self.lines.push(Line::Run { row: form.row, width, regs, memory, imm });
        if let Some(reg) = target {
            self.written |= 1 << reg;
            self.define(result, reg);
        }
    }

    fn fixed(&mut self, fixed: &Fixed) {
        let moves =
            fixed.inputs.iter().map(|(used, reg)| self.transfer(used.value, used.value, Place::Reg(*reg)));
        let moves = moves.collect();
        fixed.inputs.iter().for_each(|(used, _)| self.pass(used));
        members(self.occupied & fixed.clobbers).for_each(|reg| self.evict(reg));
        self.shuffle(moves);
        let first = fixed.inputs.first().map_or(NO_REG, |&(_, reg)| reg);
        self.has_call |= matches!(fixed.action, Action::Call(_) | Action::CallPointer);
        self.lines.push(match fixed.action {
            Action::Run(choice, width) => {
                let row = self.table[choice].forms[0].row;
                Line::Run { row, width, regs: [first; 4], memory: Memory::None, imm: 0 }
            }
            Action::Call(function) => Line::Call(function),
            Action::CallPointer => Line::CallPointer(first),
            Action::Return => Line::Return,
        });
        fixed.results.iter().for_each(|&(result, reg)| self.define(result, reg));
    }

    /// The move that makes `value` into `result`, at `to`.
    fn transfer(&self, value: Virtual, result: Virtual, to: Place) -> Move {
        Move { shape: self.shape(result), from: self.place(value), to }
    }
}
