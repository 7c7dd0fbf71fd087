"""The largest f64 errors of the special functions, against mpmath. usage: special_functions.py CWISE"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import mpmath
import numpy as np

COUNT = 400
TYPE = f"tensor<{COUNT}xf64>"
rng = np.random.default_rng(0)
mpmath.mp.dps = 60


def even(low: float, high: float) -> np.ndarray:
    return rng.uniform(low, high, COUNT)


def by_ratio(low: float, high: float) -> np.ndarray:
    return np.exp(even(np.log(low), np.log(high)))


def either(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(np.arange(COUNT) % 2, a, b)


def measure(op: str, exact: Callable[..., mpmath.mpf], *arguments: np.ndarray, attributes: str = "") -> None:
    names = [f"%x{i}" for i in range(len(arguments))]
    call = f'"{op}"({", ".join(names)}) {attributes} : ({", ".join([TYPE] * len(names))}) -> {TYPE}'
    head = f"func.func @main({', '.join(f'{name}: {TYPE}' for name in names)}) -> {TYPE}"
    with tempfile.TemporaryDirectory() as folder:
        model, inputs, outputs = (Path(folder, name) for name in ("model.mlir", "in.npz", "out.npz"))
        model.write_text(f"{head} {{\n%y = {call}\nreturn %y : {TYPE}\n}}")
        np.savez(inputs, *arguments)
        command = [sys.argv[1], "run", str(model), "--inputs", str(inputs), "--outputs", str(outputs)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        found = np.load(outputs)["arr_0"]
    wanted = [mpmath.re(exact(*map(mpmath.mpf, point))) for point in zip(*arguments)]
    gaps = np.array([float(abs(mpmath.mpf(got) - want)) for got, want in zip(found, wanted)])
    sizes = np.abs(np.array(wanted, float))
    ulp, mixed = (gaps / np.spacing(sizes)).max(), (gaps / np.maximum(sizes, 1)).max()
    print(f"{op} {attributes}: {ulp:.1f} ULP; {mixed:.1e}, absolute below 1 and relative above")


measure("chlo.digamma", mpmath.digamma, either(even(-50, 50), by_ratio(0.01, 1e8)))
measure("chlo.zeta", mpmath.zeta, 1 + by_ratio(0.001, 31), by_ratio(0.01, 32))
measure("chlo.polygamma", lambda n, x: mpmath.psi(int(n), x), np.floor(even(1, 12)), even(-10, 30))
wide = either(even(-40, 40), by_ratio(0.01, 1e8))
measure("chlo.bessel_i1e", lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), wide)
pair = by_ratio(0.01, 100), by_ratio(0.01, 100)
measure("cwise.igamma", lambda a, x: mpmath.gammainc(a, 0, x, regularized=True), *pair)
measure("cwise.igammac", lambda a, x: mpmath.gammainc(a, x, mpmath.inf, regularized=True), *pair)
measure("cwise.j0", mpmath.j0, even(-60, 60))
measure("cwise.jn", lambda x: mpmath.besselj(7, x), even(-60, 60), attributes="{n = 7}")
measure("cwise.jn", lambda x: mpmath.besselj(500, x), even(200, 700), attributes="{n = 500}")
