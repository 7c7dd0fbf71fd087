//! A pass's rules, kept for the life of the process. A rule is parsed when it is first tried, which would else take a
//! fifth of the time of each small compilation.

use cwise_ir::Result;
use cwise_ir::table::Table;
use cwise_rules::Rules;
use std::sync::{Mutex, PoisonError};

type Make = fn(&'static Table) -> Result<Rules<'static>>;

pub struct KeptRules {
    make: Make,
    /// One for each table that was met, of which a process has a few.
    made: Mutex<Vec<(&'static Table, &'static Rules<'static>)>>,
}

impl KeptRules {
    pub const fn new(make: Make) -> KeptRules {
        KeptRules { make, made: Mutex::new(vec![]) }
    }

    pub fn on(&self, table: &Table) -> Result<&'static Rules<'static>> {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, rules)) = made.iter().find(|(known, _)| known.has_texts_of(table)) {
            return Ok(rules);
        }
        let table = Box::leak(Box::new(table.clone()));
        let rules = Box::leak(Box::new((self.make)(table)?));
        made.push((table, rules));
        Ok(rules)
    }
}
