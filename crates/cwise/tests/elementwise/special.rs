//! The errors of the real functions that are formulas. `--nocapture` prints them, and `CWISE_SAMPLES` sets how many
//! arguments each gets.

use crate::{ENGINES, apply, list, numbers, ulp};
use cwise::Engine;
use cwise_ir::Elem;
use fastrand::Rng;

fn arguments(elem: Elem) -> Vec<f64> {
    let count = std::env::var("CWISE_SAMPLES").map_or(4000, |count| count.parse().unwrap());
    let sizes =
        [0.0, 5e-324, 1e-45, 0.5, 1.0, 2.0, 3.0, 89.0, 710.0, 1e15, f32::MAX.into(), f64::MAX, f64::INFINITY];
    let mut rng = Rng::with_seed(1);
    let sample = |i: usize| match i % 6 {
        0 if elem == Elem::F32 => f32::from_bits(rng.u32(..)).into(),
        0 => f64::from_bits(rng.u64(..)),
        1 => 1.0 + (rng.f64() - 0.5) * 0.5f64.powi(rng.i32(0..50)),
        n => (rng.f64() * 2.0 - 1.0) * [0.1, 1.0, 5.0, 100.0][n - 2],
    };
    let all: Vec<f64> =
        sizes.iter().flat_map(|&x| [x, -x]).chain([f64::NAN]).chain((0..count).map(sample)).collect();
    numbers(&list(elem, &all))
}

/// By bisection on the bits.
fn inverse_erf(x: f64) -> f64 {
    let a = x.abs();
    if a >= 1.0 || a.is_nan() {
        return if a == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let is_below = |y: f64| if a < 0.5 { libm::erf(y) <= a } else { libm::erfc(y) >= 1.0 - a };
    let raise =
        |bits: u64, bit: u32| if is_below(f64::from_bits(bits | 1 << bit)) { bits | 1 << bit } else { bits };
    f64::from_bits((0..63).rev().fold(0, raise)).copysign(x)
}

/// The op, its reference, and the errors allowed in f32 and f64. The reference's own error counts in f64.
type Case = (&'static str, fn(f64) -> f64, [f64; 2]);

const CASES: &[Case] = &[
    ("chlo.asin", libm::asin, [3.0, 3.0]),
    ("chlo.acos", libm::acos, [3.0, 3.0]),
    ("chlo.atan", libm::atan, [2.0, 2.0]),
    ("chlo.asinh", libm::asinh, [3.0, 3.0]),
    ("chlo.acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, [3.0, 3.0]),
    ("chlo.atanh", libm::atanh, [3.0, 3.0]),
    ("chlo.sinh", libm::sinh, [3.0, 3.0]),
    ("chlo.cosh", libm::cosh, [3.0, 3.0]),
    ("chlo.erf_inv", inverse_erf, [3.0, 5.0]),
    ("chlo.lgamma", libm::lgamma, [1.0, 8.0]),
    ("cwise.log10", libm::log10, [1.0, 3.0]),
    ("cwise.rint", libm::rint, [0.0, 0.0]),
    (
        "cwise.logb",
        |x| if x.is_finite() && x != 0.0 { libm::ilogb(x).into() } else { x.abs().ln() },
        [0.0, 0.0],
    ),
];

#[test]
fn functions_are_as_exact_as_stated() {
    let mut misses = vec![];
    for (elem, column) in [(Elem::F32, 0), (Elem::F64, 1)] {
        for (op, exact, limits) in CASES {
            let mut xs = arguments(elem);
            // Beside its negative zeros, only the absolute error of lgamma is small.
            xs.retain(|&x| !(*op == "chlo.lgamma" && elem == Elem::F64 && (-20.0..-0.5).contains(&x)));
            let found = numbers(&apply(op, &[list(elem, &xs)], Engine::Native));
            let errors = xs.iter().zip(found).map(|(&x, found)| (ulp(elem, found, exact(x)), x));
            let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{op} in {elem}: {error:.2} ULP at {x:e}");
            misses.extend((error > limits[column]).then_some((op, elem, error, x)));
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn bessel_functions_have_small_absolute_errors() {
    let xs: Vec<f64> = arguments(Elem::F64).into_iter().filter(|x| x.is_nan() || x.abs() < 1e300).collect();
    for n in [0, 1, 2, -3, 30] {
        let op = if matches!(n, 0 | 1) { format!("cwise.j{n}") } else { format!("cwise.jn {{n = {n}}}") };
        for (&x, found) in xs.iter().zip(numbers(&apply(&op, &[list(Elem::F64, &xs)], Engine::Native))) {
            let exact = libm::jn(n, x);
            let allowed = if x.abs() < 1.0 { 1e-13 * exact.abs() + 1e-300 } else { 3e-15 };
            assert!(
                (found - exact).abs() <= allowed || x.is_nan() && found.is_nan(),
                "{op} of {x:e} is {found:e}"
            );
        }
    }
}

/// Computed with mpmath, at 30 digits.
const KNOWN: &[(&str, &[f64], f64)] = &[
    ("chlo.digamma", &[0.001], -1000.5755719318103),
    ("chlo.digamma", &[1.0], -0.5772156649015329),
    ("chlo.digamma", &[7.5], 1.9467574842460869),
    ("chlo.digamma", &[1000000000.0], 20.723265836446412),
    ("chlo.digamma", &[-2.25], 4.158583564657972),
    ("chlo.zeta", &[2.0, 1.0], 1.6449340668482264),
    ("chlo.zeta", &[1.001, 0.5], 1001.9648639703559),
    ("chlo.zeta", &[40.0, 3.0], 8.225346069033828e-20),
    ("chlo.zeta", &[3.0, -20.5], 0.0011331449598188984),
    ("chlo.zeta", &[4.0, -0.25], 259.2938854224751),
    ("chlo.zeta", &[2.5, 1000000000000.0], 6.666666666671667e-19),
    ("chlo.polygamma", &[0.0, 3.0], 0.9227843350984671),
    ("chlo.polygamma", &[1.0, 0.5], 4.934802200544679),
    ("chlo.polygamma", &[2.0, -3.3], 68.76944547748523),
    ("chlo.polygamma", &[6.0, 40.0], -3.155817955236394e-08),
    ("chlo.bessel_i1e", &[1e-05], 4.999950000312499e-06),
    ("chlo.bessel_i1e", &[-3.0], -0.19682671329730086),
    ("chlo.bessel_i1e", &[19.9], 0.0877171021317061),
    ("chlo.bessel_i1e", &[20.1], 0.08729685184320159),
    ("chlo.bessel_i1e", &[1000000.0], 0.0003989421307980308),
    ("cwise.igamma", &[0.5, 0.01], 0.1124629160182849),
    ("cwise.igamma", &[3.0, 2.0], 0.32332358381693654),
    ("cwise.igamma", &[3.0, 9.0], 0.9937678048936227),
    ("cwise.igamma", &[50.0, 20.0], 1.245892607971938e-08),
    ("cwise.igammac", &[0.5, 30.0], 9.485737571073848e-15),
    ("cwise.igammac", &[3.0, 2.0], 0.6766764161830635),
    ("cwise.igammac", &[1.0, 2.0], 0.1353352832366127),
    ("cwise.igammac", &[50.0, 70.0], 0.005140502458505894),
    ("chlo.lgamma", &[-2.5], -0.05624371649767405),
    ("chlo.digamma", &[-3.0], f64::NAN),
    ("chlo.digamma", &[f64::INFINITY], f64::INFINITY),
    ("chlo.zeta", &[1.0, 2.0], f64::INFINITY),
    ("chlo.zeta", &[0.5, 2.0], f64::NAN),
    ("chlo.zeta", &[2.5, -0.5], f64::NAN),
    ("chlo.zeta", &[2.0, f64::INFINITY], 0.0),
    ("chlo.bessel_i1e", &[f64::INFINITY], 0.0),
    ("cwise.j0", &[f64::INFINITY], 0.0),
    ("cwise.igamma", &[2.0, 0.0], 0.0),
    ("cwise.igamma", &[2.0, f64::INFINITY], 1.0),
    ("cwise.igammac", &[2.0, -1.0], f64::NAN),
];

#[test]
fn special_functions_have_their_known_values() {
    for (engine, &(op, arguments, exact)) in
        ENGINES.into_iter().flat_map(|e| KNOWN.iter().map(move |row| (e, row)))
    {
        let inputs: Vec<_> = arguments.iter().map(|&x| list(Elem::F64, &[x])).collect();
        let found = numbers(&apply(op, &inputs, engine))[0];
        let is_near = exact.is_finite() && (found - exact).abs() <= 1e-13 * exact.abs();
        assert!(
            is_near || ulp(Elem::F64, found, exact) == 0.0,
            "{op} of {arguments:?} is {found:e}, not {exact:e}"
        );
    }
}

#[test]
fn scaling_and_stepping_are_exact() {
    for elem in [Elem::F32, Elem::F64] {
        let (xs, mut rng) = (arguments(elem), Rng::with_seed(2));
        let powers: Vec<f64> = xs.iter().map(|_| (rng.i32(-2300..2300) >> rng.u32(..4)).into()).collect();
        let targets: Vec<f64> = xs.iter().map(|_| xs[rng.usize(..27)]).collect();
        let scaled =
            numbers(&apply("cwise.ldexp", &[list(elem, &xs), list(Elem::I32, &powers)], Engine::Native));
        let stepped =
            numbers(&apply("chlo.next_after", &[list(elem, &xs), list(elem, &targets)], Engine::Native));
        for (i, &x) in xs.iter().enumerate() {
            let exact = numbers(&list(elem, &[libm::scalbn(x, powers[i] as i32)]))[0];
            assert_eq!(ulp(elem, scaled[i], exact), 0.0, "{x:e} times 2^{}", powers[i]);
            let next = match elem {
                Elem::F32 => libm::nextafterf(x as f32, targets[i] as f32).into(),
                _ => libm::nextafter(x, targets[i]),
            };
            assert_eq!(ulp(elem, stepped[i], next), 0.0, "from {x:e} to {:e}", targets[i]);
        }
    }
}

#[test]
fn logarithms_are_exact_at_powers() {
    let whole: Vec<f64> = (-300..=308).map(f64::from).collect();
    let tens: Vec<f64> = whole.iter().map(|n| format!("1e{n}").parse().unwrap()).collect();
    assert_eq!(numbers(&apply("cwise.log10", &[list(Elem::F64, &tens)], Engine::Native)), whole);
    for elem in [Elem::I8, Elem::I32, Elem::UInt(32), Elem::I64, Elem::UInt(64)] {
        let powers = (0..=64).map(|n| 1i128 << n).chain((0..20).map(|n| 10i128.pow(n)));
        let bits = powers.flat_map(|n| [n - 1, n, -n]).map(|n| n as u64).collect::<Vec<_>>();
        let input = cwise_ir::Dense::from_bits(elem, &[bits.len() as i64], bits.iter().copied());
        for (op, base) in [("cwise.ilog2", 2), ("cwise.ilog10", 10)] {
            let found = apply(op, std::slice::from_ref(&input), Engine::Native).bits();
            for (&n, found) in bits.iter().zip(found) {
                let exact = elem.decode_integer(n).checked_ilog(base).map_or(u64::MAX, u64::from);
                assert_eq!(elem.decode_integer(found), elem.decode_integer(exact), "{op} of {n} in {elem}");
            }
        }
    }
}
