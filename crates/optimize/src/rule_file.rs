//! A user's file of rules.

use crate::rules::{VIEWS, known};
use cwise_ir::form::{self, Form};
use cwise_ir::table::Table;
use cwise_ir::{Graph, Name, Result};
use cwise_rules::Rules;

/// The newest version of the format. A file that states none has the first.
const VERSION: u32 = 1;

#[derive(Debug)]
pub struct RuleFile {
    /// What errors call the file.
    pub name: Name,
    pub forms: Vec<Form>,
}

impl RuleFile {
    /// Reads the text and checks all of it against the table.
    pub fn parse(name: &str, text: &str, table: &Table) -> Result<RuleFile> {
        let forms = form::parse(&cwise_ir::text::with_line_feeds(text))
            .and_then(without_version)
            .map_err(|error| error.changed(|it| it.file = Some(name.into())))?;
        let file = RuleFile { name: name.into(), forms };
        file.rules(table)?;
        Ok(file)
    }

    /// The file's rules alone, with the built-in views and functions.
    pub fn rules<'a>(&'a self, table: &'a Table) -> Result<Rules<'a>> {
        Rules::new(table, &*VIEWS)?.with_file(&self.name, &self.forms)
    }

    /// Applies the rules until none does, and tells whether any did.
    pub fn apply(&self, graph: &mut Graph, table: &Table) -> Result<bool> {
        let has_fired = crate::annotations::rewrite(&self.rules(table)?, graph, table, &known)?;
        if has_fired {
            cwise_ir::verify(graph, table)
                .map_err(|error| error.about(format_args!("after the rules of {}", self.name)))?;
        }
        Ok(has_fired)
    }
}

/// The forms after `(version N)`, if the file starts with that.
fn without_version(mut forms: Vec<Form>) -> Result<Vec<Form>> {
    if let Some(late) = forms.iter().skip(1).find(|form| form.head()[0] == "version") {
        return Err(late.error("the version must be the first form of the file"));
    }
    let Some(first) = forms.first().filter(|form| form.head()[0] == "version") else { return Ok(forms) };
    match (first.head()[1].parse(), first.parsed()?.items()) {
        (Ok(1..=VERSION), Some([_, _])) => Ok(forms.split_off(1)),
        (Ok(newer @ 1..), Some([_, _])) => Err(first
            .error(format!("these rules have version {newer}, and this cwise reads up to version {VERSION}"))
            .help("use a newer cwise")),
        _ => Err(first.error(format!("expected `(version {VERSION})`"))),
    }
}
