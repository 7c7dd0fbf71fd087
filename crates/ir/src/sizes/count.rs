//! Sizes that the model itself counts as it runs, such as the boxes that a suppression keeps.
//!
//! A count is a symbol that may be 0, and whose example is its bound. No guard may follow that example, since a caller
//! cannot choose what is counted.

use super::{Formula, Origin, Size, Sizes, State, Symbol};
use std::collections::BTreeMap;

/// Where the stand-ins of counts start, and how far apart they are.
const FIRST_STAND_IN: i64 = 70_001;
const STAND_IN_STEP: i64 = 9_001;

/// Counts are numbered as lowering meets them. Each key is taken to equal the earlier count that it maps to.
pub type CountTies = BTreeMap<usize, usize>;

pub(super) struct Counting {
    ties: CountTies,
    met: Vec<Formula>,
}

impl State {
    pub(super) fn is_counted(&self, formula: &Formula) -> bool {
        formula.symbols().iter().any(|symbol| matches!(self.origins[symbol.0], Origin::Count { .. }))
    }

    /// The number that types and attributes state for a formula.
    pub(super) fn stand_in(&self, formula: &Formula) -> i128 {
        formula.evaluate_with(&self.stand_ins, &|a, b| {
            let [plain, open] = if a.as_number().is_some() { [a, b] } else { [b, a] };
            let (fixed, stated) = (self.stand_in(plain), self.stand_in(open));
            if plain.as_number().is_none() || !self.is_counted(open) {
                return fixed.max(stated);
            }
            let empty = open.evaluate(&vec![0; self.origins.len()]);
            match (stated - empty, fixed - empty) {
                (count @ 1.., limit @ 1..) => stated + limit - limited(count, limit),
                (count @ ..=-1, limit @ ..=-1) => empty - limited(-count, -limit),
                _ => fixed.max(stated),
            }
        })
    }
}

/// Stands in for the lesser of a count and a limit, as in a slice of the first few. The limit itself would be too small, and
/// the count is taken. This lies between them, and rises with both.
fn limited(count: i128, limit: i128) -> i128 {
    count.saturating_mul(limit) / (limit + 8) * 7 / 8
}

impl Sizes {
    /// Lets lowering add counts. The examples of all other symbols must be their bounds.
    pub fn allow_counts(&self, ties: CountTies) {
        self.state().counting = Some(Counting { ties, met: vec![] });
    }

    /// A size from 0 to `most`, if counts are allowed.
    pub fn add_count(&self, most: &Size) -> Option<Size> {
        let bound = most.bound()?;
        let (number, tied) = self.state().counting.as_ref().map(|Counting { ties, met }| {
            (met.len(), ties.get(&met.len()).map(|&earlier| met[earlier].clone()))
        })?;
        let size = tied.map(|formula| self.of(formula)).unwrap_or_else(|| {
            let size =
                self.add_symbol(Origin::Count { number }, FIRST_STAND_IN + STAND_IN_STEP * number as i64);
            // A capacity of 1 would broadcast.
            self.set_example(&size, bound.max(2));
            *self.state().least.last_mut().expect("just added") = 0;
            size
        });
        self.state().counting.as_mut()?.met.push(size.formula().clone());
        Some(size)
    }

    pub fn is_counted(&self, formula: &Formula) -> bool {
        self.state().is_counted(formula)
    }

    /// The bound of each count that has a symbol of its own.
    pub fn count_bounds(&self) -> Vec<i64> {
        let state = self.state();
        let all = state.origins.iter().zip(&state.examples);
        all.filter(|(origin, _)| matches!(origin, Origin::Count { .. })).map(|(_, &bound)| bound).collect()
    }

    pub fn count_number(&self, symbol: Symbol) -> Option<usize> {
        if let Origin::Count { number } = self.origin(symbol) { Some(number) } else { None }
    }
}

impl Size {
    /// Its value where each symbol is at its bound, if all have one.
    pub fn bound(&self) -> Option<i64> {
        let state = self.sizes.state();
        let has_bounds = state.counting.is_some() && state.examples.len() == state.origins.len();
        has_bounds.then(|| self.formula.evaluate(&state.examples))?.try_into().ok()
    }
}
