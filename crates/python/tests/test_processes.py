"""Forks, and files that change under a loaded model."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from test_calls import DOWN_BY_TWO, TOTAL

import cwise
from cwise.litert import Interpreter

# In a process of its own, so that the first forks meet tables that are still being filled.
FORKS = """
import os, signal, sys, threading, time, cwise, numpy as np

def load():
    return cwise.load(sys.argv[1].encode(), threads=1)

def serve():
    models.append(load())
    for size in range(1, 10**6):
        eval(sys.argv[2], {"model": models[0], "size": size, "np": np})

models = []
threading.Thread(target=serve, daemon=True).start()
for _ in range(int(sys.argv[4])):
    time.sleep(0.01 if sys.argv[4] != "1" else 0.5)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(not eval(sys.argv[3], {"model": models[0] if models else load(), "np": np}))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


@pytest.mark.parametrize(
    ("model", "in_thread", "in_child", "forks"),
    [
        (TOTAL, "model(np.zeros(size, 'i4'))", "model([1, 2, 3]) == 106", 15),
        (TOTAL, "model(np.zeros(1 << 22, 'i4'))", "model([1, 2, 3]) == 106", 10),
        (DOWN_BY_TWO, "model(1)", "model(10) == 5", 1),
    ],
    ids=["compiling", "running with state", "looping for ever with state"],
)
def test_a_fork_can_call_a_model_that_another_thread_is_using(model, in_thread, in_child, forks):
    script = [sys.executable, "-W", "ignore", "-c", FORKS]
    subprocess.run([*script, model, in_thread, in_child, str(forks)], check=True, timeout=120)


def write_layer(path, weight, width):
    weights = np.full((width, width), weight, np.float32)
    weights[0, 0] = 0
    rows, matrix = f"tensor<?x{width}xf32>", f"tensor<{width}x{width}xf32>"
    text = f"""func.func @main(%x: {rows}) -> {rows} {{
      %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : {matrix}
      %y = stablehlo.dot %x, %w : ({rows}, {matrix}) -> {rows}
      return %y : {rows}
    }}"""
    cwise.convert(text.encode(), path)
    return path


@pytest.mark.parametrize("new_width", [512, 4])
def test_a_large_model_keeps_its_code_and_reports_a_new_file(new_width, tmp_path):
    live, new = (
        write_layer(tmp_path / "live.tflite", 1, 512),
        write_layer(tmp_path / "new.tflite", 2, new_width),
    )
    # A file that is only just written is copied, whatever its size.
    time.sleep(0.03)
    model, interpreter, ones = cwise.load(live), Interpreter(live), np.ones((1, 512), np.float32)
    interpreter.allocate_tensors()
    weights = next(it["index"] for it in interpreter.get_tensor_details() if it["shape"][0] == 512)
    assert model(ones)[0, 1] == 512
    shutil.copyfile(new, live)
    assert model(ones)[0, 1] == 512
    with pytest.raises(cwise.Error, match="live.tflite has changed"):
        model(np.ones((2, 512)))
    for call in (lambda: interpreter.get_tensor(weights), interpreter.get_tensor_details):
        with pytest.raises(RuntimeError, match="live.tflite has changed"):
            call()


def test_a_small_saved_model_keeps_its_variables(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "cwise/tests/tensorflow/counter", tmp_path / "saved")
    model = cwise.load(tmp_path / "saved")
    for file in (tmp_path / "saved/variables").iterdir():
        file.write_bytes(b"")
    assert model(offset=0, rows=[[1, 1]])[1].tolist() == [[2, -1]]


FORKED_INVOKE = """
import os, sys, threading, time
from cwise.litert import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
threading.Thread(target=lambda: [interpreter.invoke() for _ in range(10**8)], daemon=True).start()
for _ in range(10):
    time.sleep(0.01)
    if not (child := os.fork()):
        os._exit(interpreter.invoke() or 0)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


def test_a_fork_can_invoke_an_interpreter_that_another_thread_is_invoking(tmp_path):
    tensor = "tensor<4000000xf32>"
    text = f"func.func @main(%x: {tensor}) -> {tensor} {{ %0 = stablehlo.tanh %x : {tensor} return %0 : {tensor} }}"
    cwise.convert(text.encode(), tmp_path / "model.tflite")
    script = [sys.executable, "-W", "ignore", "-c", FORKED_INVOKE, tmp_path / "model.tflite"]
    subprocess.run(script, check=True, timeout=120)
