//! Custom forms: reading and writing an op by the `:syntax` of its row.

use super::scan::is_word_byte;
use super::{Hook, Parser, Printer};
use crate::display::{commas, identifier};
use crate::sexpr::Kind;
use crate::table::{Arity, AttrDef, OpDef, Table};
use crate::{Attr, Attrs, Error, NewOp, Op, Result, Type, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Types {
    Signature,
    Shared,
    Operands,
    Arrow,
    Cast,
}

pub(super) enum Item<'a> {
    Space,
    Literal(&'a str),
    /// The operand at this position.
    Operand(usize),
    /// The operands from this position on.
    Operands(usize),
    Attr(&'a AttrDef),
    Attrs,
    Types(Types),
    Compact,
    Optional(Vec<Item<'a>>),
    Hook(Hook),
}

/// The forms of the rows met so far.
#[derive(Default)]
pub(super) struct Syntaxes<'a>(FxHashMap<&'a str, Rc<[Item<'a>]>>);

impl<'a> Syntaxes<'a> {
    pub fn get(&mut self, row: &'a OpDef, table: &Table) -> Result<Rc<[Item<'a>]>> {
        if let Some(items) = self.0.get(&*row.name) {
            return Ok(items.clone());
        }
        let mut items = vec![];
        for part in row.property(":syntax").unwrap_or_default() {
            if let Kind::Str(text) = &part.kind {
                items.push(Item::Space);
                items.extend(compile(&mut &**text, row, table)?);
            }
        }
        if items.is_empty() {
            items.push(Item::Compact);
        }
        Ok(self.0.entry(&row.name).or_insert(items.into()).clone())
    }
}

/// Compiles `text` up to its end or a `?}`.
fn compile<'a>(text: &mut &'a str, row: &'a OpDef, table: &Table) -> Result<Vec<Item<'a>>> {
    let mut items = vec![];
    while let Some(first) = text.chars().next() {
        let word = |c: char| c.is_ascii() && is_word_byte(c as u8) && c != '$' || c == '-' && first == '@';
        let length = match first {
            _ if ["{?", "?}", "->"].iter().any(|pair| text.starts_with(pair)) => 2,
            _ if word(first) || "$@".contains(first) => {
                text[1..].find(|c| !word(c)).map_or(text.len(), |n| n + 1)
            }
            _ => first.len_utf8(),
        };
        let (token, rest) = text.split_at(length);
        *text = rest;
        let unknown =
            || Error::new(format!("the syntax of {} names `{token}`, which does not exist", row.name));
        let item = match token {
            "?}" => break,
            "{?" => Item::Optional(compile(text, row, table)?),
            " " => Item::Space,
            "$operands" => Item::Operands(0),
            "$attrs" => Item::Attrs,
            "$signature" => Item::Types(Types::Signature),
            "$type" => Item::Types(Types::Shared),
            "$types" => Item::Types(Types::Operands),
            "$arrow" => Item::Types(Types::Arrow),
            "$cast" => Item::Types(Types::Cast),
            "$compact" => Item::Compact,
            "$plain" => {
                items.extend(compile(&mut "$operands $attrs : $type", row, table)?);
                continue;
            }
            _ if first == '@' => Item::Hook(table.hook(&token[1..]).ok_or_else(unknown)?),
            _ if first == '$' => match row.operands.iter().position(|operand| *operand.name == token[1..]) {
                Some(at) if row.operands[at].arity == Arity::Many => Item::Operands(at),
                Some(at) => Item::Operand(at),
                None => Item::Attr(row.attrs.iter().find(|def| *def.name == token[1..]).ok_or_else(unknown)?),
            },
            _ => Item::Literal(token),
        };
        items.push(item);
    }
    Ok(items)
}

impl<'a> Parser<'a> {
    pub(super) fn custom(&mut self, row: &'a OpDef, new: &mut NewOp) -> Result<()> {
        let items = self.syntaxes.get(row, self.table)?;
        self.items(&items, new)
    }

    fn items(&mut self, items: &[Item], new: &mut NewOp) -> Result<()> {
        for item in items {
            match item {
                Item::Space => {}
                Item::Literal(token) => self.expect(token)?,
                Item::Operand(_) => new.operands.push(self.value()?),
                Item::Operands(_) => self.values(&mut new.operands)?,
                Item::Attr(def) => new.attrs.set(def.name.clone(), self.bare_attr(&def.kind)?),
                Item::Attrs => self.optional_attrs(&mut new.attrs)?,
                Item::Types(_) => self.signature(new)?,
                Item::Compact => self.compact(new)?,
                Item::Optional(items) if self.sees_start_of(items) => self.items(items, new)?,
                Item::Optional(_) => {}
                Item::Hook(hook) => (hook.parse)(self, new)?,
            }
        }
        Ok(())
    }

    /// Whether the leading literals of an optional group are next, or else its first operand.
    fn sees_start_of(&mut self, items: &[Item]) -> bool {
        let sees = |parser: &mut Self| {
            for item in items {
                match item {
                    Item::Space => {}
                    Item::Literal(token) if parser.eat(token) => {}
                    Item::Literal(_) => return Ok(false),
                    Item::Operand(_) | Item::Operands(_) => return Ok(parser.peek() == b'%'),
                    _ => break,
                }
            }
            Ok(true)
        };
        self.visit(self.cursor, sees).unwrap_or(false)
    }

    fn bare_attr(&mut self, kind: &str) -> Result<Attr> {
        Ok(match kind {
            "int" => Attr::int(self.int()?),
            "ints" => Attr::Ints(self.ints()?.into()),
            "str" => Attr::Str(self.name()?),
            _ => self.attr()?,
        })
    }

    fn compact(&mut self, new: &mut NewOp) -> Result<()> {
        match self.peek() {
            b'(' => new.operands = self.list("(", ")", Self::value)?,
            _ => self.values(&mut new.operands)?,
        }
        let has_properties = self.eat("<");
        self.optional_attrs(&mut new.attrs)?;
        if has_properties {
            self.expect(">")?;
            self.optional_attrs(&mut new.attrs)?;
        }
        self.expect(":")?;
        self.signature(new)
    }
}

impl Printer<'_> {
    pub(super) fn items(&mut self, items: &[Item], op: Op, attrs: &mut Attrs) {
        let operands = self.graph.operands(op);
        for item in items {
            match item {
                Item::Space => self.space(),
                Item::Literal(token) => self.literal(token),
                Item::Operand(at) => self.values(operands.get(*at..=*at).unwrap_or_default()),
                Item::Operands(from) => self.values(operands.get(*from..).unwrap_or_default()),
                Item::Attr(def) => match attrs.remove(&def.name).or(def.default.clone()) {
                    Some(Attr::Int(value, _)) => self.write(value),
                    Some(Attr::Ints(items)) => self.write(format_args!("[{}]", commas(&*items))),
                    Some(Attr::Str(name)) if &*def.kind == "symbol" => self.write(Attr::Symbol(name)),
                    Some(Attr::Str(case)) => self.write(identifier(&case)),
                    Some(attr) => self.write(attr),
                    None => self.write("[]"),
                },
                Item::Attrs => self.attrs("", attrs),
                Item::Types(style) => self.types(op, *style),
                Item::Compact if self.shared_type(op).is_some() => {
                    self.items(&[Item::Operands(0), Item::Attrs], op, attrs);
                    self.write(" : ");
                    self.types(op, Types::Shared);
                }
                Item::Compact => {
                    self.items(
                        &[Item::Literal("("), Item::Operands(0), Item::Literal(")"), Item::Attrs],
                        op,
                        attrs,
                    );
                    self.signature(op);
                }
                Item::Optional(items) if items.iter().any(|item| has_content(item, operands, attrs)) => {
                    self.items(items, op, attrs)
                }
                Item::Optional(items) => {
                    for item in items {
                        if let Item::Attr(def) = item {
                            attrs.remove(&def.name);
                        }
                    }
                }
                Item::Hook(hook) => (hook.print)(self, op, attrs),
            }
        }
    }

    fn shared_type(&self, op: Op) -> Option<&Type> {
        let &[result] = self.graph.results(op) else { return None };
        let ty = self.graph.ty(result);
        self.graph.operands(op).iter().all(|&operand| self.graph.ty(operand) == ty).then_some(ty)
    }

    pub(super) fn types(&mut self, op: Op, style: Types) {
        let graph = self.graph;
        let (operands, results) = (graph.types(graph.operands(op)), graph.types(graph.results(op)));
        match (style, self.shared_type(op).cloned()) {
            (Types::Shared, Some(ty)) => self.write(ty),
            (Types::Operands, _) => self.write(commas(&operands)),
            (Types::Arrow, _) => self.write(format_args!("{} -> {}", commas(&operands), commas(&results))),
            (Types::Cast, _) => self.write(format_args!("{} to {}", commas(&operands), commas(&results))),
            _ => self.write(Type::Function(operands.into(), results.into())),
        }
    }
}

fn has_content(item: &Item, operands: &[Value], attrs: &Attrs) -> bool {
    match item {
        Item::Operand(at) | Item::Operands(at) => *at < operands.len(),
        Item::Types(_) => !operands.is_empty(),
        Item::Attr(def) => attrs.get(&def.name).is_some_and(|attr| Some(attr) != def.default.as_ref()),
        _ => false,
    }
}
