"""What a compiled JAX program calls in this process: the user's callbacks, and the handlers of the CPU backend."""

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# An array's address, the MLIR name of its elements and its shape, or nothing for a token.
Described = tuple[int, str, list[int]] | None

_programs = itertools.count()
# By a program's key and a place in its list. JAX keeps them for as long as the program lives.
_callbacks: weakref.WeakValueDictionary[tuple[int, int], Callable[..., Sequence[Any]]] = (
    weakref.WeakValueDictionary()
)
# Those that want to know a sharding while their program is compiled, by the keys in it.
_inspectors: weakref.WeakValueDictionary[str, Callable[[Any], None]] = weakref.WeakValueDictionary()
_dtypes: dict[str, np.dtype[Any]] = {}


def announce(module: Any, callbacks: Sequence[Callable[..., Sequence[Any]]]) -> None:
    """jaxlib gives a plugin no callbacks, so a program carries the key by which `run` finds its own."""
    from jax._src.interpreters import mlir

    key = next(_programs)
    _callbacks.update({(key, index): callback for index, callback in enumerate(callbacks)})
    with module.context:
        module.operation.attributes["cwise.callbacks"] = mlir.i64_attr(key)
        names = {str(mlir.dtype_to_ir_type(dtype)): dtype for dtype in mlir._dtype_to_ir_type}
    # Other types have this name too.
    _dtypes.update(names | {"i1": np.dtype(bool)})


def announce_inspector(callback: Callable[[Any], None]) -> str:
    key = str(next(_programs))
    _inspectors[key] = callback
    return key


def tell_sharding(key: str, message: bytes) -> None:
    from jax._src.lib import xla_client

    sharding = xla_client.OpSharding()
    sharding.ParseFromString(message)
    _inspectors[key](xla_client.HloSharding.from_proto(sharding))


class HostContext:
    """What a `buffer_callback` is told of its run.

    jaxlib's own context takes any error that it gets for one of XLA's C++ objects, so it must not ask cwise for a stream.
    """

    def __init__(self, context: Any) -> None:
        self.stage = context.stage

    @property
    def stream(self) -> int:
        import jax

        # As on the CPU backend, so that a callback for several backends can tell in one way.
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: XLA FFI GPU context is not available")


def _view(address: int, element: str, shape: list[int]) -> np.ndarray[Any, Any]:
    dtype = _dtypes[element]
    return np.ndarray(
        shape, dtype, (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    )


def run(key: tuple[int, int], operands: list[Described], results: list[Described], shards: list[int]) -> None:
    """Calls a callback. It gets copies, since it may keep them.

    For a partitioned one, `shards` has the number of devices, and then the bounds of each one's part of each operand.
    """
    arrays = [_view(*operand) if operand else None for operand in operands]
    bounds = iter(shards)

    def part(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        window: Any = tuple(slice(next(bounds), next(bounds)) for _ in array.shape if shards)
        return array[window] if window else array

    for _ in range(next(bounds, 1)):
        values = _callbacks[key](*(None if array is None else part(array).copy() for array in arrays))
        for result, value in zip(results, values, strict=True):
            if result:
                _view(*result)[...] = value


def find_handler(target: str, program: int | None) -> tuple[int, list[int]] | None:
    """The address of what the CPU backend would run for a custom call, and those of any callbacks that it needs."""
    from jax._src.lib import lapack, xla_client

    stages = xla_client.custom_call_targets("cpu").get(target)
    if stages is None:
        return None
    if not isinstance(stages, dict) or set(stages) != {"execute"}:
        raise NotImplementedError(
            f"cwise cannot call {target}, which keeps a state or has XLA's untyped interface"
        )
    if target.startswith("lapack_"):
        lapack._lapack.initialize()
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address: int = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(stages["execute"], None)
    if target != "xla_buffer_python_cpu_callback" or program is None:
        return address, []
    callbacks = (_callbacks.get((program, index)) for index in itertools.count())
    return address, [id(callback) for callback in itertools.takewhile(callable, callbacks)]
