//! Goes through the nodes in order, and turns their work into steps.
//!
//! A work waits in `group` while the next may share its rows, and then as a kernel in `chain` while the next may join
//! it in a pipeline. Whatever needs all earlier results, such as a loop or an update, first flushes both.

use super::chain::Chain;
use super::division::{self, Stretch};
use super::group::Group;
use super::kernel::{Kernel, Launch};
use super::liveness::LastReaders;
use super::pipeline::Pipeline;
use super::work::Work;
use super::{Move, Moves, Step};
use super::{rolling, slices};
use crate::cost;
use crate::flow::{Id, Kind, Region};
use crate::fuse::{Added, Fusion, Role};
use crate::product::{Packing, Products};
use rustc_hash::FxHashSet;
use std::ops::RangeInclusive;

struct Sequencer<'a> {
    fusion: &'a Fusion,
    products: &'a Products,
    last_readers: LastReaders,
    added: Added,
    /// Those of the region at hand.
    steps: Vec<Step>,
    group: Group,
    chain: Vec<Kernel>,
    /// The copies that go before the innermost loop.
    before_loop: Vec<Work>,
    /// Each value that a loop carries, with its next.
    carries: FxHashSet<(Id, Id)>,
    move_count: usize,
}

/// The steps of the function, which end with its results in their outputs.
pub fn order(fusion: &Fusion, products: &Products) -> (Vec<Step>, Added) {
    let mut sequencer = Sequencer {
        fusion,
        products,
        last_readers: LastReaders::of(fusion),
        added: fusion.additions(),
        steps: vec![],
        group: Group::default(),
        chain: vec![],
        before_loop: vec![],
        carries: FxHashSet::default(),
        move_count: 0,
    };
    let mut steps = sequencer.region(&fusion.flow.region);
    let results = sequencer.moves(&fusion.flow.region.yields, &fusion.outputs);
    steps.push(Step::Moves(results));
    (steps, sequencer.added)
}

impl Sequencer<'_> {
    fn region(&mut self, region: &Region) -> Vec<Step> {
        self.flush();
        let outer = std::mem::take(&mut self.steps);
        for &id in &region.nodes {
            match self.fusion.role(id) {
                _ if matches!(self.fusion[id].kind, Kind::Held | Kind::Result(_))
                    || self.fusion[id].is_given() => {}
                Role::Dead | Role::Inline => {}
                Role::Register => self.register(id),
                Role::Stored => self.stored(id),
            }
        }
        self.flush();
        std::mem::replace(&mut self.steps, outer)
    }

    /// A register goes ahead of the waiting work, unless it may read its results.
    fn register(&mut self, id: Id) {
        let fusion = self.fusion;
        let may_be_in_chain = |leaf: Id| {
            !self.chain.is_empty() && fusion.role(leaf) == Role::Stored && !fusion[leaf].is_given()
        };
        if fusion
            .reads_to_compute(id)
            .leaves()
            .any(|leaf| self.group.written.contains(&leaf) || may_be_in_chain(leaf))
        {
            self.flush();
        }
        self.steps.push(Step::Register(id));
    }

    fn stored(&mut self, id: Id) {
        let fusion = self.fusion;
        if let Some(anchor) = fusion.anchor(id) {
            return self.anchored(id, anchor);
        }
        match &fusion[id].kind {
            // The inside is written twice, so workers could not repeat each other's rows.
            Kind::Pad(pad) if pad.fills_all => {
                self.flush();
                self.at_once(Work::Border(id));
                self.copy_pieces(id);
            }
            Kind::Pad(_) => {
                self.enchain(Work::Border(id));
                self.copy_pieces(id);
            }
            Kind::Concat { .. } if !fusion.lanes().is_joined_in_registers(id) => self.copy_pieces(id),
            Kind::Update { base, piece, layout, shift } => {
                self.start_from(id, &[*base], &[id], &[*piece, *shift]);
                self.at_once(Work::Copy {
                    value: *piece,
                    into: id,
                    layout: layout.merged(),
                    shift: Some(*shift),
                });
            }
            Kind::Scatter(scatter) => {
                let also_read = [&scatter.updates[..], &[scatter.shift], &scatter.body.captures].concat();
                self.start_from(id, &scatter.bases, &scatter.results, &also_read);
                self.at_once(Work::Scatter(id));
            }
            Kind::Algorithm(_) => {
                self.flush();
                self.steps.push(Step::Kernel(Kernel::of_algorithm(fusion, id, &mut self.added)));
            }
            Kind::While(_) => self.while_loop(id),
            Kind::Case(_) => self.case(id),
            Kind::Reduce(_) => self.try_group(Work::Reduce(id)),
            _ => self.try_group(Work::Compute(id)),
        }
    }

    fn anchored(&mut self, root: Id, anchor: Id) {
        if let Kind::Transform(transform) = &self.fusion[anchor].kind {
            self.end_group();
            let squares = transform.from.shape[..3].iter().product();
            return self.chain.push(Kernel::new(
                self.fusion,
                vec![Work::Transform { root, node: anchor }],
                squares,
            ));
        }
        let product = self.products[&root].clone();
        for Packing { value, layout } in product.packing.clone() {
            let copy = Work::Copy { value, into: product.tiling.operands.weights, layout, shift: None };
            if product.packs_before_loop { self.before_loop.push(copy) } else { self.enchain(copy) }
        }
        self.enchain(Work::Product(Box::new(product)));
    }

    fn copy_pieces(&mut self, whole: Id) {
        self.end_group();
        for (value, layout) in self.fusion.pieces_to_copy(whole) {
            self.enchain(Work::Copy { value, into: whole, layout, shift: None });
        }
    }

    fn while_loop(&mut self, node: Id) {
        let looped = self.fusion.flow.while_loop(node);
        self.start_from(node, &looped.inits, &looped.results, &[]);
        self.carries.extend(looped.carried.iter().copied().zip(looped.body.yields.iter().copied()));
        let outer_copies = std::mem::take(&mut self.before_loop);
        let condition = self.region(&looped.condition);
        let body = self.region(&looped.body);
        let carry = self.moves_at_once(&looped.body.yields, &looped.carried);
        for copy in std::mem::replace(&mut self.before_loop, outer_copies) {
            self.at_once(copy);
        }
        self.steps.push(Step::While { node, condition, body, carry });
    }

    fn case(&mut self, node: Id) {
        let case = self.fusion.flow.case(node);
        let started = Vec::from_iter(case.init_results.iter().map(|&number| case.results[number]));
        self.start_from(node, &case.inits, &started, &[]);
        let mut arms = vec![];
        for arm in &case.arms {
            let mut steps = self.region(arm);
            steps.push(Step::Moves(self.moves_at_once(&arm.yields, &case.results)));
            arms.push(steps);
        }
        self.steps.push(Step::Case { node, arms });
    }

    /// Moves each value to its target in turn. The entry function sees to targets that are registers.
    fn moves(&mut self, values: &[Id], targets: &[Id]) -> Moves {
        let list = values.iter().zip(targets).map(|(&value, &into)| Move {
            value,
            into,
            is_last_read: false,
            spare: None,
        });
        self.move_count += 1;
        Moves { number: self.move_count - 1, list: list.collect() }
    }

    fn moves_at_once(&mut self, values: &[Id], targets: &[Id]) -> Moves {
        let mut moves = self.moves(values, targets);
        for Move { value, into, spare, .. } in &mut moves.list {
            if self.fusion.role(*into) == Role::Stored {
                *spare = Some(self.added.buffer(self.fusion[*value].elem, self.fusion[*value].count));
            }
        }
        moves
    }

    /// Fills the results of `node` with `values`. It goes on to change them, while it reads `also_read`.
    fn start_from(&mut self, node: Id, values: &[Id], results: &[Id], also_read: &[Id]) {
        self.flush();
        let still_read = Vec::from_iter(self.fusion.reads(also_read).leaves());
        let mut moves = self.moves(values, results);
        for Move { value, is_last_read, .. } in &mut moves.list {
            *is_last_read = self.last_readers.get(*value) == node && !still_read.contains(value);
        }
        self.steps.push(Step::Moves(moves));
    }

    /// Adds a work to the group, or else to a new one, or else to the chain.
    fn try_group(&mut self, work: Work) {
        let Err(work) = self.group.join(self.fusion, work) else { return };
        self.end_group();
        let Err(work) = self.group.join(self.fusion, work) else { return };
        self.enchain(work);
    }

    fn end_group(&mut self) {
        let fusion = self.fusion;
        let group = std::mem::take(&mut self.group);
        let Some(slices) = group.slices(fusion) else {
            return self.chain.extend(group.works.into_iter().map(|work| Kernel::of(fusion, work)));
        };
        let mut kernel = Kernel::new(fusion, group.works, slices);
        let ends_by = |id: Id, last: Id| !fusion.has_fixed_place(id) && self.last_readers.get(id) <= last;
        for joint in &kernel.joints {
            if let [ref earlier @ .., last] = joint.roots[..] {
                kernel.unstored.extend(earlier.iter().filter(|&&id| ends_by(id, last)));
            }
        }
        kernel.operands.retain(|id| !kernel.unstored.contains(id));
        if slices > 1 {
            let last = group.written.iter().copied().max().expect("two works");
            let is_local = |&id: &Id| ends_by(id, last) && !kernel.unstored.contains(&id);
            kernel.local = group.written.into_iter().filter(is_local).collect();
        }
        self.chain.push(kernel);
    }

    fn enchain(&mut self, work: Work) {
        self.end_group();
        self.chain.push(Kernel::of(self.fusion, work));
    }

    /// Nothing may be waiting.
    fn at_once(&mut self, work: Work) {
        self.steps.push(Step::Kernel(Kernel::of(self.fusion, work).shared(self.fusion, None)));
    }

    /// Turns all waiting work into steps.
    fn flush(&mut self) {
        self.end_group();
        let chain = std::mem::take(&mut self.chain);
        let stretches = self.stretches(&chain);
        let mut kernels = chain.into_iter();
        for stretch in stretches {
            let mut next = || kernels.next().expect("one for each stage");
            match stretch {
                Stretch::Kernel { workers } => self.alone(next(), Some(workers)),
                Stretch::Undecided => self.alone(next(), None),
                Stretch::Pipeline(piped) => {
                    let stages = piped.slices.iter().map(|_| next()).collect();
                    self.steps.push(Step::Pipeline(Pipeline::new(
                        self.fusion,
                        stages,
                        piped,
                        &mut self.added,
                    )));
                }
            }
        }
    }

    fn stretches(&self, chain: &[Kernel]) -> Vec<Stretch> {
        let fusion = self.fusion;
        let written = Vec::from_iter(chain.iter().flat_map(|kernel| kernel.written(fusion)));
        let cycles = chain.iter().map(|kernel| kernel.cycles).fold(0, i64::saturating_add);
        let is_for_one = cost::team::for_lone_kernel(cycles, fusion.workers(), fusion.target()) == 1;
        let is_cached = written.iter().all(|&id| cost::miss_rate(fusion[id].bytes(), fusion.target()) == 0.0);
        if chain.len() < 2 || is_for_one && is_cached && !fusion.options.wants_small() {
            return chain.iter().map(|_| Stretch::Undecided).collect();
        }
        let products = chain.iter().filter_map(|kernel| kernel.works[0].product());
        let panels = FxHashSet::from_iter(
            products.filter(|it| !it.packing.is_empty()).map(|it| it.tiling.operands.weights),
        );
        // The nodes that the chain is made of. Panels are numbered after all of them, and serve one product.
        let own = || written.iter().copied().filter(|id| !panels.contains(id));
        let nodes = own().min().expect("a kernel that packs nothing")..=own().max().expect("likewise");
        let chain = Chain::new(fusion, chain, |buffer| {
            panels.contains(&buffer) || self.is_used_only_by(&nodes, buffer)
        });
        if fusion.options.wants_small() { rolling::stretches(&chain) } else { division::stretches(&chain) }
    }

    fn is_used_only_by(&self, nodes: &RangeInclusive<Id>, buffer: Id) -> bool {
        let is_within = |id: &Id| nodes.contains(id) && nodes.contains(&self.last_readers.get(*id));
        let is_filled_earlier = matches!(&self.fusion[buffer].kind, Kind::Pad(pad) if pad.fills_all);
        is_within(&buffer)
            && self.fusion.pieces_in(buffer).iter().all(is_within)
            && self.fusion.output_number(buffer).is_none()
            && !is_filled_earlier
    }

    /// Adds a kernel that is in no pipeline.
    fn alone(&mut self, kernel: Kernel, workers: Option<i64>) {
        let mut kernel = kernel.shared(self.fusion, workers);
        if kernel.launch != Launch::Inline
            && kernel.works.iter().all(|work| work.extents(self.fusion).is_some())
        {
            kernel.slices = slices::of(self.fusion, &kernel);
        }
        kernel.dying = self.dying(&kernel);
        self.steps.push(Step::Kernel(kernel));
    }

    /// As `Kernel::dying`, for the results of the last loop. A carried value comes first, with its next.
    fn dying(&self, kernel: &Kernel) -> Vec<(Id, Id)> {
        let fusion = self.fusion;
        let Some(all_roots) = kernel.works.iter().map(Work::root).collect::<Option<Vec<_>>>() else {
            return vec![];
        };
        let roots = &all_roots[kernel.joints[kernel.joints.len() - 1].works.clone()];
        let reads = Vec::from_iter(all_roots.iter().flat_map(|&root| fusion.reads_to_compute(root).list));
        let is_read_in_step = |leaf: Id| reads.iter().all(|read| read.leaf != leaf || read.maps.is_empty());
        let dies = |&leaf: &Id| {
            !all_roots.contains(&leaf)
                && roots.contains(&self.last_readers.get(leaf))
                && is_read_in_step(leaf)
        };
        let leaves = Vec::from_iter(reads.iter().map(|read| read.leaf).filter(dies));
        let mut pairs = vec![];
        for &root in
            roots.iter().filter(|root| kernel.operands.contains(root) && !kernel.local.contains(root))
        {
            pairs.extend(leaves.iter().map(|&leaf| (leaf, root)));
        }
        pairs.sort_by_key(|pair| !self.carries.contains(pair));
        pairs
    }
}
