"""Code that is written for JAX's own CPU backend."""

import ctypes
import gc
import itertools
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax._src.interpreters import mlir
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

FACTORIZATIONS = {
    "eig": jnp.linalg.eig,
    "schur": jax.scipy.linalg.schur,
    "hessenberg": lambda a: jax.scipy.linalg.hessenberg(a, calc_q=True),
    "tridiagonal": lambda a: lax.linalg.tridiagonal(a + a.conj().mT),
    "pivoted_qr": lambda a: jax.scipy.linalg.qr(a, pivoting=True),
    "svd_by_qr": lambda a: lax.linalg.svd(a, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.QR),
}


@pytest.mark.parametrize("dtype, shape", [("float32", (7, 7)), ("complex64", (3, 5, 5))])
@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_factorizations_match(name, dtype, shape):
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    a = (parts[0] if dtype == "float32" else parts[0] + 1j * parts[1]).astype(dtype)
    run = jax.jit(FACTORIZATIONS[name])
    ours, theirs = (jax.tree.leaves(run(jax.device_put(a, jax.devices(it)[0]))) for it in ("cwise", "cpu"))
    for found, wanted in zip(ours, theirs, strict=True):
        assert_allclose(found, wanted, atol=2e-5, strict=True)


def test_a_call_that_nothing_reads_is_not_made():
    # LAPACK cannot take an empty matrix.
    assert jnp.linalg.eigvals(np.zeros((0, 0), np.complex64)).shape == (0,)


def test_a_sparse_system_is_solved():
    dense = np.float32(4 * np.eye(6) - np.eye(6, k=2))
    matrix, b = sparse.BCSR.fromdense(dense), np.arange(6, dtype=np.float32)
    assert_allclose(dense @ spsolve(matrix.data, matrix.indices, matrix.indptr, b), b, atol=1e-5)


def test_the_cpu_is_the_platform():
    x = np.float32([1, 2])
    chosen = jax.jit(lambda x: lax.platform_dependent(x, cuda=jnp.cos, cpu=jnp.negative, default=jnp.sin))
    assert chosen(x).tolist() == [-1, -2]
    for platforms in (["cpu"], ["cuda", "cpu"], None):
        assert export.export(chosen, platforms=platforms)(x).call(x).tolist() == [-1, -2]
    ours, theirs = jax.devices()[0], jax.devices("cpu")[0]
    assert ours.platform in ("cpu",) and ours.platform == "cwise" and f"{ours.platform}" == "cwise"
    assert theirs.platform != "cwise"


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "complex64"])
def test_dlpack_copies_nothing(dtype):
    x = jnp.arange(12).reshape(3, 4).astype(dtype)
    view = np.from_dlpack(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    room = np.zeros(view.nbytes + 64, np.uint8)
    source = room[-room.ctypes.data % 64 :][: view.nbytes].view(dtype).reshape(3, 4)
    source[...] = view
    imported = jnp.from_dlpack(source)
    assert (imported.device, imported.unsafe_buffer_pointer()) == (jax.devices()[0], source.ctypes.data)
    del x, room, source
    gc.collect()
    assert_array_equal(imported, view, strict=True)


@pytest.mark.parametrize("misalignment", [0, 16])
def test_dlpack_takes_any_layout_and_device(misalignment):
    room = np.empty(64, np.float32)
    x = room[(misalignment - room.ctypes.data) % 64 // 4 :][:6].reshape(2, 3)
    x[:] = np.arange(6).reshape(2, 3)
    for device in (None, jax.devices()[1], jax.devices("cpu")[0]):
        imported = jnp.from_dlpack(x.T, device=device)
        assert imported.device == (device or jax.devices()[0])
        assert_array_equal(imported + 0, x.T)
    cube = room[(misalignment - room.ctypes.data) % 64 // 4 :][:24].reshape(2, 3, 1, 4)
    cube[:] = np.arange(24).reshape(cube.shape)
    for order in itertools.permutations(range(4)):
        assert_array_equal(jnp.from_dlpack(cube.transpose(order)), cube.transpose(order))
    halves = jnp.arange(3, dtype=jnp.bfloat16)
    assert_array_equal(jnp.from_dlpack(halves), halves, strict=True)


def test_compiler_options_are_checked():
    def run(**options):
        return jax.jit(jnp.negative, compiler_options=options)(1)

    assert run(xla_embed_ir_in_executable=True) == -1
    for mistake in ({"xla_embed_ir_in_exe": True}, {"xla_embed_ir_in_executable": "maybe"}):
        with pytest.raises(jax.errors.JaxRuntimeError, match="xla_embed_ir_in_exe"):
            run(**mistake)


def test_arrays_may_be_in_the_hosts_memory():
    pinned = jax.NamedSharding(Mesh(jax.devices()[1:2], "i"), PartitionSpec(), memory_kind="pinned_host")
    x = jax.device_put(np.float32([1, 2]), pinned)
    y = jax.jit(lambda x: 2 * jax.device_put(x, pinned.with_memory_kind("device")), out_shardings=pinned)(x)
    assert (x.sharding, y.sharding, y.tolist()) == (pinned, pinned, [2, 4])


def test_an_executable_reports_its_memory_and_cost():
    compiled = jax.jit(lambda a: a @ a @ a).lower(np.ones((64, 64), np.float32)).compile()
    memory, cost = compiled.memory_analysis(), compiled.cost_analysis()
    assert (
        memory.argument_size_in_bytes == memory.output_size_in_bytes == 4 * 64**2 <= memory.temp_size_in_bytes
    )
    assert cost["flops"] == 4 * 64**3
    assert cost["bytes accessed"] >= 3 * 4 * 64**2
    assert len(cost) == compiled.as_text().count("matmul") == 2


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    library = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    include = f"-isystem{jax.ffi.include_dir()}"
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", include, source, "-o", library], check=True)
    for target, symbol in {"scale_rows": "ScaleRows", "ordinal": "Ordinal"}.items():
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(ctypes.CDLL(library)[symbol]), platform="cpu")


def test_a_handler_for_the_cpu_is_called(handlers):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    by_columns = {"input_layouts": [(1, 0)], "output_layouts": [(1, 0)], "input_output_aliases": {0: 0}}
    scale = jax.ffi.ffi_call("scale_rows", [x], **by_columns)
    run = jax.jit(lambda x, name: (x, *scale(x, factors=np.float32([2, -1]), name=name)), static_argnums=1)
    assert_array_equal(run(x, "right"), [x, x * [[2], [-1]]])
    with pytest.raises(jax.errors.JaxRuntimeError, match="scale_rows: the name is wrong"):
        run(x, "wrong")


def test_a_handler_is_told_its_device_or_fails(handlers):
    def ordinal(x):
        return x + jax.ffi.ffi_call("ordinal", jax.ShapeDtypeStruct((), np.int32))()

    assert jax.jit(ordinal)(jax.device_put(0, jax.devices()[2])) == 2
    everywhere = jax.NamedSharding(Mesh(jax.devices(), "i"), PartitionSpec())
    with pytest.raises(jax.errors.JaxRuntimeError, match="cwise does not offer"):
        jax.jit(ordinal, out_shardings=everywhere)(jax.device_put(0, everywhere))


def test_a_target_without_a_handler_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"@unheard_of\nhelp: no handler is registered"):
        jax.ffi.ffi_call("unheard_of", jnp.ones(2))()


def test_too_large_a_program_exhausts_a_resource():
    def run(x):
        tensors = [x + jnp.arange(2**30, dtype=np.float32) * i for i in range(512)]
        return jax.pure_callback(lambda *_: np.float32(0), x, *tensors)

    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(run).lower(np.float32(1)).compile()


def test_a_copy_that_may_not_alias_has_its_own_memory():
    x = jnp.arange(4.0) + 1
    y = jax.device_put(x, may_alias=False)
    assert y.unsafe_buffer_pointer() != x.unsafe_buffer_pointer()
    assert y.tolist() == [1, 2, 3, 4]


def test_libraries_can_read_the_rules_of_each_platform():
    rules = mlir._platform_specific_lowerings
    assert "cpu" in rules and rules.get("cpu") is rules["cpu"] is dict(rules.items())["cpu"]
    assert rules.get("unheard_of") is None and "unheard_of" not in rules
