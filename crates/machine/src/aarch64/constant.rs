//! The fewest instructions that put a number in a register: one that starts it, and one for each wrong halfword.

use smallvec::smallvec;

use super::fields::{halfword, logical};
use crate::fixed::Recipe;

fn takes_one(value: i64, width: u8) -> bool {
    halfword(value, width).or(halfword(!value, width)).or(logical(value, width)).is_some()
}

fn half(value: i64, place: i64) -> i64 {
    value >> place & 0xffff
}

/// Sets the register to `first`, then corrects it. An instruction of 4 bytes clears the upper word.
fn starting_with(first: i64, width: u8, value: i64) -> Recipe {
    let held = if width == 8 { first } else { first & 0xffff_ffff };
    let wrong = [0, 16, 32, 48].into_iter().filter(|&place| half(held, place) != half(value, place));
    let corrections = wrong.map(|place| ("set-halfword", 8, place << 16 | half(value, place)));
    [("constant", width, first)].into_iter().chain(corrections).collect()
}

pub fn recipe(value: i64, width: u8) -> Recipe {
    if takes_one(value, width) {
        return smallvec![("constant", width, value)];
    } else if width == 4 {
        return starting_with(value & 0xffff, 4, value & 0xffff_ffff);
    }
    let halves = [0, 16, 32, 48].map(|place| half(value, place));
    let mut best = starting_with(halves[0], 8, value);
    // A start worth having keeps two halfwords or more. Its others are all zeros, all ones, or repeat those.
    let fillers = [0, 0xffff, halves[0], halves[1], halves[2], halves[3]];
    for (one, other) in [(0, 16), (0, 32), (0, 48), (16, 32), (16, 48), (32, 48)] {
        let kept = value & !(0xffff << one | 0xffff << other);
        for first in fillers.iter().flat_map(|x| fillers.map(|y| kept | x << one | y << other)) {
            for (first, width) in [(first, 8), (i64::from(first as i32), 4)] {
                if takes_one(first, width) {
                    best = std::cmp::min_by_key(best, starting_with(first, width, value), Recipe::len);
                }
            }
        }
    }
    if best.len() == 4 && halves[..2] == halves[2..] {
        best.truncate(2);
        best.push(("repeat-word", 8, 0));
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_the_fewest_instructions() {
        let lengths: [(u64, usize); 12] = [
            (0, 1),
            (0xffff_ffff_1234_ffff, 1),
            (0x5555_5555_5555_5555, 1),
            (0x0000_0000_ffff_1234, 1),
            (0x0000_0000_0f0f_0f0f, 1),
            (0x1234_0000_0000_5678, 2),
            (0xffff_1234_5678_ffff, 2),
            (0x5555_5555_1234_5555, 2),
            (0x00ff_ffff_1234_ff00, 2),
            (0x0f0f_1234_5678_0f0f, 3),
            (0x1234_5678_1234_5678, 3),
            (0x1234_5678_9abc_def1, 4),
        ];
        for (value, length) in lengths {
            assert_eq!(recipe(value as i64, 8).len(), length, "{value:#x}");
        }
    }

    #[test]
    fn every_logical_immediate_has_its_encoding() {
        for period in [2u32, 4, 8, 16, 32, 64] {
            for (ones, rotation) in (1..period).flat_map(|ones| (0..period).map(move |turn| (ones, turn))) {
                let runs =
                    (0..64).step_by(period as usize).fold(0u64, |all, at| all | ((1 << ones) - 1) << at);
                let bits = logical(runs.rotate_right(rotation) as i64, 8).unwrap();
                assert_eq!((bits >> 12, bits >> 6 & 63), (u32::from(period == 64), rotation));
                assert_eq!(bits & (period - 1), ones - 1);
            }
        }
    }
}
