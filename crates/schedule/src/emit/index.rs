//! Flat indices of a vector's lanes, kept symbolic so that index maps cost no instructions where loops suit them.

use crate::numbers::common_divisor;
use cwise_ir::Layout;
use cwise_kernel::{Builder, MAX_LANES, Scalar, Ty, V};
use smallvec::SmallVec;

/// `factor` times a value from 0 to below `bound`: a scalar index, or an `I32` vector.
#[derive(Clone, Copy)]
pub struct Term<'b> {
    pub value: V<'b>,
    pub bound: i64,
    pub factor: i64,
}

/// What each lane adds to the first lane's index.
#[derive(Clone, Copy, PartialEq)]
pub enum LaneOffsets {
    Step(i64),
    Table([i64; MAX_LANES]),
}

/// The index `constant + Σ terms + lanes[i]` for each of `active` lanes. The other lanes, up to `width`, repeat
/// the last active one, so they never reach further than it.
pub struct Index<'b> {
    pub terms: SmallVec<[Term<'b>; 4]>,
    pub constant: i64,
    pub lanes: LaneOffsets,
    pub active: usize,
    pub width: u8,
}

impl Clone for Index<'_> {
    fn clone(&self) -> Self {
        Index { terms: SmallVec::from_slice(&self.terms), ..*self }
    }
}

/// The lanes of the narrowest vector that has `active` of them.
pub fn width_for(active: i64) -> u8 {
    if active == 1 { 1 } else { (active as u8).next_power_of_two().max(4) }
}

impl<'b> Index<'b> {
    pub fn at(constant: i64) -> Index<'b> {
        Index { terms: SmallVec::new(), constant, lanes: LaneOffsets::Step(0), active: 1, width: 1 }
    }

    /// This scalar index and the `active - 1` after it.
    pub fn run(mut self, active: i64, width: u8) -> Index<'b> {
        self.lanes = LaneOffsets::Step(i64::from(active > 1));
        self.active = active as usize;
        self.width = width;
        self
    }

    /// Only `count` of its lanes, from number `first` on. It must have no vector terms.
    pub fn part(&self, first: usize, count: usize) -> Index<'b> {
        let narrower = Index { active: count, width: width_for(count as i64), ..Index::at(0) };
        Index {
            terms: self.terms.clone(),
            ..narrower.of_constants(|lane| self.constant + self.lane(first + lane))
        }
    }

    pub fn plus(mut self, constant: i64) -> Index<'b> {
        self.constant += constant;
        self
    }

    pub fn plus_term(mut self, value: V<'b>, bound: i64, factor: i64) -> Index<'b> {
        self.add_term(Term { value, bound, factor });
        self
    }

    /// Adds a value that a model computed, of any integer type, which is known to keep the index in bounds.
    pub fn plus_shift(self, shift: V<'b>, bound: i64) -> Index<'b> {
        self.plus_term(if shift.ty().is_vector() { shift } else { shift.to_index() }, bound, 1)
    }

    fn add_term(&mut self, term: Term<'b>) {
        if term.factor == 0 || term.bound == 1 {
            return;
        }
        match (term.value.as_const(), self.terms.iter_mut().find(|known| known.value.id == term.value.id)) {
            (Some(value), _) => self.constant += value * term.factor,
            (_, Some(known)) => known.factor += term.factor,
            _ => self.terms.push(term),
        }
    }

    /// What a lane adds to `constant`.
    pub fn lane(&self, lane: usize) -> i64 {
        match &self.lanes {
            LaneOffsets::Step(step) => lane.min(self.active - 1) as i64 * step,
            LaneOffsets::Table(table) => table[lane.min(self.active - 1)],
        }
    }

    /// An index with these lanes, no terms, and the given constant in each.
    pub fn of_constants(&self, constant: impl Fn(usize) -> i64) -> Index<'b> {
        let first = constant(0);
        let mut table = [0; MAX_LANES];
        for (lane, offset) in table.iter_mut().enumerate().take(self.active).skip(1) {
            *offset = constant(lane) - first;
        }
        let is_linear = (2..self.active).all(|lane| table[lane] == lane as i64 * table[1]);
        self.of_step(first, if is_linear { LaneOffsets::Step(table[1]) } else { LaneOffsets::Table(table) })
    }

    fn of_step(&self, constant: i64, lanes: LaneOffsets) -> Index<'b> {
        Index { terms: SmallVec::new(), constant, lanes, active: self.active, width: self.width }
    }

    /// Adds `factor` times an index that has the same lanes or is a scalar.
    pub fn add(&mut self, other: &Index<'b>, factor: i64) {
        for term in &other.terms {
            self.add_term(Term { factor: term.factor * factor, ..*term });
        }
        self.constant += other.constant * factor;
        self.lanes = match (self.lanes, other.lanes) {
            (LaneOffsets::Step(own), LaneOffsets::Step(added)) => LaneOffsets::Step(own + added * factor),
            _ => self.of_constants(|lane| self.lane(lane) + other.lane(lane) * factor).lanes,
        };
    }

    pub fn times(&self, factor: i64) -> Index<'b> {
        let mut product = self.of_step(0, LaneOffsets::Step(0));
        product.add(self, factor);
        product
    }

    /// Whether it is of a whole vector of neighbouring elements.
    pub fn is_whole_run(&self) -> bool {
        self.lanes == LaneOffsets::Step(1)
            && self.active == self.width.into()
            && self.width > 1
            && !self.has_vector_terms()
    }

    pub fn has_vector_terms(&self) -> bool {
        self.terms.iter().any(|term| term.value.ty().is_vector())
    }

    /// The least and greatest sum of the terms.
    pub fn term_bounds(&self) -> (i64, i64) {
        let mut low = 0i64;
        let mut high = 0i64;
        for term in &self.terms {
            let end = (term.bound - 1).saturating_mul(term.factor);
            low = low.saturating_add(end.min(0));
            high = high.saturating_add(end.max(0));
        }
        (low, high)
    }

    /// The quotient and remainder by `divisor`.
    pub fn split(&self, divisor: i64, builder: &'b Builder) -> (Index<'b>, Index<'b>) {
        let mut quotient = self.of_step(0, LaneOffsets::Step(0));
        let mut rest = self.of_step(self.constant, self.lanes);
        for term in &self.terms {
            let whole = if term.factor.abs() < divisor { 0 } else { term.factor / divisor };
            quotient.add_term(Term { factor: whole, ..*term });
            rest.add_term(Term { factor: term.factor - whole * divisor, ..*term });
        }
        let (low, high) = rest.term_bounds();
        let whole = |lane: usize| (self.constant + self.lane(lane) + low).div_euclid(divisor);
        let wholes = match (self.lanes, whole(0)) {
            (LaneOffsets::Step(step), first) if step == 0 || whole(self.active - 1) == first => {
                self.of_step(first, LaneOffsets::Step(0))
            }
            _ => self.of_constants(whole),
        };
        quotient.add(&wholes, 1);
        rest.add(&wholes, -divisor);
        if (0..self.active).all(|lane| rest.constant + rest.lane(lane) + high < divisor) {
            return (quotient, rest);
        }
        // The loops do not suit this divisor.
        rest.divide(divisor, quotient, builder)
    }

    /// Like [`Index::split`], by a division at run time, for an index that is not negative. It adds to `quotient`.
    fn divide(&self, divisor: i64, quotient: Index<'b>, builder: &'b Builder) -> (Index<'b>, Index<'b>) {
        let constants = (0..self.active).map(|lane| self.constant + self.lane(lane));
        let greatest = constants.max().unwrap_or(0) + self.term_bounds().1;
        let finish = |value: V<'b>, unit: i64, within: Index<'b>| {
            let count = divisor / unit;
            let quotient = quotient.plus_term(value.udiv(count), greatest / divisor + 1, 1);
            (quotient, within.plus_term(value.urem(count), count, unit))
        };
        // One scalar division serves all lanes and inner loops that stay within a multiple of some unit.
        let mut factors = Vec::from_iter(self.terms.iter().map(|term| term.factor.abs()));
        factors.sort_unstable();
        let mut units = (0..factors.len())
            .rev()
            .map(|skipped| common_divisor(factors[skipped..].iter().copied().chain([divisor])));
        match units.find_map(|unit| self.in_units(unit)).filter(|_| !self.has_vector_terms()) {
            Some((unit, blocks, within)) => finish(blocks.scalar_value(builder), unit, within),
            None => finish(self.value(builder, Scalar::I32), 1, self.of_step(0, LaneOffsets::Step(0))),
        }
    }

    /// The unit, and the quotient and remainder by it, if all lanes have the same quotient and that needs no division.
    fn in_units(&self, unit: i64) -> Option<(i64, Index<'b>, Index<'b>)> {
        let mut blocks = Index::at(0);
        let mut within = self.of_step(self.constant, self.lanes);
        for term in &self.terms {
            if term.factor % unit == 0 {
                blocks.add_term(Term { factor: term.factor / unit, ..*term });
            } else {
                within.add_term(*term);
            }
        }
        let (low, high) = within.term_bounds();
        let block = (self.constant + low).div_euclid(unit);
        let is_inside = |lane: usize| {
            [low, high].iter().all(|end| (self.constant + self.lane(lane) + end).div_euclid(unit) == block)
        };
        (0..self.active).all(is_inside).then(|| (unit, blocks.plus(block), within.plus(-block * unit)))
    }

    /// Where a layout puts the elements with these indices.
    pub fn through(&self, layout: &Layout, builder: &'b Builder) -> Index<'b> {
        let mut mapped = self.of_step(layout.offset, LaneOffsets::Step(0));
        let mut outer = self.clone();
        for (d, (size, stride)) in layout.dims().enumerate().rev() {
            if d == 0 {
                mapped.add(&outer, stride);
            } else {
                let (quotient, coordinate) = outer.split(size, builder);
                mapped.add(&coordinate, stride);
                outer = quotient;
            }
        }
        mapped
    }

    /// The scalar terms, those of outer loops first, so that their partial sums can leave the inner ones.
    pub fn scalar_terms(&self) -> SmallVec<[Term<'b>; 4]> {
        let mut terms: SmallVec<[Term; 4]> = self
            .terms
            .iter()
            .copied()
            .filter(|term| term.factor != 0 && !term.value.ty().is_vector())
            .collect();
        terms.sort_unstable_by_key(|term| term.value.id);
        terms
    }

    /// What the lanes and the vector terms add, as an `I32` vector.
    pub fn lane_offsets(&self, builder: &'b Builder) -> V<'b> {
        let table: SmallVec<[i32; MAX_LANES]> =
            (0..self.width.into()).map(|lane| self.lane(lane) as i32).collect();
        let vectors = self.terms.iter().filter(|term| term.value.ty().is_vector());
        vectors.fold(builder.table(Scalar::I32, &table), |sum, term| {
            sum + if term.factor == 1 { term.value } else { term.value * term.factor }
        })
    }

    /// The index as a counter, if all lanes agree.
    pub fn scalar_value(&self, builder: &'b Builder) -> V<'b> {
        self.value(builder, builder.index_type().scalar)
    }

    /// The index as integers: a scalar if all lanes agree.
    pub fn value(&self, builder: &'b Builder, scalar: Scalar) -> V<'b> {
        let mut sum = builder.index(self.constant);
        for term in self.scalar_terms() {
            sum = sum + term.value * term.factor;
        }
        let shared = match sum.as_const() {
            Some(bits) => builder.bits(Ty::new(scalar, 1), bits),
            None => sum.convert(scalar),
        };
        if self.lanes == LaneOffsets::Step(0) && !self.has_vector_terms() {
            shared
        } else {
            self.lane_offsets(builder) + shared
        }
    }
}
