"""The classifiers of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx_graphs import assert_op_agrees, model, session

import cwise

SVM = "ai.onnx.ml.SVMClassifier"


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def machine(rng, classes, kernel):
    counts, pairs = rng.integers(1, 4, classes).tolist(), classes * (classes - 1) // 2
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "vectors_per_class": counts,
        "support_vectors": floats(rng, sum(counts) * 4),
        "coefficients": floats(rng, sum(counts) * (classes - 1)),
        "rho": floats(rng, pairs),
        "classlabels_ints": (rng.permutation(classes) * 3).tolist(),
    }


def outputs(op, x, **attributes):
    domain, _, name = op.rpartition(".")
    node = helper.make_node(name, ["x"], ["label", "scores"], domain=domain, **attributes)
    return session(model([node], {"x": x}, node.output)).run(None, {"x": x})


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_support_vectors_vote_and_give_probabilities(kernel, classes):
    rng = np.random.default_rng(classes)
    x, options = floats(rng, 40, 4), machine(rng, classes, kernel)
    assert_op_agrees(SVM, [x], 2, **options)
    assert_op_agrees(SVM, [np.int64(x[0] * 2)], 2, **options)
    pairs = len(options["rho"])
    assert_op_agrees(SVM, [x], 2, prob_a=floats(rng, pairs) - 1, prob_b=floats(rng, pairs), **options)


@pytest.mark.parametrize("transformation", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_machine_without_support_vectors_is_linear(classes, transformation):
    rng = np.random.default_rng(classes)
    x, weights = floats(rng, 40, 4), floats(rng, classes * 4)
    options = {"rho": [0.25], "classlabels_ints": [7, 2, 5][:classes], "post_transform": transformation}
    options["kernel_params"] = [0.0, 0.0, 0.0]
    assert_op_agrees(SVM, [x], 2, coefficients=weights, **options)
    assert_op_agrees(SVM, [x], 2, coefficients=np.abs(weights), **options)


def test_the_scores_of_pairs_are_transformed_unless_there_is_only_one():
    rng = np.random.default_rng(0)
    x = floats(rng, 5, 4)
    assert_op_agrees(SVM, [x], 2, post_transform="SOFTMAX", **machine(rng, 4, "RBF"))
    with pytest.raises(cwise.Error, match="one score for two classes"):
        outputs(SVM, x, post_transform="LOGISTIC", **machine(rng, 2, "RBF"))


def test_support_vectors_give_strings():
    rng = np.random.default_rng(0)
    x, options = floats(rng, 20, 4), machine(rng, 3, "POLY") | {"classlabels_ints": [0, 1, 2]}
    places, _ = outputs(SVM, x, **options)
    del options["classlabels_ints"]
    names, _ = outputs(SVM, x, classlabels_strings=["a", "b", "c"], **options)
    assert len(set(places)) > 1
    assert names.tolist() == ["abc"[place] for place in places]


@pytest.mark.parametrize("seed", range(8))
def test_the_first_class_wins_a_tie_in_a_forest(seed):
    """Each tree is one leaf. All classes get the same weights in another order, in which sums of f32 would differ."""
    rng = np.random.default_rng(seed)
    trees, weights = range(100), np.float32(rng.integers(0, 8, 100) / 700)
    nodes = {f"nodes_{name}": [0] * 100 for name in ["nodeids", "featureids", "truenodeids", "falsenodeids"]}
    nodes |= {"nodes_treeids": trees, "nodes_modes": ["LEAF"] * 100, "nodes_values": [0.0] * 100}
    votes = {"class_treeids": [*trees] * 4, "class_nodeids": [0] * 400, "class_ids": np.repeat(range(4), 100)}
    votes["class_weights"] = np.concatenate([rng.permutation(weights) for _ in range(4)])
    x = np.zeros((3, 1), np.float32)
    label, scores = outputs(
        "ai.onnx.ml.TreeEnsembleClassifier", x, classlabels_int64s=[5, 6, 7, 8], **nodes, **votes
    )
    assert label.tolist() == [5, 5, 5]
    np.testing.assert_array_equal(scores, np.float32(weights.sum(dtype=np.float64)))
