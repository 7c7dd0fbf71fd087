//! What each kind of node reads, and how.

use super::Id;
use super::node::Kind;
use smallvec::SmallVec;

/// It decides what can be fused into the reader (`fuse/roles.rs`). An inline operand's own operands are read as late as the
/// reader is. So if one is the base of an update, a scatter or a loop, that is copied and no longer changed in place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Element `i` of the node needs element `i` of the operand.
    AtOwnIndex,
    /// Likewise, but before the node's own loops, as a value to start from.
    AsStart,
    /// Through a view's layout.
    ThroughLayout,
    /// Each element once, in an order of the node's own.
    Once,
    /// In a way that cannot take in the operand's arithmetic, though it can take in a view.
    Plainly,
    /// The operand must be in memory, or be a register.
    Stored,
}

impl Kind {
    /// The nodes that it reads directly.
    pub fn operands(&self) -> SmallVec<[(Id, Reading); 4]> {
        let mut all = SmallVec::new();
        let mut reads = |ids: &[Id], reading: Reading| all.extend(ids.iter().map(|&id| (id, reading)));
        match self {
            Kind::Input(_) | Kind::Constant(_) | Kind::Packed(_) | Kind::Iota | Kind::Held => {}
            Kind::Result(owner) => reads(&[*owner], Reading::Stored),
            Kind::Map(_, operands) => reads(operands, Reading::AtOwnIndex),
            Kind::View(view) => match view.shift {
                Some(shift) => {
                    reads(&[view.source], Reading::Stored);
                    reads(&[shift], Reading::AtOwnIndex);
                }
                None => reads(&[view.source], Reading::ThroughLayout),
            },
            // A piece's own kernel can store it in its slice, which a copy of an expression could not.
            Kind::Concat { pieces, .. } => reads(pieces, Reading::Plainly),
            Kind::Pad(pad) => {
                reads(&[pad.source], Reading::Plainly);
                reads(&[pad.fill], Reading::Stored);
            }
            Kind::Update { base, piece, shift, .. } => {
                reads(&[*base], Reading::Once);
                reads(&[*piece, *shift], Reading::Stored);
            }
            Kind::Reduce(reduce) => {
                reads(&reduce.inputs, Reading::Once);
                reads(&reduce.inits, Reading::Stored);
                reads(&reduce.body.captures, Reading::Stored);
            }
            Kind::Contract(contract) => {
                reads(&contract.operands.both(), Reading::Stored);
                if let Some(of_input) = contract.blocks.as_ref().and_then(|blocks| blocks.of_input) {
                    reads(&of_input, Reading::Stored);
                }
                reads(contract.init.as_slice(), Reading::AsStart);
            }
            Kind::Transform(transform) => reads(&[transform.source], Reading::Stored),
            Kind::Scatter(scatter) => {
                reads(&scatter.bases, Reading::Plainly);
                reads(&scatter.updates, Reading::Plainly);
                reads(&[scatter.shift], Reading::Plainly);
                reads(&scatter.body.captures, Reading::Stored);
            }
            Kind::Algorithm(call) => reads(&call.operands, Reading::Stored),
            Kind::While(looped) => {
                reads(&looped.inits, Reading::Plainly);
                reads(&looped.condition.yields, Reading::Stored);
                reads(&looped.body.yields, Reading::Stored);
            }
            Kind::Case(case) => {
                for arm in &case.arms {
                    reads(&arm.yields, Reading::Stored);
                }
                reads(&[case.index], Reading::Stored);
                reads(&case.inits, Reading::Plainly);
            }
        }
        all
    }
}
