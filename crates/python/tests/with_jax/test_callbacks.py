"""Programs that call Python."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import config
from jax.experimental import io_callback
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

import cwise.jax

TYPES = ["bool", "int8", "uint16", "int64", "int4", "bfloat16", "float8_e4m3fn", "float64", "complex64"]


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
@pytest.mark.parametrize("dtype", TYPES)
def test_any_array_goes_there_and_back(dtype, shape):
    x = (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 - 3).astype(jnp.dtype(dtype))
    flip = jax.jit(
        lambda x: jax.pure_callback(lambda x: np.asarray(x).T, jax.eval_shape(jnp.transpose, x), x)
    )
    with config.enable_x64(True):
        assert_array_equal(flip(x), x.T, strict=True)


def test_effects_keep_their_order_in_loops_and_branches_and_their_arguments():
    seen = []

    def report(x):
        io_callback(seen.append, None, x, ordered=True)

    def step(i, x):
        report(x)
        lax.cond(i % 2 == 1, lambda: jax.debug.callback(seen.append, -x, ordered=True), lambda: None)
        return x + jax.pure_callback(np.ones_like, x, x)

    run = jax.jit(lambda x: report(lax.fori_loop(0, 3, step, x)))
    run(np.float32([1, 2]))
    run(np.float32([7, 0]))
    jax.effects_barrier()
    assert [int(x[0]) for x in seen] == [1, 2, -2, 3, 4, 7, 8, -8, 9, 10]


def test_a_callback_is_mapped_and_may_run_a_program_itself():
    device = jax.devices()[0]

    def square(x):
        return jax.jit(jnp.square)(jax.device_put(x, device))

    run = jax.jit(jax.vmap(lambda x: jax.pure_callback(square, x, x, vmap_method="sequential")))
    assert run(np.float32([1, 2, 3])).tolist() == [1, 4, 9]


def test_an_exception_ends_an_endless_loop_and_leaves_the_program_usable():
    calls = []

    def halve(x):
        calls.append(x)
        if x % 2:
            raise ValueError(f"{x} is odd")
        return x // 2

    run = jax.jit(lambda x: lax.while_loop(lambda x: x != 2, lambda x: jax.pure_callback(halve, x, x), x))
    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: 3 is odd"):
        run(np.int32(12))
    assert len(calls) == 3
    assert run(np.int32(16)) == 2


@pytest.mark.several_devices
def test_each_device_calls_inside_a_shard_map_and_one_outside():
    mesh = jax.make_mesh((4,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    inside, outside = [], []

    @jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    def each(x):
        io_callback(lambda x: inside.append(x.item()), None, x, ordered=True)
        return x + lax.psum(x, "i")

    def count(_):
        outside.append(None)
        return np.int32(len(outside))

    @jax.jit
    def run(x):
        first = io_callback(count, np.int32(0), x, ordered=True)
        return each(x * first) * io_callback(count, np.int32(0), x, ordered=True)

    x = jax.device_put(np.arange(4, dtype=np.int32), jax.NamedSharding(mesh, P("i")))
    assert run(x).tolist() == [12, 14, 16, 18]
    assert (sorted(inside), len(outside)) == ([0, 1, 2, 3], 2)


def test_a_partitioned_callback_gets_each_devices_shard():
    mesh = jax.make_mesh((2, 2), ("i", "j"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    x = jax.device_put(np.arange(8).reshape(2, 4), jax.NamedSharding(mesh, P(None, "i")))
    seen = []
    jax.jit(lambda x: jax.debug.callback(lambda x: seen.append(x.tolist()), x[1] * 2, partitioned=True))(x)
    jax.effects_barrier()
    assert sorted(seen) == [[8, 10], [8, 10], [12, 14], [12, 14]]


def test_a_buffer_callback_writes_its_results():
    def double(_context, result, x):
        np.asarray(result)[...] = 2 * np.asarray(x)

    def run(x):
        return buffer_callback(double, x)(jax.pure_callback(np.negative, x, x))

    assert jax.jit(run)(np.float32([1, 2])).tolist() == [-2, -4]


def test_a_buffer_callback_has_no_stream():
    def ask(context, result):
        with pytest.raises(jax.errors.JaxRuntimeError, match="GPU context is not available"):
            _ = context.stream
        np.asarray(result)[...] = context.stage == ExecutionStage.EXECUTE

    assert jax.jit(buffer_callback(ask, np.int32(0)))() == 1


def test_a_callback_lives_as_long_as_its_program():
    def make(number):
        def callback():
            return np.int32(number)

        return weakref.ref(callback), jax.jit(
            lambda: jax.pure_callback(callback, np.int32(0))
        ).lower().compile()

    made = [make(number) for number in range(3)]
    jax.clear_caches()
    gc.collect()
    assert [program() for _, program in made] == [0, 1, 2]
    callbacks = [callback for callback, _ in made]
    del made
    jax.clear_caches()
    gc.collect()
    assert not any(callback() for callback in callbacks)


ENDLESS = """
import jax, signal, threading, os, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def step(x):
    {step}
    return x | 1
run = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, step, x)).lower(1).compile()
for _ in range(2):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        run(1)
    except KeyboardInterrupt:
        print(run(0))
"""


@pytest.mark.parametrize("step", ["pass", "jax.debug.callback(lambda: time.sleep(0.01))"])
def test_ctrl_c_ends_a_loop(step):
    done = subprocess.run(
        [sys.executable, "-c", ENDLESS.format(step=step)], capture_output=True, timeout=60, check=True
    )
    assert done.stdout.split() == [b"0", b"0"]


def test_a_signal_that_raises_nothing_ends_no_loop():
    def signal_once(i):
        if i == 0:
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        return i + 1

    handled = []
    run = jax.jit(
        lambda n: lax.while_loop(lambda i: i < n, lambda i: io_callback(signal_once, i, i), np.int32(0))
    )
    earlier = signal.signal(signal.SIGINT, lambda *_: handled.append(True))
    try:
        assert (run(5), handled) == (5, [True])
    finally:
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("rounds", [0, 3])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_condition_calls_once_a_round(rounds, is_nested):
    seen = []

    def goes_on(i):
        seen.append(int(i))
        return np.bool_(len(seen) % (rounds + 1) != 0)

    def count():
        return lax.while_loop(lambda i: io_callback(goes_on, np.bool_(0), i), lambda i: i + 1, 0)

    def nested():
        return lax.while_loop(lambda i: i < count(), lambda i: i + 1, 0)

    assert jax.jit(nested if is_nested else count)() == rounds
    assert seen == list(range(rounds + 1)) * (rounds + 1 if is_nested else 1)


def test_a_partitioned_callback_in_a_loop_is_refused():
    def step(_, x):
        jax.debug.callback(print, x, partitioned=True)
        return x + 1

    mesh = jax.make_mesh((4,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    x = jax.device_put(np.arange(4), jax.NamedSharding(mesh, P("i")))
    with pytest.raises(jax.errors.JaxRuntimeError, match="in a loop or a branch cannot be partitioned"):
        jax.jit(lambda x: lax.fori_loop(0, 2, step, x))(x)


PRELUDE = """
import jax, numpy as np, os, signal, threading, time
from jax import lax
from jax.sharding import PartitionSpec as P
from jax.experimental import io_callback
signal.signal(signal.SIGINT, signal.default_int_handler)
def spin(x):
    return lax.while_loop(lambda x: x > 0, lambda x: x % 7 + 1, x)
def on_two_devices(f):
    mesh = jax.sharding.Mesh(jax.devices()[:2], "i")
    return jax.jit(jax.shard_map(f, mesh=mesh, in_specs=P("i"), out_specs=P(), check_vma=False))
def report(run, *arguments):
    try:
        run(*arguments)
    except BaseException as error:
        print(type(error).__name__, str(error).split()[-1:])
"""


def printed_by(script):
    """It has a process of its own, since it takes signals or might never end."""
    command, settings = [sys.executable, "-c", PRELUDE + script], os.environ | {"CWISE_THREADS": "2"}
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60, check=True)
    return done.stdout.replace("XlaRuntimeError", "JaxRuntimeError").splitlines()


@pytest.mark.several_devices
def test_nothing_is_called_after_ctrl_c():
    script = """
def each(x):
    y = spin(x[0])
    io_callback(lambda y: print("unfinished"), None, y)
    return lax.psum(y, "i")
x = np.int32([1, 1])
run = on_two_devices(each).lower(x).compile()
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
report(run, x)
"""
    assert printed_by(script) == ["KeyboardInterrupt []"]


@pytest.mark.several_devices
def test_an_exception_on_one_device_ends_the_loops_of_all():
    script = """
def check(x):
    if x == 0:
        time.sleep(0.2)
        raise ValueError("zero")
    return x
report(on_two_devices(lambda x: lax.psum(spin(io_callback(check, x[0], x[0])), "i")), np.int32([0, 1]))
"""
    assert printed_by(script) == ["JaxRuntimeError ['zero']"]


def test_a_swallowed_ctrl_c_is_an_error():
    script = """
def swallow(i):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        return i
report(jax.jit(lambda n: lax.fori_loop(0, n, lambda i, x: x + io_callback(swallow, i, i), 0)), 5)
"""
    assert printed_by(script) == ["JaxRuntimeError ['interrupted']"]


def test_a_keyboard_interrupt_stays_on_its_thread():
    script = """
def interrupt(x):
    raise KeyboardInterrupt("own")
worker = threading.Thread(target=report, args=(jax.jit(lambda x: jax.pure_callback(interrupt, x, x)), 1))
worker.start()
worker.join()
"""
    assert printed_by(script) == ["JaxRuntimeError ['own']"]


def test_an_object_refuses_a_callback_after_an_unused_one_that_raises(tmp_path):
    def fail(_):
        raise ValueError

    def run(x):
        jax.pure_callback(fail, x, x)
        return jax.pure_callback(np.sin, x, x)

    with pytest.raises(cwise.Error, match="cannot call Python, as the .*callback of sin"):
        cwise.jax.compile(run, np.float32(1), output=tmp_path / "run")
