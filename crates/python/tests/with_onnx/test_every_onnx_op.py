"""Each op that `cwise ops` lists runs here: in a node test of the `onnx` package, or against ONNX Runtime."""

import re
import warnings
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_graphs import assert_agree, assert_op_agrees, parsed, session

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def steps(*shape):
    """Bytes with their scale and zero point."""
    return [rng.integers(0, 100, shape, np.uint8), np.float32(0.03), np.uint8(40)]


X, ROW, TABLE, IDS = floats(2, 3, 8), floats(8), floats(4, 8), np.int32([[0, 3, 1], [2, 2, 0]])
RESULT, MATRIX = [np.float32(0.07), np.uint8(90)], steps(8, 8)
MICROSOFT = {
    "Gelu": ([X], {}),
    "BiasGelu": ([X, ROW], {}),
    "FastGelu": ([X, ROW], {}),
    "QuickGelu": ([X], {}),
    "FusedConv": ([X, floats(4, 3, 2)], {"activation": "LeakyRelu", "activation_params": [0.3]}),
    "FusedGemm": ([TABLE, TABLE], {"activation": "Relu", "transB": 1}),
    "FusedMatMul": ([X, X], {"transA": 1, "alpha": 0.5}),
    "SkipLayerNormalization": ([X, X * X, ROW, -ROW, ROW], {}),
    "SkipSimplifiedLayerNormalization": ([X, X * X, ROW], {}),
    "EmbedLayerNormalization": ([IDS, IDS % 2, TABLE, -TABLE, TABLE[:2], ROW, ROW], {"results": 2}),
    "Attention": ([X, floats(8, 24), floats(24), np.int32([3, 2])], {"num_heads": 2}),
    "MultiHeadAttention": ([X, -X, X * X], {"num_heads": 2, "unidirectional": 1}),
    "GroupQueryAttention": (
        [X, -X, X, None, None, np.int32([2, 2]), np.int32(3)],
        {"num_heads": 1, "kv_num_heads": 1, "results": 3},
    ),
    "RotaryEmbedding": ([X, np.int64(IDS), floats(4, 2), floats(4, 2)], {}),
    "MatMulNBits": ([floats(2, 16), steps(3, 1, 8)[0], floats(3)], {"K": 16, "N": 3, "block_size": 16}),
    "GatherBlockQuantized": ([steps(4, 16)[0], IDS, floats(4, 2)], {"block_size": 16}),
    "MatMulIntegerToFloat": ([steps(3, 8)[0], MATRIX[0], RESULT[0], MATRIX[1], RESULT[1], MATRIX[2]], {}),
    "DynamicQuantizeMatMul": ([X, *MATRIX], {}),
    "QGemm": ([*steps(3, 8), *MATRIX, None, *RESULT], {}),
    "QLinearAdd": ([*steps(3, 8), *steps(8), *RESULT], {}),
    "QLinearMul": ([*steps(3, 8), *steps(8), *RESULT], {}),
    "QLinearSigmoid": ([*MATRIX, *RESULT], {}),
    "QLinearLeakyRelu": ([*MATRIX, *RESULT], {"alpha": 0.2}),
    "QLinearSoftmax": ([*MATRIX, np.float32(1 / 256), np.uint8(0)], {"constants": [1, 2, 3, 4], "opset": 13}),
    "QLinearConcat": ([*RESULT, *MATRIX, *steps(8, 2)], {"axis": 1}),
    "QLinearGlobalAveragePool": ([*steps(1, 2, 3, 3), *RESULT], {}),
    "QLinearAveragePool": ([*steps(1, 2, 5, 5), *RESULT], {"kernel_shape": [3, 3]}),
}
ML = {
    "Scaler": ([TABLE], {"offset": ROW, "scale": -ROW}),
    "Normalizer": ([TABLE], {"norm": "L1"}),
    "Imputer": ([np.float32([[0, 1]])], {"imputed_value_floats": [5.0, 6.0]}),
    "FeatureVectorizer": ([TABLE, TABLE], {"inputdimensions": [8, 8]}),
    "OneHotEncoder": ([np.int64(IDS)], {"cats_int64s": [3, 0]}),
    "LabelEncoder": ([np.int64(IDS)], {"keys_int64s": [3, 0], "values_floats": [0.5, 7.0]}),
    "LinearRegressor": ([TABLE], {"coefficients": ROW, "intercepts": [1.0]}),
    "SVMRegressor": (
        [TABLE],
        {"kernel_type": "RBF", "kernel_params": [0.1, 0.0, 0.0], "n_supports": 2, "rho": [1.0]}
        | {"support_vectors": floats(16), "coefficients": floats(2)},
    ),
    "SVMClassifier": (
        [TABLE],
        {
            "kernel_params": [0.0, 0.0, 0.0],
            "vectors_per_class": [1, 1],
            "classlabels_ints": [4, 5],
            "rho": [1.0],
        }
        | {"support_vectors": floats(16), "coefficients": floats(2), "results": 2},
    ),
    "LinearClassifier": (
        [TABLE],
        {"coefficients": floats(24), "intercepts": floats(3), "classlabels_ints": [4, 5, 6], "results": 2},
    ),
}
OTHERS = {
    **{f"com.microsoft.{name}": case for name, case in MICROSOFT.items()},
    **{f"ai.onnx.ml.{name}": case for name, case in ML.items()},
    "SimplifiedLayerNormalization": ([X, ROW], {}),
}
SEQUENCES = """g (float[4,8] x) => (float[?,?] y, int64 n, bool has) {
    empty = SequenceEmpty ()
    one = SequenceInsert (empty, x)
    n = SequenceLength (one)
    rows = SplitToSequence (x)
    fewer = SequenceErase (rows)
    row = SequenceAt (fewer, n)
    maybe = Optional (row)
    has = OptionalHasElement (maybe)
    held = OptionalGetElement (maybe)
    pair = SequenceConstruct (held, x)
    negated = SequenceMap (pair) <body = b (float[?,8] a) => (float[?,8] b) { b = Neg (a) }>
    joined = ConcatFromSequence <axis = 0> (negated)
    whole = Cast <to = 6> (joined)
    y = CastLike (whole, x)
}"""
STUMP = """<nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], {0}_treeids = [0, 0], {0}_nodeids = [1, 2], {0}_ids = [0, 0],
    {0}_weights = [0.25, 0.75], {1}>"""
TREES = f"""g (float[2,2] x) => (float[2,1] y, int64[2] label, float[2,2] maps) {{
    y = ai.onnx.ml.TreeEnsembleRegressor {STUMP.format("target", "n_targets = 1")} (x)
    label, scores = ai.onnx.ml.TreeEnsembleClassifier {STUMP.format("class", "classlabels_int64s = [7, 9]")} (x)
    maps = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (scores)
}}"""
MEANS = {
    "RandomUniform <shape = [9999], low = 1.0, high = 2.0> ()": 1.5,
    "RandomNormal <shape = [9999], mean = 3.0> ()": 3,
    "RandomUniformLike (x)": 0.5,
    "RandomNormalLike (x)": 0,
    "Bernoulli (x)": 0.25,
    "Multinomial <sample_size = 5000> (x)": 0.5,
}


@pytest.mark.parametrize("name", OTHERS)
def test_an_op_outside_the_standard(name):
    operands, options = OTHERS[name]
    assert_op_agrees(name, operands, **options)


def test_sequences_and_optionals():
    assert_agree(parsed(SEQUENCES), {"x": TABLE})


def test_trees():
    proto = parsed(TREES)
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    y, label, maps = session(proto).run(None, {"x": np.float32([[5, -1], [-5, 1]])})
    assert (y.tolist(), label.tolist()) == ([[0.25], [0.75]], [7, 9])
    assert maps == [{7: 0.75, 9: 0.25}, {7: 0.25, 9: 0.75}]


@pytest.mark.parametrize("op", MEANS)
def test_a_random_op_has_its_mean(op):
    own = session(parsed(f"g (float[N,2] x) => (float[] y) {{ z = {op}  y = Cast <to = 1> (z) }}"))
    x = np.full((2 if "Multinomial" in op else 5000, 2), 0.25, np.float32)
    assert abs(own.run(None, {"x": x})[0].mean() - MEANS[op]) < 0.04


def test_each_other_op_passes_a_node_test():
    listing = (Path(__file__).parents[4] / "docs/ops.txt").read_text()
    lines = listing.split("\nonnx (")[1].splitlines()[1:]
    left = {line.split()[0] for line in takewhile(lambda line: line.startswith(" "), lines)}
    assert {"Conv", "microsoft.Gelu"} < left
    left -= {re.sub(r"^(com|ai\.onnx)\.", "", name) for name in OTHERS}
    left -= set(re.findall(r"(?:ml\.)?[A-Z]\w+", " ".join([SEQUENCES, TREES, *MEANS])))
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        graph, [(inputs, wants)] = case.model.graph, case.data_sets
        names = {f"{node.domain}.{node.op_type}".removeprefix("ai.onnx").strip(".") for node in graph.node}
        arrays = [*inputs, *wants]
        is_plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 for x in arrays)
        is_refused = "training" in case.name or case.name == "test_scan_sum"
        if len(names) == 1 and names <= left and is_plain and not is_refused:
            feed = {port.name: np.asarray(x) for port, x in zip(graph.input, inputs, strict=True)}
            for got, want in zip(session(case.model).run(None, feed), wants, strict=True):
                np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name)
            left -= names
    assert not left
