"""What LiteRT's interface shows of a `.tflite` file and a compiled model has forgotten: its numbered tensors.

The compiler has checked the file before it is read here.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from ._arrays import dtype

# By their numbers in the schema. Integers of fewer than 8 bits show as bytes.
_TYPES = "F32 F16 I32 U8 I64 - Bool I16 Complex64 I8 F64 Complex128 U64 - - U32 U16 I8 BF16 I8 U8"
_STRING, _PACKED = 5, (17, 19, 20)


class _Table:
    """A flatbuffer's table. Its fields go by their slots."""

    def __init__(self, data: Any, reference: int) -> None:
        self.data = data
        self._start = reference + self._number("I", reference)

    def _number(self, code: str, at: int) -> Any:
        return struct.unpack_from(f"<{code}", self.data, at)[0]

    def _field(self, slot: int) -> int | None:
        slots = self._start - self._number("i", self._start)
        offset = self._number("H", slots + 4 + 2 * slot) if 4 + 2 * slot < self._number("H", slots) else 0
        return self._start + offset if offset else None

    def _vector(self, slot: int) -> tuple[int, int]:
        """Where its items start, and their number."""
        if (at := self._field(slot)) is None:
            return 0, 0
        at += self._number("I", at)
        return at + 4, self._number("I", at)

    def scalar(self, slot: int, code: str) -> Any:
        return 0 if (at := self._field(slot)) is None else self._number(code, at)

    def array(self, slot: int, of: type) -> np.ndarray:
        start, count = self._vector(slot)
        return np.frombuffer(self.data, of, count, start).copy()

    def string(self, slot: int) -> str:
        return self.array(slot, np.uint8).tobytes().decode(errors="replace")

    def table(self, slot: int) -> _Table | None:
        return None if (at := self._field(slot)) is None else _Table(self.data, at)

    def tables(self, slot: int) -> list[_Table]:
        start, count = self._vector(slot)
        return [_Table(self.data, start + 4 * at) for at in range(count)]


class Tensor:
    def __init__(self, table: _Table, buffers: list[_Table]) -> None:
        self._table, self._buffers, self._code = table, buffers, table.scalar(1, "B")
        self.shape: tuple[int, ...] = tuple(table.array(0, np.int32).tolist())
        self.is_variable = bool(table.scalar(5, "B"))
        self.open_shape: tuple[int, ...] = tuple(table.array(7, np.int32).tolist())

    @property
    def name(self) -> str:
        return self._table.string(3)

    @property
    def type(self) -> Any:
        name = dict(enumerate(_TYPES.split())).get(self._code, "-")
        return np.bytes_ if self._code == _STRING else np.object_ if name == "-" else dtype(name).type

    def details(self, index: int, shape: tuple[int, ...]) -> dict[str, Any]:
        scales, zero_points, axis = np.zeros(0, np.float32), np.zeros(0, np.int32), 0
        if (table := self._table.table(4)) and len(scales := table.array(2, np.float32)):
            zero_points = np.resize(table.array(3, np.int64), len(scales)).astype(np.int32)
            axis = table.scalar(6, "i")
        return {
            "name": self.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.open_shape or shape, np.int32),
            "dtype": self.type,
            "quantization": (float(scales[0]), int(zero_points[0])) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales,
                "zero_points": zero_points,
                "quantized_dimension": axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def constant(self) -> np.ndarray | None:
        """The elements, if the file holds them plainly."""
        number = self._table.scalar(2, "I")
        if number >= len(self._buffers) or self._code in (_STRING, *_PACKED) or self._table.table(6):
            return None
        buffer = self._buffers[number]
        start, size = buffer.scalar(1, "Q"), buffer.scalar(2, "Q")
        data = (
            np.frombuffer(buffer.data, np.uint8, size, start).copy()
            if start > 1
            else buffer.array(0, np.uint8)
        )
        return data.view(self.type).reshape(self.shape) if len(data) else None


class Subgraph:
    def __init__(self, table: _Table, buffers: list[_Table]) -> None:
        self.tensors = [Tensor(tensor, buffers) for tensor in table.tables(0)]
        self.inputs: list[int] = table.array(1, np.int32).tolist()
        self.outputs: list[int] = table.array(2, np.int32).tolist()


class Signature:
    def __init__(self, table: _Table) -> None:
        self.key, self.subgraph = table.string(2), table.scalar(4, "I")
        self.inputs, self.outputs = (
            dict(sorted((alias.string(0), alias.scalar(1, "I")) for alias in table.tables(slot)))
            for slot in (0, 1)
        )


def read(data: Any) -> tuple[list[Subgraph], list[Signature]]:
    model = _Table(data, 0)
    buffers = model.tables(4)
    return [Subgraph(it, buffers) for it in model.tables(2)], [Signature(it) for it in model.tables(7)]
