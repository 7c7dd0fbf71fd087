"""`cwise.jax`, and the guide."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import cwise.jax

GUIDE = Path(__file__).parents[4] / "docs/jax.md"


def test_the_guide_runs(tmp_path):
    def blocks(language):
        return "\n".join(re.findall(f"```{language}\n(.*?)```", GUIDE.read_text(), re.DOTALL))

    environment = os.environ | {"JAX_PLATFORMS": "cwise"}
    del environment["JAX_NUM_CPU_DEVICES"]
    subprocess.run([sys.executable, "-c", blocks("python")], cwd=tmp_path, env=environment, check=True)
    (tmp_path / "main.c").write_text(blocks("c"))
    subprocess.run(["cc", "main.c", "smallest.o"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == b"1.50\n"


def test_compile_takes_trees_and_any_target(tmp_path):
    shape = jax.ShapeDtypeStruct((2, 3), np.float32)
    output = tmp_path / "net"
    cwise.jax.compile(
        lambda p, unused: p["w"] * p["b"], {"w": shape, "b": 1.0}, 2, output=output, target="aarch64-linux"
    )
    assert output.with_suffix(".o").read_bytes()[18] == 183  # ELF's number for ARM64
    assert re.search(r"\bp_b\b.*\bp_w\b.*\bunused\b", output.with_suffix(".h").read_text(), re.DOTALL)
    with pytest.raises(cwise.Error, match="no name"):
        cwise.jax.compile(lambda x: x, shape)


@pytest.mark.parametrize("dtype, error", [(np.float32, 2e-6), (np.float64, 2e-14)])
@pytest.mark.parametrize("platform, n", [("cpu", 3), *[("cwise", n) for n in (0, 1, 2, -7, 40, 150)]])
def test_bessel_functions_match_scipy(platform, n, dtype, error):
    x = np.concatenate([np.linspace(-30, 200, 2301), np.geomspace(1e-20, 1e7, 99), special.jn_zeros(0, 9)])
    x = x.astype(dtype)
    function = {0: cwise.jax.j0, 1: cwise.jax.j1}.get(n, lambda x: cwise.jax.jn(n, x))
    with jax.enable_x64(dtype == np.float64):
        found = np.asarray(
            function(jax.device_put(np.append(x, dtype([np.inf, np.nan])), jax.devices(platform)[0]))
        )
    assert found.dtype == dtype
    assert_array_equal(found[-2:], [0, np.nan])
    wanted = special.jv(n, x.astype(float))
    # Far out, SciPy's own error in high orders is above the limit.
    wanted[x > 1000] = [mpmath.besselj(n, float(it)) for it in x[x > 1000]]
    assert_allclose(found[:-2], wanted, rtol=0, atol=error)
    # Before the first zero, small values are accurate too.
    rising = (np.abs(x) < abs(n)) & (np.abs(wanted) > 1e-30)
    assert_allclose(found[:-2][rising], wanted[rising], rtol=20 * error)


@pytest.mark.parametrize("n", [0, 1, 4])
def test_bessel_functions_have_derivatives(n):
    x = np.float32([0, 0.5, -3, 24.9, 60])
    slope = jax.grad(lambda x: cwise.jax.jn(n, x))
    found = jax.jit(jax.vmap(jax.value_and_grad(slope)))(x)
    assert_allclose(found, [special.jvp(n, x.astype(float), k) for k in (1, 2)], rtol=0, atol=2e-6)


@pytest.mark.parametrize("platform", ["cwise", "cpu"])
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_logb_is_exact(platform, dtype):
    info = jnp.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(dtype)
    x = np.concatenate([powers, -np.nextafter(powers[1:], dtype(0))])
    wanted = [math.frexp(it)[1] - 1 for it in x.astype(float)] + [-np.inf, np.inf, np.nan]
    x = np.append(x, np.array([0, -np.inf, np.nan], dtype))
    with jax.enable_x64():
        found = np.asarray(cwise.jax.logb(jax.device_put(x, jax.devices(platform)[0])))
    assert found.dtype == dtype
    assert_array_equal(found.astype(float), wanted)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_ilog10_is_exact(dtype):
    info = np.iinfo(dtype)
    x = [info.min, info.max, *(10**k - less for k in range(20) for less in (0, 1) if 10**k <= info.max)]
    with jax.enable_x64():
        assert cwise.jax.ilog10(np.array(x, dtype)).tolist() == [
            len(str(it)) - 1 if it > 0 else -1 for it in x
        ]
    with pytest.raises(TypeError, match="integers"):
        cwise.jax.ilog10(1.5)
