import os
from collections.abc import Sequence
from typing import Any, Self, TypeAlias, final

__version__: str

_Path: TypeAlias = str | os.PathLike[str]
_Shapes: TypeAlias = Sequence[Sequence[int] | None]
Info: TypeAlias = tuple[str, str, list[int | None] | None, tuple[list[float], list[int], int | None] | None]

def command(words: list[str]) -> int: ...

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
    ) -> Self: ...

@final
class Source:
    @staticmethod
    def from_path(path: _Path, feeds: Sequence[str], fetches: Sequence[str]) -> Source: ...
    @staticmethod
    def from_bytes(bytes: bytes) -> Source: ...
    def with_open_sizes(self) -> Source: ...
    def entries(self) -> list[str]: ...
    def inputs(self, entry: str | None) -> list[Info]: ...
    def outputs(self, entry: str | None) -> list[Info]: ...
    def compile(self, options: Options, shapes: _Shapes, target: str | None, prefix: _Path) -> None: ...
    def convert(
        self, options: Options, shapes: _Shapes, is_text: bool, attention_composite: bool, path: _Path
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

class Runner:
    def __new__(cls, source: Source, options: Options, state: State) -> Self: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _prepare(self, shapes: Sequence[Sequence[int]]) -> list[tuple[int, ...]] | None: ...
    def _cached_shapes(self) -> list[list[list[int]]]: ...
