//! What the allocator knows of the future: next uses, each loop's needs, and where values would like to be.

use crate::steps::{BASE, Branch, Loop, NEVER, Position, Step, Steps, Use, Virtual};

pub struct Future {
    pub first_use: Vec<Position>,
    pub last_use: Vec<Position>,
    /// The carried value or branch result whose register each value should take, to save a move.
    pub hints: Vec<Virtual>,
}

/// Fills in every [`Use::next`], and what [`Loop`] says of each loop's body.
pub fn analyse(code: &mut Steps) -> Future {
    find_invariants(code);
    let future = link_uses(code);
    measure_pressure(code, &future.first_use);
    future
}

/// Calls `visit` on each use that `step` makes, with the worth of a register to it.
#[inline(always)]
fn each_use(
    step: &mut Step,
    loops: &mut [Loop],
    branches: &mut [Branch],
    mut visit: impl FnMut(&mut Use, u64),
) {
    match step {
        Step::Run(instruction) => {
            for (i, used) in instruction.uses.iter_mut().enumerate() {
                if used.value.exists() {
                    // Other inputs can often be read from memory as they are.
                    visit(used, if i >= BASE { 2 } else { 1 });
                }
            }
        }
        Step::Copy(_, used) => visit(used, 0),
        Step::Fixed(fixed) => fixed.inputs.iter_mut().for_each(|(used, _)| visit(used, 1)),
        Step::Enter(id) => loops[*id].inits.iter_mut().for_each(|used| visit(used, 0)),
        Step::Repeat(id) => {
            let Loop { nexts, invariants, .. } = &mut loops[*id];
            nexts
                .iter_mut()
                .chain(invariants.iter_mut().map(|(used, _)| used))
                .for_each(|used| visit(used, 0));
        }
        Step::Else(id) => branches[*id].yields[0].iter_mut().for_each(|used| visit(used, 0)),
        Step::Join(id) => branches[*id].yields[1].iter_mut().for_each(|used| visit(used, 0)),
        Step::FunctionAddress(..) | Step::Fork(_) => {}
    }
}

#[inline(always)]
fn each_result(step: &Step, loops: &[Loop], branches: &[Branch], mut visit: impl FnMut(Virtual)) {
    match step {
        Step::Run(instruction) if instruction.result.exists() => visit(instruction.result),
        Step::Copy(result, _) | Step::FunctionAddress(result, _) => visit(*result),
        Step::Fixed(fixed) => fixed.results.iter().for_each(|&(result, _)| visit(result)),
        Step::Enter(id) => loops[*id].params.iter().copied().for_each(visit),
        Step::Repeat(id) => loops[*id].results.iter().copied().for_each(visit),
        Step::Join(id) => branches[*id].results.iter().copied().for_each(visit),
        _ => {}
    }
}

fn find_invariants(Steps { steps, virtuals, loops, branches, .. }: &mut Steps) {
    if loops.is_empty() {
        return;
    }
    // For each value, where it was last defined or used, and the worth of its uses so far.
    let mut seen = vec![(0, 0u64); virtuals.len()];
    let mut open: Vec<(Position, Vec<(Use, u64)>)> = Vec::new();
    let mut rare_depth = 0;
    for (step, position) in steps.iter_mut().zip(1..) {
        if !open.is_empty() {
            let frequency = if rare_depth > 0 { 0 } else { 1 << (3 * open.len().min(10)) };
            each_use(step, loops, branches, |used, worth| {
                let (last, total) = &mut seen[used.value.index()];
                for (_, invariants) in open.iter_mut().rev().take_while(|(start, _)| *last < *start) {
                    invariants.push((*used, *total));
                }
                (*last, *total) = (position, *total + worth * frequency);
            });
        }
        match *step {
            Step::Enter(_) => open.push((position + 1, Vec::new())),
            Step::Repeat(id) => {
                let (_, mut invariants) = open.pop().expect("loops nest");
                invariants.iter_mut().for_each(|(used, worth)| *worth = seen[used.value.index()].1 - *worth);
                invariants.sort_by_key(|&(_, worth)| std::cmp::Reverse(worth));
                (loops[id].invariants, loops[id].end) = (invariants, position);
            }
            Step::Else(id) if branches[id].second_is_rare => rare_depth += 1,
            Step::Join(id) if branches[id].second_is_rare => rare_depth -= 1,
            _ => {}
        }
        let inside = position + u32::from(matches!(step, Step::Enter(_)));
        each_result(step, loops, branches, |result| seen[result.index()].0 = inside);
    }
}

/// The next two steps that use a value, and the last.
#[derive(Clone, Copy)]
struct Uses {
    next: Position,
    after: Position,
    last: Position,
}

fn link_uses(Steps { steps, virtuals, loops, branches, .. }: &mut Steps) -> Future {
    let mut future = vec![Uses { next: NEVER, after: NEVER, last: 0 }; virtuals.len()];
    let mut hints = vec![Virtual::NONE; virtuals.len()];
    for (i, step) in steps.iter_mut().enumerate().rev() {
        let position = i as Position + 1;
        each_use(step, loops, branches, |used, _| {
            let future = &mut future[used.value.index()];
            if future.next != position {
                *future = Uses { next: position, after: future.next, last: future.last.max(position) };
            }
            used.next = future.after;
        });
        let pass_on = |hints: &mut [Virtual], hint: Virtual, used: &Use| {
            let class = |value: Virtual| virtuals[value.index()].shape.class;
            if used.value.exists() && used.next == NEVER && hint.exists() && class(hint) == class(used.value)
            {
                hints[used.value.index()] = hint;
            }
        };
        match step {
            Step::Run(instruction)
                if hints.get(instruction.result.index()).is_some_and(|hint| hint.exists()) =>
            {
                let hint = hints[instruction.result.index()];
                instruction.uses[..BASE].iter().for_each(|used| pass_on(&mut hints, hint, used));
            }
            Step::Repeat(id) => {
                let body = &loops[*id];
                body.params
                    .iter()
                    .zip(&body.nexts)
                    .for_each(|(&param, next)| pass_on(&mut hints, param, next));
            }
            Step::Enter(id) => {
                let body = &loops[*id];
                for ((param, init), result) in body.params.iter().zip(&body.inits).zip(&body.results) {
                    let hint = hints[result.index()];
                    hints[param.index()] = hint;
                    pass_on(&mut hints, hint, init);
                }
            }
            Step::Else(id) | Step::Join(id) => {
                let (id, is_second) = (*id, usize::from(matches!(step, Step::Join(_))));
                branches[id].end = branches[id].end.max(position);
                for (&result, used) in branches[id].results.iter().zip(&branches[id].yields[is_second]) {
                    let hint = [hints[result.index()], result][is_second];
                    pass_on(&mut hints, hint, used);
                }
            }
            _ => {}
        }
    }
    let (first_use, last_use) = future.iter().map(|uses| (uses.next, uses.last)).unzip();
    Future { first_use, last_use, hints }
}

/// A loop or a rare arm that is being measured. What a rare arm needs does not count outside it.
#[derive(Default)]
struct Region {
    outside: [u32; 3],
    peak: [u32; 3],
    has_call: bool,
    has_loop: bool,
}

fn measure_pressure(Steps { steps, virtuals, loops, branches, .. }: &mut Steps, first_use: &[Position]) {
    if loops.is_empty() {
        return;
    }
    let mut is_live = vec![false; virtuals.len()];
    let mut live = [0u32; 3];
    let (mut region, mut outer) = (Region::default(), Vec::new());
    for step in steps {
        each_use(step, loops, branches, |used, _| {
            if used.next == NEVER && std::mem::take(&mut is_live[used.value.index()]) {
                live[virtuals[used.value.index()].shape.class as usize] -= 1;
            }
        });
        match *step {
            Step::Enter(_) => outer.push(std::mem::replace(
                &mut region,
                Region { outside: live, peak: live, ..Region::default() },
            )),
            Step::Repeat(id) => {
                let inner = std::mem::replace(&mut region, outer.pop().expect("loops nest"));
                loops[id].pressure = std::array::from_fn(|class| inner.peak[class] - inner.outside[class]);
                (loops[id].has_call, loops[id].has_loop) = (inner.has_call, inner.has_loop);
                region.peak = std::array::from_fn(|class| region.peak[class].max(inner.peak[class]));
                (region.has_call, region.has_loop) = (region.has_call || inner.has_call, true);
            }
            Step::Else(id) if branches[id].second_is_rare => outer.push(std::mem::take(&mut region)),
            Step::Join(id) if branches[id].second_is_rare => region = outer.pop().expect("branches nest"),
            Step::Fixed(ref fixed) => region.has_call |= fixed.clobbers.count_ones() > 8,
            _ => {}
        }
        let mut written = live;
        each_result(step, loops, branches, |result| {
            let class = virtuals[result.index()].shape.class as usize;
            is_live[result.index()] = first_use[result.index()] != NEVER;
            written[class] += 1;
            region.peak[class] = region.peak[class].max(written[class]);
            live[class] += u32::from(is_live[result.index()]);
        });
    }
}
