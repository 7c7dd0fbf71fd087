//! Remembers what the rules made of an instruction. An unrolled tile asks them the same thing hundreds of times.
//!
//! Rules decide by the instructions that they look at, and by nothing else. So each outcome is a leaf of a tree, whose
//! branches are what they saw, in turn. A value is known there by its *slot*: its number in the order of being met.

use crate::{Function, Inst, Op, Ty, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::rc::Rc;

/// The slots from this one on are those of the values that a rule has built.
const FIRST_BUILT: u32 = 64;

type Values = SmallVec<[Value; 12]>;

/// For the rules of one [`super::Rewriter`].
pub struct Memo {
    nodes: Vec<Node>,
    branches: FxHashMap<(usize, Seen), usize>,
}

/// Each has a tree, whose root is the node with its number.
#[derive(Clone, Copy)]
pub(super) enum RuleSet {
    Simplify,
    Expand,
}

enum Node {
    Look { slot: usize },
    Outcome(Option<Rc<Script>>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Seen {
    op: Op,
    ty: Ty,
    imm: i64,
    operand_slots: [u8; 3],
}

/// A replacement, with slots in the place of values.
pub(super) struct Script {
    insts: Vec<Inst>,
    result: Value,
}

/// What the rules look at and build, while they are tried on one instruction.
#[derive(Default)]
pub(super) struct Recording {
    met: Values,
    looks: Vec<(usize, Seen)>,
    built: Values,
    insts: Vec<Inst>,
    /// Whether the outcome may depend on more than that.
    pub is_spoilt: bool,
}

/// Also gives slots to the operands that have none.
fn look(function: &Function, met: &mut Values, slot: usize) -> Seen {
    let inst = &function[met[slot]];
    let mut operand_slots = [0; 3];
    for (slot, operand) in operand_slots.iter_mut().zip(inst.operands()) {
        let known = met.iter().position(|value| value == operand);
        *slot = known.unwrap_or(met.len()) as u8;
        met.extend(known.is_none().then_some(*operand));
    }
    let is_attribute = inst.op.is_pure() && !matches!(inst.op, Op::Table | Op::Shuffle);
    Seen { op: inst.op, ty: inst.ty, imm: if is_attribute { inst.imm } else { 0 }, operand_slots }
}

impl Default for Memo {
    fn default() -> Memo {
        Memo { nodes: vec![Node::Look { slot: 0 }, Node::Look { slot: 0 }], branches: FxHashMap::default() }
    }
}

impl Memo {
    /// The outcome if it is known, with the values that its slots stand for.
    pub(super) fn recall(
        &self,
        rules: RuleSet,
        function: &Function,
        root: Value,
    ) -> Option<(Option<Rc<Script>>, Values)> {
        let mut met = smallvec![root];
        let mut at = rules as usize;
        loop {
            match &self.nodes[at] {
                Node::Look { slot } => at = *self.branches.get(&(at, look(function, &mut met, *slot)))?,
                Node::Outcome(script) => return Some((script.clone(), met)),
            }
        }
    }

    pub(super) fn remember(&mut self, rules: RuleSet, mut recording: Recording, result: Option<Value>) {
        let result = result.map(|result| recording.slot(result));
        let has_rebuilt = recording.built.iter().any(|value| recording.met.contains(value));
        if recording.is_spoilt || has_rebuilt || recording.met.len() > FIRST_BUILT as usize {
            return;
        }
        let outcome = Node::Outcome(result.map(|result| Rc::new(Script { insts: recording.insts, result })));
        let later_looks = recording.looks[1..].iter().map(|&(slot, _)| Node::Look { slot });
        let mut at = rules as usize;
        for (&(_, seen), next) in recording.looks.iter().zip(later_looks.chain([outcome])) {
            at = *self.branches.entry((at, seen)).or_insert_with(|| {
                self.nodes.push(next);
                self.nodes.len() - 1
            });
        }
    }
}

impl Script {
    /// Builds the replacement by way of `add`.
    pub fn replay(&self, met: &[Value], mut add: impl FnMut(Inst) -> Value) -> Value {
        let mut built = Values::new();
        let value = |built: &Values, Value(slot): Value| match slot.checked_sub(FIRST_BUILT) {
            Some(number) => built[number as usize],
            None => met[slot as usize],
        };
        for &(mut inst) in &self.insts {
            for operand in &mut inst.args[..inst.op.arity()] {
                *operand = value(&built, *operand);
            }
            built.push(add(inst));
        }
        value(&built, self.result)
    }
}

impl Recording {
    pub fn new(function: &Function, root: Value) -> Recording {
        let mut recording = Recording { met: smallvec![root], ..Recording::default() };
        recording.look_at(function, root);
        recording
    }

    pub fn look_at(&mut self, function: &Function, value: Value) {
        match self.met.iter().position(|&met| met == value) {
            Some(slot) if self.looks.iter().any(|&(earlier, _)| earlier == slot) => {}
            Some(slot) => self.looks.push((slot, look(function, &mut self.met, slot))),
            // What a rule builds is rewritten at once, which may depend on anything.
            None => self.is_spoilt = true,
        }
    }

    /// The type of a built value is the one that the rule asked for.
    pub fn look_at_type(&mut self, function: &Function, value: Value) {
        if !self.built.contains(&value) {
            self.look_at(function, value);
        }
    }

    pub fn build(&mut self, mut inst: Inst, result: Value) {
        for operand in &mut inst.args[..inst.op.arity()] {
            *operand = self.slot(*operand);
        }
        self.is_spoilt |= matches!(inst.op, Op::Table | Op::Shuffle);
        self.insts.push(inst);
        self.built.push(result);
    }

    /// A value with two slots spoils the recording: another time they may hold different ones.
    fn slot(&mut self, value: Value) -> Value {
        let all = (0..).zip(&self.met).chain((FIRST_BUILT..).zip(&self.built));
        let mut slots = all.filter(|(_, held)| **held == value).map(|(slot, _)| Value(slot));
        let slot = slots.next();
        self.is_spoilt |= slot.is_none() || slots.next().is_some();
        slot.unwrap_or_default()
    }
}
