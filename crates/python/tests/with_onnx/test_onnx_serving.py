"""Models with open sizes, called at many sizes, against ONNX Runtime."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import real_litert
from onnx import helper, numpy_helper
from onnx_graphs import model, parsed

import cwise
import cwise.onnxruntime

HEADS, GROUPS, DEPTH = 4, 2, 16
WIDTH = (HEADS + 2 * GROUPS) * DEPTH


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def grouped_attention():
    """A layer with 4-bit weights. The mask gives each item's length, as in the exports of ONNX Runtime GenAI."""
    rng = np.random.default_rng(0)
    angles = np.outer(np.arange(600), rng.uniform(size=DEPTH // 2))
    weights = {"codes": rng.integers(0, 256, (WIDTH, 1, 16), np.uint8), "scales": floats(rng, WIDTH) / 20}
    weights |= {"cos": np.cos(angles).astype("f"), "sin": np.sin(angles).astype("f"), "one": np.int64([1])}
    operands = ["qkv", "", "", "keys", "values", "last", "total", "cos", "sin"]
    heads = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1, "domain": "com.microsoft"}
    blocks = {"K": 32, "N": WIDTH, "block_size": 32, "domain": "com.microsoft"}
    nodes = [
        helper.make_node("MatMulNBits", ["x", "codes", "scales"], ["qkv"], **blocks),
        helper.make_node("ReduceSum", ["mask", "one"], ["lengths"], keepdims=0),
        helper.make_node("Sub", ["lengths", "one"], ["wide_last"]),
        helper.make_node("Cast", ["wide_last"], ["last"], to=6),
        helper.make_node("Shape", ["mask"], ["wide_total"], start=1),
        helper.make_node("Cast", ["wide_total"], ["total"], to=6),
        helper.make_node("GroupQueryAttention", operands, ["y", "new_keys", "new_values"], **heads),
    ]
    proto = model(nodes, {}, ["y", "new_keys", "new_values"], weights)
    cache = ["batch", GROUPS, "past", DEPTH]
    ports = [("x", 1, ["batch", "count", 32]), ("mask", 7, ["batch", "total"])]
    ports += [("keys", 1, cache), ("values", 1, cache)]
    proto.graph.input.extend(helper.make_tensor_value_info(*port) for port in ports)
    return proto.SerializeToString()


class Decoder:
    def __init__(self):
        self.ours = cwise.load(grouped_attention(), threads=1)
        self.theirs = onnxruntime.InferenceSession(grouped_attention())

    def step(self, rng, cache, count, missing=0):
        """`missing` has the tokens of each item that are padding."""
        batch, _, past, _ = cache[0].shape
        mask = (np.arange(past + count) < past + count - np.reshape(missing, (-1, 1))) * np.ones(
            (batch, 1), int
        )
        inputs = {"x": floats(rng, batch, count, 32), "mask": mask, "keys": cache[0], "values": cache[1]}
        before = [np.array(old) for old in cache]
        got = self.ours(**inputs)
        want = self.theirs.run(None, inputs | {"keys": before[0], "values": before[1]})
        for item, length in enumerate(mask.sum(1)):
            np.testing.assert_allclose(got[0][item, :length], want[0][item, :length], 1e-4, 1e-4)
            for new, right in zip(got[1:], want[1:], strict=True):
                np.testing.assert_allclose(new[item, :, :length], right[item, :, :length], 1e-4, 1e-4)
        for old, copy in zip(cache, before, strict=True):
            np.testing.assert_array_equal(old, copy)
        return got[1:]


def empty(batch):
    return [np.zeros((batch, GROUPS, 0, DEPTH), np.float32)] * 2


@pytest.mark.parametrize("batch", [1, 3])
def test_a_cache_grows_in_place_across_capacities(batch):
    decoder, rng = Decoder(), np.random.default_rng(1)
    cache = decoder.step(rng, empty(batch), 240)
    places = set()
    for _ in range(40):
        cache = decoder.step(rng, cache, 1)
        places.add(cache[0].ctypes.data)
    assert len(places) == 2
    assert len(decoder.ours._cached_shapes()) == 3
    with pytest.raises(ValueError, match="WRITEABLE"):
        cache[0].flags.writeable = True


def test_older_caches_and_parts_of_them_can_be_fed_again():
    decoder, rng = Decoder(), np.random.default_rng(2)
    caches = [decoder.step(rng, empty(1), 5)]
    for _ in range(40):
        cache = caches[rng.integers(len(caches))]
        cache = [part[:, :, :-1] for part in cache] if rng.random() < 0.2 else cache
        cache = [cache[0], cache[0]] if rng.random() < 0.1 else cache
        caches.append(decoder.step(rng, cache, rng.choice([1, 1, 3])))


def test_threads_that_feed_one_cache_do_not_disturb_each_other():
    decoder, rng = Decoder(), np.random.default_rng(3)
    cache = decoder.step(rng, decoder.step(rng, empty(1), 5), 1)

    def go_on(seed):
        own, rng = cache, np.random.default_rng(seed)
        for _ in range(10):
            own = decoder.step(rng, own, 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(go_on, range(8)))


@pytest.mark.parametrize("missing", [[2], [0, 3]])
def test_rows_that_the_caller_holds_are_not_overwritten(missing):
    decoder, rng = Decoder(), np.random.default_rng(4)
    cache = decoder.step(rng, decoder.step(rng, empty(len(missing)), 6), 1)
    for _ in range(3):
        cache = decoder.step(rng, cache, 1, missing)


def test_a_failed_call_leaves_the_cache_usable():
    decoder, rng = Decoder(), np.random.default_rng(5)
    cache = decoder.step(rng, decoder.step(rng, empty(1), 598), 1)
    with pytest.raises(cwise.Error, match="an index must be"):
        decoder.ours(floats(rng, 1, 2, 32), np.ones((1, 601), int), *cache)
    decoder.step(rng, cache, 1)


def test_a_few_programs_serve_many_lengths():
    text = "mean (float[batch, length, 8] x) => (float[batch, 8] y) <int64[1] axes = {1}> {"
    text += "shares = Softmax<axis = 1>(x)\n weighed = Mul(shares, x)\n y = ReduceMean<keepdims = 0>(weighed, axes) }"
    proto, rng = parsed(text).SerializeToString(), np.random.default_rng(6)
    ours, theirs = cwise.load(proto), onnxruntime.InferenceSession(proto)
    for _ in range(100):
        x = floats(rng, rng.integers(2, 17), rng.integers(2, 100), 8)
        y = ours(x)
        np.testing.assert_allclose(y, theirs.run(None, {"x": x})[0], 1e-4, 1e-6, strict=True)
        assert y.flags.writeable and y.flags.c_contiguous
    assert len(ours._cached_shapes()) <= 5


IDIOMS = {
    "a mask that is read at two indices": """pairs = Concat<axis = -1>(items, places)  y = GatherND(x, pairs)""",
    "a mask that is flattened first": """flat = Flatten<axis = 2>(x)  starts = Mul(items, length)
        both = Add(starts, places)  y = Gather(flat, both)""",
    "an einsum": """y = Einsum<equation = "abc,abd->acd">(x, x)""",
    "a reversal": """y = Slice(x, back, far, second, back)""",
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_one_program_serves_what_exporters_write(idiom):
    proto = parsed(f"""g (float[batch, length, 4] x, int64[batch, length, 1] items, int64[batch, length, 1] places)
        => (float[] y) <int64[1] second = {{1}}, int64[1] back = {{-1}}, int64[1] far = {{-9223372036854775807}}> {{
        length = Shape<start = 1, end = 2>(x)
        {IDIOMS[idiom]}
    }}""").SerializeToString()
    ours, theirs, rng = cwise.load(proto), onnxruntime.InferenceSession(proto), np.random.default_rng(7)
    for batch, length in [(3, 20), (2, 31), (4, 17)]:
        items, places = (rng.integers(0, size, (batch, length, 1)) for size in (batch, length))
        inputs = {"x": floats(rng, batch, length, 4), "items": items, "places": places}
        np.testing.assert_allclose(ours(**inputs), theirs.run(None, inputs)[0], 1e-4, 1e-5, strict=True)
    assert len(ours._cached_shapes()) == 1


def test_appended_tokens_are_a_plain_array():
    text = "g (int64[batch, length] ids, int64[batch, 1] end) => (int64[batch, ?] y) { y = Concat<axis = 1>(ids, end) }"
    y = cwise.load(parsed(text).SerializeToString())(np.ones((2, 5), np.int64), np.zeros((2, 1), np.int64))
    assert y.tolist() == [[1, 1, 1, 1, 1, 0]] * 2 and y.flags.writeable and y.flags.c_contiguous


def test_a_cache_does_not_count_as_memory():
    text = "g (float[1, rows, 4096] past, float[1, 1, 4096] new) => (float[1, ?, 4096] y) { y = Concat<axis = 1>(past, new) }"
    ours = cwise.load(parsed(text).SerializeToString(), max_memory=1 << 20)
    cache = np.zeros((1, 2, 4096), np.float32)
    for step in range(5):
        cache = ours(cache, np.full((1, 1, 4096), step, np.float32))
    assert cache[0, :, -1].tolist() == [0, 0, 0, 1, 2, 3, 4] and len(ours._cached_shapes()) == 1


def test_a_check_sees_the_rows_that_a_call_overwrites():
    proto = parsed("""g (int64[1, rows, 1] past, int64[1, 1, 1] new, int64[1, 1, 1] at, int64 shift)
        => (int64[1, ?, 1] present, float[1, ?, 1] y) <int64[6] margins = {0, 0, 0, 0, 1, 0}, float[4] table = {5, 6, 7, 8},
                                                       int64[1] flat = {1}> {
        wider = Pad(past, margins)  row = Reshape(at, flat)  present = TensorScatter<axis = 1>(wider, new, row)
        places = Add(present, shift)  y = Gather(table, places)
    }""")
    proto.opset_import[0].version = 24
    ours = cwise.load(proto.SerializeToString())
    cache, _ = ours(np.zeros((1, 5, 1), np.int64), [[[2]]], [[[5]]], 0)
    _, y = ours(cache, [[[0]]], [[[5]]], 3)
    assert y.ravel().tolist() == [8] * 7 and cache[0, 5, 0] == 2


def test_a_session_takes_a_precision():
    rng = np.random.default_rng(8)
    inputs, weights = {"x": floats(rng, 1, 1024)}, floats(rng, 1024, 1024)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    proto = model(nodes, inputs, ["y"], {"w": weights}).SerializeToString()
    [y] = cwise.onnxruntime.InferenceSession(proto, precision="bf16").run(None, inputs)
    np.testing.assert_array_equal(y, cwise.load(proto, precision="bf16")(**inputs))
    assert 1e-3 < np.abs(y - inputs["x"] @ weights).max() < 1


# The sizes in each list share their capacities.
SOUNDS = [(length,) for length in range(3600, 4096, 37)]
ANY = [(height, width) for height in (33, 36, 39) for width in (41, 42, 47, 48)]
EIGHTS = [(height, width) for height in (136, 144, 152, 160) for width in (168, 176, 192)]
NETWORKS = {
    "strides of 320 in all": (
        SOUNDS,
        """a = Conv<strides = [5]>(x, w)  b = Conv<strides = [8], pads = [2, 2]>(a, w)
           y = MaxPool<kernel_shape = [9], strides = [8], auto_pad = "SAME_UPPER">(b)""",
    ),
    "SAME margins": (
        ANY,
        """a = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)  b = Conv<pads = [1, 1, 1, 1]>(a, w)
           y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(b)""",
    ),
    "averages": (
        ANY,
        """a = Conv<strides = [2, 3], auto_pad = "SAME_LOWER">(x, w)
           b = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 0], ceil_mode = 1>(a)
           c = GlobalAveragePool(a)  y = Mul(b, c)""",
    ),
    "a pyramid": (
        EIGHTS,
        """a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)  b = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(a, w)
           c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
           up = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(c, , twice)
           d = Add(up, b)  e = Resize<mode = "linear">(d, , twice)  y = Concat<axis = 1>(e, a)""",
    ),
    "a slice between layers": (
        ANY,
        """a = Conv(x, w)  b = Slice(a, one, back, rows)  y = Conv(b, w)""",
    ),
    "a resize to the image's size": (
        ANY,
        """a = Conv<strides = [2, 2]>(x, w)  sizes = Shape(x)  y = Resize<mode = "linear">(a, , , sizes)""",
    ),
}


def network(name):
    """The model, and an input for each of its sizes."""
    (sizes, ops), rng = NETWORKS[name], np.random.default_rng(9)
    rank = len(sizes[0])
    proto = parsed(f"""g (float[1, 4, {", ".join(["?"] * rank)}] x) => (float[] y)
        <float[4] twice = {{1, 1, 2, 2}}, int64[1] one = {{1}}, int64[1] back = {{-2}}, int64[1] rows = {{2}}>
        {{ {ops} }}""")
    proto.graph.initializer.append(numpy_helper.from_array(floats(rng, 4, 4, *[3] * rank) / 4, "w"))
    return proto.SerializeToString(), [floats(rng, 1, 4, *size) for size in sizes]


@pytest.mark.parametrize("name", NETWORKS)
def test_one_program_serves_a_network_after_its_first_shapes(name):
    proto, images = network(name)
    ours, theirs = cwise.load(proto), onnxruntime.InferenceSession(proto)
    for x in images:
        np.testing.assert_allclose(ours(x), theirs.run(None, {"x": x})[0], 1e-4, 1e-4, strict=True)
    assert [shapes[0] for shapes in ours._cached_shapes()[:-1]] == [list(x.shape) for x in images[:4]]
    results = [ours(images[-1]) for _ in range(40)]
    assert [shapes[0] for shapes in ours._cached_shapes()[4:-1]] == [list(images[-1].shape)]
    np.testing.assert_allclose(results[-1], results[0], 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_converted_network_keeps_its_sizes_open(name, tmp_path):
    proto, images = network(name)
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        cwise.convert(proto, tmp_path / "model.tflite")
    file, theirs = (tmp_path / "model.tflite").read_bytes(), onnxruntime.InferenceSession(proto)
    for x in images[::3]:
        [[y]] = real_litert.run(file, [[x]], real_litert.XNNPACK)
        np.testing.assert_allclose(y, theirs.run(None, {"x": x})[0], 1e-4, 1e-4, strict=True)
    if NETWORKS[name][0] is not EIGHTS:
        assert not notes
        return
    assert ["is a multiple of 8" in str(note.message) for note in notes] == [True, True]
    with pytest.raises(real_litert.Refused):
        real_litert.run(file, [[images[0][:, :, 1:]]])


def test_a_reshape_to_the_batch_of_another_input_keeps_both_open(tmp_path):
    proto = parsed("""g (float[batch, 3] x, float[batch, frames, 6] heard) => (float[] y) <int64[2] rest = {-1, 3}> {
        count = Shape<end = 1>(x)  sizes = Concat<axis = 0>(count, rest)  rows = Reshape(heard, sizes)  y = Relu(rows)
    }""").SerializeToString()
    with pytest.warns(match='stops unless size 0 of the input "heard" equals size 0 of "x"'):
        cwise.convert(proto, tmp_path / "model.tflite")
    file, rng = (tmp_path / "model.tflite").read_bytes(), np.random.default_rng(10)
    for batch, frames in [(1, 1), (3, 5)]:
        heard = floats(rng, batch, frames, 6)
        [[y]] = real_litert.run(file, [[floats(rng, batch, 3), heard]])
        np.testing.assert_array_equal(y, np.maximum(heard, 0).reshape(batch, -1, 3), strict=True)


def test_a_quantized_network_gives_the_same_integers_when_padded(tmp_path):
    proto, images = network("SAME margins")
    cwise.convert(proto, tmp_path / "float.tflite")
    cwise.quantize(tmp_path / "float.tflite", tmp_path / "int8.tflite", data=images[:1])
    served = cwise.load(tmp_path / "int8.tflite")
    for x in images:
        np.testing.assert_array_equal(served(x), cwise.load(tmp_path / "int8.tflite")(x), strict=True)
    assert len(served._cached_shapes()) == 5
