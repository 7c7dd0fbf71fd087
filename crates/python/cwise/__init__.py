"""Compiles TFLite, TensorFlow and JAX models to native code, in milliseconds."""

from ._files import compile, convert, quantize
from ._model import Model, load
from ._native import __version__
from ._types import Error, LayerError, Quantization, Quantized, TensorInfo

__all__ = [
    "Error",
    "LayerError",
    "Model",
    "Quantization",
    "Quantized",
    "TensorInfo",
    "__version__",
    "compile",
    "convert",
    "load",
    "quantize",
]
