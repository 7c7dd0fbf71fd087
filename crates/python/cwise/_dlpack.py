"""DLPack for arrays on cwise's devices.

jaxlib speaks it only for the platforms that it knows. So both ways go through an array of the CPU backend that views the
same memory.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ._platform import NAME


def _is_ours(devices: Any) -> bool:
    return [device.client.platform for device in devices] == [NAME]


def _on_cpu(array: Any) -> Any:
    import jax
    from jax._src import config

    with config.enable_x64(True), jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        return jax.device_put(np.asarray(array), jax.devices("cpu")[0], may_alias=True)


def _exporting(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def export(array: Any, **options: Any) -> Any:
        return original(_on_cpu(array) if _is_ours(array.sharding.device_set) else array, **options)

    return export


def _default_device() -> Any:
    import jax

    device = jax.config.jax_default_device
    return jax.devices(device)[0] if device is None or isinstance(device, str) else device


def _placing(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the last step of `from_dlpack`, which may itself be the call that loads the plugin."""
    import jax
    from jax._src.lib import _jax

    @wraps(original)
    def place(array: Any, device: Any, source: Any, *rest: Any) -> Any:
        target = device or _default_device()
        if source.client.platform != "cpu" or not _is_ours([target]):
            return original(array, device, source, *rest)
        # An array in another order than row-major is copied here.
        array = _jax.dlpack_managed_tensor_to_buffer(_on_cpu(array).__dlpack__(), target, None)
        return original(jax.device_put(array, device) if device else array, device, target, *rest)

    return place


def _checking(original: Callable[..., Any]) -> Callable[..., Any]:
    """From the CPU, cwise needs no copy."""

    @wraps(original)
    def check(device: Any, source: Any, copy: bool | None) -> None:
        if not (device and _is_ours([device]) and source.client.platform == "cpu"):
            original(device, source, copy)

    return check


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _keeping_strides(original: Callable[..., Any]) -> Callable[..., Any]:
    """An old jaxlib takes all memory that it need not copy to be row-major."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)
    open_capsule = signature(("PyCapsule_GetPointer", ctypes.pythonapi))

    def read(capsule: Any, *rest: Any, **options: Any) -> Any:
        tensor = open_capsule(capsule, b"dltensor").contents
        start = (tensor.data or 0) + tensor.byte_offset
        strides = tensor.strides[: tensor.rank] if tensor.strides else []
        array = original(capsule, *rest, **options)
        order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
        long_dims = [dim for dim in order if array.shape[dim] > 1]
        if long_dims == sorted(long_dims) or array.unsafe_buffer_pointer() != start:
            return array
        if array.device.client.platform != "cpu" or not np.asarray(array).flags.c_contiguous:
            return array
        stored = np.asarray(array).reshape([array.shape[dim] for dim in order])
        return _on_cpu(stored.transpose(np.argsort(order).tolist()).copy())

    return read


def install() -> None:
    import jax
    from jax._src import dlpack
    from jax._src.array import ArrayImpl
    from jax._src.lib import _jax

    if jax.__version_info__ < (0, 8, 2):
        _jax.dlpack_managed_tensor_to_buffer = _keeping_strides(_jax.dlpack_managed_tensor_to_buffer)

    array: Any = ArrayImpl
    array.__dlpack__ = _exporting(array.__dlpack__)
    array.__dlpack_device__ = _exporting(array.__dlpack_device__)
    dlpack._place_array = _placing(dlpack._place_array)
    if hasattr(dlpack, "_check_device"):  # Until JAX 0.7, that is a part of the above.
        dlpack._check_device = _checking(dlpack._check_device)
