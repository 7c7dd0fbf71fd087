//! Which elements of each tensor the results depend on, when a run needs only the start of some dimensions.
//!
//! The caller names such dimensions of the outputs, and a mask `select(iota < length, x, _)` is one of `x`. From there
//! this goes back to the inputs. A kernel may skip what no extent of its result includes, but need not: whatever those
//! elements hold, it reaches no element that is needed.

use crate::OutputExtent;
use crate::element::ElementOp;
use crate::flow::{Flow, Id, Kind, Operand, Scope};
use cwise_ir::{Dense, Elem, Layout};
use smallvec::SmallVec;

/// Element `i` is needed only if `i / stride % size` is less than the scalar `length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub stride: i64,
    pub size: i64,
    pub length: Id,
}

pub type Extents = SmallVec<[Extent; 2]>;

impl Extent {
    /// The elements after which its dimension starts again.
    pub fn period(self) -> i64 {
        self.stride * self.size
    }

    /// The same dimension of the tensor that a layout reads, if it is one there.
    fn behind(self, layout: &Layout) -> Option<Extent> {
        let mut others = vec![];
        let mut stride = None;
        let mut unit = 1;
        for (size, step) in layout.merged().dims().rev() {
            let inner = self.stride / unit;
            if self.stride % unit == 0 && size % (inner * self.size) == 0 && stride.is_none() {
                stride = Some(inner * step);
                others.push((inner, step));
            } else {
                others.push((size, step));
            }
            unit *= size;
        }
        let behind = Extent { stride: stride.filter(|&stride| stride > 0)?, ..self };
        // No other dimension may move an element along this one.
        let mut low = layout.offset % behind.period();
        let mut high = low;
        for (size, step) in others.into_iter().filter(|(_, step)| step % behind.period() != 0) {
            low += ((size - 1) * step).min(0);
            high += ((size - 1) * step).max(0);
        }
        (low >= 0 && high < behind.stride).then_some(behind)
    }

    /// The same dimension of a view, if it has it whole.
    pub fn in_view(self, layout: &Layout) -> Option<Extent> {
        let mut unit = 1;
        for (size, step) in layout.merged().dims().rev() {
            if step > 0 && self.stride % step == 0 {
                let seen = Extent { stride: unit * (self.stride / step), ..self };
                if seen.behind(layout) == Some(self) {
                    return Some(seen);
                }
            }
            unit *= size;
        }
        None
    }

    /// The same dimension where each element has become so many.
    fn times(self, elements: i64) -> Extent {
        Extent { stride: self.stride * elements, ..self }
    }
}

struct Finder<'a> {
    flow: &'a Flow,
    /// None for a node that nothing reads so far.
    each: Vec<Option<Extents>>,
}

/// For each node. There are none unless an output has one.
pub fn find(flow: &Flow, of_outputs: Option<&[OutputExtent]>) -> Vec<Extents> {
    let Some(of_outputs) = of_outputs else { return vec![] };
    let mut finder = Finder { flow, each: vec![None; flow.nodes.len()] };
    for (number, &result) in flow.region.yields.iter().enumerate() {
        let own = of_outputs.iter().filter(|extent| extent.output == number);
        // The inputs are the first nodes.
        let extents = own.map(|it| Extent { stride: it.stride, size: it.size, length: Id(it.length_input) });
        finder.need(result, extents.collect());
    }
    for id in flow.ids().rev() {
        if let Some(own) = finder.each[id.0].clone() {
            finder.pass_on(id, own);
        }
    }
    finder.each.into_iter().map(Option::unwrap_or_default).collect()
}

impl Finder<'_> {
    /// Notes one reader's needs. An extent holds only if it does for all readers.
    fn need(&mut self, id: Id, mut extents: Extents) {
        // A kernel can test only a length that has been computed before it.
        let is_outermost = |id: Id| self.flow[id].scope == Scope::Function;
        extents.retain(|extent| is_outermost(id) && is_outermost(extent.length) && extent.length < id);
        match &mut self.each[id.0] {
            Some(known) => known.retain(|extent| extents.contains(extent)),
            unread => *unread = Some(extents),
        }
    }

    fn pass_on(&mut self, id: Id, own: Extents) {
        let flow = self.flow;
        let behind = |layout: &Layout, terms: i64| {
            Extents::from_iter(own.iter().filter_map(|extent| extent.times(terms).behind(layout)))
        };
        let mut partly_read: SmallVec<[(Id, Extents); 4]> = SmallVec::new();
        match &flow[id].kind {
            Kind::Map(op, operands) => {
                for (at, &operand) in operands.iter().enumerate() {
                    let mask = self.mask(operands[0]).filter(|_| *op == ElementOp::Select && at == 1);
                    let mut extents = own.clone();
                    extents.extend(mask.filter(|mask| !own.contains(mask)));
                    partly_read.push((operand, extents));
                }
            }
            // A shift is always computed whole, since its range is what keeps a read within its buffer.
            Kind::View(view) if view.shift.is_none() => {
                partly_read.push((view.source, behind(&view.layout, 1)))
            }
            Kind::Result(owner) if matches!(flow[*owner].kind, Kind::Reduce(_)) => {
                partly_read.push((*owner, own))
            }
            Kind::Reduce(reduce) if reduce.running.is_none() && reduce.terms > 0 => {
                let of_terms = Extents::from_iter(own.iter().map(|extent| extent.times(reduce.terms)));
                partly_read.extend(reduce.inputs.iter().map(|&input| (input, of_terms.clone())));
            }
            Kind::Contract(contract) if contract.filters.is_none() => {
                let of_operand = |operand: Operand| behind(&contract.layout(operand), contract.terms());
                partly_read.extend(Operand::BOTH.map(|it| (contract.operands[it], of_operand(it))));
                partly_read.extend(contract.init.map(|init| (init, own.clone())));
                if let Some(blocks) = &contract.blocks {
                    let of_blocks =
                        Extents::from_iter(of_operand(Operand::Input).into_iter().filter_map(|it| {
                            (it.stride % blocks.size == 0)
                                .then_some(Extent { stride: it.stride / blocks.size, ..it })
                        }));
                    partly_read
                        .extend(blocks.of_input.iter().flatten().map(|&each| (each, of_blocks.clone())));
                }
            }
            Kind::Concat { rows, pieces } => {
                let width = flow[id].count / rows;
                for &piece in pieces {
                    let of_rows = own.iter().filter(|extent| extent.stride % width == 0);
                    let narrowed = |it: &Extent| Extent {
                        stride: it.stride / width * (flow[piece].count / rows),
                        ..*it
                    };
                    partly_read.push((piece, of_rows.map(narrowed).collect()));
                }
            }
            _ => {}
        }
        for (operand, _) in flow[id].kind.operands() {
            let listed = partly_read.iter().position(|(listed, _)| *listed == operand);
            self.need(operand, listed.map(|at| partly_read.remove(at).1).unwrap_or_default());
        }
        // What the loops and branches compute on the side, such as conditions, counts as needed.
        for &inner in flow[id].kind.regions().iter().flat_map(|region| &region.nodes) {
            self.need(inner, Extents::new());
        }
    }

    /// The extent outside which a condition is false.
    fn mask(&self, condition: Id) -> Option<Extent> {
        let flow = self.flow;
        let (test, layout) = match flow.fixed_view(condition) {
            Some(view) => (view.source, view.layout.clone()),
            None => (condition, Layout::dense(&[flow[condition].count])),
        };
        let Kind::Map(ElementOp::Less, operands) = &flow[test].kind else { return None };
        let length = flow.fixed_view(operands[1])?.source;
        let is_length =
            flow[length].count == 1 && matches!(flow[length].kind, Kind::Input(_) | Kind::Map(..));
        // A short iota has been folded.
        let counts =
            |places: Dense| places.elem() == Elem::I32 && places.integers().into_iter().eq(0..places.count());
        let is_iota =
            matches!(flow[operands[0]].kind, Kind::Iota) || flow.known(operands[0]).is_some_and(counts);
        if !is_iota || !is_length || flow[length].elem != Elem::I32 {
            return None;
        }
        Extent { stride: 1, size: flow[test].count, length }.in_view(&layout)
    }
}
