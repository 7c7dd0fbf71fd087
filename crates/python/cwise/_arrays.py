"""What users pass, as arrays that a model can read."""

import math
from typing import Any

import numpy as np

from ._lazy import imported
from ._types import Error

_LINE_BYTES = 64
_KINDS = {"I": "int", "U": "uint", "F": "float"}
# The kinds of number that can become each kind.
_SOURCES = {"b": "b", "i": "iub", "u": "iub", "f": "fiu", "c": "cfiu"}


def dtype(name: str) -> np.dtype[Any]:
    """NumPy's type for the name of a Rust `DType`."""
    if name != "BF16":
        return np.dtype(_KINDS[name[0]] + name[1:] if name[0] in _KINDS else name.lower())
    try:
        ml_dtypes = imported("ml_dtypes")
    except ImportError:
        raise Error("NumPy has no bfloat16", help="install ml_dtypes") from None
    return np.dtype(ml_dtypes.bfloat16)


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            # It lies on another device, or has a type that NumPy lacks. Its owner may know how to convert it.
            if not hasattr(value, "__array__"):
                raise
    return np.asarray(value)


def _kind(of: np.dtype[Any]) -> str:
    return "f" if of.name == "bfloat16" else of.kind


def prepare(value: Any, wanted: np.dtype[Any], name: str, is_quantized: bool) -> np.ndarray:
    """A dense array of the wanted type. Floats are rounded, and an integer must keep its value."""
    array = as_array(value)
    if array.dtype == wanted:
        return np.asarray(array, order="C")
    # Such integers, as pixels for instance, have another zero point or scale than the stored ones.
    is_foreign = is_quantized and array.itemsize <= wanted.itemsize
    if is_foreign or array.size and _kind(array.dtype) not in _SOURCES[_kind(wanted)]:
        raise Error(
            f'the input "{name}" holds {array.dtype.name}, but the model needs {wanted.name}',
            help="the input is quantized: pass round(x / scale) + zero_point" if is_quantized else None,
        )
    with np.errstate(over="ignore"):
        converted = array.astype(wanted, order="C")
    lost = converted != array if wanted.kind in "iu" else np.isfinite(converted) != np.isfinite(array)
    if lost.any():
        raise Error(f'the input "{name}" holds {array[lost][0]}, which does not fit in {wanted.name}')
    return converted


def room(size: int) -> tuple[np.ndarray[Any, Any], int]:
    """Bytes that are not yet set, with `size` of them from the given start of a cache line on."""
    array = np.empty(size + _LINE_BYTES, np.uint8)
    return array, -array.ctypes.data % _LINE_BYTES


def aligned_zeros(shape: list[int], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """They start at a cache line, and are a view, which nobody can resize."""
    array, start = room(math.prod(shape) * dtype.itemsize)
    array.fill(0)
    return np.ndarray(shape, dtype, array, start)
