"""`strict` gives the bits of LiteRT's reference kernels, for each integer op of which the docs say so.

No case makes LiteRT convert a float beyond int32 to an integer, since CPUs differ in that.
"""

import os

import numpy as np
import pytest
import real_litert
from real_litert import ABSENT, TANH, File, Refused

import cwise

SEEDS = range(*map(int, os.environ.get("CWISE_SEEDS", "0..6").split("..")))
BYTES, SIGNED, ALL = ["int8", "uint8"], ["int8", "int16"], ["int8", "uint8", "int16"]


class Case(File):
    """One op on random scales. Most are near the one that the result needs, and some are far from it."""

    def __init__(self, seed, dtype):
        super().__init__()
        self.rng, self.dtype, self.inputs = np.random.default_rng(seed), np.dtype(dtype), []
        self.has_powers_of_two = seed % 3 == 2
        self.spread = [1, 4, 2, 1, 12, 30][seed % 6]

    def near(self, scale, size=None):
        exponent = np.log2(scale) + self.rng.uniform(-self.spread, self.spread, size)
        return 2.0 ** (np.round(exponent) if self.has_powers_of_two else exponent)

    def zero(self, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return 0 if limits.bits > 8 else int(self.rng.integers(limits.min, limits.max + 1))

    def integers(self, shape, dtype=None):
        """Each value about equally often, so all of them if the shape has room."""
        limits = np.iinfo(dtype or self.dtype)
        every = self.rng.permutation(np.arange(limits.min, limits.max + 1, dtype=limits.dtype))
        return self.rng.permutation(np.resize(every, np.prod(shape))).reshape(shape)

    def operand(self, shape, dtype=None):
        """A new input, and its scale."""
        dtype = np.dtype(dtype or self.dtype)
        scale = self.near(2.0 ** (3 - 8 * dtype.itemsize))
        self.inputs.append(self.integers(shape, dtype))
        return self.input(shape, dtype, scale, self.zero(dtype)), scale

    def result(self, shape, scale, dtype=None):
        return self.tensor(shape, dtype or self.dtype, self.near(scale), self.zero(dtype))

    def like(self, x, shape):
        quantization = self.graph.tensors[x].quantization
        return self.tensor(shape, self.dtype, quantization.scale, quantization.zeroPoint[0])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self, x):
        return self.graph.tensors[x].quantization.scale[0]

    def can_bound(self, y):
        return 6 / self.scale(y) < 2**31

    def activation(self, y):
        return {"fusedActivationFunction": self.pick(0, 0, 0, 1, 2, 3) if self.can_bound(y) else 0}


def unary(case, name):
    x, scale = case.operand([65536])
    options = (
        {"options": "LeakyRelu", "alpha": case.pick(0.3, 0.01, 1.7, -0.4, -0.5, 0)} if "LEAKY" in name else {}
    )
    y = case.result([65536], scale)
    while name.startswith("RELU") and name != "RELU" and not case.can_bound(y):
        y = case.result([65536], 1)
    return case.op(name, [x], y, **options)


def cast(case, name):
    x, scale = case.operand([65536])
    if name == "DEQUANTIZE":
        return case.op(name, [x], case.tensor([65536]))
    dtype = case.pick("int8", "int16", "int32" if case.dtype == np.int16 else "uint8")
    return case.op(name, [x], case.result([65536], scale, dtype))


def from_floats(case, _):
    y = case.result([65536], 0.01)
    halves = (case.integers([65536], np.int16) / 2).astype(np.float32)
    case.inputs.append(halves * case.scale(y))
    return case.op("QUANTIZE", [case.input([65536])], y)


def binary(case, name):
    a, first = case.operand([256, 256])
    is_slope = name == "PRELU" and case.dtype == np.int16
    b, second = case.operand(case.pick([256, 256], [256]), "int8" if is_slope else None)
    levels = 2.0 ** (8 * case.dtype.itemsize - 1)
    scale = {"MUL": first * second * levels, "SQUARED_DIFFERENCE": max(first, second) ** 2 * levels}
    y = case.result([256, 256], scale.get(name, max(first, second)))
    if name in ("ADD", "SUB"):
        # At larger ratios than these, LiteRT shifts by a count that is negative or too large.
        if max(first, second) >= 2 ** (14 if case.dtype == np.int16 else 19) * case.scale(y):
            y = case.like(a if first > second else b, [256, 256])
        if case.has_powers_of_two and case.pick(True, True, False):
            y = case.like(a if first > second else b, [256, 256])
        may_shift = case.pick(True, False) and 2**-16 < first / second < 2**16
        return case.op(name, [a, b], y, name.title(), potScaleInt16=may_shift, **case.activation(y))
    return (
        case.op(name, [a, b], y, "Mul", **case.activation(y)) if name == "MUL" else case.op(name, [a, b], y)
    )


def comparison(case, name):
    """The docs say at which scales LiteRT's answers are not those of the numbers."""
    case.spread = min(case.spread, 4)
    a, _ = case.operand([256, 256])
    b, _ = case.operand(case.pick([256, 256], [256]))
    if case.dtype == np.int16 and name not in ("EQUAL", "NOT_EQUAL"):
        case.graph.tensors[b].quantization = case.graph.tensors[a].quantization
    return case.op(name, [a, b], case.tensor([256, 256], bool))


def reduction(case, name):
    count = case.pick(2, 3) if name == "REDUCE_PROD" else case.pick(1, 3, 7, 49)
    x, scale = case.operand([1, count, 2, 512])
    axes, keeps = case.pick([1], [1, 2], [2]), case.pick(True, False)
    shape = np.zeros(case.shape(x)).sum(tuple(axes), keepdims=keeps).shape
    if name == "REDUCE_PROD":
        terms, levels = case.inputs[0].size // np.prod(shape), 2.0 ** (8 * case.dtype.itemsize - 2)
        scale = np.clip((scale * levels) ** terms / levels, 1e-25, 1e25)
    y = case.pick(case.result(shape, scale), case.result(shape, scale), case.like(x, shape))
    return case.op(name, [x, case.constant(axes, np.int32)], y, "Reducer", keepDims=keeps)


def pool(case, name):
    x, _ = case.operand([1, 9, 9, 64])
    window = {"strideH": 2, "strideW": 2, "filterHeight": case.pick(2, 3), "filterWidth": case.pick(2, 5)}
    return case.op(name, [x], case.like(x, [1, 5, 5, 64]), "Pool2D", **window, **case.activation(x))


def resize(case, name):
    x, _ = case.operand([1, 5, 7, 32])
    sizes = [case.pick(1, 3, 10, 13), case.pick(2, 7, 14, 23)]
    option = case.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    y = case.like(x, [1, *sizes, 32])
    return case.op(name, [x, case.constant(sizes, np.int32)], y, "ResizeBilinear", **option)


def softmax(case, name):
    shape = [512, case.pick(2, 10, 100)]
    x, _ = case.operand(shape)
    steps, zero = (32768, 0) if case.dtype == np.int16 else (256, np.iinfo(case.dtype).min)
    return case.op(
        name, [x], case.tensor(shape, case.dtype, 1 / steps, zero), "Softmax", beta=case.pick(1, 0.7)
    )


def concatenation(case, name):
    case.spread = min(case.spread, 10)
    a, scale = case.operand([2, 256])
    b, _ = case.operand([1, 256])
    return case.op(name, [a, b], case.result([3, 256], scale), "Concatenation")


def batch_matmul(case, name):
    a, first = case.operand([2, 64, 5])
    b, second = case.operand([2, 5, 64])
    y = case.result([2, 64, 64], first * second * 2.0 ** (8 * case.dtype.itemsize))
    return case.op(name, [a, b], y, "BatchMatMul")


def layer(case, name):
    is_dense, is_unsigned = name == "FULLY_CONNECTED", case.dtype == np.uint8
    case.spread = min(case.spread, 12) if is_dense else case.spread
    x, scale = case.operand([1024, 8] if is_dense else [1, 32, 32, 8])
    shape, axis = {"FULLY_CONNECTED": ([8, 8], 0), "DEPTHWISE_CONV_2D": ([1, 3, 3, 8], 3)}.get(
        name, ([8, 2, 2, 8], 0)
    )
    steps = np.float32(case.near(0.01, None if is_unsigned else case.pick(None, 8)))
    if is_unsigned:
        weights = case.constant(case.integers(shape), np.uint8, steps, case.zero())
    else:
        weights = case.constant(np.maximum(case.integers(shape, np.int8), -127), np.int8, steps, 0, axis)
    wide = np.int64 if case.dtype == np.int16 and (axis == 3 or case.pick(True, False)) else np.int32
    bias = case.constant(case.integers([8], np.int16), wide, np.float32(scale) * steps)
    y = case.result(case.shape(x), scale * np.max(steps) * 256)
    fields = case.activation(y) | ({} if is_dense else {"strideH": 1, "strideW": 1})
    if name != "DEPTHWISE_CONV_2D":
        bias = bias if name == "CONV_2D" else case.pick(bias, bias, ABSENT)
        stated = case.pick(0, case.graph.tensors[bias].type) if bias != ABSENT else case.pick(0, 2, 4)
        fields["quantizedBiasType"] = stated if case.dtype == np.int16 else 0
    if name == "TRANSPOSE_CONV":
        operands = [case.constant(case.shape(x), np.int32), weights, x] + [bias] * (bias != ABSENT)
        return case.op(name, operands, y, "TransposeConv", **fields)
    options = {"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D"}.get(name, "FullyConnected")
    return case.op(name, [x, weights, bias], y, options, **fields)


def lstm(case, name):
    case.spread = min(case.spread, 2)
    x, scale = case.operand([16, 64, 8])

    def weights(*shape, dtype=np.int8):
        return case.constant(case.integers(shape, dtype), dtype, case.near(0.5 / np.iinfo(dtype).max))

    def bias():
        return case.constant(case.integers([8], np.int8), np.int32, scale / 256)

    peepholes = case.pick([weights(8, dtype=np.int16) for _ in range(3)], [ABSENT] * 3)
    projection = case.pick([weights(8, 8), bias()], [ABSENT] * 2)
    y = case.result([16, 64, 8], 1 / 128)
    hidden = case.like(y, [0]) if ABSENT in projection else case.result([0], 1 / 128)
    states = [case.like(y, [64, 8]), case.tensor([64, 8], np.int16, 2.0 ** case.pick(-9, -11, -12, -15))]
    for state in states:
        case.graph.tensors[state].isVariable = True
    gates = [*[weights(8, 8) for _ in range(8)], *peepholes, *[bias() for _ in range(4)]]
    options = {"timeMajor": True, "fusedActivationFunction": TANH, "cellClip": case.pick(0, 0.7)}
    case.op(name, [x, *gates, *projection, *states], y, "UnidirectionalSequenceLSTM", **options)
    case.graph.operators[0].intermediates = [*[case.tensor([0], np.int16, 2**-12) for _ in range(4)], hidden]
    return y


OPS = [
    (unary, "ABS", SIGNED),
    (unary, "RELU RELU6 LEAKY_RELU", ALL),
    (unary, "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", BYTES),
    (cast, "QUANTIZE DEQUANTIZE", ALL),
    (from_floats, "QUANTIZE_FLOATS", ALL),
    (binary, "ADD SUB MUL PRELU", ALL),
    (binary, "SQUARED_DIFFERENCE", ["int8"]),
    (comparison, "EQUAL NOT_EQUAL", ALL),
    (comparison, "LESS LESS_EQUAL GREATER GREATER_EQUAL", ALL),
    (reduction, "MEAN SUM", ALL),
    (reduction, "REDUCE_PROD", SIGNED),
    (pool, "AVERAGE_POOL_2D MAX_POOL_2D", ALL),
    (resize, "RESIZE_BILINEAR", SIGNED),
    (softmax, "SOFTMAX", ALL),
    (concatenation, "CONCATENATION", ["uint8", "int16"]),
    (batch_matmul, "BATCH_MATMUL", SIGNED),
    (layer, "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED", ALL),
    (lstm, "UNIDIRECTIONAL_SEQUENCE_LSTM", ["int8"]),
]
CASES = [(build, name, dtype) for build, names, dtypes in OPS for name in names.split() for dtype in dtypes]


@pytest.mark.parametrize(("build", "name", "dtype"), CASES)
def test_strict_gives_the_bits_of_the_reference_kernel(build, name, dtype):
    compared = 0
    for seed in SEEDS:
        case = Case(seed, dtype)
        model = case.finish(build(case, name))
        try:
            [[wanted]] = real_litert.run(model, [case.inputs])
        except Refused:
            continue
        np.testing.assert_array_equal(cwise.load(model, strict=True)(*case.inputs), wanted, f"seed {seed}")
        compared += 1
    assert compared >= len(SEEDS) / 3


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("scale", [1e-20, 3e-35, 1e-44])
def test_any_multiplier_leaves_zero_as_it_is(scale, strict):
    file = File()
    x = file.input([2], np.int8, 1e4, -5)
    model = file.finish(file.op("MUL", [x, x], file.tensor([2], np.int8, scale, 3), "Mul"))
    assert cwise.load(model, strict=strict)(np.int8([-5, -5])).tolist() == [3, 3]
