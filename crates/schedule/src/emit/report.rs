//! What a report says of a kernel.

use crate::KernelInfo;
use crate::flow::{Id, Kind};
use crate::plan::{Kernel, Narrow, Plan, Role, Work};

type Occurs = fn(&Plan, &Kernel, &Work) -> bool;

/// The kinds of fusion, and whether a work has each.
pub const FUSIONS: &[(&str, Occurs)] = &[
    ("chain", |plan, _, work| matches!(work, Work::Compute(id) if maps_a_map(plan, *id))),
    ("index map", |plan, _, work| {
        matches!(work, Work::Compute(_)) && plan.reads_of(work).list.iter().any(|read| !read.hops.is_empty())
    }),
    ("concat in lanes", |plan, _, work| plan.reads_concat(&plan.reads_of(work))),
    ("concat by pieces", |plan, _, work| plan.written(work).iter().any(|id| plan.seamed.contains(id))),
    ("transpose", |plan, _, work| plan.transposed_by(work).is_some()),
    (
        "into reduction",
        |plan, _, work| matches!(work, Work::Reduce(id) if plan.reduce(*id).inputs.iter().any(|&input| is_inline_map(plan, input))),
    ),
    (
        "into scan",
        |plan, _, work| matches!(work, Work::Reduce(id) if plan.reduce(*id).running.is_some() && is_inline_map(plan, plan.reduce(*id).inputs[0])),
    ),
    ("resize in a pipeline", |plan, kernel, work| {
        let mut hops = plan.reads_of(work).list.into_iter().flat_map(|read| read.hops);
        kernel.is_stage && hops.any(|hop| plan.fixed_shift(hop).is_some())
    }),
    ("pipeline", |_, kernel, _| kernel.is_stage),
    ("winograd", |_, _, work| matches!(work, Work::Transform { .. })),
    ("rows", |_, kernel, _| !kernel.local.is_empty()),
    (
        "bias",
        |plan, _, work| matches!(work, Work::Contract { contract, .. } if matches!(&plan.flow[*contract].kind, Kind::Contract(c) if c.init.is_some())),
    ),
    ("16-bit pairs", |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.group == 2)),
    (
        "byte quads",
        |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.group == 4 && tiling.lifts.is_some()),
    ),
    (
        "f16 weights",
        |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.narrow == Some(Narrow::Halves)),
    ),
    (
        "small weights in pairs",
        |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.narrow.is_some() && tiling.group == 2),
    ),
    (
        "small weights in quads",
        |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.narrow.is_some() && tiling.group == 4),
    ),
    ("remainders", |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.remainders.is_some())),
    (
        "epilogue in a loop",
        |_, _, work| matches!(work, Work::Contract { tiling, .. } if tiling.scratch.is_some()),
    ),
    ("epilogue", |_, _, work| matches!(work, Work::Contract { root, contract, .. } if root != contract)),
    ("into slice", |plan, _, work| plan.written(work).iter().any(|&id| plan.strided(id).is_some())),
    // A buffer that is taken over is older than its heir, and a host is younger than its pieces.
    ("in place", |plan, _, work| plan.written(work).iter().any(|&id| plan.place(id).buffer < id)),
];

fn is_inline_map(plan: &Plan, id: Id) -> bool {
    plan.role(id) == Role::Inline && matches!(plan.flow[id].kind, Kind::Map(..))
}

fn maps_a_map(plan: &Plan, id: Id) -> bool {
    matches!(&plan.flow[id].kind, Kind::Map(_, operands) if operands.iter().any(|&operand| is_inline_map(plan, operand)))
}

pub fn describe(plan: &Plan, kernel: &Kernel) -> KernelInfo {
    let (mut kinds, mut nodes, mut multiply_adds) = (Vec::<String>::new(), vec![], 0);
    for work in &kernel.works {
        let (kind, main) = match work {
            _ if plan.transposed_by(work).is_some() => ("transpose".into(), plan.written(work)[0]),
            Work::Compute(id) => ("elementwise".into(), *id),
            Work::Copy { into, .. } => ("copy".into(), *into),
            Work::Border(id) => ("pad".into(), *id),
            Work::Transform { root, node } => {
                (format!("winograd {0}x{0}", plan.transform(*node).variant.side), *root)
            }
            Work::Reduce(id) if plan.reduce(*id).running.is_some() => ("scan".into(), *id),
            Work::Reduce(id) => ("reduce".into(), *id),
            Work::Scatter(id) => ("scatter".into(), *id),
            Work::Contract { root, contract, tiling } => {
                multiply_adds += plan.flow[*root].count * tiling.terms() * tiling.group;
                nodes.push(*contract);
                let generator = if tiling.is_lanewise() {
                    "depthwise"
                } else if tiling.sum.len() > 1 {
                    "convolution"
                } else {
                    "matmul"
                };
                (
                    format!(
                        "{generator} {}x{}{}",
                        tiling.band.part() * tiling.row.part(),
                        tiling.columns.part(),
                        ["", " in pairs", " in quads"][tiling.group as usize / 2]
                    ),
                    *root,
                )
            }
        };
        kinds.extend((!kinds.contains(&kind)).then_some(kind));
        nodes.push(main);
    }
    let is_shared = |&&id: &&Id| !kernel.local.contains(&id) && plan.role(id) == Role::Stored;
    let mut ops: Vec<_> = nodes.iter().filter_map(|&id| plan.flow[id].origin).collect();
    ops.dedup();
    let written = Vec::from_iter(kernel.works.iter().flat_map(|work| plan.written(work)));
    KernelInfo {
        reads: kernel.operands.iter().filter(|id| !written.contains(id)).map(|id| id.0).collect(),
        writes: written.iter().flat_map(|&id| [id.0, plan.place(id).buffer.0]).collect(),
        kind: kinds.join("+") + if kernel.is_stage { ", piped" } else { "" },
        fusions: FUSIONS
            .iter()
            .filter(|(_, occurs)| kernel.works.iter().any(|work| occurs(plan, kernel, work)))
            .map(|&(name, _)| name)
            .collect(),
        function: None,
        ops,
        multiply_adds,
        bytes: kernel
            .operands
            .iter()
            .filter(is_shared)
            .fold(0, |sum, &id| plan.flow[id].bytes().saturating_add(sum)),
        is_parallel: kernel.is_parallel,
    }
}
