//! Arithmetic and comparisons on open sizes. Whatever has no one answer for all sizes is an error.

use super::{Cause, Formula, Origin, Sizes};
use crate::{Error, Result};
use std::cmp::Ordering;
use std::sync::Arc;

/// A formula with more terms and factors is not followed.
const MAX_WEIGHT: usize = 96;

/// An integer that may depend on open sizes.
#[derive(Clone)]
pub struct Size {
    pub(super) sizes: Sizes,
    pub(super) formula: Arc<Formula>,
}

/// Whether two are the same formula, and so equal for all sizes.
impl PartialEq for Size {
    fn eq(&self, other: &Size) -> bool {
        self.formula == other.formula
    }
}

impl std::fmt::Debug for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.formula.fmt(f)
    }
}

impl Size {
    pub fn formula(&self) -> &Formula {
        &self.formula
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// Its value where each symbol has its stand-in.
    pub fn present(&self) -> i64 {
        let value = self.sizes.state().stand_in(&self.formula);
        value.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Its value where each symbol is as small as it may be.
    pub fn at_least_sizes(&self) -> i64 {
        self.formula.evaluate(&self.sizes.state().least) as i64
    }

    pub fn as_number(&self) -> Option<i128> {
        self.formula.as_number()
    }

    /// The error for code that needs it as a plain number.
    pub fn refusal(&self) -> Error {
        self.sizes.refuse(Cause::Read, self.formula.symbols())
    }

    fn with(&self, formula: Formula) -> Result<Size> {
        let is_tame =
            formula.weight() <= MAX_WEIGHT && formula.terms().all(|(_, n)| i64::try_from(n).is_ok());
        let size = self.sizes.of(formula);
        if is_tame { Ok(size) } else { Err(size.refusal()) }
    }

    pub fn plus(&self, other: &Size) -> Result<Size> {
        self.with(self.formula.plus(&other.formula))
    }

    pub fn minus(&self, other: &Size) -> Result<Size> {
        self.with(self.formula.minus(&other.formula))
    }

    pub fn times(&self, other: &Size) -> Result<Size> {
        self.with(self.formula.times(&other.formula))
    }

    /// The quotient, rounded down. An open divisor must leave no remainder.
    pub fn over(&self, other: &Size) -> Result<Size> {
        let quotient = match other.as_number() {
            Some(divisor @ 1..) => Some(self.formula.floor_divided(divisor)),
            _ => self.formula.exactly_divided(&other.formula),
        };
        // A reshape of one input to the batch of another and -1 divides evenly once the batches are one.
        let misfit = || self.sizes.refuse(Cause::Misfit, &self.formula.symbols() | &other.formula.symbols());
        self.with(quotient.ok_or_else(misfit)?)
    }

    pub fn modulo(&self, other: &Size) -> Result<Size> {
        self.minus(&self.over(other)?.times(other)?)
    }

    pub fn maximum(&self, other: &Size) -> Result<Size> {
        let is_decided = [Ordering::is_ge, Ordering::is_le]
            .into_iter()
            .any(|holds| self.decide(other, holds) == Some(true));
        // Of equals, a number is taken, so that a minimum is the size that varies.
        let [open, plain] = if self.as_number().is_some() { [other, self] } else { [self, other] };
        if !is_decided
            && let Some(is_greater) =
                self.sizes.follow_example(open.formula.minus(&plain.formula), Ordering::is_gt)
        {
            return Ok(if is_greater { open } else { plain }.clone());
        }
        let formula = self.formula.maximum(&other.formula, &self.sizes.state().least);
        self.with(formula)
    }

    pub fn minimum(&self, other: &Size) -> Result<Size> {
        self.plus(other)?.minus(&self.maximum(other)?)
    }

    /// The minimum, as the end of a slice of a table. No type can state that, so an input's length gets a limit instead,
    /// unless an example gives it a guard.
    pub fn within_table(&self, rows: &Size) -> Result<Size> {
        let is_length =
            |&symbol: &_| matches!(self.sizes.origin(symbol), Origin::Input { axis: 1.., step: 1, .. });
        if let Some(symbol) = self.formula.as_symbol().filter(is_length)
            && let Some(rows @ 2..) = rows.as_number()
            && self.sizes.state().examples.is_empty()
        {
            let mut state = self.sizes.state();
            let limit = state.limits.entry(symbol).or_insert(i64::MAX);
            *limit = (rows as i64).min(*limit);
            return Ok(self.clone());
        }
        self.minimum(rows)
    }

    /// What a comparison gives, if it gives the same for all sizes.
    pub fn decide(&self, other: &Size, holds: fn(Ordering) -> bool) -> Option<bool> {
        let (low, high) = self.formula.minus(&other.formula).bounds(&self.sizes.state().least);
        let mut outcomes = (low.signum()..=high.signum()).map(|sign| holds(sign.cmp(&0)));
        let first = outcomes.next()?;
        outcomes.all(|outcome| outcome == first).then_some(first)
    }

    pub fn compare(&self, other: &Size, holds: fn(Ordering) -> bool) -> Result<bool> {
        let by_example = || self.sizes.follow_example(self.formula.minus(&other.formula), holds);
        self.decide(other, holds).or_else(by_example).ok_or_else(|| self.undecided(other))
    }

    fn undecided(&self, other: &Size) -> Error {
        self.sizes.refuse(Cause::Read, &self.formula.symbols() | &other.formula.symbols())
    }

    /// The size to which NumPy stretches two dimensions. Either may turn out to be 1.
    pub fn common(&self, other: &Size) -> Result<Size> {
        let one = self.sizes.number(1);
        match (self.as_number(), other.as_number()) {
            _ if self == other => Ok(self.clone()),
            (Some(1), _) => Ok(other.clone()),
            (Some(_), _) | (_, Some(1)) => Ok(self.clone()),
            (_, Some(_)) => Ok(other.clone()),
            // With an empty one, the common size would not be the larger.
            _ if [self, other].iter().all(|size| size.compare(&one, Ordering::is_ge).unwrap_or(false)) => {
                Ok(self.sizes.largest_of([&self.formula, &other.formula]))
            }
            _ => Err(self.undecided(other)),
        }
    }

    /// Rules out the small sizes for which this is not positive, since the model stops at those anyway.
    pub fn assume_positive(&self) {
        const MAX_RULED_OUT: i64 = 4096;
        let symbols = self.formula.symbols();
        let Some(symbol) = symbols.first().filter(|_| symbols.len() == 1) else { return };
        let mut state = self.sizes.state();
        let mut values = state.least.clone();
        let first_fit = (values[symbol.0]..MAX_RULED_OUT.min(state.stand_ins[symbol.0])).find(|&size| {
            values[symbol.0] = size;
            self.formula.evaluate(&values) > 0
        });
        if let Some(least) = first_fit {
            state.least[symbol.0] = least;
        }
    }
}
