//! The parser's state and its tokens. There is no separate lexer: `2x8xf32` reads differently inside a type.

use super::syntax::Syntaxes;
use crate::table::Table;
use crate::{Bytes, Error, Graph, Location, MAX_NESTING, Name, Op, Position, Result, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Cursor {
    pub(super) at: usize,
    line: u32,
    line_start: usize,
}

/// The values that a name such as `%0` stands for, and how deeply nested its definition is.
pub(super) type Binding = (SmallVec<[Value; 2]>, usize);

pub struct Parser<'a> {
    pub graph: Graph,
    pub table: &'a Table,
    pub(super) source: &'a Bytes,
    pub(super) text: &'a [u8],
    /// Always at the start of a token, or at the end.
    pub(super) cursor: Cursor,
    /// Where the token before the cursor ends.
    pub(super) token_end: usize,
    pub(super) depth: usize,
    pub(super) values: FxHashMap<&'a str, Binding>,
    /// The names that the open regions defined, each with what it hid.
    pub(super) scope: Vec<(&'a str, Option<Binding>)>,
    /// Where each `#name` and `!name` is defined. A use reads the definition again.
    pub(super) aliases: FxHashMap<&'a str, Cursor>,
    /// How many more bytes uses of aliases may read, so that aliases of aliases cannot grow without bound.
    alias_budget: usize,
    pub(super) layers: FxHashMap<&'a str, Option<Name>>,
    /// Locations are read last, because their aliases usually stand at the end.
    pub(super) locations: Vec<(Op, Cursor)>,
    pub(super) resources: Option<FxHashMap<String, Range<usize>>>,
    pub(super) syntaxes: Syntaxes<'a>,
    /// How many results the op being read has names for.
    pub(super) result_count: usize,
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl<'a> Parser<'a> {
    pub(super) fn new(source: &'a Bytes, table: &'a Table) -> Parser<'a> {
        let at = if source.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let mut parser = Parser {
            graph: Graph::default(),
            table,
            source,
            text: source,
            cursor: Cursor { at, line: 1, line_start: at },
            token_end: at,
            depth: 0,
            values: FxHashMap::default(),
            scope: vec![],
            aliases: FxHashMap::default(),
            alias_budget: source.len().saturating_mul(64),
            layers: FxHashMap::default(),
            locations: vec![],
            resources: None,
            syntaxes: Syntaxes::default(),
            result_count: 0,
        };
        parser.advance(0);
        parser
    }

    /// Reads the text of an opaque attribute. Errors have no place, since that text is not the file.
    pub fn over<T>(text: &str, read: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        let (source, table) = (Bytes::new(text.to_owned()), Table::default());
        read(&mut Parser::new(&source, &table))
            .map_err(|error| error.changed(|it| it.location = Location::default()))
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.text[self.cursor.at..]
    }

    /// The next byte, or 0 at the end.
    pub fn peek(&self) -> u8 {
        self.rest().first().map_or(0, |&byte| byte)
    }

    /// Moves past `length` bytes of one line, and the spaces and comments after them.
    pub(super) fn advance(&mut self, length: usize) {
        self.cursor.at += length;
        self.token_end = self.cursor.at;
        loop {
            match self.rest() {
                [b' ' | b'\t', ..] | [b'\r', b'\n', ..] => self.cursor.at += 1,
                [b'\n' | b'\r', ..] => {
                    let at = self.cursor.at + 1;
                    self.cursor = Cursor { at, line: self.cursor.line.saturating_add(1), line_start: at };
                }
                rest @ [b'/', b'/', ..] => {
                    self.cursor.at += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())
                }
                _ => return,
            }
        }
    }

    /// Whether a line break stands between the last token and the next.
    pub(super) fn is_on_new_line(&self) -> bool {
        self.cursor.line_start > self.token_end
    }

    pub(super) fn position(&self) -> Position {
        Position { line: self.cursor.line, column: (self.cursor.at - self.cursor.line_start + 1) as u32 }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.position().into())
    }

    pub fn expected(&self, what: &str) -> Error {
        let length = self.span(0, is_word_byte).clamp(1, 40);
        match self.rest().get(..length).filter(|_| length < self.rest().len()) {
            Some(found) => self.error(format!("expected {what}, but found `{}`", found.escape_ascii())),
            None => self.error(format!("expected {what}, but the file ends")).help("it may be cut short"),
        }
    }

    /// Where the run of accepted bytes that starts `from` bytes ahead ends.
    pub(super) fn span(&self, from: usize, accepts: impl Fn(u8) -> bool) -> usize {
        from + self.rest().iter().skip(from).take_while(|&&byte| accepts(byte)).count()
    }

    /// Takes `length` bytes that are known to be ASCII.
    pub(super) fn take(&mut self, length: usize) -> &'a str {
        let token = std::str::from_utf8(&self.rest()[..length]).unwrap_or_default();
        self.advance(length);
        token
    }

    /// The text from `start` to the end of the last token.
    pub(super) fn since(&self, start: Cursor) -> Name {
        super::with_line_feeds(&String::from_utf8_lossy(&self.text[start.at..self.token_end])).into()
    }

    pub fn sees(&self, token: &str) -> bool {
        let goes_on = || self.rest().get(token.len()).is_some_and(|&byte| is_word_byte(byte));
        self.rest().starts_with(token.as_bytes())
            && !(token.bytes().last().is_some_and(is_word_byte) && goes_on())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.sees(token);
        if is_next {
            self.advance(token.len());
        }
        is_next
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match self.span(0, is_word_byte) {
            0 => Err(self.expected("a name")),
            length => Ok(self.take(length)),
        }
    }

    /// A name that starts with `%`, `^`, `#` or `!`, with that sign.
    pub(super) fn marked_name(&mut self, sign: u8) -> Result<&'a str> {
        let mut length = self.span(1, |byte| is_word_byte(byte) || byte == b'-');
        if self.peek() != sign || length == 1 {
            return Err(self.expected(&format!("a name that starts with `{}`", char::from(sign))));
        }
        length -= usize::from(self.rest()[length - 1..].starts_with(b"->"));
        Ok(self.take(length))
    }

    /// Where the inside of the next string literal is.
    pub(super) fn string_range(&mut self) -> Result<Range<usize>> {
        if self.peek() != b'"' {
            return Err(self.expected("a string"));
        }
        let (rest, mut end) = (self.rest(), 1);
        loop {
            match rest.get(end..).and_then(|tail| memchr::memchr3(b'"', b'\\', b'\n', tail)) {
                Some(found) if rest[end + found] == b'"' => break end += found,
                Some(found) if rest[end + found] == b'\\' => end += found + 2,
                Some(_) => return Err(self.error("this string does not end on its line")),
                None => {
                    return Err(self.error("the file ends inside this string").help("it may be cut short"));
                }
            }
        }
        let range = self.cursor.at + 1..self.cursor.at + end;
        self.advance(end + 1);
        Ok(range)
    }

    pub fn string_bytes(&mut self) -> Result<Vec<u8>> {
        let range = self.string_range()?;
        let (mut rest, mut bytes) = (&self.text[range], vec![]);
        let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
        loop {
            let (byte, length) = match rest {
                [] => return Ok(bytes),
                [b'\\', a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => {
                    (hex(a) * 16 + hex(b), 3)
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (*byte, 2),
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }

    pub fn string(&mut self) -> Result<Name> {
        Ok(String::from_utf8_lossy(&self.string_bytes()?).into())
    }

    /// A bare word or a string.
    pub(super) fn name(&mut self) -> Result<Name> {
        if self.peek() == b'"' { self.string() } else { self.word().map(Name::from) }
    }

    /// The text from an opening bracket to its closing one.
    pub fn bracketed(&mut self) -> Result<Name> {
        let start = self.cursor;
        self.skip_brackets().map(|()| self.since(start))
    }

    pub fn symbol(&mut self) -> Result<Name> {
        self.expect("@")?;
        self.name()
    }

    /// The text of a number, which may be malformed.
    pub fn number(&mut self) -> Result<&'a str> {
        let sign = usize::from(self.peek() == b'-');
        if !self.rest().get(sign).is_some_and(u8::is_ascii_digit) {
            return Err(self.expected("a number"));
        }
        let mut length = self.span(sign, is_word_byte);
        if let [b'e' | b'E', b'+' | b'-', ..] = self.rest()[length - 1..] {
            length = self.span(length + 1, is_word_byte);
        }
        Ok(self.take(length))
    }

    pub fn int(&mut self) -> Result<i64> {
        let location = self.position().into();
        let text = self.number()?;
        let value = integer(text).and_then(|value| value.try_into().ok());
        value.ok_or_else(|| Error::new(format!("`{text}` is not a 64-bit integer")).at(&location))
    }

    /// Items between `open` and `close`, with commas between them.
    pub fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = vec![];
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `[1, 2]`. Booleans count as 0 and 1.
    pub fn ints(&mut self) -> Result<Vec<i64>> {
        self.list("[", "]", Self::int_or_bool)
    }

    pub(super) fn int_or_bool(&mut self) -> Result<i64> {
        match () {
            _ if self.eat("true") => Ok(1),
            _ if self.eat("false") => Ok(0),
            _ => self.int(),
        }
    }

    /// Moves past one token of any kind, and says by how much it deepens the brackets.
    pub(super) fn skip_token(&mut self) -> Result<isize> {
        let (length, deeper) = match self.rest() {
            [] => return Err(self.expected("a closing bracket")),
            [b'"', ..] => return self.string_range().map(|_| 0),
            [b'-', b'>', ..] => (2, 0),
            [b'<' | b'(' | b'[' | b'{', ..] => (1, 1),
            [b'>' | b')' | b']' | b'}', ..] => (1, -1),
            _ => (self.span(0, is_word_byte).max(1), 0),
        };
        self.advance(length);
        Ok(deeper)
    }

    /// Moves past the bracket at the cursor and all that it holds.
    pub(super) fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = self.skip_token()?;
        while depth > 0 {
            depth += self.skip_token()?;
        }
        Ok(())
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("this nests deeper than the limit of {MAX_NESTING}")));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads at another place, and comes back.
    pub(super) fn visit<T>(&mut self, place: Cursor, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let home = (std::mem::replace(&mut self.cursor, place), self.token_end);
        let result = read(self);
        (self.cursor, self.token_end) = home;
        result
    }

    /// If an alias is next, reads its definition instead.
    pub(super) fn through_alias<T>(&mut self, read: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if !matches!(self.peek(), b'#' | b'!') {
            return Ok(None);
        }
        let length = self.span(1, is_word_byte);
        let name = std::str::from_utf8(&self.rest()[..length]).unwrap_or_default();
        let Some(&definition) = self.aliases.get(name) else { return Ok(None) };
        let (value, end) = self.visit(definition, |parser| Ok((parser.nested(read)?, parser.token_end)))?;
        let left = self.alias_budget.checked_sub(end - definition.at);
        self.alias_budget =
            left.ok_or_else(|| self.error("aliases expand to more than 64 times the file's size"))?;
        self.advance(length);
        Ok(Some(value))
    }
}

/// A decimal or hexadecimal integer.
pub(super) fn integer(text: &str) -> Option<i128> {
    let digits = text.trim_start_matches('-');
    let size: u64 = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if text.starts_with('-') { -i128::from(size) } else { size.into() })
}
