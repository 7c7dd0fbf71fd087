//! Op tables. Each op is one row of a dialect's `.ops` file:
//!
//! ```lisp
//! (op stablehlo.concatenate (inputs*) [dimension:int] -> concatenate :traits (pure) :view (concat [dimension] inputs*))
//! ```
//!
//! An operand is `name`, `name?` (its value may have type `none`) or `name*` (any number). An attribute is
//! `name:kind`, or `(name:kind default)`. After `->` stands the name of the dialect's type rule. The other
//! `:keywords` belong to whoever reads them: the parser, the rule engine, a file format.

use crate::sexpr::{self, Kind, Sexpr};
use crate::text::{Hook, Normalizer};
use crate::{Attr, Attrs, Block, Elem, Error, Graph, Name, Result, Type, Value};
use rustc_hash::FxHashMap;
use std::sync::Arc;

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
    /// The function that `type_rule` names, once [`Table::load`] has found it.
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

/// The rows of one or more dialects. Cloning and merging share the rows.
#[derive(Clone, Debug, Default)]
pub struct Table {
    rows: FxHashMap<Name, Arc<OpDef>>,
    hooks: FxHashMap<&'static str, Hook>,
    normalizers: FxHashMap<&'static str, Normalizer>,
    spellings: Vec<(&'static str, &'static str)>,
    /// For each text, its forms that are not rows.
    texts: Vec<Arc<[Sexpr]>>,
}

impl Table {
    /// Reads the `op` rows of a text, and keeps its other forms, which are rules. `type_rules` finds each
    /// row's type rule; a build script that only checks rules may find none.
    pub fn load(text: &str, type_rules: impl Fn(&str) -> Option<TypeRule>) -> Result<Table> {
        let (mut table, mut others) = (Table::default(), vec![]);
        for form in sexpr::parse_lazily(text)? {
            if form.items().and_then(|items| items.first()?.word()).is_some_and(|head| &**head == "op") {
                let place = form.position.into();
                let row = OpDef::parse(form)?;
                let row = OpDef { infer: type_rules(&row.type_rule), ..row };
                if table.rows.insert(row.name.clone(), Arc::new(row)).is_some() {
                    return Err(Error::new("this op has a row already").at(&place));
                }
            } else {
                others.push(form);
            }
        }
        table.texts.push(others.into());
        Ok(table)
    }

    pub fn merge(mut self, other: &Table) -> Table {
        self.rows.extend(other.rows.iter().map(|(name, row)| (name.clone(), row.clone())));
        self.texts.retain(|text| !other.texts.iter().any(|again| Arc::ptr_eq(text, again)));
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

    /// The functions and rules that stand between the rows.
    pub fn forms(&self) -> impl Iterator<Item = &Sexpr> {
        self.texts.iter().flat_map(|text| text.iter())
    }

    pub fn get(&self, name: &str) -> Option<&OpDef> {
        self.rows.get(name).map(|row| &**row)
    }

    /// The rows, in no order.
    pub fn rows(&self) -> impl Iterator<Item = &OpDef> {
        self.rows.values().map(|row| &**row)
    }
}
