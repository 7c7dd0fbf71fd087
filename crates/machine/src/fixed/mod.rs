//! What the targets with 32-bit instructions and 128-bit vectors share: everything but a [`Description`].
//!
//! General registers are numbered from 0 and vector registers from [`FIRST_VECTOR`]. Besides kernel ops, a table
//! implements the ops that `select.rs`, `emit.rs` and `layout.rs` ask for by name.

mod emit;
pub mod encode;
mod layout;
mod order;
#[cfg(test)]
mod round_trip;
mod select;

use cwise_kernel::{Function, Inst, Op, Rewriter, RuleSource};
use smallvec::SmallVec;

use crate::allocate::Registers;
use crate::lower::Lowering;
use crate::steps::{Reg, Steps, Virtual};
use crate::table::{ChoiceId, Kind, OpId, Table};
use crate::{Assembler, Isa};
use encode::{Encoding, Field, Operands, Syntax};

pub const FIRST_VECTOR: Reg = 32;

/// Instructions that build a number in one register: the op of each, its width and its immediate.
pub type Recipe = SmallVec<[(&'static str, u8, i64); 5]>;

pub struct Description {
    pub table: &'static str,
    /// How immediates and addresses are encoded, by the names that the table uses.
    pub fields: &'static [(&'static str, Field)],
    pub syntax: Syntax,
    /// Rules for every op, and for the ops that the table lacks. The shared ones come after them.
    pub select: &'static str,
    pub expand: &'static str,
    pub registers: Registers,
    /// The registers that a function must restore. Of those beyond `Registers::preserved`, a callee keeps only a part.
    pub saved: u64,
    pub stack: Reg,
    /// Never allocated. It holds the addresses that an instruction cannot.
    pub scratch: Reg,
    /// Bytes at the bottom of a frame that belong to the calling convention.
    pub frame_header: u32,
    /// Whether a scalar float is in every lane of its register, and not just in the first.
    pub fills_lanes: bool,
    /// Whether an address can have an index that is scaled by the size of the access.
    pub scales_index: bool,
    pub constant: fn(value: i64, width: u8) -> Recipe,
}

/// An extension of an instruction set: the name that its rows carry, and the selection rules that use them.
pub type Feature = (&'static str, &'static str);

pub struct Fixed {
    description: &'static Description,
    table: Table,
    /// One for each row of the table.
    encodings: Vec<Encoding>,
    /// The table's ops `outer+inner`, which do both.
    fusions: Vec<(Op, Op, OpId)>,
    rewriter: Rewriter<'static>,
}

impl Fixed {
    /// For a static: the rules are never freed.
    pub fn new(description: &'static Description, features: &[Feature]) -> Fixed {
        let mut encodings = Vec::new();
        let table = Table::parse(description.table, |row| {
            let encoding = Encoding::parse(row, description.fields);
            let is_available =
                encoding.feature.is_none_or(|needed| features.iter().any(|has| has.0 == needed));
            encodings.extend(is_available.then_some(encoding));
            is_available
        });
        let fusion = |(name, id): (&str, OpId)| {
            let (outer, inner) = name.split_once('+')?;
            Some((Op::named(outer)?, Op::named(inner)?, id))
        };
        let mut fusions: Vec<_> = table.ops().filter_map(fusion).collect();
        fusions.sort_by_key(|fusion| fusion.2.0);
        let extra: String = features.iter().map(|feature| feature.1).collect();
        let expand = [description.expand, include_str!("expand.rules")].concat();
        let rules = Box::leak(Box::new(RuleSource::new((extra + description.select).leak(), expand.leak())));
        let rewriter = Rewriter::new(rules, |name| table.op(name).map(|op| op.0));
        Fixed { description, table, encodings, fusions, rewriter }
    }

    fn first_row(&self, choice: ChoiceId) -> u16 {
        self.table[choice].forms[0].row
    }

    /// The choice for an op that not every table has.
    fn optional(&self, name: &str, kind: Kind) -> Option<ChoiceId> {
        self.table.find(self.table.op(name)?, kind, kind, false)
    }

    /// The first row of an op on general registers, or of one that has no type.
    fn row(&self, name: &str) -> u16 {
        self.first_row(self.table.named(name, Kind::I64))
    }
}

impl Isa for Fixed {
    fn table(&self) -> &Table {
        &self.table
    }

    fn registers(&self) -> &Registers {
        &self.description.registers
    }

    fn rewriter(&self) -> &Rewriter<'static> {
        &self.rewriter
    }

    fn supports(&self, function: &Function, inst: &Inst) -> bool {
        self.has_instructions_for(function, inst)
    }

    fn select(&self, lowering: &mut Lowering, inst: &Inst, result: Virtual) -> bool {
        self.select_special(lowering, inst, result)
    }

    fn holds(&self, choice: ChoiceId, width: u8, imm: i64) -> bool {
        self.encode(self.first_row(choice), Operands { width, imm, ..Operands::NONE }).is_some()
    }

    fn fills_lanes(&self) -> bool {
        self.description.fills_lanes
    }

    fn reorder(&self, steps: &mut Steps) {
        order::load_early(steps);
    }

    fn assembler(&self, lists: bool) -> Box<dyn Assembler + '_> {
        Box::new(emit::Emitter::new(self, lists))
    }
}
