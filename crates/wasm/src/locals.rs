//! Gives values their locals. Engines allow only so many, so a local serves one value after another.

use crate::line::Line;
use cwise_kernel::{Scalar, Ty};
use wasm_encoder::{Function, Instruction, ValType};

const TYPES: [ValType; 5] = [ValType::I32, ValType::I64, ValType::F32, ValType::F64, ValType::V128];

/// Its place in `TYPES`.
fn class(ty: Ty) -> usize {
    match ty.scalar {
        _ if ty.is_vector() => 4,
        Scalar::Bool | Scalar::I32 | Scalar::Ptr => 0,
        Scalar::I64 => 1,
        Scalar::F32 => 2,
        Scalar::F64 => 3,
    }
}

pub fn value_type(ty: Ty) -> ValType {
    TYPES[class(ty)]
}

/// For each value, the last line that needs it. One from outside a loop is needed to the loop's end.
fn last_lines(lines: &[Line], values: usize) -> Vec<usize> {
    let mut firsts = vec![None; values];
    let mut lasts = vec![0; values];
    // For each open loop its first line, and the values from outside that it uses.
    let mut loops: Vec<(usize, Vec<usize>)> = vec![];
    let mut are_loops = vec![];
    for (at, line) in lines.iter().enumerate() {
        match line {
            Line::Get(value) | Line::Set(value) => {
                let value = value.0 as usize;
                let first = *firsts[value].get_or_insert(at);
                lasts[value] = at;
                if let Some((_, used)) = loops.iter_mut().find(|(start, _)| *start > first) {
                    used.push(value);
                }
            }
            Line::Do(Instruction::Loop(_)) => {
                loops.push((at, vec![]));
                are_loops.push(true);
            }
            Line::Do(Instruction::If(_)) => are_loops.push(false),
            Line::Do(Instruction::End) if are_loops.pop() == Some(true) => {
                loops.pop().expect("its loop").1.into_iter().for_each(|value| lasts[value] = at);
            }
            Line::Do(_) => {}
        }
    }
    lasts
}

/// `types` has that of each value. The lines must set the parameters' values themselves.
pub fn assemble(lines: &[Line], types: &[Ty], params: usize) -> Function {
    let lasts = last_lines(lines, types.len());
    let mut freed_after = vec![vec![]; lines.len()];
    let mut free: [Vec<u32>; TYPES.len()] = Default::default();
    let mut locals: Vec<ValType> = vec![];
    let mut places: Vec<Option<u32>> = vec![None; types.len()];
    let mut code: Vec<Instruction> = vec![];
    for (at, line) in lines.iter().enumerate() {
        match *line {
            // A value that only the next line takes stays on the stack.
            Line::Set(value)
                if places[value.0 as usize].is_none()
                    && lasts[value.0 as usize] == at + 1
                    && matches!(lines[at + 1], Line::Get(_)) => {}
            Line::Set(value) => {
                let number = value.0 as usize;
                let place = places[number].get_or_insert_with(|| {
                    freed_after[lasts[number]].push(number);
                    free[class(types[number])].pop().unwrap_or_else(|| {
                        locals.push(value_type(types[number]));
                        (params + locals.len() - 1) as u32
                    })
                });
                code.push(Instruction::LocalSet(*place));
            }
            Line::Get(value) => code.extend(places[value.0 as usize].map(Instruction::LocalGet)),
            Line::Do(ref instruction) => push(&mut code, instruction),
        }
        for &number in &freed_after[at] {
            free[class(types[number])].extend(places[number]);
        }
    }
    let mut function = Function::new_with_locals_types(locals);
    for instruction in &code {
        function.instruction(instruction);
    }
    function
}

/// A load and a splat are one instruction.
fn push(code: &mut Vec<Instruction<'static>>, instruction: &Instruction<'static>) {
    use Instruction::*;
    match (code.last_mut(), instruction) {
        (_, Nop) => {}
        (Some(last @ &mut (I32Load(at) | F32Load(at))), I32x4Splat | F32x4Splat) => {
            *last = V128Load32Splat(at)
        }
        _ => code.push(instruction.clone()),
    }
}
