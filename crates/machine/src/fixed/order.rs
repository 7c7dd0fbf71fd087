//! The order of instructions, for cores such as the Cortex-A53 that run them as they come.

use crate::steps::{BASE, Shape, Step, Steps};
use crate::table::Class;

/// About as many instructions as a load takes cycles.
const LEAD: usize = 4;

/// Moves each load of a scalar float above the vector arithmetic before it, which costs one register.
pub fn load_early(Steps { steps, virtuals, .. }: &mut Steps) {
    let mut arithmetic = 0;
    for i in 0..steps.len() {
        let made = match &steps[i] {
            Step::Run(run) => {
                virtuals.get(run.result.index()).map(|info| (info.shape, run.uses[BASE].value.exists()))
            }
            _ => None,
        };
        arithmetic = match made {
            Some((Shape { class: Class::Vector, .. }, false)) => arithmetic + 1,
            Some((Shape { class: Class::Vector, bytes: 4 }, true)) => {
                steps[i - LEAD.min(arithmetic)..=i].rotate_right(1);
                0
            }
            _ => 0,
        };
    }
}
