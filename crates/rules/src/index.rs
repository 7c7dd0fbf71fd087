//! A set of rules, indexed by the op at their root. Making one parses next to nothing: an op's row is read when the op
//! is first met, and a rule is parsed and checked when it is first tried, or by `check`.

use crate::compile::Compiler;
use crate::eval::{Machine, dialect};
use crate::tree::{Function, Head, Rule};
use crate::{Host, NodeId, OpId, Subject, Values, view};
use cwise_ir::form::{self, Form};
use cwise_ir::sexpr::{self, Sexpr};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Error, Name, Position, Result};
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, OnceLock};

/// What one op adds to the steps that a pass may take, so that its time follows the size of the model.
const STEPS_PER_OP: usize = 1 << 14;

static PRELUDE: LazyLock<Vec<Form>> =
    LazyLock::new(|| form::split(include_str!("prelude.rules")).expect("the prelude parses"));

pub struct Rules<'a> {
    pub(crate) table: &'a Table,
    ops: Vec<OnceLock<Box<Row>>>,
    /// The dialects that views speak of. The ops of any other count as the first's.
    pub(crate) dialects: Vec<&'a str>,
    pub(crate) views: FxHashMap<&'a str, &'a Form>,
    defs: Vec<Def<'a>>,
    built_in: Names<'a>,
    users: Names<'a>,
    /// The name of the user's file, if there is one.
    file: Option<Name>,
    /// The rules in the order they are tried, each with what its root may be.
    entries: Vec<(Entry<'a>, Vec<Head>)>,
    /// Whether a row's `:means` is one of the rules.
    is_lowered: fn(&OpDef) -> bool,
}

pub(crate) struct Row {
    pub def: &'static OpDef,
    pub is_commutative: bool,
    pub is_pure: bool,
    pub dialect: usize,
    /// The entries that may match this op. Its meaning is tried after them.
    entries: Vec<usize>,
    meaning: Option<Entry<'static>>,
}

#[derive(Default)]
pub(crate) struct Names<'a> {
    pub defs: FxHashMap<&'a str, usize>,
    /// The parameters and the body of each.
    pub patterns: FxHashMap<&'a str, (&'a [Sexpr], &'a Sexpr)>,
}

const MAX_DIALECTS: usize = 3;

/// What a text compiles to in each dialect.
type Compiled<T> = [OnceLock<Box<Result<T>>>; MAX_DIALECTS];

struct Def<'a> {
    form: &'a Form,
    is_users: bool,
    compiled: Compiled<Function>,
}

struct Entry<'a> {
    name: &'a str,
    source: Source<'a>,
    is_users: bool,
    compiled: Compiled<Option<Rule>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Rule(&'a Form),
    /// The items after an op's `:means`.
    Means(OpId, &'a [Sexpr]),
}

/// What a rule made of an op.
pub struct Rewrite<'a> {
    pub rule: &'a str,
    /// One for each result of the op.
    pub values: Values,
    /// Whether the rule is the op's `:means`.
    pub is_meaning: bool,
    /// Where the rule stands, if it is a user's.
    pub position: Option<Position>,
}

impl<'a> Rules<'a> {
    /// The rules among `forms`, on the ops of `table` and with the functions of both.
    pub fn new(table: &'a Table, forms: impl IntoIterator<Item = &'a Form>) -> Result<Rules<'a>> {
        let shared = PRELUDE.len() + table.forms().count();
        let mut rules = Rules {
            table,
            ops: table.names().map(|_| OnceLock::new()).collect(),
            dialects: vec![],
            views: FxHashMap::default(),
            defs: Vec::with_capacity(shared + 32),
            built_in: Names::default(),
            users: Names::default(),
            file: None,
            entries: vec![],
            is_lowered: |_| false,
        };
        rules.built_in.defs.reserve(shared + 32);
        for form in PRELUDE.iter().chain(table.forms()) {
            rules.add_form(form)?;
        }
        rules.add_forms(forms).map(|()| rules)
    }

    /// Adds the forms of a user's file, which hide no function from the built-in ones, and checks them.
    pub fn with_file(mut self, file: &Name, forms: impl IntoIterator<Item = &'a Form>) -> Result<Rules<'a>> {
        self.file = Some(file.clone());
        let checked = self.add_forms(forms).and_then(|()| self.check_forms(true));
        checked.map(|()| self).map_err(|error| error.changed(|it| it.file = Some(file.clone())))
    }

    fn add_forms(&mut self, forms: impl IntoIterator<Item = &'a Form>) -> Result<()> {
        let mut found = vec![];
        for form in forms {
            found.extend(self.add_form(form)?);
        }
        found.into_iter().try_for_each(|form| self.add_rule(form))
    }

    /// Where a text looks for a name, in order.
    pub(crate) fn names(&self, is_users: bool) -> impl Iterator<Item = &Names<'a>> {
        is_users.then_some(&self.users).into_iter().chain([&self.built_in])
    }

    /// Puts an error at a place in the user's file.
    pub(crate) fn place(&self, error: Error, position: Position) -> Error {
        match &self.file {
            Some(file) => error.in_file(file, position),
            None => error,
        }
    }

    /// The rules that stand in the table's own files, then the `:means` of each row that is `chosen`.
    pub fn lowering(table: &'a Table, chosen: fn(&OpDef) -> bool) -> Result<Rules<'a>> {
        let rules = table.forms().filter(|form| form.head()[0] == "rule").map(|form| -> &'a Form { form });
        Ok(Rules { is_lowered: chosen, ..Rules::new(table, rules)? })
    }

    /// Checks every row, function and rule now, and reports the first fault at its place.
    pub fn check(&self) -> Result<()> {
        self.table.check()?;
        self.check_forms(false)?;
        let mut meanings = (0..self.ops.len()).flat_map(|op| &self.op(op as OpId).meaning);
        meanings.try_for_each(|entry| self.rule(entry, 0).map(drop))
    }

    fn check_forms(&self, are_users: bool) -> Result<()> {
        let all = 0..self.dialects.len().max(1);
        for def in (0..self.defs.len()).filter(|&def| self.defs[def].is_users == are_users) {
            all.clone().try_for_each(|dialect| self.function(def, dialect).map(drop))?;
        }
        for (entry, roots) in self.entries.iter().filter(|(entry, _)| entry.is_users == are_users) {
            let has_root = |dialect: &usize| {
                roots.iter().any(|root| !matches!(root, Head::Op(op) if self.op_dialect(*op) != *dialect))
            };
            all.clone().filter(has_root).try_for_each(|dialect| self.rule(entry, dialect).map(drop))?;
        }
        Ok(())
    }

    /// Each rule, in each dialect in which it may apply.
    pub fn subjects(&'a self) -> Result<Vec<Subject<'a>>> {
        let (mut subjects, ops) = (vec![], 0..self.ops.len() as OpId);
        for (number, (entry, _)) in self.entries.iter().enumerate() {
            let Source::Rule(form) = entry.source else { continue };
            let roots = ops.clone().map(|op| self.op(op)).filter(|row| row.entries.contains(&number));
            for dialect in std::collections::BTreeSet::from_iter(roots.map(|row| row.dialect)) {
                let subject = |rule| Subject { rules: self, form, number, dialect, rule };
                subjects.extend(self.rule(entry, dialect)?.map(subject));
            }
        }
        Ok(subjects)
    }

    /// The rules that are tried on an op before the one with this number.
    pub(crate) fn before(&self, op: OpId, number: usize) -> impl Iterator<Item = &Rule> {
        let Row { entries, dialect, .. } = self.op(op);
        let earlier = entries.iter().take_while(move |&&entry| entry < number);
        earlier.filter_map(|&entry| self.rule(&self.entries[entry].0, *dialect).ok()?)
    }

    /// The body of the function or pattern with this name.
    pub(crate) fn body_of(&self, name: &str) -> Option<&'a Sexpr> {
        self.names(true).find_map(|names| match names.defs.get(name) {
            Some(&def) => Some(definition(self.defs[def].form).ok()?.1),
            None => Some(names.patterns.get(name)?.1),
        })
    }

    /// The same functions, with every row's `:means` as the only rules.
    pub fn only_meanings(self) -> Rules<'a> {
        Rules { entries: vec![], is_lowered: |_| true, ..self }
    }

    pub(crate) fn op_dialect(&self, op: OpId) -> usize {
        self.dialects.iter().position(|&name| name == dialect(&self.row(op).name)).unwrap_or(0)
    }

    /// The number by which a [`Host`] names this row.
    pub fn op_id(&self, name: &str) -> Option<OpId> {
        self.table.number(name)
    }

    pub fn row(&self, op: OpId) -> &'static OpDef {
        self.table.row(op)
    }

    #[inline]
    pub(crate) fn op(&self, op: OpId) -> &Row {
        self.ops[op as usize].get_or_init(|| {
            let def = self.row(op);
            let may_match = |&entry: &usize| self.entries[entry].1.iter().any(|root| self.admits(root, op));
            let means = def.property(":means").filter(|_| (self.is_lowered)(def));
            Box::new(Row {
                def,
                is_commutative: def.has_trait("commutative"),
                is_pure: def.has_trait("pure"),
                dialect: self.op_dialect(op),
                entries: (0..self.entries.len()).filter(may_match).collect(),
                meaning: means.map(|items| Entry::new(&def.name, Source::Means(op, items), false)),
            })
        })
    }

    pub(crate) fn admits(&self, head: &Head, op: OpId) -> bool {
        match head {
            Head::Op(only) => *only == op,
            Head::Variable(traits, _) => traits.iter().all(|name| self.row(op).has_trait(name)),
        }
    }

    /// Whether any rule has this op at its root.
    #[inline]
    pub fn has_rules(&self, op: OpId) -> bool {
        let row = self.op(op);
        !row.entries.is_empty() || row.meaning.is_some()
    }

    /// Whether this set lowers the op by its `:means`.
    pub(crate) fn has_meaning(&self, op: Option<OpId>) -> bool {
        op.is_some_and(|op| self.op(op).meaning.is_some())
    }

    /// Builds the replacement of the first rule that applies to the node. The caller redirects the uses.
    pub fn rewrite(&self, host: &mut dyn Host, node: NodeId) -> Result<Option<Rewrite<'a>>> {
        self.rewrite_in_pass(host, node, &mut 0)
    }

    /// Likewise, where the meanings of a pass's earlier ops took `overdrawn` steps beyond their shares. This op's has so
    /// many fewer.
    pub(crate) fn rewrite_in_pass(
        &self,
        host: &mut dyn Host,
        node: NodeId,
        overdrawn: &mut usize,
    ) -> Result<Option<Rewrite<'a>>> {
        let Some(op) = host.op(node).filter(|&op| self.has_rules(op)) else { return Ok(None) };
        let Row { entries, meaning, dialect, .. } = self.op(op);
        let mut machine = Machine::new(self, host, node, *dialect);
        for entry in entries.iter().map(|&entry| &self.entries[entry].0).chain(meaning) {
            let Some(rule) = self.rule(entry, *dialect)? else { continue };
            let is_meaning = matches!(entry.source, Source::Means(..));
            if is_meaning {
                machine.steps += *overdrawn;
            }
            if machine.applies(rule) {
                let position = match entry.source {
                    Source::Rule(form) if entry.is_users => Some(form.position),
                    _ => None,
                };
                let values = machine.replacement(rule).map_err(|error| {
                    let culprit = if is_meaning { "" } else { "rule " };
                    let error = error.about(format_args!("{culprit}{}", entry.name));
                    position.into_iter().fold(error, |error, position| self.place(error, position))
                })?;
                if is_meaning {
                    *overdrawn = machine.steps.saturating_sub(STEPS_PER_OP);
                }
                tracing::debug!("rule {} fired on {}", entry.name, self.row(op).name);
                return Ok(Some(Rewrite { rule: entry.name, values, is_meaning, position }));
            } else if is_meaning {
                let count = machine.host.operands(node).len();
                return Err(Error::new(format!("{} cannot take {count} operands", entry.name)));
            }
        }
        Ok(None)
    }

    fn rule<'e>(&self, entry: &'e Entry<'a>, dialect: usize) -> Result<Option<&'e Rule>> {
        let compile = || within(entry.name, Compiler::new(self, entry.is_users, dialect).rule(entry.source));
        let compiled = entry.compiled[dialect].get_or_init(|| Box::new(compile()));
        compiled.as_ref().as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    pub(crate) fn parameter_count(&self, def: usize) -> Result<usize> {
        Ok(definition(self.defs[def].form)?.0.len())
    }

    pub(crate) fn function(&self, def: usize, dialect: usize) -> Result<&Function> {
        let Def { form, is_users, compiled } = &self.defs[def];
        let compile = || {
            let (parameters, body) = definition(form)?;
            within(form.head()[1], Compiler::new(self, *is_users, dialect).function(parameters, body))
        };
        compiled[dialect].get_or_init(|| Box::new(compile())).as_ref().as_ref().map_err(Error::clone)
    }

    /// Takes in a function, a pattern or a view, and gives a rule back.
    fn add_form(&mut self, form: &'a Form) -> Result<Option<&'a Form>> {
        let is_users = self.file.is_some();
        let names = if is_users { &mut self.users } else { &mut self.built_in };
        match form.head() {
            ["rule", _] => return Ok(Some(form)),
            ["def", name] => {
                names.defs.insert(name, self.defs.len());
                self.defs.push(Def { form, is_users, compiled: Default::default() });
            }
            ["pattern", name] => _ = names.patterns.insert(name, definition(form)?),
            ["view", name] if !is_users => _ = self.views.insert(name, form),
            ["dialects", _] if !is_users => {
                let words =
                    head(form.parsed()?).into_iter().flat_map(|(_, items)| items).filter_map(Sexpr::word);
                self.dialects = words.map(|word| &**word).take(MAX_DIALECTS).collect();
            }
            _ => return Err(form.error(EXPECTED_FORM)),
        }
        Ok(None)
    }

    fn add_rule(&mut self, form: &'a Form) -> Result<()> {
        let (name, root, is_users) = (form.head()[1], form.third_word(), self.file.is_some());
        let roots = match (self.op_id(root), self.views.get(root)) {
            (Some(op), _) if !self.built_in.patterns.contains_key(root) => vec![Head::Op(op)],
            (_, Some(view)) => view::roots(view, self)?,
            _ => {
                let (form, items) = rule_items(form)?;
                let each = |dialect| within(name, Compiler::new(self, is_users, dialect).roots(form, items));
                // A named pattern may stand for a view, whose ops differ from dialect to dialect.
                let is_plain = root.contains(':') || self.dialects.is_empty();
                let all = (0..if is_plain { 1 } else { self.dialects.len() }).map(each);
                all.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()
            }
        };
        self.entries.push((Entry::new(name, Source::Rule(form), is_users), roots));
        Ok(())
    }
}

impl<'a> Entry<'a> {
    fn new(name: &'a str, source: Source<'a>, is_users: bool) -> Entry<'a> {
        Entry { name, source, is_users, compiled: Default::default() }
    }
}

const EXPECTED_FORM: &str =
    "expected `(rule NAME ...)`, `(def (NAME ...) BODY)` or `(pattern (NAME ...) BODY)`";

/// A `rule` form, and its items after the name.
pub(crate) fn rule_items(form: &Form) -> Result<(&Sexpr, &[Sexpr])> {
    let form = form.parsed()?;
    match head(form) {
        Some((_, [name, rest @ ..])) if name.word().is_some() => Ok((form, rest)),
        Some((_, [name, ..])) => Err(name.error("a rule starts with its name")),
        _ => Err(form.error(EXPECTED_FORM)),
    }
}

/// The parameters and the body of a function or a named pattern.
fn definition(form: &Form) -> Result<(&[Sexpr], &Sexpr)> {
    let Some((_, [signature, body])) = head(form.parsed()?) else { return Err(form.error(EXPECTED_FORM)) };
    let (_, parameters) = head(signature).ok_or_else(|| signature.error("expected `(NAME PARAMETER...)`"))?;
    Ok((parameters, body))
}

/// The first word of a form in parentheses, and its other items.
pub(crate) fn head(form: &Sexpr) -> Option<(&str, &[Sexpr])> {
    let sexpr::Kind::Parens(items) = &form.kind else { return None };
    let (first, rest) = items.split_first()?;
    Some((first.word()?, rest))
}

fn within<T>(name: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| error.about(format_args!("in `{name}`")))
}
