"""The plugin: buffers, donation, devices, errors, and a model that learns."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import pytest
from jax import lax
from jax._src.lib import _jax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

GRID = np.arange(64, dtype=np.float32).reshape(8, 8)


def test_installing_changes_no_default_and_prints_nothing():
    script = "import sys, cwise; assert 'jax' not in sys.modules; import jax; print(jax.default_backend())"
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    environment["CWISE_THREADS"] = "not even this"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"cpu\n", b"")


def test_a_narrower_precision_spares_a_product_that_states_its_own():
    script = """if True:
        import jax.numpy as jnp, numpy as np
        a = np.random.default_rng(0).random((512, 512), np.float32) - np.float32(0.5)
        for precision in None, "highest", "F32_F32_F32":
            print(np.abs(np.asarray(jnp.dot(a, a, precision=precision)) - a.astype("f8") @ a).max())
    """
    environment = os.environ | {"JAX_PLATFORMS": "cwise", "CWISE_PRECISION": "bf16"}
    plain, *stated = map(
        float, subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    )
    assert plain < 0.1 and max(stated) < 1e-4


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(3)(nn.LayerNorm()(x.reshape(len(x), -1)))


def test_a_flax_model_trains_to_the_loss_of_the_cpu_backend():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 48)
    images = (rng.standard_normal((3, 6, 6, 1))[labels] + rng.standard_normal((48, 6, 6, 1))).astype("f4")
    model, optimizer = Classifier(), optax.adam(0.01)
    first = jax.jit(model.init)(jax.random.key(0), images)

    def loss(params):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, images), labels).mean()

    @jax.jit(donate_argnums=(0, 1))
    def step(params, state):
        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, value

    def train(platform):
        params, state = jax.device_put(
            jax.device_get((first, optimizer.init(first))), jax.devices(platform)[0]
        )
        for _ in range(30):
            params, state, value = step(params, state)
            assert value.device.platform == platform
            yield float(value)

    ours, theirs = list(train("cwise")), list(train("cpu"))
    assert ours[-1] < ours[0] / 20
    assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize(
    "view", [GRID.T, GRID[::-1, ::-3], GRID[2:5], GRID[:0], GRID[1, 1], np.broadcast_to(GRID[0], (2, 3, 8))]
)
def test_any_strides_reach_the_device(view):
    assert_array_equal(jax.device_put(view) + 1, view + 1, strict=True)


TYPES = """bool int2 uint2 int4 uint4 int8 uint16 int64 uint64 float4_e2m1fn float8_e4m3fn float8_e5m2 float16
    bfloat16 float64 complex64 complex128"""


@pytest.mark.parametrize("dtype", TYPES.split())
def test_every_type_goes_in_and_out(dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    host = np.array([-2, -1, 0, 1]).astype(dtype)
    with jax.enable_x64():
        same, wide = jax.jit(lambda x: (x[::-1], x.astype(np.complex128)))(host)
    assert_array_equal(np.asarray(same), host[::-1], strict=True)
    assert_array_equal(np.asarray(wide), host.astype(np.complex128))


def test_a_program_may_have_no_inputs_or_outputs():
    assert jax.jit(lambda: 3)() == 3
    assert jax.jit(lambda x: ())(GRID) == ()


def test_a_donated_buffer_is_deleted_and_no_other():
    x, y = jnp.asarray(GRID), jnp.asarray(GRID)
    copy = jax.device_put(x, jax.devices()[1])
    assert_array_equal(jax.jit(jnp.add, donate_argnums=0)(x, y), 2 * GRID)
    assert (x.is_deleted(), y.is_deleted()) == (True, False)
    assert_array_equal(copy, GRID)
    with pytest.raises(RuntimeError, match="deleted"):
        x + 1


@pytest.mark.parametrize("donated", [0, 1, (0, 1)])
def test_a_donated_array_cannot_be_passed_twice(donated):
    x = jnp.asarray(GRID)
    with pytest.raises(RuntimeError, match="is donated, and the same array is also argument"):
        jax.jit(lambda a, b: (a + b, a - b), donate_argnums=donated)(x, x)
    assert_array_equal(x, GRID)


def test_a_donation_that_no_result_can_use_is_not_taken():
    x = jax.device_put(GRID, NamedSharding(Mesh(jax.devices(), "i"), P("i")))
    assert jax.jit(jnp.sum, donate_argnums=0)(x) == GRID.sum()
    assert not x.is_deleted()
    jax.jit(lambda x: x[..., None], donate_argnums=0)(x)
    assert x.is_deleted()


def test_only_an_aligned_array_is_viewed():
    room = np.arange(32, dtype=np.float32)
    start = -room.ctypes.data % 64 // 4
    for offset in (0, 1):
        x = room[start + offset :][:8]
        imported = _jax.dlpack_managed_tensor_to_buffer(x.__dlpack__(), jax.devices()[0], None)
        assert_array_equal(imported, x)
        assert (imported.unsafe_buffer_pointer() == x.ctypes.data) == (offset == 0)


def test_a_numpy_view_outlives_its_array():
    x = jnp.arange(1 << 20) + 1
    view = np.asarray(x)
    x.delete()
    del x
    jnp.zeros(1 << 20, int).block_until_ready()
    assert_array_equal(view, np.arange(1 << 20) + 1)


def test_threads_run_programs_at_once():
    def power(k):
        return np.asarray(jnp.linalg.matrix_power(jnp.eye(128) * k, 4 + k % 2))[5, 5]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(power, range(16))) == [k ** (4 + k % 2) for k in range(16)]


def test_errors_have_the_compilers_text():
    call = jax.ffi.ffi_call("no_such_kernel", jax.ShapeDtypeStruct((8, 8), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="cwise: .*no_such_kernel"):
        call(GRID)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cwise: the model needs .* MiB of memory"):
        jnp.ones((1 << 22, 1 << 22))


def test_pmap_runs_collectives():
    def body(x):
        return x - lax.pmean(x, "i"), lax.ppermute(x, "i", [(k, (k + 1) % 4) for k in range(4)])

    centred, passed = jax.pmap(body, "i")(GRID[:4])
    assert_array_equal(centred, GRID[:4] - GRID[:4].mean(0))
    assert_array_equal(passed, np.roll(GRID[:4], 1, 0))
    assert [shard.device.id for shard in passed.addressable_shards] == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P("a", "b"), P("b"), P(None, ("b", "a")), P()])
def test_each_device_holds_its_shard(kind, spec):
    mesh = Mesh(np.array(jax.devices())[[2, 0, 3, 1]].reshape(2, 2), ("a", "b"), (kind, kind))
    x = jax.device_put(GRID, NamedSharding(mesh, spec))
    doubled = x * 2
    assert doubled.sharding.is_equivalent_to(x.sharding, 2)
    turned = jax.jit(jnp.transpose, out_shardings=NamedSharding(mesh, P("b", "a")))(x)
    for found, wanted in [(doubled, 2 * GRID), (turned, GRID.T), (x.sum(0), GRID.sum(0))]:
        for shard in found.addressable_shards:
            assert_array_equal(shard.data, wanted[shard.index])


def test_a_result_that_cannot_be_cut_evenly_is_replicated():
    rows = NamedSharding(Mesh(jax.devices(), "a"), P("a"))
    found = jax.jit(lambda x: lax.with_sharding_constraint(x[:7], rows) + 1)(jax.device_put(GRID, rows))
    assert found.sharding.is_fully_replicated
    assert_array_equal(found, GRID[:7] + 1)


def test_shard_map_and_its_gradient():
    mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(P("a", "b"), P("b")), out_specs=P("a"))
    def product(x, y):
        return lax.psum(x @ y, "b")

    found = product(GRID, GRID)
    assert_array_equal(found, GRID @ GRID)
    assert found.sharding.is_equivalent_to(NamedSharding(mesh, P("a")), 2)
    assert_array_equal(jax.grad(lambda x: product(x, GRID).sum())(GRID), np.ones((8, 8)) @ GRID.T)


def test_devices_keep_their_own_copies_where_nothing_checks_that_they_are_equal():
    def shards(platform):
        mesh = Mesh(np.array(jax.devices(platform)).reshape(2, 2), ("a", "b"))

        def mapped(f, given, taken, x):
            return jax.jit(jax.shard_map(f, mesh=mesh, in_specs=given, out_specs=taken, check_vma=False))(x)

        for spec in (P(), P("a"), P(None, "b")):
            own = mapped(lambda x: x + 1, P("a", "b"), spec, GRID)
            for array in (own, mapped(lambda x: x - lax.psum(x, "b"), spec, P("a", "b"), own)):
                yield from (np.asarray(shard.data) for shard in array.addressable_shards)

    for ours, theirs in zip(shards("cwise"), shards("cpu"), strict=True):
        assert_array_equal(ours, theirs)


def test_a_memory_profile_counts_compiled_code():
    double = jax.jit(lambda x: x * 2).lower(GRID).compile()
    assert double.runtime_executable().size_of_generated_code_in_bytes() > 0
    assert jax.profiler.device_memory_profile()


def test_numpy_views_outlive_the_backend():
    script = """import gc, jax, jax.extend
before, at_exit = (jax.device_get(jax.numpy.ones(1000)) for _ in range(2))
jax.extend.backend.clear_backends()
gc.collect()
del before
after = jax.device_get(jax.numpy.ones(1000))"""
    # glibc then overwrites freed memory.
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"MALLOC_PERTURB_": "165"}, check=True)


def test_a_fork_can_compile_while_another_thread_does():
    script = """import os, signal, threading, time, jax, numpy as np
client, options = jax.devices()[0].client, jax._src.lib.xla_client.CompileOptions()
text = jax.jit(lambda x: jax.numpy.sort(jax.numpy.fft.fft(x).real)).lower(np.ones(60, "f4")).as_text()
compile = lambda: client.compile_and_load(text, jax.devices()[:1], options)
threading.Thread(target=lambda: [compile() for _ in range(1000)], daemon=True).start()
time.sleep(0.05)
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(not compile())
os._exit(os.waitpid(child, 0)[1] != 0)"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=120)


@pytest.mark.several_devices
def test_devices_keep_only_their_shards_of_what_is_returned():
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    specs = (P("a", "b"), P(None, "b"), P("a", "b"))
    x = np.arange(256 * 256, dtype=np.float32).reshape(256, 256)

    @jax.shard_map(mesh=mesh, in_specs=specs[0], out_specs=specs)
    def each(x):
        return 2 * x, jax.lax.psum(x, "a"), -x

    wanted = [2 * x, x[:128] + x[128:], -x]
    # Of the results of the second, one is cut otherwise and one is read again.
    for run, extra in [
        (jax.jit(each), []),
        (
            jax.jit(
                lambda x: (*(y := each(x)), y[2] + 1), out_shardings=jax.NamedSharding(mesh, P(None, "b"))
            ),
            [1 - x],
        ),
    ]:
        for found, expected in zip(run(x), wanted + extra, strict=True):
            np.testing.assert_array_equal(found, expected)
    first = jax.jit(lambda x: each(x)[0]).lower(x).compile()
    assert first.memory_analysis().temp_size_in_bytes < 4 * x.nbytes


def test_a_donated_array_is_updated_in_place_unless_numpy_views_it():
    def update(table, row):
        return table[row + 1] + 1, table.at[row].set(table[row + 1] + 1).at[0, 0].add(1)

    step = jax.jit(update, donate_argnums=0)
    table, want = jnp.zeros((100, 64)) + 0, np.zeros((100, 64))
    for row in (5, 4, 3):
        place = table.unsafe_buffer_pointer()
        _, table = step(table, row)
        want[row] = want[row + 1] + 1
        want[0, 0] += 1
        assert table.unsafe_buffer_pointer() == place
    view = np.asarray(table)
    _, table = step(table, 2)
    np.testing.assert_array_equal(view, want)
    assert table[2, 1] == 4
