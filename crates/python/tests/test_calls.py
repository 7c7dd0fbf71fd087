import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import cwise

DIFFERENCE = b"""
func.func @main(%a: tensor<?xf32> {cwise.name = "a"}, %b: tensor<?xf32> {cwise.name = "b:0"})
    -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = stablehlo.subtract %a, %b : tensor<?xf32>
  return %0, %a : tensor<?xf32>, tensor<?xf32>
}"""

TOTAL = b"""
func.func @main(%x: tensor<?xi32>, %total: tensor<i32>) -> (tensor<i32>, tensor<i32>)
    attributes {cwise.state = [dense<100> : tensor<i32>]} {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
  %0 = stablehlo.add %sum, %total : tensor<i32>
  return %0, %0 : tensor<i32>, tensor<i32>
}
func.func @negate(%total: tensor<i32>) -> tensor<i32> attributes {cwise.state = [dense<100> : tensor<i32>]} {
  %0 = stablehlo.negate %total : tensor<i32>
  return %0 : tensor<i32>
}"""

# Counts its rounds, which never end if the input is odd.
DOWN_BY_TWO = b"""
func.func @main(%x: tensor<i64>, %rounds: tensor<i64>) -> (tensor<i64>, tensor<i64>)
    attributes {cwise.state = [dense<0> : tensor<i64>]} {
  %zero = stablehlo.constant dense<0> : tensor<i64>
  %one = stablehlo.constant dense<1> : tensor<i64>
  %two = stablehlo.constant dense<2> : tensor<i64>
  %0:2 = stablehlo.while(%n = %x, %count = %rounds) : tensor<i64>, tensor<i64> cond {
    %1 = stablehlo.compare NE, %n, %zero : (tensor<i64>, tensor<i64>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %1 = stablehlo.subtract %n, %two : tensor<i64>
    %2 = stablehlo.add %count, %one : tensor<i64>
    stablehlo.return %1, %2 : tensor<i64>, tensor<i64>
  }
  return %0#1, %0#1 : tensor<i64>, tensor<i64>
}"""


def identity(ty):
    return cwise.load(
        f"func.func @main(%x: tensor<{ty}>) -> tensor<{ty}> {{ return %x : tensor<{ty}> }}".encode()
    )


def test_a_path_and_bytes_give_the_same_model(digits, seven):
    scores = cwise.load(digits)(seven)
    assert (scores.shape, scores.dtype, scores.argmax()) == ((1, 10), np.float32, 7)
    for source in (str(digits), digits.read_bytes(), bytearray(digits.read_bytes())):
        model = cwise.load(source)
        assert model.inputs == (cwise.TensorInfo("image", np.dtype("f4"), (1, 8, 8, 1), None),)
        np.testing.assert_array_equal(model(image=seven), scores)


def test_inputs_go_by_position_or_name():
    model, a, b = cwise.load(DIFFERENCE), np.float32([5, 7]), np.float32([1, 2])
    for results in (model(a, b), model(a, **{"b:0": b}), model(arr_1=b, a=a)):
        assert [result.tolist() for result in results] == [[4, 5], [5, 7]]
    for call, text in [
        (lambda: model(a), '"b:0" is missing'),
        (lambda: model(a, b, b), "too many"),
        (lambda: model(a, b, a=a), "twice"),
        (lambda: model(a, c=b), 'no input "c"'),
    ]:
        with pytest.raises(TypeError, match=text):
            call()


@pytest.mark.parametrize(
    ("ty", "dtype"),
    {
        "i1": bool,
        **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "bf16": ml_dtypes.bfloat16,
        "complex<f32>": np.complex64,
        "complex<f64>": np.complex128,
    }.items(),
)
def test_every_type_passes_through(ty, dtype):
    values = np.array([[0, 1, 3], [7, 0, 100]]).astype(dtype)
    for given in (values, values[:, ::-1], np.asfortranarray(values), values[:0], values.tolist()):
        result = identity(f"?x3x{ty}")(given)
        assert (result.dtype, result.tolist()) == (values.dtype, np.asarray(given).tolist())


def test_values_are_converted_only_if_they_fit():
    assert identity("f32")(0.1) == np.float32(0.1)
    assert identity("2xf32")(np.array([1, 2], ">f4")).tolist() == [1, 2]
    for ty, value, text in [
        ("i8", 200, "200, which does not fit in int8"),
        ("ui64", -1, "does not fit in uint64"),
        ("f32", 1e300, "does not fit in float32"),
        ("i32", 1.5, "holds float64, but the model needs int32"),
        ("f32", 1j, "holds complex128"),
        ("f32", None, "holds object"),
        ("2xf32", [1, 2, 3], '"arr_0" must be 2xf32, but is 3xf32'),
    ]:
        with pytest.raises(cwise.Error, match=text):
            identity(ty)(value)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, memoryview])
def test_inputs_are_not_copied(wrap):
    model, ones = cwise.load(TOTAL), np.ones(1 << 20, np.int32)
    model(wrap(ones))
    tracemalloc.start()
    total = model(wrap(ones))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 100 + 2 * len(ones)
    assert peak < ones.nbytes / 100


def test_the_cache_keeps_the_shapes_used_last():
    model = identity("?xi32")
    for size in range(2, 40):
        assert model(np.arange(size)).tolist() == list(range(size))
        model([0])
    assert model._cached_shapes() == [[[size]] for size in [*range(25, 40), 1]]


def test_shapes_can_follow_values():
    unique = cwise.load(b"""func.func @main(%x: tensor<3xi32>) -> tensor<?xi32> {
      %0:2 = "tfl.unique"(%x) : (tensor<3xi32>) -> (tensor<?xi32>, tensor<3xi32>)
      return %0#0 : tensor<?xi32>
    }""")
    assert [unique(x).tolist() for x in ([5, 7, 5], [1, 2, 3])] == [[5, 7], [1, 2, 3]]


def test_state_is_shared_by_shapes_and_entries():
    model = cwise.load(TOTAL)
    assert model.entries == ("main", "negate")
    assert [model([1]), model([2, 3]), model([4])] == [101, 106, 110]
    assert model.entry("negate")() == ()
    assert model([1, 1]) == -108
    model.reset()
    assert [model([1]), model([1, 1])] == [101, 103]


def test_threads_share_a_model():
    model, total = cwise.load(DIFFERENCE), cwise.load(TOTAL)

    def work(number):
        a = np.arange(1000 + number % 20, dtype=np.float32)
        total(np.ones(1 + number % 2, np.int32))
        return np.array_equal(model(a * number, a)[0], a * (number - 1))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(400)))
    assert total([0]) == 100 + 600


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_model_lives_on_in_a_fork():
    product = b"""func.func @main(%x: tensor<200x200xf32>) -> tensor<200x200xf32> {
      %0 = stablehlo.dot %x, %x : (tensor<200x200xf32>, tensor<200x200xf32>) -> tensor<200x200xf32>
      return %0 : tensor<200x200xf32>
    }"""
    models, ones = [cwise.load(product, threads=3)], np.ones((200, 200), np.float32)
    models[0](ones)

    def use_and_drop():
        assert (models.pop()(ones) == 200).all()
        assert not dropping_errors

    dropping_errors = []
    child = multiprocessing.get_context("fork").Process(target=use_and_drop)
    with mock.patch("sys.unraisablehook", dropping_errors.append):
        child.start()
    child.join()
    assert child.exitcode == 0


def interrupt_soon():
    """The timer's thread only gets to run if the model has released the GIL."""
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()


def test_ctrl_c_ends_an_endless_loop_and_leaves_the_state():
    model = cwise.load(DOWN_BY_TWO)
    assert model(10) == 5
    for _ in range(2):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            model(1)
    assert model(10) == 10


def test_a_signal_that_raises_nothing_changes_no_result():
    model, seen = cwise.load(DOWN_BY_TWO), []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(True))
    interrupt_soon()
    rounds = 0
    while not seen:
        rounds += 10**7
        assert model(2 * 10**7) == rounds
    signal.signal(signal.SIGINT, before)


def test_errors_have_the_commands_text(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_bytes(DIFFERENCE)
    with pytest.raises(cwise.Error) as caught:
        cwise.load(path, entry="other")
    shown = subprocess.run(
        [sys.executable, "-m", "cwise", "run", path, "--entry", "other"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert shown.returncode == 1
    assert str(caught.value) == 'the model has no entry "other"\nhelp: it has "main"'
    assert all(line in shown.stderr for line in str(caught.value).splitlines())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    for bad in (b"", b"\0\0\0\0TFL3", tmp_path / "absent"):
        with pytest.raises(cwise.Error):
            cwise.load(bad)


def test_a_quantized_input_takes_no_pixels_of_another_type():
    for stored, own, other in [("i8", np.int8, np.uint8), ("u8", np.uint8, np.int8)]:
        model = identity(f"2x!quant.uniform<{stored}:f32, 0.5:3>")
        assert model([0, 60]).tolist() == model(own([0, 60])).tolist() == [0, 60]
        with pytest.raises(cwise.Error, match="the input is quantized"):
            model(other([0, 60]))
    assert identity("2xi8")(np.uint8([0, 60])).tolist() == [0, 60]


def test_shapes_share_their_weights_and_stay_within_the_limit():
    digits = np.random.default_rng(0).standard_normal((1024, 1024), np.float32).tobytes().hex()
    text = f"""func.func @main(%x: tensor<?x1024xf32>) -> tensor<?x1024xf32> {{
      %w = stablehlo.constant dense<"0x{digits}"> : tensor<1024x1024xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<?x1024xf32>, tensor<1024x1024xf32>) -> tensor<?x1024xf32>
      return %y : tensor<?x1024xf32>
    }}"""
    model = cwise.load(text.encode(), max_memory=6 << 20)
    for batch in [*range(2, 12), 100]:
        model(np.ones((batch, 1024), np.float32))
    assert len(model._cached_shapes()) == 11
    # A batch of 1 has a packing of its own, and there is no room for both.
    model(np.ones((1, 1024), np.float32))
    assert model._cached_shapes() == [[[1, 1024]]]


# Each count has a stage of its own, whose arena holds a matrix of 4 MiB or more.
COUNTING = """
import resource, numpy as np, cwise
model = cwise.load(b'''func.func @main(%x: tensor<?xf32>, %good: tensor<?xi1>) -> tensor<*xf32> {
  %kept = "onnx.Compress"(%x, %good) : (tensor<?xf32>, tensor<?xi1>) -> tensor<*xf32>
  %pairs = "onnx.Einsum"(%kept, %kept) {equation = "a,b->ab"} : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %square = "onnx.MatMul"(%pairs, %pairs) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %y = "onnx.MatMul"(%square, %kept) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}''', threads=1, max_memory=48 << 20)
peaks = []
for count in range(1024, 1064):
    length = LENGTH
    assert model(np.ones(length, "f"), np.arange(length) < count).tolist() == [count * count] * count
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print((peaks[-1] - peaks[0]) // 1024)
"""


@pytest.mark.parametrize("length", ["1100", "1100 + count % 12"])
def test_stages_stay_within_the_limit(length):
    script = [sys.executable, "-c", COUNTING.replace("LENGTH", length)]
    grown_mib = int(subprocess.run(script, check=True, capture_output=True).stdout)
    assert grown_mib < 48 + 24


def test_a_large_result_is_used_again_only_when_nothing_sees_it():
    tensor = "tensor<100000xf32>"
    model = cwise.load(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}".encode())

    def filled(value):
        return model(np.full(100_000, value, np.float32))

    assert len({filled(value).ctypes.data for value in range(5)}) == 1
    views = [lambda y: y, lambda y: y[5:][::2], memoryview, np.from_dlpack, lambda y: y.view(np.float32).flat]
    held = [view(filled(value)) for value, view in enumerate(views) for _ in range(3)]
    assert [filled(-1)[0] for _ in range(3)] == [-1] * 3
    assert [it[7] for it in held] == [value for value in range(len(views)) for _ in range(3)]
