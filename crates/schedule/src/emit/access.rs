//! Loads and stores at any index, by the cheapest means that its lanes allow.

use super::index::{Index, LaneOffsets, width_for};
use crate::abi::LANE_BYTES;
use crate::cost::loops::MAX_LOADS_FOR_A_GATHER;
use crate::element;
use cwise_ir::Elem;
use cwise_kernel::{Access, Op, Scalar, Stored, Ty, V};

/// The elements at an index, in memory.
struct Site<'a, 'b> {
    /// The address of the scalar terms' element, and the byte offset of the first lane's from it.
    pointer: V<'b>,
    offset: i64,
    index: &'a Index<'b>,
    scalar: Scalar,
    stored: Stored,
    bytes: i64,
}

/// A vector that holds the elements of some lanes, in other places.
struct Blend<'b> {
    vector: V<'b>,
    places: Vec<Option<i64>>,
}

impl<'b> Blend<'b> {
    fn has_room(&self, places: &[Option<i64>]) -> bool {
        self.vector.ty().is_vector()
            && places.iter().all(|place| place.is_none() || !self.places.contains(place))
    }

    fn take_in(&mut self, vector: V<'b>, places: &[Option<i64>]) {
        let is_taken = mask(vector, vector.ty().lanes, |lane| places.contains(&Some(lane as i64)));
        self.vector = is_taken.select(vector, self.vector);
        for (own, &place) in self.places.iter_mut().zip(places) {
            *own = own.or(place);
        }
    }
}

/// The pointer and byte offset of an index's first lane, leaving out its vector terms.
pub fn address<'b>(base: V<'b>, index: &Index<'b>, bytes: i64) -> (V<'b>, i64) {
    let pointer = index
        .scalar_terms()
        .iter()
        .fold(base, |pointer, term| pointer.offset(term.value * (term.factor * bytes)));
    // A constant index may be far out of bounds, in code that never runs.
    (pointer, index.constant.wrapping_mul(bytes))
}

/// A `Bool` vector that holds in the given lanes.
pub fn mask<'b>(like: V<'b>, width: u8, holds: impl Fn(usize) -> bool) -> V<'b> {
    like.builder.table(Scalar::Bool, &(0..width.into()).map(|lane| holds(lane).into()).collect::<Vec<_>>())
}

/// A vector of `width` lanes whose lane `i` is lane `from(i)` of `value`.
pub fn permute(value: V, width: u8, from: impl Fn(usize) -> i64) -> V {
    let pattern: Vec<i32> = (0..width.into()).map(|lane| from(lane) as i32).collect();
    match value.ty() {
        Ty { lanes: 1, .. } => value,
        Ty { lanes, .. } if lanes == width && (0..).zip(&pattern).all(|(lane, &source)| lane == source) => {
            value
        }
        Ty { scalar: Scalar::Bool, .. } => permute(element::to_stored(Elem::Bool, value), width, from).ne(0),
        _ if width == 1 => value.lane(pattern[0] as usize),
        _ => value.shuffle(&pattern),
    }
}

impl<'a, 'b> Site<'a, 'b> {
    fn new(base: V<'b>, elem: Elem, index: &'a Index<'b>) -> Self {
        let (scalar, stored) = element::stored_as(elem);
        let bytes = elem.bytes() as i64;
        let (pointer, offset) = address(base, index, bytes);
        Site { pointer, offset, index, scalar, stored, bytes }
    }

    fn of_halves(base: V<'b>, index: &'a Index<'b>) -> Self {
        Site { scalar: Scalar::F32, stored: Stored::F16, ..Site::new(base, Elem::F16, index) }
    }

    /// `count` consecutive elements, from `first` after the first lane's.
    fn load_run(&self, first: i64, count: i64, width: u8) -> V<'b> {
        let ty = Ty::new(self.scalar, if count == 1 { 1 } else { width });
        let access = Access { stored: self.stored, lanes: count as u8 };
        self.pointer.load_settled(self.offset + first * self.bytes, ty, access)
    }

    /// The pointer and offset of one lane's element.
    fn lane_address(&self, lane: usize) -> (V<'b>, i64) {
        if !self.index.has_vector_terms() {
            return (self.pointer, self.offset + self.index.lane(lane) * self.bytes);
        }
        let elements = self.index.lane_offsets(self.pointer.builder).lane(lane).to_index();
        (self.pointer.offset(elements * self.bytes), self.offset)
    }

    /// Ranges of at most `span` elements that cover all lanes, if few do.
    fn windows(&self, span: i64) -> Option<Vec<(i64, i64)>> {
        let mut offsets: Vec<i64> = (0..self.index.active).map(|lane| self.index.lane(lane)).collect();
        offsets.sort_unstable();
        let mut windows: Vec<(i64, i64)> = vec![];
        for offset in offsets {
            match windows.last_mut() {
                Some((first, last)) if offset - *first < span => *last = offset,
                _ => windows.push((offset, offset)),
            }
        }
        (windows.len() <= MAX_LOADS_FOR_A_GATHER).then_some(windows)
    }

    /// Loads the windows, and shuffles their elements into their lanes. Each load is a whole vector if the windows
    /// together are that long. Those whose elements then fall in different lanes are blended, and share a shuffle.
    fn load_windows(&self, windows: &[(i64, i64)], span: i64) -> V<'b> {
        let width = self.index.width;
        let offsets = Vec::from_iter((0..width.into()).map(|lane| self.index.lane(lane)));
        let lowest = windows[0].0;
        let end = windows[windows.len() - 1].1 + 1;
        let count = span.min(end - lowest);
        let loaded_width = width_for(count).max(width);

        let mut blends: Vec<Blend> = vec![];
        for &(first, last) in windows {
            let places_from = |start: i64| {
                Vec::from_iter(offsets.iter().map(|&at| (first..=last).contains(&at).then_some(at - start)))
            };
            let latest = first.min(end - count);
            let mut starts = (lowest.max(last + 1 - count)..=latest).rev();
            let shared =
                blends.last().and_then(|blend| starts.find(|&start| blend.has_room(&places_from(start))));
            let places = places_from(shared.unwrap_or(latest));
            let vector = self.load_run(shared.unwrap_or(latest), count, loaded_width);
            match blends.last_mut().filter(|_| shared.is_some()) {
                Some(blend) => blend.take_in(vector, &places),
                None => blends.push(Blend { vector, places }),
            }
        }

        let placed = |blend: &Blend<'b>| permute(blend.vector, width, |lane| blend.places[lane].unwrap_or(0));
        blends[1..].iter().fold(placed(&blends[0]), |merged, blend| {
            mask(merged, width, |lane| blend.places[lane].is_some()).select(placed(blend), merged)
        })
    }

    fn load(&self, most_lanes: i64) -> V<'b> {
        let Index { lanes, active, width, .. } = *self.index;
        if !self.index.has_vector_terms() {
            if let LaneOffsets::Step(step @ (0 | 1)) = lanes {
                return self.load_run(0, if step == 0 { 1 } else { active as i64 }, width);
            }
            if let Some(windows) = self.windows(most_lanes) {
                return self.load_windows(&windows, most_lanes);
            }
        }
        let builder = self.pointer.builder;
        if self.bytes == LANE_BYTES {
            return builder.op(
                Op::Gather,
                Ty::new(self.scalar, width),
                &[self.pointer, self.index.lane_offsets(builder)],
                self.offset,
            );
        }
        let one = |lane: usize| {
            let (pointer, offset) = self.lane_address(lane);
            pointer.load_settled(offset, Ty::new(self.scalar, 1), Access { stored: self.stored, lanes: 1 })
        };
        (1..active).fold(one(0).splat(width), |vector, lane| vector.with_lane(lane, one(lane)))
    }

    fn store(&self, value: V<'b>) {
        let index = self.index;
        let mut first = 0;
        let is_known = !index.has_vector_terms();
        while first < index.active {
            let continues = |&lane: &usize| is_known && index.lane(lane) == index.lane(lane - 1) + 1;
            let count = 1 + (first + 1..index.active).take_while(continues).count();
            let run = match first {
                _ if count == 1 => value.lane(first),
                0 => value.splat(index.width),
                _ => permute(value.splat(index.width), width_for(count as i64), |lane| {
                    (first + lane.min(count - 1)) as i64
                }),
            };
            let (pointer, offset) = self.lane_address(first);
            pointer.store_as(offset, run, Access { stored: self.stored, lanes: count as u8 });
            first += count;
        }
    }
}

/// The elements of the dense tensor at `base`: a scalar if all lanes read the same one.
pub fn load<'b>(base: V<'b>, elem: Elem, index: &Index<'b>, most_lanes: i64) -> V<'b> {
    element::from_stored(elem, Site::new(base, elem, index).load(most_lanes))
}

/// Likewise for a whole vector of neighbouring f16, which the CPU widens. A signalling NaN becomes quiet.
pub fn load_halves<'b>(base: V<'b>, index: &Index<'b>) -> V<'b> {
    Site::of_halves(base, index).load_run(0, index.width.into(), index.width)
}

pub fn store_halves<'b>(base: V<'b>, index: &Index<'b>, value: V<'b>) {
    Site::of_halves(base, index).store(value);
}

pub fn store<'b>(base: V<'b>, elem: Elem, index: &Index<'b>, value: V<'b>) {
    Site::new(base, elem, index).store(element::to_stored_exactly(elem, value));
}
