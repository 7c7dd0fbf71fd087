//! A set of rules, indexed by the op at their root. Making one parses next to nothing: an op's row is read when the op
//! is first met, and a rule is parsed and checked when it is first tried, or by `check`.

use crate::compile::{Compiler, parts};
use crate::eval::Machine;
use crate::tree::{Function, Head, Rule};
use crate::{Host, NodeId, OpId, Values};
use cwise_ir::form::{self, Form};
use cwise_ir::sexpr::{self, Sexpr};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Error, Result};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

static PRELUDE: LazyLock<Vec<Form>> =
    LazyLock::new(|| form::split(include_str!("prelude.rules")).expect("the prelude parses"));

pub struct Rules<'a> {
    pub(crate) table: &'a Table,
    ops: Vec<OnceLock<Box<Row>>>,
    views: OnceLock<Result<Vec<View>>>,
    defs: Vec<Def<'a>>,
    pub(crate) def_ids: FxHashMap<&'a str, usize>,
    pub(crate) macros: FxHashMap<&'a str, (&'a [Sexpr], &'a Sexpr)>,
    /// The rules in the order they are tried, each with what its root may be.
    entries: Vec<(Entry<'a>, Vec<Head>)>,
    /// Whether a row's `:means` is one of the rules.
    is_lowered: fn(&OpDef) -> bool,
}

pub(crate) struct Row {
    pub def: &'static OpDef,
    pub is_commutative: bool,
    pub is_pure: bool,
    /// The entries that may match this op. Its meaning is tried after them.
    entries: Vec<usize>,
    meaning: Option<Entry<'static>>,
}

pub(crate) struct View {
    pub name: &'static str,
    /// The rows that have this view, each with the numbers of the attributes that it shows.
    pub rows: Vec<(OpId, Vec<usize>)>,
}

struct Def<'a> {
    form: &'a Form,
    compiled: OnceLock<Box<Result<Function>>>,
}

struct Entry<'a> {
    name: &'a str,
    source: Source<'a>,
    compiled: OnceLock<Box<Result<Rule>>>,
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
}

impl<'a> Rules<'a> {
    /// The rules among `forms`, on the ops of `table` and with the functions of both.
    pub fn new(table: &'a Table, forms: impl IntoIterator<Item = &'a Form>) -> Result<Rules<'a>> {
        let shared = PRELUDE.len() + table.forms().count();
        let mut rules = Rules {
            table,
            ops: table.names().map(|_| OnceLock::new()).collect(),
            views: OnceLock::new(),
            defs: Vec::with_capacity(shared + 32),
            def_ids: FxHashMap::with_capacity_and_hasher(shared + 32, Default::default()),
            macros: FxHashMap::default(),
            entries: vec![],
            is_lowered: |_| false,
        };
        for form in PRELUDE.iter().chain(table.forms()) {
            rules.add_form(form)?;
        }
        let mut found = vec![];
        for form in forms {
            found.extend(rules.add_form(form)?);
        }
        found.into_iter().try_for_each(|form| rules.add_rule(form))?;
        Ok(rules)
    }

    /// The rules that stand in the table's own files, then the `:means` of each row that is `chosen`.
    pub fn lowering(table: &'a Table, chosen: fn(&OpDef) -> bool) -> Result<Rules<'a>> {
        let rules = table.forms().filter(|form| form.head()[0] == "rule").map(|form| -> &'a Form { form });
        Ok(Rules { is_lowered: chosen, ..Rules::new(table, rules)? })
    }

    /// Checks every row, function and rule now, and reports the first fault at its place.
    pub fn check(&self) -> Result<()> {
        self.table.check()?;
        self.checked_views().as_ref().map_err(Error::clone)?;
        (0..self.defs.len()).try_for_each(|def| self.function(def).map(drop))?;
        let meanings = (0..self.ops.len()).flat_map(|op| &self.op(op as OpId).meaning);
        self.entries
            .iter()
            .map(|entry| &entry.0)
            .chain(meanings)
            .try_for_each(|entry| self.rule(entry).map(drop))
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
                entries: (0..self.entries.len()).filter(may_match).collect(),
                meaning: means.map(|items| Entry::new(&def.name, Source::Means(op, items))),
            })
        })
    }

    pub(crate) fn admits(&self, head: &Head, op: OpId) -> bool {
        match head {
            Head::Op(only) => *only == op,
            Head::View(view) => self.views()[*view].rows.iter().any(|row| row.0 == op),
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
        let Some(op) = host.op(node).filter(|&op| self.has_rules(op)) else { return Ok(None) };
        let mut machine = Machine::new(self, host, node, op);
        let Row { entries, meaning, .. } = self.op(op);
        for entry in entries.iter().map(|&entry| &self.entries[entry].0).chain(meaning) {
            let rule = self.rule(entry)?;
            let is_meaning = matches!(entry.source, Source::Means(..));
            if machine.applies(rule) {
                let values = machine.replacement(rule).map_err(|error| {
                    let culprit = if is_meaning { "" } else { "rule " };
                    Error { message: format!("{culprit}{}: {}", entry.name, error.message), ..error }
                })?;
                tracing::debug!("rule {} fired on {}", entry.name, self.row(op).name);
                return Ok(Some(Rewrite { rule: entry.name, values, is_meaning }));
            } else if is_meaning {
                let count = machine.host.operands(node).len();
                return Err(Error::new(format!("{} cannot take {count} operands", entry.name)));
            }
        }
        Ok(None)
    }

    fn rule<'e>(&self, entry: &'e Entry<'a>) -> Result<&'e Rule> {
        let compile = || Box::new(within(entry.name, Compiler::new(self).rule(entry.source)));
        entry.compiled.get_or_init(compile).as_ref().as_ref().map_err(Error::clone)
    }

    pub(crate) fn parameter_count(&self, def: usize) -> Result<usize> {
        Ok(definition(self.defs[def].form)?.0.len())
    }

    pub(crate) fn function(&self, def: usize) -> Result<&Function> {
        let Def { form, compiled } = &self.defs[def];
        let compile = || {
            let (parameters, body) = definition(form)?;
            within(form.head()[1], Compiler::new(self).function(parameters, body))
        };
        compiled.get_or_init(|| Box::new(compile())).as_ref().as_ref().map_err(Error::clone)
    }

    fn checked_views(&self) -> &Result<Vec<View>> {
        self.views.get_or_init(|| {
            let mut views = vec![];
            for (op, _) in self.table.mentions(":view") {
                let mut forms = self.row(op).property(":view").into_iter().flatten();
                forms.try_for_each(|form| self.add_view(&mut views, op, form))?;
            }
            Ok(views)
        })
    }

    pub(crate) fn views(&self) -> &[View] {
        self.checked_views().as_deref().unwrap_or_default()
    }

    pub(crate) fn view_id(&self, name: &str) -> Option<usize> {
        self.views().iter().position(|view| view.name == name)
    }

    fn add_view(&self, views: &mut Vec<View>, op: OpId, form: &'static Sexpr) -> Result<()> {
        let (name, rest) =
            head(form).ok_or_else(|| form.error("expected `(VIEW [ATTRIBUTE...] OPERAND...)`"))?;
        let row = self.row(op);
        let number = |item: &Sexpr| {
            let found = row.attrs.iter().position(|attr| Some(&attr.name) == item.word());
            found.ok_or_else(|| item.error(format!("`{}` has no such attribute", row.name)))
        };
        let shown: Vec<usize> = parts(rest)?.attrs.iter().map(number).collect::<Result<_>>()?;
        match views.iter_mut().find(|view| view.name == name) {
            Some(view) if view.rows[0].1.len() != shown.len() => {
                return Err(form.error(format!("other rows give the view `{name}` other attributes")));
            }
            Some(view) => view.rows.push((op, shown)),
            None => views.push(View { name, rows: vec![(op, shown)] }),
        }
        Ok(())
    }

    /// Takes in a function or a pattern, and gives a rule back.
    fn add_form(&mut self, form: &'a Form) -> Result<Option<&'a Form>> {
        // A later definition hides an earlier one, so a new built-in function breaks no user's file.
        match form.head() {
            ["rule", _] => return Ok(Some(form)),
            ["def", name] => {
                self.def_ids.insert(name, self.defs.len());
                self.defs.push(Def { form, compiled: OnceLock::new() });
            }
            ["pattern", name] => _ = self.macros.insert(name, definition(form)?),
            _ => return Err(form.error(EXPECTED_FORM)),
        }
        Ok(None)
    }

    fn add_rule(&mut self, form: &'a Form) -> Result<()> {
        let (name, root) = (form.head()[1], form.third_word());
        let roots = match self.op_id(root).filter(|_| !self.macros.contains_key(root)) {
            Some(op) => vec![Head::Op(op)],
            None => {
                let (form, items) = rule_items(form)?;
                within(name, Compiler::new(self).roots(form, items))?
            }
        };
        self.entries.push((Entry::new(name, Source::Rule(form)), roots));
        Ok(())
    }
}

impl<'a> Entry<'a> {
    fn new(name: &'a str, source: Source<'a>) -> Entry<'a> {
        Entry { name, source, compiled: OnceLock::new() }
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
    result.map_err(|error| Error { message: format!("in `{name}`: {}", error.message), ..error })
}

/// For a build script: checks the `.ops` files in some folders, each folder against those before it, and the
/// `.rules` files among them against all. A fault fails the build.
pub fn check_folders(folders: &[&str]) {
    fn passed<T>(path: &Path, result: Result<T, impl std::fmt::Display>) -> T {
        result.unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }
    let (mut table, mut rule_files) = (Table::default(), vec![]);
    for folder in folders.iter().map(Path::new) {
        for entry in passed(folder, folder.read_dir()) {
            let path = passed(folder, entry).path();
            let Some(kind @ ("ops" | "rules")) = path.extension().and_then(|kind| kind.to_str()) else {
                continue;
            };
            println!("cargo::rerun-if-changed={}", path.display());
            let text = passed(&path, std::fs::read_to_string(&path)).leak();
            if kind == "ops" {
                let own = passed(&path, Table::load(text, |_| None));
                passed(&path, own.check().and(own.forms().try_for_each(|form| form.parsed().map(drop))));
                table = table.merge(&own);
            } else {
                rule_files.push((passed(&path, form::split(text)), path));
            }
        }
        passed(folder, Rules::lowering(&table, |_| true).and_then(|rules| rules.check()));
    }
    for (forms, path) in &rule_files {
        passed(path, Rules::new(&table, forms).and_then(|rules| rules.check()));
    }
}
