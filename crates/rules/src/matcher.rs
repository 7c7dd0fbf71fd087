//! Matches patterns against a host's ops.
//!
//! A match makes a two-way choice at each commutative op and each `either`. When the match or one of its
//! conditions fails, it is replayed with the last untried choice taken the other way.

use crate::builtins::elements;
use crate::eval::Machine;
use crate::tree::*;
use crate::{Datum, NodeId, ValueId};
use cwise_ir::{Dense, MAX_RANK};

/// Later choices of one match always go the first way, which bounds the replays.
const MAX_CHOICES: u32 = 12;

impl Machine<'_, '_> {
    /// Whether the rule matches the root and its conditions hold. One that cannot be computed does not hold.
    pub fn applies(&mut self, rule: &Rule) -> bool {
        self.enter_rule(rule.slots);
        self.choices = 0;
        loop {
            self.chosen = 0;
            self.matched.clear();
            if self.matches_root(&rule.pattern) && rule.clauses.iter().all(|clause| self.holds(clause)) {
                return true;
            }
            let Some(last) = (0..self.chosen).rev().find(|bit| self.choices >> bit & 1 == 0) else {
                return false;
            };
            self.choices = self.choices & ((1 << last) - 1) | 1 << last;
        }
    }

    pub fn holds(&mut self, clause: &Clause) -> bool {
        let outcome = match clause {
            Clause::If(condition) => self.eval(condition).and_then(|datum| datum.bool()),
            Clause::Let(pattern, value) => self.eval(value).map(|datum| self.matches(pattern, &datum)),
        };
        outcome.inspect_err(|error| tracing::trace!("a rule declined: {error}")).unwrap_or(false)
    }

    fn choose(&mut self) -> usize {
        if self.chosen == MAX_CHOICES {
            return 0;
        }
        self.chosen += 1;
        (self.choices >> (self.chosen - 1) & 1) as usize
    }

    pub fn matches_root(&mut self, pattern: &Pattern) -> bool {
        match pattern {
            Pattern::Node(_, node) => self.matches_node(node, self.root),
            Pattern::Both(both) => both.iter().all(|inner| self.matches_root(inner)),
            Pattern::Either(arms) => {
                let arm = self.choose();
                self.matches_root(&arms[arm])
            }
            _ => {
                let results = Datum::gather(self.host.results(self.root).into_iter().map(Datum::Value));
                self.matches(pattern, &results)
            }
        }
    }

    pub fn matches(&mut self, pattern: &Pattern, datum: &Datum) -> bool {
        match (pattern, datum) {
            (Pattern::Any, _) => true,
            (Pattern::Bind(slot), _) => {
                *self.local(*slot) = datum.clone();
                true
            }
            (Pattern::Same(slot), _) => self.local(*slot) == datum,
            (Pattern::Equal(Expr::Literal(literal)), _) => literal == datum,
            (Pattern::Equal(expr), _) => self.eval(expr).is_ok_and(|wanted| wanted == *datum),
            (Pattern::List(sequence), Datum::List(items)) => {
                self.matches_sequence(sequence, items.len(), |at| items[at].clone())
            }
            (Pattern::Both(both), _) => both.iter().all(|inner| self.matches(inner, datum)),
            (Pattern::Either(arms), _) => {
                let arm = self.choose();
                self.matches(&arms[arm], datum)
            }
            (Pattern::Integers { is_list, inner }, &Datum::Value(value)) => {
                let is_small =
                    |dense: &Dense| dense.elem().is_integer() && dense.count() <= 2 * MAX_RANK as i64;
                let numbers =
                    self.host.constant(value).filter(is_small).and_then(|dense| elements(&dense).ok());
                match numbers.as_ref().map(Datum::spread) {
                    Some(items) if *is_list => self.matches(inner, &Datum::List(items.into())),
                    Some([only]) => self.matches(inner, only),
                    _ => self.matches(inner, datum),
                }
            }
            (Pattern::Node(number, pattern), &Datum::Value(value)) => {
                self.host.producer(value).is_some_and(|node| {
                    self.matches_node(pattern, node) && {
                        let results = self.host.results(node);
                        number.map_or(results.len() == 1, |number| results.get(number) == Some(&value))
                    }
                })
            }
            _ => false,
        }
    }

    pub fn matches_values(&mut self, sequence: &Sequence, values: &[ValueId]) -> bool {
        self.matches_sequence(sequence, values.len(), |at| Datum::Value(values[at]))
    }

    fn matches_sequence(&mut self, sequence: &Sequence, count: usize, item: impl Fn(usize) -> Datum) -> bool {
        let Sequence { before, repeat, after } = sequence;
        let fixed = before.len() + after.len();
        if count < fixed || count > fixed && repeat.is_none() {
            return false;
        }
        let end = count - after.len();
        before.iter().enumerate().all(|(at, pattern)| self.matches(pattern, &item(at)))
            && repeat
                .as_ref()
                .is_none_or(|repeat| self.matches_repeat(repeat, &mut (before.len()..end).map(&item)))
            && after.iter().enumerate().all(|(at, pattern)| self.matches(pattern, &item(end + at)))
    }

    fn matches_repeat(&mut self, repeat: &Repeat, items: &mut dyn Iterator<Item = Datum>) -> bool {
        let (mut gathered, mut first) = (vec![], None::<Vec<Datum>>);
        for item in items {
            if !self.matches(&repeat.pattern, &item) {
                return false;
            }
            let plain: Vec<Datum> = repeat.plain.iter().map(|&slot| self.local(slot).clone()).collect();
            if *first.get_or_insert_with(|| plain.clone()) != plain {
                return false;
            }
            gathered.extend(repeat.starred.iter().map(|&slot| std::mem::take(self.local(slot))));
        }
        for (at, &slot) in repeat.starred.iter().enumerate() {
            *self.local(slot) = gathered.iter().skip(at).step_by(repeat.starred.len()).cloned().collect();
        }
        first.is_some() || repeat.plain.is_empty()
    }

    fn matches_node(&mut self, pattern: &NodePattern, node: NodeId) -> bool {
        let Some(op) = self.host.op(node) else { return false };
        let rules = self.rules;
        let row = rules.op(op);
        let attrs = &row.def.attrs;
        let has_head = match &pattern.head {
            Head::Op(wanted) => op == *wanted,
            head @ Head::Variable(_, name) => rules.admits(head, op) && self.matches(name, &Datum::Op(op)),
        };
        if !has_head {
            return false;
        }
        self.matched.push(node);
        if let Some(ty) = &pattern.ty {
            let types = self.result_types(node);
            if !self.matches(ty, &types) {
                return false;
            }
        }
        for (number, wanted) in &pattern.attrs {
            let found = match pattern.head {
                Head::Variable(..) => attrs.iter().map(|attr| self.host.attr(node, attr)).collect(),
                _ => self.host.attr(node, &attrs[*number]),
            };
            if !self.matches(wanted, &found) {
                return false;
            }
        }
        let mut operands = self.host.operands(node);
        if row.is_commutative && operands.len() >= 2 && self.choose() == 1 {
            operands.swap(0, 1);
        }
        self.matches_values(&pattern.operands, &operands)
            && pattern.regions.iter().enumerate().all(|(number, [arguments, returned])| {
                self.host.region(node, number).is_some_and(|region| {
                    self.matches_values(arguments, &region.0) && self.matches_values(returned, &region.1)
                })
            })
    }
}
