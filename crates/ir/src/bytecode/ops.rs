//! The section that holds ops, regions and blocks.

use super::{Cursor, Reader, at, damaged};
use crate::{Attr, Attrs, Block, Graph, Location, Name, NewOp, Place, Result, Value, ensure};

const HAS_ATTRS: u8 = 1;
const HAS_RESULTS: u8 = 2;
const HAS_OPERANDS: u8 = 4;
const HAS_SUCCESSORS: u8 = 8;
const HAS_REGIONS: u8 = 16;
const HAS_USE_ORDERS: u8 = 32;
const HAS_PROPERTIES: u8 = 64;

/// The values in reach, by number. Each region sets aside numbers for its own, and defines them in order.
#[derive(Default)]
struct Scope {
    /// For each region: its first number, and its values so far.
    regions: Vec<(u64, Vec<Value>)>,
    next: u64,
}

impl Scope {
    fn value(&self, number: u64) -> Result<Value> {
        let (first, values) = self.regions.iter().rfind(|(first, _)| *first <= number).ok_or_else(damaged)?;
        at(values, number - first).copied()
    }

    fn define(&mut self, values: &[Value]) {
        self.regions.iter_mut().rev().take(1).for_each(|(_, defined)| defined.extend(values));
    }
}

/// The order in which a value's uses were listed means nothing to a program.
fn skip_use_orders(from: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { from.unsigned()? } else { 1 } {
        (values > 1).then(|| from.unsigned()).transpose()?;
        (0..from.flagged()?.0).try_for_each(|_| from.unsigned().map(drop))?;
    }
    Ok(())
}

impl Reader<'_> {
    pub(super) fn module(mut self, mut from: Cursor) -> Result<Graph> {
        let (top, mut scope) = (self.graph.top(), Scope::default());
        (0..from.flagged()?.0).try_for_each(|_| self.op(&mut from, top, "", &mut scope))?;
        Ok(crate::text::unwrap_module(self.graph))
    }

    fn op(&mut self, from: &mut Cursor, block: Block, around: &str, scope: &mut Scope) -> Result<()> {
        self.size = 0;
        let ((name, was_known), parts) = (at(&self.op_names, from.unsigned()?)?.clone(), from.byte()?);
        let location = Location { layer: self.layer(from.unsigned()?), ..Location::default() };
        let mut new = NewOp { name: name.clone(), location, ..NewOp::default() };
        if parts & HAS_ATTRS != 0 {
            let Attr::Dict(attrs) = self.attr(from)? else { return Err(damaged()) };
            new.attrs = attrs;
        }
        if parts & HAS_PROPERTIES != 0 {
            let mut properties = at(&self.properties, from.unsigned()?)?.clone();
            self.read_properties(&mut properties, was_known, &mut new)?;
        }
        if parts & HAS_RESULTS != 0 {
            new.results = self.types(from)?;
        }
        if parts & HAS_OPERANDS != 0 {
            new.operands = from.list(|from| scope.value(from.unsigned()?))?;
        }
        ensure!(parts & HAS_SUCCESSORS == 0, "{name} jumps to another block, which is not supported");
        if parts & HAS_USE_ORDERS != 0 {
            skip_use_orders(from, new.results.len())?;
        }
        let mut names = vec![];
        if parts & HAS_REGIONS != 0 {
            let (count, is_isolated) = from.flagged()?;
            let mut section = (is_isolated && self.version >= 2).then(|| from.section()).transpose()?;
            let (from, mut own) = (section.as_mut().map_or(from, |(_, section)| section), Scope::default());
            let scope = if is_isolated { &mut own } else { &mut *scope };
            for _ in 0..count {
                new.regions.push(self.nested(|reader| reader.region(from, &name, scope, &mut names))?);
            }
        }
        let finished = (self.dialects.op)(&mut new, around)
            .and_then(|()| crate::text::normalize(self.table, &self.graph, &mut new));
        finished.map_err(|error| error.at(&new.location))?;
        if self.table.get(&new.name).is_some_and(|row| row.has_trait("function")) {
            name_arguments(&mut new.attrs, names);
        }
        let op = self.graph.insert(Place::End(block), new);
        scope.define(self.graph.results(op));
        Ok(())
    }

    fn read_properties(&mut self, from: &mut Cursor, was_known: bool, new: &mut NewOp) -> Result<()> {
        if !was_known {
            if let Attr::Dict(attrs) = self.attr(from)? {
                attrs.iter().for_each(|(name, attr)| new.attrs.set(name.clone(), attr.clone()));
            }
            return Ok(());
        }
        let names = if &*new.name == "builtin.module" {
            "sym_name? sym_visibility?"
        } else {
            (self.dialects.properties)(&new.name)
        };
        for name in names.split_whitespace() {
            let attr = if name.ends_with('?') { self.optional_attr(from)? } else { Some(self.attr(from)?) };
            attr.into_iter().for_each(|attr| new.attrs.set(name.trim_end_matches('?'), attr));
        }
        Ok(())
    }

    /// Adds the names in its arguments' locations to `names`.
    fn region(
        &mut self,
        from: &mut Cursor,
        around: &str,
        scope: &mut Scope,
        names: &mut Vec<Option<Name>>,
    ) -> Result<Vec<Block>> {
        let count = from.unsigned()?;
        if count == 0 {
            return Ok(vec![]);
        }
        let first = scope.next;
        scope.next = first.saturating_add(from.unsigned()?);
        scope.regions.push((first, vec![]));
        let blocks = (0..count).map(|_| self.block(from, around, scope, names)).collect();
        scope.regions.pop();
        scope.next = first;
        blocks
    }

    fn block(
        &mut self,
        from: &mut Cursor,
        around: &str,
        scope: &mut Scope,
        names: &mut Vec<Option<Name>>,
    ) -> Result<Block> {
        let ((count, has_arguments), mut types) = (from.flagged()?, vec![]);
        if has_arguments {
            types = from.list(|from| {
                let (ty, has_location) = self.flagged_since(4, from, true)?;
                names.push(
                    has_location.then(|| from.unsigned()).transpose()?.and_then(|index| self.layer(index)),
                );
                self.size = 0;
                self.type_at(ty)
            })?;
            if self.version >= 3 && from.byte()? != 0 {
                skip_use_orders(from, types.len())?;
            }
        }
        let block = self.graph.add_block(types);
        scope.define(self.graph.arguments(block));
        (0..count).try_for_each(|_| self.op(from, block, around, scope)).map(|()| block)
    }
}

/// JAX gives the Python name of each argument as its location.
fn name_arguments(function: &mut Attrs, names: Vec<Option<Name>>) {
    if names.iter().all(Option::is_none) {
        return;
    }
    let given = function.list("arg_attrs").unwrap_or_default();
    let named = |(i, name): (usize, Option<Name>)| {
        let attrs = if let Some(Attr::Dict(attrs)) = given.get(i) { attrs.clone() } else { Attrs::default() };
        Attr::Dict(match name.filter(|_| attrs.get("cwise.name").is_none()) {
            Some(name) => attrs.with("cwise.name", Attr::Str(name)),
            None => attrs,
        })
    };
    function.set("arg_attrs", Attr::List(names.into_iter().enumerate().map(named).collect()));
}
