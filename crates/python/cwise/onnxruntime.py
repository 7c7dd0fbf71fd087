"""ONNX Runtime's `InferenceSession`, so that a script needs only `import cwise.onnxruntime as onnxruntime`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from ._model import PathOrBytes, load
from ._types import Error, Precision, TensorInfo

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """There is no log."""


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. Its 0 stands for all cores."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    log_severity_level: int = -1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(info: TensorInfo, size_names: list[str] | None, labels: list[int | str] | None) -> NodeArg:
    if labels is not None and info.dtype.kind == "i":
        return NodeArg(info.name, "tensor(string)", [None])
    if labels is not None:
        key = "string" if labels and isinstance(labels[0], str) else "int64"
        return NodeArg(info.name, f"seq(map({key},tensor(float)))", [])
    sizes = info.shape or ()
    names = size_names or [""] * len(sizes)
    shape = [size if size is not None else name or None for size, name in zip(sizes, names, strict=True)]
    return NodeArg(info.name, f"tensor({_TYPE_NAMES.get(info.dtype.name, info.dtype.name)})", shape)


class InferenceSession:
    """Runs on the CPU, whichever `providers` are named. `precision` is that of `cwise.load`."""

    def __init__(
        self,
        path_or_bytes: PathOrBytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        *,
        precision: Precision = "f32",
    ) -> None:
        self._options = sess_options or SessionOptions()
        threads = self._options.intra_op_num_threads or None
        self._model = load(path_or_bytes, threads=threads, precision=precision)
        details = self._model._source.onnx_details()
        if details is None:
            raise Error("an InferenceSession needs an ONNX model; `cwise.load` takes any")
        metadata, ports = details
        texts = metadata["custom_metadata_map"]
        metadata["custom_metadata_map"] = dict(zip(texts[::2], texts[1::2], strict=True))
        self._metadata = ModelMetadata(**metadata)
        infos, count = self._model.inputs + self._model.outputs, len(self._model.inputs)
        described = [_node_arg(info, *port) for info, port in zip(infos, ports, strict=True)]
        self._inputs, self._outputs = described[:count], described[count:]
        self._labels = [labels for _, labels in ports[count:]]
        self._places = {output.name: place for place, output in enumerate(self._outputs)}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """There is only the CPU."""

    def get_session_options(self) -> SessionOptions:
        return self._options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the named outputs, or all."""
        if unknown := [name for name in output_names or () if name not in self._places]:
            raise Error(f"the model has no output {unknown[0]!r}, but {', '.join(self._places)}")
        results = self._model(**input_feed)
        arrays = results if isinstance(results, tuple) else (results,)
        places = [self._places[name] for name in output_names] if output_names else range(len(arrays))
        return [_labelled(arrays[place], self._labels[place]) for place in places]


def _labelled(array: np.ndarray[Any, Any], labels: list[int | str] | None) -> Any:
    if labels is None:
        return array
    if array.dtype.kind == "i":
        return np.array(labels, object)[array]
    return list(map(dict, map(zip, repeat(labels), np.atleast_2d(array).tolist())))
