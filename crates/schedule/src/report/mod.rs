//! What profiles, symbols and tests are told of a kernel.

mod fusions;
mod kind;

pub use fusions::fusions;
pub use kind::{KernelKind, ProductKind, WorkKind};

use crate::flow::Id;
use crate::fuse::Role;
use crate::order::{Kernel, Work};
use crate::plan::Plan;
use cwise_ir::Op;
use cwise_kernel::{Arithmetic, FunctionId};

/// One call of a kernel, or a loop of the entry function.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    pub kind: KernelKind,
    /// The kinds of fusion in it.
    pub fusions: Vec<&'static str>,
    pub function: Option<FunctionId>,
    /// The ops that it computes, the weightiest first.
    pub ops: Vec<Op>,
    pub multiply_adds: i64,
    /// That of its product, if it has one.
    pub arithmetic: Option<Arithmetic>,
    /// What it reads and writes of its tensors.
    pub bytes: i64,
    /// Those of them that are the model's weights and inputs.
    pub given_bytes: i64,
    /// Numbers that stand for those tensors.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub workers: i64,
}

/// A part of the arena, and the steps that need it.
#[derive(Clone, Debug)]
pub struct BufferInfo {
    pub op: Option<Op>,
    pub offset: usize,
    pub bytes: usize,
    pub steps: std::ops::Range<usize>,
}

impl KernelInfo {
    pub(crate) fn of_loop(op: Option<Op>) -> KernelInfo {
        KernelInfo {
            kind: KernelKind::Loop,
            fusions: vec![],
            function: None,
            ops: Vec::from_iter(op),
            multiply_adds: 0,
            arithmetic: None,
            bytes: 0,
            given_bytes: 0,
            reads: vec![],
            writes: vec![],
            workers: 1,
        }
    }

    pub(crate) fn of(plan: &Plan, kernel: &Kernel, function: Option<FunctionId>) -> KernelInfo {
        let fusion = &plan.fusion;
        let mut nodes = vec![];
        let mut multiply_adds = 0;
        for work in &kernel.works {
            match work {
                Work::Product(product) => {
                    multiply_adds += fusion[product.root].count
                        * product.tiling.terms()
                        * product.tiling.factors_per_term();
                    nodes.extend([product.contract, product.root]);
                }
                _ => nodes.push(work.written(fusion)[0]),
            }
        }
        let mut ops = Vec::from_iter(nodes.iter().filter_map(|&id| fusion[id].origin));
        ops.dedup();

        let is_in_memory = |&&id: &&Id| fusion.role(id) == Role::Stored && !kernel.local.contains(&id);
        let product = kernel.works[0].product();
        // A gather, a slice or an update touches only some elements of its tensor.
        let most = match kernel.works[0] {
            Work::Algorithm { .. } => i64::MAX,
            _ => kernel.works.iter().map(|work| work.elements(fusion)).fold(multiply_adds, i64::max),
        };
        let touched = |&id: &Id| fusion[id].count.min(most).saturating_mul(fusion[id].elem.bytes() as i64);
        let written = Vec::from_iter(kernel.written(fusion));
        let place = |id: Id| (plan.memory.aliases.buffer(fusion, id), fusion[id].bytes());
        // A result in the place of an operand moves no further lines.
        let is_overwritten =
            |&id: &Id| !written.contains(&id) && written.iter().any(|&it| place(it) == place(id));
        let in_memory = || kernel.operands.iter().filter(is_in_memory).filter(|id| !is_overwritten(id));
        KernelInfo {
            kind: KernelKind::of(fusion, kernel),
            fusions: fusions::within(plan, kernel),
            function,
            ops,
            multiply_adds,
            arithmetic: product.map(|product| product.tiling.multiply.arithmetic),
            bytes: in_memory().map(touched).fold(0, i64::saturating_add),
            given_bytes: in_memory()
                .filter(|&&id| fusion[id].is_given())
                .map(touched)
                .fold(0, i64::saturating_add),
            reads: kernel.operands.iter().filter(|id| !written.contains(id)).map(|id| id.0).collect(),
            writes: written.iter().flat_map(|&id| [id.0, plan.memory.aliases.buffer(fusion, id).0]).collect(),
            workers: kernel.workers(),
        }
    }
}

impl BufferInfo {
    pub(crate) fn all(plan: &Plan) -> Vec<BufferInfo> {
        let info = |buffer: &crate::memory::Buffer| BufferInfo {
            op: plan.fusion[buffer.id].origin,
            offset: buffer.offset as usize,
            bytes: buffer.bytes as usize,
            steps: *buffer.steps.start()..buffer.steps.end() + 1,
        };
        plan.memory.buffers.iter().map(info).collect()
    }
}
