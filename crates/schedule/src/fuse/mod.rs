//! Fusion: which tensors are stored, and which are computed inside their readers' loops.
//!
//! [`roles`] decides that. The inline nodes under a stored one are its *expression*, which one loop nest computes.
//! If a product or a transform is among them, it is the expression's *anchor*, and the rest is its epilogue.
//! [`places`] then lets tensors be written straight into an output, or into their slice of a padding or concatenation.
//! Later stages ask what an expression [`reads`].

mod added;
mod extents;
mod lanes;
mod places;
mod reads;
mod roles;
mod widths;

pub use added::Added;
pub use extents::{Extent, Extents};
pub use lanes::{Lanes, MAX_INTERLEAVED_VECTORS, Transposition};
pub use places::Place;
pub use reads::{NarrowFloats, Read, Reads, RowOfPieces, cuts_of};
pub use roles::Role;

use crate::Options;
use crate::flow::{Flow, Id, Kind, Node};
use cwise_ir::Layout;
use cwise_kernel::Target;
use places::Places;
use roles::Roles;

/// A flow, with the role of each node.
pub struct Fusion {
    pub flow: Flow,
    pub options: Options,
    roles: Roles,
    places: Places,
    extents: Vec<Extents>,
    /// For each result of the function, the tensor that lives in its output: the result itself, or one to copy it to.
    pub outputs: Vec<Id>,
}

pub fn fuse(mut flow: Flow, options: &Options) -> Fusion {
    let extents = extents::find(&flow, options.calling.extents.as_deref());
    let mut roles = roles::choose(&flow, Lanes::new(&flow, options), options.is_thrifty());
    let outputs = places::output_tensors(&mut flow, &mut roles);
    let places = places::choose(&flow, &roles, Lanes::new(&flow, options), &outputs);
    Fusion { flow, options: options.clone(), roles, places, extents, outputs }
}

impl std::ops::Index<Id> for Fusion {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.flow[id]
    }
}

impl Fusion {
    /// An empty list of the tensors that a stage adds to these.
    pub fn additions(&self) -> Added {
        Added::after(&self.flow)
    }

    pub fn with(mut self, added: Added) -> Fusion {
        for (node, role) in added.into_nodes() {
            self.flow.push(node);
            self.roles.each.push(role);
        }
        self
    }

    pub fn target(&self) -> &Target {
        &self.options.target
    }

    pub fn workers(&self) -> i64 {
        self.options.threads as i64
    }

    pub fn lanes(&self) -> Lanes<'_> {
        Lanes::new(&self.flow, &self.options)
    }

    pub fn role(&self, id: Id) -> Role {
        self.roles.each[id.0]
    }

    /// What limits the elements of a tensor that are needed.
    pub fn extents(&self, id: Id) -> Extents {
        match (self.extents.get(id.0), self.flow.fixed_view(id)) {
            (Some(extents), _) => extents.clone(),
            // A later stage has added it.
            (None, Some(view)) if !self.extents.is_empty() => {
                self.extents(view.source).iter().filter_map(|extent| extent.in_view(&view.layout)).collect()
            }
            (None, _) => Extents::new(),
        }
    }

    /// The product or transform in a stored node's expression.
    pub fn anchor(&self, root: Id) -> Option<Id> {
        self.roles.anchors.get(&root).copied()
    }

    /// Whether an expression reads a concatenation with a loop for each piece.
    pub fn goes_by_pieces(&self, root: Id) -> bool {
        self.roles.by_pieces.contains(&root)
    }

    /// Whether a node is a stored zip, whose kernel computes its pieces.
    pub fn is_stored_zip(&self, id: Id) -> bool {
        self.role(id) == Role::Stored && self.lanes().is_zip(id)
    }

    /// Where a tensor is, unless the memory stage puts it in an older buffer. That is never so for a fixed place.
    pub fn place(&self, id: Id) -> Place {
        self.places.fixed.get(&id).cloned().unwrap_or(Place::whole(id))
    }

    pub fn has_fixed_place(&self, id: Id) -> bool {
        self.places.fixed.contains_key(&id)
    }

    /// How a tensor's elements are spread in memory, unless they are dense.
    pub fn strided(&self, id: Id) -> Option<&Layout> {
        self.places.fixed.get(&id)?.strided.as_ref()
    }

    /// The pieces that are computed straight into a buffer.
    pub fn pieces_in(&self, buffer: Id) -> &[Id] {
        self.places.pieces_in.get(&buffer).map_or(&[], Vec::as_slice)
    }

    /// The pieces that must be copied into a stored padding or concatenation, each with the elements that it fills.
    pub fn pieces_to_copy(&self, whole: Id) -> Vec<(Id, Layout)> {
        let mut pieces = places::pieces(&self.flow, self.lanes(), whole);
        pieces.retain(|(piece, layout)| self.place(*piece) != self.place(whole).slice(layout));
        pieces
    }

    /// The number of the output that a buffer is.
    pub fn output_number(&self, buffer: Id) -> Option<usize> {
        self.places.output_numbers.get(&buffer).copied()
    }

    /// Whether reading a leaf may take its address. Iotas and scalar constants are written into the code.
    pub fn needs_address(&self, id: Id) -> bool {
        match self[id].kind {
            Kind::Iota => self.role(id) != Role::Inline,
            Kind::Constant(_) => self[id].count > 1,
            _ => true,
        }
    }

    /// The size of the constants that a run reads.
    pub fn constant_bytes(&self) -> i64 {
        let live = self.flow.ids().filter(|&id| self.role(id) != Role::Dead && self.flow.is_constant(id));
        live.fold(0, |bytes, id| self[id].bytes().saturating_add(bytes))
    }
}
