import numpy as np
import pytest

import cwise
from cwise.litert import Interpreter

# The state is the input's sum over all calls.
RECURRENT = b"""func.func @main(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %one = arith.constant dense<1.0> : tensor<1x1xf32>
  %bias = arith.constant dense<0.0> : tensor<1xf32>
  %state = arith.constant dense<0.0> : tensor<1x1xf32>
  %0 = "tfl.rnn"(%x, %one, %one, %bias, %state) {fused_activation_function = "NONE"}
    : (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, tensor<1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}"""

# The same, plus a second such sum in a resource variable.
TWO_KINDS_OF_STATE = b"""func.func @main(%x: tensor<1x1xf32>, %total: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>)
    attributes {cwise.state = [dense<0.0> : tensor<1x1xf32>]} {
  %one = arith.constant dense<1.0> : tensor<1x1xf32>
  %bias = arith.constant dense<0.0> : tensor<1xf32>
  %state = arith.constant dense<0.0> : tensor<1x1xf32>
  %0 = "tfl.rnn"(%x, %one, %one, %bias, %state) {fused_activation_function = "NONE"}
    : (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1x1xf32>, tensor<1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  %1 = tfl.add %x, %total {fused_activation_function = "NONE"} : tensor<1x1xf32>
  %2 = tfl.add %0, %1 {fused_activation_function = "NONE"} : tensor<1x1xf32>
  return %2, %1 : tensor<1x1xf32>, tensor<1x1xf32>
}"""

TWO_SIGNATURES = b"""
func.func @negate(%x: tensor<2xf32> {cwise.name = "x"}) -> (tensor<2xf32> {cwise.name = "y"}) {
  %0 = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @less(%b: tensor<2xf32> {cwise.name = "b"}, %a: tensor<2xf32> {cwise.name = "a"})
    -> (tensor<2xf32> {cwise.name = "rest"}) {
  %0 = stablehlo.subtract %b, %a : tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


def ports(interpreter):
    return interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]


def run(interpreter, value):
    source, result = ports(interpreter)
    interpreter.set_tensor(source, value)
    interpreter.invoke()
    return interpreter.get_tensor(result)


def converted(text, folder):
    cwise.convert(text, folder / "model.tflite")
    return Interpreter(model_content=(folder / "model.tflite").read_bytes())


def test_the_usual_script(digits, seven):
    interpreter = Interpreter(model_path=str(digits))
    interpreter.allocate_tensors()
    [detail] = interpreter.get_input_details()
    assert (detail["shape"].tolist(), detail["dtype"], detail["quantization"]) == (
        [1, 8, 8, 1],
        np.float32,
        (0, 0),
    )
    assert interpreter.get_tensor_details()[detail["index"]]["name"] == detail["name"]
    scores = run(interpreter, seven)
    np.testing.assert_array_equal(scores, cwise.load(digits)(seven))
    source, result = (interpreter.tensor(index) for index in ports(interpreter))
    source().fill(0)
    interpreter.invoke()
    np.testing.assert_array_equal(result(), cwise.load(digits)(0 * seven))
    assert scores.argmax() == 7 and seven.any()


def test_no_result_changes_in_a_later_call(digits, seven):
    interpreter = Interpreter(model_path=str(digits))
    interpreter.allocate_tensors()
    model = cwise.load(digits)
    copied = run(interpreter, seven)
    run(interpreter, -seven)
    lent = interpreter.tensor(ports(interpreter)[1])()
    np.testing.assert_array_equal(run(interpreter, 0 * seven), model(0 * seven))
    np.testing.assert_array_equal([copied, lent], [model(seven), model(-seven)])


def test_outputs_may_be_resized_too_and_views_keep_their_own_shapes(tmp_path):
    interpreter = converted(TWO_SIGNATURES, tmp_path)
    source, result = ports(interpreter)
    interpreter.resize_tensor_input(source, [3])
    interpreter.resize_tensor_input(result, [3])
    interpreter.allocate_tensors()
    assert interpreter.tensor(source)() is not interpreter.tensor(source)()
    assert run(interpreter, np.float32([1, 2, 3])).tolist() == [-1, -2, -3]


def test_details_give_the_quantization(digits, seven, tmp_path):
    cwise.quantize(digits, tmp_path / "int8.tflite", np.concatenate([seven, 1 - seven]), integer_io=True)
    interpreter = Interpreter(tmp_path / "int8.tflite")
    interpreter.allocate_tensors()
    scale, zero_point = interpreter.get_input_details()[0]["quantization"]
    assert (scale, zero_point) == (pytest.approx(1 / 255), -128)
    assert run(interpreter, np.round(seven / scale + zero_point).astype(np.int8)).argmax() == 7
    weights = next(
        it for it in interpreter.get_tensor_details() if it["dtype"] == np.int8 and it["shape"][0] > 1
    )
    assert len(weights["quantization_parameters"]["scales"]) == weights["shape"][0]
    assert np.abs(interpreter.get_tensor(weights["index"])).max() == 127


def test_a_fixed_size_changes_unless_strict(tmp_path):
    interpreter = converted(TWO_SIGNATURES, tmp_path)
    source, _ = ports(interpreter)
    with pytest.raises(RuntimeError):
        interpreter.resize_tensor_input(source, [3], strict=True)
    interpreter.resize_tensor_input(source, [3])
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [3]
    assert run(interpreter, np.float32([1, 2, 3])).tolist() == [-1, -2, -3]


def test_signatures(tmp_path):
    interpreter = converted(TWO_SIGNATURES, tmp_path)
    assert interpreter.get_signature_list() == {
        "less": {"inputs": ["a", "b"], "outputs": ["rest"]},
        "negate": {"inputs": ["x"], "outputs": ["y"]},
    }
    less = interpreter.get_signature_runner("less")
    assert less(a=np.float32([1, 2]), b=np.float32([5, 5]))["rest"].tolist() == [4, 3]
    assert less(a=np.float32([1]), b=np.float32([5]))["rest"].tolist() == [4]
    assert less.get_output_details()["rest"]["shape"].tolist() == [1]
    for call in (interpreter.get_signature_runner, lambda: less(a=np.float32([1]), c=np.float32([1]))):
        with pytest.raises(ValueError):
            call()


def test_a_signature_call_leaves_its_tensors(tmp_path):
    interpreter = converted(TWO_SIGNATURES, tmp_path)
    x, (source, result) = np.float32([1, 2, 3]), ports(interpreter)
    interpreter.get_signature_runner("negate")(x=x)["y"].fill(0)
    x.fill(0)
    assert interpreter.get_tensor(source).tolist() == [1, 2, 3]
    assert interpreter.get_tensor(result).tolist() == [-1, -2, -3]
    interpreter.invoke()
    assert interpreter.get_tensor(result).tolist() == [-1, -2, -3]


def test_an_intermediate_tensor_has_no_values(digits, seven):
    interpreter = Interpreter(digits, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    run(interpreter, seven)
    inner = next(it for it in interpreter.get_tensor_details() if it["shape"].tolist()[:3] == [1, 4, 4])
    with pytest.raises(ValueError, match="keeps no others"):
        interpreter.get_tensor(inner["index"])


def test_a_reset_leaves_resource_variables_as_litert_does(tmp_path):
    found, path = [], tmp_path / "model.tflite"
    cwise.convert(TWO_KINDS_OF_STATE, path)
    for kind in (Interpreter, pytest.importorskip("ai_edge_litert.interpreter").Interpreter):
        interpreter = kind(str(path))
        interpreter.allocate_tensors()
        for _ in range(2):
            found += [run(interpreter, np.float32([[2]])).item() for _ in range(2)]
            interpreter.reset_all_variables()
    assert found[:4] == found[4:] == [4, 8, 8, 12]


def test_details_give_the_sparsity_as_litert_does(digits):
    schema, litert = (
        pytest.importorskip(f"ai_edge_litert.{it}") for it in ("schema_py_generated", "interpreter")
    )
    model, builder = (
        schema.ModelT.InitFromPackedBuf(digits.read_bytes()),
        pytest.importorskip("flatbuffers").Builder(),
    )
    segments, indices = schema.Uint8VectorT(values=[0, 1, 2]), schema.Uint16VectorT(values=[2, 0])
    levels = [schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(1, 0, 3, segments, 2, indices)]
    sparsity = schema.SparsityParametersT([0, 1], [], levels)
    model.subgraphs[0].tensors.append(
        schema.TensorT([2, 3], buffer=len(model.buffers), name="w", sparsity=sparsity)
    )
    model.buffers.append(schema.BufferT(np.float32([5, 6]).view(np.uint8)))
    builder.Finish(model.Pack(builder), b"TFL3")
    ours, theirs = (
        kind(model_content=bytes(builder.Output())).get_tensor_details()[-1]["sparsity_parameters"]
        for kind in (Interpreter, litert.Interpreter)
    )
    assert ours["dim_metadata"][1]["array_indices"].tolist() == [2, 0]
    np.testing.assert_equal(ours, theirs)


def test_state_lasts_until_it_is_reset(tmp_path):
    interpreter, two = converted(RECURRENT, tmp_path), np.float32([[2]])
    interpreter.allocate_tensors()
    assert [run(interpreter, two).item() for _ in range(3)] == [2, 4, 6]
    interpreter.reset_all_variables()
    assert run(interpreter, two).item() == 2


def test_mistakes_raise_what_litert_does(digits, seven):
    interpreter = Interpreter(digits)
    source, _ = ports(interpreter)
    with pytest.raises(ValueError, match="allocate_tensors"):
        interpreter.set_tensor(source, seven)
    interpreter.allocate_tensors()
    for call in (
        lambda: interpreter.set_tensor(source, seven.astype(float)),
        lambda: interpreter.set_tensor(source, seven[0]),
        lambda: interpreter.get_tensor(1000),
        lambda: Interpreter("absent.tflite"),
        lambda: Interpreter(model_content=RECURRENT),
        lambda: Interpreter(model_content=digits.read_bytes()[:500]),
    ):
        with pytest.raises(ValueError):
            call()


def test_precision_is_that_of_load(tmp_path):
    rng = np.random.default_rng(0)
    weights, x = rng.standard_normal((1024, 1024), np.float32), rng.standard_normal((1, 1024), np.float32)
    text = f"""func.func @main(%x: tensor<1x1024xf32>) -> tensor<1x1024xf32> {{
      %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : tensor<1024x1024xf32>
      %y = stablehlo.dot %x, %w : (tensor<1x1024xf32>, tensor<1024x1024xf32>) -> tensor<1x1024xf32>
      return %y : tensor<1x1024xf32>
    }}"""
    path = tmp_path / "model.tflite"
    cwise.convert(text.encode(), path)
    interpreter = Interpreter(path, precision="bf16")
    interpreter.allocate_tensors()
    y = run(interpreter, x)
    np.testing.assert_array_equal(y, cwise.load(path, threads=1, precision="bf16")(x))
    assert 1e-3 < np.abs(y - x @ weights).max() < 1
    with pytest.raises(ValueError, match="bf16"):
        Interpreter(path, precision="half")
