//! What is settled after the scan: where slots lie, and the order of the lines.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Line, Move};
use crate::steps::Position;

pub struct Slot {
    /// A power of two.
    pub bytes: u8,
    pub start: Position,
    pub end: Position,
}

/// Gives each slot an aligned offset, which slots of one size share if their lives do not meet, and the total size.
pub fn place_slots(slots: &[Slot]) -> (Vec<u32>, u32) {
    let mut order: Vec<usize> = (0..slots.len()).collect();
    order.sort_unstable_by_key(|&i| (Reverse(slots[i].bytes), slots[i].start));
    let (mut offsets, mut total) = (vec![0; slots.len()], 0);
    for same_size in order.chunk_by(|&a, &b| slots[a].bytes == slots[b].bytes) {
        let mut taken = BinaryHeap::new();
        for &i in same_size {
            offsets[i] = match taken.peek() {
                Some(&Reverse((end, offset))) if end < slots[i].start => {
                    taken.pop();
                    offset
                }
                _ => {
                    total += u32::from(slots[i].bytes);
                    total - u32::from(slots[i].bytes)
                }
            };
            taken.push(Reverse((slots[i].end, offsets[i])));
        }
    }
    (offsets, total)
}

/// Puts the spills in, and what is out of line last.
pub fn arrange(lines: Vec<Line>, mut spills: Vec<(u32, Move)>) -> Vec<Line> {
    if spills.is_empty() && !lines.iter().any(|line| matches!(line, Line::SwitchSection)) {
        return lines;
    }
    spills.sort_by_key(|&(line, _)| line);
    let (mut current, mut other) = (Vec::with_capacity(lines.len() + spills.len()), Vec::new());
    let mut spills = spills.into_iter().peekable();
    for (line, i) in lines.into_iter().zip(0..) {
        while let Some((_, store)) = spills.next_if(|&(before, _)| before == i) {
            current.push(Line::Move(store));
        }
        match line {
            Line::SwitchSection => std::mem::swap(&mut current, &mut other),
            _ => current.push(line),
        }
    }
    current.append(&mut other);
    current
}
