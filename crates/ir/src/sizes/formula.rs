//! Integer formulas in sizes that only running tells: polynomials, with quotients and maxima as further unknowns.
//!
//! Formulas are kept in a normal form, so two that compare equal are equal for all sizes. The reverse need not hold.

use std::collections::{BTreeMap, BTreeSet};

/// The greatest size that a symbol may stand for.
const LARGEST: i128 = i32::MAX as i128;
/// How many quotients and maxima one bound looks into. Each maximum doubles the work.
const MAX_UNFOLDED: u32 = 6;

/// An unknown size, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Factor {
    Symbol(Symbol),
    /// Rounded down. The divisor is more than 1.
    Quotient(Formula, i128),
    Maximum(Formula, Formula),
}

/// A sum of terms. Each is a sorted list of factors, with a coefficient other than 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Formula(BTreeMap<Vec<Factor>, i128>);

impl From<i128> for Formula {
    fn from(number: i128) -> Formula {
        Formula::term(vec![], number)
    }
}

impl From<Factor> for Formula {
    fn from(factor: Factor) -> Formula {
        Formula::term(vec![factor], 1)
    }
}

impl Formula {
    pub fn term(factors: Vec<Factor>, coefficient: i128) -> Formula {
        let mut formula = Formula::default();
        formula.add_term(factors, coefficient);
        formula
    }

    fn add_term(&mut self, factors: Vec<Factor>, coefficient: i128) {
        let sum = self.0.remove(&factors).unwrap_or(0).saturating_add(coefficient);
        if sum != 0 {
            self.0.insert(factors, sum);
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Factor], i128)> {
        self.0.iter().map(|(factors, &coefficient)| (&factors[..], coefficient))
    }

    /// The term that has no factor.
    pub fn offset(&self) -> i128 {
        self.0.get(&[][..]).copied().unwrap_or(0)
    }

    pub fn as_number(&self) -> Option<i128> {
        self.0.keys().all(Vec::is_empty).then(|| self.offset())
    }

    fn as_factor(&self) -> Option<&Factor> {
        match self.terms().next() {
            Some(([factor], 1)) if self.0.len() == 1 => Some(factor),
            _ => None,
        }
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        if let Factor::Symbol(symbol) = self.as_factor()? { Some(*symbol) } else { None }
    }

    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let of_factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => BTreeSet::from([*symbol]),
            Factor::Quotient(dividend, _) => dividend.symbols(),
            Factor::Maximum(a, b) => &a.symbols() | &b.symbols(),
        };
        self.0.keys().flatten().flat_map(of_factor).collect()
    }

    /// How many terms and factors it has, at all depths.
    pub fn weight(&self) -> usize {
        let of_factor = |factor: &Factor| match factor {
            Factor::Symbol(_) => 1,
            Factor::Quotient(dividend, _) => 1 + dividend.weight(),
            Factor::Maximum(a, b) => 1 + a.weight() + b.weight(),
        };
        self.0.len() + self.0.keys().flatten().map(of_factor).sum::<usize>()
    }

    pub fn plus(&self, other: &Formula) -> Formula {
        let mut sum = self.clone();
        for (factors, coefficient) in other.terms() {
            sum.add_term(factors.to_vec(), coefficient);
        }
        sum
    }

    pub fn minus(&self, other: &Formula) -> Formula {
        self.plus(&other.scaled(-1))
    }

    pub fn scaled(&self, factor: i128) -> Formula {
        self.times(&factor.into())
    }

    pub fn times(&self, other: &Formula) -> Formula {
        let mut product = Formula::default();
        for (left, a) in self.terms() {
            for (right, b) in other.terms() {
                let mut factors = [left, right].concat();
                factors.sort();
                product.add_term(factors, a.saturating_mul(b));
            }
        }
        product
    }

    /// The quotient by a positive number, rounded down.
    pub fn floor_divided(&self, divisor: i128) -> Formula {
        let mut whole = Formula::default();
        let mut rest = Formula::default();
        for (factors, coefficient) in self.terms() {
            whole.add_term(factors.to_vec(), coefficient.div_euclid(divisor));
            rest.add_term(factors.to_vec(), coefficient.rem_euclid(divisor));
        }
        let offset = rest.offset();
        let varying = rest.minus(&offset.into());
        let common = varying.terms().fold(divisor, |common, (_, coefficient)| gcd(common, coefficient));
        let fraction = match varying.as_factor() {
            _ if varying.as_number().is_some() => Formula::default(),
            _ if common > 1 => rest.floor_divided(common).floor_divided(divisor / common),
            // (x / a + c) / b is (x + a c) / (a b).
            Some(Factor::Quotient(inner, first)) if first.saturating_mul(divisor) <= LARGEST => {
                inner.plus(&(first * offset).into()).floor_divided(first * divisor)
            }
            _ => Factor::Quotient(rest, divisor).into(),
        };
        whole.plus(&fraction)
    }

    /// The quotient, if long division leaves nothing over.
    pub fn exactly_divided(&self, divisor: &Formula) -> Option<Formula> {
        let leading = |formula: &Formula| {
            let (factors, coefficient) =
                formula.terms().max_by_key(|&(factors, _)| (factors.len(), factors))?;
            Some((factors.to_vec(), coefficient))
        };
        let (removed, unit) = leading(divisor)?;
        let mut quotient = Formula::default();
        let mut rest = self.clone();
        for _ in 0..=self.weight() {
            let Some((mut factors, coefficient)) = leading(&rest) else { return Some(quotient) };
            for factor in &removed {
                factors.remove(factors.iter().position(|other| other == factor)?);
            }
            let step = Formula::term(factors, (coefficient % unit == 0).then(|| coefficient / unit)?);
            rest = rest.minus(&step.times(divisor));
            quotient = quotient.plus(&step);
        }
        None
    }

    /// `least` has the least value of each symbol.
    pub fn maximum(&self, other: &Formula, least: &[i64]) -> Formula {
        let (low, high) = self.minus(other).bounds(least);
        match (low >= 0, high <= 0) {
            (true, _) => self.clone(),
            (_, true) => other.clone(),
            _ => Factor::Maximum(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }

    /// `values` has the value of each symbol.
    pub fn evaluate(&self, values: &[i64]) -> i128 {
        self.evaluate_with(values, &|a, b| a.evaluate(values).max(b.evaluate(values)))
    }

    pub(super) fn evaluate_with(
        &self,
        values: &[i64],
        maximum: &impl Fn(&Formula, &Formula) -> i128,
    ) -> i128 {
        let of_factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => values[symbol.0].into(),
            Factor::Quotient(dividend, divisor) => {
                dividend.evaluate_with(values, maximum).div_euclid(*divisor)
            }
            Factor::Maximum(a, b) => maximum(a, b),
        };
        let terms = self
            .terms()
            .map(|(factors, first)| factors.iter().map(of_factor).fold(first, i128::saturating_mul));
        terms.fold(0, i128::saturating_add)
    }

    /// Numbers that the formula never falls below or rises above. `least` has the least value of each symbol.
    pub fn bounds(&self, least: &[i64]) -> (i128, i128) {
        let lowest_negated = self.scaled(-1).lower_bound(least, MAX_UNFOLDED);
        (self.lower_bound(least, MAX_UNFOLDED), lowest_negated.saturating_neg())
    }

    /// Looks into quotients and maxima, so that `n - 2 (n / 2)` is seen to be small.
    fn lower_bound(&self, least: &[i64], depth: u32) -> i128 {
        // The outermost go first, since what is within them may cancel other terms.
        let mut terms = Vec::from_iter(self.terms().filter(|_| depth > 0));
        terms.sort_by_cached_key(|&(factors, _)| {
            std::cmp::Reverse(Formula::term(factors.to_vec(), 1).weight())
        });
        let unfolded = terms.into_iter().find_map(|(factors, coefficient)| {
            let rest = self.minus(&Formula::term(factors.to_vec(), coefficient));
            let bound = |rest: &Formula, part: &Formula| {
                rest.plus(&part.scaled(coefficient)).lower_bound(least, depth - 1)
            };
            match factors {
                [Factor::Quotient(dividend, divisor)] => {
                    let lost = coefficient.saturating_mul(divisor - 1).max(0);
                    let multiple = bound(&rest.scaled(*divisor), dividend).saturating_sub(lost);
                    Some(multiple.saturating_add(divisor - 1).div_euclid(*divisor))
                }
                [Factor::Maximum(a, b)] if coefficient > 0 => Some(bound(&rest, a).max(bound(&rest, b))),
                [Factor::Maximum(a, b)] => Some(bound(&rest, a).min(bound(&rest, b))),
                _ => None,
            }
        });
        self.interval(least).0.max(unfolded.unwrap_or(i128::MIN))
    }

    /// Bounds that take each factor to vary by itself.
    fn interval(&self, least: &[i64]) -> (i128, i128) {
        let of_factor = |factor: &Factor| match factor {
            Factor::Symbol(symbol) => (least[symbol.0].into(), LARGEST),
            Factor::Quotient(dividend, divisor) => {
                let (low, high) = dividend.interval(least);
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
            Factor::Maximum(a, b) => {
                let [a, b] = [a, b].map(|side| side.interval(least));
                (a.0.max(b.0), a.1.max(b.1))
            }
        };
        let multiply = |a: (i128, i128), b: (i128, i128)| {
            let mut corners =
                [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
            corners.sort();
            (corners[0], corners[3])
        };
        let terms =
            self.terms().map(|(factors, first)| factors.iter().map(of_factor).fold((first, first), multiply));
        terms.fold((0, 0), |sum, term| (sum.0.saturating_add(term.0), sum.1.saturating_add(term.1)))
    }
}

pub(super) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: [i64; 2] = [1, 1];

    /// A formula, and its value as plain arithmetic gives it.
    fn random(rng: &mut fastrand::Rng, values: &[i64], depth: u32) -> (Formula, i128) {
        if depth == 0 {
            let symbol = rng.usize(..values.len());
            let number = rng.i128(-6..12);
            return match rng.bool() {
                true => (Factor::Symbol(Symbol(symbol)).into(), values[symbol].into()),
                false => (number.into(), number),
            };
        }
        let (a, x) = random(rng, values, depth - 1);
        let (b, y) = random(rng, values, depth - 1);
        let divisor = rng.i128(1..7);
        match rng.u8(..6) {
            0 => (a.plus(&b), x + y),
            1 => (a.minus(&b), x - y),
            2 => (a.times(&b), x * y),
            3 => (a.maximum(&b, &LEAST), x.max(y)),
            4 if y != 0
                && let Some(quotient) = a.times(&b).exactly_divided(&b) =>
            {
                (quotient, x)
            }
            _ => (a.floor_divided(divisor), x.div_euclid(divisor)),
        }
    }

    #[test]
    fn formulas_keep_their_values_and_stay_within_their_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let values = [rng.i64(1..12), rng.i64(1..40)];
            let (formula, value) = random(&mut rng, &values, 3);
            let (low, high) = formula.bounds(&LEAST);
            assert_eq!(formula.evaluate(&values), value, "{formula:?} at {values:?}");
            assert!((low..=high).contains(&value), "{formula:?} at {values:?}");
        }
    }

    #[test]
    fn a_remainder_is_small_and_halving_twice_is_quartering() {
        let n = Formula::from(Factor::Symbol(Symbol(0)));
        let half_up = |x: &Formula| x.plus(&1.into()).floor_divided(2);
        assert_eq!(n.minus(&n.floor_divided(3).scaled(3)).bounds(&LEAST), (0, 2));
        let nested = half_up(&n).plus(&n.floor_divided(6));
        assert_eq!(nested.minus(&nested.floor_divided(2).scaled(2)).bounds(&LEAST), (0, 1));
        assert_eq!(half_up(&half_up(&n)), n.plus(&3.into()).floor_divided(4));
    }
}
