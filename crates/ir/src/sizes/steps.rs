//! Sizes that agree only for multiples of a *step*, as those of an image and of its double of a half do.
//!
//! Lowering cannot go on with two such formulas. So they leave a wish, and the caller starts again with a symbol that
//! counts steps.

use super::{Factor, Formula, Origin, Size, Sizes, Symbol};
use std::collections::BTreeMap;

/// No larger step is wished for.
const MAX_STEP: i64 = 4096;
/// The stand-in of a symbol that counts steps is less by their size, but by no more than this.
const MAX_SHRINKING: i64 = 32;

impl Formula {
    /// A number for whose multiples no quotient is rounded.
    pub(super) fn period(&self) -> i64 {
        let of_factor = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(dividend, divisor) => dividend.period().saturating_mul(*divisor as i64),
            Factor::Maximum(a, b) => common_multiple(a.period(), b.period()),
        };
        self.terms().flat_map(|(factors, _)| factors).map(of_factor).fold(1, common_multiple)
    }
}

fn common_multiple(a: i64, b: i64) -> i64 {
    (a / super::formula::gcd(a.into(), b.into()) as i64).saturating_mul(b)
}

impl Sizes {
    /// A size of an input that is a multiple of `step`, and its symbol.
    pub fn add_input(&self, argument: usize, axis: usize, step: i64, start: i64) -> [Size; 2] {
        let symbol = self.add_symbol(Origin::Input { argument, axis, step }, start / step.min(MAX_SHRINKING));
        [self.of(symbol.formula.scaled(step.into())), symbol]
    }

    /// Notes that two sizes should be one, if steps would do that. A few trials tell, since a wish proves nothing.
    pub fn wish_equal(&self, a: &Formula, b: &Formula) {
        let (gap, mut state) = (a.minus(b), self.state());
        let step = gap.period();
        let agree = |count: i64| gap.evaluate(&vec![count * step; state.origins.len()]) == 0;
        if (2..=MAX_STEP).contains(&step) && [97, 98, 99].into_iter().all(agree) {
            for symbol in gap.symbols() {
                let wished = state.wished_steps.entry(symbol).or_insert(1);
                *wished = common_multiple(*wished, step);
            }
        }
    }

    /// For some sizes of the inputs, by argument and axis, a larger step than they have.
    pub fn wished_steps(&self) -> BTreeMap<(usize, usize), i64> {
        let state = self.state();
        let of_input = |(symbol, &wished): (&Symbol, &i64)| match state.origins[symbol.0] {
            Origin::Input { argument, axis, step } => Some(((argument, axis), step.saturating_mul(wished))),
            _ => None,
        };
        state.wished_steps.iter().filter_map(of_input).filter(|&(_, step)| step <= MAX_STEP).collect()
    }
}
