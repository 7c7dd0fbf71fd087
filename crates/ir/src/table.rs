//! Op tables. Each op is one row of a dialect's `.ops` file:
//!
//! ```lisp
//! (op stablehlo.concatenate (inputs*) [dimension:int] -> concatenate :traits (pure))
//! ```
//!
//! An operand is `name`, `name?` (its value may have type `none`) or `name*` (any number). An attribute is
//! `name:kind`, or `(name:kind default)`. After `->` stands the name of the dialect's type rule. The other
//! `:keywords` belong to whoever reads them: the parser, the rule engine, a file format.

use crate::form::{self, Form};
use crate::sexpr::{self, Kind, Sexpr};
use crate::text::{Hook, Normalizer};
use crate::{Attr, Attrs, Block, Elem, Error, Graph, Name, Result, Type, Value};
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    One,
    Optional,
    Many,
}

#[derive(Clone, Debug)]
pub struct OperandDef {
    pub name: Name,
    pub arity: Arity,
}

#[derive(Clone, Debug)]
pub struct AttrDef {
    pub name: Name,
    /// `int`, `ints`, `bool`, `float`, `str`, `symbol`, `dense` or `any`.
    pub kind: Name,
    pub default: Option<Attr>,
}

/// What a type rule sees of an op, which need not be in the graph yet.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub graph: &'a Graph,
    pub operands: &'a [Value],
    pub attrs: &'a Attrs,
    pub regions: &'a [Vec<Block>],
    /// The result types, where someone has stated them. Ops such as `reshape` need them.
    pub results: Option<&'a [Type]>,
}

/// Checks an op's operands and attributes, and gives its result types. It never panics.
pub type TypeRule = fn(&Signature) -> Result<Vec<Type>>;

#[derive(Clone, Debug)]
pub struct OpDef {
    pub name: Name,
    pub operands: Vec<OperandDef>,
    pub attrs: Vec<AttrDef>,
    pub type_rule: Name,
    /// The function that `type_rule` names, if the table has one.
    pub infer: Option<TypeRule>,
    /// The row's items from its first keyword on.
    properties: Vec<Sexpr>,
    traits: Vec<Name>,
}

impl OpDef {
    /// The items after `keyword` (with its colon) in the row.
    pub fn property(&self, keyword: &str) -> Option<&[Sexpr]> {
        let is = |item: &Sexpr| item.word().is_some_and(|word| &**word == keyword);
        let items = &self.properties[self.properties.iter().position(is)? + 1..];
        let is_keyword = |item: &Sexpr| item.word().is_some_and(|word| word.starts_with(':'));
        Some(&items[..items.iter().position(is_keyword).unwrap_or(items.len())])
    }

    pub fn has_trait(&self, name: &str) -> bool {
        self.traits.iter().any(|word| &**word == name)
    }

    /// The function that an op of this row stands for: `:calls NAME` says which attribute names it.
    pub fn callee<'a>(&self, attrs: &'a Attrs) -> Option<&'a str> {
        attrs.str(self.property(":calls")?.first()?.word()?)
    }

    fn parse(row: Sexpr) -> Result<OpDef> {
        let malformed =
            || row.error("expected `(op NAME (OPERAND...) [ATTRIBUTE...] -> TYPE-RULE :KEYWORD ...)`");
        let (head, keyed) = sexpr::sections(row.items().ok_or_else(malformed)?, &["->"]);
        let ([_, name, operands, attrs @ ..], [(_, [type_rule]), properties @ ..]) = (head, &keyed[..])
        else {
            return Err(malformed());
        };
        let word = |item: &Sexpr| item.word().cloned().ok_or_else(malformed);
        let operand = |item: &Sexpr| {
            let word = word(item)?;
            let arity = match word.chars().last() {
                Some('*') => Arity::Many,
                Some('?') => Arity::Optional,
                _ => Arity::One,
            };
            Ok(OperandDef { name: word.trim_end_matches(['*', '?']).into(), arity })
        };
        let attr = |item: &Sexpr| {
            let (declaration, default) = match item.items() {
                Some([declaration, default]) => (word(declaration)?, Some(literal(default)?)),
                _ => (word(item)?, None),
            };
            let (name, kind) = declaration.split_once(':').ok_or_else(malformed)?;
            Ok(AttrDef { name: name.into(), kind: kind.into(), default })
        };
        let traits = properties.iter().filter(|(key, _)| &***key == ":traits").flat_map(|(_, lists)| *lists);
        let first_keyword = head.len() + 2;
        let def = OpDef {
            name: word(name)?,
            operands: operands.items().ok_or_else(malformed)?.iter().map(operand).collect::<Result<_>>()?,
            attrs: attrs.iter().filter_map(Sexpr::items).flatten().map(attr).collect::<Result<_>>()?,
            type_rule: word(type_rule)?,
            infer: None,
            properties: vec![],
            traits: traits.filter_map(Sexpr::items).flatten().map(word).collect::<Result<_>>()?,
        };
        let (Kind::Parens(mut items) | Kind::Brackets(mut items) | Kind::Braces(mut items)) = row.kind else {
            return Ok(def);
        };
        items.drain(..first_keyword);
        Ok(OpDef { properties: items, ..def })
    }
}

fn literal(item: &Sexpr) -> Result<Attr> {
    let parsed = match &item.kind {
        Kind::Str(text) => Some(Attr::Str(text.clone())),
        Kind::Word(word) => (word.parse().ok().map(Attr::Bool))
            .or_else(|| word.parse().ok().map(Attr::int))
            .or_else(|| word.parse().ok().map(|value| Attr::float(value, Elem::F32))),
        Kind::Brackets(items) => {
            items.iter().map(|item| item.word()?.parse().ok()).collect::<Option<_>>().map(Attr::Ints)
        }
        _ => None,
    };
    parsed.ok_or_else(|| item.error("expected a number, a string, `true`, `false` or a list of integers"))
}

type TypeRules = dyn Fn(&str) -> Option<TypeRule> + Send + Sync;

/// A row, which is parsed when it is first needed.
struct Row {
    form: Form,
    type_rules: &'static TypeRules,
    def: OnceLock<Box<OpDef>>,
}

impl Row {
    fn name(&self) -> &'static str {
        self.form.words[1]
    }

    fn parse(&self) -> Result<Box<OpDef>> {
        let def = OpDef::parse(self.form.parse()?)?;
        Ok(Box::new(OpDef { infer: (self.type_rules)(&def.type_rule), ..def }))
    }

    fn def(&self) -> &OpDef {
        self.def.get_or_init(|| self.parse().unwrap_or_else(|error| panic!("{}: {error}", self.name())))
    }
}

/// The rows of one or more dialects, numbered from 0. Cloning and merging share the rows.
#[derive(Clone, Default)]
pub struct Table {
    rows: Vec<&'static Row>,
    numbers: FxHashMap<&'static str, u32>,
    hooks: FxHashMap<&'static str, Hook>,
    normalizers: FxHashMap<&'static str, Normalizer>,
    spellings: Vec<(&'static str, &'static str)>,
    /// For each text, its forms that are not rows.
    texts: Vec<&'static [Form]>,
}

impl Table {
    /// The rows of a front end, whose ops state their result types. Its build script has checked the texts.
    pub fn of_front_end(texts: &[&'static str]) -> Table {
        let stated: TypeRule =
            |op| op.results.map(<[_]>::to_vec).ok_or_else(|| Error::new("this op needs its result type"));
        let load = |text| {
            Table::load(text, move |_| Some(stated)).expect("the rows are checked when they are built")
        };
        texts.iter().fold(Table::default(), |table, text| table.merge(&load(text)))
    }

    /// Finds the `op` rows of a built-in text, and keeps its other forms, which are rules, for as long as the program
    /// runs. `type_rules` finds each row's type rule; a build script that only checks rules may find none.
    /// A faulty row is a panic where it is first used, so a build script or a test calls [`Table::check`].
    pub fn load(
        text: &'static str,
        type_rules: impl Fn(&str) -> Option<TypeRule> + Send + Sync + 'static,
    ) -> Result<Table> {
        let (mut others, type_rules) = (form::split(text)?, &*Box::leak(Box::new(type_rules)));
        let mut rows = Vec::with_capacity(others.iter().filter(|form| form.words[0] == "op").count());
        let row = |form| Row { form, type_rules, def: OnceLock::new() };
        rows.extend(others.extract_if(.., |form| form.words[0] == "op").map(row));
        let mut table = Table { texts: vec![Box::leak(others.into_boxed_slice())], ..Table::default() };
        table.numbers.reserve(rows.len());
        match rows.leak().iter().find(|row| !table.add(row)) {
            Some(again) => Err(again.form.error("this op has a row already")),
            None => Ok(table),
        }
    }

    /// Whether the row's name is new. If not, it takes the place of the earlier row.
    fn add(&mut self, row: &'static Row) -> bool {
        let number = *self.numbers.entry(row.name()).or_insert(self.rows.len() as u32) as usize;
        let is_new = number == self.rows.len();
        if is_new {
            self.rows.push(row)
        } else {
            self.rows[number] = row
        }
        is_new
    }

    /// Parses every row.
    pub fn check(&self) -> Result<()> {
        self.rows.iter().try_for_each(|row| row.parse().map(drop))
    }

    pub fn merge(mut self, other: &Table) -> Table {
        self.numbers.reserve(other.rows.len());
        other.rows.iter().for_each(|row| _ = self.add(row));
        self.texts.retain(|text| !other.texts.iter().any(|again| std::ptr::eq(*text, *again)));
        self.texts.extend_from_slice(&other.texts);
        self.hooks.extend(&other.hooks);
        self.spellings.extend(&other.spellings);
        self.normalizers.extend(&other.normalizers);
        self
    }

    /// Adds what the dialect's text needs: hooks by their name in `:syntax`, and normalizers by op name.
    pub fn with_text(
        mut self,
        hooks: &[(&'static str, Hook)],
        normalizers: &[(&'static str, Normalizer)],
    ) -> Table {
        self.hooks.extend(hooks.iter().copied());
        self.normalizers.extend(normalizers.iter().copied());
        self
    }

    /// Adds other ways to start an op's name, each with the start that its row has.
    pub fn with_spellings(mut self, spellings: &[(&'static str, &'static str)]) -> Table {
        self.spellings.extend(spellings);
        self
    }

    /// The row for a name as a file has it.
    pub fn spelled(&self, name: &str) -> Option<&OpDef> {
        let respelled =
            |(start, own): &(&str, &str)| self.get(&format!("{own}{}", name.strip_prefix(start)?));
        self.get(name).or_else(|| self.spellings.iter().find_map(respelled))
    }

    pub(crate) fn hook(&self, name: &str) -> Option<Hook> {
        self.hooks.get(name).copied()
    }

    pub(crate) fn normalizer(&self, op: &str) -> Option<Normalizer> {
        self.normalizers.get(op).copied()
    }

    /// Whether both were made from the same texts, and so have the same rows and forms.
    pub fn has_texts_of(&self, other: &Table) -> bool {
        let start = |text: &&'static [Form]| text.as_ptr();
        self.rows.len() == other.rows.len() && self.texts.iter().map(start).eq(other.texts.iter().map(start))
    }

    /// The functions and rules that stand between the rows.
    pub fn forms(&self) -> impl Iterator<Item = &'static Form> {
        self.texts.iter().copied().flatten()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    pub fn row(&self, number: u32) -> &'static OpDef {
        self.rows[number as usize].def()
    }

    pub fn get(&self, name: &str) -> Option<&'static OpDef> {
        Some(self.row(self.number(name)?))
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.rows.iter().map(|row| row.name())
    }

    /// All rows. It parses them, which is too slow for the way to compiled code.
    pub fn rows(&self) -> impl Iterator<Item = &'static OpDef> {
        self.rows.iter().map(|&row| row.def())
    }

    /// The number of each row that has `word` outside its comments, with the word after that. It parses none.
    pub fn mentions(&self, word: &str) -> impl Iterator<Item = (u32, &'static str)> {
        let finder = memchr::memmem::Finder::new(word);
        self.rows.iter().zip(0..).filter_map(move |(row, number)| {
            let text = row.form.text();
            finder.find_iter(text.as_bytes()).find_map(|at| {
                let line = memchr::memrchr(b'\n', &text.as_bytes()[..at]).unwrap_or(0);
                // Only a comment or a string can hide the word.
                let is_plain = memchr::memchr2(b';', b'"', &text.as_bytes()[line..at]).is_none()
                    && text[..at].ends_with([' ', '(']);
                let mut words = sexpr::words(&text[if is_plain { at } else { line }..]);
                let found =
                    if is_plain { words.next() == Some(word) } else { words.any(|other| other == word) };
                found.then(|| (number, words.next().unwrap_or_default()))
            })
        })
    }

    pub fn has_trait(&self, name: &str) -> bool {
        self.mentions(name).any(|(number, _)| self.row(number).has_trait(name))
    }
}

#[test]
fn rows_are_searched_without_parsing_them() {
    let text = "(op a (x) -> t :code A) ; :code no\n(op b ] ; :code no\n  :codec no :syntax \":code no\" :code\n B)\n(op c)";
    let table = Table::load(text, |_| None).unwrap();
    assert_eq!(table.mentions(":code").collect::<Vec<_>>(), [(0, "A"), (1, "B")]);
    assert!(table.get("a").is_some() && table.check().is_err());
}
