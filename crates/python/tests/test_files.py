import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cwise

COMMAND = Path(sys.executable).with_name("cwise")

SQUARE = b"""func.func @main(%x: tensor<?xf32> {cwise.name = "x"}) -> tensor<?xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}"""


def command(*words):
    return subprocess.run([COMMAND, *words], capture_output=True, text=True, check=False)


def test_the_wheel_has_the_command(digits):
    assert "largest at index 7" in command("run", digits, "--input", digits.with_name("seven.png")).stdout
    assert command("--version").stdout.split() == ["cwise", cwise.__version__]
    assert [command("run", "absent").returncode, command("run", "--absent").returncode] == [1, 2]


def test_importing_loads_no_numpy():
    subprocess.run([sys.executable, "-c", "import cwise, sys; assert 'numpy' not in sys.modules"], check=True)


def test_compile_writes_what_the_command_does(digits, tmp_path):
    cwise.compile(digits, tmp_path / "ours/net", target="aarch64-linux", threads=2)
    command("compile", digits, "-o", tmp_path / "its/net", "--target", "aarch64-linux", "--threads", "2")
    for name in ("net.o", "net.h"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "its" / name).read_bytes()
    cwise.compile(SQUARE, tmp_path / "square.o", shapes={"x": [5]})
    assert "SQUARE_INPUT_0_COUNT 5" in (tmp_path / "square.h").read_text()
    cwise.compile(SQUARE, tmp_path / "square.o")
    assert "SQUARE_INPUT_0_COUNT 1" in (tmp_path / "square.h").read_text()


def test_c_takes_the_flags_for_memory(digits, tmp_path):
    places = {"weights_section": ".far", "arena_section": ".near"}
    cwise.compile(digits, tmp_path / "ours/net.c", target="c", cpu="cortex-m4", optimize="speed", **places)
    flags = [
        "--cpu",
        "cortex-m4",
        "--optimize",
        "speed",
        "--weights-section",
        ".far",
        "--arena-section",
        ".near",
    ]
    command("compile", digits, "-o", tmp_path / "its/net", "--target", "c", *flags)
    for name in ("net.c", "net.h"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "its" / name).read_bytes()
    with pytest.raises(cwise.Error, match="bytes of RAM at the least"):
        cwise.compile(digits, tmp_path / "net", target="c", max_ram=100)


def test_a_slice_is_a_bound(tmp_path):
    (tmp_path / "square.mlir").write_bytes(SQUARE)
    cwise.compile(SQUARE, tmp_path / "ours/square", shapes={"x": [slice(9)]})
    command("compile", tmp_path / "square.mlir", "-o", tmp_path / "its/square", "--shape", "x=..9")
    for name in ("square.o", "square.h"):
        assert (tmp_path / "ours" / name).read_bytes() == (tmp_path / "its" / name).read_bytes()


@pytest.mark.parametrize("name", ["square.tflite", "square.mlir"])
def test_convert_keeps_the_results(name, tmp_path):
    cwise.convert(SQUARE, tmp_path / name, shapes=[(2,)])
    model = cwise.load(tmp_path / name)
    assert (model.inputs[0].shape, model([3, 4]).tolist()) == ((2,), [9, 16])


def test_quantize_writes_what_the_command_does(digits, seven, tmp_path):
    data = np.random.default_rng(0).random((20, 8, 8, 1), np.float32)
    np.savez(tmp_path / "data.npz", data)
    command("quantize", digits, "--data", tmp_path / "data.npz", "-o", tmp_path / "its.tflite")
    for given in (data, {"image": data[:, None]}):
        report = cwise.quantize(digits, tmp_path / "ours.tflite", given)
        assert (tmp_path / "ours.tflite").read_bytes() == (tmp_path / "its.tflite").read_bytes()
    assert 0 < report.layers[0].error < 0.1 and report.bytes < report.float_bytes
    assert cwise.quantize(digits, tmp_path / "half.tflite", mode="f16").error < report.error
    assert cwise.load(tmp_path / "half.tflite")(seven).argmax() == 7


def test_one_name_stands_for_a_list(digits, tmp_path):
    rules = tmp_path / "double.rules"
    rules.write_text("(rule double (stablehlo.multiply x x) => (stablehlo.add x x))")
    for given in (rules, str(rules), [rules]):
        assert cwise.load(SQUARE, rules=given)([3]).tolist() == [6]
    name = cwise.quantize(digits, tmp_path / "a.tflite", mode="f16").layers[0].name
    report = cwise.quantize(digits, tmp_path / "a.tflite", mode="f16", keep_float=name)
    assert name in [layer.name for layer in report.layers if layer.is_float]


def test_a_mistake_writes_nothing(digits, tmp_path):
    for call, text in [
        (lambda: cwise.convert(digits, tmp_path / "a.onnx"), "must end in"),
        (lambda: cwise.convert(SQUARE, tmp_path / "a.mlir", shapes={"y": [1]}), 'no input "y"'),
        (lambda: cwise.compile(SQUARE.replace(b"?", b"2x?"), tmp_path / "a"), '"x" has an open size'),
        (lambda: cwise.compile(digits, tmp_path / "a", target="vax"), "vax"),
        (lambda: cwise.quantize(digits, tmp_path / "a.tflite"), "typical inputs"),
        (lambda: cwise.quantize(digits, tmp_path / "a.tflite", np.ones((3, 5))), "must be 1x8x8x1xf32"),
    ]:
        with pytest.raises(cwise.Error, match=text):
            call()
    assert not list(tmp_path.iterdir())


def test_the_model_and_the_users_header_are_spared(digits, tmp_path):
    model, header = tmp_path / "net.tflite", tmp_path / "net.h"
    model.write_bytes(digits.read_bytes())
    header.write_text("/* Mine. */")
    for call in (
        lambda: cwise.convert(model, model),
        lambda: cwise.quantize(model, tmp_path / "absent/../net.tflite", mode="f16"),
        lambda: cwise.compile(model, tmp_path / "net"),
    ):
        with pytest.raises(cwise.Error, match="would overwrite"):
            call()
    assert (model.read_bytes(), header.read_text()) == (digits.read_bytes(), "/* Mine. */")
