//! A kernel as a function, `void kernel(void **arguments, int worker)`, and the generator for each of its works.

use super::algorithm::{self, Define};
use super::needed::{if_needed, is_slice_needed};
use super::nest::Slice;
use super::prefetch::{self, Prefetch};
use super::reader::Reader;
use super::tasks::{Frame, Tasks, each_between};
use super::{elementwise, product, reduce, scan, scatter, transform};
use crate::abi;
use crate::flow::Id;
use crate::fuse::NarrowFloats;
use crate::order::{Kernel, Work};
use crate::plan::Plan;
use cwise_kernel::{Builder, Function, Ty, V};

/// Its arguments are its operands and then, for a stage, its first unit and its end, or for a host call the context.
pub fn function(plan: &Plan, kernel: &Kernel, define: Define) -> Function {
    let fusion = &plan.fusion;
    // Algorithms count in 64 bits on every target.
    let is_algorithm = matches!(kernel.works[0], Work::Algorithm { .. });
    let index = if is_algorithm { Ty::I64 } else { fusion.target().index_type() };
    let builder = &Builder::with_indices(index);
    let Frame { arguments, stall, mut tasks, .. } =
        Frame::new(builder, kernel.workers(), plan.memory.stall_bytes);
    let argument = |number: usize, ty: Ty| arguments.load(abi::argument(number), ty);
    let pointer = |(number, &id): (usize, &Id)| {
        let is_own = kernel.scratch() == Some(id) || kernel.local.contains(&id);
        (id, if is_own { argument(number, Ty::PTR).offset(stall) } else { argument(number, Ty::PTR) })
    };
    let pointers = kernel.operands.iter().enumerate().map(pointer).collect();
    if kernel.is_stage() {
        let count = kernel.operands.len();
        tasks.units = Some(argument(count, index)..argument(count + 1, index));
    }
    let reader = Reader { fusion, builder, pointers, registers: None, narrow_floats: NarrowFloats::Exact };
    if let [Work::Algorithm { node, scratch }] = kernel.works[..] {
        let call = fusion.flow.algorithm(node);
        let context = call.takes_context.then(|| argument(kernel.operands.len(), Ty::PTR));
        algorithm::run(&reader, call, scratch, context, &tasks, define);
    } else {
        body(reader, kernel, &tasks);
    }
    builder.finish(None)
}

pub fn body<'b>(reader: Reader<'_, 'b>, kernel: &Kernel, tasks: &Tasks<'b>) {
    let Reader { fusion, builder, .. } = reader;
    let prefetches = prefetch::choose(fusion, kernel);
    let all_loops = |reader: &Reader<'_, 'b>, tasks: &Tasks<'b>, slice: Slice<'b>| {
        for joint in &kernel.joints {
            let works = &kernel.works[joint.works.clone()];
            let reader = &Reader { narrow_floats: narrow_floats(reader, works), ..reader.clone() };
            let prefetches = prefetches[joint.works.clone()].concat();
            builder.fence();
            if_needed(is_slice_needed(reader, works, slice), || match works {
                [work] => generate(reader, work, &prefetches, tasks, slice),
                _ => {
                    elementwise::compute_together(reader, joint, &kernel.unstored, &prefetches, tasks, slice)
                }
            });
        }
    };
    if kernel.slices == 1 {
        return all_loops(&reader, tasks, Slice { number: builder.index(0), count: 1 });
    }
    let one_slice = |number: V<'b>| {
        let mut reader = reader.clone();
        for &id in &kernel.local {
            // The tensor is imagined to start where that puts this slice of it in the worker's scratch.
            let scratch = reader.pointers[&id];
            reader.pointers.insert(id, scratch.offset(number * -(fusion[id].bytes() / kernel.slices)));
        }
        all_loops(&reader, &Tasks::alone(builder), Slice { number, count: kernel.slices });
    };
    match &tasks.units {
        Some(units) => each_between(units.start, units.end, one_slice),
        None => tasks.each(&[kernel.slices], &|at| one_slice(at[0])),
    }
}

/// How a loop of these works may hold them.
fn narrow_floats(reader: &Reader, works: &[Work]) -> NarrowFloats {
    let fusion = reader.fusion;
    let of = |work: &Work| match (work, work.reads(fusion).narrow_floats()) {
        (Work::Compute(_) | Work::Copy { .. }, allowed) => allowed,
        (Work::Reduce(_), NarrowFloats::Bits | NarrowFloats::Numbers) => NarrowFloats::Numbers,
        _ => NarrowFloats::Exact,
    };
    // The entry function's registers hold them as f32.
    let has_any =
        reader.registers.is_none() && reader.pointers.keys().any(|&id| fusion[id].elem.is_narrow_float());
    let agreed = |one, other| if one == other { one } else { NarrowFloats::Exact };
    works.iter().filter(|_| has_any).map(of).reduce(agreed).unwrap_or(NarrowFloats::Exact)
}

fn generate<'b>(
    reader: &Reader<'_, 'b>,
    work: &Work,
    prefetches: &[Prefetch],
    tasks: &Tasks<'b>,
    slice: Slice<'b>,
) {
    let flow = &reader.fusion.flow;
    let reads = || work.reads(reader.fusion);
    match work {
        Work::Compute(id) => elementwise::compute(reader, *id, prefetches, tasks, slice),
        Work::Copy { value, into, layout, shift } => {
            let copy = elementwise::Copy { value: *value, into: *into, layout, shift: *shift };
            elementwise::copy(reader, copy, work.transposition(reader.fusion), tasks, slice)
        }
        Work::Border(id) => elementwise::border(reader, *id, slice),
        Work::Reduce(id) => match flow.reduce(*id).running {
            Some(step) => scan::scan(reader, flow.reduce(*id), step, &reads(), tasks),
            None => reduce::reduce(reader, flow.reduce(*id), &reads(), prefetches, tasks, slice),
        },
        Work::Scatter(id) => scatter::scatter(reader, flow.scatter(*id), &reads()),
        Work::Algorithm { .. } => unreachable!("it is a kernel by itself"),
        Work::Transform { root, node } => transform::square(reader, *root, *node, slice.number),
        Work::Product(details) => product::product(reader, details, prefetches, tasks),
    }
}
