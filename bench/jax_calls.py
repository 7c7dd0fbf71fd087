"""Times 200 different un-jitted `jax.numpy` calls on JAX's CPU backend and on cwise, each in a fresh process.

usage: python bench/jax_calls.py [ROUNDS]
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

# By the arguments that they take: x and y are 4x4 floats, u and v are vectors, and i and j are vectors of integers.
CALLS = {
    "x": """abs negative sign sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos
        arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint round sinc deg2rad rad2deg isnan isinf
        isfinite isposinf isneginf signbit nan_to_num logical_not angle i0 frexp modf sum prod mean std var min max
        ptp all any argmin argmax cumsum cumprod median average count_nonzero nansum nanprod nanmean nanstd nanvar
        nanmin nanmax nanargmin nanargmax nancumsum nancumprod nanmedian sort argsort transpose ravel flip fliplr
        flipud rot90 tril triu trace diagonal diff gradient cov corrcoef zeros_like ones_like atleast_3d unwrap
        linalg.norm linalg.det linalg.inv linalg.qr fft.fft fft.ifft fft.rfft fft.fft2 fft.fftshift""",
    "u": "diag diagflat vander ediff1d trapezoid polyder polyint sort_complex histogram",
    "i": "invert bitwise_count packbits bincount unique nonzero",
    "x y": """add subtract multiply divide floor_divide mod fmod divmod power float_power maximum minimum fmax fmin
        hypot arctan2 copysign nextafter logaddexp logaddexp2 heaviside equal not_equal less less_equal greater
        greater_equal logical_and logical_or logical_xor isclose allclose array_equal dot matmul inner tensordot vdot
        vecdot kron append linalg.solve""",
    "u v": "outer convolve correlate polyval polyadd polysub polymul searchsorted digitize meshgrid isin",
    "i j": "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm",
    "[x,y]": "concatenate stack vstack hstack dstack column_stack block",
    "x 2": "roll tile repeat split pad partition full_like expand_dims percentile",
    "u i": "take ldexp",
    "x>0.5 x y": "where",
    "x 0.2 0.8": "clip",
    "u u v": "interp",
}


def measure() -> dict[str, float]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    rng = np.random.default_rng(0)
    shapes = {"x": (4, 4), "y": (4, 4), "u": (6,), "v": (6,)}
    values: dict[str, Any] = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    values |= {name: rng.integers(1, 6, 6, np.int32) for name in "ij"}
    values = jax.device_put(values)
    calls: list[Callable[[], Any]] = [
        partial(eval(f"jnp.{name}", {"jnp": jnp}), *eval(arguments.replace(" ", ",") + ",", values))
        for arguments, names in CALLS.items()
        for name in names.split()
    ]
    seconds = {"calls": len(calls), "programs": 0, "backend": 0.0}

    def note(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            seconds["programs"] += 1
            seconds["backend"] += duration_secs

    jax.monitoring.register_event_duration_secs_listener(note)
    start, busy = time.perf_counter(), time.process_time()
    for call in calls:
        jax.block_until_ready(call())
    return seconds | {"total": time.perf_counter() - start, "cpu": time.process_time() - busy}


def main() -> None:
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure()))
        return
    runs: dict[str, list[dict[str, float]]] = {"cpu": [], "cwise": []}
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        for platform, results in runs.items():
            environment = os.environ | {"JAX_PLATFORMS": platform}
            command = [sys.executable, __file__, "--measure"]
            results.append(json.loads(subprocess.check_output(command, env=environment)))
    best = {platform: min(results, key=lambda it: it["total"]) for platform, results in runs.items()}
    for platform, it in best.items():
        print(
            f"{platform:6}{it['calls']} calls, {it['programs']} programs: {it['total']:.2f} s, of which"
            f" {it['backend']:.2f} s in jaxlib's compile call; {it['cpu']:.2f} s of CPU time"
        )
    ratios = [best["cpu"][key] / best["cwise"][key] for key in ("total", "cpu")]
    print("cwise is {:.2f} times as fast, and {:.2f} times in CPU time".format(*ratios))


if __name__ == "__main__":
    main()
