//! A function of generated code: its works, its operands, and how it is launched.

use super::joint::{Joint, joints};
use super::work::Work;
use crate::cost::{self, loops::MAX_INLINE_VECTORS, team};
use crate::flow::{AlgorithmCall, Id};
use crate::fuse::{Added, Fusion};
use cwise_ir::Elem;
use rustc_hash::FxHashSet;

pub struct Kernel {
    pub works: Vec<Work>,
    pub joints: Vec<Joint>,
    /// The works run in turn on each of this many equal slices of their tensors.
    pub slices: i64,
    /// The tensors that exist one slice at a time, in each worker's scratch.
    pub local: Vec<Id>,
    /// The tensors that exist only in registers, since their own loop has all their readers.
    pub unstored: Vec<Id>,
    /// All the tensors that it reads or writes.
    pub operands: Vec<Id>,
    /// Tensors, each with a result that may overwrite it: nothing reads it later, and the kernel reads it only at the
    /// element that it writes.
    pub dying: Vec<(Id, Id)>,
    /// A rough count.
    pub cycles: i64,
    pub launch: Launch,
}

#[derive(PartialEq)]
pub enum Launch {
    /// It is so small that it goes in the entry function.
    Inline,
    Call,
    /// So many workers share it.
    Parallel(i64),
    /// It runs the *units* that a pipeline asks for: a range of its slices, or of a product's bands.
    Stage {
        /// The buffers that the pipeline keeps in the cache.
        windows: Vec<Id>,
    },
}

impl Launch {
    fn on(workers: i64) -> Launch {
        if workers > 1 { Launch::Parallel(workers) } else { Launch::Call }
    }
}

impl Kernel {
    pub fn of(fusion: &Fusion, work: Work) -> Kernel {
        Kernel::new(fusion, vec![work], 1)
    }

    /// It adds the algorithm's scratch.
    pub(super) fn of_algorithm(fusion: &Fusion, node: Id, added: &mut Added) -> Kernel {
        let AlgorithmCall { algorithm, operands, results, .. } = fusion.flow.algorithm(node);
        let target = fusion.target();
        let tasks = algorithm.tasks(target);
        let cycles = algorithm.cycles(target).saturating_mul(tasks);
        let workers = team::for_lone_kernel(cycles, fusion.workers().min(tasks).max(1), target);
        let scratch = added.buffer(Elem::I8, target.align_up(algorithm.scratch_bytes(target)));
        let mut operands = [&operands[..], results, &[scratch]].concat();
        operands.sort_unstable();
        operands.dedup();
        Kernel {
            works: vec![Work::Algorithm { node, scratch }],
            joints: vec![Joint { works: 0..1, ..Joint::default() }],
            slices: 1,
            local: vec![],
            unstored: vec![],
            operands,
            dying: vec![],
            cycles,
            launch: Launch::on(workers),
        }
    }

    pub(super) fn new(fusion: &Fusion, works: Vec<Work>, slices: i64) -> Kernel {
        let mut operands = vec![];
        let mut cycles = 0i64;
        for work in &works {
            let reads = work.reads(fusion);
            let mut leaves = Vec::from_iter(reads.leaves());
            let mut instructions = reads.instructions;
            if let Some(product) = work.product() {
                operands.extend(product.tile_operands(&fusion.flow));
                leaves.extend(fusion.reads(product.compensation.as_slice()).leaves());
                instructions += product.tiling.terms();
            }
            leaves.extend(work.scalars(fusion));
            leaves.extend(
                work.extents(fusion).into_iter().flat_map(|(_, extents)| extents).map(|it| it.length),
            );
            operands.extend(leaves.into_iter().filter(|&leaf| fusion.needs_address(leaf)));
            let computing = cost::pass_cycles(effort(fusion, work), instructions, fusion.target());
            let waiting = cost::waiting_cycles(work.elements(fusion), fusion.target());
            let fetching = work.product().map_or(0, |product| {
                let tiling = &product.tiling;
                let read = work.elements(fusion).saturating_mul(tiling.terms() * tiling.lane_bytes());
                cost::streaming_cycles(fusion[tiling.operands.weights].bytes().min(read), fusion.target())
            });
            cycles = cycles.saturating_add(computing.max(fetching)).saturating_add(waiting);
        }
        operands.extend(works.iter().flat_map(|work| work.written(fusion)));
        let mut seen = FxHashSet::default();
        operands.retain(|&id| seen.insert(id));
        let joints = joints(fusion, &works);
        let launch = if is_tiny(fusion, &works) && slices == 1 { Launch::Inline } else { Launch::Call };
        Kernel {
            works,
            joints,
            slices,
            local: vec![],
            unstored: vec![],
            operands,
            dying: vec![],
            cycles,
            launch,
        }
    }

    pub fn written<'a>(&'a self, fusion: &'a Fusion) -> impl Iterator<Item = Id> + 'a {
        self.works.iter().flat_map(|work| work.written(fusion)).copied()
    }

    /// Whether workers can share it.
    pub fn has_tasks(&self) -> bool {
        let is_one_nest = self.joints.len() == 1
            && matches!(
                self.works[0],
                Work::Compute(_) | Work::Copy { .. } | Work::Reduce(_) | Work::Product(_)
            );
        self.launch != Launch::Inline && (self.slices > 1 || is_one_nest)
    }

    /// Gives it to these workers, or to as many as suit it by itself.
    pub fn shared(mut self, fusion: &Fusion, workers: Option<i64>) -> Kernel {
        let workers =
            workers.unwrap_or(team::for_lone_kernel(self.cycles, fusion.workers(), fusion.target()));
        if self.has_tasks() && workers > 1 {
            self.launch = Launch::on(workers);
            if let Work::Product(product) = &mut self.works[0] {
                product.loops = product.loops.for_team(&product.tiling, workers, fusion.target());
            }
        }
        self
    }

    /// The buffer in which a worker keeps a tile's sums, or an algorithm's own tensors.
    pub fn scratch(&self) -> Option<Id> {
        match &self.works[0] {
            Work::Algorithm { scratch, .. } => Some(*scratch),
            work => work.product()?.scratch,
        }
    }

    pub fn workers(&self) -> i64 {
        if let Launch::Parallel(workers) = self.launch { workers } else { 1 }
    }

    pub fn is_stage(&self) -> bool {
        matches!(self.launch, Launch::Stage { .. })
    }

    /// The bytes of a worker's slice of a local tensor.
    pub fn scratch_bytes(&self, fusion: &Fusion, id: Id) -> i64 {
        fusion.target().align_up(fusion[id].bytes() / self.slices)
    }
}

/// The elements of a plain pass that would take as long.
fn effort(fusion: &Fusion, work: &Work) -> i64 {
    let weight = if matches!(work, Work::Transform { .. }) { cost::PASSES_PER_TRANSFORM } else { 1 };
    weight * work.elements(fusion)
}

fn is_tiny(fusion: &Fusion, works: &[Work]) -> bool {
    let effort = works.iter().map(|work| effort(fusion, work)).fold(0, i64::saturating_add);
    effort <= MAX_INLINE_VECTORS * fusion.lanes().full() && works.iter().all(|work| work.product().is_none())
}
