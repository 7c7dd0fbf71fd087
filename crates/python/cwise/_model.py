"""Loading a model, and calling it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from . import _native
from ._lazy import imported
from ._types import Error, Precision, Quantization, TensorInfo

Path: TypeAlias = str | os.PathLike[str]
PathOrBytes: TypeAlias = Path | bytes | bytearray | memoryview


def listed(given: Path | Sequence[Path]) -> list[Any]:
    """One name or path stands for a list of it."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def read(
    model: PathOrBytes, feeds: str | Sequence[str] = (), fetches: str | Sequence[str] = ()
) -> _native.Source:
    if not isinstance(model, bytes | bytearray | memoryview):
        return _native.Source.from_path(model, listed(feeds), listed(fetches))
    if feeds or fetches:
        raise Error("feeds and fetches need the path of a GraphDef")
    return _native.Source.from_bytes(bytes(model))


def describe(infos: list[_native.Info]) -> tuple[TensorInfo, ...]:
    dtype = imported("cwise._arrays").dtype
    return tuple(
        TensorInfo(name, dtype(kind), None if shape is None else tuple(shape), q and Quantization(*q))
        for name, kind, shape, q in infos
    )


class Model(_native.Runner):
    """One entry of a model, as `load` gives it.

    Call it with its inputs, by position or name. It gives a new array, or a tuple unless it has one output.
    """

    __module__ = "cwise"

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    entries: tuple[str, ...]
    """The names of all the functions or signatures in the file."""
    _source: _native.Source
    _options: dict[str, Any]
    _state: _native.State

    @classmethod
    def _new(
        cls, source: _native.Source, entry: str | None, options: dict[str, Any], state: _native.State
    ) -> Model:
        inputs, outputs = describe(source.inputs(entry)), describe(source.outputs(entry))
        model = cls(source, _native.Options(entry, **options), state)
        model._source, model._options, model._state = source, options, state
        model.inputs, model.outputs = inputs, outputs
        model.entries = tuple(source.entries())
        shapes: list[Any] = [info.shape for info in model.inputs]
        if all(shape is not None and None not in shape for shape in shapes):
            model._prepare(shapes)
        return model

    def entry(self, name: str) -> Model:
        """Another of `entries`, with the same options. It shares this one's state."""
        return self._new(self._source, name, self._options, self._state)

    def reset(self) -> None:
        """Gives the model's state its first values again."""
        self._state.reset()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.dtype}{info.shape}" for info in infos)
            for infos in (self.inputs, self.outputs)
        )
        return f"<cwise.Model ({inputs}) -> ({outputs})>"


def load(
    model: PathOrBytes,
    *,
    entry: str | None = None,
    threads: int | None = None,
    strict: bool = False,
    precision: Precision = "f32",
    cpu: str | None = None,
    max_memory: int | None = None,
    rules: Path | Sequence[Path] = (),
    feeds: str | Sequence[str] = (),
    fetches: str | Sequence[str] = (),
) -> Model:
    """Reads a model from a path or from a file's bytes. The options are those of `cwise run`.

    It is compiled now if its inputs' shapes are fixed, and else at the first call with each shape.
    """
    rules = listed(rules)
    options = {"threads": threads, "strict": strict, "cpu": cpu, "max_memory": max_memory, "rules": rules}
    options["precision"] = precision
    return Model._new(read(model, feeds, fetches), entry, options, _native.State())
