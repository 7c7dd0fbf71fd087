//! Eigenvalues and singular values, by Jacobi's rotations. In each round, row `i` of the upper half meets row `i` of
//! the lower half, all at once. Then the rows move on as in a round-robin tournament.

use super::factor::{norm, qr, reflected};
use crate::sort::greatest;
use crate::tensor::{T, concat};
use cwise_ir::Elem;

/// Convergence is quadratic, and takes about ten.
const MOST_SWEEPS: i64 = 60;

fn halves(x: T) -> [T; 2] {
    [x.slice(1, 0..x.size(1) / 2), x.slice(1, x.size(1) / 2..x.size(1))]
}

/// After one round fewer than there are rows, every two have met and each is back in its place.
fn next_round(x: T) -> T {
    let (n, half) = (x.size(1), x.size(1) / 2);
    if n == 2 {
        x
    } else {
        concat(
            &[0..1, half..half + 1, 1..half - 1, half + 1..n, half - 1..half].map(|rows| x.slice(1, rows)),
            1,
        )
    }
}

/// `x / |x|`, or 1 for 0.
fn phase(x: T) -> T {
    x.ne(0).select(x / x.abs(), 1)
}

fn epsilon(x: T) -> f64 {
    if x.real_elem() == Elem::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The rotations that make the Hermitian matrices `[[p, b], [b̄, q]]` diagonal.
#[derive(Clone, Copy)]
struct Rotation<'b> {
    sin: T<'b>,
    /// `1 - cos`. Adding small corrections loses less than multiplying by a cosine near 1.
    versine: T<'b>,
}

impl<'b> Rotation<'b> {
    fn new(p: T<'b>, q: T<'b>, b: T<'b>, is_needed: T<'b>) -> Self {
        let (gap, twice) = (q - p, b.abs() * 2);
        let tan = is_needed.select(twice / (gap.abs() + (gap * gap + twice * twice).sqrt()), 0);
        let secant = (tan * tan + 1).sqrt();
        Rotation {
            sin: phase(b) * (gap.lt(0).select(-tan, tan) / secant),
            versine: tan * tan / (secant * (secant + 1)),
        }
    }

    fn apply(self, x: T<'b>) -> T<'b> {
        let ([top, bottom], Rotation { sin, versine }) = (halves(x), self);
        concat(&[top - (versine * top + sin * bottom), bottom - (versine * bottom - sin.conj() * top)], 1)
    }
}

/// Plays rounds until a whole sweep needs no rotation. A round gives the new pair of matrices, and which rotations
/// were needed. The last result is 1 for a matrix that did not converge.
fn converge<'b>(start: [T<'b>; 2], round: impl Fn([T<'b>; 2]) -> ([T<'b>; 2], T<'b>)) -> [T<'b>; 3] {
    let (builder, n) = (start[0].builder, start[0].size(1));
    let flags = |value: u64| builder.constant(Elem::Bool, &[start[0].size(0), n / 2, 1], [value]);
    let end = builder.repeat_while(
        &[start[0], start[1], flags(1), builder.index(0)],
        |state| state[2].flat().reduce("or", 0, 0).reshape(&[]) & state[3].lt(MOST_SWEEPS),
        |state| {
            let swept = builder.repeat(n - 1, [state[0], state[1], flags(0)], |_, [a, v, has_moved]| {
                let ([a, v], was_needed) = round([a, v]);
                [a, v, has_moved | was_needed]
            });
            [&swept[..], &[state[3] + 1]].concat()
        },
    );
    [end[0], end[1], end[2].reduce("or", 0, 1).to(Elem::I32)]
}

/// The largest magnitude in each matrix, or 1 for a matrix of zeros.
fn scale(a: T) -> T {
    let largest = a.abs().reduce("maximum", 0, 2).reduce("maximum", 0, 1);
    largest.ne(0).select(largest, 1)
}

fn descending(column: T) -> T {
    greatest(column.reshape(&column.dims()[..2]), column.size(1)).reshape(&column.dims())
}

/// For the Hermitian matrix with this lower triangle: eigenvectors as columns, ascending eigenvalues, and the error.
pub fn eigen(lower: T) -> [T; 3] {
    let (n, depth) = (lower.size(1), lower.depth());
    let a = depth.gt(0).select(lower, depth.lt(0).select(lower.adjoint(), lower.re()));
    let (scale, half) = (scale(a), (n + 1) / 2);
    let a = (a / scale).pad(0, 1, 0, n % 2).pad(0, 2, 0, n % 2);
    let [a, vectors, error] = converge([a, a.identity(2 * half, n)], |[a, vectors]| {
        let ([p, q], b) = (halves(a.diagonal(0, 2 * half).re()), a.diagonal(half, half));
        let is_needed = b.abs().gt((p * q).abs().sqrt().max(epsilon(a)) * epsilon(a));
        let rotation = Rotation::new(p, q, b, is_needed);
        // What rounding leaves of the elements that were rotated away would never shrink.
        let rotated = a.depth().abs().ne(half).select(rotation.apply(rotation.apply(a).adjoint()), 0);
        ([next_round(next_round(rotated).adjoint()), next_round(rotation.apply(vectors))], is_needed)
    });
    let values = a.diagonal(0, n).re() * scale;
    let order = descending(-values);
    [vectors.take(1, order).adjoint(), values.take(1, order), error]
}

/// `U`, the descending singular values, `Vᴴ` and the error. With `is_full`, `U` and `V` are square.
pub fn singular(a: T, is_full: bool) -> [T; 4] {
    let (m, n) = (a.size(1), a.size(2));
    if m < n {
        let [u, values, v, error] = singular(a.adjoint(), is_full);
        return [v.adjoint(), values, u.adjoint(), error];
    }
    // Rotating the rows of `aᴴ` until they are orthogonal leaves `Σ Uᴴ`, and the same rotations make `Vᴴ`.
    let (scale, tolerance) = (scale(a), epsilon(a) * (m as f64).sqrt().max(2.0));
    let start = [(a / scale).adjoint().pad(0, 1, 0, n % 2), a.identity(n + n % 2, n)];
    let [rows, v, error] = converge(start, |[rows, v]| {
        let [top, bottom] = halves(rows);
        let (p, q, b) = (top.abs_squared().sum(2), bottom.abs_squared().sum(2), (top * bottom.conj()).sum(2));
        let is_needed = b.abs().gt(p.sqrt() * q.sqrt() * tolerance) & p.min(q).gt(epsilon(a).powi(3));
        let rotation = Rotation::new(p, q, b, is_needed);
        ([rows, v].map(|x| next_round(rotation.apply(x))), is_needed)
    });
    let values = norm(rows.slice(1, 0..n), 2);
    let (order, columns) = (descending(values), if is_full { m } else { n });
    // QR normalizes the columns, and supplies those that a low rank or a tall matrix leaves open.
    let [r, scales] = qr(rows.take(1, order).adjoint());
    let u = reflected(r, scales, columns) * phase(r.diagonal(0, n)).transposed().pad(1, 2, 0, columns - n);
    [u, values.take(1, order) * scale, v.take(1, order), error]
}
