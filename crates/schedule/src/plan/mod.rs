//! Decides which tensors are stored, where, and by which kernels.

mod arena;
mod fuse;
mod group;
mod host;
mod kernel;
mod narrow;
mod packing;
mod pipeline;
mod reach;
mod reads;
mod remainders;
mod steps;
mod tiling;

pub use narrow::{Narrow, write_fields};
pub use pipeline::{Pipeline, STAGE_ENTRIES, WINDOW_ENTRIES};
pub use reads::{Crossing, Reads, cuts_of};
pub use remainders::{Remainders, excess};
pub use tiling::{Axis, Tiling};

use crate::Options;
use crate::flow::{Flow, Id, Kind};
use cwise_ir::{Layout, Result};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Dead,
    /// Computed wherever it is read.
    Inline,
    /// Small enough for one register of the calling function.
    Register,
    Stored,
}

/// Where a stored tensor is.
#[derive(Clone, Debug)]
pub struct Place {
    /// A buffer is named after the tensor that it was made for.
    pub buffer: Id,
    /// In elements.
    pub offset: i64,
    /// How the elements are spread from there, unless they are dense.
    pub strided: Option<Layout>,
}

/// One pass over a tensor.
pub enum Work {
    /// Stores a node's own expression in its place.
    Compute(Id),
    /// Stores element `i` of `value` as element `layout(i) + shift` of `into`, which is dense.
    Copy {
        value: Id,
        into: Id,
        layout: Layout,
        shift: Option<Id>,
    },
    /// Fills the borders of a padding.
    Border(Id),
    Reduce(Id),
    Scatter(Id),
    /// A transform, with the expression from it to `root` applied to each cell.
    Transform {
        root: Id,
        node: Id,
    },
    /// A contraction, with the expression from it to `root` applied to each tile.
    Contract {
        root: Id,
        contract: Id,
        tiling: Box<Tiling>,
    },
}

pub struct Kernel {
    pub works: Vec<Work>,
    /// The works run in turn on each of this many equal slices of their tensors.
    pub blocks: i64,
    /// The tensors that exist one slice at a time, in each worker's scratch.
    pub local: Vec<Id>,
    /// All the tensors that it reads or writes.
    pub operands: Vec<Id>,
    pub cycles: i64,
    /// It runs the range of its slices, or of its bands of tiles, that a pipeline asks for.
    pub is_stage: bool,
    /// The buffers that its pipeline keeps in the cache.
    pub windows: Vec<Id>,
    pub is_parallel: bool,
    /// It is so small that it goes in the calling function.
    pub is_inline: bool,
}

pub enum Step {
    Register(Id),
    Kernel(usize),
    Pipeline(Box<Pipeline>),
    While { node: Id, condition: Vec<Step>, body: Vec<Step>, carry: Vec<Step> },
    Case { node: Id, arms: Vec<Vec<Step>> },
}

pub struct Plan {
    pub flow: Flow,
    pub options: Options,
    pub roles: Vec<Role>,
    /// The contraction or transform inside each expression that has one.
    contracts: FxHashMap<Id, Id>,
    /// The expressions that read a concatenation piece by piece.
    pub seamed: FxHashSet<Id>,
    pub places: FxHashMap<Id, Place>,
    /// The buffers that hold more than one tensor at a time.
    hosts: FxHashSet<Id>,
    /// The buffers that are the function's outputs, with their numbers.
    pub outputs: FxHashMap<Id, usize>,
    pub arena_offsets: FxHashMap<Id, i64>,
    pub arena_bytes: i64,
    pub buffers: Vec<crate::BufferInfo>,
    /// The constants that a run reads.
    weight_bytes: i64,
    pub kernels: Vec<Kernel>,
    /// Of any kernel or pipeline.
    pub most_operands: usize,
    pub steps: Vec<Step>,
}

pub fn plan(mut flow: Flow, options: &Options) -> Result<Plan> {
    let top = std::mem::take(&mut flow.region);
    let mut plan = Plan {
        flow,
        options: options.clone(),
        roles: vec![],
        contracts: FxHashMap::default(),
        seamed: FxHashSet::default(),
        places: FxHashMap::default(),
        hosts: FxHashSet::default(),
        outputs: FxHashMap::default(),
        arena_offsets: FxHashMap::default(),
        arena_bytes: 0,
        buffers: vec![],
        weight_bytes: 0,
        kernels: vec![],
        most_operands: 0,
        steps: vec![],
    };
    plan.fuse(&top.yields);
    let live = plan.flow.nodes.iter().zip(&plan.roles).filter(|&(_, &role)| role != Role::Dead);
    let constants = live.filter(|(node, _)| matches!(node.kind, Kind::Constant(_)));
    plan.weight_bytes = constants.fold(0, |bytes, (node, _)| node.bytes().saturating_add(bytes));
    let outputs = plan.place_outputs(&top.yields);
    plan.host_pieces();
    plan.steps = steps::order(&mut plan, &top, &outputs);
    plan.assign_arena()?;
    Ok(plan)
}

impl Place {
    fn whole(buffer: Id) -> Place {
        Place { buffer, offset: 0, strided: None }
    }
}

impl Plan {
    pub fn lanes(&self) -> i64 {
        self.options.target.lanes.into()
    }

    pub fn role(&self, id: Id) -> Role {
        self.roles[id.0]
    }

    /// How a tensor's elements are spread in memory, unless they are dense.
    pub fn strided(&self, id: Id) -> Option<&Layout> {
        self.places.get(&id)?.strided.as_ref()
    }

    pub fn place(&self, id: Id) -> Place {
        self.places.get(&id).cloned().unwrap_or(Place::whole(id))
    }

    /// Whether the model or the caller supplies the tensor.
    fn is_given(&self, id: Id) -> bool {
        matches!(self.flow[id].kind, Kind::Input(_) | Kind::Constant(_) | Kind::Packed(_))
    }

    /// The role of a node that planning has just added.
    fn added(&mut self, id: Id, role: Role) -> Id {
        self.roles.resize(self.flow.nodes.len(), role);
        id
    }

    /// A new buffer for a tensor like `id`.
    fn twin(&mut self, id: Id) -> Id {
        let twin = self.flow.add(Kind::Held, self.flow[id].elem, self.flow[id].count);
        self.added(twin, Role::Stored)
    }

    /// The bytes of a worker's slice of a local tensor. Whole cache lines keep the workers apart.
    pub fn scratch_bytes(&self, id: Id, blocks: i64) -> i64 {
        (self.flow[id].bytes() / blocks + 63) & !63
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

pub fn common_divisor(numbers: impl IntoIterator<Item = i64>) -> i64 {
    numbers.into_iter().fold(0, gcd)
}

/// `a / b`, rounded up, for positive numbers.
pub fn parts(a: i64, b: i64) -> i64 {
    (a + b - 1) / b
}
