"""LiteRT's `Interpreter`, so that a script written for it runs on cwise after changing its import."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import _native, _tflite
from ._model import Path
from ._types import Error, Precision

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

# From an entry's name, and whether sizes that the file fixes have changed.
_Compile: TypeAlias = Callable[[str | None, bool], _native.Runner]


class OpResolverType(enum.Enum):
    """`BUILTIN_REF` stands for cwise's `strict`, and the others for its default."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Any = None) -> NoReturn:
    """Fails as LiteRT does where a delegate is not available, so that a script falls back to the CPU."""
    raise ValueError(f"Failed to load delegate from {library}: cwise has no delegates")


class _Entry:
    """A subgraph, with the shapes and values that its inputs and outputs have now."""

    def __init__(self, graph: _tflite.Subgraph, name: str | None, compile: _Compile) -> None:
        self.graph, self.name, self._compile = graph, name, compile
        self.shapes = [tensor.shape for tensor in graph.tensors]
        self.values: dict[int, np.ndarray] = {}
        self.runner: _native.Runner | None = None
        """`None` until the tensors are allocated."""
        self.wired: _native.Wired | None = None
        """A call that reads and writes `values` in place, if their shapes allow one."""
        self._runners: dict[bool, _native.Runner] = {}

    def checked(self, index: int) -> int:
        if not 0 <= (index := operator.index(index)) < len(self.shapes):
            raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(self.shapes)}")
        return index

    def details(self, index: int) -> dict[str, Any]:
        return self.graph.tensors[index].details(index, self.shapes[index])

    def _is_declared(self, index: int, shape: tuple[int, ...]) -> bool:
        declared = self.graph.tensors[index].open_shape or self.graph.tensors[index].shape
        return len(shape) == len(declared) and all(own in (-1, size) for own, size in zip(declared, shape))

    def resize(self, index: int, shape: tuple[int, ...], strict: bool) -> None:
        if index not in self.graph.inputs:
            # Scripts resize outputs along with the inputs, from which they follow anyway.
            if index in self.graph.outputs:
                return
            raise ValueError(f"tensor {index} is not an input, and cannot be resized")
        if strict and not self._is_declared(index, shape):
            raise RuntimeError(
                f"strict resizing only changes open sizes, and input {index} cannot be {shape}"
            )
        if any(size < 0 for size in shape):
            raise ValueError(f"{shape} is not a shape")
        if shape != self.shapes[index]:
            self.shapes[index], self.runner, self.wired = shape, None, None
            self.values.pop(index, None)

    def allocate(self) -> None:
        if self.runner:
            return
        graph = self.graph
        is_reshaped = not all(self._is_declared(index, self.shapes[index]) for index in graph.inputs)
        try:
            runner = self._runners[is_reshaped] = self._runners.get(is_reshaped) or self._compile(
                self.name, is_reshaped
            )
            given, ports = [self.shapes[index] for index in graph.inputs], graph.inputs + graph.outputs
            # An output may be an input too, or be listed twice.
            shapes, wired = runner._prepare(given, wires=len(set(ports)) == len(ports))
        except Error as error:
            raise RuntimeError(str(error)) from error
        self.wired, arrays = wired or (None, [])
        for index, shape in zip(graph.outputs, shapes or []):
            self.shapes[index] = tuple(shape)
        zeros = arrays or [np.zeros(self.shapes[index], graph.tensors[index].type) for index in ports]
        for index, array in zip(ports, zeros):
            if index in graph.inputs and index in self.values:
                array[...] = self.values[index]
            self.values[index] = array
        self.runner = runner

    def set(self, index: int, value: Any) -> None:
        if index not in self.graph.inputs:
            self.checked(index)
            raise ValueError(f"Cannot set tensor: tensor {index} is not an input")
        if index not in self.values:
            raise ValueError("Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first")
        array, held = np.asarray(value), self.values[index]
        if array.dtype != held.dtype:
            raise ValueError(
                f"Cannot set tensor: Got value of type {array.dtype.name.upper()} but expected type "
                f"{held.dtype.name.upper()} for input {index}, name: {self.graph.tensors[index].name}"
            )
        if array.shape != held.shape:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got {array.shape} but expected {held.shape} for input {index}."
            )
        held[...] = array

    def get(self, index: int) -> np.ndarray:
        value = self.values.get(index)
        if value is None and (value := self.graph.tensors[self.checked(index)].constant()) is None:
            raise ValueError(
                f"Tensor data is null. Run allocate_tensors() first. Tensor {index} must be an input, an output "
                "or a dense constant: compiled code keeps no others"
            )
        return value

    def lend(self, index: int) -> np.ndarray:
        if index in self.graph.outputs:
            # The caller may keep it, so later results need arrays of their own.
            self.wired = None
        return self.get(index).view()

    def run(self) -> None:
        if not self.runner:
            raise RuntimeError("Invoke called on model that is not ready. Call allocate_tensors() first")
        try:
            if self.wired and self.wired.run():
                return
            self.wired = None
            results = self.runner(*(self.values[index] for index in self.graph.inputs))
        except Error as error:
            raise RuntimeError(str(error)) from error
        for index, output in zip(self.graph.outputs, results if isinstance(results, tuple) else [results]):
            self.shapes[index], self.values[index] = output.shape, output


class SignatureRunner:
    """Runs one signature: arrays by name in, and a dictionary of arrays out."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        if signature_key not in interpreter._signatures:
            raise ValueError(f'Invalid signature_key provided: "{signature_key}".')
        self._interpreter, self._signature = interpreter, interpreter._signatures[signature_key]
        self._entry = interpreter._entries[self._signature.subgraph]

    def __call__(self, /, **kwargs: Any) -> dict[str, np.ndarray]:
        entry, indices = self._entry, self._signature.inputs
        if len(kwargs) != len(indices):
            raise ValueError(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(indices)} vs provided {len(kwargs)}"
            )
        for name, value in kwargs.items():
            if name not in indices:
                raise ValueError(f"Invalid Input name ({name}) for SignatureDef")
            entry.resize(indices[name], tuple(np.shape(value)), strict=False)
        self._interpreter._allocate(entry)
        for name, value in kwargs.items():
            entry.set(indices[name], value)
        entry.run()
        return {name: entry.get(index).copy()[()] for name, index in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._entry.details(index) for name, index in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._entry.details(index) for name, index in self._signature.outputs.items()}


class Interpreter:
    """A `.tflite` model. `allocate_tensors` compiles it. Like LiteRT's, it is for one thread at a time.

    `precision` is that of `cwise.load`.
    """

    def __init__(
        self,
        model_path: Path | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        precision: Precision = "f32",
        **experimental: Any,
    ) -> None:
        for name in experimental:
            if not name.startswith("experimental_"):
                raise TypeError(f"Interpreter() got an unexpected keyword argument {name!r}")
        if experimental_delegates:
            raise ValueError("cwise has no delegates")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError("num_threads should be an int, and >= 1")
        strict = experimental_op_resolver_type.name == "BUILTIN_REF"
        self._options = partial(_native.Options, threads=num_threads or 1, strict=strict, precision=precision)
        try:
            self._options()
        except Error as error:
            raise ValueError(str(error)) from error
        self._state = _native.State()
        self._source = _read(model_path, model_content)
        graphs, signatures = _tflite.read(self._source)
        self._signatures = {it.key: it for it in sorted(signatures, key=lambda it: it.key)}
        # The compiler's names for the subgraphs that are entries.
        names = dict(zip(sorted({0, *(it.subgraph for it in signatures)}), self._source.entries()))
        self._entries = [_Entry(graph, names.get(at), self._compiler()) for at, graph in enumerate(graphs)]
        self._main = self._entries[0]

    def _compiler(self) -> _Compile:
        # It leaves out `self`, so that an interpreter is freed as soon as it is dropped.
        source, state, options = self._source, self._state, self._options

        def compile(entry: str | None, is_open: bool) -> _native.Runner:
            return _native.Runner(source.with_open_sizes() if is_open else source, options(entry), state)

        return compile

    def _reset(self, entry: _Entry) -> None:
        if any(tensor.is_variable for tensor in entry.graph.tensors):
            self._state.reset_variable_tensors(self._source, entry.name)

    def _allocate(self, entry: _Entry) -> None:
        if not entry.runner:
            self._reset(entry)
        entry.allocate()

    def _entry(self, subgraph_index: int) -> _Entry:
        if not 0 <= subgraph_index < len(self._entries):
            raise ValueError(f"subgraph_index is out of range: {subgraph_index}")
        return self._entries[subgraph_index]

    def allocate_tensors(self) -> None:
        self._allocate(self._main)

    def num_subgraphs(self) -> int:
        return len(self._entries)

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        entry = self._entry(subgraph_index)
        return [entry.details(index) for index in range(len(entry.shapes))]

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.outputs]

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Without `strict`, sizes that the file fixes can change too."""
        self._main.resize(self._main.checked(input_index), tuple(int(size) for size in tensor_size), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies the value."""
        self._main.set(operator.index(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy of an input, an output or a constant. Without dimensions it is a NumPy scalar."""
        entry = self._entry(subgraph_index) if subgraph_index else self._main
        value = entry.get(operator.index(tensor_index))
        return value.copy() if value.ndim else value[()]

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives the tensor itself. Call it anew after `allocate_tensors` and `invoke`."""
        return lambda: self._main.lend(self._main.checked(tensor_index))

    def invoke(self) -> None:
        self._main.run()

    def reset_all_variables(self) -> None:
        """Resets the state of recurrent ops. As in LiteRT, resource variables keep their values."""
        self._reset(self._main)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": [*it.inputs], "outputs": [*it.outputs]} for key, it in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(self._signatures) != 1:
                raise ValueError(
                    f"signature_key is None, but the model has {len(self._signatures)} signatures"
                )
            [signature_key] = self._signatures
        return SignatureRunner(self, signature_key)


def _read(path: Path | None, content: bytes | None) -> _native.Source:
    if bool(path) == bool(content):
        raise ValueError("Either `model_path` or `model_content` must be specified.")
    try:
        start = content = bytes(content or b"")
        if path:
            with open(path, "rb") as file:
                start = file.read(8)
        if start[4:8] != b"TFL3":
            raise ValueError(
                "this is not a TFLite file: it lacks the mark `TFL3`; `cwise.load` reads other formats"
            )
        return _native.Source.from_path(path, [], []) if path else _native.Source.from_bytes(content)
    except OSError as error:
        raise ValueError(f"Could not open '{path}': {error.strerror}") from error
    except Error as error:
        raise ValueError(str(error)) from error
