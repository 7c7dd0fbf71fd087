//! The top-level forms of op tables and rule files. Those of a built-in text are found without parsing it, and each
//! is parsed when it is first needed, so that start-up hardly grows with the tables.

use crate::sexpr::{self, Kind, Sexpr};
use crate::{Error, Position, Result};
use std::sync::OnceLock;

#[derive(Clone, Debug)]
pub struct Form {
    /// From its parenthesis to the next form's. Empty if it came parsed.
    text: &'static str,
    pub position: Position,
    /// Its first three words, whether in lists or not. They are empty if it came parsed.
    pub(crate) words: [&'static str; 3],
    parsed: OnceLock<Box<Sexpr>>,
}

const LAYOUT: &str = "each form must start a line with `(`, and no other line may";

/// Splits a built-in text at each line that starts with a parenthesis.
pub fn split(text: &'static str) -> Result<Vec<Form>> {
    let lines = [0].into_iter().chain(memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1));
    let mut starts = lines.zip(1..).filter(|&(at, _)| text.as_bytes().get(at) == Some(&b'(')).peekable();
    let end = |next: Option<&(usize, u32)>| next.map_or(text.len(), |next| next.0);
    if let Some(stray) = sexpr::parse(&text[..end(starts.peek())])?.first() {
        return Err(stray.error(LAYOUT));
    }
    let mut forms = vec![];
    while let Some((start, line)) = starts.next() {
        let text = &text[start..end(starts.peek())];
        let (position, mut words) = (Position { line, column: 1 }, sexpr::words(text));
        let words = [(); 3].map(|()| words.next().unwrap_or_default());
        forms.push(Form { text, position, words, parsed: OnceLock::new() });
    }
    Ok(forms)
}

/// The forms of a user's text, however it is laid out.
pub fn parse(text: &str) -> Result<Vec<Form>> {
    let form = |parsed: Sexpr| Form {
        text: "",
        position: parsed.position,
        words: [""; 3],
        parsed: Box::new(parsed).into(),
    };
    Ok(sexpr::parse(text)?.into_iter().map(form).collect())
}

impl Form {
    /// The keyword and the name that it starts with, as in `(rule NAME` or `(def (NAME`.
    pub fn head(&self) -> [&str; 2] {
        fn first_word(item: &Sexpr) -> Option<&str> {
            item.word().or_else(|| item.items()?.first()?.word()).map(|word| &**word)
        }
        match self.parsed.get().map(|parsed| &parsed.kind) {
            Some(Kind::Parens(items)) => {
                [0, 1].map(|at| items.get(at).and_then(first_word).unwrap_or_default())
            }
            _ => [self.words[0], self.words[1]],
        }
    }

    /// The word after its head, if that is known without parsing.
    pub fn third_word(&self) -> &str {
        self.words[2]
    }

    pub(crate) fn text(&self) -> &'static str {
        self.text
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.position.into())
    }

    pub fn parsed(&self) -> Result<&Sexpr> {
        match self.parsed.get() {
            Some(parsed) => Ok(parsed),
            None => self.parse().map(|parsed| &**self.parsed.get_or_init(|| Box::new(parsed))),
        }
    }

    pub(crate) fn parse(&self) -> Result<Sexpr> {
        let only = <[Sexpr; 1]>::try_from(sexpr::parse_at(self.text, self.position)?);
        only.map(|[only]| only).map_err(|_| self.error(LAYOUT))
    }
}

#[test]
fn forms_are_found_without_parsing_them() {
    let forms = split(";; (not this)\n(def (f x) ; (\n  x)\n\n(rule a ; why\n  (g y) => y]\n").unwrap();
    assert_eq!(
        forms.iter().map(|form| form.words).collect::<Vec<_>>(),
        [["def", "f", "x"], ["rule", "a", "g"]]
    );
    assert!(forms[0].parsed().is_ok() && forms[0].head() == ["def", "f"]);
    assert_eq!(forms[1].parsed().unwrap_err().location.position, Some(Position { line: 6, column: 13 }));
    assert!(split("  (op a)").is_err() && split("(op a) (op b)").unwrap()[0].parsed().is_err());
}
