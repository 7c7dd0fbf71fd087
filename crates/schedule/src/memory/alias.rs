//! Lets a tensor take over the buffer of one that has just died: an element-wise result, an update, a scatter, or a value
//! that a loop carries. A move between tensors that do not share a buffer becomes a copy.

use crate::Donation;
use crate::flow::Id;
use crate::fuse::{Fusion, Role};
use crate::order::{Kernel, Moves, Step, Work};
use cwise_ir::Layout;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Aliases {
    /// The tensors that are in the buffer of another.
    buffers: FxHashMap<Id, Id>,
    /// The tensors whose buffers have been taken over.
    replaced: FxHashSet<Id>,
    /// By the numbers of the moves.
    copies: FxHashMap<usize, Vec<Kernel>>,
    /// The inputs that the caller puts in an output, which spares the move that would.
    pub in_place: Vec<Donation>,
}

impl Aliases {
    pub(super) fn choose(fusion: &Fusion, steps: &[Step]) -> Aliases {
        let mut aliases = Aliases::default();
        aliases.take_donations(fusion, steps);
        aliases.walk(fusion, steps);
        aliases
    }

    /// Puts a donated input in its output if updates, scatters or loops lead from one to the other, and each is the
    /// last to read what it starts from.
    fn take_donations(&mut self, fusion: &Fusion, steps: &[Step]) {
        let moves = steps
            .iter()
            .filter_map(|step| if let Step::Moves(moves) = step { Some(&moves.list) } else { None });
        let mut heirs = FxHashMap::default();
        for each in moves.flatten().filter(|each| each.is_last_read && fusion.role(each.into) == Role::Stored)
        {
            // Of several heirs, the others would copy it while one changes it.
            heirs.entry(each.value).and_modify(|heir| *heir = None).or_insert(Some(each.into));
        }
        for offer in &fusion.options.calling.offers {
            // The inputs are the first nodes.
            let line = Vec::from_iter(std::iter::successors(Some(Id(offer.input)), |id| *heirs.get(id)?));
            if let [ref earlier @ .., last] = line[..]
                && let Some(output) = fusion.output_number(last)
                && offer.output.is_none_or(|allowed| allowed == output)
                && !earlier.iter().any(|&id| fusion.has_fixed_place(id))
            {
                self.buffers.extend(earlier.iter().map(|&id| (id, last)));
                self.replaced.extend(earlier);
                self.in_place.push(Donation { input: offer.input, output });
            }
        }
    }

    pub fn buffer(&self, fusion: &Fusion, id: Id) -> Id {
        self.buffers.get(&id).copied().unwrap_or_else(|| fusion.place(id).buffer)
    }

    /// Whether a tensor is in a buffer that was made for another, and is no slice of that.
    pub fn is_alias(&self, id: Id) -> bool {
        self.buffers.contains_key(&id)
    }

    /// What is left to do of some moves.
    pub fn copies(&self, moves: &Moves) -> &[Kernel] {
        &self.copies[&moves.number]
    }

    fn walk(&mut self, fusion: &Fusion, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Register(_) | Step::Pipeline(_) => {}
                Step::Kernel(kernel) => {
                    for &(dying, result) in &kernel.dying {
                        self.take_over(fusion, dying, result);
                    }
                }
                Step::Moves(moves) => self.resolve(fusion, moves),
                Step::While { node, condition, body, carry } => {
                    let looped = fusion.flow.while_loop(*node);
                    for (&carried, &result) in looped.carried.iter().zip(&looped.results) {
                        self.buffers.insert(carried, self.buffer(fusion, result));
                    }
                    self.walk(fusion, condition);
                    self.walk(fusion, body);
                    self.resolve(fusion, carry);
                }
                Step::Case { node, arms } => {
                    let case = fusion.flow.case(*node);
                    for (params, steps) in case.params.iter().zip(arms) {
                        for (&param, &number) in params.iter().zip(&case.init_results) {
                            self.buffers.insert(param, self.buffer(fusion, case.results[number]));
                        }
                        self.walk(fusion, steps);
                    }
                }
            }
        }
    }

    /// Puts `new` in the buffer of `old`, which nothing reads later, if both are free to share it.
    fn take_over(&mut self, fusion: &Fusion, old: Id, new: Id) {
        let buffer = self.buffer(fusion, old);
        let are_stored =
            fusion.role(old) == Role::Stored && fusion.role(new) == Role::Stored && !fusion[old].is_given();
        let are_alike = fusion[old].count == fusion[new].count && fusion[old].bytes() == fusion[new].bytes();
        // The pieces of a padding or concatenation share its buffer, and may outlive it.
        let is_vacant = fusion.pieces_in(buffer).is_empty() && !self.replaced.contains(&old);
        let has_place = fusion.has_fixed_place(new) || self.is_alias(new);
        if are_stored && are_alike && is_vacant && !has_place {
            self.replaced.insert(old);
            self.buffers.insert(new, buffer);
        }
    }

    fn resolve(&mut self, fusion: &Fusion, moves: &Moves) {
        let mut copies = vec![];
        let mut list = moves.list.clone();
        let overwritten = Vec::from_iter(list.iter().map(|each| self.buffer(fusion, each.into)));
        for (each, own) in list.iter_mut().zip(&overwritten) {
            let buffer = self.buffer(fusion, each.value);
            if let Some(spare) = each.spare.filter(|_| buffer != *own && overwritten.contains(&buffer)) {
                copies.extend(self.copy(fusion, each.value, spare));
                each.value = spare;
            }
        }
        for each in list {
            if each.is_last_read {
                self.take_over(fusion, each.value, each.into);
            }
            copies.extend(self.copy(fusion, each.value, each.into));
        }
        self.copies.insert(moves.number, copies);
    }

    /// A kernel that copies a tensor to a stored one, unless it is there already.
    fn copy(&self, fusion: &Fusion, value: Id, into: Id) -> Option<Kernel> {
        let count = fusion[into].count;
        let is_needed = fusion.role(into) == Role::Stored
            && count > 0
            && self.buffer(fusion, value) != self.buffer(fusion, into);
        is_needed.then(|| {
            Kernel::of(fusion, Work::Copy { value, into, layout: Layout::dense(&[count]), shift: None })
                .shared(fusion, None)
        })
    }
}
