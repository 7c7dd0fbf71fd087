//! Allocation where control flow splits and meets.

use smallvec::SmallVec;

use super::moves::Moves;
use super::{Allocator, Contents, Home, Label, Line, Move, NO_SLOT, Place, members};
use crate::steps::{Branch, Loop, NEVER, Position, Reg, Use, Virtual};

pub struct OpenLoop {
    head: Label,
    /// What the registers hold at the head, apart from the carried values.
    contents: Contents,
    carried: Vec<Place>,
    /// The registers of the carried values and invariants.
    pub reserved: u64,
    pub end: Position,
}

pub struct OpenBranch {
    second: Label,
    join: Label,
    /// What the registers hold at the fork and then, once the first arm is done, at the join.
    contents: Contents,
    results: Vec<Place>,
    goes_out_of_line: bool,
    /// The values that an arm out of line saves for itself if it must, with their true homes.
    rehomed: Vec<(Virtual, Home)>,
    second_starts: usize,
}

/// Registers of a class that are left for the body when there are too many carried values for all to have one.
const WORKING_REGISTERS: u32 = 3;

impl Allocator<'_> {
    fn label(&mut self) -> Label {
        self.labels += 1;
        self.labels - 1
    }

    fn class_sizes(&self) -> [u32; 3] {
        self.registers.by_class.map(u64::count_ones)
    }

    /// Finds places for `values`, which begin as `sources`, and the moves that fill them. Values that are not
    /// used after `until` need not survive that.
    fn receive(
        &mut self,
        values: &[Virtual],
        sources: &[Use],
        until: Position,
        locked: &mut u64,
    ) -> (Vec<Place>, Moves) {
        let from: Vec<Place> = sources.iter().map(|source| self.place(source.value)).collect();
        sources.iter().for_each(|source| self.pass(source));
        for reg in members(self.occupied) {
            if self.last_use[self.contents[usize::from(reg)].index()] <= until {
                self.release(reg);
            }
        }
        let mut room = self.class_sizes();
        let mut counts = [0; 3];
        values.iter().for_each(|&value| counts[self.shape(value).class as usize] += 1);
        for (room, count) in room.iter_mut().zip(counts).filter(|(room, count)| *count >= **room) {
            *room = count.min(room.saturating_sub(WORKING_REGISTERS));
        }
        // Those that can stay where they are choose first.
        let mut places = vec![None; values.len()];
        for stays in [true, false] {
            for (i, &value) in values.iter().enumerate() {
                let room = &mut room[self.shape(value).class as usize];
                let reg = match from[i] {
                    _ if places[i].is_some() || *room == 0 => continue,
                    Place::Reg(reg) if (self.occupied | *locked) >> reg & 1 == 0 => reg,
                    _ if stays => continue,
                    _ => self.take_register(value, *locked),
                };
                (*room, *locked, places[i]) = (*room - 1, *locked | 1 << reg, Some(Place::Reg(reg)));
            }
        }
        let mut moves = Moves::new();
        for ((&value, from), place) in values.iter().zip(from).zip(places) {
            let shape = self.shape(value);
            let to = place.unwrap_or_else(|| Place::Slot(self.new_slot(shape, self.position)));
            moves.push(Move { shape, from, to });
        }
        (moves.iter().map(|step| step.to).collect(), moves)
    }

    fn define_all(&mut self, values: &[Virtual], places: &[Place]) {
        for (&value, &place) in values.iter().zip(places) {
            match place {
                Place::Reg(reg) => self.define(value, reg),
                Place::Slot(slot) => {
                    self.states[value.index()].slot = slot;
                    self.slots[slot as usize].end = self.position;
                }
                Place::Constant(_) => unreachable!("nothing is received in a constant"),
            }
        }
    }

    /// Puts the live values of `contents` into their registers, and nothing into the others.
    fn restore(&mut self, contents: &Contents) {
        members(self.occupied).for_each(|reg| self.release(reg));
        for (&value, reg) in contents.iter().zip(0..) {
            if value.exists() && self.states[value.index()].next != NEVER {
                self.occupy(value, reg);
            }
        }
    }

    pub(super) fn enter(&mut self, body: &Loop) {
        let sizes = self.class_sizes();
        let mut wishes = [0; 3];
        let wanted = body.invariants.iter().filter(|(_, worth)| *worth > 0 && !body.has_call);
        wanted.clone().for_each(|(used, _)| wishes[self.shape(used.value).class as usize] += 1);
        let mut room: [u32; 3] = std::array::from_fn(|class| {
            let room = sizes[class].saturating_sub(body.pressure[class]);
            // Those that are left out need a register to pass through.
            room.saturating_sub(u32::from(wishes[class] > room))
        });
        let mut kept = SmallVec::<[(Virtual, Place); 16]>::new();
        for (used, _) in wanted {
            let room = &mut room[self.shape(used.value).class as usize];
            if *room > 0 {
                *room -= 1;
                kept.push((used.value, self.place(used.value)));
            }
        }
        let is_kept = |value: Virtual| kept.iter().any(|&(other, _)| other == value);
        let mut reserved = 0;
        let (carried, mut moves) = self.receive(&body.params, &body.inits, self.position, &mut reserved);
        for (used, _) in &body.invariants {
            match self.reg(used.value) {
                Some(reg) if is_kept(used.value) => reserved |= 1 << reg,
                Some(reg) => self.evict(reg),
                None => {}
            }
        }
        for &(value, from) in &kept {
            if self.reg(value).is_none() {
                let reg = self.take_register(value, reserved);
                self.occupy(value, reg);
                reserved |= 1 << reg;
                moves.push(Move { shape: self.shape(value), from, to: Place::Reg(reg) });
            }
        }
        self.shuffle(moves);
        let (head, contents) = (self.label(), self.contents);
        self.lines.push(if body.has_loop || body.has_call {
            Line::Label(head)
        } else {
            Line::HotLabel(head)
        });
        self.define_all(&body.params, &carried);
        self.loops.push(OpenLoop { head, contents, carried, reserved, end: body.end });
    }

    pub(super) fn repeat(&mut self, body: &Loop) {
        let OpenLoop { head, mut contents, carried, reserved, .. } = self.loops.pop().expect("loops nest");
        let nexts = body.nexts.iter().zip(&body.params).zip(&carried);
        let mut moves: Moves =
            nexts.map(|((next, &param), &to)| self.transfer(next.value, param, to)).collect();
        for (value, reg) in contents.iter_mut().zip(0..).filter(|(value, _)| value.exists()) {
            if reserved >> reg & 1 == 1 || self.reg(*value).is_some() {
                moves.push(self.transfer(*value, *value, Place::Reg(reg)));
            } else {
                *value = Virtual::NONE;
            }
        }
        self.shuffle(moves);
        self.lines.push(Line::Jump(Some(body.repeat), head));
        body.nexts
            .iter()
            .chain(body.invariants.iter().map(|(used, _)| used))
            .for_each(|used| self.pass(used));
        self.restore(&contents);
        self.define_all(&body.results, &carried);
    }

    pub(super) fn fork(&mut self, branch: &Branch) {
        let (second, join) = (self.label(), self.label());
        self.lines.push(Line::Jump(Some(branch.skip), second));
        self.branches.push(OpenBranch {
            second,
            join,
            contents: self.contents,
            results: Vec::new(),
            goes_out_of_line: branch.second_is_rare && !self.is_out_of_line,
            rehomed: Vec::new(),
            second_starts: 0,
        });
    }

    pub(super) fn second_arm(&mut self, branch: &Branch) {
        let mut open = self.branches.pop().expect("branches nest");
        let (results, moves) = self.receive(&branch.results, &branch.yields[0], branch.end, &mut 0);
        self.shuffle(moves);
        for (result, place) in branch.results.iter().zip(&results) {
            if let Place::Reg(reg) = *place {
                // The second arm's hints point here.
                self.states[result.index()].home.reg = reg;
            }
        }
        let at_fork = std::mem::replace(&mut open.contents, self.contents);
        self.restore(&at_fork);
        self.lines.push(if open.goes_out_of_line {
            Line::SwitchSection
        } else {
            Line::Jump(None, open.join)
        });
        self.lines.push(Line::Label(open.second));
        if open.goes_out_of_line {
            self.is_out_of_line = true;
            for reg in members(self.occupied) {
                let value = self.contents[usize::from(reg)];
                if !self.is_saved(value) {
                    let home = Home { line: self.lines.len() as u32, position: self.position, reg };
                    open.rehomed.push((value, std::mem::replace(&mut self.states[value.index()].home, home)));
                }
            }
        }
        self.branches.push(OpenBranch { results, second_starts: self.lines.len(), ..open });
    }

    pub(super) fn join(&mut self, branch: &Branch) {
        let mut open = self.branches.pop().expect("branches nest");
        let yields = branch.yields[1].iter().zip(&branch.results).zip(&open.results);
        let mut moves: Moves =
            yields.map(|((used, &result), &to)| self.transfer(used.value, result, to)).collect();
        branch.yields[1].iter().for_each(|used| self.pass(used));
        let reserved = self.loops.last().map_or(0, |open| open.reserved);
        for (value, reg) in open.contents.iter_mut().zip(0 as Reg..).filter(|(value, _)| value.exists()) {
            let is_worth_loading = open.goes_out_of_line || reserved >> reg & 1 == 1;
            if self.states[value.index()].next != NEVER && (is_worth_loading || self.reg(*value).is_some()) {
                moves.push(self.transfer(*value, *value, Place::Reg(reg)));
            } else {
                *value = Virtual::NONE;
            }
        }
        self.shuffle(moves);
        if open.goes_out_of_line {
            self.lines.extend([Line::Jump(None, open.join), Line::SwitchSection]);
            self.is_out_of_line = false;
        } else if self.lines.len() == open.second_starts {
            self.lines[open.second_starts - 2] = Line::Label(open.join);
        }
        for (value, home) in open.rehomed {
            let state = &mut self.states[value.index()];
            if let Some(slot) = self.slots.get_mut(state.slot as usize) {
                slot.end = self.position;
            }
            (state.home, state.slot) = (home, NO_SLOT);
        }
        self.lines.push(Line::Label(open.join));
        self.restore(&open.contents);
        self.define_all(&branch.results, &open.results);
    }
}
