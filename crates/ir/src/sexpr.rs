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

fn read(text: &str, mut position: Position, is_lazy: bool) -> Result<Vec<Sexpr>> {
    let mut rest = text.trim_start_matches('\u{feff}');
    // The items of all open lists, and for each list its bracket, position and first item.
    let (mut items, mut open) = (Vec::<Sexpr>::new(), Vec::<(char, Position, usize)>::new());
    let mut words = FxHashMap::<&str, Name>::default();
    let fail = |message: String, position: Position| Err(Error::new(message).at(&position.into()));
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            ' ' | '\n' => length = rest.bytes().take_while(|byte| matches!(byte, b' ' | b'\n')).count(),
            ';' => length = rest.find('\n').unwrap_or(rest.len()),
            '(' | '[' | '{' if open.len() == MAX_NESTING => {
                return fail(format!("lists nest deeper than {MAX_NESTING}"), position);
            }
            '(' | '[' | '{' => match (is_lazy && open.len() == 1 && precedes_body(&items[open[0].2..]))
                .then(|| list_length(rest))
            {
                Some(Some(end)) => {
                    items.push(Sexpr { kind: Kind::Unread(rest[..end].into()), position });
                    length = end;
                }
                _ => open.push((first, position, items.len())),
            },
            ')' | ']' | '}' => {
                let Some((opener, start, outer)) = open.pop() else {
                    return fail(format!("`{first}` closes nothing"), position);
                };
                let inner = items.drain(outer..).collect();
                let kind = match (opener, first) {
                    ('(', ')') => Kind::Parens(inner),
                    ('[', ']') => Kind::Brackets(inner),
                    ('{', '}') => Kind::Braces(inner),
                    _ => {
                        return fail(
                            format!("`{first}` cannot close the `{opener}` of line {}", start.line),
                            position,
                        );
                    }
                };
                items.push(Sexpr { kind, position: start });
            }
            '"' => {
                let Some(end) = rest[1..].find(['"', '\n']).filter(|&end| rest[1 + end..].starts_with('"'))
                else {
                    return fail("this string does not end on its line".into(), position);
                };
                items.push(Sexpr { kind: Kind::Str(rest[1..=end].into()), position });
                length = end + 2;
            }
            _ if first.is_whitespace() => {}
            _ => {
                let ends_word =
                    |c: char| c.is_whitespace() || matches!(c, '(' | ')' | '[' | ']' | '{' | '}' | ';' | '"');
                length = rest.find(ends_word).unwrap_or(rest.len());
                let word = words.entry(&rest[..length]).or_insert_with(|| rest[..length].into());
                items.push(Sexpr { kind: Kind::Word(word.clone()), position });
            }
        }
        for &byte in &rest.as_bytes()[..length] {
            match byte {
                b'\n' => position = Position { line: position.line + 1, column: 1 },
                // The later bytes of a character take no column.
                _ => position.column += u32::from(byte & 0xc0 != 0x80),
            }
        }
        rest = &rest[length..];
    }
    match open.pop() {
        Some((opener, start, _)) => fail(format!("this `{opener}` is never closed"), start),
        None => Ok(items),
    }
}

fn precedes_body(form: &[Sexpr]) -> bool {
    let is = |item: &Sexpr, text: &str| item.word().is_some_and(|word| &**word == text);
    matches!(form, [head, _] if is(head, "def")) || matches!(form, [.., last] if is(last, ":means"))
}

/// The length of the list in parentheses that starts the text, if it ends.
fn list_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    text.strip_prefix('(')?;
    loop {
        match text.as_bytes().get(at)? {
            b'(' => depth += 1,
            b')' if depth == 1 => return Some(at + 1),
            b')' => depth -= 1,
            b'"' => at += 1 + text[at + 1..].find('"')?,
            b';' => at += text[at..].find('\n')?,
            _ => {}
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
