"""Ops with random shapes and attributes, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx_graphs import assert_agree, assert_op_agrees, model, session

import cwise


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def test_convolutions(rng):
    rank, groups, inputs, outputs = ints(rng, 1, 3, 4)
    x, windows = floats(rng, 2, groups * inputs, *ints(rng, 5, 8, rank)), ints(rng, 2, 3, rank)
    bias = floats(rng, groups * outputs)
    options = {"strides": ints(rng, 1, 3, rank), "dilations": ints(rng, 1, 2, rank), "group": groups}
    options["pads"] = ints(rng, 0, 1, 2 * rank)
    assert_op_agrees("Conv", [x, floats(rng, groups * outputs, inputs, *windows), bias], 1, [1, 2], **options)
    weights = floats(rng, groups * inputs, outputs, *windows)
    assert_op_agrees("ConvTranspose", [x, weights, bias], 1, [1, 2], **options)


def test_pools(rng):
    rank = int(rng.integers(1, 4))
    x = floats(rng, 2, 3, *ints(rng, 5, 9, rank))
    options = {"kernel_shape": ints(rng, 2, 3, rank), "strides": ints(rng, 1, 3, rank)}
    options |= {"pads": ints(rng, 0, 1, 2 * rank), "ceil_mode": int(rng.integers(2))}
    assert_op_agrees("MaxPool", [x], 2, storage_order=int(rng.integers(2)), **options)
    assert_op_agrees("AveragePool", [x], count_include_pad=int(rng.integers(2)), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(rng, mode):
    x = floats(rng, 1, 2, *ints(rng, 3, 9, 2))
    transformation = rng.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    options = {"mode": mode, "coordinate_transformation_mode": transformation}
    scales = np.float32([1, 1, *rng.choice([0.75, 1.3, 2, 3], 2)])
    assert_op_agrees("Resize", [x, None, scales], 1, [2], **options)
    assert_op_agrees("Resize", [x, None, None, [1, 2, *ints(rng, 2, 13, 2)]], 1, [3], **options)


def test_slices_and_pads(rng):
    x = floats(rng, 4, 5, 6)
    bounds = rng.choice([-(2**62), -7, -3, -1, 0, 2, 4, 9], (2, 2))
    assert_op_agrees("Slice", [x, *bounds, [2, -3], rng.choice([-2, -1, 1, 3], 2)], 1, range(1, 5))
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    assert_op_agrees("Pad", [x, ints(rng, 0, 3, 6)], 1, [1], mode=mode)


@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_recurrent_layers(rng, op, gates, states):
    steps, batch, features, units = ints(rng, 1, 5, 4)
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    weights = [floats(rng, ways, gates * units, size) / 2 for size in (features, units)]
    operands = [floats(rng, steps, batch, features), *weights, floats(rng, ways, 2 * gates * units)]
    operands += [np.int32(ints(rng, 0, steps, batch)), *floats(rng, states, ways, batch, units)]
    options = {"linear_before_reset": int(rng.integers(2))} if op == "GRU" else {}
    assert_op_agrees(op, operands, 1 + states, [1, 2, 3], direction=direction, hidden_size=units, **options)


def test_a_convolution_between_quantizations(rng):
    channels, units = ints(rng, 1, 9, 2)
    steps = rng.uniform(0.001, 0.003, units).astype(np.float32)
    weights = {"s": np.float32(0.03), "z": np.uint8(rng.integers(256)), "ws": steps}
    weights |= {"w": rng.integers(-63, 64, (units, channels, 3, 3), np.int8), "wz": np.zeros(units, np.int8)}
    weights |= {"b": rng.choice(np.int32([-999, 0, 77, 2**31 - 1]), units), "bs": steps * weights["s"]}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["real"]),
        helper.make_node("DequantizeLinear", ["w", "ws", "wz"], ["filter"], axis=0),
        helper.make_node("DequantizeLinear", ["b", "bs"], ["bias"], axis=0),
        helper.make_node("Conv", ["real", "filter", "bias"], ["y"], pads=[1, 1, 1, 1]),
    ]
    inputs = {"x": floats(rng, 1, channels, 7, 6)}
    assert_agree(model(nodes, inputs, ["y"], weights), inputs)


def test_grouped_attention_with_a_cache(rng):
    past, groups = ints(rng, 1, 3, 2)
    tables = [f(np.outer(np.arange(8), rng.uniform(size=8))).astype(np.float32) for f in (np.cos, np.sin)]
    operands = [floats(rng, 2, 1, heads * 16) for heads in (2 * groups, groups, groups)]
    operands += [*floats(rng, 2, 2, groups, past, 16), np.int32([past, past]), np.int32(past + 1), *tables]
    options = {"num_heads": 2 * groups, "kv_num_heads": groups, "do_rotary": 1}
    options["rotary_interleaved"] = int(rng.integers(2))
    assert_op_agrees("com.microsoft.GroupQueryAttention", operands, 3, **options)


def test_products_with_packed_weights(rng):
    blocks, units = ints(rng, 1, 5, 2)
    operands = [floats(rng, 3, 32 * blocks), rng.integers(0, 256, (units, blocks, 16), np.uint8)]
    operands += [floats(rng, units, blocks), rng.integers(0, 256, (units, (blocks + 1) // 2), np.uint8)]
    options = {"K": 32 * blocks, "N": units, "bits": 4, "block_size": 32}
    assert_op_agrees("com.microsoft.MatMulNBits", operands, 1, [1, 2, 3], atol=2e-4, **options)


def test_trees_with_ties_and_missing_values(rng):
    modes = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
    trees = {
        "nodes_treeids": [0] * 7,
        "nodes_nodeids": range(7),
        "nodes_modes": [*rng.choice(modes, 3), *["LEAF"] * 4],
        "nodes_featureids": ints(rng, 0, 2, 7),
        "nodes_values": np.float32(ints(rng, -1, 1, 7)),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0],
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0],
        "nodes_missing_value_tracks_true": ints(rng, 0, 1, 7),
        "target_treeids": [0] * 4,
        "target_nodeids": [3, 4, 5, 6],
        "target_ids": ints(rng, 0, 1, 4),
        "target_weights": floats(rng, 4),
    }
    x = rng.choice(np.float32([-1, -0.5, 0, 1, np.nan, np.inf]), (40, 3))
    assert_op_agrees("ai.onnx.ml.TreeEnsembleRegressor", [x], n_targets=2, **trees)


def test_chains_of_ops_on_any_shape(rng):
    inputs = {"v0": floats(rng, *ints(rng, 1, 5, 3)) * 3}
    unary = ["Relu", "Tanh", "Softplus", "Softmax", "LogSoftmax", "HardSwish", "Gelu", "Elu", "Neg"]
    binary = ["Add", "Sub", "Mul", "Max", "Min"]
    nodes = []
    for count in range(1, 10):
        op = rng.choice([*unary, *binary, "ReduceMean"])
        operands = [f"v{count - 1}", f"v{rng.integers(count)}"][: 1 + (op in binary)]
        nodes.append(helper.make_node(op, operands + ["axes"] * (op == "ReduceMean"), [f"v{count}"]))
    assert_agree(model(nodes[::-1], inputs, ["v9", "v4"], {"axes": ints(rng, -3, 2, 1)}), inputs)


def test_integers_and_ranges_at_their_edges():
    assert_op_agrees("ReduceL2", [np.int32([50000, 50000])])
    assert_op_agrees("Range", np.float32([0, 1, 0.01]))
    assert_op_agrees("Range", np.int64([3, 9, -2]))


@pytest.mark.parametrize("step", [0.01, 0.02, 0.1, 0.3, 0.7])
def test_a_float_range_counts_its_steps_exactly(step):
    for limit in [1, 2.1, 3, 7]:
        assert_op_agrees("Range", np.float32([0, limit, step]))
        assert_op_agrees("Range", np.float32([limit, 0, -step]), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_the_mean_of_integers_does_not_overflow(dtype):
    limits = np.iinfo(dtype)
    x = np.array([[limits.max, limits.max, limits.max - 4], [limits.min, limits.min, limits.min + 4]], dtype)
    node = helper.make_node("ReduceMean", ["x", "axes"], ["y"], keepdims=0)
    [y] = session(model([node], {"x": x}, ["y"], {"axes": [1]})).run(None, {"x": x})
    np.testing.assert_array_equal(y, x.mean(1).astype(dtype), strict=True)


@pytest.mark.parametrize("bias", [2**31 - 1, -(2**31), 2**30 - 1])
def test_a_saturated_bias_does_not_wrap_the_sums(bias):
    weights = {
        "s": np.float32(0.5),
        "w": np.int8([[127], [127]]),
        "b": np.int32([bias]),
        "bs": np.float32(0.25),
    }
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "s"], ["real"]),
        helper.make_node("DequantizeLinear", ["w", "s"], ["matrix"]),
        helper.make_node("DequantizeLinear", ["b", "bs"], ["bias"]),
        helper.make_node("Gemm", ["real", "matrix", "bias"], ["y"]),
    ]
    inputs = {"x": np.int8([[127, 127], [-128, -128]])}
    assert_agree(model(nodes, inputs, ["y"], weights), inputs)


@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_a_recurrent_layer_gives_zeros_for_a_length_of_0(op, gates, states):
    rng = np.random.default_rng(0)
    operands = [floats(rng, 3, 2, 4), floats(rng, 2, gates * 5, 4), floats(rng, 2, gates * 5, 5), None]
    for lengths in [[0, 2], [0, 0]]:
        rest = [np.int32(lengths), *floats(rng, states, 2, 2, 5)]
        assert_op_agrees(op, operands + rest, 1 + states, direction="bidirectional", hidden_size=5)


@pytest.mark.parametrize("is_coupled", [0, 1])
def test_an_lstm_with_peepholes(is_coupled):
    rng = np.random.default_rng(0)
    operands = [floats(rng, 3, 2, 4), floats(rng, 1, 20, 4), floats(rng, 1, 20, 5), None, None]
    operands += [*floats(rng, 2, 1, 2, 5), floats(rng, 1, 15)]
    assert_op_agrees("LSTM", operands, 3, hidden_size=5, input_forget=is_coupled, clip=2.0)


def test_a_classifier_gives_its_strings():
    options = {"classlabels_strings": ["no", "yes"], "coefficients": [1.0, -1.0], "intercepts": [0.0, 0.0]}
    node = helper.make_node("LinearClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", **options)
    inputs = {"x": np.float32([[-1], [2]])}
    assert session(model([node], inputs, ["label"])).run(None, inputs)[0].tolist() == ["yes", "no"]


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("cells", range(6, 11))
def test_same_padding_agrees_or_is_refused_where_cells_are_skipped(padding, cells):
    x = np.arange(cells, dtype=np.float32).reshape(1, 1, cells)
    options = {"kernel_shape": [2], "strides": [5], "auto_pad": padding}
    if cells < 9:
        assert_op_agrees("Conv", [x, np.float32([[[1, 3]]])], **options)
    else:
        with pytest.raises(cwise.Error, match="skip the last cells"):
            session(model([helper.make_node("MaxPool", ["x"], ["y"], **options)], {"x": x}, ["y"]))
