//! What lowering has taken for granted because it was so for an example.

use super::{Factor, Formula, Size, Sizes, Symbol};
use std::cmp::Ordering;

/// The signs that a formula may have.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub formula: Formula,
    /// Whether it may be negative, zero and positive.
    pub signs: [bool; 3],
}

impl Guard {
    pub fn at_least(formula: Formula, least: i64) -> Guard {
        Guard { formula: formula.minus(&i128::from(least).into()), signs: [false, true, true] }
    }

    /// `values` has the value of each symbol.
    pub fn holds(&self, values: &[i64]) -> bool {
        self.signs[(self.formula.evaluate(values).signum() + 1) as usize]
    }
}

impl Sizes {
    /// Gives the newest symbol a value that it has in some call.
    pub fn set_example(&self, symbol: &Size, value: i64) {
        let mut state = self.state();
        assert_eq!(symbol.formula().as_symbol(), Some(Symbol(state.examples.len())));
        state.examples.push(value);
    }

    pub fn symbol_count(&self) -> usize {
        self.state().origins.len()
    }

    /// All that the symbols must pass for the result of lowering to hold.
    pub fn guards(&self) -> Vec<Guard> {
        let state = self.state();
        let least = (0..)
            .zip(&state.least)
            .map(|(at, &least)| Guard::at_least(Factor::Symbol(Symbol(at)).into(), least));
        least.chain(state.guards.iter().cloned()).collect()
    }

    /// Whether the sign of a formula is one that `holds` for the examples, if there are such. From then on it must stay so.
    pub(super) fn follow_example(&self, formula: Formula, holds: fn(Ordering) -> bool) -> Option<bool> {
        let mut state = self.state();
        if state.examples.len() < state.origins.len() || state.is_counted(&formula) {
            return None;
        }
        let outcome = holds(formula.evaluate(&state.examples).cmp(&0));
        let signs = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|sign| holds(sign) == outcome);
        let guard = Guard { formula, signs };
        if !state.guards.contains(&guard) {
            state.guards.push(guard);
        }
        Some(outcome)
    }
}
