//! The notation of op tables and rules: words, strings and three kinds of list. `;` starts a comment.

use crate::{Error, MAX_NESTING, Name, Position, Result};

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
    parse_at(text, Position { line: 1, column: 1 })
}

/// The words of a built-in text, outside its comments and strings.
pub(crate) fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let bytes = text.as_bytes();
            let length = match *bytes.first()? {
                b';' => memchr::memchr(b'\n', bytes)?,
                b'"' => memchr::memchr(b'"', &bytes[1..])? + 2,
                byte if ENDS_WORD[usize::from(byte)] => 1,
                _ => {
                    let word;
                    let length = bytes.iter().position(|&byte| ENDS_WORD[usize::from(byte)]);
                    (word, text) = text.split_at(length.unwrap_or(text.len()));
                    return Some(word);
                }
            };
            text = &text[length..];
        }
    })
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

/// Reads a text that starts at `position`. It runs at every start of cwise, so it goes by bytes and not by characters.
pub(crate) fn parse_at(text: &str, mut position: Position) -> Result<Vec<Sexpr>> {
    let text = text.trim_start_matches('\u{feff}');
    let (bytes, is_ascii, mut at) = (text.as_bytes(), text.is_ascii(), 0);
    // The items of all open lists, and for each list its bracket, position and first item.
    let (mut items, mut open) =
        (Vec::<Sexpr>::with_capacity(24), Vec::<(u8, Position, usize)>::with_capacity(12));
    let fail = |message: String, position: Position| Err(Error::new(message).at(&position.into()));
    while let Some(&first) = bytes.get(at) {
        let (rest, mut end) = (&bytes[at..], at + 1);
        let up_to = |found: Option<usize>| at + found.unwrap_or(rest.len());
        match first {
            b'\n' => position = Position { line: position.line + 1, column: 0 },
            b' ' => end = up_to(rest.iter().position(|&byte| byte != b' ')),
            b'\t'..=b'\r' => {}
            b';' => end = up_to(memchr::memchr(b'\n', rest)),
            b'(' | b'[' | b'{' if open.len() == MAX_NESTING => {
                return fail(format!("lists nest deeper than {MAX_NESTING}"), position);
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
                    items.push(Sexpr { kind: Kind::Word(text[at..end].into()), position });
                }
            }
        }
        position.column += if is_ascii { end - at } else { text[at..end].chars().count() } as u32;
        at = end;
    }
    match open.pop() {
        Some((opener, start, _)) => fail(format!("this `{}` is never closed", opener as char), start),
        None => Ok(items),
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
