//! Fusion: which nodes are stored, and which are computed inside their readers' loops.
//!
//! An element-wise node is inline only if that computes each of its elements once. So fusion never repeats work.

use super::{Plan, Role};
use crate::flow::{Id, Kind, View};

/// Limits on one fused expression, which is emitted by recursion.
const MAX_DEPTH: u32 = 48;
const MAX_NODES: u32 = 192;

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    /// Each element is read at most once, by `stage`, at the index that the node `via` asks for.
    Once {
        stage: Id,
        via: Id,
    },
    Repeated,
    Stored,
}

impl Demand {
    fn and(self, other: Demand) -> Demand {
        match (self, other) {
            (Demand::None, _) => other,
            (Demand::Stored, _) | (_, Demand::Stored) => Demand::Stored,
            _ if self == other => self,
            _ => Demand::Repeated,
        }
    }
}

impl View {
    fn repeats_elements(&self, source_count: i64) -> bool {
        self.layout.strides.contains(&0) || self.layout.count() > source_count
    }
}

impl Plan {
    /// Whether a tensor's elements or indices need 64 bits, so that a register holds fewer of them.
    fn has_wide_values(&self, id: Id) -> bool {
        self.flow[id].elem.bits() == 64 || self.flow[id].count > i32::MAX.into()
    }

    /// The node and the operands that share its lanes.
    fn in_same_lanes(&self, id: Id) -> impl Iterator<Item = Id> {
        let (operands, indexed): (&[Id], _) = match &self.flow[id].kind {
            Kind::Map(_, operands) => (operands, None),
            Kind::View(view) => (view.shift.as_slice(), Some(view.source)),
            _ => (&[], None),
        };
        operands.iter().copied().chain(indexed).chain([id])
    }

    /// Whether a node's own expression has values of 64 bits.
    pub fn is_wide(&self, id: Id) -> bool {
        self.in_same_lanes(id).any(|id| self.has_wide_values(id))
    }

    /// The lanes of 64 bits in a vector. Fewer than four are not worth having.
    pub fn wide_lanes(&self) -> i64 {
        if self.lanes() >= 8 { self.lanes() / 2 } else { 1 }
    }

    /// The lanes in which a node's elements can be read. An index in a lane has 32 bits.
    pub fn lanes_to_read(&self, id: Id) -> i64 {
        match &self.flow[id] {
            node if node.count > i32::MAX.into() => 1,
            node if node.elem.bits() == 64 => self.wide_lanes(),
            _ => self.lanes(),
        }
    }

    pub fn lanes_to_compute(&self, id: Id) -> i64 {
        self.in_same_lanes(id).map(|id| self.lanes_to_read(id)).min().unwrap_or(1)
    }

    fn is_small(&self, id: Id) -> bool {
        self.flow[id].count == 1 || ((1..=self.lanes()).contains(&self.flow[id].count) && !self.is_wide(id))
    }

    /// Whether a concatenation has rows so short and mixed that they are best gathered in registers.
    pub(super) fn is_interleaved(&self, id: Id) -> bool {
        let Kind::Concat { rows, pieces } = &self.flow[id].kind else { return false };
        let is_narrow = |&piece: &Id| self.flow[piece].count / rows < self.lanes() / 2;
        !self.is_wide(id)
            && *rows > 1
            && self.flow[id].count / rows <= 4 * self.lanes()
            && pieces.iter().any(is_narrow)
    }

    pub(super) fn fuse(&mut self, yields: &[Id]) {
        let count = self.flow.nodes.len();
        self.roles = vec![Role::Dead; count];
        let (mut demands, mut depths, mut sizes) =
            (vec![Demand::None; count], vec![0; count], vec![0; count]);
        yields.iter().for_each(|id| demands[id.0] = Demand::Stored);
        for id in (0..count).rev().map(Id) {
            let mut demand = demands[id.0];
            if demand == Demand::None {
                continue;
            }
            let is_full = matches!(demand, Demand::Once { stage, .. } if sizes[stage.0] >= MAX_NODES);
            let role = self
                .choose_role(id, if is_full || depths[id.0] >= MAX_DEPTH { Demand::Stored } else { demand });
            self.roles[id.0] = role;
            match demand {
                _ if role != Role::Inline => {
                    (demand, depths[id.0]) = (Demand::Once { stage: id, via: id }, 0)
                }
                Demand::Once { stage, .. } => sizes[stage.0] += 1,
                _ => {}
            }
            if let (Kind::Contract(_) | Kind::Transform(_), Demand::Once { stage, .. }) =
                (&self.flow[id].kind, demand)
            {
                self.contracts.insert(stage, id);
            }
            if let (Kind::Concat { .. }, Role::Inline, Demand::Once { stage, .. }) =
                (&self.flow[id].kind, role, demand)
                && !self.is_interleaved(id)
            {
                self.seamed.insert(stage);
            }
            // Results and carried values are written whether or not anything reads them.
            let carried =
                if let Kind::While(looped) = &self.flow[id].kind { &looped.carried[..] } else { &[] };
            for &written in self.flow[id].kind.results().iter().chain(carried) {
                self.roles[written.0] = self.choose_role(written, Demand::Stored);
            }
            for (operand, asked) in self.demands_of(id, demand) {
                // Work from outside a loop stays outside it.
                let crosses =
                    self.flow[operand].scope != self.flow[id].scope && matches!(asked, Demand::Once { .. });
                demands[operand.0] = demands[operand.0].and(if crosses { Demand::Repeated } else { asked });
                depths[operand.0] = depths[operand.0].max(depths[id.0] + 1);
            }
        }
    }

    fn kept(&self, id: Id) -> Role {
        if self.is_small(id) { Role::Register } else { Role::Stored }
    }

    fn choose_role(&self, id: Id, demand: Demand) -> Role {
        // A node that needs fewer lanes than its readers would use has a loop of its own.
        let may_inline = demand != Demand::Stored && self.lanes_to_compute(id) == self.lanes_to_read(id);
        let is_once = matches!(demand, Demand::Once { .. }) && !self.is_small(id);
        let into_map = match demand {
            Demand::Once { stage, via }
                if matches!(self.flow[stage].kind, Kind::Map(..)) && self.role(stage) == Role::Stored =>
            {
                Some((stage, via))
            }
            _ => None,
        };
        match &self.flow[id].kind {
            Kind::View(_) if into_map.is_some() && self.crossing(id).is_some() => Role::Stored,
            Kind::View(_) | Kind::Iota if may_inline => Role::Inline,
            Kind::Map(..) if may_inline && is_once => Role::Inline,
            Kind::Concat { .. } if may_inline && is_once && self.is_interleaved(id) => Role::Inline,
            Kind::Concat { pieces, .. }
                if may_inline
                    && is_once
                    && self.are_slices(pieces)
                    && into_map
                        .is_some_and(|(stage, via)| stage == via && !self.contracts.contains_key(&stage)) =>
            {
                Role::Inline
            }
            Kind::Contract(_) | Kind::Transform(_) => match demand {
                Demand::Once { stage, via }
                    if stage == via && self.takes_contract(stage) && !self.has_few_lanes(id) =>
                {
                    Role::Inline
                }
                _ => Role::Stored,
            },
            Kind::View(_) | Kind::Iota | Kind::Map(..) | Kind::Concat { .. } | Kind::Held => self.kept(id),
            Kind::Result(owner) if matches!(self.flow[*owner].kind, Kind::While(_) | Kind::Case(_)) => {
                self.kept(id)
            }
            _ => Role::Stored,
        }
    }

    /// Whether a concatenation's pieces are few, and would all have to be copied, as those of a rotation would.
    fn are_slices(&self, pieces: &[Id]) -> bool {
        let is_slice = |&piece: &Id| {
            matches!(self.flow[piece].kind, Kind::View(View { shift: None, .. }))
                && self.crossing(piece).is_none()
        };
        pieces.len() <= 3 && pieces.iter().all(is_slice)
    }

    /// Whether a contraction's tiles leave most lanes idle, so that an epilogue is quicker as a pass of its own.
    fn has_few_lanes(&self, id: Id) -> bool {
        let Kind::Contract(contract) = &self.flow[id].kind else { return false };
        contract.out.last().is_some_and(|dim| 4 * dim.size <= self.lanes())
            && self.flow[id].count > 16 * self.lanes()
    }

    fn takes_contract(&self, stage: Id) -> bool {
        let is_vector_map = matches!(self.flow[stage].kind, Kind::Map(..)) && !self.is_wide(stage);
        is_vector_map
            && self.role(stage) == Role::Stored
            && !self.contracts.contains_key(&stage)
            && !self.seamed.contains(&stage)
    }

    /// What a node asks of its operands, when `demand` is how it is computed.
    fn demands_of(&self, id: Id, demand: Demand) -> Vec<(Id, Demand)> {
        let all = |ids: &[Id], demand: Demand| ids.iter().map(|&id| (id, demand)).collect::<Vec<_>>();
        // A kernel that fills a slice stores its own result there, which a copy of an expression could not.
        let piece = |piece: Id| (piece, Demand::Repeated);
        let stage = Demand::Once { stage: id, via: id };
        match &self.flow[id].kind {
            Kind::Input(_) | Kind::Constant(_) | Kind::Packed(_) | Kind::Iota | Kind::Held => vec![],
            Kind::Result(owner) => vec![(*owner, Demand::Stored)],
            Kind::Map(_, operands) => all(operands, demand),
            Kind::View(view) => match (view.shift, demand) {
                (Some(shift), _) => vec![(view.source, Demand::Stored), (shift, demand)],
                (None, Demand::Once { stage, .. })
                    if !view.repeats_elements(self.flow[view.source].count)
                        && (stage != id || self.crossing(id).is_none()) =>
                {
                    vec![(view.source, Demand::Once { stage, via: id })]
                }
                _ => vec![(view.source, Demand::Repeated)],
            },
            Kind::Concat { pieces, .. } => pieces.iter().copied().map(piece).collect(),
            Kind::Pad(pad) => vec![piece(pad.source), (pad.fill, Demand::Stored)],
            Kind::Update { base, piece, shift, .. } => {
                vec![(*base, stage), (*piece, Demand::Stored), (*shift, Demand::Stored)]
            }
            Kind::Reduce(reduce) => [
                all(&reduce.inputs, if self.is_serial(reduce) { Demand::Repeated } else { stage }),
                all(&reduce.inits, Demand::Stored),
                all(&reduce.body.captures, Demand::Stored),
            ]
            .concat(),
            Kind::Contract(contract) => {
                [all(&contract.operands, Demand::Stored), all(contract.init.as_slice(), Demand::Repeated)]
                    .concat()
            }
            Kind::Transform(transform) => vec![(transform.source, Demand::Stored)],
            Kind::Scatter(scatter) => {
                let read = [&scatter.bases[..], &scatter.updates, &[scatter.shift]].concat();
                [all(&read, Demand::Repeated), all(&scatter.body.captures, Demand::Stored)].concat()
            }
            Kind::While(looped) => [
                all(&looped.inits, Demand::Repeated),
                all(&looped.condition.yields, Demand::Stored),
                all(&looped.body.yields, Demand::Stored),
            ]
            .concat(),
            Kind::Case(case) => case
                .arms
                .iter()
                .flat_map(|arm| all(&arm.yields, Demand::Stored))
                .chain([(case.index, Demand::Stored)])
                .chain(case.inits.iter().map(|&(_, init)| (init, Demand::Repeated)))
                .collect(),
        }
    }

    /// The nodes that a node reads directly.
    pub(super) fn operands(&self, id: Id) -> impl Iterator<Item = Id> + use<> {
        self.demands_of(id, Demand::Repeated).into_iter().map(|(operand, _)| operand)
    }
}
