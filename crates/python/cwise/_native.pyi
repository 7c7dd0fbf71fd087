import os
from collections.abc import Sequence
from typing import Any, Self, TypeAlias, final

__version__: str

_Path: TypeAlias = str | os.PathLike[str]
_Shapes: TypeAlias = Sequence[Sequence[int] | None]
Info: TypeAlias = tuple[str, str, list[int | None] | None, tuple[list[float], list[int], int | None] | None]

def command(words: list[str]) -> int: ...
def keep_for_ever(object: object) -> None: ...

@final
class Options:
    def __new__(
        cls,
        entry: str | None = None,
        rules: Sequence[_Path] = (),
        threads: int | None = None,
        strict: bool = False,
        cpu: str | None = None,
        max_memory: int | None = None,
        precision: str = "f32",
    ) -> Self: ...
    def with_memory(
        self,
        optimize: str | None,
        max_ram: int | None,
        weights_section: str | None,
        arena_section: str | None,
    ) -> Options: ...

@final
class Source:
    @staticmethod
    def from_path(path: _Path, feeds: Sequence[str], fetches: Sequence[str]) -> Source: ...
    @staticmethod
    def from_bytes(bytes: bytes) -> Source: ...
    def with_open_sizes(self) -> Source: ...
    def tflite_bytes(self, start: int, count: int) -> bytes | None: ...
    def onnx_details(self) -> tuple[dict[str, Any], list[list[Any]]] | None: ...
    def check_unchanged(self) -> None: ...
    def entries(self) -> list[str]: ...
    def inputs(self, entry: str | None) -> list[Info]: ...
    def outputs(self, entry: str | None) -> list[Info]: ...
    def compile(
        self,
        options: Options,
        shapes: _Shapes,
        bounded_sizes: list[tuple[int, int]],
        target: str | None,
        prefix: _Path,
    ) -> None: ...
    def convert(
        self, options: Options, shapes: _Shapes, is_text: bool, style: dict[str, bool], path: _Path
    ) -> list[str]: ...
    def quantize(
        self,
        options: Options,
        shapes: _Shapes,
        samples: Sequence[Sequence[Any]],
        settings: dict[str, Any],
        path: _Path,
    ) -> tuple[float, int, int, list[tuple[str, str, float, bool]], list[str]]: ...

@final
class State:
    def reset(self) -> None: ...
    def reset_variable_tensors(self, source: Source, entry: str | None) -> None: ...

@final
class Wired:
    def run(self) -> bool: ...

class Runner:
    def __new__(cls, source: Source, options: Options, state: State) -> Self: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _prepare(
        self, shapes: Sequence[Sequence[int]], wires: bool = False
    ) -> tuple[list[list[int]] | None, tuple[Wired, list[Any]] | None]: ...
    def _cached_shapes(self) -> list[list[list[int]]]: ...
