"""Programs on sharded arrays, and arrays in other orders than row-major, against XLA on one device."""

import ctypes
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))
CUBE = np.random.default_rng(0).integers(-3, 4, (4, 4, 4)).astype(np.float32)
PLACES = np.random.default_rng(1).integers(0, 4, (4, 4, 4))


def put(array, *spec):
    return jax.device_put(array, NamedSharding(MESH, P(*spec)))


def on_cpu(function, *arguments):
    return jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))


def gathers(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text().count("all-gather")


# All dimensions are equally long, so that only a value can tell when two are mixed up. Each keeps some of them apart.
STEPS = [
    lambda a, b: a * b - 1,
    lambda a, b: a + CUBE,
    lambda a, b: a + a.transpose(1, 0, 2),
    lambda a, b: a.transpose(1, 2, 0),
    lambda a, b: a + lax.broadcasted_iota(a.dtype, a.shape, 1),
    lambda a, b: a - b.max(1, keepdims=True),
    lambda a, b: lax.broadcast_in_dim(a.sum(0), a.shape, (0, 2)),
    lambda a, b: a.reshape(4, 2, 8)[:, ::-1].reshape(a.shape),
    lambda a, b: jnp.concatenate([a[:, :, 1:], b[:, :, :1]], 2),
    lambda a, b: jnp.pad(a[:, 1:], [(0, 0), (0, 1), (0, 0)]),
    lambda a, b: lax.pad(a, 0.0, [(1, -1, 0), (0, 0, 0), (0, 0, 0)]),
    lambda a, b: jnp.sort(a, 1),
    lambda a, b: jnp.cumsum(a, 2),
    lambda a, b: a @ b,
    lambda a, b: jnp.einsum("bij,bjk->bik", a, a),
    lambda a, b: jnp.einsum("aij,bj->abi", a, CUBE[0]),
    lambda a, b: jnp.take_along_axis(a, PLACES, 2),
    lambda a, b: a[:, PLACES[0, 0]],
    lambda a, b: jnp.asarray(CUBE[0])[a[..., 0].astype(int) % 4],
    lambda a, b: a.at[:, PLACES[0, 0]].add(b),
    lambda a, b: jnp.zeros_like(a).at[b[:, 0, 0].astype(int) % 4].add(a),
    lambda a, b: jax.vmap(lambda a, at: a.at[at].add(a))(a, PLACES[0]),
    lambda a, b: lax.dynamic_update_slice(a, lax.dynamic_slice(b, (1, 1, 1), (4, 2, 4)), (2, 2, 2)),
    lambda a, b: lax.fori_loop(0, 3, lambda at, pair: (pair[1], pair[0] + at), (a, b))[0],
    lambda a, b: lax.fori_loop(0, 3, lambda _, a: a.transpose(0, 2, 1) + b, a),
    lambda a, b: lax.cond(jnp.float32(CUBE).sum() > 0, lambda: a + b, lambda: b - a),
    lambda a, b: lax.with_sharding_constraint(a, NamedSharding(MESH, P(None, "x"))),
]
SPECS = [(), ("x",), (("y", "x"),), (None, "y"), (None, None, "x"), ("x", "y"), ("y", None, "x")]


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_any_sharding_gives_the_same_values(seed):
    random = np.random.default_rng(seed)
    for first, steps in itertools.product(SPECS[1:], [[seed], [random.integers(len(STEPS)), seed]]):

        def program(a, b, steps=steps):
            for step in steps:
                a = STEPS[step](a, b)
            return a

        second, wanted = (
            first if random.random() < 0.6 else SPECS[random.integers(len(SPECS))] for _ in "ab"
        )
        stated = NamedSharding(MESH, P(*wanted)) if random.random() < 0.3 else None
        got = jax.jit(program, out_shardings=stated)(put(CUBE, *first), put(CUBE.T, *second))
        with jax.default_device(jax.devices("cpu")[0]), jax.disable_jit():
            want = np.asarray(program(jnp.asarray(CUBE), jnp.asarray(CUBE.T)))
        for shard in got.addressable_shards:
            assert_array_equal(shard.data, want[shard.index], err_msg=f"{steps} {first} {second} {stated}")


def test_a_batch_stays_on_its_devices():
    def solve(a, b):
        return jnp.linalg.solve(a, b), jnp.linalg.qr(a, "r") ** 2, jnp.abs(jnp.linalg.eigvals(a))

    matrices = CUBE + 9 * np.eye(4, dtype=np.float32)
    for got, want in zip(
        jax.jit(solve)(put(matrices, "x"), CUBE), on_cpu(solve, matrices, CUBE), strict=True
    ):
        assert got.sharding.is_equivalent_to(NamedSharding(MESH, P("x")), got.ndim)
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    assert gathers(solve, put(matrices, "x"), CUBE) == 0
    assert gathers(solve, put(matrices, None, "x"), put(CUBE, "y")) == 2


def test_copies_that_differ_stay_apart():
    unchecked = jax.shard_map(lambda x: x, mesh=MESH, in_specs=P("x", "y"), out_specs=P("x"), check_vma=False)
    copies = jax.jit(unchecked)(put(CUBE, "x", "y"))
    for before, after in zip(copies.addressable_shards, (copies + 1).addressable_shards, strict=True):
        assert_array_equal(after.data, np.asarray(before.data) + 1)


def test_what_each_shard_would_repeat_is_done_once():
    rows, calls = put(CUBE[0], "x"), []
    assert gathers(jnp.dot, rows, np.ones((4, 2), np.float32)) == 0
    assert gathers(lambda a, w: (a @ w).sum(1), put(CUBE[0, :2], "x"), np.ones((4, 99), np.float32)) == 1
    assert gathers(lambda a: lax.fori_loop(0, 1000, lambda _, a: jnp.sin(a), a), rows) == 1

    @jax.jit
    def noisy(a):
        jax.debug.callback(lambda: calls.append(1))
        return a + 1

    assert_array_equal(noisy(rows), CUBE[0] + 1)
    assert calls == [1]


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda a: a.transpose(2, 0, 1), P(None, "x", "y")),
        (lambda a: a.sum(0), P("y")),
        (lambda a: a[:, :, 0] @ a[:, :, 0].T, P("x")),
        (lambda a: lax.scan(lambda sum_, _: (sum_ + a, None), jnp.zeros(a.shape), length=99)[0], P("x", "y")),
        (
            lambda a: lax.with_sharding_constraint(a, NamedSharding(MESH, P(None, P.UNCONSTRAINED))),
            P(None, "y"),
        ),
    ],
)
def test_a_result_is_sharded_as_its_dimensions_were(function, spec):
    got = jax.jit(function)(put(CUBE, "x", "y"))
    assert got.sharding.is_equivalent_to(NamedSharding(MESH, spec), got.ndim)


def test_an_explicit_axis_is_not_passed_on():
    with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit, AxisType.Auto))):
        got = jax.jit(lambda a: 2 * jax.sharding.reshard(a, P()))(jax.device_put(CUBE, P("x", "y")))
    assert got.addressable_shards[0].data.shape == (4, 2, 4)


def test_annotations_that_move_nothing_cost_nothing():
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (AxisType.Explicit,))):
        array = jax.device_put(CUBE, P("x"))
        assert gathers(lambda a: jnp.sin(a).sum(1) * 2, array) == 0
        assert gathers(lambda a: jax.sharding.reshard(a, P()), array) == 1


def test_a_mesh_may_have_its_own_order():
    other = NamedSharding(
        Mesh(np.reshape(jax.devices(), -1)[[1, 3, 0, 2]].reshape(2, 2), ("x", "y")), P("y", "x")
    )
    moved = jax.device_put(put(CUBE, "x", "y"), other)
    assert moved.sharding == other
    for shard in moved.addressable_shards:
        assert_array_equal(shard.data, CUBE[shard.index])


def test_a_sharding_can_be_inspected():
    seen = []

    def look(a):
        jax.debug.inspect_array_sharding(a.T, callback=seen.append)
        return a + 1

    assert_array_equal(jax.jit(look)(put(CUBE[0], "x")), CUBE[0] + 1)
    assert [it.is_equivalent_to(NamedSharding(MESH, P(None, "x")), 2) for it in seen] == [True]


@pytest.mark.parametrize("spec", [None, P(), P("x", None, "y")])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_array_lies_in_the_order_that_is_asked_for(order, spec):
    values = np.arange(48, dtype=np.float32).reshape(4, 2, 6)
    sharding = jax.device_put(0, jax.devices()[1]).sharding if spec is None else NamedSharding(MESH, spec)
    array = jax.device_put(values, Format(Layout(order), sharding))
    assert array.format.layout.major_to_minor == order
    assert_array_equal(array, values)
    shard = array.addressable_shards[-1]
    memory = ctypes.string_at(shard.data.unsafe_buffer_pointer(), shard.data.nbytes)
    assert memory == values[shard.index].transpose(order).tobytes()
    assert_array_equal(jax.device_put(array, jax.devices()[2]) + 0, values)
    assert_array_equal(np.from_dlpack(shard.data), values[shard.index])

    by_device = jax.shard_map(lambda a: a + 1, mesh=MESH, in_specs=P("x"), out_specs=P("x"))
    for function in [lambda a: a + 1, lambda a: a - a.max() + 48] + [by_device] * (spec is not None):
        compiled = jax.jit(function, out_shardings=Format(Layout((1, 2, 0)), sharding)).lower(array).compile()
        assert compiled.input_formats[0][0].layout.major_to_minor == order
        assert compiled.output_formats.layout.major_to_minor == (1, 2, 0)
        assert_array_equal(compiled(array), values + 1)


def test_an_automatic_order_spares_a_transpose():
    values = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    got = jax.jit(lambda a: (a + 1).transpose(1, 2, 0), out_shardings=Format(Layout.AUTO))(values)
    assert got.format.layout.major_to_minor == (2, 0, 1)
    assert_array_equal(got, values.transpose(1, 2, 0) + 1)


def test_tiles_are_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="has tiles"):
        jax.device_put(CUBE[0], Format(Layout((0, 1), ((2, 2),)), NamedSharding(MESH, P())))
