//! MLIR bytecode, versions 0 to 6. Every index and length is checked, and constants stay views of the file.
//!
//! A file is a set of sections: strings, the names of dialects and ops, attributes and types, the ops' properties,
//! and the ops themselves. Attributes and types are decoded when first used. Those of `builtin` are known here; a
//! [`Dialects`] knows the others.

mod builtin;
mod cursor;
mod ops;

use crate::table::Table;
use crate::text::Parser;
use crate::{Attr, Bytes, Error, Graph, MAX_NESTING, Name, NewOp, Result, Type, check_type, ensure};
pub use cursor::Cursor;
use cursor::damaged;

pub const MAGIC: &[u8] = b"ML\xefR";
const LATEST_VERSION: u64 = 6;

/// What the reader needs to know of the dialects in a file.
pub struct Dialects {
    /// Refuses a file by the program that wrote it.
    pub accept_producer: fn(&str) -> Result<()>,
    /// It is told the producer, and the dialect.
    pub accept_dialect: fn(&str, &str) -> Result<()>,
    /// Decode what follows the code of an attribute or type of the named dialect.
    pub attr: fn(&mut Reader, &str, u64, &mut Cursor) -> Result<Attr>,
    pub ty: fn(&mut Reader, &str, u64, &mut Cursor) -> Result<Type>,
    /// The names of an op's properties in the file's order, with spaces between. An optional one ends in `?`.
    pub properties: fn(&str) -> &'static str,
    /// Restates an op as the table has it. It is told the name of the op around it.
    pub op: fn(&mut NewOp, &str) -> Result<()>,
}

/// An attribute or a type.
struct Entry<T> {
    dialect: Name,
    bytes: Cursor,
    is_text: bool,
    /// Once decoded: what it is, and its size if all that it shares with others were written out.
    decoded: Option<(T, usize)>,
}

pub struct Reader<'a> {
    table: &'a Table,
    dialects: &'a Dialects,
    version: u64,
    strings: Vec<Attr>,
    /// Each with whether the writer knew the op.
    op_names: Vec<(Name, bool)>,
    attrs: Vec<Entry<Attr>>,
    types: Vec<Entry<Type>>,
    layers: Vec<Option<Option<Name>>>,
    properties: Vec<Cursor>,
    depth: usize,
    /// The written-out size of the entry that is being decoded, and its limit.
    size: usize,
    max_size: usize,
    graph: Graph,
}

/// Reads a module, without verifying it.
pub fn parse(source: Bytes, table: &Table, dialects: &Dialects) -> Result<Graph> {
    let max_size = source.len().saturating_mul(16);
    let mut file = Cursor::new(source);
    ensure!(*file.take(MAGIC.len() as u64)? == *MAGIC, "the file is not MLIR bytecode");
    let version = file.unsigned()?;
    let producer = file.terminated()?;
    (dialects.accept_producer)(&producer)?;
    ensure!(
        version <= LATEST_VERSION,
        "the file is MLIR bytecode version {version}, but cwise reads up to {LATEST_VERSION}"
    );
    let mut sections = [const { None }; 9];
    while !file.is_empty() {
        let (id, section) = file.section()?;
        *sections.get_mut(usize::from(id)).ok_or_else(damaged)? = Some(section);
    }
    let [Some(strings), Some(names), Some(entries), Some(sizes), Some(ops), .., properties] = sections else {
        return Err(damaged());
    };
    let mut reader = Reader {
        table,
        dialects,
        version,
        strings: read_strings(strings)?,
        op_names: vec![],
        attrs: vec![],
        types: vec![],
        layers: vec![],
        properties: properties.map_or(Ok(vec![]), |mut section| section.list(Cursor::part))?,
        depth: 0,
        size: 0,
        max_size,
        graph: Graph::default(),
    };
    let dialect_names = reader.read_names(&producer, names)?;
    reader.read_entries(&dialect_names, sizes, entries)?;
    reader.module(ops)
}

/// The lengths come first, last string first.
fn read_strings(mut section: Cursor) -> Result<Vec<Attr>> {
    let string = |section: &mut Cursor, length: u64| {
        let bytes = section.take(length)?;
        let bytes = bytes.strip_suffix(&[0]).ok_or_else(damaged)?;
        let escaped = |_| Attr::Opaque(crate::display::quoted_bytes(bytes).to_string().into());
        Ok(str::from_utf8(bytes).map_or_else(escaped, |text| Attr::Str(text.into())))
    };
    section.list(Cursor::unsigned)?.into_iter().rev().map(|length| string(&mut section, length)).collect()
}

fn at<T>(items: &[T], index: u64) -> Result<&T> {
    items.get(index as usize).ok_or_else(damaged)
}

impl Reader<'_> {
    fn name_at(&self, index: u64) -> Result<Name> {
        let Attr::Str(name) = at(&self.strings, index)? else { return Err(damaged()) };
        Ok(name.clone())
    }

    /// A number that has a flag from this version on.
    fn flagged_since(&self, version: u64, from: &mut Cursor, otherwise: bool) -> Result<(u64, bool)> {
        if self.version >= version { from.flagged() } else { Ok((from.unsigned()?, otherwise)) }
    }

    fn read_names(&mut self, producer: &str, mut section: Cursor) -> Result<Vec<Name>> {
        let dialects = section.list(|section| {
            let (name, has_version) = self.flagged_since(1, section, false)?;
            has_version.then(|| section.section()).transpose()?;
            let name = self.name_at(name)?;
            (self.dialects.accept_dialect)(producer, &name).map(|()| name)
        })?;
        if self.version >= 4 {
            section.unsigned()?;
        }
        while !section.is_empty() {
            let dialect = at(&dialects, section.unsigned()?)?;
            let names = section.list(|section| {
                let (name, was_known) = self.flagged_since(5, section, true)?;
                let name = self.name_at(name)?;
                ensure!(dialect.len() + name.len() <= 256, "the name of an op is too long");
                Ok((format!("{dialect}.{name}").into(), was_known))
            })?;
            self.op_names.extend(names);
        }
        Ok(dialects)
    }

    fn read_entries(&mut self, dialects: &[Name], mut sizes: Cursor, mut entries: Cursor) -> Result<()> {
        let (attr_count, _) = (sizes.unsigned()?, sizes.unsigned()?);
        while !sizes.is_empty() {
            let dialect = at(dialects, sizes.unsigned()?)?;
            for (length, is_encoded) in sizes.list(Cursor::flagged)? {
                let (dialect, bytes, is_text) = (dialect.clone(), entries.next(length)?, !is_encoded);
                match (self.attrs.len() as u64) < attr_count {
                    true => self.attrs.push(Entry { dialect, bytes, is_text, decoded: None }),
                    false => self.types.push(Entry { dialect, bytes, is_text, decoded: None }),
                }
            }
        }
        self.layers.resize(self.attrs.len(), None);
        Ok(())
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(self.depth < MAX_NESTING, "the model nests deeper than {MAX_NESTING}");
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn grow(&mut self, size: usize) -> Result<()> {
        self.size += size;
        ensure!(self.size <= self.max_size, "an attribute or a type repeats its parts too often");
        Ok(())
    }

    fn entry<T: Clone>(
        &mut self,
        entries: fn(&mut Self) -> &mut [Entry<T>],
        index: u64,
        from_text: fn(&mut Parser) -> Result<T>,
        decode: fn(&mut Self, &str, u64, &mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let entry = at(entries(self), index)?;
        let (item, size) = match &entry.decoded {
            Some(decoded) => decoded.clone(),
            None => {
                let (dialect, mut bytes, is_text) =
                    (entry.dialect.clone(), entry.bytes.clone(), entry.is_text);
                let outer = std::mem::replace(&mut self.size, bytes.len().min(1024));
                let item = match is_text {
                    true => Parser::over(&bytes.terminated()?, from_text)?,
                    false => self.nested(|reader| decode(reader, &dialect, bytes.unsigned()?, &mut bytes))?,
                };
                let size = std::mem::replace(&mut self.size, outer);
                entries(self)[index as usize].decoded.insert((item, size)).clone()
            }
        };
        self.grow(size).map(|()| item)
    }

    fn attr_at(&mut self, index: u64) -> Result<Attr> {
        let decode = |reader: &mut Self, dialect: &str, code, from: &mut Cursor| match dialect {
            "builtin" => reader.builtin_attr(code, from),
            _ => (reader.dialects.attr)(reader, dialect, code, from),
        };
        self.entry(|reader| &mut reader.attrs, index, |parser| parser.attr(), decode)
    }

    fn type_at(&mut self, index: u64) -> Result<Type> {
        let decode = |reader: &mut Self, dialect: &str, code, from: &mut Cursor| match dialect {
            "builtin" => reader.builtin_type(code, from),
            _ => (reader.dialects.ty)(reader, dialect, code, from),
        };
        let ty = self.entry(|reader| &mut reader.types, index, |parser| parser.ty(), decode)?;
        check_type(&ty).map(|()| ty)
    }

    pub fn attr(&mut self, from: &mut Cursor) -> Result<Attr> {
        self.attr_at(from.unsigned()?)
    }

    pub fn optional_attr(&mut self, from: &mut Cursor) -> Result<Option<Attr>> {
        let (index, is_present) = from.flagged()?;
        is_present.then(|| self.attr_at(index)).transpose()
    }

    pub fn attrs(&mut self, from: &mut Cursor) -> Result<Vec<Attr>> {
        from.list(|from| self.attr(from))
    }

    pub fn ty(&mut self, from: &mut Cursor) -> Result<Type> {
        self.type_at(from.unsigned()?)
    }

    pub fn types(&mut self, from: &mut Cursor) -> Result<Vec<Type>> {
        from.list(|from| self.ty(from))
    }

    pub fn string(&mut self, from: &mut Cursor) -> Result<Attr> {
        let string = at(&self.strings, from.unsigned()?)?.clone();
        let (Attr::Str(text) | Attr::Opaque(text)) = &string else { return Err(damaged()) };
        self.grow(text.len()).map(|()| string)
    }
}

pub fn unknown(dialect: &str, what: &str, code: u64) -> Error {
    Error::new(format!("the file has a `{dialect}` {what} of the unknown kind {code}"))
}
