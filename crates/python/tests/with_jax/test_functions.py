"""JAX's functions and their gradients, on cwise and on the CPU backend."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

MODULES = {"jnp": jnp, "jsp": jax.scipy, "lax": jax.lax, "nn": jax.nn, "np": np, "random": jax.random}
rng = np.random.default_rng(1)
square = rng.standard_normal((3, 3), np.float32)
VALUES = {
    "x": rng.standard_normal((3, 5), np.float32),
    "y": rng.standard_normal((3, 5), np.float32),
    "p": rng.uniform(0.1, 0.9, (3, 5)).astype(np.float32),
    "q": rng.uniform(1.2, 4, (3, 5)).astype(np.float32),
    "u": rng.standard_normal(7, np.float32),
    "v": rng.standard_normal(7, np.float32),
    "a": square + 2 * np.eye(3, dtype=np.float32),
    "s": square @ square.T + np.diag(np.float32([1, 2, 4])),
    "image": rng.standard_normal((1, 2, 5, 5), np.float32),
    "filters": rng.standard_normal((2, 2, 3, 3), np.float32),
    "z": (rng.standard_normal((3, 4)) + 1j * rng.standard_normal((3, 4))).astype(np.complex64),
    "edges": np.float32([0, -0.0, 0.5, -1.5, 2.5, 1e30, np.inf, -np.inf, np.nan]),
    "i": np.int32([3, -7, 0, 12, 5, -1, 2**31 - 1]),
    "j": np.int32([2, 0, 1, 5, 3, 3, 6]),
    "seed": np.uint32([7, 11]),
}


def each(pattern, names):
    return [pattern.replace("_(", name + "(") for name in names.split()]


# A case is an expression over VALUES. Signs and pivots that a factorization leaves open are taken out of it.
GROUPS = {
    "elementwise": [
        *each(
            "jnp._(x)",
            "abs cbrt square reciprocal exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh sinc",
        ),
        *each("jnp._(p)", "sqrt log log2 log10 log1p arcsin arccos arctanh deg2rad"),
        *each("jnp._(edges)", "sign floor ceil trunc rint isnan isinf signbit nan_to_num frexp"),
        *each(
            "jnp._(x, y)",
            "add subtract multiply divide mod fmod maximum fmin hypot arctan2 copysign logaddexp",
        ),
        *each("jnp._(x, y)", "floor_divide less isclose"),
        *each("jnp._(i, j)", "floor_divide remainder bitwise_xor left_shift right_shift gcd"),
        *each("jnp._(z)", "abs angle exp log sqrt tanh conj"),
        *each("nn._(x)", "relu gelu silu softplus elu softmax log_softmax standardize"),
        "jnp.arccosh(q)",
        "jnp.power(q, x)",
        "jnp.clip(x, -p, q)",
        "jnp.where(x > 0, x, y)",
        "jnp.ldexp(u, j)",
    ],
    "arrays": [
        *each(
            "jnp._(x, axis=1)",
            "sum prod mean std var min max argmin argmax cumsum cumprod median sort argsort",
        ),
        *each("jnp._(x, axis=0)", "flip diff nanmean ptp count_nonzero"),
        *each("jnp._(x)", "transpose tril triu trace diagonal rot90 cov"),
        *each("jnp._([x, y])", "concatenate stack hstack dstack"),
        *each("jnp._(u, v)", "dot outer convolve correlate polyval kron"),
        *each("jnp._(x, 2)", "roll tile repeat"),
        *each("jnp.fft._(z)", "fft ifft fft2"),
        *each("jnp.fft._(x)", "rfft irfft"),
        "jnp.matmul(a, x)",
        "jnp.einsum('ij,ik,kl->jl', x, a, y)",
        "jnp.cross(a, s)",
        "jnp.pad(x, 2, mode='reflect')",
        "jnp.take(u, j)",
        "jnp.take_along_axis(x, j[None, :3], axis=1)",
        "u.at[j].add(v)",
        "u.at[i].set(v, mode='drop')",
        "jnp.searchsorted(jnp.sort(u), v)",
        "jnp.bincount(j, u, length=7)",
        "jnp.unique(j, size=6)",
        "jnp.nonzero(j, size=7)",
        "jnp.vander(u, 3)",
        "jnp.linspace(u, v, 3)",
    ],
    "lax": [
        *each("lax._(p)", "rsqrt logistic erf erfc erf_inv"),
        *each("lax._(i)", "clz population_count bitwise_not"),
        *each("lax._(i, j)", "div rem shift_right_logical"),
        *each("lax._(u)", "cummax cumlogsumexp"),
        "lax.round(edges)",
        "lax.nextafter(lax.stop_gradient(x), lax.stop_gradient(y))",
        "lax.integer_pow(x, -3)",
        "lax.reduce_precision(x, 5, 4)",
        "lax.bitcast_convert_type(x, jnp.uint8)",
        "lax.convert_element_type(edges, jnp.int8)",
        "lax.convert_element_type(x, jnp.bfloat16)",
        "lax.top_k(x, 2)",
        "lax.sort_key_val(j, u)",
        "lax.pad(x, u[0], [(1, -1, 1), (0, 2, 0)])",
        "lax.slice(x, (0, 1), (3, 5), (2, 2))",
        "lax.dynamic_slice(x, (j[2], j[3]), (2, 3))",
        "lax.dynamic_update_slice(x, a, (j[1], j[2]))",
        "lax.select_n(j % 3, u, v, u * v)",
        "lax.conv(image, filters, (2, 1), 'SAME')",
        "lax.conv_general_dilated(image, filters[:, :1], (1, 1), [(1, 2), (0, 1)], (2, 1), (1, 2), None, 2)",
        "lax.reduce_window(image, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), 'SAME')",
        "lax.reduce_window(image, 0.0, lax.add, (1, 1, 3, 2), (1, 1, 1, 2), 'VALID')",
        "lax.cond(j[0] > 1, jnp.sin, jnp.cos, x)",
        "lax.switch(j[0], [jnp.sin, jnp.cos, jnp.exp], x)",
        "lax.scan(lambda c, row: (jnp.tanh(c * row), c), y[0], x)",
        "lax.fori_loop(0, 3, lambda k, c: c * p + k, x)",
        "lax.while_loop(lambda c: c.sum() < 99, lambda c: 2 * c + 1, j)",
        "lax.associative_scan(jnp.multiply, u)",
    ],
    "random": [
        *each(
            "random._(seed, (5,))",
            "bits uniform normal exponential gumbel laplace logistic cauchy rademacher",
        ),
        "random.split(seed, 3)",
        "random.fold_in(seed, j[0])",
        "random.bernoulli(seed, p)",
        "random.randint(seed, (5,), -3, 99)",
        "random.permutation(seed, u)",
        "random.categorical(seed, x)",
        "random.truncated_normal(seed, -p, q)",
    ],
    "scipy": [
        *each("jsp.special._(q)", "gammaln digamma i0e i1e entr"),
        *each("jsp.special._(p)", "logit ndtr logsumexp"),
        *each("jsp.special._(p, q)", "xlogy xlog1py rel_entr"),
        *each("jsp.stats._(x, y, q)", "norm.logpdf laplace.cdf cauchy.pdf logistic.sf"),
        "jsp.signal.convolve2d(x, a)",
        "jsp.integrate.trapezoid(x, y)",
        "jsp.fft.dct(u)",
        "jsp.linalg.toeplitz(u)",
        "jsp.linalg.block_diag(a, x)",
    ],
    "linalg": [
        *each("jnp.linalg._(a)", "det slogdet inv norm qr"),
        *each("jnp.linalg._(s)", "cholesky eigvalsh"),
        "jnp.linalg.solve(a, x)",
        "jnp.linalg.matrix_power(a, 3)",
        "jnp.linalg.pinv(x)",
        "jnp.linalg.svdvals(z)",
        "[it**2 for it in jnp.linalg.eigh(s)]",
        "[it**2 for it in jnp.linalg.svd(x, full_matrices=False)]",
        "jsp.linalg.lu(a)",
        "jsp.linalg.solve_triangular(s, x, lower=True)",
        "jsp.linalg.cho_solve((s, False), x)",
        "lax.linalg.tridiagonal_solve(p[0].at[0].set(0), q[0] + 2, p[1].at[4].set(0), x.T)",
    ],
}


@functools.cache
def with_gradients(case):
    """A jitted function, so that both backends share its trace, and the values that it takes."""
    code = compile(case, case, "eval")
    values = {name: VALUES[name] for name in code.co_names if name in VALUES}
    code_of_lambdas = [it for it in code.co_consts if hasattr(it, "co_names")]
    values |= {name: VALUES[name] for it in code_of_lambdas for name in it.co_names if name in VALUES}
    varying = {name for name, value in values.items() if value.dtype.kind in "fc" and name != "edges"}

    def cotangent(y):
        if not jnp.issubdtype(y.dtype, jnp.inexact):
            return np.zeros(y.shape, jax.dtypes.float0)
        return np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)

    def both(values):
        chosen = {name: values[name] for name in varying}
        results, pull = jax.vjp(lambda chosen: eval(code, MODULES | values | chosen), chosen)
        return results, pull(jax.tree.map(cotangent, results))

    return jax.jit(both), values


@functools.cache
def on_the_cpu(group):
    functions, values = zip(*map(with_gradients, GROUPS[group]))
    values = jax.device_put(values, jax.devices("cpu")[0])
    results = jax.jit(lambda values: [f(it) for f, it in zip(functions, values)])(values)
    return dict(zip(GROUPS[group], results))


def test_there_are_enough_cases():
    assert len({case for cases in GROUPS.values() for case in cases}) >= 200


@pytest.mark.parametrize("group, case", [(group, case) for group, cases in GROUPS.items() for case in cases])
def test_a_function_and_its_gradients_match_the_cpu_backend(group, case):
    function, values = with_gradients(case)
    found, wanted = jax.tree.leaves(function(values)), jax.tree.leaves(on_the_cpu(group)[case])
    assert len(found) == len(wanted) > 0
    for ours, theirs in zip(found, wanted):
        assert (ours.device.platform, theirs.device.platform) == ("cwise", "cpu")
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if ours.dtype.kind in "fc":
            scale = np.abs(theirs[np.abs(theirs) < 1e6]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 * scale, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
