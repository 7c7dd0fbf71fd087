"""Subgraphs, sizes that depend on values, files and the session."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_graphs import assert_agree, model, parsed, session

import cwise
import cwise.onnxruntime

X = np.float32([[1, -2, 3], [-4, 5, 6]])


@pytest.mark.parametrize("limit", [0, 1, 40])
def test_a_loop_stacks_as_many_rounds_as_it_runs(limit):
    proto = parsed("""g (float[2,3] x, float limit) => (float[2,3] y, float[?,2,3] all) {
        top = ReduceMax <keepdims = 0> (x)
        go = Less (top, limit)
        y, all = Loop ("", go, x) <body = b (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w, float[2,3] s) {
            w = Add (v, v)
            s = Neg (v)
            peak = ReduceMax <keepdims = 0> (w)
            d = Less (peak, limit)
        }>
    }""")
    assert_agree(proto, {"x": X, "limit": np.array(6 + limit, np.float32)})


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken():
    proto = parsed("""g (float[N,M] x, bool c) => (float[?,?] y) {
        y = If (c) <then_branch = t () => (float[?,?] a) { a = MatMul (x, x) },
                    else_branch = e () => (float[?,?] b) { b = Relu (x) }>
    }""")
    assert_agree(proto, {"x": X, "c": np.array(False)})
    assert_agree(proto, {"x": X[:, :2].copy(), "c": np.array(True)})
    with pytest.raises(cwise.Error, match="contracting dimensions"):
        session(proto).run(None, {"x": X, "c": np.array(True)})


def test_functions_take_their_attributes_and_sequences_come_apart():
    proto = parsed("""g (float[2,3] x) => (float[?,?] y) {
        parts = SplitToSequence <axis = 1> (x)
        last = Constant <value_int = -1> ()
        part = SequenceAt (parts, last)
        leaked = local.Leak <slope = 0.5> (x)
        more = SequenceConstruct (leaked, part)
        y = ConcatFromSequence <axis = 1> (more)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""")
    assert_agree(proto, {"x": X})


def test_stages_go_on_from_a_product_whatever_the_sizes():
    proto = parsed("""g (float[2,3] x) => (float[?,?] y) {
        t = Transpose (x)
        a = MatMul (t, x)
        r = Relu (a)
        places = NonZero (r)
        f = Cast <to = 1> (places)
        b = MatMul (x, t)
        c = MatMul (b, f)
        d = Relu (c)
        again = NonZero (d)
        y = Cast <to = 1> (again)
    }""")
    own = session(proto)
    for x in [X, np.abs(X), 0 * X, X]:
        places = np.array(np.nonzero(x.T @ x > 0), np.float32)
        np.testing.assert_array_equal(own.run(None, {"x": x})[0], np.nonzero(x @ x.T @ places > 0))


def test_random_ops_draw_anew_in_each_call():
    own = session(parsed("g (float[9999] x) => (float[9999] y) { y = RandomNormalLike <scale = 2.0> (x) }"))
    first, second = (own.run(None, {"x": np.zeros(9999, np.float32)})[0] for _ in range(2))
    assert abs(first.std() - 2) < 0.1
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_an_index_out_of_range_is_an_error():
    own = session(parsed("g (float[2,3] x, int64[1] i) => (float[1,3] y) { y = Gather (x, i) }"))
    np.testing.assert_array_equal(own.run(None, {"x": X, "i": np.array([-2])})[0], X[:1])
    with pytest.raises(cwise.Error, match="from -2 to 1"):
        own.run(None, {"x": X, "i": np.array([2])})


def test_all_that_is_lacking_is_listed_at_once():
    text = "g (float[2] x) => (float[2] y) { a = Foo (x)  b = Relu <bar = 1> (a)  y = local.Baz (b) }"
    with pytest.raises(cwise.Error, match=r"Foo, local\.Baz, onnx\.Relu with the attribute bar"):
        session(parsed(text))


def save_apart(folder):
    proto = model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": 2 * X})
    folder.mkdir()
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


def test_external_data_is_found_through_the_links_of_a_cache(tmp_path):
    path = save_apart(tmp_path / "snapshot")
    for number, file in enumerate(list(path.parent.iterdir())):
        file.symlink_to(file.rename(tmp_path / f"blob{number}"))
    np.testing.assert_array_equal(cwise.load(path)(X), 3 * X)
    with pytest.raises(cwise.Error, match="beside it"):
        cwise.load(path.read_bytes())


@pytest.mark.parametrize("location", ["../own/m.data", "{}/own/m.data"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_apart(tmp_path / "own")
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(cwise.Error, match="is absolute or has"):
        cwise.load(path)


def test_a_session_describes_its_model():
    proto = parsed("g (float[batch,3] x) => (float[batch,3] y, bool[?,3] z) { y = Neg (x)  z = IsNaN (x) }")
    helper.set_model_props(proto, {"character": "a\nb"})
    options = cwise.onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    own = cwise.onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    ports = [(it.name, it.type, it.shape) for it in own.get_inputs() + own.get_outputs()[1:]]
    assert ports == [("x", "tensor(float)", ["batch", 3]), ("z", "tensor(bool)", [None, 3])]
    assert own.get_modelmeta().custom_metadata_map == {"character": "a\nb"}
    np.testing.assert_array_equal(own.run(["z", "y"], {"x": X})[1], -X)
