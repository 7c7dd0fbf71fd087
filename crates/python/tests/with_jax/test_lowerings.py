"""The primitives for which JAX has one rule for `cpu`, and another for a platform that it does not know."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify


def on_both(function, *arguments):
    for platform in ("cwise", "cpu"):
        with jax.default_device(jax.devices(platform)[0]):
            yield jax.device_get(jax.jit(function)(*arguments))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("size", [2, 4, 30])
def test_a_tridiagonal_solve_exchanges_rows(dtype, size):
    rng = np.random.default_rng(size)
    below, above, b = (rng.uniform(1, 1.1, (3, size)).astype(dtype) for _ in range(3))
    below[:, 0] = above[:, -1] = 0
    diagonal = np.array([[0], [1e-9], [3]], dtype).repeat(size, 1)
    dense = [
        np.diag(d) + np.diag(lo[1:], -1) + np.diag(up[:-1], 1) for lo, d, up in zip(below, diagonal, above)
    ]
    found = lax.linalg.tridiagonal_solve(below, diagonal, above, b[..., None])
    np.testing.assert_allclose(found, np.linalg.solve(dense, b[..., None]), atol=1e-5)


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME").sum()


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda z: lax.linalg.tridiagonal_solve(z, z, z, z[:, None] + 1), np.zeros(3, np.float32)),
        (lambda z: lax.linalg.tridiagonal_solve(z, z, z, z[:, None]), np.zeros(0, np.float32)),
        (lambda a: (lax.linalg.lu(a)[0], jnp.linalg.eigvalsh(a)), np.zeros((0, 0), np.float32)),
        (jax.grad(pooled), np.float32([-np.inf, -np.inf, 1, 2, np.nan, 3, np.nan])),
        (lambda x: (checkify.debug_check(x > 0, "only under checkify"), x)[1], np.float32(-1)),
    ],
)
def test_awkward_arguments_give_what_the_cpu_does(function, argument):
    np.testing.assert_equal(*on_both(function, argument))
