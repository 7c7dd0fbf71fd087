"""Time one other runtime on one model, in a process of its own. race.py starts this."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# One call of the model, and a function that reads the results of the last.
Runner = tuple[Callable[[], Any], Callable[[], list[Any]]]
Opener = Callable[[str, list[np.ndarray]], Runner]


def litert(threads: int) -> Opener:
    from ai_edge_litert import interpreter

    def opened(path: str, arrays: list[np.ndarray]) -> Runner:
        model = interpreter.Interpreter(model_path=path, num_threads=threads)
        model.allocate_tensors()
        for port, array in zip(model.get_input_details(), arrays, strict=True):
            model.set_tensor(port["index"], array)
        return model.invoke, lambda: [model.get_tensor(port["index"]) for port in model.get_output_details()]

    return opened


def openvino(threads: int, may_round: bool = False) -> Opener:
    import openvino

    core = openvino.Core()
    core.set_property("CPU", {"INFERENCE_NUM_THREADS": threads})
    if not may_round:
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def opened(path: str, arrays: list[np.ndarray]) -> Runner:
        model = core.read_model(path)
        if path.endswith(".onnx"):
            arrays = [arrays[int(port.any_name.removeprefix("arr_"))] for port in model.inputs]
        model.reshape({number: openvino.PartialShape(array.shape) for number, array in enumerate(arrays)})
        request = core.compile_model(model, "CPU").create_infer_request()
        for tensor, array in zip(request.input_tensors, arrays, strict=True):
            np.copyto(tensor.data, array)
        return lambda: request.infer(share_outputs=True), lambda: [out.data for out in request.output_tensors]

    return opened


def onnxruntime(threads: int) -> Opener:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def opened(path: str, arrays: list[np.ndarray]) -> Runner:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        # Otherwise its int8 kernels may saturate.
        settings.add_session_config_entry("session.qdqisint8allowed", "0")
        session = onnxruntime.InferenceSession(path, settings)
        bound = session.io_binding()
        for port in session.get_inputs():
            bound.bind_cpu_input(port.name, arrays[int(port.name.removeprefix("arr_"))])
        for port in session.get_outputs():
            bound.bind_output(port.name)
        return lambda: session.run_with_iobinding(bound), bound.copy_outputs_to_cpu

    return opened


def xla(threads: int) -> Opener:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1", PJRT_NPROC=str(threads))
    import jax
    import jax.extend

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.numpy.linalg.inv(np.eye(2))  # JAX registers its LAPACK calls when it first needs one.
    client, options = (
        jax.extend.backend.get_backend(),
        jax.extend.backend.get_compile_options(1, 1),
    )

    def opened(path: str, arrays: list[np.ndarray]) -> Runner:
        with open(path, "rb") as file:
            program = client.compile_and_load(file.read(), jax.devices()[:1], options)
        placed = jax.device_put(arrays)
        return lambda: program.execute(placed)[0].block_until_ready(), lambda: program.execute(placed)

    return opened


# Each peer, and the files of a case that it reads.
PEERS: dict[str, tuple[Callable[[int], Opener], list[str]]] = {
    "LiteRT": (litert, ["*.tflite"]),
    "XLA": (xla, ["*.mlir"]),
    "ONNX Runtime": (onnxruntime, ["*.onnx"]),
    "OpenVINO": (openvino, ["*.tflite", "*.onnx"]),
}


def milliseconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - start)


def main(peer: str, model: str, inputs: str, outputs: str, threads: str, seconds: str) -> None:
    opener, archive = PEERS[peer][0](int(threads)), np.load(inputs)
    arrays = [archive[f"arr_{number}"] for number in range(len(archive))]
    start = time.perf_counter()
    run, results = opener(model, arrays)
    run()
    first_ms = 1e3 * (time.perf_counter() - start)
    np.savez(outputs, *results())
    end, times = (
        time.perf_counter() + float(seconds),
        [milliseconds(run), milliseconds(run)],
    )
    while time.perf_counter() < end:
        times.append(milliseconds(run))
    print(json.dumps({"median_ms": statistics.median(times), "first_ms": first_ms}))


if __name__ == "__main__":
    main(*sys.argv[1:])
