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
