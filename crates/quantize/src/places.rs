//! Finds the elements of an output that the scale of their band would flatter: those that are far smaller than the rest,
//! as one sensor's row may be, and those that vary little around an offset.
//!
//! An element belongs to several *places*: its band, its position along each dimension, and itself. A place that stands
//! out proposes a scale, and the element takes the smallest. Among thousands of places some stand out a little by chance,
//! as a detector's anchors do where nothing ever is, so the limits below are wide.

use rustc_hash::FxHashMap;

/// A place with fewer values other than 0 may be small by chance.
const LEAST_VALUES: usize = 16;
/// So may one that a ReLU lets through less often than this.
const LEAST_ACTIVE_SHARE: f64 = 0.25;
/// A position along a dimension leaves its band if it is this many times smaller. Those that leave are grouped by the
/// same factor.
const SMALLER_POSITION: f64 = 4.0;
const SMALLER_ELEMENT: f64 = 32.0;
/// The places of a band have offsets if its RMS is this many times their pooled standard deviation.
const SHARED_OFFSET: f64 = 8.0;
/// One place alone has an offset if its spread is within one step of int8.
const LONE_OFFSET: f64 = 128.0;
/// A smaller spread than this share of the values is the rounding of f32, so they are a constant.
const NOISE: f64 = 2e-6;

#[derive(Clone, Copy, Default)]
struct Moments {
    count: usize,
    nonzero: usize,
    /// How many values were the same as in the sample before.
    repeats: usize,
    sum: f64,
    squares: f64,
}

/// Values lie about `size` from `centre`.
#[derive(Clone, Copy)]
struct Scale {
    centre: f64,
    size: f64,
}

impl Moments {
    fn of(x: f64) -> Moments {
        Moments { count: 1, nonzero: usize::from(x != 0.0), repeats: 0, sum: x, squares: x * x }
    }

    fn add(&mut self, other: Moments) {
        self.count += other.count;
        self.nonzero += other.nonzero;
        self.repeats += other.repeats;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    fn rms(self) -> f64 {
        (self.squares / self.count as f64).sqrt()
    }

    fn mean(self) -> f64 {
        self.sum / self.count as f64
    }

    fn variance(self) -> f64 {
        (self.squares / self.count as f64 - self.mean().powi(2)).max(0.0)
    }

    fn is_telling(self) -> bool {
        self.nonzero >= LEAST_VALUES && self.nonzero as f64 >= LEAST_ACTIVE_SHARE * self.count as f64
    }

    /// One value that keeps coming may be small by chance, and a rare other one may lie near it.
    fn is_mostly_padding(self) -> bool {
        2 * self.repeats > self.count
    }

    /// If these values have an offset. `band_spread` is the pooled standard deviation of the places in their band.
    fn around_offset(self, band: Moments, band_spread: f64) -> Option<Scale> {
        let (centre, spread) = (self.mean(), self.variance().sqrt());
        if spread <= self.rms() * NOISE || self.is_mostly_padding() {
            return None;
        }
        if spread * LONE_OFFSET < self.rms() {
            return Some(Scale { centre, size: spread });
        }
        let is_shared = band_spread * SHARED_OFFSET < band.rms() && spread * SHARED_OFFSET < self.rms();
        is_shared.then_some(Scale { centre, size: band_spread })
    }
}

/// For each band, the pooled standard deviation of its elements' places.
fn spreads(places: &[Moments], bands: &[u32]) -> FxHashMap<u32, f64> {
    let mut variances = FxHashMap::<u32, Moments>::default();
    for (place, &band) in places.iter().zip(bands) {
        variances.entry(band).or_default().add(Moments::of(place.variance()));
    }
    variances.into_iter().map(|(band, variances)| (band, variances.mean().sqrt())).collect()
}

/// An element that is judged apart from its band.
#[derive(Clone, Copy)]
pub struct Apart {
    /// With its band, this says which elements are judged together.
    pub level: i32,
    /// Its errors are compared with its distance from this.
    pub centre: f64,
}

/// One item for each of `bands`, which has the band of each element. The samples hold whole repeats of those elements,
/// and `dims` are their last dimensions.
pub fn apart(samples: &[&[f32]], bands: &[u32], dims: &[i64], sees_offsets: bool) -> Vec<Option<Apart>> {
    let mut elements = vec![Moments::default(); bands.len()];
    let mut earlier: &[f32] = &[];
    for row in samples.iter().flat_map(|values| values.chunks(bands.len().max(1))) {
        for (at, &x) in row.iter().enumerate().take(bands.len()).filter(|(_, x)| x.is_finite()) {
            elements[at]
                .add(Moments { repeats: usize::from(earlier.get(at) == Some(&x)), ..Moments::of(x.into()) });
        }
        earlier = row;
    }
    // The moments of each element's place along a dimension, within its band.
    let along = |stride: usize, size: usize| {
        let place = |at: usize| (bands[at], at / stride % size);
        let mut places = FxHashMap::<_, Moments>::default();
        for (at, &moments) in elements.iter().enumerate() {
            places.entry(place(at)).or_default().add(moments);
        }
        Vec::from_iter((0..bands.len()).map(|at| places[&place(at)]))
    };
    let whole_bands = along(1, 1);
    let mut scales: Vec<Option<Scale>> = vec![None; bands.len()];
    let mut propose = |places: &[Moments], smaller: f64| {
        let spreads = spreads(places, bands);
        for (at, &place) in places.iter().enumerate().filter(|(_, place)| place.is_telling()) {
            let band = whole_bands[at];
            let small =
                (place.rms() * smaller < band.rms()).then(|| Scale { centre: 0.0, size: place.rms() });
            let offset = place.around_offset(band, spreads[&bands[at]]).filter(|_| sees_offsets);
            scales[at] =
                [scales[at], small, offset].into_iter().flatten().min_by(|a, b| a.size.total_cmp(&b.size));
        }
    };
    propose(&whole_bands, SMALLER_POSITION);
    let varying = elements.iter().map(|&it| if it.is_mostly_padding() { Moments::default() } else { it });
    propose(&Vec::from_iter(varying), SMALLER_ELEMENT);
    for (axis, &size) in dims.iter().enumerate().filter(|&(_, &size)| size > 1) {
        propose(&along(dims[axis + 1..].iter().product::<i64>() as usize, size as usize), SMALLER_POSITION);
    }
    let judged = |(scale, band): (Option<Scale>, Moments)| {
        let Scale { centre, size } = scale?;
        let level = (band.rms() / size).log(SMALLER_POSITION).floor() as i32;
        Some(Apart { level, centre })
    };
    scales.into_iter().zip(whole_bands).map(judged).collect()
}
