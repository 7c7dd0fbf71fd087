"""The error and the records. Nothing here imports NumPy, which the command does not need."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np

Precision = Literal["f32", "bf16", "f16"]


class Error(Exception):
    """What was wrong with a model, an input or an option, where, and what to do about it."""

    __module__ = "cwise"

    def __init__(self, message: str, layer: str | None = None, help: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer
        self.help = help

    def __str__(self) -> str:
        return super().__str__() + (f"\nhelp: {self.help}" if self.help else "")


class Quantization(NamedTuple):
    """The stored integer `q` stands for `scale * (q - zero_point)`. Several scales lie along `axis`."""

    scales: list[float]
    zero_points: list[int]
    axis: int | None


class TensorInfo(NamedTuple):
    """An input or output. A size that is open is `None`, and so is the shape if even the rank is."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    quantization: Quantization | None


class LayerError(NamedTuple):
    """The error that quantizing one layer alone causes."""

    name: str
    op: str
    error: float
    is_float: bool


class Quantized(NamedTuple):
    """What quantizing has cost. `error` is RMS, relative to the float output. The worst layer is first."""

    error: float
    bytes: int
    float_bytes: int
    layers: list[LayerError]
