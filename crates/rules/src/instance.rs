//! Makes programs in the image of a rule's pattern, so that the rule can be checked on them.

use crate::eval::{Machine, check_operand_count};
use crate::index::rule_items;
use crate::tree::*;
use crate::{Build, Datum, Host, NodeId, OpId, RegionId, Rules, ValueId, Values};
use cwise_ir::form::Form;
use cwise_ir::sexpr::{self, Sexpr};
use cwise_ir::table::{Arity, AttrDef, OperandDef};
use cwise_ir::{Error, Result};
use rustc_hash::FxHashSet;

/// A program under construction, which chooses what a pattern leaves open. Any choice may turn out ill-typed.
pub trait Stage {
    /// Says which part of the pattern the next choices belong to, so that one can change while the others stay.
    fn enter(&mut self, site: u64);

    fn roll(&mut self, below: usize) -> usize;

    /// An input or a constant, for an op whose `earlier` operands are chosen.
    fn leaf(&mut self, role: &OperandDef, earlier: &[ValueId]) -> Result<ValueId>;

    fn attr(&mut self, def: &AttrDef, operands: &[ValueId]) -> Datum;

    /// Builds an op, and chooses its types if they are neither given nor inferred.
    fn node(&mut self, new: Build) -> Result<Values>;

    fn with_host<T>(&mut self, work: impl FnOnce(&mut dyn Host) -> T) -> T;

    /// A constant operand that stands for an integer or a list of them.
    fn integers(&mut self, _numbers: &Datum) -> Result<ValueId> {
        Err(Error::new("these ops take no such operands"))
    }

    /// Starts a region whose arguments are elements of `like`.
    fn open_region(&mut self, _like: &[ValueId], _arguments: usize) -> Result<Values> {
        Err(Error::new("these ops have no regions"))
    }

    fn close_region(&mut self, _results: &[ValueId]) -> Result<RegionId> {
        Err(Error::new("these ops have no regions"))
    }
}

/// One rule in one dialect.
#[derive(Clone, Copy)]
pub struct Subject<'r> {
    pub rules: &'r Rules<'r>,
    pub form: &'r Form,
    pub(crate) number: usize,
    pub(crate) dialect: usize,
    pub(crate) rule: &'r Rule,
}

impl<'r> Subject<'r> {
    pub fn name(&self) -> &'r str {
        self.form.head()[1]
    }

    /// The error that its `:within` clause allows.
    pub fn tolerance(&self) -> Option<f64> {
        let (_, sections) = sexpr::sections(rule_items(self.form).ok()?.1, &["=>"]);
        sections.iter().find(|(keyword, _)| &***keyword == ":within")?.1.first()?.word()?.parse().ok()
    }

    /// The numbers and strings in the rule, and in the functions and patterns that it names.
    pub fn literals(&self) -> Vec<Datum> {
        let (mut found, mut seen) = (vec![], FxHashSet::default());
        let mut pending: Vec<&Sexpr> = self.form.parsed().into_iter().collect();
        while let Some(item) = pending.pop() {
            let is_plain = |datum: &Datum| matches!(datum, Datum::Int(_) | Datum::Float(_) | Datum::Str(_));
            let literal = crate::compile::literal(item).map(|(datum, _)| datum);
            found.extend(literal.filter(|datum| is_plain(datum) && !found.contains(datum)));
            let items = item.items().unwrap_or_default();
            pending.extend(items.iter().take_while(|item| item.word().is_none_or(|word| &**word != "=>")));
            pending.extend(
                item.word().filter(|&word| seen.insert(word)).and_then(|word| self.rules.body_of(word)),
            );
        }
        found
    }

    /// Builds a program like the pattern, and gives its root. It may not match: see [`Subject::shortfall`].
    pub fn instantiate(&self, stage: &mut impl Stage) -> Result<NodeId> {
        let mut walk = Walk { subject: self, stage, slots: vec![None; self.rule.slots], round: 0 };
        let root = walk.value(&self.rule.pattern, &OperandDef { name: "".into(), arity: Arity::One }, &[])?;
        stage.with_host(|host| host.producer(root)).ok_or_else(|| Error::new("the root is no op"))
    }

    /// Nothing if this is the first rule that applies to the node. Otherwise a measure of how near it came: the
    /// clauses that held, and the steps into the next.
    pub fn shortfall(&self, host: &mut dyn Host, node: NodeId) -> Option<[usize; 2]> {
        let mut machine = Machine::new(self.rules, host, node, self.dialect);
        if machine.applies(self.rule) {
            let earlier = machine.host.op(node).into_iter().flat_map(|op| self.rules.before(op, self.number));
            return earlier
                .collect::<Vec<_>>()
                .into_iter()
                .any(|rule| machine.applies(rule))
                .then_some([0, 0]);
        }
        (machine.choices, machine.chosen) = (0, 0);
        let mut held = usize::from(machine.matches_root(&self.rule.pattern));
        for clause in &self.rule.clauses[..held * self.rule.clauses.len()] {
            machine.steps = 0;
            if !machine.holds(clause) {
                return Some([held, machine.steps]);
            }
            held += 1;
        }
        Some([held, 0])
    }

    /// Builds what the rule makes of a node that it applies to.
    pub fn replacement(&self, host: &mut dyn Host, node: NodeId) -> Result<Values> {
        let mut machine = Machine::new(self.rules, host, node, self.dialect);
        if machine.applies(self.rule) {
            machine.replacement(self.rule)
        } else {
            Err(Error::new("it does not apply"))
        }
    }
}

struct Walk<'w, S> {
    subject: &'w Subject<'w>,
    stage: &'w mut S,
    slots: Vec<Option<Datum>>,
    /// Tells apart the rounds of the repeats that are being made.
    round: u64,
}

impl<S: Stage> Walk<'_, S> {
    fn enter<T>(&mut self, part: &T, aspect: usize) {
        self.stage.enter((std::ptr::from_ref(part) as u64) << 16 ^ self.round << 8 ^ aspect as u64);
    }

    /// What a pattern must be, given the names that are bound.
    fn settled(&mut self, pattern: &Pattern) -> Option<Datum> {
        match pattern {
            Pattern::Bind(slot) | Pattern::Same(slot) => self.slots[*slot].clone(),
            Pattern::Both(both) => both.iter().find_map(|inner| self.settled(inner)),
            Pattern::Equal(Expr::Literal(datum)) => Some(datum.clone()),
            Pattern::Equal(expr) => self.stage.with_host(|host| {
                let mut machine = Machine::new(self.subject.rules, host, 0, self.subject.dialect);
                machine.enter_rule(self.slots.len());
                (0..).zip(&self.slots).for_each(|(slot, datum)| *machine.local(slot) = datum.clone().into());
                machine.eval(expr).ok()
            }),
            _ => None,
        }
    }

    /// The datum that fits the pattern and is nearest to `offered`.
    fn fit(&mut self, pattern: &Pattern, offered: Datum) -> Datum {
        let offered = self.settled(pattern).unwrap_or(offered);
        match pattern {
            Pattern::Bind(slot) | Pattern::Same(slot) => self.slots[*slot].insert(offered).clone(),
            Pattern::Both(both) => both.iter().rev().fold(offered, |datum, inner| self.fit(inner, datum)),
            Pattern::Either(arms) => {
                let arm = self.stage.roll(2);
                self.fit(&arms[arm], offered)
            }
            Pattern::List(Sequence { before, repeat: None, .. }) => {
                let items = offered.spread().iter().cloned().chain(std::iter::repeat(Datum::Int(0)));
                before.iter().zip(items).map(|(inner, item)| self.fit(inner, item)).collect()
            }
            _ => offered,
        }
    }

    fn value(&mut self, pattern: &Pattern, role: &OperandDef, earlier: &[ValueId]) -> Result<ValueId> {
        if let Some(known) = self.settled(pattern) {
            return known.value();
        }
        self.enter(pattern, 0);
        let value = match pattern {
            Pattern::Both(both) => {
                let value = self.value(&both[1], role, earlier)?;
                return self.fit(&both[0], Datum::Value(value)).value();
            }
            Pattern::Either(arms) => {
                let arm = self.stage.roll(2);
                return self.value(&arms[arm], role, earlier);
            }
            Pattern::Node(number, node) => self.node(node)?.get(number.unwrap_or(0)).copied(),
            Pattern::Integers { is_list, inner } => {
                let kind = if *is_list { "ints" } else { "int" }.into();
                let offered =
                    self.stage.attr(&AttrDef { name: role.name.clone(), kind, default: None }, earlier);
                let numbers = self.fit(inner, offered);
                Some(self.stage.integers(&numbers)?)
            }
            _ => Some(self.stage.leaf(role, earlier)?),
        };
        self.fit(pattern, Datum::Value(value.ok_or_else(|| Error::new("the op lacks that result"))?)).value()
    }

    /// A value for each item of a sequence, which are operands in these roles.
    fn values(&mut self, sequence: &Sequence, roles: &[OperandDef]) -> Result<Values> {
        self.enter(sequence, 1);
        let rounds = if sequence.repeat.is_some() { 1 + self.stage.roll(3) } else { 0 };
        let (count, outer) = (sequence.before.len() + rounds + sequence.after.len(), self.round);
        let extra = (count + 1).saturating_sub(roles.len());
        let times = |role: &OperandDef| if role.arity == Arity::Many { extra } else { 1 };
        let unnamed = OperandDef { name: "".into(), arity: Arity::One };
        let mut roles = roles.iter().flat_map(|role| std::iter::repeat_n(role, times(role)));
        let mut values = Values::new();
        let mut add = |walk: &mut Self, pattern: &Pattern| {
            walk.value(pattern, roles.next().unwrap_or(&unnamed), &values).map(|value| values.push(value))
        };
        sequence.before.iter().try_for_each(|pattern| add(self, pattern))?;
        for (repeat, round) in sequence.repeat.iter().cycle().zip(1..=rounds as u64) {
            self.round = outer * 4 + round;
            repeat.starred.iter().for_each(|&slot| self.slots[slot] = None);
            add(self, &repeat.pattern)?;
        }
        self.round = outer;
        sequence.after.iter().try_for_each(|pattern| add(self, pattern))?;
        Ok(values)
    }

    fn op(&mut self, node: &NodePattern) -> Result<OpId> {
        let (Subject { rules, dialect, .. }, Sequence { before, repeat, .. }) =
            (self.subject, &node.operands);
        let name = match &node.head {
            Head::Op(op) => return Ok(*op),
            Head::Variable(_, name) => name,
        };
        let fits = |&op: &OpId| {
            let row = rules.row(op);
            rules.admits(&node.head, op)
                && rules.op(op).dialect == *dialect
                && (repeat.is_some() || check_operand_count(row, before.len()).is_ok())
        };
        let ops: Vec<OpId> = (0..rules.table.names().count() as OpId).filter(fits).collect();
        let offered = ops.get(self.stage.roll(ops.len().max(1))).map(|&op| Datum::Op(op));
        match self.fit(name, offered.into()) {
            Datum::Op(op) => Ok(op),
            _ => Err(Error::new("no op has these traits")),
        }
    }

    fn node(&mut self, node: &NodePattern) -> Result<Values> {
        let op = self.op(node)?;
        let row = self.subject.rules.row(op);
        let operands = self.values(&node.operands, &row.operands)?;
        check_operand_count(row, operands.len())?;
        let mut attrs = vec![];
        for (number, def) in row.attrs.iter().enumerate() {
            self.enter(node, 4 + number);
            attrs.push(self.stage.attr(def, &operands));
        }
        for (number, pattern) in &node.attrs {
            self.enter(pattern, 2);
            match node.head {
                Head::Op(_) => attrs[*number] = self.fit(pattern, attrs[*number].clone()),
                Head::Variable(..) => {
                    attrs = self.fit(pattern, attrs.into_iter().collect()).spread().to_vec()
                }
            }
        }
        let mut regions = vec![];
        for [arguments, returned] in &node.regions {
            let values = self.stage.open_region(&operands, arguments.before.len())?;
            arguments
                .before
                .iter()
                .zip(values)
                .for_each(|(name, value)| _ = self.fit(name, Datum::Value(value)));
            let results = self.values(returned, &[])?;
            regions.push(self.stage.close_region(&results)?);
        }
        self.enter(node, 3);
        let types = node.ty.as_ref().and_then(|pattern| self.settled(pattern));
        let types = types.as_ref().map(Datum::spread);
        let results = self.stage.node(Build {
            op,
            row,
            operands: &operands,
            attrs: &attrs,
            types,
            regions: &regions,
            like: None,
        })?;
        if let Some(pattern) = &node.ty {
            let found =
                self.stage.with_host(|host| Datum::gather(results.iter().map(|&value| host.ty(value))));
            self.fit(pattern, found);
        }
        Ok(results)
    }
}
