//! The notation of op tables and rules: words, strings and three kinds of list. `;` starts a comment.

use crate::{Error, MAX_NESTING, Name, Position, Result};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Sexpr {
    pub kind: Kind,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Anything between spaces and brackets: a name, number or `:keyword`.
    Word(Name),
    Str(Name),
    Parens(Vec<Sexpr>),
    Brackets(Vec<Sexpr>),
    Braces(Vec<Sexpr>),
    /// The text of a list that [`parse_lazily`] skipped.
    Unread(Name),
}

impl Sexpr {
    pub fn word(&self) -> Option<&Name> {
        match &self.kind {
            Kind::Word(word) => Some(word),
            _ => None,
        }
    }

    /// The items of a list of any kind.
    pub fn items(&self) -> Option<&[Sexpr]> {
        match &self.kind {
            Kind::Parens(items) | Kind::Brackets(items) | Kind::Braces(items) => Some(items),
            _ => None,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.position.into())
    }
}

/// Reads all the forms of a text.
pub fn parse(text: &str) -> Result<Vec<Sexpr>> {
    read(text, Position { line: 1, column: 1 }, false)
}

/// Like [`parse`], but leaves each `:means` and the body of each `def` unread. A model needs few of them.
pub fn parse_lazily(text: &str) -> Result<Vec<Sexpr>> {
    read(text, Position { line: 1, column: 1 }, true)
}

/// Reads the text of a [`Kind::Unread`] that stands at `position`.
pub fn parse_unread(text: &str, position: Position) -> Result<Sexpr> {
    read(text, position, false)?.pop().ok_or_else(|| Error::new("expected a list").at(&position.into()))
}

/// For each byte, whether it ends a word.
const ENDS_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] = matches!(
            byte as u8,
            b'\t'..=b'\r' | b' ' | b'(' | b')' | b'[' | b']' | b'{' | b'}' | b';' | b'"'
        );
        byte += 1;
    }
    table
};

/// Every start of cwise reads all the built-in tables with this, so it goes by bytes and not by characters.
fn read(text: &str, mut position: Position, is_lazy: bool) -> Result<Vec<Sexpr>> {
    let text = text.trim_start_matches('\u{feff}');
    let (bytes, is_ascii, mut at) = (text.as_bytes(), text.is_ascii(), 0);
    // The items of all open lists, and for each list its bracket, position and first item.
    let (mut items, mut open) = (Vec::<Sexpr>::new(), Vec::<(u8, Position, usize)>::new());
    let mut words = FxHashMap::<&str, Name>::with_capacity_and_hasher(text.len() / 32, Default::default());
    let fail = |message: String, position: Position| Err(Error::new(message).at(&position.into()));
    while let Some(&first) = bytes.get(at) {
        let (rest, mut end, mut line_start) = (&bytes[at..], at + 1, at);
        let up_to = |found: Option<usize>| at + found.unwrap_or(rest.len());
        match first {
            b'\n' => position = Position { line: position.line + 1, column: 0 },
            b' ' => end = up_to(rest.iter().position(|&byte| byte != b' ')),
            b'\t'..=b'\r' => {}
            b';' => end = up_to(memchr::memchr(b'\n', rest)),
            b'(' | b'[' | b'{' if open.len() == MAX_NESTING => {
                return fail(format!("lists nest deeper than {MAX_NESTING}"), position);
            }
            b'(' if is_lazy && open.len() == 1 && precedes_body(&items[open[0].2..]) => {
                let Some(length) = list_length(rest) else {
                    return fail("this `(` is never closed".into(), position);
                };
                end = at + length;
                items.push(Sexpr { kind: Kind::Unread(text[at..end].into()), position });
                for newline in memchr::memchr_iter(b'\n', &rest[..length]) {
                    (position, line_start) =
                        (Position { line: position.line + 1, column: 1 }, at + newline + 1);
                }
            }
            b'(' | b'[' | b'{' => open.push((first, position, items.len())),
            b')' | b']' | b'}' => {
                let Some((opener, start, outer)) = open.pop() else {
                    return fail(format!("`{}` closes nothing", first as char), position);
                };
                let inner = items.drain(outer..).collect();
                let kind = match (opener as char, first as char) {
                    ('(', ')') => Kind::Parens(inner),
                    ('[', ']') => Kind::Brackets(inner),
                    ('{', '}') => Kind::Braces(inner),
                    (opener, closer) => {
                        return fail(
                            format!("`{closer}` cannot close the `{opener}` of line {}", start.line),
                            position,
                        );
                    }
                };
                items.push(Sexpr { kind, position: start });
            }
            b'"' => {
                let Some(length) =
                    memchr::memchr2(b'"', b'\n', &rest[1..]).filter(|&length| rest[1 + length] == b'"')
                else {
                    return fail("this string does not end on its line".into(), position);
                };
                end = at + length + 2;
                items.push(Sexpr { kind: Kind::Str(text[at + 1..end - 1].into()), position });
            }
            _ => {
                end = up_to(rest.iter().position(|&byte| ENDS_WORD[usize::from(byte)]));
                // Editors and web pages leave no-break spaces and their like.
                if !is_ascii
                    && let Some((length, space)) =
                        text[at..end].char_indices().find(|(_, c)| c.is_whitespace())
                {
                    end = at + if length == 0 { space.len_utf8() } else { length };
                }
                if is_ascii || !text[at..].starts_with(char::is_whitespace) {
                    let word = words.entry(&text[at..end]).or_insert_with(|| text[at..end].into());
                    items.push(Sexpr { kind: Kind::Word(word.clone()), position });
                }
            }
        }
        position.column +=
            if is_ascii { end - line_start } else { text[line_start..end].chars().count() } as u32;
        at = end;
    }
    match open.pop() {
        Some((opener, start, _)) => fail(format!("this `{}` is never closed", opener as char), start),
        None => Ok(items),
    }
}

fn precedes_body(form: &[Sexpr]) -> bool {
    let is = |item: &Sexpr, text: &str| item.word().is_some_and(|word| &**word == text);
    matches!(form, [head, _] if is(head, "def")) || matches!(form, [.., last] if is(last, ":means"))
}

/// The length of the list in parentheses that starts the text, if it ends.
fn list_length(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        at += bytes[at..].iter().position(|&byte| byte & !1 == b'(' || byte == b'"' || byte == b';')?;
        match bytes[at] {
            b'(' => depth += 1,
            b')' if depth == 1 => return Some(at + 1),
            b')' => depth -= 1,
            b'"' => at += 1 + memchr::memchr(b'"', &bytes[at + 1..])?,
            _ => at += memchr::memchr(b'\n', &bytes[at..])?,
        }
        at += 1;
    }
}

/// Splits `a b :key c d :other e` into the leading items and each keyword's items. Words in `arrows` count as keywords.
pub fn sections<'a>(items: &'a [Sexpr], arrows: &[&str]) -> (&'a [Sexpr], Vec<(&'a Name, &'a [Sexpr])>) {
    let is_key =
        |item: &Sexpr| item.word().is_some_and(|word| word.starts_with(':') || arrows.contains(&&**word));
    let (leading, keyed) = items.split_at(items.iter().position(is_key).unwrap_or(items.len()));
    let keyed = keyed
        .chunk_by(|_, next| !is_key(next))
        .filter_map(|section| Some((section[0].word()?, &section[1..])));
    (leading, keyed.collect())
}
