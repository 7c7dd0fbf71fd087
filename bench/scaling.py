"""Compile chains of ops of two lengths, and print how the time and memory grow."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

IMAGE, MATRIX = "tensor<1x16x8x8xf32>", "tensor<16x16xf32>"
FILTER = "tensor<16x16x1x1xf32>"


def elementwise(i: int, x: str) -> str:
    return f"stablehlo.{['add', 'maximum', 'multiply'][i % 3]} {x}, %v0 : {MATRIX}"


def products(i: int, x: str) -> str:
    product = (
        f"stablehlo.dot_general {x}, %v0, contracting_dims = [1] x [0] : ({MATRIX}, {MATRIX}) -> {MATRIX}"
    )
    return product if i % 2 else f"stablehlo.tanh {x} : {MATRIX}"


def convolutions(i: int, x: str) -> str:
    convolution = (
        f"stablehlo.convolution({x}, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {{}} "
        f"{{batch_group_count = 1 : i64, feature_group_count = 1 : i64}} : ({IMAGE}, {FILTER}) -> {IMAGE}"
    )
    return convolution if i % 4 == 1 else f"stablehlo.{['add', 'maximum'][i % 2]} {x}, %v0 : {IMAGE}"


CHAINS: list[tuple[Callable[[int, str], str], str]] = [
    (elementwise, MATRIX),
    (products, MATRIX),
    (convolutions, IMAGE),
]


def cost(cwise: str, link: Callable[[int, str], str], ty: str, length: int) -> tuple[float, float]:
    """The least seconds and megabytes of three compilations."""
    ops = "".join(f"%v{i + 1} = {link(i, f'%v{i}')}\n" for i in range(length))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "chain.mlir")
        model.write_text(
            f"func.func @main(%v0: {ty}, %w: {FILTER}) -> {ty} {{\n{ops}return %v{length} : {ty}\n}}"
        )
        # A child's peak memory would count this process's too, so GNU time stands between them.
        command = ["time", "--format=%M", cwise, "compile", "-q", str(model), "-o", str(Path(folder, "out"))]
        seconds, kibibytes = [], []
        for _ in range(3):
            start = time.perf_counter()
            kibibytes.append(int(subprocess.run(command, check=True, capture_output=True).stderr))
            seconds.append(time.perf_counter() - start)
    return min(seconds), min(kibibytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cwise", default="target/release/cwise")
    parser.add_argument("--ops", type=int, default=10_000, help="the shorter length, a tenth of the longer")
    args = parser.parse_args()
    for link, ty in CHAINS:
        short, long = (cost(args.cwise, link, ty, length) for length in (args.ops, 10 * args.ops))
        growth = [f"{a:.4g} to {b:.4g} | {b / a:.1f}x" for a, b in zip(short, long, strict=True)]
        print(f"| {link.__name__} | {' | '.join(growth)} |")


if __name__ == "__main__":
    main()
