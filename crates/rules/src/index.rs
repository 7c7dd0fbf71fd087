//! A set of rules, indexed by the op at their root. Each is checked when it is first tried, or by `check`.

use crate::compile::{Compiler, parts};
use crate::eval::Machine;
use crate::tree::{Function, Rule};
use crate::{Host, NodeId, OpId, Values};
use cwise_ir::sexpr::{self, Sexpr};
use cwise_ir::table::{OpDef, Table};
use cwise_ir::{Error, Result};
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

static PRELUDE: LazyLock<Vec<Sexpr>> =
    LazyLock::new(|| sexpr::parse_lazily(include_str!("prelude.rules")).expect("the prelude parses"));

pub struct Rules<'a> {
    pub(crate) ops: Vec<Row<'a>>,
    op_ids: FxHashMap<&'a str, OpId>,
    pub(crate) views: Vec<View<'a>>,
    pub(crate) defs: Vec<Def<'a>>,
    pub(crate) def_ids: FxHashMap<&'a str, usize>,
    pub(crate) macros: FxHashMap<&'a str, (&'a [Sexpr], &'a Sexpr)>,
    entries: Vec<Entry<'a>>,
}

pub(crate) struct Row<'a> {
    pub def: &'a OpDef,
    pub is_commutative: bool,
    pub is_pure: bool,
    /// The entries that may match this op, in the order they are tried.
    entries: Vec<usize>,
}

pub(crate) struct View<'a> {
    pub name: &'a str,
    /// The rows that have this view, each with the numbers of the attributes that it shows.
    pub rows: Vec<(OpId, Vec<usize>)>,
}

pub(crate) struct Def<'a> {
    pub name: &'a str,
    pub parameters: &'a [Sexpr],
    pub body: &'a Sexpr,
    compiled: OnceLock<Result<Function>>,
}

struct Entry<'a> {
    name: &'a str,
    source: Source<'a>,
    compiled: OnceLock<Result<Box<Rule>>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// A `rule` form, and its items after the name.
    Rule(&'a Sexpr, &'a [Sexpr]),
    Means(OpId, &'a Sexpr),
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
    pub fn new(table: &'a Table, forms: impl IntoIterator<Item = &'a Sexpr>) -> Result<Rules<'a>> {
        let row = |def: &'a OpDef| Row {
            def,
            is_commutative: def.has_trait("commutative"),
            is_pure: def.has_trait("pure"),
            entries: vec![],
        };
        let mut rules = Rules {
            ops: table.rows().map(row).collect(),
            op_ids: table.rows().map(|def| &*def.name).zip(0..).collect(),
            views: vec![],
            defs: vec![],
            def_ids: FxHashMap::default(),
            macros: FxHashMap::default(),
            entries: vec![],
        };
        for (def, op) in table.rows().zip(0..) {
            def.property(":view").into_iter().flatten().try_for_each(|view| rules.add_view(op, view))?;
        }
        for form in PRELUDE.iter().chain(table.forms()) {
            rules.add_form(form)?;
        }
        let mut found = vec![];
        for form in forms {
            found.extend(rules.add_form(form)?);
        }
        found.into_iter().try_for_each(|(name, source)| rules.add_entry(name, source))?;
        Ok(rules)
    }

    /// The rules that stand in the table's own files, then the `:means` of each row that is `chosen`.
    pub fn lowering(table: &'a Table, chosen: impl Fn(&OpDef) -> bool) -> Result<Rules<'a>> {
        let is_rule = |form: &&Sexpr| head(form).is_some_and(|(word, _)| word == "rule");
        let mut rules = Rules::new(table, table.forms().filter(is_rule))?;
        for (def, op) in table.rows().zip(0..) {
            match def.property(":means") {
                Some([body]) if chosen(def) => rules.add_entry(&def.name, Source::Means(op, body))?,
                Some([_, extra, ..]) => return Err(extra.error("`:means` takes one expression")),
                _ => {}
            }
        }
        Ok(rules)
    }

    /// Checks every function and rule now, and reports the first fault at its place.
    pub fn check(&self) -> Result<()> {
        (0..self.defs.len()).try_for_each(|def| self.function(def).map(drop))?;
        self.entries.iter().try_for_each(|entry| self.rule(entry).map(drop))
    }

    /// The number by which a [`Host`] names this row.
    pub fn op_id(&self, name: &str) -> Option<OpId> {
        self.op_ids.get(name).copied()
    }

    pub fn row(&self, op: OpId) -> &'a OpDef {
        self.ops[op as usize].def
    }

    /// Whether any rule has this op at its root.
    #[inline]
    pub fn has_rules(&self, op: OpId) -> bool {
        !self.ops[op as usize].entries.is_empty()
    }

    /// Whether this set lowers the op by its `:means`.
    pub(crate) fn has_meaning(&self, op: Option<OpId>) -> bool {
        let last = op.and_then(|op| self.ops[op as usize].entries.last());
        last.is_some_and(|&entry| matches!(self.entries[entry].source, Source::Means(..)))
    }

    /// Builds the replacement of the first rule that applies to the node. The caller redirects the uses.
    pub fn rewrite(&self, host: &mut dyn Host, node: NodeId) -> Result<Option<Rewrite<'a>>> {
        let Some(op) = host.op(node).filter(|&op| self.has_rules(op)) else { return Ok(None) };
        let mut machine = Machine::new(self, host, node, op);
        for &entry in &self.ops[op as usize].entries {
            let entry = &self.entries[entry];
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
        let compile = || within(entry.name, Compiler::new(self).rule(entry.source).map(Box::new));
        entry.compiled.get_or_init(compile).as_deref().map_err(Error::clone)
    }

    pub(crate) fn function(&self, def: usize) -> Result<&Function> {
        let Def { name, parameters, body, compiled } = &self.defs[def];
        let compile = || within(name, Compiler::new(self).function(parameters, body));
        compiled.get_or_init(compile).as_ref().map_err(Error::clone)
    }

    pub(crate) fn view_id(&self, name: &str) -> Option<usize> {
        self.views.iter().position(|view| view.name == name)
    }

    fn add_view(&mut self, op: OpId, form: &'a Sexpr) -> Result<()> {
        let (name, rest) =
            head(form).ok_or_else(|| form.error("expected `(VIEW [ATTRIBUTE...] OPERAND...)`"))?;
        let row = self.row(op);
        let number = |item: &Sexpr| {
            let found = row.attrs.iter().position(|attr| Some(&attr.name) == item.word());
            found.ok_or_else(|| item.error(format!("`{}` has no such attribute", row.name)))
        };
        let shown: Vec<usize> = parts(rest)?.attrs.iter().map(number).collect::<Result<_>>()?;
        match self.views.iter_mut().find(|view| view.name == name) {
            Some(view) if view.rows[0].1.len() != shown.len() => {
                return Err(form.error(format!("other rows give the view `{name}` other attributes")));
            }
            Some(view) => view.rows.push((op, shown)),
            None => self.views.push(View { name, rows: vec![(op, shown)] }),
        }
        Ok(())
    }

    /// Takes in a function or a pattern, and gives a rule back.
    fn add_form(&mut self, form: &'a Sexpr) -> Result<Option<(&'a str, Source<'a>)>> {
        match head(form) {
            Some(("rule", [name, rest @ ..])) => {
                let name = name.word().ok_or_else(|| name.error("a rule starts with its name"))?;
                return Ok(Some((name, Source::Rule(form, rest))));
            }
            Some((keyword @ ("def" | "pattern"), [signature, body])) => {
                let (name, parameters) =
                    head(signature).ok_or_else(|| signature.error("expected `(NAME PARAMETER...)`"))?;
                // A later definition hides an earlier one, so a new built-in function breaks no user's file.
                if keyword == "def" {
                    self.def_ids.insert(name, self.defs.len());
                    self.defs.push(Def { name, parameters, body, compiled: OnceLock::new() });
                } else {
                    self.macros.insert(name, (parameters, body));
                }
            }
            _ => {
                let forms = "`(rule NAME ...)`, `(def (NAME ...) BODY)` or `(pattern (NAME ...) BODY)`";
                return Err(form.error(format!("expected {forms}")));
            }
        }
        Ok(None)
    }

    fn add_entry(&mut self, name: &'a str, source: Source<'a>) -> Result<()> {
        let roots = match source {
            Source::Means(op, _) => vec![op],
            Source::Rule(form, items) => within(name, Compiler::new(self).roots(form, items))?,
        };
        for op in roots {
            self.ops[op as usize].entries.push(self.entries.len());
        }
        self.entries.push(Entry { name, source, compiled: OnceLock::new() });
        Ok(())
    }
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
            let text = passed(&path, std::fs::read_to_string(&path));
            if kind == "ops" {
                table = table.merge(&passed(&path, Table::load(&text, |_| None)));
            } else {
                rule_files.push((passed(&path, sexpr::parse(&text)), path));
            }
        }
        passed(folder, Rules::lowering(&table, |_| true).and_then(|rules| rules.check()));
    }
    for (forms, path) in &rule_files {
        passed(path, Rules::new(&table, forms).and_then(|rules| rules.check()));
    }
}
