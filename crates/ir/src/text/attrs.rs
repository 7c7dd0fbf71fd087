//! Reading attributes and locations, and bringing attributes into the form that an op's row declares.

use super::Parser;
use crate::table::OpDef;
use crate::{Attr, Attrs, Elem, MAX_RANK, Name, Result};

impl Parser<'_> {
    pub fn attr(&mut self) -> Result<Attr> {
        if let Some(attr) = self.through_alias(Self::attr)? {
            return Ok(attr);
        }
        let start = self.cursor;
        Ok(match self.peek() {
            b'"' => String::from_utf8(self.string_bytes()?)
                .map_or_else(|_| Attr::Opaque(self.since(start)), |text| Attr::Str(text.into())),
            b'[' => Attr::List(self.nested(|parser| parser.list("[", "]", Self::attr))?.into()),
            b'{' => Attr::Dict(self.nested(Self::dict)?),
            b'-' | b'0'..=b'9' => self.number_attr()?,
            b'@' => {
                let mut symbol = Attr::Symbol(self.symbol()?);
                while self.eat("::") {
                    symbol = self.symbol().map(|_| Attr::Opaque(self.since(start)))?;
                }
                symbol
            }
            _ if self.eat("true") => Attr::Bool(true),
            _ if self.eat("false") => Attr::Bool(false),
            _ if self.eat("unit") => Attr::Unit,
            _ if self.eat("array<i64>") => Attr::Ints([].into()),
            _ if self.sees("array<i64:") => Attr::Ints(self.list("array<i64:", ">", Self::int)?.into()),
            _ if ["dense<", "dense_resource<", "sparse<"].iter().any(|start| self.sees(start)) => {
                self.constant()?.0
            }
            _ if self.sees("loc(") => self.location().map(|_| Attr::Opaque(self.since(start)))?,
            _ if ["#", "array<", "affine_map<", "strided<"].iter().any(|start| self.sees(start)) => {
                self.skip_named("an attribute")?;
                if self.eat(":") {
                    self.ty()?;
                }
                Attr::Opaque(self.since(start))
            }
            _ => Attr::Type(self.ty()?),
        })
    }

    fn dict(&mut self) -> Result<Attrs> {
        self.entries("{", "}")
    }

    /// `name = value` pairs between two tokens. A comma may follow the last.
    pub fn entries(&mut self, open: &str, close: &str) -> Result<Attrs> {
        let (mut entries, ()) = (vec![], self.expect(open)?);
        while !self.eat(close) {
            entries.push((self.name()?, if self.eat("=") { self.attr()? } else { Attr::Unit }));
            if !self.sees(close) && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        // In this order each is appended, so that a huge dictionary takes no quadratic time.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(self.error(format!("{:?} is given twice", pair[0].0)));
        }
        Ok(entries.into_iter().collect())
    }

    /// Adds the entries of a `{...}` to `attrs`, if one is next.
    pub fn optional_attrs(&mut self, attrs: &mut Attrs) -> Result<()> {
        if self.peek() == b'{' {
            let earlier = std::mem::replace(attrs, self.dict()?);
            earlier.iter().for_each(|(name, attr)| attrs.set(name.clone(), attr.clone()));
        }
        Ok(())
    }

    /// Moves past a `loc(...)`, if one is next, and gives the first name in it.
    pub fn location(&mut self) -> Result<Option<Name>> {
        if !self.eat("loc(") {
            return Ok(None);
        }
        let layer = self.layer()?;
        self.expect(")").map(|()| layer)
    }

    fn layer(&mut self) -> Result<Option<Name>> {
        let inner = |parser: &mut Self| parser.nested(Self::layer);
        if self.peek() == b'#' {
            let alias = self.marked_name(b'#')?;
            Ok(self.layers.get(alias).cloned().flatten())
        } else if self.eat("unknown") {
            Ok(None)
        } else if self.eat("callsite(") {
            let (callee, (), caller) = (inner(self)?, self.expect("at")?, inner(self)?);
            self.expect(")").map(|()| callee.or(caller))
        } else if self.eat("fused") {
            if self.peek() == b'<' {
                self.skip_brackets()?;
            }
            Ok(self.list("[", "]", inner)?.into_iter().flatten().next())
        } else {
            let name = self.string()?;
            if self.peek() == b':' {
                while self.eat(":") || self.eat("to") || self.number().is_ok() {}
                return Ok(None);
            }
            let child = if self.peek() == b'(' { self.list("(", ")", inner)?.pop().flatten() } else { None };
            // TensorFlow puts the kind of op first, as "Conv2D:".
            Ok(Some(name).filter(|name| !name.is_empty() && !name.ends_with(':')).or(child))
        }
    }
}

/// Flattens groups, converts lists and enumerations to the declared kinds, and fills in defaults.
pub fn conform(row: &OpDef, attrs: &mut Attrs) -> Result<()> {
    if let Some([name, kind, known @ ..]) = group(row).as_deref()
        && let Some(Attr::Opaque(text)) = attrs.get(name)
    {
        let fields = text.split_once('<').unwrap_or_default().1;
        let fields = Parser::over(fields, |parser| parser.entries("", ">"))?;
        if let Some((field, _)) = fields.iter().find(|(field, _)| !known.contains(&field)) {
            crate::bail!("#{kind} has no field {field:?}");
        }
        attrs.remove(name);
        fields.iter().for_each(|(name, attr)| attrs.set(name.clone(), attr.clone()));
    }
    for def in &row.attrs {
        let converted = match (&*def.kind, attrs.get(&def.name)) {
            (_, None) => def.default.clone(),
            ("ints", Some(attr)) => integers(attr).map(|items| Attr::Ints(items.into())),
            ("str", Some(Attr::Opaque(text))) => text
                .strip_suffix('>')
                .and_then(|text| text.rsplit([' ', '<']).next())
                .map(|case| Attr::Str(case.into())),
            _ => None,
        };
        match converted {
            // An empty list is the same as none, and should compare so.
            Some(Attr::Ints(items)) if items.is_empty() && def.default.is_none() => {
                _ = attrs.remove(&def.name)
            }
            Some(attr) => attrs.set(def.name.clone(), attr),
            None => {}
        }
    }
    Ok(())
}

/// The words of the row's `:group`.
pub(super) fn group(row: &OpDef) -> Option<Vec<&Name>> {
    row.property(":group")?.first()?.items()?.iter().map(|item| item.word()).collect()
}

fn integers(attr: &Attr) -> Option<Vec<i64>> {
    match attr {
        Attr::Ints(items) => Some(items.to_vec()),
        Attr::List(items) => {
            items.iter().map(|item| if let Attr::Int(n, _) = item { Some(*n) } else { None }).collect()
        }
        // A list, or a list of pairs.
        Attr::Dense(dense)
            if dense.count() <= 2 * MAX_RANK as i64 && matches!(dense.shape(), [] | [_] | [_, 2]) =>
        {
            let elem = Some(dense.elem()).filter(|&elem| elem.is_integer() || elem == Elem::Bool)?;
            Some(dense.bits().into_iter().map(|bits| elem.decode_integer(bits) as i64).collect())
        }
        Attr::Opaque(text) => {
            let items = text.strip_prefix("array<")?.split_once(':').map_or(">", |(_, items)| items);
            Parser::over(items, |parser| parser.list("", ">", Parser::int_or_bool)).ok()
        }
        _ => None,
    }
}
