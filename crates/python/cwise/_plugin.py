"""Registers the PJRT plugin. JAX finds this module by its entry point, whichever backend is in use."""

import os
import re
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

from . import _native

NAME = "cwise"


def _options() -> dict[str, int]:
    import jax

    # Programs ask for several CPU devices in one of these two ways.
    counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = jax.config.jax_num_cpu_devices
    options = {"devices": configured if configured > 0 else int(counts[-1]) if counts else 1}
    for option in ("threads", "strict"):
        variable = f"CWISE_{option.upper()}"
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise ValueError(f"{variable} must be a whole number, not {text!r}")
            options[option] = int(text)
    return options


def _register_linear_algebra() -> None:
    """Lowers as for a CPU, to LAPACK calls that cwise has routines for.

    The CPU's rules also load LAPACK itself, from SciPy, which takes as long as hundreds of compilations. So these are
    copies of them that see a module which only names the calls.
    """
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    names = vars(linalg.lapack) | {"prepare_lapack_call": linalg.lapack.build_lapack_fn_target}
    scope: dict[str, Any] = vars(linalg) | {"lapack": SimpleNamespace(**names)}
    for op in ("eigh", "lu", "svd"):
        original = scope[f"_{op}_cpu_gpu_lowering"]
        rule = FunctionType(original.__code__, scope)
        rule.__kwdefaults__ = original.__kwdefaults__
        mlir.register_lowering(scope[f"{op}_p"], partial(rule, target_name_prefix="cpu"), platform=NAME)


def initialize() -> None:
    import jax
    from jax._src import xla_bridge
    from jax._src.interpreters import mlir

    # The CPU has priority 0, and so stays the default.
    xla_bridge.register_plugin(NAME, priority=-1, library_path=_native.__file__, options=_options)
    # A program that does not ask for cwise sees neither a warning nor an error of it.
    registration = xla_bridge._backend_factories[NAME]
    registration.experimental, registration.fail_quietly = False, True

    # JAX and its libraries count on a CPU device for data that stays on the host.
    if jax.config.jax_platforms == NAME:
        jax.config.update("jax_platforms", f"{NAME},cpu")

    mlir._platforms_with_donation.append(NAME)
    _register_linear_algebra()
