"""Special functions in plain JAX, so they run on any backend."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

# From here on, this many terms of Hankel's expansion are exact in float64.
_FAR, _TERMS = 25, 20


def _as_float(name: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if jnp.iscomplexobj(x):
        raise TypeError(f"{name} takes real numbers, not {x.dtype}")
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def _hankel(order: int, x: Array) -> Array:
    """J0 or J1 of a large x."""
    terms = [1.0]
    for k in range(1, _TERMS):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    step = -1 / (x * x)
    p, q = (
        functools.reduce(lambda total, term: total * step + term, terms[k::2][::-1], 0 * step) for k in (0, 1)
    )
    # Subtracting the phase from x would round it.
    plus, minus = jnp.sin(x) + jnp.cos(x), jnp.sin(x) - jnp.cos(x)
    cos, sin = (minus, -plus) if order else (plus, minus)
    return (p * cos - q / x * sin) * lax.rsqrt(x) / math.sqrt(math.pi)


def _upwards(n: int, x: Array) -> Array:
    """The recurrence is stable in this direction while the order is below x."""
    if n < 2:
        return _hankel(n, x)

    def step(k: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return pair[1], 2 * k / x * pair[1] - pair[0]

    return lax.fori_loop(1, n, step, (_hankel(0, x), _hankel(1, x)))[1]


def _downwards(n: int, x: Array, limit: int) -> Array:
    """Miller's method for x up to `limit`, on the ratios J(k) / J(k - 1), which cannot overflow.

    `total` and `wanted` are 2 J(2) + 2 J(4) + ... and J(n), from k on and over J(k - 1). With J(0), the first is 1.
    """
    top = limit + int(12 * limit ** (1 / 3)) + 4

    def step(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (ratio, total, wanted), k = state, top - i
        divisor = 2 * k - x * ratio
        ratio = x / jnp.where(divisor == 0, jnp.finfo(x.dtype).eps, divisor)
        return ratio, ratio * (total + 2 * (1 - k % 2)), jnp.where(k <= n, wanted * ratio, wanted)

    zero = jnp.zeros_like(x)
    _, total, wanted = lax.fori_loop(0, top, step, (zero, zero, jnp.ones_like(x)))
    return wanted / (1 + total)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _bessel(n: int, x: Array) -> Array:
    order, size = abs(n), jnp.abs(x).astype(jnp.promote_types(x.dtype, np.float32))
    limit = max(order, _FAR)
    far = _upwards(order, jnp.clip(size, limit, jnp.finfo(size.dtype).max))
    y = jnp.where(size > limit, far, _downwards(order, jnp.minimum(size, limit), limit))
    y = jnp.where(jnp.isinf(size), 0, y).astype(x.dtype)
    return jnp.where(jnp.signbit(x) != (n < 0), -y, y) if n % 2 else y


@_bessel.defjvp
def _bessel_jvp(n: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    slope = (_bessel(n - 1, x) - _bessel(n + 1, x)) / 2 if n else -_bessel(1, x)
    return _bessel(n, x), slope * dx


def jn(n: int, x: ArrayLike) -> Array:
    """Bessel's function of the first kind. The order is a Python integer, and the cost is linear in it."""
    return _bessel(operator.index(n), _as_float("jn", x))


def j0(x: ArrayLike) -> Array:
    """Bessel's function of the first kind and order 0."""
    return _bessel(0, _as_float("j0", x))


def j1(x: ArrayLike) -> Array:
    """Bessel's function of the first kind and order 1."""
    return _bessel(1, _as_float("j1", x))


@jax.jit
def logb(x: ArrayLike) -> Array:
    """The whole part of log2(|x|), rounded down and exact, as a float. That of 0 is -inf."""
    x = _as_float("logb", x)
    wide = x if x.dtype.itemsize > 1 else x.astype(np.float32)
    info = jnp.finfo(wide.dtype)
    # Some backends take subnormal floats for zeros, so this reads the bits.
    bits = lax.bitcast_convert_type(wide, np.dtype(f"i{wide.dtype.itemsize}")) & (2 ** (info.bits - 1) - 1)
    field = bits >> info.nmant
    biased = jnp.where(field == 0, info.bits - info.nmant - lax.clz(bits), field)
    y = jnp.where(bits == 0, -jnp.inf, (biased + (info.minexp - 1)).astype(wide.dtype))
    return lax.stop_gradient(jnp.where(jnp.isfinite(wide), y, jnp.abs(wide)).astype(x.dtype))


@jax.jit
def ilog10(x: ArrayLike) -> Array:
    """The log10 of integers, rounded down and exact, as int32. It is -1 where x is not positive."""
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise TypeError(f"ilog10 takes integers, not {x.dtype}")
    powers = [np.array(10**k, x.dtype) for k in range(len(str(jnp.iinfo(x.dtype).max)))]
    return functools.reduce(operator.add, [(x >= power).astype(np.int32) for power in powers]) - 1
