//! Gives each node its role, from the function's results back to its inputs.
//!
//! By the time a node is reached, all its readers have made their [`Demand`] of it. An element-wise node is inline only
//! if that computes each of its elements once, so fusion never repeats work, unless size matters ([`Widths`]). A view costs nothing, and is inline
//! wherever it may be. So a fusion has two sides: how a reader takes its operand, which is its [`Reading`] in
//! `flow/operands.rs`, and whether [`Chooser::role`] then lets that kind of node be inline. `emit/reader.rs` must be able
//! to compute it.

use super::lanes::Lanes;
use super::widths::Widths;
use crate::flow::{Flow, Id, Kind, Reading};
use rustc_hash::{FxHashMap, FxHashSet};

/// Limits on one fused expression, which is emitted by recursion. They are generous, since a cut through an expression
/// that reuses its values, such as a hash, stores nearly all of those before it.
const MAX_DEPTH: u32 = 256;
const MAX_NODES: u32 = 1024;
/// The most pieces of a concatenation that each get a loop of their reader's.
const MAX_PIECES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Nothing needs it.
    Dead,
    /// Computed wherever it is read.
    Inline,
    /// Held in a register of the entry function, also across a loop's rounds.
    Register,
    /// A kernel writes it to the arena or to an output, unless it is given.
    Stored,
}

pub struct Roles {
    pub each: Vec<Role>,
    /// For the root of each expression that has a contraction or a transform, that node.
    pub anchors: FxHashMap<Id, Id>,
    /// The roots of the expressions that read a concatenation piece by piece.
    pub by_pieces: FxHashSet<Id>,
}

/// How a node is read.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    /// Each element is read at most once, in the expression of `root`, at the index that the node `via` asks for.
    Once {
        root: Id,
        via: Id,
    },
    Repeated,
    Stored,
}

impl Demand {
    fn by(root: Id) -> Demand {
        Demand::Once { root, via: root }
    }

    fn and(self, other: Demand) -> Demand {
        match (self, other) {
            (Demand::None, _) => other,
            (Demand::Stored, _) | (_, Demand::Stored) => Demand::Stored,
            _ if self == other => self,
            _ => Demand::Repeated,
        }
    }

    fn root(self) -> Option<Id> {
        if let Demand::Once { root, .. } = self { Some(root) } else { None }
    }

    /// The root, if the node is read at the root's own index.
    fn root_at_same_index(self) -> Option<Id> {
        self.root().filter(|&root| self == Demand::by(root))
    }
}

struct Chooser<'a> {
    flow: &'a Flow,
    lanes: Lanes<'a>,
    /// If the narrowest form of each tensor is the one to store.
    widths: Option<Widths>,
    /// The roots whose expressions have taken in the narrow result of a product.
    claimed: FxHashSet<Id>,
    roles: Roles,
    demands: Vec<Demand>,
    /// How far each node is from the root of an expression that reads it.
    depths: Vec<u32>,
    /// Whether some reader of each node may take more lanes than 64-bit elements have.
    is_read_in_full: Vec<bool>,
    /// The inline nodes under each root.
    sizes: Vec<u32>,
    /// The last node at which each is computed, if it is inline.
    last_uses: Vec<Id>,
    /// For each tensor, the nodes in order that may change it in place.
    updaters: FxHashMap<Id, Vec<Id>>,
}

pub fn choose(flow: &Flow, lanes: Lanes, is_thrifty: bool) -> Roles {
    let count = flow.nodes.len();
    let mut chooser = Chooser {
        flow,
        lanes,
        widths: is_thrifty.then(|| Widths::of(flow)),
        claimed: FxHashSet::default(),
        roles: Roles {
            each: vec![Role::Dead; count],
            anchors: FxHashMap::default(),
            by_pieces: FxHashSet::default(),
        },
        demands: vec![Demand::None; count],
        depths: vec![0; count],
        is_read_in_full: vec![false; count],
        sizes: vec![0; count],
        last_uses: vec![Id(0); count],
        updaters: updaters(flow),
    };
    for result in &flow.region.yields {
        chooser.demands[result.0] = Demand::Stored;
    }
    for id in flow.ids().rev() {
        if chooser.demands[id.0] != Demand::None {
            let computed = chooser.decide(id);
            chooser.make_demands(id, computed);
        }
    }
    chooser.roles
}

fn updaters(flow: &Flow) -> FxHashMap<Id, Vec<Id>> {
    let mut updaters = FxHashMap::<Id, Vec<Id>>::default();
    for id in flow.ids() {
        for &base in flow[id].kind.bases().iter().filter(|&&base| !flow[base].is_given()) {
            updaters.entry(base).or_default().push(id);
        }
    }
    updaters
}

impl Chooser<'_> {
    /// Sets a node's role, and tells how it is computed.
    fn decide(&mut self, id: Id) -> Demand {
        let kind = &self.flow[id].kind;
        let demand = self.demands[id.0];
        let is_too_large = self.depths[id.0] >= MAX_DEPTH
            || demand.root().is_some_and(|root| self.sizes[root.0] >= MAX_NODES);
        let role = self.role(id, if is_too_large { Demand::Stored } else { demand });
        self.roles.each[id.0] = role;

        // Results and carried values are written whether or not anything reads them.
        let carried = if let Kind::While(looped) = kind { &looped.carried[..] } else { &[] };
        for &written in kind.results().iter().chain(carried) {
            self.roles.each[written.0] = self.role(written, Demand::Stored);
        }

        let is_anchor = matches!(kind, Kind::Contract(_) | Kind::Transform(_));
        if role != Role::Inline {
            self.depths[id.0] = 0;
            if is_anchor {
                self.roles.anchors.insert(id, id);
            }
            return Demand::by(id);
        }
        if let Some(root) = demand.root() {
            self.sizes[root.0] += 1;
            if self.widths.as_ref().is_some_and(|widths| widths.narrows_product(id)) {
                self.claimed.insert(root);
            }
            if is_anchor {
                self.roles.anchors.insert(root, id);
            } else if matches!(kind, Kind::Concat { .. }) && !self.lanes.is_interleaved(id) {
                self.roles.by_pieces.insert(root);
            }
        }
        demand
    }

    fn role(&self, id: Id, demand: Demand) -> Role {
        let lanes = self.lanes;
        // A node that needs fewer lanes than its readers would use has a loop of its own.
        let has_lanes = lanes.to_compute(id) == lanes.to_read(id)
            || !self.is_read_in_full[id.0] && lanes.to_compute(id) == lanes.wide();
        let may_inline = demand != Demand::Stored && has_lanes;
        let is_computed_once = may_inline && demand.root().is_some() && !lanes.fits_one_register(id);
        let is_read_by_pass =
            demand.root().is_some_and(|root| self.is_elementwise_pass(root) || self.is_stored_zip(root));
        let kept = if lanes.fits_one_register(id) { Role::Register } else { Role::Stored };
        let widths = self.widths.as_ref();
        match &self.flow[id].kind {
            // Squares are transposed by a kernel of their own.
            Kind::View(_) if is_read_by_pass && lanes.transposition(id).is_some() => Role::Stored,
            Kind::View(view) if self.would_outlive(id, view.source) => kept,
            Kind::View(_) | Kind::Iota if may_inline => Role::Inline,
            // Where the product cannot take all of its reader as an epilogue, its wide sums would be stored.
            Kind::Map(..) if widths.is_some_and(|it| it.narrows_product(id)) && !self.can_claim(demand) => {
                kept
            }
            Kind::Map(..) if is_computed_once => Role::Inline,
            Kind::Map(..)
                if may_inline && kept == Role::Stored && widths.is_some_and(|it| it.only_widens(id)) =>
            {
                Role::Inline
            }
            // In 64-bit lanes, a reader would spend more on shuffles than the store costs.
            Kind::Concat { .. } if lanes.is_zip(id) && lanes.is_wide(id) => Role::Stored,
            Kind::Concat { .. } if is_computed_once && lanes.is_interleaved(id) => Role::Inline,
            Kind::Concat { pieces, .. } if is_computed_once && self.is_read_by_pieces(pieces, demand) => {
                Role::Inline
            }
            Kind::Contract(_) | Kind::Transform(_) if self.takes_epilogue(id, demand) => Role::Inline,
            Kind::View(_) | Kind::Iota | Kind::Map(..) | Kind::Concat { .. } | Kind::Held => kept,
            Kind::Result(owner) if matches!(self.flow[*owner].kind, Kind::While(_) | Kind::Case(_)) => kept,
            _ => Role::Stored,
        }
    }

    /// Whether a small view would be read after its source is updated, which would then have to be copied.
    fn would_outlive(&self, view: Id, source: Id) -> bool {
        let is_between = |&updater: &Id| view < updater && updater <= self.last_uses[view.0];
        self.flow[view].count <= self.flow[source].count / 2
            && !self.lanes.fits_one_register(source)
            && self.updaters.get(&source).is_some_and(|updaters| updaters.iter().any(is_between))
    }

    fn is_elementwise_pass(&self, root: Id) -> bool {
        matches!(self.flow[root].kind, Kind::Map(..)) && self.roles.each[root.0] == Role::Stored
    }

    fn is_stored_zip(&self, id: Id) -> bool {
        self.roles.each[id.0] == Role::Stored && self.lanes.is_zip(id)
    }

    /// The element-wise pass that reads a node at its own index, if it has no anchor yet.
    fn plain_reader(&self, demand: Demand) -> Option<Id> {
        let root = demand.root_at_same_index()?;
        (self.is_elementwise_pass(root) && !self.roles.anchors.contains_key(&root)).then_some(root)
    }

    /// Whether such a pass has room for one more product.
    fn can_claim(&self, demand: Demand) -> bool {
        self.plain_reader(demand).is_some_and(|root| !self.claimed.contains(&root))
    }

    /// A concatenation's reader goes piece by piece if the pieces are few, and would all have to be copied, as those of
    /// a rotation would.
    fn is_read_by_pieces(&self, pieces: &[Id], demand: Demand) -> bool {
        let is_slice =
            |&piece: &Id| self.flow.fixed_view(piece).is_some() && self.lanes.transposition(piece).is_none();
        pieces.len() <= MAX_PIECES && pieces.iter().all(is_slice) && self.plain_reader(demand).is_some()
    }

    /// Whether a contraction or a transform applies its reader's expression to each vector before it is stored.
    fn takes_epilogue(&self, id: Id, demand: Demand) -> bool {
        let Some(root) = self.plain_reader(demand) else { return false };
        let has_lanes = self.lanes.to_compute(root) >= self.lanes.to_read(id);
        has_lanes && !self.roles.by_pieces.contains(&root) && !self.leaves_lanes_idle(id)
    }

    /// Whether a contraction's many tiles use a quarter of the lanes or less, so that an epilogue is quicker as a pass of
    /// its own.
    fn leaves_lanes_idle(&self, id: Id) -> bool {
        let Kind::Contract(contract) = &self.flow[id].kind else { return false };
        let lanes = self.lanes.to_read(id);
        contract.out.last().is_some_and(|columns| 4 * columns.size <= lanes)
            && self.flow[id].count > 16 * lanes
    }

    /// Tells a node's operands how it reads them, given how it is `computed` itself.
    fn make_demands(&mut self, id: Id, computed: Demand) {
        let node = &self.flow[id];
        let time = if self.roles.each[id.0] == Role::Inline { self.last_uses[id.0] } else { id };
        let is_in_wide_loop = (matches!(node.kind, Kind::Map(..)) || self.is_stored_zip(id))
            && (self.lanes.is_wide(id)
                || self.roles.each[id.0] == Role::Inline && !self.is_read_in_full[id.0]);
        for (operand, reading) in node.kind.operands() {
            self.is_read_in_full[operand.0] |= !is_in_wide_loop;
            let demand = match (reading, &node.kind) {
                (Reading::AtOwnIndex, _) => computed,
                (Reading::ThroughLayout, _) => self.through_view(id, computed),
                (Reading::Once, Kind::Reduce(reduce)) if self.lanes.is_serial(reduce) => Demand::Repeated,
                (Reading::Once, _) => Demand::by(id),
                (Reading::Plainly, _) if self.is_stored_zip(id) => Demand::by(id),
                (Reading::AsStart | Reading::Plainly, _) => Demand::Repeated,
                (Reading::Stored, _) => Demand::Stored,
            };
            // Work from outside a loop stays outside it.
            let is_from_outside = self.flow[operand].scope != node.scope && demand.root().is_some();
            let demand = if is_from_outside { Demand::Repeated } else { demand };
            let earlier = self.demands[operand.0];
            self.demands[operand.0] =
                if self.are_parts(operand, earlier, demand) { demand } else { earlier.and(demand) };
            self.last_uses[operand.0] = self.last_uses[operand.0].max(time);
            self.depths[operand.0] = self.depths[operand.0].max(self.depths[id.0] + 1);
        }
    }

    /// Whether two reductions each read a part of a node, as the blocks of a long sum and its remainder do. Both can then
    /// compute it.
    fn are_parts(&self, id: Id, one: Demand, other: Demand) -> bool {
        let part = |demand: Demand| {
            let Demand::Once { root, via } = demand else { return None };
            let is_part =
                self.flow.fixed_view(via)?.source == id && matches!(self.flow[root].kind, Kind::Reduce(_));
            is_part.then_some(self.flow[via].count)
        };
        part(one).zip(part(other)).is_some_and(|(one, other)| one + other <= self.flow[id].count)
    }

    /// What a view without a shift asks of its source.
    fn through_view(&self, id: Id, computed: Demand) -> Demand {
        let (Some(view), Some(root)) = (self.flow.fixed_view(id), computed.root()) else {
            return Demand::Repeated;
        };
        let repeats = view.layout.strides.contains(&0) || view.layout.count() > self.flow[view.source].count;
        // A transposition's last squares overlap the ones before them.
        let is_in_squares = root == id && self.lanes.transposition(id).is_some();
        if repeats || is_in_squares { Demand::Repeated } else { Demand::Once { root, via: id } }
    }
}
