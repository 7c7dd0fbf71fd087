//! Reading `dense<...>` and `dense_resource<...>`.

use super::Parser;
use super::scan::{Cursor, integer};
use crate::{Attr, Bytes, Dense, Elem, Error, FloatKind, Result, Type, ensure};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The bits of the number `text` as a real element.
pub(super) fn number_bits(text: &str, elem: Elem) -> Result<u64> {
    let bits = match elem {
        Elem::Float(kind) if !text.starts_with("0x") => text.parse().ok().map(|value| kind.encode(value)),
        // MLIR's integers have no sign, so both readings of the bits are in range.
        _ => integer(text)
            .filter(|n| (-1 << (elem.bits() - 1)..1 << elem.bits()).contains(n))
            .map(|n| n as u64),
    };
    let bits = bits.ok_or_else(|| Error::new(format!("`{text}` is not a value of {elem}")))?;
    Ok(if elem.is_float() { bits } else { elem.decode_integer(bits) as u64 })
}

impl Parser<'_> {
    /// A constant and its type. The constant is opaque if its elements are of an unknown type.
    pub fn constant(&mut self) -> Result<(Attr, Type)> {
        if let Some(constant) = self.through_alias(Self::constant)? {
            return Ok(constant);
        }
        let (start, location) = (self.cursor, self.position().into());
        let keyword = self.word()?;
        self.expect("<")?;
        let body = self.cursor;
        let string = (self.peek() == b'"').then(|| self.string_range()).transpose()?;
        let mut depth = 1;
        while depth > 0 {
            depth += self.skip_token()?;
        }
        self.expect(":")?;
        let ty = self.ty()?;
        let (Some(elem), Some(shape), "dense" | "dense_resource") = (ty.elem(), ty.fixed_dims(), keyword)
        else {
            return Ok((Attr::Opaque(self.since(start)), ty));
        };
        let dense = match (keyword, string) {
            ("dense", Some(digits)) => self.hex(digits, 0, elem, shape),
            ("dense", None) => self.visit(body, |parser| parser.literal(elem, shape)),
            // A resource starts with its alignment, in four bytes.
            _ => self.resource(body).and_then(|digits| self.hex(digits, 8, elem, shape)),
        };
        Ok((Attr::Dense(dense.map_err(|error| error.at(&location))?), ty))
    }

    fn hex(&self, string: Range<usize>, skipped: usize, elem: Elem, shape: &[i64]) -> Result<Dense> {
        let digits = self.source.slice(string.start + 2 + skipped..string.end);
        let digits = digits.filter(|_| self.text[string].starts_with(b"0x"));
        let digits = digits.ok_or_else(|| Error::new("expected hexadecimal digits after `0x`"))?;
        if elem != Elem::Bool {
            return Dense::from_hex(elem, shape, digits);
        }
        Dense::from_booleans(shape, &Dense::from_hex(Elem::I8, &[digits.len() as i64 / 2], digits)?.bytes())
    }

    fn literal(&mut self, elem: Elem, shape: &[i64]) -> Result<Dense> {
        let mut bytes = vec![];
        match self.peek() {
            b'>' => {}
            b'[' => self.rows(elem, shape, &mut bytes)?,
            _ => self.rows(elem, &[], &mut bytes)?,
        }
        self.expect(">")?;
        Dense::new(elem, shape, Bytes::new(bytes))
    }

    fn rows(&mut self, elem: Elem, shape: &[i64], bytes: &mut Vec<u8>) -> Result<()> {
        let (expected, found) = match (shape, elem) {
            ([size, inner @ ..], _) => {
                (*size, self.list("[", "]", |parser| parser.rows(elem, inner, bytes))?)
            }
            (_, Elem::Complex(kind)) => {
                (2, self.list("(", ")", |parser| parser.rows(Elem::Float(kind), &[], bytes))?)
            }
            _ => {
                let bits = match elem == Elem::Bool && self.peek().is_ascii_alphabetic() {
                    true => self.int_or_bool()? as u64,
                    false => number_bits(self.number()?, elem)?,
                };
                bytes.extend(&bits.to_le_bytes()[..elem.bytes()]);
                return Ok(());
            }
        };
        ensure!(
            found.len() as i64 == expected,
            "a row of this constant has {} items, not {expected}",
            found.len()
        );
        Ok(())
    }

    /// Where the string of the resource that is named at `name` is.
    fn resource(&mut self, name: Cursor) -> Result<Range<usize>> {
        let name = self.visit(name, Self::name)?;
        if self.resources.is_none() {
            let mut section = self.cursor;
            section.at += memchr::memmem::find(self.rest(), b"{-#").unwrap_or(self.rest().len());
            self.resources = Some(self.visit(section, Self::resource_section)?);
        }
        let found = self.resources.as_ref().and_then(|resources| resources.get(&*name).cloned());
        found.ok_or_else(|| {
            Error::new(format!("the file has no data for the constant {name:?}"))
                .help("write the model again without eliding its large constants")
        })
    }

    /// Every `name: "..."` from here to the end of the file.
    fn resource_section(&mut self) -> Result<FxHashMap<String, Range<usize>>> {
        let mut resources = FxHashMap::default();
        while !self.rest().is_empty() {
            match self.name() {
                Ok(name) if self.eat(":") && self.peek() == b'"' => {
                    resources.insert(name.to_string(), self.string_range()?);
                }
                Ok(_) => {}
                Err(_) => _ = self.skip_token()?,
            }
        }
        Ok(resources)
    }

    /// A number with an optional type.
    pub(super) fn number_attr(&mut self) -> Result<Attr> {
        let (start, location) = (self.cursor, self.position().into());
        let text = self.number()?;
        let default = if integer(text).is_some() { Elem::I64 } else { Elem::Float(FloatKind::F64) };
        let elem = match self.eat(":").then(|| self.ty()).transpose()? {
            None => default,
            Some(Type::Scalar(elem)) if !matches!(elem, Elem::Complex(_)) => elem,
            Some(_) => return Ok(Attr::Opaque(self.since(start))),
        };
        let bits = number_bits(text, elem).map_err(|error| error.at(&location))?;
        Ok(if elem.is_float() { Attr::float(elem.decode(bits), elem) } else { Attr::Int(bits as i64, elem) })
    }
}
