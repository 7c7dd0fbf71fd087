"""Diffrax with its default checks, in memory and as an object."""

import ctypes
import subprocess

import diffrax
import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

import cwise.jax


def decay(end):
    term = diffrax.ODETerm(lambda t, y, _: jnp.cos(t) * y)
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-6)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, end, 0.1, 1.0, stepsize_controller=controller, max_steps=64
    ).ys[0]


def test_a_solve_and_its_gradient_are_right_and_a_failure_is_raised():
    run = equinox.filter_jit(jax.value_and_grad(decay))
    wanted = np.exp(np.sin(2)) * np.array([1, np.cos(2)])
    np.testing.assert_allclose(run(jnp.float32(2)), wanted, rtol=1e-3)
    with pytest.raises(equinox.EquinoxRuntimeError, match="maximum number of solver steps"):
        run(jnp.float32(1000))


def as_object(function, folder):
    """Gives the status, its message and the result for a number."""
    cwise.jax.compile(function, np.float32(0), output=folder / "model")
    (folder / "main.c").write_text("""#include "model.h"
        static _Alignas(64) unsigned char arena[MODEL_ARENA_BYTES];
        const char *run(float x, float *y) {
            model_init(arena);
            int status = model_call(&x, y, arena, 0);
            return status ? model_error(status) : 0;
        }""")
    subprocess.run(["cc", "-shared", "-fPIC", "main.c", "model.o", "-o", "model.so"], cwd=folder, check=True)
    call = ctypes.CDLL(folder / "model.so").run
    call.restype = ctypes.c_char_p

    def run(x):
        y = ctypes.c_float()
        return call(ctypes.c_float(x), ctypes.byref(y)) or y.value

    return run


def test_an_object_turns_a_solvers_failure_into_a_status(tmp_path):
    run = as_object(decay, tmp_path)
    assert run(2) == pytest.approx(np.exp(np.sin(2)), rel=1e-4)
    assert b"raises an exception" in run(1000)


def test_an_object_keeps_a_check(tmp_path):
    def root(x):
        checkify.check(x >= 0, 'a "root" of */ less than 0')
        return jnp.sqrt(x)

    run = as_object(root, tmp_path)
    assert run(9) == 3
    assert b'a "root" of */ less than 0' in run(-1)


@pytest.mark.parametrize(
    "call, named",
    [
        (lambda x: jax.debug.print("{}", x), r"jax.debug.print at .*test_solvers.py"),
        (lambda x: jax.pure_callback(np.sinc, x, x), "jax.pure_callback of sinc"),
    ],
)
def test_an_object_names_the_callback_that_it_cannot_have(call, named, tmp_path):
    with pytest.raises(cwise.Error, match=named):
        as_object(lambda x: jax.lax.map(call, x[None]), tmp_path)
