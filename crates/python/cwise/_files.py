"""The commands that write files, as functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from . import _native
from ._lazy import imported
from ._model import Path, PathOrBytes, describe, listed, read
from ._types import Error, LayerError, Precision, Quantized, TensorInfo

T = TypeVar("T")
Shapes: TypeAlias = Mapping[str, Sequence[int]] | Sequence[Sequence[int] | None]
BoundedShapes: TypeAlias = Mapping[str, Sequence[int | slice]] | Sequence[Sequence[int | slice] | None]

_MODES = ("int8", "dynamic", "int4", "f16", "16x8")
_RANDOM_SAMPLES = 8


def _in_order(given: Mapping[str, T] | Sequence[T], names: list[str]) -> list[T | None]:
    """What is given for each input: by its name, as `arr_N`, or by position."""
    if not isinstance(given, Mapping):
        if len(given) > len(names):
            raise Error(f"the model takes {len(names)} inputs, not {len(given)}")
        return [*given, *[None] * (len(names) - len(given))]
    places = {f"arr_{at}": at for at in range(len(names))} | {name: at for at, name in enumerate(names)}
    ordered: list[T | None] = [None] * len(names)
    for name, value in given.items():
        if name not in places:
            raise Error(f'the model has no input "{name}"', help=f"it has {', '.join(names)}")
        ordered[places[name]] = value
    return ordered


def _shapes(source: _native.Source, entry: str | None, shapes: BoundedShapes) -> list[Any]:
    # Without shapes there need be no default entry: `convert` then writes them all.
    return _in_order(shapes, [info[0] for info in source.inputs(entry)]) if shapes else []


def _extension(path: Path, allowed: list[str]) -> str:
    extension = os.path.splitext(path)[1].lower()
    if extension not in allowed:
        raise Error(f"the output's name must end in {' or '.join(allowed)}")
    return extension


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


def compile(
    model: PathOrBytes,
    output: Path,
    *,
    target: str | None = None,
    shapes: BoundedShapes = (),
    entry: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    precision: Precision = "f32",
    cpu: str | None = None,
    max_memory: int | None = None,
    optimize: Literal["speed", "size"] | None = None,
    max_ram: int | None = None,
    weights_section: str | None = None,
    arena_section: str | None = None,
    rules: Path | Sequence[Path] = (),
    feeds: str | Sequence[str] = (),
    fetches: str | Sequence[str] = (),
) -> None:
    """Writes `OUTPUT.o` and `OUTPUT.h`, or what else the target has, as `cwise compile` does. The target is by default this machine.

    A size such as `slice(128)` is a bound: the object takes the size itself as an argument.
    """
    source, (stem, extension) = read(model, feeds, fetches), os.path.splitext(output)
    options = _native.Options(entry, listed(rules), threads, strict, cpu, max_memory, precision)
    options = options.with_memory(optimize, max_ram, weights_section, arena_section)
    largest = [None if shape is None else list(shape) for shape in _shapes(source, entry, shapes)]
    bounded = []
    for at, shape in enumerate(largest):
        for axis, size in enumerate(shape or ()):
            if shape and isinstance(size, slice):
                shape[axis] = size.stop
                bounded.append((at, axis))
    is_written = extension in {"c": (".c", ".h"), "wasm32": (".wasm", ".mjs")}.get(target or "", (".o", ".h"))
    source.compile(options, largest, bounded, target, stem if is_written else output)


def _style(attention_composite: bool, runtime: str) -> dict[str, bool]:
    if runtime not in ["litert", "micro"]:
        raise Error(f'there is no runtime "{runtime}"', help="choose litert or micro")
    return {"attention_composite": attention_composite, "is_for_micro": runtime == "micro"}


def convert(
    model: PathOrBytes,
    output: Path,
    *,
    shapes: Shapes = (),
    entry: str | None = None,
    attention_composite: bool = False,
    runtime: Literal["litert", "micro"] = "litert",
    rules: Path | Sequence[Path] = (),
    feeds: str | Sequence[str] = (),
    fetches: str | Sequence[str] = (),
) -> None:
    """Writes a `.tflite` file, or StableHLO text to a `.mlir` file, as `cwise convert` does."""
    is_text = _extension(output, [".tflite", ".mlir"]) == ".mlir"
    source, options = read(model, feeds, fetches), _native.Options(entry, listed(rules))
    style = _style(attention_composite, runtime)
    _warn(source.convert(options, _shapes(source, entry, shapes), is_text, style, output))


def _split(data: Any, info: TensorInfo, shape: Sequence[int | None] | None) -> list[Any]:
    """Samples lie along a dimension of their own, or one after another along the batch."""
    import numpy as np

    from ._arrays import as_array

    if data is None:
        raise Error(f'the data has no array for the input "{info.name}"')
    array = as_array(data)
    if shape is not None and array.ndim == len(shape) + 1:
        return list(array)
    batch = (shape[0] if shape else None) or 1
    if array.ndim == 0 or len(array) % batch or not len(array):
        return [array]
    return np.split(array, len(array) // batch)


def _random(info: TensorInfo, shape: Sequence[int | None] | None, seed: int) -> list[Any]:
    sizes = [_RANDOM_SAMPLES, *(1 if size is None else size for size in shape or [])]
    rng = imported("numpy.random").default_rng(seed)
    # Integers are often indices.
    values = rng.integers(0, 2, sizes) if info.dtype.kind in "biu" else rng.standard_normal(sizes)
    return list(values.astype(info.dtype))


def quantize(
    model: PathOrBytes,
    output: Path,
    data: Any = None,
    *,
    mode: Literal["int8", "16x8", "dynamic", "int4", "f16"] = "int8",
    max_error: float | None = None,
    keep_float: str | Sequence[str] = (),
    equalize: bool = True,
    integer_io: bool = False,
    shapes: Shapes = (),
    entry: str | None = None,
    attention_composite: bool = False,
    runtime: Literal["litert", "micro"] = "litert",
    rules: Path | Sequence[Path] = (),
    feeds: str | Sequence[str] = (),
    fetches: str | Sequence[str] = (),
) -> Quantized:
    """Writes a float model as a quantized `.tflite` file, as `cwise quantize` does.

    `data` has typical inputs along its first dimension. For several inputs it is a tuple of such arrays, or a
    mapping from names to them. Without it, errors are measured on seeded random inputs.
    """
    _extension(output, [".tflite"])
    if mode not in _MODES:
        raise Error(f'there is no mode "{mode}"', help=f"choose one of {', '.join(_MODES)}")
    is_calibrated = mode in ["int8", "16x8"]
    if data is None and (is_calibrated or max_error is not None):
        raise Error(
            "int8, 16x8 and max_error need typical inputs", help='give data; mode="dynamic" needs none'
        )
    if integer_io and not is_calibrated:
        raise Error('integer_io needs mode="int8" or mode="16x8"')
    source = read(model, feeds, fetches)
    infos, fixed = describe(source.inputs(entry)), _shapes(source, entry, shapes)
    wanted = [info.shape if own is None else own for info, own in zip(infos, fixed or [None] * len(infos))]
    if data is None:
        columns = [_random(*each, seed) for seed, each in enumerate(zip(infos, wanted))]
    else:
        arrays = _in_order(data if isinstance(data, Mapping | tuple) else [data], [it.name for it in infos])
        columns = [_split(*each) for each in zip(arrays, infos, wanted)]
    if len({len(column) for column in columns}) > 1:
        raise Error("the arrays in the data differ in their numbers of samples")
    samples = list(zip(*columns)) if columns else [()]
    if not samples:
        raise Error("the data has no samples")
    settings = {
        "mode": _MODES.index(mode),
        "max_error": max_error,
        "keep_float": listed(keep_float),
        "equalize": equalize,
        "are_random": data is None,
        "integer_io": integer_io,
        "style": _style(attention_composite, runtime),
    }
    options = _native.Options(entry, listed(rules))
    error, size, float_size, layers, notes = source.quantize(options, fixed, samples, settings, output)
    _warn(notes)
    return Quantized(error, size, float_size, [LayerError(*layer) for layer in layers])
