"""Functions that JAX has exported with symbolic sizes, served at many sizes, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import cwise

FILTER = np.random.default_rng(0).standard_normal((3, 3, 4, 4), np.float32) / 4


def network(x):
    for stride in (2, 3):
        y = lax.conv_general_dilated(
            x, FILTER, (stride, stride), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(y + FILTER[0, 0, 0])
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")


# Each with the programs that it takes. Windows have four for their first shapes.
FUNCTIONS = {
    "SAME margins": (network, 5),
    "sort": (lambda x: jnp.sort(x, 2), 1),
    "argsort": (lambda x: jnp.argsort(x, 1), 1),
    "argmax": (lambda x: jnp.argmax(x, 2), 1),
    "top-k": (lambda x: lax.top_k(x.swapaxes(2, 3), 5)[1], 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_program_serves_all_sizes(name):
    function, programs = FUNCTIONS[name]
    shape = export.symbolic_shape("2, h, w, 4", constraints=["h >= 8", "w >= 8"])
    exported = export.export(jax.jit(function), platforms=["cpu"])(jax.ShapeDtypeStruct(shape, jnp.float32))
    model, rng = cwise.load(exported.mlir_module().encode()), np.random.default_rng(1)
    with jax.default_device(jax.devices("cpu")[0]):
        for height, width in zip([*range(33, 41), 33, 34], [*range(41, 49), 44, 47], strict=True):
            x = rng.standard_normal((2, height, width, 4), np.float32)
            np.testing.assert_allclose(model(x), jax.jit(function)(x), 1e-4, 1e-4, strict=True)
    assert len(model._cached_shapes()) == programs
