"""Measures what the installed wheel adds: to a call, over the same run in Rust, and to `import numpy`."""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import cwise

ROUNDS = 5

SUM = """func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.add %a, %b : tensor<4xf32>
  return %0 : tensor<4xf32>
}"""

# Python's loops also look out for Ctrl-C, and this is the least work that a round can have.
LOOP = """func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0:2 = stablehlo.while(%n = %x, %sum = %zero) : tensor<i32>, tensor<i32> cond {
    %1 = stablehlo.compare GT, %n, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %1 = stablehlo.subtract %n, %one : tensor<i32>
    %2 = stablehlo.add %sum, %n : tensor<i32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<i32>
  }
  return %0#1 : tensor<i32>
}"""


def python(*words: str | Path) -> str:
    return subprocess.run([sys.executable, *words], check=True, capture_output=True, text=True).stdout


def race(path: Path, inputs: list[np.ndarray], folder: Path) -> tuple[float, float]:
    """The microseconds of a call from Rust and from Python: the least of several rounds that take turns."""
    np.savez(folder / "inputs.npz", *inputs)
    bench: list[str | Path] = [
        "-m",
        "cwise",
        "bench",
        path,
        "--inputs",
        folder / "inputs.npz",
        "--json",
        "--threads=1",
    ]
    timer = timeit.Timer("model(*inputs)", globals={"model": cwise.load(path, threads=1), "inputs": inputs})
    count = max(1, timer.autorange()[0] // 100)
    rounds = [
        (
            json.loads(python(*bench, "--seconds=0.2"))["min_ms"] * 1e3,
            min(timer.repeat(100, count)) / count * 1e6,
        )
        for _ in range(ROUNDS)
    ]
    return min(rust for rust, _ in rounds), min(ours for _, ours in rounds)


def main() -> None:
    print(f"{'microseconds':28}{'Rust':>10}{'Python':>10}{'more':>10}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sum.mlir").write_text(SUM)
        (folder / "loop.mlir").write_text(LOOP)
        digits = Path(__file__).parents[1] / "examples/digits.tflite"
        cases: list[tuple[str, Path, list[np.ndarray]]] = [
            ("a sum of two inputs", folder / "sum.mlir", [np.ones(4, np.float32)] * 2),
            ("digits.tflite", digits, [np.ones((1, 8, 8, 1), np.float32)]),
            ("a loop of 1 round", folder / "loop.mlir", [np.array(1, np.int32)]),
            ("a loop of 100,000 rounds", folder / "loop.mlir", [np.array(100_000, np.int32)]),
        ]
        for title, path, inputs in cases:
            rust, ours = race(path, inputs, folder)
            print(f"{title:28}{rust:10.2f}{ours:10.2f}{ours - rust:10.2f}")
    script = "import numpy, time; t = time.perf_counter(); import cwise; print(time.perf_counter() - t)"
    seconds = statistics.median(float(python("-c", script)) for _ in range(4 * ROUNDS))
    print(f"import cwise, after NumPy: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
