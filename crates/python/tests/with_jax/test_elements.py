"""Element functions whose code depends on the operands' types and sizes, against the CPU backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def on_both(function, *arguments):
    with jax.enable_x64():
        for platform in ("cwise", "cpu"):
            placed = jax.device_put(arguments, jax.devices(platform)[0])
            yield jax.tree.leaves(jax.device_get(jax.jit(function)(*placed)))


def integers(dtype, seed):
    """Of every length. Neighbours are about as long, so that some vectors have only short ones."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    lengths = np.repeat(rng.integers(0, info.bits, 300), 32).astype(dtype)
    x = rng.integers(info.min, info.max, lengths.size, dtype, endpoint=True) >> lengths
    edges = np.array([0, 1, 2, info.max, info.max - 1, info.min, -1 if info.min else 3], dtype)
    return np.concatenate([x, rng.choice(edges, 499)])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_quotients_and_remainders_are_exact(dtype):
    x, y = integers(dtype, 0), integers(dtype, 1)
    info = np.iinfo(dtype)
    constants = [0, 1, 2, 3, 7, 64, 100, info.max, info.max // 2 + 1] + (
        [-1, -7, -8, info.min] if info.min else []
    )

    def divide(x, y):
        multiples = [x * y + step for step in np.array([0, 1, -1]).astype(dtype)]
        pairs = [(x, y), *((it, y) for it in multiples), *((x, np.array(c, dtype)) for c in constants)]
        return [(lax.div(a, b), lax.rem(a, b), a // b) for a, b in pairs]

    np.testing.assert_equal(*on_both(divide, x, y))


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_every_short_dividend(dtype):
    divisors = np.array([3, 5, 41, 47, 255, 257, 21845, 32767, 65535, -3]).astype(dtype)
    x = np.arange(1 << 16).astype(dtype)
    np.testing.assert_equal(
        *on_both(lambda x, y: ([x // it for it in divisors], x // y[:, None]), x, divisors)
    )


@pytest.mark.parametrize("dtype", INTEGERS[:4])
@pytest.mark.parametrize("shape", [(64,), (1000,), (9, 200)])
def test_narrow_integers_side_by_side(dtype, shape):
    x, y = (
        np.random.default_rng(seed).permutation(integers(dtype, seed))[: np.prod(shape)] for seed in (6, 7)
    )
    x, y = x.reshape(shape), np.where(np.arange(y.size) % 5, y, x).reshape(shape)
    other_sign = dtype[1:] if dtype[0] == "u" else "u" + dtype
    shifts = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    comparisons = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]
    functions = [
        *(lax.add, lax.sub, lax.min, lax.max, lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor),
        *(lambda x, y, f=f: jnp.where(f(x, y), x, ~y) for f in comparisons),
        *(lambda x, _, f=f, n=n: f(x, np.array(n, dtype)) for f in shifts for n in (1, 7, 9, 16)),
        lambda x, y: (x * np.array(-3).astype(dtype) + y * 117).astype(other_sign),
        lambda x, y: abs(x) - (-y),
        lambda x, y: (x > y) & ~y.astype(bool) | (x < 9) ^ (y == 0),
        lambda x, y: (x >= y).astype(dtype) + y[..., :1] - x[:1],
        lambda x, y: x[..., 1:] ^ y[..., :-1],
    ]
    # Apart, so that no two share a loop.
    apart = [lambda x, y, f=f: lax.cond(x.ravel()[0] == y.ravel()[0], f, f, x, y) for f in functions]
    np.testing.assert_equal(*on_both(lambda x, y: [f(x, y) for f in apart], x, y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_of_floats_one_at_a_time_and_together(dtype):
    edges = [0, -0.0, 0.1, 0.3, -0.7, 1, 2, 3, 1e-30, 2.0**24, 2.0**53, -1e30, np.inf, np.nan]
    x, y = np.array(np.meshgrid(edges, edges), dtype).reshape(2, -1)

    def remainders(x, y):
        return (
            lax.rem(x, y),
            lax.map(lambda pair: lax.rem(*pair), (x, y)),
            x % 0.25,
            lax.map(lambda x: x % 8, x),
        )

    np.testing.assert_equal(*on_both(remainders, x, y))


def test_long_integers_multiply_and_convert_exactly():
    def convert(x, y):
        return x * y, x.astype(float), y.astype("uint64").astype(float), (x * 0.375).astype("int64")

    np.testing.assert_equal(*on_both(convert, integers("int64", 2), integers("int64", 3)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [lax.lgamma, lax.digamma])
def test_gamma_functions(function, dtype):
    rng, epsilon = np.random.default_rng(4), np.finfo(dtype).eps
    roots = np.add.outer([1, 1.4616321449683622, 2], rng.uniform(-1, 1, 60) * np.geomspace(1e-15, 0.5, 60))
    edges = [0, -0.0, 1, 2, -1, -2, -1e30, 1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([roots.ravel(), edges, rng.uniform(0, 20, 999), np.geomspace(1e-30, 1e30, 200)])
    np.testing.assert_allclose(*on_both(function, x.astype(dtype)), rtol=16 * epsilon)
    # Beside the roots below zero, only the absolute error is small.
    x = rng.uniform(-30, 0, 999).astype(dtype)
    np.testing.assert_allclose(*on_both(function, x), rtol=16 * epsilon, atol=16 * np.finfo(float).eps)


@pytest.mark.parametrize("shape", [(7,), (16,), (1003,), (70, 301)])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_both_parts_of_complex_functions(shape, dtype):
    z, w = np.random.default_rng(5).standard_normal((2, *shape, 2)).view(complex)[..., 0].astype(dtype)

    def functions(z, w):
        stacked = jnp.stack([z.real, abs(z), w.imag], -1)
        return z / w, jnp.sqrt(z), jnp.exp(z.T), jnp.log(z) * w[..., :1], jnp.tanh(z), stacked

    for ours, theirs in zip(*on_both(functions, z, w), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=32 * np.finfo(dtype).eps, strict=True)
