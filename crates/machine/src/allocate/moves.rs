//! Turns moves that happen at once into a sequence.

use rustc_hash::FxHashMap;

use super::{Allocator, Line, Move, Place, members};
use crate::steps::{Reg, Shape};
use crate::table::Class;

pub type Moves = Vec<Move>;

fn register_set(place: Place) -> u64 {
    if let Place::Reg(reg) = place { 1 << reg } else { 0 }
}

impl Allocator<'_> {
    pub(super) fn shuffle(&mut self, mut moves: Moves) {
        let ends = moves.iter().fold(0, |set, step| set | register_set(step.from) | register_set(step.to));
        let mut busy = self.occupied | ends;
        moves.retain(|step| step.from != step.to);
        let read = moves.iter().fold(0, |set, step| set | register_set(step.from));
        if moves.iter().all(|step| register_set(step.to) & !read != 0) {
            return moves.into_iter().for_each(|step| self.emit_move(step, busy));
        }
        let mut readers = Readers { regs: [0; 64], others: FxHashMap::default() };
        moves.iter().for_each(|step| *readers.of(step.from) += 1);
        while !moves.is_empty() {
            let before = moves.len();
            moves.retain(|step| {
                let is_blocked = *readers.of(step.to) > 0;
                if !is_blocked {
                    *readers.of(step.from) -= 1;
                    self.emit_move(*step, busy);
                }
                is_blocked
            });
            if moves.len() == before {
                // Only cycles are left, so each place has one reader. One value steps aside.
                let Move { shape, from, .. } = moves[0];
                let aside = match self.spare(shape, busy) {
                    Some(reg) => Place::Reg(reg),
                    None => Place::Slot(self.new_slot(shape, self.position)),
                };
                self.emit_move(Move { shape, from, to: aside }, busy);
                busy |= register_set(aside);
                (*readers.of(from), *readers.of(aside), moves[0].from) = (0, 1, aside);
            }
        }
    }

    fn spare(&self, shape: Shape, busy: u64) -> Option<Reg> {
        members(self.registers.by_class[shape.class as usize] & !busy).next()
    }

    fn emit_move(&mut self, step: Move, busy: u64) {
        let Move { shape, from, to } = step;
        if register_set(from) | register_set(to) != 0 {
            self.written |= register_set(to);
            self.lines.push(Line::Move(step));
        } else if let Some(reg) = self.spare(shape, busy) {
            self.emit_move(Move { to: Place::Reg(reg), ..step }, busy);
            self.emit_move(Move { from: Place::Reg(reg), ..step }, busy);
        } else {
            let reg = self.spare(shape, 0).expect("a class has registers");
            let whole = Shape { bytes: if shape.class == Class::Vector { self.widest } else { 8 }, ..shape };
            let saved = Place::Slot(self.new_slot(whole, self.position));
            self.emit_move(Move { shape: whole, from: Place::Reg(reg), to: saved }, busy);
            self.emit_move(Move { shape, from, to }, busy & !(1 << reg));
            self.emit_move(Move { shape: whole, from: saved, to: Place::Reg(reg) }, busy);
        }
    }
}

/// How many of the remaining moves read each place.
struct Readers {
    regs: [u32; 64],
    others: FxHashMap<Place, u32>,
}

impl Readers {
    fn of(&mut self, place: Place) -> &mut u32 {
        match place {
            Place::Reg(reg) => &mut self.regs[usize::from(reg)],
            _ => self.others.entry(place).or_default(),
        }
    }
}
