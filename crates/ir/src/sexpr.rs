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
    let mut rest = text.trim_start_matches('\u{feff}');
    let (mut items, mut open) = (vec![], Vec::<(char, Position, Vec<Sexpr>)>::new());
    let mut position = Position { line: 1, column: 1 };
    let fail = |message: String, position: Position| Err(Error::new(message).at(&position.into()));
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            ';' => length = rest.find('\n').unwrap_or(rest.len()),
            '(' | '[' | '{' if open.len() == MAX_NESTING => {
                return fail(format!("lists nest deeper than {MAX_NESTING}"), position);
            }
            '(' | '[' | '{' => open.push((first, position, std::mem::take(&mut items))),
            ')' | ']' | '}' => {
                let Some((opener, start, outer)) = open.pop() else {
                    return fail(format!("`{first}` closes nothing"), position);
                };
                let inner = std::mem::replace(&mut items, outer);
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
                items.push(Sexpr { kind: Kind::Word(rest[..length].into()), position });
            }
        }
        position = match first {
            '\n' => Position { line: position.line + 1, column: 1 },
            _ => Position { column: position.column + rest[..length].chars().count() as u32, ..position },
        };
        rest = &rest[length..];
    }
    match open.pop() {
        Some((opener, start, _)) => fail(format!("this `{opener}` is never closed"), start),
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
