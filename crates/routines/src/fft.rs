//! Fourier transforms, as Stockham's stages of small matrix products.
//!
//! A signal is a tensor `[2, n, columns]`: the real parts, then the imaginary ones, of columns of length `n`.

use crate::Site;
use crate::tensor::{T, concat};
use cwise_ir::{Result, ensure};
use std::f64::consts::FRAC_PI_2;

/// The largest factor that a stage takes when it has the choice.
const RADIX: i64 = 16;
/// A length with a prime factor above this goes through a convolution.
const LARGEST_PRIME: i64 = 127;
/// The tables of roots are made at compile time, and are a few times as long as the transform.
const LONGEST: i64 = 1 << 26;

/// The cosine and sine of `k / n` of a turn. They are exact at the quarters.
fn root(k: i64, n: i64) -> [f64; 2] {
    let fourths = 4 * k.rem_euclid(n);
    let quarter = (2 * fourths + n) / (2 * n);
    let (sin, cos) = libm::sincos(FRAC_PI_2 * (fourths - quarter * n) as f64 / n as f64);
    [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarter as usize % 4]
}

/// Multiplies each row by a complex number.
fn times(z: T, factors: impl Iterator<Item = [f64; 2]>) -> T {
    let ((re, im), n): ((Vec<f64>, Vec<f64>), _) = (factors.map(|[re, im]| (re, im)).unzip(), z.size(1));
    let crossed = z.builder.table(z.elem(), &[2, n, 1], im.iter().map(|x| -x).chain(im.iter().copied()));
    z * z.builder.table(z.elem(), &[n, 1], re) + z.reverse(&[0]) * crossed
}

/// `Σ z[j] exp(sign 2πi jk / n)` for each `k`.
fn transform(z: T, sign: i64) -> T {
    let (n, columns) = (z.size(1), z.size(2));
    let Some(radix) = (2..=RADIX).rev().chain(RADIX..=LARGEST_PRIME).find(|radix| n % radix == 0) else {
        return if n == 1 { z } else { by_convolution(z, sign) };
    };
    let rest = n / radix;
    let entry = |row: i64, column: i64| {
        let [cos, sin] = root(sign * row * column, radix);
        [[cos, -sin], [sin, cos]][(row / radix) as usize][(column / radix) as usize]
    };
    let entries = (0..2 * radix).flat_map(|row| (0..2 * radix).map(move |column| entry(row, column)));
    let matrix = z.builder.table(z.elem(), &[2 * radix; 2], entries);
    let mixed = matrix.dot(z.reshape(&[2 * radix, rest * columns])).reshape(&z.dims());
    if rest == 1 {
        return mixed;
    }
    let twiddled = times(mixed, (0..n).map(|i| root(sign * (i / rest) * (i % rest), n)));
    let shorter = twiddled.reshape(&[2, radix, rest, columns]).transpose(&[0, 2, 1, 3]);
    transform(shorter.reshape(&[2, rest, radix * columns]), sign).reshape(&z.dims())
}

/// Bluestein's way: `2jk = j² + k² - (k - j)²`, so the transform is a convolution with a chirp.
fn by_convolution(z: T, sign: i64) -> T {
    let n = z.size(1);
    let length = (2 * n as u64 - 1).next_power_of_two() as i64;
    let chirp = |sign: i64| (0..n).map(move |j| root(sign * j * j, 2 * n));
    let mut filter = vec![[0.0; 2]; length as usize];
    for (j, value) in (0..n).zip(chirp(-sign)) {
        (filter[j as usize], filter[((length - j) % length) as usize]) = (value, value);
    }
    let response = spectrum(&filter).into_iter().map(|value| value.map(|part| part / length as f64));
    let product = times(transform(times(z, chirp(sign)).pad(0, 1, 0, length - n), -1), response);
    times(transform(product, 1).slice(1, 0..n), chirp(sign))
}

/// The forward transform of a table whose length is a power of two.
fn spectrum(x: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let (n, mut x) = (x.len(), x.to_vec());
    let roots: Vec<[f64; 2]> = (0..n as i64 / 2).map(|k| root(-k, n as i64)).collect();
    for stride in (0..n.ilog2()).map(|level| 1 << level) {
        let previous = x.clone();
        for (i, ([a, b], [c, d])) in previous.iter().zip(&previous[n / 2..]).enumerate() {
            let (start, [cos, sin]) = (i - i % stride, roots[i - i % stride]);
            x[i + start] = [a + c, b + d];
            x[i + start + stride] = [(a - c) * cos - (b - d) * sin, (a - c) * sin + (b - d) * cos];
        }
    }
    x
}

/// Transforms dimension `d` of the real and imaginary parts.
fn along<'b>(parts: [T<'b>; 2], d: usize, sign: i64) -> [T<'b>; 2] {
    let parts = T::by_columns(&parts, d, |parts| {
        let dims = parts[0].dims();
        let z = transform(concat(parts, 0).reshape(&[2, dims[0], dims[1]]), sign);
        [0..1, 1..2].map(|part| z.slice(0, part).reshape(&dims)).to_vec()
    });
    [parts[0], parts[1]]
}

pub fn fft<'b>(op: &Site<'b>) -> Result<Vec<T<'b>>> {
    let (x, lengths, kind) = (op.operands[0], op.ints("fft_length"), op.str("fft_type"));
    let (first, last) = (x.rank() - lengths.len(), x.rank() - 1);
    let n = if kind == "IRFFT" { op.result(0).1[last] } else { x.size(last) };
    let sizes = [&x.dims()[first..last], &[n]].concat();
    ensure!(sizes.iter().all(|&size| size <= LONGEST), "a length of more than {LONGEST} is not supported");
    let sign = if kind.starts_with('I') { 1 } else { -1 };
    let leading = |parts| (first..last).fold(parts, |parts, d| along(parts, d, sign));
    let scaled = |part: T<'b>| part / sizes.iter().product::<i64>();
    let parts = [x.re(), x.im()];
    let [re, im] = match kind {
        "FFT" => leading(along(parts, last, sign)),
        "IFFT" => leading(along(parts, last, sign)).map(scaled),
        "RFFT" => leading(along(parts, last, sign).map(|part| part.slice(last, 0..n / 2 + 1))),
        _ => {
            // The half that is left out mirrors the other, conjugated.
            let ([re, im], mirror) =
                (leading(parts), |part: T<'b>| part.slice(last, 1..(n + 1) / 2).reverse(&[last as i64]));
            let whole = [concat(&[re, mirror(re)], last), concat(&[im, -mirror(im)], last)];
            return Ok(vec![scaled(along(whole, last, sign)[0])]);
        }
    };
    Ok(vec![re.with_im(im)])
}
