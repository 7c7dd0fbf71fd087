#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["tensorflow", "ai-edge-litert"]
# ///
"""Compare cwise with TensorFlow's converter on the folders that make_conversions.py has made, and print tables as
docs/convert.md and docs/quantize.md have them. A folder with a model.tflite is compared with its own conversion.
Every file runs in LiteRT on one thread. Exits with 1 if cwise's file has more ops, other results or a larger
error; times are only reported."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ROUNDS = 40


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def call(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)


def count_ops(model: Path) -> int:
    net = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    return len(net._get_ops_details())


def runner(model: Path) -> Callable[[np.ndarray], np.ndarray]:
    net = Interpreter(str(model), num_threads=1)
    net.allocate_tensors()
    source, result = net.get_input_details()[0]["index"], net.get_output_details()[0]["index"]

    def run(sample: np.ndarray) -> np.ndarray:
        net.set_tensor(source, sample[None])
        net.invoke()
        return net.get_tensor(result)[0]

    return run


def outputs(model: Path, samples: np.ndarray) -> np.ndarray:
    return np.stack(list(map(runner(model), samples)))


def relative_rms(found: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def convert(folder: Path, cwise: Path, scratch: Path) -> bool:
    """TensorFlow's time leaves out its import. cwise's is the whole process."""
    import tensorflow as tf

    source, ours, theirs = folder / "saved_model", scratch / "ours.tflite", scratch / "theirs.tflite"
    converter = tf.lite.TFLiteConverter
    slow = seconds(lambda: theirs.write_bytes(converter.from_saved_model(str(source)).convert()))
    fresh = [ours, scratch / "second.tflite", scratch / "third.tflite"]
    quick = statistics.median(seconds(partial(call, cwise, "convert", source, "-o", file)) for file in fresh)
    image = np.random.default_rng(0).uniform(-1, 1, (224, 224, 3)).astype(np.float32)
    runs, counts = [runner(ours), runner(theirs)], [count_ops(ours), count_ops(theirs)]
    gap = relative_rms(runs[0](image), runs[1](image))
    times = np.array([[seconds(partial(run, image)) for run in runs] for _ in range(ROUNDS)])
    medians = " / ".join(f"{1e3 * median:.2f}" for median in np.median(times, axis=0))
    written = f"{quick:.2f} / {slow:.1f}"
    row(folder.name, f"{counts[0]} / {counts[1]}", medians, written, f"{slow / quick:.1f}x", f"{gap:.1e}")
    return counts[0] <= counts[1] and gap < 1e-4


def rewrite(folder: Path, cwise: Path, scratch: Path) -> bool:
    files = [scratch / "ours.tflite", folder / "model.tflite"]
    call(cwise, "convert", files[1], "-o", files[0])
    counts = [count_ops(file) for file in files]
    shapes = [
        [port["shape_signature"].tolist() for port in Interpreter(str(file)).get_input_details()]
        for file in files
    ]
    row(folder.name, f"{counts[0]} / {counts[1]}", f"{shapes[0]} / {shapes[1]}")
    return counts[0] <= counts[1] and shapes[0] == shapes[1]


def quantize(folder: Path, cwise: Path, scratch: Path) -> bool:
    ours, held_out = scratch / "ours.tflite", np.load(folder / "held_out.npz")
    call(cwise, "quantize", folder / "float.tflite", "--data", folder / "calibration.npz", "-o", ours)
    files = [folder / "float.tflite", ours, folder / "theirs.tflite"]
    results = [outputs(file, held_out["samples"]) for file in files]
    errors = [relative_rms(found, results[0]) for found in results[1:]]
    shares = [np.mean(found.argmax(1) == held_out["labels"]) for found in results if "labels" in held_out]
    row(folder.name, " / ".join(f"{error:.2%}" for error in errors), " / ".join(f"{x:.1%}" for x in shares))
    return errors[0] <= errors[1] and (not shares or shares[1] >= shares[0] - 0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cwise", type=Path)
    parser.add_argument("folders", nargs="+", type=Path)
    args, passes = parser.parse_args(), []
    tables = [
        (convert, "saved_model", ["Ops", "LiteRT, ms", "Written in, s", "Sooner", "Outputs differ by"]),
        (rewrite, "model.tflite", ["Ops", "Inputs"]),
        (quantize, "float.tflite", ["RMS error", "Accuracy: float / cwise / TensorFlow"]),
    ]
    for measure, needed, titles in tables:
        if folders := [folder for folder in args.folders if (folder / needed).exists()]:
            row("Model: cwise / TensorFlow", *titles)
            for folder in folders:
                with tempfile.TemporaryDirectory() as scratch:
                    passes.append(measure(folder, args.cwise, Path(scratch)))
    return int(not passes or not all(passes))


if __name__ == "__main__":
    sys.exit(main())
