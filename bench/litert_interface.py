"""Drives LiteRT's interpreter and `cwise.litert` through the same calls, and lists where they differ.

usage: litert_interface.py FOLDER...    Each holds cases: folders with a model.tflite and an inputs.npz.
"""

import contextlib
import multiprocessing
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as theirs

from cwise import litert as ours


def observe(module: Any, case: Path) -> Iterator[tuple[str, Any]]:
    resolver = module.OpResolverType.BUILTIN_REF
    it = module.Interpreter(str(case / "model.tflite"), experimental_op_resolver_type=resolver)
    yield "details", (it.get_input_details(), it.get_output_details(), it.get_tensor_details())
    yield "signatures", (it.get_signature_list(), it.num_subgraphs())
    arrays = list(np.load(case / "inputs.npz").values())

    def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
        for detail, array in zip(it.get_input_details(), inputs):
            it.resize_tensor_input(detail["index"], array.shape)
        it.allocate_tensors()
        for detail, array in zip(it.get_input_details(), inputs):
            it.set_tensor(detail["index"], array)
        it.invoke()
        return [it.get_tensor(detail["index"]) for detail in it.get_output_details()]

    if [array.dtype for array in arrays] == [detail["dtype"] for detail in it.get_input_details()]:
        yield "two runs", (run(arrays), run(arrays), it.get_output_details())
        it.reset_all_variables()
        yield "run after a reset", run(arrays)
    for key in it.get_signature_list():
        runner = it.get_signature_runner(key)
        details = runner.get_input_details()
        yield f"{key}'s inputs", details
        is_fit = [array.dtype for array in arrays] == [detail["dtype"] for detail in details.values()]
        if is_fit and len({array.shape for array in arrays}) == 1:
            yield f"{key}'s run", runner(**dict(zip(details, arrays)))
    for axis in range(min([2, *(array.ndim for array in arrays)])):
        yield f"twice dimension {axis}", run([np.concatenate([x, np.flip(x)], axis) for x in arrays])


def observe_litert(case: Path) -> Iterator[tuple[str, Any]]:
    """The steps that LiteRT can take. It runs in a process of its own, since some shapes make it abort."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def send() -> None:
        with contextlib.suppress(ValueError, RuntimeError):
            for step in observe(theirs, case):
                sender.send(step)

    multiprocessing.get_context("fork").Process(target=send).start()
    sender.close()
    with contextlib.suppress(EOFError):
        while True:
            yield receiver.recv()


def difference(wanted: Any, found: Any) -> str | None:
    if isinstance(wanted, dict) and list(wanted) == list(found):
        return next((f"{key}: {it}" for key in wanted if (it := difference(wanted[key], found[key]))), None)
    if isinstance(wanted, list | tuple) and len(wanted) == len(found):
        return next(filter(None, map(difference, wanted, found)), None)
    if type(wanted) is not type(found):
        return f"{type(wanted)} is {type(found)}"
    if not isinstance(wanted, np.ndarray | np.generic):
        return None if wanted == found else f"{wanted} is {found}"[:200]
    if (wanted.dtype, wanted.shape) != (found.dtype, found.shape):
        return f"{wanted.dtype}{wanted.shape} is {found.dtype}{found.shape}"
    if np.array_equal(wanted, found, equal_nan=wanted.dtype.kind == "f"):
        return None
    # This is about the interface, so it allows floats to round. The conformance suites judge them.
    wide = np.array(wanted, complex)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    room = 1e-3 * largest if wanted.dtype.kind in "fc" else 0
    if np.allclose(wide, found, rtol=0, atol=room, equal_nan=True):
        return None
    return f"off by {np.nanmax(np.abs(wide - found)):.3g}, of {largest:.3g}"


def main() -> None:
    cases = sorted(file.parent for folder in sys.argv[1:] for file in Path(folder).glob("*/model.tflite"))
    steps, differences = 0, 0
    for case in cases:
        found = observe(ours, case)
        for step, value in observe_litert(case):
            try:
                problem = difference(value, next(found)[1])
            except (ValueError, RuntimeError, StopIteration) as error:
                problem = repr(error)[:200]
            steps, differences = steps + 1, differences + bool(problem)
            if problem:
                print(f"{case.name}: {step}: {problem}", flush=True)
    print(f"{len(cases)} models, {steps} steps, {differences} differ")


if __name__ == "__main__":
    main()
