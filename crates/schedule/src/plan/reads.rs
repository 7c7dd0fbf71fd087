//! How a fused expression reads memory: which tensors, through which index maps, and what loops suit those.

use super::{Plan, Role, Work, common_divisor};
use crate::flow::{Id, Kind, Pad, Reduce, Transform, View};
use cwise_ir::{Elem, Layout};
use smallvec::SmallVec;

/// A read of a tensor that is not inline, or of an iota.
pub struct Read {
    pub leaf: Id,
    /// The nodes that change the index on the way to it, outermost first.
    pub hops: SmallVec<[Id; 2]>,
}

/// The reads of an expression, and about how many instructions it takes.
#[derive(Default)]
pub struct Reads {
    pub list: Vec<Read>,
    pub cost: i64,
}

/// A view whose source is dense along another dimension than its own last.
pub struct Crossing {
    pub shape: Vec<i64>,
    pub dim: usize,
    /// The side of the squares that are transposed in registers.
    pub side: i64,
    /// The elements in the dimensions from `dim` on.
    pub extent: i64,
}

/// The strides of the flat index at which a layout's dimensions meet.
pub fn cuts_of(layout: &Layout) -> impl Iterator<Item = i64> + '_ {
    layout.shape.iter().skip(1).rev().scan(1, |unit, &size| {
        *unit *= size;
        Some(*unit)
    })
}

impl Plan {
    /// What reading these nodes reads.
    pub fn reads(&self, ids: &[Id]) -> Reads {
        let (mut reads, mut seen) = (Reads::default(), vec![]);
        ids.iter().for_each(|&id| self.visit(id, false, &mut SmallVec::new(), &mut seen, &mut reads));
        reads
    }

    /// What computing a node reads.
    pub fn own_reads(&self, id: Id) -> Reads {
        let mut reads = Reads::default();
        self.visit(id, true, &mut SmallVec::new(), &mut vec![], &mut reads);
        reads
    }

    fn visit(
        &self,
        id: Id,
        is_own: bool,
        hops: &mut SmallVec<[Id; 2]>,
        seen: &mut Vec<Id>,
        reads: &mut Reads,
    ) {
        let kind = &self.flow[id].kind;
        if (!is_own && self.role(id) != Role::Inline) || matches!(kind, Kind::Iota) {
            reads.cost += 1;
            return reads.list.push(Read { leaf: id, hops: hops.clone() });
        }
        if seen.contains(&id) {
            return;
        }
        seen.push(id);
        let same_index = match kind {
            Kind::Map(function, operands) => {
                reads.cost += function.cost;
                return operands.iter().for_each(|&operand| self.visit(operand, false, hops, seen, reads));
            }
            Kind::View(view) => view.shift,
            Kind::Contract(contract) => contract.init,
            _ => None,
        };
        for operand in self.operands(id) {
            if Some(operand) == same_index {
                self.visit(operand, false, hops, seen, reads);
            }
            // An operand that is read both ways is listed twice.
            if Some(operand) != same_index || self.operands(id).filter(|&other| other == operand).count() > 1
            {
                hops.push(id);
                self.visit(operand, false, hops, &mut vec![], reads);
                hops.pop();
            }
        }
    }

    pub fn reads_of(&self, work: &Work) -> Reads {
        match work {
            Work::Compute(id) | Work::Contract { root: id, .. } | Work::Transform { root: id, .. } => {
                self.own_reads(*id)
            }
            Work::Border(id) => self.reads(&[self.pad(*id).fill]),
            Work::Copy { value, .. } => self.reads(&[*value]),
            Work::Reduce(id) => self.reads(&self.reduce(*id).inputs),
            Work::Scatter(id) => match &self.flow[*id].kind {
                Kind::Scatter(scatter) => self.reads(&[&scatter.updates[..], &[scatter.shift]].concat()),
                _ => unreachable!("a scatter"),
            },
        }
    }

    pub fn reduce(&self, id: Id) -> &Reduce {
        match &self.flow[id].kind {
            Kind::Reduce(reduce) => reduce,
            _ => unreachable!("a reduction"),
        }
    }

    pub(super) fn crossing(&self, id: Id) -> Option<Crossing> {
        let Kind::View(View { layout, shift: None, .. }) = &self.flow[id].kind else { return None };
        let (dim, (length, step)) =
            (layout.strides.iter().position(|stride| stride.abs() == 1)?, layout.dims().last()?);
        let side = 1 << layout.shape[dim].min(length).min(self.lanes_to_compute(id)).ilog2();
        let pays = side >= self.lanes().min(8) && step.abs() > 4 && layout.count() >= 4 * side * side;
        let (shape, extent) = (layout.shape.clone(), layout.shape[dim..].iter().product());
        (pays && !layout.strides.contains(&0) && self.flow[id].elem != Elem::Bool).then_some(Crossing {
            shape,
            dim,
            side,
            extent,
        })
    }

    /// The view that a work only copies, if it does so in squares.
    pub fn transposed_by(&self, work: &Work) -> Option<(Id, Crossing)> {
        let id = match *work {
            Work::Compute(id) => id,
            Work::Copy { value, .. } if self.role(value) == Role::Inline => value,
            _ => return None,
        };
        Some((id, self.crossing(id)?))
    }

    /// The concatenations that are read at an expression's own index: each one's rows, and where its pieces end in one.
    pub fn seams(&self, reads: &Reads) -> Vec<(i64, Vec<i64>)> {
        let seams = |read: &Read| {
            let Kind::Concat { rows, pieces } = &self.flow[*read.hops.first()?].kind else { return None };
            let end = |end: &mut i64, &piece: &Id| {
                *end += self.flow[piece].count / rows;
                Some(*end)
            };
            Some((*rows, pieces.iter().scan(0, end).collect()))
        };
        let mut all: Vec<_> = reads.list.iter().filter_map(seams).collect();
        all.dedup();
        all
    }

    pub fn pad(&self, id: Id) -> &Pad {
        let Kind::Pad(pad) = &self.flow[id].kind else { unreachable!("a padding") };
        pad
    }

    pub fn transform(&self, id: Id) -> &Transform {
        let Kind::Transform(transform) = &self.flow[id].kind else { unreachable!("a transform") };
        transform
    }

    /// The cuts among a reduction's results, given those among its terms.
    pub fn result_cuts(&self, reduce: &Reduce, cuts: &[i64]) -> Vec<i64> {
        let outer = cuts.iter().filter(|&cut| cut % reduce.terms == 0).map(|cut| cut / reduce.terms);
        outer.chain(reduce.results.iter().flat_map(|&result| self.place_cuts(result))).collect()
    }

    /// The strides at which loops over an expression should nest, so that its index maps need no division.
    pub fn cuts(&self, reads: &Reads) -> Vec<i64> {
        let mut all = vec![];
        for read in &reads.list {
            let mut cuts: Vec<i64> = self.place_cuts(read.leaf).collect();
            for &hop in read.hops.iter().rev() {
                cuts = match &self.flow[hop].kind {
                    Kind::View(view) => {
                        let (mut unit, mut outer) = (1, Vec::from_iter(cuts_of(&view.layout)));
                        for (size, stride) in
                            view.layout.dims().rev().map(|(size, stride)| (size, stride.abs()))
                        {
                            let is_inside = |&&cut: &&i64| {
                                stride > 0 && cut > stride && cut % stride == 0 && size % (cut / stride) == 0
                            };
                            outer.extend(cuts.iter().filter(is_inside).map(|cut| unit * (cut / stride)));
                            unit *= size;
                        }
                        outer
                    }
                    Kind::Concat { rows, pieces } => {
                        let unit = common_divisor(pieces.iter().map(|&piece| self.flow[piece].count / rows));
                        [self.flow[hop].count / rows]
                            .into_iter()
                            .chain((unit >= 4 * self.lanes()).then_some(unit))
                            .collect()
                    }
                    _ => vec![],
                };
            }
            all.extend(cuts);
        }
        all
    }

    pub fn place_cuts(&self, id: Id) -> impl Iterator<Item = i64> + '_ {
        self.strided(id).into_iter().flat_map(cuts_of)
    }

    /// Whether any read is of an interleaved concatenation, whose pieces can only be told apart in an unrolled row.
    pub fn reads_concat(&self, reads: &Reads) -> bool {
        reads.list.iter().flat_map(|read| &read.hops).any(|&hop| self.is_interleaved(hop))
    }

    /// How many reads would be of scattered elements, in lanes that are `step` apart.
    fn scattered_reads(&self, reads: &Reads, step: i64) -> usize {
        let through = |mut step: i64, layout: &Layout| {
            for (size, stride) in layout.dims().rev() {
                if step.abs() < size {
                    return step * stride;
                }
                step /= size;
            }
            0
        };
        let is_scattered = |read: &&Read| {
            let layouts = read.hops.iter().filter_map(|&hop| {
                if let Kind::View(view) = &self.flow[hop].kind { Some(&view.layout) } else { None }
            });
            layouts.chain(self.strided(read.leaf)).fold(step, through).abs() > 1
        };
        reads.list.iter().filter(is_scattered).count()
    }

    /// Whether a scan must take its neighbouring terms one at a time, to keep their order.
    pub fn is_serial(&self, reduce: &Reduce) -> bool {
        let elem = self.flow[reduce.results[0]].elem;
        let identity = || reduce.body.operator(&self.flow)?.identity(elem, self.options.strict);
        reduce.running == Some(1) && identity().is_none()
    }

    /// The identity of a reduction that is best done with its lanes along the terms.
    pub fn identity_along_terms(&self, reduce: &Reduce, reads: &Reads) -> Option<u64> {
        let result = &self.flow[reduce.results[0]];
        let identity = reduce.body.operator(&self.flow)?.identity(result.elem, self.options.strict)?;
        let (along_terms, along_results) =
            (self.scattered_reads(reads, 1), self.scattered_reads(reads, reduce.terms));
        let is_better = result.count < 4 || (along_terms < along_results && reduce.terms >= self.lanes() / 2);
        (is_better
            && reduce.running.is_none()
            && reduce.terms >= 4
            && self.lanes_to_read(reduce.inputs[0]) > 1)
            .then_some(identity)
    }

    /// Into how many equal slices the reader and the leaf can both be cut, so that each slice reads only its like.
    pub(super) fn aligned_slices(&self, read: &Read) -> i64 {
        let slices = |&hop: &Id| match &self.flow[hop].kind {
            Kind::View(view) if view.shift.is_none() => {
                let mut dims = view.layout.dims();
                let (rows, row_stride) = dims.next().unwrap_or((1, 0));
                let reach = |(low, high), (size, stride): (i64, i64)| {
                    (low + ((size - 1) * stride).min(0), high + ((size - 1) * stride).max(0))
                };
                let (low, high) = dims.fold((view.layout.offset, view.layout.offset), reach);
                if rows * row_stride == self.flow[view.source].count && low >= 0 && high < row_stride {
                    rows
                } else {
                    1
                }
            }
            Kind::Concat { rows, .. } => *rows,
            _ => 1,
        };
        common_divisor(read.hops.iter().map(slices).chain([self.flow[read.leaf].count]))
    }
}
